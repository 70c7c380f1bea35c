/* The kernels that move the elements which positions name, and those that find positions. */
#ifndef SKF_DEVICE_KERNELS_INDEXED_H
#define SKF_DEVICE_KERNELS_INDEXED_H

#include "device/backend.h"
#include "skiff/tensor.h"

/* Some of a tensor's axes, whose `count` cells are numbered in row-major order. None has length 1. */
typedef struct {
    int32_t rank;
    int64_t count;
    int64_t shape[SKF_MAX_RANK], strides[SKF_MAX_RANK]; /* in elements */
} skf__cells;

/* What happens to a cell of the table and its item of the list. Items take their turns in the list's order. */
typedef enum {
    SKF__TAKE,    /* item = cell */
    SKF__PUT,     /* cell = item */
    SKF__EXTRACT, /* item = cell, and then cell = 0, from the last item to the first: the transpose of SKF__PUT */
    /* These take only SKF_F32, SKF_F64 and SKF_I64. */
    SKF__ADD,
    SKF__MULTIPLY,
    SKF__RAISE, /* cell = the larger of the two; NaN wins */
    SKF__LOWER,
} skf__exchange;

/* Pairs item [o, i, j] of a dense list with the table's cell at o of `outer`, the i-th position of `indexed`, and j of
 * `inner`. The list is not empty. A position outside `indexed` is SKF_EINVAL, and then nothing is written. */
struct skf__indexed_args {
    skf__exchange exchange;
    skf__cells outer, indexed, inner;
    int64_t count;
    const int64_t *positions; /* like the list if `per_element`, else [count] */
    bool per_element;
    skf_dtype dtype; /* of both */
    void *table, *list;
    const char *who; /* for the message */
};

/* The coordinates of the true bytes of a row-major mask. It is SKF_EINVAL unless there are `count` of them. */
struct skf__nonzero_args {
    skf_dims shape; /* has an axis, and is not empty */
    const uint8_t *mask;
    int64_t count;
    int64_t *coordinates; /* [count, shape.rank] */
};

/* For each value, how many elements of its row of `sorted` are less, or with `right` not greater. NaN passes all. */
struct skf__search_args {
    int64_t rows, length, count; /* none is zero */
    skf_dtype dtype;             /* SKF_F32, SKF_F64 or SKF_I64 */
    bool right;
    const void *sorted; /* [rows, length] */
    const void *values; /* [rows, count] */
    int64_t *positions; /* [rows, count] */
};

#endif
