/* Flash attention with masks and dropout gives the CPU's results, whichever kernel takes each pass. */
#include "tests/cuda/gpu.h"

#include <stdlib.h>

typedef enum { NO_MASK, BY_PAIR, BY_KEY, BY_HEAD, ADDED, PADDED } mask_kind;
typedef struct {
    int64_t batch, heads, queries, keys;
    mask_kind mask;
    bool causal, deterministic;
    bool tiled_forward, tiled_backward;
    double dropout;
    const char *disabled, *quirks;
    double score;       /* about what every score is */
    double last_score;  /* that of the last key, which is masked */
    bool redone, twice; /* on the GPU, by the tiled kernel; the gradients are differentiable */
} attention;

/* Even ones run in bf16, and odd ones in f16. */
static const attention cases[] = {
    {1, 1, 40, 40, NO_MASK, .causal = true},
    {2, 3, 37, 29, NO_MASK, .dropout = 0.25},
    {2, 3, 37, 29, BY_PAIR, .causal = true},
    {2, 3, 20, 64, BY_KEY, .causal = true, .dropout = 0.5},
    {2, 3, 20, 33, BY_HEAD, .deterministic = true},
    {2, 3, 20, 33, ADDED, .dropout = 0.25, .quirks = "cudnn_9.14"},
    {2, 3, 20, 33, BY_PAIR, .dropout = 0.25, .quirks = "no_flash_backward", .tiled_backward = true},
    {2, 3, 20, 33, BY_PAIR, .disabled = "masks", .tiled_forward = true, .tiled_backward = true},
    /* Where cuDNN's backward pass gives NaN unless it is told the lengths. */
    {1, 1, 64, 64, BY_PAIR, .score = -120},
    {1, 1, 192, 192, BY_PAIR, .score = -120},
    {1, 1, 128, 192, NO_MASK, .score = -120},
    {1, 2, 1, 128, NO_MASK, .score = -120},
    /* Masks that would round the scores and the log-sum-exp. */
    {2, 2, 40, 40, PADDED, .causal = true},
    {2, 2, 40, 40, PADDED, .causal = true, .dropout = 0.25},
    {2, 2, 40, 40, PADDED, .causal = true, .disabled = "flash", .tiled_forward = true, .tiled_backward = true},
    {2, 2, 40, 40, PADDED, .causal = true, .quirks = "no_flash_backward", .tiled_backward = true},
    {2, 2, 40, 40, PADDED, .causal = true, .twice = true},
    /* Scores that cuDNN's log-sum-exp, or its finite bias, cannot take. */
    {1, 2, 33, 32, NO_MASK, .score = 1.6e9, .redone = true},
    {1, 2, 33, 32, NO_MASK, .causal = true, .dropout = 0.25, .score = -1.6e9, .redone = true},
    {1, 2, 33, 32, BY_PAIR, .score = 1.6e9, .redone = true},
    {1, 2, 33, 32, BY_KEY, .last_score = 6e4, .redone = true},
    {1, 2, 33, 32, BY_KEY, .last_score = 6e4, .redone = true},
    /* The tiled kernel's sums in f64. */
    {1, 1, 2, 6200, NO_MASK, .disabled = "flash", .tiled_forward = true, .tiled_backward = true},
    {1, 1, 6200, 2, NO_MASK, .disabled = "flash", .tiled_forward = true, .tiled_backward = true},
    /* With a workspace of 1 MiB, these go in parts: by samples, and by heads that start inside a random block. */
    {2, 2, 300, 301, BY_KEY, .causal = true, .dropout = 0.25},
    {1, 3, 292, 303, BY_HEAD, .causal = true, .dropout = 0.25},
};

/* Each kind leaves some queries with no key to attend to, or with only padding. */
static skf_tensor mask_of(const attention *a)
{
    const skf_dims shapes[] = {[BY_PAIR] = SKF_DIMS(a->queries, a->keys),
                               [BY_KEY] = SKF_DIMS(a->batch, 1, 1, a->keys),
                               [BY_HEAD] = SKF_DIMS(a->heads, a->queries, a->keys),
                               [ADDED] = SKF_DIMS(a->batch, a->heads, a->queries, a->keys)};
    if (a->mask == NO_MASK)
        return SKF_NONE;
    if (a->mask == PADDED)
        return skf_where(skf_lt(skf_arange(0, (double)a->keys, 1), skf_scalar(5)), skf_scalar(-1e9),
                         skf_zeros(SKF_DIMS(a->keys)));
    const skf_tensor values = skf_randn(shapes[a->mask], .dtype = SKF_BF16);
    skf_fill_(skf_narrow(values, a->mask == BY_KEY ? -1 : -2, 0, 2), -1);
    if (a->last_score != 0)
        skf_fill_(skf_narrow(values, -1, a->keys - 1, 1), -1);
    const skf_tensor allowed = skf_gt(values, skf_scalar(-0.5));
    return a->mask == ADDED ? skf_where(allowed, values, skf_scalar(-INFINITY)) : allowed;
}

