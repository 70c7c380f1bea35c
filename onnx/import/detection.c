/* ONNX's operators that sample images at points, and those that work on boxes. */
#include "core/memory.h"
#include "onnx/import/node.h"
#include "ops/elementwise/elementwise.h"

#include <math.h>

static skf_tensor grid_sample(const skf__onnx_node *node)
{
    static const skf_grid_mode modes[] = {SKF_GRID_LINEAR, SKF_GRID_LINEAR, SKF_GRID_NEAREST, SKF_GRID_CUBIC,
                                          SKF_GRID_CUBIC};
    static const skf_grid_padding paddings[] = {SKF_GRID_ZEROS, SKF_GRID_BORDER, SKF_GRID_REFLECTION};
    const skf_tensor y = skf_grid_sample(
        skf__is_float(skf_dtype_of(X)) ? X : skf_to(X, .dtype = SKF_F64), INPUT(1),
        .mode = modes[SKF__ONNX_CHOICE(node, "mode", "linear", "bilinear", "nearest", "cubic", "bicubic")],
        .padding = paddings[SKF__ONNX_CHOICE(node, "padding_mode", "zeros", "border", "reflection")],
        .align_corners = skf__onnx_int(node, "align_corners", 0) != 0);
    return skf__onnx_like(y, X);
}

/* Each point of a grid, from -1 to 1 and with its last axis first, times the matrix of its image. */
static skf_tensor affine_grid(const skf__onnx_node *node)
{
    const skf__onnx_list size = skf__onnx_ints(node, NULL, 1);
    const int32_t rank = size.count - 2;
    const skf_dims given = skf_shape(X);
    if ((rank != 2 && rank != 3) || !skf__same_dims(&given, &SKF_DIMS(size.at[0], rank, rank + 1)))
        return skf__onnx_refuse(node, SKF_ESHAPE, "matrices %s do not fit its size", SKF__DIMS_TEXT(&given));
    const bool corners = skf__onnx_int(node, "align_corners", 0);
    skf_dims grid = {.rank = rank}, result = {{size.at[0]}, rank + 2};
    for (int32_t i = 0; i < rank; i++)
        grid.dim[i] = result.dim[1 + i] = size.at[2 + i];
    result.dim[rank + 1] = rank;
    const skf_tensor_options *like =
        SKF__OPTIONS(skf_tensor_options, .dtype = skf_dtype_of(X), .device = skf_device_of(X));
    skf_tensor coordinates[4];
    for (int32_t i = 0; i < rank; i++) {
        const double end = corners ? 1 : 1 - 1 / fmax((double)grid.dim[i], 1);
        coordinates[rank - 1 - i] =
            skf_expand(skf__onnx_along(skf_linspace_with(-end, end, grid.dim[i], like), i, rank), grid);
    }
    coordinates[rank] = skf_ones_with(grid, like);
    const skf_tensor points = skf_flatten(skf_stack(coordinates, (size_t)rank + 1, -1), 0, -2);
    return skf_reshape(skf_matmul(points, skf_transpose(X, 1, 2)), result);
}

static int32_t small_int(const skf__onnx_node *node, const char *name, int64_t fallback)
{
    return (int32_t)skf__max(skf__min(skf__onnx_int(node, name, fallback), INT32_MAX), INT32_MIN + 2);
}

static skf_tensor roi_align(const skf__onnx_node *node)
{
    const skf_dtype dtype = skf__compute_dtype(skf_dtype_of(INPUT(1)));
    const skf_tensor columns[] = {skf_unsqueeze(skf_to(INPUT(2), .dtype = dtype), 1), skf_to(INPUT(1), .dtype = dtype)};
    const bool aligned = node->opset >= 16 &&
                         !SKF__ONNX_CHOICE(node, "coordinate_transformation_mode", "half_pixel", "output_half_pixel");
    return skf_roi_align(X, skf_cat(columns, 2, 1),
                         .sizes = {small_int(node, "output_height", 1), small_int(node, "output_width", 1)},
                         .scale = skf__onnx_float(node, "spatial_scale", 1),
                         .samples = (int32_t)skf__max(small_int(node, "sampling_ratio", 0), 0), .aligned = aligned,
                         .max = SKF__ONNX_CHOICE(node, "mode", "avg", "max"));
}

