/* AVX-512's intrinsics from SIMDe, so that `make check-avx512` can test those kernels on a processor without them. */
#ifndef SKF_DEVICE_CPU_ARCH_SIMULATED_AVX512_H
#define SKF_DEVICE_CPU_ARCH_SIMULATED_AVX512_H

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mul.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/sqrt.h>
#include <simde/x86/avx512/test.h>
#include <simde/x86/avx512/unpackhi.h>
#include <simde/x86/avx512/unpacklo.h>
#include <simde/x86/f16c.h>

#define SKF__IN_PLACE(sum)
#define SKF__MULTIPLY_ADD(sum, a, b) sum = _mm512_fmadd_ps(a, b, sum)

/* SIMDe 0.7 lacks the rest. Like the instructions, the masked ones touch no memory outside their mask. */
SKF__INLINE simde__m512 skf__simulate_masked_load(uint16_t mask, const float *source)
{
    skf__floats lanes = {0};
    for (int32_t i = 0; i < SKF__LANES; i++)
        if (mask >> i & 1)
            lanes[i] = source[i];
    return lanes;
}

SKF__INLINE void skf__simulate_masked_store(float *target, uint16_t mask, skf__floats lanes)
{
    for (int32_t i = 0; i < SKF__LANES; i++)
        if (mask >> i & 1)
            target[i] = lanes[i];
}

typedef union {
    simde__m512 whole;
    simde__m256 halves[2];
} skf__simulated_register;

SKF__INLINE simde__m512 skf__simulate_from_f16(simde__m256i bits)
{
    return (skf__simulated_register){.halves = {simde_mm256_cvtph_ps(simde_mm256_castsi256_si128(bits)),
                                                simde_mm256_cvtph_ps(simde_mm256_extractf128_si256(bits, 1))}}
        .whole;
}

#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_cvtph_ps
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepu16_epi32
#undef _mm512_extractf32x8_ps
#undef _mm512_madd_epi16
#undef __mmask16
#define _mm512_maskz_loadu_ps skf__simulate_masked_load
#define _mm512_mask_storeu_ps skf__simulate_masked_store
#define _mm512_cvtph_ps skf__simulate_from_f16
#define _mm512_cvtepi8_epi32(bytes) __builtin_convertvector((skf__bytes_of_lanes)(bytes), skf__integers)
#define _mm512_cvtepu16_epi32(words) __builtin_convertvector((skf__half_words)(words), skf__integers)
#define _mm512_extractf32x8_ps(lanes, half) ((skf__simulated_register){lanes}.halves[half])
#define _mm512_madd_epi16 simde_mm512_madd_epi16 /* its alias has the wrong parameters */
#define __mmask16 uint16_t

#endif
