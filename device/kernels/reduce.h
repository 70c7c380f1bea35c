/* The kernels that combine or rank the elements of each line: reductions, running sums and top-k. They take every dtype
 * and compute in skf__compute_dtype(dtype) or better. */
#ifndef SKF_DEVICE_KERNELS_REDUCE_H
#define SKF_DEVICE_KERNELS_REDUCE_H

#include "device/kernels/lines.h"

#include <math.h>

typedef enum {
    SKF__REDUCE_SUM,
    SKF__REDUCE_SQUARES, /* their sum */
    SKF__REDUCE_PRODUCT,
    SKF__REDUCE_MAX, /* NaN wins, in the last four */
    SKF__REDUCE_MIN,
    SKF__REDUCE_ARGMAX, /* the first position, as SKF_I64 */
    SKF__REDUCE_ARGMIN,
} skf__reducer;

/* Whether `value` replaces `best` in a search from the front for the largest, or for the smallest. */
#define SKF__BEATS(largest, value, best) \
    (((largest) ? (value) > (best) : (value) < (best)) || ((value) != (value) && (best) == (best)))

/* Whether a total whose parts were taken in f32 can have lost nothing to that type's range. If it can, those parts are
 * taken again in f64. */
SKF__SHARED bool skf__stayed_in_range(skf__reducer reducer, double total)
{
    return reducer == SKF__REDUCE_SQUARES ? total >= 0x1p-70 && total < (double)INFINITY
                                          : reducer != SKF__REDUCE_SUM || fabs(total) < (double)INFINITY;
}

/* Sums must stay accurate at any length, and be the same bits on every run. Floating-point sums and products have the
 * range of f64 until they are stored. Integers wrap. */
struct skf__reduce_args {
    skf__reducer reducer;
    skf__lines lines;
    const void *x;
    void *out; /* one value for each line */
    skf_dtype dtype, out_dtype;
    double divisor; /* of each result if `out_dtype` is floating-point, even where `dtype` is not; 1 for a plain one */
    bool root;      /* the result is the square root of that quotient */
};

/* out[i] is the sum of x[0..i], or of x[i..length-1] if `reverse`. */
struct skf__scan_args {
    skf__lines lines;
    const void *x;
    void *out;
    skf_dtype dtype, out_dtype;
    bool reverse;
};

/* The first k elements of each line after a stable sort: falling, with NaN first, or rising, with NaN last. */
struct skf__topk_args {
    skf__lines lines;
    int64_t k; /* 1..length */
    bool smallest;
    skf_dtype dtype;
    const void *x;
    void *values;     /* [outer, k, inner] */
    int64_t *indices; /* [outer, k, inner] */
};

/* Keys that rise as their values do. Both zeros have one key, and NaN has the largest. */
SKF__SHARED uint64_t skf__integer_key(int64_t value)
{
    return (uint64_t)value ^ (uint64_t)1 << 63;
}

SKF__SHARED uint64_t skf__real_key(double value)
{
    uint64_t bits;
    value = value == 0 ? 0 : value;
    memcpy(&bits, &value, sizeof bits);
    return value != value ? UINT64_MAX : bits >> 63 ? ~bits : bits | (uint64_t)1 << 63;
}

#endif
