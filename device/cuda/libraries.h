/* Running cuDNN and cuBLASLt: their cached plans, and the timing that chooses among them. */
#ifndef SKF_DEVICE_CUDA_LIBRARIES_H
#define SKF_DEVICE_CUDA_LIBRARIES_H

#include "device/cuda/gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One kind of plan. `problem` is its own description of one call. All three run under the GPU's lock. */
typedef struct {
    /* NULL if the library offers none, or after raising an error, when it sets `failed`. */
    void *(*build)(skf__device *device, const void *problem, bool *failed);
    skf__outcome (*run)(skf__device *device, void *plan, const void *problem);
    void (*destroy)(void *plan);
} skf__planner;

/* Runs the plan for `key`, which it builds the first time. */
skf__outcome skf__cuda_run_plan(skf__device *device, const skf__planner *planner, const skf__plan_key *key,
                                const void *problem);

/* Whether plans may be timed now, for a call with these mode flags. */
bool skf__cuda_may_tune(const skf__device *device, uint32_t flags);
/* The seconds that `attempt` takes on the GPU with a workspace of that size, or infinity if it cannot run. */
double skf__cuda_time(skf__device *device, size_t workspace_bytes, bool (*attempt)(void *state, void *workspace),
                      void *state);

/* The GPU's handle, set to this thread's stream, for a caller that holds the lock. NULL after raising an error. */
struct cudnnContext *skf__cudnn_handle(skf__device *device);
/* Raises the error of a cudnnStatus_t, unless it says that the call is not supported. */
skf__outcome skf__cudnn_outcome(const skf__device *device, int status, const char *doing);

/* Leaves out the bias and the epilogue. */
skf__outcome skf__cudnn_conv(skf__device *device, const skf__conv_args *args);
/* Runs the backward pass if `backward` is given. It declines everything in a build without cudnn-frontend. */
skf__outcome skf__cudnn_attention(skf__device *device, const skf__attention_args *args,
                                  const skf__attention_backward_args *backward);

#ifdef __cplusplus
}
#endif

#endif
