/* The operations of baseline.h, for the NEON of 64-bit Arm. */
#ifndef SKF_DEVICE_CPU_ARCH_NEON_H
#define SKF_DEVICE_CPU_ARCH_NEON_H

#include <arm_neon.h>

typedef int8_t skf__int8_term;
enum { SKF__BY_LANE = true };

SKF__INLINE skf__floats skf__get_part(const float *source, int64_t count)
{
    const float32x2_t zero = vdup_n_f32(0);
    if (count >= 2)
        return vcombine_f32(vld1_f32(source), count > 2 ? vld1_lane_f32(source + 2, zero, 0) : zero);
    return vcombine_f32(count > 0 ? vld1_lane_f32(source, zero, 0) : zero, zero);
}

SKF__INLINE void skf__put_part(float *target, skf__floats value, int64_t count)
{
    if (count & 2)
        vst1_f32(target, vget_low_f32(value));
    if (count & 1)
        target[count - 1] = count & 2 ? value[2] : value[0];
}

SKF__INLINE skf__floats skf__get_bf16(const uint16_t *source)
{
    return (skf__floats)vshll_n_u16(vld1_u16(source), 16);
}

SKF__INLINE skf__floats skf__get_f16(const uint16_t *source)
{
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(source)));
}

SKF__INLINE skf__integers skf__get_bytes(const int8_t *source)
{
    int32_t bytes;
    memcpy(&bytes, source, sizeof bytes);
    return vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)(int32x2_t){bytes, 0})));
}

/* The table is read as 64 bytes, of which each lane takes four in a row. */
SKF__INLINE skf__floats skf__look_up(const float *table, float factor, skf__integers indices)
{
    const uint8x16x4_t bytes = vld1q_u8_x4((const uint8_t *)table);
    return (skf__floats)vqtbl4q_u8(bytes, (uint8x16_t)((indices & 15) * 0x04040404 + 0x03020100)) * factor;
}

SKF__INLINE void skf__sum_four(float *totals, skf__floats a, skf__floats b, skf__floats c, skf__floats d)
{
    skf__put(totals, vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d)));
}

SKF__INLINE void skf__put_bytes(int8_t *out, skf__integers values, int64_t count)
{
    const int16x4_t halves = vmovn_s32(values);
    const int8x8_t bytes = vmovn_s16(vcombine_s16(halves, halves));
    memcpy(out, &bytes, (size_t)count);
}

SKF__INLINE skf__floats skf__shuffle(skf__floats values, skf__float_words sources)
{
    return (skf__floats)vqtbl1q_u8((uint8x16_t)values, (uint8x16_t)(sources * 0x04040404U + 0x03020100U));
}

