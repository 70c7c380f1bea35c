/* The operations of baseline.h, for AVX2. */
#ifndef SKF_DEVICE_CPU_ARCH_AVX2_H
#define SKF_DEVICE_CPU_ARCH_AVX2_H

#include "device/cpu/arch/avx.h"

SKF__INLINE skf__floats skf__get_part(const float *source, int64_t count)
{
    return (skf__floats)_mm256_maskload_ps(
        source, _mm256_cmpgt_epi32(_mm256_set1_epi32((int32_t)count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)));
}

SKF__INLINE void skf__put_part(float *target, skf__floats value, int64_t count)
{
    skf__put_in_pieces(target, value, count); /* the masked store takes dozens of cycles on AMD processors */
}

SKF__INLINE skf__floats skf__get_bf16(const uint16_t *source)
{
    return (skf__floats)((skf__float_words)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)source)) << 16);
}

SKF__INLINE skf__floats skf__get_f16(const uint16_t *source)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)source));
}

SKF__INLINE skf__integers skf__get_bytes(const int8_t *source)
{
    return (skf__integers)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)source));
}

SKF__INLINE skf__floats skf__look_up(const float *table, float factor, skf__integers indices)
{
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(skf__get(table) * factor, (__m256i)indices),
                            _mm256_permutevar8x32_ps(skf__get(table + 8) * factor, (__m256i)indices),
                            (__m256)((skf__float_words)indices << 28));
}

SKF__INLINE void skf__sum_four(float *totals, skf__floats a, skf__floats b, skf__floats c, skf__floats d)
{
    const __m256 ab = _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b);
    const __m256 cd = _mm256_unpacklo_ps(c, d) + _mm256_unpackhi_ps(c, d);
    const __m256 all = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xee);
    _mm_storeu_ps(totals, _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1));
}

SKF__INLINE void skf__put_bytes(int8_t *out, skf__integers values, int64_t count)
{
    const __m256i halves = _mm256_shuffle_epi8((__m256i)values, _mm256_set1_epi32(0x0c080400));
    const __m256i bytes = _mm256_permutevar8x32_epi32(halves, _mm256_set1_epi64x(INT64_C(4) << 32));
    memcpy(out, &bytes, (size_t)count);
}

SKF__INLINE skf__floats skf__shuffle(skf__floats values, skf__float_words sources)
{
    return _mm256_permutevar_ps(values, (__m256i)sources);
}

SKF__INLINE skf__floats skf__larger(skf__floats a, skf__floats b)
{
    return _mm256_max_ps(a, b);
}

SKF__INLINE skf__floats skf__smaller(skf__floats a, skf__floats b)
{
    return _mm256_min_ps(a, b);
}

SKF__INLINE skf__floats skf__root_f32(skf__floats x)
{
    return (skf__floats)_mm256_sqrt_ps((__m256)x);
}

SKF__INLINE skf__wide_floats skf__root_f64(skf__wide_floats x)
{
    return (skf__wide_floats)_mm256_sqrt_pd((__m256d)x);
}

SKF__INLINE skf__wide_words skf__differ(skf__floats a, skf__floats b)
{
    return (skf__wide_words)_mm256_cmp_ps((__m256)a, (__m256)b, _CMP_NEQ_OQ);
}

SKF__INLINE bool skf__any_set(skf__wide_words mask)
{
    return _mm256_movemask_ps((__m256)mask) != 0;
}

SKF__INLINE skf__wide_words skf__select_lanes(skf__wide_words mask, skf__wide_words a, skf__wide_words b)
{
    return (skf__wide_words)_mm256_blendv_ps((__m256)b, (__m256)a, (__m256)mask);
}

SKF__INLINE skf__wide_words skf__multiply_low(skf__wide_words a, uint32_t b)
{
    return (skf__wide_words)_mm256_mul_epu32((__m256i)a, _mm256_set1_epi64x(b));
}

SKF__INLINE skf__integers skf__add_terms(skf__integers sum, skf__integers a, skf__integers b)
{
    sum += (skf__integers)_mm256_madd_epi16((__m256i)a, (__m256i)b);
    SKF__IN_PLACE(sum);
    return sum;
}

#endif
