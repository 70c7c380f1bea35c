/* Reading a weight in any of its formats as registers of floats, and the product for a few rows. */
#ifndef SKF_DEVICE_CPU_PRODUCT_WEIGHT_H
#define SKF_DEVICE_CPU_PRODUCT_WEIGHT_H

#include "device/cpu/arch/vectors.h"
#include "device/kernels/lines.h"
#include "device/kernels/weight.h"

enum { SKF__GROUP_VECTORS = SKF__WEIGHT_GROUP / SKF__LANES };

/* Runs `call`, in which `format` is the dtype as a constant. */
#define SKF__FOR_FORMAT(dtype, call)                    \
    switch (dtype) {                                    \
        SKF__FORMAT_CASE(case SKF_BF16, SKF_BF16, call) \
        SKF__FORMAT_CASE(case SKF_F16, SKF_F16, call)   \
        SKF__FORMAT_CASE(case SKF_I8, SKF_I8, call)     \
        SKF__FORMAT_CASE(case SKF_U8, SKF_U8, call)     \
        SKF__FORMAT_CASE(default, SKF_F32, call)        \
    }
#define SKF__FORMAT_CASE(label, dtype, call) \
    label : {                                \
        const skf_dtype format = dtype;      \
        call;                                \
        break;                               \
    }

SKF__INLINE bool skf__has_scales(skf_dtype format)
{
    return format == SKF_I8 || format == SKF_U8;
}

/* The bytes of that many values, which for SKF_U8 are an even number. */
SKF__INLINE int64_t skf__weight_bytes(skf_dtype format, int64_t values)
{
    return format == SKF_U8 ? values >> 1 : values * (format == SKF_F32 ? 4 : format == SKF_I8 ? 1 : 2);
}

/* The scale of the group that starts with value `index` of the matrix. */
SKF__INLINE float skf__group_scale(skf_dtype format, const uint16_t *scales, int64_t index)
{
    return skf__has_scales(format) ? skf__from_bf16(scales[(uint64_t)index / SKF__WEIGHT_GROUP]) : 1;
}

/* Register `vector` of the group that starts there. */
SKF__INLINE skf__floats skf__get_weights(skf_dtype format, const void *group, int32_t vector, float scale)
{
    static const _Alignas(64) float levels[] = {SKF__NF4_LEVELS};
    const int32_t at = vector * SKF__LANES, half = SKF__WEIGHT_GROUP / 2;
    if (format == SKF_F32)
        return skf__get((const float *)group + at);
    if (format == SKF_BF16)
        return skf__get_bf16((const uint16_t *)group + at);
    if (format == SKF_F16)
        return skf__get_f16((const uint16_t *)group + at);
    if (format == SKF_I8)
        return __builtin_convertvector(skf__get_bytes((const int8_t *)group + at), skf__floats) * scale;
    const skf__integers codes = skf__get_bytes((const int8_t *)group + at % half);
    return skf__look_up(levels, scale, at < half ? codes : codes >> 4);
}

/* Value `index` of a matrix that has no scales. */
SKF__INLINE float skf__get_weight(skf_dtype format, const void *data, int64_t index)
{
    if (format == SKF_F32)
        return ((const float *)data)[index];
    const uint16_t bits = ((const uint16_t *)data)[index];
    return format == SKF_BF16 ? skf__from_bf16(bits) : skf__from_f16(bits);
}

enum { SKF__LONGEST_FEW_ROWS = 2 * SKF__LONGEST_RUNNING_SUM * SKF__LANES }; /* each lane has a running sum */
/* Whether a forward product is one for skf__few_rows(), which reads each weight once and packs nothing. */
static inline bool skf__has_few_rows(int64_t count, int64_t length)
{
    enum { MOST_ROWS = SKF__LANES == 16 ? 24 : 16 };
    return count <= MOST_ROWS && length >= SKF__WEIGHT_GROUP && length <= SKF__LONGEST_FEW_ROWS;
}
void SKF__SIMD(few_rows)(const skf__weight_product_args *args);
/* The same for an f32 weight alone, so that a static program need not hold the code of the other formats. */
void SKF__SIMD(few_f32_rows)(const skf__weight_product_args *args);

#endif
