/* The ops of quantized layers that run in integers. They have no gradient, and give SKF_NONE where there is no integer
 * kernel: for another device or dtype, or an input that holds a NaN. */
#ifndef SKF_QUANTIZE_OPS_H
#define SKF_QUANTIZE_OPS_H

#include "nn/module.h"
#include "quantize/chain.h"

/* Whether the layer's own tensors are f32, on a device with int8 kernels. */
bool skf__has_int8_kernel(const skf__product_layer *layer);
/* Whether `weight`, which may be NULL, was made of the values that `source` now has. */
bool skf__int8_weight_is_current(const skf__int8_weight *weight, const skf__tensor *source);
/* NULL after an error. */
skf__int8_weight *skf__int8_weight_new(const skf__product_layer *layer);

/* The layer's result for x, quantized by `scale`. */
skf_tensor skf__int8_product(const skf__product_layer *layer, skf__int8_weight *weight, skf_tensor x, skf_tensor scale);
/* skf_fake_quantize(x, scale), which is held in bytes until something needs it in f32. */
skf_tensor skf__int8_round(skf_tensor x, skf_tensor scale);

#endif
