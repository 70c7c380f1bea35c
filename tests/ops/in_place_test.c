/* Writes in place, and what views, reshapes and the graph see of them. */
#include "tests/test.h"

static skf_tensor counting(void)
{
    return skf_from(SKF_FLOATS(1, 2, 3, 4, 5, 6), SKF_DIMS(2, 3));
}

TEST(a_view_shares_writes_and_a_reshape_does_not)
{
    const skf_tensor x = counting(), column = skf_narrow(x, 1, -1, 1), flat = skf_reshape(x, SKF_DIMS(-1)),
                     later = skf_flatten(x, 0, 1);
    skf_fill_(column, 0);
    skf_mul_(later, skf_scalar(2));
    ASSERT_VALUES(x, 1, 2, 0, 4, 5, 0);
    ASSERT_VALUES(flat, 1, 2, 3, 4, 5, 6);
    ASSERT_VALUES(later, 2, 4, 6, 8, 10, 12);
}

TEST(reshape_copies_only_where_strides_cannot_serve)
{
    const skf_tensor x = skf_permute(skf_reshape(skf_arange(0, 24, 1), SKF_DIMS(2, 3, 4)), SKF_DIMS(2, 0, 1));
    const int64_t kernels = skf_counter(SKF_KERNELS);
    const skf_tensor shared = skf_reshape(x, SKF_DIMS(2, 1, 2, 3, 2));
    ck_assert_int_eq(skf_counter(SKF_KERNELS), kernels);
    ASSERT_VALUES(skf_select(skf_select(shared, 0, 1), 1, 0), 2, 6, 10, 14, 18, 22);
    ASSERT_VALUES(skf_select(skf_reshape(x, SKF_DIMS(3, 8)), 0, 0), 0, 4, 8, 12, 16, 20, 1, 5);
}

TEST(an_overlapping_source_is_read_before_it_is_written)
{
    const skf_tensor x = skf_arange(0, 3000, 1);
    skf_add_(skf_narrow(x, 0, 1, 2999), skf_narrow(x, 0, 0, 2999));
    ASSERT_VALUES(skf_narrow(x, 0, -2, 2), 2997 + 2998, 2998 + 2999);
    const skf_tensor square = skf_from(SKF_FLOATS(1, 2, 3, 4), SKF_DIMS(2, 2));
    skf_copy_(square, skf_transpose(square, 0, 1));
    ASSERT_VALUES(square, 1, 3, 2, 4);
}

TEST(a_target_keeps_its_shape_and_kind)
{
    skf_add_(skf_expand(skf_ones(SKF_DIMS(1)), SKF_DIMS(3)), skf_scalar(1));
    ASSERT_ERROR(SKF_EINVAL, "overlaps itself");
    skf_add_(skf_ones(SKF_DIMS(3)), counting());
    ASSERT_ERROR(SKF_ESHAPE, "add_: the result has shape [2, 3]");
    const skf_tensor integers = skf_ones(SKF_DIMS(3), .dtype = SKF_I64);
    skf_add_(integers, skf_scalar(0.5));
    ASSERT_ERROR(SKF_EDTYPE, "i64");
    skf_copy_(integers, skf_scalar(2.5));
    ASSERT_VALUES(integers, 2, 2, 2);
}

TEST(a_recorded_write_replaces_the_node)
{
    const skf_tensor x = skf_full(SKF_DIMS(1), 3, .requires_grad = true), y = skf_add(x, x), alias = skf_detach(y);
    skf_mul_(y, y);
    skf_add_(y, x);
    const skf_tensor total = skf_zeros(SKF_DIMS(1), .dtype = SKF_F64);
    skf_sub_(total, y);
    ASSERT_VALUES(alias, 39);
    ASSERT_VALUES(skf_gradient(total, x), -25);
}

TEST(a_recorded_write_refuses_a_leaf)
{
    const skf_tensor leaf = skf_ones(SKF_DIMS(2), .requires_grad = true), y = skf_neg(leaf);
    skf_relu_(leaf);
    ASSERT_ERROR(SKF_EGRAD, "leaf");
    skf_relu_(y);
    ASSERT_VALUES(y, 0, 0);
    skf_set_grad(false);
    skf_add_(leaf, leaf);
    ASSERT_VALUES(leaf, 2, 2);
}

TEST(a_scalar_takes_the_dtype_it_meets)
{
    const skf_tensor integers = skf_full(SKF_DIMS(1), 3, .dtype = SKF_I32);
    ck_assert_int_eq(skf_dtype_of(skf_mul(integers, skf_scalar(2))), SKF_I32);
    ck_assert_int_eq(skf_dtype_of(skf_mul(integers, skf_scalar(2.5))), SKF_F32);
    ck_assert_int_eq(skf_dtype_of(skf_scalar(2)), SKF_F32);
    ASSERT_VALUES(skf_mul(skf_ones(SKF_DIMS(1), .dtype = SKF_F64), skf_scalar(0.1)), 0.1);
    ASSERT_VALUES(skf_mul(skf_full(SKF_DIMS(1), 0.25, .dtype = SKF_F16), skf_scalar(65536)), 16384);
    ASSERT_VALUES(skf_eq(skf_full(SKF_DIMS(1), 0.1, .dtype = SKF_BF16), skf_scalar(0.1)), 1);
}

TEST_LOOP(nan_comes_out_of_relu_and_clamp, 4)
{
    const skf_tensor x = skf_full(SKF_DIMS(19), NAN, .dtype = (skf_dtype)(SKF_F32 + index));
    const skf_tensor results[] = {skf_relu(x), skf_relu6(x),  skf_clamp(x, 0, 1),
                                  skf_tanh(x), skf_elu(x, 1), skf_maximum(skf_scalar(1), x)};
    for (size_t i = 0; i < sizeof results / sizeof *results; i++)
        ASSERT_VALUES(skf_all(skf_isnan(results[i])), 1);
}
