/* Reductions, running sums and top-k. */
#include "tests/ops/inputs.h"

#include "ops/dispatch/dispatch.h"

typedef enum { SUM, MAX, MIN } fold;

/* Reduces the axes in `set` of a rank-4 tensor with plain loops. */
static skf_tensor reduced_by_loops(skf_tensor x, unsigned set, fold kind)
{
    const skf_dims shape = skf_shape(x);
    const int64_t count = skf_numel(x);
    skf_dims kept = shape;
    for (int axis = 0; axis < 4; axis++)
        kept.dim[axis] = set >> axis & 1 ? 1 : shape.dim[axis];
    double *values = read_doubles(x);
    double *out = read_doubles(skf_full(kept, kind == SUM ? 0 : kind == MAX ? -INFINITY : INFINITY));
    for (int64_t i = 0; i < count; i++) {
        int64_t at = 0, rest = i, stride = 1;
        for (int axis = 3; axis >= 0; rest /= shape.dim[axis], stride *= kept.dim[axis--])
            at += rest % shape.dim[axis] % kept.dim[axis] * stride;
        out[at] = kind == SUM ? out[at] + values[i] : kind == MAX ? fmax(out[at], values[i]) : fmin(out[at], values[i]);
    }
    free(values);
    return from_doubles(out, kept);
}

TEST_LOOP(every_set_of_axes_matches_plain_loops, LAYOUT_COUNT * 5)
{
    const skf_dtype dtype = index / LAYOUT_COUNT < FLOAT_COUNT ? float_dtype(index / LAYOUT_COUNT) : SKF_I32;
    const skf_tensor x = as_dtype(skf_randint(SKF_DIMS(3, 37, 2, 5), -9, 10), dtype);
    for (unsigned set = 1; set < 16; set++) {
        skf_reduce_options *over = SKF__OPTIONS(skf_reduce_options, .keepdim = true);
        for (int axis = 0; axis < 4; axis++)
            if (set >> axis & 1)
                over->axes.dim[over->axes.rank++] = axis - (axis % 2 ? 4 : 0);
        const skf_tensor input = in_layout(x, index % LAYOUT_COUNT), sums = reduced_by_loops(x, set, SUM);
        ASSERT_CLOSE(skf_sum_with(input, over), as_dtype(sums, dtype), 0);
        ASSERT_CLOSE(skf_max_with(input, over), reduced_by_loops(x, set, MAX), 0);
        ASSERT_CLOSE(skf_amin_with(input, over), reduced_by_loops(x, set, MIN), 0);
        const skf_tensor means = skf_mul(sums, skf_scalar((double)skf_numel(sums) / (double)skf_numel(x)));
        ASSERT_CLOSE(skf_mean_with(input, over), means, tolerance_of(dtype == SKF_I32 ? SKF_F32 : dtype));
        over->keepdim = false;
        const skf_tensor squeezed = skf_sum_with(input, over);
        ck_assert_int_eq(skf_shape(squeezed).rank, 4 - over->axes.rank);
        ASSERT_CLOSE(skf_reshape(squeezed, skf_shape(sums)), as_dtype(sums, dtype), 0);
    }
}

TEST_LOOP(long_and_wide_shapes_match_plain_loops, 6)
{
    static const int64_t shapes[][3] = {{1, 200003, 1}, {3, 70001, 1},  {1, 40001, 3},
                                        {2, 1031, 130}, {1, 131, 2100}, {700, 49, 1}};
    const skf_tensor x =
        skf_randint(SKF_DIMS(shapes[index][0], shapes[index][1], shapes[index][2], 1), -99, 100, .dtype = SKF_F32);
    ASSERT_CLOSE(skf_sum(x, .axes = SKF_DIMS(1), .keepdim = true), reduced_by_loops(x, 2, SUM), 0);
    const skf_tensor noisy = skf_add(x, skf_rand(skf_shape(x))), largest = reduced_by_loops(noisy, 2, MAX);
    ASSERT_CLOSE(skf_max(noisy, .axes = SKF_DIMS(1), .keepdim = true), largest, 0);
    ASSERT_CLOSE(skf_gather(noisy, 1, skf_unsqueeze(skf_argmax(noisy, 1), 1)), largest, 0);
    ASSERT_CLOSE(skf_narrow(skf_cumsum(x, 1), 1, -1, 1), reduced_by_loops(x, 2, SUM), 0);
}

