/* ONNX's operators that pick elements by position: slices, gathers, pads and resizes. */
#include "onnx/import/node.h"
#include "ops/elementwise.h"

#include <inttypes.h>
#include <math.h>

#define X skf__onnx_input(node, 0)

/* The listed axes, or the first `count`. */
static skf_dims axes_or_first(const skf__onnx_node *node, size_t input, int32_t count)
{
    const int32_t rank = skf_shape(X).rank;
    skf_dims axes = skf__onnx_axes(node, "axes", input, rank);
    if (axes.rank == 0)
        for (; axes.rank < count && axes.rank < rank; axes.rank++)
            axes.dim[axes.rank] = axes.rank;
    return axes;
}

static skf_tensor slice(const skf__onnx_node *node)
{
    const skf__onnx_list starts = skf__onnx_ints(node, "starts", 1), ends = skf__onnx_ints(node, "ends", 2),
                         steps = skf__onnx_ints(node, NULL, 4);
    const skf_dims axes = axes_or_first(node, 3, starts.count), shape = skf_shape(X);
    if (starts.count != axes.rank || ends.count != axes.rank || (steps.given && steps.count != axes.rank))
        return skf__onnx_refuse(node, SKF_EINVAL, "starts, ends, axes and steps differ in length");
    skf_tensor y = X;
    for (int32_t i = 0; i < axes.rank; i++) {
        const int axis = (int)axes.dim[i];
        const int64_t step = steps.given ? steps.at[i] : 1, size = shape.dim[axis];
        if (step >= 0) {
            y = skf_slice(y, axis, starts.at[i], ends.at[i], step);
            continue;
        }
        const int64_t first = skf__min(starts.at[i] < 0 ? skf__max(starts.at[i] + size, 0) : starts.at[i], size - 1);
        const int64_t stop = skf__min(ends.at[i] < 0 ? skf__max(ends.at[i] + size, -1) : ends.at[i], first);
        y = skf_flip(skf_slice(y, axis, stop + 1, first + 1, 1), SKF_DIMS(axis));
        y = skf_slice(y, axis, 0, INT64_MAX, -skf__max(step, -INT64_MAX));
    }
    return y;
}

/* Input 1 with negative positions counted from the end of an axis. */
static skf_tensor positions(const skf__onnx_node *node, int32_t *axis)
{
    *axis = skf__onnx_axis(node, skf__onnx_int(node, "axis", 0), skf_shape(X).rank);
    const skf_tensor index = skf_to(skf__onnx_input(node, 1), .dtype = SKF_I64);
    return skf_where(skf_lt(index, skf_scalar(0)), skf_add(index, skf_scalar((double)skf_size(X, *axis))), index);
}

static skf_tensor gather(const skf__onnx_node *node)
{
    int32_t axis;
    const skf_tensor index = positions(node, &axis);
    const skf_dims outer = skf_shape(X), inner = skf_shape(index);
    skf__onnx_list list = {.count = 0};
    for (int32_t i = 0; i < outer.rank; i++)
        for (int32_t j = 0; j < (i == axis ? inner.rank : 1); j++)
            list.at[list.count++] = i == axis ? inner.dim[j] : outer.dim[i];
    return skf_reshape(skf_index_select(X, axis, skf_flatten(index, 0, -1)), skf__onnx_dims(node, &list));
}

static skf_tensor gather_elements(const skf__onnx_node *node)
{
    int32_t axis;
    const skf_tensor index = positions(node, &axis);
    return skf_gather(X, axis, index);
}

enum { CONSTANT, REFLECT, EDGE, WRAP };

/* By positions, since ONNX's borders may be longer than the axis. */
static skf_tensor extend(skf_tensor x, int axis, int64_t before, int64_t after, int mode)
{
    const double size = (double)skf_size(x, axis);
    skf_tensor at = skf_arange(-(double)before, size + (double)after, 1, .dtype = SKF_I64, .device = skf_device_of(x));
    if (mode == WRAP) {
        at = skf_remainder(at, skf_scalar(size));
    } else if (mode == REFLECT && size > 1) {
        const skf_tensor last = skf_scalar(size - 1);
        at = skf_abs(skf_sub(skf_remainder(skf_add(at, last), skf_scalar(2 * (size - 1))), last));
    }
    return skf_index_select(x, axis, skf_clamp(at, 0, size - 1));
}

static skf_tensor pad(const skf__onnx_node *node)
{
    const int32_t rank = skf_shape(X).rank;
    const skf__onnx_list pads = skf__onnx_ints(node, "pads", 1);
    const skf_dims axes = axes_or_first(node, 3, rank);
    const int mode = SKF__ONNX_CHOICE(node, "mode", "constant", "reflect", "edge", "wrap");
    if (pads.count != 2 * axes.rank)
        return skf__onnx_refuse(node, SKF_EINVAL, "%d pads do not fit %d axes", pads.count, axes.rank);
    /* Borders are added first and crops taken after, so a crop may reach into the far border. */
    skf_dims borders[2] = {{.rank = rank}, {.rank = rank}}, crops[2] = {{.rank = rank}, {.rank = rank}};
    bool crops_any = false;
    for (int32_t i = 0; i < pads.count; i++) {
        (pads.at[i] < 0 ? crops : borders)[i / axes.rank].dim[axes.dim[i % axes.rank]] = pads.at[i];
        crops_any |= pads.at[i] < 0;
    }
    const double value = skf__onnx_number(node, 2, skf__onnx_float(node, "value", 0));
    skf_tensor y = mode == CONSTANT ? skf_pad(X, borders[0], borders[1], .value = value) : X;
    for (int32_t axis = 0; axis < rank && mode != CONSTANT; axis++)
        if (borders[0].dim[axis] > 0 || borders[1].dim[axis] > 0)
            y = extend(y, axis, borders[0].dim[axis], borders[1].dim[axis], mode);
    return crops_any ? skf_pad(y, crops[0], crops[1]) : y;
}

