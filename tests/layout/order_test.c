/* What each layout class does to memory order. */
#include "tests/test.h"

static const skf_dims channels_last = {{0, 2, 3, 1}, 4};

static bool is_channels_last(skf_tensor t)
{
    return skf_strides(t).dim[1] == 1;
}

TEST(a_heavy_op_reorders_once_and_the_rest_keep_the_order)
{
    const skf_tensor x = skf_randn(SKF_DIMS(2, 8, 6, 6), .requires_grad = true), bias = skf_randn(SKF_DIMS(8, 1, 1));
    const int64_t before = skf_counter(SKF_RELAYOUTS);
    const skf_tensor normed = skf_add(bias, skf_batch_norm(x));
    const skf_tensor joined = skf_cat((skf_tensor[]){normed, skf_softmax(skf_to(normed, .dtype = SKF_F32), 1)}, 2, 1);
    const skf_tensor y = skf_avg_pool2d(joined, .kernel = 2);
    ck_assert(is_channels_last(normed) && is_channels_last(joined) && is_channels_last(y));
    ck_assert_int_eq(skf_counter(SKF_RELAYOUTS) - before, 1);
    skf_backward(skf_sum(y));
    ck_assert_int_eq(skf_strides(skf_grad(x)).dim[3], 1);
}

TEST_LOOP(with_autotune_off_an_op_keeps_the_order_that_arrives, 2)
{
    const skf_tensor plain = skf_randn(SKF_DIMS(2, 8, 6, 6)), x = index ? skf_reorder(plain, channels_last) : plain;
    skf_set_layout_autotune(false);
    const skf_tensor y = skf_conv2d(skf_max_pool2d(skf_group_norm(x, 2), .kernel = 2), skf_ones(SKF_DIMS(8, 8, 1, 1)));
    ck_assert_int_eq(is_channels_last(y), index);
    ck_assert(!is_channels_last(skf_contiguous(y)));
}

TEST(nhwc_axes_cost_no_reorder)
{
    const skf_tensor x = skf_randn(SKF_DIMS(2, 6, 6, 16));
    const int64_t before = skf_counter(SKF_RELAYOUTS);
    const skf_tensor y =
        skf_max_pool2d(skf_batch_norm(x, .data_format = SKF_NHWC), .kernel = 2, .data_format = SKF_NHWC);
    ASSERT_SHAPE(y, 2, 3, 3, 16);
    ck_assert_int_eq(skf_strides(y).dim[3], 1);
    ck_assert_int_eq(skf_counter(SKF_RELAYOUTS), before);
}

TEST(flatten_gives_the_same_features_with_autotune_on_and_off)
{
    const skf_tensor x = skf_randn(SKF_DIMS(2, 16, 5, 5)), weight = skf_randn(SKF_DIMS(16, 16, 3, 3));
    const skf_tensor tuned = skf_flatten(skf_conv2d(x, weight), 1, 3);
    skf_set_layout_autotune(false);
    ASSERT_CLOSE(skf_flatten(skf_conv2d(x, weight), 1, 3), tuned, 1e-4);
}
