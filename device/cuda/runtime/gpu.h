/* What the files of libskiff-cuda.so share: the state of one GPU, its stream, error checks and the list of kernels. */
#ifndef SKF_DEVICE_CUDA_RUNTIME_GPU_H
#define SKF_DEVICE_CUDA_RUNTIME_GPU_H

#include <cuda_runtime_api.h>
#include <math.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "core/shape.h"
#include "core/sync.h"
#include "device/cuda/runtime/plans.h"
#include "device/plugin.h"
#include "device/queue.h"

/* The paths that SKIFF_CUDA_DISABLE can turn off. A plainer one stands behind each. */
#define SKF__CUDA_PATHS(X)    \
    X(CUDNN, "cudnn")         \
    X(CUBLAS, "cublas")       \
    X(FLASH, "flash")         \
    X(MASKS, "masks")         \
    X(POINTWISE, "pointwise") \
    X(PADDING, "padding")     \
    X(ALIGNMENT, "alignment") \
    X(EPILOGUES, "epilogues") \
    X(TUNING, "tuning")       \
    X(PROGRAMS, "programs")   \
    X(VECTORS, "vectors")     \
    X(TILES, "tiles")         \
    X(LISTS, "lists")         \
    X(STAGING, "staging")     \
    X(PEERS, "peers")
#define SKF__PATH_NAME(name, text) SKF__PATH_##name,
typedef enum { SKF__CUDA_PATHS(SKF__PATH_NAME) } skf__cuda_path;
#undef SKF__PATH_NAME
bool skf__cuda_uses(skf__cuda_path path);

/* What kernels leave for later kernels, in the GPU's memory. */
typedef struct {
    skf__random random_shift; /* see skf__cuda_draw */
    uint32_t arrivals;        /* see is_last_block(); zero between kernels */
    int32_t halted;           /* a fault has not been reported yet, so optimizers must not step */
} skf__cuda_state;

typedef enum { SKF__CUDA_BAD_INDEX, SKF__CUDA_BAD_LABEL, SKF__CUDA_ZERO_DIVISOR } skf__cuda_fault;

/* What kernels have to tell the host, in host memory that the GPU can write. The first fault stays until reported. */
typedef struct {
    int32_t faulted, stuck;
    int32_t attention_redone; /* see skf__cuda_flash() */
    const char *who;          /* static */
    skf__cuda_fault fault;
    int64_t index, length;
    skf__cuda_state *state;
} skf__cuda_notes;

typedef struct {
    /* All threads queue their work here, so memory can be reused, and tensors can change threads, without events. */
    cudaStream_t stream;
    int32_t processors, architecture; /* 90 for sm_90 */
    char model[256];
    skf__cuda_notes *notes;
    skf__cuda_state *state;
    uint64_t peers; /* a bit for each GPU that this one has asked to reach directly; atomic */
    struct skf__staging *staging;

    /* Guards the rest. It is recursive, and a capture holds it throughout. */
    skf__mutex lock;
    cudaStream_t capture_stream;
    int32_t graphs; /* alive, or being captured */
    struct cudnnContext *cudnn;
    struct cublasLtContext *cublas;
    skf__cache plans;
} skf__gpu;

extern const skf__host *skf__cuda_host;

static inline skf__gpu *skf__gpu_of(const skf__device *device)
{
    return (skf__gpu *)device->context;
}

/* False after raising the error that `status` stands for. */
bool skf__cuda_check(const skf__device *device, cudaError_t status, const char *doing);
/* The same for callers that have another way: it raises nothing. */
bool skf__cuda_tried(cudaError_t status);
bool skf__cuda_forked(void); /* since the library was loaded: CUDA must not be called */
/* Makes the device current on this thread. Every call into the backend starts with it. */
bool skf__cuda_enter(const skf__device *device);
/* The largest power of two, up to `limit`, that divides an address or an offset. */
static inline int64_t skf__alignment(uintptr_t address, uintptr_t limit)
{
    address |= limit;
    return (int64_t)(address & (0 - address));
}