TEST(a_hundred_million_ones_sum_exactly)
{
    const skf_tensor ones = skf_ones(SKF_DIMS(100000000), .dtype = SKF_BF16);
    skf_autocast();
    ck_assert_int_eq(skf_dtype_of(skf_sum(ones)), SKF_F32);
    ASSERT_VALUES(skf_sum(ones), 1e8);
    ASSERT_VALUES(skf_sum(skf_reshape(ones, SKF_DIMS(-1, 2)), .axes = SKF_DIMS(0)), 5e7, 5e7);
}

TEST(long_sums_of_fractions_keep_their_digits)
{
    const skf_tensor x = skf_full(SKF_DIMS(2000000, 2), 0.1);
    ASSERT_NEAR(skf_sum(x), 5e-7, 400000);
    ASSERT_NEAR(skf_sum(x, .axes = SKF_DIMS(0)), 1e-6, 200000, 200000);
    ASSERT_NEAR(skf_select(skf_cumsum(x, 0), 0, -1), 1e-7, 200000, 200000);
}

TEST(integers_widen_and_wrap)
{
    const skf_tensor bytes = skf_full(SKF_DIMS(300), 200, .dtype = SKF_U8);
    ASSERT_VALUES(skf_sum(bytes), 60000);
    ASSERT_VALUES(skf_mean(skf_gt(F32(SKF_DIMS(4), 1, 2, 3, -4), skf_scalar(0))), 0.75);
    ASSERT_VALUES(skf_sum(I64(SKF_DIMS(3), INT64_MAX, INT64_MAX, 7)), 5);
    ASSERT_VALUES(skf_prod(I64(SKF_DIMS(3), 2, -3, 7)), -42);
    ck_assert_int_eq(skf_dtype_of(skf_cumsum(bytes, 0)), SKF_I64);
    ck_assert_int_eq(skf_dtype_of(skf_max(bytes)), SKF_U8);
}

TEST(empty_axes_give_the_identity_or_an_error)
{
    const skf_tensor x = skf_zeros(SKF_DIMS(2, 0), .requires_grad = true);
    ASSERT_VALUES(skf_sum(x, .axes = SKF_DIMS(1)), 0, 0);
    ASSERT_VALUES(skf_prod(x), 1);
    ASSERT_VALUES(skf_mean(x), NAN);
    ASSERT_VALUES(skf_var(x), NAN);
    ASSERT_VALUES(skf_vector_norm(x), 0);
    ASSERT_VALUES(skf_any(x), 0);
    ASSERT_VALUES(skf_all(x), 1);
    ASSERT_VALUES(skf_logsumexp(x), -INFINITY);
    ASSERT_SHAPE(skf_max(x, .axes = SKF_DIMS(0)), 0);
    ASSERT_SHAPE(skf_gradient(skf_sum(x), x), 2, 0);
    skf_max(x);
    ASSERT_ERROR(SKF_ESHAPE, "max: input [2, 0] has no element");
    skf_argmin(x, 1);
    ASSERT_ERROR(SKF_ESHAPE, "argmin");
}

TEST(rank_zero_admits_axis_zero)
{
    const skf_tensor x = skf_full((skf_dims){0}, 3, .requires_grad = true);
    ASSERT_VALUES(skf_argmax(x, -1), 0);
    ASSERT_VALUES(skf_softmax(x, 0), 1);
    ASSERT_VALUES(skf_gradient(skf_cumsum(x, 0), x), 1);
    ASSERT_VALUES(skf_gradient(skf_max(x, .axes = SKF_DIMS(0)), x), 1);
    ASSERT_VALUES(skf_gradient(skf_topk(x, 1, 0), x), 1);
    ASSERT_VALUES(skf_logsumexp(x), 3);
}

