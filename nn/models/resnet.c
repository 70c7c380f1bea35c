/* ResNet, as torchvision builds it: a bottleneck block has its stride on the 3x3 convolution. */
#include "nn/layers/build.h"

#include <stdio.h>

skf_module *skf__conv_before_norm(int64_t in, int64_t out, int32_t kernel, int32_t stride, int32_t groups)
{
    skf_module *conv = skf_nn_conv2d(in, out, .kernel = kernel, .stride = stride, .padding = kernel / 2,
                                     .groups = groups, .no_bias = true);
    if (conv)
        conv->incomplete = skf_init_kaiming_normal_(conv->members[0].handle, .fan_out = true) != SKF_OK;
    return skf__finish(conv);
}

typedef struct {
    size_t convs; /* children 2i and 2i + 1 are a convolution and its norm; any downsampling follows them */
    bool downsamples;
} block;

static skf_tensor block_forward(skf_module *self, skf_tensor x)
{
    const block *layout = self->state;
    skf_tensor y = skf__run_children(self, 0, 2, x);
    for (size_t i = 1; i < layout->convs; i++) {
        y = skf__then(y, skf_relu(y));
        y = skf__then(y, skf_forward(self->children[2 * i], y));
        y = skf__then(y, skf_forward(self->children[2 * i + 1], y));
    }
    return skf_relu(skf_add(y, layout->downsamples ? skf_forward(self->children[2 * layout->convs], x) : x));
}

static void add_conv_and_norm(skf_module *m, int64_t in, int64_t out, int32_t kernel, int32_t stride)
{
    char name[32];
    const size_t number = m ? m->child_count / 2 + 1 : 0;
    snprintf(name, sizeof name, "conv%zu", number);
    skf_module_add(m, name, skf__conv_before_norm(in, out, kernel, stride, 1));
    snprintf(name, sizeof name, "bn%zu", number);
    skf_module_add(m, name, skf_nn_batch_norm(out));
}

static skf_module *new_block(bool bottleneck, int64_t in, int64_t width, int64_t out, int32_t stride)
{
    const block layout = {bottleneck ? 3 : 2, stride != 1 || in != out};
    skf_module *m = skf__layer(bottleneck ? "bottleneck" : "basic_block", block_forward, &layout, sizeof layout);
    if (bottleneck) {
        add_conv_and_norm(m, in, width, 1, 1);
        add_conv_and_norm(m, width, width, 3, stride);
        add_conv_and_norm(m, width, out, 1, 1);
    } else {
        add_conv_and_norm(m, in, width, 3, stride);
        add_conv_and_norm(m, width, out, 3, 1);
    }
    if (layout.downsamples)
        skf_module_add(m, "downsample",
                       skf_nn_sequential(skf__conv_before_norm(in, out, 1, stride, 1), skf_nn_batch_norm(out)));
    return skf__finish(m);
}

static skf_tensor resnet_forward(skf_module *self, skf_tensor x)
{
    enum { HEAD = 9 };
    const skf_tensor pooled = skf__run_children(self, 0, HEAD, x);
    return skf_forward(self->children[HEAD], skf_flatten(pooled, 1, -1));
}

typedef struct {
    int depth, blocks[4];
} architecture;

static const architecture *find_architecture(int depth, const char *who)
{
    static const architecture architectures[] = {
        {18, {2, 2, 2, 2}}, {34, {3, 4, 6, 3}}, {50, {3, 4, 6, 3}}, {101, {3, 4, 23, 3}}, {152, {3, 8, 36, 3}}};
    for (size_t i = 0; i < SKF__COUNT(architectures); i++)
        if (architectures[i].depth == depth)
            return &architectures[i];
    skf__raise(SKF_EINVAL, who, "depth is %d, but must be 18, 34, 50, 101 or 152", depth);
    return NULL;
}

skf_module *skf_nn_resnet_with(int depth, const skf_nn_resnet_options *options)
{
    const char *who = "nn_resnet";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    const architecture *chosen = options ? find_architecture(depth, who) : NULL;
    if (!chosen || (options->classes && !skf__check_count(options->classes, who, "classes")))
        return NULL;
    const bool bottleneck = depth >= 50, small = options->small_input;
    skf_module *m = skf__layer("resnet", resnet_forward, NULL, 0);
    add_conv_and_norm(m, 3, 64, small ? 3 : 7, small ? 1 : 2);
    skf_module_add(m, "relu", skf_nn_relu());
    skf_module_add(m, "maxpool", small ? skf_nn_identity() : skf_nn_max_pool2d(.kernel = 3, .stride = 2, .padding = 1));
    int64_t channels = 64;
    for (int stage = 0; stage < 4; stage++) {
        const int64_t width = INT64_C(64) << stage, out = bottleneck ? 4 * width : width;
        skf_module *blocks = skf_nn_sequential_of(NULL, 0);
        for (int i = 0; i < chosen->blocks[stage]; i++, channels = out)
            skf__append(blocks, new_block(bottleneck, channels, width, out, stage && !i ? 2 : 1));
        skf_module_add(m, (const char *[]){"layer1", "layer2", "layer3", "layer4"}[stage], skf__finish(blocks));
    }
    skf_module_add(m, "avgpool", skf_nn_global_avg_pool());
    skf_module_add(m, "fc", skf_nn_linear(channels, options->classes ? options->classes : 1000));
    return skf__finish(m);
}
