/* The attributes that convolutions and pools share. */
#ifndef SKF_ONNX_EXPORT_WINDOW_H
#define SKF_ONNX_EXPORT_WINDOW_H

#include "onnx/export/emit.h"
#include "ops/nn/window.h"

static inline skf__window_axis *skf__spatial_axis(skf__window *window, int32_t i)
{
    return &window->axis[SKF__WINDOW_AXES - window->rank + i];
}

/* Whether the padding of SKF_PAD_SAME changes with a dynamic size, in a way that runtimes can work out themselves. */
static inline bool skf__pads_itself(const skf_onnx_graph *g, const skf__window *window)
{
    bool strided = false, plain = true;
    for (int32_t i = 0; i < window->rank; i++) {
        const skf__window_axis *axis = skf__window_at(window, i);
        strided |= axis->stride > 1 && axis->kernel > 1;
        plain &= axis->dilation == 1 && axis->stride <= axis->kernel;
    }
    return g->job->varies_sizes && strided && plain;
}

/* Gives a node its kernel_shape, strides, pads or else auto_pad and, if it has any, dilations. */
static inline skf_onnx_value skf__emit_window(skf_onnx_graph *g, skf_onnx_value y, const skf__window *window,
                                              bool auto_pad)
{
    int64_t kernel[SKF__WINDOW_AXES], strides[SKF__WINDOW_AXES], dilations[SKF__WINDOW_AXES];
    int64_t pads[2 * SKF__WINDOW_AXES];
    const int32_t rank = window->rank;
    bool dilated = false;
    for (int32_t i = 0; i < rank; i++) {
        const skf__window_axis *axis = skf__window_at(window, i);
        kernel[i] = axis->kernel;
        strides[i] = axis->stride;
        dilations[i] = axis->dilation;
        pads[i] = axis->before;
        pads[rank + i] = axis->after;
        dilated |= axis->dilation > 1;
    }
    y = WITH_INTS(WITH_INTS(y, "kernel_shape", kernel, rank), "strides", strides, rank);
    y = auto_pad ? WITH_STRING(y, "auto_pad", "SAME_UPPER") : WITH_INTS(y, "pads", pads, 2 * rank);
    return dilated ? WITH_INTS(y, "dilations", dilations, rank) : y;
}

/* x with one more cell at the end of an axis, for a Gather to read where it should read nothing. */
static inline skf_onnx_value skf__emit_spare_cell(skf_onnx_graph *g, skf_onnx_value x, int32_t rank, int32_t axis,
                                                  double number)
{
    skf_dims after = {.rank = rank};
    after.dim[axis] = 1;
    return skf__emit_pad(g, x, &(skf_dims){.rank = rank}, &after, "constant", number);
}

#endif
