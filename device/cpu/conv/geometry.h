/* The CPU's convolution algorithms, and the geometry that they share. */
#ifndef SKF_DEVICE_CPU_CONV_GEOMETRY_H
#define SKF_DEVICE_CPU_CONV_GEOMETRY_H

#include "device/cpu/product/product.h"
#include "device/kernels/conv.h"

typedef enum {
    SKF__CONV_BY_RULE,
    SKF__CONV_GEMM,
    SKF__CONV_WINOGRAD,
    SKF__CONV_DEPTHWISE,
    SKF__CONV_ONEDNN,
} skf__conv_algorithm;

/* The algorithm that this thread uses wherever it applies, in place of the rules: for tests and calibration. */
skf__conv_algorithm *skf__forced_conv_algorithm(void);

/* The operand that a pass writes, as it lies in memory. */
skf__channels skf__conv_operand(const skf__conv_args *args, skf__conv_pass pass);

/* im2col and OpenBLAS, for f64 in either order. It leaves the bias and the epilogue to the caller. */
bool skf__im2col_conv(skf__device *device, const skf__conv_args *args);

/* The forward pass and the input gradient are both stencils, which read one activation and write the other. The input
 * gradient is one stencil for each phase of the stride, with only the taps that reach that phase.
 *
 * Along an axis, position p is the written cell `first + p * step`. Its tap t is the cell `p * stride + offset +
 * t * spacing` of the `length` that are read, and has the weight's tap `first_tap + t * tap_step`. */
typedef struct {
    int64_t positions, first, step, written_length;
    int64_t taps, stride, offset, spacing, length;
    int64_t first_tap, tap_step;
} skf__stencil_axis;

skf__stencil_axis skf__forward_stencil(const skf__window_axis *axis);
skf__stencil_axis skf__gradient_stencil(const skf__window_axis *axis, int64_t phase);

/* The phases of the input gradient that have cells. */
static inline int64_t skf__phases(const skf__window_axis *axis)
{
    return skf__min(axis->stride, axis->input);
}

/* Whether each output reads its own cell and no other, along one axis and along all. */
static inline bool skf__axis_is_pointwise(const skf__window_axis *axis)
{
    return axis->kernel == 1 && axis->stride == 1 && axis->before == 0 && axis->input == axis->output;
}

static inline bool skf__is_pointwise(const skf__window *window)
{
    return skf__axis_is_pointwise(&window->axis[0]) && skf__axis_is_pointwise(&window->axis[1]) &&
           skf__axis_is_pointwise(&window->axis[2]);
}

static inline bool skf__is_depthwise(const skf__conv_args *args)
{
    return args->groups > 1 && args->groups == args->in_channels;
}

static inline int64_t skf__conv_weights(const skf__conv_args *args)
{
    return args->out_channels * (args->in_channels / args->groups) * skf__window_taps(&args->window);
}

/* Whether any sum of int8 products fits in 32 bits, even with the 128 that oneDNN adds to a signed input. */
static inline bool skf__int8_sums_fit(const skf__conv_args *args)
{
    const int64_t written = args->pass == SKF__CONV_FORWARD ? args->out_channels : args->in_channels;
    return skf__conv_weights(args) / written <= INT32_MAX / (256 * 127);
}

/* The multiply-adds of any pass, done directly. */
static inline double skf__conv_multiplies(const skf__conv_args *args)
{
    return (double)skf__conv_weights(args) * (double)(args->batch * skf__window_outputs(&args->window));
}

#endif