TEST_LOOP(nan_wins_wherever_it_lies, 3)
{
    const skf_tensor x = skf_rand(SKF_DIMS(2500, 2));
    const int64_t at = (const int64_t[]){0, 1100, 2499}[index];
    skf_fill_(skf_narrow(x, 0, at, 2500 - at), NAN);
    skf_fill_(skf_narrow(x, 0, at + 1, at < 2498 ? 2498 - at : 0), 5);
    for (int layout = 0; layout <= 2; layout += 2) {
        ASSERT_VALUES(skf_max(in_layout(x, layout), .axes = SKF_DIMS(0)), NAN, NAN);
        ASSERT_VALUES(skf_min(in_layout(x, layout)), NAN);
        ASSERT_VALUES(skf_argmax(in_layout(x, layout), 0), (double)at, (double)at);
        ASSERT_VALUES(skf_argmin(in_layout(x, layout), 0), (double)at, (double)at);
    }
}

TEST_LOOP(the_first_of_a_tie_gets_the_gradient_unless_it_is_shared, LAYOUT_COUNT)
{
    const skf_tensor leaf = LEAF(SKF_DIMS(2, 3), 1, 5, 5, 5, 1, 2), x = in_layout(leaf, index);
    ASSERT_VALUES(skf_argmax(x, 1), 1, 0);
    ASSERT_VALUES(skf_argmax(skf_full(SKF_DIMS(40), -INFINITY), 0), 0);
    ASSERT_VALUES(pulled_back(skf_max(x), leaf, SKF_NONE), 0, 1, 0, 0, 0, 0);
    ASSERT_VALUES(pulled_back(skf_min(x), leaf, SKF_NONE), 1, 0, 0, 0, 0, 0);
    ASSERT_VALUES(pulled_back(skf_max(x, .axes = SKF_DIMS(1)), leaf, F32(SKF_DIMS(2), 2, 3)), 0, 2, 0, 3, 0, 0);
    ASSERT_VALUES(pulled_back(skf_amax(x, .axes = SKF_DIMS(1)), leaf, F32(SKF_DIMS(2), 2, 3)), 0, 1, 1, 3, 0, 0);
    ASSERT_VALUES(pulled_back(skf_amin(x), leaf, SKF_NONE), 0.5, 0, 0, 0, 0.5, 0);
}

TEST(sums_and_means_spread_their_gradient)
{
    const skf_tensor x = as_leaf(counting(SKF_DIMS(2, 2))), weights = F32(SKF_DIMS(2), 2, 6);
    ASSERT_VALUES(pulled_back(skf_sum(x, .axes = SKF_DIMS(0)), x, weights), 2, 6, 2, 6);
    ASSERT_VALUES(pulled_back(skf_mean(x, .axes = SKF_DIMS(1)), x, weights), 1, 1, 3, 3);
    ASSERT_VALUES(pulled_back(skf_cumsum(x, 1), x, F32(SKF_DIMS(2, 2), 1, 2, 3, 4)), 3, 2, 7, 4);
}

TEST(products_have_two_derivatives_at_zeros)
{
    const skf_tensor x = LEAF(SKF_DIMS(3, 3), 2, 3, 5, 0, 3, 5, 0, 0, 5);
    const skf_tensor grad = skf_gradient(skf_sum(skf_prod(x, .axes = SKF_DIMS(1))), x, .create_graph = true);
    ASSERT_VALUES(grad, 15, 10, 6, 15, 0, 0, 0, 0, 0);
    ASSERT_NEAR(skf_gradient(skf_sum(grad), x), 1e-6, 8, 7, 5, 8, 5, 3, 5, 5, 0);
}

TEST(any_and_all_test_for_nonzero)
{
    const skf_tensor x = F32(SKF_DIMS(3, 2), 0, 0, -0.25F, 0, NAN, -1);
    ASSERT_VALUES(skf_any(x, .axes = SKF_DIMS(1)), 0, 1, 1);
    ASSERT_VALUES(skf_all(x, .axes = SKF_DIMS(1)), 0, 0, 1);
    ck_assert_int_eq(skf_dtype_of(skf_all(x)), SKF_BOOL);
}

