/* Pooling: window edges, ties and special values, in both memory orders. */
#include "tests/test.h"

/* The same line in each of 9 channels, so that both the vector loop and its scalar end see it. */
static skf_tensor lines(const float *values, int64_t length)
{
    return skf_to(skf_expand(skf_from(values, SKF_DIMS(length)), SKF_DIMS(1, 9, length)), .requires_grad = true);
}

#define ASSERT_LINES(t, ...)                                   \
    do {                                                       \
        const skf_tensor all = t;                              \
        ASSERT_NEAR(skf_select(all, 1, 0), 1e-6, __VA_ARGS__); \
        ASSERT_NEAR(skf_select(all, 1, 8), 1e-6, __VA_ARGS__); \
    } while (0)

TEST_LOOP(the_divisor_stops_at_the_padding, 2)
{
    skf_set_layout_autotune(index);
    const skf_tensor x = lines(SKF_FLOATS(1, 1, 1, 1), 4);
    ASSERT_LINES(skf_avg_pool1d(x, .kernel = 3, .stride = 2, .padding = 1, .ceil_mode = true), 2.0 / 3, 1, 0.5);
    ASSERT_LINES(skf_avg_pool1d(x, .kernel = 3, .stride = 2, .padding = 1, .ceil_mode = true, .exclude_padding = true),
                 1, 1, 1);
}

TEST_LOOP(nan_wins_and_the_first_of_a_tie_gets_the_gradient, 2)
{
    skf_set_layout_autotune(index);
    const skf_tensor x = lines(SKF_FLOATS(-INFINITY, -INFINITY, NAN, 5, 3, 3), 6);
    skf_tensor indices;
    const skf_tensor y = skf_max_pool1d(x, .kernel = 2, .indices = &indices);
    ASSERT_LINES(y, -INFINITY, NAN, 3);
    ASSERT_LINES(indices, 0, 2, 4);
    ASSERT_LINES(skf_gradient(skf_sum(y), x), 1, 0, 1, 0, 1, 0);
}

TEST(windows_that_tile_a_line_send_each_gradient_to_one_cell)
{
    const skf_tensor plane = skf_from(SKF_FLOATS(1, 9, 2, 3, 4, 5, 8, 6, 7, 7, 7, 7), SKF_DIMS(3, 4));
    const skf_tensor x = skf_to(skf_expand(plane, SKF_DIMS(1, 16, 3, 4)), .requires_grad = true);
    ASSERT_LINES(skf_gradient(skf_sum(skf_max_pool2d(x, .kernel = 2)), x), 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0);
}

TEST(padding_never_wins_a_maximum)
{
    const skf_tensor x = lines(SKF_FLOATS(-INFINITY, -2), 2), y = skf_max_pool1d(x, .kernel = 2, .padding = 1);
    ASSERT_LINES(y, -INFINITY, -2);
    ASSERT_LINES(skf_gradient(skf_sum(y), x), 1, 1);
}

TEST(adaptive_windows_overlap_as_in_pytorch)
{
    const skf_tensor x = lines(SKF_FLOATS(1, 2, 3, 4, 5), 5);
    ASSERT_LINES(skf_adaptive_avg_pool1d(x, .size = 3), 1.5, 3, 4.5);
    ASSERT_LINES(skf_adaptive_max_pool1d(x, .size = 7), 1, 2, 3, 3, 4, 5, 5);
    ASSERT_LINES(skf_global_avg_pool(x), 3);
}

TEST(a_window_of_more_than_256_cells_keeps_its_winner)
{
    const skf_tensor x = skf_to(skf_reshape(skf_to(skf_arange(0, 800, 1), .dtype = SKF_F32), SKF_DIMS(1, 20, 20, 2)),
                                .requires_grad = true);
    skf_tensor indices;
    const skf_tensor y = skf_global_max_pool(x, .data_format = SKF_NHWC, .indices = &indices);
    ASSERT_SHAPE(y, 1, 1, 1, 2);
    ASSERT_VALUES(indices, 399, 399);
    ASSERT_VALUES(skf_sum(skf_mul(skf_gradient(skf_sum(y), x), x)), 798 + 799);
}

TEST(bad_pool_arguments_name_the_cause)
{
    const skf_tensor x = skf_ones(SKF_DIMS(1, 1, 4, 4));
    skf_max_pool2d(x);
    ASSERT_ERROR(SKF_EINVAL, ".kernel");
    skf_max_pool2d(x, .kernel = 5);
    ASSERT_ERROR(SKF_ESHAPE, "max_pool2d");
    skf_avg_pool3d(x, .kernel = 1);
    ASSERT_ERROR(SKF_ESHAPE, "three spatial axes");
    skf_avg_pool2d(x, .kernel = 2, .indices = &(skf_tensor){0});
    ASSERT_ERROR(SKF_EINVAL, "no indices");
    skf_global_avg_pool(x, .size = 2);
    ASSERT_ERROR(SKF_EINVAL, "no size");
}
