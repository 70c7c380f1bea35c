/* Flash attention, as flash.cu asks cuDNN for it. */
#ifndef SKF_DEVICE_CUDA_FLASH_H
#define SKF_DEVICE_CUDA_FLASH_H

#include "device/cuda/libraries.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "device/kernels/attention.h"

/* The last four belong to the backward pass. */
enum { SKF__Q, SKF__K, SKF__V, SKF__OUT, SKF__GRAD_OUT, SKF__GRAD_Q, SKF__GRAD_K, SKF__GRAD_V, SKF__FLASH_HEADS };

/* One call to cuDNN. Every address is a multiple of 16, and every stride a positive multiple of 8. */
typedef struct {
    skf_dtype dtype; /* bf16 or f16 */
    bool backward, causal, deterministic;
    bool has_lengths;
    int64_t batch, heads, queries, keys, width, value_width;
    int64_t bias_batch, bias_heads; /* each is 1 or the full size; both are 0 without a bias */
    float scale;
    float kept_share; /* 1 - dropout; 0 without dropout */
    skf__heads of[SKF__FLASH_HEADS];
    void *log_sum_exp;
    void *bias;       /* dense [bias_batch, bias_heads, queries, keys] of `dtype`: added to the scaled scores */
    void *kept;       /* dense [batch, heads, queries, keys] of `dtype`: 0 where dropout drops a weight, else 1 */
    void *lengths[2]; /* [batch] of int32_t: `queries`, and `keys` */
} skf__flash;

static inline int skf__flash_operands(const skf__flash *call)
{
    return call->backward ? SKF__FLASH_HEADS : SKF__GRAD_OUT;
}

static inline int64_t skf__flash_length(const skf__flash *call, int which)
{
    return which == SKF__K || which == SKF__V || which == SKF__GRAD_K || which == SKF__GRAD_V ? call->keys
                                                                                              : call->queries;
}

static inline int64_t skf__flash_width(const skf__flash *call, int which)
{
    return which == SKF__Q || which == SKF__K || which == SKF__GRAD_Q || which == SKF__GRAD_K ? call->width
                                                                                              : call->value_width;
}

/* Its problem is a skf__flash, whose addresses `build` does not read. NULL in a build without cudnn-frontend. */
extern const skf__planner *const skf__cudnn_attention;

/* Runs the backward pass if `backward` is given. */
skf__outcome skf__cuda_flash(skf__device *device, const skf__attention_args *args,
                             const skf__attention_backward_args *backward);

#ifdef __cplusplus
}
#endif

#endif
