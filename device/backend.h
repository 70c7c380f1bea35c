/* What a device can do: one table of functions that the CPU and CUDA backends each fill. */
#ifndef SKF_DEVICE_BACKEND_H
#define SKF_DEVICE_BACKEND_H

#include "core/device.h"
#include "core/dtype.h"

/* Each kernel NAME is `bool NAME(skf__device *, const skf__NAME_args *)`, and device/kernels/ defines and explains its
 * arguments. Pointers in them are device addresses. A kernel that returns false has raised an error. */
#define SKF__KERNELS(X)       \
    X(map)                    \
    X(random)                 \
    X(dropout)                \
    X(reduce)                 \
    X(scan)                   \
    X(topk)                   \
    X(softmax)                \
    X(softmax_backward)       \
    X(cross_entropy)          \
    X(cross_entropy_backward) \
    X(gather)                 \
    X(scatter_add)            \
    X(resample)               \
    X(matmul)                 \
    X(conv)                   \
    X(attention)              \
    X(attention_backward)     \
    X(pool)                   \
    X(pool_backward)          \
    X(norm_statistics)        \
    X(norm_apply)             \
    X(norm_backward)          \
    X(layer_norm)             \
    X(layer_norm_backward)    \
    X(grad_norm)              \
    X(loss_scale)             \
    X(optimizer)

#define SKF__DECLARE_ARGS(name) typedef struct skf__##name##_args skf__##name##_args;
SKF__KERNELS(SKF__DECLARE_ARGS)
#undef SKF__DECLARE_ARGS

typedef struct skf__backend {
    /* Large segments for the caching allocator, aligned to 256 bytes. NULL, with no error raised, when out of memory.
     */
    void *(*reserve)(skf__device *device, size_t bytes);
    void (*unreserve)(skf__device *device, void *segment);
    /* Both are ordered with the device's kernels, and the host memory is free for reuse when they return. */
    bool (*upload)(skf__device *device, void *destination, const void *host, size_t bytes);
    bool (*download)(skf__device *device, void *host, const void *source, size_t bytes);
    /* Waits for queued work. This and `download` report the faults that kernels met. */
    bool (*synchronize)(skf__device *device);
    /* Whether arithmetic in this low-precision dtype is faster than in f32. */
    bool (*accelerates)(skf__device *device, skf_dtype dtype);
    const struct skf__queue *queue; /* device/queue.h; NULL for the CPU */

#define SKF__DECLARE_KERNEL(name) bool (*name)(skf__device *, const skf__##name##_args *);
    SKF__KERNELS(SKF__DECLARE_KERNEL)
#undef SKF__DECLARE_KERNEL
} skf__backend;

#endif
