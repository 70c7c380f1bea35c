/* Runs each channel's collectives in order on a thread of its own, so that they overlap with the caller's work, and so
 * that the caller can give up on one. */
#include "dist/transfer.h"

#include "core/memory.h"
#include "device/data.h"
#include "device/queue.h"

#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

enum { EAGER_POLLS = 200, POLLS_PER_NAP = 8, LONGEST_NAP = 1000000, CHECK_INTERVAL = 20000000, SECOND = 1000000000 };

struct skf__transfer {
    skf__transfer_request request;
    skf__world *world;
    uint64_t number;
    skf__tensor *staged; /* a copy on the host, for a GPU without NCCL */
    bool on_gpu;
    bool done; /* written under the lock; atomic */
    skf_status status;
    char message[2 * sizeof(skf__label) + 64];
    skf__transfer *next, *next_abandoned;
};

typedef struct {
    skf__transfer *first, *last;
    skf__label *labels; /* one for each rank; NULL until the thread starts */
    const skf__device *gpu;
} channel_state;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static channel_state channels[SKF__CHANNELS];
static skf__transfer *abandoned; /* a thread may still use these, so they are never freed */

skf__label skf__label_of(const char *format, ...)
{
    skf__label label = {{0}};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(label.text, sizeof label.text, format, arguments);
    va_end(arguments);
    return label;
}

/* MPI's own waits spin. This one is where a rank waits for a slower one, so it sleeps, for longer and longer. */
static bool await_labels(const skf__transport *transport, skf__channel channel, skf__reason *why)
{
    long nap = LONGEST_NAP / 64;
    for (int64_t polls = 1; !skf__job_has_failed(); polls++) {
        bool arrived;
        if (!transport->poll_labels(channel, &arrived, why))
            return false;
        if (arrived)
            return true;
        if (polls > EAGER_POLLS && polls % POLLS_PER_NAP == 0) {
            nanosleep(&(struct timespec){.tv_nsec = nap}, NULL);
            nap = skf__min(nap + nap / 4, LONGEST_NAP);
        }
    }
    return false;
}

static void perform(skf__transfer *t, skf__label *labels)
{
    const skf__transport *transport = t->world->transport;
    const skf__collective *collective = &t->request.collective;
    skf__reason why = {"the job has failed"};
    if (!skf__job_has_failed())
        labels[t->world->place.rank] = t->request.label;
    bool ok = !skf__job_has_failed() && transport->post_label(collective->channel, labels, &why) &&
              await_labels(transport, collective->channel, &why);
    for (int32_t rank = 1; ok && rank < t->world->place.size; rank++) {
        if (strcmp(labels[rank].text, labels[0].text) != 0) {
            t->status = t->request.mismatch ? t->request.mismatch : SKF_EINVAL;
            snprintf(t->message, sizeof t->message, "rank 0 %s, but rank %d %s", labels[0].text, rank,
                     labels[rank].text);
            return;
        }
    }
    if (ok && collective->count > 0 && !t->on_gpu) {
        SKF__SPAN("distributed", "communicate", NULL);
        ok = transport->run(collective, &why);
    }
    if (!ok) {
        t->status = SKF_EIO;
        snprintf(t->message, sizeof t->message, "%s", why.text);
    }
}

static void *serve(void *state)
{
    channel_state *channel = state;
    skf__name_thread(channel == &channels[SKF__GRADIENTS] ? "gradients" : "collectives");
    for (;;) {
        pthread_mutex_lock(&lock);
        while (!channel->first)
            pthread_cond_wait(&changed, &lock);
        skf__transfer *transfer = channel->first;
        channel->first = transfer->next;
        pthread_mutex_unlock(&lock);
        perform(transfer, channel->labels);
        pthread_mutex_lock(&lock);
        __atomic_store_n(&transfer->done, true, __ATOMIC_RELEASE);
        pthread_mutex_unlock(&lock);
        pthread_cond_broadcast(&changed);
    }
    return NULL;
}