TEST(variance_keeps_its_digits_far_from_zero)
{
    const skf_tensor x = LEAF(SKF_DIMS(4), 40000, 40001, 40002, 40003), flat = LEAF(SKF_DIMS(2), 3, 3);
    ASSERT_NEAR(skf_var(x), 1e-6, 5.0 / 3);
    ASSERT_NEAR(skf_std(x, .biased = true), 1e-6, sqrt(1.25));
    ASSERT_NEAR(skf_gradient(skf_var(x), x), 1e-6, -1, -1.0 / 3, 1.0 / 3, 1);
    ASSERT_VALUES(skf_gradient(skf_std(flat), flat), 0, 0);
    ASSERT_VALUES(skf_var(F32(SKF_DIMS(1), 2)), NAN);
    ASSERT_VALUES(skf_var(as_dtype(F32(SKF_DIMS(2), 256, 258), SKF_BF16)), 2);
}

TEST(norms_of_every_order)
{
    const skf_tensor x = LEAF(SKF_DIMS(3), 3, 0, -4), zeros = LEAF(SKF_DIMS(2), 0, 0);
    ASSERT_VALUES(skf_vector_norm(x), 5);
    ASSERT_VALUES(skf_vector_norm(x, .p = 1), 7);
    ASSERT_VALUES(skf_vector_norm(x, .p = SKF_ZERO), 2);
    ASSERT_VALUES(skf_vector_norm(x, .p = INFINITY), 4);
    ASSERT_VALUES(skf_vector_norm(x, .p = -INFINITY), 0);
    ASSERT_VALUES(skf_vector_norm(x, .p = -1), 0);
    ASSERT_NEAR(skf_vector_norm(x, .p = 3), 1e-6, cbrt(91));
    ASSERT_NEAR(skf_gradient(skf_vector_norm(x), x), 1e-6, 0.6, 0, -0.8);
    ASSERT_NEAR(skf_gradient(skf_vector_norm(x, .p = 0.5), x), 1e-6, 1 + 2 / sqrt(3), 0, -1 - sqrt(3) / 2);
    ASSERT_VALUES(skf_gradient(skf_vector_norm(zeros), zeros), 0, 0);
}

TEST(logsumexp_survives_large_and_infinite_inputs)
{
    const skf_tensor x = LEAF(SKF_DIMS(4, 2), 1000, 1000, -INFINITY, 2, -INFINITY, -INFINITY, INFINITY, 0);
    const skf_tensor y = skf_logsumexp(x, .axes = SKF_DIMS(1));
    ASSERT_NEAR(y, 1e-7, 1000 + log(2), 2, -INFINITY, INFINITY);
    ASSERT_VALUES(skf_narrow(pulled_back(y, x, skf_ones(SKF_DIMS(4))), 0, 0, 2), 0.5, 0.5, 0, 1);
}

TEST_LOOP(running_sums_follow_any_axis, LAYOUT_COUNT)
{
    const skf_tensor x = in_layout(skf_ones(SKF_DIMS(2, 1100, 20)), index), steps = skf_arange(1, 1101, 1);
    ASSERT_CLOSE(skf_cumsum(x, 1), skf_mul(x, skf_unsqueeze(steps, 1)), 0);
    const skf_tensor leaf = as_leaf(x);
    ASSERT_CLOSE(pulled_back(skf_cumsum(leaf, -2), leaf, x), skf_mul(x, skf_unsqueeze(skf_flip(steps, SKF_DIMS(0)), 1)),
                 0);
}

