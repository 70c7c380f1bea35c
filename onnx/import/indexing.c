/* ONNX's operators that pick elements by position: slices, gathers, scatters and pads. */
#include "onnx/import/node.h"

static skf_tensor slice(const skf__onnx_node *node)
{
    const skf__onnx_list starts = skf__onnx_ints(node, "starts", 1), ends = skf__onnx_ints(node, "ends", 2),
                         steps = skf__onnx_ints(node, NULL, 4);
    const skf_dims axes = skf__onnx_axes_or_first(node, 3, starts.count), shape = skf_shape(X);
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

static skf_tensor from_the_start(skf_tensor index, int64_t size)
{
    return skf_where(skf_lt(index, skf_scalar(0)), skf_add(index, skf_scalar(size)), index);
}

/* Input 1 with negative positions counted from the end of an axis. */
static skf_tensor positions(const skf__onnx_node *node, int32_t *axis)
{
    *axis = skf__onnx_axis(node, skf__onnx_int(node, "axis", 0), skf_shape(X).rank);
    return from_the_start(skf_to(INPUT(1), .dtype = SKF_I64), skf_size(X, *axis));
}

static skf_tensor gather(const skf__onnx_node *node)
{
    /* Shape arithmetic picks one stored position at a time. */
    if (skf_shape(INPUT(1)).rank == 0 && skf__onnx_is_constant(node, 1) && !skf__is_float(skf_dtype_of(INPUT(1))))
        return skf_select(X, skf__onnx_axis(node, skf__onnx_int(node, "axis", 0), skf_shape(X).rank),
                          skf__onnx_ints(node, NULL, 1).at[0]);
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

static skf_tensor scatter(const skf__onnx_node *node, skf_tensor x, int axis, skf_tensor index, skf_tensor updates)
{
    static const skf_scatter_reduction reductions[] = {SKF_SCATTER_SUM, SKF_SCATTER_PROD, SKF_SCATTER_AMAX,
                                                       SKF_SCATTER_AMIN, SKF_SCATTER_MEAN};
    const int choice = SKF__ONNX_CHOICE(node, "reduction", "none", "add", "mul", "max", "min", "mean");
    /* Under autocast the two may differ. */
    updates = skf_to(updates, .dtype = skf_dtype_of(x));
    return choice == 0 ? skf_scatter(x, axis, index, updates)
                       : skf_scatter_reduce(x, axis, index, updates, reductions[choice - 1]);
}

static skf_tensor scatter_elements(const skf__onnx_node *node)
{
    int32_t axis;
    const skf_tensor index = positions(node, &axis);
    return scatter(node, X, axis, index, INPUT(2));
}

/* Input 1 holds a tuple of positions along its last axis, after `batch` axes that it shares with X. Gives each tuple as
 * a row of X, seen as a matrix that starts its columns at axis `*first_column`. */
static skf_tensor rows_of_tuples(const skf__onnx_node *node, int64_t batch, int32_t *first_column)
{
    const skf_tensor tuples = skf_to(INPUT(1), .dtype = SKF_I64);
    const skf_dims data = skf_shape(X), listed = skf_shape(tuples);
    const int64_t width = listed.rank > 0 ? listed.dim[listed.rank - 1] : 0;
    if (batch < 0 || batch >= listed.rank || width > data.rank - batch ||
        memcmp(data.dim, listed.dim, (size_t)batch * sizeof *data.dim) != 0)
        return skf__onnx_refuse(node, SKF_ESHAPE, "indices %s do not fit data %s", SKF__DIMS_TEXT(&listed),
                                SKF__DIMS_TEXT(&data));
    *first_column = (int32_t)(batch + width);
    const int64_t batches = skf__product(&data, 0, (int32_t)batch);
    const skf_dims grouped = SKF_DIMS(batches, skf__product(&listed, (int32_t)batch, listed.rank - 1));
    skf_tensor row = skf_unsqueeze(skf__onnx_count(batches, SKF_I64, tuples), 1);
    for (int64_t i = 0; i < width; i++) {
        const int64_t size = data.dim[batch + i];
        const skf_tensor at = skf_flatten(from_the_start(skf_select(tuples, -1, i), size), 0, -1);
        /* Looking a position up refuses one that would spill into the next row. */
        const skf_tensor checked = skf_index_select(skf__onnx_count(size, SKF_I64, tuples), 0, at);
        row = skf_add(skf_mul(row, skf_scalar(size)), skf_reshape(checked, grouped));
    }
    return skf_flatten(skf_expand(row, grouped), 0, -1);
}

static skf_tensor as_matrix(const skf__onnx_node *node, int32_t first_column)
{
    const skf_dims data = skf_shape(X);
    return skf_reshape(X, SKF_DIMS(skf__product(&data, 0, first_column), skf__product(&data, first_column, data.rank)));
}

static skf_tensor gather_tuples(const skf__onnx_node *node)
{
    int32_t first_column = 0;
    const skf_tensor rows = rows_of_tuples(node, skf__onnx_int(node, "batch_dims", 0), &first_column);
    const skf_dims data = skf_shape(X), listed = skf_shape(INPUT(1));
    skf__onnx_list list = {.count = 0};
    for (int32_t i = 0; i + 1 < listed.rank; i++)
        list.at[list.count++] = listed.dim[i];
    for (int32_t i = first_column; i < data.rank; i++)
        list.at[list.count++] = data.dim[i];
    return skf_reshape(skf_index_select(as_matrix(node, first_column), 0, rows), skf__onnx_dims(node, &list));
}

static skf_tensor scatter_tuples(const skf__onnx_node *node)
{
    int32_t first_column = 0;
    const skf_tensor rows = rows_of_tuples(node, 0, &first_column), matrix = as_matrix(node, first_column);
    const skf_dims listed = SKF_DIMS(skf_numel(rows), skf_size(matrix, 1));
    const skf_tensor index = skf_expand(skf_unsqueeze(rows, 1), listed);
    return skf_reshape(scatter(node, matrix, 0, index, skf_reshape(INPUT(2), listed)), skf_shape(X));
}

static skf_tensor nonzero(const skf__onnx_node *node)
{
    return skf_transpose(skf_nonzero(X), 0, 1);
}

/* The condition may be shorter than the axis. */
static skf_tensor compress(const skf__onnx_node *node)
{
    const skf_tensor x = skf__onnx_attribute(node->proto, "axis") ? X : skf_flatten(X, 0, -1);
    const int32_t axis = skf__onnx_axis(node, skf__onnx_int(node, "axis", 0), skf_shape(x).rank);
    if (skf_shape(INPUT(1)).rank != 1)
        return skf__onnx_refuse(node, SKF_ESHAPE, "its condition must be a vector");
    return skf_index_select(x, axis, skf_squeeze(skf_nonzero(INPUT(1)), 1));
}

static skf_tensor one_hot(const skf__onnx_node *node)
{
    const int32_t rank = skf_shape(X).rank + 1, axis = skf__onnx_axis(node, skf__onnx_int(node, "axis", -1), rank);
    const double depth = skf_item(INPUT(1));
    if (!(depth >= 1 && depth < 0x1p53) || skf_numel(INPUT(2)) != 2)
        return skf__onnx_refuse(node, SKF_EINVAL, "it needs a depth of at least 1, and two values");
    const skf_tensor labels = skf_unsqueeze(from_the_start(skf_to(X, .dtype = SKF_I64), (int64_t)depth), axis);
    const skf_tensor classes = skf__onnx_along(skf__onnx_count((int64_t)depth, SKF_I64, X), axis, rank);
    return skf_where(skf_eq(labels, classes), skf_select(INPUT(2), 0, 1), skf_select(INPUT(2), 0, 0));
}

enum { CONSTANT, REFLECT, EDGE, WRAP };

/* By positions, since ONNX's borders may be longer than the axis. */
static skf_tensor extend(skf_tensor x, int axis, int64_t before, int64_t after, int mode)
{
    const int64_t size = skf_size(x, axis);
    skf_tensor at =
        skf_arange(-(double)before, (double)size + (double)after, 1, .dtype = SKF_I64, .device = skf_device_of(x));
    if (mode == WRAP) {
        at = skf_remainder(at, skf_scalar(size));
    } else if (mode == REFLECT && size > 1) {
        const skf_tensor last = skf_scalar(size - 1);
        at = skf_abs(skf_sub(skf_remainder(skf_add(at, last), skf_scalar(2 * (size - 1))), last));
    }
    return skf_index_select(x, axis, skf_clamp(at, 0, (double)size - 1));
}

static skf_tensor pad(const skf__onnx_node *node)
{
    const int32_t rank = skf_shape(X).rank;
    const skf__onnx_list pads = skf__onnx_ints(node, "pads", 1);
    const skf_dims axes = skf__onnx_axes_or_first(node, 3, rank);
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

const skf__onnx_operator skf__onnx_indexing[] = {
    {"Compress", .run = compress},
    {"Gather", .run = gather},
    {"GatherElements", .run = gather_elements},
    {"GatherND", .run = gather_tuples},
    {"NonZero", nonzero, .statistics = 1},
    {"OneHot", one_hot, .settings = 2, .statistics = 5},
    {"Pad", pad, .settings = 14},
    {"ScatterElements", .run = scatter_elements},
    {"ScatterND", .run = scatter_tuples},
    {"Slice", slice, .settings = 30},
    {.name = NULL},
};
