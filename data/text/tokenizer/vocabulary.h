/* A set of tokens, to be found by their text. */
#ifndef SKF_DATA_TEXT_TOKENIZER_VOCABULARY_H
#define SKF_DATA_TEXT_TOKENIZER_VOCABULARY_H

#include "data/text/tokenizer/bytes.h"

enum { SKF__LONGEST_TOKEN = 4096, SKF__MOST_TOKENS = 1 << 24 };

typedef struct {
    uint32_t start, size; /* in `texts` */
    int32_t id;
} skf__token;

/* Empty when zeroed. */
typedef struct {
    skf__chars texts;
    skf__token *tokens;
    size_t count, capacity, longest;
    /* Open addressing. A slot holds the upper half of a hash, and one more than a place in `tokens`. */
    uint64_t *slots;
    size_t slot_count;
} skf__vocabulary;

/* The text must be new, and no longer than SKF__LONGEST_TOKEN. */
bool skf__vocabulary_add(skf__vocabulary *vocabulary, skf__span text, int32_t id);
/* -1 if there is no such token. */
int32_t skf__vocabulary_find(const skf__vocabulary *vocabulary, skf__span text);
void skf__vocabulary_free(skf__vocabulary *vocabulary);

static inline skf__span skf__token_text(const skf__vocabulary *vocabulary, const skf__token *token)
{
    return skf__slice(skf__span_of(&vocabulary->texts), token->start, token->start + token->size);
}

#endif
