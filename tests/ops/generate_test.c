/* Sequences, wrapped memory, random tensors and dropout. */
#include "tests/ops/inputs.h"

#include "core/philox.h"

TEST(sequences_have_exact_ends)
{
    ASSERT_VALUES(skf_arange(1, 2, 0.25), 1, 1.25, 1.5, 1.75);
    ASSERT_VALUES(skf_arange(5, -2, -3, .dtype = SKF_I8), 5, 2, -1);
    ASSERT_SHAPE(skf_arange(3, 3, 1), 0);
    const skf_tensor far = skf_arange(0x1p60, 0x1p60 + 256, 1, .dtype = SKF_I64);
    ASSERT_VALUES(skf_sub(skf_select(far, 0, 3), skf_select(far, 0, 0)), 3);
    ASSERT_VALUES(skf_linspace(0, 1, 5), 0, 0.25, 0.5, 0.75, 1);
    ASSERT_VALUES(skf_linspace(7, 9, 1), 7);
    ASSERT_VALUES(skf_select(skf_linspace(0.1, 0.7, 3001, .dtype = SKF_F64), 0, -1), 0.7);
    ASSERT_VALUES(skf_eye(2, 3), 1, 0, 0, 0, 1, 0);
    ASSERT_VALUES(skf_eye(3, 2, .dtype = SKF_BOOL), 1, 0, 0, 1, 0, 0);
}

static void count_release(void *owner)
{
    ++*(int *)owner;
}

TEST(wrapped_memory_is_shared_and_released_once)
{
    float data[] = {1, 2, 3, 4, 5, 6};
    int releases = 0;
    const skf_tensor t =
        skf_wrap(data, SKF_DIMS(2, 2), .strides = SKF_DIMS(1, 3), .release = count_release, .user = &releases);
    const skf_tensor row = skf_select(t, 0, 1);
    data[0] = 9;
    skf_fill_(row, 0);
    ASSERT_VALUES(t, 9, 4, 0, 0);
    ck_assert(data[1] == 0 && data[2] == 3 && data[4] == 0);
    skf_drop(t);
    ck_assert_int_eq(releases, 0);
    skf_drop(row);
    ck_assert_int_eq(releases, 1);
    skf_wrap(data, SKF_DIMS(2), .dtype = SKF_I32, .requires_grad = true, .release = count_release, .user = &releases);
    ck_assert_int_ne(skf_error(), SKF_OK);
    skf_error_clear();
    ck_assert_int_eq(releases, 1);
}

/* The known answers that Random123 publishes for Philox4x32-10: counter, key, result. */
TEST_LOOP(philox_gives_the_published_answers, 3)
{
    static const uint32_t cases[][10] = {{0, 0, 0, 0, 0, 0, 0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8},
                                         {~0U, ~0U, ~0U, ~0U, ~0U, ~0U, 0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd},
                                         {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344, 0xa4093822, 0x299f31d0,
                                          0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}};
    const uint32_t *c = cases[index];
    const skf__random draw = {.seed = skf__join_words(c[4], c[5]), .draw = skf__join_words(c[2], c[3])};
    ck_assert_mem_eq(skf__philox(draw, skf__join_words(c[0], c[1])).word, c + 6, 16);
}

TEST(threaded_vector_kernels_follow_the_scalar_stream)
{
    enum { COUNT = 100003 };
    skf_seed(0x123456789abcdef0);
    skf__self()->random.draw = 0xfedcba9876543210;
    skf__random draws[4];
    for (uint64_t i = 0; i < 4; i++)
        draws[i] = (skf__random){skf__self()->random.seed, skf__self()->random.draw + i};
    double *singles = read_doubles(skf_rand(SKF_DIMS(COUNT)));
    double *doubles = read_doubles(skf_rand(SKF_DIMS(COUNT), .dtype = SKF_F64));
    double *normals = read_doubles(skf_randn(SKF_DIMS(COUNT)));
    double *kept = read_doubles(skf_dropout(skf_ones(SKF_DIMS(COUNT)), 0.75));
    int64_t wrong = 0;
    for (uint64_t i = 0; i < COUNT; i++) {
        const skf__random_block wide = skf__philox(draws[1], i / 2), normal = skf__philox(draws[2], i / 4);
        const uint32_t radius_bits = normal.word[i & 2], angle_bits = normal.word[(i & 2) + 1];
        const double radius = sqrt(-2 * log(((float)(radius_bits >> 1) + 0.5F) * 0x1p-31));
        const double angle = (skf__uniform_float(angle_bits) - 0.5) * M_PI / 2;
        const double side = (angle_bits >> 1 & 1) == i % 2 ? (angle_bits & 1 ? -cos(angle) : cos(angle)) : sin(angle);
        wrong += singles[i] != skf__uniform_float(skf__philox(draws[0], i / 4).word[i % 4]);
        wrong += doubles[i] != skf__uniform_double(skf__join_words(wide.word[i % 2 * 2], wide.word[i % 2 * 2 + 1]));
        wrong += !(fabs(normals[i] - radius * side) < 2e-6);
        wrong += kept[i] != 4 * skf__keeps(skf__philox(draws[3], i / 8), i, 49152);
    }
    free(singles);
    free(doubles);
    free(normals);
    free(kept);
    ck_assert_int_eq(wrong, 0);
}

