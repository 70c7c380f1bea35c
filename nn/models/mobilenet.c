/* MobileNetV2, as torchvision builds it. */
#include "nn/layers/build.h"

#include <math.h>

/* Rounds to a multiple of 8, but never down by more than a tenth. */
static int64_t round_channels(double channels)
{
    const int64_t rounded = skf__max(8, (int64_t)(channels + 4) / 8 * 8);
    return (double)rounded < 0.9 * channels ? rounded + 8 : rounded;
}

static skf_module *conv_norm_relu6(int64_t in, int64_t out, int32_t kernel, int32_t stride, int32_t groups)
{
    return skf_nn_sequential(skf__conv_before_norm(in, out, kernel, stride, groups), skf_nn_batch_norm(out),
                             skf_nn_relu6());
}

static skf_tensor residual_forward(skf_module *self, skf_tensor x)
{
    return skf_add(skf_forward(self->children[0], x), x);
}

static skf_module *inverted_residual(int64_t in, int64_t out, int32_t stride, int32_t expansion)
{
    const int64_t hidden = in * expansion;
    skf_module *path = skf_nn_sequential_of(NULL, 0);
    if (expansion != 1)
        skf__append(path, conv_norm_relu6(in, hidden, 1, 1, 1));
    skf__append(path, conv_norm_relu6(hidden, hidden, 3, stride, (int32_t)hidden));
    skf__append(path, skf__conv_before_norm(hidden, out, 1, 1, 1));
    skf__append(path, skf_nn_batch_norm(out));
    const skf__forward forward = stride == 1 && in == out ? residual_forward : skf__sequential_forward;
    skf_module *m = skf__layer("inverted_residual", forward, NULL, 0);
    skf_module_add(m, "conv", skf__finish(path));
    return skf__finish(m);
}

static skf_module *features(double width, int64_t last)
{
    static const struct {
        int32_t expansion, channels, blocks, stride;
    } stages[] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                  {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};
    skf_module *m = skf_nn_sequential_of(NULL, 0);
    int64_t channels = round_channels(32 * width);
    skf__append(m, conv_norm_relu6(3, channels, 3, 2, 1));
    for (size_t s = 0; s < SKF__COUNT(stages); s++) {
        const int64_t out = round_channels(stages[s].channels * width);
        for (int32_t i = 0; i < stages[s].blocks; i++, channels = out)
            skf__append(m, inverted_residual(channels, out, i ? 1 : stages[s].stride, stages[s].expansion));
    }
    skf__append(m, conv_norm_relu6(channels, last, 1, 1, 1));
    return skf__finish(m);
}

static skf_module *classifier(int64_t in, int64_t classes, double dropout)
{
    skf_module *m = skf_nn_sequential(skf_nn_dropout(dropout), skf_nn_linear(in, classes));
    if (m)
        m->incomplete = skf_init_normal_(skf_module_tensor(m, "1.weight"), 0, 0.01) != SKF_OK ||
                        skf_init_constant_(skf_module_tensor(m, "1.bias"), 0) != SKF_OK;
    return skf__finish(m);
}

static skf_tensor mobilenet_forward(skf_module *self, skf_tensor x)
{
    const skf_tensor maps = skf_forward(self->children[0], x);
    return skf_forward(self->children[1], skf_flatten(skf__then(maps, skf_global_avg_pool(maps)), 1, -1));
}

skf_module *skf_nn_mobilenet_v2_with(const skf_nn_mobilenet_options *options)
{
    const char *who = "nn_mobilenet_v2";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options)
        return NULL;
    const int64_t classes = options->classes ? options->classes : 1000;
    const double width = skf__or_default(options->width, 1), dropout = skf__or_default(options->dropout, 0.2);
    if (!skf__check_count(classes, who, "classes") || !skf__check_probability(dropout, who, "dropout"))
        return NULL;
    if (!(width > 0 && width <= 64)) {
        skf__raise(SKF_EINVAL, who, "width is %g, but must be above 0 and at most 64", width);
        return NULL;
    }
    const int64_t last = round_channels(1280 * fmax(width, 1));
    skf_module *m = skf__layer("mobilenet_v2", mobilenet_forward, NULL, 0);
    skf_module_add(m, "features", features(width, last));
    skf_module_add(m, "classifier", classifier(last, classes, dropout));
    return skf__finish(m);
}
