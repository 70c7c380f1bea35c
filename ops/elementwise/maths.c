/* Elementwise functions of one number. */
#include "ops/dispatch/table.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/axes.h"

#include <math.h>

#define NOTHING 0
#define INPUT SKF__IN(0)
#define OUTPUT SKF__OUT(0)

/* 1 - v^2 would cancel near 1. */
static skf_tensor asin_gradient(skf_tensor g, skf_tensor v)
{
    return skf_mul(g, skf_rsqrt(skf_mul(skf_sub(skf_scalar(1), v), skf_add(v, skf_scalar(1)))));
}

/* The exponential magnifies the rounding of the square. */
static skf_tensor erf_gradient(skf_tensor g, skf_tensor v)
{
    return skf_mul(skf__widened(g), skf__times(skf_exp(skf_neg(skf_square(skf__widened(v)))), M_2_SQRTPI));
}

/* X(name, formula, dtype rule, AMP class, what v is, the input's gradient from g and v)
 * Factors of v meet g one at a time, so that no step is further out of range than the result. */
/* clang-format off */
#define FUNCTIONS(X) \
    X(neg, NEG, numeric, PROMOTE, NOTHING, skf_neg(g)) \
    X(abs, ABS, numeric, PROMOTE, INPUT, skf_mul(g, skf_sign(v))) \
    X(sign, SIGN, promoted, PROMOTE, NOTHING, skf_full_like(g, 0)) \
    X(floor, FLOOR, numeric, PROMOTE, NOTHING, skf_full_like(g, 0)) \
    X(ceil, CEIL, numeric, PROMOTE, NOTHING, skf_full_like(g, 0)) \
    X(round, ROUND, numeric, PROMOTE, NOTHING, skf_full_like(g, 0)) \
    X(trunc, TRUNC, numeric, PROMOTE, NOTHING, skf_full_like(g, 0)) \
    X(square, SQUARE, numeric, BLOCK, INPUT, skf__times(skf_mul(g, v), 2)) \
    X(reciprocal, RECIPROCAL, float, PROMOTE, OUTPUT, skf_neg(skf_mul(skf_mul(g, v), v))) \
    X(sqrt, SQRT, float, PROMOTE, OUTPUT, skf_div(g, skf__times(v, 2))) \
    X(rsqrt, RSQRT, float, BLOCK, OUTPUT, skf_mul(skf_mul(skf_mul(g, skf__times(v, -0.5)), v), v)) \
    X(exp, EXP, float, BLOCK, OUTPUT, skf_mul(g, v)) \
    X(expm1, EXPM1, float, BLOCK, INPUT, skf_mul(g, skf_exp(v))) \
    X(log, LOG, float, BLOCK, INPUT, skf_div(g, v)) \
    X(log1p, LOG1P, float, BLOCK, INPUT, skf_div(g, skf_add(v, skf_scalar(1)))) \
    X(log2, LOG2, float, BLOCK, INPUT, skf_div(g, skf__times(v, M_LN2))) \
    X(log10, LOG10, float, BLOCK, INPUT, skf_div(skf__times(g, M_LOG10E), v)) \
    X(sin, SIN, float, PROMOTE, INPUT, skf_mul(g, skf_cos(v))) \
    X(cos, COS, float, PROMOTE, INPUT, skf_neg(skf_mul(g, skf_sin(v)))) \
    X(tan, TAN, float, PROMOTE, OUTPUT, skf_add(skf_mul(skf_mul(g, v), v), g)) \
    X(asin, ASIN, float, PROMOTE, INPUT, asin_gradient(g, v)) \
    X(acos, ACOS, float, PROMOTE, INPUT, skf_neg(asin_gradient(g, v))) \
    X(atan, ATAN, float, PROMOTE, INPUT, skf__angle_gradient(g, v, skf_full_like(v, 1))) \
    X(sinh, SINH, float, PROMOTE, INPUT, skf_mul(g, skf_cosh(v))) \
    X(cosh, COSH, float, PROMOTE, INPUT, skf_mul(g, skf_sinh(v))) \
    X(erf, ERF, float, PROMOTE, INPUT, erf_gradient(g, v))
/* clang-format on */

/* In the gradient's dtype, which is wider than the input's where autocast has blocked the op. */
static skf_tensor saved_value(const skf__backward *pass, skf_tensor grad)
{
    const uint32_t saved = pass->node->saved_mask;
    if (saved == INPUT)
        return skf__cast(skf__saved(pass, 0), skf_dtype_of(grad));
    return saved == OUTPUT ? skf__saved_output(pass, 0) : SKF_NONE;
}

#define DEFINE(name, FORMULA, rule, AMP, saves, gradient)                                                         \
    static void name##_backward(const skf__backward *pass, skf_tensor g, skf_tensor *input_grads)                 \
    {                                                                                                             \
        __attribute__((unused)) const skf_tensor v = saved_value(pass, g);                                        \
        input_grads[0] = gradient;                                                                                \
    }                                                                                                             \
    static const skf__op name##_op = {SKF__ELEMENTWISE(#name, FORMULA, skf__infer_##rule), .amp = SKF__AMP_##AMP, \
                                      .needs = {saves}, .backward = name##_backward};                             \
    SKF__UNARY_CALL(name)
FUNCTIONS(DEFINE)

SKF__UNARY_IN_PLACE(neg)
SKF__UNARY_IN_PLACE(abs)
SKF__UNARY_IN_PLACE(sqrt)
SKF__UNARY_IN_PLACE(exp)
SKF__UNARY_IN_PLACE(log)

#define LISTED(name, ...) SKF__OP_ENTRY(name)
const skf__op *const skf__ops_maths[] = {FUNCTIONS(LISTED) NULL};
