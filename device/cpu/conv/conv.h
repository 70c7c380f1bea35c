/* The vectorized convolution algorithms, which all take channels-last order, and f32 unless they say otherwise. */
#ifndef SKF_DEVICE_CPU_CONV_CONV_H
#define SKF_DEVICE_CPU_CONV_CONV_H

#include "device/cpu/conv/geometry.h"
#include "device/cpu/product/block.h"
#include "device/kept_weights.h"

/* Any convolution, as matrix products over patches that are gathered a cache's worth at a time. */
bool SKF__SIMD(conv_gemm)(skf__device *device, const skf__conv_args *args);
/* One input channel in each group, or 2, 4 or 8 that fit in a vector and as many filters. It also takes bf16, with one
 * channel and one filter in each group, and whole vectors of channels. */
bool SKF__SIMD(conv_depthwise)(skf__device *device, const skf__conv_args *args);
/* One group, and a height and width with kernel 3, stride 1 and dilation 1. A NaN or an infinity spreads over its tile,
 * so it clears `*finite` if the result has one, and the caller must then compute it another way. */
bool SKF__SIMD(conv_winograd)(skf__device *device, const skf__conv_args *args, bool *finite);

/* The sums of an int8 convolution, as f32, in any geometry. The operands are as for oneDNN. */
bool SKF__SIMD(conv_int8)(skf__device *device, const skf__conv_args *args, skf__kept_weights *kept);

#endif
