/* ONNX's Resize, and Upsample, its older form: each axis in turn is a weighted sum of cells picked by position. */
#include "onnx/import/node.h"
#include "ops/elementwise/elementwise.h"

#include <math.h>

enum { HALF_PIXEL, HALF_PIXEL_SYMMETRIC, PYTORCH_HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC, HALF_PIXEL_FOR_NEAREST, CROP };
enum { NEAREST, LINEAR, CUBIC };
enum { ROUND_PREFER_FLOOR, ROUND_PREFER_CEIL, FLOOR, CEIL };
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

typedef struct {
    int axis;
    double size, length, scale; /* of the input, of the output, and between them */
    double start, end;          /* of the crop, as fractions of the input */
} resized_axis;

static int transformation(const skf__onnx_node *node)
{
    return node->opset < 11 ? ASYMMETRIC
                            : SKF__ONNX_CHOICE(node, "coordinate_transformation_mode", "half_pixel",
                                               "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                               "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize");
}

/* Where in the input each output lies, in f64. */
static skf_tensor coordinates(const skf__onnx_node *node, const resized_axis *a)
{
    const skf_tensor at = skf_arange(0, a->length, 1, .dtype = SKF_F64, .device = skf_device_of(X));
    const int mode = transformation(node);
    const double last = a->size - 1;
    if (a->length <= 1 && (mode == PYTORCH_HALF_PIXEL || mode == ALIGN_CORNERS || mode == CROP))
        return mode == CROP ? skf_full_like(at, (a->start + a->end) / 2 * last) : at;
    if (mode == ALIGN_CORNERS || mode == CROP)
        return skf_add(skf_div(skf__times(at, (a->end - a->start) * last), skf_scalar(a->length - 1)),
                       skf_scalar(a->start * last));
    if (mode == ASYMMETRIC)
        return skf_div(at, skf_scalar(a->scale));
    const double offset = mode == HALF_PIXEL_SYMMETRIC     ? a->size / 2 * (1 - a->length / (a->scale * a->size))
                          : mode == HALF_PIXEL_FOR_NEAREST ? 0.5
                                                           : 0;
    return skf_add(skf_div(skf_add(at, skf_scalar(0.5)), skf_scalar(a->scale)), skf_scalar(offset - 0.5));
}

/* Positions past an end take the cell at that end. */
static skf_tensor pick(skf_tensor x, const resized_axis *a, skf_tensor at)
{
    return skf_index_select(x, a->axis, skf_to(skf_clamp(at, 0, a->size - 1), .dtype = SKF_I64));
}

static skf_tensor is_inside(const resized_axis *a, skf_tensor at)
{
    return skf_eq(at, skf_clamp(at, 0, a->size - 1));
}

static skf_tensor nearest(const skf__onnx_node *node, skf_tensor x, const resized_axis *a, skf_tensor at)
{
    const int rounding = node->opset < 11 ? FLOOR
                                          : SKF__ONNX_CHOICE(node, "nearest_mode", "round_prefer_floor",
                                                             "round_prefer_ceil", "floor", "ceil");
    return pick(x, a,
                rounding == ROUND_PREFER_FLOOR  ? skf_ceil(skf_sub(at, skf_scalar(0.5)))
                : rounding == ROUND_PREFER_CEIL ? skf_floor(skf_add(at, skf_scalar(0.5)))
                : rounding == FLOOR             ? skf_floor(at)
                                                : skf_ceil(at));
}

/* The weight of a cell at a distance: a triangle, or Keys's cubic. */
static skf_tensor filter(const skf__onnx_node *node, int mode, skf_tensor distance)
{
    const skf_tensor d = skf_clamp(distance, 0, mode == CUBIC ? 2 : 1);
    if (mode == LINEAR)
        return skf__affine(d, -1, 1);
    const double a = skf__onnx_float(node, "cubic_coeff_a", -0.75);
    const skf_tensor near = skf_add(skf_mul(skf_square(d), skf__affine(d, a + 2, -a - 3)), skf_scalar(1));
    const skf_tensor far = skf_mul(skf__affine(d, a, -a), skf_square(skf__affine(d, 1, -2)));
    return skf_where(skf_le(d, skf_scalar(1)), near, far);
}

static skf_tensor interpolate(const skf__onnx_node *node, skf_tensor x, const resized_axis *a, skf_tensor at, int mode)
{
    /* Antialiasing widens the filter as much as the axis shrinks. */
    const double shrink = skf__onnx_int(node, "antialias", 0) && a->length >= 1 ? fmin(a->scale, 1) : 1;
    const double reach = ceil((mode == CUBIC ? 2 : 1) / shrink);
    const skf_tensor steps = skf_arange(1 - reach, reach + 1, 1, .dtype = SKF_F64, .device = skf_device_of(x));
    const skf_tensor cells = skf_add(skf_floor(at), skf_unsqueeze(steps, 1)); /* [taps, length] */
    skf_tensor weights = filter(node, mode, skf__times(skf_abs(skf_sub(cells, at)), shrink));
    if (skf__onnx_int(node, "exclude_outside", 0))
        weights = skf_mul(weights, is_inside(a, cells));
    const skf_tensor total = skf_sum(weights, .axes = SKF_DIMS(0));
    weights = skf_to(skf_div(weights, skf_masked_fill(total, skf_eq(total, skf_scalar(0)), 1)),
                     .dtype = skf__is_float(skf_dtype_of(x)) ? skf_dtype_of(x) : SKF_F32);
    skf_tensor y = SKF_NONE;
    for (int64_t tap = 0; tap < skf_size(cells, 0) && skf_error() == SKF_OK; tap++) {
        SKF_SCOPED;
        const skf_tensor term = skf_mul(pick(x, a, skf_select(cells, 0, tap)),
                                        skf__onnx_along(skf_select(weights, 0, tap), a->axis, skf_shape(x).rank));
        const skf_tensor sum = skf_escape(tap == 0 ? term : skf_add(y, term));
        skf_drop(y);
        y = sum;
    }
    return skf_error() == SKF_OK ? y : SKF__POISON;
}

static skf_tensor resize_axis(const skf__onnx_node *node, skf_tensor x, const resized_axis *a)
{
    const skf_tensor at = coordinates(node, a);
    const int mode = SKF__ONNX_CHOICE(node, "mode", "nearest", "linear", "cubic");
    const skf_tensor y = mode == NEAREST ? nearest(node, x, a, at) : interpolate(node, x, a, at, mode);
    if (transformation(node) != CROP)
        return y;
    return skf_masked_fill(y, skf__onnx_along(skf_logical_not(is_inside(a, at)), a->axis, skf_shape(y).rank),
                           skf__onnx_float(node, "extrapolation_value", 0));
}

static void read_numbers(const skf__onnx_node *node, skf_tensor t, const char *what, int32_t count, double *values)
{
    if (skf_is_none(t) || skf_numel(t) != count)
        skf__onnx_refuse(node, SKF_EINVAL, "it needs %d numbers as its %s", count, what);
    else
        skf_read(skf_to(t, .dtype = SKF_F64), values, (size_t)count * sizeof *values);
}

static void scale_axes(const skf__onnx_node *node, resized_axis *axes, int32_t count)
{
    const Onnx__AttributeProto *listed = skf__onnx_attribute(node->proto, "scales");
    double scales[SKF_MAX_RANK] = {0};
    read_numbers(node,
                 listed ? skf_from(listed->floats, SKF_DIMS((int64_t)listed->n_floats), .device = "cpu")
                        : INPUT(node->opset < 11 ? 1 : 2),
                 "scales", count, scales);
    for (int32_t i = 0; i < count; i++) {
        if (!(scales[i] > 0))
            skf__onnx_refuse(node, SKF_EINVAL, "a scale of %g is not positive", scales[i]);
        axes[i].scale = scales[i];
        axes[i].length = floor(axes[i].size * scales[i]);
    }
}

static void size_axes(const skf__onnx_node *node, resized_axis *axes, int32_t count)
{
    const int policy = SKF__ONNX_CHOICE(node, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller");
    double lengths[SKF_MAX_RANK] = {0}, common = NAN;
    read_numbers(node, INPUT(3), "sizes", count, lengths);
    for (int32_t i = 0; i < count; i++)
        common = (policy == NOT_LARGER ? fmin : fmax)(common, lengths[i] / axes[i].size);
    for (int32_t i = 0; i < count; i++) {
        if (lengths[i] < 0)
            skf__onnx_refuse(node, SKF_EINVAL, "a size of %g is negative", lengths[i]);
        axes[i].scale = policy == STRETCH ? lengths[i] / axes[i].size : common;
        axes[i].length = policy == STRETCH ? lengths[i] : round(common * axes[i].size);
    }
}

static skf_tensor resize(const skf__onnx_node *node)
{
    const skf_dims shape = skf_shape(X), listed = skf__onnx_axes_or_first(node, SKF__ONNX_NO_INPUT, shape.rank);
    const bool crops = transformation(node) == CROP;
    double region[2 * SKF_MAX_RANK] = {0};
    if (crops)
        read_numbers(node, INPUT(1), "roi", 2 * listed.rank, region);
    resized_axis axes[SKF_MAX_RANK];
    for (int32_t i = 0; i < listed.rank; i++)
        axes[i] = (resized_axis){(int)listed.dim[i], (double)shape.dim[listed.dim[i]], .start = region[i],
                                 .end = crops ? region[listed.rank + i] : 1};
    (!skf_is_none(INPUT(3)) && skf_numel(INPUT(3)) > 0 ? size_axes : scale_axes)(node, axes, listed.rank);
    skf_tensor y = X;
    for (const resized_axis *a = axes; a < axes + listed.rank && skf_error() == SKF_OK; a++)
        if ((a->size > 0 && a->scale != 1) || a->length != a->size || a->start != 0 || a->end != 1)
            y = resize_axis(node, y, a);
    if (skf_dtype_of(y) == skf_dtype_of(X) || skf__is_float(skf_dtype_of(X)))
        return y;
    /* A cubic overshoots, and a byte must not wrap. */
    const double low = skf_dtype_of(X) == SKF_U8 ? 0 : skf_dtype_of(X) == SKF_I8 ? INT8_MIN : -INFINITY;
    return skf__onnx_like(skf_clamp(skf_round(y), low, isinf(low) ? INFINITY : low + UINT8_MAX), X);
}

const skf__onnx_operator skf__onnx_resizes[] = {
    {"Resize", resize, .settings = 14},
    {"Upsample", resize, .settings = 2},
    {.name = NULL},
};
