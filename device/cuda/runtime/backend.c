/* The entry to libskiff-cuda.so: finding and starting GPUs, and the table of the CUDA backend. */
#include "device/cuda/program/program.h"
#include "device/cuda/runtime/gpu.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { OLDEST_ARCHITECTURE = 75 };

const skf__host *skf__cuda_host;
static uint32_t disabled_paths, loaded_at_fork_depth;
static skf__reason why_no_programs; /* empty unless they are wanted and cannot be had */

/* These stand for libskiff's functions of the same names, which it does not export. */

void skf__raise(skf_status status, const char *who, const char *format, ...)
{
    char text[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    skf__cuda_host->raise(status, who, "%s", text);
}

skf__memory skf__allocate(skf__device *device, size_t bytes)
{
    return skf__cuda_host->allocate(device, bytes);
}

void skf__deallocate(skf__memory *memory)
{
    skf__cuda_host->deallocate(memory);
}

bool skf__cuda_uses(skf__cuda_path path)
{
    return (disabled_paths >> path & 1U) == 0;
}

static void disable_paths(const char *list)
{
#define PATH_TEXT(name, text) text,
    static const char *const names[] = {SKF__CUDA_PATHS(PATH_TEXT) "all"};
    while (*list) {
        const size_t length = strcspn(list, ", ");
        size_t path = 0;
        while (path < SKF__COUNT(names) && (strlen(names[path]) != length || strncmp(names[path], list, length) != 0))
            path++;
        if (path < SKF__COUNT(names))
            disabled_paths |= path + 1 == SKF__COUNT(names) ? UINT32_MAX : 1U << path;
        else if (length)
            skf__cuda_host->warn("cuda", "SKIFF_CUDA_DISABLE names \"%.*s\", which is no path", (int)length, list);
        list += length + (list[length] != '\0');
    }
}

bool skf__cuda_tried(cudaError_t status)
{
    if (status != cudaSuccess)
        cudaGetLastError();
    return status == cudaSuccess;
}

bool skf__cuda_check(const skf__device *device, cudaError_t status, const char *doing)
{
    return skf__cuda_tried(status) || skf__fail(status == cudaErrorMemoryAllocation ? SKF_ENOMEM : SKF_EDEVICE,
                                                device->name, "%s failed: %s", doing, cudaGetErrorString(status));
}

bool skf__cuda_forked(void)
{
    return skf__cuda_host->fork_depth() != loaded_at_fork_depth;
}

bool skf__cuda_enter(const skf__device *device)
{
    if (skf__cuda_forked())
        return skf__fail(SKF_EDEVICE, device->name, "the process forked after it first used CUDA");
    return skf__cuda_check(device, cudaSetDevice(device->index), "selecting the GPU");
}

static void *reserve(skf__device *device, size_t bytes)
{
    void *segment = NULL;
    return skf__cuda_enter(device) && skf__cuda_tried(cudaMalloc(&segment, bytes)) ? segment : NULL;
}

static void unreserve(skf__device *device, void *segment)
{
    if (!skf__cuda_forked())
        skf__cuda_unreserve(device, segment);
}

static bool accelerates(skf__device *device, skf_dtype dtype)
{
    return dtype == SKF_F16 || skf__gpu_of(device)->architecture >= 80;
}

#define DEFINE_ENTRY(name)                                                        \
    static bool enter_##name(skf__device *device, const skf__##name##_args *args) \
    {                                                                             \
        return skf__cuda_enter(device) && skf__cuda_##name(device, args);         \
    }
SKF__CUDA_KERNELS(DEFINE_ENTRY)

static bool succeeded(cudaError_t status, skf__reason *why)
{
    if (status != cudaSuccess)
        snprintf(why->text, sizeof why->text, "%s", cudaGetErrorString(status));
    return skf__cuda_tried(status);
}

static int32_t count_gpus(skf__reason *why)
{
    int count = 0, driver = 0;
    snprintf(why->text, sizeof why->text, "there is no GPU");
    if (succeeded(cudaGetDeviceCount(&count), why))
        return count;
    if (!skf__cuda_tried(cudaDriverGetVersion(&driver)) || driver == 0)
        snprintf(why->text, sizeof why->text, "no NVIDIA driver is installed");
    return 0;
}

static bool start_gpu(skf__gpu *gpu, skf__reason *why)
{
    void *notes = NULL, *state = NULL;
    const unsigned mapped = cudaHostAllocMapped | cudaHostAllocPortable;
    const bool ok = succeeded(cudaStreamCreateWithFlags(&gpu->stream, cudaStreamNonBlocking), why) &&
                    succeeded(cudaHostAlloc(&notes, sizeof *gpu->notes, mapped), why) &&
                    succeeded(cudaMalloc(&state, sizeof *gpu->state), why) &&
                    succeeded(cudaMemsetAsync(state, 0, sizeof *gpu->state, gpu->stream), why) &&
                    succeeded(skf__cuda_start_transfers(gpu) ? cudaSuccess : cudaErrorMemoryAllocation, why);
    if (!ok) {
        skf__cuda_tried(cudaFree(state));
        if (notes)
            skf__cuda_tried(cudaFreeHost(notes));
        if (gpu->stream)
            skf__cuda_tried(cudaStreamDestroy(gpu->stream));
        gpu->stream = NULL;
        return false;
    }
    gpu->notes = memset(notes, 0, sizeof *gpu->notes);
    gpu->notes->state = gpu->state = state;
    skf__mutex_init(&gpu->lock, true);
    return true;
}

static bool open_gpu(skf__device *device, skf__reason *why)
{
    static skf__gpu gpus[SKF__MAX_DEVICES];
    skf__gpu *gpu = &gpus[device->index];
    struct cudaDeviceProp properties;
    if (!succeeded(cudaSetDevice(device->index), why) ||
        !succeeded(cudaGetDeviceProperties(&properties, device->index), why))
        return false;
    gpu->processors = properties.multiProcessorCount;
    gpu->architecture = properties.major * 10 + properties.minor;
    snprintf(gpu->model, sizeof gpu->model, "%s", properties.name);
    if (gpu->architecture < OLDEST_ARCHITECTURE) {
        snprintf(why->text, sizeof why->text, "%s is sm_%d, and skiff needs sm_%d or later", gpu->model,
                 gpu->architecture, OLDEST_ARCHITECTURE);
        return false;
    }
    if (!start_gpu(gpu, why))
        return false;
    device->context = gpu;
    if (*why_no_programs.text)
        SKF__WARN_SLOW("cuda", "%s, so each elementwise op is a kernel of its own", why_no_programs.text);
    return true;
}

#define NAME_ENTRY(name) .name = enter_##name,
static skf__backend backend = {.count = count_gpus,
                               .open = open_gpu,
                               .reserve = reserve,
                               .unreserve = unreserve,
                               .upload = skf__cuda_upload,
                               .download = skf__cuda_download,
                               .synchronize = skf__cuda_synchronize,
                               .accelerates = accelerates,
                               .queue = &skf__cuda_queue,
                               .fuses = true,
                               SKF__CUDA_KERNELS(NAME_ENTRY)};

const void *skf__plugin(const skf__host *host)
{
    if (strcmp(host->version, SKF__PLUGIN_VERSION) != 0)
        return NULL;
    skf__cuda_host = host;
    loaded_at_fork_depth = host->fork_depth();
    const char *list = getenv("SKIFF_CUDA_DISABLE");
    disable_paths(list ? list : "");
    skf__reason why = {""};
    if (skf__cuda_uses(SKF__PATH_PROGRAMS) && skf__cuda_start_programs(&why))
        backend.program = skf__cuda_program;
    else
        why_no_programs = why;
    return &backend;
}
