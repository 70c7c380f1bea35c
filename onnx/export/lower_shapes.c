/* Lowerings of the ops that move elements about: views, joins, pads and indexing. */
#include "onnx/export/table.h"
#include "ops/index/index.h"
#include "ops/shape/shape.h"
#include "ops/shape/view.h"

static skf_onnx_value source(skf_onnx_graph *g)
{
    return skf__operand_as(g, 0, skf__dtype_of_result(g));
}

static skf_onnx_value reshape(skf_onnx_graph *g)
{
    return skf__emit_reshape(g, source(g), *skf__result_shape(g));
}

static skf_onnx_value flatten(skf_onnx_graph *g)
{
    const skf__axes_attrs *axes = g->call->attrs;
    if (axes->first == 1 && skf__result_shape(g)->rank == 2)
        return WITH_INT(NODE("Flatten", source(g)), "axis", 1);
    return reshape(g);
}

static skf_onnx_value permute(skf_onnx_graph *g)
{
    return skf__emit_permute(g, source(g), *(const skf_dims *)g->call->attrs);
}

static skf_onnx_value change_rank(skf_onnx_graph *g)
{
    if (skf__operand_shape(g, 0)->rank == skf__result_shape(g)->rank)
        return source(g);
    return skf__emit_axis(g, g->row_type, source(g), ((const skf__axes_attrs *)g->call->attrs)->first);
}

static skf_onnx_value expand_to(skf_onnx_graph *g, skf_onnx_value x, const skf_dims *shape)
{
    return NODE("Expand", x, skf__emit_integers(g, shape->dim, shape->rank));
}

/* Axes that keep their length are asked for as 1, which holds at any batch size. */
static skf_onnx_value expand_input(skf_onnx_graph *g, int32_t input)
{
    const skf_dims *from = skf__operand_shape(g, input);
    skf_dims shape = *skf__result_shape(g);
    for (int32_t back = 1; back <= from->rank; back++)
        if (from->dim[from->rank - back] != 1)
            shape.dim[shape.rank - back] = 1;
    return expand_to(g, skf__operand_as(g, input, skf__dtype_of_result(g)), &shape);
}

static skf_onnx_value expand(skf_onnx_graph *g)
{
    return expand_input(g, 0);
}

static skf_onnx_value copy(skf_onnx_graph *g)
{
    return expand_input(g, 1);
}

static skf_onnx_value narrow(skf_onnx_graph *g)
{
    const skf__slice_attrs *cut = g->call->attrs;
    return skf__emit_slice(g, source(g), cut->axis, cut->start, cut->start + cut->length, 1);
}

static skf_onnx_value slice(skf_onnx_graph *g)
{
    const skf__slice_attrs *cut = g->call->attrs;
    return skf__emit_slice(g, source(g), cut->axis, cut->start, cut->stop, cut->step);
}

static skf_onnx_value select_one(skf_onnx_graph *g)
{
    const skf__slice_attrs *cut = g->call->attrs;
    const skf_onnx_value x = source(g);
    return skf__emit_gather(g, x, cut->axis, skf__emit_full(g, SKF__NO_AXES, SKF_I64, (double)cut->start));
}

static skf_onnx_value join(skf_onnx_graph *g, int32_t axis, bool new_axis)
{
    const size_t count = (size_t)g->call->input_count;
    skf_onnx_value *parts = skf__graph_allocate(g, NULL, count, sizeof *parts);
    for (size_t i = 0; parts && i < count; i++) {
        parts[i] = skf__operand_as(g, (int32_t)i, skf__dtype_of_result(g));
        parts[i] = new_axis ? skf__emit_axis(g, "Unsqueeze", parts[i], axis) : parts[i];
    }
    return parts ? WITH_INT(skf__emit(g, "Concat", parts, count, 1), "axis", axis) : 0;
}

static skf_onnx_value cat(skf_onnx_graph *g)
{
    return join(g, ((const skf__cat_attrs *)g->call->attrs)->axis, false);
}

static skf_onnx_value stack(skf_onnx_graph *g)
{
    return join(g, ((const skf__parts_attrs *)g->call->attrs)->axis, true);
}

