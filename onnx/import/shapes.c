/* ONNX's operators that make, describe and rearrange tensors. Shapes and ranges are made on the host. */
#include "core/memory.h"
#include "onnx/import/graph.h"
#include "ops/dispatch/dispatch.h"
#include "ops/shape/view.h"

#include <inttypes.h>
#include <math.h>

static skf_dims dims_input(const skf__onnx_node *node, size_t input)
{
    const skf__onnx_list list = skf__onnx_ints(node, NULL, input);
    if (!list.given)
        skf__onnx_refuse(node, SKF_EFORMAT, "input %zu is missing", input);
    return skf__onnx_dims(node, &list);
}

static skf_tensor shape(const skf__onnx_node *node)
{
    const skf_dims dims = skf_shape(X);
    const int64_t start = skf__clamp_position(skf__onnx_int(node, "start", 0), dims.rank),
                  end = skf__clamp_position(skf__onnx_int(node, "end", dims.rank), dims.rank);
    return skf_from(dims.dim + start, SKF_DIMS(skf__max(end - start, 0)), .dtype = SKF_I64, .device = "cpu");
}

static skf_tensor size(const skf__onnx_node *node)
{
    return skf_from(&(int64_t){skf_numel(X)}, (skf_dims){.rank = 0}, .dtype = SKF_I64, .device = "cpu");
}

/* The import has read the attribute of these two. */
static skf_tensor constant(const skf__onnx_node *node)
{
    return node->step->constant;
}

static skf_tensor constant_of_shape(const skf__onnx_node *node)
{
    return skf_expand(skf_reshape(constant(node), (skf_dims){.rank = 0}), dims_input(node, 0));
}

static skf_tensor range(const skf__onnx_node *node)
{
    const double start = skf_item(X), step = skf_item(INPUT(2));
    const double count = ceil((skf_item(INPUT(1)) - start) / step);
    if (!(count < 0x1p53))
        return skf__onnx_refuse(node, SKF_EINVAL, "the range has no end");
    const skf_dtype dtype = skf_dtype_of(X);
    const skf_tensor steps =
        skf_arange(0, fmax(count, 0), 1, .dtype = skf__is_float(dtype) ? SKF_F64 : SKF_I64, .device = "cpu");
    return skf_to(skf_add(skf_mul(steps, skf__number(step)), skf__number(start)), .dtype = dtype);
}

static skf_tensor eye_like(const skf__onnx_node *node)
{
    const skf_dims dims = skf_shape(X);
    if (dims.rank != 2)
        return skf__onnx_refuse(node, SKF_ESHAPE, "input %s is not a matrix", SKF__DIMS_TEXT(&dims));
    const skf_tensor rows = skf_unsqueeze(skf__onnx_count(dims.dim[0], SKF_I64, X), 1);
    const skf_tensor diagonals = skf_sub(skf__onnx_count(dims.dim[1], SKF_I64, X), rows);
    return skf_to(skf_eq(diagonals, skf_scalar(skf__onnx_int(node, "k", 0))),
                  .dtype = skf__onnx_result_dtype(node, skf_dtype_of(X)));
}

static skf_tensor reshape(const skf__onnx_node *node)
{
    const skf_dims old = skf_shape(X);
    skf_dims dims = dims_input(node, 1);
    for (int32_t i = 0; i < dims.rank && !skf__onnx_int(node, "allowzero", 0); i++)
        dims.dim[i] = dims.dim[i] == 0 ? old.dim[i] : dims.dim[i];
    return skf_reshape(X, dims);
}

static skf_tensor flatten(const skf__onnx_node *node)
{
    const skf_dims dims = skf_shape(X);
    const int64_t given = skf__onnx_int(node, "axis", 1);
    const int32_t axis = given == dims.rank ? dims.rank : skf__onnx_axis(node, given, dims.rank);
    return skf_reshape(X, SKF_DIMS(skf__product(&dims, 0, axis), skf__product(&dims, axis, dims.rank)));
}

static uint32_t as_bits(const skf_dims *axes)
{
    uint32_t bits = 0;
    for (int32_t i = 0; i < axes->rank; i++)
        bits |= 1U << axes->dim[i];
    return bits;
}

static skf_tensor squeeze(const skf__onnx_node *node)
{
    const skf_dims old = skf_shape(X), axes = skf__onnx_axes(node, "axes", 1, old.rank);
    skf_dims dims = {.rank = 0};
    for (int32_t i = 0; i < old.rank; i++) {
        const bool listed = as_bits(&axes) >> i & 1;
        if (listed && old.dim[i] != 1)
            return skf__onnx_refuse(node, SKF_ESHAPE, "axis %d of %s does not have length 1", i, SKF__DIMS_TEXT(&old));
        if (axes.rank > 0 ? !listed : old.dim[i] != 1)
            dims.dim[dims.rank++] = old.dim[i];
    }
    return skf_reshape(X, dims);
}

static skf_tensor unsqueeze(const skf__onnx_node *node)
{
    const int32_t rank = skf_shape(X).rank + skf__onnx_ints(node, "axes", 1).count;
    const skf_dims axes = skf__onnx_axes(node, "axes", 1, rank);
    skf_tensor y = X;
    for (int32_t i = 0; i < rank; i++)
        if (as_bits(&axes) >> i & 1)
            y = skf_unsqueeze(y, i);
    return y;
}

