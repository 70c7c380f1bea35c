/* Names, promotion and scalar conversions of element types. */
#include "core/dtype.h"

#include "core/error.h"

#include <math.h>

float skf__from_f16(uint16_t bits)
{
    const uint32_t sign = (uint32_t)(bits & 0x8000U) << 16, magnitude = bits & 0x7fffU;
    if (magnitude >= 0x7c00U)
        return skf__bits_float(sign | 0x7f800000U | (magnitude & 0x3ffU) << 13);
    if (magnitude < 0x400U)
        return skf__bits_float(sign | skf__float_bits((float)magnitude * 0x1p-24F));
    return skf__bits_float(sign | ((magnitude << 13) + (112U << 23)));
}

uint16_t skf__to_f16(float value)
{
    const uint32_t bits = skf__float_bits(value), sign = (bits >> 16) & 0x8000U, magnitude = bits & 0x7fffffffU;
    if (magnitude > 0x7f800000U)
        return (uint16_t)(sign | 0x7e00U);
    if (magnitude >= skf__float_bits(65520.0F))
        return (uint16_t)(sign | 0x7c00U);
    /* The last bit of 0.5 is worth 2^-24, so the addition rounds to a subnormal's precision. */
    if (magnitude < skf__float_bits(0x1p-14F))
        return (uint16_t)(sign | (skf__float_bits(skf__bits_float(magnitude) + 0.5F) - skf__float_bits(0.5F)));
    return (uint16_t)(sign | (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13);
}

double skf__load_double(const void *data, skf_dtype dtype, int64_t index)
{
    switch (dtype) {
    case SKF_F64:
        return ((const double *)data)[index];
    case SKF_F16:
        return skf__from_f16(((const uint16_t *)data)[index]);
    case SKF_BF16:
        return skf__from_bf16(((const uint16_t *)data)[index]);
    case SKF_I64:
        return (double)((const int64_t *)data)[index];
    case SKF_I32:
        return ((const int32_t *)data)[index];
    case SKF_I8:
        return ((const int8_t *)data)[index];
    case SKF_U8:
        return ((const uint8_t *)data)[index];
    case SKF_BOOL:
        return ((const uint8_t *)data)[index] != 0;
    default:
        return ((const float *)data)[index];
    }
}

void skf__store_double(void *data, skf_dtype dtype, int64_t index, double value)
{
    switch (dtype) {
    case SKF_F64:
        ((double *)data)[index] = value;
        break;
    case SKF_F16:
        ((uint16_t *)data)[index] = skf__to_f16((float)value);
        break;
    case SKF_BF16:
        ((uint16_t *)data)[index] = skf__to_bf16((float)value);
        break;
    case SKF_I64:
        ((int64_t *)data)[index] = skf__to_integer(value);
        break;
    case SKF_I32:
        ((int32_t *)data)[index] = (int32_t)skf__to_integer(value);
        break;
    case SKF_I8:
    case SKF_U8:
        ((uint8_t *)data)[index] = (uint8_t)skf__to_integer(value);
        break;
    case SKF_BOOL:
        ((uint8_t *)data)[index] = value != 0;
        break;
    default:
        ((float *)data)[index] = (float)value;
    }
}

const char *skf__dtype_name(skf_dtype dtype)
{
    static const char *const names[] = {"default", "f32", "f64", "f16", "bf16", "i64", "i32", "i8", "u8", "bool"};
    return (size_t)dtype < SKF__COUNT(names) ? names[dtype] : "unknown";
}

bool skf__check_dtype(skf_dtype dtype, const char *who)
{
    return (uint32_t)dtype <= SKF_BOOL || skf__fail(SKF_EINVAL, who, "%d is not a dtype", (int)dtype);
}

skf_dtype skf__promote(skf_dtype a, skf_dtype b)
{
    static const int8_t height[] = {
        [SKF_BOOL] = 1, [SKF_U8] = 2,   [SKF_I8] = 2,  [SKF_I32] = 3, [SKF_I64] = 4,
        [SKF_F16] = 5,  [SKF_BF16] = 5, [SKF_F32] = 6, [SKF_F64] = 7,
    };
    if (a != b && height[a] == height[b])
        return skf__is_float(a) ? SKF_F32 : SKF_I32; /* there is no i16 for i8 with u8 */
    return height[a] > height[b] ? a : b;
}

skf_dtype skf__promote_scalar(skf_dtype dtype, bool is_integer)
{
    if (skf__is_float(dtype))
        return dtype;
    if (dtype == SKF_DEFAULT_DTYPE || !is_integer)
        return SKF_F32;
    return dtype == SKF_BOOL ? SKF_I64 : dtype;
}

double skf__rounded(skf_dtype dtype, double value)
{
    max_align_t element;
    skf__store_double(&element, dtype, 0, value);
    return skf__load_double(&element, dtype, 0);
}

bool skf__holds(skf_dtype dtype, double value)
{
    if (skf__is_float(dtype)) /* 65504 is f16's largest */
        return fabs(value) <= 65504 || !isfinite(value) || isfinite(skf__rounded(dtype, value));
    return dtype == SKF_BOOL || skf__rounded(dtype, value) == trunc(value);
}

bool skf__check_holds(skf_dtype dtype, double value, const char *who)
{
    return skf__holds(dtype, value) ||
           skf__fail(SKF_EDTYPE, who, "%.17g does not fit in %s", value, skf__dtype_name(dtype));
}
