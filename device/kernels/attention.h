/* The attention kernels: out = dropout(softmax(scale * q k^T + mask)) v, in memory linear in the lengths. */
#ifndef SKF_DEVICE_KERNELS_ATTENTION_H
#define SKF_DEVICE_KERNELS_ATTENTION_H

#include "core/thread.h"
#include "device/backend.h"

/* [batch, heads, length, width], dense along the width. Strides are in elements, and an input's may be zero. */
typedef struct {
    void *data;
    int64_t batch_stride, head_stride, row_stride;
} skf__heads;

/* No size is zero. A query that may attend to no key gives zeros, and its log_sum_exp is +infinity. */
struct skf__attention_args {
    skf_dtype dtype; /* floating-point */
    uint32_t flags;  /* SKF__MODE_DETERMINISTIC and SKF__MODE_TF32_MATMUL */
    int64_t batch, heads, queries, keys;
    int64_t width, value_width; /* of q and k; of v and out */
    double scale;
    bool causal; /* query i attends to keys 0..i only; there may be a mask as well */
    skf__heads q, k, v, out;
    /* [batch, heads, queries, keys], or NULL. SKF_BOOL is true where attention is allowed; `dtype` is added. */
    const void *mask;
    skf_dtype mask_dtype;
    int64_t mask_strides[4];
    /* Drops the weights that the dropout kernel would drop, with this draw, from [batch, heads, queries, keys]. */
    double dropout; /* 0..1 */
    skf__random draw;
    void *log_sum_exp; /* row-major [batch, heads, queries] of skf__compute_dtype(dtype), in natural units */
};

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
