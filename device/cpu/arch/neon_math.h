/* f32 maths on whole NEON registers, each within 4 ulp, for the functions that x86-64 takes from libmvec. */
#ifndef SKF_DEVICE_CPU_ARCH_NEON_MATH_H
#define SKF_DEVICE_CPU_ARCH_NEON_MATH_H

#include "device/cpu/arch/vectors.h"

#include <float.h>
#include <math.h>

/* Rows as in device/kernels/formulas.h, in which a and b are registers. */
#define SKF__REGISTER_FORMULAS(X)                                                       \
    X(ELU, 1, vbslq_f32(vcgezq_f32(a), a, p *skf__expm1(vminq_f32(a, vdupq_n_f32(0))))) \
    X(POW, 2, skf__pow(a, b))                                                           \
    X(EXPM1, 1, skf__expm1(a))                                                          \
    X(LOG, 1, skf__log(a))                                                              \
    X(LOG1P, 1, skf__log1p(a))                                                          \
    X(LOG2, 1, skf__log2(a))                                                            \
    X(LOG10, 1, skf__log10(a))                                                          \
    X(SIN, 1, skf__sin(a))                                                              \
    X(COS, 1, skf__cos(a))                                                              \
    X(TAN, 1, skf__tan(a))                                                              \
    X(ERF, 1, skf__erf(a))

/* sum + a * b, rounded once whatever the compiler's options. */
SKF__INLINE float32x4_t skf__fused(float32x4_t sum, float32x4_t a, float b)
{
    return vfmaq_f32(sum, a, vdupq_n_f32(b));
}

/* The coefficients start with the constant one. */
#define SKF__POLYNOMIAL(x, ...) \
    skf__horner(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))
SKF__INLINE float32x4_t skf__horner(float32x4_t x, const float *coefficients, int32_t count)
{
    float32x4_t sum = vdupq_n_f32(coefficients[count - 1]);
    SKF__UNROLL
    for (int32_t i = count - 2; i >= 0; i--)
        sum = vfmaq_f32(vdupq_n_f32(coefficients[i]), sum, x);
    return sum;
}

SKF__INLINE float32x4_t skf__with_sign_of(float32x4_t magnitude, float32x4_t x)
{
    return vbslq_f32(vdupq_n_u32(1U << 31), x, magnitude);
}

/* The lanes that are not `ordinary` come from the C library, one by one, so no lane depends on its neighbours. */
SKF__INLINE float32x4_t skf__or_libm(float32x4_t y, uint32x4_t ordinary, float (*function)(float), float32x4_t x)
{
    if (SKF__LIKELY(vminvq_u32(ordinary)))
        return y;
    for (int32_t i = 0; i < SKF__LANES; i++)
        y[i] = ordinary[i] ? y[i] : function(x[i]);
    return y;
}

SKF__INLINE uint32x4_t skf__is_positive_normal(float32x4_t x)
{
    return (uint32x4_t)((x >= FLT_MIN) & (x <= FLT_MAX));
}

/* A positive normal number is 2^power (1 + fraction), with the last factor between sqrt(1/2) and sqrt(2). */
typedef struct {
    float32x4_t power, fraction;
} skf__binary_parts;

SKF__INLINE skf__binary_parts skf__take_apart(float32x4_t x)
{
    const int32x4_t power = (int32x4_t)((uint32x4_t)x - skf__float_bits(0.707106781F)) >> 23;
    return (skf__binary_parts){vcvtq_f32_s32(power), (float32x4_t)((uint32x4_t)x - ((uint32x4_t)power << 23)) - 1};
}

/* log(1 + f) is twice the series of atanh(s), where s = f / (2 + f). */
SKF__INLINE float32x4_t skf__log_of_fraction(float32x4_t f)
{
    const float32x4_t s = f / (2 + f), t = s * s;
    return vfmsq_f32(f, s, vfmsq_f32(f, t, SKF__POLYNOMIAL(t, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9)));
}

/* log(x) + small, for a positive normal x. */
SKF__INLINE float32x4_t skf__log_plus(float32x4_t x, float32x4_t small)
{
    const skf__binary_parts parts = skf__take_apart(x);
    const float32x4_t low = skf__log_of_fraction(parts.fraction) + skf__fused(small, parts.power, -1.90465430e-9F);
    return skf__fused(low, parts.power, 0.693147182F);
}

