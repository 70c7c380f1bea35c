/* Layers: their state-dict names, initial values, modes, and that each passes its options to its op. */
#include "tests/nn/state.h"

TEST(layers_have_pytorchs_names_and_shapes)
{
    ASSERT_STATE_AND_FREE(skf_nn_linear(2, 3), "weight[3,2] bias[3]");
    ASSERT_STATE_AND_FREE(skf_nn_linear(2, 3, .no_bias = true), "weight[3,2]");
    ASSERT_STATE_AND_FREE(skf_nn_conv1d(4, 6, .kernel = 3, .groups = 2), "weight[6,2,3] bias[6]");
    ASSERT_STATE_AND_FREE(skf_nn_conv3d(1, 2, .kernels = {1, 2, 3}, .no_bias = true), "weight[2,1,1,2,3]");
    ASSERT_STATE_AND_FREE(skf_nn_conv_transpose2d(4, 6, .kernel = 2, .groups = 2), "weight[4,3,2,2] bias[6]");
    ASSERT_STATE_AND_FREE(skf_nn_batch_norm(2),
                          "weight[2] bias[2] running_mean[2] running_var[2] num_batches_tracked[]");
    ASSERT_STATE_AND_FREE(skf_nn_batch_norm(2, .no_affine = true, .no_running_stats = true), "");
    ASSERT_STATE_AND_FREE(skf_nn_instance_norm(2), "");
    ASSERT_STATE_AND_FREE(skf_nn_instance_norm(2, .running_stats = true),
                          "running_mean[2] running_var[2] num_batches_tracked[]");
    ASSERT_STATE_AND_FREE(skf_nn_group_norm(2, 4), "weight[4] bias[4]");
    ASSERT_STATE_AND_FREE(skf_nn_layer_norm(SKF_DIMS(2, 3), .no_bias = true), "weight[2,3]");
    ASSERT_STATE_AND_FREE(skf_nn_rms_norm(SKF_DIMS(3)), "weight[3]");
    ASSERT_STATE_AND_FREE(skf_nn_embedding(5, 2), "weight[5,2]");
    ASSERT_STATE_AND_FREE(skf_nn_prelu(3), "weight[3]");
}

TEST(weights_start_uniform_within_the_root_of_the_fan_in)
{
    skf_module *m = skf_nn_sequential(skf_nn_linear(100, 200), skf_nn_conv2d(8, 200, .kernel = 5, .groups = 2),
                                      skf_nn_conv_transpose2d(200, 4, .kernel = 5));
    for (int i = 0; i < 3; i++) {
        const skf_tensor weight = skf_module_tensor(skf_module_child_at(m, i), "weight");
        ASSERT_NEAR(skf_max(weight), 1e-4, 0.1);
        ASSERT_NEAR(skf_min(weight), 1e-4, -0.1);
        ASSERT_NEAR(skf_std(weight), 1e-3, 0.1 / sqrt(3));
        ck_assert_int_eq(skf_strides(weight).dim[1], 1);
    }
    skf_module_free(m);
}

