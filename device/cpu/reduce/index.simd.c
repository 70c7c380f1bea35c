/* Gather and scatter-add on the CPU. */
#include "device/kernels/index.h"
#include "device/cpu/arch/simd.h"
#include "device/cpu/reduce/pick.h"

#define SKF__TEMPLATE "device/cpu/reduce/index.inc"
#define SKF__TEMPLATE_INTEGERS
#include "device/cpu/arch/instantiate.h"

static bool check_indices(const skf__indexing *indexing)
{
    const skf__lines table = indexing->table;
    const int64_t count = indexing->count * (indexing->per_element ? table.outer * table.inner : 1);
    for (int64_t i = 0; i < count; i++)
        if (SKF__UNLIKELY((uint64_t)indexing->index[i] >= (uint64_t)table.length))
            return skf__fail(SKF_EINVAL, indexing->who, "index %lld is out of range for an axis of length %lld",
                             (long long)indexing->index[i], (long long)table.length);
    return true;
}

/* The items are the list's rows of `inner` elements. */
static void gather_rows(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__gather_args *args = context;
    const skf__indexing *indexing = &args->indexing;
    const int64_t inner = indexing->table.inner;
    const size_t size = skf__dtype_size(args->dtype);
    const bool whole_rows = !indexing->per_element || inner == 1;
    const size_t cell = whole_rows ? (size_t)inner * size : size;
    for (int64_t rows; begin < end; begin += rows) {
        const int64_t outer = begin / indexing->count, row = begin % indexing->count;
        rows = whole_rows ? skf__min(end - begin, indexing->count - row) : 1;
        const int64_t cells = whole_rows ? rows : inner;
        const int64_t *index = indexing->index + (indexing->per_element ? begin * inner : row);
        const void *table = skf__element(args->table, args->dtype, outer * indexing->table.length * inner);
        char *out = skf__element(args->list, args->dtype, begin * inner);
        skf__pick(out, table, index, cells, whole_rows ? 1 : inner, !whole_rows, cell);
        for (int64_t i = 0; indexing->skipped >= 0 && i < cells; i++)
            if (index[i] == indexing->skipped)
                memset(out + (size_t)i * cell, 0, cell);
    }
}

bool SKF__SIMD(gather)(skf__device *device, const skf__gather_args *args)
{
    (void)device;
    const skf__indexing *indexing = &args->indexing;
    if (!check_indices(indexing))
        return false;
    skf__parallel_for(indexing->table.outer * indexing->count, 2 * indexing->table.inner, gather_rows, args);
    return true;
}

bool SKF__SIMD(scatter_add)(skf__device *device, const skf__scatter_add_args *args)
{
    (void)device;
    const skf__indexing *indexing = &args->indexing;
    const skf__lines table = indexing->table;
    if (!check_indices(indexing))
        return false;
    skf__parallel_for(table.outer * table.inner, 3 * indexing->count, PICK(scatter_lines, args->table_dtype), args);
    return true;
}
