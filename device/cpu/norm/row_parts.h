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
    enum { LEAST_ELEMENTS = 16384, PLENTY = 8 };
    const int64_t units = grid->rows / unit, elements = grid->rows * grid->channels;
    const int64_t most = skf__min(units, elements / LEAST_ELEMENTS), threads = most > 1 ? skf__cpu_threads() : 1;
    /* A multiple of the threads, unless there are so many samples that one more or less does not matter. */
    int64_t parts = 1;
    while (parts < most && grid->samples * parts % threads != 0 && grid->samples * parts < PLENTY * threads)
        parts++;
    return (skf__row_parts){grid->samples * parts, parts, units, unit, elements / parts};
}

static inline skf__row_part skf__row_part_at(const skf__row_parts *parts, int64_t index)
{
    const int64_t part = index % parts->per_sample;
    return (skf__row_part){index / parts->per_sample, part * parts->units / parts->per_sample * parts->unit,
                           (part + 1) * parts->units / parts->per_sample * parts->unit};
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
