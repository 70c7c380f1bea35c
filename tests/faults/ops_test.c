/* Every op and its backward rule, and every kernel with a workspace, while memory runs out. */
#include "device/cpu/conv/geometry.h"
#include "tests/faults/sweep.h"
#include "tests/faults/trainee.h"
#include "tests/samples/sample.h"

static skf_tensor (*function)(const skf_tensor *x);
static const char *description;
static skf_tensor originals[SAMPLE_INPUTS], inputs[SAMPLE_INPUTS], output;
static bool wants_gradient[SAMPLE_INPUTS];
static int input_count;
static uint64_t expected;

static void copy_inputs(int unused)
{
    (void)unused;
    skf_seed(1);
    for (int i = 0; i < input_count; i++) {
        inputs[i] = skf_clone(originals[i]);
        skf_set_requires_grad(inputs[i], wants_gradient[i]);
    }
}

static void differentiate(int unused)
{
    (void)unused;
    output = function(inputs);
    if (skf_error() == SKF_OK && skf_requires_grad(output))
        skf_backward(output, .grad = skf_detach(output));
}

static uint64_t hash_results(void)
{
    uint64_t hash = hash_tensor(0, output);
    for (int i = 0; i < input_count; i++)
        if (!skf_is_none(skf_grad(inputs[i])))
            hash = hash_tensor(hash, skf_grad(inputs[i]));
    return hash;
}

static void check_results(int unused, bool failed)
{
    (void)unused;
    ck_assert_msg(failed || hash_results() == expected, "%s gave other values", description);
}

static void sweep_function(int variant)
{
    copy_inputs(variant);
    differentiate(variant);
    expected = hash_results();
    ck_assert_int_gt(sweep_allocations(&(scenario){copy_inputs, differentiate, check_results}, variant), 0);
}

TEST(each_sample_gives_an_error_or_the_right_values_and_gradients)
{
    for (int i = 0; sample_at((size_t)i); i++) {
        SKF_SCOPED;
        const sample *row = sample_at((size_t)i);
        function = row->call;
        description = row->text;
        input_count = sample_input_count(row);
        sample_inputs(row, SKF_F32, originals);
        for (int k = 0; k < input_count; k++)
            wants_gradient[k] = !row->inputs[k].constant;
        sweep_function(i);
    }
}

static skf_tensor convolve(const skf_tensor *x)
{
    return skf_conv2d(x[0], x[1], .padding = 1, .groups = skf_size(x[0], 1) / skf_size(x[1], 1));
}

/* The first index stands for f64, which goes by way of im2col. */
TEST_LOOP(so_does_each_convolution_algorithm, SKF__CONV_ONEDNN + 1)
{
    const skf_dtype dtype = index == SKF__CONV_BY_RULE ? SKF_F64 : SKF_F32;
    *skf__forced_conv_algorithm() = (skf__conv_algorithm)index;
    function = convolve;
    description = "conv2d";
    input_count = 2;
    originals[0] = skf_randn(SKF_DIMS(2, 16, 8, 8), .dtype = dtype);
    originals[1] = skf_randn(SKF_DIMS(16, index == SKF__CONV_DEPTHWISE ? 1 : 16, 3, 3), .dtype = dtype);
    wants_gradient[0] = wants_gradient[1] = true;
    sweep_function(index);
}

static skf_module *layer;

static skf_tensor run_layer(const skf_tensor *x)
{
    return skf_forward(layer, x[0]);
}

TEST_LOOP(so_do_recurrent_and_quantized_layers, 2)
{
    layer = index ? new_convnet() : skf_nn_lstm(2, 2);
    function = run_layer;
    description = index ? "int8" : "lstm";
    input_count = 1;
    originals[0] = index ? random_input(false, 2) : skf_randn(SKF_DIMS(2, 2, 2));
    wants_gradient[0] = !index;
    skf_module_train(layer, false);
    skf_module_freeze(layer, true);
    if (index) {
        skf_int8_prepare(layer, originals[0]);
        skf_set_grad(false);
    }
    sweep_function(index);
    skf_module_free(layer);
}
