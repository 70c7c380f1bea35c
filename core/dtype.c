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

#define FACTS(dtype, name, Stored, kind, digits, ...) [dtype] = {name, SKF__KIND_##kind, digits, (Stored)-1 < 1},
static const struct {
    const char *name;
    int8_t kind, digits;
    bool is_signed; /* of an integer */
} facts[] = {{.name = "default"}, SKF__DTYPES(FACTS)};
_Static_assert(SKF__COUNT(facts) == SKF__DTYPE_END && SKF__DTYPE_END <= 16, "skf__dtype_size() has 2 bits for each");

double skf__load_double(const void *data, skf_dtype dtype, int64_t index)
{
#define LOAD(row, name, Stored, kind, digits, largest, coding, ...) \
    if (dtype == (row))                                             \
        return (double)SKF__DECODE_##coding(((const Stored *)data)[index]);
    SKF__DTYPES(LOAD)
    return NAN;
}

void skf__store_double(void *data, skf_dtype dtype, int64_t index, double value)
{
#define STORE(row, name, Stored, kind, digits, largest, coding, ...)                                    \
    if (dtype == (row))                                                                                 \
        ((Stored *)data)[index] = SKF__KIND_##kind == SKF__KIND_SIGNED ? (Stored)skf__to_integer(value) \
                                                                       : (Stored)SKF__ENCODE_##coding(value);
    SKF__DTYPES(STORE)
}

const char *skf__dtype_name(skf_dtype dtype)
{
    return (size_t)dtype < SKF__DTYPE_END ? facts[dtype].name : "unknown";
}

int skf__dtype_kind(skf_dtype dtype)
{
    return facts[dtype].kind;
}

int skf__dtype_digits(skf_dtype dtype)
{
    return facts[dtype].digits;
}

void skf__whole_range(skf_dtype dtype, int64_t *lowest, int64_t *highest)
{
    *highest = (int64_t)((UINT64_C(1) << facts[dtype].digits) - !skf__is_float(dtype));
    *lowest = skf__is_float(dtype) ? -*highest : facts[dtype].is_signed ? -*highest - 1 : 0;
}

bool skf__check_dtype(skf_dtype dtype, const char *who)
{
    return (uint32_t)dtype < SKF__DTYPE_END || skf__fail(SKF_EINVAL, who, "%d is not a dtype", (int)dtype);
}

skf_dtype skf__promote(skf_dtype a, skf_dtype b)
{
    if (facts[a].kind != facts[b].kind)
        return facts[a].kind > facts[b].kind ? a : b;
    if (a != b && skf__dtype_size(a) == skf__dtype_size(b))
        return skf__is_float(a) ? SKF_F32 : SKF_I32; /* there is no i16 for i8 with u8 */
    return skf__dtype_size(a) > skf__dtype_size(b) ? a : b;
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
    if (skf__is_float(dtype))
        return fabs(value) <= skf__dtype_largest(dtype) || !isfinite(value) || isfinite(skf__rounded(dtype, value));
    return dtype == SKF_BOOL || skf__rounded(dtype, value) == trunc(value);
}

bool skf__check_holds(skf_dtype dtype, double value, const char *who)
{
    return skf__holds(dtype, value) ||
           skf__fail(SKF_EDTYPE, who, "%.17g does not fit in %s", value, skf__dtype_name(dtype));
}
