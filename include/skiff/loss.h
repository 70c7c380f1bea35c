/** @file
 * Loss functions. Each takes the prediction first and the target second. */
#ifndef SKIFF_LOSS_H
#define SKIFF_LOSS_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** A label that counts for nothing. */
#define SKF_IGNORE (-100)
/** How the losses of single positions are combined. */
typedef enum { SKF_REDUCE_MEAN, SKF_REDUCE_SUM, SKF_REDUCE_NONE } skf_reduction;

/** Options of the losses over classes. */
typedef struct {
    SKF__HEADER;
    skf_reduction reduction; /**< the mean; over labels, it divides by the sum of their weights, and is 0 if that is */
    skf_tensor weight;       /**< [C], one for each class */
    double label_smoothing;  /**< in 0..1: the share of the target that is spread over all classes */
    int64_t ignore_index;    /**< a label that counts for nothing, as SKF_IGNORE always does */
    bool has_ignore_index;   /**< implied unless that label is a 0 in a struct of your own */
} skf_loss_options;
/** The cross-entropy of `logits` [C], [N, C] or [N, C, ...]. `target` holds integer labels, in that shape without C, or
 * probabilities, in that shape. A label that is neither a class nor ignored is SKF_EINVAL. */
skf_tensor skf_cross_entropy_with(skf_tensor logits, skf_tensor target, const skf_loss_options *options);
/** skf_cross_entropy() from log-probabilities and integer labels, without smoothing. */
skf_tensor skf_nll_loss_with(skf_tensor log_probabilities, skf_tensor labels, const skf_loss_options *options);
#define skf_cross_entropy(...) SKF__CALL2(skf_cross_entropy_with, skf_loss_options, __VA_ARGS__, )
#define skf_nll_loss(...) SKF__CALL2(skf_nll_loss_with, skf_loss_options, __VA_ARGS__, )

/** Options of skf_ctc_loss(). */
typedef struct {
    SKF__HEADER;
    skf_reduction reduction;   /**< the mean over the sequences of each loss divided by its target's length */
    skf_tensor input_lengths;  /**< integers [N]: the steps of each sequence that count; all */
    skf_tensor target_lengths; /**< integers [N]; the labels before each row's padding of SKF_IGNORE */
    int64_t blank;             /**< the class that stands for no label; 0 */
    bool zero_infinity;        /**< a target that its steps cannot spell has no loss, and not an infinite one */
} skf_ctc_options;
/** Connectionist temporal classification: minus the log-probability that `log_probabilities` [T, N, C], or [T, C],
 * spell each target, once repeats are merged and blanks dropped. `targets` holds integer labels, as padded rows [N, S]
 * or, with `target_lengths`, end to end in a vector. A label that is no class or is the blank is SKF_EINVAL. */
skf_tensor skf_ctc_loss_with(skf_tensor log_probabilities, skf_tensor targets, const skf_ctc_options *options);
#define skf_ctc_loss(...) SKF__CALL2(skf_ctc_loss_with, skf_ctc_options, __VA_ARGS__, )

/** Options of skf_mse_loss() and skf_l1_loss(). */
typedef struct {
    SKF__HEADER;
    skf_reduction reduction; /**< the mean */
} skf_distance_options;
/** (x - target)^2. Here and below the target broadcasts to x's shape, but never x to the target's. */
skf_tensor skf_mse_loss_with(skf_tensor x, skf_tensor target, const skf_distance_options *options);
/** |x - target|. */
skf_tensor skf_l1_loss_with(skf_tensor x, skf_tensor target, const skf_distance_options *options);
#define skf_mse_loss(...) SKF__CALL2(skf_mse_loss_with, skf_distance_options, __VA_ARGS__, )
#define skf_l1_loss(...) SKF__CALL2(skf_l1_loss_with, skf_distance_options, __VA_ARGS__, )

/** Options of skf_huber_loss(). */
typedef struct {
    SKF__HEADER;
    skf_reduction reduction; /**< the mean */
    double delta;            /**< 1 */
} skf_huber_options;
/** d^2 / 2 for a distance d = |x - target| up to delta, and delta * (d - delta / 2) beyond. */
skf_tensor skf_huber_loss_with(skf_tensor x, skf_tensor target, const skf_huber_options *options);
#define skf_huber_loss(...) SKF__CALL2(skf_huber_loss_with, skf_huber_options, __VA_ARGS__, )

/** Options of skf_bce_with_logits(). Both weights broadcast to the logits' shape. */
typedef struct {
    SKF__HEADER;
    skf_reduction reduction; /**< the mean */
    skf_tensor weight;       /**< scales each element's loss */
    skf_tensor pos_weight;   /**< scales its positive term */
} skf_bce_options;
/** The binary cross-entropy of sigmoid(logits), without overflow. */
skf_tensor skf_bce_with_logits_with(skf_tensor logits, skf_tensor target, const skf_bce_options *options);
#define skf_bce_with_logits(...) SKF__CALL2(skf_bce_with_logits_with, skf_bce_options, __VA_ARGS__, )

/** Options of skf_kl_div(). */
typedef struct {
    SKF__HEADER;
    skf_reduction reduction; /**< the mean over all elements, as in PyTorch */
    bool batch_mean;         /**< the mean divides by the length of axis 0 alone, which gives the divergence proper */
    bool log_target;         /**< the target holds log-probabilities too */
} skf_kl_options;
/** target * (log(target) - log_probabilities), which is 0 where the target is. */
skf_tensor skf_kl_div_with(skf_tensor log_probabilities, skf_tensor target, const skf_kl_options *options);
#define skf_kl_div(...) SKF__CALL2(skf_kl_div_with, skf_kl_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
