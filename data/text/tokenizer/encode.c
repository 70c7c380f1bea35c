/* Encoding: a text's way through the stages, and the tensors that its ids end in. */
#include "core/blame.h"
#include "core/handle.h"
#include "data/text/tokenizer/parts.h"

#include <stdio.h>

typedef struct {
    const skf_tokenizer *tokenizer;
    skf__chars normalized[2];
    skf__splitting splitting;
    skf__word_encoder words;
} encoding;

static bool encode_word(skf__span word, void *state)
{
    skf__word_encoder *encoder = state;
    return encoder->model->is_wordpiece ? skf__encode_by_pieces(encoder, word) : skf__encode_by_merges(encoder, word);
}

static bool encode_normalized(skf__span text, void *splitting)
{
    return skf__split_words(splitting, text);
}

static bool encode_raw(skf__span text, void *state)
{
    encoding *e = state;
    return skf__normalize(&e->tokenizer->normalizer, &text, e->normalized, e->words.who) &&
           skf__split_at_added(&e->tokenizer->added.normalized, text, e->words.ids, encode_normalized, &e->splitting);
}

static bool put_text(const skf_tokenizer *tokenizer, skf__span text, skf__token_ids *ids, const char *who)
{
    encoding e = {tokenizer, .words = {&tokenizer->model, ids, .who = who}};
    e.splitting = (skf__splitting){&tokenizer->pre_tokenizer, text.text, encode_word, &e.words, .who = who};
    const bool ok = skf__split_at_added(&tokenizer->added.raw, text, ids, encode_raw, &e);
    for (size_t i = 0; i < tokenizer->pre_tokenizer.count; i++)
        skf__free(e.splitting.buffers[i].text);
    skf__free(e.normalized[0].text);
    skf__free(e.normalized[1].text);
    skf__free(e.words.symbols);
    skf__free(e.words.queue);
    skf__free(e.words.candidate.text);
    return ok;
}

static bool put_all(skf__token_ids *ids, const skf__token_ids *more)
{
    for (size_t i = 0; i < more->count; i++)
        if (!skf__put_id(ids, more->items[i]))
            return false;
    return true;
}

static bool check_utf8(skf__span text, const char *name, const char *who)
{
    const size_t valid = skf__valid_length(text);
    return valid == text.size ||
           skf__fail(SKF_EINVAL, who, "%s is not UTF-8 at byte %zu (0x%02x)", name, valid, (uint8_t)text.text[valid]);
}

static bool tokenize(const skf_tokenizer *tokenizer, skf__span text, bool special, size_t max_length,
                     skf__token_ids *ids, const char *who)
{
    const skf__token_ids none = {0}, *prefix = special ? &tokenizer->prefix : &none,
                         *suffix = special ? &tokenizer->suffix : &none;
    const size_t before = ids->count, around = prefix->count + suffix->count;
    if (max_length > 0 && max_length < around)
        return skf__fail(SKF_EINVAL, who, "max_length is %zu, and the tokenizer puts %zu tokens around a text",
                         max_length, around);
    bool ok = put_all(ids, prefix) && put_text(tokenizer, text, ids, who);
    if (max_length > 0 && ids->count - before > max_length - suffix->count)
        ids->count = before + max_length - suffix->count;
    ok = ok && put_all(ids, suffix);
    ids->count = ok ? ids->count : before;
    return ok;
}

bool skf__tokenize(const skf_tokenizer *tokenizer, const char *text, size_t bytes, bool special, size_t max_length,
                   skf__token_ids *ids, const char *who)
{
    const skf__span span = {text, bytes};
    return check_utf8(span, "the text", who) && tokenize(tokenizer, span, special, max_length, ids, who);
}

static bool check_call(const skf_tokenizer *tokenizer, int64_t max_length, const char *who)
{
    return skf__given(tokenizer, who, "the tokenizer") &&
           (max_length >= 0 ||
            skf__fail(SKF_EINVAL, who, "max_length is %lld, which is negative", (long long)max_length));
}

