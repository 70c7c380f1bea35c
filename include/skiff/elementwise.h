/** @file
 * Ops that work element by element. Operands broadcast, and dtypes promote, as in PyTorch. */
#ifndef SKIFF_ELEMENTWISE_H
#define SKIFF_ELEMENTWISE_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** a + b. */
skf_tensor skf_add(skf_tensor a, skf_tensor b);
/** a - b. */
skf_tensor skf_sub(skf_tensor a, skf_tensor b);
/** a * b. */
skf_tensor skf_mul(skf_tensor a, skf_tensor b);
/** a / b: true division, so integers give f32. */
skf_tensor skf_div(skf_tensor a, skf_tensor b);
/** a / b rounded down. An integer divided by zero is SKF_EINVAL, reported as a bad index is. */
skf_tensor skf_floor_divide(skf_tensor a, skf_tensor b);
/** a - b * floor(a / b), with the sign of b. Zero as an integer divisor is an error, as above. */
skf_tensor skf_remainder(skf_tensor a, skf_tensor b);
/** a to the power b. */
skf_tensor skf_pow(skf_tensor a, skf_tensor b);
/** The angle of the point (b, a). */
skf_tensor skf_atan2(skf_tensor a, skf_tensor b);
/** The larger; NaN if either is. A tie splits the gradient. */
skf_tensor skf_maximum(skf_tensor a, skf_tensor b);
/** The smaller; NaN if either is. A tie splits the gradient. */
skf_tensor skf_minimum(skf_tensor a, skf_tensor b);

/** -x. */
skf_tensor skf_neg(skf_tensor x);
/** |x|. */
skf_tensor skf_abs(skf_tensor x);
/** -1, 0 or 1. */
skf_tensor skf_sign(skf_tensor x);
/** Rounds down. */
skf_tensor skf_floor(skf_tensor x);
/** Rounds up. */
skf_tensor skf_ceil(skf_tensor x);
/** Rounds to the nearest integer, ties to even. */
skf_tensor skf_round(skf_tensor x);
/** Rounds toward zero. */
skf_tensor skf_trunc(skf_tensor x);
/** x * x. */
skf_tensor skf_square(skf_tensor x);
/** 1 / x. */
skf_tensor skf_reciprocal(skf_tensor x);
/** The square root. */
skf_tensor skf_sqrt(skf_tensor x);
/** 1 / sqrt(x). */
skf_tensor skf_rsqrt(skf_tensor x);
/** e to the x. */
skf_tensor skf_exp(skf_tensor x);
/** exp(x) - 1, accurate near zero. */
skf_tensor skf_expm1(skf_tensor x);
/** The natural logarithm. */
skf_tensor skf_log(skf_tensor x);
/** log(1 + x), accurate near zero. */
skf_tensor skf_log1p(skf_tensor x);
/** The logarithm to base 2. */
skf_tensor skf_log2(skf_tensor x);
/** The logarithm to base 10. */
skf_tensor skf_log10(skf_tensor x);
/** The sine, in radians. */
skf_tensor skf_sin(skf_tensor x);
/** The cosine. */
skf_tensor skf_cos(skf_tensor x);
/** The tangent. */
skf_tensor skf_tan(skf_tensor x);
/** The inverse sine. */
skf_tensor skf_asin(skf_tensor x);
/** The inverse cosine. */
skf_tensor skf_acos(skf_tensor x);
/** The inverse tangent. */
skf_tensor skf_atan(skf_tensor x);
/** The hyperbolic sine. */
skf_tensor skf_sinh(skf_tensor x);
/** The hyperbolic cosine. */
skf_tensor skf_cosh(skf_tensor x);
/** The hyperbolic tangent. */
skf_tensor skf_tanh(skf_tensor x);
/** The error function. */
skf_tensor skf_erf(skf_tensor x);

/** a == b, as SKF_BOOL like the rest of this group. */
skf_tensor skf_eq(skf_tensor a, skf_tensor b);
/** a != b. */
skf_tensor skf_ne(skf_tensor a, skf_tensor b);
/** a < b. */
skf_tensor skf_lt(skf_tensor a, skf_tensor b);
/** a <= b. */
skf_tensor skf_le(skf_tensor a, skf_tensor b);
/** a > b. */
skf_tensor skf_gt(skf_tensor a, skf_tensor b);
/** a >= b. */
skf_tensor skf_ge(skf_tensor a, skf_tensor b);
/** Whether both are nonzero. */
skf_tensor skf_logical_and(skf_tensor a, skf_tensor b);
/** Whether either is nonzero. */
skf_tensor skf_logical_or(skf_tensor a, skf_tensor b);
/** Whether exactly one is nonzero. */
skf_tensor skf_logical_xor(skf_tensor a, skf_tensor b);
/** Whether x is zero. */
skf_tensor skf_logical_not(skf_tensor x);
/** Whether x is NaN. */
skf_tensor skf_isnan(skf_tensor x);
/** Whether x is infinite. */
skf_tensor skf_isinf(skf_tensor x);
/** Whether x is neither. */
skf_tensor skf_isfinite(skf_tensor x);

