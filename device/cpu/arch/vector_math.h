/* f32 maths that the compiler can vectorize.
 * exp, tanh and erfc, which activations and softmax live on, are inline so that they fuse into their loops. The rest
 * are within 4 ulp: glibc's libmvec on x86-64, and neon_math.h on Arm. SLEEF has libmvec's symbols, and crashes at load
 * in a program that also links -lm. */
#ifndef SKF_DEVICE_CPU_ARCH_VECTOR_MATH_H
#define SKF_DEVICE_CPU_ARCH_VECTOR_MATH_H

#include "core/dtype.h"
#include "device/cpu/arch/isa.h"

#include <math.h>

#if defined(__x86_64__) && !defined(__clang__) && __GLIBC_MINOR__ >= 35 && !defined(SKF__WITHOUT_mvec)
#define SKF__VECTOR_ABI __attribute__((simd("notinbranch")))
SKF__VECTOR_ABI float logf(float), log1pf(float), log2f(float), log10f(float), expm1f(float), erff(float);
SKF__VECTOR_ABI float sinf(float), cosf(float), tanf(float), powf(float, float);
#endif

/* The f32 formulas that this instruction set has written out for whole registers. */
#ifdef SKF__HAS_NEON
#include "device/cpu/arch/neon_math.h"
#else
#define SKF__REGISTER_FORMULAS(X)
#endif

/* Within 2 ulp. exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, and exp(r) by its Taylor series. */
SKF__SHARED float skf__expf(float x)
{
    /* Adding 1.5 * 2^23 rounds to an integer, left in the low bits. 254 is the bias of two exponents. */
    const float shifter = 12582912.0F + 254;
    const bool underflows = x < -104.0F;
    x = underflows ? 0.0F : x; /* going through subnormals to get zero would be slow */
    x = x > 89.0F ? 89.0F : x;
    const float shifted = x * 1.44269504F + shifter, n = shifted - shifter;
    const float r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
    const float tail =
        1.0F / 2 + r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)))));
    /* 2^n in two factors, so that both ends of the range are reached. */
    const uint32_t both = skf__float_bits(shifted), half = both >> 1 << 23;
    const float y = (1.0F + (r + r * r * tail)) * skf__bits_float(half) * skf__bits_float((both << 23) - half);
    return underflows ? 0.0F : y;
}

/* Within 4 ulp: the Taylor series near zero, where 1 - 2 / (exp(2x) + 1) cancels. */
SKF__SHARED float skf__tanhf(float x)
{
    const float s = x * x, magnitude = fabsf(x);
    const float series =
        -1.0F / 3 +
        s * (2.0F / 15 + s * (-17.0F / 315 + s * (62.0F / 2835 + s * (-1382.0F / 155925 + s * (21844.0F / 6081075)))));
    const float far = 1.0F - 2.0F / (skf__expf(2.0F * magnitude) + 1.0F);
    return magnitude < 0.4F ? x + x * s * series : copysignf(far, x);
}

/* erfc(z) = exp(-z^2) t P(t) for z >= 0, with t = 1 / (1 + 0.4 z). P is a minimax fit, within 3e-7 of its value up to
 * where the result underflows. */
SKF__SHARED float skf__erfcf(float x)
{
    const float t = 1.0F / (1.0F + 0.4F * fabsf(x));
    const float high =
        0.0826792717F + t * (0.0837672204F + t * (0.0876272172F + t * (-0.142067194F + t * 0.0416098572F)));
    const float fit = 0.225636929F + t * (0.22639741F + t * (0.202211216F + t * (0.192138135F + t * high)));
    const float tail = skf__expf(-(x * x)) * (t * fit);
    return x < 0 ? 2.0F - tail : tail;
}

#endif
