/* Lowerings of reductions, of the ops that work along one axis, and of cross-entropy. */
#include "onnx/export/table.h"
#include "ops/nn/loss.h"
#include "ops/reduce/reduce.h"

static skf_onnx_value reduce_by(skf_onnx_graph *g, const char *type, skf_onnx_value x)
{
    const skf__reduce_attrs *attrs = g->call->attrs;
    return skf__emit_reduce(g, type, x, attrs->reduced & skf__all_axes(skf__operand_shape(g, 0)->rank), attrs->keepdim);
}

/* Input 0 in a dtype that runtimes can order and add. */
static skf_onnx_value numbers(skf_onnx_graph *g, skf_dtype dtype)
{
    return skf__operand_as(g, 0, skf__dtype_size(dtype) == 1 ? SKF_I32 : dtype);
}

static skf_onnx_value reduction(skf_onnx_graph *g)
{
    return reduce_by(g, g->row_type, numbers(g, skf__dtype_of_result(g)));
}

static skf_onnx_value sum_squares(skf_onnx_graph *g)
{
    const skf_onnx_value x = skf__operand(g, 0);
    const skf__reduce_attrs *attrs = g->call->attrs;
    const skf_onnx_value quotient = WITH_NUMBER("Div", reduce_by(g, "ReduceSum", NODE("Mul", x, x)), attrs->divisor);
    return attrs->root ? NODE("Sqrt", quotient) : quotient;
}

static skf_onnx_value any_of(skf_onnx_graph *g, skf_onnx_value truths)
{
    return TEST_NUMBER("Greater", reduce_by(g, "ReduceSum", skf__emit_cast(g, truths, SKF_F32)), 0);
}

static skf_onnx_value any(skf_onnx_graph *g)
{
    return any_of(g, skf__operand_as(g, 0, SKF_BOOL));
}

static skf_onnx_value all(skf_onnx_graph *g)
{
    return NODE("Not", any_of(g, NODE("Not", skf__operand_as(g, 0, SKF_BOOL))));
}

/* Input 0 for an op along an axis, which a tensor of rank 0 has to be given. */
static skf_onnx_value lines(skf_onnx_graph *g, skf_dtype dtype)
{
    const skf_onnx_value x = numbers(g, dtype);
    return skf__operand_shape(g, 0)->rank > 0 ? x : skf__emit_axis(g, "Unsqueeze", x, 0);
}

static skf_onnx_value in_rank(skf_onnx_graph *g, skf_onnx_value y)
{
    return skf__operand_shape(g, 0)->rank > 0 ? y : skf__emit_axis(g, "Squeeze", y, 0);
}

static skf_onnx_value position(skf_onnx_graph *g)
{
    const skf__axis_set reduced = ((const skf__reduce_attrs *)g->call->attrs)->reduced;
    const skf_onnx_value found = NODE(g->row_type, lines(g, g->call->inputs[0]->dtype));
    return skf__typed(g, WITH_INT(WITH_INT(found, "axis", reduced ? __builtin_ctz(reduced) : 0), "keepdims", 0),
                      SKF_I64);
}

static skf_onnx_value softmax(skf_onnx_graph *g)
{
    const int32_t rank = (int32_t)skf__max(skf__result_shape(g)->rank, 1);
    return in_rank(g, skf__emit_softmax(g, g->row_type, lines(g, skf__dtype_of_result(g)), rank,
                                        ((const skf__axis_attrs *)g->call->attrs)->axis));
}

static skf_onnx_value cumsum(skf_onnx_graph *g)
{
    const skf__axis_attrs *attrs = g->call->attrs;
    const skf_onnx_value sums =
        NODE("CumSum", lines(g, skf__dtype_of_result(g)), skf__emit_full(g, SKF__NO_AXES, SKF_I64, attrs->axis));
    return in_rank(g, WITH_INT(sums, "reverse", attrs->reverse));
}

