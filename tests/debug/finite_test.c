/* The check for NaNs and infinities. */
#include "tests/debug/text.h"

TEST_LOOP(the_first_op_that_makes_one_is_named_in_every_dtype, 4)
{
    const skf_tensor x = skf_to(skf_from(SKF_FLOATS(4, 0, -1, 1), SKF_DIMS(2, 2)), .dtype = SKF_F32 + index);
    skf_log(x);
    ASSERT_OK();
    skf_set_check_finite(true);
    skf_exp(skf_sqrt(skf_transpose(x, 0, 1)));
    ASSERT_ERROR(SKF_ENONFINITE, "sqrt: made a NaN; its inputs are");
    skf_reciprocal(x);
    ASSERT_ERROR(SKF_ENONFINITE, "reciprocal: made an infinity");
    skf_div_(skf_select(x, 1, 0), skf_scalar(0));
    ASSERT_ERROR(SKF_ENONFINITE, "div_: made an infinity");
}

TEST(a_nan_in_the_data_is_reported_with_the_module_that_meets_it)
{
    skf_module *m = new_root_module("root");
    skf_set_check_finite(true);
    skf_forward(m, skf_full(SKF_DIMS(2, 4000), NAN));
    ASSERT_ERROR(SKF_ENONFINITE, "relu: was given a NaN in module 1.0; its inputs are f32[2, 4000]");
    skf_module_free(m);
}

TEST(a_backward_fault_names_its_op_and_the_forward_op_and_writes_no_gradient)
{
    skf_module *m = new_root_module("root");
    skf_set_check_finite(true);
    const skf_tensor x = skf_zeros(SKF_DIMS(1, 2), .requires_grad = true), loss = skf_sum(skf_forward(m, x));
    skf_module_free(m);
    ASSERT_OK();
    skf_backward(loss);
    ASSERT_ERROR(SKF_ENONFINITE,
                 "div made an infinity in the gradient of input 0 [1, 2] of the forward op sqrt in module 1.root");
    ck_assert(skf_is_none(skf_grad(x)));
}

static skf_tensor spoil(skf_tensor grad, void *user)
{
    (void)user;
    return skf_full_like(grad, INFINITY);
}

TEST(a_gradient_from_a_hook_is_checked_too)
{
    const skf_tensor x = skf_ones(SKF_DIMS(1), .requires_grad = true);
    skf_add_hook(x, spoil, NULL);
    skf_set_check_finite(true);
    skf_backward(skf_neg(x));
    ASSERT_ERROR(SKF_ENONFINITE, "reaches a leaf has an infinity");
}

TEST(masks_are_not_faults_until_they_reach_a_loss)
{
    skf_set_check_finite(true);
    const skf_tensor x = skf_zeros(SKF_DIMS(2, 2), .requires_grad = true);
    const skf_tensor hidden = skf_eq(skf_eye(2, 2), skf_scalar(0));
    const skf_tensor masked[] = {skf_masked_fill(x, hidden, -INFINITY), skf_where(hidden, skf_scalar(-INFINITY), x),
                                 skf_add(x, skf_triu(skf_full(SKF_DIMS(2, 2), -INFINITY), 1)),
                                 skf_sub(x, skf_masked_fill(skf_zeros(SKF_DIMS(2, 2)), hidden, INFINITY))};
    for (int i = 0; i < 4; i++) {
        skf_backward(skf_sum(skf_square(skf_softmax(masked[i], -1))), .retain_graph = true);
        skf_backward(skf_cross_entropy(masked[i], skf_arange(0, 2, 1, .dtype = SKF_I64)), .retain_graph = true);
        ASSERT_OK();
    }
    skf_cross_entropy(masked[0], skf_ones(SKF_DIMS(2), .dtype = SKF_I64));
    ASSERT_ERROR(SKF_ENONFINITE, "cross_entropy: made an infinity");
    skf_mul(masked[0], skf_scalar(0));
    ASSERT_ERROR(SKF_ENONFINITE, "mul: made a NaN");
}

static void log_forward(skf_context *context, const skf_tensor *inputs, skf_tensor *outputs)
{
    outputs[0] = skf_log(inputs[0]);
    if (skf_context_state(context))
        outputs[0] = skf_masked_fill(outputs[0], skf_le(inputs[0], skf_scalar(0)), 0);
}

TEST(an_op_is_judged_by_its_results_and_not_by_its_parts)
{
    skf_set_check_finite(true);
    skf_tensor x = skf_from(SKF_FLOATS(-1, 1), SKF_DIMS(2)), y;
    ck_assert_int_eq(skf_custom(&x, 1, &y, 1, .name = "safe_log", .forward = log_forward, .state = &x), SKF_OK);
    skf_custom(&x, 1, &y, 1, .name = "plain_log", .forward = log_forward);
    ASSERT_ERROR(SKF_ENONFINITE, "plain_log: made a NaN, first in its log");
}
