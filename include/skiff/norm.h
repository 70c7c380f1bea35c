/** @file
 * Normalization. Statistics and sums are in f32 (f64 for f64) whatever x's dtype, and so should the parameters be. */
#ifndef SKIFF_NORM_H
#define SKIFF_NORM_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** Options of every norm. */
typedef struct {
    SKF__HEADER;
    skf_tensor weight, bias;              /**< [channels], or the normalized axes' shape in layer and RMS norm */
    skf_tensor running_mean, running_var; /**< batch and instance norm: [channels], updated in place in training */
    double eps;                           /**< 1e-5 */
    double momentum;                      /**< 0.1, the weight of the new batch */
    bool eval;                            /**< use the running statistics; instance norm may have none */
    skf_data_format data_format;          /**< layer and RMS norm have no channel axis and ignore it */
    bool biased_running_var;              /**< track the biased variance, as PaddlePaddle and ONNX do */
} skf_norm_options;

/** Normalizes each channel of [N, C, ...] over the batch and the other axes. In training, one value per channel is
 * SKF_ESHAPE, and an empty batch leaves the running statistics alone. */
skf_tensor skf_batch_norm_with(skf_tensor x, const skf_norm_options *options);
/** Normalizes each channel of each sample of [N, C, ...]. */
skf_tensor skf_instance_norm_with(skf_tensor x, const skf_norm_options *options);
/** Normalizes each of `groups` runs of channels of each sample of [N, C, ...]. */
skf_tensor skf_group_norm_with(skf_tensor x, int64_t groups, const skf_norm_options *options);
/** Normalizes over the axes from `first_axis` to the last. */
skf_tensor skf_layer_norm_with(skf_tensor x, int first_axis, const skf_norm_options *options);
/** Divides by the root mean square over the axes from `first_axis` to the last. */
skf_tensor skf_rms_norm_with(skf_tensor x, int first_axis, const skf_norm_options *options);
#define skf_batch_norm(...) SKF__CALL1(skf_batch_norm_with, skf_norm_options, __VA_ARGS__, )
#define skf_instance_norm(...) SKF__CALL1(skf_instance_norm_with, skf_norm_options, __VA_ARGS__, )
#define skf_group_norm(...) SKF__CALL2(skf_group_norm_with, skf_norm_options, __VA_ARGS__, )
#define skf_layer_norm(...) SKF__CALL2(skf_layer_norm_with, skf_norm_options, __VA_ARGS__, )
#define skf_rms_norm(...) SKF__CALL2(skf_rms_norm_with, skf_norm_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