static skf_onnx_value topk(skf_onnx_graph *g)
{
    const skf__topk_attrs *attrs = g->call->attrs;
    const skf_onnx_value inputs[] = {lines(g, skf__dtype_of_result(g)), skf__emit_integers(g, &attrs->k, 1)};
    const skf_onnx_value top =
        WITH_INT(WITH_INT(skf__emit(g, "TopK", inputs, 2, 2), "axis", attrs->axis), "largest", !attrs->smallest);
    g->results[1] = top ? in_rank(g, skf__typed(g, top + 1, SKF_I64)) : 0;
    return in_rank(g, top);
}

/* Everything keeps the class axis, with length 1, until the end. */
skf_onnx_value skf__emit_cross_entropy(skf_onnx_graph *g, skf_onnx_value logits, const skf_dims *shape,
                                       skf_onnx_value labels, skf_onnx_value table, const skf__loss_attrs *attrs)
{
    const int32_t axis = attrs->class_axis;
    const skf_onnx_value logs = skf__emit_softmax(g, "LogSoftmax", logits, shape->rank, axis);
    labels = skf__emit_axis(g, "Unsqueeze", labels, axis);
    const skf_onnx_value ignored = TEST_NUMBER("Equal", labels, SKF_IGNORE);
    const skf_onnx_value classes = skf__emit_masked(g, labels, ignored, 0);
    const skf_onnx_value weights = table ? skf__emit_gather(g, table, 0, classes) : skf__emit_number(g, logs, 1);
    skf_onnx_value terms = NODE("Mul", WITH_INT(NODE("GatherElements", logs, classes), "axis", axis), weights);
    if (attrs->smoothing > 0) {
        const skf_dims across = skf__along(shape->dim[axis], axis, shape->rank);
        const skf_onnx_value weighted = table ? NODE("Mul", logs, skf__emit_reshape(g, table, across)) : logs;
        const skf_onnx_value mean = skf__emit_reduce(g, "ReduceMean", weighted, 1U << axis, true);
        terms =
            NODE("Add", WITH_NUMBER("Mul", terms, 1 - attrs->smoothing), WITH_NUMBER("Mul", mean, attrs->smoothing));
    }
    const skf_onnx_value losses = skf__emit_masked(g, NODE("Neg", terms), ignored, 0);
    if (attrs->reduction == SKF_REDUCE_NONE)
        return skf__emit_axis(g, "Squeeze", losses, axis);
    const skf__axis_set everywhere = skf__all_axes(shape->rank);
    const skf_onnx_value total = skf__emit_reduce(g, "ReduceSum", losses, everywhere, false);
    if (attrs->reduction == SKF_REDUCE_SUM)
        return total;
    const skf_onnx_value mass =
        skf__emit_reduce(g, "ReduceSum", skf__emit_masked(g, weights, ignored, 0), everywhere, false);
    return NODE("Div", total, skf__emit_masked(g, mass, TEST_NUMBER("Equal", mass, 0), 1));
}

static skf_onnx_value cross_entropy(skf_onnx_graph *g)
{
    const skf_dtype dtype = skf__dtype_of_result(g);
    const skf_onnx_value logits = skf__operand_as(g, 0, dtype), labels = skf__operand_as(g, 1, SKF_I64);
    return skf__emit_cross_entropy(g, logits, skf__operand_shape(g, 0), labels, skf__operand_as(g, 2, dtype),
                                   g->call->attrs);
}

/* clang-format off */
const skf__lowering skf__lower_reductions[] = {
    {"sum", reduction, "ReduceSum"}, {"mean", reduction, "ReduceMean"}, {"prod", reduction, "ReduceProd"},
    {"max", reduction, "ReduceMax"}, {"amax", reduction, "ReduceMax"},
    {"min", reduction, "ReduceMin"}, {"amin", reduction, "ReduceMin"},
    {"sum_squares", sum_squares, NULL}, {"any", any, NULL}, {"all", all, NULL},
    {"argmax", position, "ArgMax"}, {"argmin", position, "ArgMin"},
    {"softmax", softmax, "Softmax"}, {"log_softmax", softmax, "LogSoftmax"},
    {"cumsum", cumsum, NULL}, {"topk", topk, NULL}, {"sort", topk, NULL}, {"cross_entropy", cross_entropy, NULL},
    {"ctc_loss", NULL, "ONNX has no such loss"},
    {0},
};
/* clang-format on */
