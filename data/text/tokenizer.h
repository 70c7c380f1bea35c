/* What datasets and generation need of a tokenizer beyond its public calls. Any thread may call these. */
#ifndef SKF_DATA_TEXT_TOKENIZER_H
#define SKF_DATA_TEXT_TOKENIZER_H

#include "skiff/tokenizer.h"

/* A growing array, empty when zeroed. Its owner calls skf__free(items). */
typedef struct {
    int32_t *items;
    size_t count, capacity;
} skf__token_ids;

/* Appends the ids of `bytes` bytes of text. With `special`, the tokens that the tokenizer puts around a text come too.
 * A `max_length` other than 0 cuts the text's end so that no more ids are appended. After an error, `ids` has the count
 * that it had. Invalid UTF-8 is SKF_EINVAL: "who: the text is not UTF-8 at byte 7 (0xff)". */
bool skf__tokenize(const skf_tokenizer *tokenizer, const char *text, size_t bytes, bool special, size_t max_length,
                   skf__token_ids *ids, const char *who);

/* The ids that `special` puts before a text, and those that it puts after. They last as long as the tokenizer. */
const skf__token_ids *skf__tokenizer_prefix(const skf_tokenizer *tokenizer);
const skf__token_ids *skf__tokenizer_suffix(const skf_tokenizer *tokenizer);
/* The id that batches are padded with. */
int32_t skf__tokenizer_padding(const skf_tokenizer *tokenizer);

/* One more owner, who calls skf_tokenizer_free(). */
skf_tokenizer *skf__tokenizer_retain(const skf_tokenizer *tokenizer);

#endif
