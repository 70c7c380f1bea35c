/* matmul and linear through the public calls, against products and sums of broadcast elements. */
#include "tests/test.h"

static skf_tensor leaf(skf_dims shape)
{
    return skf_randn(shape, .dtype = SKF_F64, .requires_grad = true);
}

static skf_tensor by_elements(skf_tensor a, skf_tensor b)
{
    const bool a_is_vector = skf_shape(a).rank == 1, b_is_vector = skf_shape(b).rank == 1;
    a = a_is_vector ? skf_unsqueeze(a, 0) : a;
    b = b_is_vector ? skf_unsqueeze(b, 1) : b;
    skf_tensor product = skf_sum(skf_mul(skf_unsqueeze(a, -1), skf_unsqueeze(b, -3)), .axes = SKF_DIMS(-2));
    product = a_is_vector ? skf_squeeze(product, -2) : product;
    return b_is_vector ? skf_squeeze(product, -1) : product;
}

/* Compares values, and first and second derivatives by each input. */
static void assert_same_function(skf_tensor got, skf_tensor expected, const skf_tensor *inputs, int32_t count)
{
    ASSERT_CLOSE(got, expected, 1e-12);
    for (int32_t i = 0; i < count; i++) {
        const skf_tensor slope = skf_gradient(skf_sum(skf_sin(got)), inputs[i], .create_graph = true);
        const skf_tensor expected_slope = skf_gradient(skf_sum(skf_sin(expected)), inputs[i], .create_graph = true);
        ASSERT_CLOSE(slope, expected_slope, 1e-11);
        for (int32_t j = 0; j < count; j++)
            ASSERT_CLOSE(skf_gradient(skf_sum(skf_square(slope)), inputs[j], .retain_graph = true),
                         skf_gradient(skf_sum(skf_square(expected_slope)), inputs[j], .retain_graph = true), 1e-10);
    }
}

TEST(matmul_takes_vectors_matrices_and_broadcast_batches)
{
    const skf_dims lefts[] = {SKF_DIMS(4), SKF_DIMS(3, 4), SKF_DIMS(1, 4), SKF_DIMS(2, 3, 4), SKF_DIMS(3, 1, 1, 4)};
    const skf_dims rights[] = {SKF_DIMS(4), SKF_DIMS(4, 5), SKF_DIMS(4, 1), SKF_DIMS(2, 4, 5), SKF_DIMS(3, 2, 4, 2)};
    for (; index < 25; index++) {
        const skf_tensor inputs[] = {leaf(lefts[index / 5]), leaf(rights[index % 5])};
        assert_same_function(skf_matmul(inputs[0], inputs[1]), by_elements(inputs[0], inputs[1]), inputs, 2);
    }
}

/* A view of shape [3, 3, 3], or of its first matrix. */
static skf_tensor strided(skf_tensor base, int32_t form)
{
    const skf_tensor cube = skf_narrow(base, 2, 1, 3);
    const skf_tensor views[] = {cube, skf_transpose(cube, 1, 2), skf_transpose(cube, 0, 2), skf_slice(base, 2, 0, 6, 2),
                                skf_expand(skf_narrow(cube, 1, 0, 1), SKF_DIMS(3, 3, 3))};
    return form < 5 ? views[form] : skf_select(views[form - 5], 0, 0);
}

TEST(matmul_takes_any_strides)
{
    const skf_tensor inputs[] = {leaf(SKF_DIMS(3, 3, 6)), leaf(SKF_DIMS(3, 3, 6))};
    for (; index < 100; index++) {
        SKF_SCOPED;
        const skf_tensor a = strided(inputs[0], index / 10), b = strided(inputs[1], index % 10);
        assert_same_function(skf_matmul(a, b), by_elements(a, b), inputs, 2);
    }
}

TEST(linear_takes_any_rank_and_strides)
{
    const skf_tensor inputs[] = {leaf(SKF_DIMS(3, 3, 6)), leaf(SKF_DIMS(3, 3, 6)), leaf(SKF_DIMS(6))};
    const skf_tensor bias = skf_slice(inputs[2], 0, 0, 6, 2);
    for (; index < 55; index++) {
        SKF_SCOPED;
        const skf_tensor x = index < 50 ? strided(inputs[0], index / 5) : skf_select(strided(inputs[0], 8), 0, 1);
        const skf_tensor w = strided(inputs[1], 5 + index % 5);
        assert_same_function(skf_linear(x, w, bias), skf_add(by_elements(x, skf_transpose(w, 0, 1)), bias), inputs, 3);
    }
}

TEST(integers_are_exact_and_wrap)
{
    const int64_t large[] = {(1LL << 53) + 1, 1}, small[] = {1, 2};
    int64_t product = 0;
    skf_read(skf_matmul(skf_from(large, SKF_DIMS(2), .dtype = SKF_I64), skf_from(small, SKF_DIMS(2), .dtype = SKF_I64)),
             &product, sizeof product);
    ck_assert_int_eq(product, (1LL << 53) + 3);
    const skf_tensor bytes = skf_full(SKF_DIMS(1, 3), 10, .dtype = SKF_U8);
    const skf_tensor wrapped = skf_matmul(bytes, skf_transpose(bytes, 0, 1));
    ck_assert_int_eq(skf_dtype_of(wrapped), SKF_U8);
    ASSERT_VALUES(wrapped, 300 - 256);
}

TEST(an_empty_sum_is_zero)
{
    ASSERT_VALUES(skf_matmul(leaf(SKF_DIMS(2, 0)), leaf(SKF_DIMS(0, 2))), 0, 0, 0, 0);
    const skf_tensor bias = skf_from(SKF_FLOATS(-1, 2), SKF_DIMS(2));
    ASSERT_VALUES(skf_relu(skf_linear(skf_ones(SKF_DIMS(2, 0)), skf_ones(SKF_DIMS(2, 0)), bias)), 0, 2, 0, 2);
    const skf_tensor w = leaf(SKF_DIMS(1, 2));
    skf_backward(skf_sum(skf_linear(leaf(SKF_DIMS(0, 2)), w, SKF_NONE)));
    ASSERT_VALUES(skf_grad(w), 0, 0);
}

TEST(mismatches_are_named)
{
    const skf_tensor a = skf_ones(SKF_DIMS(2, 3)), flags = skf_ones(SKF_DIMS(2), .dtype = SKF_BOOL);
    skf_matmul(a, a);
    ASSERT_ERROR(SKF_ESHAPE, "matmul: a [2, 3] has 3 columns, but b [2, 3] has 2 rows");
    skf_matmul(skf_ones(SKF_DIMS(2, 1, 1)), skf_ones(SKF_DIMS(3, 1, 1)));
    ASSERT_ERROR(SKF_ESHAPE, "do not broadcast");
    skf_matmul(a, skf_scalar(2));
    ASSERT_ERROR(SKF_ESHAPE, "each needs an axis");
    skf_matmul(a, leaf(SKF_DIMS(3)));
    ASSERT_ERROR(SKF_EDTYPE, "a is f32, but b is f64");
    skf_matmul(flags, flags);
    ASSERT_ERROR(SKF_EDTYPE, "bool");
    skf_linear(a, skf_ones(SKF_DIMS(3, 2)), SKF_NONE);
    ASSERT_ERROR(SKF_ESHAPE, "linear: input [2, 3] has 3 features, but weight [3, 2] needs 2");
    skf_linear(a, a, a);
    ASSERT_ERROR(SKF_ESHAPE, "bias is [2, 3], but weight [2, 3] needs [2]");
}
