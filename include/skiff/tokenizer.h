/** @file
 * Text to token ids and back, as the `tokenizers` library does it from a tokenizer.json. */
#ifndef SKIFF_TOKENIZER_H
#define SKIFF_TOKENIZER_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** It never changes once it is loaded, so any number of threads may use one at a time. */
typedef struct skf_tokenizer skf_tokenizer;

/** Loads a tokenizer.json, a folder that has one, or a model's name on a hub. It reads byte-level BPE, BPE with byte
 * fallback, and WordPiece. Any other kind or setting is SKF_EUNSUPPORTED, with its name. */
skf_tokenizer *skf_tokenizer_load(const char *source);
/** Writes the files that it was loaded from into a folder, which is made if need be. transformers can load them. */
skf_status skf_tokenizer_save(const skf_tokenizer *tokenizer, const char *folder);
/** Datasets and streams that use the tokenizer keep it alive. NULL is fine. */
void skf_tokenizer_free(skf_tokenizer *tokenizer);

/** One more than the largest id. A model's embedding may have more rows. */
int64_t skf_tokenizer_size(const skf_tokenizer *tokenizer);
/** The id of a token as tokenizer.json spells it, such as "<|im_end|>", or -1 if there is no such token. */
int64_t skf_tokenizer_id(const skf_tokenizer *tokenizer, const char *token);

/** What a special token is for. */
typedef enum {
    SKF_TOKEN_BOS,  /**< begins a text */
    SKF_TOKEN_EOS,  /**< ends a text */
    SKF_TOKEN_PAD,  /**< fills a batch */
    SKF_TOKEN_UNK,  /**< stands for what the vocabulary lacks */
    SKF_TOKEN_CLS,  /**< BERT's first token */
    SKF_TOKEN_SEP,  /**< BERT's last token */
    SKF_TOKEN_MASK, /**< hides a token from a masked language model */
} skf_token_role;
/** The id that has this role, or -1 if none has. */
int64_t skf_tokenizer_special(const skf_tokenizer *tokenizer, skf_token_role role);

/** Options of skf_tokenizer_encode(). */
typedef struct {
    SKF__HEADER;
    bool no_special;    /**< leaves out the tokens that the tokenizer puts around a text, such as [CLS] and [SEP] */
    int64_t max_length; /**< cuts the text's end so that the result, with those tokens, is no longer; no limit */
    size_t bytes;       /**< the length of a text that holds zero bytes or does not end with one; strlen(text) */
    const char *device; /**< the thread's device */
} skf_tokenizer_encode_options;
/** The ids of a text, as an SKF_I64 vector. Text that is not UTF-8 is SKF_EINVAL, with the place of the fault. */
skf_tensor skf_tokenizer_encode_with(const skf_tokenizer *tokenizer, const char *text,
                                     const skf_tokenizer_encode_options *options);
#define skf_tokenizer_encode(...) SKF__CALL2(skf_tokenizer_encode_with, skf_tokenizer_encode_options, __VA_ARGS__, )

/** Options of skf_tokenizer_encode_batch(). */
typedef struct {
    SKF__HEADER;
    skf_tensor *mask;   /**< receives an SKF_BOOL tensor of the result's shape, which is false at the padding */
    bool pad_left;      /**< puts the padding before each text, as generation needs */
    bool no_special;    /**< as in skf_tokenizer_encode() */
    int64_t max_length; /**< as in skf_tokenizer_encode() */
    const char *device; /**< the thread's device */
} skf_tokenizer_encode_batch_options;
/** The ids of `count` texts, as SKF_I64 [count, longest]. The padding is the id of SKF_TOKEN_PAD, or else that of
 * SKF_TOKEN_EOS, or else 0. */
skf_tensor skf_tokenizer_encode_batch_with(const skf_tokenizer *tokenizer, const char *const *texts, size_t count,
                                           const skf_tokenizer_encode_batch_options *options);
#define skf_tokenizer_encode_batch(...) \
    SKF__CALL3(skf_tokenizer_encode_batch_with, skf_tokenizer_encode_batch_options, __VA_ARGS__, )

/** Options of skf_tokenizer_decode() and skf_text_stream_new(). */
typedef struct {
    SKF__HEADER;
    bool keep_special; /**< writes special tokens out, which are otherwise skipped */
    size_t *bytes;     /**< receives the length of each text that is returned, which may hold zero bytes */
} skf_tokenizer_decode_options;
/** The text of a vector of integer ids. It belongs to the scope, as a tensor does. It is always UTF-8: bytes that make
 * no character become U+FFFD. An id that has no token gives no text, and a negative one is SKF_EINVAL. */
const char *skf_tokenizer_decode_with(const skf_tokenizer *tokenizer, skf_tensor ids,
                                      const skf_tokenizer_decode_options *options);
#define skf_tokenizer_decode(...) SKF__CALL2(skf_tokenizer_decode_with, skf_tokenizer_decode_options, __VA_ARGS__, )

/** Decodes a token at a time. Its pieces add up to what skf_tokenizer_decode() gives for all of the ids. */
typedef struct skf_text_stream skf_text_stream;
/** A stream at the start of a text. `.bytes` must stay valid as long as the stream is used. */
skf_text_stream *skf_text_stream_new_with(const skf_tokenizer *tokenizer, const skf_tokenizer_decode_options *options);
#define skf_text_stream_new(...) SKF__CALL1(skf_text_stream_new_with, skf_tokenizer_decode_options, __VA_ARGS__, )
/** The text that this id adds: whole characters, or "" while one is incomplete. Valid until the stream's next call. */
const char *skf_text_stream_next(skf_text_stream *stream, int64_t id);
/** The text that is still held back, often "". The stream is then at the start of a new text. */
const char *skf_text_stream_end(skf_text_stream *stream);
/** NULL is fine. */
void skf_text_stream_free(skf_text_stream *stream);

SKF__END_DECLS

#endif
