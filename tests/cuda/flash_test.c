/* Flash attention with masks and dropout gives the CPU's results, whichever kernel takes each pass. */
#include "tests/cuda/gpu.h"

#include <stdlib.h>

typedef enum { NO_MASK, BY_PAIR, BY_KEY, BY_HEAD, ADDED } mask_kind;
typedef struct {
    int64_t batch, heads, queries, keys;
    mask_kind mask;
    bool causal, deterministic;
    bool tiled_forward, tiled_backward; /* on the emulator */
    double dropout;
    const char *disabled, *quirks;
} attention;

/* With a workspace of 1 MiB, the last two go in parts: by samples, and by heads that start inside a random block. */
static const attention cases[] = {
    {1, 1, 40, 40, NO_MASK, .causal = true},
    {2, 3, 37, 29, NO_MASK, .dropout = 0.25},
    {2, 3, 37, 29, BY_PAIR, .causal = true},
    {2, 3, 20, 64, BY_KEY, .causal = true, .dropout = 0.5},
    {2, 3, 20, 33, BY_HEAD, .deterministic = true},
    {2, 3, 20, 33, ADDED, .dropout = 0.25, .quirks = "cudnn_9.14"},
    {2, 3, 20, 33, BY_PAIR, .dropout = 0.25, .quirks = "no_flash_backward", .tiled_backward = true},
    {2, 3, 20, 33, BY_PAIR, .disabled = "masks", .tiled_forward = true, .tiled_backward = true},
    {2, 2, 300, 301, BY_KEY, .causal = true, .dropout = 0.25},
    {1, 3, 292, 303, BY_HEAD, .causal = true, .dropout = 0.25},
};

/* Each kind leaves some queries with no key to attend to. */
static skf_tensor mask_of(const attention *a)
{
    const skf_dims shapes[] = {[BY_PAIR] = SKF_DIMS(a->queries, a->keys),
                               [BY_KEY] = SKF_DIMS(a->batch, 1, 1, a->keys),
                               [BY_HEAD] = SKF_DIMS(a->heads, a->queries, a->keys),
                               [ADDED] = SKF_DIMS(a->batch, a->heads, a->queries, a->keys)};
    if (a->mask == NO_MASK)
        return SKF_NONE;
    const skf_tensor values = skf_randn(shapes[a->mask], .dtype = SKF_BF16);
    skf_fill_(skf_narrow(values, a->mask == BY_KEY ? -1 : -2, 0, 2), -1);
    const skf_tensor allowed = skf_gt(values, skf_scalar(-0.5));
    return a->mask == ADDED ? skf_where(allowed, values, skf_scalar(-INFINITY)) : allowed;
}

/* The output, and the gradients of q, k and v. */
static void attend(const attention *a, const char *device, skf_dtype dtype, skf_tensor results[4])
{
    skf_seed(2);
    skf_tensor x[4], mask = mask_of(a);
    for (int i = 0; i < 4; i++) {
        const skf_dims shape = SKF_DIMS(a->batch, a->heads, i % 3 ? a->keys : a->queries, 8);
        x[i] = skf_to(skf_randn(shape, .dtype = SKF_BF16), .device = device, .dtype = dtype, .requires_grad = i < 3);
    }
    if (a->mask != NO_MASK)
        mask = skf_to(mask, .device = device, .dtype = a->mask == ADDED ? dtype : SKF_BOOL);
    watch_kernels();
    results[0] = skf_attention(x[0], x[1], x[2], .mask = mask, .causal = a->causal, .dropout = a->dropout);
    skf_backward(results[0], .grad = x[3]);
    for (int i = 0; i < 3; i++)
        results[1 + i] = skf_grad(x[i]);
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
    attend(a, "cpu", SKF_F32, expected);
    attend(a, "cuda", index % 2 ? SKF_F16 : SKF_BF16, actual);
    const char *kernels = watched_kernels();
    ck_assert_msg(!on_emulator() || (strstr(kernels, a->tiled_forward ? "attention/tiled" : "attention/cudnn") &&
                                     strstr(kernels, a->tiled_backward ? "backward/tiled" : "backward/cudnn")),
                  "%s", kernels);
    for (int i = 0; i < 4; i++)
        ck_assert_double_lt(distance(skf_detach(actual[i]), skf_detach(expected[i])), index % 2 ? 2e-3 : 1.6e-2);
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
