/* Joining a job, the notices that its ranks send each other, and ending it when one fails or leaves. */
#include "dist/world.h"

#include "core/memory.h"
#include "core/shape.h"
#include "core/sync.h"
#include "core/upcalls.h"
#include "core/world.h"
#include "data/seeds.h"
#include "device/cpu/runtime/cpu.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { DEFAULT_TIMEOUT = 300, NAP = 1000000, NAPS_PER_SECOND = 1000 };

static skf__world world = {.place = {.size = 1}};
static struct {
    bool refused; /* joining failed, for the reason in `why` */
    skf__reason why;
    uint32_t fork_depth;
    bool joined, failed;              /* atomic */
    skf__notice verdict;              /* the first error */
    skf__notice exits[SKF__CHANNELS]; /* of the ranks that have exited, the one that made fewest collectives */
    int32_t farewells;
    bool first_rank_has_exited, has_left;
} job;
static struct {
    uint64_t offered;
    struct {
        uint64_t seed;
        int64_t length;
    } * received; /* from rank 0, by ticket */
    size_t count, capacity;
    struct parcel {
        skf__notice notice;
        struct parcel *next;
    } * unsent; /* MPI may still read these */
} seeds;
static skf__mutex verdict_lock = SKF__MUTEX_INIT;
static skf__mutex notice_lock = SKF__MUTEX_INIT; /* over `seeds` and the farewells */

bool skf__job_has_failed(void)
{
    return __atomic_load_n(&job.failed, __ATOMIC_ACQUIRE);
}

/* The first verdict stands. This rank sends its own to the others. */
static void fail_job(int32_t rank, skf_status status, const char *message)
{
    skf__mutex_lock(&verdict_lock);
    if (!job.failed) {
        job.verdict = (skf__notice){SKF__FAILURE, .rank = rank, .status = status};
        snprintf(job.verdict.message, sizeof job.verdict.message, "%.399s", message);
        __atomic_store_n(&job.failed, true, __ATOMIC_RELEASE);
        if (rank == world.place.rank)
            world.transport->notify(&job.verdict);
        if (world.transport->gpu)
            world.transport->gpu->close(true);
    }
    skf__mutex_unlock(&verdict_lock);
}

static void keep_seed(const skf__notice *notice)
{
    if (!SKF__RESERVE(seeds.received, seeds.capacity, seeds.count + 1)) {
        fail_job(world.place.rank, SKF_ENOMEM, "it has no memory for a loader's seed");
        return;
    }
    seeds.received[seeds.count].seed = notice->seed;
    seeds.received[seeds.count++].length = notice->length;
}

static void note_farewell(const skf__notice *notice)
{
    for (int i = 0; i < SKF__CHANNELS; i++)
        if (job.farewells == 0 || notice->made[i] < job.exits[i].made[i])
            job.exits[i] = *notice;
    job.farewells++;
    job.first_rank_has_exited |= notice->rank == 0;
}

/* With the notice lock. */
static void read_notices(void)
{
    for (skf__notice notice; world.transport->take_notice(&notice);)
        if (notice.kind == SKF__FAILURE)
            fail_job(notice.rank, notice.status, notice.message);
        else if (notice.kind == SKF__LOADER_SEED)
            keep_seed(&notice);
        else
            note_farewell(&notice);
}

static void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = NAP}, NULL);
}

/* MPI must not shut down with messages on their way, and a farewell is a rank's last. */
static void exchange_farewells(void)
{
    static skf__notice farewell;
    farewell = (skf__notice){SKF__FAREWELL, .rank = world.place.rank, .made = {world.made[0], world.made[1]}};
    world.transport->notify(&farewell);
    skf__mutex_lock(&notice_lock);
    for (read_notices(); job.farewells < world.place.size - 1 && !skf__job_has_failed(); read_notices())
        nap();
    skf__mutex_unlock(&notice_lock);
}

/* After a failure MPI is left running, since shutting it down waits for every rank. The launcher then ends the job. */
static void leave_job(int status, void *unused)
{
    (void)unused;
    if (job.has_left || job.fork_depth != skf__fork_depth() || skf__job_has_failed())
        return;
    job.has_left = true;
    const bool has_mpi = world.transport->is_alive();
    if (has_mpi && status != 0) {
        char message[64];
        snprintf(message, sizeof message, "it exited with status %d", status);
        fail_job(world.place.rank, skf_error() ? skf_error() : SKF_EIO, skf_error() ? skf_error_message() : message);
        return;
    }
    if (has_mpi)
        exchange_farewells();
    if (world.transport->gpu)
        world.transport->gpu->close(status != 0);
    if (has_mpi)
        world.transport->leave();
}

#ifndef __GLIBC__
/* Only glibc tells the exit status, for which a pending error has to stand. */
static void leave_by_error(void)
{
    leave_job(skf_error() != SKF_OK, NULL);
}
#define on_exit(handler, argument) atexit(leave_by_error)
#endif

void skf__leave_job_at_exit(void)
{
    on_exit(leave_job, NULL);
}

static bool repeat_verdict(const char *who)
{
    return skf__fail(job.verdict.status, who, "rank %d has failed: %s", job.verdict.rank, job.verdict.message);
}

static bool can_communicate(void)
{
    return world.transport && !job.has_left && job.fork_depth == skf__fork_depth() && world.transport->is_alive();
}

