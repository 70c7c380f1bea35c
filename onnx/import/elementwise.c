/* ONNX's elementwise operators, casts and quantization. */
#include "ops/elementwise/elementwise.h"
#include "core/thread.h"
#include "onnx/import/node.h"

#include <math.h>

static skf_tensor unary(const skf__onnx_node *node)
{
    return node->op->unary(X);
}

static skf_tensor binary(const skf__onnx_node *node)
{
    return node->op->binary(X, INPUT(1));
}

static skf_tensor variadic(const skf__onnx_node *node)
{
    skf_tensor result = X;
    for (size_t i = 1; i < node->proto->n_input; i++)
        result = node->op->binary(result, node->inputs[i]);
    return skf__onnx_is(node, "Mean") ? skf_div(result, skf_scalar(node->proto->n_input)) : result;
}

/* Integers round toward zero. */
static skf_tensor divide(skf_tensor a, skf_tensor b)
{
    if (skf__is_float(skf_dtype_of(a)))
        return skf_div(a, b);
    const skf_tensor zero = skf_scalar(0), floor = skf_floor_divide(a, b);
    return skf_add(floor, skf_logical_and(skf_lt(floor, zero), skf_ne(skf_remainder(a, b), zero)));
}

static bool is_traced(skf_tensor x)
{
    const skf__tensor *t = skf__mode(SKF__MODE_TRACE) ? skf__resolve(x, "onnx_run") : NULL;
    return t && t->trace;
}

static skf_tensor power(skf_tensor base, skf_tensor exponent)
{
    const skf_dtype dtype = skf_dtype_of(base);
    if (skf__is_float(dtype) && !skf_requires_grad(exponent) && !is_traced(exponent) && skf_shape(exponent).rank == 0)
        return skf_pow(base, skf__number(skf_item(exponent)));
    const bool mixed = !skf__is_float(dtype) && skf__is_float(skf_dtype_of(exponent));
    return skf_to(skf_pow(mixed ? skf_to(base, .dtype = SKF_F64) : base, exponent), .dtype = dtype);
}

static skf_tensor modulo(const skf__onnx_node *node)
{
    if (!skf__onnx_int(node, "fmod", 0))
        return skf_remainder(X, INPUT(1));
    return skf_mul(skf_remainder(skf_abs(X), skf_abs(INPUT(1))), skf_sign(X));
}

static skf_tensor shift(const skf__onnx_node *node)
{
    return (SKF__ONNX_CHOICE(node, "direction", "LEFT", "RIGHT") ? skf_bitwise_right_shift
                                                                 : skf_bitwise_left_shift)(X, INPUT(1));
}

static skf_tensor error_function(skf_tensor x)
{
    return skf__onnx_like(skf_erf(x), x);
}

static skf_tensor mish(skf_tensor x)
{
    return skf_mul(x, skf_tanh(skf_softplus(x)));
}

static skf_tensor softsign(skf_tensor x)
{
    return skf_div(x, skf_add(skf_abs(x), skf_scalar(1)));
}

static skf_tensor prelu(skf_tensor x, skf_tensor slope)
{
    return skf_where(skf_gt(x, skf_scalar(0)), x, skf_mul(x, slope));
}

static skf_tensor is_infinite(const skf__onnx_node *node)
{
    const skf_tensor above = skf_eq(X, skf_scalar(skf__onnx_int(node, "detect_positive", 1) ? INFINITY : NAN));
    return skf_logical_or(above, skf_eq(X, skf_scalar(skf__onnx_int(node, "detect_negative", 1) ? -INFINITY : NAN)));
}

static skf_tensor leaky_relu(const skf__onnx_node *node)
{
    return skf_leaky_relu(X, skf__onnx_float(node, "alpha", 0.01F));
}

static skf_tensor elu(const skf__onnx_node *node)
{
    return skf_elu(X, skf__onnx_float(node, "alpha", 1));
}

static skf_tensor selu(const skf__onnx_node *node)
{
    return skf__times(skf_elu(X, skf__onnx_float(node, "alpha", 1.67326319F)),
                      skf__onnx_float(node, "gamma", 1.05070102F));
}

