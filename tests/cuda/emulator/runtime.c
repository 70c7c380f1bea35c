/* The calls of the CUDA runtime that the backend makes. Work runs at once, unless it is captured.
 * There are two GPUs. Fresh memory holds NaN and, given protection keys, the host cannot touch it. */
#include "tests/cuda/emulator/emulator.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { GPUS = 2, PROCESSORS = 3, MAX_SEGMENTS = 256, POISONED_BYTES = 4 << 20, PARAMETER_BYTES = 32764 };
#define MEMORY_BYTES ((size_t)2 << 30)

typedef struct work {
    struct work *next;
    void (*run)(const void *state);
    unsigned blocks, threads;
    _Alignas(16) char state[];
} work;

struct CUgraph_st {
    work *first, **end;
    int device;
};
struct CUgraphExec_st {
    struct CUgraph_st nodes;
};
struct CUstream_st {
    cudaGraph_t capture;
    int device;
};
struct CUevent_st {
    double milliseconds;
    int queries;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread int current_device;
static double clock_milliseconds;
static int captures;
static size_t used_bytes[GPUS];
static struct {
    void *data;
    size_t bytes;
    int device;
} segments[MAX_SEGMENTS];

static int keys[GPUS]; /* of memory protection; -1 where the processor has none */

static void protect(int device, unsigned rights)
{
    if (keys[device] > 0)
        pkey_set(keys[device], rights);
}

static void run_list(const work *first, int device)
{
    pthread_mutex_lock(&lock);
    protect(device, 0);
    for (const work *item = first; item; item = item->next) {
        if (item->blocks)
            emulate_grid(item->run, item->state, item->blocks, item->threads);
        else
            item->run(item->state);
    }
    protect(device, PKEY_DISABLE_ACCESS);
    pthread_mutex_unlock(&lock);
}

static void free_list(work *first)
{
    for (work *next; first; first = next) {
        next = first->next;
        free(first);
    }
}

cudaError_t emulate_queue(cudaStream_t stream, void (*run)(const void *state), const void *state, size_t bytes,
                          unsigned blocks, unsigned threads)
{
    if (!stream || stream->device != current_device || bytes > PARAMETER_BYTES)
        return cudaErrorInvalidValue;
    work *item = malloc(sizeof *item + bytes);
    if (!item)
        return cudaErrorMemoryAllocation;
    *item = (work){.run = run, .blocks = blocks, .threads = threads};
    memcpy(item->state, state, bytes);
    if (stream->capture) {
        *stream->capture->end = item;
        stream->capture->end = &item->next;
        return cudaSuccess;
    }
    run_list(item, stream->device);
    free(item);
    return cudaSuccess;
}

void emulate_delay(double milliseconds)
{
    clock_milliseconds += milliseconds;
}

cudaError_t cudaGetLastError(void)
{
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorMemoryAllocation ? "out of memory" : "emulated error";
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = GPUS;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    current_device = device;
    return device >= 0 && device < GPUS ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    (void)device;
    *prop = (struct cudaDeviceProp){.name = "Emulated GPU", .major = 9, .multiProcessorCount = PROCESSORS};
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    pthread_mutex_lock(&lock);
    int i = 0;
    while (i < MAX_SEGMENTS && segments[i].data)
        i++;
    void *data = i < MAX_SEGMENTS && size <= MEMORY_BYTES - used_bytes[current_device]
                     ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                     : MAP_FAILED;
    if (data != MAP_FAILED) {
        memset(data, 0xff, size < POISONED_BYTES ? size : POISONED_BYTES);
        if (keys[current_device] == 0)
            keys[current_device] = pkey_alloc(0, PKEY_DISABLE_ACCESS);
        pkey_mprotect(data, size, PROT_READ | PROT_WRITE, keys[current_device]);
        *devPtr = segments[i].data = data;
        segments[i].bytes = size;
        segments[i].device = current_device;
        used_bytes[current_device] += size;
    }
    pthread_mutex_unlock(&lock);
    return data != MAP_FAILED ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void *devPtr)
{
    if (__atomic_load_n(&captures, __ATOMIC_RELAXED))
        emulate_fault("cudaFree waits for the device, which breaks a capture");
    pthread_mutex_lock(&lock);
    for (int i = 0; devPtr && i < MAX_SEGMENTS; i++) {
        if (segments[i].data == devPtr) {
            munmap(devPtr, segments[i].bytes);
            used_bytes[segments[i].device] -= segments[i].bytes;
            segments[i].data = NULL;
        }
    }
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

static cudaError_t allocated(const void *block)
{
    return block ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned int flags)
{
    (void)flags;
    return allocated(*pHost = malloc(size));
}

cudaError_t cudaFreeHost(void *ptr)
{
    free(ptr);
    return cudaSuccess;
}

typedef struct {
    void *to;
    const void *from;
    size_t bytes;
} copy;

static void run_copy(const void *state)
{
    const copy *c = state;
    memcpy(c->to, c->from, c->bytes);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind, cudaStream_t stream)
{
    (void)kind;
    return emulate_queue(stream, run_copy, &(copy){dst, src, count}, sizeof(copy), 0, 0);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags)
{
    (void)flags;
    *pStream = calloc(1, sizeof **pStream);
    if (*pStream)
        (*pStream)->device = current_device;
    return allocated(*pStream);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    free(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return stream->capture ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags)
{
    (void)event;
    (void)flags;
    return cudaStreamSynchronize(stream);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags)
{
    (void)flags;
    return allocated(*event = calloc(1, sizeof **event));
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    event->milliseconds = clock_milliseconds;
    return cudaStreamSynchronize(stream);
}

/* The first answer is "not yet", so that callers take both of their paths. */
cudaError_t cudaEventQuery(cudaEvent_t event)
{
    return event->queries++ ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return event ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    *ms = (float)(end->milliseconds - start->milliseconds);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    (void)mode;
    if (stream->capture || !(stream->capture = malloc(sizeof *stream->capture)))
        return cudaErrorIllegalState;
    *stream->capture = (struct CUgraph_st){.end = &stream->capture->first, .device = stream->device};
    __atomic_fetch_add(&captures, 1, __ATOMIC_RELAXED);
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    *pGraph = stream->capture;
    stream->capture = NULL;
    __atomic_fetch_sub(&captures, 1, __ATOMIC_RELAXED);
    return *pGraph ? cudaSuccess : cudaErrorIllegalState;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long flags)
{
    (void)flags;
    *pGraphExec = malloc(sizeof **pGraphExec);
    if (*pGraphExec) {
        (*pGraphExec)->nodes = *graph;
        graph->first = NULL;
    }
    return allocated(*pGraphExec);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    free_list(graph->first);
    free(graph);
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    free_list(graphExec->nodes.first);
    free(graphExec);
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    if (stream->capture || stream->device != graphExec->nodes.device)
        return cudaErrorInvalidValue;
    run_list(graphExec->nodes.first, stream->device);
    return cudaSuccess;
}
