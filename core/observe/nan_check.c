/* Searching a tensor for NaNs and infinities, on the host. */
#include "core/observe/nan_check.h"

#include "device/data.h"

/* A value is not finite if all its exponent bits are set. */
#define SEARCH(name, Bits)                                                     \
    static uint32_t name(const void *data, int64_t count, Bits exponent)       \
    {                                                                          \
        const Bits sign = (Bits)((Bits)1 << (8 * sizeof(Bits) - 1));           \
        uint32_t found = 0;                                                    \
        for (int64_t i = 0; i < count; i++) {                                  \
            Bits bits;                                                         \
            memcpy(&bits, (const Bits *)data + i, sizeof bits);                \
            if (SKF__UNLIKELY((bits & exponent) == exponent))                  \
                found |= bits == exponent            ? SKF__HAS_PLUS_INFINITY  \
                         : bits == (exponent | sign) ? SKF__HAS_MINUS_INFINITY \
                                                     : SKF__HAS_NAN;           \
        }                                                                      \
        return found;                                                          \
    }
SEARCH(search16, uint16_t)
SEARCH(search32, uint32_t)
SEARCH(search64, uint64_t)

static uint32_t search(const void *data, skf_dtype dtype, int64_t count)
{
    const size_t size = skf__dtype_size(dtype);
    const uint64_t exponent = (UINT64_C(1) << (8 * size - 1)) - (UINT64_C(1) << (skf__dtype_digits(dtype) - 1));
    return size == 8   ? search64(data, count, exponent)
           : size == 4 ? search32(data, count, (uint32_t)exponent)
                       : search16(data, count, (uint16_t)exponent);
}

bool skf__find_nonfinite(const skf__tensor *t, uint32_t *found)
{
    if (!t || !skf__is_float(t->dtype) || t->numel == 0)
        return true;
    if (t->is_scalar) {
        *found |= search(&t->scalar, SKF_F64, 1);
        return true;
    }
    const bool in_place = t->device->is_host && skf__is_dense(t);
    SKF__OWNED skf__tensor *copy = in_place ? NULL : skf__convert(t, t->dtype, skf__cpu(), skf__order_of(t));
    t = in_place ? t : copy;
    if (!t || !skf__force(t))
        return false;
    *found |= search(skf__access(t), t->dtype, t->numel);
    return true;
}