static skf_tensor transpose(const skf__onnx_node *node)
{
    const int32_t rank = skf_shape(X).rank;
    skf_dims axes = skf__onnx_axes(node, "perm", SKF__ONNX_NO_INPUT, rank);
    if (axes.rank == 0)
        for (; axes.rank < rank; axes.rank++)
            axes.dim[axes.rank] = rank - 1 - axes.rank;
    return skf_permute(X, axes);
}

static skf_tensor expand(const skf__onnx_node *node)
{
    skf_dims dims = dims_input(node, 1);
    const skf_dims old = skf_shape(X);
    skf__broadcast(&dims, &old); /* if they do not fit, the op says so */
    return skf_expand(X, dims);
}

static skf_tensor tile(const skf__onnx_node *node)
{
    return skf_tile(X, dims_input(node, 1));
}

static skf_tensor concat(const skf__onnx_node *node)
{
    return skf_cat(node->inputs, node->proto->n_input,
                   skf__onnx_axis(node, skf__onnx_int(node, "axis", 0), skf_shape(X).rank));
}

static skf_tensor split(const skf__onnx_node *node)
{
    const int32_t axis = skf__onnx_axis(node, skf__onnx_int(node, "axis", 0), skf_shape(X).rank);
    const size_t count = node->proto->n_output;
    const Onnx__AttributeProto *attribute = skf__onnx_attribute(node->proto, "split");
    const skf_tensor given = INPUT(1);
    if (attribute ? attribute->n_ints != count : !skf_is_none(given) && skf_numel(given) != (int64_t)count)
        return skf__onnx_refuse(node, SKF_EFORMAT, "its lengths do not match its %zu outputs", count);
    int64_t *lengths = skf_error() == SKF_OK ? skf__calloc(count, sizeof *lengths) : NULL;
    if (!lengths)
        return SKF__POISON;
    const int64_t total = skf_size(X, axis), even = skf__ceil_div(total, (int64_t)count);
    for (size_t i = 0; i < count; i++)
        lengths[i] = attribute ? attribute->ints[i] : skf__max(skf__min(even, total - (int64_t)i * even), 0);
    if (!skf_is_none(given))
        skf_read(skf_to(given, .dtype = SKF_I64), lengths, count * sizeof *lengths);
    skf_split(X, axis, lengths, node->outputs, count);
    skf__free(lengths);
    return node->outputs[0];
}

static skf_tensor triangle(const skf__onnx_node *node)
{
    return (skf__onnx_int(node, "upper", 1) ? skf_triu : skf_tril)(X, skf__onnx_ints(node, NULL, 1).at[0]);
}

static skf_tensor move_blocks(const skf__onnx_node *node)
{
    const skf_dims dims = skf_shape(X);
    const int64_t b = skf__onnx_int(node, "blocksize", 0), n = dims.dim[0], c = dims.dim[1], h = dims.dim[2],
                  w = dims.dim[3];
    if (dims.rank != 4 || b < 1 || b > 4096 || h > INT32_MAX || w > INT32_MAX || c > INT32_MAX)
        return skf__onnx_refuse(node, SKF_ESHAPE, "input %s does not take blocks of %" PRId64, SKF__DIMS_TEXT(&dims),
                                b);
    const bool depth_first = !SKF__ONNX_CHOICE(node, "mode", "DCR", "CRD");
    if (skf__onnx_is(node, "SpaceToDepth")) {
        const skf_tensor cut = skf_reshape(X, SKF_DIMS(n, c, h / b, b, w / b, b));
        return skf_reshape(skf_permute(cut, depth_first ? SKF_DIMS(0, 3, 5, 1, 2, 4) : SKF_DIMS(0, 1, 3, 5, 2, 4)),
                           SKF_DIMS(n, c * b * b, h / b, w / b));
    }
    const skf_tensor cut =
        skf_reshape(X, depth_first ? SKF_DIMS(n, b, b, c / (b * b), h, w) : SKF_DIMS(n, c / (b * b), b, b, h, w));
    return skf_reshape(skf_permute(cut, depth_first ? SKF_DIMS(0, 3, 4, 1, 5, 2) : SKF_DIMS(0, 1, 4, 2, 5, 3)),
                       SKF_DIMS(n, c / (b * b), h * b, w * b));
}

const skf__onnx_operator skf__onnx_shapes[] = {
    {"Concat", .run = concat},
    {"Constant", .run = constant},
    {"ConstantOfShape", constant_of_shape, .settings = 1},
    {"DepthToSpace", .run = move_blocks},
    {"Expand", expand, .settings = 2},
    {"EyeLike", eye_like, .settings = 1},
    {"Flatten", .run = flatten},
    {"Range", range, .settings = 7},
    {"Reshape", reshape, .settings = 2},
    {"Shape", .run = shape},
    {"Size", .run = size},
    {"SpaceToDepth", .run = move_blocks},
    {"Split", split, .settings = 2},
    {"Squeeze", squeeze, .settings = 2},
    {"Tile", tile, .settings = 2},
    {"Transpose", .run = transpose},
    {"Trilu", triangle, .settings = 2},
    {"Unsqueeze", unsqueeze, .settings = 2},
    {.name = NULL},
};
