/* Attention against its definition in plain ops. */
#include "tests/test.h"

#include <float.h>
#include <omp.h>

typedef struct {
    skf_dims q, k, v, mask;
    bool causal, additive;
    double dropout;
    double padding; /* what an added mask has for its first five keys, unless this is zero */
    int64_t offset, window;
    int64_t group; /* of q's heads, for each of k and v; 0 for none */
} problem;

static skf_tensor leaf(skf_dims shape, skf_dtype dtype)
{
    return skf_randn(shape, .dtype = dtype, .requires_grad = true);
}

static skf_tensor for_each_head(skf_tensor t, const problem *p)
{
    t = skf_to(t, .dtype = SKF_F64);
    if (!p->group)
        return t;
    const skf_tensor heads = skf_arange(0, (double)(skf_size(t, -3) * p->group), 1);
    return skf_index_select(t, -3, skf_to(skf_floor(skf_div(heads, skf_scalar(p->group))), .dtype = SKF_I64));
}

static skf_tensor by_definition(const skf_tensor *inputs, skf_tensor mask, const problem *p)
{
    const skf_tensor q = skf_to(inputs[0], .dtype = SKF_F64), k = for_each_head(inputs[1], p);
    skf_tensor scores = skf_div(skf_matmul(q, skf_transpose(k, -1, -2)), skf_scalar(sqrt((double)skf_size(q, -1))));
    if (p->mask.rank)
        scores = p->additive ? skf_add(scores, mask) : skf_masked_fill(scores, skf_logical_not(mask), -INFINITY);
    if (p->causal)
        scores = skf_add(scores, skf_triu(skf_full_like(skf_detach(scores), -INFINITY), 1 + p->offset));
    if (p->window)
        scores = skf_add(scores, skf_tril(skf_full_like(skf_detach(scores), -INFINITY), p->offset - p->window));
    const skf_tensor weights = skf_softmax(scores, -1);
    return skf_matmul(p->dropout > 0 ? skf_dropout(weights, p->dropout) : weights, for_each_head(inputs[2], p));
}

static skf_tensor added_mask(const problem *p, skf_dtype dtype)
{
    const skf_tensor mask = skf_randn(p->mask, .dtype = dtype);
    if (p->padding != 0)
        skf_fill_(skf_narrow(mask, -1, 0, 5), p->padding);
    return mask;
}

/* With `order` 2, the mask takes a gradient too, and second derivatives are compared. */
static void check(const problem *p, skf_dtype dtype, double tolerance, int32_t order)
{
    SKF_SCOPED;
    skf_tensor inputs[] = {leaf(p->q, dtype), leaf(p->k, dtype), leaf(p->v, dtype), SKF_NONE};
    if (p->additive)
        inputs[3] = skf_to(added_mask(p, dtype), .requires_grad = order == 2);
    else if (p->mask.rank) /* every query sees the first key */
        inputs[3] = skf_logical_or(skf_gt(skf_rand(p->mask), skf_scalar(0.3)),
                                   skf_eq(skf_arange(0, (double)skf_size(inputs[1], -2), 1), skf_scalar(0)));
    skf_seed(7);
    const skf_tensor got = skf_attention(inputs[0], inputs[1], inputs[2], .mask = inputs[3], .causal = p->causal,
                                         .dropout = p->dropout, .offset = p->offset, .window = p->window);
    skf_seed(7);
    const skf_tensor expected = by_definition(inputs, inputs[3], p), grad = skf_randn(skf_shape(got), .dtype = dtype);
    ASSERT_CLOSE(got, expected, tolerance);
    {
        SKF_SCOPED;
        skf_set_grad(false);
        skf_seed(7);
        ASSERT_CLOSE(skf_attention(inputs[0], inputs[1], inputs[2], .mask = inputs[3], .causal = p->causal,
                                   .dropout = p->dropout, .offset = p->offset, .window = p->window),
                     expected, tolerance);
    }
    for (int32_t i = 0; i < (p->additive && order == 2 ? 4 : 3); i++) {
        const skf_tensor slope =
            skf_gradient(got, inputs[i], .grad = grad, .retain_graph = true, .create_graph = order == 2);
        const skf_tensor expected_slope =
            skf_gradient(expected, inputs[i], .grad = skf_to(grad, .dtype = SKF_F64), .create_graph = true);
        ASSERT_CLOSE(slope, expected_slope, tolerance);
        if (order == 2)
            ASSERT_CLOSE(skf_gradient(skf_sum(skf_square(slope)), inputs[1], .retain_graph = true),
                         skf_gradient(skf_sum(skf_square(expected_slope)), inputs[1], .retain_graph = true), tolerance);
    }
}

