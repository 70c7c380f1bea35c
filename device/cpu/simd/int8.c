/* The loops before and after an int8 product. */
#include "device/cpu/int8.h"

#include "device/cpu/simd/simd.h"

/* Adding 1.5 * 2^23 rounds to an integer, ties to even, and leaves it in the low bits. */
static uint32_t quantize(int8_t *restrict out, const float *restrict x, float scale, int64_t count)
{
    uint32_t signs = 0, nans = 0;
    for (int64_t i = 0; i < count; i++) {
        const float steps = x[i] / scale, above = steps > -128 ? steps : -128;
        const uint32_t bits = skf__float_bits((above < 127 ? above : 127) + 0x1.8p23F);
        out[i] = (int8_t)bits;
        signs |= bits;
        nans |= __builtin_isnan(steps) ? UINT32_MAX : 0;
    }
    return (signs & 0x80 ? SKF__SAW_NEGATIVE : 0) | (nans ? SKF__SAW_NAN : 0);
}

static void split(int8_t *restrict values, uint8_t *restrict negatives, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        negatives[i] = (uint8_t)(values[i] < 0 ? -values[i] : 0);
        values[i] = (int8_t)(values[i] < 0 ? 0 : values[i]);
    }
}

static void rescale(float *restrict y, const float *restrict subtrahend, const float *restrict factors,
                    const float *restrict bias, int64_t rows, int64_t width)
{
    for (int64_t row = 0; row < rows; row++)
        for (int64_t c = 0, i = row * width; c < width; c++, i++)
            y[i] = (subtrahend ? y[i] - subtrahend[i] : y[i]) * factors[c] + bias[c];
}

const skf__int8_loops SKF__SIMD(int8_loops) = {quantize, split, rescale};
