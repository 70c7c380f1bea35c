/* Fake quantization, calibration, quantization-aware training, and the integer kernels against their simulation. */
#include "tests/scarce.h"

#include <pthread.h>
#include <stdlib.h>

TEST(fake_quantize_rounds_to_even_saturates_and_passes_the_gradient_inside)
{
    const skf_tensor x =
        skf_from(SKF_FLOATS(-100, -64.2F, 0.25F, 0.75F, 63.7F, 63.8F, NAN), SKF_DIMS(7), .requires_grad = true);
    const skf_tensor y = skf_fake_quantize(x, skf_scalar(0.5));
    ASSERT_VALUES(y, -64, -64, 0, 1, 63.5, 63.5, NAN);
    ASSERT_VALUES(skf_gradient(y, x, .grad = skf_full(SKF_DIMS(7), 3)), 0, 3, 3, 3, 3, 0, 3);
}

TEST(fake_quantize_takes_a_scale_for_each_channel)
{
    const skf_tensor x = skf_full(SKF_DIMS(2, 2), 200.6, .requires_grad = true),
                     scales = skf_from(SKF_FLOATS(1, 3), SKF_DIMS(2));
    ASSERT_VALUES(skf_fake_quantize(x, scales), 127, 127, 201, 201);
    ASSERT_VALUES(skf_fake_quantize(x, scales, .axis = -1), 127, 201, 127, 201);
    ASSERT_VALUES(skf_gradient(skf_sum(skf_fake_quantize(x, scales, .axis = 1)), x), 0, 1, 0, 1);
    skf_fake_quantize(x, skf_ones(SKF_DIMS(3)));
    ASSERT_ERROR(SKF_ESHAPE, "scale [3]");
    skf_fake_quantize(x, skf_scalar(0));
    ASSERT_ERROR(SKF_EINVAL, "positive");
}

/* Runs m both ways. In integers it takes at most a reordering, a quantization and a product; the simulation takes more.
 */
static void check_against_simulation(skf_module *m, skf_tensor x)
{
    SKF_SCOPED;
    skf_set_grad(false);
    skf_int8_set_mode(m, SKF_INT8_SIMULATED);
    const skf_tensor expected = skf_forward(m, x);
    skf_int8_set_mode(m, SKF_INT8_ON);
    ASSERT_CLOSE(skf_forward(m, x), expected, 2e-5);
    const int64_t before = skf_counter(SKF_KERNELS);
    skf_drop(skf_keep(skf_forward(m, x)));
    ck_assert_int_le(skf_counter(SKF_KERNELS) - before, 3);
}

static int32_t pick(int32_t low, int32_t high)
{
    SKF_SCOPED;
    return (int32_t)skf_item(skf_randint(SKF_DIMS(1), low, high + 1));
}

TEST_LOOP(integer_convolutions_match_the_simulation_in_any_geometry, 6)
{
    skf_module *(*const layers[])(int64_t, int64_t, const skf_nn_conv_options *) = {
        skf_nn_conv1d_with,           skf_nn_conv2d_with,           skf_nn_conv3d_with,
        skf_nn_conv_transpose1d_with, skf_nn_conv_transpose2d_with, skf_nn_conv_transpose3d_with};
    const int32_t rank = index % 3 + 1;
    for (int trial = 0; trial < 40; trial++) {
        SKF_SCOPED;
        const int32_t groups = (int32_t[]){1, 1, 2, 24}[pick(0, 3)],
                      in = groups * (groups > 2 ? 1 : 4 * pick(1, 5) + pick(0, 1) * (groups == 1));
        skf_nn_conv_options options = *SKF__OPTIONS(skf_nn_conv_options, .groups = groups, .no_bias = trial % 3 == 0);
        skf_dims shape = {{pick(1, 3), in}, rank + 2};
        for (int32_t i = 0; i < rank; i++) {
            options.kernels[i] = pick(1, 4);
            options.strides[i] = pick(1, 2);
            options.dilations[i] = 1 + (pick(0, 5) == 0);
            options.paddings[i][0] = pick(0, options.kernels[i] - 1);
            options.paddings[i][1] = pick(0, options.kernels[i] - 1);
            options.output_paddings[i] = index < 3 ? 0 : pick(0, options.strides[i] - 1);
            shape.dim[2 + i] = pick(7, i == rank - 1 ? 33 : 8);
        }
        skf_module *m =
            layers[index](in, groups * (groups > 2 ? 1 : 4 * pick(1, 5) - pick(0, 1) * (groups == 1)), &options);
        const skf_tensor x = skf_uniform(shape, -(trial % 2), 1);
        skf_int8_prepare(m, x, .percentile = 95);
        check_against_simulation(m, x);
        skf_module_free(m);
    }
}