/* [..., 4] as a low corner and a high one, from any two opposite corners or from a centre and a size. */
static skf_tensor ordered_corners(const skf__onnx_node *node)
{
    skf_tensor a = skf_narrow(X, 2, 0, 2), b = skf_narrow(X, 2, 2, 2);
    if (skf__onnx_int(node, "center_point_box", 0)) {
        const skf_tensor half = skf__times(b, 0.5);
        return skf_cat((const skf_tensor[]){skf_sub(a, half), skf_add(a, half)}, 2, 2);
    }
    return skf_cat((const skf_tensor[]){skf_minimum(a, b), skf_maximum(a, b)}, 2, 2);
}

static double setting(const skf__onnx_node *node, size_t input, double fallback)
{
    return skf_is_none(INPUT(input)) || skf_numel(INPUT(input)) == 0 ? fallback : skf_item(INPUT(input));
}

/* The rows (image, class, box) that are kept for one class of one image. */
static skf_tensor suppress_in(const skf__onnx_node *node, skf_tensor boxes, int64_t image, int64_t class, int64_t limit)
{
    SKF_SCOPED;
    const skf_tensor scores = skf_select(skf_select(skf_detach(INPUT(1)), 0, image), 0, class);
    const double lowest = setting(node, 4, NAN);
    const skf_tensor candidates = isnan(lowest) ? skf__onnx_count(skf_numel(scores), SKF_I64, scores)
                                                : skf_squeeze(skf_nonzero(skf_gt(scores, skf_scalar(lowest))), 1);
    const skf_tensor chosen = skf_nms(skf_index_select(skf_select(boxes, 0, image), 0, candidates),
                                      skf_index_select(scores, 0, candidates), setting(node, 3, 0), .limit = limit);
    const skf_tensor kept = skf_index_select(candidates, 0, chosen);
    return skf_escape(skf_stack(
        (const skf_tensor[]){skf_full_like(kept, (double)image), skf_full_like(kept, (double)class), kept}, 3, 1));
}

static skf_tensor suppress(const skf__onnx_node *node)
{
    const skf_dims shape = skf_shape(X), scores = skf_shape(INPUT(1));
    if (scores.rank != 3 || !skf__same_dims(&shape, &SKF_DIMS(scores.dim[0], scores.dim[2], 4)))
        return skf__onnx_refuse(node, SKF_ESHAPE, "boxes %s do not fit scores %s", SKF__DIMS_TEXT(&shape),
                                SKF__DIMS_TEXT(&scores));
    const int64_t limit = (int64_t)fmax(fmin(setting(node, 2, 0), (double)scores.dim[2]), 0);
    const size_t count = limit > 0 ? (size_t)(scores.dim[0] * scores.dim[1]) : 0;
    if (count == 0)
        return skf_zeros(SKF_DIMS(0, 3), .dtype = SKF_I64, .device = skf_device_of(X));
    const skf_tensor boxes = skf_detach(ordered_corners(node));
    skf_tensor *parts = skf__calloc(count, sizeof *parts);
    for (size_t i = 0; parts && i < count && skf_error() == SKF_OK; i++)
        parts[i] = suppress_in(node, boxes, (int64_t)i / scores.dim[1], (int64_t)i % scores.dim[1], limit);
    const skf_tensor rows = skf_error() == SKF_OK ? skf_cat(parts, count, 0) : SKF__POISON;
    skf__free(parts);
    return rows;
}

/* Boxes get no gradient. */
const skf__onnx_operator skf__onnx_detection[] = {
    {"AffineGrid", affine_grid, .settings = 2},
    {"GridSample", .run = grid_sample},
    {"NonMaxSuppression", suppress, .settings = 28, .statistics = 3},
    {"RoiAlign", roi_align, .statistics = 6},
    {.name = NULL},
};
