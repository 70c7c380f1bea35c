/* Lowerings of convolutions, matrix products, attention, and the quantization of their operands. */
#include "device/kernels/attention.h"
#include "onnx/export/table.h"
#include "onnx/export/window.h"
#include "ops/nn/attention.h"
#include "ops/nn/conv.h"
#include "quantize/fake_quantize.h"

#include <math.h>

static skf_onnx_value operand(skf_onnx_graph *g, int32_t input)
{
    const skf_dtype dtype = skf__dtype_of_result(g);
    return skf__operand_as(g, input, skf__dtype_size(dtype) == 1 ? SKF_I32 : dtype);
}

static skf_onnx_value conv(skf_onnx_graph *g)
{
    const skf__conv_attrs *attrs = g->call->attrs;
    const skf_onnx_value y = NODE("Conv", operand(g, 0), operand(g, 1), operand(g, 2));
    const bool auto_pad = attrs->same && skf__pads_itself(g, &attrs->window);
    return WITH_INT(skf__emit_window(g, y, &attrs->window, auto_pad), "group", attrs->groups);
}

/* Puts a dilation into the weight, as zeros between its taps. */
static skf_onnx_value spread_taps(skf_onnx_graph *g, skf_onnx_value weight, int32_t rank, int32_t place,
                                  skf__window_axis *axis)
{
    const int64_t extent = skf__window_extent(axis);
    void *data;
    const skf_onnx_value taps = skf__emit_array(g, SKF_DIMS(extent), SKF_I64, &data);
    for (int64_t i = 0; data && i < extent; i++)
        ((int64_t *)data)[i] = i % axis->dilation == 0 ? i / axis->dilation : axis->kernel;
    axis->kernel = extent;
    axis->dilation = 1;
    return skf__emit_gather(g, skf__emit_spare_cell(g, weight, rank, place, 0), place, taps);
}

/* Runtimes take an output padding below the stride only. Cells past that see nothing but the bias. */
static skf_onnx_value conv_transpose(skf_onnx_graph *g)
{
    const skf__conv_attrs *attrs = g->call->attrs;
    const skf_dims *shape = skf__result_shape(g);
    skf__window window = attrs->window;
    skf_onnx_value weight = operand(g, 1);
    int64_t output_padding[SKF__WINDOW_AXES];
    skf_dims appended = {.rank = shape->rank};
    bool appends = false;
    for (int32_t i = 0; i < window.rank; i++) {
        skf__window_axis *axis = skf__spatial_axis(&window, i);
        const int64_t overhang = skf__window_overhang(axis);
        if (axis->after < overhang || axis->after - overhang >= axis->stride)
            axis->after = skf__max(overhang, 0);
        output_padding[i] = skf__min(axis->after - overhang, axis->stride - 1);
        appended.dim[2 + i] = axis->after - overhang - output_padding[i];
        appends |= appended.dim[2 + i] > 0;
        if (axis->dilation > 1 && !skf__target_of(g)->dilated_transpose)
            weight = spread_taps(g, weight, shape->rank, 2 + i, axis);
    }
    const skf_onnx_value bias = operand(g, 2);
    skf_onnx_value y =
        skf__emit_window(g, NODE("ConvTranspose", operand(g, 0), weight, appends ? 0 : bias), &window, false);
    y = WITH_INT(WITH_INTS(y, "output_padding", output_padding, window.rank), "group", attrs->groups);
    y = skf__emit_pad(g, y, &(skf_dims){.rank = shape->rank}, &appended, "constant", 0);
    return appends && bias ? NODE("Add", y, skf__emit_reshape(g, bias, skf__along(shape->dim[1], 1, shape->rank))) : y;
}

static skf_onnx_value matmul(skf_onnx_graph *g)
{
    return NODE("MatMul", operand(g, 0), operand(g, 1));
}

static skf_onnx_value linear(skf_onnx_graph *g)
{
    const skf_onnx_value x = operand(g, 0), weight = operand(g, 1), bias = operand(g, 2);
    if (skf__operand_shape(g, 0)->rank == 2 && skf__is_float(skf__dtype_of_result(g)))
        return WITH_INT(NODE("Gemm", x, weight, bias), "transB", 1);
    const skf_onnx_value product = NODE("MatMul", x, skf__emit_swap(g, weight, 2, 0, 1));
    return bias ? NODE("Add", product, bias) : product;
}

/* Where the key comes after the query. */
static skf_onnx_value later_keys(skf_onnx_graph *g)
{
    const skf_dims *q = skf__operand_shape(g, 0), *k = skf__operand_shape(g, 1);
    return TEST_NODE("Less", skf__emit_positions(g, SKF_DIMS(q->dim[q->rank - 2], 1)),
                     skf__emit_positions(g, SKF_DIMS(k->dim[k->rank - 2])));
}

/* An added mask, less each row's skf__mask_level(). `later` is zero unless the attention is causal. */
static skf_onnx_value levelled_mask(skf_onnx_graph *g, skf_onnx_value later)
{
    const skf_onnx_value mask = skf__operand(g, 3);
    const int64_t rank = skf__max(skf__operand_shape(g, 3)->rank, later ? 2 : 0);
    const skf_onnx_value visible = later ? skf__emit_masked(g, mask, later, -INFINITY) : mask;
    const skf_onnx_value peak = skf__emit_reduce(g, "ReduceMax", visible, rank > 0 ? 1U << (rank - 1) : 0, true);
    const skf_onnx_value unneeded =
        TEST_NODE("Or", TEST_NUMBER("Less", NODE("Abs", peak), SKF__FAR_MASK), TEST_NUMBER("Equal", peak, -INFINITY));
    return skf__emit_cast(g, NODE("Sub", mask, skf__emit_masked(g, peak, unneeded, 0)), skf__dtype_of_result(g));
}

