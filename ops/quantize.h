/* Fake quantization, and the products of quantized layers in integers. */
#ifndef SKF_OPS_QUANTIZE_H
#define SKF_OPS_QUANTIZE_H

#include "core/tensor.h"
#include "device/cpu/int8.h"
#include "skiff/conv.h"

/* Of fake_quantize, whose inputs are x and the scale. */
typedef struct {
    int32_t axis; /* resolved by `infer`, if there are several scales */
} skf__quantize_attrs;

/* The scales that map a weight onto -127..127: for each output channel, or one for a transposed convolution, as
 * TensorRT wants it. */
skf_tensor skf__weight_scales(skf_tensor weight, bool transposed);

/* A weight in int8. Zeroed at first; it follows the weight as that changes. One thread uses it at a time. */
typedef struct {
    skf__tensor *source; /* a snapshot, whose buffer a write to the weight would leave */
    skf__tensor *integers, *scales;
    skf__int8_plans *plans;
} skf__int8_weight;
void skf__int8_weight_clear(skf__int8_weight *cache);

typedef struct {
    skf_tensor weight, bias;
    const skf_conv_options *options; /* NULL for a linear layer */
    bool transposed;
} skf__product_layer;

/* The layer's result for x, quantized by `scale`, with no gradient. SKF_NONE if there is no integer kernel for this
 * device, dtype, geometry or input. */
skf_tensor skf__int8_product(const skf__product_layer *layer, skf_tensor x, skf_tensor scale, skf__int8_weight *cache);

#endif
