/* Shares the rows of a norm's samples among threads, for passes that sum over them. */
#ifndef SKF_DEVICE_CPU_NORM_ROW_PARTS_H
#define SKF_DEVICE_CPU_NORM_ROW_PARTS_H

#include "device/cpu/runtime/cpu.h"
#include "device/kernels/norm.h"

#include "core/shape.h"

/* Each sample is cut into `per_sample` parts, at multiples of `unit` rows. Each part has sums of its own. */
typedef struct {
    int64_t count, per_sample;
    int64_t units, unit; /* in one sample */
    int64_t cost;        /* of one part */
} skf__row_parts;

typedef struct {
    int64_t sample, first, end;
} skf__row_part;

static inline skf__row_parts skf__cut_rows(const skf__grid *grid, int64_t unit)
{
    enum { LEAST_ELEMENTS = 16384, PLENTY = 8, MOST_ELEMENTS = 1 << 18, FEWEST_ROWS = 256 };
    const int64_t units = grid->rows / unit, elements = grid->rows * grid->channels;
    const int64_t most = skf__min(units, elements / LEAST_ELEMENTS), threads = most > 1 ? skf__cpu_threads() : 1;
    /* A multiple of the threads, unless there are so many samples that one more or less does not matter. */
    int64_t parts = 1;
    while (parts < most && grid->samples * parts % threads != 0 && grid->samples * parts < PLENTY * threads)
        parts++;
    /* Large parts are cut again, while their own sums stay small beside them. */
    parts *= skf__max(skf__min(skf__min(elements / MOST_ELEMENTS, grid->rows / FEWEST_ROWS), units) / parts, 1);
    return (skf__row_parts){grid->samples * parts, parts, units, unit, elements / parts};
}

static inline skf__row_part skf__row_part_at(const skf__row_parts *parts, int64_t index)
{
    const int64_t part = index % parts->per_sample;
    return (skf__row_part){index / parts->per_sample, part * parts->units / parts->per_sample * parts->unit,
                           (part + 1) * parts->units / parts->per_sample * parts->unit};
}

/* A pass that sums starts where the last kernel ended, and ends where the pass after it starts, so that each finds part
 * of a large tensor in the cache. */
typedef enum { SKF__IN_ORDER, SKF__LAST_FIRST } skf__part_order;

typedef void (*skf__part_body)(const void *context, int64_t index, int32_t thread);

typedef struct {
    int64_t count, bundle, *next;
    skf__part_order order;
    skf__part_body body;
    const void *context;
} skf__part_queue;

static inline void skf__take_row_parts(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const skf__part_queue *queue = context;
    if (queue->bundle == 0) {
        for (int64_t index = begin; index < end; index++)
            queue->body(queue->context, index, thread);
        return;
    }
    for (int64_t first; (first = __atomic_fetch_add(queue->next, queue->bundle, __ATOMIC_RELAXED)) < queue->count;)
        for (int64_t i = first; i < skf__min(first + queue->bundle, queue->count); i++)
            queue->body(queue->context, queue->order == SKF__LAST_FIRST ? queue->count - 1 - i : i, thread);
}

/* Threads take the parts of a large tensor as they become free. Of a small one each keeps the share that is in its own
 * cache. */
static inline void skf__run_row_parts(const skf__row_parts *parts, skf__part_order order, skf__part_body body,
                                      const void *context)
{
    enum { BUNDLE_ELEMENTS = 1 << 17, CACHED_ELEMENTS = 1 << 19 };
    int64_t next = 0;
    const bool large = parts->count * parts->cost > CACHED_ELEMENTS * (int64_t)skf__cpu_threads();
    const skf__part_queue queue = {
        parts->count, large ? skf__ceil_div(BUNDLE_ELEMENTS, parts->cost) : 0, &next, order, body, context};
    skf__parallel_for(parts->count, parts->cost, skf__take_row_parts, &queue);
}

/* Adds up [count][width] into [samples][width], in place. */
static inline void skf__add_row_parts(const skf__row_parts *parts, double *sums, int64_t width)
{
    for (int64_t index = 1; index < parts->count && parts->per_sample > 1; index++) {
        double *total = sums + index / parts->per_sample * width;
        for (int64_t i = 0; i < width; i++)
            total[i] = (index % parts->per_sample ? total[i] : 0) + sums[index * width + i];
    }
}

#endif
