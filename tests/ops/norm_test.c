/* The five norms: values, running statistics and errors. */
#include "tests/test.h"

static skf_tensor normalize(int which, skf_tensor x)
{
    return which == 0   ? skf_batch_norm(x)
           : which == 1 ? skf_instance_norm(x)
           : which == 2 ? skf_group_norm(x, 1)
                        : skf_layer_norm(x, -1);
}

TEST_LOOP(a_large_mean_does_not_eat_the_variance, 4)
{
    const float *values = SKF_FLOATS(40000, 40001, 40002, 40003);
    ASSERT_NEAR(normalize(index, skf_from(values, SKF_DIMS(1, 1, 4))), 1e-4, -1.3416, -0.4472, 0.4472, 1.3416);
    const skf_tensor tiled = skf_tile(skf_from(values, SKF_DIMS(1, 1, 4)), SKF_DIMS(2, 3, 50000));
    const skf_tensor tail = skf_narrow(skf_select(skf_select(normalize(index, tiled), 0, 1), 0, 2), 0, -4, 4);
    ASSERT_NEAR(tail, 1e-4, -1.3416, -0.4472, 0.4472, 1.3416);
}

TEST(rms_norm_divides_by_the_root_mean_square)
{
    const skf_tensor x = skf_from(SKF_FLOATS(1, 7), SKF_DIMS(1, 2));
    ASSERT_NEAR(skf_rms_norm(x, 1, .eps = SKF_ZERO, .weight = skf_full(SKF_DIMS(2), 10)), 1e-6, 2, 14);
}

TEST_LOOP(running_statistics_move_by_the_momentum, 3)
{
    const skf_dtype dtype = (skf_dtype[]){SKF_F32, SKF_F64, SKF_BF16}[index];
    const skf_tensor x = skf_from(SKF_FLOATS(0, 4), SKF_DIMS(2, 1));
    const skf_tensor mean = skf_zeros(SKF_DIMS(1), .dtype = dtype), variance = skf_zeros(SKF_DIMS(1), .dtype = dtype);
    skf_batch_norm(x, .running_mean = mean, .running_var = variance, .momentum = 0.25);
    ASSERT_VALUES(mean, 0.5);
    ASSERT_VALUES(variance, 2);
    skf_batch_norm(x, .running_mean = mean, .running_var = variance, .momentum = 0.5, .biased_running_var = true);
    ASSERT_VALUES(variance, 3);
}

TEST(one_value_per_channel_or_a_pending_error_leaves_the_statistics)
{
    const skf_tensor mean = skf_zeros(SKF_DIMS(2)), variance = skf_ones(SKF_DIMS(2));
    skf_batch_norm(skf_ones(SKF_DIMS(1, 2)), .running_mean = mean, .running_var = variance);
    skf_batch_norm(skf_ones(SKF_DIMS(3, 2)), .running_mean = mean, .running_var = variance);
    ASSERT_ERROR(SKF_ESHAPE, "one value per channel");
    ASSERT_VALUES(mean, 0, 0);
    ASSERT_VALUES(variance, 1, 1);
}

TEST_LOOP(an_empty_batch_gives_zero_gradients, 4)
{
    const skf_tensor x = skf_zeros(SKF_DIMS(0, 2, 2), .requires_grad = true);
    const skf_tensor weight = skf_ones(SKF_DIMS(2), .requires_grad = true), mean = skf_ones(SKF_DIMS(2));
    const skf_tensor y =
        index == 0   ? skf_batch_norm(x, .weight = weight, .running_mean = mean, .running_var = skf_ones(SKF_DIMS(2)))
        : index == 1 ? skf_instance_norm(x, .weight = weight)
        : index == 2 ? skf_group_norm(x, 2, .weight = weight)
                     : skf_layer_norm(x, 2, .weight = weight);
    skf_backward(skf_sum(skf_max_pool1d(y, .kernel = 2)));
    ASSERT_SHAPE(skf_grad(x), 0, 2, 2);
    ASSERT_VALUES(skf_grad(weight), 0, 0);
    ASSERT_VALUES(mean, 1, 1);
}

/* Sizes around the kernels' tiles and thread shares, against the definition in ordinary ops. */
TEST_LOOP(kernels_match_the_definition, 12)
{
    const skf_dims shape =
        (skf_dims[]){SKF_DIMS(3, 6, 41, 67), SKF_DIMS(5, 1030, 3, 4), SKF_DIMS(2, 200, 17, 19)}[index / 4];
    const int64_t count = index % 4 == 3 ? shape.dim[3] : shape.dim[1];
    const skf_tensor x = skf_randn(shape, .requires_grad = true), seed = skf_randn(shape);
    const skf_tensor weight = skf_randn(SKF_DIMS(count), .requires_grad = true),
                     bias = skf_randn(SKF_DIMS(count), .requires_grad = true);
    const skf_tensor y = index % 4 == 0   ? skf_batch_norm(x, .weight = weight, .bias = bias)
                         : index % 4 == 1 ? skf_instance_norm(x, .weight = weight, .bias = bias)
                         : index % 4 == 2 ? skf_group_norm(x, 2, .weight = weight, .bias = bias)
                                          : skf_layer_norm(x, 3, .weight = weight, .bias = bias);
    const skf_dims axes = (skf_dims[]){SKF_DIMS(0, 2, 3), SKF_DIMS(2, 3), SKF_DIMS(2), SKF_DIMS(3)}[index % 4];
    const skf_tensor wide =
        skf_reshape(skf_to(x, .dtype = SKF_F64), index % 4 == 2 ? SKF_DIMS(shape.dim[0], 2, -1) : shape);
    const skf_tensor centred = skf_sub(wide, skf_mean(wide, .axes = axes, .keepdim = true));
    const skf_tensor spread =
        skf_sqrt(skf_add(skf_mean(skf_square(centred), .axes = axes, .keepdim = true), skf_scalar(1e-5)));
    const skf_dims along = index % 4 == 3 ? SKF_DIMS(count) : SKF_DIMS(count, 1, 1);
    const skf_tensor expected = skf_add(
        skf_mul(skf_reshape(skf_div(centred, spread), shape), skf_reshape(weight, along)), skf_reshape(bias, along));
    ASSERT_CLOSE(y, expected, 1e-5);
    const skf_tensor inputs[] = {x, weight, bias};
    for (int i = 0; i < 3; i++)
        ASSERT_CLOSE(skf_gradient(y, inputs[i], .grad = seed, .retain_graph = true),
                     skf_gradient(expected, inputs[i], .grad = seed, .retain_graph = true), 2e-4);
}

TEST(bad_norm_arguments_name_the_cause)
{
    const skf_tensor x = skf_ones(SKF_DIMS(2, 6, 3));
    skf_group_norm(x, 4);
    ASSERT_ERROR(SKF_ESHAPE, "6 channels");
    skf_group_norm(x, 0);
    ASSERT_ERROR(SKF_EINVAL, "groups");
    skf_batch_norm(x, .weight = skf_ones(SKF_DIMS(3)));
    ASSERT_ERROR(SKF_ESHAPE, "the weight has shape [3]");
    skf_batch_norm(x, .eval = true);
    ASSERT_ERROR(SKF_EINVAL, "running_mean");
    skf_layer_norm(x, 3);
    ASSERT_ERROR(SKF_EINVAL, "axis 3");
    skf_instance_norm(skf_to(x, .dtype = SKF_I64));
    ASSERT_ERROR(SKF_EDTYPE, "i64");
    skf_batch_norm(x, .eps = -1);
    ASSERT_ERROR(SKF_EINVAL, "eps");
}
