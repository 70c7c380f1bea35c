/* The kernels that factor square matrices, and that solve with the factors. Every matrix is dense and row-major, in
 * SKF_F32 or SKF_F64. */
#ifndef SKF_DEVICE_KERNELS_LINALG_H
#define SKF_DEVICE_KERNELS_LINALG_H

#include "device/kernels/matmul.h"

/* Factors [count, size, size] in place.
 *
 * With `pivots` it is LAPACK's getrf, which sees each transpose. So a = L U P, where L has the diagonal, U has ones in
 * its place, and P swaps each column i with column pivots[i] - 1, from the last to the first. A singular matrix leaves
 * a zero on the diagonal.
 *
 * Without, a = L L^T, with zeros above the diagonal. A matrix that is not positive definite is SKF_EINVAL. */
struct skf__factor_args {
    skf_dtype dtype;
    int64_t count, size;
    void *matrices;
    int32_t *pivots;    /* [count, size] */
    void *logs, *signs; /* with pivots: both NULL, or [count], for the determinants */
};

/* Overwrites each b [size, columns] of a batch with the x for which a x = b. No size is zero. A zero on a's diagonal is
 * an error of status `singular`. */
struct skf__substitute_args {
    skf_dtype dtype;
    int64_t size, columns;
    int32_t batch_rank;
    int64_t batch[SKF__MATMUL_BATCH_RANK];
    skf__matrices a; /* `transposed` solves with the transpose of what was factored */
    int64_t a_count;
    const int32_t *pivots; /* NULL if a is one triangle, and not the factor kernel's L and U */
    bool upper;            /* which triangle */
    void *x;
    skf_status singular;
    const char *who;
};

#endif
