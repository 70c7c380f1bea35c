/* The first stage of encoding, which rewrites a text. */
#ifndef SKF_DATA_TEXT_TOKENIZER_NORMALIZER_H
#define SKF_DATA_TEXT_TOKENIZER_NORMALIZER_H

#include "data/text/tokenizer/pattern.h"

typedef struct skf__normalizer_step {
    /* Either a rule for the whole text, or one for each character. Both append to `out`. */
    bool (*put_text)(const struct skf__normalizer_step *step, skf__chars *out, skf__span text, size_t limit,
                     const char *who);
    bool (*put_code)(skf__chars *out, int32_t code);
    bool compatible, compose; /* of a normal form */
    bool left, right;         /* the ends to strip */
    skf__pattern pattern;
    skf__span content;
} skf__normalizer_step;

typedef struct {
    skf__normalizer_step steps[SKF__MOST_STEPS];
    size_t count;
} skf__normalizer;

bool skf__read_normalizer(const skf__settings *settings, skf__normalizer *normalizer);
void skf__free_normalizer(skf__normalizer *normalizer);
/* Afterwards `*text` may lie in one of the two buffers. */
bool skf__normalize(const skf__normalizer *normalizer, skf__span *text, skf__chars buffers[2], const char *who);

#endif