TEST(constructors_refuse_bad_sizes_and_options)
{
#define REFUSED(layer, status, text) \
    ck_assert_ptr_null(layer);       \
    ASSERT_ERROR(status, text)
    REFUSED(skf_nn_linear(0, 3), SKF_EINVAL, "nn_linear: in is 0");
    REFUSED(skf_nn_linear(2, INT64_MAX), SKF_ELIMIT, "out is");
    REFUSED(skf_nn_linear_with(2, 3, &(skf_nn_linear_options){.struct_size = 1}), SKF_EINVAL, "struct_size is 1");
    REFUSED(skf_nn_conv2d(3, 4), SKF_EINVAL, "nn_conv2d: give the window's size");
    REFUSED(skf_nn_conv2d(3, 4, .kernels = {3}), SKF_EINVAL, "all 2 of .kernels");
    REFUSED(skf_nn_conv1d(3, 4, .kernels = {3, 3}), SKF_EINVAL, "kernels[1] is set");
    REFUSED(skf_nn_conv2d(3, 4, .kernel = 3, .kernels = {3, 3}), SKF_EINVAL, "both kernel and kernels");
    REFUSED(skf_nn_conv2d(3, 4, .kernel = 3, .stride = -1), SKF_EINVAL, "stride is -1");
    REFUSED(skf_nn_conv2d(3, 4, .kernel = 3, .groups = 2), SKF_EINVAL, "groups=2 must divide in=3");
    REFUSED(skf_nn_max_pool2d(), SKF_EINVAL, "kernel");
    REFUSED(skf_nn_max_pool2d(.kernel = 2, .indices = &(skf_tensor){0}), SKF_EINVAL, "indices");
    REFUSED(skf_nn_conv2d(3, 4, .kernel = 3, .output_padding = 1), SKF_EINVAL, "nn_conv2d: output_padding is only");
    REFUSED(skf_nn_conv2d(3, 4, .kernel = 3, .pad_mode = 7), SKF_EINVAL, "nn_conv2d: pad_mode 7");
    REFUSED(skf_nn_avg_pool2d(.kernel = 2, .stride = -1), SKF_EINVAL, "nn_avg_pool2d: stride is -1");
    REFUSED(skf_nn_adaptive_avg_pool1d(.size = -1), SKF_EINVAL, "nn_adaptive_avg_pool1d: size is -1");
    REFUSED(skf_nn_global_avg_pool(.size = 2), SKF_EINVAL, "nn_global_avg_pool: a global pool takes no size");
    REFUSED(skf_nn_batch_norm(4, .data_format = 7), SKF_EINVAL, "nn_batch_norm: 7 is not a data format");
    REFUSED(skf_nn_upsample(), SKF_EINVAL, "nn_upsample: needs exactly one of");
    REFUSED(skf_nn_pad(SKF_DIMS(1), SKF_DIMS(1), .border = 7), SKF_EINVAL, "nn_pad: 7 is not a skf_border");
    REFUSED(skf_nn_linear(INT32_MAX, INT32_MAX), SKF_ELIMIT, "nn_linear: uniform: shape");
    REFUSED(skf_nn_group_norm(3, 4), SKF_EINVAL, "groups=3 must divide channels=4");
    REFUSED(skf_nn_batch_norm(4, .eps = NAN), SKF_EINVAL, "eps");
    REFUSED(skf_nn_batch_norm(4, .momentum = 2), SKF_EINVAL, "momentum");
    REFUSED(skf_nn_dropout(1.5), SKF_EINVAL, "p is 1.5");
    REFUSED(skf_nn_embedding(4, 2, .padding_index = 4), SKF_EINVAL, "padding_index 4");
    REFUSED(skf_nn_multihead_attention(10, 4), SKF_EINVAL, "heads=4 must divide width=10");
    REFUSED(skf_nn_lstm(2, 2, .layers = 2000), SKF_ELIMIT, "layers");
    REFUSED(skf_nn_resnet(19), SKF_EINVAL, "depth is 19");
    REFUSED(skf_nn_mobilenet_v2(.width = -1), SKF_EINVAL, "width");
    REFUSED(skf_nn_gpt2(.heads = 7), SKF_EINVAL, "heads=7");
}

