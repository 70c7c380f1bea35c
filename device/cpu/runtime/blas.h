/* Matrix products, factors and triangular systems by OpenBLAS. */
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

/* One triangle of a dense, row-major matrix. */
typedef struct {
    const void *data;
    int64_t size;
    bool upper;
    bool unit;       /* it has ones in place of its diagonal */
    bool transposed; /* it stands for its transpose */
} skf__triangle;

/* Loads the library for matrices with sides up to `size`. After it the next two cannot fail, and any thread of a team
 * may call them. */
bool skf__blas_prepare(int64_t size, const char *who);
/* LAPACK's getrf, or for NULL `pivots` its potrf, as device/kernels/linalg.h describes them. Where potrf stops, it
 * leaves a zero on the diagonal. It does not touch the upper triangle. */
void skf__lapack_factor(skf_dtype dtype, int64_t size, void *matrix, int32_t *pivots);
/* Overwrites the dense b [size, columns] with the x for which a x = b. */
void skf__blas_substitute(skf_dtype dtype, const skf__triangle *a, void *x, int64_t columns);

#endif
