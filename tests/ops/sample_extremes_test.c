/* Every sample keeps its values and gradients at extreme magnitudes, at infinities and along very long axes. */
#include "tests/samples/sweep.h"

TEST_LOOP(arithmetic_does_not_lose_the_answer, SWEEP_COUNT)
{
    sweep_samples((sweep)index, "cpu", false);
}