static skf_onnx_value attention(skf_onnx_graph *g)
{
    const skf__attention_attrs *attrs = g->call->attrs;
    if (attrs->dropout > 0)
        return skf__refuse(g, "with dropout");
    const skf_dims *q = skf__operand_shape(g, 0), *k = skf__operand_shape(g, 1);
    const skf__tensor *mask = g->call->inputs[3];
    const int32_t rank = (int32_t)skf__max(skf__max(q->rank, k->rank), mask ? mask->shape.rank : 0);
    const skf_onnx_value keys = skf__emit_swap(g, operand(g, 1), k->rank, k->rank - 2, k->rank - 1);
    skf_onnx_value scores = WITH_NUMBER("Mul", NODE("MatMul", operand(g, 0), keys), attrs->scale);
    const skf_onnx_value later = attrs->causal ? later_keys(g) : 0;
    if (mask && mask->dtype == SKF_BOOL)
        scores = skf__emit_masked(g, scores, NODE("Not", skf__operand(g, 3)), -INFINITY);
    else if (mask)
        scores = NODE("Add", scores, levelled_mask(g, later));
    if (later)
        scores = skf__emit_masked(g, scores, later, -INFINITY);
    skf_onnx_value weights = skf__emit_softmax(g, "Softmax", scores, rank, rank - 1);
    if (mask) { /* a query that sees no key gives zeros */
        const skf_onnx_value best = skf__emit_reduce(g, "ReduceMax", scores, 1U << (rank - 1), true);
        weights = skf__emit_masked(g, weights, TEST_NUMBER("Equal", best, -INFINITY), 0);
    }
    return NODE("MatMul", weights, operand(g, 2));
}

/* Whether x has just been quantized by this one scale. */
static bool is_quantized_by(const skf_onnx_graph *g, skf_onnx_value x, skf_onnx_value scale)
{
    const skf__graph_node *before = skf__made_by(g, x, "DequantizeLinear");
    if (!before || strcmp(before->op, g->call->op->name) != 0 || before->input_count != 3)
        return false;
    const skf_onnx_value both[] = {before->inputs[1], scale};
    double numbers[2];
    for (int i = 0; i < 2; i++) {
        const skf__tensor *known = g->values[both[i]].constant;
        SKF__OWNED skf__tensor *host = known && known->numel == 1 ? skf__constant_on_host(g, both[i]) : NULL;
        numbers[i] = host ? skf__load_double(skf__access(host), host->dtype, 0) : NAN;
    }
    return numbers[0] == numbers[1];
}

/* TensorRT needs the scale as an initializer, so one that was computed from weights is stored as it came out. */
static skf_onnx_value fake_quantize(skf_onnx_graph *g)
{
    const skf__tensor *given = g->call->inputs[1];
    const skf_dims shape = given->numel == 1 ? SKF__NO_AXES : given->shape;
    const skf_onnx_value x = skf__operand_as(g, 0, SKF_F32);
    skf_onnx_value scale = skf__operand_as(g, 1, SKF_F32);
    if (g->values[scale].variable && skf__targets(g, SKF_ONNX_TENSORRT))
        return skf__refuse(g, "with a scale that depends on the input");
    if (g->values[scale].variable) {
        scale = skf__emit_reshape(g, scale, shape);
    } else if (!g->values[scale].constant || given->shape.rank != shape.rank) {
        skf__tensor window = *given;
        window.shape = shape;
        scale = skf__emit_constant(g, skf__convert(&window, SKF_F32, skf__cpu(), skf__row_major()));
    }
    if (is_quantized_by(g, x, scale))
        return x;
    const int32_t axis = ((const skf__quantize_attrs *)g->call->attrs)->axis;
    const skf_onnx_value zero = skf__emit_full(g, shape, SKF_I8, 0);
    skf_onnx_value y = x;
    for (int i = 0; i < 2; i++) {
        y = skf__typed(g, NODE(i ? "DequantizeLinear" : "QuantizeLinear", y, scale, zero), i ? SKF_F32 : SKF_I8);
        y = shape.rank > 0 ? WITH_INT(y, "axis", axis) : y;
    }
    return y;
}

#define NO_FACTORING "ONNX factors no matrix"

const skf__lowering skf__lower_products[] = {
    {"fake_quantize", fake_quantize, NULL},
    {"conv#d", conv, NULL},
    {"conv_transpose#d", conv_transpose, NULL},
    {"matmul", matmul, NULL},
    {"linear", linear, NULL},
    {"attention", attention, NULL},
    {"cholesky", NULL, NO_FACTORING},
    {"inverse", NULL, NO_FACTORING},
    {"lu_factor", NULL, NO_FACTORING},
    {"slogdet", NULL, NO_FACTORING},
    {"solve", NULL, NO_FACTORING},
    {"solve_triangular", NULL, NO_FACTORING},
    {0},
};
