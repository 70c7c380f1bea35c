/* A ring of batches, and the libuv threads that fill them. */
#include "data/prefetch.h"

#include "core/memory.h"
#include "core/observe/profile.h"
#include "core/worker.h"

#include <stdio.h>

typedef struct {
    skf__batch_queue *queue;
    uv_thread_t thread;
    skf__picture_workspace workspace;
} worker;

struct skf__batch_queue {
    const skf__batch_spec *spec;
    skf__batch *ring;
    int32_t size;
    skf__loader_position ahead; /* after the newest batch */
    worker *workers;            /* with no threads, the first is the caller */
    int32_t threads;

    uv_mutex_t lock; /* over what follows */
    uv_cond_t work_added, work_done;
    int32_t oldest, count, busy;
    bool stopping;
};

static skf__batch *batch_at(const skf__batch_queue *queue, int32_t age)
{
    return &queue->ring[(queue->oldest + age) % queue->size];
}

/* Moves this thread's error to the batch. The earliest row's wins, so that timing does not choose the message. */
static void record_error(skf__batch_queue *queue, skf__batch *batch, int64_t row)
{
    uv_mutex_lock(&queue->lock);
    if (batch->status == SKF_OK || row < batch->failed_row) {
        batch->status = skf_error();
        batch->failed_row = row;
        snprintf(batch->message, sizeof batch->message, "%s", skf__loader_cause(skf_error_message()));
    }
    uv_mutex_unlock(&queue->lock);
    skf_error_clear();
}

static void fill_rows(skf__batch_queue *queue, skf__batch *batch, int64_t first, int64_t end,
                      skf__picture_workspace *workspace)
{
    SKF__SPAN("loader", "batch", NULL);
    for (int64_t row = first; row < end; row++)
        if (!skf__batch_fill(batch, queue->spec, row, workspace))
            record_error(queue, batch, row);
}

/* Fills some rows, if any are unclaimed. Called with the lock, which it gives up meanwhile. */
static bool work(skf__batch_queue *queue, skf__picture_workspace *workspace)
{
    enum { COSTLY_ROWS = 4 };
    skf__batch *batch = NULL;
    for (int32_t age = 0; !batch && age < queue->count; age++)
        if (batch_at(queue, age)->claimed < batch_at(queue, age)->count)
            batch = batch_at(queue, age);
    if (!batch)
        return false;
    const skf__batch_spec *spec = queue->spec;
    int64_t share = skf__ceil_div(batch->count, skf__max(spec->options.workers, 1));
    if (spec->dataset->source->is_costly)
        share = skf__min(share, COSTLY_ROWS);
    const int64_t first = batch->claimed, end = skf__min(first + share, batch->count);
    batch->claimed = end;
    queue->busy++;

    uv_mutex_unlock(&queue->lock);
    fill_rows(queue, batch, first, end, workspace);
    uv_mutex_lock(&queue->lock);

    batch->filled += end - first;
    if (batch->filled == batch->count) {
        uv_mutex_unlock(&queue->lock);
        if (batch->status == SKF_OK && !skf__batch_finish(batch, spec))
            record_error(queue, batch, 0);
        uv_mutex_lock(&queue->lock);
        batch->ready = true;
    }
    if (--queue->busy == 0 || batch->ready)
        uv_cond_signal(&queue->work_done);
    return true;
}

static void run_worker(void *argument)
{
    worker *self = argument;
    skf__batch_queue *queue = self->queue;
    skf__self()->quiet = skf__self()->serial = true;
    skf__name_thread("loader");
    uv_mutex_lock(&queue->lock);
    while (!queue->stopping)
        if (!work(queue, &self->workspace))
            uv_cond_wait(&queue->work_added, &queue->lock);
    uv_mutex_unlock(&queue->lock);
}

static bool start_workers(skf__batch_queue *queue)
{
    for (; queue->threads < queue->spec->options.workers; queue->threads++) {
        worker *next = &queue->workers[queue->threads];
        next->queue = queue;
        if (!skf__start_worker(&next->thread, run_worker, next, "loader_new"))
            return false;
    }
    return true;
}

