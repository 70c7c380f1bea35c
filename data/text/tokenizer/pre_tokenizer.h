/* The second stage of encoding, which cuts a text into words. */
#ifndef SKF_DATA_TEXT_TOKENIZER_PRE_TOKENIZER_H
#define SKF_DATA_TEXT_TOKENIZER_PRE_TOKENIZER_H

#include "data/text/tokenizer/pattern.h"

/* What becomes of a match: the order is that of their names in pre_tokenizer.c. */
typedef enum { SKF__ISOLATED, SKF__REMOVED, SKF__WITH_PREVIOUS, SKF__WITH_NEXT, SKF__CONTIGUOUS } skf__split_rule;

typedef struct {
    enum { SKF__SPLIT, SKF__MARK_SPACES, SKF__SPELL_BYTES } kind;
    skf__pattern pattern;
    skf__split_rule rule;
    bool invert;
    skf__metaspace spaces;
} skf__pre_tokenizer_step;

typedef struct {
    skf__pre_tokenizer_step steps[SKF__MOST_STEPS];
    size_t count;
    bool is_rewritten; /* the text that reaches the next step is no longer the caller's */
} skf__pre_tokenizer;

/* One thread's use of a pre-tokenizer. Its owner frees the buffers. */
typedef struct {
    const skf__pre_tokenizer *pre_tokenizer;
    const char *origin; /* where the caller's whole text starts */
    bool (*take_word)(skf__span word, void *user);
    void *user;
    const char *who;
    skf__chars buffers[SKF__MOST_STEPS];
} skf__splitting;

bool skf__read_pre_tokenizer(const skf__settings *settings, bool after_normalizer, skf__pre_tokenizer *pre_tokenizer);
void skf__free_pre_tokenizer(skf__pre_tokenizer *pre_tokenizer);
/* Hands over each word in order. None is empty. */
bool skf__split_words(skf__splitting *splitting, skf__span text);

#endif
