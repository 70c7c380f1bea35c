/* The CUDA kernels give the CPU's results, on every op sample and on shapes that reach their wide and sliced paths. */
#include "tests/cuda/gpu.h"
#include "tests/samples/trial.h"

#include <stdlib.h>

static const skf_dtype dtypes[] = {SKF_F32, SKF_BF16, SKF_F64, SKF_F16};
static const char *const dtype_names[] = {"f32", "bf16", "f64", "f16"};

static void check(const sample *row, int dtype, int layout)
{
    SKF_SCOPED;
    /* Otherwise the first image would time large convolutions to choose its order, which the emulator does slowly. */
    if (row->inputs[0].shape.rank > 2)
        skf_set_deterministic(true);
    const trial expected = run_trial(row, (conditions){.dtype = SKF_F64});
    const trial actual =
        run_trial(row, (conditions){dtypes[dtype], layout, .autotune = true, .fusion = true, .device = "cuda"});
    compare_trials(row, dtype_names[dtype], &actual, &expected, sample_input_count(row) ? dtypes[dtype] : SKF_F32);
}

static void check_in_one_layout(const sample *row, int dtype)
{
    check(row, dtype, (row->line + dtype) % (MIXED_LAYOUTS + 1));
}

/* On a real GPU, tests/ops does this in every layout. */
TEST_LOOP(every_sample_gives_the_results_of_the_cpu, 4)
{
    REQUIRE_EMULATOR();
    walk_samples(check_in_one_layout, index);
}

#define WIDE_IMAGE 2, 24, 13, 11
#define BN(input, scale, shift) skf_batch_norm(input, .weight = scale, .bias = shift)
#define HEADS(length, width) RANGE(-1, 1, 1, 2, length, width)

