/* The transport for host memory, on MPI, and the entry to libskiff-dist.so. */
#include "dist/transport.h"

#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <time.h>

/* MPI counts are ints. */
enum { MOST_ELEMENTS = 1 << 28, NOTICE_TAG = 1, NOTICE_POLLS = 1000 };

static struct {
    bool started_here;
    int rank, size;
    MPI_Comm channels[SKF__CHANNELS], notices;
    MPI_Request announcements[SKF__CHANNELS];
    MPI_Op sum_bf16, least, greatest;
} mpi;

static bool succeeded(int code, skf__reason *why)
{
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    if (code == MPI_SUCCESS)
        return true;
    MPI_Error_string(code, text, &length);
    snprintf(why->text, sizeof why->text, "MPI: %s", text);
    return false;
}

static void sum_bf16(void *term, void *total, int *count, MPI_Datatype *type)
{
    (void)type;
    const uint16_t *a = term;
    uint16_t *b = total;
    for (int i = 0, n = *count; i < n; i++)
        b[i] = skf__to_bf16(skf__from_bf16(a[i]) + skf__from_bf16(b[i]));
}

/* With MPI's own minimum and maximum, whether a NaN wins depends on the order, and so on the rank. */
#define KEEP(Real, beats)                                    \
    for (int i = 0; i < *count; i++) {                       \
        const Real value = ((const Real *)term)[i];          \
        if (value beats((Real *)total)[i] || value != value) \
            ((Real *)total)[i] = value;                      \
    }
#define EXTREMUM(name, beats)                                                 \
    static void name(void *term, void *total, int *count, MPI_Datatype *type) \
    {                                                                         \
        if (*type == MPI_FLOAT) {                                             \
            KEEP(float, beats)                                                \
        } else {                                                              \
            KEEP(double, beats)                                               \
        }                                                                     \
    }
EXTREMUM(keep_least, <)
EXTREMUM(keep_greatest, >)

static bool find_neighbours(skf__place *place, skf__reason *why)
{
    MPI_Comm machine;
    cpu_set_t mine;
    int users[CPU_SETSIZE];
    const bool known = sched_getaffinity(0, sizeof mine, &mine) == 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        users[cpu] = known && CPU_ISSET(cpu, &mine);
    if (!succeeded(MPI_Comm_split_type(mpi.notices, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine), why) ||
        !succeeded(MPI_Comm_rank(machine, &place->local_rank), why) ||
        !succeeded(MPI_Allreduce(MPI_IN_PLACE, users, CPU_SETSIZE, MPI_INT, MPI_SUM, machine), why))
        return false;
    place->neighbours = 1;
    for (int cpu = 0; known && cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &mine) && users[cpu] > place->neighbours)
            place->neighbours = users[cpu];
    return succeeded(MPI_Comm_free(&machine), why);
}

static bool duplicate_world(MPI_Comm *copy, skf__reason *why)
{
    return succeeded(MPI_Comm_dup(MPI_COMM_WORLD, copy), why) &&
           succeeded(MPI_Comm_set_errhandler(*copy, MPI_ERRORS_RETURN), why);
}

static bool is_alive(void)
{
    int finalized = 0;
    MPI_Finalized(&finalized);
    return !finalized;
}

static bool join(skf__place *place, skf__reason *why)
{
    int started = 0, level = MPI_THREAD_SINGLE;
    MPI_Initialized(&started);
    mpi.started_here = !started;
    if (is_alive() &&
        !succeeded(started ? MPI_Query_thread(&level) : MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level), why))
        return false;
    if (level < MPI_THREAD_MULTIPLE) {
        snprintf(why->text, sizeof why->text, "MPI must be running with MPI_THREAD_MULTIPLE");
        return false;
    }
    MPI_Comm_rank(MPI_COMM_WORLD, &mpi.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &mpi.size);
    *place = (skf__place){.rank = mpi.rank, .size = mpi.size};
    return duplicate_world(&mpi.channels[SKF__DIRECT], why) && duplicate_world(&mpi.channels[SKF__GRADIENTS], why) &&
           duplicate_world(&mpi.notices, why) && succeeded(MPI_Op_create(sum_bf16, true, &mpi.sum_bf16), why) &&
           succeeded(MPI_Op_create(keep_least, true, &mpi.least), why) &&
           succeeded(MPI_Op_create(keep_greatest, true, &mpi.greatest), why) && find_neighbours(place, why);
}

