/* Elementwise ops of two numbers. */
#include "ops/dispatch/table.h"
#include "ops/elementwise/convert.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/axes.h"

#define BOTH (SKF__IN(0) | SKF__IN(1))

static void add_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    (void)pass;
    input_grads[0] = input_grads[1] = grad;
}

static void sub_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    input_grads[0] = grad;
    if (skf__wants(pass, 1))
        input_grads[1] = skf_neg(grad);
}

static void mul_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    if (skf__wants(pass, 0))
        input_grads[0] = skf_mul(grad, skf__saved(pass, 1));
    if (skf__wants(pass, 1))
        input_grads[1] = skf_mul(grad, skf__saved(pass, 0));
}

/* A saved operand for a rule's own arithmetic, which has to be in the gradient's precision. */
static skf_tensor operand(const skf__backward *pass, int32_t input, skf_tensor grad)
{
    const skf_tensor saved = skf__saved(pass, input);
    const skf__tensor *t = skf__resolve(saved, "backward"), *like = skf__resolve(grad, "backward");
    return t && like ? skf__move(saved, like->dtype, like->device) : SKF__POISON;
}

static void div_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    /* In 16 bits, grad / b can overflow where its product with the quotient does not, and roundings pile up. */
    if (skf__wants(pass, 1))
        grad = skf__widened(grad);
    const skf_tensor divisor = skf__wants(pass, 1) ? operand(pass, 1, grad) : skf__saved(pass, 1);
    input_grads[0] = skf_div(grad, divisor);
    if (skf__wants(pass, 1))
        input_grads[1] = skf_neg(skf_mul(input_grads[0], skf_div(operand(pass, 0, grad), divisor)));
}

static void remainder_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    input_grads[0] = grad;
    if (!skf__wants(pass, 1))
        return;
    grad = skf__widened(grad);
    input_grads[1] = skf_neg(skf_mul(grad, skf_floor_divide(operand(pass, 0, grad), operand(pass, 1, grad))));
}

/* Where the formulas would give 0 * inf, the limit is 0. Safe operands there keep second derivatives finite too. */
static void pow_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__tensor *exponent = skf__resolve(skf__saved(pass, 1), "backward");
    if (exponent && exponent->is_scalar && exponent->scalar == 2) {
        input_grads[0] = skf__times(skf_mul(grad, operand(pass, 0, grad)), 2);
        return;
    }
    grad = skf__widened(grad);
    const skf_tensor a = operand(pass, 0, grad), zero = skf_scalar(0), one = skf_scalar(1);
    if (exponent && exponent->is_scalar) {
        const double b = exponent->scalar;
        input_grads[0] = b == 0 ? skf__full_port(skf__input_port(pass, 0), 0)
                                : skf_mul(grad, skf__times(skf_pow(a, skf_scalar(b - 1)), b));
        return;
    }
    const skf_tensor b = operand(pass, 1, grad), a_is_zero = skf_eq(a, zero);
    if (skf__wants(pass, 0)) {
        const skf_tensor base = skf_where(skf_logical_and(a_is_zero, skf_eq(b, zero)), one, a);
        input_grads[0] = skf_mul(grad, skf__weigh(skf_pow(base, skf_sub(b, one)), b));
    }
    if (skf__wants(pass, 1)) {
        const skf_tensor base = skf_where(skf_logical_and(a_is_zero, skf_ge(b, zero)), one, a);
        input_grads[1] = skf_mul(grad, skf__weigh(skf_pow(a, b), skf_log(base)));
    }
}

/* A square is common, and a product is many times faster than a power. */
static bool pow_kernel(skf__call *call)
{
    const skf__tensor *exponent = call->inputs[1];
    if (!exponent->is_scalar || exponent->scalar != 2)
        return skf__elementwise_kernel(call);
    return skf__apply_formula(call, SKF__FORMULA_SQUARE, call->specs[0].dtype, (const skf__tensor *const *)call->inputs,
                              NULL);
}

/* x / (x^2 + y^2), with both divided by the larger first. */
skf_tensor skf__angle_gradient(skf_tensor grad, skf_tensor y, skf_tensor x)
{
    y = skf__widened(y);
    x = skf__widened(x);
    const skf_tensor larger = skf_maximum(skf_abs(skf_detach(y)), skf_abs(skf_detach(x)));
    const skf_tensor is_flat = skf_logical_or(skf__equals(larger, 0), skf_isinf(larger));
    const skf_tensor scale = skf_masked_fill(larger, is_flat, 1);
    const skf_tensor across = skf_div(skf__zero_where(x, is_flat), scale);
    const skf_tensor up = skf_div(skf_where(is_flat, skf_scalar(1), y), scale);
    return skf_div(skf_mul(skf__widened(grad), skf_div(across, skf_add(skf_square(across), skf_square(up)))), scale);
}

