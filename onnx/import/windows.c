/* ONNX's convolutions and pools. Every kind of padding becomes explicit. */
#include "onnx/import/node.h"

#include <inttypes.h>

enum { NOT_SET, SAME_UPPER, SAME_LOWER, VALID };

typedef struct {
    int32_t rank;
    int auto_pad;
    int64_t input[3];
    int32_t kernel[3], stride[3], dilation[3], pads[3][2];
} window;

static int32_t narrow(const skf__onnx_node *node, const char *what, int64_t value, int64_t least)
{
    if (value >= least && value <= INT32_MAX)
        return (int32_t)value;
    skf__onnx_refuse(node, SKF_EINVAL, "%" PRId64 " is out of range for %s", value, what);
    return 1;
}

/* `count` values of at least `least`, which is also the default. */
static void read_list(const skf__onnx_node *node, const char *name, int32_t count, int32_t least, int32_t *values)
{
    const skf__onnx_list list = skf__onnx_ints(node, name, SKF__ONNX_NO_INPUT);
    if (list.count > 0 && list.count != count)
        skf__onnx_refuse(node, SKF_EINVAL, "%s has %d entries, but the input needs %d", name, list.count, count);
    for (int32_t i = 0; i < count; i++)
        values[i] = list.count == count ? narrow(node, name, list.at[i], least) : least;
}

static int64_t extent(const window *w, int32_t i)
{
    return (int64_t)(w->kernel[i] - 1) * w->dilation[i] + 1;
}

static void share_padding(const skf__onnx_node *node, window *w, int32_t i, int64_t total)
{
    const int32_t whole = narrow(node, "padding", skf__max(total, 0), 0);
    w->pads[i][0] = w->auto_pad == SAME_UPPER ? whole / 2 : whole - whole / 2;
    w->pads[i][1] = whole - w->pads[i][0];
}

/* The kernel is the weight's, if there is one. */
static bool read_window(const skf__onnx_node *node, skf_tensor weight, window *w)
{
    const skf_dims shape = skf_shape(X);
    *w = (window){shape.rank - 2,
                  .auto_pad = SKF__ONNX_CHOICE(node, "auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")};
    if (w->rank < 1 || w->rank > 3) {
        skf__onnx_refuse(node, SKF_EUNSUPPORTED, "input %s does not have one to three spatial axes",
                         SKF__DIMS_TEXT(&shape));
        return false;
    }
    int32_t pads[6];
    read_list(node, "kernel_shape", w->rank, 1, w->kernel);
    read_list(node, "strides", w->rank, 1, w->stride);
    read_list(node, "dilations", w->rank, 1, w->dilation);
    read_list(node, "pads", 2 * w->rank, 0, pads);
    for (int32_t i = 0; i < w->rank; i++) {
        w->input[i] = narrow(node, "a spatial axis", shape.dim[2 + i], 0);
        if (!skf_is_none(weight))
            w->kernel[i] = narrow(node, "the kernel", skf_size(weight, 2 + i), 1);
        w->pads[i][0] = w->auto_pad == NOT_SET ? pads[i] : 0;
        w->pads[i][1] = w->auto_pad == NOT_SET ? pads[w->rank + i] : 0;
        if (w->auto_pad == SAME_UPPER || w->auto_pad == SAME_LOWER)
            share_padding(node, w, i,
                          (skf__ceil_div(w->input[i], w->stride[i]) - 1) * w->stride[i] + extent(w, i) - w->input[i]);
    }
    return skf_error() == SKF_OK;
}

#define COPY_WINDOW(options, w)                                     \
    (memcpy((options).strides, (w).stride, sizeof(w).stride),       \
     memcpy((options).dilations, (w).dilation, sizeof(w).dilation), \
     memcpy((options).paddings, (w).pads, sizeof(w).pads))

static skf_conv_options conv_options(const skf__onnx_node *node)
{
    return (skf_conv_options){.struct_size = sizeof(skf_conv_options),
                              .bias = INPUT(2),
                              .groups = narrow(node, "group", skf__onnx_int(node, "group", 1), 1)};
}

static skf_tensor conv(const skf__onnx_node *node)
{
    window w;
    if (!read_window(node, INPUT(1), &w))
        return SKF__POISON;
    skf_conv_options options = conv_options(node);
    COPY_WINDOW(options, w);
    return (w.rank == 1 ? skf_conv1d_with : w.rank == 2 ? skf_conv2d_with : skf_conv3d_with)(X, INPUT(1), &options);
}

