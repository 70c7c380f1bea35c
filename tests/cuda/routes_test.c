/* Fused epilogues and the choice among a convolution's routes. Only on the emulator is it known which library route
 * wins, but on any GPU one of them has to. */
#include "tests/cuda/gpu.h"

#include <stdlib.h>

typedef skf_tensor (*activation)(skf_tensor x);
typedef struct {
    int64_t kernel, groups; /* a kernel of 0 makes it a linear layer */
    activation activate;    /* or NULL */
    skf_dtype dtype;
    const char *disabled, *quirks;
    const char *route;
} layer;

static const layer layers[] = {
    {3, 1, NULL, SKF_F32, "", "", "conv/cudnn fused"},
    {3, 1, skf_relu, SKF_F32, "", "", "conv/cudnn fused"},
    {3, 1, skf_relu6, SKF_F16, "", "", "conv/cudnn fused"},
    {3, 1, skf_silu, SKF_BF16, "", "", "conv/cudnn fused"},
    {3, 1, skf_gelu, SKF_F16, "", "", "conv/cudnn fused"},
    {3, 1, skf_gelu_tanh, SKF_F16, "", "", "conv/cudnn fused"},
    {3, 1, skf_gelu, SKF_F32, "", "", "conv/cudnn"},
    {3, 2, skf_relu, SKF_F32, "", "", "conv/cudnn"}, /* where fusing is slower */
    {3, 1, skf_relu, SKF_F32, "", "relu_loses_nan", "conv/cudnn"},
    {3, 1, NULL, SKF_F32, "", "fusion_fails", "conv/cudnn"},
    {3, 1, skf_relu, SKF_F32, "epilogues", "", "conv/cudnn"},
    {3, 1, skf_relu, SKF_F32, "tuning", "", "conv/cudnn"},
    {1, 1, skf_relu, SKF_BF16, "", "", "conv/cublaslt fused"},
    {0, 1, skf_relu, SKF_F32, "", "", "matmul/cublaslt fused"},
    {0, 1, skf_relu, SKF_F32, "", "relu_loses_nan", "matmul/cublaslt"},
    {0, 1, skf_relu, SKF_F32, "epilogues", "", "matmul/cublaslt"},
};

/* Large enough to have its routes timed. */
static skf_tensor random_image(int64_t channels)
{
    return skf_randn(SKF_DIMS(on_emulator() ? 2 : 256, channels, 20, 20));
}

static skf_tensor apply(const layer *l, skf_tensor x, skf_tensor weight, skf_tensor bias)
{
    SKF_SCOPED;
    const skf_tensor y = l->kernel ? skf_conv2d(x, weight, .bias = bias, .groups = l->groups, .padding = l->kernel / 2)
                                   : skf_linear(x, weight, bias);
    return skf_escape(l->activate ? l->activate(y) : y);
}

static void assert_last_kernel(const char *expected)
{
    const char *kernels = watched_kernels(), *comma = strrchr(kernels, ',');
    const char *last = comma ? comma + 2 : kernels;
    if (on_emulator())
        ck_assert_str_eq(last, expected);
    ck_assert_msg(strstr(last, "/cudnn") || strstr(last, "/cublaslt"), "%s", kernels);
}

