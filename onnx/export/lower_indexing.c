/* Lowerings of the scatters, of writes to views, and of the bitwise ops. */
#include "onnx/export/table.h"
#include "ops/index/indexed.h"
#include "ops/shape/view_history.h"

/* It has read its input, which an export allows only if that is always the same. */
static skf_onnx_value nonzero(skf_onnx_graph *g)
{
    return skf__capture(g, g->call->outputs[0]);
}

static skf_onnx_value scatter(skf_onnx_graph *g)
{
    const skf__indexed_attrs *attrs = g->call->attrs;
    const bool is_extreme = attrs->exchange == SKF__RAISE || attrs->exchange == SKF__LOWER;
    if (attrs->exchange != SKF__PUT && g->opset < (is_extreme ? 18 : 16))
        return skf__refuse(g, is_extreme ? "scatter_reduce needs opset 18 for this"
                                         : "scatter_reduce needs opset 16 for this");
    if (skf__result_shape(g)->rank == 0)
        return skf__refuse(g, "ONNX scatters only along an axis");
    const skf_onnx_value x = skf__operand_as(g, 0, skf__dtype_of_result(g)), index = skf__operand_as(g, 1, SKF_I64);
    skf_onnx_value source = skf__operand_as(g, 2, skf__dtype_of_result(g));
    if (skf__operand_shape(g, 2)->rank == 0)
        source = NODE("Expand", source, skf__typed(g, NODE("Shape", index), SKF_I64));
    const skf_onnx_value result = WITH_INT(NODE("ScatterElements", x, index, source), "axis", attrs->leading);
    if (attrs->exchange == SKF__PUT)
        return result;
    return WITH_STRING(result, "reduction", !is_extreme ? "mul" : attrs->exchange == SKF__RAISE ? "max" : "min");
}

/* The offset of each of a view's elements from its base's first. */
static skf_onnx_value offsets(skf_onnx_graph *g, const skf__view_geometry *view)
{
    skf_onnx_value sum = skf__emit_full(g, SKF__NO_AXES, SKF_I64, (double)view->offset);
    for (int32_t axis = 0; axis < view->shape.rank; axis++) {
        const skf_onnx_value steps = skf__emit_positions(g, skf__along(view->shape.dim[axis], axis, view->shape.rank));
        sum = NODE("Add", sum, WITH_NUMBER("Mul", steps, (double)view->strides[axis]));
    }
    return sum;
}

/* Both work on the vector of the base's elements as they lie in memory. */
static skf_onnx_value through_view(skf_onnx_graph *g)
{
    const skf__tensor *base = g->call->inputs[0];
    if (!skf__is_dense(base))
        return skf__refuse(g, "a write to a view of a tensor with gaps; clone the tensor first");
    const skf__order order = skf__order_of(base);
    skf_dims axes = {.rank = base->shape.rank}, inverse = axes, stored = axes;
    for (int32_t i = 0; i < axes.rank; i++) {
        axes.dim[i] = order.axis[i];
        inverse.dim[order.axis[i]] = i;
        stored.dim[i] = base->shape.dim[order.axis[i]];
    }
    const skf_onnx_value x = skf__emit_permute(g, skf__operand_as(g, 0, skf__dtype_of_result(g)), axes);
    const skf_onnx_value all = skf__emit_integers(g, (const int64_t[]){-1}, 1), memory = NODE("Reshape", x, all);
    const skf_onnx_value places = offsets(g, g->call->attrs);
    if (g->call->input_count == 1)
        return skf__emit_gather(g, memory, 0, places);
    const skf_onnx_value values = NODE("Reshape", skf__operand_as(g, 1, skf__dtype_of_result(g)), all);
    const skf_onnx_value written = NODE("ScatterElements", memory, NODE("Reshape", places, all), values);
    return skf__emit_permute(g, skf__emit_reshape(g, written, stored), inverse);
}

/* The row's type is that for integers, and ends with that for bools. */
static skf_onnx_value bitwise(skf_onnx_graph *g)
{
    const skf_dtype dtype = skf__dtype_of_result(g);
    if (dtype != SKF_BOOL && g->opset < 18)
        return skf__refuse(g, "integers need opset 18");
    const char *type = g->row_type + (dtype == SKF_BOOL ? strlen("Bitwise") : 0);
    const skf_onnx_value a = skf__operand_as(g, 0, dtype);
    return g->call->input_count == 1 ? NODE(type, a) : NODE(type, a, skf__operand_as(g, 1, dtype));
}

/* A runtime may take the number of bits modulo the width. */
static skf_onnx_value shift(skf_onnx_graph *g)
{
    if (skf__dtype_of_result(g) != SKF_U8 || !skf__targets(g, SKF_ONNX_STANDARD))
        return skf__refuse(g, "only the standard target shifts, and only u8");
    const skf_onnx_value moved = NODE("BitShift", skf__operand_as(g, 0, SKF_U8), skf__operand_as(g, 1, SKF_U8));
    const skf_onnx_value bits = skf__operand_as(g, 1, SKF_I64);
    const skf_onnx_value too_far = NODE("Or", TEST_NUMBER("Less", bits, 0), TEST_NUMBER("Greater", bits, 7));
    return skf__emit_masked(g, WITH_STRING(moved, "direction", g->row_type), too_far, 0);
}

/* clang-format off */
const skf__lowering skf__lower_indexing[] = {
    {"nonzero", nonzero, NULL},
    {"scatter", scatter, NULL}, {"scatter_prod", scatter, NULL}, {"scatter_extreme", scatter, NULL},
    {"view_read", through_view, NULL}, {"view_write", through_view, NULL},
    {"bitwise_and", bitwise, "BitwiseAnd"}, {"bitwise_or", bitwise, "BitwiseOr"}, {"bitwise_xor", bitwise, "BitwiseXor"},
    {"bitwise_not", bitwise, "BitwiseNot"},
    {"bitwise_left_shift", shift, "LEFT"}, {"bitwise_right_shift", shift, "RIGHT"},
    {0},
};
/* clang-format on */
