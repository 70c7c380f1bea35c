/* The formulas. None of them calls a fused op that would do the whole job. */
#include "formulas.h"

#define LAST .axes = SKF_DIMS(-1), .keepdim = true

static skf_tensor plus(skf_tensor x, double number)
{
    return skf_add(x, skf_scalar(number));
}

static skf_tensor times(skf_tensor x, double number)
{
    return skf_mul(x, skf_scalar(number));
}

static skf_tensor complement(skf_tensor x)
{
    return skf_sub(skf_scalar(1), x);
}

skf_tensor mish(skf_tensor a, skf_tensor b, skf_tensor c)
{
    return skf_mul(skf_mul(skf_mul(a, skf_tanh(skf_softplus(a))), b), c);
}

skf_tensor rms_gate(skf_tensor a, skf_tensor b, skf_tensor c)
{
    const skf_tensor normed = skf_mul(a, skf_rsqrt(plus(skf_mean(skf_square(a), LAST), 1e-5)));
    return skf_mul(skf_silu(skf_mul(normed, c)), b);
}

skf_tensor rotary(skf_tensor a, skf_tensor b, skf_tensor c)
{
    skf_tensor halves[2];
    skf_split(a, -1, NULL, halves, 2);
    return skf_add(skf_mul(a, b), skf_mul(skf_cat((skf_tensor[]){skf_neg(halves[1]), halves[0]}, 2, -1), c));
}

skf_tensor focal(skf_tensor a, skf_tensor b, skf_tensor c)
{
    const skf_tensor p = skf_sigmoid(a), t = skf_sigmoid(b);
    const skf_tensor miss = skf_add(skf_mul(p, complement(t)), skf_mul(complement(p), t));
    return skf_mul(skf_mul(skf_square(miss), skf_sub(skf_softplus(a), skf_mul(a, t))), c);
}

skf_tensor lstm_gates(skf_tensor a, skf_tensor b, skf_tensor c)
{
    enum { INPUT, FORGET, CELL, OUTPUT, GATES };
    skf_tensor gates[GATES];
    skf_split(skf_add(a, c), -1, NULL, gates, GATES);
    const skf_tensor cell =
        skf_add(skf_mul(skf_sigmoid(gates[FORGET]), b), skf_mul(skf_sigmoid(gates[INPUT]), skf_tanh(gates[CELL])));
    return skf_mul(skf_sigmoid(gates[OUTPUT]), skf_tanh(cell));
}

skf_tensor gelu_gate(skf_tensor a, skf_tensor b, skf_tensor c)
{
    const skf_tensor x = skf_add(a, c), inner = skf_add(x, times(skf_mul(skf_mul(x, x), x), 0.044715));
    return skf_mul(skf_mul(times(x, 0.5), plus(skf_tanh(times(inner, 0.79788456)), 1)), b);
}

static skf_tensor standardized(skf_tensor a, skf_tensor b, skf_tensor c, skf_dims axes)
{
    const skf_tensor centred = skf_sub(a, skf_mean(a, .axes = axes, .keepdim = true));
    const skf_tensor variance = skf_mean(skf_square(centred), .axes = axes, .keepdim = true);
    return skf_add(skf_mul(skf_div(centred, skf_sqrt(plus(variance, 1e-5))), b), c);
}

skf_tensor row_norm(skf_tensor a, skf_tensor b, skf_tensor c)
{
    return standardized(a, b, c, SKF_DIMS(-1));
}

skf_tensor image_norm(skf_tensor a, skf_tensor b, skf_tensor c)
{
    return skf_relu(standardized(a, b, c, SKF_DIMS(0, 2, 3)));
}

skf_tensor pixel_norm(skf_tensor a, skf_tensor b, skf_tensor c)
{
    return standardized(a, b, c, SKF_DIMS(1));
}

skf_tensor short_softmax(skf_tensor a, skf_tensor b, skf_tensor c)
{
    const skf_tensor scores = skf_add(a, c), powers = skf_exp(skf_sub(scores, skf_amax(scores, LAST)));
    return skf_mul(skf_div(powers, skf_sum(powers, LAST)), b);
}

skf_tensor cosine(skf_tensor a, skf_tensor b, skf_tensor c)
{
    const skf_tensor x = skf_mul(a, c);
    const skf_tensor lengths = skf_mul(skf_sum(skf_square(x), LAST), skf_sum(skf_square(b), LAST));
    return skf_div(skf_sum(skf_mul(x, b), LAST), skf_sqrt(lengths));
}

skf_tensor huber(skf_tensor a, skf_tensor b, skf_tensor c)
{
    const skf_tensor error = skf_abs(skf_sub(a, b));
    const skf_tensor losses = skf_where(skf_lt(error, skf_scalar(1)), times(skf_square(error), 0.5), plus(error, -0.5));
    return skf_mean(skf_mul(losses, c), .axes = SKF_DIMS(0));
}
