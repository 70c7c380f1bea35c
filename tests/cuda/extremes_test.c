/* The CUDA kernels keep every sample's values and gradients at extreme magnitudes, at infinities and along long axes.
 */
#include "tests/cuda/gpu.h"
#include "tests/samples/sweep.h"

TEST_LOOP(arithmetic_does_not_lose_the_answer, SWEEP_COUNT)
{
    REQUIRE_GPU();
    skf_set_deterministic(on_emulator()); /* or it would time convolutions, which the emulator does slowly */
    sweep_samples((sweep)index, "cuda", on_emulator());
}
