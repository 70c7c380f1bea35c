/* Named options: a zero that is written out, one that is left out, and a struct that is zeroed. */
#include "tests/test.h"

#include <math.h>

/* A weight of 1 after some steps with these gradients. */
static skf_tensor after_steps(skf_optimizer *o, skf_tensor weight, double first, double second)
{
    for (int step = 0; step < 2; step++) {
        skf_optimizer_zero_grad(o);
        skf_backward(skf_mul(skf_sum(weight), skf_scalar(step ? second : first)));
        skf_optimizer_step(o);
    }
    skf_optimizer_free(o);
    return weight;
}

#define WEIGHT skf_ones(SKF_DIMS(1), .requires_grad = true)
#define ONLY(w) .tensors = (skf_tensor[]){w}, .tensor_count = 1

TEST(a_group_with_a_written_zero_rate_does_not_move)
{
    const skf_tensor w[] = {WEIGHT, WEIGHT, WEIGHT, WEIGHT, WEIGHT};
    skf_optimizer *o = skf_sgd(NULL, 0.25, .weight_decay = 1, .tensors = w, .tensor_count = 5);
    const double computed = skf_item(skf_zeros(SKF_DIMS(1)));
    skf_optimizer_add_group(o, ONLY(w[0]), .lr = 0, .weight_decay = 0);
    skf_optimizer_add_group(o, ONLY(w[1]), .weight_decay = computed);
    skf_optimizer_add_group(o, ONLY(w[2]), .weight_decay = SKF_ZERO);
    skf_optimizer_add_group(o, ONLY(w[3]));
    const skf_optimizer_group_options zeroed = {.struct_size = sizeof zeroed, ONLY(w[4]), .lr = 0};
    skf_optimizer_add_group_with(o, &zeroed);
    skf_backward(skf_sum(skf_cat(w, 5, 0)));
    skf_optimizer_step(o);
    ASSERT_VALUES(skf_cat(w, 5, 0), 1, 0.75, 0.75, 0.5, 0.5);
    skf_optimizer_free(o);
}

TEST(a_struct_of_another_size_is_refused)
{
    const skf_tensor w = WEIGHT;
    const skf_sgd_options shorter = {.struct_size = offsetof(skf_sgd_options, dampening), ONLY(w)};
    ck_assert_ptr_null(skf_sgd_with(NULL, 0.1, &shorter));
    ASSERT_ERROR(SKF_EINVAL, "struct_size is");
    ck_assert_ptr_null(skf_sgd_with(NULL, 0.1, &(skf_sgd_options){.struct_size = 520, ONLY(w)}));
    ASSERT_ERROR(SKF_EINVAL, "struct_size is 520");
}

TEST(zero_betas_and_eps_make_adam_follow_the_sign)
{
    skf_tensor w = WEIGHT;
    ASSERT_NEAR(after_steps(skf_adam(NULL, 0.25, ONLY(w), .betas = {0, 0}, .eps = 0), w, 1e-9, -3), 1e-6, 1);
    w = WEIGHT;
    ASSERT_NEAR(after_steps(skf_rmsprop(NULL, 0.25, ONLY(w), .alpha = 0, .eps = 0), w, 1e-9, -3), 1e-6, 1);
}

TEST(a_pair_that_c_pads_keeps_its_second_default)
{
    const skf_tensor padded = WEIGHT, whole = WEIGHT;
    ASSERT_CLOSE(after_steps(skf_adam(NULL, 0.25, ONLY(padded), .betas = {0.5}), padded, 1, -3),
                 after_steps(skf_adam(NULL, 0.25, ONLY(whole), .betas = {0.5, 0.999}), whole, 1, -3), 0);
}

/* With no memory of squares, the steps are 1 and ((0.25 - 1.5) / 0.75) / 3, times the rate. */
TEST(a_written_second_beta_of_zero_is_zero)
{
    const double expected = 1 - 0.25 * (1 - 5.0 / 9), given[] = {0.5, 0};
    skf_tensor w = WEIGHT;
    ASSERT_NEAR(after_steps(skf_adam(NULL, 0.25, ONLY(w), .betas = {0.5, 0}), w, 1, -3), 1e-6, expected);
    w = WEIGHT;
    ASSERT_NEAR(after_steps(skf_adam(NULL, 0.25, .betas = {given[0], given[1]}, ONLY(w)), w, 1, -3), 1e-6, expected);
    w = WEIGHT;
    ASSERT_NEAR(after_steps(skf_adam(NULL, 0.25, ONLY(w), .betas[0] = 0.5, .betas[1] = 0), w, 1, -3), 1e-6, expected);
    w = WEIGHT;
    const skf_tensor whole = WEIGHT;
    ASSERT_CLOSE(after_steps(skf_adam(NULL, 0.25, .betas = {fmin(0, 1)}, ONLY(w)), w, 1, -3),
                 after_steps(skf_adam(NULL, 0.25, ONLY(whole), .betas = {0, 0.999}), whole, 1, -3), 0);
}

TEST(written_zeros_reach_the_ops)
{
    const skf_tensor x = skf_from(SKF_FLOATS(0, 3e-4F, 4e-4F, 0), SKF_DIMS(1, 4));
    ASSERT_VALUES(skf_vector_norm(x, .p = 0), 2);
    ASSERT_NEAR(skf_rms_norm(x, 1, .eps = 0), 1e-6, 0, 1.2, 1.6, 0);
    const skf_tensor rows = skf_from(SKF_FLOATS(1, 3), SKF_DIMS(2, 1));
    ASSERT_VALUES(skf_attention(rows, rows, rows, .scale = 0), 2, 2);
    const skf_tensor weight = skf_ones(SKF_DIMS(1, 2));
    skf_init_xavier_normal_(weight, .gain = 0);
    ASSERT_VALUES(skf_abs(weight), 0, 0);
}

TEST_LOOP(norm_layers_tell_a_written_zero_from_an_omitted_option, 2)
{
    skf_module *still = index ? skf_nn_batch_norm(1, .momentum = 0, .eps = 0)
                              : skf_nn_instance_norm(1, .running_stats = true, .momentum = 0, .eps = 0);
    skf_module *usual = index ? skf_nn_batch_norm(1) : skf_nn_instance_norm(1, .running_stats = true);
    const skf_tensor x = skf_from(SKF_FLOATS(0, 2e-3F), SKF_DIMS(1, 1, 2));
    ASSERT_NEAR(skf_forward(still, x), 1e-6, -1, 1);
    ASSERT_VALUES(skf_module_tensor(still, "running_mean"), 0);
    ASSERT_NEAR(skf_forward(usual, x), 1e-6, -1 / sqrt(11), 1 / sqrt(11));
    ASSERT_NEAR(skf_module_tensor(usual, "running_mean"), 1e-9, 1e-4);
    skf_module_free(still);
    skf_module_free(usual);
}

TEST(an_option_is_evaluated_once_and_may_hold_another_call)
{
    int evaluations = 0;
    const skf_tensor x = skf_from(SKF_FLOATS(3, 3), SKF_DIMS(2));
    ASSERT_NEAR(skf_rms_norm(x, 0, .weight = skf_rms_norm(x, 0, .eps = 27), .eps = evaluations++), 1e-6, 0.5, 0.5);
    ck_assert_int_eq(evaluations, 1);
}
