/* Includes the file that SKF__TEMPLATE names once for f32 and f64, and for i64 if SKF__TEMPLATE_INTEGERS is defined.
 *
 * In a template, T is the compute type, COMPUTE its dtype, and IS_F32 whether that is f32. WIDE and WIDE_DTYPE are
 * those of long sums, Index is the integer as wide as a floating-point T, and TYPED(name) is this copy's name for a
 * function. PLUS and TIMES wrap for integers. */
#include "device/cpu/arch/simd.h"
#include "device/cpu/arch/vector_math.h"

#define WIDE double
#define WIDE_DTYPE SKF_F64
#define LOWEST (-INFINITY)
#define HIGHEST INFINITY
#define PLUS(a, b) ((a) + (b))
#define TIMES(a, b) ((a) * (b))

#define T float
#define Index int32_t
#define COMPUTE SKF_F32
#define IS_F32 true
#define TYPED(name) name##_f32
#define EXP skf__expf
#define LOG logf
#include SKF__TEMPLATE
#undef T
#undef Index
#undef COMPUTE
#undef IS_F32
#undef TYPED
#undef EXP
#undef LOG

#define T double
#define Index int64_t
#define COMPUTE SKF_F64
#define IS_F32 false
#define TYPED(name) name##_f64
#define EXP exp
#define LOG log
#include SKF__TEMPLATE
#undef T
#undef Index
#undef COMPUTE
#undef IS_F32
#undef TYPED
#undef EXP
#undef LOG

#undef WIDE
#undef WIDE_DTYPE
#undef LOWEST
#undef HIGHEST
#undef PLUS
#undef TIMES

/* PICK(name, dtype) is the copy of a function that computes on this dtype. */
#ifdef SKF__TEMPLATE_INTEGERS
#define WIDE int64_t
#define WIDE_DTYPE SKF_I64
#define LOWEST INT64_MIN
#define HIGHEST INT64_MAX
#define PLUS(a, b) ((int64_t)((uint64_t)(a) + (uint64_t)(b)))
#define TIMES(a, b) ((int64_t)((uint64_t)(a) * (uint64_t)(b)))
#define T int64_t
#define COMPUTE SKF_I64
#define IS_F32 false
#define TYPED(name) name##_i64
#include SKF__TEMPLATE
#define PICK(name, dtype) ((dtype) == SKF_F64 ? name##_f64 : skf__is_float(dtype) ? name##_f32 : name##_i64)
#else
#define PICK(name, dtype) ((dtype) == SKF_F64 ? name##_f64 : name##_f32)
#endif