static skf_tensor celu(const skf__onnx_node *node)
{
    const double alpha = skf__onnx_float(node, "alpha", 1);
    return skf_where(skf_gt(X, skf_scalar(0)), X,
                     skf__times(skf_expm1(skf_div(skf_clamp(X, -INFINITY, 0), skf_scalar(alpha))), alpha));
}

static skf_tensor swish(const skf__onnx_node *node)
{
    const double alpha = skf__onnx_float(node, "alpha", 1);
    return alpha == 1 ? skf_silu(X) : skf_mul(X, skf_sigmoid(skf__times(X, alpha)));
}

static skf_tensor thresholded_relu(const skf__onnx_node *node)
{
    return skf_where(skf_gt(X, skf_scalar(skf__onnx_float(node, "alpha", 1))), X, skf_scalar(0));
}

static skf_tensor hard_sigmoid(const skf__onnx_node *node)
{
    return skf_clamp(skf__affine(X, skf__onnx_float(node, "alpha", 0.2F), skf__onnx_float(node, "beta", 0.5)), 0, 1);
}

static skf_tensor gelu(const skf__onnx_node *node)
{
    return SKF__ONNX_CHOICE(node, "approximate", "none", "tanh") ? skf_gelu_tanh(X) : skf_gelu(X);
}

static skf_tensor clip(const skf__onnx_node *node)
{
    const double low = skf__onnx_number(node, 1, skf__onnx_float(node, "min", -INFINITY));
    const double high = skf__onnx_number(node, 2, skf__onnx_float(node, "max", INFINITY));
    return low == 0 && high == 6 ? skf_relu6(X) : skf_clamp(X, low, high);
}

static skf_tensor where(const skf__onnx_node *node)
{
    return skf_where(X, INPUT(1), INPUT(2));
}

/* The import has checked the attribute. */
static skf_tensor cast(const skf__onnx_node *node)
{
    return skf_to(X, .dtype = skf__onnx_dtype(skf__onnx_int(node, "to", 0)));
}

static skf_tensor cast_like(const skf__onnx_node *node)
{
    return skf_to(X, .dtype = skf_dtype_of(INPUT(1)));
}

static skf_tensor dropout(const skf__onnx_node *node)
{
    const double ratio = skf__onnx_number(node, 1, 0.5);
    const bool drops = node->training && skf__onnx_number(node, 2, 0) != 0;
    if (!skf__onnx_wants(node, 1))
        return drops ? skf_dropout(X, ratio) : X;
    const skf_tensor factors = drops ? skf_dropout(skf_full_like(X, 1), ratio) : skf_full_like(X, 1);
    node->outputs[1] = node->opset < 10 ? skf_sign(factors) : skf_ne(factors, skf_scalar(0));
    return drops ? skf_mul(X, factors) : X;
}

/* A scale or a zero point, made to broadcast over x: per tensor, per axis, or per block. */
static skf_tensor spread(const skf__onnx_node *node, skf_tensor t)
{
    if (skf_numel(t) == 1)
        return skf_reshape(t, (skf_dims){.rank = 0});
    const int32_t rank = skf_shape(X).rank, axis = skf__onnx_axis(node, skf__onnx_int(node, "axis", 1), rank);
    const int64_t block = skf__onnx_int(node, "block_size", 0);
    if (block <= 0)
        return skf__onnx_along(t, axis, rank);
    return skf_index_select(t, axis,
                            skf_floor_divide(skf__onnx_count(skf_size(X, axis), SKF_I64, t), skf_scalar(block)));
}

static skf_tensor quantize(const skf__onnx_node *node)
{
    const bool shifted = !skf_is_none(INPUT(2));
    const int64_t asked = skf__onnx_int(node, "output_dtype", 0);
    const skf_dtype dtype = shifted ? skf_dtype_of(INPUT(2)) : asked ? skf__onnx_dtype(asked) : SKF_U8;
    if (dtype != SKF_U8 && dtype != SKF_I8)
        return skf__onnx_refuse(node, SKF_EUNSUPPORTED, "only int8 and uint8 are supported");
    const skf_tensor steps = skf_to(skf_round(skf_div(X, spread(node, INPUT(1)))), .dtype = SKF_F32);
    const double low = dtype == SKF_I8 ? -128 : 0;
    return skf_to(skf_clamp(shifted ? skf_add(steps, spread(node, INPUT(2))) : steps, low, low + 255), .dtype = dtype);
}