static void leave(void)
{
    if (mpi.started_here)
        MPI_Finalize();
}

static bool announce(skf__channel channel, skf__announcement *all, skf__reason *why)
{
    return succeeded(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, all, sizeof *all, MPI_BYTE, mpi.channels[channel],
                                    &mpi.announcements[channel]),
                     why);
}

static bool poll_announcements(skf__channel channel, bool *arrived, skf__reason *why)
{
    int done = 0;
    const bool ok = succeeded(MPI_Test(&mpi.announcements[channel], &done, MPI_STATUS_IGNORE), why);
    *arrived = done;
    return ok;
}

static int all_reduce(const skf__collective *c, void *data, int count)
{
    const bool whole = c->dtype == SKF_I64;
    MPI_Datatype type = whole ? MPI_INT64_T : c->dtype == SKF_F64 ? MPI_DOUBLE : MPI_FLOAT;
    MPI_Op op = c->reduction == SKF_RANKS_MIN   ? (whole ? MPI_MIN : mpi.least)
                : c->reduction == SKF_RANKS_MAX ? (whole ? MPI_MAX : mpi.greatest)
                                                : MPI_SUM;
    if (c->dtype == SKF_BF16) {
        type = MPI_UINT16_T;
        op = mpi.sum_bf16;
    }
    return MPI_Allreduce(MPI_IN_PLACE, data, count, type, op, mpi.channels[c->channel]);
}

static bool run(const skf__collective *c, skf__reason *why)
{
    const int64_t size = (int64_t)skf__dtype_size(c->dtype), most = MOST_ELEMENTS / size;
    MPI_Comm channel = mpi.channels[c->channel];
    if (c->kind == SKF__ALL_GATHER)
        return succeeded(
            MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, c->data, (int)(c->count / mpi.size * size), MPI_BYTE, channel),
            why);
    for (int64_t done = 0; done < c->count; done += most) {
        char *data = (char *)c->data + done * size;
        const int count = (int)(c->count - done < most ? c->count - done : most);
        if (!succeeded(c->kind == SKF__BROADCAST ? MPI_Bcast(data, count * (int)size, MPI_BYTE, c->root, channel)
                                                 : all_reduce(c, data, count),
                       why))
            return false;
    }
    return true;
}

/* A rank that has gone must not hold this one up, so the sends share a tenth of a second, and then go on alone. */
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows only MPI_Wait
static bool notify(const skf__notice *notice)
{
    int polls = 0;
    bool sent = true;
    for (int rank = 0; rank < mpi.size; rank++) {
        MPI_Request request;
        int done = 0;
        if (rank == mpi.rank || MPI_Isend(notice, sizeof *notice, MPI_BYTE, rank, NOTICE_TAG, mpi.notices, &request))
            continue;
        while (MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done && polls++ < NOTICE_POLLS)
            nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
        if (!done)
            MPI_Request_free(&request);
        sent = sent && done;
    }
    return sent;
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

static bool take_notice(skf__notice *notice)
{
    MPI_Message message;
    int found = 0;
    return MPI_Improbe(MPI_ANY_SOURCE, NOTICE_TAG, mpi.notices, &found, &message, MPI_STATUS_IGNORE) == MPI_SUCCESS &&
           found && MPI_Mrecv(notice, sizeof *notice, MPI_BYTE, &message, MPI_STATUS_IGNORE) == MPI_SUCCESS;
}

/* Defined only if nccl.c is linked in. */
extern const skf__gpu_transport skf__nccl __attribute__((weak, visibility("hidden")));

const void *skf__plugin(const skf__host *host)
{
    static const skf__transport transport = {join, is_alive, leave,       announce,  poll_announcements,
                                             run,  notify,   take_notice, &skf__nccl};
    return strcmp(host->version, SKF__PLUGIN_VERSION) == 0 ? &transport : NULL;
}
