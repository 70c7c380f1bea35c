/* Results that are in range come out right when a step on the way is not, and infinities give their limits. */
#include "tests/test.h"

#include <stdlib.h>

static skf_tensor tracked(skf_dtype dtype, const double *values, int64_t count)
{
    const skf_tensor x = skf_clone(skf_to(skf_from(values, SKF_DIMS(count), .dtype = SKF_F64), .dtype = dtype));
    skf_set_requires_grad(x, true);
    return x;
}

#define NUMBERS(dtype, ...) \
    tracked(dtype, (const double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}) / sizeof(double))

static skf_tensor slope(skf_tensor y, skf_tensor x)
{
    return skf_gradient(skf_sum(y), x, .create_graph = true);
}

/* t in units of `unit`, so that a tolerance is relative. */
static skf_tensor in_units(skf_tensor t, double unit)
{
    return skf_div(skf_to(t, .dtype = SKF_F64), skf_scalar(unit));
}

TEST_LOOP(a_norm_and_its_slopes_do_not_depend_on_the_unit, 6)
{
    static const struct {
        skf_dtype dtype;
        double unit;
    } cases[] = {{SKF_F32, 1e19},     {SKF_F32, 1e-30}, {SKF_F32, 6e37},
                 {SKF_BF16, 0x1p100}, {SKF_F64, 1e200}, {SKF_F64, 1e-200}};
    const double unit = cases[index].unit, tolerance = cases[index].dtype == SKF_BF16 ? 1e-2 : 1e-6;
    const skf_tensor x = NUMBERS(cases[index].dtype, 3 * unit, -4 * unit), norm = skf_vector_norm(x);
    ASSERT_NEAR(in_units(norm, unit), tolerance, 5);
    const skf_tensor first = slope(norm, x);
    ASSERT_NEAR(first, tolerance, 0.6, -0.8);
    ASSERT_NEAR(in_units(slope(skf_select(first, 0, 0), x), 1 / unit), tolerance, 16.0 / 125, 12.0 / 125);
    const skf_tensor cubic = skf_vector_norm(x, .p = 3);
    ASSERT_NEAR(in_units(cubic, unit), tolerance, cbrt(91));
    ASSERT_NEAR(slope(cubic, x), tolerance, 9 / cbrt(91 * 91), -16 / cbrt(91 * 91));
    const skf_tensor spread = skf_std(x, .biased = true);
    ASSERT_NEAR(in_units(spread, unit), tolerance, 3.5);
    ASSERT_NEAR(slope(spread, x), tolerance, 0.5, -0.5);
}

TEST(a_norm_of_high_order_nears_the_extreme)
{
    const skf_tensor x = NUMBERS(SKF_F32, 10, 20), norm = skf_vector_norm(x, .p = 32);
    ASSERT_NEAR(norm, 1e-6, 20);
    ASSERT_NEAR(slope(norm, x), 1e-6, 0x1p-31, 1);
    ASSERT_NEAR(skf_vector_norm(x, .p = -64), 1e-6, 10);
}

TEST(a_norm_may_be_written_before_its_gradient_is_taken)
{
    const skf_tensor x = NUMBERS(SKF_F32, 3, 4), norm = skf_vector_norm(x);
    skf_add_(norm, skf_scalar(1));
    ASSERT_NEAR(slope(norm, x), 1e-6, 0.6, 0.8);
}

TEST(sums_and_products_pass_through_numbers_that_f32_cannot_hold)
{
    ASSERT_NEAR(in_units(skf_sum(NUMBERS(SKF_F32, 3e38, -3e38, 3e38, -2e38)), 1e38), 1e-6, 1);
    const skf_tensor large = skf_full(SKF_DIMS(70, 3, 40), 3e38);
    ASSERT_NEAR(in_units(skf_mean(large, .axes = SKF_DIMS(0, 2)), 1e38), 1e-6, 3, 3, 3);
    ASSERT_NEAR(in_units(skf_prod(NUMBERS(SKF_F32, 1e30, 1e-30, 1e30, 1e-25)), 1e5), 1e-6, 1);
    const skf_tensor small = NUMBERS(SKF_F32, 1e-30, 2e-30);
    ASSERT_NEAR(in_units(slope(skf_prod(small), small), 1e-30), 1e-6, 2, 1);
}

TEST(a_variance_ignores_the_rounding_of_the_mean)
{
    ASSERT_VALUES(skf_var(NUMBERS(SKF_F32, 1e8, 1e8 + 8)), 32);
    ASSERT_VALUES(skf_var(skf_full(SKF_DIMS(1000), 1.1e30)), 0);
}

