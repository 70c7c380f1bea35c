/* A stand-in for NCCL, on MPI and the emulated GPU, which is as strict as NCCL's manual allows the real one to be.
 *
 * Every call blocks until all ranks have made one, and ends the process unless they have made the same, whatever the
 * communicator. A result is written as late as its stream allows. Only one thread at a time may call. */
#include "tests/cuda/emulator/emulator.h"

#include <mpi.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MAX_RANKS = 8, PATIENCE_MILLISECONDS = 60000 };

struct ncclComm {
    int number, ranks;
};

typedef struct {
    char text[96];
} call;

static int opened, alive;

/* The real call would wait for ever. */
static void meet(const char *name, const struct ncclComm *comm, size_t count)
{
    call mine = {{0}}, all[MAX_RANKS];
    snprintf(mine.text, sizeof mine.text, "%s of %zu on communicator %d", name, count, comm->number);
    MPI_Request request;
    MPI_Iallgather(&mine, sizeof mine, MPI_BYTE, all, sizeof mine, MPI_BYTE, MPI_COMM_WORLD, &request);
    for (int done = 0, naps = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done; naps++) {
        if (naps == PATIENCE_MILLISECONDS)
            emulate_fault("NCCL has deadlocked");
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int rank = 0; rank < comm->ranks; rank++) {
        if (strcmp(all[rank].text, mine.text) != 0) {
            fprintf(stderr, "%s meets rank %d's %s\n", mine.text, rank, all[rank].text);
            emulate_fault("the ranks call NCCL in different orders");
        }
    }
}

/* The CUDA runtime registers an exit handler when it starts, which is by the time that a communicator opens. */
static void unload_runtime(void)
{
    if (alive > 0)
        emulate_fault("CUDA shuts down before a communicator is closed");
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclSuccess ? "no error" : "mock error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    memset(uniqueId, 'a' + opened, sizeof *uniqueId);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    if (nranks > MAX_RANKS || rank >= nranks || commId.internal[0] != 'a' + opened || !(*comm = malloc(sizeof **comm)))
        return ncclInvalidArgument;
    if (opened == 0)
        atexit(unload_runtime);
    **comm = (struct ncclComm){opened++, nranks};
    alive++;
    meet("opening", *comm, 0);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    alive--;
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    meet("closing", comm, 0);
    emulate_wait(emulated_device());
    return ncclCommAbort(comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    *asyncError = ncclSuccess;
    return comm ? ncclSuccess : ncclInvalidArgument;
}

typedef struct {
    void *device, *host;
    size_t bytes;
} result;

static void write_result(const void *state)
{
    const result *r = state;
    memcpy(r->device, r->host, r->bytes);
    free(r->host);
}

/* Copies the input to the host, in its turn in the stream. */
static result fetch(const void *input, size_t input_bytes, void *output, size_t bytes, cudaStream_t stream)
{
    void *host = malloc(bytes + input_bytes);
    if (!host || cudaMemcpyAsync((char *)host + bytes, input, input_bytes, cudaMemcpyDeviceToHost, stream) ||
        cudaStreamSynchronize(stream))
        emulate_fault("NCCL cannot read its input");
    return (result){output, host, bytes};
}

static ncclResult_t deliver(const result *r, cudaStream_t stream)
{
    return emulate_queue(stream, write_result, r, sizeof *r, 0, 0) ? ncclUnhandledCudaError : ncclSuccess;
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root,
                           ncclComm_t comm, cudaStream_t stream)
{
    if (datatype != ncclUint8)
        return ncclInvalidArgument;
    meet("broadcast", comm, count);
    const result r = fetch(sendbuff, count, recvbuff, count, stream);
    memcpy(r.host, (char *)r.host + count, count);
    MPI_Bcast(r.host, (int)count, MPI_BYTE, root, MPI_COMM_WORLD);
    return deliver(&r, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream)
{
    if (datatype != ncclUint8)
        return ncclInvalidArgument;
    meet("all-gather", comm, sendcount);
    const result r = fetch(sendbuff, sendcount, recvbuff, sendcount * (size_t)comm->ranks, stream);
    MPI_Allgather((char *)r.host + r.bytes, (int)sendcount, MPI_BYTE, r.host, (int)sendcount, MPI_BYTE, MPI_COMM_WORLD);
    return deliver(&r, stream);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream)
{
    if (op != ncclSum || (datatype != ncclFloat32 && datatype != ncclFloat64))
        return ncclInvalidArgument;
    meet("all-reduce", comm, count);
    const size_t bytes = count * (datatype == ncclFloat32 ? sizeof(float) : sizeof(double));
    const result r = fetch(sendbuff, bytes, recvbuff, bytes, stream);
    MPI_Allreduce((char *)r.host + bytes, r.host, (int)count, datatype == ncclFloat32 ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM,
                  MPI_COMM_WORLD);
    return deliver(&r, stream);
}

/* The emulator's streams have no priorities. */
cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = *greatestPriority = 0;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned int flags, int priority)
{
    return priority == 0 ? cudaStreamCreateWithFlags(pStream, flags) : cudaErrorInvalidValue;
}
