/* The vocabulary of lowerings. */
#include "onnx/export/emit.h"

#include "onnx/dtype.h"

skf_onnx_value skf__traced_value(const skf_onnx_graph *g, const skf__tensor *t)
{
    const skf_onnx_value value = t->trace & ((1U << SKF__VALUE_BITS) - 1);
    return t->trace >> SKF__VALUE_BITS == g->serial && value < g->value_count ? value : 0;
}

skf_onnx_value skf__operand(skf_onnx_graph *g, int32_t input)
{
    const skf__tensor *t = input < g->call->input_count ? g->call->inputs[input] : NULL;
    if (!t)
        return 0;
    const skf_onnx_value value = skf__traced_value(g, t);
    return value ? value : skf__capture(g, t);
}

skf_onnx_value skf__operand_as(skf_onnx_graph *g, int32_t input, skf_dtype dtype)
{
    const skf__tensor *t = input < g->call->input_count ? g->call->inputs[input] : NULL;
    if (t && t->is_scalar && t->is_integer && dtype == SKF_I64) {
        void *data;
        const skf_onnx_value value = skf__emit_array(g, SKF__NO_AXES, dtype, &data);
        if (data)
            *(int64_t *)data = t->integer;
        return value;
    }
    if (t && t->is_scalar)
        return skf__emit_full(g, SKF__NO_AXES, dtype, t->scalar);
    return skf__emit_cast(g, skf__operand(g, input), dtype);
}

skf_onnx_value skf__refuse(skf_onnx_graph *g, const char *reason)
{
    /* It reads the op's inputs, so that refusals before it are reported too. */
    const size_t count = (size_t)g->call->input_count;
    skf_onnx_value *inputs = skf__graph_allocate(g, NULL, count, sizeof *inputs);
    for (size_t i = 0; inputs && i < count; i++)
        inputs[i] = g->call->inputs[i] ? skf__traced_value(g, g->call->inputs[i]) : 0;
    const skf_onnx_value value = inputs ? skf__typed(g, skf__emit(g, NULL, inputs, count, 1), SKF_DEFAULT_DTYPE) : 0;
    if (value && reason)
        g->values[value].producer->op = skf__graph_text(g, "%s (%s)", g->call->op->name, reason);
    return value;
}

skf_onnx_value skf__typed(skf_onnx_graph *g, skf_onnx_value value, skf_dtype dtype)
{
    if (value)
        g->values[value].dtype = skf__file_dtype(g, dtype);
    return value;
}

skf_onnx_value skf__emit_array(skf_onnx_graph *g, skf_dims shape, skf_dtype dtype, void **data)
{
    dtype = dtype ? skf__file_dtype(g, dtype) : SKF_F32;
    const skf_onnx_value value = skf__emit_constant(g, skf__empty(&shape, dtype, skf__cpu(), skf__row_major()));
    *data = skf__access(g->values[value].constant);
    return value;
}

skf_onnx_value skf__emit_full(skf_onnx_graph *g, skf_dims shape, skf_dtype dtype, double number)
{
    void *data;
    const skf_onnx_value value = skf__emit_array(g, shape, dtype, &data);
    for (int64_t i = 0; data && i < g->values[value].constant->numel; i++)
        skf__store_double(data, g->values[value].dtype, i, number);
    return value;
}

skf_onnx_value skf__emit_number(skf_onnx_graph *g, skf_onnx_value like, double number)
{
    return skf__emit_full(g, SKF__NO_AXES, g->values[like].dtype, number);
}

skf_onnx_value skf__emit_integers(skf_onnx_graph *g, const int64_t *integers, int64_t count)
{
    void *data;
    const skf_onnx_value value = skf__emit_array(g, SKF_DIMS(count), SKF_I64, &data);
    if (data)
        memcpy(data, integers, (size_t)count * sizeof *integers);
    return value;
}

skf_onnx_value skf__emit_positions(skf_onnx_graph *g, skf_dims shape)
{
    void *data;
    const skf_onnx_value value = skf__emit_array(g, shape, SKF_I64, &data);
    for (int64_t i = 0; data && i < g->values[value].constant->numel; i++)
        ((int64_t *)data)[i] = i;
    return value;
}

skf_dims skf__along(int64_t length, int32_t axis, int32_t rank)
{
    skf_dims shape = {.rank = rank > axis ? rank - axis : 0};
    for (int32_t i = 0; i < shape.rank; i++)
        shape.dim[i] = i == 0 ? length : 1;
    return shape;
}

skf_onnx_value skf__emit_with_number(skf_onnx_graph *g, const char *type, skf_onnx_value a, double number)
{
    return NODE(type, a, skf__emit_number(g, a, number));
}

skf_onnx_value skf__emit_cast(skf_onnx_graph *g, skf_onnx_value x, skf_dtype dtype)
{
    dtype = skf__file_dtype(g, dtype);
    if (!x || g->values[x].dtype == dtype)
        return x;
    return skf__typed(g, WITH_INT(NODE("Cast", x), "to", skf__onnx_type(dtype)), dtype);
}

skf_onnx_value skf__emit_where(skf_onnx_graph *g, skf_onnx_value condition, skf_onnx_value a, skf_onnx_value b)
{
    const skf_dtype dtype = g->values[a].dtype;
    return skf__typed(g, NODE("Where", condition, a, b), dtype);
}