/* clang-format off */
#define LARGE_CASES(X) \
    X(long_map, skf_mul(skf_silu(x[0]), x[1]), REAL(1037), REAL(1037)) \
    X(broadcast_map, skf_atan(skf_add(skf_mul(x[0], x[1]), x[2])), REAL(5, 3, 16), REAL(3, 1), REAL(16)) \
    X(transposition, skf_contiguous(skf_transpose(x[0], 1, 2)), REAL(3, 70, 41)) \
    X(padded_stem, skf_conv2d(x[0], x[1], .stride = 2, .padding = 1), REAL(2, 3, 9, 7), REAL(8, 3, 3, 3)) \
    X(dropout, skf_dropout(x[0], 0.3), REAL(40, 24)) \
    X(sum_of_all, skf_mean(x[0]), POSITIVE(150, 131)) \
    X(sum_of_columns, skf_mean(x[0], .axes = SKF_DIMS(1)), POSITIVE(2, 300, 264)) \
    X(sum_of_narrow_columns, skf_mean(x[0], .axes = SKF_DIMS(0)), POSITIVE(4500, 3)) \
    X(first_maximum, skf_to(skf_argmax(x[0], 1), .dtype = SKF_F64), CONSTANT(-2, 2, 2, 9000)) \
    X(running_sum, skf_cumsum(x[0], 1), POSITIVE(2, 700)) \
    X(few_largest, skf_topk(x[0], 5, 1), REAL(3, 600, 2)) \
    X(many_smallest, skf_topk(x[0], 700, 1, .smallest = true), REAL(3, 1100)) \
    X(short_sort, skf_topk(x[0], 40, 0), REAL(50, 11)) \
    X(ragged_softmax, skf_softmax(x[0], 1), REAL(3, 1001)) \
    X(strided_softmax, skf_log_softmax(x[0], 1), REAL(2, 37, 3)) \
    X(ragged_loss, skf_cross_entropy(x[0], x[1]), REAL(5, 1001), INDEX(1001, 5)) \
    X(smoothed_loss, skf_cross_entropy(x[0], x[1], .weight = x[2], .label_smoothing = 0.2, .reduction = SKF_REDUCE_NONE), \
      REAL(5, 301), INDEX(301, 5), CONSTANT(0.5, 2, 301)) \
    X(embedding, skf_embedding(x[1], x[0]), REAL(37, 24), INDEX(37, 90)) \
    X(layer_norm, skf_layer_norm(skf_add(x[0], x[1]), 1, .weight = x[2], .bias = x[3]), \
      REAL(70, 776), REAL(70, 776), SCALE(776), SHIFT(776)) \
    X(rms_norm, skf_rms_norm(x[0], 1, .weight = x[1]), REAL(9, 301), SCALE(301)) \
    X(sliced_norm, skf_silu(BN(x[0], x[1], x[2])), REAL(2, 40, 37, 35), SCALE(40), SHIFT(40)) \
    X(tiled_norm, skf_tanh(BN(x[0], x[1], x[2])), REAL(2, 264, 5, 7), SCALE(264), SHIFT(264)) \
    X(group_norm, skf_gelu(skf_group_norm(x[0], 3, .weight = x[1], .bias = x[2])), REAL(WIDE_IMAGE), SCALE(24), SHIFT(24)) \
    X(max_pool, skf_max_pool2d(x[0], .kernel = 3, .stride = 2, .padding = 1, .ceil_mode = true), REAL(WIDE_IMAGE)) \
    X(average_pool, skf_avg_pool2d(x[0], .kernel = 4, .stride = 3, .padding = 1, .ceil_mode = true), REAL(WIDE_IMAGE)) \
    X(inner_average, skf_avg_pool3d(x[0], .kernel = 2, .padding = 1, .exclude_padding = true), REAL(1, 8, 3, 4, 5)) \
    X(even_adaptive_pool, skf_adaptive_max_pool2d(x[0], .size = 3), REAL(2, 16, 6, 9)) \
    X(global_pool, skf_global_avg_pool(x[0]), POSITIVE(WIDE_IMAGE)) \
    X(many_taps, skf_max_pool2d(x[0], .kernel = 17), REAL(1, 8, 18, 17)) \
    X(pointwise_conv, skf_conv2d(x[0], x[1], .bias = x[2]), REAL(2, 16, 5, 3), REAL(8, 16, 1, 1), REAL(8)) \
    X(stem_conv, skf_conv2d(x[0], x[1], .stride = 2, .pad_mode = SKF_PAD_SAME), REAL(2, 3, 8, 7), REAL(8, 3, 3, 3)) \
    X(conv_without_a_plan, skf_conv2d(x[0], x[1], .dilation = 3, .groups = 2), REAL(2, 4, 8, 9), REAL(6, 2, 2, 3)) \
    X(transposed_conv, skf_conv_transpose1d(x[0], x[1], .bias = x[2], .dilation = 2, .output_padding = 1), \
      REAL(2, 4, 6), REAL(4, 3, 3), REAL(3)) \
    X(linear, skf_gelu_tanh(skf_linear(x[0], x[1], x[2])), RANGE(-1, 1, 70, 20), RANGE(-1, 1, 24, 20), REAL(24)) \
    X(broadcast_matmul, skf_matmul(x[0], x[1]), REAL(3, 1, 17, 18), REAL(2, 18, 19)) \
    X(causal_attention, skf_attention(x[0], x[1], x[2], .causal = true, .dropout = 0.2), \
      HEADS(70, 36), HEADS(45, 36), HEADS(45, 8)) \
    X(masked_attention, skf_attention(x[0], x[1], x[2], .mask = x[3], .causal = true, .dropout = 0.3), \
      HEADS(19, 16), HEADS(21, 16), HEADS(21, 8), MASK(19, 21)) \
    X(grouped_attention, skf_attention(x[0], x[1], x[2], .mask = x[3], .causal = true, .offset = 6, .window = 9, .dropout = 0.2), \
      RANGE(-1, 1, 2, 4, 11, 8), RANGE(-1, 1, 2, 2, 17, 8), RANGE(-1, 1, 2, 2, 17, 8), REAL(4, 1, 17)) \
    X(wide_attention, skf_attention(x[0], x[1], x[2], .mask = x[3]), HEADS(5, 132), HEADS(40, 132), HEADS(40, 130), MASK(5, 40))
/* clang-format on */

#define DEFINE_CALL(name, expression, ...)      \
    static skf_tensor name(const skf_tensor *x) \
    {                                           \
        return expression;                      \
    }
LARGE_CASES(DEFINE_CALL)
#define ROW(name, expression, ...) {#name, #expression, __FILE__, __LINE__, SAMPLE_RANDOM, name, {__VA_ARGS__}},
static const sample large_cases[] = {LARGE_CASES(ROW)};

static void check_large_cases(const sample *row, int dtype)
{
    for (size_t i = 0; row == sample_at(0) && i < sizeof large_cases / sizeof *large_cases; i++)
        check(&large_cases[i], dtype, large_cases[i].inputs[0].shape.rank > 3 ? CHANNELS_LAST : 0);
}

TEST_LOOP(larger_shapes_give_the_results_of_the_cpu, 4)
{
    REQUIRE_GPU();
    skf_set_tf32(false, false);
    walk_samples(check_large_cases, index);
}

TEST(the_plain_and_deterministic_paths_give_them_too)
{
    REQUIRE_GPU();
    setenv("SKIFF_CUDA_DISABLE", "all", 1);
    skf_set_deterministic(true);
    walk_samples(check_large_cases, 0);
}

