/* Colour adjustments, with torchvision's formulas. */
#include "data/image/color.h"

#include "device/cpu/arch/simd.h"

/* Unlike fminf and fmaxf, these vectorize. */
static inline float lesser(float a, float b)
{
    return a < b ? a : b;
}

static inline float greater(float a, float b)
{
    return a > b ? a : b;
}

static inline float unit(float value)
{
    return lesser(greater(value, 0), 1);
}

static inline float luminance(const float *rgb)
{
    return 0.2989F * rgb[0] + 0.587F * rgb[1] + 0.114F * rgb[2];
}

static inline void blend_with_level(float *values, int64_t count, float factor, float level)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        values[i] = unit(factor * values[i] + (1 - factor) * level);
}

static void brightness(float *pixels, int64_t count, int32_t channels, float factor)
{
    blend_with_level(pixels, count * channels, factor, 0);
}

static void contrast(float *pixels, int64_t count, int32_t channels, float factor)
{
    enum { LANES = 24 }; /* whole pixels and whole vectors */
    const int64_t values = count * channels, tail = values - values % LANES;
    double sums[LANES] = {0};
    for (int64_t start = 0; start < tail; start += LANES)
#pragma omp simd
        for (int64_t i = 0; i < LANES; i++)
            sums[i] += pixels[start + i];
    for (int64_t i = tail; i < values; i++)
        sums[i - tail] += pixels[i];
    float means[3] = {0};
    for (int32_t i = 0; i < LANES; i++)
        means[i % channels] += (float)(sums[i] / (double)count);
    blend_with_level(pixels, values, factor, channels == 3 ? luminance(means) : means[0]);
}

static void saturation(float *pixels, int64_t count, int32_t channels, float factor)
{
    if (channels != 3)
        return;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        float *rgb = pixels + 3 * i;
        const float grey = (1 - factor) * luminance(rgb);
        rgb[0] = unit(factor * rgb[0] + grey);
        rgb[1] = unit(factor * rgb[1] + grey);
        rgb[2] = unit(factor * rgb[2] + grey);
    }
}

/* How far a channel lies below the brightest one, as a share of their range. `sextant` is its phase in 0..12. */
static inline float dip(float sextant)
{
    const float phase = sextant < 6 ? sextant : sextant - 6;
    return unit(lesser(phase, 4 - phase));
}

static void hue(float *pixels, int64_t count, int32_t channels, float turn)
{
    if (channels != 3)
        return;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        float *rgb = pixels + 3 * i;
        const float r = rgb[0], g = rgb[1], b = rgb[2];
        const float top = greater(r, greater(g, b)), range = top - lesser(r, lesser(g, b));
        const float angle = top == r ? g - b : top == g ? b - r + 2 * range : r - g + 4 * range;
        const float turned = angle / greater(range, FLT_MIN) + 6 * turn;
        const float sextant = turned < 0 ? turned + 6 : turned < 6 ? turned : turned - 6;
        rgb[0] = top - range * dip(sextant + 5);
        rgb[1] = top - range * dip(sextant + 3);
        rgb[2] = top - range * dip(sextant + 1);
    }
}

static void to_luminance(float *pixels, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        pixels[i] = luminance(pixels + 3 * i);
}

const skf__color_loops SKF__SIMD(color_loops) = {brightness, contrast, saturation, hue, to_luminance};
