/* Whole and partial registers: their types, and the operations that each instruction set has a header for. */
#ifndef SKF_DEVICE_CPU_ARCH_VECTORS_H
#define SKF_DEVICE_CPU_ARCH_VECTORS_H

#include "device/cpu/arch/simd.h"

#define SKF__INLINE static inline __attribute__((always_inline))
/* Before a loop with a small constant count, whose arrays should live in registers. */
#ifdef __SANITIZE_ADDRESS__ /* unrolled and instrumented, the kernels take minutes to compile */
#define SKF__UNROLL
#else
#define SKF__UNROLL _Pragma("GCC unroll 16")
#endif

/* Before a loop whose arrays overlap only element for element. */
#ifdef __clang__
#define SKF__INDEPENDENT
#else
#define SKF__INDEPENDENT _Pragma("GCC ivdep")
#endif

enum { SKF__LINE_FLOATS = 16 }; /* in a cache line */

static inline int64_t skf__round_up(int64_t value, int64_t multiple)
{
    return skf__ceil_div(value, multiple) * multiple;
}

/* Room for `length` floats in an odd number of cache lines: rows that far apart spread over all of a cache's sets. */
static inline int64_t skf__spread(int64_t length)
{
    return (skf__ceil_div(length, SKF__LINE_FLOATS) | 1) * SKF__LINE_FLOATS;
}

/* Where part `index` of `parts` starts, when 0..count-1 is cut evenly at multiples of `grain`. */
static inline int64_t skf__part_start(int64_t count, int64_t grain, int64_t parts, int64_t index)
{
    const int64_t grains = skf__ceil_div(count, grain);
    return skf__min(count, (grains / parts * index + skf__min(index, grains % parts)) * grain);
}

/* The size, a multiple of `grain`, that cuts `count` into even blocks of about `limit` at most. */
static inline int64_t skf__even_block(int64_t count, int64_t grain, int64_t limit)
{
    return count <= limit ? skf__round_up(skf__max(count, 1), grain)
                          : skf__round_up(skf__ceil_div(count, skf__ceil_div(count, limit)), grain);
}

SKF__INLINE skf__floats skf__get(const float *source)
{
    return *(const skf__floats *)source;
}

SKF__INLINE void skf__put(float *target, skf__floats value)
{
    *(skf__floats *)target = value;
}

typedef uint32_t skf__float_words __attribute__((vector_size(SKF__LANES * 4)));
typedef uint16_t skf__half_words __attribute__((vector_size(SKF__LANES * 2), aligned(2), may_alias));
typedef int32_t skf__integers __attribute__((vector_size(SKF__LANES * 4)));
typedef int8_t skf__bytes_of_lanes __attribute__((vector_size(SKF__LANES)));
typedef double skf__wide_floats __attribute__((vector_size(SKF__LANES * 4)));
typedef uint64_t skf__wide_words __attribute__((vector_size(SKF__LANES * 4)));

/* skf__put_part() for a set with no fast masked store. */
SKF__INLINE void skf__put_in_pieces(float *target, skf__floats value, int64_t count)
{
    float lanes[SKF__LANES];
    skf__put(lanes, value);
    const float *next = lanes;
    SKF__UNROLL
    for (int32_t piece = SKF__LANES / 2; piece > 0; piece /= 2)
        if (count & piece) {
            memcpy(target, next, (size_t)piece * sizeof(float));
            target += piece;
            next += piece;
        }
}

#include SKF__OPERATIONS
#ifdef SKF__HAS_NEON
#include "device/cpu/arch/neon_tiles.h"
#else
#include "device/cpu/arch/compiled_tiles.h"
#endif

/* These two touch only the first `count` floats, or a whole register if there are more. Missing lanes read as zero. */
SKF__INLINE skf__floats skf__get_first(const float *source, int64_t count)
{
    if (SKF__LIKELY(count >= SKF__LANES))
        return skf__get(source);
    return skf__get_part(source, count);
}

SKF__INLINE void skf__put_first(float *target, skf__floats value, int64_t count)
{
    if (SKF__LIKELY(count >= SKF__LANES))
        skf__put(target, value);
    else
        skf__put_part(target, value, count);
}

/* Rounds as skf__to_bf16() does. */
SKF__INLINE void skf__put_bf16(uint16_t *target, skf__floats value)
{
    const skf__float_words bits = (skf__float_words)value, nan = (skf__float_words)((bits << 1) > 0xff000000U);
    const skf__float_words rounded = (nan & (bits | 0x400000U)) | (~nan & (bits + 0x7fffU + ((bits >> 16) & 1U)));
    *(skf__half_words *)target = __builtin_convertvector(rounded >> 16, skf__half_words);
}

/* Asks for the cache lines of `count` floats, which need not exist. */
SKF__INLINE void skf__prefetch(const float *first, int64_t count)
{
    for (int64_t i = 0; i < count; i += SKF__LINE_FLOATS)
        __builtin_prefetch(first + i, 0, 2);
}

#endif
