/* The geometry of a window that slides over up to three axes, as convolutions and pools share it. */
#ifndef SKF_DEVICE_KERNELS_WINDOW_H
#define SKF_DEVICE_KERNELS_WINDOW_H

#include "core/dtype.h"

enum { SKF__WINDOW_AXES = 3 };

/* Tap t of output o reads input o * stride - before + t * dilation, which is padding outside 0..input-1. */
typedef struct {
    int64_t input, output, kernel, stride, dilation;
    int64_t before, after; /* the padding asked for; the last window can end short of it or, by ceil_mode, past it */
} skf__window_axis;

/* Depth, height and width. The caller's axes are the last `rank`; the others have length 1 and no padding. */
typedef struct {
    int32_t rank;
    skf__window_axis axis[SKF__WINDOW_AXES];
} skf__window;

/* The cells from a window's first tap to its last. */
SKF__SHARED int64_t skf__window_extent(const skf__window_axis *axis)
{
    return (axis->kernel - 1) * axis->dilation + 1;
}

/* How far the last window reaches past the input. Negative if it leaves cells unread. */
SKF__SHARED int64_t skf__window_overhang(const skf__window_axis *axis)
{
    return (axis->output - 1) * axis->stride + skf__window_extent(axis) - axis->before - axis->input;
}

SKF__SHARED int64_t skf__window_inputs(const skf__window *window)
{
    return window->axis[0].input * window->axis[1].input * window->axis[2].input;
}

SKF__SHARED int64_t skf__window_outputs(const skf__window *window)
{
    return window->axis[0].output * window->axis[1].output * window->axis[2].output;
}

SKF__SHARED int64_t skf__window_taps(const skf__window *window)
{
    return window->axis[0].kernel * window->axis[1].kernel * window->axis[2].kernel;
}

static inline skf__window skf__pointwise_window(int64_t cells)
{
    const skf__window_axis point = {1, 1, 1, 1, 1, 0, 0};
    const skf__window window = {1, {point, point, {cells, cells, 1, 1, 1, 0, 0}}};
    return window;
}

#endif
