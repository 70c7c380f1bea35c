/* The per-element formulas of the map kernel, written once for the CPU and CUDA.
 *
 * A row is X(NAME, inputs, expression). The expression sees the inputs a, b and c and the parameters p and q, all of
 * type T, and type-generic maths functions. */
#ifndef SKF_DEVICE_KERNELS_FORMULAS_H
#define SKF_DEVICE_KERNELS_FORMULAS_H

#include "core/dtype.h"

#define SKF__SIGMOID(x) (1 / (1 + exp(-(x))))
/* For x in 0..1, which an includer may know a quicker way for. */
#define SKF__LOG1P_OF_FRACTION(x) log1p(x)
#define SKF__CLAMP(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))
/* Every gate is exactly 0 or 1 beyond this. A factor that stops there keeps a shut gate from giving 0 * inf. */
#define SKF__GATE_REACH 1024
#define SKF__NOT_BELOW(x, low) ((x) < (low) ? (T)(low) : (x))
#define SKF__NOT_ABOVE(x, high) ((x) > (high) ? (T)(high) : (x))
#define SKF__GATED(x) SKF__NOT_BELOW(x, -SKF__GATE_REACH)
#define SKF__IN_REACH(x) SKF__NOT_ABOVE(SKF__GATED(x), SKF__GATE_REACH)
/* x - peak, which is 0 at the peak even if that is infinite. */
#define SKF__FROM_PEAK(x, peak) ((x) == (peak) ? 0 : (x) - (peak))
/* 1 + erf would cancel in the lower tail. */
#define SKF__NORMAL_CDF(x) ((T)0.5 * erfc((x) * (T)-0.70710678118654752))
#define SKF__NORMAL_PDF(x) ((T)0.39894228040143268 * exp((T)-0.5 * (x) * (x)))
/* 0.5 (1 + tanh u) is sigmoid(2u), so GELU's tanh form is x sigmoid(x (A + B x^2)). */
#define SKF__GELU_A 1.5957691216057308
#define SKF__GELU_B 0.071354816272600247
#define SKF__GELU_GATE(x) SKF__SIGMOID((x) * ((T)SKF__GELU_A + (T)SKF__GELU_B * (x) * (x)))
#define SKF__GELU_GATE_SLOPE(x) ((T)SKF__GELU_A + (T)(3 * SKF__GELU_B) * (x) * (x))
/* Whether a truncated division left a remainder whose sign is not the divisor's. */
#define SKF__ROUNDED_UP(remainder, divisor) ((remainder) != 0 && ((remainder) < 0) != ((divisor) < 0))
/* Whether C defines a shift of a T, once that is promoted, by this many bits. */
#define SKF__IN_WIDTH(bits) (((bits) & (sizeof(T) > 4 ? ~63 : ~31)) == 0)

/* clang-format off */

/* Each activation is followed by its backward formula: a is the gradient, and b the activation's input, or its output
 * where skf__reads_output() says so. */
#define SKF__ACTIVATION_FORMULAS(X) \
    X(RELU, 1, a < 0 ? 0 : a) \
    X(RELU_BACKWARD, 2, b <= 0 ? 0 : a) \
    X(RELU6, 1, SKF__CLAMP(a, 0, 6)) \
    X(RELU6_BACKWARD, 2, (b <= 0) | (b >= 6) ? 0 : a) \
    X(LEAKY_RELU, 1, a * (a > 0 ? 1 : p)) \
    X(LEAKY_RELU_BACKWARD, 2, a * (b > 0 ? 1 : p)) \
    X(ELU, 1, (a < 0 ? 0 : a) + p * expm1(a > 0 ? 0 : a)) \
    X(ELU_BACKWARD, 2, a * (b > 0 ? 1 : p * exp(b))) \
    X(SIGMOID, 1, SKF__SIGMOID(a)) \
    X(SIGMOID_BACKWARD, 2, a * b * (1 - b)) \
    X(TANH, 1, tanh(a)) \
    X(TANH_BACKWARD, 2, a * (1 - b * b)) \
    X(SILU, 1, SKF__GATED(a) / (1 + exp(-a))) \
    X(SILU_BACKWARD, 2, a * SKF__SIGMOID(b) * (1 + SKF__IN_REACH(b) * (1 - SKF__SIGMOID(b)))) \
    X(GELU, 1, SKF__GATED(a) * SKF__NORMAL_CDF(a)) \
    X(GELU_BACKWARD, 2, a * (SKF__NORMAL_CDF(b) + SKF__IN_REACH(b) * SKF__NORMAL_PDF(b))) \
    X(GELU_TANH, 1, SKF__GATED(a) * SKF__GELU_GATE(a)) \
    X(GELU_TANH_BACKWARD, 2, a * (SKF__GELU_GATE(b) + SKF__GELU_GATE(b) * (1 - SKF__GELU_GATE(b)) * SKF__IN_REACH(b) * SKF__GELU_GATE_SLOPE(SKF__IN_REACH(b)))) \
    X(HARDSIGMOID, 1, SKF__CLAMP(a + 3, 0, 6) / 6) \
    X(HARDSIGMOID_BACKWARD, 2, (b > -3) & (b < 3) ? a / 6 : 0) \
    X(HARDSWISH, 1, SKF__GATED(a) * (SKF__CLAMP(a + 3, 0, 6) / 6)) \
    X(HARDSWISH_BACKWARD, 2, b <= -3 ? 0 : b < 3 ? a * (b / 3 + (T)0.5) : a) \
    X(SOFTPLUS, 1, (a < 0 ? 0 : a) + SKF__LOG1P_OF_FRACTION(exp(-fabs(a)))) \
    X(SOFTPLUS_BACKWARD, 2, a * SKF__SIGMOID(b)) \
    X(LOG_SIGMOID, 1, (a > 0 ? 0 : a) - SKF__LOG1P_OF_FRACTION(exp(-fabs(a)))) \
    X(LOG_SIGMOID_BACKWARD, 2, a * SKF__SIGMOID(-b))