static skf_onnx_value split(skf_onnx_graph *g)
{
    const int32_t axis = ((const skf__parts_attrs *)g->call->attrs)->axis, count = g->call->output_count;
    const bool unbinds = skf__result_shape(g)->rank < skf__operand_shape(g, 0)->rank;
    int64_t *lengths = skf__graph_allocate(g, NULL, (size_t)count, sizeof *lengths);
    if (!lengths)
        return 0;
    for (int32_t i = 0; i < count; i++)
        lengths[i] = unbinds ? 1 : g->call->outputs[i]->shape.dim[axis];
    const skf_onnx_value inputs[] = {source(g), g->opset >= 13 ? skf__emit_integers(g, lengths, count) : 0};
    skf_onnx_value first = WITH_INT(skf__emit(g, "Split", inputs, 2, (size_t)count), "axis", axis);
    first = g->opset >= 13 ? first : WITH_INTS(first, "split", lengths, count);
    for (int32_t i = 0; first && i < count; i++)
        g->results[i] = unbinds ? skf__emit_axis(g, "Squeeze", first + (uint32_t)i, axis) : first + (uint32_t)i;
    return g->results[0];
}

static skf_onnx_value tile(skf_onnx_graph *g)
{
    const skf_dims *repeats = &((const skf__tile_attrs *)g->call->attrs)->repeats;
    skf_onnx_value x = source(g);
    for (int32_t rank = skf__operand_shape(g, 0)->rank; rank < repeats->rank; rank++)
        x = skf__emit_axis(g, "Unsqueeze", x, 0);
    return repeats->rank > 0 ? NODE("Tile", x, skf__emit_integers(g, repeats->dim, repeats->rank)) : x;
}

static skf_onnx_value flip(skf_onnx_graph *g)
{
    skf_onnx_value x = source(g);
    for (int32_t axis = 0; axis < skf__result_shape(g)->rank; axis++)
        if (skf__has_axis(((const skf__flip_attrs *)g->call->attrs)->flipped, axis))
            x = skf__emit_slice(g, x, axis, -1, -INT64_MAX, -1);
    return x;
}

static skf_onnx_value triangle(skf_onnx_graph *g)
{
    if (g->opset < 14 || !skf__is_float(skf__dtype_of_result(g)))
        return 0;
    const double diagonal = (double)((const skf__triangle_attrs *)g->call->attrs)->diagonal;
    return WITH_INT(NODE("Trilu", source(g), skf__emit_full(g, SKF__NO_AXES, SKF_I64, diagonal)), "upper",
                    strcmp(g->call->op->name, "triu") == 0);
}

static skf_onnx_value wrap_around(skf_onnx_graph *g, skf_onnx_value x, const skf_dims *before, const skf_dims *after)
{
    for (int32_t axis = 0; axis < before->rank; axis++) {
        skf_onnx_value parts[3];
        size_t count = 0;
        if (before->dim[axis] > 0)
            parts[count++] = skf__emit_slice(g, x, axis, -before->dim[axis], INT64_MAX, 1);
        parts[count++] = x;
        if (after->dim[axis] > 0)
            parts[count++] = skf__emit_slice(g, x, axis, 0, after->dim[axis], 1);
        x = count > 1 ? WITH_INT(skf__emit(g, "Concat", parts, count, 1), "axis", axis) : x;
    }
    return x;
}

/* Pads first and crops afterwards, so that a border can repeat cells that are cropped. */
static skf_onnx_value pad(skf_onnx_graph *g)
{
    const skf__pad_attrs *attrs = g->call->attrs;
    skf_dims before = attrs->before, after = attrs->after;
    for (int32_t axis = 0; axis < before.rank; axis++) {
        before.dim[axis] = skf__max(before.dim[axis], 0);
        after.dim[axis] = skf__max(after.dim[axis], 0);
    }
    const char *mode = attrs->border == SKF_BORDER_CONSTANT  ? "constant"
                       : attrs->border == SKF_BORDER_REFLECT ? "reflect"
                                                             : "edge";
    skf_onnx_value x = skf__dtype_of_result(g) == SKF_BOOL ? skf__operand_as(g, 0, SKF_I32) : source(g);
    x = attrs->border == SKF_BORDER_CIRCULAR ? wrap_around(g, x, &before, &after)
                                             : skf__emit_pad(g, x, &before, &after, mode, attrs->value);
    for (int32_t axis = 0; axis < before.rank; axis++) {
        const int64_t start = before.dim[axis] - attrs->before.dim[axis], stop = attrs->after.dim[axis];
        if (start > 0 || stop < 0)
            x = skf__emit_slice(g, x, axis, start, stop < 0 ? stop : INT64_MAX, 1);
    }
    return x;
}