static skf_tensor conv_transpose(const skf__onnx_node *node)
{
    window w;
    if (!read_window(node, INPUT(1), &w))
        return SKF__POISON;
    int32_t extra[3];
    read_list(node, "output_padding", w.rank, 0, extra);
    const skf__onnx_list target = skf__onnx_ints(node, "output_shape", SKF__ONNX_NO_INPUT);
    if (target.count > 0 && target.count != w.rank && target.count != w.rank + 2)
        return skf__onnx_refuse(node, SKF_EINVAL, "output_shape has %d entries", target.count);
    skf_dims none = {.rank = w.rank + 2}, appended = none;
    bool appends = false;
    for (int32_t i = 0; i < w.rank; i++) {
        int64_t more = extra[i];
        if (target.count > 0 || w.auto_pad == SAME_UPPER || w.auto_pad == SAME_LOWER) {
            const int64_t length = target.count > 0
                                       ? narrow(node, "output_shape", target.at[target.count - w.rank + i], 0)
                                       : w.input[i] * w.stride[i];
            const int64_t total = (w.input[i] - 1) * w.stride[i] + extent(&w, i) + extra[i] - length;
            share_padding(node, &w, i, total);
            more -= skf__min(total, 0);
        }
        /* Cells that are added at the end first undo the cropping there. The rest hold only the bias. */
        const int64_t undone = skf__min(more, w.pads[i][1]);
        w.pads[i][1] -= (int32_t)undone;
        appended.dim[2 + i] = more - undone;
        appends |= more > undone;
    }
    skf_conv_options options = conv_options(node);
    COPY_WINDOW(options, w);
    options.bias = appends ? SKF_NONE : options.bias;
    skf_tensor y = (w.rank == 1   ? skf_conv_transpose1d_with
                    : w.rank == 2 ? skf_conv_transpose2d_with
                                  : skf_conv_transpose3d_with)(X, INPUT(1), &options);
    if (!appends)
        return y;
    y = skf_pad(y, none, appended);
    return skf_is_none(INPUT(2)) ? y : skf_add(y, skf__onnx_along(INPUT(2), 1, w.rank + 2));
}

/* ONNX counts positions through the whole tensor, and on request with the first spatial axis fastest. */
static skf_tensor whole_positions(const skf__onnx_node *node, const window *w, skf_tensor at)
{
    const skf_dims shape = skf_shape(X);
    if (skf__onnx_int(node, "storage_order", 0)) {
        skf_tensor rest = at;
        at = skf_full_like(at, 0);
        for (int32_t i = w->rank - 1; i >= 0; i--) {
            const skf_tensor length = skf_scalar(w->input[i]);
            at = skf_add(skf_mul(at, length), skf_remainder(rest, length));
            rest = skf_floor_divide(rest, length);
        }
    }
    skf_dims planes = shape;
    for (int32_t i = 2; i < shape.rank; i++)
        planes.dim[i] = 1;
    const skf_tensor plane = skf_reshape(skf__onnx_count(shape.dim[0] * shape.dim[1], SKF_I64, at), planes);
    return skf_add(at, skf_mul(plane, skf_scalar(skf__product(&shape, 2, shape.rank))));
}

static skf_tensor pool(const skf__onnx_node *node)
{
    window w;
    if (!skf__onnx_attribute(node->proto, "kernel_shape"))
        return skf__onnx_refuse(node, SKF_EFORMAT, "kernel_shape is missing");
    if (!read_window(node, SKF_NONE, &w))
        return SKF__POISON;
    skf_pool_options options = {.struct_size = sizeof options,
                                .ceil_mode = skf__onnx_int(node, "ceil_mode", 0) && w.auto_pad == NOT_SET};
    COPY_WINDOW(options, w);
    memcpy(options.kernels, w.kernel, sizeof w.kernel);
    if (skf__onnx_is(node, "AveragePool")) {
        options.exclude_padding = !skf__onnx_int(node, "count_include_pad", 0);
        return (w.rank == 1   ? skf_avg_pool1d_with
                : w.rank == 2 ? skf_avg_pool2d_with
                              : skf_avg_pool3d_with)(X, &options);
    }
    options.indices = skf__onnx_wants(node, 1) ? &node->outputs[1] : NULL;
    const skf_tensor x = skf__is_float(skf_dtype_of(X)) ? X : skf_to(X, .dtype = SKF_F32);
    const skf_tensor y = (w.rank == 1   ? skf_max_pool1d_with
                          : w.rank == 2 ? skf_max_pool2d_with
                                        : skf_max_pool3d_with)(x, &options);
    if (options.indices)
        *options.indices = whole_positions(node, &w, *options.indices);
    return skf__onnx_like(y, X);
}

static skf_tensor global_pool(const skf__onnx_node *node)
{
    return (skf__onnx_is(node, "GlobalMaxPool") ? skf_global_max_pool_with : skf_global_avg_pool_with)(X, NULL);
}

const skf__onnx_operator skf__onnx_windows[] = {
    {"AveragePool", .run = pool},
    {"Conv", .run = conv},
    {"ConvTranspose", .run = conv_transpose},
    {"GlobalAveragePool", .run = global_pool},
    {"GlobalMaxPool", .run = global_pool},
    {"MaxPool", .run = pool},
    {.name = NULL},
};
