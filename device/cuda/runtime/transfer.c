/* Copies to and from a GPU, and the report of what kernels have noted.
 *
 * An upload's destination may still be in use by queued kernels, so the copy stream cannot write it. It writes a slot
 * on the GPU instead, while those kernels run, and the compute stream moves the slot into place in its turn. */
#include "device/cuda/runtime/gpu.h"
#include "device/kernels/optimizer.h"

#include <inttypes.h>

enum { SLOT_BYTES = 4 << 20, MAX_SLOTS = 96, SMALL_UPLOAD_BYTES = 2048 };

typedef struct {
    void *pinned, *landing;
    cudaEvent_t landed, emptied;
} slot;

typedef struct skf__staging {
    skf__mutex lock;
    cudaStream_t stream;
    int32_t count;
    slot slots[MAX_SLOTS]; /* the one used longest ago comes first */
} staging;

bool skf__cuda_start_transfers(skf__gpu *gpu)
{
    staging *ring = skf__cuda_host->try_malloc(sizeof *ring);
    if (!ring || !skf__cuda_tried(cudaStreamCreateWithFlags(&ring->stream, cudaStreamNonBlocking))) {
        skf__cuda_host->free(ring);
        return false;
    }
    skf__mutex_init(&ring->lock, false);
    ring->count = 0;
    gpu->staging = ring;
    return true;
}

static bool add_slot(skf__device *device, staging *ring)
{
    slot fresh = {0};
    if (ring->count < MAX_SLOTS && skf__cuda_tried(cudaEventCreateWithFlags(&fresh.landed, cudaEventDisableTiming)) &&
        skf__cuda_tried(cudaEventCreateWithFlags(&fresh.emptied, cudaEventDisableTiming)) &&
        skf__cuda_tried(cudaMalloc(&fresh.landing, SLOT_BYTES)) &&
        skf__cuda_tried(cudaHostAlloc(&fresh.pinned, SLOT_BYTES, cudaHostAllocDefault))) {
        ring->slots[ring->count++] = fresh;
        return true;
    }
    if (fresh.landing)
        skf__cuda_unreserve(device, fresh.landing);
    if (fresh.emptied)
        skf__cuda_tried(cudaEventDestroy(fresh.emptied));
    if (fresh.landed)
        skf__cuda_tried(cudaEventDestroy(fresh.landed));
    return false;
}

/* An idle slot, else a new one, else the one that will be idle first. NULL if there are none. */
static const slot *next_slot(skf__device *device, staging *ring)
{
    const bool idle = ring->count > 0 && skf__cuda_tried(cudaEventQuery(ring->slots[0].emptied));
    if (idle || !add_slot(device, ring)) {
        if (ring->count == 0)
            return NULL;
        const slot oldest = ring->slots[0];
        memmove(ring->slots, ring->slots + 1, (size_t)(ring->count - 1) * sizeof oldest);
        ring->slots[ring->count - 1] = oldest;
    }
    return &ring->slots[ring->count - 1];
}

static cudaError_t copy_and_wait(const skf__gpu *gpu, void *to, const void *from, size_t bytes,
                                 enum cudaMemcpyKind kind)
{
    const cudaError_t status = cudaMemcpyAsync(to, from, bytes, kind, gpu->stream);
    return status ? status : cudaStreamSynchronize(gpu->stream);
}

static cudaError_t stage(const skf__gpu *gpu, const slot *through, void *destination, const void *host, size_t bytes)
{
    cudaStream_t copies = gpu->staging->stream;
    cudaError_t status = cudaEventSynchronize(through->emptied);
    if (status)
        return status;
    memcpy(through->pinned, host, bytes);
    status = cudaMemcpyAsync(through->landing, through->pinned, bytes, cudaMemcpyHostToDevice, copies);
    status = status ? status : cudaEventRecord(through->landed, copies);
    status = status ? status : cudaStreamWaitEvent(gpu->stream, through->landed, 0);
    status =
        status ? status : cudaMemcpyAsync(destination, through->landing, bytes, cudaMemcpyDeviceToDevice, gpu->stream);
    return status ? status : cudaEventRecord(through->emptied, gpu->stream);
}

bool skf__cuda_upload(skf__device *device, void *destination, const void *host, size_t bytes)
{
    if (!skf__cuda_enter(device))
        return false;
    if (skf__cuda_capturing(device)) {
        skf__cuda_note_upload();
        return skf__cuda_write(device, destination, host, bytes);
    }
    const skf__gpu *gpu = skf__gpu_of(device);
    if (!skf__cuda_uses(SKF__PATH_STAGING))
        return skf__cuda_check(device, copy_and_wait(gpu, destination, host, bytes, cudaMemcpyHostToDevice), "upload");
    if (bytes <= SMALL_UPLOAD_BYTES)
        return skf__cuda_write(device, destination, host, bytes);
    cudaError_t status = cudaSuccess;
    skf__mutex_lock(&gpu->staging->lock);
    for (size_t done = 0; done < bytes && !status; done += SLOT_BYTES) {
        const size_t part = bytes - done < SLOT_BYTES ? bytes - done : SLOT_BYTES;
        const slot *through = next_slot(device, gpu->staging);
        char *to = (char *)destination + done;
        const char *from = (const char *)host + done;
        status =
            through ? stage(gpu, through, to, from, part) : copy_and_wait(gpu, to, from, part, cudaMemcpyHostToDevice);
    }
    skf__mutex_unlock(&gpu->staging->lock);
    return skf__cuda_check(device, status, "upload");
}