TEST(convolution_layers_pass_their_options_on)
{
    skf_module *same = skf_nn_conv1d(1, 1, .kernel = 3, .dilation = 2, .pad_mode = SKF_PAD_SAME, .no_bias = true);
    set_tensor(same, "weight", SKF_FLOATS(1, 1, 1));
    ASSERT_VALUES(run_once(same, skf_from(SKF_FLOATS(1, 2, 3, 4, 5), SKF_DIMS(1, 1, 5))), 4, 6, 9, 6, 8);

    skf_module *up = skf_nn_conv_transpose1d(1, 1, .kernel = 3, .stride = 2, .output_padding = 1);
    set_tensor(up, "weight", SKF_FLOATS(1, 2, 3));
    set_tensor(up, "bias", SKF_FLOATS(10));
    ASSERT_VALUES(run_once(up, skf_from(SKF_FLOATS(1, 2), SKF_DIMS(1, 1, 2))), 11, 12, 15, 14, 16, 10);

    skf_module *last =
        skf_nn_conv2d(2, 4, .kernel = 3, .paddings = {{1, 1}}, .strides = {1, 2}, .data_format = SKF_NHWC);
    ASSERT_SHAPE(run_once(last, skf_ones(SKF_DIMS(1, 5, 5, 2))), 1, 5, 2, 4);
    ASSERT_SHAPE(run_once(skf_nn_conv_transpose3d(2, 3, .kernel = 2, .stride = 2), skf_ones(SKF_DIMS(1, 2, 1, 2, 3))),
                 1, 3, 2, 4, 6);
}

