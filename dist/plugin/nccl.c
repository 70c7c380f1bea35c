/* The transport for GPU memory, on NCCL. It has one communicator, since the kernels of two can wait for each other. */
#include "dist/transport.h"

#include <cuda_runtime_api.h>
#include <nccl.h>
#include <stdio.h>

_Static_assert(sizeof(ncclUniqueId) == sizeof(skf__gpu_ticket), "a ticket is NCCL's unique id");

static struct {
    int gpu;
    skf__place place;
    ncclComm_t communicator;
    cudaStream_t beside; /* of SKF__GRADIENTS */
    cudaEvent_t event;
} nccl;

static bool nccl_ok(ncclResult_t result, skf__reason *why)
{
    if (result != ncclSuccess)
        snprintf(why->text, sizeof why->text,
                 "NCCL: %s (NCCL_DEBUG=WARN says more; SKIFF_NCCL=0 goes through the host)",
                 ncclGetErrorString(result));
    return result == ncclSuccess;
}

static bool cuda_ok(cudaError_t result, skf__reason *why)
{
    if (result != cudaSuccess)
        snprintf(why->text, sizeof why->text, "CUDA: %s", cudaGetErrorString(result));
    return result == cudaSuccess;
}

static bool make_ticket(skf__gpu_ticket *ticket, skf__reason *why)
{
    ncclUniqueId id;
    if (!nccl_ok(ncclGetUniqueId(&id), why))
        return false;
    memcpy(ticket, &id, sizeof id);
    return true;
}

static bool open_communicator(int32_t gpu, const skf__place *place, const skf__gpu_ticket *ticket, skf__reason *why)
{
    ncclUniqueId id;
    memcpy(&id, ticket, sizeof id);
    nccl.gpu = gpu;
    nccl.place = *place;
    int lowest, highest;
    return cuda_ok(cudaSetDevice(gpu), why) && cuda_ok(cudaDeviceGetStreamPriorityRange(&lowest, &highest), why) &&
           cuda_ok(cudaStreamCreateWithPriority(&nccl.beside, cudaStreamNonBlocking, highest), why) &&
           cuda_ok(cudaEventCreateWithFlags(&nccl.event, cudaEventDisableTiming), why) &&
           nccl_ok(ncclCommInitRank(&nccl.communicator, place->size, id, place->rank), why);
}

/* Makes later work in `waiting` follow what `first` holds now. */
static bool follow(cudaStream_t waiting, cudaStream_t first, skf__reason *why)
{
    return cuda_ok(cudaEventRecord(nccl.event, first), why) &&
           cuda_ok(cudaStreamWaitEvent(waiting, nccl.event, 0), why);
}

static ncclResult_t enqueue(const skf__collective *c, cudaStream_t stream)
{
    ncclComm_t all = nccl.communicator;
    const size_t bytes = (size_t)c->count * skf__dtype_size(c->dtype), share = bytes / (size_t)nccl.place.size;
    if (c->kind == SKF__BROADCAST)
        return ncclBroadcast(c->data, c->data, bytes, ncclUint8, c->root, all, stream);
    if (c->kind == SKF__ALL_GATHER)
        return ncclAllGather((char *)c->data + share * (size_t)nccl.place.rank, c->data, share, ncclUint8, all, stream);
    static const ncclDataType_t types[] = {SKF__DTYPES(SKF__IN_NCCL)};
    const ncclRedOp_t op = c->reduction == SKF_RANKS_MIN ? ncclMin : c->reduction == SKF_RANKS_MAX ? ncclMax : ncclSum;
    return ncclAllReduce(c->data, c->data, (size_t)c->count, types[c->dtype], op, all, stream);
}

static bool launch(const skf__collective *collective, void *stream, skf__reason *why)
{
    const bool beside = collective->channel == SKF__GRADIENTS;
    return cuda_ok(cudaSetDevice(nccl.gpu), why) && (!beside || follow(nccl.beside, stream, why)) &&
           nccl_ok(enqueue(collective, beside ? nccl.beside : stream), why);
}

static bool finish(skf__channel channel, void *stream, skf__reason *why)
{
    ncclResult_t fault;
    return nccl_ok(ncclCommGetAsyncError(nccl.communicator, &fault), why) && nccl_ok(fault, why) &&
           (channel != SKF__GRADIENTS || follow(stream, nccl.beside, why));
}

static void close_communicator(bool abandon)
{
    if (nccl.communicator)
        (abandon ? ncclCommAbort : ncclCommDestroy)(nccl.communicator);
    nccl.communicator = NULL;
}

const skf__gpu_transport skf__nccl = {"cuda", make_ticket, open_communicator, launch, finish, close_communicator};
