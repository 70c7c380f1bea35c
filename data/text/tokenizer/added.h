/* Added tokens, which are found in a text before it is cut into words. */
#ifndef SKF_DATA_TEXT_TOKENIZER_ADDED_H
#define SKF_DATA_TEXT_TOKENIZER_ADDED_H

#include "data/text/tokenizer/model.h"
#include "data/text/tokenizer/normalizer.h"

typedef struct {
    skf__span content;
    skf__span text;   /* what is looked for: the content, or what the normalizer makes of it */
    char *normalized; /* holds that */
    int32_t id;
    bool is_special, is_normalized, single_word, strips_left, strips_right;
} skf__added_token;

/* Tokens in the order of their texts. */
typedef struct {
    const skf__added_token *tokens;
    size_t count;
    bool may_start[256];
} skf__added_set;

typedef struct {
    skf__added_token *tokens;
    size_t count;
    skf__vocabulary contents; /* to ids */
    skf__added_set raw, normalized;
} skf__added_tokens;

bool skf__read_added_tokens(const skf__settings *settings, const skf__model *model, const skf__normalizer *normalizer,
                            skf__added_tokens *added);
void skf__free_added_tokens(skf__added_tokens *added);
/* Appends the id of each token in the text, and calls `encode` for each stretch between them, all in order. */
bool skf__split_at_added(const skf__added_set *set, skf__span text, skf__token_ids *ids,
                         bool (*encode)(skf__span between, void *user), void *user);

#endif
