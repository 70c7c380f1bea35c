/* Characters' classes and normal forms: utf8proc's, corrected to those of the `tokenizers` library. */
#ifndef SKF_DATA_TEXT_TOKENIZER_UNICODE_H
#define SKF_DATA_TEXT_TOKENIZER_UNICODE_H

#include "data/text/tokenizer/bytes.h"

typedef struct {
    int32_t first, last;
} skf__code_range;
typedef struct {
    int32_t upper, lower;
} skf__case_pair;

/* Loads utf8proc, which the rest needs. */
bool skf__unicode_start(const char *who);

bool skf__is_space(int32_t code);
/* What BERT's normalizer deletes. */
bool skf__is_control(int32_t code);
bool skf__is_punctuation(int32_t code);
bool skf__is_nonspacing_mark(int32_t code);
bool skf__is_number(int32_t code);
/* A regular expression's \w. */
bool skf__is_word_part(int32_t code);
bool skf__put_lower_case(skf__chars *out, int32_t code);

/* What Oniguruma may lack of the category 'L' or 'N'. */
const skf__code_range *skf__regex_additions(char category, size_t *count);

/* Appends the text in NFD, or with `compatible` in NFKD, or with `compose` in NFC or NFKC. */
bool skf__put_normal_form(skf__chars *out, skf__span text, bool compatible, bool compose);

#endif
