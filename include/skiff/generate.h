/** @file
 * Causal language models, from skf_nn_pretrained() or skf_nn_gpt2(): their loss, and generating tokens.
 *
 * These calls run a model's body and its head apart, so hooks belong on those and not on the root. */
#ifndef SKIFF_GENERATE_H
#define SKIFF_GENERATE_H

#include "kv_cache.h"
#include "loss.h"
#include "module.h"

SKF__BEGIN_DECLS

/** Options of skf_lm_loss_with(). */
typedef struct {
    SKF__HEADER;
    skf_tensor mask;         /**< [N, T], false at the padding. Padding at the end, with SKF_IGNORE, needs none */
    skf_reduction reduction; /**< the mean over the targets that count */
    double label_smoothing;  /**< in 0..1 */
} skf_lm_loss_options;
/** The cross-entropy of a model's logits for `ids` [N, T], which never all exist at once. `targets` has the token that
 * follows each position, or SKF_IGNORE, as a text dataset's y does. With SKF_NONE it is the next of the ids, unless
 * that or the position itself is padding. */
skf_tensor skf_lm_loss_with(skf_module *model, skf_tensor ids, skf_tensor targets, const skf_lm_loss_options *options);
#define skf_lm_loss(...) SKF__CALL3(skf_lm_loss_with, skf_lm_loss_options, __VA_ARGS__, )

/** Options of skf_lm_next_with(). */
typedef struct {
    SKF__HEADER;
    skf_tensor mask; /**< [N, T], false where one of these ids is padding */
} skf_lm_next_options;
/** Adds `ids` [N, T] to what the cache has seen, and returns the logits [N, vocabulary] of the token that follows each
 * row's last, without a gradient. After a failure the cache is as it was. */
skf_tensor skf_lm_next_with(skf_module *model, skf_kv_cache *cache, skf_tensor ids, const skf_lm_next_options *options);
#define skf_lm_next(...) SKF__CALL3(skf_lm_next_with, skf_lm_next_options, __VA_ARGS__, )

/** Options of skf_sample_tokens_with(), which apply in this order. */
typedef struct {
    SKF__HEADER;
    double temperature; /**< divides the logits, and 0 takes the likeliest token; 0, or 1 with `top_k` or `top_p` */
    int64_t top_k;      /**< keeps this many of the likeliest tokens; all */
    double top_p;       /**< keeps the fewest of the likeliest tokens whose probabilities add up to this; 1 */
} skf_sample_tokens_options;
/** An SKF_I64 token [N] for each row of `logits` [N, vocabulary], from the thread's random stream. A row with a NaN, or
 * whose largest logit is infinite, is SKF_EINVAL. Waits for the device. */
skf_tensor skf_sample_tokens_with(skf_tensor logits, const skf_sample_tokens_options *options);
#define skf_sample_tokens(...) SKF__CALL1(skf_sample_tokens_with, skf_sample_tokens_options, __VA_ARGS__, )

/** Options of skf_generate_with(). */
typedef struct {
    SKF__HEADER;
    int64_t max_tokens;   /**< the most new tokens in a row; 128. A model's last learned position also ends a row */
    double temperature;   /**< as in skf_sample_tokens_options */
    int64_t top_k;        /**< the same */
    double top_p;         /**< the same */
    skf_tensor mask;      /**< of the prompts: false at the padding, which may be on either side */
    const int64_t *stops; /**< tokens that end their row; the model's "eos_token_id" */
    size_t stop_count;    /**< of `stops` */
    bool no_stops;        /**< no token ends a row */
    /** Gets each new token as it is chosen, in a scope of its own, and ends its row by returning false. */
    bool (*on_token)(int64_t row, int64_t token, void *user);
    void *user;          /**< for `on_token` */
    skf_tensor *lengths; /**< receives the number of new tokens in each row, as SKF_I64 [N] */
} skf_generate_options;
/** Continues one prompt [T], or a batch [N, T], in evaluation mode and with a cache. Returns the new tokens, stop token
 * included, as SKF_I64 [longest] or [N, longest]. A shorter row is filled with the model's "pad_token_id", or else its
 * first stop token, or else 0. */
skf_tensor skf_generate_with(skf_module *model, skf_tensor prompts, const skf_generate_options *options);
#define skf_generate(...) SKF__CALL2(skf_generate_with, skf_generate_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