skf__batch_queue *skf__batch_queue_new(const skf__batch_spec *spec)
{
    skf__batch_queue *queue = skf__calloc(1, sizeof *queue);
    if (!queue)
        return NULL;
    queue->spec = spec;
    queue->size = spec->options.workers > 0 ? spec->options.prefetch + 1 : 1;
    /* On Linux these only write to their arguments. */
    const bool locked = uv_mutex_init(&queue->lock) == 0 && uv_cond_init(&queue->work_added) == 0 &&
                        uv_cond_init(&queue->work_done) == 0;
    if ((locked || skf__fail(SKF_ENOMEM, "loader_new", "cannot make a lock")) &&
        (queue->ring = skf__calloc((size_t)queue->size, sizeof *queue->ring)) &&
        (queue->workers = skf__calloc((size_t)skf__max(spec->options.workers, 1), sizeof *queue->workers)) &&
        start_workers(queue))
        return queue;
    skf__batch_queue_free(queue, !locked);
    return NULL;
}

static bool order_batches(skf__batch_queue *queue)
{
    while (queue->count < queue->size) {
        if (skf__epoch_over(queue->spec, &queue->ahead)) {
            queue->ahead.epoch++;
            queue->ahead.consumed = 0;
        }
        skf__batch *batch = batch_at(queue, queue->count);
        if (!skf__batch_start(batch, queue->spec, &queue->ahead))
            return false;
        queue->ahead.consumed = batch->consumed_after;
        uv_mutex_lock(&queue->lock);
        queue->count++;
        uv_mutex_unlock(&queue->lock);
        uv_cond_broadcast(&queue->work_added);
    }
    return true;
}

static void work_here(skf__batch_queue *queue)
{
    skf__thread *self = skf__self();
    const bool was_quiet = self->quiet, was_serial = self->serial;
    self->quiet = self->serial = true;
    work(queue, &queue->workers[0].workspace);
    self->quiet = was_quiet;
    self->serial = was_serial;
}

const skf__batch *skf__batch_queue_wait(skf__batch_queue *queue, const skf__loader_position *position)
{
    SKF__SPAN("loader", "wait", NULL);
    if (queue->count == 0)
        queue->ahead = *position;
    if (!order_batches(queue))
        return NULL;
    const skf__batch *batch = batch_at(queue, 0);
    uv_mutex_lock(&queue->lock);
    while (!batch->ready)
        if (queue->threads == 0)
            work_here(queue);
        else
            uv_cond_wait(&queue->work_done, &queue->lock);
    uv_mutex_unlock(&queue->lock);
    return batch;
}

void skf__batch_queue_pop(skf__batch_queue *queue)
{
    skf__batch *batch = batch_at(queue, 0);
    uv_mutex_lock(&queue->lock);
    queue->oldest = (queue->oldest + 1) % queue->size;
    queue->count--;
    uv_mutex_unlock(&queue->lock);
    skf__batch_release(batch);
}

void skf__batch_queue_clear(skf__batch_queue *queue)
{
    uv_mutex_lock(&queue->lock);
    const int32_t count = queue->count;
    queue->count = 0;
    while (queue->busy > 0)
        uv_cond_wait(&queue->work_done, &queue->lock);
    uv_mutex_unlock(&queue->lock);
    for (int32_t age = 0; age < count; age++)
        skf__batch_release(batch_at(queue, age));
}

static void stop_workers(skf__batch_queue *queue)
{
    uv_mutex_lock(&queue->lock);
    queue->stopping = true;
    uv_mutex_unlock(&queue->lock);
    uv_cond_broadcast(&queue->work_added);
    for (int32_t i = 0; i < queue->threads; i++)
        uv_thread_join(&queue->workers[i].thread);
    uv_cond_destroy(&queue->work_added);
    uv_cond_destroy(&queue->work_done);
    uv_mutex_destroy(&queue->lock);
}

void skf__batch_queue_free(skf__batch_queue *queue, bool inherited)
{
    if (!queue)
        return;
    if (!inherited)
        stop_workers(queue);
    for (int32_t age = 0; age < queue->count; age++)
        skf__batch_release(batch_at(queue, age));
    /* A fork may have caught a busy worker between freeing a buffer and forgetting it. */
    for (int32_t i = 0; queue->workers && queue->busy == 0 && i < skf__max(queue->threads, 1); i++)
        skf__picture_workspace_free(&queue->workers[i].workspace);
    skf__free(queue->workers);
    skf__free(queue->ring);
    skf__free(queue);
}
