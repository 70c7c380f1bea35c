/* Brings the loaders of several ranks to one seed: through the job, or among the threads of this process. */
#include "data/seeds.h"

#include "core/lock.h"
#include "core/random.h"
#include "core/upcalls.h"
#include "core/world.h"

enum { GROUPS = 32, MOST_RANKS = 1024 };

/* The loaders of this process that share an order, one for each rank. */
typedef struct {
    uint64_t seed;
    int64_t length;
    int32_t world_size;
    bool superseded; /* by a later skf_seed() */
    uint64_t members[MOST_RANKS / 64];
} group;

static group groups[GROUPS]; /* the latest, in a ring */
static size_t group_count;

static bool is_like(const group *g, const skf_loader_options *options, int64_t length)
{
    return g->length == length && g->world_size == options->world_size;
}

/* Joins a group that lacks this rank: one with the same seed, or else the oldest. Without any, it starts one. */
static bool join_group(const skf_loader_options *options, int64_t length, uint64_t *seed, bool is_first)
{
    const int32_t word = options->rank % MOST_RANKS / 64;
    const uint64_t bit = UINT64_C(1) << options->rank % 64;
    group *chosen = NULL;
    for (size_t i = 0; i < GROUPS; i++) {
        group *g = &groups[(group_count + i) % GROUPS];
        if (is_like(g, options, length) && !(g->members[word] & bit) &&
            (g->seed == *seed || (!chosen && !g->superseded)))
            chosen = g;
    }
    const bool found = chosen != NULL;
    if (!found) {
        for (size_t i = 0; is_first && i < GROUPS; i++)
            groups[i].superseded |= is_like(&groups[i], options, length);
        chosen = &groups[group_count++ % GROUPS];
        *chosen = (group){.seed = *seed, .length = length, .world_size = options->world_size};
    }
    chosen->members[word] |= bit;
    *seed = chosen->seed;
    return found;
}

bool skf__choose_shared_seed(const skf_loader_options *options, int64_t length, skf__shared_seed *seed, const char *who)
{
    bool is_first;
    *seed = (skf__shared_seed){.seed = skf__next_shared_loader_seed(&is_first)};
    if (skf__job_has_ranks(options->world_size))
        return skf__offer_seed(seed, length);
    /* A launcher's ranks that have not joined, or only some of them, can agree on nothing but a constant. */
    if (skf__launched_ranks() > 1) {
        seed->seed = 0;
        return true;
    }
    skf__lock(SKF__LOCK_SEEDS);
    const bool joined = join_group(options, length, &seed->seed, is_first);
    skf__unlock(SKF__LOCK_SEEDS);
    if (!joined && options->rank > 0)
        skf__warn(who, "rank %d cannot ask rank 0 for the order; give all ranks one .seed, or one skf_seed()",
                  options->rank);
    return true;
}

bool skf__await_shared_seed(skf__shared_seed *seed, int64_t length, const char *who)
{
    return seed->ticket == 0 || skf__redeem_seed(seed, length, who);
}
