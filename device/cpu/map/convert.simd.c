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

/* A floating-point number on its way to an integer goes through skf__to_integer(), and anything else through a cast. */
#define LOAD_CASE(dtype, name, Stored, kind, digits, largest, coding, ...)     \
    case dtype:                                                                \
        LOAD(Stored, IS_WHOLE &&SKF__KIND_##kind == SKF__KIND_FLOAT            \
                         ? (T)skf__to_integer((double)SKF__DECODE_##coding(x)) \
                         : (T)SKF__DECODE_##coding(x));
#define STORE_CASE(dtype, name, Stored, kind, digits, largest, coding, ...)                                  \
    case dtype:                                                                                              \
        STORE(Stored, !IS_WHOLE && SKF__KIND_##kind == SKF__KIND_SIGNED ? (Stored)skf__to_integer((double)x) \
                                                                        : (Stored)SKF__ENCODE_##coding(x));

#define DEFINE_CONVERSION(name, CASE, Type, is_whole)                                                              \
    static void name(void *restrict to, const void *restrict from, skf_dtype dtype, int64_t stride, int64_t count) \
    {                                                                                                              \
        typedef Type T;                                                                                            \
        const bool IS_WHOLE = is_whole;                                                                            \
        switch (dtype) {                                                                                           \
            SKF__DTYPES(CASE)                                                                                      \
        default:                                                                                                   \
            break;                                                                                                 \
        }                                                                                                          \
    }
DEFINE_CONVERSION(load_f32, LOAD_CASE, float, false)
DEFINE_CONVERSION(load_f64, LOAD_CASE, double, false)
DEFINE_CONVERSION(load_i64, LOAD_CASE, int64_t, true)
DEFINE_CONVERSION(store_f32, STORE_CASE, float, false)
DEFINE_CONVERSION(store_f64, STORE_CASE, double, false)
DEFINE_CONVERSION(store_i64, STORE_CASE, int64_t, true)

/* One half of interleaved pairs, as in a rotary embedding. The constant stride vectorizes. */
static void load_every_other(float *restrict to, const float *restrict from, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] = from[2 * i];
}

const void *SKF__SIMD(load)(void *scratch, skf_dtype compute, const void *data, skf_dtype dtype, int64_t stride,
                            int64_t count)
{
    if (dtype == compute && stride == 1)
        return data;
    if (dtype == SKF_F32 && compute == SKF_F32 && stride == 2) {
        load_every_other(scratch, data, count);
        return scratch;
    }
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
