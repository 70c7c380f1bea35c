/* Shapes, axes and memory orders. Every skf_dims has zeros past its rank. */
#ifndef SKF_CORE_SHAPE_H
#define SKF_CORE_SHAPE_H

#include "core/error.h"
#include "skiff/tensor.h"

/* Text for a message, valid to the end of the statement: `SKF__DIMS_TEXT(&t->shape)` is "[2, 3]". */
typedef struct {
    char text[SKF_MAX_RANK * 22 + 3];
} skf__dims_text;
skf__dims_text skf__format_dims(const skf_dims *dims);
#define SKF__DIMS_TEXT(dims) (skf__format_dims(dims).text)

/* Checks a caller's list: its rank, and zeros past it. */
bool skf__check_dims(const skf_dims *dims, const char *who);
/* Checks a caller's shape: also that no length is negative and that its bytes fit in 63 bits. */
bool skf__check_shape(const skf_dims *shape, const char *who);
/* Turns a caller's axis into 0..rank-1. Rank 0 admits 0 and -1, which give 0. */
bool skf__resolve_axis(int64_t axis, int32_t rank, const char *who, int32_t *resolved);
/* Widens `shape` to its broadcast with `other`. False, with no error raised, if they do not fit. */
bool skf__broadcast(skf_dims *shape, const skf_dims *other);

static inline bool skf__same_dims(const skf_dims *a, const skf_dims *b)
{
    if (a->rank != b->rank)
        return false;
    for (int32_t i = 0; i < a->rank; i++)
        if (a->dim[i] != b->dim[i])
            return false;
    return true;
}

/* The product of the lengths of axes first..end-1. */
static inline int64_t skf__product(const skf_dims *shape, int32_t first, int32_t end)
{
    int64_t product = 1;
    for (int32_t i = first; i < end; i++)
        product *= shape->dim[i];
    return product;
}

static inline int64_t skf__min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t skf__max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* For a >= 0 and b > 0. */
static inline int64_t skf__ceil_div(int64_t a, int64_t b)
{
    return a / b + (a % b != 0);
}

/* Logical axes as they lie in memory, outermost first. Entries past the rank hold their own index. */
typedef struct {
    uint8_t axis[SKF_MAX_RANK];
} skf__order;

static inline skf__order skf__row_major(void)
{
    const skf__order order = {{0, 1, 2, 3, 4, 5, 6, 7}};
    return order;
}

/* Axis 1 innermost. Row-major below rank 3. */
skf__order skf__channels_last(int32_t rank);

#endif