static bool start_thread(const skf__world *world, channel_state *channel, const char *who)
{
    channel->labels = skf__calloc((size_t)world->place.size, sizeof *channel->labels);
    if (!channel->labels)
        return false;
    sigset_t all, before; /* the program's handlers belong on its own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const bool started = pthread_create(&thread, NULL, serve, channel) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        return pthread_detach(thread) == 0;
    skf__free(channel->labels);
    channel->labels = NULL;
    return skf__fail(SKF_ENOMEM, who, "could not start a thread");
}

static bool open_gpu(skf__world *world, skf__channel channel, const skf__device *device, const char *who)
{
    const skf__gpu_transport *gpu = world->transport->gpu;
    for (int i = 0; i < SKF__CHANNELS; i++)
        if (channels[i].gpu && channels[i].gpu != device)
            return skf__fail(SKF_EDEVICE, who, "this rank communicates from %s, and cannot use %s too",
                             channels[i].gpu->name, device->name);
    if (channels[channel].gpu)
        return true;
    skf__reason why;
    SKF__OWNED skf__tensor *ticket =
        skf__empty(&SKF_DIMS(sizeof(skf__gpu_ticket)), SKF_U8, skf__cpu(), skf__row_major());
    if (ticket && world->place.rank == 0 && !gpu->make_ticket(skf__data(ticket), &why))
        return skf__fail(SKF_EDEVICE, who, "%s", why.text);
    const skf__transfer_request request = {
        {.kind = SKF__BROADCAST, .channel = channel}, ticket, {"starts NCCL"}, .who = who};
    if (!ticket || !skf__transfer_run(world, &request))
        return false;
    if (!gpu->open(channel, device->index, &world->place, skf__data(ticket), &why))
        return skf__fail(SKF_EDEVICE, who, "%s", why.text);
    channels[channel].gpu = device;
    return true;
}

/* Points the collective at its bytes, and on a GPU queues it. */
static bool bind_data(skf__transfer *t)
{
    skf__collective *collective = &t->request.collective;
    const skf__tensor *tensor = t->request.tensor;
    skf__device *device = tensor->device;
    const skf__gpu_transport *gpu = t->world->transport->gpu;
    t->on_gpu = !device->is_host && gpu && skf__switch("SKIFF_NCCL", true);
    if (!device->is_host && !t->on_gpu) {
        tensor = t->staged = skf__convert(tensor, tensor->dtype, skf__cpu(), skf__order_of(tensor));
        if (!tensor)
            return false;
    }
    collective->dtype = tensor->dtype;
    collective->data = skf__data(tensor);
    collective->count = tensor->numel;
    if (!t->on_gpu)
        return true;
    skf__reason why;
    void *stream =
        open_gpu(t->world, collective->channel, device, t->request.who) ? device->backend->queue->stream(device) : NULL;
    return skf_error() == SKF_OK &&
           (gpu->start(collective, stream, &why) || skf__fail(SKF_EDEVICE, t->request.who, "%s", why.text));
}

static void transfer_free(skf__transfer *t)
{
    skf__release(t->request.tensor);
    skf__release(t->staged);
    skf__free(t);
}

skf__transfer *skf__transfer_start(skf__world *world, const skf__transfer_request *request)
{
    channel_state *channel = &channels[request->collective.channel];
    skf__transfer *t = skf_error() == SKF_OK && (channel->labels || start_thread(world, channel, request->who))
                           ? skf__calloc(1, sizeof *t)
                           : NULL;
    if (!t)
        return NULL;
    t->request = *request;
    t->world = world;
    if (request->tensor && skf__retain(request->tensor)->numel > 0 && !bind_data(t)) {
        transfer_free(t);
        return NULL;
    }
    pthread_mutex_lock(&lock);
    t->number = ++world->made[request->collective.channel];
    *(channel->first ? &channel->last->next : &channel->first) = t;
    channel->last = t;
    pthread_mutex_unlock(&lock);
    pthread_cond_broadcast(&changed);
    return t;
}

bool skf__transfer_is_done(const skf__transfer *transfer)
{
    return __atomic_load_n(&transfer->done, __ATOMIC_ACQUIRE);
}

/* Waits for a short while, and says whether the transfer is done. */
static bool nap_on(const skf__transfer *t)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += (until.tv_nsec + CHECK_INTERVAL) / SECOND;
    until.tv_nsec = (until.tv_nsec + CHECK_INTERVAL) % SECOND;
    pthread_mutex_lock(&lock);
    while (!t->done && pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &until) == 0)
        continue;
    const bool done = t->done;
    pthread_mutex_unlock(&lock);
    return done;
}

/* Naps are counted, and not the clock's time, so that a job that is suspended as a whole survives it. */
static void await(const skf__transfer *t)
{
    SKF__SPAN("distributed", "wait", NULL);
    const char *who = t->request.who;
    const int64_t most = (int64_t)t->world->timeout * (SECOND / CHECK_INTERVAL);
    for (int64_t naps = 1; skf_error() == SKF_OK && !nap_on(t); naps++)
        if (skf__check_other_ranks(t->request.collective.channel, t->number, who) && naps >= most)
            skf__raise(SKF_EIO, who, "rank %d %s, and after %d s (SKIFF_TIMEOUT) some rank has not answered",
                       t->world->place.rank, t->request.label.text, t->world->timeout);
}

static bool deliver(const skf__transfer *t)
{
    const skf__tensor *tensor = t->request.tensor;
    if (t->status != SKF_OK)
        return skf__fail(t->status, t->request.who, "%s", t->message);
    if (t->staged)
        return skf__copy(tensor, t->staged);
    skf__reason why;
    return !t->on_gpu ||
           t->world->transport->gpu->finish(t->request.collective.channel,
                                            tensor->device->backend->queue->stream(tensor->device), &why) ||
           skf__fail(SKF_EDEVICE, t->request.who, "%s", why.text);
}

bool skf__transfer_finish(skf__transfer *transfer)
{
    if (!transfer)
        return false;
    await(transfer);
    /* Failing the job stops the thread at once, unless it is inside MPI. */
    const bool ok = skf__leave_collective(skf_error() == SKF_OK && deliver(transfer));
    if (skf__transfer_is_done(transfer) || nap_on(transfer)) {
        transfer_free(transfer);
    } else {
        transfer->next_abandoned = abandoned;
        abandoned = transfer;
    }
    return ok;
}
