/* Running cuDNN and cuBLASLt: their cached plans, and the timing that chooses among them. */
#ifndef SKF_DEVICE_CUDA_RUNTIME_LIBRARIES_H
#define SKF_DEVICE_CUDA_RUNTIME_LIBRARIES_H

#include "device/cuda/runtime/gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One kind of plan. `problem` is its own description of one call. All three run under the GPU's lock, and
 * the first two may run other plans. */
typedef struct {
    /* NULL if the library offers none, or after raising an error, when it sets `failed`. */
    void *(*build)(skf__device *device, const void *problem, bool *failed);
    skf__outcome (*run)(skf__device *device, void *plan, const void *problem);
    void (*destroy)(void *plan); /* or NULL */
} skf__planner;

/* Runs the plan for `key`, which it builds the first time. */
skf__outcome skf__cuda_run_plan(skf__device *device, const skf__planner *planner, const skf__cache_key *key,
                                const void *problem);

/* The most bytes that a convolution, or a part of an attention or of a padded product, may borrow. */
int64_t skf__cuda_workspace_limit(void);

/* Whether calls with these mode flags choose their plans by trying them, and whether that can be done now. */
static inline bool skf__cuda_tunes(uint32_t flags)
{
    return skf__cuda_uses(SKF__PATH_TUNING) && !(flags & SKF__MODE_DETERMINISTIC);
}
static inline bool skf__cuda_may_tune(const skf__device *device, uint32_t flags)
{
    return skf__cuda_tunes(flags) && !skf__cuda_capturing(device);
}

/* Queues one run of a candidate, or returns false. */
typedef bool (*skf__attempt)(void *state, void *workspace);
/* The seconds that `attempt` takes on the GPU with a workspace of that size, or infinity if it cannot run. */
double skf__cuda_time(skf__device *device, size_t workspace_bytes, skf__attempt attempt, void *state);

/* The choices that earlier processes have timed on this model of GPU. */
bool skf__cuda_recall(const skf__device *device, const skf__cache_key *key, skf__engine_choice *choice);
void skf__cuda_remember(const skf__device *device, const skf__cache_key *key, const skf__engine_choice *choice);

/* A plan that adds a bias and applies ReLU or ReLU6, and whose output has the channels innermost. */
typedef struct {
    skf_dtype dtype;
    int32_t activation;
    int64_t channels;
    const void **bias; /* where the attempt finds its bias */
    const void *out;
    size_t workspace_bytes;
} skf__clamp_probe;
/* Neither library promises that its clamps keep NaN and infinity, so this tries the plan on them. */
bool skf__cuda_clamps_exactly(skf__device *device, const skf__clamp_probe *probe, skf__attempt attempt, void *state);

/* The GPU's handle, set to this thread's stream, for a caller that holds the lock. NULL after raising an error. */
struct cudnnContext *skf__cudnn_handle(skf__device *device);
/* Raises the error of a cudnnStatus_t, unless it says that the call is not supported. */
skf__outcome skf__cudnn_outcome(const skf__device *device, int status, const char *doing);

/* Whether cuDNN may be asked for this convolution's bias and epilogue. */
bool skf__cudnn_may_fuse(const skf__conv_args *args);
/* Takes a bias and an epilogue only where it may fuse them. */
skf__outcome skf__cudnn_conv(skf__device *device, const skf__conv_args *args);

#ifdef __cplusplus
}
#endif

#endif
