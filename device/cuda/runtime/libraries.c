/* What the callers of cuDNN and cuBLASLt share. */
#include "device/cuda/runtime/libraries.h"

#include "device/kernels/formulas.h"

#include <cudnn.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { TIMED_RUNS = 3, DEFAULT_WORKSPACE_MB = 512, PROBED_CHANNELS = 3 };

static __thread int32_t timings; /* under way on this thread */

void skf__cuda_warn_slow(bool *said, const char *who, const char *format, ...)
{
    if (timings > 0 || __atomic_exchange_n(said, true, __ATOMIC_RELAXED))
        return;
    char text[512];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    skf__cuda_host->warn(who, "%s", text);
}

static skf__outcome run_locked(skf__device *device, const skf__planner *planner, const skf__cache_key *key,
                               const void *problem)
{
    skf__gpu *gpu = skf__gpu_of(device);
    skf__cache_entry *entry = skf__cache_find(&gpu->plans, key);
    if (!entry) {
        bool failed = false;
        void *plan = planner->build(device, problem, &failed);
        if (failed)
            return SKF__FAILED;
        /* The plan that makes room may own kernels that are still queued. */
        if (gpu->plans.count == SKF__CACHE_ENTRIES)
            skf__cuda_tried(cudaStreamSynchronize(gpu->stream));
        entry = skf__cache_add(&gpu->plans, key, plan, planner->destroy);
        if (!entry) {
            SKF__WARN_SLOW(device->name,
                           "recorded steps hold all %d plans, so new shapes run on much slower kernels; free a replay",
                           SKF__CACHE_ENTRIES);
            return SKF__DECLINED;
        }
    }
    entry->pinned |= skf__cuda_capturing(device);
    return entry->value ? planner->run(device, entry->value, problem) : SKF__DECLINED;
}

skf__outcome skf__cuda_run_plan(skf__device *device, const skf__planner *planner, const skf__cache_key *key,
                                const void *problem)
{
    skf__gpu *gpu = skf__gpu_of(device);
    skf__mutex_lock(&gpu->lock);
    const skf__outcome outcome = run_locked(device, planner, key, problem);
    skf__mutex_unlock(&gpu->lock);
    return outcome;
}

static int64_t workspace_limit = (int64_t)DEFAULT_WORKSPACE_MB << 20;

static void read_workspace_limit(void)
{
    const char *text = getenv("SKIFF_CUDA_WORKSPACE_MB");
    if (!text)
        return;
    char *end = NULL;
    const int64_t megabytes = strtoll(text, &end, 10);
    if (end != text && !*end && megabytes >= 0 && megabytes <= INT32_MAX)
        workspace_limit = megabytes << 20;
    else
        skf__cuda_host->warn("cuda", "SKIFF_CUDA_WORKSPACE_MB=%s is not a size, and is ignored", text);
}

int64_t skf__cuda_workspace_limit(void)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, read_workspace_limit);
    return workspace_limit;
}

static bool find_file(const skf__device *device, char path[PATH_MAX])
{
    const skf__gpu *gpu = skf__gpu_of(device);
    return skf__plan_file_path(path, PATH_MAX, gpu->model, gpu->processors, cudnnGetVersion());
}

bool skf__cuda_recall(const skf__device *device, const skf__cache_key *key, skf__engine_choice *choice)
{
    char path[PATH_MAX];
    return find_file(device, path) && skf__plan_file_find(path, key, choice);
}

void skf__cuda_remember(const skf__device *device, const skf__cache_key *key, const skf__engine_choice *choice)
{
    char path[PATH_MAX];
    if (skf__cuda_host->self()->error == SKF_OK && find_file(device, path))
        skf__plan_file_add(path, key, choice);
}

/* The workspace bypasses the caching allocator, so that a loser leaves nothing behind and one too large is no error. */
double skf__cuda_time(skf__device *device, size_t workspace_bytes, skf__attempt attempt, void *state)
{
    void *workspace = NULL;
    if (workspace_bytes && !skf__cuda_tried(cudaMalloc(&workspace, workspace_bytes)))
        return INFINITY;
    timings++;
    bool ok = attempt(state, workspace);
    void *start = skf__cuda_queue.mark(device);
    for (int run = 0; ok && run < TIMED_RUNS; run++)
        ok = attempt(state, workspace);
    timings--;
    void *end = skf__cuda_queue.mark(device);
    const double seconds = skf__cuda_queue.seconds_between(device, start, end) / TIMED_RUNS;
    skf__cuda_queue.free_mark(device, start);
    skf__cuda_queue.free_mark(device, end);
    if (workspace)
        skf__cuda_unreserve(device, workspace);
    return ok && seconds >= 0 ? seconds : INFINITY;
}

/* A bias of NaN or an infinity decides its channel's result, whatever finite product it is added to. */
bool skf__cuda_clamps_exactly(skf__device *device, const skf__clamp_probe *probe, skf__attempt attempt, void *state)
{
    const skf_dtype dtype = probe->dtype;
    const size_t size = skf__dtype_size(dtype), bytes = (size_t)probe->channels * size;
    static const double hard[PROBED_CHANNELS] = {NAN, -INFINITY, INFINITY};
    double values[PROBED_CHANNELS];
    for (int i = 0; i < PROBED_CHANNELS; i++)
        skf__store_double(values, dtype, i, hard[i]);
    void *bias = NULL;
    if (probe->channels < PROBED_CHANNELS || skf__cuda_capturing(device) || !skf__cuda_tried(cudaMalloc(&bias, bytes)))
        return false;
    cudaStream_t stream = skf__gpu_of(device)->stream;
    const void *own_bias = *probe->bias;
    *probe->bias = bias;
    const bool ran =
        skf__cuda_tried(cudaMemsetAsync(bias, 0, bytes, stream)) &&
        skf__cuda_write(device, bias, values, PROBED_CHANNELS * size) &&
        skf__cuda_time(device, probe->workspace_bytes, attempt, state) < INFINITY &&
        skf__cuda_tried(cudaMemcpyAsync(values, probe->out, PROBED_CHANNELS * size, cudaMemcpyDeviceToHost, stream)) &&
        skf__cuda_tried(cudaStreamSynchronize(stream));
    *probe->bias = own_bias;
    skf__cuda_unreserve(device, bias);
    return ran && isnan(skf__load_double(values, dtype, 0)) && skf__load_double(values, dtype, 1) == 0 &&
           skf__load_double(values, dtype, 2) == (probe->activation == SKF__FORMULA_RELU6 ? 6 : INFINITY);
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