#define SKF__LOGICAL_FORMULAS(X) \
    X(AND, 2, (a != 0) & (b != 0) ? (T)1 : 0) \
    X(OR, 2, (a != 0) | (b != 0) ? (T)1 : 0) \
    X(XOR, 2, (a != 0) != (b != 0) ? (T)1 : 0) \
    X(NOT, 1, a == 0 ? (T)1 : 0)

/* The same text serves floats and integers. */
#define SKF__COMMON_FORMULAS(X) \
    X(COPY, 1, a) \
    X(SIGN, 1, (T)((a > 0) - (a < 0))) \
    X(MAXIMUM, 2, (a > b) | (a != a) ? a : b) \
    X(MINIMUM, 2, (a < b) | (a != a) ? a : b) \
    X(CLAMP, 1, (a < p ? p : a) > q ? q : a < p ? p : a) \
    X(WHERE, 3, a != 0 ? b : c) \
    X(EQ, 2, a == b ? (T)1 : 0) \
    X(NE, 2, a != b ? (T)1 : 0) \
    X(LT, 2, a < b ? (T)1 : 0) \
    X(LE, 2, a <= b ? (T)1 : 0) \
    X(GT, 2, a > b ? (T)1 : 0) \
    X(GE, 2, a >= b ? (T)1 : 0) \
    SKF__LOGICAL_FORMULAS(X)

#define SKF__FLOAT_FORMULAS(X) \
    SKF__COMMON_FORMULAS(X) \
    SKF__ACTIVATION_FORMULAS(X) \
    X(ADD, 2, a + b) \
    X(SUB, 2, a - b) \
    X(MUL, 2, a * b) \
    X(DIV, 2, a / b) \
    X(FLOOR_DIVIDE, 2, b == 0 ? a / b : rint((a - fmod(a, b)) / b) - (T)SKF__ROUNDED_UP(fmod(a, b), b)) \
    X(REMAINDER, 2, fmod(a, b) + (SKF__ROUNDED_UP(fmod(a, b), b) ? b : 0)) \
    X(POW, 2, pow(a, b)) \
    X(ATAN2, 2, atan2(a, b)) \
    X(NEG, 1, -a) \
    X(ABS, 1, fabs(a)) \
    X(SQUARE, 1, a * a) \
    X(FLOOR, 1, floor(a)) \
    X(CEIL, 1, ceil(a)) \
    X(ROUND, 1, rint(a)) \
    X(TRUNC, 1, trunc(a)) \
    X(RECIPROCAL, 1, 1 / a) \
    X(SQRT, 1, sqrt(a)) \
    X(RSQRT, 1, 1 / sqrt(a)) \
    X(EXP, 1, exp(a)) \
    X(EXPM1, 1, expm1(a)) \
    X(LOG, 1, log(a)) \
    X(LOG1P, 1, log1p(a)) \
    X(LOG2, 1, log2(a)) \
    X(LOG10, 1, log10(a)) \
    X(SIN, 1, sin(a)) \
    X(COS, 1, cos(a)) \
    X(TAN, 1, tan(a)) \
    X(ASIN, 1, asin(a)) \
    X(ACOS, 1, acos(a)) \
    X(ATAN, 1, atan(a)) \
    X(SINH, 1, sinh(a)) \
    X(COSH, 1, cosh(a)) \
    X(ERF, 1, erf(a)) \
    X(ISNAN, 1, a != a ? (T)1 : 0) \
    X(ISINF, 1, fabs(a) == (T)INFINITY ? (T)1 : 0) \
    X(ISFINITE, 1, fabs(a) < (T)INFINITY ? (T)1 : 0) \
    X(FROM_PEAK, 2, SKF__FROM_PEAK(a, b)) \
    X(WEIGH, 2, (a == 0) & (fabs(b) == (T)INFINITY) ? 0 : a * b) \
    X(CLAMP_BACKWARD, 2, ((b > p) | (p == -INFINITY)) & ((b < q) | (q == INFINITY)) ? a : 0)