static void atan2_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf_tensor a = operand(pass, 0, grad), b = operand(pass, 1, grad);
    if (skf__wants(pass, 0))
        input_grads[0] = skf__angle_gradient(grad, a, b);
    if (skf__wants(pass, 1))
        input_grads[1] = skf_neg(skf__angle_gradient(grad, b, a));
}

/* A weight of zero shuts out an infinite value in both directions. */
static void weigh_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf_tensor weights = skf__saved(pass, 0);
    if (skf__wants(pass, 0)) {
        const skf_tensor values = skf__saved(pass, 1);
        input_grads[0] =
            skf__weigh(grad, skf__zero_where(values, skf_logical_and(skf__equals(weights, 0), skf_isinf(values))));
    }
    if (skf__wants(pass, 1))
        input_grads[1] = skf_mul(grad, weights);
}

static void extremum_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    skf_tensor (*loses)(skf_tensor, skf_tensor) = pass->node->op->formula == SKF__FORMULA_MAXIMUM ? skf_lt : skf_gt;
    const skf_tensor both[] = {skf__saved(pass, 0), skf__saved(pass, 1)};
    const skf_tensor share = skf_where(skf_eq(both[0], both[1]), skf__times(grad, 0.5), grad);
    for (int32_t i = 0; i < 2; i++)
        if (skf__wants(pass, i))
            input_grads[i] = skf_masked_fill(share, loses(both[i], both[1 - i]), 0);
}

/* clang-format off */
static const skf__op
    add_op = {SKF__ELEMENTWISE("add", ADD, skf__infer_promoted), .backward = add_backward},
    sub_op = {SKF__ELEMENTWISE("sub", SUB, skf__infer_numeric), .backward = sub_backward},
    mul_op = {SKF__ELEMENTWISE("mul", MUL, skf__infer_promoted), .needs = {SKF__IN(1), SKF__IN(0)},
              .backward = mul_backward},
    div_op = {SKF__ELEMENTWISE("div", DIV, skf__infer_float), .needs = {SKF__IN(1), BOTH}, .backward = div_backward},
    floor_divide_op = {SKF__ELEMENTWISE("floor_divide", FLOOR_DIVIDE, skf__infer_numeric),
                       .backward = skf__flat_backward},
    remainder_op = {SKF__ELEMENTWISE("remainder", REMAINDER, skf__infer_numeric), .needs = {0, BOTH},
                    .backward = remainder_backward},
    pow_op = {SKF__FORMULA_OP("pow", POW, skf__infer_numeric), .amp = SKF__AMP_BLOCK, .needs = {BOTH, BOTH},
              .kernel = pow_kernel, .backward = pow_backward},
    atan2_op = {SKF__ELEMENTWISE("atan2", ATAN2, skf__infer_float), .needs = {BOTH, BOTH}, .backward = atan2_backward},
    maximum_op = {SKF__ELEMENTWISE("maximum", MAXIMUM, skf__infer_promoted), .needs = {BOTH, BOTH},
                  .backward = extremum_backward},
    minimum_op = {SKF__ELEMENTWISE("minimum", MINIMUM, skf__infer_promoted), .needs = {BOTH, BOTH},
                  .backward = extremum_backward},
    weigh_op = {SKF__ELEMENTWISE("weigh", WEIGH, skf__infer_float), .amp = SKF__AMP_NONE, .needs = {BOTH, SKF__IN(0)},
                .backward = weigh_backward};
/* clang-format on */

#define OPS(X) X(add) X(sub) X(mul) X(div) X(floor_divide) X(remainder) X(pow) X(atan2) X(maximum) X(minimum)
OPS(SKF__BINARY_CALL)
SKF__BINARY_IN_PLACE(add)
SKF__BINARY_IN_PLACE(sub)
SKF__BINARY_IN_PLACE(mul)
SKF__BINARY_IN_PLACE(div)

skf_tensor skf__weigh(skf_tensor weights, skf_tensor values)
{
    return SKF__APPLY(&weigh_op, NULL, weights, values);
}

const skf__op *const skf__ops_arithmetic[] = {OPS(SKF__OP_ENTRY) SKF__OP_ENTRY(weigh) NULL};
