/* Colour adjustments, with torchvision's formulas. */
#include "data/color.h"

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

static void blend_with_level(float *values, int64_t count, float factor, float level)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        values[i] = unit(factor * values[i] + (1 - factor) * level);
}

void skf__adjust_brightness(float *pixels, int64_t count, int32_t channels, float factor)
{
    blend_with_level(pixels, count * channels, factor, 0);
}

void skf__adjust_contrast(float *pixels, int64_t count, int32_t channels, float factor)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += channels == 3 ? luminance(pixels + 3 * i) : pixels[i];
    blend_with_level(pixels, count * channels, factor, (float)(sum / (double)count));
}

void skf__adjust_saturation(float *pixels, int64_t count, int32_t channels, float factor)
{
    for (int64_t i = 0; channels == 3 && i < count; i++) {
        float *rgb = pixels + 3 * i;
        const float grey = (1 - factor) * luminance(rgb);
        for (int c = 0; c < 3; c++)
            rgb[c] = unit(factor * rgb[c] + grey);
    }
}

/* How far a channel lies below the brightest one, as a share of their range. `sextant` is its phase in 0..18. */
static inline float dip(float sextant)
{
    const float phase = sextant - 6 * (float)(int32_t)(sextant / 6);
    return unit(lesser(phase, 4 - phase));
}

void skf__adjust_hue(float *pixels, int64_t count, int32_t channels, float turn)
{
    enum { RUN = 256 };
    for (int64_t start = 0; channels == 3 && start < count; start += RUN) {
        const int64_t run = count - start < RUN ? count - start : RUN;
        float *rgb = pixels + 3 * start, planes[3][RUN];
        for (int64_t i = 0; i < run; i++)
            for (int c = 0; c < 3; c++)
                planes[c][i] = rgb[3 * i + c];
#pragma omp simd
        for (int64_t i = 0; i < run; i++) {
            const float r = planes[0][i], g = planes[1][i], b = planes[2][i];
            const float top = greater(r, greater(g, b)), range = top - lesser(r, lesser(g, b));
            const float angle = top == r ? g - b : top == g ? b - r + 2 * range : r - g + 4 * range;
            const float hue = angle / greater(range, FLT_MIN) + 6 * turn + 6;
            planes[0][i] = top - range * dip(hue + 5);
            planes[1][i] = top - range * dip(hue + 3);
            planes[2][i] = top - range * dip(hue + 1);
        }
        for (int64_t i = 0; i < run; i++)
            for (int c = 0; c < 3; c++)
                rgb[3 * i + c] = planes[c][i];
    }
}

void skf__to_luminance(float *pixels, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        pixels[i] = luminance(pixels + 3 * i);
}
