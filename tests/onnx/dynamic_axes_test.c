/* Export with dynamic lengths and image sizes: the graph is imported again, and run at sizes that no trace had. */
#include "tests/onnx/exported.h"

#define FORWARD(name) static skf_tensor name(__attribute__((unused)) skf_module *self, skf_tensor x)
#define PATH temp_path("m.onnx")

static void assert_same_at(skf_module *m, skf_tensor x)
{
    ASSERT_OK();
    skf_module *imported = skf_onnx_import(PATH);
    skf_module_train(m, false);
    ASSERT_CLOSE(skf_forward(imported, x), skf_forward(m, x), 1e-4);
    skf_module_free(imported);
}

static const char *axis_name(const Onnx__ValueInfoProto *port, int axis)
{
    return port->type->tensor_type->shape->dim[axis]->dim_param;
}

TEST_LOOP(a_language_model_takes_any_length_up_to_its_context, 3)
{
    skf_module *m = skf_nn_gpt2(.vocabulary = 11, .context = 16, .width = 8, .layers = 1, .heads = 2);
    skf_onnx_export(PATH, m, skf_randint(SKF_DIMS(1, (int64_t[]){2, 5, 16}[index]), 0, 11),
                    .dynamic_axes = "batch length");
    assert_same_at(m, skf_randint(SKF_DIMS(5, 13), 0, 11));
    assert_same_at(m, skf_randint(SKF_DIMS(1, 1), 0, 11));
    const Onnx__ValueInfoProto *output = read_exported(PATH)->graph->output[0];
    ck_assert_str_eq(axis_name(output, 0), "batch");
    ck_assert_str_eq(axis_name(output, 1), "length");
    skf_module_free(m);
}

FORWARD(masked_and_placed)
{
    const int64_t length = skf_size(x, 1);
    const skf_tensor waves = skf_sin(skf_mul(skf_unsqueeze(skf_arange(0, (double)length, 1), 1), skf_arange(1, 4, 1)));
    const skf_tensor mean = skf_div(skf_tril(skf_ones(SKF_DIMS(length, length)), 0), skf_scalar(length));
    return skf_select(skf_matmul(mean, skf_add(x, waves)), 1, length - 1);
}

TEST(tables_that_are_computed_from_the_length_are_computed_in_the_graph)
{
    skf_module *m = skf_module_new(masked_and_placed, 0);
    skf_onnx_export(PATH, m, skf_randn(SKF_DIMS(2, 6, 3)), .dynamic_axes = "_ length");
    assert_same_at(m, skf_randn(SKF_DIMS(2, 41, 3)));
    skf_module_free(m);
}

FORWARD(pooled_and_restored)
{
    const skf_tensor weight = skf_reshape(skf_linspace(-1, 1, 36), SKF_DIMS(2, 2, 3, 3));
    skf_tensor y = skf_conv2d(x, weight, .stride = 2, .pad_mode = SKF_PAD_SAME);
    y = skf_max_pool2d(skf_group_norm(y, 1), .kernel = 3, .stride = 2, .ceil_mode = true);
    y = skf_avg_pool2d(skf_upsample(y, .scale = 2), .kernel = 2, .ceil_mode = true);
    const skf_dims size = SKF_DIMS(skf_size(x, 2), skf_size(x, 3));
    y = skf_add(skf_upsample(y, .size = size), skf_upsample(y, .size = size, .mode = SKF_UPSAMPLE_LINEAR));
    y = skf_upsample(skf_upsample(skf_add(x, y), .scale = 0.75, .mode = SKF_UPSAMPLE_LINEAR), .scale = 1.5);
    return skf_reshape(y, SKF_DIMS(skf_size(y, 0) * 2, skf_size(y, 2) * skf_size(y, 3)));
}

TEST(windows_and_resizes_follow_the_image_size)
{
    skf_module *m = skf_module_new(pooled_and_restored, 0);
    skf_onnx_export(PATH, m, skf_randn(SKF_DIMS(1, 2, 16, 16)), .dynamic_batch = true,
                    .dynamic_axes = "_ _ height width");
    for (int64_t height = 10; height < 14; height++)
        assert_same_at(m, skf_randn(SKF_DIMS(3, 2, height, 2 * height + 1)));
    skf_module_free(m);
}