TEST(a_seed_repeats_its_stream)
{
    skf_seed(5);
    const skf_tensor first = skf_randn(SKF_DIMS(3000)), second = skf_randn(SKF_DIMS(3000));
    ck_assert(skf_item(skf_sum(skf_eq(first, second))) < 3);
    skf_seed(5);
    ASSERT_CLOSE(skf_randn(SKF_DIMS(7)), skf_narrow(first, 0, 0, 7), 0);
    const skf_tensor target = in_layout(skf_zeros(SKF_DIMS(30, 100)), 2);
    ck_assert_int_eq(skf_normal_(target, 0, 1), SKF_OK);
    ASSERT_CLOSE(target, skf_reshape(second, SKF_DIMS(30, 100)), 0);
    ck_assert_int_eq(skf_uniform_(target, 2, 2), SKF_OK);
    ASSERT_CLOSE(target, skf_full_like(target, 2), 0);
}

TEST_LOOP(distributions_have_their_moments_and_bounds, FLOAT_COUNT)
{
    const skf_dims shape = SKF_DIMS(400000);
    const skf_tensor flat = as_dtype(skf_uniform(shape, -3, -1, .dtype = float_dtype(index)), SKF_F64);
    ASSERT_NEAR(skf_mean(flat), 2e-3, -2);
    ASSERT_NEAR(skf_var(flat), 2e-3, 1.0 / 3);
    ck_assert(skf_item(skf_min(flat)) >= -3 && skf_item(skf_max(flat)) < -1);
    ck_assert(skf_item(skf_max(skf_rand(shape, .dtype = float_dtype(index)))) < 1);
    const skf_tensor bell = as_dtype(skf_normal(shape, 1, 2, .dtype = float_dtype(index)), SKF_F64);
    const skf_tensor z = skf_div(skf_sub(bell, skf_scalar(1)), skf_scalar(2));
    ASSERT_NEAR(skf_mean(z), 7e-3, 0);
    ASSERT_NEAR(skf_mean(skf_square(z)), 5e-3, 1);
    ASSERT_NEAR(skf_mean(skf_square(skf_square(z))), 2e-2, 3);
    ASSERT_NEAR(skf_mean(skf_mul(skf_narrow(z, 0, 0, 399999), skf_narrow(z, 0, 1, 399999))), 7e-3, 0);
}

static skf_tensor frequencies(skf_tensor classes, int64_t count)
{
    return skf_mean(skf_one_hot(classes, count), .axes = SKF_DIMS(0));
}

TEST(integers_and_permutations_are_uniform)
{
    ASSERT_NEAR(frequencies(skf_add(skf_randint(SKF_DIMS(60000), -1, 2), skf_scalar(1)), 3), 6e-3, 1.0 / 3, 1.0 / 3,
                1.0 / 3);
    ASSERT_NEAR(skf_mean(skf_lt(skf_randint(SKF_DIMS(60000), INT64_MIN, INT64_MAX), skf_scalar(0))), 6e-3, 0.5);
    skf_tensor firsts[3000];
    for (int i = 0; i < 3000; i++)
        firsts[i] = skf_select(skf_randperm(4, .dtype = SKF_I32), 0, 0);
    ASSERT_NEAR(frequencies(skf_stack(firsts, 3000, 0), 4), 0.03, 0.25, 0.25, 0.25, 0.25);
    ASSERT_SHAPE(skf_randperm(0), 0);
}

TEST(multinomial_draws_in_proportion)
{
    const skf_tensor weights = F32(SKF_DIMS(5), 0, 1, 0, 3, 0);
    const skf_tensor shares = frequencies(skf_multinomial(weights, 50000, .replacement = true), 5);
    ASSERT_NEAR(shares, 7e-3, 0, 0.25, 0, 0.75, 0);
    ASSERT_VALUES(skf_slice(shares, 0, 0, 5, 2), 0, 0, 0);
    const skf_tensor pairs = skf_multinomial(skf_expand(weights, SKF_DIMS(50000, 5)), 2);
    ASSERT_NEAR(frequencies(skf_select(pairs, 1, 0), 5), 7e-3, 0, 0.25, 0, 0.75, 0);
    ASSERT_CLOSE(skf_prod(pairs, .axes = SKF_DIMS(1)), skf_full(SKF_DIMS(50000), 3), 0);
    ASSERT_VALUES(skf_multinomial(skf_eye(4, 4), 1), 0, 1, 2, 3);
}

