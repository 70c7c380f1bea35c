/* The calls of OpenBLAS, which is loaded on first use. As it loads, it maps a buffer for each thread, and tries for
 * ever if it cannot: linking it would hang any program under a tight limit on address space before main(). */
#include "device/cpu/runtime/blas.h"

#include "core/dtype.h"
#include "core/error.h"
#include "core/shape.h"
#include "core/sync.h"
#include "device/cpu/runtime/cpu.h"

#include <cblas.h>
#include <f77blas.h>
#include <limits.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define LIBRARY "libopenblas.so.0"
/* clang-format off */
#define BLAS_FUNCTIONS(X) \
    X(cblas_sgemm) X(cblas_dgemm) X(cblas_strsm) X(cblas_dtrsm) X(cblas_strsv) X(cblas_dtrsv) X(sgetrf_) X(dgetrf_) \
    X(spotrf_) X(dpotrf_) X(openblas_get_corename)
/* clang-format on */

static struct {
    BLAS_FUNCTIONS(SKF__POINTER_TO)
    skf__reason why;
    bool ready; /* atomic */
} blas;

/* Whether the address space has room for the library, a buffer for each of its threads, and one for the caller. */
static bool has_room(void)
{
    const char *asked = getenv("OMP_NUM_THREADS");
    const int64_t given = asked ? strtol(asked, NULL, 10) : 0, processors = omp_get_num_procs();
    const size_t bytes = (size_t)((given > 0 ? skf__min(given, processors) : processors) + 2) << 27;
    void *room = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return room != MAP_FAILED && munmap(room, bytes) == 0;
}

static void find_functions(void)
{
    const skf__library library = {LIBRARY,
                                  "OpenBLAS",
                                  "libopenblas0-openmp",
                                  {SKF__OPENBLAS_DIR "/" LIBRARY, LIBRARY},
                                  .lazy = true,
                                  .symbols = SKF__SYMBOLS(BLAS_FUNCTIONS)};
    __atomic_store_n(&blas.ready, skf__load_library(&library, &blas, &blas.why), __ATOMIC_RELEASE);
}

bool skf__blas_is_loaded(void)
{
    return __atomic_load_n(&blas.ready, __ATOMIC_ACQUIRE);
}

bool skf__blas_load(void)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    static bool has_warned;
    skf__cpu_threads();
    if (skf__blas_is_loaded())
        return true;
    const bool fits = has_room();
    if (fits)
        skf__once(&once, find_functions);
    if (skf__blas_is_loaded())
        return true;
    if (!__atomic_exchange_n(&has_warned, true, __ATOMIC_RELAXED))
        skf__warn(
            "OpenBLAS", "using skiff's own kernels, which may be slower, because %s",
            fits ? blas.why.text
                 : "it needs 128 MiB of address space for each thread; raise `ulimit -v`, or lower OMP_NUM_THREADS");
    return false;
}

bool skf__blas_is_tuned(void)
{
    if (!skf__blas_load())
        return false;
    const char *core = blas.openblas_get_corename();
    if (skf__cpu_isa() == SKF__ISA_AVX512)
        return !strcmp(core, "SkylakeX") || !strcmp(core, "Cooperlake") || !strcmp(core, "SapphireRapids");
    return skf__cpu_isa() == SKF__ISA_AVX2 && (!strcmp(core, "Haswell") || !strcmp(core, "Zen"));
}

typedef struct {
    enum CBLAS_TRANSPOSE transpose;
    int64_t leading;
} blas_layout;

static blas_layout layout_of(skf__strided m, int64_t rows, int64_t columns)
{
    if ((m.column == 1 || columns == 1) && (m.row >= columns || rows == 1))
        return (blas_layout){CblasNoTrans, rows == 1 ? columns : m.row};
    return (blas_layout){CblasTrans, columns == 1 ? rows : m.column};
}

bool skf__blas_product(const skf__product_args *args)
{
    const skf__strided a = args->a, b = args->b, c = args->c;
    if ((args->rows | args->columns | args->depth | a.row | a.column | b.row | b.column | c.row) > INT_MAX ||
        !skf__blas_load())
        return false;
    const int32_t m = (int32_t)args->rows, n = (int32_t)args->columns, k = (int32_t)args->depth;
    const blas_layout left = layout_of(a, m, k), right = layout_of(b, k, n), out = layout_of(c, m, n);
    if (args->dtype == SKF_F32)
        blas.cblas_sgemm(CblasRowMajor, left.transpose, right.transpose, m, n, k, 1, a.data, (int32_t)left.leading,
                         b.data, (int32_t)right.leading, args->accumulate ? 1 : 0, c.data, (int32_t)out.leading);
    else
        blas.cblas_dgemm(CblasRowMajor, left.transpose, right.transpose, m, n, k, 1, a.data, (int32_t)left.leading,
                         b.data, (int32_t)right.leading, args->accumulate ? 1 : 0, c.data, (int32_t)out.leading);
    return true;
}

void skf__lapack_factor(skf_dtype dtype, int64_t size, void *matrix, int32_t *pivots)
{
    blasint n = (blasint)size, stopped = 0;
    char upper = 'U'; /* LAPACK sees the transpose */
    if (pivots && dtype == SKF_F32)
        blas.sgetrf_(&n, &n, matrix, &n, pivots, &stopped);
    else if (pivots)
        blas.dgetrf_(&n, &n, matrix, &n, pivots, &stopped);
    else if (dtype == SKF_F32)
        blas.spotrf_(&upper, &n, matrix, &n, &stopped);
    else
        blas.dpotrf_(&upper, &n, matrix, &n, &stopped);
    if (stopped > 0)
        skf__store_double(matrix, dtype, (stopped - 1) * (size + 1), 0);
}

void skf__blas_substitute(skf_dtype dtype, const skf__triangle *a, void *x, int64_t columns)
{
    const enum CBLAS_UPLO half = a->upper ? CblasUpper : CblasLower;
    const enum CBLAS_TRANSPOSE transpose = a->transposed ? CblasTrans : CblasNoTrans;
    const enum CBLAS_DIAG diagonal = a->unit ? CblasUnit : CblasNonUnit;
    const int32_t n = (int32_t)a->size, k = (int32_t)columns;
    if (columns == 1 && dtype == SKF_F32)
        blas.cblas_strsv(CblasRowMajor, half, transpose, diagonal, n, a->data, n, x, 1);
    else if (columns == 1)
        blas.cblas_dtrsv(CblasRowMajor, half, transpose, diagonal, n, a->data, n, x, 1);
    else if (dtype == SKF_F32)
        blas.cblas_strsm(CblasRowMajor, CblasLeft, half, transpose, diagonal, n, k, 1, a->data, n, x, k);
    else
        blas.cblas_dtrsm(CblasRowMajor, CblasLeft, half, transpose, diagonal, n, k, 1, a->data, n, x, k);
}