TEST(log_sum_exp_has_a_slope_at_infinities)
{
    const skf_tensor x = NUMBERS(SKF_F32, 0.5);
    const skf_tensor nothing = skf_logsumexp(skf_add(x, skf_full(SKF_DIMS(2), -INFINITY)), .keepdim = true);
    ASSERT_VALUES(slope(skf_logsumexp(skf_cat((skf_tensor[]){nothing, x}, 2, 0)), x), 1);
    const skf_tensor y = NUMBERS(SKF_F32, 1, INFINITY, -INFINITY);
    ck_assert(skf_item(skf_logsumexp(y)) == INFINITY);
    ASSERT_VALUES(slope(skf_logsumexp(y), y), 0, 1, 0);
}

TEST(equal_logits_share_evenly_however_large_they_are)
{
    const skf_tensor x = NUMBERS(SKF_F32, 1.6e9, 1.6e9, 1.6e9, 1.6e9),
                     label = skf_zeros((skf_dims){0}, .dtype = SKF_I64);
    ASSERT_NEAR(skf_log_softmax(x, 0), 1e-6, -log(4), -log(4), -log(4), -log(4));
    ASSERT_NEAR(skf_gradient(skf_logsumexp(x), x), 1e-6, 0.25, 0.25, 0.25, 0.25);
    ASSERT_NEAR(skf_cross_entropy(x, label), 1e-6, log(4));
    ASSERT_NEAR(skf_gradient(skf_cross_entropy(x, label), x), 1e-6, -0.75, 0.25, 0.25, 0.25);
}

TEST(softmax_is_nan_only_where_it_has_no_limit)
{
    ASSERT_VALUES(skf_softmax(NUMBERS(SKF_F32, 1, INFINITY, -INFINITY), 0), 0, 1, 0);
    ASSERT_VALUES(skf_softmax(NUMBERS(SKF_F32, 1, INFINITY, INFINITY), 0), NAN, NAN, NAN);
    ASSERT_VALUES(skf_softmax(NUMBERS(SKF_F32, NAN, INFINITY), 0), NAN, NAN);
    ASSERT_VALUES(skf_softmax(NUMBERS(SKF_F32, -INFINITY, -INFINITY), 0), NAN, NAN);
}

TEST(an_infinitely_sure_right_answer_costs_nothing)
{
    const skf_tensor x = NUMBERS(SKF_F32, INFINITY, -INFINITY), target = NUMBERS(SKF_F32, 1, 0);
    const skf_tensor losses[] = {skf_bce_with_logits(x, target), skf_cross_entropy(x, target),
                                 skf_cross_entropy(x, skf_zeros((skf_dims){0}, .dtype = SKF_I64))};
    for (int i = 0; i < 3; i++) {
        ASSERT_VALUES(losses[i], 0);
        ASSERT_VALUES(skf_gradient(losses[i], x), 0, 0);
    }
    const skf_tensor ignored = skf_bce_with_logits(skf_neg(x), target, .weight = skf_zeros(SKF_DIMS(2)));
    ASSERT_VALUES(ignored, 0);
    ASSERT_VALUES(skf_gradient(ignored, x), 0, 0);
}

TEST_LOOP(a_gate_is_flat_or_straight_far_out, 4)
{
    skf_tensor (*const gates[])(skf_tensor) = {skf_silu, skf_gelu, skf_gelu_tanh, skf_hardswish};
    const skf_tensor x = NUMBERS(SKF_F32, -INFINITY, -3e38, 3e38, INFINITY), first = slope(gates[index](x), x);
    ASSERT_VALUES(skf_eq(gates[index](x), skf_relu(x)), 1, 1, 1, 1);
    ASSERT_VALUES(first, 0, 0, 1, 1);
    ASSERT_VALUES(slope(first, x), 0, 0, 0, 0);
}

TEST(gelu_keeps_its_digits_in_the_lower_tail)
{
    const skf_tensor x = skf_linspace(-12, 4, 1000);
    double *inputs = read_doubles(x), *values = read_doubles(skf_gelu(x));
    for (int i = 0; i < 1000; i++) {
        const double exact = inputs[i] * erfc(-inputs[i] * M_SQRT1_2) / 2;
        /* The exponential magnifies the rounding of x^2 / 2. */
        ck_assert_double_le(fabs(values[i] - exact), (5e-7 + 1.5e-7 * inputs[i] * inputs[i]) * fabs(exact));
    }
    free(inputs);
    free(values);
}

TEST(a_scaled_f16_gradient_passes_through_slopes_that_f16_cannot_hold)
{
    const skf_tensor small = NUMBERS(SKF_F16, 0x1p-7), large = NUMBERS(SKF_F16, 512), scale = skf_scalar(1024);
    ASSERT_VALUES(slope(skf_mul(skf_div(skf_scalar(0x1p-13), small), scale), small), -2048);
    ASSERT_NEAR(in_units(slope(skf_mul(skf_atan(large), scale), large), 0x1p-8), 1e-3, 1);
}
