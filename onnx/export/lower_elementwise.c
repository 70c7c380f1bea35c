/* Lowerings of the elementwise ops, and of those that draw random numbers. */
#include "onnx/export/table.h"
#include "ops/create/generate.h"
#include "ops/elementwise/elementwise.h"

#include <math.h>

/* Runtimes have few kernels for bool and the 8-bit integers. */
static skf_dtype widened(skf_dtype dtype)
{
    return skf__dtype_size(dtype) == 1 ? SKF_I32 : dtype;
}

static skf_onnx_value operand(skf_onnx_graph *g, int32_t input)
{
    return skf__operand_as(g, input, widened(skf__dtype_of_result(g)));
}

static bool is_float(const skf_onnx_graph *g)
{
    return skf__is_float(skf__dtype_of_result(g));
}

static double parameter(const skf_onnx_graph *g, int index)
{
    return ((const skf__parameters *)g->call->attrs)->values[index];
}

static skf_onnx_value unary(skf_onnx_graph *g)
{
    return NODE(g->row_type, operand(g, 0));
}

static skf_onnx_value binary(skf_onnx_graph *g)
{
    return NODE(g->row_type, operand(g, 0), operand(g, 1));
}

static skf_onnx_value from_peak(skf_onnx_graph *g)
{
    const skf_onnx_value x = operand(g, 0), peak = operand(g, 1);
    const skf_onnx_value at_peak = TEST_NODE("Equal", x, peak);
    return skf__emit_masked(g, NODE("Sub", x, peak), at_peak, 0);
}

static skf_onnx_value weigh(skf_onnx_graph *g)
{
    const skf_onnx_value weights = operand(g, 0), product = NODE("Mul", weights, operand(g, 1));
    return skf__emit_masked(g, product, TEST_NUMBER("Equal", weights, 0), 0);
}

static skf_onnx_value with_alpha(skf_onnx_graph *g)
{
    return WITH_FLOAT(unary(g), "alpha", parameter(g, 0));
}

static skf_onnx_value rounding(skf_onnx_graph *g)
{
    return is_float(g) ? unary(g) : skf__operand(g, 0);
}

static skf_onnx_value truncation(skf_onnx_graph *g)
{
    const skf_onnx_value x = skf__operand(g, 0);
    return is_float(g) ? skf__emit_where(g, TEST_NUMBER("Less", x, 0), NODE("Ceil", x), NODE("Floor", x)) : x;
}

static skf_onnx_value extreme_of(skf_onnx_graph *g, bool larger, skf_onnx_value a, skf_onnx_value b)
{
    if (is_float(g) || g->opset >= 12)
        return NODE(larger ? "Max" : "Min", a, b);
    return skf__emit_where(g, TEST_NODE(larger ? "Greater" : "Less", a, b), a, b);
}

static skf_onnx_value extreme(skf_onnx_graph *g)
{
    const skf_onnx_value a = operand(g, 0);
    return extreme_of(g, g->call->op->formula == SKF__FORMULA_MAXIMUM, a, operand(g, 1));
}

static skf_onnx_value clip(skf_onnx_graph *g, double low, double high)
{
    skf_onnx_value x = operand(g, 0);
    /* An absent bound would be the largest finite number, which changes an infinity. */
    if (is_float(g) && isfinite(low) && isfinite(high) && low <= high)
        return NODE("Clip", x, skf__emit_number(g, x, low), skf__emit_number(g, x, high));
    const double limit = is_float(g) ? INFINITY : skf__dtype_of_result(g) == SKF_I64 ? 0x1p63 : 0x1p31;
    if (low > -limit)
        x = extreme_of(g, true, x, skf__emit_number(g, x, low));
    return high < limit ? extreme_of(g, false, x, skf__emit_number(g, x, high)) : x;
}

static skf_onnx_value clamp(skf_onnx_graph *g)
{
    return clip(g, parameter(g, 0), parameter(g, 1));
}

static skf_onnx_value relu(skf_onnx_graph *g)
{
    return is_float(g) ? unary(g) : clip(g, 0, INFINITY);
}

static skf_onnx_value relu6(skf_onnx_graph *g)
{
    return clip(g, 0, 6);
}