TEST_LOOP(dropout_chooses_by_logical_position_and_repeats_it_backward, LAYOUT_COUNT *FLOAT_COUNT)
{
    const skf_dims shape = SKF_DIMS(4, 19, 20, 21);
    const skf_tensor ones = skf_ones(shape, .dtype = float_dtype(index / LAYOUT_COUNT));
    const skf_tensor x = as_leaf(in_layout(ones, index % LAYOUT_COUNT));
    const skf_tensor expected = skf_dropout(skf_ones(shape), 0.75);
    skf_seed(0);
    const int64_t before = skf_counter(SKF_LIVE_BYTES);
    const skf_tensor y = skf_dropout(x, 0.75);
    ck_assert_int_le(skf_counter(SKF_LIVE_BYTES) - before,
                     skf_numel(x) * (int64_t)skf__dtype_size(skf_dtype_of(x)) + 4096);
    ASSERT_CLOSE(y, expected, 0);
    ASSERT_NEAR(skf_mean(expected), 0.02, 1);
    ASSERT_CLOSE(pulled_back(y, x, in_layout(ones, (index + 1) % LAYOUT_COUNT)), expected, 0);
}

TEST_LOOP(dropout_can_take_whole_channels, LAYOUT_COUNT)
{
    const skf_tensor expected = skf_dropout(skf_ones(SKF_DIMS(6, 7, 1, 1)), 0.5), x = skf_ones(SKF_DIMS(6, 7, 8, 9));
    skf_seed(0);
    ASSERT_CLOSE(skf_dropout(in_layout(x, index), 0.5, .axes = SKF_DIMS(0, 1)), skf_mul(x, expected), 0);
}

TEST(dropout_at_its_ends_and_in_both_scalings)
{
    const skf_tensor x = LEAF(SKF_DIMS(2), 4, 8), ones = skf_ones(SKF_DIMS(1000));
    ASSERT_VALUES(skf_dropout(x, 0), 4, 8);
    ASSERT_VALUES(skf_dropout(x, 1), 0, 0);
    ASSERT_VALUES(skf_gradient(skf_sum(skf_dropout(x, 1)), x), 0, 0);
    ASSERT_VALUES(skf_dropout(x, 1, .eval = true), 4, 8);
    ASSERT_VALUES(skf_dropout(x, 0.25, .eval = true, .downscale_in_eval = true), 3, 6);
    const skf_tensor unscaled = skf_dropout(ones, 0.25, .downscale_in_eval = true);
    ASSERT_VALUES(skf_max(unscaled), 1);
    ASSERT_NEAR(skf_mean(unscaled), 0.03, 0.75);
}

TEST(bad_generators_say_why)
{
    const skf_dims shape = SKF_DIMS(2);
    float data[3] = {0};
    skf_arange(0, 1, 0);
    ASSERT_ERROR(SKF_EINVAL, "arange: the step");
    skf_arange(0, 1e30, 1);
    ASSERT_ERROR(SKF_ELIMIT, "arange");
    skf_arange(0, 300, 1, .dtype = SKF_U8);
    ASSERT_ERROR(SKF_EDTYPE, "0 to 299");
    skf_linspace(0, NAN, 2);
    ASSERT_ERROR(SKF_EINVAL, "finite");
    skf_eye(-1, 2);
    ASSERT_ERROR(SKF_ESHAPE, "eye");
    skf_wrap(NULL, shape);
    ASSERT_ERROR(SKF_EINVAL, "data is NULL");
    skf_wrap((char *)data + 1, shape);
    ASSERT_ERROR(SKF_EINVAL, "aligned");
    skf_wrap(data, shape, .strides = SKF_DIMS(-1));
    ASSERT_ERROR(SKF_EINVAL, "negative");
    skf_randn(shape, .dtype = SKF_I64);
    ASSERT_ERROR(SKF_EDTYPE, "randn");
    skf_uniform(shape, 1, 0);
    ASSERT_ERROR(SKF_EINVAL, "low <= high");
    skf_normal(shape, 0, -1);
    ASSERT_ERROR(SKF_EINVAL, "standard deviation");
    skf_randint(shape, 3, 3);
    ASSERT_ERROR(SKF_EINVAL, "low 3 is not below high 3");
    skf_randperm(1000, .dtype = SKF_BF16);
    ASSERT_ERROR(SKF_EDTYPE, "randperm");
    skf_multinomial(F32(shape, 1, -1), 1);
    ASSERT_ERROR(SKF_EINVAL, "none negative");
    skf_multinomial(F32(shape, 1, 0), 2);
    ASSERT_ERROR(SKF_EINVAL, "at least 2 are positive");
    skf_dropout(skf_ones(shape), 1.5);
    ASSERT_ERROR(SKF_EINVAL, "dropout: p must be");
}