TEST_LOOP(topk_is_a_stable_sort, LAYOUT_COUNT)
{
    const skf_tensor leaf = LEAF(SKF_DIMS(2, 4), 1, NAN, 3, 3, 0, -0.0F, -INFINITY, -2), x = in_layout(leaf, index);
    skf_tensor indices;
    const skf_tensor top = skf_topk(x, 3, 1, .indices = &indices);
    ASSERT_VALUES(top, NAN, 3, 3, 0, 0, -2);
    ASSERT_VALUES(indices, 1, 2, 3, 0, 1, 3);
    ASSERT_VALUES(pulled_back(top, leaf, F32(SKF_DIMS(2, 3), 1, 2, 3, 4, 5, 6)), 0, 1, 2, 3, 4, 5, 0, 6);
    skf_topk(x, 4, -1, .smallest = true, .indices = &indices);
    ASSERT_VALUES(indices, 0, 2, 3, 1, 2, 3, 0, 1);
    ASSERT_SHAPE(skf_topk(x, 0, 0), 0, 4);
}

TEST(topk_ranks_long_lines)
{
    const skf_tensor shuffled = skf_stack((const skf_tensor[]){skf_randperm(5000), skf_randperm(5000)}, 2, 1);
    const skf_tensor rising = skf_expand(counting(SKF_DIMS(5000, 1)), SKF_DIMS(5000, 2));
    ASSERT_CLOSE(skf_topk(shuffled, 5000, 0, .smallest = true), rising, 0);
    ASSERT_VALUES(skf_topk(as_dtype(shuffled, SKF_F32), 2, 0), 4999, 4999, 4998, 4998);
    const skf_tensor tied = skf_div(skf_randint(SKF_DIMS(5000), -20, 20), skf_scalar(3));
    skf_tensor few, all;
    skf_topk(tied, 600, 0, .indices = &few);
    skf_topk(tied, 5000, 0, .indices = &all);
    ASSERT_CLOSE(few, skf_narrow(all, 0, 0, 600), 0);
}

TEST(sum_to_undoes_broadcasting)
{
    const skf_tensor x = counting(SKF_DIMS(2, 2, 3));
    ASSERT_VALUES(skf__sum_to(x, &SKF_DIMS(3)), 18, 22, 26);
    ASSERT_CLOSE(skf__sum_to(x, &SKF_DIMS(2, 1)), F32(SKF_DIMS(2, 1), 24, 42), 0);
    ASSERT_VALUES(skf__sum_to(skf_zeros(SKF_DIMS(0, 2)), &SKF_DIMS(1, 2)), 0, 0);
    skf__sum_to(x, &SKF_DIMS(2));
    ASSERT_ERROR(SKF_ESHAPE, "does not sum to");
}

TEST(reductions_keep_channels_last_and_reorder_nothing)
{
    const skf_tensor x = in_layout(skf_rand(SKF_DIMS(2, 3, 4, 5)), 1);
    const int64_t before = skf_counter(SKF_RELAYOUTS);
    ck_assert_int_eq(skf_strides(skf_sum(x, .axes = SKF_DIMS(2))).dim[1], 1);
    ck_assert_int_eq(skf_strides(skf_softmax(x, 1)).dim[1], 1);
    skf_mean(x, .axes = SKF_DIMS(0, 3));
    ck_assert_int_eq(skf_counter(SKF_RELAYOUTS), before);
}

TEST(bad_reductions_say_why)
{
    const skf_tensor x = skf_ones(SKF_DIMS(2, 3));
    skf_sum(x, .axes = SKF_DIMS(2));
    ASSERT_ERROR(SKF_EINVAL, "sum: axis 2");
    skf_mean(x, .axes = SKF_DIMS(1, -1));
    ASSERT_ERROR(SKF_EINVAL, "twice");
    skf_var(as_dtype(x, SKF_I64));
    ASSERT_ERROR(SKF_EDTYPE, "var");
    skf_vector_norm(x, .p = NAN);
    ASSERT_ERROR(SKF_EINVAL, "norm: p is NaN");
    skf_topk(x, 4, 1);
    ASSERT_ERROR(SKF_EINVAL, "topk: cannot take 4");
    skf_cumsum(SKF_NONE, 0);
    ASSERT_ERROR(SKF_EINVAL, "cumsum");
}
