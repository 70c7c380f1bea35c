/* Matrix products by OpenBLAS. */
#ifndef SKF_DEVICE_CPU_RUNTIME_BLAS_H
#define SKF_DEVICE_CPU_RUNTIME_BLAS_H

#include "skiff/tensor.h"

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