static skf_onnx_value floored_remainder(skf_onnx_graph *g, skf_onnx_value a, skf_onnx_value b)
{
    const skf_onnx_value rest = WITH_INT(NODE("Mod", a, b), "fmod", is_float(g));
    if (!is_float(g))
        return rest;
    const skf_onnx_value wrong_sign = TEST_NUMBER("Less", NODE("Mul", rest, NODE("Sign", b)), 0);
    return skf__emit_where(g, wrong_sign, NODE("Add", rest, b), rest);
}

static skf_onnx_value modulo(skf_onnx_graph *g)
{
    const skf_onnx_value a = operand(g, 0);
    return floored_remainder(g, a, operand(g, 1));
}

static skf_onnx_value floor_divide(skf_onnx_graph *g)
{
    const skf_onnx_value a = operand(g, 0), b = operand(g, 1);
    const skf_onnx_value quotient = NODE("Div", NODE("Sub", a, floored_remainder(g, a, b)), b);
    return is_float(g) ? NODE("Round", quotient) : quotient;
}

static skf_onnx_value power(skf_onnx_graph *g)
{
    if (is_float(g) || g->opset >= 12)
        return binary(g);
    return skf__refuse(g, "of integers");
}

static skf_onnx_value angle(skf_onnx_graph *g)
{
    const skf_onnx_value y = operand(g, 0), x = operand(g, 1), on_axis = TEST_NUMBER("Equal", y, 0);
    const skf_onnx_value near = NODE("Atan", skf__emit_masked(g, NODE("Div", y, x), on_axis, 0));
    const skf_onnx_value turn = skf__emit_masked(g, skf__emit_number(g, y, M_PI), TEST_NUMBER("Less", y, 0), -M_PI);
    return skf__emit_where(g, TEST_NUMBER("Less", x, 0), NODE("Add", near, turn), near);
}

static skf_onnx_value square(skf_onnx_graph *g)
{
    const skf_onnx_value x = operand(g, 0);
    return NODE("Mul", x, x);
}

static skf_onnx_value rsqrt(skf_onnx_graph *g)
{
    return NODE("Reciprocal", NODE("Sqrt", operand(g, 0)));
}

/* tanh(x / 2) (e^x + 1) keeps the digits that e^x - 1 loses near zero. */
static skf_onnx_value exp_minus_one(skf_onnx_graph *g)
{
    const skf_onnx_value x = operand(g, 0);
    return NODE("Mul", NODE("Tanh", WITH_NUMBER("Mul", x, 0.5)), WITH_NUMBER("Add", NODE("Exp", x), 1));
}

/* Near zero, 1 + x rounds away what two terms of the series keep. */
static skf_onnx_value log_one_plus(skf_onnx_graph *g)
{
    const skf_onnx_value x = operand(g, 0);
    const skf_onnx_value series = NODE("Mul", x, WITH_NUMBER("Add", WITH_NUMBER("Mul", x, -0.5), 1));
    const skf_onnx_value small = TEST_NUMBER("Less", NODE("Abs", x), skf__dtype_of_result(g) == SKF_F64 ? 5e-6 : 4e-3);
    return skf__emit_where(g, small, series, NODE("Log", WITH_NUMBER("Add", x, 1)));
}

static skf_onnx_value logarithm(skf_onnx_graph *g)
{
    return WITH_NUMBER("Div", unary(g), g->call->op->formula == SKF__FORMULA_LOG2 ? M_LN2 : M_LN10);
}

static skf_onnx_value silu(skf_onnx_graph *g)
{
    const skf_onnx_value x = operand(g, 0);
    return NODE("Mul", x, NODE("Sigmoid", x));
}

static skf_onnx_value gelu(skf_onnx_graph *g)
{
    const bool exact = g->call->op->formula == SKF__FORMULA_GELU;
    const skf_onnx_value x = operand(g, 0);
    if (g->opset >= 20)
        return WITH_STRING(NODE("Gelu", x), "approximate", exact ? "none" : "tanh");
    skf_onnx_value gate;
    if (exact) {
        gate = NODE("Erf", WITH_NUMBER("Div", x, M_SQRT2));
    } else {
        const skf_onnx_value cubic = WITH_NUMBER("Mul", NODE("Mul", x, NODE("Mul", x, x)), SKF__GELU_B / SKF__GELU_A);
        gate = NODE("Tanh", WITH_NUMBER("Mul", NODE("Add", x, cubic), SKF__GELU_A / 2));
    }
    return WITH_NUMBER("Mul", NODE("Mul", x, WITH_NUMBER("Add", gate, 1)), 0.5);
}

