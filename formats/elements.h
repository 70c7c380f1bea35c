/* Element types as files store them, and their conversion to skiff's dtypes. */
#ifndef SKF_FORMATS_ELEMENTS_H
#define SKF_FORMATS_ELEMENTS_H

#include "core/files/atomic_file.h"
#include "core/tensor.h"

typedef enum {
    SKF__STORED_FLOAT,
    SKF__STORED_BFLOAT,
    SKF__STORED_SIGNED,
    SKF__STORED_UNSIGNED,
    SKF__STORED_BOOL,
    SKF__STORED_OTHER,
} skf__stored_kind;

typedef struct {
    skf__stored_kind kind;
    uint8_t size; /* in bytes */
    bool big_endian;
} skf__stored_type;

/* The dtype that holds such elements, wider if skiff has no equal, or SKF_DEFAULT_DTYPE if none does. */
skf_dtype skf__stored_dtype(skf__stored_type type);
skf__stored_type skf__stored_type_of(skf_dtype dtype);
/* The bytes of an array whose lengths are not negative. False if it, or a stride of it, is too large for a tensor. */
bool skf__stored_bytes(skf__stored_type type, const skf_dims *shape, int64_t *bytes);
/* Converts the stored elements at the start of `data`, which has room for the result, in place. */
bool skf__decode_elements(void *data, int64_t count, skf__stored_type type, const char *path, const char *who);
/* Writes t's elements in logical order, from any device. */
bool skf__write_elements(skf__atomic_file *file, const skf__tensor *t);

#endif
