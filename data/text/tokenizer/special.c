/* Special tokens: those that go around a text, and the one that has each role. */
#include "data/text/tokenizer/parts.h"

enum { MOST_AROUND = 256 };

static bool add_id(const skf__settings *settings, const skf_tokenizer *tokenizer, const json_t *id, skf__token_ids *ids)
{
    const json_int_t value = json_integer_value(id);
    if (!json_is_integer(id) || value < 0 || value >= (json_int_t)tokenizer->size)
        return skf__refuse(settings, SKF_EFORMAT, "needs an id below %zu for each of its tokens", tokenizer->size);
    if (ids->count == MOST_AROUND)
        return skf__refuse(settings, SKF_ELIMIT, "is past the limit of %d tokens on a side", MOST_AROUND);
    return skf__put_id(ids, (int32_t)value);
}

static bool read_template(const skf__settings *settings, skf_tokenizer *tokenizer)
{
    const json_t *pieces = json_object_get(settings->json, "single");
    size_t texts = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        const char *text = json_string_value(json_object_get(json_object_get(piece, "Sequence"), "id"));
        if (text && strcmp(text, "A") == 0) {
            texts++;
            continue;
        }
        const char *name = json_string_value(json_object_get(json_object_get(piece, "SpecialToken"), "id"));
        const json_t *token = name ? json_object_get(json_object_get(settings->json, "special_tokens"), name) : NULL;
        const json_t *ids = json_object_get(token, "ids");
        if (!json_is_array(ids))
            return skf__refuse(settings, SKF_EFORMAT, "needs the text or one of its \"special_tokens\" as piece %zu",
                               i);
        for (size_t j = 0; j < json_array_size(ids); j++)
            if (!add_id(settings, tokenizer, json_array_get(ids, j), texts ? &tokenizer->suffix : &tokenizer->prefix))
                return false;
    }
    return texts == 1 ||
           skf__refuse(settings, SKF_EUNSUPPORTED, "has the text %zu times in \"single\", and not once", texts);
}

static bool read_step(const skf__settings *settings, void *state)
{
    skf_tokenizer *tokenizer = state;
    const bool is_template = skf__has_type(settings, "TemplateProcessing");
    if (skf__has_type(settings, "ByteLevel")) /* which changes only offsets */
        return skf__only_keys(settings, SKF__BYTE_LEVEL_KEYS);
    if (!is_template && !skf__has_type(settings, "BertProcessing") && !skf__has_type(settings, "RobertaProcessing"))
        return skf__refuse_type(settings, "BertProcessing, ByteLevel, RobertaProcessing and TemplateProcessing");
    if (tokenizer->prefix.count + tokenizer->suffix.count > 0)
        return skf__refuse(settings, SKF_EUNSUPPORTED,
                           "comes after another that adds tokens, which is not implemented");
    if (is_template)
        return skf__only_keys(settings, "single pair special_tokens") && read_template(settings, tokenizer);
    return skf__only_keys(settings, "cls sep trim_offsets add_prefix_space") &&
           add_id(settings, tokenizer, json_array_get(json_object_get(settings->json, "cls"), 1), &tokenizer->prefix) &&
           add_id(settings, tokenizer, json_array_get(json_object_get(settings->json, "sep"), 1), &tokenizer->suffix);
}

bool skf__read_post_processor(const skf__settings *settings, skf_tokenizer *tokenizer)
{
    return skf__read_steps(settings, "processors", read_step, tokenizer);
}

int32_t skf__find_token(const skf_tokenizer *tokenizer, skf__span text)
{
    const int32_t id = skf__vocabulary_find(&tokenizer->added.contents, text);
    return id >= 0 ? id : skf__vocabulary_find(&tokenizer->model.vocabulary, text);
}

