/* Philox4x32-10, the counter-based generator behind every random number, and the ways its bits become values. */
#ifndef SKF_CORE_PHILOX_H
#define SKF_CORE_PHILOX_H

#include "core/dtype.h"
#include "core/thread.h"

#include <math.h>

#define SKF__PHILOX_MULTIPLIER_0 0xD2511F53U
#define SKF__PHILOX_MULTIPLIER_1 0xCD9E8D57U
#define SKF__PHILOX_KEY_STEP_0 0x9E3779B9U
#define SKF__PHILOX_KEY_STEP_1 0xBB67AE85U
enum { SKF__PHILOX_ROUNDS = 10 };

typedef struct {
    uint32_t word[4];
} skf__random_block;

/* Block `index` of a draw. The key is the seed, and the counter is {index, draw}, each with its low word first. */
SKF__SHARED skf__random_block skf__philox(skf__random draw, uint64_t index)
{
    uint32_t a = (uint32_t)index, b = (uint32_t)(index >> 32), c = (uint32_t)draw.draw, d = (uint32_t)(draw.draw >> 32);
    uint32_t key_0 = (uint32_t)draw.seed, key_1 = (uint32_t)(draw.seed >> 32);
    for (int round = 0; round < SKF__PHILOX_ROUNDS; round++) {
        const uint64_t first = (uint64_t)a * SKF__PHILOX_MULTIPLIER_0, second = (uint64_t)c * SKF__PHILOX_MULTIPLIER_1;
        a = (uint32_t)(second >> 32) ^ b ^ key_0;
        b = (uint32_t)second;
        c = (uint32_t)(first >> 32) ^ d ^ key_1;
        d = (uint32_t)first;
        key_0 += SKF__PHILOX_KEY_STEP_0;
        key_1 += SKF__PHILOX_KEY_STEP_1;
    }
    const skf__random_block block = {{a, b, c, d}};
    return block;
}

SKF__SHARED uint64_t skf__join_words(uint32_t low, uint32_t high)
{
    return (uint64_t)high << 32 | low;
}

/* Uniform in [0, 1). */
SKF__SHARED float skf__uniform_float(uint32_t bits)
{
    return (float)(int32_t)(bits >> 8) * (1.0F / 16777216.0F);
}

SKF__SHARED double skf__uniform_double(uint64_t bits)
{
    return (double)(int64_t)(bits >> 11) * (1.0 / 9007199254740992.0);
}

/* Uniform in 0..range-1. It scales all 128 bits, so the bias is below 2^-64. */
SKF__SHARED uint64_t skf__uniform_integer(skf__random_block block, uint64_t range)
{
    const __uint128_t low = (__uint128_t)skf__join_words(block.word[0], block.word[1]) * range;
    const __uint128_t high = (__uint128_t)skf__join_words(block.word[2], block.word[3]) * range;
    return (uint64_t)((high + (low >> 64)) >> 64);
}

/* Two independent standard normals, by Box and Muller. Short series stand in for the logarithm, sine and cosine, so
 * that loops vectorize and devices agree. */
SKF__SHARED void skf__normal_floats(uint32_t radius_bits, uint32_t angle_bits, float *first, float *second)
{
    /* u = m 2^e with m within a factor sqrt(2) of 1, and log(m) = 2 atanh((m - 1) / (m + 1)). */
    const uint32_t u = skf__float_bits(((float)(int32_t)(radius_bits >> 1) + 0.5F) * (1.0F / 2147483648.0F));
    const int32_t e = (int32_t)(u - 0x3f3504f3U) >> 23;
    const float m = skf__bits_float(u - ((uint32_t)e << 23)), t = (m - 1.0F) / (m + 1.0F), s = t * t;
    const float log_m = 2.0F * t * (1.0F + s * (1.0F / 3 + s * (1.0F / 5 + s * (1.0F / 7 + s * (1.0F / 9)))));
    const float radius = sqrtf(-2.0F * ((float)e * 0.693147181F + log_m));
    /* An angle within a quarter of the circle; the two lowest bits mirror it onto the other three. */
    const float a = (skf__uniform_float(angle_bits) - 0.5F) * 1.57079633F, q = a * a;
    const float sine = a * (1.0F + q * (-1.0F / 6 + q * (1.0F / 120 + q * (-1.0F / 5040 + q * (1.0F / 362880)))));
    const float cosine = 1.0F + q * (-1.0F / 2 + q * (1.0F / 24 + q * (-1.0F / 720 + q * (1.0F / 40320))));
    const float mirrored = skf__bits_float(skf__float_bits(cosine) ^ angle_bits << 31);
    *first = radius * (angle_bits & 2U ? sine : mirrored);
    *second = radius * (angle_bits & 2U ? mirrored : sine);
}

SKF__SHARED void skf__normal_doubles(uint64_t radius_bits, uint64_t angle_bits, double *first, double *second)
{
    const double radius = sqrt(-2.0 * log(1.0 - skf__uniform_double(radius_bits)));
    const double angle = 6.283185307179586 * skf__uniform_double(angle_bits);
    *first = radius * cos(angle);
    *second = radius * sin(angle);
}

/* Dropout spends 16 bits on a position, and drops it if they are below this threshold, which is 0..65536. */
SKF__SHARED uint32_t skf__drop_threshold(double p)
{
    return (uint32_t)(p * 65536.0 + 0.5);
}

/* Whether dropout keeps `position`, given block `position / 8` of its draw. */
SKF__SHARED bool skf__keeps(skf__random_block block, uint64_t position, uint32_t threshold)
{
    return ((block.word[position % 8 / 2] >> (position % 2 * 16)) & 0xffffU) >= threshold;
}

#endif
