/* The kernel behind upsampling and the borders that repeat cells: along each of three axes, an output cell is a blend
 * of at most two input cells, or of more under a filter. */
#ifndef SKF_DEVICE_KERNELS_RESAMPLE_H
#define SKF_DEVICE_KERNELS_RESAMPLE_H

#include "device/kernels/lines.h"

typedef enum {
    SKF__SAMPLE_REPLICATE, /* with no shift and equal lengths, the identity */
    SKF__SAMPLE_REFLECT,
    SKF__SAMPLE_CIRCULAR,
    SKF__SAMPLE_NEAREST,
    SKF__SAMPLE_NEAREST_EXACT,
    SKF__SAMPLE_LINEAR,
    SKF__SAMPLE_LINEAR_CORNERS,
    /* The filters, which have taps in place of a skf__blend. A backend may decline them. */
    SKF__SAMPLE_CUBIC,
    SKF__SAMPLE_CUBIC_CORNERS,
    SKF__SAMPLE_LINEAR_ANTIALIASED,
    SKF__SAMPLE_CUBIC_ANTIALIASED,
} skf__sampling;

typedef struct {
    skf__sampling sampling;
    int64_t input, output; /* lengths, not zero */
    int64_t shift;         /* of a border: the cells before the input */
    double step;           /* of the rest: input cells per output cell */
} skf__resample_axis;

/* Maps dense [outer, input 0, input 1, input 2, inner] to [outer, output 0, output 1, output 2, inner]. `transposed`
 * runs the transpose of that map, which is its gradient: x has the output's shape, and y the input's. The dtype is
 * floating-point if it is transposed or blends. */
struct skf__resample_args {
    int64_t outer, inner;
    skf__resample_axis axes[3];
    bool transposed;
    skf_dtype dtype;
    const void *x;
    void *y;
};

static inline bool skf__is_filter(const skf__resample_axis *axis)
{
    return axis->sampling >= SKF__SAMPLE_CUBIC;
}

/* The most input cells that an output cell reads. */
int64_t skf__most_taps(const skf__resample_axis *axis);
/* Lists the input cells that an output cell reads under a filter, in rising order, and returns how many there are. */
int64_t skf__filter_taps(const skf__resample_axis *axis, int64_t cell, int64_t *sources, double *weights);

/* The dtype to add in: f64 if the map gathers too many cells for f32. */
static inline skf_dtype skf__resample_sum_dtype(const skf__resample_args *args)
{
    double readers = 1;
    for (int i = 0; i < 3; i++) {
        const skf__resample_axis *axis = &args->axes[i];
        if (!args->transposed)
            readers *= axis->sampling >= SKF__SAMPLE_LINEAR_ANTIALIASED && axis->step > 1 ? axis->step : 1;
        else if (axis->output > axis->input && axis->sampling == SKF__SAMPLE_REPLICATE)
            readers *= (double)(axis->output - axis->input + 1);
        else if (axis->output > axis->input)
            readers *= (double)axis->output / (double)axis->input;
    }
    return readers > SKF__LONGEST_RUNNING_SUM ? SKF_F64 : skf__compute_dtype(args->dtype);
}

/* An output cell is (1 - weight) * input[first] + weight * input[first + 1]. With no weight, it reads only the first.
 */
typedef struct {
    int64_t first;
    double weight;
} skf__blend;

SKF__SHARED skf__blend skf__blend_of(const skf__resample_axis *axis, int64_t cell)
{
    const int64_t last = axis->input - 1;
    skf__blend blend = {cell - axis->shift, 0};
    if (axis->sampling == SKF__SAMPLE_REFLECT) {
        blend.first = blend.first < 0 ? -blend.first : blend.first > last ? 2 * last - blend.first : blend.first;
    } else if (axis->sampling == SKF__SAMPLE_CIRCULAR) {
        blend.first += blend.first < 0 ? axis->input : blend.first > last ? -axis->input : 0;
    } else if (axis->sampling == SKF__SAMPLE_NEAREST || axis->sampling == SKF__SAMPLE_NEAREST_EXACT) {
        /* In f32 while that can count the cells, so that an edge falls on the side where PyTorch has it. */
        const double place = (double)cell + (axis->sampling == SKF__SAMPLE_NEAREST ? 0 : 0.5);
        const bool small = (axis->input | axis->output) < 1 << 22;
        blend.first = (int64_t)(small ? (double)((float)place * (float)axis->step) : place * axis->step);
    } else if (axis->sampling != SKF__SAMPLE_REPLICATE) {
        const double half = axis->sampling == SKF__SAMPLE_LINEAR ? 0.5 : 0;
        const double place = ((double)cell + half) * axis->step - half;
        blend.first = (int64_t)place;
        blend.weight = place > 0 && blend.first < last ? place - (double)blend.first : 0;
    }
    blend.first = blend.first < 0 ? 0 : blend.first > last ? last : blend.first;
    return blend;
}

/* The share of input cell `source` in an output cell. */
SKF__SHARED double skf__share_of(const skf__resample_axis *axis, int64_t source, int64_t cell)
{
    const skf__blend blend = skf__blend_of(axis, cell);
    return source == blend.first ? 1 - blend.weight : source == blend.first + 1 ? blend.weight : 0;
}

/* The first output cell from `cell` on that reads input cell `source`, or axis->output if there is none. With it the
 * transposed map is a plain sum for each of its results. */
SKF__SHARED int64_t skf__next_reader(const skf__resample_axis *axis, int64_t source, int64_t cell)
{
    if (axis->sampling == SKF__SAMPLE_REFLECT || axis->sampling == SKF__SAMPLE_CIRCULAR) {
        const bool reflect = axis->sampling == SKF__SAMPLE_REFLECT;
        const int64_t images[3] = {reflect ? -source : source - axis->input, source,
                                   reflect ? 2 * (axis->input - 1) - source : source + axis->input};
        for (int i = 0; i < 3; i++)
            if (images[i] + axis->shift >= cell && images[i] + axis->shift < axis->output)
                return images[i] + axis->shift;
        return axis->output;
    }
    /* The other maps never fall: bisect for the first cell that reaches the source, trying `cell` itself first. */
    int64_t end = axis->output;
    for (int64_t probe = cell; cell < end; probe = cell + (end - cell) / 2) {
        const skf__blend blend = skf__blend_of(axis, probe);
        if (blend.first + (blend.weight > 0) >= source)
            end = probe;
        else
            cell = probe + 1;
    }
    return cell < axis->output && skf__blend_of(axis, cell).first <= source ? cell : axis->output;
}

#endif
