/* The CUDA norms, where f32 arithmetic would lose the answer. */
#include "tests/cuda/gpu.h"
#include "tests/ops/norm_accuracy.h"

TEST_LOOP(norms_take_extreme_magnitudes, NORMS)
{
    REQUIRE_GPU();
    check_extreme_magnitudes(index, "cuda");
}

TEST_LOOP(norms_keep_their_digits_in_long_sums, NORMS)
{
    REQUIRE_GPU();
    check_long_sums(index, "cuda", on_emulator() ? 1 << 17 : 1 << 25);
}

/* Widths that leave part of a warp idle, fill a block, and are too wide for one read; rows that fill no round. */
TEST_LOOP(layer_norm_has_its_gradients_at_any_width, 4)
{
    REQUIRE_GPU();
    const skf_dims shape = SKF_DIMS(index ? 7 : 131, 1, (int64_t[]){24, 776, 4096, 4104}[index]);
    check_norm(&(norm_case){LAYER, SKF_F32, 1e-5, false, 1}, "cuda", skf_randn(shape), skf_randn(shape), 1);
}

TEST_LOOP(an_overflowing_batch_leaves_no_mark_on_running_statistics, 2)
{
    REQUIRE_GPU();
    check_an_overflow_leaves_no_mark(index, "cuda");
}

TEST_LOOP(running_statistics_keep_tiny_updates, 3)
{
    REQUIRE_GPU();
    check_steady_updates(index == 1 ? INSTANCE : BATCH, "cuda", (skf_dtype[]){SKF_F32, SKF_F16, SKF_BF16}[index],
                         index ? 2e-3 : 1e-4, 100);
}

static void tracking_step(const skf_tensor *inputs, skf_tensor *outputs, void *user)
{
    const skf_tensor *running = user;
    outputs[0] =
        skf_sum(skf_batch_norm(inputs[0], .running_mean = running[0], .running_var = running[1], .momentum = 1e-4));
}

TEST(a_replayed_step_skips_an_overflow_and_keeps_tiny_updates)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    skf_tensor running[] = {skf_full(SKF_DIMS(1), 449.875), skf_ones(SKF_DIMS(1))};
    skf_replay *replay = skf_replay_new(tracking_step, running);
    for (int step = 0; step < 100; step++) {
        SKF_SCOPED;
        const skf_tensor x =
            skf_to(skf_from(SKF_FLOATS(step == 50 ? 1e5F : 440, 460), SKF_DIMS(2, 1)), .dtype = SKF_F16);
        skf_tensor sum;
        skf_replay_run(replay, &x, 1, &sum, 1);
    }
    ck_assert_int_eq(skf_replay_count(replay), 97);
    ASSERT_NEAR(running[0], 0x1p-24, 450 - 0.125 * pow(1 - 1e-4, 99));
    ASSERT_NEAR(running[1], 0x1p-24, 200 - 199 * pow(1 - 1e-4, 99));
    skf_replay_free(replay);
}
