/* Sums of millions of equal terms, in which every rounding of a running sum would fall the same way. */
#include "tests/test.h"

static const double TERM = 0.1F;

/* Every element is within 3e-5 of `expected`, as a part of it. */
#define ASSERT_ALL(t, expected)                                                           \
    do {                                                                                  \
        const skf_tensor ratios = skf_div(t, skf_scalar(expected));                       \
        const double error = skf_item(skf_amax(skf_abs(skf_sub(ratios, skf_scalar(1))))); \
        ck_assert_double_lt(error, 3e-5);                                                 \
    } while (0)

/* The gradient by x when every element of y has the gradient TERM. */
static skf_tensor steady_gradient(skf_tensor y, skf_tensor x)
{
    return skf_gradient(skf_sum(skf_mul(y, skf_scalar(TERM))), x);
}

TEST(an_average_pool_of_a_huge_window_is_exact)
{
    ASSERT_VALUES(skf_global_avg_pool(skf_ones(SKF_DIMS(1, 1, 4000, 6000))), 1);
    const skf_tensor x = skf_full(SKF_DIMS(1, 2, 600, 1000), TERM);
    ASSERT_ALL(skf_avg_pool2d(x, .kernel = 500), TERM);
    ASSERT_ALL(skf_adaptive_avg_pool2d(x, .sizes = {2, 3}), TERM);
}

TEST(a_cell_that_is_spread_widely_gathers_all_of_its_gradient)
{
    const skf_tensor x = skf_ones(SKF_DIMS(1, 2, 1, 1), .requires_grad = true);
    const double total = 600 * 1000 * TERM;
    ASSERT_ALL(steady_gradient(skf_adaptive_avg_pool2d(x, .sizes = {600, 1000}), x), total);
    ASSERT_ALL(steady_gradient(skf_adaptive_max_pool2d(x, .sizes = {600, 1000}), x), total);
    ASSERT_ALL(steady_gradient(skf_upsample(x, .size = SKF_DIMS(3, 200000)), x), total);
    ASSERT_ALL(steady_gradient(skf_upsample(x, .size = SKF_DIMS(200000, 3), .mode = SKF_UPSAMPLE_LINEAR), x), total);
    ASSERT_ALL(steady_gradient(skf_pad(x, SKF_DIMS(0, 0), SKF_DIMS(0, 599999), .border = SKF_BORDER_REPLICATE), x),
               total);
}

TEST_LOOP(one_row_takes_a_long_list_of_additions, 2)
{
    const int64_t count = 1 << 20;
    const skf_tensor table = skf_ones(SKF_DIMS(index ? 1 << 21 : 3, 2), .requires_grad = true);
    const skf_tensor rows = skf_embedding(skf_zeros(SKF_DIMS(count), .dtype = SKF_I64), table);
    ASSERT_ALL(skf_select(steady_gradient(rows, table), 0, 0), (double)count * TERM);
}

TEST_LOOP(a_product_may_be_very_deep, 4)
{
    const int64_t depth = index < 2 ? 1 << 23 : 60000, rows = index < 2 ? 1 : 40;
    const skf_tensor a = skf_full(index % 2 ? SKF_DIMS(depth, rows) : SKF_DIMS(rows, depth), TERM);
    const skf_tensor weight = skf_ones(SKF_DIMS(index == 1 ? 2 : 1, depth)),
                     bias = skf_full(SKF_DIMS(skf_size(weight, 0)), -1000);
    ASSERT_ALL(skf_relu(skf_linear(index % 2 ? skf_transpose(a, 0, 1) : a, weight, bias)), (double)depth * TERM - 1000);
}

TEST_LOOP(a_weight_gradient_adds_up_every_position, 5)
{
    static const struct {
        int64_t channels, groups, kernel, side;
    } cases[] = {{1, 1, 1, 2048}, {2, 1, 2, 1024}, {16, 16, 3, 512}, {16, 1, 3, 512}, {16, 1, 2, 512}};
    const int64_t channels = cases[index].channels, kernel = cases[index].kernel, side = cases[index].side;
    const skf_tensor x =
        skf_reorder(skf_ones(SKF_DIMS(1, channels, side + kernel - 1, side + kernel - 1)), SKF_DIMS(0, 2, 3, 1));
    const skf_tensor w =
        skf_ones(SKF_DIMS(channels, channels / cases[index].groups, kernel, kernel), .requires_grad = true);
    ASSERT_ALL(steady_gradient(skf_conv2d(x, w, .groups = cases[index].groups), w), (double)(side * side) * TERM);
}
