/* What the CPU's convolutions and matrix products share around the multiplication itself. */
#ifndef SKF_DEVICE_CPU_PRODUCT_H
#define SKF_DEVICE_CPU_PRODUCT_H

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

/* Element (i, j) is at i * row + j * column, and one of the two is 1. */
typedef struct {
    void *data;
    int64_t row, column;
} skf__strided;

/* Whether OpenBLAS has kernels for the instruction set in use. On a processor it does not know, it has only SSE's. */
bool skf__blas_is_tuned(void);

/* c = a b, or c += a b, by OpenBLAS, in f32 or f64. Sizes and strides past 32 bits are SKF_ELIMIT. */
bool skf__blas_product(skf_dtype dtype, int64_t rows, int64_t columns, int64_t depth, skf__strided a, skf__strided b,
                       skf__strided c, bool accumulate);

#endif