SKF__INLINE float32x4_t skf__log(float32x4_t x)
{
    return skf__or_libm(skf__log_plus(x, vdupq_n_f32(0)), skf__is_positive_normal(x), logf, x);
}

/* What rounding takes from 1 + x comes back, times the slope. */
SKF__INLINE float32x4_t skf__log1p(float32x4_t x)
{
    const float32x4_t sum = 1 + x, y = skf__log_plus(sum, (x - (sum - 1)) / sum);
    return skf__or_libm(skf__with_sign_of(y, x), skf__is_positive_normal(sum), log1pf, x);
}

SKF__INLINE float32x4_t skf__log2(float32x4_t x)
{
    const skf__binary_parts parts = skf__take_apart(x);
    const float32x4_t y = skf__fused(parts.power, skf__log_of_fraction(parts.fraction), 1.44269504F);
    return skf__or_libm(y, skf__is_positive_normal(x), log2f, x);
}

SKF__INLINE float32x4_t skf__log10(float32x4_t x)
{
    const skf__binary_parts parts = skf__take_apart(x);
    const float32x4_t low =
        skf__fused(parts.power * -1.43209889e-8F, skf__log_of_fraction(parts.fraction), 0.434294482F);
    return skf__or_libm(skf__fused(low, parts.power, 0.301030010F), skf__is_positive_normal(x), log10f, x);
}

/* 2^n expm1(r) + (2^n - 1) with |r| <= ln(2) / 2, for x up to 88. */
SKF__INLINE float32x4_t skf__expm1_in_range(float32x4_t x)
{
    x = vmaxq_f32(x, vdupq_n_f32(-30));
    const float32x4_t n = vrndnq_f32(x * 1.44269504F);
    const float32x4_t r = skf__fused(skf__fused(x, n, -0.693147182F), n, 1.90465430e-9F);
    const float32x4_t tail =
        SKF__POLYNOMIAL(r, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040, 1.0F / 40320);
    const float32x4_t scale = (float32x4_t)(((uint32x4_t)vcvtq_s32_f32(n) + 127) << 23);
    return vfmaq_f32(scale - 1, scale, vfmaq_f32(r, r * r, tail));
}

SKF__INLINE float32x4_t skf__expm1(float32x4_t x)
{
    return skf__or_libm(skf__with_sign_of(skf__expm1_in_range(x), x), (uint32x4_t)(x <= 88), expm1f, x);
}

/* The polynomials are fits: of erf(x) / x - 1 up to 1, and of log(erfc(x)) from there to 4, where erf rounds to 1. */
SKF__INLINE float32x4_t skf__erf(float32x4_t x)
{
    const float32x4_t size = vminq_f32(vabsq_f32(x), vdupq_n_f32(4));
    const float32x4_t near = SKF__POLYNOMIAL(size * size, 0.128379166F, -0.376126267F, 0.112835947F, -0.026854212F,
                                             0.00518908742F, -0.000801686428F, 7.87587504e-5F);
    const float32x4_t far = SKF__POLYNOMIAL(size - 1, -1.84960552F, -2.63896682F, -0.843118333F, -0.0415007012F,
                                            0.00989091213F, -0.00182617734F, 0.000185577572F);
    return skf__with_sign_of(vbslq_f32((uint32x4_t)(size >= 1), skf__expm1_in_range(far), vfmaq_f32(size, size, near)),
                             x);
}

/* |x| is some quarter turns and a rest of at most an eighth. Three floats hold enough of pi for an ordinary x. */
typedef struct {
    float32x4_t sine, cosine; /* of the rest */
    uint32x4_t quarters, ordinary;
} skf__angle;

SKF__INLINE skf__angle skf__reduce_angle(float32x4_t x)
{
    const float32x4_t size = vabsq_f32(x), n = vrndnq_f32(size * 0.636619772F);
    const float32x4_t r =
        skf__fused(skf__fused(skf__fused(size, n, -0x1.921fb6p0F), n, 0x1.777a5cp-25F), n, 0x1.ee59dap-50F);
    const float32x4_t s = r * r;
    return (skf__angle){vfmaq_f32(r, r * s, SKF__POLYNOMIAL(s, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880)),
                        SKF__POLYNOMIAL(s, 1, -1.0F / 2, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800),
                        vcvtq_u32_f32(n), (uint32x4_t)(size <= 0x1p17F)};
}

