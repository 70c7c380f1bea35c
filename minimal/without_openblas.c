/* Stands in for OpenBLAS as a library that never loads, so that skiff's own kernels do its work. */
#include "device/cpu/runtime/blas.h"

bool skf__blas_is_tuned(void)
{
    return false;
}

bool skf__blas_product(const skf__product_args *args)
{
    return false;
}

bool skf__blas_load(void)
{
    return false;
}

bool skf__blas_is_loaded(void)
{
    return false;
}

void skf__lapack_factor(skf_dtype dtype, int64_t size, void *matrix, int32_t *pivots)
{
}

void skf__blas_substitute(skf_dtype dtype, const skf__triangle *a, void *x, int64_t columns)
{
}
