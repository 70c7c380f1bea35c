/* Runs each channel's collectives in order on a thread of its own, so that they overlap with the caller's work, and so
 * that the caller can give up on one.
 *
 * On a GPU that thread only exchanges announcements, and the caller launches the collective afterwards. NCCL needs one
 * order across both channels, though ranks start their buckets at different moments. So a bucket precedes a direct
 * collective if every rank started it before that one, and otherwise follows. The announcements of either tell which.
 */
#include "dist/transfer.h"

#include "core/memory.h"
#include "core/worker.h"
#include "device/data.h"
#include "device/queue.h"
#include "device/registry.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

enum { EAGER_POLLS = 200, POLLS_PER_NAP = 8, LONGEST_NAP = 1000000, CHECK_INTERVAL = 20000000, SECOND = 1000000000 };

struct skf__transfer {
    skf__transfer_request request;
    skf__world *world;
    uint64_t number, made_beside;
    /* Once it is done: the collectives of the other channel with numbers up to this one precede it on every rank. */
    uint64_t after;
    skf__tensor *staged; /* a copy on the host, for a GPU without NCCL */
    bool on_gpu;
    bool done; /* written under the lock; atomic */
    skf_status status;
    char message[2 * sizeof(skf__label) + 64];
    skf__transfer *next, *next_unlaunched, *next_abandoned;
};

typedef struct {
    skf__transfer *first, *last;
    skf__announcement *announcements; /* one for each rank; NULL until the thread starts */
} channel_state;