/* q, k, v or the output's gradient. The first column of q and k sets the scores' level. Huge scores are all the same,
 * or f32 could not hold them. */
static skf_tensor operand_of(const attention *a, int which)
{
    const skf_tensor x =
        skf_randn(SKF_DIMS(a->batch, a->heads, which % 3 ? a->keys : a->queries, 8), .dtype = SKF_BF16);
    const double score = a->score + a->last_score, root = sqrt(fabs(score) * sqrt(8));
    if (which > 1 || score == 0)
        return x;
    const skf_tensor column = skf_narrow(x, -1, 0, 1);
    if (fabs(a->score) > 1e6) {
        skf_fill_(x, 0);
        skf_fill_(skf_narrow(x, -1, 0, 2), (which ? 1 : copysign(1, score)) * root / sqrt(2));
    } else if (which == 0) {
        skf_fill_(column, copysign(root, score));
    } else {
        skf_fill_(column, a->score != 0 ? root : 0);
        skf_fill_(skf_narrow(column, -2, a->keys - 1, 1), root);
    }
    return x;
}

/* The output, and the gradients of q, k and v. */
static void attend(const attention *a, const char *device, skf_dtype dtype, skf_tensor results[4])
{
    skf_seed(2);
    skf_tensor x[4], mask = mask_of(a);
    for (int i = 0; i < 4; i++)
        x[i] = skf_to(operand_of(a, i), .device = device, .dtype = dtype, .requires_grad = i < 3);
    if (a->mask != NO_MASK)
        mask = skf_to(mask, .device = device, .dtype = a->mask == ADDED ? dtype : skf_dtype_of(mask));
    watch_kernels();
    results[0] = skf_attention(x[0], x[1], x[2], .mask = mask, .causal = a->causal, .dropout = a->dropout);
    if (a->twice)
        skf_backward(skf_sum(skf_square(skf_gradient(results[0], x[0], .grad = x[3], .create_graph = true))));
    else
        skf_backward(results[0], .grad = x[3]);
    for (int i = 0; i < 3; i++)
        results[1 + i] = skf_grad(x[i]);
    /* Where the keys have a large part in common, q's gradient along it is what is left of terms that cancel. */
    if (a->score != 0)
        results[1] =
            fabs(a->score) > 1e6 ? skf_to(skf_isfinite(results[1]), .dtype = dtype) : skf_narrow(results[1], -1, 1, 7);
}

TEST_LOOP(masks_and_dropout_give_the_results_of_the_cpu, sizeof cases / sizeof *cases)
{
    REQUIRE_GPU();
    const attention *a = &cases[index];
    setenv("SKIFF_CUDA_DISABLE", a->disabled ? a->disabled : "", 1);
    setenv("EMULATED_QUIRKS", a->quirks ? a->quirks : "", 1);
    setenv("SKIFF_CUDA_WORKSPACE_MB", "1", 1);
    skf_set_deterministic(a->deterministic);
    skf_tensor expected[4], actual[4];
    attend(a, "cpu", SKF_F64, expected);
    watch_warnings();
    attend(a, "cuda", index % 2 ? SKF_F16 : SKF_BF16, actual);
    const char *kernels = watched_kernels();
    actual[0] = on_cpu(actual[0]); /* a read brings what the GPU has to say */
    const bool flash = has_flash_hardware(), tiled_backward = a->tiled_backward && (a->disabled || on_emulator());
    const char *warning = a->redone ? "redoes" : tiled_backward ? "no plan for the backward pass" : NULL;
    assert_only_warning(a->disabled ? NULL : flash ? warning : "sm_80");
    ck_assert_msg(strstr(kernels, a->tiled_forward || !flash ? "attention/tiled" : "attention/cudnn"), "%s", kernels);
    ck_assert_msg(a->twice || strstr(kernels, tiled_backward || !flash ? "backward/tiled" : "backward/cudnn"), "%s",
                  kernels);
    for (int i = 0; i < 4; i++)
        ck_assert_double_lt(distance(skf_detach(actual[i]), skf_detach(expected[i])), index % 2 ? 2e-3 : 1.6e-2);
}