/* capture.c */
extern const skf__queue skf__cuda_queue;
bool skf__cuda_capturing(const skf__device *device); /* on this thread */
cudaStream_t skf__cuda_stream(const skf__device *device);
void skf__cuda_note_upload(void);
/* Frees a segment now or, since that would break a capture, when none is under way. */
void skf__cuda_unreserve(skf__device *device, void *segment);
/* A draw as a kernel takes it. In a graph, the seed is the shift's and the numbers add up. */
typedef struct {
    skf__random draw;
    const skf__random *shift; /* or NULL */
} skf__cuda_draw;
skf__cuda_draw skf__cuda_draw_of(const skf__device *device, skf__random draw);

/* transfer.c */
bool skf__cuda_start_transfers(skf__gpu *gpu);
bool skf__cuda_upload(skf__device *device, void *destination, const void *host, size_t bytes);
bool skf__cuda_download(skf__device *device, void *host, const void *source, size_t bytes);
bool skf__cuda_copy_from(skf__device *device, void *destination, skf__device *other, const void *source, size_t bytes);
bool skf__cuda_synchronize(skf__device *device);

/* write.cu: an upload inside the arguments of kernels, which neither waits nor needs the host's copy afterwards. */
bool skf__cuda_write(skf__device *device, void *destination, const void *host, size_t bytes);

/* reorder.cu: whether a map is a copy that turns matrices over, and a kernel for those. */
bool skf__cuda_is_transposition(const skf__map_args *args);
bool skf__cuda_transpose(skf__device *device, const skf__map_args *args);
/* Gives each of `cells` runs of three 16-bit elements a fourth, which is zero. `to` is aligned to 8 bytes. */
bool skf__cuda_widen(skf__device *device, void *to, const void *from, int64_t cells);

/* Tells the user why a slow path was taken, once for each place that says so. Candidates being timed say nothing. */
#define SKF__WARN_SLOW(...)                       \
    do {                                          \
        static bool said_;                        \
        skf__cuda_warn_slow(&said_, __VA_ARGS__); \
    } while (0)
void skf__cuda_warn_slow(bool *said, const char *who, const char *format, ...) SKF__PRINTF(3);

/* What came of asking a library. */
typedef enum { SKF__DONE, SKF__DECLINED, SKF__FAILED /* with an error raised */ } skf__outcome;

/* padding.cu: takes a product whose operands are worth aligning first. */
skf__outcome skf__cuda_padded_matmul(skf__device *device, const skf__matmul_args *args);

/* The kernels behind the libraries. The first two leave the bias and the epilogue to the third, which works in place on
 * [outer, channels, inner]. */
bool skf__cuda_plain_matmul(skf__device *device, const skf__matmul_args *args);
bool skf__cuda_plain_conv(skf__device *device, const skf__conv_args *args);
bool skf__cuda_epilogue(skf__device *device, void *data, skf_dtype dtype, int64_t outer, int64_t channels,
                        int64_t inner, const void *bias, int32_t activation);

/* Those of SKF__KERNELS that this backend has. */
/* clang-format off */
#define SKF__CUDA_KERNELS(X) \
    X(map) X(random) X(dropout) X(reduce) X(scan) X(topk) X(softmax) X(softmax_backward) X(cross_entropy) \
    X(cross_entropy_backward) X(gather) X(scatter_add) X(resample) X(matmul) X(conv) X(attention) \
    X(attention_backward) X(pool) X(pool_backward) X(norm_statistics) X(norm_apply) X(norm_backward) X(layer_norm) \
    X(layer_norm_backward) X(grad_norm) X(loss_scale) X(optimizer)
/* clang-format on */
#define SKF__DECLARE_KERNEL(name) bool skf__cuda_##name(skf__device *device, const skf__##name##_args *args);
SKF__CUDA_KERNELS(SKF__DECLARE_KERNEL)
#undef SKF__DECLARE_KERNEL

#ifdef __cplusplus
}
#endif

#endif
