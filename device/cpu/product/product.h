/* What the CPU's convolutions and matrix products share around the multiplication itself. */
#ifndef SKF_DEVICE_CPU_PRODUCT_PRODUCT_H
#define SKF_DEVICE_CPU_PRODUCT_PRODUCT_H

#include "core/shape.h"
#include "device/kernels/matmul.h"

/* Dense [outer, channels, inner]. */
typedef struct {
    void *data;
    skf_dtype dtype;
    int64_t outer, channels, inner;
} skf__channels;

/* Adds a bias of the same dtype, if there is one, and applies an epilogue, in place. */
bool skf__finish_product(skf__device *device, skf__channels values, const void *bias, int32_t epilogue);
/* Converts `source` to `dtype` at `target`, as [outer, inner, channels] if `transpose`. */
bool skf__convert_channels(skf__device *device, void *target, skf_dtype dtype, skf__channels source, bool transpose);

#endif
