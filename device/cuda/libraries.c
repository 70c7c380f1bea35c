/* What the callers of cuDNN and cuBLASLt share. */
#include "device/cuda/libraries.h"

#include <cudnn.h>

enum { TIMED_RUNS = 3 };

static skf__outcome run_locked(skf__device *device, const skf__planner *planner, const skf__plan_key *key,
                               const void *problem)
{
    skf__gpu *gpu = skf__gpu_of(device);
    skf__plan_entry *entry = skf__plans_find(&gpu->plans, key);
    if (!entry) {
        bool failed = false;
        void *plan = planner->build(device, problem, &failed);
        if (failed)
            return SKF__FAILED;
        /* The plan that makes room may own kernels that are still queued. */
        if (gpu->plans.count == SKF__MAX_PLANS)
            skf__cuda_tried(cudaStreamSynchronize(gpu->stream));
        entry = skf__plans_add(&gpu->plans, key);
        if (!entry) {
            if (plan)
                planner->destroy(plan);
            return SKF__DECLINED;
        }
        entry->plan = plan;
        entry->destroy = planner->destroy;
    }
    entry->pinned |= skf__cuda_capturing(device);
    return entry->plan ? planner->run(device, entry->plan, problem) : SKF__DECLINED;
}

skf__outcome skf__cuda_run_plan(skf__device *device, const skf__planner *planner, const skf__plan_key *key,
                                const void *problem)
{
    skf__gpu *gpu = skf__gpu_of(device);
    pthread_mutex_lock(&gpu->lock);
    const skf__outcome outcome = run_locked(device, planner, key, problem);
    pthread_mutex_unlock(&gpu->lock);
    return outcome;
}

bool skf__cuda_may_tune(const skf__device *device, uint32_t flags)
{
    return skf__cuda_uses(SKF__PATH_TUNING) && !(flags & SKF__MODE_DETERMINISTIC) && !skf__cuda_capturing(device);
}

/* The workspace bypasses the caching allocator, so that a loser leaves nothing behind and one too large is no error. */
double skf__cuda_time(skf__device *device, size_t workspace_bytes, bool (*attempt)(void *state, void *workspace),
                      void *state)
{
    void *workspace = NULL;
    if (workspace_bytes && !skf__cuda_tried(cudaMalloc(&workspace, workspace_bytes)))
        return INFINITY;
    bool ok = attempt(state, workspace);
    void *start = skf__cuda_queue.mark(device);
    for (int run = 0; ok && run < TIMED_RUNS; run++)
        ok = attempt(state, workspace);
    void *end = skf__cuda_queue.mark(device);
    const double seconds = skf__cuda_queue.seconds_between(device, start, end) / TIMED_RUNS;
    skf__cuda_queue.free_mark(device, start);
    skf__cuda_queue.free_mark(device, end);
    if (workspace)
        skf__cuda_unreserve(device, workspace);
    return ok && seconds >= 0 ? seconds : INFINITY;
}

skf__outcome skf__cudnn_outcome(const skf__device *device, int status, const char *doing)
{
    if (status == CUDNN_STATUS_SUCCESS)
        return SKF__DONE;
    if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED)
        return SKF__DECLINED;
    char detail[512] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    const bool memory = status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                        status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    skf__raise(memory ? SKF_ENOMEM : SKF_EDEVICE, device->name, "%s failed: %s %s", doing,
               cudnnGetErrorString((cudnnStatus_t)status), detail);
    return SKF__FAILED;
}

struct cudnnContext *skf__cudnn_handle(skf__device *device)
{
    skf__gpu *gpu = skf__gpu_of(device);
    cudnnHandle_t handle = gpu->cudnn;
    cudnnStatus_t status = handle ? CUDNN_STATUS_SUCCESS : cudnnCreate(&handle);
    if (status == CUDNN_STATUS_SUCCESS) {
        gpu->cudnn = handle;
        status = cudnnSetStream(handle, skf__cuda_stream(device));
    }
    if (skf__cudnn_outcome(device, status, "starting cuDNN") == SKF__DECLINED)
        skf__raise(SKF_EDEVICE, device->name, "cuDNN %zu does not run on %s (%s); SKIFF_CUDA_DISABLE=cudnn avoids it",
                   cudnnGetVersion(), gpu->model, cudnnGetErrorString(status));
    return status == CUDNN_STATUS_SUCCESS ? handle : NULL;
}