/* Pairs of the largest products are what overflows 16 bits on a processor without VNNI. */
TEST_LOOP(the_largest_products_do_not_saturate, 2)
{
    skf_set_grad(false);
    skf_module *m = index ? skf_nn_linear(64, 8, .no_bias = true) : skf_nn_conv1d(64, 8, .kernel = 1, .no_bias = true);
    const skf_dims shape = index ? SKF_DIMS(1, 64) : SKF_DIMS(1, 64, 1);
    skf_fill_(skf_module_tensor(m, "weight"), -127);
    skf_int8_prepare(m, skf_full(shape, 127));
    ASSERT_VALUES(skf_amax(skf_forward(m, skf_full(shape, 127))), -64 * 127 * 127);
    ASSERT_VALUES(skf_amin(skf_forward(m, skf_full(shape, -500))), 64 * 128 * 127);
    skf_module_free(m);
}

TEST(linear_layers_large_batches_and_channels_last_match_the_simulation)
{
    skf_module *layers[] = {skf_nn_linear(37, 10), skf_nn_linear(37, 10),
                            skf_nn_conv2d(8, 32, .kernel = 3, .padding = 1),
                            skf_nn_conv2d(8, 5, .kernel = 3, .data_format = SKF_NHWC)};
    const skf_dims shapes[] = {SKF_DIMS(37), SKF_DIMS(3, 5, 37), SKF_DIMS(37, 8, 28, 28), SKF_DIMS(2, 6, 7, 8)};
    for (int i = 0; i < 4; i++) {
        const skf_tensor x = skf_randn(shapes[i]);
        skf_int8_prepare(layers[i], x);
        check_against_simulation(layers[i], x);
        skf_module_free(layers[i]);
    }
}

TEST(integer_layers_follow_their_weights_and_keep_nans_and_errors)
{
    skf_set_grad(false);
    skf_module *m = skf_nn_linear(4, 1, .no_bias = true);
    const skf_tensor x = skf_ones(SKF_DIMS(1, 4));
    skf_int8_prepare(m, x);
    for (int weight = 0; weight < 3; weight++) {
        skf_fill_(skf_module_tensor(m, "weight"), weight);
        ASSERT_NEAR(skf_forward(m, x), 1e-6, 4 * weight);
    }
    ASSERT_VALUES(skf_forward(m, skf_from(SKF_FLOATS(1, NAN, 1, 1), SKF_DIMS(4))), NAN);
    ASSERT_SHAPE(skf_forward(m, skf_ones(SKF_DIMS(0, 4))), 0, 1);
    skf_forward(m, skf_ones(SKF_DIMS(1, 5)));
    ASSERT_ERROR(SKF_ESHAPE, "linear");
    skf_int8_set_mode(m, SKF_INT8_OFF);
    ASSERT_VALUES(skf_forward(m, skf_full(SKF_DIMS(4), 10)), 80);
    skf_module_free(m);
}

TEST(ranges_come_from_the_loader_by_min_max_or_by_percentile)
{
    const skf_tensor rows = skf_reshape(skf_arange(-1, -1001, -1), SKF_DIMS(1000, 1));
    skf_loader *loader = skf_loader_new(skf_dataset_tensors(rows, rows), .batch_size = 100);
    skf_module *m = skf_nn_sequential(skf_nn_linear(1, 2), skf_nn_dropout(0.5), skf_nn_linear(2, 2));
    skf_int8_calibrate(m, loader, .skip = "2");
    ASSERT_NEAR(skf_module_tensor(m, "0.input_scale"), 1e-6, 1000.0 / 127);
    skf_module_tensor(m, "2.input_scale");
    ASSERT_ERROR(SKF_EINVAL, "input_scale");
    skf_int8_calibrate(m, loader, .batches = 3);
    ASSERT_NEAR(skf_module_tensor(m, "0.input_scale"), 1e-6, 300.0 / 127);
    skf_int8_calibrate(m, loader, .percentile = 90);
    ASSERT_NEAR(skf_module_tensor(m, "0.input_scale"), 1.0 / 128, 900.0 / 127);
    ck_assert(skf_module_is_training(m));
    skf_module_free(m);
    skf_loader_free(loader);
}

TEST(residual_inputs_are_quantized_and_a_saved_model_loads)
{
    skf_module *m = skf_nn_resnet(18, .classes = 4, .small_input = true),
               *copy = skf_nn_resnet(18, .classes = 4, .small_input = true);
    const skf_tensor x = skf_randn(SKF_DIMS(2, 3, 8, 8));
    skf_int8_prepare(m, x);
    ASSERT_CLOSE(skf_module_tensor(m, "layer1.0.input_scale"), skf_module_tensor(m, "layer1.0.conv1.input_scale"), 0);
    ck_assert(skf_item(skf_module_tensor(m, "layer2.0.downsample.output_scale")) > 0);
    skf_save(temp_path("int8.safetensors"), m);
    skf_int8_prepare(copy, skf_zeros(SKF_DIMS(1, 3, 8, 8)));
    skf_load(temp_path("int8.safetensors"), copy);
    skf_set_grad(false);
    skf_module_train(m, false);
    skf_module_train(copy, false);
    ASSERT_CLOSE(skf_forward(copy, x), skf_forward(m, x), 0);
    skf_module_free(m);
    skf_module_free(copy);
}

