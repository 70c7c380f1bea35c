/* Lowerings of the norms. */
#include "onnx/export/table.h"
#include "ops/nn/norm.h"

static const skf__norm_attrs *attrs_of(const skf_onnx_graph *g)
{
    return g->call->attrs;
}

static skf_onnx_value operand(skf_onnx_graph *g, int32_t input)
{
    return skf__operand_as(g, input, skf__dtype_of_result(g));
}

/* The weight or the bias, or a constant in its place that changes nothing. */
static skf_onnx_value parameter(skf_onnx_graph *g, int32_t input, skf_dims shape)
{
    if (g->call->inputs[input])
        return operand(g, input);
    return skf__emit_full(g, shape, skf__dtype_of_result(g), input == SKF__NORM_WEIGHT);
}

static skf_onnx_value per_channel(skf_onnx_graph *g, int32_t input)
{
    return parameter(g, input, SKF_DIMS(skf__result_shape(g)->dim[1]));
}

static skf_onnx_value channel_node(skf_onnx_graph *g, const char *type)
{
    return WITH_FLOAT(NODE(type, operand(g, SKF__NORM_X), per_channel(g, SKF__NORM_WEIGHT),
                           per_channel(g, SKF__NORM_BIAS), attrs_of(g)->fixed ? operand(g, SKF__NORM_RUNNING_MEAN) : 0,
                           attrs_of(g)->fixed ? operand(g, SKF__NORM_RUNNING_VAR) : 0),
                      "epsilon", attrs_of(g)->eps);
}

/* Applies whichever of the weight and the bias there are, along the channels or along the last axes. */
static skf_onnx_value affine(skf_onnx_graph *g, skf_onnx_value x, bool channels)
{
    const skf_dims *shape = skf__result_shape(g);
    for (int32_t input = SKF__NORM_WEIGHT; input <= SKF__NORM_BIAS; input++) {
        skf_onnx_value term = operand(g, input);
        if (term && channels)
            term = skf__emit_reshape(g, term, skf__along(shape->dim[1], 1, shape->rank));
        x = term ? NODE(input == SKF__NORM_WEIGHT ? "Mul" : "Add", x, term) : x;
    }
    return x;
}

/* In f32 at least, since squares overflow f16. */
static skf_onnx_value normalized(skf_onnx_graph *g, skf__axis_set axes)
{
    skf_onnx_value x = skf__operand_as(g, SKF__NORM_X, skf__compute_dtype(skf__dtype_of_result(g)));
    if (!attrs_of(g)->rms)
        x = NODE("Sub", x, skf__emit_reduce(g, "ReduceMean", x, axes, true));
    const skf_onnx_value variance = skf__emit_reduce(g, "ReduceMean", NODE("Mul", x, x), axes, true);
    x = NODE("Div", x, NODE("Sqrt", WITH_NUMBER("Add", variance, attrs_of(g)->eps)));
    return skf__emit_cast(g, x, skf__dtype_of_result(g));
}

static skf_onnx_value batch_or_instance_norm(skf_onnx_graph *g)
{
    if (attrs_of(g)->fixed)
        return channel_node(g, "BatchNormalization");
    if (attrs_of(g)->per_sample)
        return channel_node(g, "InstanceNormalization");
    return affine(g, normalized(g, skf__all_axes(skf__result_shape(g)->rank) & ~2U), true);
}

/* GroupNormalization takes a scale for each channel from opset 21 on. In opset 18 it takes one for each group. */
static skf_onnx_value group_norm(skf_onnx_graph *g)
{
    const int64_t groups = attrs_of(g)->groups;
    const skf_dims *shape = skf__result_shape(g);
    if (g->opset >= 21 && shape->rank > 2)
        return WITH_INT(channel_node(g, "GroupNormalization"), "num_groups", groups);
    const skf_dims grouped = SKF_DIMS(shape->dim[0], groups, skf__product(shape, 1, shape->rank) / skf__max(groups, 1));
    const skf_dtype dtype = skf__dtype_of_result(g);
    const skf_onnx_value x =
        NODE("InstanceNormalization", skf__emit_reshape(g, operand(g, SKF__NORM_X), grouped),
             skf__emit_full(g, SKF_DIMS(groups), dtype, 1), skf__emit_full(g, SKF_DIMS(groups), dtype, 0));
    return affine(g, skf__emit_reshape(g, WITH_FLOAT(x, "epsilon", attrs_of(g)->eps), *shape), true);
}

static skf_onnx_value rms_norm(skf_onnx_graph *g)
{
    return affine(g, normalized(g, skf__all_axes(skf__result_shape(g)->rank) & ~skf__all_axes(attrs_of(g)->axis)),
                  false);
}

static skf_onnx_value layer_norm(skf_onnx_graph *g)
{
    const int32_t axis = attrs_of(g)->axis;
    const skf_dims tail = skf__reduced_shape(skf__result_shape(g), 0, skf__all_axes(axis));
    const skf_onnx_value y = NODE("LayerNormalization", operand(g, SKF__NORM_X), parameter(g, SKF__NORM_WEIGHT, tail),
                                  operand(g, SKF__NORM_BIAS));
    return WITH_FLOAT(WITH_INT(y, "axis", axis), "epsilon", attrs_of(g)->eps);
}

/* Graphcore's op also gives the mean and the inverse deviation. */
static skf_onnx_value graphcore_norm(skf_onnx_graph *g, const skf_onnx_value inputs[3], int64_t groups)
{
    const skf_onnx_value y = skf__emit(g, "GroupNormalization", inputs, 3, 3);
    if (y) {
        g->values[y].producer->domain = "ai.graphcore";
        g->values[y].producer->domain_version = 1;
    }
    return WITH_FLOAT(WITH_INT(y, "num_groups", groups), "epsilon", attrs_of(g)->eps);
}

skf_onnx_value skf__lower_group_norm_for_ipu(skf_onnx_graph *g)
{
    const skf_onnx_value inputs[] = {operand(g, SKF__NORM_X), per_channel(g, SKF__NORM_WEIGHT),
                                     per_channel(g, SKF__NORM_BIAS)};
    return graphcore_norm(g, inputs, attrs_of(g)->groups);
}

skf_onnx_value skf__lower_layer_norm_for_ipu(skf_onnx_graph *g)
{
    const skf_dims *shape = skf__result_shape(g);
    const int32_t axis = attrs_of(g)->axis;
    const skf_dims row = SKF_DIMS(skf__product(shape, axis, shape->rank));
    skf_onnx_value inputs[] = {
        skf__emit_reshape(g, operand(g, SKF__NORM_X), SKF_DIMS(skf__product(shape, 0, axis), row.dim[0])),
        parameter(g, SKF__NORM_WEIGHT, row), parameter(g, SKF__NORM_BIAS, row)};
    for (int32_t i = SKF__NORM_WEIGHT; i <= SKF__NORM_BIAS && axis < shape->rank - 1; i++)
        inputs[i] = skf__emit_reshape(g, inputs[i], row);
    return skf__emit_reshape(g, graphcore_norm(g, inputs, 1), *shape);
}

const skf__lowering skf__lower_norms[] = {
    {"batch_norm", batch_or_instance_norm, NULL},
    {"instance_norm", batch_or_instance_norm, NULL},
    {"group_norm", group_norm, NULL},
    {"layer_norm", layer_norm, NULL},
    {"rms_norm", rms_norm, NULL},
    {0},
};