static skf_tensor tensor_of(const void *values, skf_dims shape, skf_dtype dtype, const char *device)
{
    return skf_from_with(values, shape, SKF__OPTIONS(skf_tensor_options, .dtype = dtype, .device = device));
}

skf_tensor skf_tokenizer_encode_with(const skf_tokenizer *tokenizer, const char *text,
                                     const skf_tokenizer_encode_options *options)
{
    const char *who = "tokenizer_encode";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    skf__token_ids ids = {0};
    const bool ok = options && check_call(tokenizer, options->max_length, who) && skf__given(text, who, "the text") &&
                    skf__tokenize(tokenizer, text, options->bytes ? options->bytes : strlen(text), !options->no_special,
                                  (size_t)options->max_length, &ids, who);
    int64_t *wide = ok ? skf__calloc(ids.count, sizeof *wide) : NULL;
    for (size_t i = 0; wide && i < ids.count; i++)
        wide[i] = ids.items[i];
    const skf_tensor result =
        wide ? tensor_of(wide, SKF_DIMS((int64_t)ids.count), SKF_I64, options->device) : SKF__POISON;
    skf__free(wide);
    skf__free(ids.items);
    return result;
}

/* The texts' ids lie one after another. */
typedef struct {
    skf__token_ids ids;
    size_t *lengths;
    size_t count, longest;
} rows;

static bool encode_rows(const skf_tokenizer *tokenizer, const char *const *texts, rows *all,
                        const skf_tokenizer_encode_batch_options *options, const char *who)
{
    for (size_t i = 0; i < all->count; i++) {
        char name[32];
        snprintf(name, sizeof name, "text %zu", i);
        if (!skf__given(texts[i], who, name))
            return false;
        const skf__span text = {texts[i], strlen(texts[i])};
        const size_t before = all->ids.count;
        if (!check_utf8(text, name, who) ||
            !tokenize(tokenizer, text, !options->no_special, (size_t)options->max_length, &all->ids, who))
            return false;
        all->lengths[i] = all->ids.count - before;
        all->longest = all->lengths[i] > all->longest ? all->lengths[i] : all->longest;
    }
    return true;
}

static skf_tensor pad_rows(const rows *all, int32_t padding, const skf_tokenizer_encode_batch_options *options)
{
    int64_t *ids = skf__calloc(all->count, all->longest * sizeof *ids);
    bool *mask = ids ? skf__calloc(all->count, all->longest) : NULL;
    for (size_t row = 0, at = 0, next = 0; mask && row < all->count; row++) {
        const size_t first = options->pad_left ? all->longest - all->lengths[row] : 0;
        for (size_t column = 0; column < all->longest; column++, at++) {
            mask[at] = column >= first && column < first + all->lengths[row];
            ids[at] = mask[at] && next < all->ids.count ? all->ids.items[next++] : padding;
        }
    }
    const skf_dims shape = SKF_DIMS((int64_t)all->count, (int64_t)all->longest);
    skf_tensor result = mask ? tensor_of(ids, shape, SKF_I64, options->device) : SKF__POISON;
    if (options->mask && !skf__is_poison(result)) {
        *options->mask = tensor_of(mask, shape, SKF_BOOL, options->device);
        result = skf__is_poison(*options->mask) ? SKF__POISON : result;
    }
    skf__free(ids);
    skf__free(mask);
    return result;
}

skf_tensor skf_tokenizer_encode_batch_with(const skf_tokenizer *tokenizer, const char *const *texts, size_t count,
                                           const skf_tokenizer_encode_batch_options *options)
{
    const char *who = "tokenizer_encode_batch";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (options && options->mask)
        *options->mask = SKF__POISON;
    if (!options || !check_call(tokenizer, options->max_length, who) || (count > 0 && !skf__given(texts, who, "texts")))
        return SKF__POISON;
    rows all = {.lengths = skf__calloc(count, sizeof(size_t)), .count = count};
    const skf_tensor result = all.lengths && encode_rows(tokenizer, texts, &all, options, who)
                                  ? pad_rows(&all, skf__tokenizer_padding(tokenizer), options)
                                  : SKF__POISON;
    skf__free(all.lengths);
    skf__free(all.ids.items);
    return result;
}