TEST_LOOP(a_bias_and_an_activation_are_fused_where_that_is_exact_and_faster, sizeof layers / sizeof *layers)
{
    REQUIRE_GPU();
    const layer *l = &layers[index];
    setenv("SKIFF_CUDA_DISABLE", l->disabled, 1);
    setenv("EMULATED_QUIRKS", l->quirks, 1);
    skf_set_tf32(false, false);
    skf_set_grad(false);
    const int64_t in = on_emulator() ? 2 : 16, out = 8;
    skf_tensor host[] = {l->kernel ? random_image(in) : skf_randn(SKF_DIMS(800, in)),
                         skf_randn(l->kernel ? SKF_DIMS(out, in / l->groups, l->kernel, l->kernel) : SKF_DIMS(out, in)),
                         skf_randn(SKF_DIMS(out))},
               given[3];
    for (int i = 0; i < 3; i++) {
        given[i] = skf_to(host[i], .device = "cuda", .dtype = l->dtype);
        host[i] = skf_to(given[i], .device = "cpu", .dtype = SKF_F64);
    }
    /* Else the first image would time large convolutions to choose its order, which the emulator does slowly. */
    skf_set_layout_autotune(false);
    for (int i = 0; l->kernel && i < 2; i++)
        given[i] = skf_permute(skf_contiguous(skf_permute(given[i], SKF_DIMS(0, 2, 3, 1))), SKF_DIMS(0, 3, 1, 2));
    const skf_tensor y = apply(l, given[0], given[1], given[2]);
    watch_kernels();
    const skf_tensor actual = on_cpu(y);
    assert_last_kernel(l->route);
    const double tolerance = l->dtype == SKF_F32 ? 1e-5 : l->dtype == SKF_F16 ? 1e-3 : 8e-3;
    ck_assert_double_lt(distance(actual, apply(l, host[0], host[1], host[2])), tolerance);
    const skf_tensor poisoned = apply(l, skf_mul(given[0], skf_scalar(NAN)), given[1], given[2]);
    ASSERT_VALUES(skf_min(skf_to(skf_isnan(poisoned), .dtype = SKF_F32)), 1);
}

TEST(a_deep_pointwise_gradient_leaves_cublas_if_cudnn_is_faster)
{
    REQUIRE_EMULATOR();
    skf_set_device("cuda");
    skf_set_layout_autotune(false);
    const skf_tensor x = skf_permute(skf_ones(SKF_DIMS(2, 20, 30, 8)), SKF_DIMS(0, 3, 1, 2));
    const skf_tensor weight = skf_ones(SKF_DIMS(2, 8, 1, 1), .requires_grad = true);
    const skf_tensor loss = skf_sum(skf_conv2d(x, weight));
    watch_kernels();
    ASSERT_VALUES(skf_mean(skf_gradient(loss, weight)), 2 * 20 * 30);
    const char *kernels = watched_kernels();
    ck_assert_msg(strstr(kernels, "conv/cudnn") && !strstr(kernels, "cublaslt"), "%s", kernels);
}

TEST(a_bias_may_be_less_aligned_than_the_output)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    const skf_tensor bias = skf_narrow(skf_from(SKF_FLOATS(0, 1, 2, 3, 4), SKF_DIMS(5)), 0, 1, 4);
    ASSERT_VALUES(skf_linear(skf_ones(SKF_DIMS(1, 8)), skf_ones(SKF_DIMS(4, 8)), bias), 9, 10, 11, 12);
}

TEST_LOOP(each_cause_of_a_slow_product_or_convolution_is_named_once, 5)
{
    static const struct {
        bool convolves;
        skf_dtype dtype;
        const char *disabled, *quirks, *route, *cause;
    } calls[] = {
        {false, SKF_I64, "", "", "matmul/plain", "integers"},
        {false, SKF_F32, "cublas", "", "matmul/plain", NULL},
        {true, SKF_F32, "", "no_engines", "conv/plain", "cuDNN has no plan for 1 to 1 channels of f32"},
        {true, SKF_F32, "", "only_fallbacks", "conv/cudnn", "fallback engine"},
        {true, SKF_F32, "cudnn", "", "conv/plain", NULL},
    };
    REQUIRE_EMULATOR();
    setenv("SKIFF_CUDA_DISABLE", calls[index].disabled, 1);
    setenv("EMULATED_QUIRKS", calls[index].quirks, 1);
    skf_set_device("cuda");
    skf_set_layout_autotune(false);
    const skf_tensor x = skf_ones(SKF_DIMS(1, 1, 3, 3), .dtype = calls[index].dtype);
    watch_warnings();
    for (int call = 0; call < 2; call++) {
        watch_kernels();
        ASSERT_VALUES(skf_max(calls[index].convolves ? skf_conv2d(x, x) : skf_matmul(x, x)),
                      calls[index].convolves ? 9 : 3);
        ck_assert_ptr_nonnull(strstr(watched_kernels(), calls[index].route));
    }
    assert_only_warning(calls[index].cause);
}
