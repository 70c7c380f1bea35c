/* Stands in for OpenMP with one team of workers, which start when a loop first has a part for them. */
#include "minimal/without_openmp/omp.h"

#include "core/sync.h"
#include "core/worker.h"
#include "device/cpu/runtime/team.h"

#include <sched.h>
#include <stdlib.h>
#include <strings.h>

enum { MOST_THREADS = 256, SPIN_NANOSECONDS = 200000 /* longer than the usual gap between two kernels */ };

/* A counter that one thread waits on, first by spinning and then asleep. */
typedef struct {
    _Alignas(64) uint32_t count; /* atomic */
    bool has_sleeper;            /* atomic */
    uv_mutex_t lock;
    uv_cond_t raised;
} counter;

static struct {
    int usual_size, processors;
    bool is_passive;
    bool is_taken; /* atomic; its holder owns what follows */
    int32_t started;
    bool spins; /* atomic */
    const skf__loop *loop;
    counter parts_done, parts_given[MOST_THREADS];
} team;

static _Thread_local int own_size;
static _Thread_local bool in_loop;

static void read_settings(void)
{
    cpu_set_t allowed;
    team.processors = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    const char *asked = getenv("OMP_NUM_THREADS"), *policy = getenv("OMP_WAIT_POLICY");
    const int64_t given = asked ? strtol(asked, NULL, 10) : 0;
    team.usual_size = (int)skf__min(given > 0 ? given : team.processors, MOST_THREADS);
    team.is_passive = policy && strcasecmp(policy, "passive") == 0;
}

int omp_get_max_threads(void)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, read_settings);
    return own_size ? own_size : team.usual_size;
}

void omp_set_num_threads(int count)
{
    own_size = (int)skf__min(count, MOST_THREADS);
}

int omp_in_parallel(void)
{
    return in_loop;
}

static void add_one(counter *c)
{
    __atomic_add_fetch(&c->count, 1, __ATOMIC_SEQ_CST);
    if (!__atomic_load_n(&c->has_sleeper, __ATOMIC_SEQ_CST))
        return;
    uv_mutex_lock(&c->lock);
    uv_mutex_unlock(&c->lock);
    uv_cond_signal(&c->raised);
}

static void wait_for(counter *c, uint32_t count)
{
    if (__atomic_load_n(&team.spins, __ATOMIC_RELAXED))
        for (const uint64_t until = uv_hrtime() + SPIN_NANOSECONDS; uv_hrtime() < until;)
            if (__atomic_load_n(&c->count, __ATOMIC_ACQUIRE) == count)
                return;
    uv_mutex_lock(&c->lock);
    __atomic_store_n(&c->has_sleeper, true, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&c->count, __ATOMIC_SEQ_CST) != count)
        uv_cond_wait(&c->raised, &c->lock);
    __atomic_store_n(&c->has_sleeper, false, __ATOMIC_RELAXED);
    uv_mutex_unlock(&c->lock);
}

static void work(void *parts_given)
{
    in_loop = true;
    for (uint32_t count = 1;; count++) {
        wait_for(parts_given, count);
        skf__run_part(team.loop, (int32_t)((counter *)parts_given - team.parts_given));
        add_one(&team.parts_done);
    }
}

static bool start_counter(counter *c)
{
    return uv_mutex_init(&c->lock) == 0 && uv_cond_init(&c->raised) == 0;
}

/* Returns how many of the wanted workers there are. Worker i, from 1 on, runs part i. */
static int32_t hire(int32_t wanted)
{
    if (team.started == 0 && !start_counter(&team.parts_done))
        return 0;
    for (uv_thread_t thread; team.started < wanted; team.started++) {
        counter *given = &team.parts_given[team.started + 1];
        if (!start_counter(given) || skf__spawn(&thread, work, given) != 0)
            break;
    }
    __atomic_store_n(&team.spins, !team.is_passive && team.started < team.processors, __ATOMIC_RELAXED);
    return (int32_t)skf__min(team.started, wanted);
}

/* The caller runs the parts that have no worker, which is all of them while another thread has the team. The parts, and
 * so the results, are the same either way. */
void skf__run_on_team(const skf__loop *loop)
{
    const bool has_team = !__atomic_exchange_n(&team.is_taken, true, __ATOMIC_ACQUIRE);
    const int32_t workers = has_team ? hire(loop->parts - 1) : 0;
    if (has_team) {
        team.loop = loop;
        __atomic_store_n(&team.parts_done.count, 0, __ATOMIC_RELAXED);
    }
    for (int32_t part = 1; part <= workers; part++)
        add_one(&team.parts_given[part]);
    in_loop = true;
    skf__run_part(loop, 0);
    for (int32_t part = workers + 1; part < loop->parts; part++)
        skf__run_part(loop, part);
    in_loop = false;
    if (workers > 0)
        wait_for(&team.parts_done, (uint32_t)workers);
    if (has_team)
        __atomic_store_n(&team.is_taken, false, __ATOMIC_RELEASE);
}
