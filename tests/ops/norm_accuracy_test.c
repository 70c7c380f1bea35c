/* The norms on the CPU, where f32 arithmetic would lose the answer. */
#include "tests/ops/norm_accuracy.h"

TEST_LOOP(norms_take_extreme_magnitudes, 2 * NORMS)
{
    skf_set_fusion(index < NORMS);
    check_extreme_magnitudes(index % NORMS, "cpu");
}

TEST_LOOP(norms_keep_their_digits_in_long_sums, NORMS)
{
    check_long_sums(index, "cpu", 1 << 20);
}

/* Beyond 2^24, where a sum of ones stops growing in f32. Half are 0 and half 2, so they normalize to -1 and 1. */
TEST_LOOP(twenty_million_values_have_their_mean_and_variance, 2)
{
    const int64_t half = 10000000;
    const skf_tensor x = skf_zeros(SKF_DIMS(1, 1, 2 * half), .dtype = SKF_BF16);
    skf_fill_(skf_narrow(x, 2, half, half), 2);
    ASSERT_VALUES(skf_narrow(index ? skf_layer_norm(x, 2) : skf_batch_norm(x), 2, half - 1, 2), -1, 1);
}

TEST_LOOP(an_overflowing_batch_leaves_no_mark_on_running_statistics, 2)
{
    check_an_overflow_leaves_no_mark(index, "cpu");
}

TEST(a_layer_that_meets_an_overflow_first_ends_with_the_mean_of_the_good_batches)
{
    skf_module *norm = skf_nn_batch_norm(1);
    const skf_tensor good = skf_from(SKF_FLOATS(440, 460), SKF_DIMS(2, 1), .dtype = SKF_F16);
    skf_forward(norm, skf_mul(good, good));
    for (int step = 0; step < 99; step++)
        skf_forward(norm, good);
    ASSERT_NEAR(skf_module_tensor(norm, "running_mean"), 1e-6, 450 * (1 - pow(0.9, 99)));
    skf_module_free(norm);
}

TEST_LOOP(running_statistics_keep_thousands_of_tiny_updates, 6)
{
    check_steady_updates(index % 2, "cpu", (skf_dtype[]){SKF_F32, SKF_F16, SKF_BF16}[index / 2], 1e-4, 5000);
}

TEST_LOOP(low_precision_running_statistics_reach_a_steady_value, 2)
{
    check_steady_updates(BATCH, "cpu", index ? SKF_F16 : SKF_BF16, 0.1, 1000);
}

TEST_LOOP(a_variance_beyond_f64_is_not_silent, NORMS)
{
    const skf_tensor t[] = {skf_mul(spread_about(SKF_DIMS(1, 1, 4), 0, 1e100), skf_scalar(1e100)), SKF_NONE, SKF_NONE};
    ASSERT_VALUES(by_kernel(&(norm_case){index, .eps = 1e-5}, t), NAN, NAN, NAN, NAN);
}

TEST(running_statistics_in_f64_keep_their_digits_beside_f32_data)
{
    const skf_tensor mean = skf_zeros(SKF_DIMS(1), .dtype = SKF_F64),
                     variance = skf_ones(SKF_DIMS(1), .dtype = SKF_F64);
    const skf_tensor x = skf_from(SKF_FLOATS(1e7F, 1e7F + 1), SKF_DIMS(2, 1));
    skf_batch_norm(x, .running_mean = mean, .running_var = variance, .momentum = 1, .biased_running_var = true);
    ASSERT_VALUES(mean, 1e7 + 0.5);
    ASSERT_NEAR(skf_batch_norm(x, .running_mean = mean, .running_var = variance, .eval = true), 1e-4, -1, 1);
}

TEST(a_running_variance_that_does_not_fit_stays_finite)
{
    const skf_tensor mean = skf_zeros(SKF_DIMS(1)), variance = skf_ones(SKF_DIMS(1), .dtype = SKF_F16);
    skf_batch_norm(skf_from(SKF_FLOATS(-1e4F, 1e4F), SKF_DIMS(2, 1)), .running_mean = mean, .running_var = variance);
    ASSERT_VALUES(variance, 65504);
}