TEST(layers_without_tensors_match_their_ops)
{
    const skf_tensor x = skf_mul(skf_randn(SKF_DIMS(2, 4, 6, 6)), skf_scalar(4));
    const skf_tensor line = skf_flatten(x, 2, 3), cube = skf_reshape(x, SKF_DIMS(1, 2, 4, 6, 6));
#define SAME(name, input, ...) \
    ASSERT_CLOSE(run_once(skf_nn_##name(__VA_ARGS__), input), skf_##name(input, __VA_ARGS__), 0)
#define SAME_PLAIN(name) ASSERT_CLOSE(run_once(skf_nn_##name(), x), skf_##name(x), 0)
    SAME_PLAIN(relu);
    SAME_PLAIN(relu6);
    SAME_PLAIN(sigmoid);
    SAME_PLAIN(tanh);
    SAME_PLAIN(silu);
    SAME_PLAIN(gelu);
    SAME_PLAIN(gelu_tanh);
    SAME_PLAIN(hardsigmoid);
    SAME_PLAIN(hardswish);
    SAME_PLAIN(softplus);
    SAME_PLAIN(log_sigmoid);
    SAME_PLAIN(global_avg_pool);
    SAME_PLAIN(global_max_pool);
    SAME(leaky_relu, x, 0.2);
    SAME(elu, x, 0.5);
    SAME(softmax, x, 1);
    SAME(log_softmax, x, -2);
    SAME(max_pool1d, line, .kernel = 5, .ceil_mode = true);
    SAME(max_pool2d, x, .kernel = 3, .stride = 2);
    SAME(max_pool3d, cube, .kernels = {2, 3, 1});
    SAME(avg_pool1d, line, .kernel = 3);
    SAME(avg_pool2d, x, .kernel = 3, .padding = 1, .exclude_padding = true);
    SAME(avg_pool3d, cube, .kernel = 2);
    SAME(adaptive_max_pool1d, line, .size = 5);
    SAME(adaptive_max_pool2d, x, .sizes = {2, 5});
    SAME(adaptive_max_pool3d, cube, .size = 3);
    SAME(adaptive_avg_pool1d, line, .size = 5);
    SAME(adaptive_avg_pool2d, x, .size = 4);
    SAME(adaptive_avg_pool3d, cube, .size = 3);
    SAME(upsample, x, .scale = 2, .mode = SKF_UPSAMPLE_LINEAR);
    SAME(pad, x, SKF_DIMS(1, 2), SKF_DIMS(0, 3), .border = SKF_BORDER_REFLECT);
    ASSERT_CLOSE(run_once(skf_nn_identity(), x), x, 0);
    ASSERT_CLOSE(run_once(skf_nn_unflatten(-1, SKF_DIMS(-1, 6)), line), x, 0);
    ASSERT_SHAPE(run_once(skf_nn_flatten(), x), 2, 144);
    ASSERT_SHAPE(run_once(skf_nn_global_avg_pool_with(NULL), x), 2, 4, 1, 1);
}

TEST(batch_norm_tracks_batches_in_training_only)
{
    skf_module *m = skf_nn_batch_norm(1, .momentum = 0.5, .eps = SKF_ZERO);
    const skf_tensor x = skf_from(SKF_FLOATS(0, 10), SKF_DIMS(2, 1));
    ASSERT_NEAR(skf_forward(m, x), 1e-6, -1, 1);
    skf_forward(m, skf_ones(SKF_DIMS(1, 1)));
    ASSERT_ERROR(SKF_ESHAPE, "batch_norm");
    skf_module_train(m, false);
    ASSERT_NEAR(skf_forward(m, x), 1e-6, -2.5 / sqrt(25.5), 7.5 / sqrt(25.5));
    ASSERT_VALUES(skf_module_tensor(m, "num_batches_tracked"), 1);
    skf_module_free(m);
}

TEST(norm_layers_normalize_the_right_axes)
{
    const skf_tensor x = skf_from(SKF_FLOATS(1, 3, 5, 7), SKF_DIMS(1, 2, 2));
    const double s = 1 / sqrt(5);
    ASSERT_NEAR(run_once(skf_nn_instance_norm(2, .affine = true), x), 1e-5, -1, 1, -1, 1);
    ASSERT_NEAR(run_once(skf_nn_group_norm(1, 2), x), 1e-5, -3 * s, -s, s, 3 * s);
    ASSERT_NEAR(run_once(skf_nn_layer_norm(SKF_DIMS(2)), x), 1e-5, -1, 1, -1, 1);
    ASSERT_NEAR(run_once(skf_nn_layer_norm(SKF_DIMS(2, 2)), x), 1e-5, -3 * s, -s, s, 3 * s);
    ASSERT_NEAR(run_once(skf_nn_rms_norm(SKF_DIMS(2)), x), 1e-5, s, 3 * s, 5 / sqrt(37), 7 / sqrt(37));
    run_once(skf_nn_layer_norm(SKF_DIMS(3), .no_affine = true), x);
    ASSERT_ERROR(SKF_ESHAPE, "input [1, 2, 2] does not end in [3]");
}

TEST(dropout_follows_the_mode)
{
    const skf_tensor x = skf_ones(SKF_DIMS(50, 40, 3));
    skf_module *m = skf_nn_dropout(0.5, .axes = SKF_DIMS(0, 1)),
               *down = skf_nn_dropout(0.25, .downscale_in_eval = true);
    const skf_tensor y = skf_forward(m, x);
    ASSERT_NEAR(skf_mean(y), 0.05, 1);
    ASSERT_VALUES(skf_max(y), 2);
    ASSERT_CLOSE(skf_select(y, 2, 0), skf_select(y, 2, 2), 0);
    skf_module_train(m, false);
    skf_module_train(down, false);
    ASSERT_CLOSE(run_once(m, x), x, 0);
    ASSERT_VALUES(skf_min(run_once(down, x)), 0.75);
}

TEST(an_embeddings_padding_row_stays_zero)
{
    skf_module *m = skf_nn_embedding(3, 2, .padding_index = -1);
    const skf_tensor y = skf_forward(m, skf_from(((int64_t[]){2, 0, 0}), SKF_DIMS(3), .dtype = SKF_I64));
    skf_backward(skf_sum(y));
    ASSERT_VALUES(skf_select(y, 0, 0), 0, 0);
    ASSERT_VALUES(skf_grad(skf_module_tensor(m, "weight")), 2, 2, 0, 0, 0, 0);
    skf_module_free(m);
}

TEST(prelu_starts_at_a_quarter)
{
    ASSERT_VALUES(run_once(skf_nn_prelu(2), skf_from(SKF_FLOATS(-4, 4), SKF_DIMS(1, 2))), -1, 4);
}
