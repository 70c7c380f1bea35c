/* Matrix products, factors and triangular systems by OpenBLAS. */
#ifndef SKF_DEVICE_CPU_RUNTIME_BLAS_H
#define SKF_DEVICE_CPU_RUNTIME_BLAS_H

#include "device/cpu/product/strided.h"

/* Whether OpenBLAS has kernels for the instruction set in use. On a processor it does not know, it has only SSE's. */
bool skf__blas_is_tuned(void);

/* Computes a product whose c has dense rows. False, with no error, if the library is missing or the sizes or strides
 * are past 32 bits. */
bool skf__blas_product(const skf__product_args *args);

/* One triangle of a dense, row-major matrix. */
typedef struct {
    const void *data;
    int64_t size;
    bool upper;
    bool unit;       /* it has ones in place of its diagonal */
    bool transposed; /* it stands for its transpose */
} skf__triangle;

/* Tries to load the library. If that fails, it prints one notice and raises no error. */
bool skf__blas_load(void);
/* Once this is true, any thread of a team may call the next two, with sizes of up to INT_MAX. */
bool skf__blas_is_loaded(void);
/* LAPACK's getrf, or for NULL `pivots` its potrf, as device/kernels/linalg.h describes them. Where potrf stops, it
 * leaves a zero on the diagonal. It does not touch the upper triangle. */
void skf__lapack_factor(skf_dtype dtype, int64_t size, void *matrix, int32_t *pivots);
/* Overwrites the dense b [size, columns] with the x for which a x = b. */
void skf__blas_substitute(skf_dtype dtype, const skf__triangle *a, void *x, int64_t columns);

#endif
