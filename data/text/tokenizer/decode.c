/* Decoding: streams of text, and the text of a whole tensor of ids, which is one stream's. */
#include "core/blame.h"
#include "core/handle.h"
#include "data/text/tokenizer/parts.h"
#include "skiff/create.h"

struct skf_text_stream {
    skf_tokenizer *tokenizer;
    skf_tokenizer_decode_options options;
    skf__decoding decoding;
};

static bool start(skf_text_stream *stream, const skf_tokenizer *tokenizer, const skf_tokenizer_decode_options *options,
                  const char *who)
{
    if (!SKF__COPY_OPTIONS(&stream->options, options, who) || !skf__given(tokenizer, who, "the tokenizer"))
        return false;
    stream->tokenizer = skf__tokenizer_retain(tokenizer);
    stream->decoding.decoder = &tokenizer->decoder;
    return true;
}

static void stop(skf_text_stream *stream)
{
    skf__free_decoding(&stream->decoding);
    skf_tokenizer_free(stream->tokenizer);
}

static bool add_id(skf_text_stream *stream, int64_t id, const char *who)
{
    if (id < 0)
        return skf__fail(SKF_EINVAL, who, "the id %lld is negative", (long long)id);
    const skf__spelling *token = (uint64_t)id < stream->tokenizer->size ? &stream->tokenizer->spellings[id] : NULL;
    return !token || !token->text || (token->is_special && !stream->options.keep_special) ||
           skf__decode_token(&stream->decoding, (skf__span){token->text, token->size}, who);
}

/* What has gathered, with a zero after it, or NULL if that or the decoding failed. */
static const char *take_text(skf_text_stream *stream, bool ok)
{
    skf__chars *out = &stream->decoding.out;
    ok = ok && skf__put(out, (skf__span){"", 1});
    if (stream->options.bytes)
        *stream->options.bytes = ok ? out->size - 1 : 0;
    out->size = 0;
    return ok ? out->text : NULL;
}

skf_text_stream *skf_text_stream_new_with(const skf_tokenizer *tokenizer, const skf_tokenizer_decode_options *options)
{
    SKF__BLAME("text_stream_new");
    skf_text_stream *stream = skf__calloc(1, sizeof *stream);
    if (stream && start(stream, tokenizer, options, "text_stream_new"))
        return stream;
    skf__free(stream);
    return NULL;
}

const char *skf_text_stream_next(skf_text_stream *stream, int64_t id)
{
    const char *who = "text_stream_next";
    SKF__BLAME(who);
    return skf__given(stream, who, "the stream") ? take_text(stream, add_id(stream, id, who)) : NULL;
}

const char *skf_text_stream_end(skf_text_stream *stream)
{
    const char *who = "text_stream_end";
    SKF__BLAME(who);
    return skf__given(stream, who, "the stream") ? take_text(stream, skf__end_decoding(&stream->decoding, who)) : NULL;
}

void skf_text_stream_free(skf_text_stream *stream)
{
    if (stream)
        stop(stream);
    skf__free(stream);
}

static bool add_ids(skf_text_stream *stream, skf_tensor ids, const char *who)
{
    const skf__tensor *t = skf__resolve(ids, who);
    if (!t)
        return false;
    if (t->dtype != SKF_I64 && t->dtype != SKF_I32 && t->dtype != SKF_I8 && t->dtype != SKF_U8)
        return skf__fail(SKF_EDTYPE, who, "ids are %s, and must be integers", skf__dtype_name(t->dtype));
    if (t->shape.rank > 1)
        return skf__fail(SKF_ESHAPE, who, "ids have %d axes; take one row of a batch with skf_select()", t->shape.rank);
    const size_t count = (size_t)t->numel;
    int64_t *values = skf__calloc(count, sizeof *values);
    bool ok = values && skf_read(ids, values, count * sizeof *values) == SKF_OK;
    for (size_t i = 0; ok && i < count; i++)
        ok = add_id(stream, values[i], who);
    skf__free(values);
    return ok && skf__end_decoding(&stream->decoding, who);
}

const char *skf_tokenizer_decode_with(const skf_tokenizer *tokenizer, skf_tensor ids,
                                      const skf_tokenizer_decode_options *options)
{
    const char *who = "tokenizer_decode";
    SKF__BLAME(who);
    skf_text_stream stream = {0};
    if (!start(&stream, tokenizer, options, who))
        return NULL;
    const bool ok = add_ids(&stream, ids, who);
    const skf_dims shape = SKF_DIMS((int64_t)stream.decoding.out.size + 1);
    char *text = take_text(&stream, ok) ? stream.decoding.out.text : NULL;
    /* A tensor over the buffer makes the scope its owner. */
    if (text && skf__is_poison(skf_wrap_with(
                    text, shape, SKF__OPTIONS(skf_wrap_options, .dtype = SKF_U8, .release = skf__free, .user = text))))
        text = NULL;
    if (text)
        stream.decoding.out.text = NULL;
    stop(&stream);
    return text;
}
