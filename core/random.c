/* Seeds the random streams, and derives those of new threads, forked children and loaders. */
#include "core/random.h"

#include "core/philox.h"
#include "core/sync.h"

#include <unistd.h>

#define GET(field) __atomic_load_n(&process.field, __ATOMIC_RELAXED)
#define SET(field, value) __atomic_store_n(&process.field, value, __ATOMIC_RELAXED)
#define COUNT(field) __atomic_add_fetch(&process.field, 1, __ATOMIC_RELAXED)

/* Each takes a draw from the far end of a stream, which no program reaches. */
typedef enum { FOR_THREAD, FOR_FORK, FOR_LOADER } purpose;

static struct {
    uint64_t seed;     /* as the program gave it */
    uint64_t key;      /* that threads and children derive theirs from: the seed, until a fork changes it */
    uint64_t main_key; /* of a main thread that is never seeded: 0, until a fork changes it */
    uint64_t threads, forks, rank_offset;
    bool main_has_seeded;
} process;

typedef struct {
    bool started, is_private;
    uint64_t seed; /* as the program gave it, here or to the process */
    uint64_t loaders, shared_loaders;
} lineage;

static __thread lineage own;
static __thread uint64_t fork_number;

static uint64_t derive(uint64_t key, purpose use, uint64_t number)
{
    const skf__random_block block = skf__philox((skf__random){key, UINT64_MAX - use}, number);
    return skf__join_words(block.word[0], block.word[1]);
}

static bool is_main_thread(void)
{
    return gettid() == getpid();
}

/* A thread is numbered when it first needs a stream, so those that never draw change nobody's numbers. */
skf__random *skf__stream(void)
{
    skf__thread *self = skf__self();
    if (!own.started) {
        const bool is_main = is_main_thread();
        own = (lineage){.started = true, .seed = is_main ? 0 : GET(seed)};
        self->random = (skf__random){.seed = is_main ? GET(main_key) : derive(GET(key), FOR_THREAD, COUNT(threads))};
    }
    self->seed_offset = own.is_private ? 0 : GET(rank_offset);
    return &self->random;
}

skf__seed_counts skf__get_seed_counts(void)
{
    return (skf__seed_counts){GET(threads), GET(forks), own.loaders, own.shared_loaders};
}

/* The main thread seeds the process. Until it has, any other does, since a program may run wholly on another. */
void skf__resume_stream(skf__random place, skf__seed_counts counts)
{
    skf__self()->random = place;
    own = (lineage){true, own.is_private, place.seed, counts.loaders, counts.shared_loaders};
    if (own.is_private)
        return;
    if (is_main_thread())
        SET(main_has_seeded, true);
    else if (GET(main_has_seeded))
        return;
    SET(seed, place.seed);
    SET(key, place.seed);
    SET(threads, counts.threads);
    SET(forks, counts.forks);
}

void skf_seed(uint64_t seed)
{
    skf__resume_stream((skf__random){.seed = seed}, (skf__seed_counts){0});
}

void skf__separate_draws(int32_t rank)
{
    SET(rank_offset, (uint64_t)rank * UINT64_C(0x9e3779b97f4a7c15));
}

static uint64_t loader_seed(uint64_t seed, uint64_t number)
{
    return number == 0 ? seed : derive(seed, FOR_LOADER, number);
}

uint64_t skf__next_loader_seed(void)
{
    const uint64_t seed = skf__stream()->seed;
    return loader_seed(seed, own.loaders++);
}

uint64_t skf__next_shared_loader_seed(bool *is_first)
{
    skf__stream();
    *is_first = own.shared_loaders == 0;
    return loader_seed(own.seed, own.shared_loaders++);
}

void skf__with_private_stream(uint64_t seed, void (*function)(void *state), void *state)
{
    skf__thread *self = skf__self();
    const lineage outer = own;
    const skf__random place = self->random;
    own.is_private = true;
    skf_seed(seed);
    function(state);
    own = outer;
    self->random = place;
}

static void before_fork(void)
{
    fork_number = COUNT(forks);
}

static void in_child(void)
{
    const uint64_t key = derive(GET(key), FOR_FORK, fork_number);
    SET(key, key);
    SET(main_key, key);
    SET(threads, 0);
    SET(forks, 0);
    skf__thread *self = skf__this_thread;
    if (self && own.started)
        self->random = (skf__random){.seed = derive(self->random.seed, FOR_FORK, key + self->random.draw)};
}

/* A parent may fork before its first call. */
__attribute__((constructor)) static void follow_forks(void)
{
    skf__at_fork(before_fork, NULL, in_child);
}
