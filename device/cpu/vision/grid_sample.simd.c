/* Sampling at a grid's points on the CPU. A block of points becomes a table of cells and weights for all channels. */
#include "device/cpu/arch/vectors.h"
#include "device/cpu/runtime/scratch.h"
#include "device/kernels/vision.h"

#include <math.h>

enum { BLOCK = 256, MOST_TAPS = 64, PLANES = 4, OUTSIDE = -1 };

typedef struct {
    const skf__grid_sample_args *args;
    int32_t width, taps; /* the cells that a point reads along an axis, and in all */
    int64_t cells;       /* in one channel */
    void *blocks;        /* a table for each thread */
    const void *zeros;   /* the channels of a cell outside */
} grid_job;

/* Each tap's weight, by rising powers of how far the point is past a cell. */
static const double polynomials[][4][4] = {
    [SKF_GRID_LINEAR] = {{1, -1}, {0, 1}},
    [SKF_GRID_NEAREST] = {{1}},
    [SKF_GRID_CUBIC] = {{0, -0.75, 1.5, -0.75}, {1, 0, -2.25, 1.25}, {0, 0.75, 1.5, -1.25}, {0, 0, -0.75, 0.75}},
};

static void differentiate(const double *polynomial, int32_t order, double terms[4])
{
    for (int32_t power = 0; power < 4; power++) {
        terms[power] = order < 4 - power ? polynomial[power + order] : 0;
        for (int32_t i = 1; i <= order && i < 4; i++)
            terms[power] *= power + i;
    }
}

/* Mirrors or clips places into the image, and with them their slopes by the grid. */
static void pad(const skf__grid_rule *rule, double last, double *restrict places, double *restrict slopes,
                int64_t count)
{
    const double margin = rule->align_corners ? 0 : 0.5, span = fmax(last + 2 * margin, 1);
    for (int64_t p = 0; rule->padding == SKF_GRID_REFLECTION && p < count; p++) {
        const double turned = places[p] + margin - 2 * span * rint((places[p] + margin) * (0.5 / span));
        slopes[p] = turned < 0 ? -slopes[p] : slopes[p];
        places[p] = fabs(turned) - margin;
    }
    for (int64_t p = 0; rule->padding != SKF_GRID_ZEROS && p < count; p++) {
        slopes[p] = (places[p] > 0) & (places[p] < last) ? slopes[p] : 0;
        places[p] = places[p] < 0 ? 0 : places[p] > last ? last : places[p];
    }
}

/* Lists the cells that coordinates read along an axis, and turns each coordinate into how far it is past a cell. This
 * is in f64, so that the fraction keeps its digits far along the axis. */
static void find_cells(const grid_job *job, int32_t axis, int32_t stride, double *restrict places,
                       double *restrict slopes, int32_t (*restrict cells)[BLOCK], int64_t count)
{
    const skf__grid_rule *rule = &job->args->rule;
    const bool cubic = rule->mode == SKF_GRID_CUBIC, nearest = rule->mode == SKF_GRID_NEAREST;
    const uint32_t length = (uint32_t)job->args->lengths[axis];
    const double last = length - 1, margin = rule->align_corners ? 0 : 0.5, half = last / 2 + margin;
    const double far = SKF__FURTHEST_CELL + 2;
    for (int64_t p = 0; p < count; p++) {
        const double place = places[p] != places[p] || half == 0 ? -margin : (places[p] + 1) * half - margin;
        places[p] = place < -far ? -far : place > far ? far : place;
        slopes[p] = half;
    }
    /* A cubic's taps are padded one by one, and the others' point is. */
    if (!cubic)
        pad(rule, last, places, slopes, count);
    int32_t firsts[BLOCK];
    for (int64_t p = 0; p < count; p++) {
        const double first = nearest ? rint(places[p]) : floor(places[p]);
        places[p] -= first;
        firsts[p] = (int32_t)first - cubic;
    }
    for (int32_t tap = 0; tap < job->width; tap++) {
        for (int64_t p = 0; p < count; p++)
            cells[tap][p] = firsts[p] + tap;
        if (cubic && rule->padding != SKF_GRID_ZEROS) {
            double padded[BLOCK], unused[BLOCK] = {0};
            for (int64_t p = 0; p < count; p++)
                padded[p] = cells[tap][p];
            pad(rule, last, padded, unused, count);
            for (int64_t p = 0; p < count; p++)
                cells[tap][p] = (int32_t)padded[p];
        }
        for (int64_t p = 0; p < count; p++)
            cells[tap][p] = (uint32_t)cells[tap][p] < length ? (int32_t)((uint32_t)cells[tap][p] * stride) : OUTSIDE;
    }
}

#define SKF__TEMPLATE "device/cpu/vision/grid_sample.inc"
#include "device/cpu/arch/instantiate.h"

bool SKF__SIMD(grid_sample)(skf__device *device, const skf__grid_sample_args *args)
{
    const skf_grid_mode mode = args->rule.mode;
    grid_job job = {args, mode == SKF_GRID_CUBIC ? 4 : mode == SKF_GRID_LINEAR ? 2 : 1, .taps = 1, .cells = 1};
    for (int32_t axis = 0; axis < args->rank; axis++) {
        job.taps *= job.width;
        job.cells *= args->lengths[axis];
    }
    const int64_t table_bytes = args->dtype == SKF_F64 ? sizeof(block_taps_f64) : sizeof(block_taps_f32);
    SKF__SCRATCH(char, blocks, device, skf__cpu_threads() * table_bytes);
    SKF__SCRATCH(double, zeros, device, args->channels);
    if (!blocks || !zeros)
        return false;
    job.blocks = blocks;
    job.zeros = memset(zeros, 0, (size_t)args->channels * sizeof *zeros);
    if (args->pass == SKF__GRID_SPREAD)
        skf__parallel_for(args->batch * args->channels, args->points * job.taps, PICK(run_channels, args->dtype), &job);
    else
        skf__parallel_for(args->batch * skf__ceil_div(args->points, BLOCK),
                          skf__min(args->points, BLOCK) * job.taps * (args->channels + 2),
                          PICK(run_blocks, args->dtype), &job);
    return true;
}
