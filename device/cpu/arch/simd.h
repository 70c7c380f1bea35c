/* The ground for files named *.simd.c, which are compiled once for each instruction set. */
#ifndef SKF_DEVICE_CPU_ARCH_SIMD_H
#define SKF_DEVICE_CPU_ARCH_SIMD_H

#include "core/shape.h"
#include "device/cpu/runtime/cpu.h"

/* SKF__SIMD(name) is this instruction set's copy of an external function; SKF__LANES floats fill each of
 * SKF__REGISTERS; vectors.h includes SKF__OPERATIONS. */
#if defined(SKF__FOR_avx512)
#define SKF__SIMD(name) skf__##name##_avx512
#define SKF__OPERATIONS "device/cpu/arch/avx512.h"
enum { SKF__LANES = 16, SKF__REGISTERS = 32 };
#elif defined(SKF__FOR_avx2)
#define SKF__SIMD(name) skf__##name##_avx2
#define SKF__OPERATIONS "device/cpu/arch/avx2.h"
enum { SKF__LANES = 8, SKF__REGISTERS = 16 };
#elif defined(SKF__HAS_NEON)
#define SKF__SIMD(name) skf__##name##_neon
#define SKF__OPERATIONS "device/cpu/arch/neon.h"
enum { SKF__LANES = 4, SKF__REGISTERS = 32 };
#else
#define SKF__SIMD(name) skf__##name##_baseline
#define SKF__OPERATIONS "device/cpu/arch/baseline.h"
enum { SKF__LANES = 4, SKF__REGISTERS = 16 };
#endif

/* Kernel NAME of the backend is the function SKF__SIMD(NAME). */
#define SKF__DECLARE_KERNEL(name) bool SKF__SIMD(name)(skf__device *, const skf__##name##_args *);
SKF__KERNELS(SKF__DECLARE_KERNEL)
SKF__DECLARE_KERNEL(program)
#undef SKF__DECLARE_KERNEL

/* One register of floats, at any alignment. */
typedef float skf__floats __attribute__((vector_size(SKF__LANES * 4), aligned(4), may_alias));

/* Kernels take every dtype by working on runs of elements that fit in the first-level cache, in a compute type. */
enum { SKF__RUN_LENGTH = 1024 };

/* Reads `count` elements, `stride` apart, as `compute` (SKF_F32, SKF_F64 or SKF_I64). Returns `data` itself if they
 * already lie that way, and otherwise `scratch`, filled. */
const void *SKF__SIMD(load)(void *scratch, skf_dtype compute, const void *data, skf_dtype dtype, int64_t stride,
                            int64_t count);
/* Writes `count` values of type `compute`. Does nothing if `values` is `data`. */
void SKF__SIMD(store)(void *data, skf_dtype dtype, int64_t stride, const void *values, skf_dtype compute,
                      int64_t count);

/* Where to compute a run that will be stored: in place if no conversion is due. */
static inline void *skf__staging(void *scratch, skf_dtype compute, void *data, skf_dtype dtype, int64_t stride)
{
    return dtype == compute && stride == 1 ? data : scratch;
}

/* The address of element `index`. */
static inline void *skf__element(const void *data, skf_dtype dtype, int64_t index)
{
    return (char *)data + index * (int64_t)skf__dtype_size(dtype);
}

/* Runs a skf__formula over dense runs of type `compute`. `out` may be one of the inputs; unused inputs are ignored. */
void SKF__SIMD(formula)(int32_t formula, skf_dtype compute, void *out, const void *a, const void *b, const void *c,
                        double p, double q, int64_t count);

#endif