static skf_onnx_value hardsigmoid(skf_onnx_graph *g)
{
    return WITH_FLOAT(NODE("HardSigmoid", operand(g, 0)), "alpha", 1.0 / 6);
}

static skf_onnx_value hardswish(skf_onnx_graph *g)
{
    return g->opset >= 14 ? unary(g) : NODE("Mul", operand(g, 0), hardsigmoid(g));
}

static skf_onnx_value log_sigmoid(skf_onnx_graph *g)
{
    return NODE("Neg", NODE("Softplus", NODE("Neg", operand(g, 0))));
}

static skf_onnx_value prelu(skf_onnx_graph *g)
{
    const skf_dims shape = skf__along(g->call->inputs[1]->numel, 1, skf__operand_shape(g, 0)->rank);
    return NODE("PRelu", operand(g, 0), skf__emit_reshape(g, operand(g, 1), shape));
}

static skf_onnx_value compare_by(skf_onnx_graph *g, const char *type)
{
    const skf_dtype dtype = widened(skf__result_dtype(g->call, 0));
    return TEST_NODE(type, skf__operand_as(g, 0, dtype), skf__operand_as(g, 1, dtype));
}

static skf_onnx_value comparison(skf_onnx_graph *g)
{
    return compare_by(g, g->row_type);
}

static skf_onnx_value not_equal(skf_onnx_graph *g)
{
    return NODE("Not", compare_by(g, "Equal"));
}

static skf_onnx_value or_equal(skf_onnx_graph *g)
{
    if (g->opset >= 12)
        return comparison(g);
    const char *strict = g->call->op->formula == SKF__FORMULA_LE ? "Less" : "Greater";
    return NODE("Or", compare_by(g, strict), compare_by(g, "Equal"));
}

static skf_onnx_value logic(skf_onnx_graph *g)
{
    return NODE(g->row_type, skf__operand_as(g, 0, SKF_BOOL), skf__operand_as(g, 1, SKF_BOOL));
}

static skf_onnx_value float_operand(skf_onnx_graph *g)
{
    return skf__operand_as(g, 0, g->call->inputs[0]->dtype == SKF_F64 ? SKF_F64 : SKF_F32);
}

static skf_onnx_value predicate(skf_onnx_graph *g)
{
    return TEST_NODE(g->row_type, float_operand(g));
}

static skf_onnx_value is_finite(skf_onnx_graph *g)
{
    return TEST_NUMBER("Less", NODE("Abs", float_operand(g)), INFINITY);
}

static skf_onnx_value where(skf_onnx_graph *g)
{
    const skf_onnx_value condition = skf__operand(g, 0), a = operand(g, 1);
    return skf__emit_where(g, condition, a, operand(g, 2));
}

static skf_onnx_value masked_fill(skf_onnx_graph *g)
{
    const skf_onnx_value x = operand(g, 0);
    const double number = skf__dtype_of_result(g) == SKF_BOOL ? parameter(g, 0) != 0 : parameter(g, 0);
    return skf__emit_masked(g, x, skf__operand(g, 1), number);
}

/* The shape comes from an input, which can follow a dynamic batch as an attribute could not. */
static skf_onnx_value draw(skf_onnx_graph *g, const char *type, const skf_dims *shape)
{
    const skf_onnx_value zeros = NODE("ConstantOfShape", skf__emit_integers(g, shape->dim, shape->rank));
    const skf_onnx_value drawn = skf__typed(g, NODE(type, zeros), SKF_F32);
    g->values[drawn].variable = drawn != 0;
    return drawn;
}

static skf_onnx_value random_numbers(skf_onnx_graph *g)
{
    const skf__random_args *fill = &((const skf__generate_attrs *)g->call->attrs)->fill;
    const skf_onnx_value drawn = draw(g, g->row_type, skf__result_shape(g));
    if (fill->rule == SKF__FILL_NORMAL)
        return WITH_FLOAT(WITH_FLOAT(drawn, "mean", fill->start), "scale", fill->step);
    return WITH_FLOAT(WITH_FLOAT(drawn, "low", fill->start), "high", fill->start + fill->step);
}

