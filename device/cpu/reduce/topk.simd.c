/* Top-k on the CPU, with a heap of the best k so far, or where k is much of the line, a sort: by counting, or by radix
 * if it is long. */
#include "device/cpu/arch/simd.h"
#include "device/cpu/reduce/pick.h"
#include "device/cpu/runtime/scratch.h"
#include "device/kernels/reduce.h"

typedef struct {
    uint64_t key; /* larger is better */
    int64_t position;
} candidate;

/* Counting compares every pair, a register of keys at a time. */
enum { LONGEST_COUNTED = SKF__LANES * SKF__LANES + 16 };

typedef struct {
    const skf__topk_args *args;
    candidate *(*rank)(const skf__topk_args *args, int64_t start, candidate *room);
    int64_t room;          /* in candidates */
    candidate *candidates; /* [threads, room] */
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
        /* The bits that a narrower number lacks are made equal, so that a radix sort skips them. */
        const uint64_t used = args->dtype == SKF_F64 ? UINT64_MAX : UINT64_MAX << (53 - skf__dtype_digits(args->dtype));
        for (int64_t i = 0; i < count; i++)
            keys[i] = (skf__real_key(x[i]) ^ flip) & used;
    } else {
        const int64_t *x = SKF__SIMD(load)(keys, SKF_I64, data, args->dtype, args->lines.inner, count);
        for (int64_t i = 0; i < count; i++)
            keys[i] = skf__integer_key(x[i]) ^ flip;
    }
}

/* Leaves the best k in `heap`, in order. */
static candidate *select_best(const skf__topk_args *args, int64_t start, candidate *heap)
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
    for (int64_t size = k - 1; size > 0; size--) {
        const candidate worst = heap[0];
        sift_down(heap, size, 0, heap[size]);
        heap[size] = worst;
    }
    return heap;
}

/* Puts each element after all those that are better, or equal and earlier. */
static candidate *sort_short(const skf__topk_args *args, int64_t start, candidate *sorted)
{
    enum { GROUP = SKF__LANES };
    const int64_t length = args->lines.length;
    uint64_t keys[LONGEST_COUNTED + GROUP];
    load_keys(args, start, length, keys);
    memset(keys + length, 0, GROUP * sizeof *keys);
    for (int64_t first = 0; first < length; first += GROUP) {
        const uint64_t *own = keys + first;
        int64_t places[GROUP] = {0}, other = 0;
        for (; other < first; other++)
#pragma omp simd
            for (int64_t i = 0; i < GROUP; i++)
                places[i] += keys[other] >= own[i];
        for (; other < skf__min(first + GROUP, length); other++)
#pragma omp simd
            for (int64_t i = 0; i < GROUP; i++)
                places[i] += (keys[other] > own[i]) | ((keys[other] == own[i]) & (other < first + i));
        for (; other < length; other++)
#pragma omp simd
            for (int64_t i = 0; i < GROUP; i++)
                places[i] += keys[other] > own[i];
        for (int64_t i = 0; i < skf__min(GROUP, length - first); i++)
            sorted[places[i]] = (candidate){own[i], first + i};
    }
    return sorted;
}

/* Sorts the whole line a byte of the key at a time, between the two halves of `room`, and returns the sorted one. */
static candidate *sort_all(const skf__topk_args *args, int64_t start, candidate *room)
{
    const int64_t length = args->lines.length;
    candidate *from = room, *to = room + length;
    uint64_t keys[SKF__RUN_LENGTH];
    int64_t counts[sizeof(uint64_t)][256] = {{0}};
    for (int64_t done = 0; done < length; done += SKF__RUN_LENGTH) {
        const int64_t count = skf__min(length - done, SKF__RUN_LENGTH);
        load_keys(args, start + done * args->lines.inner, count, keys);
        for (int64_t i = 0; i < count; i++) {
            from[done + i] = (candidate){keys[i], done + i};
            for (size_t byte = 0; byte < sizeof(uint64_t); byte++)
                counts[byte][keys[i] >> 8 * byte & 255]++;
        }
    }
    for (size_t byte = 0; byte < sizeof(uint64_t); byte++) {
        int64_t *places = counts[byte];
        if (places[from[0].key >> 8 * byte & 255] == length)
            continue;
        for (int64_t digit = 0, end = length; digit < 256; digit++)
            places[digit] = end -= places[digit];
        for (int64_t i = 0; i < length; i++)
            to[places[from[i].key >> 8 * byte & 255]++] = from[i];
        candidate *const spare = from;
        from = to;
        to = spare;
    }
    return from;
}

static void rank_lines(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const topk_job *job = context;
    const skf__topk_args *args = job->args;
    const skf__lines results = {args->lines.outer, args->k, args->lines.inner};
    for (int64_t line = begin; line < end; line++) {
        const int64_t start = skf__line_start(args->lines, line), result_start = skf__line_start(results, line);
        const candidate *best = job->rank(args, start, job->candidates + thread * job->room);
        for (int64_t rank = 0; rank < args->k; rank++) {
            const int64_t result = result_start + rank * results.inner, position = best[rank].position;
            args->indices[result] = position;
            skf__pick(skf__element(args->values, args->dtype, result), skf__element(args->x, args->dtype, start),
                      &position, 1, results.inner, 0, skf__dtype_size(args->dtype));
        }
    }
}

bool SKF__SIMD(topk)(skf__device *device, const skf__topk_args *args)
{
    const int64_t lines = args->lines.outer * args->lines.inner;
    const bool is_short = args->lines.length <= LONGEST_COUNTED;
    const bool sorts = args->k > args->lines.length / 8 && (is_short || args->k > 128);
    const int64_t room = sorts ? 2 * args->lines.length : args->k;
    SKF__SCRATCH(candidate, candidates, device, skf__min(lines, skf__cpu_threads()) * room);
    if (!candidates)
        return false;
    const topk_job job = {args, !sorts ? select_best : is_short ? sort_short : sort_all, room, candidates};
    skf__parallel_for(lines, 4 * args->lines.length + 32 * args->k, rank_lines, &job);
    return true;
}
