/** @file
 * Frozen weights in 16, 8 or 4 bits, and a head whose logits never all exist. */
#ifndef SKIFF_COMPRESS_H
#define SKIFF_COMPRESS_H

#include "loss.h"
#include "module.h"

SKF__BEGIN_DECLS

/** How a frozen weight is stored. The last two cut each row into groups of 32, and give each group a bf16 scale. */
typedef enum {
    SKF_WEIGHTS_PLAIN, /**< not compressed */
    SKF_WEIGHTS_BF16,  /**< 16 bits, with the range of f32 */
    SKF_WEIGHTS_F16,   /**< 16 bits, up to 65504 */
    SKF_WEIGHTS_INT8,  /**< 8.5 bits: an integer in -127..127 times the scale */
    SKF_WEIGHTS_NF4    /**< 4.5 bits: one of the 16 levels of QLoRA's NormalFloat times the scale */
} skf_weight_format;

/** Options of skf_module_compress_with(). */
typedef struct {
    SKF__HEADER;
    const char *skip; /**< comma-separated dotted names of modules to leave alone, in which `*` matches any text */
} skf_module_compress_options;
/** Freezes the weights of a tree's linear layers and embeddings, and stores them in `format`. Products widen them a
 * piece at a time, so activations and gradients stay in f32. Adapters, biases and all other tensors stay as they are.
 * In 8 or 4 bits the buffers "weight_codes" and "weight_scales" replace "weight", unless its rows are no multiple of 32
 * long, in which case it becomes bf16. Layers are converted one by one, and those before a failure stay converted. */
skf_status skf_module_compress_with(skf_module *m, skf_weight_format format,
                                    const skf_module_compress_options *options);
#define skf_module_compress(...) SKF__CALL2(skf_module_compress_with, skf_module_compress_options, __VA_ARGS__, )

/** Options of skf_linear_cross_entropy_with(). */
typedef struct {
    SKF__HEADER;
    skf_reduction reduction; /**< the mean over the labels that count, which is 0 if none does */
    double label_smoothing;  /**< in 0..1 */
    skf_tensor bias;         /**< [classes] */
} skf_linear_cross_entropy_options;
/** The cross-entropy of skf_linear() of `x` [..., in] and `weight` [classes, in], with integer `labels` [...]. It holds
 * the logits of a few hundred positions at a time, and on the CPU computes none for SKF_IGNORE. The weight may have any
 * floating-point dtype. Only second derivatives make all of the logits. */
skf_tensor skf_linear_cross_entropy_with(skf_tensor x, skf_tensor weight, skf_tensor labels,
                                         const skf_linear_cross_entropy_options *options);
#define skf_linear_cross_entropy(...) \
    SKF__CALL3(skf_linear_cross_entropy_with, skf_linear_cross_entropy_options, __VA_ARGS__, )

/** The logits of `x` [..., in] from a head, compressed or not: a linear layer, or the embedding that it is tied to. */
skf_tensor skf_nn_head(skf_module *head, skf_tensor x);
/** skf_linear_cross_entropy() with the weight and bias of such a head. The options take no class weights. A head that
 * has an adapter or a hook makes all of its logits. */
skf_tensor skf_nn_head_loss_with(skf_module *head, skf_tensor x, skf_tensor labels, const skf_loss_options *options);
#define skf_nn_head_loss(...) SKF__CALL3(skf_nn_head_loss_with, skf_loss_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
