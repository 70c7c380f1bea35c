/* Loads and stores runs of elements of any dtype. */
#include "device/cpu/arch/vectors.h"

#define COPY_RUN(To, From, to_stride, from_stride, expression)  \
    for (int64_t i = 0; i < count; i++) {                       \
        const From x = ((const From *)from)[i * (from_stride)]; \
        ((To *)to)[i * (to_stride)] = (To)(expression);         \
    }

/* The dense case is written out so that it vectorizes. */
#define LOAD(From, expression)                   \
    if (stride == 1)                             \
        COPY_RUN(T, From, 1, 1, expression)      \
    else                                         \
        COPY_RUN(T, From, 1, stride, expression) \
    break
#define STORE(To, expression)                  \
    if (stride == 1)                           \
        COPY_RUN(To, T, 1, 1, expression)      \
    else                                       \
        COPY_RUN(To, T, stride, 1, expression) \
    break

/* clang-format off */
#define DEFINE_CONVERSIONS(suffix, Type, FROM_FLOAT, TO_INTEGER) \
    static void load_##suffix(void *restrict to, const void *restrict from, skf_dtype dtype, int64_t stride, \
                              int64_t count) \
    { \
        typedef Type T; \
        switch (dtype) { \
        case SKF_F64: LOAD(double, FROM_FLOAT(x)); \
        case SKF_F16: LOAD(uint16_t, FROM_FLOAT(skf__from_f16(x))); \
        case SKF_BF16: LOAD(uint16_t, FROM_FLOAT(skf__from_bf16(x))); \
        case SKF_I64: LOAD(int64_t, x); \
        case SKF_I32: LOAD(int32_t, x); \
        case SKF_I8: LOAD(int8_t, x); \
        case SKF_U8: LOAD(uint8_t, x); \
        case SKF_BOOL: LOAD(uint8_t, x != 0); \
        default: LOAD(float, FROM_FLOAT(x)); \
        } \
    } \
    static void store_##suffix(void *restrict to, const void *restrict from, skf_dtype dtype, int64_t stride, \
                               int64_t count) \
    { \
        typedef Type T; \
        switch (dtype) { \
        case SKF_F64: STORE(double, x); \
        case SKF_F16: STORE(uint16_t, skf__to_f16((float)x)); \
        case SKF_BF16: STORE(uint16_t, skf__to_bf16((float)x)); \
        case SKF_I64: STORE(int64_t, TO_INTEGER(x)); \
        case SKF_I32: STORE(int32_t, TO_INTEGER(x)); \
        case SKF_I8: \
        case SKF_U8: STORE(uint8_t, TO_INTEGER(x)); \
        case SKF_BOOL: STORE(uint8_t, x != 0); \
        default: STORE(float, x); \
        } \
    }
/* clang-format on */

#define SAME(x) (x)
DEFINE_CONVERSIONS(f32, float, SAME, skf__to_integer)
DEFINE_CONVERSIONS(f64, double, SAME, skf__to_integer)
DEFINE_CONVERSIONS(i64, int64_t, skf__to_integer, SAME)

const void *SKF__SIMD(load)(void *scratch, skf_dtype compute, const void *data, skf_dtype dtype, int64_t stride,
                            int64_t count)
{
    if (dtype == compute && stride == 1)
        return data;
    int64_t done = 0;
    if (dtype == SKF_F16 && compute == SKF_F32 && stride == 1)
        for (; done + 8 <= count; done += 8)
            skf__get_eight_f16((float *)scratch + done, (const uint16_t *)data + done);
    (compute == SKF_F32   ? load_f32
     : compute == SKF_F64 ? load_f64
                          : load_i64)(skf__element(scratch, compute, done), skf__element(data, dtype, done), dtype,
                                      stride, count - done);
    return scratch;
}

void SKF__SIMD(store)(void *data, skf_dtype dtype, int64_t stride, const void *values, skf_dtype compute, int64_t count)
{
    if (values == data)
        return;
    int64_t done = 0;
    if (dtype == SKF_F16 && compute == SKF_F32 && stride == 1)
        for (; done + 8 <= count; done += 8)
            skf__put_eight_f16((uint16_t *)data + done, (const float *)values + done);
    (compute == SKF_F32   ? store_f32
     : compute == SKF_F64 ? store_f64
                          : store_i64)(skf__element(data, dtype, done), skf__element(values, compute, done), dtype,
                                       stride, count - done);
}
