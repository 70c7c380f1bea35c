/* The CUDA runtime's streams, events and graphs.
 * Work runs as late as it may, only when something waits for it, so a wait that is missing gives a wrong result. */
#include "tests/cuda/emulator/emulator.h"

#include <stdlib.h>

enum { PARAMETER_BYTES = 32764, LONGEST_QUEUE = 1000, MAX_STREAMS = 16 };

/* The moment at which a stream has run this much work. */
typedef struct {
    cudaStream_t stream; /* NULL is always past */
    int64_t count;
} point;

typedef struct work {
    struct work *next;
    point awaited;
    cudaEvent_t timed;
    const struct work *graph;
    void (*run)(const void *state); /* or NULL */
    unsigned blocks, threads;
    _Alignas(16) char state[];
} work;

struct CUgraph_st {
    work *first, *last;
    int device;
};
struct CUgraphExec_st {
    struct CUgraph_st nodes;
};
struct CUstream_st {
    struct CUgraph_st queue;
    int64_t queued, done;
    cudaGraph_t capture;
};
struct CUevent_st {
    point recorded;
    double milliseconds;
    int device;
    bool timing, queried;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUstream_st streams[MAX_STREAMS];
static int stream_count, captures;
static double clock_milliseconds;

void emulate_delay(double milliseconds)
{
    clock_milliseconds += milliseconds;
}

static void perform(const work *item, int device)
{
    for (const work *node = item->graph; node; node = node->next)
        perform(node, device);
    if (item->timed)
        item->timed->milliseconds = clock_milliseconds;
    if (!item->run)
        return;
    emulate_access(device, true);
    if (item->blocks) {
        emulate_grid(item->run, item->state, item->blocks, item->threads);
        emulate_delay(0.001);
    } else {
        item->run(item->state);
    }
    emulate_access(device, false);
}

static void run_until(point goal)
{
    for (cudaStream_t stream = goal.stream; stream && stream->queue.first && stream->done < goal.count;
         stream->done++) {
        work *item = stream->queue.first;
        run_until(item->awaited);
        perform(item, stream->queue.device);
        stream->queue.first = item->next;
        free(item);
    }
}

static cudaError_t wait_for(point goal)
{
    pthread_mutex_lock(&lock);
    run_until(goal);
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

static point end_of(cudaStream_t stream)
{
    pthread_mutex_lock(&lock);
    const point end = {stream, stream->queued};
    pthread_mutex_unlock(&lock);
    return end;
}

static void finish_device(int device)
{
    for (int i = 0; i < __atomic_load_n(&stream_count, __ATOMIC_ACQUIRE); i++)
        if (streams[i].queue.device == device)
            wait_for(end_of(&streams[i]));
}

void emulate_wait(int device)
{
    if (__atomic_load_n(&captures, __ATOMIC_RELAXED))
        emulate_fault("waiting for a whole GPU, as cudaFree does, breaks a capture");
    finish_device(device);
}

static cudaError_t append(cudaStream_t stream, const work *head, const void *state, size_t bytes)
{
    if (!stream || stream->queue.device != emulated_device() || bytes > PARAMETER_BYTES)
        return cudaErrorInvalidValue;
    if (stream->capture && !head->run)
        return cudaErrorStreamCaptureUnsupported;
    work *item = malloc(sizeof *item + bytes);
    if (!item)
        return cudaErrorMemoryAllocation;
    *item = *head;
    if (bytes)
        memcpy(item->state, state, bytes);
    pthread_mutex_lock(&lock);
    cudaGraph_t list = stream->capture ? stream->capture : &stream->queue;
    *(list->first ? &list->last->next : &list->first) = item;
    list->last = item;
    stream->queued += !stream->capture;
    run_until((point){stream, stream->queued - LONGEST_QUEUE});
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t emulate_queue(cudaStream_t stream, void (*run)(const void *state), const void *state, size_t bytes,
                          unsigned blocks, unsigned threads)
{
    return append(stream, &(work){.run = run, .blocks = blocks, .threads = threads}, state, bytes);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags)
{
    if (flags != cudaStreamNonBlocking)
        emulate_fault("a stream would wait for other libraries' work on the default stream");
    pthread_mutex_lock(&lock);
    *pStream = stream_count < MAX_STREAMS ? &streams[stream_count] : NULL;
    if (*pStream) {
        (*pStream)->queue.device = emulated_device();
        __atomic_store_n(&stream_count, stream_count + 1, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&lock);
    return *pStream ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return stream->capture ? cudaErrorStreamCaptureUnsupported : wait_for(end_of(stream));
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    return cudaStreamSynchronize(stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags)
{
    return flags ? cudaErrorInvalidValue : append(stream, &(work){.awaited = event->recorded}, NULL, 0);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags)
{
    if (!(*event = malloc(sizeof **event)))
        return cudaErrorMemoryAllocation;
    **event = (struct CUevent_st){.device = emulated_device(), .timing = !(flags & cudaEventDisableTiming)};
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    if (event->timing)
        wait_for(event->recorded); /* which writes to it */
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    if (event->device != stream->queue.device)
        return cudaErrorInvalidResourceHandle;
    const cudaError_t status = append(stream, &(work){.timed = event->timing ? event : NULL}, NULL, 0);
    event->recorded = end_of(stream);
    event->queried = false;
    return status;
}

/* The first answer is "not yet", so that callers take both of their paths. */
cudaError_t cudaEventQuery(cudaEvent_t event)
{
    const bool asked_before = event->queried;
    event->queried = true;
    return asked_before ? wait_for(event->recorded) : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return wait_for(event->recorded);
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    *ms = (float)(end->milliseconds - start->milliseconds);
    return start->timing && end->timing ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *pCaptureStatus)
{
    *pCaptureStatus = stream->capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    if (mode != cudaStreamCaptureModeRelaxed)
        emulate_fault("only a relaxed capture lets the allocator call cudaMalloc");
    if (stream->capture || !(stream->capture = malloc(sizeof *stream->capture)))
        return cudaErrorIllegalState;
    *stream->capture = (struct CUgraph_st){.device = stream->queue.device};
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
    return *pGraphExec ? cudaSuccess : cudaErrorMemoryAllocation;
}

static void free_list(work *first)
{
    for (work *next; first; first = next) {
        next = first->next;
        free(first);
    }
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    free_list(graph->first);
    free(graph);
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    finish_device(graphExec->nodes.device);
    free_list(graphExec->nodes.first);
    free(graphExec);
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    if (stream->queue.device != graphExec->nodes.device)
        return cudaErrorInvalidValue;
    return append(stream, &(work){.graph = graphExec->nodes.first}, NULL, 0);
}