static uv_mutex_t lock;
static uv_cond_t changed;
static channel_state channels[SKF__CHANNELS];
static skf__transfer *abandoned; /* a thread may still use these, so they are never freed */
/* These belong to the thread that is making a collective call. */
static const skf__device *nccl_device; /* NULL until NCCL is open */
static struct {
    skf__transfer *first, *last;
} unlaunched; /* buckets on a GPU */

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
static bool await_announcements(const skf__transport *transport, skf__channel channel, skf__reason *why)
{
    long nap = LONGEST_NAP / 64;
    for (int64_t polls = 1; !skf__job_has_failed(); polls++) {
        bool arrived;
        if (!transport->poll_announcements(channel, &arrived, why))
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

static void perform(skf__transfer *t, skf__announcement *all)
{
    const skf__transport *transport = t->world->transport;
    const skf__collective *collective = &t->request.collective;
    skf__reason why = {"the job has failed"};
    if (!skf__job_has_failed())
        all[t->world->place.rank] = (skf__announcement){t->request.label, t->made_beside};
    bool ok = !skf__job_has_failed() && transport->announce(collective->channel, all, &why) &&
              await_announcements(transport, collective->channel, &why);
    t->after = t->made_beside;
    for (int32_t rank = 0; ok && rank < t->world->place.size; rank++) {
        if (strcmp(all[rank].label.text, all[0].label.text) != 0) {
            t->status = t->request.mismatch ? t->request.mismatch : SKF_EINVAL;
            snprintf(t->message, sizeof t->message, "rank 0 %s, but rank %d %s", all[0].label.text, rank,
                     all[rank].label.text);
            return;
        }
        const uint64_t made = all[rank].made_beside;
        if (collective->channel == SKF__GRADIENTS ? made > t->after : made < t->after)
            t->after = made;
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

static void serve(void *state)
{
    channel_state *channel = state;
    skf__name_thread(channel == &channels[SKF__GRADIENTS] ? "gradients" : "collectives");
    for (;;) {
        uv_mutex_lock(&lock);
        while (!channel->first)
            uv_cond_wait(&changed, &lock);
        skf__transfer *transfer = channel->first;
        channel->first = transfer->next;
        uv_mutex_unlock(&lock);
        perform(transfer, channel->announcements);
        uv_mutex_lock(&lock);
        __atomic_store_n(&transfer->done, true, __ATOMIC_RELEASE);
        uv_mutex_unlock(&lock);
        uv_cond_broadcast(&changed);
    }
}

static bool start_thread(const skf__world *world, channel_state *channel, const char *who)
{
    static bool has_lock;
    has_lock = has_lock || (uv_mutex_init(&lock) == 0 && uv_cond_init(&changed) == 0);
    if (!has_lock)
        return skf__fail(SKF_ENOMEM, who, "cannot make a lock");
    channel->announcements = skf__calloc((size_t)world->place.size, sizeof *channel->announcements);
    uv_thread_t thread; /* which lasts as long as the process */
    if (channel->announcements && skf__start_worker(&thread, serve, channel, who))
        return true;
    skf__free(channel->announcements);
    channel->announcements = NULL;
    return false;
}

/* Opening blocks until all ranks do it, so it is a direct collective too. */
static bool open_nccl(skf__world *world, const skf__device *device, const char *who)
{
    if (nccl_device)
        return true;
    const skf__gpu_transport *gpu = world->transport->gpu;
    skf__reason why;
    SKF__OWNED skf__tensor *ticket =
        skf__empty(&SKF_DIMS(sizeof(skf__gpu_ticket)), SKF_U8, skf__cpu(), skf__row_major());
    if (ticket && world->place.rank == 0 && !gpu->make_ticket(skf__access(ticket), &why))
        return skf__fail(SKF_EDEVICE, who, "%s", why.text);
    const skf__transfer_request request = {{.kind = SKF__BROADCAST}, ticket, {"starts NCCL"}, .who = who};
    if (!ticket || !skf__transfer_run(world, &request))
        return false;
    if (!gpu->open(device->index, &world->place, skf__access(ticket), &why))
        return skf__fail(SKF_EDEVICE, who, "%s", why.text);
    nccl_device = device;
    skf__leave_job_at_exit();
    return true;
}

static bool is_direct(const skf__transfer *t)
{
    return t->request.collective.channel == SKF__DIRECT;
}

/* For a transfer that is done. */
static bool has_succeeded(const skf__transfer *t)
{
    return t->status == SKF_OK || skf__fail(t->status, t->request.who, "%s", t->message);
}

static bool launch(const skf__transfer *t)
{
    skf__device *device = t->request.tensor->device;
    if (device != nccl_device)
        return skf__fail(SKF_EDEVICE, t->request.who, "this rank communicates from %s, and cannot use %s too",
                         nccl_device->name, device->name);
    skf__reason why;
    void *stream = device->backend->queue->stream(device);
    return skf_error() == SKF_OK && (t->world->transport->gpu->launch(&t->request.collective, stream, &why) ||
                                     skf__fail(SKF_EDEVICE, t->request.who, "%s", why.text));
}

/* Whether it is the oldest bucket's turn, while the caller waits for a transfer, or for none. */
static bool bucket_is_due(const skf__transfer *awaited)
{
    const skf__transfer *bucket = unlaunched.first;
    return nccl_device && bucket && skf__transfer_is_done(bucket) &&
           !(awaited && is_direct(awaited) && bucket->after >= awaited->number);
}

static bool launch_due_buckets(const skf__transfer *awaited)
{
    while (bucket_is_due(awaited)) {
        const skf__transfer *bucket = unlaunched.first;
        unlaunched.first = bucket->next_unlaunched;
        if (!has_succeeded(bucket) || !launch(bucket))
            return false;
    }
    return true;
}

bool skf__transfers_advance(void)
{
    return launch_due_buckets(NULL);
}

/* Points the collective at its bytes. */
static bool bind_data(skf__transfer *t)
{
    skf__collective *collective = &t->request.collective;
    const skf__tensor *tensor = t->request.tensor;
    skf__device *device = tensor->device;
    const skf__gpu_transport *gpu = t->world->transport->gpu;
    t->on_gpu =
        !device->is_host && gpu && strcmp(device->listing->name, gpu->backend) == 0 && skf__switch("SKIFF_NCCL", true);
    if (!device->is_host && !t->on_gpu) {
        tensor = t->staged = skf__convert(tensor, tensor->dtype, skf__cpu(), skf__order_of(tensor));
        if (!tensor)
            return false;
    }
    collective->dtype = tensor->dtype;
    collective->data = skf__access(tensor);
    collective->count = tensor->numel;
    return !t->on_gpu || !is_direct(t) || open_nccl(t->world, device, t->request.who);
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
    skf__transfer *t = skf_error() == SKF_OK && (channel->announcements || start_thread(world, channel, request->who))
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
    if (t->on_gpu && !is_direct(t)) {
        *(unlaunched.first ? &unlaunched.last->next_unlaunched : &unlaunched.first) = t;
        unlaunched.last = t;
    }
    uv_mutex_lock(&lock);
    t->number = ++world->made[request->collective.channel];
    t->made_beside = world->made[is_direct(t) ? SKF__GRADIENTS : SKF__DIRECT];
    *(channel->first ? &channel->last->next : &channel->first) = t;
    channel->last = t;
    uv_mutex_unlock(&lock);
    uv_cond_broadcast(&changed);
    return t;
}

bool skf__transfer_is_done(const skf__transfer *transfer)
{
    return __atomic_load_n(&transfer->done, __ATOMIC_ACQUIRE);
}

/* Waits for a short while, and says whether the transfer is done or a bucket is due. */
static bool nap_on(const skf__transfer *t, const skf__transfer *awaited)
{
    const uint64_t until = uv_hrtime() + CHECK_INTERVAL;
    uv_mutex_lock(&lock);
    for (uint64_t now; !t->done && !bucket_is_due(awaited) && (now = uv_hrtime()) < until;)
        uv_cond_timedwait(&changed, &lock, until - now);
    uv_mutex_unlock(&lock);
    return skf__transfer_is_done(t) || bucket_is_due(awaited);
}

/* Waits for t, which is `awaited` or a bucket that precedes it. Buckets are launched meanwhile, since another rank may
 * be blocked in one. Naps are counted, and not the clock's time, so that a job that is suspended as a whole survives.
 */
static bool await(const skf__transfer *t, const skf__transfer *awaited)
{
    SKF__SPAN("distributed", "wait", NULL);
    const char *who = t->request.who;
    const int64_t most = (int64_t)t->world->timeout * (SECOND / CHECK_INTERVAL);
    for (int64_t naps = 0; skf_error() == SKF_OK && !skf__transfer_is_done(t) && launch_due_buckets(awaited);)
        if (!nap_on(t, awaited) && skf__check_other_ranks(t->request.collective.channel, t->number, who) &&
            ++naps >= most)
            skf__raise(SKF_EIO, who, "rank %d %s, and after %d s (SKIFF_TIMEOUT) some rank has not answered",
                       t->world->place.rank, t->request.label.text, t->world->timeout);
    return skf_error() == SKF_OK && has_succeeded(t);
}

/* Launches a transfer that is done, unless that has happened, after all that precedes it. */
static bool launch_in_turn(const skf__transfer *t)
{
    if (!is_direct(t))
        return open_nccl(t->world, t->request.tensor->device, t->request.who) && launch_due_buckets(t);
    while (unlaunched.first && unlaunched.first->number <= t->after)
        if (!await(unlaunched.first, t) || !launch_due_buckets(t))
            return false;
    return launch(t);
}

static bool deliver(const skf__transfer *t)
{
    const skf__tensor *tensor = t->request.tensor;
    if (!t->on_gpu)
        return !t->staged || skf__copy(tensor, t->staged);
    skf__reason why;
    return launch_in_turn(t) &&
           (t->world->transport->gpu->finish(t->request.collective.channel,
                                             tensor->device->backend->queue->stream(tensor->device), &why) ||
            skf__fail(SKF_EDEVICE, t->request.who, "%s", why.text));
}

bool skf__transfer_finish(skf__transfer *transfer)
{
    if (!transfer)
        return false;
    /* Failing the job stops the thread at once, unless it is inside MPI. */
    const bool ok = skf__leave_collective(await(transfer, transfer) && deliver(transfer));
    if (!ok)
        unlaunched.first = NULL;
    if (skf__transfer_is_done(transfer) || nap_on(transfer, transfer)) {
        transfer_free(transfer);
    } else {
        transfer->next_abandoned = abandoned;
        abandoned = transfer;
    }
    return ok;
}
