/* Top-k on the CPU, with a heap of the best k so far. */
#include "device/cpu/simd/scratch.h"
#include "device/cpu/simd/simd.h"
#include "device/kernels/reduce.h"

typedef struct {
    uint64_t key; /* larger is better */
    int64_t position;
} candidate;

typedef struct {
    const skf__topk_args *args;
    candidate *heaps; /* [threads, k] */
} topk_job;

static inline bool worse(candidate a, candidate b)
{
    return (a.key < b.key) | ((a.key == b.key) & (a.position > b.position));
}

/* Puts `item` at `slot` or below it, in a heap whose root is its worst. */
static void sift_down(candidate *heap, int64_t size, int64_t slot, candidate item)
{
    for (int64_t child = 2 * slot + 1; child < size; slot = child, child = 2 * slot + 1) {
        child += child + 1 < size && worse(heap[child + 1], heap[child]);
        if (!worse(heap[child], item))
            break;
        heap[slot] = heap[child];
    }
    heap[slot] = item;
}

static void load_keys(const skf__topk_args *args, int64_t offset, int64_t count, uint64_t *keys)
{
    const void *data = skf__element(args->x, args->dtype, offset);
    const uint64_t flip = args->smallest ? UINT64_MAX : 0;
    if (skf__is_float(args->dtype)) {
        double scratch[SKF__RUN_LENGTH];
        const double *x = SKF__SIMD(load)(scratch, SKF_F64, data, args->dtype, args->lines.inner, count);
        for (int64_t i = 0; i < count; i++)
            keys[i] = skf__real_key(x[i]) ^ flip;
    } else {
        const int64_t *x = SKF__SIMD(load)(keys, SKF_I64, data, args->dtype, args->lines.inner, count);
        for (int64_t i = 0; i < count; i++)
            keys[i] = skf__integer_key(x[i]) ^ flip;
    }
}

static void select_best(const skf__topk_args *args, int64_t start, candidate *heap)
{
    uint64_t keys[SKF__RUN_LENGTH];
    const int64_t k = args->k;
    for (int64_t done = 0; done < args->lines.length; done += SKF__RUN_LENGTH) {
        const int64_t count = skf__min(args->lines.length - done, SKF__RUN_LENGTH);
        load_keys(args, start + done * args->lines.inner, count, keys);
        int64_t i = 0;
        for (; i < count && done + i < k; i++) /* filled from the leaves up, so that it is a heap once it is full */
            sift_down(heap, k, k - 1 - done - i, (candidate){keys[i], done + i});
        for (; i < count; i++)
            if (keys[i] > heap[0].key)
                sift_down(heap, k, 0, (candidate){keys[i], done + i});
    }
}

static void rank_lines(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const topk_job *job = context;
    const skf__topk_args *args = job->args;
    const skf__lines results = {args->lines.outer, args->k, args->lines.inner};
    candidate *heap = job->heaps + thread * args->k;
    for (int64_t line = begin; line < end; line++) {
        const int64_t start = skf__line_start(args->lines, line), result_start = skf__line_start(results, line);
        select_best(args, start, heap);
        for (int64_t rank = args->k - 1; rank >= 0; rank--) {
            const int64_t result = result_start + rank * results.inner, position = heap[0].position;
            args->indices[result] = position;
            memcpy(skf__element(args->values, args->dtype, result),
                   skf__element(args->x, args->dtype, start + position * results.inner), skf__dtype_size(args->dtype));
            sift_down(heap, rank, 0, heap[rank]);
        }
    }
}

bool SKF__SIMD(topk)(skf__device *device, const skf__topk_args *args)
{
    const int64_t lines = args->lines.outer * args->lines.inner;
    SKF__SCRATCH(candidate, heaps, device, skf__min(lines, skf__cpu_threads()) * args->k);
    if (!heaps)
        return false;
    const topk_job job = {args, heaps};
    skf__parallel_for(lines, 4 * args->lines.length + 32 * args->k, rank_lines, &job);
    return true;
}