static problem problem_at(int32_t index)
{
    const problem problems[] = {
        {SKF_DIMS(5, 3), SKF_DIMS(7, 3), SKF_DIMS(7, 2), .causal = false},
        {SKF_DIMS(2, 3, 9, 16), SKF_DIMS(2, 3, 9, 16), SKF_DIMS(2, 3, 9, 16), .causal = true},
        {SKF_DIMS(2, 130, 5), SKF_DIMS(2, 201, 5), SKF_DIMS(2, 201, 19), .causal = true, .dropout = 0.3},
        {SKF_DIMS(1, 150, 8), SKF_DIMS(1, 100, 8), SKF_DIMS(1, 100, 8), SKF_DIMS(150, 100), .causal = true},
        {SKF_DIMS(2, 2, 70, 4), SKF_DIMS(2, 1, 99, 4), SKF_DIMS(99, 3), SKF_DIMS(2, 1, 1, 99), .additive = true},
        {SKF_DIMS(2, 3, 2, 1, 4), SKF_DIMS(3, 1, 6, 4), SKF_DIMS(2, 1, 1, 6, 4), SKF_DIMS(3, 1, 1, 6), .dropout = 0.5},
        {SKF_DIMS(2, 6, 9, 8), SKF_DIMS(2, 2, 14, 8), SKF_DIMS(1, 2, 14, 3), SKF_DIMS(6, 1, 14), .causal = true,
         .dropout = 0.25, .offset = 5, .group = 3},
        {SKF_DIMS(1, 4, 200, 4), SKF_DIMS(1, 2, 310, 4), SKF_DIMS(1, 2, 310, 4), SKF_DIMS(200, 310), .causal = true,
         .additive = true, .offset = 110, .window = 37, .group = 2},
        {SKF_DIMS(2, 6, 1, 32), SKF_DIMS(2, 2, 301, 32), SKF_DIMS(2, 2, 301, 16), SKF_DIMS(2, 1, 1, 301),
         .causal = true, .offset = 300, .group = 3},
        {SKF_DIMS(1, 8, 3, 16), SKF_DIMS(1, 1, 400, 16), SKF_DIMS(1, 1, 400, 80), .causal = true, .offset = 390,
         .window = 130},
    };
    return problems[index];
}

TEST_LOOP(values_and_derivatives_follow_the_definition, 10)
{
    const problem p = problem_at(index);
    check(&p, SKF_F64, 1e-11, 1);
    check(&p, SKF_F64, 1e-10, 2);
    check(&p, SKF_F32, 1e-5, 1);
    check(&p, SKF_F16, 4e-3, 1);
    check(&p, SKF_BF16, 3e-2, 1);
}

TEST(one_head_is_shared_among_threads)
{
    omp_set_num_threads(4);
    check(&(problem){SKF_DIMS(210, 32), SKF_DIMS(300, 32), SKF_DIMS(300, 24), .causal = true, .dropout = 0.1}, SKF_F32,
          1e-5, 1);
}

TEST_LOOP(a_few_queries_without_gradients_match_f64, 4)
{
    const skf_tensor q = skf_randn(SKF_DIMS(2, index + 1, 32)), k = skf_randn(SKF_DIMS(2, 141, 32));
    const skf_tensor v = skf_randn(SKF_DIMS(2, 141, 16));
    ASSERT_CLOSE(skf_attention(q, k, v),
                 skf_attention(skf_to(q, .dtype = SKF_F64), skf_to(k, .dtype = SKF_F64), skf_to(v, .dtype = SKF_F64)),
                 1e-5);
}

TEST(a_window_is_shared_among_threads)
{
    omp_set_num_threads(4);
    const skf_dims x = SKF_DIMS(400, 32);
    check(&(problem){x, x, x, .causal = true, .window = 100}, SKF_F32, 1e-5, 1);
}