FORWARD(filtered)
{
    const skf_tensor small = skf_upsample(x, .size = SKF_DIMS(4, 5), .mode = SKF_UPSAMPLE_CUBIC, .antialias = true);
    return skf_upsample(small, .size = SKF_DIMS(skf_size(x, 2), 9), .mode = SKF_UPSAMPLE_CUBIC);
}

TEST(filters_follow_the_image_size)
{
    skf_module *m = skf_module_new(filtered, 0);
    skf_onnx_export(PATH, m, skf_randn(SKF_DIMS(1, 2, 8, 8)), .dynamic_axes = "_ _ height width");
    ASSERT_ERROR(SKF_EUNSUPPORTED, "opset 18");
    skf_onnx_export(PATH, m, skf_randn(SKF_DIMS(1, 2, 8, 8)), .dynamic_axes = "_ _ height width", .opset = 18);
    assert_same_at(m, skf_randn(SKF_DIMS(1, 2, 19, 3)));
    skf_module_free(m);
}

FORWARD(in_patches)
{
    return skf_amax(skf_reshape(x, SKF_DIMS(skf_size(x, 0) / 7, 7, skf_size(x, 1) / 7, 7)), .axes = SKF_DIMS(1, 3));
}

TEST(a_model_may_take_only_multiples)
{
    skf_module *m = skf_module_new(in_patches, 0);
    skf_onnx_export(PATH, m, skf_randn(SKF_DIMS(14, 14)), .dynamic_axes = "height width");
    assert_same_at(m, skf_randn(SKF_DIMS(70, 7)));
    skf_module_free(m);
}

static void cross(skf_module *m, const skf_tensor *inputs, skf_tensor *outputs)
{
    (void)m;
    const skf_tensor both =
        skf_cat((const skf_tensor[]){skf_attention(inputs[0], inputs[1], inputs[1]), inputs[1]}, 2, 1);
    outputs[0] = skf_reshape(both, SKF_DIMS(skf_size(both, 0), 2, skf_size(both, 1), 2));
}

TEST(each_input_can_have_a_length_of_its_own)
{
    skf_module *m = skf_module_new_many(cross, 2, 1, 0);
    const skf_tensor examples[] = {skf_randn(SKF_DIMS(1, 3, 4)), skf_randn(SKF_DIMS(1, 3, 4))};
    skf_onnx_export_many(PATH, m, NULL, examples, 2, 1, .dynamic_axes = "batch target, batch source");
    const skf_tensor x[] = {skf_randn(SKF_DIMS(4, 2, 4)), skf_randn(SKF_DIMS(4, 9, 4))};
    skf_tensor actual, expected;
    skf_module *imported = skf_onnx_import(PATH);
    skf_onnx_run(imported, x, 2, &actual, 1);
    cross(m, x, &expected);
    ASSERT_CLOSE(actual, expected, 1e-5);
    skf_onnx_export_many(PATH, m, NULL, x, 2, 1, .dynamic_axes = "batch length");
    ASSERT_ERROR(SKF_ESHAPE, "a dynamic length needs one length");
    skf_onnx_export_many(PATH, m, NULL, x, 2, 1, .dynamic_axes = "a, b, c");
    ASSERT_ERROR(SKF_EINVAL, "3 lists for 2 inputs");
    skf_onnx_export_many(PATH, m, NULL, x, 2, 1, .dynamic_axes = "n", .dynamic_batch = true);
    ASSERT_ERROR(SKF_EINVAL, "not \"batch\"");
    skf_module_free(imported);
    skf_module_free(m);
}

FORWARD(one_size)
{
    return skf_reshape(x, SKF_DIMS(1, 64));
}

FORWARD(to_three_by_three)
{
    return skf_adaptive_avg_pool2d(x, .size = 3);
}

FORWARD(first_half)
{
    return skf_narrow(x, 2, 0, skf_size(x, 2) / 2);
}

TEST_LOOP(what_cannot_follow_the_size_is_refused, 3)
{
    skf_module *m = skf_module_new(index == 0 ? one_size : index == 1 ? to_three_by_three : first_half, 0);
    skf_onnx_export(PATH, m, skf_ones(SKF_DIMS(1, 1, 8, 8)), .dynamic_axes = "_ _ height");
    const char *causes[] = {"axes cannot be dynamic: at size (height 9), reshape", "adaptive_avg_pool2d",
                            "that narrow takes"};
    ASSERT_ERROR(SKF_EUNSUPPORTED, causes[index]);
    skf_module_free(m);
}
