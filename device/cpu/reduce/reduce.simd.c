/* Reductions and running sums on the CPU. */
#include "device/kernels/reduce.h"
#include "device/cpu/arch/simd.h"
#include "device/cpu/runtime/scratch.h"

enum {
    ACCUMULATORS = 4 * SKF__LANES,    /* enough to hide the latency of an addition */
    BLOCK_ROWS = 64,                  /* summed in the compute type before the wide one takes over */
    BLOCK_LENGTH = 32 * ACCUMULATORS, /* the same, along a row */
    BATCH = 256,                      /* results of rows that are stored at once */
    WANTED_TASKS = 256,
    SMALLEST_PIECE = 1 << 15, /* elements */
};

/* A task is one piece of the length of one tile of neighbouring lines. How lines are cut depends on the shape alone, so
 * the result does not depend on the number of threads. */
typedef struct {
    const skf__reduce_args *args;
    int64_t tiles, pieces, piece_length;
    void *partials; /* wide [pieces, outer, inner], if there are several pieces */
} reduce_job;

/* Joins two partial results. */
#define COMBINE(reducer, a, b)                                                   \
    ((reducer) == SKF__REDUCE_PRODUCT ? TIMES(a, b)                              \
     : (reducer) == SKF__REDUCE_MAX   ? (((b) > (a)) | ((b) != (b)) ? (b) : (a)) \
     : (reducer) == SKF__REDUCE_MIN   ? (((b) < (a)) | ((b) != (b)) ? (b) : (a)) \
                                      : PLUS(a, b))

/* Calls an inline function with the reducer as a constant, so that its loops hold no test of it. */
#define SPECIALIZE(reducer, function, ...)          \
    switch (reducer) {                              \
    case SKF__REDUCE_SUM:                           \
        function(SKF__REDUCE_SUM, __VA_ARGS__);     \
        break;                                      \
    case SKF__REDUCE_SQUARES:                       \
        function(SKF__REDUCE_SQUARES, __VA_ARGS__); \
        break;                                      \
    case SKF__REDUCE_PRODUCT:                       \
        function(SKF__REDUCE_PRODUCT, __VA_ARGS__); \
        break;                                      \
    case SKF__REDUCE_MAX:                           \
        function(SKF__REDUCE_MAX, __VA_ARGS__);     \
        break;                                      \
    default:                                        \
        function(SKF__REDUCE_MIN, __VA_ARGS__);     \
    }

/* These take a row or a tile again in f64. */
static void redo_row(const skf__reduce_args *args, int64_t offset, int64_t length, void *total);
static void redo_tile(const skf__reduce_args *args, int64_t offset, int64_t length, int64_t width, void *totals);

#define SKF__TEMPLATE "device/cpu/reduce/reduce.inc"
#define SKF__TEMPLATE_INTEGERS
#include "device/cpu/arch/instantiate.h"

static __attribute__((noinline)) void redo_row(const skf__reduce_args *args, int64_t offset, int64_t length,
                                               void *total)
{
    if (args->reducer == SKF__REDUCE_SUM)
        reduce_batch_f64(SKF__REDUCE_SUM, args, offset, length, total, 1);
    else
        reduce_batch_f64(SKF__REDUCE_SQUARES, args, offset, length, total, 1);
}

static __attribute__((noinline)) void redo_tile(const skf__reduce_args *args, int64_t offset, int64_t length,
                                                int64_t width, void *totals)
{
    if (args->reducer == SKF__REDUCE_SUM)
        reduce_tile_f64(SKF__REDUCE_SUM, args, offset, length, width, totals);
    else
        reduce_tile_f64(SKF__REDUCE_SQUARES, args, offset, length, width, totals);
}

bool SKF__SIMD(reduce)(skf__device *device, const skf__reduce_args *args)
{
    const skf__lines lines = args->lines;
    const int64_t width = skf__min(lines.inner, SKF__RUN_LENGTH), results = lines.outer * lines.inner;
    reduce_job job = {args, skf__ceil_div(lines.inner, SKF__RUN_LENGTH), 1, lines.length, NULL};
    const int64_t tiles = lines.outer * job.tiles;
    if (args->reducer == SKF__REDUCE_ARGMAX || args->reducer == SKF__REDUCE_ARGMIN) {
        skf__parallel_for(tiles, lines.length * width,
                          lines.inner == 1 ? PICK(search_rows, args->dtype) : PICK(search_columns, args->dtype), &job);
        return true;
    }
    const int64_t shortest = skf__max(SMALLEST_PIECE / width, BLOCK_ROWS);
    if (tiles < WANTED_TASKS && lines.length >= 2 * shortest) {
        job.piece_length = skf__ceil_div(lines.length, skf__min(WANTED_TASKS / tiles, lines.length / shortest));
        job.pieces = skf__ceil_div(lines.length, job.piece_length);
    }
    SKF__SCRATCH(double, partials, device, job.pieces > 1 ? job.pieces * results : 0);
    if (!partials)
        return false;
    job.partials = partials;
    /* A product can leave the range of f32 and come back, without a trace of the digits that it lost. */
    const skf_dtype loops = args->reducer == SKF__REDUCE_PRODUCT && skf__is_float(args->dtype) ? SKF_F64 : args->dtype;
    skf__parallel_for(job.pieces * tiles, job.piece_length * width,
                      lines.inner == 1 ? PICK(reduce_rows, loops) : PICK(reduce_columns, loops), &job);
    if (job.pieces > 1)
        skf__parallel_for(results, job.pieces, PICK(join_pieces, args->dtype), &job);
    return true;
}

bool SKF__SIMD(scan)(skf__device *device, const skf__scan_args *args)
{
    (void)device;
    const skf__lines lines = args->lines;
    skf__parallel_for(lines.outer * lines.inner, 2 * lines.length,
                      lines.inner < SKF__LANES ? PICK(scan_lines, args->dtype) : PICK(scan_columns, args->dtype), args);
    return true;
}