TEST_LOOP(a_query_whose_window_is_past_the_keys_gives_zeros, 2)
{
    skf_set_grad(index);
    const skf_tensor q = leaf(SKF_DIMS(2, 16), SKF_F32), k = leaf(SKF_DIMS(200, 16), SKF_F32);
    const skf_tensor out = skf_attention(q, k, k, .causal = true, .offset = 500, .window = 4);
    ASSERT_CLOSE(out, skf_zeros(SKF_DIMS(2, 16)), 0);
    if (index)
        ASSERT_CLOSE(skf_gradient(skf_sum(out), q), skf_zeros(SKF_DIMS(2, 16)), 0);
}

TEST(heads_that_do_not_divide_and_offsets_without_causal_are_errors)
{
    const skf_tensor q = skf_ones(SKF_DIMS(1, 5, 2, 4)), k = skf_ones(SKF_DIMS(1, 2, 2, 4));
    skf_attention(q, k, k);
    ASSERT_ERROR(SKF_ESHAPE, "do not divide");
    skf_attention(q, q, q, .offset = 1);
    ASSERT_ERROR(SKF_EINVAL, "need .causal");
}

TEST(rotary_turns_pairs_that_lie_half_a_width_apart)
{
    const skf_tensor x = skf_from(SKF_FLOATS(1, 2, 3, 4, 5), SKF_DIMS(5));
    const skf_tensor cosines = skf_from(SKF_FLOATS(0, 0.6F), SKF_DIMS(2)),
                     sines = skf_from(SKF_FLOATS(1, 0.8F), SKF_DIMS(2));
    ASSERT_NEAR(skf_rotary(x, cosines, sines), 1e-6, -3, 2 * 0.6 - 4 * 0.8, 1, 4 * 0.6 + 2 * 0.8, 5);
    skf_rotary(skf_narrow(x, 0, 0, 3), cosines, sines);
    ASSERT_ERROR(SKF_ESHAPE, "at most half as wide");
}

/* The first queries see only padding. f64's own rounding of the definition, near 1e9, is 1e-7. */
TEST_LOOP(left_padding_with_a_causal_mask_keeps_the_scores, 3)
{
    const skf_dims x = SKF_DIMS(2, 100, 8), masks[] = {SKF_DIMS(100), SKF_DIMS(2, 100, 100), SKF_DIMS(2, 1, 100)};
    problem p = {
        x, x, x, masks[index], .causal = true, .additive = true, .dropout = index == 2 ? 0.25 : 0, .padding = -1e9};
    check(&p, SKF_F64, 1e-5, 2);
    check(&p, SKF_F32, 1e-5, 1);
    check(&p, SKF_F32, 1e-4, 2);
    check(&p, SKF_BF16, 3e-2, 1);
    p.padding = -6e4;
    check(&p, SKF_F16, 4e-3, 1);
}

static const skf_dtype FLOATS[] = {SKF_F64, SKF_F32, SKF_BF16, SKF_F16};

TEST_LOOP(equal_scores_share_a_weight_of_one_however_large, 8)
{
    const skf_dtype dtype = FLOATS[index / 2];
    const double size = dtype == SKF_F64 ? 1e100 : 4e4;
    for (int sign = -1; sign <= 1; sign += 2) {
        const skf_tensor q = skf_full(SKF_DIMS(1, 1), sign * size, .dtype = dtype), v = leaf(SKF_DIMS(32, 1), dtype);
        const skf_tensor out = skf_attention(q, skf_full(SKF_DIMS(32, 1), size, .dtype = dtype), v);
        ASSERT_CLOSE(skf_gradient(skf_sum(out), v, .create_graph = index % 2), skf_full(SKF_DIMS(32, 1), 1.0 / 32),
                     1e-7);
    }
}

/* Here the two passes would disagree by a factor of e^100 if they rounded a score differently. */
TEST_LOOP(a_row_that_is_wholly_masked_with_a_large_number_has_a_weight_of_one, 2)
{
    const skf_tensor v = leaf(SKF_DIMS(32, 1), SKF_F32), mask = skf_full(SKF_DIMS(1, 32), -1e9);
    const skf_tensor out = skf_attention(skf_randn(SKF_DIMS(1, 8)), skf_randn(SKF_DIMS(32, 8)), v, .mask = mask);
    ASSERT_NEAR(skf_sum(skf_gradient(skf_sum(out), v, .create_graph = index)), 1e-6, 1);
}

