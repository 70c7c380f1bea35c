/* RoI align on the CPU. A bin's samples are rows times columns, so each axis becomes a short list of weighted cells. */
#include "device/cpu/arch/simd.h"
#include "device/cpu/runtime/scratch.h"
#include "device/kernels/vision.h"

#include <math.h>

enum { CHANNEL_GROUP = 16 };

/* Sample i, counted over all bins, lies at start + (i + 1/2) step. */
typedef struct {
    double start, step; /* the step is not negative */
    int64_t samples, bins, length;
    bool reversed; /* the box's corners are, so that its last bin comes first */
} box_axis;

typedef struct {
    int64_t begin, end;
} sample_range;

typedef struct {
    int64_t cell;
    double weight;
} tap;

typedef struct {
    const tap *begin, *end;
} tap_range;

typedef struct {
    const skf__roi_align_args *args;
    int64_t most_taps; /* of one box, along both axes */
    tap *taps;         /* for each thread, as are the ranges of the bins */
    tap_range *ranges;
} roi_job;

static double place_of(const box_axis *axis, int64_t sample)
{
    return axis->start + ((double)sample + 0.5) * axis->step;
}

/* The first sample of a range that lies past `limit`, or at it if `inclusive`. */
static int64_t first_past(const box_axis *axis, sample_range range, double limit, bool inclusive)
{
    while (range.begin < range.end) {
        const int64_t middle = range.begin + (range.end - range.begin) / 2;
        const double place = place_of(axis, middle);
        if (place > limit || (inclusive && place == limit))
            range.end = middle;
        else
            range.begin = middle + 1;
    }
    return range.begin;
}

/* Those of a bin's samples that are within a cell of the image. The others read zero. */
static sample_range samples_inside(const box_axis *axis, int64_t bin)
{
    const int64_t first = (axis->reversed ? axis->bins - 1 - bin : bin) * axis->samples;
    const sample_range all = {first, first + axis->samples};
    return (sample_range){first_past(axis, all, -1, true), first_past(axis, all, (double)axis->length, false)};
}

static void neighbours(const box_axis *axis, int64_t sample, tap pair[2])
{
    const double given = place_of(axis, sample), last = (double)(axis->length - 1);
    const double place = given < 0 ? 0 : given > last ? last : given;
    const int64_t cell = (int64_t)place;
    pair[0] = (tap){cell, 1 - (place - (double)cell)};
    pair[1] = (tap){skf__min(cell + 1, axis->length - 1), place - (double)cell};
}

/* Lists each bin's cells once, and returns the end of the list. Samples never fall, so two bins share at most two
 * cells, and there are at most length + 2 bins taps. */
static tap *list_taps(const box_axis *axis, tap *end, tap_range *ranges)
{
    for (int64_t bin = 0; bin < axis->bins; bin++) {
        tap *begin = end, pair[2];
        const sample_range samples = samples_inside(axis, bin);
        for (int64_t sample = samples.begin; sample < samples.end; sample++) {
            neighbours(axis, sample, pair);
            for (int i = 0; i < 2 && pair[i].weight > 0; i++) {
                tap *known = end;
                while (known > begin && known[-1].cell >= pair[i].cell)
                    known--;
                if (known == end)
                    *end++ = (tap){pair[i].cell, 0};
                known->weight += pair[i].weight / (double)axis->samples;
            }
        }
        ranges[bin] = (tap_range){begin, end};
    }
    return end;
}

#define SKF__TEMPLATE "device/cpu/vision/roi_align.inc"
#include "device/cpu/arch/instantiate.h"

static bool check_boxes(const skf__roi_align_args *args)
{
    for (int64_t index = 0; index < args->count; index++) {
        const double image = skf__load_double(args->boxes, args->dtype, 5 * index);
        if (!(image >= 0 && image < (double)args->shape[0] && image == floor(image)))
            return skf__fail(SKF_EINVAL, "roi_align", "box %lld is of image %g, but the batch has %lld",
                             (long long)index, image, (long long)args->shape[0]);
        for (int64_t i = 1; i < 5; i++) {
            const double corner = skf__load_double(args->boxes, args->dtype, 5 * index + i);
            if (!(fabs(corner * args->rule.scale) <= SKF__FURTHEST_CELL))
                return skf__fail(SKF_EINVAL, "roi_align",
                                 "box %lld has a coordinate of %g, which is not within 2^30 cells", (long long)index,
                                 corner);
        }
    }
    return true;
}

bool SKF__SIMD(roi_align)(skf__device *device, const skf__roi_align_args *args)
{
    const int64_t *bins = args->rule.bins, channels = args->shape[1], threads = skf__cpu_threads();
    roi_job job = {args, .most_taps = args->shape[2] + args->shape[3] + 2 * (bins[0] + bins[1])};
    SKF__SCRATCH(tap, taps, device, threads * job.most_taps);
    SKF__SCRATCH(tap_range, ranges, device, threads * (bins[0] + bins[1]));
    if (!taps || !ranges || !check_boxes(args))
        return false;
    job.taps = taps;
    job.ranges = ranges;
    const int64_t cost = 4 * bins[0] * bins[1];
    if (args->pass == SKF__ROI_SPREAD)
        skf__parallel_for(skf__ceil_div(channels, CHANNEL_GROUP), cost * args->count * CHANNEL_GROUP,
                          PICK(spread_channels, args->dtype), &job);
    else
        skf__parallel_for(args->count, cost * channels,
                          args->pass == SKF__ROI_READ ? PICK(read_boxes, args->dtype) : PICK(find_winners, args->dtype),
                          &job);
    return true;
}
