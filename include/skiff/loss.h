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
} skf_loss_options;
/** The cross-entropy of `logits` [C], [N, C] or [N, C, ...]. `target` holds integer labels, in that shape without C, or
 * probabilities, in that shape. A label other than SKF_IGNORE that is no class is SKF_EINVAL. */
skf_tensor skf_cross_entropy_with(skf_tensor logits, skf_tensor target, const skf_loss_options *options);
/** skf_cross_entropy() from log-probabilities and integer labels, without smoothing. */
skf_tensor skf_nll_loss_with(skf_tensor log_probabilities, skf_tensor labels, const skf_loss_options *options);
#define skf_cross_entropy(...) SKF__CALL2(skf_cross_entropy_with, skf_loss_options, __VA_ARGS__, )
#define skf_nll_loss(...) SKF__CALL2(skf_nll_loss_with, skf_loss_options, __VA_ARGS__, )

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
