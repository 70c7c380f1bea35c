/* Expands the bitwise formulas for the integers that are narrower than the compute type, and the logic of bools. */
#include "device/cpu/map/bitwise.h"

#include "device/kernels/formulas.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): Type is one */
#define LOOP(function, Type, inputs, expression)                                       \
    static void function(void *out, const void *as, const void *bs, int64_t count)     \
    {                                                                                  \
        typedef Type T;                                                                \
        _Pragma("omp simd")                                                            \
        for (int64_t i = 0; i < count; i++) {                                          \
            const T a = ((const T *)as)[i], b = (inputs) > 1 ? ((const T *)bs)[i] : 0; \
            (void)b;                                                                   \
            ((T *)out)[i] = (T)(expression);                                           \
        }                                                                              \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
#define INTEGER_LOOPS(name, inputs, expression)   \
    LOOP(i32_##name, int32_t, inputs, expression) \
    LOOP(i8_##name, int8_t, inputs, expression)   \
    LOOP(u8_##name, uint8_t, inputs, expression)
#define BOOL_LOOP(name, inputs, expression) LOOP(bool_##name, uint8_t, inputs, expression)
SKF__BITWISE_FORMULAS(INTEGER_LOOPS)
SKF__LOGICAL_FORMULAS(BOOL_LOOP)

skf__bitwise_loop *SKF__SIMD(bitwise_loop)(int32_t formula, skf_dtype dtype)
{
#define INTEGER_CASE(name, inputs, expression) \
    case SKF__FORMULA_##name:                  \
        return dtype == SKF_I32 ? i32_##name : dtype == SKF_I8 ? i8_##name : dtype == SKF_U8 ? u8_##name : NULL;
#define BOOL_CASE(name, inputs, expression) \
    case SKF__FORMULA_##name:               \
        return dtype == SKF_BOOL ? bool_##name : NULL;
    switch (formula) {
        SKF__BITWISE_FORMULAS(INTEGER_CASE)
        SKF__LOGICAL_FORMULAS(BOOL_CASE)
    default:
        return NULL;
    }
}
