/* The stream that a thread's work goes to, timing marks on it, and CUDA graphs.
 *
 * A capture has a stream of its own, so that it does not take in other threads' work. */
#include "device/cuda/runtime/gpu.h"

typedef struct {
    cudaGraphExec_t executable;
    uint64_t first_draw;
    bool draws;
} graph;

static __thread struct {
    const skf__device *device;
    skf__random start;
    bool draws, uploads;
} capture;

typedef struct postponed_segment {
    struct postponed_segment *next;
    void *segment;
} postponed_segment;

static struct {
    skf__mutex lock;
    int32_t captures;
    postponed_segment *first;
} postponed = {.lock = SKF__MUTEX_INIT};

bool skf__cuda_capturing(const skf__device *device)
{
    return capture.device == device;
}

cudaStream_t skf__cuda_stream(const skf__device *device)
{
    const skf__gpu *gpu = skf__gpu_of(device);
    return capture.device == device ? gpu->capture_stream : gpu->stream;
}

void skf__cuda_note_upload(void)
{
    capture.uploads = true;
}

skf__cuda_draw skf__cuda_draw_of(const skf__device *device, skf__random draw)
{
    const bool shifts = capture.device == device && draw.seed == capture.start.seed && draw.draw >= capture.start.draw;
    capture.draws |= shifts;
    return (skf__cuda_draw){draw, shifts ? &skf__gpu_of(device)->state->random_shift : NULL};
}

void skf__cuda_unreserve(skf__device *device, void *segment)
{
    skf__mutex_lock(&postponed.lock);
    postponed_segment *entry = postponed.captures ? skf__cuda_host->try_malloc(sizeof *entry) : NULL;
    if (entry) {
        *entry = (postponed_segment){postponed.first, segment};
        postponed.first = entry;
    } else if (skf__cuda_tried(cudaSetDevice(device->index))) {
        skf__cuda_tried(cudaFree(segment));
    }
    skf__mutex_unlock(&postponed.lock);
}

static void count_captures(int32_t change)
{
    skf__mutex_lock(&postponed.lock);
    postponed.captures += change;
    while (postponed.captures == 0 && postponed.first) {
        postponed_segment *entry = postponed.first;
        postponed.first = entry->next;
        skf__cuda_tried(cudaFree(entry->segment));
        skf__cuda_host->free(entry);
    }
    skf__mutex_unlock(&postponed.lock);
}

static void count_graphs(skf__gpu *gpu, int32_t change)
{
    skf__mutex_lock(&gpu->lock);
    gpu->graphs += change;
    if (gpu->graphs == 0)
        skf__cache_unpin(&gpu->plans);
    skf__mutex_unlock(&gpu->lock);
}

static bool begin_capture(skf__device *device)
{
    if (!skf__cuda_enter(device))
        return false;
    skf__gpu *gpu = skf__gpu_of(device);
    skf__mutex_lock(&gpu->lock);
    count_captures(1);
    cudaError_t status = cudaSuccess;
    if (!gpu->capture_stream)
        status = cudaStreamCreateWithFlags(&gpu->capture_stream, cudaStreamNonBlocking);
    /* The relaxed mode lets the allocator call cudaMalloc meanwhile. */
    status = status ? status : cudaStreamBeginCapture(gpu->capture_stream, cudaStreamCaptureModeRelaxed);
    if (status) {
        count_captures(-1);
        skf__mutex_unlock(&gpu->lock);
        return skf__cuda_check(device, status, "starting a capture");
    }
    count_graphs(gpu, 1);
    capture.device = device;
    capture.start = skf__coming_draw(skf__cuda_host->self());
    capture.draws = capture.uploads = false;
    return true;
}

static void *end_capture(skf__device *device, bool *repeatable)
{
    skf__gpu *gpu = skf__gpu_of(device);
    capture.device = NULL;
    *repeatable = *repeatable && !capture.uploads;
    cudaGraph_t nodes = NULL;
    skf__cuda_enter(device);
    cudaError_t status = cudaStreamEndCapture(gpu->capture_stream, &nodes);
    count_captures(-1);
    skf__mutex_unlock(&gpu->lock);

    graph *made = status ? NULL : skf__cuda_host->try_malloc(sizeof *made);
    if (!status)
        status = made ? cudaGraphInstantiate(&made->executable, nodes, 0) : cudaErrorMemoryAllocation;
    if (nodes)
        skf__cuda_tried(cudaGraphDestroy(nodes));
    if (status || !made) {
        skf__cuda_host->free(made);
        count_graphs(gpu, -1);
        skf__cuda_check(device, status, "capturing a graph");
        return NULL;
    }
    made->first_draw = capture.start.draw;
    made->draws = capture.draws;
    return made;
}

static bool launch(skf__device *device, void *handle, skf__random random)
{
    if (!skf__cuda_enter(device))
        return false;
    const graph *recorded = handle;
    skf__gpu *gpu = skf__gpu_of(device);
    const skf__random shift = {random.seed, random.draw - recorded->first_draw};
    skf__mutex_lock(&gpu->lock); /* no other graph's shift may come between the two */
    const bool ok = (!recorded->draws || skf__cuda_write(device, &gpu->state->random_shift, &shift, sizeof shift)) &&
                    skf__cuda_check(device, cudaGraphLaunch(recorded->executable, gpu->stream), "launching a graph");
    skf__mutex_unlock(&gpu->lock);
    return ok;
}

static void free_graph(skf__device *device, void *handle)
{
    graph *recorded = handle;
    if (!skf__cuda_forked()) {
        skf__cuda_tried(cudaGraphExecDestroy(recorded->executable));
        count_graphs(skf__gpu_of(device), -1);
    }
    skf__cuda_host->free(recorded);
}

static void *stream(skf__device *device)
{
    return skf__cuda_enter(device) ? skf__cuda_stream(device) : NULL;
}

static void *mark(skf__device *device)
{
    cudaEvent_t event = NULL;
    if (skf__cuda_forked() || skf__cuda_capturing(device) || !skf__cuda_tried(cudaSetDevice(device->index)) ||
        !skf__cuda_tried(cudaEventCreateWithFlags(&event, cudaEventDefault)))
        return NULL;
    if (skf__cuda_tried(cudaEventRecord(event, skf__gpu_of(device)->stream)))
        return event;
    skf__cuda_tried(cudaEventDestroy(event));
    return NULL;
}

static double seconds_between(skf__device *device, void *from, void *to)
{
    (void)device;
    float milliseconds = 0;
    const bool ok = from && to && !skf__cuda_forked() && skf__cuda_tried(cudaEventSynchronize(to)) &&
                    skf__cuda_tried(cudaEventElapsedTime(&milliseconds, from, to));
    return ok ? milliseconds / 1000.0 : NAN;
}

static void free_mark(skf__device *device, void *event)
{
    (void)device;
    if (event && !skf__cuda_forked())
        skf__cuda_tried(cudaEventDestroy(event));
}

const skf__queue skf__cuda_queue = {
    .stream = stream,
    .copy_from = skf__cuda_copy_from,
    .mark = mark,
    .seconds_between = seconds_between,
    .free_mark = free_mark,
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .launch = launch,
    .free_graph = free_graph,
};
