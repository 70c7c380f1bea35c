/* The formulas that work on bits, run in the operands' own width. */
#ifndef SKF_DEVICE_CPU_MAP_BITWISE_H
#define SKF_DEVICE_CPU_MAP_BITWISE_H

#include "device/cpu/arch/simd.h"

/* Over dense runs of one dtype. `out` may be one of the inputs, and a unary formula ignores `b`. */
typedef void skf__bitwise_loop(void *out, const void *a, const void *b, int64_t count);
/* NULL if there is none for this formula and dtype. */
skf__bitwise_loop *SKF__SIMD(bitwise_loop)(int32_t formula, skf_dtype dtype);

#endif
