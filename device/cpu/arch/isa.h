/* The instruction sets that files named *.simd.c are compiled for, and the choice among their copies. */
#ifndef SKF_DEVICE_CPU_ARCH_ISA_H
#define SKF_DEVICE_CPU_ARCH_ISA_H

#include <stdbool.h>

/* AVX2 includes FMA and F16C; AVX-512 is F, BW, DQ and VL. DOTPROD is NEON with the dot products of bytes. */
typedef enum { SKF__ISA_BASELINE, SKF__ISA_AVX2, SKF__ISA_AVX512, SKF__ISA_NEON, SKF__ISA_DOTPROD } skf__isa;
/* The best that the processor has, capped by SKIFF_ISA. */
skf__isa skf__cpu_isa(void);
/* Whether that set, on this processor, multiplies bf16. */
bool skf__cpu_has_bf16(void);

/* Every 64-bit Arm processor has NEON, so there it is what the build compiles in the place of the baseline. */
#if defined(__aarch64__) && defined(__ARM_NEON)
#define SKF__HAS_NEON
#endif

/* The copies of SKF__SIMD(name), each after `prefix`. mk/library.mk compiles as many. */
#if defined(__x86_64__)
#if defined(SKF__WITHOUT_avx2)
#define SKF__EACH_COPY(prefix, name) prefix skf__##name##_baseline
#define SKF__LAST_ISA SKF__ISA_BASELINE
#elif defined(SKF__WITHOUT_avx512)
#define SKF__EACH_COPY(prefix, name) prefix skf__##name##_baseline, prefix skf__##name##_avx2
#define SKF__LAST_ISA SKF__ISA_AVX2
#else
#define SKF__EACH_COPY(prefix, name) \
    prefix skf__##name##_baseline, prefix skf__##name##_avx2, prefix skf__##name##_avx512
#define SKF__LAST_ISA SKF__ISA_AVX512
#endif
#define SKF__BEST(name) ((__typeof__(skf__##name##_baseline) *[]){SKF__EACH_COPY(&, name)}[skf__cpu_isa()])
enum { SKF__IS_X86 = true };
#else
#ifdef SKF__HAS_NEON
#define SKF__EACH_COPY(prefix, name) prefix skf__##name##_neon
#else
#define SKF__EACH_COPY(prefix, name) prefix skf__##name##_baseline
#endif
#define SKF__BEST(name) (SKF__EACH_COPY(&, name))
enum { SKF__IS_X86 = false };
#endif

/* `extern Type SKF__COPIES(name);` declares them, and SKF__BEST(name) is the address of the one to use. */
#define SKF__COPIES(name) SKF__EACH_COPY(, name)

#endif