/* A stem and a residual block with a shortcut: every fused pattern, forward and backward. */
static skf_tensor block_gradients(const skf_tensor *values, const char *device, skf_dtype dtype, int variant)
{
    SKF_SCOPED;
    skf_tensor x[3], parts[4];
    for (int i = 0; i < 3; i++)
        x[i] = skf_to(values[i], .device = device, .dtype = i == 0 ? dtype : SKF_F32, .requires_grad = true);
    const skf_tensor normed = BN(x[0], x[1], x[2]), active = variant ? skf_relu6(normed) : skf_relu(normed);
    const skf_tensor stem =
        variant ? skf_avg_pool2d(active, .kernel = 2) : skf_max_pool2d(active, .kernel = 3, .stride = 2);
    const skf_tensor first = skf_relu(skf_add(BN(skf_sin(stem), x[1], x[2]), BN(stem, x[2], x[1])));
    const skf_tensor second = skf_relu(skf_add(BN(skf_sin(first), x[1], x[2]), first));
    skf_backward(skf_sum(skf_sin(second)));
    for (int i = 0; i < 4; i++)
        parts[i] =
            skf_flatten(skf_to(i < 3 ? skf_grad(x[i]) : skf_detach(second), .device = "cpu", .dtype = SKF_F64), 0, -1);
    return skf_escape(skf_cat(parts, 4, 0));
}

TEST_LOOP(fused_patterns_give_the_results_of_the_cpu, 8)
{
    REQUIRE_GPU();
    const int64_t channels = index & 4 ? 20 : 24;
    const skf_dtype dtype = index & 2 ? SKF_BF16 : SKF_F32;
    const skf_tensor values[] = {skf_randn(SKF_DIMS(2, channels, 15, 13)), skf_uniform(SKF_DIMS(channels), 0.5, 1),
                                 skf_uniform(SKF_DIMS(channels), 0.2, 0.5)};
    const skf_tensor expected = block_gradients(values, "cpu", dtype, index & 1);
    ck_assert_double_lt(distance(block_gradients(values, "cuda", dtype, index & 1), expected),
                        dtype == SKF_F32 ? 1e-4 : 1e-2);
}

TEST_LOOP(random_numbers_are_those_of_the_cpu, 2)
{
    REQUIRE_GPU();
    skf_tensor made[2][4];
    for (int i = 0; i < 2; i++) {
        const char *device = i ? "cuda" : "cpu";
        skf_seed(5);
        made[i][0] = skf_randn(SKF_DIMS(1003), .device = device, .dtype = index ? SKF_F64 : SKF_F32);
        made[i][1] = skf_uniform(SKF_DIMS(1003), -1, 3, .device = device, .dtype = index ? SKF_F64 : SKF_F32);
        made[i][2] = skf_randint(SKF_DIMS(1003), -5, 1000, .device = device);
        made[i][3] = skf_randperm(1003, .device = device);
    }
    for (int i = 0; i < 4; i++)
        ASSERT_CLOSE(on_cpu(made[1][i]), made[0][i], i < 2 ? 1e-5 : 0);
}

TEST(hard_values_come_out_as_on_the_cpu)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    const skf_tensor far = skf_from(SKF_FLOATS(40000, 40001, 40002, 40003), SKF_DIMS(1, 1, 4));
    const skf_tensor norms[] = {skf_batch_norm(far), skf_instance_norm(far), skf_group_norm(far, 1),
                                skf_layer_norm(far, 2)};
    for (int i = 0; i < 4; i++)
        ASSERT_NEAR(norms[i], 1e-4, -1.3416, -0.4472, 0.4472, 1.3416);
    const skf_tensor logits = skf_from(SKF_FLOATS(-INFINITY, 0, 0), SKF_DIMS(1, 3), .requires_grad = true);
    const skf_tensor loss = skf_cross_entropy(logits, skf_ones(SKF_DIMS(1), .dtype = SKF_I64));
    ASSERT_NEAR(loss, 1e-6, 0.693147);
    ASSERT_NEAR(skf_gradient(loss, logits), 1e-6, 0, -0.5, 0.5);
    ASSERT_VALUES(skf_cross_entropy(logits, skf_full(SKF_DIMS(1), SKF_IGNORE, .dtype = SKF_I64)), 0);
    const skf_tensor row = skf_from(SKF_FLOATS(-INFINITY, -INFINITY, NAN, 1), SKF_DIMS(1, 1, 4), .requires_grad = true);
    const skf_tensor pooled = skf_max_pool1d(row, .kernel = 2);
    ASSERT_VALUES(pooled, -INFINITY, NAN);
    ASSERT_VALUES(skf_gradient(skf_sum(pooled), row), 1, 0, 1, 0);
    ASSERT_VALUES(skf_relu(row), 0, 0, NAN, 1);
    ASSERT_VALUES(skf_max(row), NAN);
}
