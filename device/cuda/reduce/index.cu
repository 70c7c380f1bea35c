/* Gather and scatter-add, which are also the embedding and its gradient. */
#include "device/cuda/runtime/elements.cuh"
#include "device/kernels/index.h"

struct Indexing {
    skf__indexing of;
    Divisor inner, count;
    int64_t elements; /* of the list */
    skf__cuda_notes *notes;
};

static Indexing describe(const skf__device *device, const skf__indexing &of)
{
    return {of, divisor(of.table.inner), divisor(of.count), of.table.outer * of.count * of.table.inner,
            skf__gpu_of(device)->notes};
}

DEVICE bool takes_part(const Indexing &indexing, int64_t index)
{
    if (index >= 0 && index < indexing.of.table.length)
        return index != indexing.of.skipped;
    note_fault(indexing.notes, indexing.of.who, SKF__CUDA_BAD_INDEX, index, indexing.of.table.length);
    return false;
}

/* Where an element of the list has its partner in the table, or -1. */
DEVICE int64_t partner_of(const Indexing &indexing, int64_t element)
{
    int64_t outer = element;
    const int64_t inner = split(outer, indexing.inner), place = split(outer, indexing.count);
    const int64_t index = indexing.of.index[indexing.of.per_element ? element : place];
    return takes_part(indexing, index) ? (outer * indexing.of.table.length + index) * indexing.inner.value + inner : -1;
}

static __global__ void gather_kernel(ARGUMENT Indexing indexing, size_t size, const void *table, void *list)
{
    FOR_EACH (element, indexing.elements)
        move_element(list, element, table, partner_of(indexing, element), size);
}

bool skf__cuda_gather(skf__device *device, const skf__gather_args *args)
{
    const Indexing indexing = describe(device, args->indexing);
    return launch_each(device, gather_kernel, indexing.elements, indexing, skf__dtype_size(args->dtype), args->table,
                       args->list);
}

template <typename T>
static __global__ void atomic_scatter_kernel(ARGUMENT Indexing indexing, skf_dtype dtype, void *table, const void *list)
{
    FOR_EACH (element, indexing.elements) {
        const int64_t partner = partner_of(indexing, element);
        if (partner < 0)
            continue;
        const T value = load_any<T>(list, dtype, element);
        if constexpr (IS_INTEGER<T>)
            atomicAdd((unsigned long long *)table + partner, (unsigned long long)value);
        else
            atomicAdd((T *)table + partner, value);
    }
}

/* Each element of the table has one thread that adds to it, in the list's order. The threads of a line share out its
 * indices by their remainder modulo `classes`, a power of two. */
template <typename T>
static __global__ void ordered_scatter_kernel(ARGUMENT Indexing indexing, skf_dtype dtype, void *table,
                                              const void *list, int64_t classes)
{
    const skf__lines shape = indexing.of.table;
    FOR_EACH (job, shape.outer * classes * shape.inner) {
        int64_t rest = job;
        const int64_t inner = split(rest, indexing.inner), own_class = rest & (classes - 1), outer = rest / classes;
        ROLLED
        for (int64_t place = 0; place < indexing.of.count; place++) {
            const int64_t element = (outer * indexing.of.count + place) * shape.inner + inner;
            const int64_t index = indexing.of.index[indexing.of.per_element ? element : place];
            if ((index & (classes - 1)) == own_class && takes_part(indexing, index))
                ((T *)table)[(outer * shape.length + index) * shape.inner + inner] +=
                    load_real<T>(list, dtype, element);
        }
    }
}

bool skf__cuda_scatter_add(skf__device *device, const skf__scatter_add_args *args)
{
    const Indexing indexing = describe(device, args->indexing);
    const bool is_double = args->table_dtype == SKF_F64;
    if (!skf__is_float(args->dtype) || !(skf__cuda_host->self()->modes.flags & SKF__MODE_DETERMINISTIC)) {
        const auto kernel = !skf__is_float(args->dtype) ? atomic_scatter_kernel<int64_t>
                            : is_double                 ? atomic_scatter_kernel<double>
                                                        : atomic_scatter_kernel<float>;
        return launch_each(device, kernel, indexing.elements, indexing, args->dtype, args->table, args->list);
    }
    const skf__lines shape = args->indexing.table;
    const int64_t lines = shape.outer * shape.inner;
    int64_t classes = 1;
    while (classes < shape.length && lines * classes < (int64_t)skf__gpu_of(device)->processors * LARGEST_BLOCK)
        classes *= 2;
    return launch_each(device, is_double ? ordered_scatter_kernel<double> : ordered_scatter_kernel<float>,
                       lines * classes, indexing, args->dtype, args->table, args->list, classes);
}
