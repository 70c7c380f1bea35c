/* The kernels whose values follow from an element's logical position: random and regular sequences, and dropout. */
#ifndef SKF_DEVICE_KERNELS_RANDOM_H
#define SKF_DEVICE_KERNELS_RANDOM_H

#include "core/philox.h"
#include "device/backend.h"

typedef enum {
    /* These two compute in skf__compute_dtype(dtype). Block b of the draw gives elements 4b..4b+3 in f32, a word each,
     * or elements 2b and 2b+1 in f64, two joined words each. Normals come in pairs of neighbours. */
    SKF__FILL_UNIFORM, /* min(start + step * uniform, last) */
    SKF__FILL_NORMAL,  /* start + step * normal */
    /* These compute in SKF_I64. */
    SKF__FILL_INTEGERS, /* base + skf__uniform_integer(block i, span), which wraps */
    SKF__FILL_COUNT,    /* base + i * span, which wraps */
    /* These compute in SKF_F64: see skf__sequence_value(). */
    SKF__FILL_ARANGE,
    SKF__FILL_LINSPACE,
} skf__fill_rule;

struct skf__random_args {
    skf__fill_rule rule;
    skf__random draw;
    double start, step, last;
    uint64_t base, span;
    skf_dtype dtype;
    int64_t count;
    void *out; /* dense */
};

/* The second half of a linspace counts back from its end, so that both ends are exact. */
SKF__SHARED double skf__sequence_value(const skf__random_args *args, int64_t i)
{
    if (args->rule == SKF__FILL_LINSPACE && i > (args->count - 1) / 2)
        return args->last - (double)(args->count - 1 - i) * args->step;
    return args->start + (double)i * args->step;
}

/* y = skf__keeps(position) ? x * scale : 0, over two dense floating-point tensors with one layout. */
struct skf__dropout_args {
    skf__random draw;
    uint32_t threshold;
    double scale;
    skf_dtype dtype;
    const void *x;
    void *y;
    int64_t count, positions; /* how many elements there are, and how many choices */
    /* The axes in memory order, merged where they can be, and how far the position moves along each. Where that is one
     * axis with a step of 1, as it mostly is, an element's position is its offset. */
    int32_t rank;
    int64_t shape[SKF_MAX_RANK], steps[SKF_MAX_RANK];
};

SKF__SHARED int64_t skf__dropout_position(const skf__dropout_args *args, int64_t offset)
{
    int64_t position = 0;
    for (int32_t axis = args->rank - 1; axis > 0; axis--) {
        position += offset % args->shape[axis] * args->steps[axis];
        offset /= args->shape[axis];
    }
    return position + offset * args->steps[0];
}

#endif
