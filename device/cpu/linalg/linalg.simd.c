/* Factoring and solving on the CPU: by LAPACK, or by plain loops for small matrices and where it is missing. */
#include "device/kernels/linalg.h"
#include "device/cpu/arch/vectors.h"
#include "device/cpu/runtime/blas.h"

enum { SMALL_SIZE = 16, FEW_COLUMNS = 8, THREADED_SIZE = 128 };

static bool by_lapack(int64_t size, int64_t columns)
{
    return size > SMALL_SIZE && (size | columns) <= INT32_MAX && skf__blas_is_loaded();
}

#define SKF__TEMPLATE "device/cpu/linalg/linalg.inc"
#include "device/cpu/arch/instantiate.h"

/* Threads share a batch, unless it has too few matrices, which are large enough for the library to share each. */
static void for_each_matrix(int64_t count, int64_t size, int64_t columns, skf__range_body body, const void *args)
{
    if (size >= THREADED_SIZE && count < skf__cpu_threads())
        body(args, 0, count, 0);
    else
        skf__parallel_for(count, size * columns * (size / 4 + 4), body, args);
}

bool SKF__SIMD(factor)(skf__device *device, const skf__factor_args *args)
{
    (void)device;
    const int64_t size = args->size;
    if (size > SMALL_SIZE)
        skf__blas_load();
    for_each_matrix(args->count, size, size, PICK(factor_matrices, args->dtype), args);
    const int64_t bad = args->pivots ? -1 : PICK(find_bad_pivot, args->dtype)(args->matrices, args->count, size, true);
    return bad < 0 || skf__fail(SKF_EINVAL, "cholesky",
                                "matrix %lld of %lld is not positive definite: its leading minor of order %lld is not "
                                "positive",
                                (long long)(bad / size), (long long)args->count, (long long)(bad % size + 1));
}

bool SKF__SIMD(substitute)(skf__device *device, const skf__substitute_args *args)
{
    (void)device;
    const int64_t size = args->size, bad = PICK(find_bad_pivot, args->dtype)(args->a.data, args->a_count, size, false);
    if (bad >= 0)
        return skf__fail(args->singular, args->who, "matrix %lld of %lld is singular: pivot %lld is zero",
                         (long long)(bad / size), (long long)args->a_count, (long long)(bad % size));
    if (size > SMALL_SIZE)
        skf__blas_load();
    int64_t count = 1;
    for (int32_t axis = 0; axis < args->batch_rank; axis++)
        count *= args->batch[axis];
    for_each_matrix(count, size, args->columns, PICK(solve_systems, args->dtype), args);
    return true;
}