/** a where the SKF_BOOL condition holds, and b elsewhere. */
skf_tensor skf_where(skf_tensor condition, skf_tensor a, skf_tensor b);
/** x with `value` wherever the SKF_BOOL mask, which broadcasts to x's shape, holds. */
skf_tensor skf_masked_fill(skf_tensor x, skf_tensor mask, double value);
/** x limited to low..high, of which either may be infinite. At a bound the gradient is zero. */
skf_tensor skf_clamp(skf_tensor x, double low, double high);

/** max(x, 0). NaN comes out as NaN, in every activation. */
skf_tensor skf_relu(skf_tensor x);
/** x clamped to 0..6. */
skf_tensor skf_relu6(skf_tensor x);
/** 1 / (1 + exp(-x)). */
skf_tensor skf_sigmoid(skf_tensor x);
/** x * sigmoid(x). */
skf_tensor skf_silu(skf_tensor x);
/** x times the normal distribution function of x. */
skf_tensor skf_gelu(skf_tensor x);
/** GELU with the tanh approximation, as in GPT-2. */
skf_tensor skf_gelu_tanh(skf_tensor x);
/** relu6(x + 3) / 6. */
skf_tensor skf_hardsigmoid(skf_tensor x);
/** x * hardsigmoid(x). */
skf_tensor skf_hardswish(skf_tensor x);
/** log(1 + exp(x)). */
skf_tensor skf_softplus(skf_tensor x);
/** log(sigmoid(x)), without overflow. */
skf_tensor skf_log_sigmoid(skf_tensor x);
/** x, times `slope` where it is negative. */
skf_tensor skf_leaky_relu(skf_tensor x, double slope);
/** x where it is positive, and alpha * (exp(x) - 1) elsewhere. */
skf_tensor skf_elu(skf_tensor x, double alpha);
/** Leaky ReLU with learned slopes: one in all, or one per position of axis 1. */
skf_tensor skf_prelu(skf_tensor x, skf_tensor weight);

/** @name In place
 * The target keeps its shape and dtype. A write that has to be recorded is SKF_EGRAD if the target is a leaf that
 * requires grad, is a view, or has live views. A target that overlaps itself is SKF_EINVAL.
 * @{ */
/** target += other. */
skf_status skf_add_(skf_tensor target, skf_tensor other);
/** target -= other. */
skf_status skf_sub_(skf_tensor target, skf_tensor other);
/** target *= other. */
skf_status skf_mul_(skf_tensor target, skf_tensor other);
/** target /= other. */
skf_status skf_div_(skf_tensor target, skf_tensor other);
/** Overwrites target with source, broadcast, from any dtype and device. */
skf_status skf_copy_(skf_tensor target, skf_tensor source);
/** Overwrites target with one value. */
skf_status skf_fill_(skf_tensor target, double value);
/** skf_masked_fill() in place. */
skf_status skf_masked_fill_(skf_tensor target, skf_tensor mask, double value);
/** skf_clamp() in place. */
skf_status skf_clamp_(skf_tensor target, double low, double high);
/** skf_neg() in place. */
skf_status skf_neg_(skf_tensor target);
/** skf_abs() in place. */
skf_status skf_abs_(skf_tensor target);
/** skf_sqrt() in place. */
skf_status skf_sqrt_(skf_tensor target);
/** skf_exp() in place. */
skf_status skf_exp_(skf_tensor target);
/** skf_log() in place. */
skf_status skf_log_(skf_tensor target);
/** skf_tanh() in place. */
skf_status skf_tanh_(skf_tensor target);
/** skf_relu() in place. */
skf_status skf_relu_(skf_tensor target);
/** skf_sigmoid() in place. */
skf_status skf_sigmoid_(skf_tensor target);
/** skf_silu() in place. */
skf_status skf_silu_(skf_tensor target);
/** @} */

SKF__END_DECLS

#endif
