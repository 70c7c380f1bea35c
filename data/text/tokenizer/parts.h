/* What a tokenizer is made of. */
#ifndef SKF_DATA_TEXT_TOKENIZER_PARTS_H
#define SKF_DATA_TEXT_TOKENIZER_PARTS_H

#include "data/text/tokenizer/added.h"
#include "data/text/tokenizer/decoder.h"
#include "data/text/tokenizer/pre_tokenizer.h"

enum { SKF__TOKEN_ROLES = SKF_TOKEN_MASK + 1 };
typedef enum {
    SKF__TOKENIZER_JSON,
    SKF__TOKENIZER_CONFIG,
    SKF__SPECIAL_TOKENS_MAP,
    SKF__CHAT_TEMPLATE,
    SKF__TOKENIZER_FILES
} skf__tokenizer_file;

/* What an id decodes from. The text is NULL if it has no token. */
typedef struct {
    const char *text;
    uint32_t size;
    bool is_special;
} skf__spelling;

struct skf_tokenizer {
    int32_t owners;                         /* atomic */
    skf__chars files[SKF__TOKENIZER_FILES]; /* as they were read; the text of a missing one is NULL */
    json_t *settings;                       /* tokenizer.json without the model's tables */
    skf__added_tokens added;
    skf__normalizer normalizer;
    skf__pre_tokenizer pre_tokenizer;
    skf__model model;
    skf__token_ids prefix, suffix;
    skf__decoder decoder;
    skf__spelling *spellings;
    size_t size;
    int32_t roles[SKF__TOKEN_ROLES];
};

/* -1 if there is no such token. */
int32_t skf__find_token(const skf_tokenizer *tokenizer, skf__span text);
/* Fills `prefix` and `suffix`. */
bool skf__read_post_processor(const skf__settings *settings, skf_tokenizer *tokenizer);
/* Fills `roles` from tokenizer_config.json and special_tokens_map.json, either of which may be NULL. */
void skf__assign_roles(skf_tokenizer *tokenizer, const json_t *config, const json_t *map);

#endif
