/* What the CPU's two attention kernels share. A `head` is counted over the batch. */
#ifndef SKF_DEVICE_CPU_PRODUCT_ATTENTION_H
#define SKF_DEVICE_CPU_PRODUCT_ATTENTION_H

#include "device/cpu/arch/simd.h"
#include "device/kernels/attention.h"

static inline void *skf__head_row(const skf__attention_args *args, const skf__heads *heads, int64_t head, int64_t row)
{
    const int64_t offset = head / args->heads * heads->batch_stride + head % args->heads * heads->head_stride;
    return skf__element(heads->data, args->dtype, offset + row * heads->row_stride);
}

/* What skf__head_row() takes to find the keys or values for this head of q. */
static inline int64_t skf__key_head(const skf__attention_args *args, int64_t head)
{
    return head - head % args->heads + head % args->heads / args->group;
}

static inline int64_t skf__mask_offset(const skf__attention_args *args, int64_t head, int64_t query, int64_t key)
{
    const int64_t *strides = args->mask_strides;
    return head / args->heads * strides[0] + head % args->heads * strides[1] + query * strides[2] + key * strides[3];
}

/* Whether decode_attention takes the job: too few queries to fill a register, and rows of whole registers. */
static inline bool skf__is_decoding(const skf__attention_args *args)
{
    return args->forward_only && args->queries <= 4 && args->dtype != SKF_F64 && args->dropout == 0 &&
           !skf__adds_mask(args) && args->width % SKF__LANES == 0 && args->value_width % SKF__LANES == 0;
}

bool SKF__SIMD(decode_attention)(skf__device *device, const skf__attention_args *args);

#endif
