/* The operations of baseline.h that AVX2 and AVX-512 do alike. */
#ifndef SKF_DEVICE_CPU_ARCH_AVX_H
#define SKF_DEVICE_CPU_ARCH_AVX_H

#ifdef SKF__SIMULATED_AVX512
#include "device/cpu/arch/simulated_avx512.h"
#else
#include <immintrin.h>
/* Assembly keeps a step of a product in its place: left alone, GCC reorders them until it has to spill the sums. */
#define SKF__IN_PLACE(sum) __asm__("" : "+v"(sum))
#define SKF__MULTIPLY_ADD(sum, a, b) __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b) : "memory")
#endif

typedef int16_t skf__int8_term;

SKF__INLINE bool skf__has_fast_terms(void)
{
    return true;
}

SKF__INLINE skf__floats skf__multiply_add(skf__floats sum, float factor, skf__floats row)
{
    const skf__floats factors = factor - (skf__floats){0};
    SKF__MULTIPLY_ADD(sum, factors, row);
    return sum;
}

SKF__INLINE void skf__get_eight_f16(float *out, const uint16_t *in)
{
    _mm256_storeu_ps(out, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)in)));
}

SKF__INLINE void skf__put_eight_f16(uint16_t *out, const float *in)
{
    _mm_storeu_si128((__m128i *)out, _mm256_cvtps_ph(_mm256_loadu_ps(in), _MM_FROUND_TO_NEAREST_INT));
}

SKF__INLINE uint8_t skf__eight_positive(const float *values)
{
    return (uint8_t)_mm256_movemask_ps(_mm256_cmp_ps(_mm256_loadu_ps(values), _mm256_setzero_ps(), _CMP_NLE_UQ));
}

SKF__INLINE void skf__get_sixteen_terms(skf__int8_term *out, const int8_t *in)
{
    _mm256_storeu_si256((__m256i *)out, _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)in)));
}

SKF__INLINE void skf__transpose_eight(float *target, int64_t target_leading, const float *source, int64_t leading)
{
    SKF__UNROLL
    for (int32_t half = 0; half < 8; half += 4) {
        __m256 rows[4];
        SKF__UNROLL
        for (int32_t i = 0; i < 4; i++)
            rows[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(source + i * leading + half)),
                                           _mm_loadu_ps(source + (i + 4) * leading + half), 1);
        const __m256 low_01 = _mm256_unpacklo_ps(rows[0], rows[1]), high_01 = _mm256_unpackhi_ps(rows[0], rows[1]);
        const __m256 low_23 = _mm256_unpacklo_ps(rows[2], rows[3]), high_23 = _mm256_unpackhi_ps(rows[2], rows[3]);
        _mm256_storeu_ps(target + (half + 0) * target_leading, _mm256_shuffle_ps(low_01, low_23, 0x44));
        _mm256_storeu_ps(target + (half + 1) * target_leading, _mm256_shuffle_ps(low_01, low_23, 0xee));
        _mm256_storeu_ps(target + (half + 2) * target_leading, _mm256_shuffle_ps(high_01, high_23, 0x44));
        _mm256_storeu_ps(target + (half + 3) * target_leading, _mm256_shuffle_ps(high_01, high_23, 0xee));
    }
}

#endif
