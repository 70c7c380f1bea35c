/* Resampling on the CPU. Each axis becomes a table of what its results read, so that the transpose is the same loop. */
#include "device/kernels/resample.h"
#include "device/cpu/arch/simd.h"
#include "device/cpu/reduce/pick.h"
#include "device/cpu/runtime/scratch.h"

/* Result r along an axis is the sum of weights[t] * x[sources[t]] for t in starts[r]..starts[r + 1]-1. */
typedef struct {
    int64_t x_length, y_length;
    int64_t *starts, *sources;
    double *weights;
} tap_table;

/* The items are y's rows, which span the last axis and `inner`. */
typedef struct {
    const skf__resample_args *args;
    tap_table taps[3];
    int64_t x_row, y_row; /* in elements */
    char *rows;           /* room for one of each, in the compute type, for every thread */
} resample_job;

static inline int64_t x_row_start(const resample_job *job, int64_t outer, int64_t tap_0, int64_t tap_1)
{
    const tap_table *taps = job->taps;
    return ((outer * taps[0].x_length + taps[0].sources[tap_0]) * taps[1].x_length + taps[1].sources[tap_1]) *
           job->x_row;
}

#define SKF__TEMPLATE "device/cpu/conv/resample.inc"
#include "device/cpu/arch/instantiate.h"

/* Counts the readers of each input cell, and then files each tap under its cell. The table has room for the taps of one
 * more output cell, at its end. */
static void fill_transposed_filter(const skf__resample_axis *axis, const tap_table *table)
{
    const int64_t spare = axis->output * skf__most_taps(axis);
    int64_t *starts = table->starts, *sources = table->sources + spare;
    double *weights = table->weights + spare;
    memset(starts, 0, (size_t)(axis->input + 1) * sizeof *starts);
    for (int64_t cell = 0; cell < axis->output; cell++)
        for (int64_t tap = skf__filter_taps(axis, cell, sources, weights) - 1; tap >= 0; tap--)
            starts[sources[tap]]++;
    for (int64_t source = 0; source < axis->input; source++)
        starts[source + 1] += starts[source];
    for (int64_t cell = axis->output - 1; cell >= 0; cell--) {
        for (int64_t tap = skf__filter_taps(axis, cell, sources, weights) - 1; tap >= 0; tap--) {
            const int64_t place = --starts[sources[tap]];
            table->sources[place] = cell;
            table->weights[place] = weights[tap];
        }
    }
}

static int64_t room_for_taps(const skf__resample_axis *axis)
{
    return (axis->output + 1) * skf__most_taps(axis);
}

static void fill_table(const skf__resample_axis *axis, bool transposed, const tap_table *table)
{
    if (transposed && skf__is_filter(axis)) {
        fill_transposed_filter(axis, table);
        return;
    }
    int64_t count = 0;
    for (int64_t result = 0; result < table->y_length; result++) {
        table->starts[result] = count;
        if (transposed) {
            for (int64_t cell = skf__next_reader(axis, result, 0); cell < axis->output;
                 cell = skf__next_reader(axis, result, cell + 1)) {
                table->sources[count] = cell;
                table->weights[count++] = skf__share_of(axis, result, cell);
            }
            continue;
        }
        if (skf__is_filter(axis)) {
            count += skf__filter_taps(axis, result, table->sources + count, table->weights + count);
            continue;
        }
        const skf__blend blend = skf__blend_of(axis, result);
        for (int second = 0; second <= (blend.weight > 0); second++) {
            table->sources[count] = blend.first + second;
            table->weights[count++] = second ? blend.weight : 1 - blend.weight;
        }
    }
    table->starts[table->y_length] = count;
}

/* Where every result is a copy of one cell, tap r belongs to result r. */
static void copy_rows(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const resample_job *job = context;
    const skf__resample_args *args = job->args;
    const tap_table *taps = job->taps;
    for (int64_t row = begin; row < end; row++) {
        const int64_t plane = row / taps[1].y_length;
        const int64_t start =
            x_row_start(job, plane / taps[0].y_length, plane % taps[0].y_length, row % taps[1].y_length);
        skf__pick(skf__element(args->y, args->dtype, row * job->y_row), skf__element(args->x, args->dtype, start),
                  taps[2].sources, taps[2].y_length, 1, 0, (size_t)args->inner * skf__dtype_size(args->dtype));
    }
}

bool SKF__SIMD(resample)(skf__device *device, const skf__resample_args *args)
{
    resample_job job = {.args = args};
    bool blends = args->transposed;
    int64_t cells = 0, most_taps = 0;
    for (int i = 0; i < 3; i++) {
        const skf__resample_axis *axis = &args->axes[i];
        job.taps[i].x_length = args->transposed ? axis->output : axis->input;
        job.taps[i].y_length = args->transposed ? axis->input : axis->output;
        blends |= axis->sampling >= SKF__SAMPLE_LINEAR;
        cells += job.taps[i].y_length + 1;
        most_taps += room_for_taps(axis);
    }
    job.x_row = job.taps[2].x_length * args->inner;
    job.y_row = job.taps[2].y_length * args->inner;
    const int64_t rows = args->outer * job.taps[0].y_length * job.taps[1].y_length;
    const skf_dtype compute = skf__resample_sum_dtype(args);
    const int64_t row_bytes = (job.x_row + job.y_row) * (int64_t)skf__dtype_size(compute);

    SKF__SCRATCH(int64_t, positions, device, cells + most_taps);
    SKF__SCRATCH(double, weights, device, most_taps);
    SKF__SCRATCH(char, blended_rows, device, blends ? skf__min(rows, skf__cpu_threads()) * row_bytes : 0);
    if (!positions || !weights || !blended_rows)
        return false;
    job.rows = blended_rows;
    for (int64_t i = 0, cell = 0, tap = 0; i < 3; i++) {
        job.taps[i].starts = positions + cell;
        job.taps[i].sources = positions + cells + tap;
        job.taps[i].weights = weights + tap;
        fill_table(&args->axes[i], args->transposed, &job.taps[i]);
        cell += job.taps[i].y_length + 1;
        tap += room_for_taps(&args->axes[i]);
    }
    skf__parallel_for(rows, 2 * (job.x_row + job.y_row), blends ? PICK(blend_rows, compute) : copy_rows, &job);
    return true;
}
