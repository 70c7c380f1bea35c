/* Stands in for tokenizers, and for the dataset of text. */
#include "core/handle.h"
#include "minimal/left_out.h"
#include "skiff/text.h"
#include "skiff/tokenizer.h"

static void refuse(const char *who)
{
    SKF__LEFT_OUT("tokenizer", who, "tokenizing text");
}

skf_tokenizer *skf_tokenizer_load(const char *source)
{
    refuse("tokenizer_load");
    return NULL;
}

skf_status skf_tokenizer_save(const skf_tokenizer *tokenizer, const char *folder)
{
    refuse("tokenizer_save");
    return skf_error();
}

void skf_tokenizer_free(skf_tokenizer *tokenizer)
{
}

int64_t skf_tokenizer_size(const skf_tokenizer *tokenizer)
{
    refuse("tokenizer_size");
    return INT64_MIN;
}

int64_t skf_tokenizer_id(const skf_tokenizer *tokenizer, const char *token)
{
    refuse("tokenizer_id");
    return INT64_MIN;
}

int64_t skf_tokenizer_special(const skf_tokenizer *tokenizer, skf_token_role role)
{
    refuse("tokenizer_special");
    return INT64_MIN;
}

skf_tensor skf_tokenizer_encode_with(const skf_tokenizer *tokenizer, const char *text,
                                     const skf_tokenizer_encode_options *options)
{
    refuse("tokenizer_encode");
    return SKF__POISON;
}

skf_tensor skf_tokenizer_encode_batch_with(const skf_tokenizer *tokenizer, const char *const *texts, size_t count,
                                           const skf_tokenizer_encode_batch_options *options)
{
    refuse("tokenizer_encode_batch");
    return SKF__POISON;
}

const char *skf_tokenizer_decode_with(const skf_tokenizer *tokenizer, skf_tensor ids,
                                      const skf_tokenizer_decode_options *options)
{
    refuse("tokenizer_decode");
    return NULL;
}

skf_text_stream *skf_text_stream_new_with(const skf_tokenizer *tokenizer, const skf_tokenizer_decode_options *options)
{
    refuse("text_stream_new");
    return NULL;
}

const char *skf_text_stream_next(skf_text_stream *stream, int64_t id)
{
    refuse("text_stream_next");
    return NULL;
}

const char *skf_text_stream_end(skf_text_stream *stream)
{
    refuse("text_stream_end");
    return NULL;
}

void skf_text_stream_free(skf_text_stream *stream)
{
}

skf_dataset *skf_dataset_text_with(const char *path, const skf_tokenizer *tokenizer,
                                   const skf_dataset_text_options *options)
{
    refuse("dataset_text");
    return NULL;
}
