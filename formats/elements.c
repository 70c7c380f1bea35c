/* Swaps, widens and writes stored elements. */
#include "formats/elements.h"

#include "device/data.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read and written as little-endian memory");

skf_dtype skf__stored_dtype(skf__stored_type type)
{
#define DTYPE_OF(dtype, name, Stored, kind, ...) [SKF__STORED_##kind][sizeof(Stored)] = (dtype),
    static const skf_dtype exact[SKF__STORED_OTHER + 1][9] = {SKF__DTYPES(DTYPE_OF)};
    if (type.size > 8 || exact[type.kind][type.size])
        return type.size > 8 ? SKF_DEFAULT_DTYPE : exact[type.kind][type.size];
    if (type.kind != SKF__STORED_SIGNED && type.kind != SKF__STORED_UNSIGNED)
        return SKF_DEFAULT_DTYPE;
    return type.size == 2 ? SKF_I32 : type.size == 4 || type.size == 8 ? SKF_I64 : SKF_DEFAULT_DTYPE;
}

skf__stored_type skf__stored_type_of(skf_dtype dtype)
{
#define TYPE_OF(dtype, name, Stored, kind, ...) [dtype] = {SKF__STORED_##kind, sizeof(Stored), false},
    static const skf__stored_type types[] = {SKF__DTYPES(TYPE_OF)};
    return types[dtype];
}

bool skf__stored_bytes(skf__stored_type type, const skf_dims *shape, int64_t *bytes)
{
    int64_t span = 8; /* the widest element, over all the axes that are not empty */
    for (int32_t i = 0; i < shape->rank; i++)
        if (__builtin_mul_overflow(span, skf__max(shape->dim[i], 1), &span))
            return false;
    *bytes = skf__product(shape, 0, shape->rank) * type.size;
    return true;
}

static uint64_t load_bits(const uint8_t *element, skf__stored_type type)
{
    uint64_t bits = 0;
    for (int i = 0; i < type.size; i++)
        bits = bits << 8 | element[type.big_endian ? i : type.size - 1 - i];
    return bits;
}

bool skf__decode_elements(void *data, int64_t count, skf__stored_type type, const char *path, const char *who)
{
    uint8_t *bytes = data;
    const int64_t size = (int64_t)skf__dtype_size(skf__stored_dtype(type));
    const bool unsigned_64 = type.kind == SKF__STORED_UNSIGNED && type.size == 8;
    if (type.kind == SKF__STORED_BOOL)
        for (int64_t i = 0; i < count; i++)
            bytes[i] = bytes[i] != 0;
    if (size == 1 || (size == type.size && !type.big_endian && !unsigned_64))
        return true;
    /* Backwards, so that a widened element overwrites only those that are done. */
    for (int64_t i = count - 1; i >= 0; i--) {
        uint64_t bits = load_bits(bytes + i * type.size, type);
        if (unsigned_64 && bits > INT64_MAX)
            return skf__fail(SKF_EUNSUPPORTED, who, "%s holds %llu, which is too large for i64", path,
                             (unsigned long long)bits);
        if (type.kind == SKF__STORED_SIGNED && type.size == 2)
            bits = (uint64_t)(int64_t)(int16_t)bits;
        memcpy(bytes + i * size, &bits, (size_t)size);
    }
    return true;
}

bool skf__write_elements(skf__atomic_file *file, const skf__tensor *t)
{
    if (t->numel == 0)
        return true;
    if (t->device->is_host && t->row_major)
        return skf__force(t) && skf__atomic_write(file, skf__access(t), skf__bytes(t));
    SKF__OWNED skf__tensor *copy = skf__convert(t, t->dtype, skf__cpu(), skf__row_major());
    return copy && skf__atomic_write(file, skf__access(copy), skf__bytes(copy));
}
