/* A ResNet, a U-Net, an LSTM and a GPT. */
#include "tests/models/networks.h"

static skf_tensor run(skf_module *self, const char *child, skf_tensor x)
{
    return skf_forward(skf_module_child(self, child), x);
}

static skf_tensor block_forward(skf_module *self, skf_tensor x)
{
    const skf_tensor inner = skf_relu(run(self, "bn1", run(self, "conv1", x)));
    return skf_relu(skf_add(run(self, "bn2", run(self, "conv2", inner)), run(self, "downsample", x)));
}

static skf_module *block(int64_t in, int64_t out, int32_t stride)
{
    skf_module *m = skf_module_new(block_forward, 0);
    skf_module_add(m, "conv1", skf_nn_conv2d(in, out, .kernel = 3, .stride = stride, .padding = 1, .no_bias = true));
    skf_module_add(m, "bn1", skf_nn_batch_norm(out));
    skf_module_add(m, "conv2", skf_nn_conv2d(out, out, .kernel = 3, .padding = 1, .no_bias = true));
    skf_module_add(m, "bn2", skf_nn_batch_norm(out));
    skf_module_add(m, "downsample",
                   stride == 1
                       ? skf_nn_identity()
                       : skf_nn_sequential(skf_nn_conv2d(in, out, .kernel = 1, .stride = stride, .no_bias = true),
                                           skf_nn_batch_norm(out)));
    return m;
}

skf_module *small_resnet(void)
{
    return skf_nn_sequential(skf_nn_conv2d(3, 8, .kernel = 3, .padding = 1, .no_bias = true), skf_nn_batch_norm(8),
                             skf_nn_relu(), skf_nn_max_pool2d(.kernel = 3, .stride = 2, .padding = 1), block(8, 8, 1),
                             block(8, 12, 2), skf_nn_global_avg_pool(), skf_nn_flatten(), skf_nn_linear(12, CLASSES));
}

static skf_module *stage(int64_t in, int64_t out)
{
    return skf_nn_sequential(skf_nn_conv2d(in, out, .kernel = 3, .padding = 1), skf_nn_group_norm(2, out),
                             skf_nn_silu());
}

static skf_tensor join(skf_tensor skip, skf_tensor x)
{
    return skf_cat((const skf_tensor[]){skip, x}, 2, 1);
}

static skf_tensor unet_forward(skf_module *self, skf_tensor x)
{
    const skf_tensor top = run(self, "top", x);
    const skf_tensor middle = run(self, "middle", skf_max_pool2d(top, .kernel = 2));
    const skf_tensor bottom = run(self, "bottom", skf_avg_pool2d(middle, .kernel = 2));
    const skf_tensor merged =
        run(self, "merge_middle", join(middle, skf_upsample(bottom, .scale = 2, .mode = SKF_UPSAMPLE_LINEAR)));
    return run(self, "head", run(self, "merge_top", join(top, run(self, "up", merged))));
}

skf_module *unet(int64_t width)
{
    skf_module *m = skf_module_new(unet_forward, 0);
    skf_module_add(m, "top", stage(3, width));
    skf_module_add(m, "middle", stage(width, 2 * width));
    skf_module_add(m, "bottom", stage(2 * width, 2 * width));
    skf_module_add(m, "merge_middle", stage(4 * width, 2 * width));
    skf_module_add(m, "up", skf_nn_conv_transpose2d(2 * width, width, .kernel = 2, .stride = 2));
    skf_module_add(m, "merge_top", stage(2 * width, width));
    skf_module_add(m, "head", skf_nn_conv2d(width, CLASSES, .kernel = 1));
    return m;
}

skf_module *small_unet(void)
{
    return unet(4);
}

skf_module *small_lstm(void)
{
    return skf_nn_sequential(skf_nn_embedding(VOCABULARY, 6),
                             skf_nn_lstm(6, 7, .layers = 2, .batch_first = true, .bidirectional = true),
                             skf_nn_linear(14, VOCABULARY));
}

skf_module *small_gpt(void)
{
    return skf_nn_gpt2(.vocabulary = VOCABULARY, .context = 24, .width = 12, .layers = 2, .heads = 3);
}

skf_tensor image_loss(skf_module *model, uint64_t *state, skf_dtype dtype, const char *device)
{
    const skf_tensor images = draw_tensor(state, SKF_DIMS(4, 3, 16, 16), -1, 1, dtype);
    const skf_tensor logits = skf_forward(model, skf_to(images, .device = device));
    const skf_dims shape = skf_shape(logits).rank == 2 ? SKF_DIMS(4) : SKF_DIMS(4, 16, 16);
    return skf_cross_entropy(logits, skf_to(draw_tensor(state, shape, 0, CLASSES, SKF_I64), .device = device));
}

skf_tensor token_loss(skf_module *model, uint64_t *state, skf_dtype dtype, const char *device)
{
    (void)dtype;
    const skf_tensor tokens = skf_to(draw_tensor(state, SKF_DIMS(4, 25), 0, VOCABULARY, SKF_I64), .device = device);
    const skf_tensor logits = skf_forward(model, skf_narrow(tokens, 1, 0, 24));
    return skf_cross_entropy(skf_flatten(logits, 0, 1), skf_flatten(skf_narrow(tokens, 1, 1, 24), 0, 1));
}
