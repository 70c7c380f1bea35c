/* Fuzzes the ONNX importer, and runs each graph that it accepts, forward and backward. */
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

enum { MOST_OPERANDS = 8, MOST_BYTES_IN_A_RUN = 4 << 20 };

static skf_tensor attend(skf_module *self, skf_tensor x)
{
    (void)self;
    return skf_attention(x, x, skf_add(x, skf_randn(skf_shape(x))), .causal = true);
}

bool fuzz_seed(int index, const char *path)
{
    skf_module *net = NULL;
    if (index == 0)
        net = skf_nn_sequential(skf_nn_flatten(), skf_nn_linear(18, 2), skf_nn_gelu(), skf_nn_log_softmax(1));
    else if (index == 1)
        net = skf_nn_sequential(skf_nn_conv2d(2, 2, .kernel = 2), skf_nn_batch_norm(2), skf_nn_max_pool2d(.kernel = 2));
    else if (index == 2)
        net = skf_nn_sequential(skf_nn_conv_transpose2d(2, 2, .kernel = 2, .stride = 2), skf_nn_group_norm(1, 2),
                                skf_nn_avg_pool2d(.kernel = 2, .ceil_mode = true), skf_nn_global_avg_pool());
    else if (index == 3)
        net = skf_nn_sequential(skf_nn_upsample(.scale = 2, .mode = SKF_UPSAMPLE_LINEAR),
                                skf_nn_pad(SKF_DIMS(1), SKF_DIMS(2), .border = SKF_BORDER_REFLECT),
                                skf_nn_layer_norm(SKF_DIMS(9)));
    else if (index == 4)
        net = skf_module_new(attend, 0);
    const bool ok = net && skf_onnx_export(path, net, skf_ones(SKF_DIMS(1, 2, 3, 3))) == SKF_OK;
    skf_module_free(net);
    return ok;
}

static void *allocate_little(size_t bytes)
{
    return bytes > MOST_BYTES_IN_A_RUN ? NULL : malloc(bytes);
}

static void run(skf_module *m)
{
    skf_tensor inputs[MOST_OPERANDS], outputs[MOST_OPERANDS];
    size_t input_count = 0, output_count = 0;
    while (input_count < MOST_OPERANDS && skf_onnx_input_name(m, input_count))
        inputs[input_count++] = skf_ones(SKF_DIMS(1, 2, 3, 3), .requires_grad = true);
    while (output_count < MOST_OPERANDS && skf_onnx_output_name(m, output_count))
        output_count++;
    if (skf_onnx_run(m, inputs, input_count, outputs, output_count) == SKF_OK && skf_requires_grad(outputs[0]))
        skf_backward(outputs[0], .grad = skf_full_like(outputs[0], 1));
}

void fuzz_read(const char *path)
{
    skf_module *m = skf_onnx_import(path, .allow_folded = true);
    if (!m)
        return;
    /* A valid graph may ask for any amount of memory, so a run gets little, and may run out. */
    skf_set_allocator(allocate_little, free);
    run(m);
    skf_set_allocator(NULL, NULL);
    if (skf_error() == SKF_ENOMEM)
        skf_error_clear();
    skf_module_free(m);
}