TEST(huge_scores_give_each_query_a_weight_of_one)
{
    omp_set_num_threads(4);
    const skf_tensor q = skf_mul(skf_randn(SKF_DIMS(150, 24)), skf_scalar(4e4)), v = leaf(SKF_DIMS(210, 1), SKF_F32);
    const skf_tensor k = skf_mul(skf_randn(SKF_DIMS(210, 24)), skf_scalar(4e4));
    ASSERT_NEAR(skf_sum(skf_gradient(skf_sum(skf_attention(q, k, v, .causal = true)), v)), 1e-6, 150);
}

TEST_LOOP(a_row_of_the_lowest_number_changes_nothing_under_autocast, 3)
{
    const skf_tensor q = skf_randn(SKF_DIMS(1, 8)), k = skf_randn(SKF_DIMS(32, 8)), v = leaf(SKF_DIMS(32, 1), SKF_F32);
    if (index > 0)
        skf_autocast(.dtype = FLOATS[1 + index]);
    const skf_tensor out = skf_attention(q, k, v, .mask = skf_full(SKF_DIMS(1, 32), -FLT_MAX));
    ASSERT_CLOSE(out, skf_attention(q, k, v), 0);
    ASSERT_NEAR(skf_sum(skf_gradient(skf_sum(out), v)), index > 0 ? 2e-3 : 1e-6, 1);
}

TEST_LOOP(sums_are_carried_from_run_to_run, 4)
{
    omp_set_num_threads(index < 2 ? 1 : 4);
    const int64_t queries = index % 2 ? 12400 : 70, keys = index % 2 ? 100 : 12400;
    const problem p = {SKF_DIMS(queries, 3), SKF_DIMS(keys, 3), SKF_DIMS(keys, 5), .causal = index == 3};
    check(&p, SKF_F32, 2e-5, 1);
}

/* Steady terms round the same way every time, and rising scores rescale the sums at every step. */
TEST_LOOP(a_million_keys_or_queries_keep_the_precision_of_f32, 3)
{
    enum { LONG = 1 << 20 };
    const int64_t queries = index == 2 ? LONG : 1, keys = index == 2 ? 3 : LONG;
    const skf_tensor ramp = skf_reshape(skf_linspace(0, 1, keys), SKF_DIMS(keys, 1));
    const skf_tensor inputs[] = {skf_full(SKF_DIMS(queries, 1), index == 0 ? 0 : 3, .requires_grad = true),
                                 skf_to(ramp, .requires_grad = true),
                                 skf_to(skf_add(ramp, skf_scalar(0.7)), .requires_grad = true)};
    const skf_tensor got = skf_attention(inputs[0], inputs[1], inputs[2]);
    const skf_tensor expected = by_definition(inputs, SKF_NONE, &(problem){.causal = false});
    ASSERT_CLOSE(skf_narrow(got, 0, 0, 1), skf_narrow(expected, 0, 0, 1), 1e-6);
    skf_backward(skf_sum(expected));
    for (int32_t i = 0; i < 3; i++) {
        const skf_tensor slope = skf_gradient(skf_sum(got), inputs[i], .retain_graph = true),
                         right = skf_grad(inputs[i]);
        ck_assert_double_le(skf_item(skf_vector_norm(skf_sub(slope, right))), 2e-5 * skf_item(skf_vector_norm(right)));
    }
}

