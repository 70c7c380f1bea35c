/* The attrs of fake quantization, and the scales of a layer's weight. */
#ifndef SKF_QUANTIZE_FAKE_QUANTIZE_H
#define SKF_QUANTIZE_FAKE_QUANTIZE_H

#include "core/tensor.h"

/* Of fake_quantize, whose inputs are x and the scale. */
typedef struct {
    int32_t axis; /* resolved by `infer`, if there are several scales */
} skf__quantize_attrs;

/* The scales that map a weight onto -127..127: for each output channel, or one for a transposed convolution, as
 * TensorRT wants it. */
skf_tensor skf__weight_scales(skf_tensor weight, bool transposed);

#endif