TEST_LOOP(the_tiled_kernel_saves_a_large_log_sum_exp_exactly, 2)
{
    REQUIRE_GPU();
    setenv("SKIFF_CUDA_DISABLE", "flash", 1);
    skf_set_device("cuda");
    const skf_dtype dtype = index ? SKF_F64 : SKF_F32;
    const skf_tensor k = skf_full(SKF_DIMS(32, 3), index ? 1e100 : 4e4, .dtype = dtype);
    const skf_tensor v = skf_ones(SKF_DIMS(32, 1), .dtype = dtype, .requires_grad = true);
    ASSERT_NEAR(skf_sum(skf_gradient(skf_sum(skf_attention(skf_narrow(k, 0, 0, 1), k, v)), v)), 1e-6, 1);
}

TEST_LOOP(each_cause_of_slow_attention_is_named_once, 7)
{
    static const struct {
        skf_dtype dtype;
        int64_t length, width, key_heads;
        double scale, dropout;
        const char *disabled, *cause;
    } calls[] = {{SKF_F32, 4, 8, 2, 1, 0, "", "needs bf16 or f16, not f32"},
                 {SKF_F32, 4, 8, 2, 1, 0, "flash", NULL},
                 {SKF_F16, 4, 12, 2, 1, 0, "", "multiples of 8, not 12"},
                 {SKF_F16, 4, 8, 2, -1, 0, "", "positive scale"},
                 {SKF_F16, 4, 8, 1, 1, 0, "", "broadcast"},
                 {SKF_F16, 4, 8, 2, 1, 0.5, "", "SKIFF_CUDA_WORKSPACE_MB"},
                 {SKF_F16, 4, 520, 2, 1, 0, "", "no plan for the forward pass"}};
    REQUIRE_GPU();
    setenv("SKIFF_CUDA_DISABLE", calls[index].disabled, 1);
    setenv("SKIFF_CUDA_WORKSPACE_MB", "0", 1);
    skf_set_device("cuda");
    if (!has_flash_hardware())
        SKIP("this GPU is too old for flash attention");
    const skf_tensor q = skf_ones(SKF_DIMS(2, calls[index].length, calls[index].width), .dtype = calls[index].dtype);
    const skf_tensor k = skf_narrow(q, 0, 0, calls[index].key_heads);
    watch_warnings();
    for (int call = 0; call < 2; call++)
        skf_attention(q, k, k, .scale = calls[index].scale, .dropout = calls[index].dropout);
    assert_only_warning(calls[index].cause);
}

static void attending_step(const skf_tensor *inputs, skf_tensor *outputs, void *user)
{
    (void)user;
    const skf_tensor x = skf_to(inputs[0], .dtype = SKF_BF16, .requires_grad = true);
    outputs[0] = skf_gradient(skf_sum(skf_square(skf_attention(x, x, x, .dropout = 0.5))), x);
}

TEST(a_replay_drops_the_weights_that_plain_calls_drop)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    setenv("EMULATED_QUIRKS", "cudnn_9.14", 1);
    const skf_tensor x = skf_randn(SKF_DIMS(2, 2, 12, 8));
    skf_replay *replay = skf_replay_new(attending_step, NULL);
    skf_tensor plain[5], replayed;
    skf_seed(4);
    for (int i = 0; i < 5; i++)
        attending_step(&x, &plain[i], NULL);
    skf_seed(4);
    for (int i = 0; i < 5; i++) {
        skf_replay_run(replay, &x, 1, &replayed, 1);
        ck_assert_double_lt(distance(replayed, plain[i]), 1e-2);
    }
    ck_assert_int_eq(skf_replay_count(replay), 2);
    skf_replay_free(replay);
}

static void value_gradient_step(const skf_tensor *inputs, skf_tensor *outputs, void *user)
{
    (void)user;
    const skf_tensor v = skf_to(skf_full_like(inputs[0], 1), .requires_grad = true);
    outputs[0] = skf_gradient(skf_sum(skf_attention(inputs[0], inputs[0], v)), v);
}

TEST(a_replay_redoes_only_the_steps_whose_scores_are_huge)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    if (!has_flash_hardware())
        SKIP("this GPU is too old for flash attention");
    skf_replay *replay = skf_replay_new(value_gradient_step, NULL);
    for (int i = 0; i < 6; i++) {
        const skf_tensor x = skf_full(SKF_DIMS(32, 8), i == 4 ? 4e4 : 1, .dtype = SKF_BF16);
        skf_tensor slopes;
        watch_warnings();
        skf_replay_run(replay, &x, 1, &slopes, 1);
        ASSERT_CLOSE(slopes, skf_full_like(x, 1), 4e-3);
        assert_only_warning(i == 4 ? "redoes" : NULL);
    }
    ck_assert_int_eq(skf_replay_count(replay), 3);
    skf_replay_free(replay);
}
