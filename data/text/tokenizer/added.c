/* Reading added tokens, and finding the leftmost and then longest of them. */
#include "data/text/tokenizer/added.h"

#include "data/text/tokenizer/unicode.h"

#include <stdlib.h>

static bool read_token(const skf__settings *settings, skf__added_token *token)
{
    return skf__only_keys(settings, "id content special normalized single_word lstrip rstrip") &&
           skf__read_span(settings, "content", &token->content) &&
           skf__read_flag(settings, "special", &token->is_special) &&
           skf__read_flag(settings, "normalized", &token->is_normalized) &&
           skf__read_flag(settings, "single_word", &token->single_word) &&
           skf__read_flag(settings, "lstrip", &token->strips_left) &&
           skf__read_flag(settings, "rstrip", &token->strips_right);
}

static bool normalize_token(const skf__settings *settings, const skf__normalizer *normalizer, skf__added_token *token)
{
    skf__chars buffers[2] = {0}, kept = {0};
    token->text = token->content;
    bool ok = true;
    if (token->is_normalized && normalizer->count > 0) {
        ok = skf__normalize(normalizer, &token->text, buffers, SKF__LOADING) && skf__put(&kept, token->text);
        token->text = skf__span_of(&kept);
        token->normalized = kept.text;
    }
    skf__free(buffers[0].text);
    skf__free(buffers[1].text);
    if (ok && token->text.size == 0)
        return skf__refuse(settings, SKF_EUNSUPPORTED, "\"%.*s\" is empty once it is normalized",
                           SKF__SHOWN(token->content));
    if (ok && (token->text.size > SKF__LONGEST_TOKEN || token->content.size > SKF__LONGEST_TOKEN))
        return skf__refuse(settings, SKF_ELIMIT, "\"%.*s\" is past the limit of %d bytes", SKF__SHOWN(token->content),
                           SKF__LONGEST_TOKEN);
    return ok;
}

static int compare_tokens(const void *first, const void *second)
{
    const skf__added_token *a = first, *b = second;
    if (a->is_normalized != b->is_normalized)
        return a->is_normalized - b->is_normalized;
    const int order = memcmp(a->text.text, b->text.text, a->text.size < b->text.size ? a->text.size : b->text.size);
    return order ? order : (int)a->text.size - (int)b->text.size;
}

static bool sort_tokens(const skf__settings *settings, skf__added_tokens *added)
{
    qsort(added->tokens, added->count, sizeof *added->tokens, compare_tokens);
    for (size_t i = 0; i < added->count; i++) {
        const skf__added_token *token = &added->tokens[i];
        if (i > 0 && compare_tokens(token - 1, token) == 0)
            return skf__refuse(settings, SKF_EUNSUPPORTED, "\"%.*s\" is the same as \"%.*s\" once both are normalized",
                               SKF__SHOWN(token->content), SKF__SHOWN(token[-1].content));
        skf__added_set *set = token->is_normalized ? &added->normalized : &added->raw;
        set->tokens = set->count++ ? set->tokens : token;
        set->may_start[(uint8_t)token->text.text[0]] = true;
    }
    return true;
}

bool skf__read_added_tokens(const skf__settings *settings, const skf__model *model, const skf__normalizer *normalizer,
                            skf__added_tokens *added)
{
    if (settings->json && !json_is_array(settings->json))
        return skf__fail(SKF_EFORMAT, SKF__LOADING, "%s needs an array as \"added_tokens\"", settings->path);
    const size_t count = json_array_size(settings->json);
    added->tokens = skf__calloc(count, sizeof *added->tokens);
    if (!added->tokens)
        return false;
    /* As in `tokenizers`, a token that the model lacks gets the next id, whatever the file says. */
    int32_t next_id = (int32_t)model->vocabulary.count;
    for (size_t i = 0; i < count; i++) {
        const skf__settings entry = {json_array_get(settings->json, i), settings->path, settings->part};
        skf__added_token *token = &added->tokens[added->count];
        *token = (skf__added_token){0};
        if (!read_token(&entry, token))
            return false;
        if (token->content.size == 0)
            continue;
        if (skf__vocabulary_find(&added->contents, token->content) >= 0)
            return skf__refuse(&entry, SKF_EFORMAT, "\"%.*s\" comes twice", SKF__SHOWN(token->content));
        token->id = skf__vocabulary_find(&model->vocabulary, token->content);
        token->id = token->id < 0 ? next_id++ : token->id;
        added->count++;
        if (!normalize_token(&entry, normalizer, token) ||
            !skf__vocabulary_add(&added->contents, token->content, token->id))
            return false;
    }
    return sort_tokens(settings, added);
}

void skf__free_added_tokens(skf__added_tokens *added)
{
    for (size_t i = 0; i < added->count; i++)
        skf__free(added->tokens[i].normalized);
    skf__free(added->tokens);
    skf__vocabulary_free(&added->contents);
}

/* The first of these tokens, which are all longer than `depth`, whose byte there is at least `byte`. */
static size_t first_from(const skf__added_token *tokens, size_t low, size_t high, size_t depth, int byte)
{
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if ((uint8_t)tokens[middle].text.text[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const skf__added_token *longest_at(const skf__added_set *set, skf__span text)
{
    const skf__added_token *found = NULL;
    for (size_t depth = 0, low = 0, high = set->count; depth < text.size && low < high; depth++) {
        const uint8_t byte = (uint8_t)text.text[depth];
        low = first_from(set->tokens, low, high, depth, byte);
        high = first_from(set->tokens, low, high, depth, byte + 1);
        if (low < high && set->tokens[low].text.size == depth + 1)
            found = &set->tokens[low++];
    }
    return found;
}

static bool touches_word(skf__span text, size_t start, size_t end)
{
    return (start > 0 && skf__is_word_part(skf__previous_code(text, &start))) ||
           (end < text.size && skf__is_word_part(skf__next_code(text, &end)));
}

bool skf__split_at_added(const skf__added_set *set, skf__span text, skf__token_ids *ids,
                         bool (*encode)(skf__span between, void *user), void *user)
{
    size_t done = 0, spaces_end = 0; /* the latter is kept so that no run of spaces is read twice */
    for (size_t at = 0; set->count > 0 && at < text.size;) {
        const skf__added_token *token =
            set->may_start[(uint8_t)text.text[at]] ? longest_at(set, skf__slice(text, at, text.size)) : NULL;
        size_t start = at;
        at += token ? token->text.size : 1;
        if (!token || (token->single_word && touches_word(text, start, at)))
            continue;
        if (token->strips_left) {
            for (size_t before = start; before > done && skf__is_space(skf__previous_code(text, &before));)
                start = before;
            start = start < done ? done : start;
        }
        if (token->strips_right && spaces_end < at) {
            spaces_end = at;
            for (size_t after = at; after < text.size && skf__is_space(skf__next_code(text, &after));)
                spaces_end = after;
        }
        const size_t end = token->strips_right ? spaces_end : at;
        if ((start > done && !encode(skf__slice(text, done, start), user)) ||
            (start < end && !skf__put_id(ids, token->id)))
            return false;
        done = end;
    }
    return done == text.size || encode(skf__slice(text, done, text.size), user);
}