static skf_tensor dequantize(const skf__onnx_node *node)
{
    const skf_tensor steps = skf_to(X, .dtype = SKF_F32);
    const int64_t asked = skf__onnx_int(node, "output_dtype", 0);
    return skf_to(
        skf_mul(skf_is_none(INPUT(2)) ? steps : skf_sub(steps, spread(node, INPUT(2))), spread(node, INPUT(1))),
        .dtype = asked ? skf__onnx_dtype(asked) : skf_dtype_of(INPUT(1)));
}

#define UNARY(op_name, function)          \
    {                                     \
        op_name, unary, .unary = function \
    }
#define BINARY(op_name, function)           \
    {                                       \
        op_name, binary, .binary = function \
    }
#define VARIADIC(op_name, function)           \
    {                                         \
        op_name, variadic, .binary = function \
    }
#define OWN(op_name, function)   \
    {                            \
        op_name, .run = function \
    }

/* clang-format off */
const skf__onnx_operator skf__onnx_elementwise[] = {
    UNARY("Abs", skf_abs), UNARY("Acos", skf_acos), UNARY("Asin", skf_asin), UNARY("Atan", skf_atan),
    UNARY("Ceil", skf_ceil), UNARY("Cos", skf_cos), UNARY("Cosh", skf_cosh), UNARY("Erf", error_function),
    UNARY("Exp", skf_exp), UNARY("Expm1", skf_expm1), UNARY("Log1p", skf_log1p),
    UNARY("Floor", skf_floor), UNARY("HardSwish", skf_hardswish), UNARY("Identity", skf_clone),
    UNARY("IsNaN", skf_isnan), UNARY("Log", skf_log), UNARY("Mish", mish), UNARY("Neg", skf_neg),
    UNARY("Not", skf_logical_not), UNARY("Reciprocal", skf_reciprocal), UNARY("Relu", skf_relu),
    UNARY("Round", skf_round), UNARY("Sigmoid", skf_sigmoid), UNARY("Sign", skf_sign), UNARY("Sin", skf_sin),
    UNARY("Sinh", skf_sinh), UNARY("Softplus", skf_softplus), UNARY("Softsign", softsign), UNARY("Sqrt", skf_sqrt),
    UNARY("Tan", skf_tan), UNARY("Tanh", skf_tanh),
    BINARY("Add", skf_add), BINARY("And", skf_logical_and), BINARY("Div", divide), BINARY("Equal", skf_eq),
    BINARY("Greater", skf_gt), BINARY("GreaterOrEqual", skf_ge), BINARY("Less", skf_lt), BINARY("LessOrEqual", skf_le),
    BINARY("MatMul", skf_matmul), BINARY("Mul", skf_mul), BINARY("Or", skf_logical_or), BINARY("Pow", power),
    BINARY("PRelu", prelu), BINARY("Sub", skf_sub), BINARY("Xor", skf_logical_xor),
    BINARY("BitwiseAnd", skf_bitwise_and), BINARY("BitwiseOr", skf_bitwise_or), BINARY("BitwiseXor", skf_bitwise_xor),
    UNARY("BitwiseNot", skf_bitwise_not), OWN("BitShift", shift),
    VARIADIC("Max", skf_maximum), VARIADIC("Mean", skf_add), VARIADIC("Min", skf_minimum), VARIADIC("Sum", skf_add),
    OWN("Cast", cast), OWN("Celu", celu), OWN("Elu", elu), OWN("Gelu", gelu), OWN("HardSigmoid", hard_sigmoid),
    OWN("IsInf", is_infinite), OWN("LeakyRelu", leaky_relu), OWN("Mod", modulo), OWN("Selu", selu), OWN("Swish", swish),
    OWN("ThresholdedRelu", thresholded_relu), OWN("Where", where),
    {"CastLike", cast_like, .settings = 2},
    {"Clip", clip, .settings = 6},
    {"DequantizeLinear", dequantize, .statistics = 6},
    {"Dropout", dropout, .settings = 6},
    {"QuantizeLinear", quantize, .statistics = 6},
    {.name = NULL},
};
/* clang-format on */
