/* The operations that each instruction set provides to vectors.h, in portable C, with what each one means. */
#ifndef SKF_DEVICE_CPU_ARCH_BASELINE_H
#define SKF_DEVICE_CPU_ARCH_BASELINE_H

#include <math.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* A factor of an int8 product. Each lane holds as many as fit. */
typedef int16_t skf__int8_term;

/* Whether this processor has skf__add_terms(), and runs it faster than the same products of floats. */
SKF__INLINE bool skf__has_fast_terms(void)
{
    return false;
}

/* These two touch only the first `count` floats, which are fewer than a register. Missing lanes read as zero. */
SKF__INLINE skf__floats skf__get_part(const float *source, int64_t count)
{
    float lanes[SKF__LANES];
    for (int32_t i = 0; i < SKF__LANES; i++)
        lanes[i] = i < count ? source[i] : 0;
    return skf__get(lanes);
}

SKF__INLINE void skf__put_part(float *target, skf__floats value, int64_t count)
{
    skf__put_in_pieces(target, value, count);
}

SKF__INLINE skf__floats skf__get_bf16(const uint16_t *source)
{
    return (skf__floats)(__builtin_convertvector(*(const skf__half_words *)source, skf__float_words) << 16);
}

SKF__INLINE skf__floats skf__get_f16(const uint16_t *source)
{
    return (skf__floats){skf__from_f16(source[0]), skf__from_f16(source[1]), skf__from_f16(source[2]),
                         skf__from_f16(source[3])};
}

/* A byte in each lane, with its sign. */
SKF__INLINE skf__integers skf__get_bytes(const int8_t *source)
{
    return (skf__integers){source[0], source[1], source[2], source[3]};
}

/* `factor` times the one of 16 floats that the low four bits of each lane choose. */
SKF__INLINE skf__floats skf__look_up(const float *table, float factor, skf__integers indices)
{
    indices &= 15;
    return (skf__floats){table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]} * factor;
}

/* The sums of the lanes of four registers. */
SKF__INLINE void skf__sum_four(float *totals, skf__floats a, skf__floats b, skf__floats c, skf__floats d)
{
    const skf__floats all[] = {a, b, c, d};
    for (int32_t i = 0; i < 4; i++)
        totals[i] = (all[i][0] + all[i][2]) + (all[i][1] + all[i][3]);
}

/* Stores the low byte of each of the first `count` lanes. */
SKF__INLINE void skf__put_bytes(int8_t *out, skf__integers values, int64_t count)
{
    const skf__bytes_of_lanes bytes = __builtin_convertvector(values, skf__bytes_of_lanes);
    memcpy(out, &bytes, (size_t)count);
}

/* Lane i gets lane sources[i], which with eight lanes must lie in the same half. */
SKF__INLINE skf__floats skf__shuffle(skf__floats values, skf__float_words sources)
{
    return (skf__floats){values[sources[0]], values[sources[1]], values[sources[2]], values[sources[3]]};
}

/* These two give b where that is a NaN. */
SKF__INLINE skf__floats skf__larger(skf__floats a, skf__floats b)
{
    return (skf__floats)(((a > b) & (skf__integers)a) | (~(a > b) & (skf__integers)b));
}

SKF__INLINE skf__floats skf__smaller(skf__floats a, skf__floats b)
{
    return (skf__floats)(((a < b) & (skf__integers)a) | (~(a < b) & (skf__integers)b));
}

SKF__INLINE skf__floats skf__root_f32(skf__floats x)
{
    return (skf__floats){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

SKF__INLINE skf__wide_floats skf__root_f64(skf__wide_floats x)
{
    return (skf__wide_floats){sqrt(x[0]), sqrt(x[1])};
}

/* A mask has all or none of the bits of each lane. This one is of the lanes that differ and hold no NaN. */
SKF__INLINE skf__wide_words skf__differ(skf__floats a, skf__floats b)
{
    return (skf__wide_words)((a < b) | (a > b));
}

SKF__INLINE bool skf__any_set(skf__wide_words mask)
{
    return (mask[0] | mask[1]) != 0;
}

/* `a` where the mask is set, and otherwise `b`. */
SKF__INLINE skf__wide_words skf__select_lanes(skf__wide_words mask, skf__wide_words a, skf__wide_words b)
{
    return (mask & a) | (~mask & b);
}

/* The low half of each lane times b. */
SKF__INLINE skf__wide_words skf__multiply_low(skf__wide_words a, uint32_t b)
{
#ifdef __SSE2__
    return (skf__wide_words)_mm_mul_epu32((__m128i)a, _mm_set1_epi64x(b));
#else
    return (a & UINT32_MAX) * b;
#endif
}

/* Adds to each lane the dot product of its terms in a and b. */
SKF__INLINE skf__integers skf__add_terms(skf__integers sum, skf__integers a, skf__integers b)
{
    const skf__integers a_low = (skf__integers)((skf__float_words)a << 16) >> 16,
                        b_low = (skf__integers)((skf__float_words)b << 16) >> 16;
    return sum + a_low * b_low + (a >> 16) * (b >> 16);
}

/* sum + factor * row, kept in its place in the loop: left alone, GCC hoists loads until it has to spill the sums. */
SKF__INLINE skf__floats skf__multiply_add(skf__floats sum, float factor, skf__floats row)
{
    sum += factor * row;
#ifdef __SSE2__
    __asm__ volatile("" : "+x"(sum) : : "memory");
#endif
    return sum;
}

SKF__INLINE void skf__get_eight_f16(float *out, const uint16_t *in)
{
    for (int32_t i = 0; i < 8; i++)
        out[i] = skf__from_f16(in[i]);
}

SKF__INLINE void skf__put_eight_f16(uint16_t *out, const float *in)
{
    for (int32_t i = 0; i < 8; i++)
        out[i] = skf__to_f16(in[i]);
}

/* Bit i says that values[i] is positive or NaN. */
SKF__INLINE uint8_t skf__eight_positive(const float *values)
{
    unsigned byte = 0;
    for (int32_t bit = 0; bit < 8; bit++)
        byte |= (unsigned)!(values[bit] <= 0) << bit;
    return (uint8_t)byte;
}

SKF__INLINE void skf__get_sixteen_terms(skf__int8_term *out, const int8_t *in)
{
    for (int32_t i = 0; i < 16; i++)
        out[i] = (int16_t)in[i];
}

/* Transposes a square of eight by eight. */
SKF__INLINE void skf__transpose_eight(float *target, int64_t target_leading, const float *source, int64_t leading)
{
    for (int32_t j = 0; j < 8; j++)
        for (int32_t i = 0; i < 8; i++)
            target[j * target_leading + i] = source[i * leading + j];
}

#endif