static bool may_wait(const skf__device *device)
{
    return skf__cuda_enter(device) &&
           (!skf__cuda_capturing(device) ||
            skf__fail(SKF_EUNSUPPORTED, "replay_run",
                      "the step reads a tensor on the host, or waits for %s, which a recorded step cannot do: make the "
                      "tensor an output of the step, and read it afterwards",
                      device->name));
}

static bool report_notes(skf__device *device)
{
    skf__cuda_notes *notes = skf__gpu_of(device)->notes;
    if (__atomic_exchange_n(&notes->stuck, 0, __ATOMIC_ACQUIRE))
        skf__cuda_host->warn("scaler_update", SKF__STUCK_WARNING);
    if (__atomic_exchange_n(&notes->attention_redone, 0, __ATOMIC_ACQUIRE))
        SKF__WARN_SLOW("attention", "scores in the thousands, or not finite, are beyond flash attention; a much slower "
                                    "kernel redoes such calls");
    if (!__atomic_exchange_n(&notes->faulted, 0, __ATOMIC_ACQUIRE))
        return true;
    skf__cuda_tried(cudaMemsetAsync(&notes->state->halted, 0, sizeof(int32_t), skf__gpu_of(device)->stream));
    if (notes->fault == SKF__CUDA_ZERO_DIVISOR)
        return skf__fail(SKF_EINVAL, notes->who, "an integer is divided by zero (found on %s)", device->name);
    return skf__fail(SKF_EINVAL, notes->who,
                     notes->fault == SKF__CUDA_BAD_LABEL
                         ? "label %" PRId64 " is out of range for %" PRId64 " classes (found on %s)"
                         : "index %" PRId64 " is out of range for an axis of length %" PRId64 " (found on %s)",
                     notes->index, notes->length, device->name);
}

bool skf__cuda_download(skf__device *device, void *host, const void *source, size_t bytes)
{
    const skf__gpu *gpu = skf__gpu_of(device);
    return may_wait(device) &&
           skf__cuda_check(device, copy_and_wait(gpu, host, source, bytes, cudaMemcpyDeviceToHost), "download") &&
           report_notes(device);
}

/* Makes what `follower` queues from now on wait for what `leader` has queued, and leaves the follower current. */
static cudaError_t follow(const skf__device *follower, const skf__device *leader)
{
    cudaEvent_t event = NULL;
    cudaError_t status = cudaSetDevice(leader->index);
    status = status ? status : cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    status = status ? status : cudaEventRecord(event, skf__gpu_of(leader)->stream);
    status = status ? status : cudaSetDevice(follower->index);
    status = status ? status : cudaStreamWaitEvent(skf__gpu_of(follower)->stream, event, 0);
    if (event)
        skf__cuda_tried(cudaEventDestroy(event));
    return status;
}

/* Where this fails, the driver carries the copies through the host. */
static void reach(const skf__device *device, const skf__device *other)
{
    const uint64_t bit = (uint64_t)1 << other->index;
    int possible = 0;
    if (!(__atomic_fetch_or(&skf__gpu_of(device)->peers, bit, __ATOMIC_RELAXED) & bit) &&
        skf__cuda_tried(cudaDeviceCanAccessPeer(&possible, device->index, other->index)) && possible)
        skf__cuda_tried(cudaDeviceEnablePeerAccess(other->index, 0));
}

static bool copy_through_host(skf__device *device, void *destination, skf__device *other, const void *source,
                              size_t bytes)
{
    void *host = skf__cuda_host->try_malloc(bytes);
    if (!host)
        return skf__fail(SKF_ENOMEM, device->name, "out of host memory for %zu bytes from %s", bytes, other->name);
    const bool ok =
        skf__cuda_download(other, host, source, bytes) && skf__cuda_upload(device, destination, host, bytes);
    skf__cuda_host->free(host);
    return ok;
}

/* The other GPU then waits for the copy, since its next kernel may write the source. */
bool skf__cuda_copy_from(skf__device *device, void *destination, skf__device *other, const void *source, size_t bytes)
{
    if (!skf__cuda_uses(SKF__PATH_PEERS) || skf__cuda_capturing(device) || skf__cuda_capturing(other))
        return copy_through_host(device, destination, other, source, bytes);
    if (!skf__cuda_enter(device))
        return false;
    reach(device, other);
    cudaStream_t stream = skf__gpu_of(device)->stream;
    cudaError_t status = follow(device, other);
    status = status ? status : cudaMemcpyPeerAsync(destination, device->index, source, other->index, bytes, stream);
    status = status ? status : follow(other, device);
    return skf__cuda_check(device, status, "a copy between GPUs") && skf__cuda_enter(device);
}

bool skf__cuda_synchronize(skf__device *device)
{
    return may_wait(device) &&
           skf__cuda_check(device, cudaStreamSynchronize(skf__gpu_of(device)->stream), "queued work") &&
           report_notes(device);
}
