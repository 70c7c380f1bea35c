/* Misuse of tokenizers and streams of text. */
#include "tests/misuse/misuse.h"
#include "tests/sample_tokenizers.h"

static const char *source(void)
{
    static const char *paths[SAMPLE_TOKENIZERS];
    const sample_tokenizer_kind which = (sample_tokenizer_kind)below(SAMPLE_TOKENIZERS);
    if (!paths[which])
        paths[which] = sample_tokenizer(which);
    return paths[which];
}

static void release(skf_tokenizer **tokenizer)
{
    skf_tokenizer_free(*tokenizer);
}

static skf_tokenizer *new_tokenizer(void)
{
    skf_error_clear();
    return wild() ? NULL : skf_tokenizer_load(source());
}

/* A round of one call, which may use `tokenizer`. */
#define MISUSE_TOKENIZER(name, ...)                                                   \
    MISUSE_COSTLY(name, 2)                                                            \
    {                                                                                 \
        __attribute__((cleanup(release))) skf_tokenizer *tokenizer = new_tokenizer(); \
        TRY(name, tokenizer, ##__VA_ARGS__);                                          \
    }

MISUSE(tokenizer_load)
{
    skf_tokenizer_free(TRY(tokenizer_load, wild() ? input_path(NPY) : source()));
}

MISUSE_VOID(tokenizer_free, new_tokenizer())
MISUSE_TOKENIZER(tokenizer_save, wild() ? output_path() : "./tokenizer")
MISUSE_TOKENIZER(tokenizer_size)
MISUSE_TOKENIZER(tokenizer_id, text("a"))
MISUSE_TOKENIZER(tokenizer_special, (skf_token_role)choice(SKF_TOKEN_MASK + 1))
MISUSE_TOKENIZER(tokenizer_encode_with, text("ab é"),
                 OPTIONS(skf_tokenizer_encode_options, .no_special = flag(), .max_length = number(MAYBE(3)),
                         .device = device()))
MISUSE_TOKENIZER(tokenizer_decode_with, indices(SKF_DIMS(below(5)), 20),
                 OPTIONS(skf_tokenizer_decode_options, .keep_special = flag()))

MISUSE_COSTLY(tokenizer_encode_batch_with, 2)
{
    skf_tokenizer *tokenizer = new_tokenizer();
    const char *texts[] = {text("ab é"), NULL};
    texts[1] = text("b");
    skf_tensor mask;
    TRY(tokenizer_encode_batch_with, tokenizer, OR_NULL(texts), up_to(2),
        OPTIONS(skf_tokenizer_encode_batch_options, .mask = MAYBE(&mask), .pad_left = flag(), .no_special = flag(),
                .max_length = number(MAYBE(3)), .device = device()));
    skf_tokenizer_free(tokenizer);
}

MISUSE_COSTLY(text_stream_new_with, 2)
{
    skf_tokenizer *tokenizer = new_tokenizer();
    skf_text_stream_free(
        TRY(text_stream_new_with, tokenizer, OPTIONS(skf_tokenizer_decode_options, .keep_special = flag())));
    skf_tokenizer_free(tokenizer);
}

/* It has outlived its tokenizer, and may be in the middle of a character. */
static skf_text_stream *new_stream(void)
{
    skf_tokenizer *tokenizer = new_tokenizer();
    skf_text_stream *stream = skf_text_stream_new(tokenizer);
    skf_tokenizer_free(tokenizer);
    skf_text_stream_next(stream, below(20));
    return stream;
}

MISUSE_COSTLY(text_stream_next, 2)
{
    skf_text_stream *stream = new_stream();
    TRY(text_stream_next, stream, number(below(20)));
    skf_text_stream_free(stream);
}

MISUSE_COSTLY(text_stream_end, 2)
{
    skf_text_stream *stream = new_stream();
    TRY(text_stream_end, stream);
    skf_text_stream_free(stream);
}

MISUSE_VOID(text_stream_free, new_stream())
