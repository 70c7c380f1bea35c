/* The CUDA runtime's calls on devices and memory.
 * There are two GPUs. Fresh memory holds NaN and, given protection keys, the host cannot touch it. */
#include "tests/cuda/emulator/emulator.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { GPUS = 2, PROCESSORS = 3, MAX_SEGMENTS = 256, POISONED_BYTES = 4 << 20 };
#define MEMORY_BYTES ((size_t)2 << 30)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread int current_device;
static size_t used_bytes[GPUS];
static struct {
    void *data;
    size_t bytes;
    int device;
} segments[MAX_SEGMENTS];

static int keys[GPUS]; /* of memory protection; -1 where the processor has none */

int emulated_device(void)
{
    return current_device;
}

void emulate_access(int device, bool allowed)
{
    if (keys[device] > 0)
        pkey_set(keys[device], allowed ? 0 : PKEY_DISABLE_ACCESS);
}

bool emulated_quirk(const char *name)
{
    const char *quirks = getenv("EMULATED_QUIRKS");
    return quirks && strstr(quirks, name);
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
    pthread_mutex_lock(&lock);
    for (int i = 0; devPtr && i < MAX_SEGMENTS; i++) {
        if (segments[i].data == devPtr) {
            emulate_wait(segments[i].device);
            munmap(devPtr, segments[i].bytes);
            used_bytes[segments[i].device] -= segments[i].bytes;
            segments[i].data = NULL;
        }
    }
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned int flags)
{
    (void)flags;
    return (*pHost = malloc(size)) ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFreeHost(void *ptr)
{
    free(ptr);
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
    *canAccessPeer = device != peerDevice;
    return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned int flags)
{
    static bool enabled[GPUS];
    if (peerDevice == current_device || flags || __atomic_exchange_n(&enabled[current_device], true, __ATOMIC_RELAXED))
        emulate_fault("peer access is enabled wrongly, or twice");
    return cudaSuccess;
}

typedef struct {
    void *to;
    const void *from; /* NULL fills with `byte` */
    size_t bytes;
    int byte, peer; /* the GPU that is read, if it is another, or -1 */
} copy;

static void run_copy(const void *state)
{
    const copy *c = state;
    if (c->peer >= 0)
        emulate_access(c->peer, true);
    if (c->from)
        memcpy(c->to, c->from, c->bytes);
    else
        memset(c->to, c->byte, c->bytes);
    if (c->peer >= 0)
        emulate_access(c->peer, false);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind, cudaStream_t stream)
{
    enum cudaStreamCaptureStatus capture;
    if (cudaStreamIsCapturing(stream, &capture) || (capture && kind != cudaMemcpyDeviceToDevice))
        emulate_fault("a graph would keep an address on the host");
    return emulate_queue(stream, run_copy, &(copy){dst, src, count, 0, -1}, sizeof(copy), 0, 0);
}

cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice, size_t count,
                                cudaStream_t stream)
{
    if (dstDevice != current_device)
        return cudaErrorInvalidDevice;
    return emulate_queue(stream, run_copy, &(copy){dst, src, count, 0, srcDevice}, sizeof(copy), 0, 0);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    return emulate_queue(stream, run_copy, &(copy){devPtr, NULL, count, value, -1}, sizeof(copy), 0, 0);
}