/* Older models name no roles, and leave them to the defaults of a class in transformers. */
static const struct {
    const char *key, *usual[4];
} roles[SKF__TOKEN_ROLES] = {
    [SKF_TOKEN_BOS] = {"bos_token", {"<s>", "<|begin_of_text|>", "<|endoftext|>"}},
    [SKF_TOKEN_EOS] = {"eos_token", {"</s>", "<|end_of_text|>", "<|endoftext|>"}},
    [SKF_TOKEN_PAD] = {"pad_token", {"[PAD]", "<pad>"}},
    [SKF_TOKEN_UNK] = {"unk_token", {"[UNK]", "<unk>", "<|endoftext|>"}},
    [SKF_TOKEN_CLS] = {"cls_token", {"[CLS]"}},
    [SKF_TOKEN_SEP] = {"sep_token", {"[SEP]"}},
    [SKF_TOKEN_MASK] = {"mask_token", {"[MASK]", "<mask>"}},
};

static int32_t usual_id(const skf_tokenizer *tokenizer, skf_token_role role)
{
    if (role == SKF_TOKEN_UNK && tokenizer->model.unknown >= 0)
        return tokenizer->model.unknown;
    for (const char *const *name = roles[role].usual; *name; name++) {
        const int32_t id = skf__vocabulary_find(&tokenizer->added.contents, (skf__span){*name, strlen(*name)});
        if (id >= 0)
            return id;
    }
    if ((role == SKF_TOKEN_CLS || role == SKF_TOKEN_SEP) && tokenizer->prefix.count == 1 &&
        tokenizer->suffix.count == 1 && json_object_get(json_object_get(tokenizer->settings, "post_processor"), "cls"))
        return role == SKF_TOKEN_CLS ? tokenizer->prefix.items[0] : tokenizer->suffix.items[0];
    return -1;
}

void skf__assign_roles(skf_tokenizer *tokenizer, const json_t *config, const json_t *map)
{
    /* transformers lets the map overrule a config of the older kind, which does not list the added tokens. */
    const bool is_newer = json_object_get(config, "added_tokens_decoder") != NULL;
    for (int role = 0; role < SKF__TOKEN_ROLES; role++) {
        const json_t *given = json_object_get(is_newer ? config : map, roles[role].key);
        given = given ? given : json_object_get(is_newer ? map : config, roles[role].key);
        const json_t *name = json_is_object(given) ? json_object_get(given, "content") : given;
        tokenizer->roles[role] =
            !given ? usual_id(tokenizer, (skf_token_role)role)
            : json_is_string(name)
                ? skf__find_token(tokenizer, (skf__span){json_string_value(name), json_string_length(name)})
                : -1;
    }
}

int64_t skf_tokenizer_special(const skf_tokenizer *tokenizer, skf_token_role role)
{
    if (!skf__given(tokenizer, "tokenizer_special", "the tokenizer") ||
        !((unsigned)role < SKF__TOKEN_ROLES ||
          skf__fail(SKF_EINVAL, "tokenizer_special", "%d is no skf_token_role", (int)role)))
        return INT64_MIN;
    return tokenizer->roles[role];
}

int64_t skf_tokenizer_id(const skf_tokenizer *tokenizer, const char *token)
{
    if (!skf__given(tokenizer, "tokenizer_id", "the tokenizer") || !skf__given(token, "tokenizer_id", "the token"))
        return INT64_MIN;
    return skf__find_token(tokenizer, (skf__span){token, strlen(token)});
}

int64_t skf_tokenizer_size(const skf_tokenizer *tokenizer)
{
    return skf__given(tokenizer, "tokenizer_size", "the tokenizer") ? (int64_t)tokenizer->size : INT64_MIN;
}

const skf__token_ids *skf__tokenizer_prefix(const skf_tokenizer *tokenizer)
{
    return &tokenizer->prefix;
}

const skf__token_ids *skf__tokenizer_suffix(const skf_tokenizer *tokenizer)
{
    return &tokenizer->suffix;
}

int32_t skf__tokenizer_padding(const skf_tokenizer *tokenizer)
{
    const int32_t pad = tokenizer->roles[SKF_TOKEN_PAD], end = tokenizer->roles[SKF_TOKEN_EOS];
    return pad >= 0 ? pad : end >= 0 ? end : 0;
}