TEST_LOOP(a_query_that_sees_no_key_gives_zeros, 2)
{
    const skf_tensor q = leaf(SKF_DIMS(2, 1), SKF_F32), k = leaf(SKF_DIMS(2, 1), SKF_F32);
    const skf_tensor v = skf_from(SKF_FLOATS(3, 5), SKF_DIMS(2, 1), .requires_grad = true);
    const skf_tensor mask = skf_from(SKF_FLOATS(-INFINITY, -INFINITY, -INFINITY, 0), SKF_DIMS(2, 2));
    const skf_tensor out = skf_attention(q, k, v, .mask = mask);
    ASSERT_VALUES(out, 0, 5);
    ASSERT_NEAR(skf_gradient(skf_sum(out), q, .retain_graph = true, .create_graph = index), 1e-6, 0, 0);
    ASSERT_NEAR(skf_gradient(skf_sum(out), v, .create_graph = index), 1e-6, 0, 1);
    const skf_tensor none = leaf(SKF_DIMS(0, 1), SKF_F32), nothing = skf_attention(q, none, none);
    ASSERT_VALUES(nothing, 0, 0);
    ASSERT_VALUES(skf_gradient(skf_sum(nothing), q, .create_graph = index), 0, 0);
}

TEST(scale_and_dropout_reach_their_extremes)
{
    const skf_tensor x = skf_from(SKF_FLOATS(1, 3), SKF_DIMS(2, 1));
    ASSERT_VALUES(skf_attention(x, x, x, .scale = SKF_ZERO), 2, 2);
    ASSERT_VALUES(skf_attention(x, x, x, .scale = 1e4), 3, 3);
    ASSERT_VALUES(skf_attention(x, x, x, .dropout = 1), 0, 0);
    ASSERT_VALUES(skf_attention(skf_from(SKF_FLOATS(NAN, 0), SKF_DIMS(2, 1)), x, x), NAN, 2);
}

TEST(packed_heads_are_read_and_joined_without_a_copy)
{
    const skf_tensor packed = skf_permute(skf_randn(SKF_DIMS(2, 10, 3, 4, 8)), SKF_DIMS(2, 0, 3, 1, 4));
    const skf_tensor q = skf_select(packed, 0, 0), k = skf_select(packed, 0, 1), v = skf_select(packed, 0, 2);
    const int64_t kernels = skf_counter(SKF_KERNELS);
    const skf_tensor out = skf_attention(q, k, v);
    ASSERT_SHAPE(skf_reshape(skf_transpose(out, 1, 2), SKF_DIMS(2, 10, 32)), 2, 10, 32);
    ck_assert_int_eq(skf_counter(SKF_KERNELS), kernels + 1);
    const skf_tensor columns = skf_reorder(k, SKF_DIMS(0, 1, 3, 2));
    ASSERT_CLOSE(out, skf_attention(skf_contiguous(q), columns, skf_contiguous(v)), 0);
}

TEST(memory_is_linear_in_the_length)
{
    enum { LENGTH = 4096 };
    omp_set_num_threads(2);
    const skf_tensor x = leaf(SKF_DIMS(LENGTH, 4), SKF_F32);
    skf_reset_peak_bytes();
    skf_backward(skf_sum(skf_attention(x, x, x, .causal = true)));
    ck_assert_int_lt(skf_counter(SKF_PEAK_BYTES), LENGTH * LENGTH / 4);
}

TEST(mismatches_are_named)
{
    const skf_tensor x = skf_ones(SKF_DIMS(2, 3, 4));
    skf_attention(x, skf_ones(SKF_DIMS(2, 3, 5)), x);
    ASSERT_ERROR(SKF_ESHAPE, "q and k must have one width");
    skf_attention(x, x, skf_ones(SKF_DIMS(2, 4, 4)));
    ASSERT_ERROR(SKF_ESHAPE, "k and v must have one length");
    skf_attention(x, x, skf_ones(SKF_DIMS(3, 3, 4)));
    ASSERT_ERROR(SKF_ESHAPE, "do not broadcast");
    skf_attention(skf_ones(SKF_DIMS(4)), x, x);
    ASSERT_ERROR(SKF_ESHAPE, "[..., length, width]");
    skf_attention(x, x, x, .mask = x);
    ASSERT_ERROR(SKF_ESHAPE, "mask [2, 3, 4] does not broadcast to the scores, [2, 3, 3]");
    skf_attention(x, x, x, .mask = skf_ones(SKF_DIMS(3), .dtype = SKF_I64));
    ASSERT_ERROR(SKF_EDTYPE, "mask is i64");
    skf_attention(x, x, x, .dropout = 1.5);
    ASSERT_ERROR(SKF_EINVAL, "dropout is 1.5");
}