enum { HALF_PIXEL, HALF_PIXEL_SYMMETRIC, PYTORCH_HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC };

/* Where in the input each of `length` outputs lies. */
static skf_tensor coordinates(const skf__onnx_node *node, double size, double length, double scale)
{
    const int mode = node->opset < 11 ? ASYMMETRIC
                                      : SKF__ONNX_CHOICE(node, "coordinate_transformation_mode", "half_pixel",
                                                         "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                                         "asymmetric");
    const skf_tensor at = skf_arange(0, length, 1, .dtype = SKF_F64, .device = skf_device_of(X));
    if ((mode == PYTORCH_HALF_PIXEL || mode == ALIGN_CORNERS) && length <= 1)
        return at;
    if (mode == ALIGN_CORNERS)
        return skf_div(skf__times(at, size - 1), skf_scalar(length - 1));
    if (mode == ASYMMETRIC)
        return skf_div(at, skf_scalar(scale));
    const double offset = mode == HALF_PIXEL_SYMMETRIC ? size / 2 * (1 - length / (scale * size)) : 0;
    return skf_add(skf_div(skf_add(at, skf_scalar(0.5)), skf_scalar(scale)), skf_scalar(offset - 0.5));
}

static skf_tensor pick(skf_tensor x, int axis, skf_tensor at)
{
    return skf_index_select(x, axis, skf_to(skf_clamp(at, 0, (double)skf_size(x, axis) - 1), .dtype = SKF_I64));
}

static skf_tensor resize_axis(const skf__onnx_node *node, skf_tensor x, int axis, double length, double scale)
{
    const double size = (double)skf_size(x, axis);
    const skf_tensor at = skf_clamp(coordinates(node, size, length, scale), 0, size - 1), half = skf_scalar(0.5),
                     low = skf_floor(at);
    if (SKF__ONNX_CHOICE(node, "mode", "nearest", "linear")) {
        const skf_tensor weight =
            skf_to(skf_sub(at, low), .dtype = skf__is_float(skf_dtype_of(x)) ? skf_dtype_of(x) : SKF_F32);
        const skf_tensor upper = skf__onnx_along(weight, axis, skf_shape(x).rank);
        return skf_add(skf_mul(pick(x, axis, low), skf__affine(upper, -1, 1)),
                       skf_mul(pick(x, axis, skf_ceil(at)), upper));
    }
    const int rounding = node->opset < 11 ? 2
                                          : SKF__ONNX_CHOICE(node, "nearest_mode", "round_prefer_floor",
                                                             "round_prefer_ceil", "floor", "ceil");
    return pick(x, axis,
                rounding == 0   ? skf_ceil(skf_sub(at, half))
                : rounding == 1 ? skf_floor(skf_add(at, half))
                : rounding == 2 ? low
                                : skf_ceil(at));
}

/* Also Upsample, its older form. */
static skf_tensor resize(const skf__onnx_node *node)
{
    const skf_dims shape = skf_shape(X), axes = axes_or_first(node, SKF__ONNX_NO_INPUT, shape.rank);
    const skf__onnx_list sizes = skf__onnx_ints(node, NULL, 3);
    const Onnx__AttributeProto *listed = skf__onnx_attribute(node->proto, "scales");
    float scales[SKF_MAX_RANK] = {0};
    const size_t bytes = (size_t)axes.rank * sizeof *scales;
    if (skf__onnx_int(node, "antialias", 0) || SKF__ONNX_CHOICE(node, "keep_aspect_ratio_policy", "stretch"))
        return skf__onnx_refuse(node, SKF_EUNSUPPORTED, "antialiasing is not supported");
    if (listed ? listed->n_floats != (size_t)axes.rank : sizes.count > 0 && sizes.count != axes.rank)
        return skf__onnx_refuse(node, SKF_EINVAL, "it needs a scale or a size for each of %d axes", axes.rank);
    if (listed && bytes > 0)
        memcpy(scales, listed->floats, bytes);
    else if (sizes.count == 0)
        skf_read(skf_to(skf__onnx_input(node, node->opset < 11 ? 1 : 2), .dtype = SKF_F32), scales, bytes);
    skf_tensor y = X;
    for (int32_t i = 0; i < axes.rank; i++) {
        const double size = (double)shape.dim[axes.dim[i]],
                     length = sizes.count ? (double)sizes.at[i] : floor(size * scales[i]);
        if (sizes.count ? length != size : scales[i] != 1)
            y = resize_axis(node, y, (int)axes.dim[i], length, sizes.count ? length / size : scales[i]);
    }
    return skf__onnx_like(y, X);
}

const skf__onnx_operator skf__onnx_indexing[] = {
    {"Gather", .run = gather},
    {"GatherElements", .run = gather_elements},
    {"Pad", pad, .settings = 14},
    {"Resize", resize, .settings = 14},
    {"Slice", slice, .settings = 30},
    {"Upsample", resize, .settings = 2},
    {.name = NULL},
};
