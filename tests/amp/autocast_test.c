/* Autocast's lists, nesting and cache of cast weights. */
#include "tests/test.h"

#include <stdio.h>

static skf_tensor product(skf_tensor weight)
{
    return skf_linear(skf_from(SKF_FLOATS(1, 2), SKF_DIMS(1, 2), .dtype = SKF_F32), weight, SKF_NONE);
}

TEST(a_cast_cached_with_grad_off_still_carries_a_gradient)
{
    const skf_tensor weight = skf_ones(SKF_DIMS(2, 2), .requires_grad = true);
    skf_autocast();
    skf_set_grad(false);
    product(weight);
    skf_set_grad(true);
    skf_backward(skf_sum(product(weight)));
    ASSERT_VALUES(skf_grad(weight), 1, 2, 1, 2);
    ck_assert_int_eq(skf_dtype_of(skf_grad(weight)), SKF_F32);
}

TEST(a_weight_is_cast_once_per_write_whatever_its_views)
{
    const skf_tensor weight = skf_from(SKF_FLOATS(1, 2, 3, 4), SKF_DIMS(2, 2), .requires_grad = true);
    const skf_tensor x = skf_ones(SKF_DIMS(1, 2), .dtype = SKF_BF16);
    skf_autocast();
    const int64_t before = skf_counter(SKF_CASTS);
    ASSERT_VALUES(skf_matmul(x, weight), 4, 6);
    ASSERT_VALUES(skf_matmul(x, skf_transpose(weight, 0, 1)), 3, 7);
    ASSERT_VALUES(skf_linear(x, skf_narrow(weight, 0, 1, 1), SKF_NONE), 7);
    ck_assert_int_eq(skf_counter(SKF_CASTS) - before, 1);
    skf_fill_(skf_select(skf_detach(weight), 0, 0), 10);
    ASSERT_VALUES(skf_matmul(x, weight), 13, 14);
    ck_assert_int_eq(skf_counter(SKF_CASTS) - before, 2);
}

TEST(levels_nest_by_scope)
{
    const skf_tensor weight = skf_ones(SKF_DIMS(2, 2));
    skf_autocast(.dtype = SKF_F16);
    {
        SKF_SCOPED;
        skf_autocast(.level = SKF_AMP_O0);
        ck_assert_int_eq(skf_dtype_of(product(weight)), SKF_F32);
    }
    ck_assert_int_eq(skf_dtype_of(product(weight)), SKF_F16);
}

TEST(lists_move_ops_and_refuse_bad_names)
{
    const skf_tensor weight = skf_ones(SKF_DIMS(2, 2));
    skf_autocast(.allow = "exp, relu", .block = "linear");
    ck_assert_int_eq(skf_autocast(.allow = "relu,lineer"), SKF_EINVAL);
    ASSERT_ERROR(SKF_EINVAL, "\"lineer\"");
    skf_autocast(.allow = "exp", .block = "log,exp");
    ASSERT_ERROR(SKF_EINVAL, "exp is on both");
    skf_autocast(.dtype = SKF_F64);
    ASSERT_ERROR(SKF_EINVAL, "bf16 or f16");
    ck_assert_int_eq(skf_dtype_of(product(weight)), SKF_F32);
    ck_assert_int_eq(skf_dtype_of(skf_exp(weight)), SKF_BF16);
    ck_assert_int_eq(skf_dtype_of(skf_relu(weight)), SKF_BF16);
}

TEST(a_blocked_op_reads_low_precision_without_a_cast)
{
    const skf_tensor x = skf_full(SKF_DIMS(1), 12, .dtype = SKF_F16);
    skf_autocast(.dtype = SKF_F16);
    const int64_t before = skf_counter(SKF_CASTS);
    ASSERT_NEAR(skf_exp(x), 1e-6, exp(12));
    ck_assert_int_eq(skf_counter(SKF_CASTS), before);
}

TEST(the_lists_that_a_process_remembers_are_bounded)
{
    const char *ops[] = {"exp", "log", "sin", "cos", "add", "sub", "mul", "div", "abs", "neg", "erf", "tan", "sum"};
    int accepted = 0;
    for (int chosen = 1; chosen <= 4097; chosen++) {
        char names[64] = "";
        for (int i = 0, used = 0; i < 13; i++)
            used += chosen >> i & 1 ? snprintf(names + used, sizeof names - (size_t)used, "%s,", ops[i]) : 0;
        accepted += skf_autocast(.allow = names) == SKF_OK;
    }
    ASSERT_ERROR(SKF_ELIMIT, "4096 distinct");
    ck_assert_int_eq(accepted, 4096);
    ck_assert_int_eq(skf_autocast(.allow = "exp"), SKF_OK);
}
