/* Lowerings of the ops on compressed weights, which stay compressed in the file and are widened by its nodes. */
#include "device/kernels/weight.h"
#include "onnx/export/table.h"
#include "ops/nn/head_loss.h"
#include "ops/nn/loss.h"

static skf_onnx_value nf4_levels(skf_onnx_graph *g, skf_onnx_value bytes, skf_dtype dtype)
{
    static const float levels[] = {SKF__NF4_LEVELS};
    void *data;
    const skf_onnx_value table = skf__emit_array(g, SKF_DIMS(SKF__NF4_LEVEL_COUNT), dtype, &data);
    for (int64_t i = 0; data && i < SKF__NF4_LEVEL_COUNT; i++)
        skf__store_double(data, g->values[table].dtype, i, levels[i]);
    const skf_onnx_value low = WITH_NUMBER("Mod", bytes, SKF__NF4_LEVEL_COUNT),
                         high = WITH_NUMBER("Div", bytes, SKF__NF4_LEVEL_COUNT);
    return skf__emit_gather(g, table, 0, WITH_INT(NODE("Concat", low, high), "axis", 1));
}

/* The values of the operand `codes`, whose scales may be absent. */
static skf_onnx_value widened(skf_onnx_graph *g, int32_t codes, int32_t scales, skf_dtype dtype)
{
    if (!skf__operand(g, scales))
        return skf__operand_as(g, codes, dtype);
    const bool is_nf4 = g->call->inputs[codes]->dtype == SKF_U8;
    const skf_onnx_value groups = skf__emit_reshape(g, skf__operand_as(g, codes, is_nf4 ? SKF_I32 : dtype),
                                                    SKF_DIMS(-1, SKF__WEIGHT_GROUP >> is_nf4));
    const skf_onnx_value factors = skf__emit_reshape(g, skf__operand_as(g, scales, dtype), SKF_DIMS(-1, 1));
    skf_dims shape = *skf__operand_shape(g, scales);
    shape.dim[shape.rank - 1] *= SKF__WEIGHT_GROUP;
    return skf__emit_reshape(g, NODE("Mul", is_nf4 ? nf4_levels(g, groups, dtype) : groups, factors), shape);
}

static skf_onnx_value decompress(skf_onnx_graph *g)
{
    return widened(g, 0, 1, skf__dtype_of_result(g));
}

/* The product has the first four inputs of the head. */
static skf_onnx_value product(skf_onnx_graph *g)
{
    const skf_dtype dtype = skf__dtype_of_result(g);
    const skf_onnx_value x = skf__operand_as(g, SKF__HEAD_X, dtype), bias = skf__operand_as(g, SKF__HEAD_BIAS, dtype);
    const skf_onnx_value y =
        NODE("MatMul", x, skf__emit_swap(g, widened(g, SKF__HEAD_WEIGHT, SKF__HEAD_SCALES, dtype), 2, 0, 1));
    return bias ? NODE("Add", y, bias) : y;
}

static skf_onnx_value head_loss(skf_onnx_graph *g)
{
    const skf__head_attrs *attrs = g->call->attrs;
    skf_dims shape = *skf__operand_shape(g, SKF__HEAD_X);
    shape.dim[shape.rank - 1] = skf__operand_shape(g, SKF__HEAD_WEIGHT)->dim[0];
    const skf__loss_attrs loss = {.reduction = attrs->sums ? SKF_REDUCE_SUM : SKF_REDUCE_NONE,
                                  .smoothing = attrs->smoothing,
                                  .class_axis = shape.rank - 1};
    const skf_onnx_value logits = product(g);
    return skf__emit_cross_entropy(g, logits, &shape, skf__operand_as(g, SKF__HEAD_LABELS, SKF_I64), 0, &loss);
}

const skf__lowering skf__lower_weights[] = {
    {"compressed_linear", product, NULL},
    {"decompress", decompress, NULL},
    {"linear_cross_entropy", head_loss, NULL},
    {0},
};
