/* The attention kernels: out = dropout(softmax(scale * q k^T + mask)) v, in memory linear in the lengths. */
#ifndef SKF_DEVICE_KERNELS_ATTENTION_H
#define SKF_DEVICE_KERNELS_ATTENTION_H

#include "core/thread.h"
#include "device/backend.h"

#include <math.h>

/* [batch, heads, length, width], dense along the width. Strides are in elements, and an input's may be zero. */
typedef struct {
    void *data;
    int64_t batch_stride, head_stride, row_stride;
} skf__heads;

/* What the forward pass saves for each query. A weight is
 * exp(((scale * q k + (mask - MASK_LEVEL)) - LOG_SUM_EXP) - REMAINDER), in that order. */
typedef enum {
    SKF__LOG_SUM_EXP, /* +infinity for a query that may attend to no key */
    SKF__REMAINDER,   /* what rounding took from LOG_SUM_EXP */
    SKF__MASK_LEVEL,  /* see skf__mask_level(); zero without an added mask */
    SKF__ATTENTION_STATISTICS
} skf__attention_statistic;

/* A sum over more keys or queries than this is kept in f64. */
enum { SKF__ATTENTION_RUN = 6144 };
/* A mask this far from zero would round the scores that it is added to. */
enum { SKF__FAR_MASK = 32 };

/* What is taken from a row of an added mask, whose largest visible value is `peak`. The weights do not depend on it. */
SKF__SHARED double skf__mask_level(double peak)
{
    return fabs(peak) > SKF__FAR_MASK && fabs(peak) < INFINITY ? peak : 0;
}

/* No size is zero. A query that may attend to no key gives zeros. */
struct skf__attention_args {
    skf_dtype dtype; /* floating-point */
    uint32_t flags;  /* SKF__MODE_DETERMINISTIC and SKF__MODE_TF32_MATMUL */
    int64_t batch, heads, queries, keys;
    int64_t width, value_width; /* of q and k; of v and out */
    double scale;
    bool causal; /* query i attends to keys 0..i only; there may be a mask as well */
    skf__heads q, k, v, out;
    /* [batch, heads, queries, keys], or NULL. SKF_BOOL is true where attention is allowed; others are added. */
    const void *mask;
    skf_dtype mask_dtype;
    int64_t mask_strides[4];
    /* Drops the weights that the dropout kernel would drop, with this draw, from [batch, heads, queries, keys]. */
    double dropout; /* 0..1 */
    skf__random draw;
    void *statistics;  /* row-major [SKF__ATTENTION_STATISTICS, batch, heads, queries] of skf__compute_dtype(dtype) */
    bool forward_only; /* no backward pass will compute the scores again, so they may be summed in another order */
    /* Only the host is given others than 1, 0 and 0. */
    int64_t group;  /* the heads of q in a row that share a head of k and v; their gradients still have one each */
    int64_t offset; /* of a causal query's place among the keys */
    int64_t window; /* the most keys that a causal query sees, or 0 for all */
};

/* The keys that a query can see start here, and end before the next. The start may lie past the end. */
SKF__SHARED int64_t skf__first_key(const skf__attention_args *args, int64_t query)
{
    const int64_t first = query + args->offset + 1 - args->window;
    return args->window > 0 && first > 0 ? first : 0;
}

SKF__SHARED int64_t skf__end_of_keys(const skf__attention_args *args, int64_t query)
{
    return args->causal && query + args->offset < args->keys ? query + args->offset + 1 : args->keys;
}

/* The index in `statistics`. `head` is counted over the batch. */
SKF__SHARED int64_t skf__statistic_index(const skf__attention_args *args, skf__attention_statistic which, int64_t head,
                                         int64_t query)
{
    return (which * args->batch * args->heads + head) * args->queries + query;
}

SKF__SHARED bool skf__adds_mask(const skf__attention_args *args)
{
    return args->mask && args->mask_dtype != SKF_BOOL;
}

/* The factor on the weights that dropout keeps. */
SKF__SHARED double skf__attention_dropout_scale(double dropout)
{
    return dropout < 1 ? 1 / (1 - dropout) : 0;
}

/* Reads all that `forward` names, its two outputs included, and writes the three gradients. */
struct skf__attention_backward_args {
    skf__attention_args forward;
    skf__heads grad_out, grad_q, grad_k, grad_v;
};

#endif
