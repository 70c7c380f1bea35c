/* The operations of baseline.h, for AVX-512. */
#ifndef SKF_DEVICE_CPU_ARCH_AVX512_H
#define SKF_DEVICE_CPU_ARCH_AVX512_H

#include "device/cpu/arch/avx.h"

SKF__INLINE skf__floats skf__get_part(const float *source, int64_t count)
{
    return (skf__floats)_mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), source);
}

SKF__INLINE void skf__put_part(float *target, skf__floats value, int64_t count)
{
    _mm512_mask_storeu_ps(target, (__mmask16)((1U << count) - 1), (__m512)value);
}

SKF__INLINE skf__floats skf__get_bf16(const uint16_t *source)
{
    return (skf__floats)((skf__float_words)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)source)) << 16);
}

SKF__INLINE skf__floats skf__get_f16(const uint16_t *source)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)source));
}

SKF__INLINE skf__integers skf__get_bytes(const int8_t *source)
{
    return (skf__integers)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)source));
}

SKF__INLINE skf__floats skf__look_up(const float *table, float factor, skf__integers indices)
{
    return _mm512_permutexvar_ps((__m512i)indices, skf__get(table) * factor);
}

SKF__INLINE void skf__sum_four(float *totals, skf__floats a, skf__floats b, skf__floats c, skf__floats d)
{
    const __m512 ab = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
    const __m512 cd = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
    const __m512 all = _mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xee);
    const __m256 half = _mm512_castps512_ps256(all) + _mm512_extractf32x8_ps(all, 1);
    _mm_storeu_ps(totals, _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1));
}

SKF__INLINE void skf__put_bytes(int8_t *out, skf__integers values, int64_t count)
{
    const skf__bytes_of_lanes bytes = __builtin_convertvector(values, skf__bytes_of_lanes);
    memcpy(out, &bytes, (size_t)count);
}

SKF__INLINE skf__floats skf__shuffle(skf__floats values, skf__float_words sources)
{
    return _mm512_permutexvar_ps((__m512i)sources, values);
}

SKF__INLINE skf__floats skf__larger(skf__floats a, skf__floats b)
{
    return _mm512_max_ps(a, b);
}

SKF__INLINE skf__floats skf__smaller(skf__floats a, skf__floats b)
{
    return _mm512_min_ps(a, b);
}

SKF__INLINE skf__floats skf__root_f32(skf__floats x)
{
    return (skf__floats)_mm512_sqrt_ps((__m512)x);
}

SKF__INLINE skf__wide_floats skf__root_f64(skf__wide_floats x)
{
    return (skf__wide_floats)_mm512_sqrt_pd((__m512d)x);
}

SKF__INLINE skf__wide_words skf__differ(skf__floats a, skf__floats b)
{
    return (skf__wide_words)((a < b) | (a > b));
}

SKF__INLINE bool skf__any_set(skf__wide_words mask)
{
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
}

SKF__INLINE skf__wide_words skf__select_lanes(skf__wide_words mask, skf__wide_words a, skf__wide_words b)
{
    return (mask & a) | (~mask & b);
}

SKF__INLINE skf__wide_words skf__multiply_low(skf__wide_words a, uint32_t b)
{
    return (skf__wide_words)_mm512_mul_epu32((__m512i)a, _mm512_set1_epi64(b));
}

SKF__INLINE skf__integers skf__add_terms(skf__integers sum, skf__integers a, skf__integers b)
{
    sum += (skf__integers)_mm512_madd_epi16((__m512i)a, (__m512i)b);
    SKF__IN_PLACE(sum);
    return sum;
}

#endif