/* For integers alone. Once it is stored in a narrower T, a result in int64_t is that of T itself. */
#define SKF__BITWISE_FORMULAS(X) \
    X(BITWISE_AND, 2, a & b) \
    X(BITWISE_OR, 2, a | b) \
    X(BITWISE_XOR, 2, a ^ b) \
    X(BITWISE_NOT, 1, ~a) \
    X(LEFT_SHIFT, 2, (T)((sizeof(T) > 4 ? (uint64_t)a << (b & 63) : (uint32_t)a << (b & 31)) & (SKF__IN_WIDTH(b) ? UINT64_MAX : 0))) \
    X(RIGHT_SHIFT, 2, (T)(a >> (SKF__IN_WIDTH(b) ? (int32_t)b : sizeof(T) > 4 ? 63 : 31)))

/* The formulas that take T = int64_t. Arithmetic wraps, and p and q come from skf__integer_parameter(). */
#define SKF__INTEGER_FORMULAS(X) \
    SKF__COMMON_FORMULAS(X) \
    SKF__BITWISE_FORMULAS(X) \
    X(RELU, 1, a < 0 ? 0 : a) \
    X(RELU6, 1, SKF__CLAMP(a, 0, 6)) \
    X(ADD, 2, (T)((uint64_t)a + (uint64_t)b)) \
    X(SUB, 2, (T)((uint64_t)a - (uint64_t)b)) \
    X(MUL, 2, (T)((uint64_t)a * (uint64_t)b)) \
    X(FLOOR_DIVIDE, 2, b == 0 ? 0 : b == -1 ? (T)(0 - (uint64_t)a) : a / b - SKF__ROUNDED_UP(a % b, b)) \
    X(REMAINDER, 2, b == 0 || b == -1 ? 0 : a % b + (SKF__ROUNDED_UP(a % b, b) ? b : 0)) \
    X(POW, 2, skf__integer_power(a, b)) \
    X(NEG, 1, (T)(0 - (uint64_t)a)) \
    X(ABS, 1, a < 0 ? (T)(0 - (uint64_t)a) : a) \
    X(SQUARE, 1, (T)((uint64_t)a * (uint64_t)a)) \
    X(FLOOR, 1, a) \
    X(CEIL, 1, a) \
    X(ROUND, 1, a) \
    X(TRUNC, 1, a) \
    X(ISNAN, 1, 0) \
    X(ISINF, 1, 0) \
    X(ISFINITE, 1, 1)

/* clang-format on */

/* SKF__FORMULA_COPY is zero. */
typedef enum {
#define SKF__FORMULA_NAME(name, inputs, expression) SKF__FORMULA_##name,
    SKF__FLOAT_FORMULAS(SKF__FORMULA_NAME) SKF__BITWISE_FORMULAS(SKF__FORMULA_NAME)
#undef SKF__FORMULA_NAME
        SKF__FORMULA_COUNT
} skf__formula;

static inline int32_t skf__formula_inputs(int32_t formula)
{
#define SKF__FORMULA_INPUTS(name, inputs, expression) inputs,
    static const int8_t counts[] = {SKF__FLOAT_FORMULAS(SKF__FORMULA_INPUTS)
                                        SKF__BITWISE_FORMULAS(SKF__FORMULA_INPUTS)};
#undef SKF__FORMULA_INPUTS
    return counts[formula];
}

SKF__SHARED bool skf__is_activation(int32_t formula)
{
    return formula >= SKF__FORMULA_RELU && formula <= SKF__FORMULA_LOG_SIGMOID &&
           (formula - SKF__FORMULA_RELU) % 2 == 0;
}

SKF__SHARED int32_t skf__backward_formula(int32_t activation)
{
    return activation + 1;
}

/* Whether an activation's backward formula reads its output rather than its input. */
SKF__SHARED bool skf__reads_output(int32_t activation)
{
    return activation == SKF__FORMULA_RELU || activation == SKF__FORMULA_SIGMOID || activation == SKF__FORMULA_TANH;
}

/* Saturates, so that an infinite bound stays a bound. */
SKF__SHARED int64_t skf__integer_parameter(double value)
{
    return value >= 9223372036854775808.0 ? INT64_MAX : skf__to_integer(value);
}

/* A negative exponent gives the quotient truncated toward zero. */
SKF__SHARED int64_t skf__integer_power(int64_t base, int64_t exponent)
{
    if (exponent < 0)
        return base == 1 ? 1 : base != -1 ? 0 : exponent & 1 ? -1 : 1;
    uint64_t result = 1;
    for (uint64_t square = (uint64_t)base; exponent; exponent >>= 1, square *= square)
        result *= exponent & 1 ? square : 1;
    return (int64_t)result;
}

#endif
