/* Keyed random numbers. Checkpoints hold only keys, so a change here changes what a resumed run sees. */
#include "data/keyed_random.h"

#include <math.h>

#define GOLDEN_GAMMA 0x9e3779b97f4a7c15U

static uint64_t scramble(uint64_t bits)
{
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

uint64_t skf__derive_key(uint64_t key, uint64_t number)
{
    return scramble(scramble(key + GOLDEN_GAMMA) + number * GOLDEN_GAMMA);
}

double skf__splitmix_uniform(skf__splitmix *rng, double low, double high)
{
    rng->state += GOLDEN_GAMMA;
    return low + (high - low) * (double)(scramble(rng->state) >> 11) * 0x1p-53;
}

int64_t skf__splitmix_below(skf__splitmix *rng, int64_t end)
{
    return (int64_t)skf__splitmix_uniform(rng, 0, (double)end);
}

/* Never zero, so it has a logarithm. */
static double positive_uniform(skf__splitmix *rng)
{
    return 1 - skf__splitmix_uniform(rng, 0, 1);
}

/* The logarithm of a draw from Gamma(alpha), which itself underflows for small alpha. Marsaglia and Tsang's method
 * gives Gamma(alpha + 1), and a power of a uniform number takes that down. */
static double log_gamma_draw(skf__splitmix *rng, double alpha)
{
    const double d = alpha + 2.0 / 3;
    for (;;) {
        const double radius = sqrt(-2 * log(positive_uniform(rng)));
        const double normal = radius * cos(skf__splitmix_uniform(rng, 0, 2 * M_PI));
        const double v = pow(1 + normal / sqrt(9 * d), 3);
        if (v > 0 && log(positive_uniform(rng)) < normal * normal / 2 + d - d * v + d * log(v))
            return log(d * v) + log(positive_uniform(rng)) / alpha;
    }
}

double skf__splitmix_beta(skf__splitmix *rng, double alpha)
{
    const double first = log_gamma_draw(rng, alpha);
    return 1 / (1 + exp(log_gamma_draw(rng, alpha) - first));
}

/* A Feistel network permutes the numbers of 2 * half bits. Applying it until the result is in range permutes the range.
 */
int64_t skf__permuted(uint64_t key, int64_t length, int64_t index)
{
    enum { ROUNDS = 8 };
    int half = 3;
    while (half < 32 && (uint64_t)length > (uint64_t)1 << 2 * half)
        half++;
    const uint64_t mask = ((uint64_t)1 << half) - 1;
    uint64_t value = (uint64_t)index;
    do {
        uint64_t left = value >> half, right = value & mask;
        for (uint64_t round = 1; round <= ROUNDS; round++) {
            const uint64_t mixed = left ^ (scramble(key + (right * ROUNDS + round) * GOLDEN_GAMMA) & mask);
            left = right;
            right = mixed;
        }
        value = left << half | right;
    } while (value >= (uint64_t)length);
    return (int64_t)value;
}
