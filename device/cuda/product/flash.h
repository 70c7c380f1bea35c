/* Flash attention, as flash.cu asks cuDNN for it. */
#ifndef SKF_DEVICE_CUDA_PRODUCT_FLASH_H
#define SKF_DEVICE_CUDA_PRODUCT_FLASH_H

#include "device/cuda/runtime/libraries.h"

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
    int64_t batch, heads, queries, keys, width, value_width;
    int64_t bias_batch, bias_heads; /* each is 1 or the full size; both are 0 without a bias */
    float scale;
    float kept_share; /* 1 - dropout; 0 without dropout */
    skf__heads of[SKF__FLASH_HEADS];
    void *log_sum_exp;
    void *bias;       /* dense [bias_batch, bias_heads, queries, keys] of `dtype`: added to the scaled scores */
    void *kept;       /* dense [batch, heads, queries, keys] of `dtype`: 0 where dropout drops a weight, else 1 */
    void *lengths[2]; /* [batch] of int32_t: `queries`, and `keys`; see skf__flash_has_lengths() */
} skf__flash;

/* Unless it is given lengths, cuDNN's backward pass may weigh the zeros that fill its last tile of queries or of keys.
 * Such a weight overflows where a log-sum-exp is below -88, and the gradients turn to NaN. Up to cuDNN 9.15,
 * cudnn-frontend would supply lengths itself, but from memory that it frees before a CUDA graph can run. */
static inline bool skf__flash_has_lengths(const skf__flash *call)
{
    return call->backward && (call->queries | call->keys) % 128 != 0;
}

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

/* Runs the backward pass if `backward` is given. Says why it declines, unless the user has turned it off.
 *
 * Only the GPU learns whether the scores are too large for cuDNN's results to be right. After SKF__DONE, `verdict`
 * starts with an int32_t that is then not zero, and the caller queues kernels that redo the call in that case. */
skf__outcome skf__cuda_flash(skf__device *device, const skf__attention_args *args,
                             const skf__attention_backward_args *backward, skf__memory *verdict);

#ifdef __cplusplus
}
#endif

#endif
