/* The pooling kernels, on dense [batch][depth][height][width][channels]. Row-major tensors come as batch * channels
 * samples of one channel. */
#ifndef SKF_DEVICE_KERNELS_POOL_H
#define SKF_DEVICE_KERNELS_POOL_H

#include "core/shape.h"
#include "device/kernels/lines.h"
#include "device/kernels/norm.h"
#include "device/kernels/window.h"

typedef struct {
    skf_dtype dtype;
    int64_t batch, channels; /* neither is zero, nor is any length of the window's input or output */
    skf__window window;
    bool adaptive; /* windows follow from the input and output lengths; `kernel` is the longest, and dilation is 1 */
    bool max;
    bool exclude_padding;
} skf__pooling;

/* A max pool notes which tap won, as (depth * kernel + height) * kernel + width, in the output's layout. The first tap
 * inside the input wins a tie, and a NaN beats all before it. A window with no tap inside gives -inf, or an average of
 * 0. Taps are uint8_t if they fit, and otherwise int32_t. */
SKF__SHARED bool skf__small_taps(const skf__pooling *pooling)
{
    return skf__window_taps(&pooling->window) <= 256;
}

/* Whether a window adds up too many cells for f32. */
SKF__SHARED bool skf__has_long_windows(const skf__pooling *pooling)
{
    return !pooling->max && skf__window_taps(&pooling->window) > SKF__LONGEST_RUNNING_SUM;
}

/* Whether an input cell's gradient can add up too many windows for f32. */
SKF__SHARED bool skf__has_many_readers(const skf__pooling *pooling)
{
    int64_t readers = 1;
    for (int32_t i = 0; i < SKF__WINDOW_AXES; i++) {
        const skf__window_axis *axis = &pooling->window.axis[i];
        const int64_t most = pooling->adaptive ? (axis->output - 1) / axis->input + 1 : axis->kernel;
        readers *= most < axis->output ? most : axis->output;
    }
    return readers > SKF__LONGEST_RUNNING_SUM;
}

/* Whether the pool is the mean of each plane, which the reduce kernel can take. */
SKF__SHARED bool skf__is_global_average(const skf__pooling *pooling)
{
    bool global = !pooling->max;
    for (int32_t i = 0; i < SKF__WINDOW_AXES; i++) {
        const skf__window_axis *axis = &pooling->window.axis[i];
        global = global && axis->output == 1 && axis->kernel == axis->input && axis->dilation == 1 &&
                 (pooling->adaptive || axis->before == 0);
    }
    return global;
}

/* A power of two by which an average scales its cells as it adds them. That is exact, and keeps the sum in range. */
static inline double skf__pool_scale(const skf__pooling *pooling)
{
    const int64_t taps = skf__window_taps(&pooling->window);
    return 1 / (double)(2 << (31 - __builtin_clz((unsigned)skf__min(taps, SKF__LONGEST_RUNNING_SUM))));
}

struct skf__pool_args {
    skf__pooling pooling;
    /* The input. With no coefficients, second term or activation it is terms[0].x, and the grid is unused. Otherwise
     * the grid has 1 or `batch` samples, and values are rounded to the dtype before they are pooled. */
    skf__normed x;
    void *y;
    void *taps;         /* max: written if not NULL */
    int64_t *positions; /* max: if not NULL, receives the winner's row-major spatial position, or -1 */
    bool follow_taps;   /* max: `taps` is read and chooses, or gives 0 for a tap in the padding */
};

struct skf__pool_backward_args {
    skf__pooling pooling;
    const void *grad, *taps;
    void *dx; /* every element is written */
};

/* One output's window along one axis: tap t reads input start + t * dilation, and taps first..end-1 are inside. */
typedef struct {
    int64_t start, first, end;
    int64_t divisor; /* this axis's factor of an average's divisor; at least 1 */
} skf__reach;

SKF__SHARED skf__reach skf__pool_span(const skf__pooling *pooling, int32_t index, int64_t output)
{
    const skf__window_axis *axis = &pooling->window.axis[index];
    skf__reach span;
    if (pooling->adaptive) {
        span.start = output * axis->input / axis->output;
        span.first = 0;
        span.end = ((output + 1) * axis->input + axis->output - 1) / axis->output - span.start;
        span.divisor = span.end;
        return span;
    }
    const int64_t step = axis->dilation;
    span.start = output * axis->stride - axis->before;
    const int64_t inside = axis->input - span.start, padded = inside + axis->after, extent = skf__window_extent(axis);
    span.first = span.start < 0 ? (step - 1 - span.start) / step : 0;
    span.end = inside >= extent ? axis->kernel : inside > 0 ? (inside + step - 1) / step : 0;
    if (span.end < span.first)
        span.end = span.first;
    span.divisor = pooling->exclude_padding ? span.end - span.first
                   : padded >= extent       ? axis->kernel
                                            : (padded + step - 1) / step;
    if (span.divisor < 1)
        span.divisor = 1;
    return span;
}

/* The outputs first..end-1 along one axis include all whose window holds this input. */
SKF__SHARED void skf__pool_readers(const skf__pooling *pooling, int32_t index, int64_t input, int64_t *first,
                                   int64_t *end)
{
    const skf__window_axis *axis = &pooling->window.axis[index];
    if (pooling->adaptive) {
        *first = input * axis->output / axis->input;
        *end = ((input + 1) * axis->output + axis->input - 1) / axis->input;
    } else {
        const int64_t at = input + axis->before, extent = skf__window_extent(axis);
        *first = at < extent ? 0 : (at - extent) / axis->stride + 1;
        *end = at / axis->stride + 1;
    }
    if (*end > axis->output)
        *end = axis->output;
}

/* The tap with which a window reads this input, or -1. */
SKF__SHARED int64_t skf__pool_tap(const skf__reach *span, int64_t dilation, int64_t input)
{
    const int64_t distance = input - span->start, tap = dilation == 1 ? distance : distance / dilation;
    return distance >= 0 && tap * dilation == distance && tap < span->end ? tap : -1;
}

#endif
