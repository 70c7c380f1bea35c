/* Samples of arithmetic, maths, comparisons, activations and writes in place. */
#include "tests/samples/sample.h"

#define UNARY(op, low, high) SAMPLE(op, skf_##op(x[0]), RANGE(low, high, IMAGE))
#define BINARY(op, low)                                                      \
    SAMPLE(op, skf_##op(x[0], x[1]), RANGE(low, 2, IMAGE), POSITIVE(IMAGE)); \
    SAMPLE(op, skf_##op(x[0], x[1]), RANGE(low, 2, 2, 1, 7, 5), POSITIVE(20, 1, 1))

BINARY(add, -2);
BINARY(sub, -2);
BINARY(mul, -2);
BINARY(div, -2);
BINARY(floor_divide, -2);
BINARY(remainder, -2);
BINARY(pow, 0.5);
BINARY(atan2, -2);
BINARY(maximum, -2);
BINARY(minimum, -2);
SAMPLE(add, skf_add(x[0], x[0]), REAL(IMAGE));
SAMPLE(add, skf_add(x[0], x[1]), REAL(IMAGE), REAL_SCALAR);
SAMPLE(add, skf_add(x[0], x[1]), REAL(0, 3), REAL(3));
SAMPLE(sub, skf_sub(skf_scalar(1.5), x[0]), REAL(IMAGE));
SAMPLE(mul, skf_mul(x[0], x[0]), REAL(IMAGE));
SAMPLE(mul, skf_mul(x[0], x[1]), REAL_SCALAR, REAL_SCALAR);
SAMPLE(div, skf_div(x[0], skf_scalar(3)), REAL(IMAGE));
SAMPLE(pow, skf_pow(x[0], skf_scalar(2)), REAL(IMAGE));
SAMPLE(pow, skf_pow(x[0], skf_scalar(3)), REAL(IMAGE));
SAMPLE(pow, skf_pow(x[0], skf_scalar(-0.5)), POSITIVE(IMAGE));
SAMPLE(pow, skf_pow(skf_scalar(2), x[0]), REAL(IMAGE));

UNARY(neg, -2, 2);
UNARY(abs, -2, 2);
UNARY(sign, -2, 2);
UNARY(floor, -4, 4);
UNARY(ceil, -4, 4);
UNARY(round, -4, 4);
UNARY(trunc, -4, 4);
UNARY(square, -2, 2);
UNARY(reciprocal, 0.5, 4);
UNARY(sqrt, 0.5, 4);
UNARY(rsqrt, 0.5, 4);
UNARY(exp, -2, 2);
UNARY(expm1, -2, 2);
UNARY(log, 0.5, 4);
UNARY(log1p, -0.5, 4);
UNARY(log2, 0.5, 4);
UNARY(log10, 0.5, 4);
UNARY(sin, -4, 4);
UNARY(cos, -4, 4);
UNARY(tan, -1, 1);
UNARY(asin, -0.875, 0.875);
UNARY(acos, -0.875, 0.875);
UNARY(atan, -4, 4);
UNARY(sinh, -2, 2);
UNARY(cosh, -2, 2);
UNARY(erf, -2, 2);

UNARY(relu, -2, 2);
UNARY(relu6, -8, 8);
UNARY(sigmoid, -4, 4);
UNARY(tanh, -2, 2);
UNARY(silu, -4, 4);
UNARY(gelu, -4, 4);
UNARY(gelu_tanh, -4, 4);
UNARY(hardsigmoid, -4, 4);
UNARY(hardswish, -4, 4);
UNARY(softplus, -4, 4);
UNARY(log_sigmoid, -4, 4);
SAMPLE(leaky_relu, skf_leaky_relu(x[0], 0.2), REAL(IMAGE));
SAMPLE(elu, skf_elu(x[0], 1.5), REAL(IMAGE));
SAMPLE(prelu, skf_prelu(x[0], x[1]), REAL(IMAGE), REAL(20));
SAMPLE(prelu, skf_prelu(x[0], x[1]), REAL(9, 4), REAL(1));

#define COMPARISON(op) SAMPLE(op, skf_##op(x[0], x[1]), RANGE(0, 0.125, IMAGE), RANGE(0, 0.125, 20, 1, 5))
#define LOGIC(op) SAMPLE(op, skf_##op(x[0], x[1]), MASK(IMAGE), MASK(20, 1, 5))
COMPARISON(eq);
COMPARISON(ne);
COMPARISON(lt);
COMPARISON(le);
COMPARISON(gt);
COMPARISON(ge);
LOGIC(logical_and);
LOGIC(logical_or);
LOGIC(logical_xor);
SAMPLE(logical_not, skf_logical_not(x[0]), MASK(IMAGE));
SAMPLE(isnan, skf_isnan(skf_masked_fill(x[0], x[1], NAN)), REAL(IMAGE), MASK(IMAGE));
SAMPLE(isinf, skf_isinf(skf_masked_fill(x[0], x[1], -INFINITY)), REAL(IMAGE), MASK(IMAGE));
SAMPLE(isfinite, skf_isfinite(skf_masked_fill(x[0], x[1], INFINITY)), REAL(IMAGE), MASK(IMAGE));
SAMPLE(where, skf_where(x[2], x[0], x[1]), REAL(IMAGE), REAL(20, 1, 1), MASK(7, 5));
SAMPLE(masked_fill, skf_masked_fill(x[0], x[1], -3), REAL(IMAGE), MASK(2, 1, 7, 5));
SAMPLE(clamp, skf_clamp(x[0], -1, 0.5), REAL(IMAGE));
SAMPLE(clamp, skf_clamp(x[0], -INFINITY, 1), REAL(IMAGE));

/* A leaf cannot be written, so these write to a clone, which takes the place of x[0]. */
static skf_tensor written(skf_tensor source, skf_status (*write)(skf_tensor))
{
    const skf_tensor target = skf_clone(source);
    write(target);
    return target;
}

static skf_tensor updated(const skf_tensor *x, skf_status (*update)(skf_tensor, skf_tensor))
{
    const skf_tensor target = skf_clone(x[0]);
    update(target, x[1]);
    return target;
}

static skf_status fill_with_two(skf_tensor target)
{
    return skf_fill_(target, 2);
}

static skf_status clamp_to_one(skf_tensor target)
{
    return skf_clamp_(target, -1, 1);
}

static skf_status square_in_place(skf_tensor target)
{
    return skf_mul_(target, target);
}

static skf_status mask_with_two(skf_tensor target, skf_tensor mask)
{
    return skf_masked_fill_(target, mask, 2);
}

#define WRITE(op, low) SAMPLE_WITH(SAMPLE_WRITES, op, written(x[0], skf_##op##_), RANGE(low, 2, IMAGE))
#define UPDATE(op) SAMPLE_WITH(SAMPLE_WRITES, op, updated(x, skf_##op##_), REAL(IMAGE), POSITIVE(20, 1, 5))
WRITE(neg, -2);
WRITE(abs, -2);
WRITE(sqrt, 0.5);
WRITE(exp, -2);
WRITE(log, 0.5);
WRITE(tanh, -2);
WRITE(relu, -2);
WRITE(sigmoid, -2);
WRITE(silu, -2);
UPDATE(add);
UPDATE(sub);
UPDATE(mul);
UPDATE(div);
UPDATE(copy);
SAMPLE_WITH(SAMPLE_WRITES, copy, written(x[0], fill_with_two), REAL(IMAGE));
SAMPLE_WITH(SAMPLE_WRITES, clamp, written(x[0], clamp_to_one), REAL(IMAGE));
SAMPLE_WITH(SAMPLE_WRITES, mul, written(x[0], square_in_place), REAL(IMAGE));
SAMPLE_WITH(SAMPLE_WRITES, masked_fill, updated(x, mask_with_two), REAL(IMAGE), MASK(7, 5));
SAMPLE(copy, skf_full_like(x[0], 1.5), REAL(IMAGE));