static skf_onnx_value dropout(skf_onnx_graph *g)
{
    const skf__dropout_attrs *attrs = g->call->attrs;
    const skf_dims choices = skf__reduced_shape(skf__result_shape(g), ~attrs->varying, 0);
    const skf_onnx_value dropped =
        TEST_NUMBER("Less", draw(g, "RandomUniformLike", &choices), attrs->p < 1 ? attrs->p : 2);
    return skf__emit_masked(g, WITH_NUMBER("Mul", operand(g, 0), attrs->scale), dropped, 0);
}

/* clang-format off */
const skf__lowering skf__lower_elementwise[] = {
    {"add", binary, "Add"}, {"sub", binary, "Sub"}, {"mul", binary, "Mul"}, {"div", binary, "Div"},
    {"pow", power, "Pow"}, {"maximum", extreme, NULL}, {"minimum", extreme, NULL}, {"atan2", angle, NULL},
    {"floor_divide", floor_divide, NULL}, {"remainder", modulo, NULL},
    {"from_peak", from_peak, NULL}, {"weigh", weigh, NULL},

    {"neg", unary, "Neg"}, {"abs", unary, "Abs"}, {"sign", unary, "Sign"}, {"square", square, NULL},
    {"floor", rounding, "Floor"}, {"ceil", rounding, "Ceil"}, {"round", rounding, "Round"}, {"trunc", truncation, NULL},
    {"reciprocal", unary, "Reciprocal"}, {"sqrt", unary, "Sqrt"}, {"rsqrt", rsqrt, NULL},
    {"exp", unary, "Exp"}, {"expm1", exp_minus_one, NULL}, {"erf", unary, "Erf"},
    {"log", unary, "Log"}, {"log1p", log_one_plus, NULL}, {"log2", logarithm, "Log"}, {"log10", logarithm, "Log"},
    {"sin", unary, "Sin"}, {"cos", unary, "Cos"}, {"tan", unary, "Tan"}, {"sinh", unary, "Sinh"}, {"cosh", unary, "Cosh"},
    {"asin", unary, "Asin"}, {"acos", unary, "Acos"}, {"atan", unary, "Atan"},

    {"relu", relu, "Relu"}, {"relu6", relu6, NULL}, {"clamp", clamp, NULL}, {"prelu", prelu, NULL},
    {"leaky_relu", with_alpha, "LeakyRelu"}, {"elu", with_alpha, "Elu"},
    {"sigmoid", unary, "Sigmoid"}, {"tanh", unary, "Tanh"}, {"silu", silu, NULL},
    {"gelu", gelu, NULL}, {"gelu_tanh", gelu, NULL},
    {"hardsigmoid", hardsigmoid, NULL}, {"hardswish", hardswish, "HardSwish"},
    {"softplus", unary, "Softplus"}, {"log_sigmoid", log_sigmoid, NULL},

    {"eq", comparison, "Equal"}, {"ne", not_equal, NULL}, {"lt", comparison, "Less"}, {"gt", comparison, "Greater"},
    {"le", or_equal, "LessOrEqual"}, {"ge", or_equal, "GreaterOrEqual"},
    {"logical_and", logic, "And"}, {"logical_or", logic, "Or"}, {"logical_xor", logic, "Xor"},
    {"logical_not", logic, "Not"},
    {"isnan", predicate, "IsNaN"}, {"isinf", predicate, "IsInf"}, {"isfinite", is_finite, NULL},
    {"where", where, NULL}, {"masked_fill", masked_fill, NULL},

    {"rand", random_numbers, "RandomUniformLike"}, {"uniform", random_numbers, "RandomUniformLike"},
    {"randn", random_numbers, "RandomNormalLike"}, {"normal", random_numbers, "RandomNormalLike"},
    {"dropout", dropout, NULL},
    {"randint", NULL, "random"}, {"randperm", NULL, "random"}, {"multinomial", NULL, "random"},
    {0},
};
/* clang-format on */
