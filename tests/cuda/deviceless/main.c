/* Asks the real cuDNN whether it has engines for the backend's graphs. With an argument, it compiles them too. */
#include "device/kernels/formulas.h"
#include "tests/cuda/deviceless/deviceless.h"

#include <stdio.h>

typedef struct {
    const char *name;
    skf_dtype dtype;
    int32_t rank;
    int64_t in, out, groups, side, kernel, stride;
    bool row_major, bias;
    int32_t epilogue;
} convolution;

static const convolution convolutions[] = {
    {"stem", SKF_BF16, 2, 4, 64, 1, 224, 7, .stride = 2},
    {"3x3", SKF_BF16, 2, 64, 64, 1, 56, 3, .stride = 1},
    {"1x1", SKF_BF16, 2, 64, 256, 1, 56, 1, .stride = 1},
    {"strided 1x1", SKF_F16, 2, 256, 512, 1, 56, 1, .stride = 2},
    {"one channel", SKF_BF16, 2, 1, 32, 1, 28, 3, .stride = 1},
    {"depthwise", SKF_BF16, 2, 96, 96, 96, 112, 3, .stride = 2},
    {"odd channels", SKF_BF16, 2, 27, 45, 1, 64, 3, .stride = 2},
    {"row-major", SKF_F32, 2, 16, 16, 1, 32, 3, 1, .row_major = true},
    {"f64", SKF_F64, 2, 16, 16, 1, 32, 3, .stride = 1},
    {"1-D", SKF_F32, 1, 16, 16, 1, 100, 5, .stride = 1},
    {"3-D", SKF_F16, 3, 16, 16, 1, 16, 3, .stride = 1},
    {"bias", SKF_BF16, 2, 64, 64, 1, 56, 3, 1, .bias = true},
    {"ReLU", SKF_F32, 2, 64, 64, 1, 56, 3, 1, .bias = true, .epilogue = SKF__FORMULA_RELU},
    {"ReLU6", SKF_F16, 2, 64, 64, 1, 56, 3, 1, .bias = true, .epilogue = SKF__FORMULA_RELU6},
    {"SiLU", SKF_BF16, 2, 64, 64, 1, 56, 3, 1, .bias = true, .epilogue = SKF__FORMULA_SILU},
    {"GELU", SKF_BF16, 2, 64, 64, 1, 56, 3, 1, .bias = true, .epilogue = SKF__FORMULA_GELU},
    {"tanh GELU", SKF_BF16, 2, 64, 64, 1, 56, 3, 1, .bias = true, .epilogue = SKF__FORMULA_GELU_TANH},
};

static const struct {
    const char *name;
    skf__flash call;
} attentions[] = {
    {"causal", {.causal = true, .keys = 1024}},
    {"ragged", {.keys = 197}},
    {"masked", {.keys = 197, .bias_batch = 4, .bias_heads = 1}},
    {"masked half tile", {.keys = 192, .bias_batch = 1, .bias_heads = 1}},
    {"one query", {.queries = 1, .keys = 128}},
    {"ragged deterministic", {.deterministic = true, .keys = 197, .bias_batch = 1, .bias_heads = 12}},
    {"dropout", {.causal = true, .keys = 1024, .kept_share = 0.9F}},
    {"everything", {.causal = true, .keys = 77, .bias_batch = 1, .bias_heads = 12, .kept_share = 0.9F}},
    {"deterministic", {.causal = true, .deterministic = true, .keys = 1024}},
};

static int passed, failed;

static void report(bool ok, int32_t architecture, const char *name, int pass)
{
    ok = ok && counted.refused_settings == 0;
    if (!ok)
        printf("sm_%d: %s, pass %d: %d plans, %d saved, %d restored, %d settings refused\n", architecture, name, pass,
               counted.plans, counted.saved, counted.restored, counted.refused_settings);
    ++*(ok ? &passed : &failed);
    counted = (tally){0};
}

/* The second call must rebuild the first one's choice from its engine and knobs, and not search again. */
static bool plans_convolution(skf__device *device, const convolution *c, skf__conv_pass pass)
{
    static _Alignas(32) char memory[4][32];
    skf__conv_args args = {.pass = pass,
                           .dtype = c->dtype,
                           .channels_last = !c->row_major,
                           .flags = SKF__MODE_TF32_CONV,
                           .batch = 64,
                           .groups = c->groups,
                           .in_channels = c->in,
                           .out_channels = c->out,
                           .window.rank = c->rank,
                           .x = memory[0],
                           .w = memory[1],
                           .y = memory[2],
                           .bias = c->bias ? memory[3] : NULL,
                           .epilogue = c->epilogue};
    const int64_t padding = c->kernel / 2;
    for (int i = 0; i < SKF__WINDOW_AXES; i++)
        args.window.axis[i] = i < SKF__WINDOW_AXES - c->rank
                                  ? (skf__window_axis){.input = 1, .output = 1, .kernel = 1, .stride = 1, .dilation = 1}
                                  : (skf__window_axis){.input = c->side,
                                                       .output = (c->side - 1) / c->stride + 1,
                                                       .kernel = c->kernel,
                                                       .stride = c->stride,
                                                       .dilation = 1,
                                                       .before = padding,
                                                       .after = padding};
    for (int call = 0; call < 2; call++)
        if (skf__cudnn_conv(device, &args) != SKF__DONE)
            return false;
    return counted.saved == 1 && counted.restored == 1;
}

static bool plans_attention(skf__device *device, skf__flash call, bool backward)
{
    call.dtype = SKF_BF16;
    call.backward = backward;
    call.batch = 4;
    call.heads = 12;
    call.queries = call.queries ? call.queries : call.keys;
    call.width = call.value_width = 64;
    call.scale = 0.125F;
    for (int i = 0; i < SKF__FLASH_HEADS; i++) {
        const int64_t row =
            call.heads * call.width * (i <= SKF__V ? 3 : 1); /* q, k and v are parts of one projection */
        call.of[i] = (skf__heads){NULL, call.keys * row, call.width, row};
    }
    bool errs = false;
    void *plan = skf__cudnn_attention->build(device, &call, &errs);
    if (plan)
        skf__cudnn_attention->destroy(plan);
    return plan != NULL;
}

int main(int argc, char **argv)
{
    (void)argv;
    compiles = argc > 1;
    for (int32_t architecture = 80; architecture <= 90; architecture += 10) {
        skf__device *device = describe_gpu(architecture);
        report(device != NULL, architecture, "the description", 0);
        for (size_t i = 0; device && i < SKF__COUNT(convolutions); i++)
            for (int pass = 0; pass < (convolutions[i].bias ? 1 : 3); pass++)
                report(plans_convolution(device, &convolutions[i], (skf__conv_pass)pass), architecture,
                       convolutions[i].name, pass);
        for (size_t i = 0; device && skf__cudnn_attention && i < SKF__COUNT(attentions); i++)
            for (int pass = 0; pass < 2; pass++)
                report(plans_attention(device, attentions[i].call, pass), architecture, attentions[i].name, pass);
    }
    if (!skf__cudnn_attention)
        puts("skipped attention: the build has no cudnn-frontend");
    printf("cudnn: %d passed, %d failed, %d skipped\n", passed, failed, !skf__cudnn_attention);
    return failed != 0;
}
