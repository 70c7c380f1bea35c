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
