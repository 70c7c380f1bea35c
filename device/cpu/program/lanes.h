/* Sums and extremes over the lanes of registers. Floats are added up as doubles. */
#ifndef SKF_DEVICE_CPU_PROGRAM_LANES_H
#define SKF_DEVICE_CPU_PROGRAM_LANES_H

#include "device/cpu/arch/vectors.h"

typedef skf__wide_floats doubles;
enum { DOUBLES = SKF__LANES / 2 };

/* Lane i of the result is lane `source`, an expression in i, of a and b side by side. */
#ifdef __clang__
#define PERMUTED(Indices, a, b, source)                           \
    __extension__({                                               \
        enum { COUNT = sizeof(a) / sizeof((a)[0]) };              \
        __typeof__((a) + 0) result = (a), both[2] = {a, b};       \
        SKF__UNROLL                                               \
        for (uint32_t i = 0; i < COUNT; i++)                      \
            result[i] = both[(source) / COUNT][(source) % COUNT]; \
        result;                                                   \
    })
#else
#define PERMUTED(Indices, a, b, source)                           \
    __extension__({                                               \
        Indices sources = {0};                                    \
        _Pragma("GCC unroll 16")                                  \
        for (uint32_t i = 0; i < sizeof(a) / sizeof((a)[0]); i++) \
            sources[i] = (source);                                \
        __builtin_shuffle(a, b, sources);                         \
    })
#endif

/* The first `count` floats, or as many as fill a register with doubles. Missing lanes read as zero. */
SKF__INLINE doubles get_doubles(const float *source, int64_t count)
{
    doubles wide = {0};
    if (SKF__LIKELY(count >= DOUBLES)) {
        SKF__UNROLL
        for (int32_t i = 0; i < DOUBLES; i++)
            wide[i] = source[i];
        return wide;
    }
    typedef double twice __attribute__((vector_size(2 * sizeof(doubles))));
    const twice all = __builtin_convertvector(skf__get_part(source, count), twice);
    memcpy(&wide, &all, sizeof wide);
    return wide;
}

SKF__INLINE double sum_of_lanes(doubles lanes)
{
    SKF__UNROLL
    for (uint32_t distance = DOUBLES / 2; distance > 0; distance /= 2)
        lanes += PERMUTED(skf__wide_words, lanes, lanes, i ^ distance);
    return lanes[0];
}

/* Adds DOUBLES dense rows to their totals. The rows share the work of adding up lanes, in sum_of_lanes()'s order. */
SKF__INLINE void sum_rows_together(double *totals, int64_t pitch, const float *values, int64_t count)
{
    doubles sums[DOUBLES] = {{0}};
    for (int64_t i = 0; i < count; i += DOUBLES) {
        SKF__UNROLL
        for (int32_t row = 0; row < DOUBLES; row++)
            sums[row] += get_doubles(values + row * count + i, count - i);
    }
    SKF__UNROLL
    for (uint32_t distance = DOUBLES / 2; distance > 0; distance /= 2) {
        SKF__UNROLL
        for (uint32_t row = 0; row < distance; row++) {
            const doubles a = sums[row], b = sums[row + distance];
            sums[row] = PERMUTED(skf__wide_words, a, b, i & distance ? DOUBLES + i : i) +
                        PERMUTED(skf__wide_words, a, b, (i & distance ? DOUBLES + i : i) ^ distance);
        }
    }
    if (pitch == 1) {
        doubles before;
        memcpy(&before, totals, sizeof before);
        before += sums[0];
        memcpy(totals, &before, sizeof before);
        return;
    }
    for (int32_t row = 0; row < DOUBLES; row++)
        totals[row * pitch] += sums[0][row];
}

/* The largest lane, of which none is NaN. */
SKF__INLINE float largest_lane(skf__floats lanes)
{
    SKF__UNROLL
    for (uint32_t distance = SKF__LANES / 2; distance > 0; distance /= 2)
        lanes = skf__larger(lanes, PERMUTED(skf__float_words, lanes, lanes, i ^ distance));
    return lanes[0];
}

#endif
