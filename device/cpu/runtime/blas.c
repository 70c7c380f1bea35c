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
#define BLAS_FUNCTIONS(X)                                                                                           \
    X(cblas_sgemm)                                                                                                  \
    X(cblas_dgemm)                                                                                                  \
    X(cblas_sgemv) X(cblas_dgemv) X(cblas_strsm) X(cblas_dtrsm) X(cblas_strsv) X(cblas_dtrsv) X(sgetrf_) X(dgetrf_) \
        X(spotrf_) X(dpotrf_) X(openblas_get_corename)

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

static skf_status load(void)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    if (__atomic_load_n(&blas.ready, __ATOMIC_ACQUIRE))
        return SKF_OK;
    if (!has_room())
        return SKF_ENOMEM;
    skf__once(&once, find_functions);
    return __atomic_load_n(&blas.ready, __ATOMIC_ACQUIRE) ? SKF_OK : SKF_EUNSUPPORTED;
}

static bool require(const char *who)
{
    skf__cpu_threads();
    const skf_status status = load();
    return status == SKF_OK ||
           skf__fail(status, who, "%s",
                     status == SKF_ENOMEM
                         ? "OpenBLAS needs 128 MiB of address space for each thread; raise `ulimit -v`, "
                           "or lower OMP_NUM_THREADS"
                         : blas.why.text);
}

bool skf__blas_is_tuned(void)
{
    if (load() != SKF_OK)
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

static skf__strided transposed(skf__strided m)
{
    return (skf__strided){m.data, m.column, m.row};
}

/* BLAS's matrix-vector product reads its matrix once, where its matrix product would pack it. */
static void times_vector(skf_dtype dtype, int32_t rows, int32_t depth, skf__strided a, skf__strided x, skf__strided y,
                         bool accumulate)
{
    const blas_layout layout = layout_of(a, rows, depth);
    const int32_t lines = layout.transpose == CblasTrans ? depth : rows, length = rows + (depth - lines);
    const int32_t x_step = depth == 1 ? 1 : (int32_t)x.row, y_step = rows == 1 ? 1 : (int32_t)y.row;
    /* Some releases scale the old values by zero, which leaves NaN as it is. */
    for (int64_t i = 0; !accumulate && i < rows; i++)
        skf__store_double(y.data, dtype, i * y_step, 0);
    if (dtype == SKF_F32)
        blas.cblas_sgemv(CblasRowMajor, layout.transpose, lines, length, 1, a.data, (int32_t)layout.leading, x.data,
                         x_step, 1, y.data, y_step);
    else
        blas.cblas_dgemv(CblasRowMajor, layout.transpose, lines, length, 1, a.data, (int32_t)layout.leading, x.data,
                         x_step, 1, y.data, y_step);
}

bool skf__blas_product(skf_dtype dtype, int64_t rows, int64_t columns, int64_t depth, skf__strided a, skf__strided b,
                       skf__strided c, bool accumulate)
{
    if ((rows | columns | depth | a.row | a.column | b.row | b.column | c.row | c.column) > INT_MAX)
        return skf__fail(SKF_ELIMIT, "matmul", "an %s matrix has a length or a stride of more than %d elements",
                         skf__dtype_name(dtype), INT_MAX);
    const blas_layout out = layout_of(c, rows, columns);
    if (columns > 1 && (rows == 1 || out.transpose == CblasTrans))
        return skf__blas_product(dtype, columns, rows, depth, transposed(b), transposed(a), transposed(c), accumulate);
    if (!require("matmul"))
        return false;
    const int32_t m = (int32_t)rows, n = (int32_t)columns, k = (int32_t)depth;
    const blas_layout left = layout_of(a, rows, depth), right = layout_of(b, depth, columns);
    if (columns == 1)
        times_vector(dtype, m, k, a, b, c, accumulate);
    else if (dtype == SKF_F32)
        blas.cblas_sgemm(CblasRowMajor, left.transpose, right.transpose, m, n, k, 1, a.data, (int32_t)left.leading,
                         b.data, (int32_t)right.leading, accumulate ? 1 : 0, c.data, (int32_t)out.leading);
    else
        blas.cblas_dgemm(CblasRowMajor, left.transpose, right.transpose, m, n, k, 1, a.data, (int32_t)left.leading,
                         b.data, (int32_t)right.leading, accumulate ? 1 : 0, c.data, (int32_t)out.leading);
    return true;
}

bool skf__blas_prepare(int64_t size, const char *who)
{
    return size <= INT_MAX ? require(who) : skf__fail(SKF_ELIMIT, who, "a matrix has a side of over %d", INT_MAX);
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