/* -y in the lanes where `bits` has its top bit. */
SKF__INLINE float32x4_t skf__negate_where(float32x4_t y, uint32x4_t bits)
{
    return (float32x4_t)((uint32x4_t)y ^ (bits & 1U << 31));
}

/* The sine of that many quarter turns more. */
SKF__INLINE float32x4_t skf__turned_sine(skf__angle angle, uint32_t more)
{
    const uint32x4_t quarters = angle.quarters + more;
    return skf__negate_where(vbslq_f32(vtstq_u32(quarters, vdupq_n_u32(1)), angle.cosine, angle.sine), quarters << 30);
}

SKF__INLINE float32x4_t skf__sin(float32x4_t x)
{
    const skf__angle angle = skf__reduce_angle(x);
    return skf__or_libm(skf__negate_where(skf__turned_sine(angle, 0), (uint32x4_t)x), angle.ordinary, sinf, x);
}

SKF__INLINE float32x4_t skf__cos(float32x4_t x)
{
    const skf__angle angle = skf__reduce_angle(x);
    return skf__or_libm(skf__turned_sine(angle, 1), angle.ordinary, cosf, x);
}

SKF__INLINE float32x4_t skf__tan(float32x4_t x)
{
    const skf__angle angle = skf__reduce_angle(x);
    const float32x4_t y = skf__turned_sine(angle, 0) / skf__turned_sine(angle, 1);
    return skf__or_libm(skf__negate_where(y, (uint32x4_t)x), angle.ordinary, tanf, x);
}

/* Two lanes of a power, in f64 because the exponent multiplies the error of the logarithm. */
SKF__INLINE float32x2_t skf__pow_of_parts(float32x2_t power, float32x2_t fraction, float32x2_t exponent)
{
    const float64x2_t f = vcvt_f64_f32(fraction), s = f / (2 + f), t = s * s;
    float64x2_t series = vdupq_n_f64(1.0 / 13), y = vdupq_n_f64(1);
    SKF__UNROLL
    for (int32_t odd = 11; odd > 0; odd -= 2)
        series = series * t + 1.0 / odd;
    const float64x2_t twos = vcvt_f64_f32(exponent) * (vcvt_f64_f32(power) + s * series * (2 / M_LN2));
    const float64x2_t bounded = vminq_f64(vmaxq_f64(twos, vdupq_n_f64(-200)), vdupq_n_f64(200));
    const float64x2_t n = vrndnq_f64(bounded), r = (bounded - n) * M_LN2;
    double ratio = 1; /* of a coefficient of the Taylor series to its last, 1 / 9! */
    SKF__UNROLL
    for (int32_t order = 9; order > 0; order--)
        y = y * r + (ratio *= order);
    return vcvt_f32_f64((float64x2_t)((uint64x2_t)(y * (1 / ratio)) + ((uint64x2_t)vcvtq_s64_f64(n) << 52)));
}

SKF__INLINE float32x4_t skf__pow(float32x4_t base, float32x4_t exponent)
{
    const skf__binary_parts parts = skf__take_apart(vabsq_f32(base));
    float32x4_t y = vcombine_f32(
        skf__pow_of_parts(vget_low_f32(parts.power), vget_low_f32(parts.fraction), vget_low_f32(exponent)),
        skf__pow_of_parts(vget_high_f32(parts.power), vget_high_f32(parts.fraction), vget_high_f32(exponent)));
    y = skf__negate_where(y, (uint32x4_t)base & (uint32x4_t)vcvtq_s32_f32(exponent) << 31);
    const int32x4_t is_real = (base > 0) | (vrndnq_f32(exponent) == exponent);
    const uint32x4_t ordinary =
        skf__is_positive_normal(vabsq_f32(base)) & (uint32x4_t)(is_real & (vabsq_f32(exponent) < 0x1p31F));
    if (SKF__LIKELY(vminvq_u32(ordinary)))
        return y;
    for (int32_t i = 0; i < SKF__LANES; i++)
        y[i] = ordinary[i] ? y[i] : powf(base[i], exponent[i]);
    return y;
}

#endif