skf_onnx_value skf__emit_masked(skf_onnx_graph *g, skf_onnx_value x, skf_onnx_value condition, double number)
{
    return skf__emit_where(g, condition, skf__emit_number(g, x, number), x);
}

skf_onnx_value skf__emit_reshape(skf_onnx_graph *g, skf_onnx_value x, skf_dims shape)
{
    /* To Reshape, a length of zero means "as it was". */
    if (skf__product(&shape, 0, shape.rank) == 0)
        return skf__emit_full(g, shape, g->values[x].dtype, 0);
    return NODE("Reshape", x, skf__emit_integers(g, shape.dim, shape.rank));
}

/* Merges with a Transpose before it, so that layers that take SKF_NHWC have none between them. */
skf_onnx_value skf__emit_permute(skf_onnx_graph *g, skf_onnx_value x, skf_dims axes)
{
    const skf__graph_node *before = skf__made_by(g, x, "Transpose");
    const skf_onnx_attribute *first = before ? skf__find_attribute(before, "perm") : NULL;
    const bool merges = first && first->kind == SKF_ONNX_INTS && first->count == (size_t)axes.rank &&
                        before->input_count == 1 && g->values[before->inputs[0]].dtype;
    bool moves = false;
    for (int32_t i = 0; i < axes.rank; i++) {
        axes.dim[i] = merges ? first->integers[axes.dim[i]] : axes.dim[i];
        moves |= axes.dim[i] != i;
    }
    x = merges ? before->inputs[0] : x;
    return moves ? WITH_INTS(NODE("Transpose", x), "perm", axes.dim, axes.rank) : x;
}

skf_onnx_value skf__emit_swap(skf_onnx_graph *g, skf_onnx_value x, int32_t rank, int32_t a, int32_t b)
{
    skf_dims axes = {.rank = rank};
    for (int32_t i = 0; i < rank; i++)
        axes.dim[i] = i == a ? b : i == b ? a : i;
    return skf__emit_permute(g, x, axes);
}

static skf_onnx_value with_axes(skf_onnx_graph *g, const char *type, skf_onnx_value x, const skf_dims *axes,
                                int32_t input_since)
{
    if (g->opset >= input_since)
        return NODE(type, x, skf__emit_integers(g, axes->dim, axes->rank));
    return WITH_INTS(NODE(type, x), "axes", axes->dim, axes->rank);
}

skf_onnx_value skf__emit_axis(skf_onnx_graph *g, const char *type, skf_onnx_value x, int64_t axis)
{
    return with_axes(g, type, x, &SKF_DIMS(axis), 13);
}

skf_onnx_value skf__emit_slice(skf_onnx_graph *g, skf_onnx_value x, int64_t axis, int64_t start, int64_t stop,
                               int64_t step)
{
    return NODE("Slice", x, skf__emit_integers(g, &start, 1), skf__emit_integers(g, &stop, 1),
                skf__emit_integers(g, &axis, 1), step == 1 ? 0 : skf__emit_integers(g, &step, 1));
}

skf_onnx_value skf__emit_gather(skf_onnx_graph *g, skf_onnx_value x, int32_t axis, skf_onnx_value index)
{
    return WITH_INT(NODE("Gather", x, index), "axis", axis);
}

skf_onnx_value skf__emit_pad(skf_onnx_graph *g, skf_onnx_value x, const skf_dims *before, const skf_dims *after,
                             const char *mode, double number)
{
    int64_t pads[2 * SKF_MAX_RANK];
    bool any = false;
    for (int32_t i = 0; i < before->rank; i++) {
        pads[i] = before->dim[i];
        pads[before->rank + i] = after->dim[i];
        any |= before->dim[i] || after->dim[i];
    }
    if (!any)
        return x;
    const skf_onnx_value filler = number == 0 ? 0 : skf__emit_number(g, x, number);
    return WITH_STRING(NODE("Pad", x, skf__emit_integers(g, pads, 2 * before->rank), filler), "mode", mode);
}

skf_onnx_value skf__emit_reduce(skf_onnx_graph *g, const char *type, skf_onnx_value x, skf__axis_set axes, bool keep)
{
    skf_dims list = {0};
    for (int32_t axis = 0; axis < 32 && list.rank < SKF_MAX_RANK; axis++)
        if (skf__has_axis(axes, axis))
            list.dim[list.rank++] = axis;
    if (list.rank == 0)
        return x;
    return WITH_INT(with_axes(g, type, x, &list, strcmp(type, "ReduceSum") == 0 ? 13 : 18), "keepdims", keep);
}

/* Before opset 13 it runs over all the axes from the given one on. */
skf_onnx_value skf__emit_softmax(skf_onnx_graph *g, const char *type, skf_onnx_value x, int32_t rank, int32_t axis)
{
    const int32_t place = g->opset < 13 ? rank - 1 : axis;
    if (place == axis)
        return WITH_INT(NODE(type, x), "axis", axis);
    x = WITH_INT(NODE(type, skf__emit_swap(g, x, rank, axis, place)), "axis", place);
    return skf__emit_swap(g, x, rank, axis, place);
}