bool skf__job_has_ranks(int32_t count)
{
    return __atomic_load_n(&job.joined, __ATOMIC_ACQUIRE) && count == world.place.size && can_communicate();
}

bool skf__offer_seed(skf__shared_seed *seed, int64_t length)
{
    const bool sends = world.place.rank == 0;
    struct parcel *parcel = sends ? skf__calloc(1, sizeof *parcel) : NULL;
    if (sends && !parcel)
        return false;
    skf__mutex_lock(&notice_lock);
    if (sends) {
        *parcel = (struct parcel){{SKF__LOADER_SEED, .seed = seed->seed, .length = length}, seeds.unsent};
        if (world.transport->notify(&parcel->notice))
            skf__free(parcel);
        else
            seeds.unsent = parcel;
    } else {
        seed->ticket = ++seeds.offered;
    }
    skf__mutex_unlock(&notice_lock);
    return true;
}

bool skf__redeem_seed(skf__shared_seed *seed, int64_t length, const char *who)
{
    int64_t their_length = -1;
    bool hopeless = !can_communicate();
    for (int64_t naps = 0; their_length < 0 && !hopeless; naps++) {
        if (naps > 0)
            nap();
        skf__mutex_lock(&notice_lock);
        read_notices();
        if (seed->ticket <= seeds.count) {
            seed->seed = seeds.received[seed->ticket - 1].seed;
            their_length = seeds.received[seed->ticket - 1].length;
        }
        hopeless = job.first_rank_has_exited || skf__job_has_failed() || naps / NAPS_PER_SECOND >= world.timeout;
        skf__mutex_unlock(&notice_lock);
    }
    if (their_length == length)
        return true;
    if (skf__job_has_failed())
        return repeat_verdict(who);
    return skf__fail(their_length < 0 ? SKF_EIO : SKF_ESHAPE, who,
                     "rank 0 has %s; all ranks must make their shared loaders in one order, or give each a .seed",
                     their_length < 0 ? "not made this loader" : "another number of samples in this loader");
}

/* OpenMP gives each rank every processor that it may run on, and teams that share processors spin on one another. */
static void share_processors(void)
{
    if (!getenv("OMP_NUM_THREADS") && world.place.neighbours > 1)
        omp_set_num_threads((int)skf__max(skf__cpu_threads() / world.place.neighbours, 1));
}

static void join_once(void)
{
    const int32_t tasks = skf__environment_number("SLURM_STEP_NUM_TASKS", 1);
    const bool by_mpirun = getenv("OMPI_COMM_WORLD_SIZE") != NULL;
    if (!skf__switch("SKIFF_DISTRIBUTED", true) || !(by_mpirun || getenv("PMIX_RANK") || tasks > 1))
        return;
    skf__place place;
    const skf__transport *transport = skf__load_plugin("libskiff-dist.so", "SKIFF_DIST_LIBRARY", &job.why);
    job.refused = !transport || !transport->join(&place, &job.why);
    if (!job.refused && !by_mpirun && tasks > 1 && place.size == 1) {
        snprintf(job.why.text, sizeof job.why.text, "MPI sees one of Slurm's %d tasks; use srun --mpi=pmix", tasks);
        job.refused = true;
    }
    if (job.refused)
        return;
    place.local_rank = skf__launched_local_rank(place.local_rank);
    const int32_t timeout = skf__environment_number("SKIFF_TIMEOUT", 0);
    world = (skf__world){transport, place, .timeout = timeout ? timeout : DEFAULT_TIMEOUT};
    job.fork_depth = skf__fork_depth();
    __atomic_store_n(&skf__joined_rank, place.rank, __ATOMIC_RELAXED);
    __atomic_store_n(&job.joined, true, __ATOMIC_RELEASE);
    share_processors();
    skf__leave_job_at_exit();
}

skf__world *skf__join(const char *who)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, join_once);
    if (job.refused)
        skf__raise(SKF_EUNSUPPORTED, who, "a launcher started this process, but it cannot join the others: %s",
                   job.why.text);
    return job.refused ? NULL : &world;
}

skf__world *skf__enter_collective(const char *who)
{
    if (!skf__join(who))
        return NULL;
    if (world.transport && !can_communicate())
        skf__raise(SKF_EUNSUPPORTED, who, "this process is a fork of a rank, or MPI has been shut down");
    else if (skf__job_has_failed())
        repeat_verdict(who);
    return skf_error() == SKF_OK ? &world : NULL;
}

bool skf__leave_collective(bool ok)
{
    if (!ok && world.place.size > 1 && can_communicate())
        fail_job(world.place.rank, skf_error(), skf_error_message());
    return ok;
}

bool skf__check_other_ranks(skf__channel channel, uint64_t number, const char *who)
{
    skf__mutex_lock(&notice_lock);
    read_notices();
    const int32_t gone = job.farewells > 0 && number > job.exits[channel].made[channel] ? job.exits[channel].rank : -1;
    skf__mutex_unlock(&notice_lock);
    if (skf__job_has_failed())
        return repeat_verdict(who);
    return gone < 0 ||
           skf__fail(SKF_EIO, who, "rank %d has exited; every rank must take the same number of steps", gone);
}

int32_t skf_rank(void)
{
    skf__join("rank");
    return world.place.rank;
}

int32_t skf_world_size(void)
{
    skf__join("world_size");
    return world.place.size;
}

int32_t skf_local_rank(void)
{
    skf__join("local_rank");
    return world.place.local_rank;
}