static int32_t indexed_axis(const skf_onnx_graph *g)
{
    return ((const skf__index_attrs *)g->call->attrs)->axis;
}

static skf_onnx_value indices(skf_onnx_graph *g)
{
    return skf__operand_as(g, 1, SKF_I64);
}

static skf_onnx_value gather(skf_onnx_graph *g)
{
    if (skf__result_shape(g)->rank == 0)
        return source(g);
    return WITH_INT(NODE("GatherElements", source(g), indices(g)), "axis", indexed_axis(g));
}

static skf_onnx_value embedding(skf_onnx_graph *g)
{
    const skf_onnx_value table = source(g);
    return skf__emit_gather(g, table, indexed_axis(g), indices(g));
}

static skf_onnx_value index_select(skf_onnx_graph *g)
{
    const skf_onnx_value picked = embedding(g);
    return skf__operand_shape(g, 1)->rank > 0 ? picked : skf__emit_axis(g, "Unsqueeze", picked, indexed_axis(g));
}

static skf_onnx_value scatter_add(skf_onnx_graph *g)
{
    if (g->opset < 16)
        return skf__refuse(g, "opset 11 cannot add as it scatters");
    const skf_dims *shape = skf__operand_shape(g, 2);
    const skf_onnx_value x = source(g);
    skf_onnx_value index = indices(g), addends = skf__operand_as(g, 2, skf__dtype_of_result(g));
    if (shape->rank == 0)
        return NODE("Add", x, addends);
    if (((const skf__index_attrs *)g->call->attrs)->per_element) {
        for (int32_t axis = 0; axis < shape->rank; axis++)
            if (axis == 0 || skf__operand_shape(g, 1)->dim[axis] < shape->dim[axis])
                addends = skf__emit_slice(g, addends, axis, 0, skf__operand_shape(g, 1)->dim[axis], 1);
    } else {
        const int32_t axis = indexed_axis(g);
        index = expand_to(g, skf__emit_reshape(g, index, skf__along(shape->dim[axis], axis, shape->rank)), shape);
    }
    const skf_onnx_value sum = WITH_INT(NODE("ScatterElements", x, index, addends), "axis", indexed_axis(g));
    return WITH_STRING(sum, "reduction", "add");
}

static skf_onnx_value one_hot(skf_onnx_graph *g)
{
    const skf_onnx_value labels =
        skf__emit_axis(g, "Unsqueeze", skf__operand_as(g, 0, SKF_I64), skf__operand_shape(g, 0)->rank);
    const int64_t classes = ((const skf__one_hot_attrs *)g->call->attrs)->classes;
    return TEST_NODE("Equal", labels, skf__emit_positions(g, SKF_DIMS(classes)));
}

/* clang-format off */
const skf__lowering skf__lower_shapes[] = {
    {"to", source, NULL}, {"clone", source, NULL}, {"contiguous", source, NULL}, {"reorder", source, NULL},
    {"copy", copy, NULL}, {"expand", expand, NULL}, {"reshape", reshape, NULL}, {"flatten", flatten, NULL},
    {"view", reshape, NULL},
    {"permute", permute, NULL}, {"transpose", permute, NULL},
    {"squeeze", change_rank, "Squeeze"}, {"unsqueeze", change_rank, "Unsqueeze"},
    {"narrow", narrow, NULL}, {"slice", slice, NULL}, {"select", select_one, NULL},
    {"cat", cat, NULL}, {"stack", stack, NULL}, {"split", split, NULL}, {"unbind", split, NULL},
    {"tile", tile, NULL}, {"flip", flip, NULL}, {"tril", triangle, NULL}, {"triu", triangle, NULL}, {"pad", pad, NULL},
    {"gather", gather, NULL}, {"index_select", index_select, NULL}, {"embedding", embedding, NULL},
    {"scatter_add", scatter_add, NULL}, {"index_add", scatter_add, NULL}, {"one_hot", one_hot, NULL},
    {0},
};
/* clang-format on */