/* FMAX would also pass on a NaN in a, and FMAXNM none at all. Both rank the two zeros. */
SKF__INLINE skf__floats skf__larger(skf__floats a, skf__floats b)
{
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

SKF__INLINE skf__floats skf__smaller(skf__floats a, skf__floats b)
{
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

SKF__INLINE skf__floats skf__root_f32(skf__floats x)
{
    return vsqrtq_f32(x);
}

SKF__INLINE skf__wide_floats skf__root_f64(skf__wide_floats x)
{
    return vsqrtq_f64(x);
}

SKF__INLINE skf__wide_words skf__differ(skf__floats a, skf__floats b)
{
    return (skf__wide_words)(vcltq_f32(a, b) | vcgtq_f32(a, b));
}

SKF__INLINE bool skf__any_set(skf__wide_words mask)
{
    return vmaxvq_u32((uint32x4_t)mask) != 0;
}

SKF__INLINE skf__wide_words skf__select_lanes(skf__wide_words mask, skf__wide_words a, skf__wide_words b)
{
    return vbslq_u64(mask, a, b);
}

SKF__INLINE skf__wide_words skf__multiply_low(skf__wide_words a, uint32_t b)
{
    return vmull_n_u32(vmovn_u64(a), b);
}

SKF__INLINE skf__floats skf__multiply_add(skf__floats sum, float factor, skf__floats row)
{
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(row), "w"(factor) : "memory");
    return sum;
}

/* The lane's number is part of the instruction, and only an optimizing compiler sees that it is a constant. */
SKF__INLINE skf__floats skf__multiply_add_lane(skf__floats sum, skf__floats factors, int32_t lane, skf__floats row)
{
#define SKF__LANE_CASE(number) \
    if (lane == number)        \
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[" #number "]" : "+w"(sum) : "w"(row), "w"(factors) : "memory")
    SKF__LANE_CASE(0);
    SKF__LANE_CASE(1);
    SKF__LANE_CASE(2);
    SKF__LANE_CASE(3);
#undef SKF__LANE_CASE
    return sum;
}

/* Only the assembler hears of the newer instructions, so the compiler cannot use them ahead of the check at run time.
 * Armv8.4 includes them, which clang 14 knows by no other name. The directive replaces the compiler's own, and so also
 * allows the extensions that that may have. */
#ifdef __ARM_FEATURE_DOTPROD
#define SKF__ALLOW_DOTPROD ""
#else
#define SKF__ALLOW_DOTPROD ".arch armv8.4-a+crypto+sve\n"
#endif

SKF__INLINE bool skf__has_fast_terms(void)
{
    return skf__cpu_isa() == SKF__ISA_DOTPROD;
}

SKF__INLINE skf__integers skf__add_terms(skf__integers sum, skf__integers a, skf__integers b)
{
    __asm__ volatile(SKF__ALLOW_DOTPROD "sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b) : "memory");
    return sum;
}

SKF__INLINE void skf__get_sixteen_terms(skf__int8_term *out, const int8_t *in)
{
    vst1q_s8(out, vld1q_s8(in));
}

SKF__INLINE void skf__get_eight_f16(float *out, const uint16_t *in)
{
    const float16x8_t halves = vreinterpretq_f16_u16(vld1q_u16(in));
    skf__put(out, vcvt_f32_f16(vget_low_f16(halves)));
    skf__put(out + 4, vcvt_high_f32_f16(halves));
}

SKF__INLINE void skf__put_eight_f16(uint16_t *out, const float *in)
{
    vst1q_u16(out, vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32(skf__get(in)), skf__get(in + 4))));
}

SKF__INLINE uint8_t skf__eight_positive(const float *values)
{
    const uint32x4_t bits = {1, 2, 4, 8};
    return (uint8_t)vaddvq_u32((bits & ~vclezq_f32(skf__get(values))) |
                               (bits << 4 & ~vclezq_f32(skf__get(values + 4))));
}

SKF__INLINE void skf__transpose_four(float *target, int64_t target_leading, const float *source, int64_t leading)
{
    const skf__floats rows[] = {skf__get(source), skf__get(source + leading), skf__get(source + 2 * leading),
                                skf__get(source + 3 * leading)};
    const float32x4_t low_02 = vzip1q_f32(rows[0], rows[2]), high_02 = vzip2q_f32(rows[0], rows[2]);
    const float32x4_t low_13 = vzip1q_f32(rows[1], rows[3]), high_13 = vzip2q_f32(rows[1], rows[3]);
    skf__put(target, vzip1q_f32(low_02, low_13));
    skf__put(target + target_leading, vzip2q_f32(low_02, low_13));
    skf__put(target + 2 * target_leading, vzip1q_f32(high_02, high_13));
    skf__put(target + 3 * target_leading, vzip2q_f32(high_02, high_13));
}

SKF__INLINE void skf__transpose_eight(float *target, int64_t target_leading, const float *source, int64_t leading)
{
    SKF__UNROLL
    for (int32_t quarter = 0; quarter < 4; quarter++) {
        const int32_t i = quarter % 2 * 4, j = quarter / 2 * 4;
        skf__transpose_four(target + j * target_leading + i, target_leading, source + i * leading + j, leading);
    }
}

#endif