TEST(the_projections_of_gpt2_are_quantized_and_go_on_training)
{
    skf_module *m = skf_nn_gpt2(.vocabulary = 20, .context = 8, .width = 12, .layers = 1, .heads = 2);
    const skf_tensor ids = skf_randint(SKF_DIMS(3, 8), 0, 20);
    skf_int8_prepare(m, ids);
    skf_module *layer = skf_module_child(m, "h.0.mlp.c_fc");
    const skf_tensor x = skf_randn(SKF_DIMS(3, 8, 12)), weight = skf_module_tensor(layer, "weight");
    const skf_tensor steps = skf_div(skf_amax(skf_abs(weight), .axes = SKF_DIMS(0)), skf_scalar(127));
    const skf_tensor rounded = skf_fake_quantize(x, skf_module_tensor(layer, "input_scale"));
    const skf_tensor y = skf_forward(layer, x);
    ASSERT_CLOSE(y, skf_matmul(rounded, skf_mul(skf_round(skf_div(weight, steps)), steps)), 1e-6);
    const skf_tensor column = skf_reshape(skf_sum(rounded, .axes = SKF_DIMS(0, 1)), SKF_DIMS(12, 1));
    ASSERT_CLOSE(skf_gradient(skf_sum(y), weight), skf_expand(column, SKF_DIMS(12, 48)), 1e-5);
    check_against_simulation(layer, x);
    skf_module_free(m);
}

TEST(training_goes_on_through_the_quantizers)
{
    skf_module *m = skf_nn_sequential(skf_nn_linear(2, 16), skf_nn_relu(), skf_nn_linear(16, 1));
    const skf_tensor x = skf_uniform(SKF_DIMS(64, 2), -1, 1), target = skf_sum(x, .axes = SKF_DIMS(1), .keepdim = true);
    skf_int8_prepare(m, skf_mul(x, skf_scalar(2)));
    skf_optimizer *optimizer = skf_adamw(m, 0.02);
    const double first = skf_item(skf_mse_loss(skf_forward(m, x), target));
    for (int step = 0; step < 100; step++) {
        SKF_SCOPED;
        skf_optimizer_zero_grad(optimizer);
        skf_backward(skf_mse_loss(skf_forward(m, x), target));
        skf_optimizer_step(optimizer);
    }
    skf_set_grad(false);
    ck_assert_double_lt(skf_item(skf_mse_loss(skf_forward(m, x), target)), first / 100);
    skf_optimizer_free(optimizer);
    skf_module_free(m);
}

static void *infer_rows(void *module)
{
    SKF_SCOPED;
    skf_set_grad(false);
    bool right = true;
    for (int64_t rows = 1; rows < 20; rows++)
        right &= fabs(skf_item(skf_mean(skf_forward(module, skf_ones(SKF_DIMS(rows, 8))))) - 16) < 1e-4;
    return right ? module : NULL;
}

TEST(threads_share_a_quantized_module)
{
    skf_set_grad(false);
    skf_module *m = skf_nn_linear(8, 8, .no_bias = true);
    skf_fill_(skf_module_tensor(m, "weight"), 2);
    skf_int8_prepare(m, skf_ones(SKF_DIMS(8)));
    pthread_t other;
    void *result;
    pthread_create(&other, NULL, infer_rows, m);
    ck_assert_ptr_nonnull(infer_rows(m));
    pthread_join(other, &result);
    ck_assert_ptr_nonnull(result);
    skf_module_free(m);
}

TEST(a_failed_calibration_changes_nothing)
{
    skf_set_grad(false);
    skf_module *m = skf_nn_sequential(skf_nn_linear(3, 4), skf_nn_linear(4, 2)), *plain = skf_nn_relu();
    const skf_tensor x = skf_randn(SKF_DIMS(5, 3)), before = skf_forward(m, x);
    skf_int8_prepare(m, skf_full(SKF_DIMS(3), INFINITY));
    ASSERT_ERROR(SKF_ENONFINITE, "linear \"0\"");
    skf_int8_prepare(m, x, .percentile = 101);
    ASSERT_ERROR(SKF_EINVAL, "percentile");
    skf_int8_prepare(m, x, .skip = "0, head");
    ASSERT_ERROR(SKF_EINVAL, "\"head\"");
    skf_int8_calibrate(m, NULL);
    ASSERT_ERROR(SKF_EINVAL, "the loader");
    skf_int8_prepare(plain, x);
    ASSERT_ERROR(SKF_EUNSUPPORTED, "no convolution or linear layer");
    skf_int8_set_mode(m, SKF_INT8_OFF);
    ASSERT_ERROR(SKF_EINVAL, "not quantized");
    skf_status status = SKF_ENOMEM;
    for (int64_t failing = 0; status != SKF_OK; failing++) {
        ASSERT_CLOSE(skf_forward(m, x), before, 0);
        fail_allocation_after(failing);
        status = skf_int8_prepare(m, x, .percentile = 99);
        allocation_failed();
        ck_assert(status == SKF_OK || status == SKF_ENOMEM);
        skf_error_clear();
    }
    skf_module_free(m);
    skf_module_free(plain);
}
