/* What a device can do: one table of functions that each backend fills. */
#ifndef SKF_DEVICE_BACKEND_H
#define SKF_DEVICE_BACKEND_H

#include "core/device.h"
#include "core/dtype.h"
#include "core/library.h"

/* Each kernel NAME is `bool NAME(skf__device *, const skf__NAME_args *)`, and device/kernels/ defines and explains its
 * arguments. Pointers in them are device addresses. A kernel that returns false has raised an error, or has declined
 * (device/fallback.h). A NULL one always declines. Every backend has `map`, and the CPU has them all. */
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
    X(indexed)                \
    X(nonzero)                \
    X(search)                 \
    X(resample)               \
    X(matmul)                 \
    X(weight_product)         \
    X(pack_weight)            \
    X(factor)                 \
    X(substitute)             \
    X(grid_sample)            \
    X(roi_align)              \
    X(nms)                    \
    X(ctc)                    \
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

/* A backend on the host may have these three, all or none. Without them, quantized layers compute in floating point. */
#define SKF__INT8_KERNELS(X) X(int8) X(quantize) X(dequantize)

#define SKF__DECLARE_ARGS(name) typedef struct skf__##name##_args skf__##name##_args;
SKF__KERNELS(SKF__DECLARE_ARGS)
SKF__INT8_KERNELS(SKF__DECLARE_ARGS)
SKF__DECLARE_ARGS(program)
#undef SKF__DECLARE_ARGS

enum { SKF__MAX_DEVICES = 64 }; /* of one backend */

typedef struct skf__backend {
    /* Large segments for the caching allocator, aligned to 256 bytes. NULL, with no error raised, when out of memory.
     */
    void *(*reserve)(skf__device *device, size_t bytes);
    void (*unreserve)(skf__device *device, void *segment);
    /* Both are ordered with the device's kernels, and the host memory is free for reuse when they return. */
    bool (*upload)(skf__device *device, void *destination, const void *host, size_t bytes);
    bool (*download)(skf__device *device, void *host, const void *source, size_t bytes);
    /* Optional. Waits for queued work. This and `download` report the faults that kernels met. */
    bool (*synchronize)(skf__device *device);
    /* Optional. Whether arithmetic in this low-precision dtype is faster than in f32. */
    bool (*accelerates)(skf__device *device, skf_dtype dtype);
    const struct skf__queue *queue; /* device/queue.h; NULL if each call waits for its work */
    /* For device/registry.h. Neither raises an error: `count` sets `why` if there is no device, and `open`, which gives
     * a device with an index its context, if it fails. */
    int32_t (*count)(skf__reason *why);
    bool (*open)(skf__device *device, skf__reason *why);
    /* Ops may be deferred: it declines no product, convolution, pool or norm. */
    bool fuses;

#define SKF__DECLARE_KERNEL(name) bool (*name)(skf__device *, const skf__##name##_args *);
    SKF__KERNELS(SKF__DECLARE_KERNEL)
    SKF__INT8_KERNELS(SKF__DECLARE_KERNEL)
    SKF__DECLARE_KERNEL(program) /* never declines; without it, each formula is a kernel of its own */
#undef SKF__DECLARE_KERNEL
} skf__backend;

#endif
