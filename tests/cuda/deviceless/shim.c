/* Gives cuDNN a description wherever the backend gives it a handle, and stands in for the rest of the backend.
 * The linker sends the backend's calls to the functions named __wrap_, which reach cuDNN's by the names __real_. */
#include "tests/cuda/deviceless/deviceless.h"

#include <cudnn.h>
#include <stdio.h>
#include <stdlib.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define WRAPPED(name) __typeof__(name) __wrap_##name, __real_##name
WRAPPED(cudnnBackendCreateDescriptor);
WRAPPED(cudnnBackendSetAttribute);
WRAPPED(cudnnBackendGetAttribute);
WRAPPED(cudnnBackendFinalize);
WRAPPED(cudnnBackendExecute);

tally counted;
bool compiles;
static skf__gpu gpu;
static cudnnBackendDescriptor_t properties, newest_plan;

skf__device *describe_gpu(int32_t architecture)
{
    static skf__device device = {.context = &gpu, .name = "cuda:0"};
    char text[1024];
    const int length = snprintf(
        text, sizeof text,
        "{\"deviceName\":\"GPU\",\"deviceVer\":%d,\"driverVer\":%d,\"cudaDeviceId\":0,\"pciDeviceId\":0,"
        "\"isTccDriver\":0,"
        "\"multiProcessorCount\":108,\"warpSize\":32,\"supportCoopLaunch\":1,\"totalGlobalMem\":42949672960,"
        "\"maxSharedMemoryPerBlock\":49152,\"maxSharedMemoryPerBlockOptin\":%d,\"reservedSharedMemoryPerBlock\":1024,"
        "\"regsPerBlock\":65536,\"maxRegistersPerSM\":65536,\"maxCtasPerSM\":32,\"maxThreadsPerSM\":2048,"
        "\"maxThreadsPerBlock\":1024,\"maxBlockSize\":[1024,1024,64],\"maxGridSize\":[2147483647,65535,65535],"
        "\"smClockRateKHz\":1500000,\"memClockRateKHz\":1500000,\"l2CacheSize\":41943040,"
        "\"oversizedSharedMemoryPerBlock\":0,\"memoryBusWidth\":5120}",
        architecture * 10, CUDART_VERSION, architecture < 90 ? 166912 : 232448);
    gpu.architecture = architecture;
    gpu.cudnn = (cudnnHandle_t)&gpu;
    if (properties)
        cudnnBackendDestroyDescriptor(properties);
    const bool ok = !cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &properties) &&
                    !cudnnBackendSetAttribute(properties, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                              length + 1, text) &&
                    !cudnnBackendFinalize(properties);
    return ok ? &device : NULL;
}

cudnnStatus_t __wrap_cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t *made)
{
    const cudnnStatus_t status = __real_cudnnBackendCreateDescriptor(type, made);
    if (status)
        return status;
    newest_plan = type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR ? *made : newest_plan == *made ? NULL : newest_plan;
    if (type != CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR && type != CUDNN_BACKEND_ENGINE_DESCRIPTOR && *made != newest_plan)
        return status;
    const cudnnBackendAttributeName_t name = *made == newest_plan ? CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP
                                             : type == CUDNN_BACKEND_ENGINE_DESCRIPTOR
                                                 ? CUDNN_ATTR_ENGINE_DEVICEPROP
                                                 : CUDNN_ATTR_ENGINEHEUR_DEVICEPROP;
    return __real_cudnnBackendSetAttribute(*made, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &properties);
}

cudnnStatus_t __wrap_cudnnBackendSetAttribute(cudnnBackendDescriptor_t target, cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, int64_t count, const void *values)
{
    if (type == CUDNN_TYPE_HANDLE)
        return CUDNN_STATUS_SUCCESS;
    const cudnnStatus_t status = __real_cudnnBackendSetAttribute(target, name, type, count, values);
    counted.refused_settings += status != CUDNN_STATUS_SUCCESS;
    return status;
}

/* A plan cannot be finished: the last step, loading its kernels, needs the driver. */
cudnnStatus_t __wrap_cudnnBackendFinalize(cudnnBackendDescriptor_t target)
{
    if (target != newest_plan)
        return __real_cudnnBackendFinalize(target);
    const cudnnStatus_t status = compiles ? __real_cudnnBackendFinalize(target) : CUDNN_STATUS_SUCCESS;
    if (status && status != CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER)
        return status;
    counted.plans++;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t __wrap_cudnnBackendGetAttribute(cudnnBackendDescriptor_t source, cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, int64_t room, int64_t *count,
                                              void *values)
{
    if (name != CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
        return __real_cudnnBackendGetAttribute(source, name, type, room, count, values);
    *(int64_t *)values = 0;
    if (count)
        *count = 1;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t __wrap_cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                         cudnnBackendDescriptor_t pack)
{
    return handle && plan && pack ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* cudnn-frontend asks the runtime which architecture it is planning for. */

cudaError_t cudaGetDevice(int *device)
{
    *device = 0;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    *prop = (struct cudaDeviceProp){.major = gpu.architecture / 10, .minor = gpu.architecture % 10};
    return device ? cudaErrorInvalidDevice : cudaSuccess;
}

/* The rest of the backend. Every candidate runs equally fast, and one choice is remembered. */

const skf__host *skf__cuda_host = &(const skf__host){.try_malloc = malloc, .free = free};
static struct {
    skf__cache_key key;
    skf__engine_choice choice;
} saved;

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
void skf__raise(skf_status status, const char *who, const char *format, ...)
{
    fprintf(stderr, "%s: %s\n", who, format);
}

skf__memory skf__allocate(skf__device *device, size_t bytes)
{
    return (skf__memory){&gpu, NULL};
}

void skf__deallocate(skf__memory *memory)
{
}

void skf__cuda_warn_slow(bool *said, const char *who, const char *format, ...)
{
}

bool skf__cuda_uses(skf__cuda_path path)
{
    return true;
}

bool skf__cuda_capturing(const skf__device *device)
{
    return false;
}

int64_t skf__cuda_workspace_limit(void)
{
    return INT64_MAX;
}

struct cudnnContext *skf__cudnn_handle(skf__device *device)
{
    return gpu.cudnn;
}

skf__outcome skf__cudnn_outcome(const skf__device *device, int status, const char *doing)
{
    return status ? SKF__FAILED : SKF__DONE;
}

double skf__cuda_time(skf__device *device, size_t workspace_bytes, skf__attempt attempt, void *state)
{
    return attempt(state, NULL) ? 1 : INFINITY;
}

bool skf__cuda_clamps_exactly(skf__device *device, const skf__clamp_probe *probe, skf__attempt attempt, void *state)
{
    return true;
}

bool skf__cuda_recall(const skf__device *device, const skf__cache_key *key, skf__engine_choice *choice)
{
    *choice = saved.choice;
    const bool found = memcmp(key, &saved.key, sizeof *key) == 0;
    counted.restored += found;
    return found;
}

void skf__cuda_remember(const skf__device *device, const skf__cache_key *key, const skf__engine_choice *choice)
{
    saved.key = *key;
    saved.choice = *choice;
    counted.saved++;
}

skf__outcome skf__cuda_run_plan(skf__device *device, const skf__planner *planner, const skf__cache_key *key,
                                const void *problem)
{
    bool failed = false;
    void *plan = planner->build(device, problem, &failed);
    if (!plan)
        return SKF__DECLINED;
    const skf__outcome outcome = planner->run(device, plan, problem);
    planner->destroy(plan);
    return outcome;
}
/* NOLINTEND(misc-unused-parameters) */
