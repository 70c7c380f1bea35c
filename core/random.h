/* Where the seeds of threads, forked children, ranks and loaders come from. All differ, and all follow skf_seed(). */
#ifndef SKF_CORE_RANDOM_H
#define SKF_CORE_RANDOM_H

#include "core/thread.h"

/* How many seeds of each kind have been derived since skf_seed(). A checkpoint holds them beside the stream. */
typedef struct {
    uint64_t threads, forks, loaders, shared_loaders;
} skf__seed_counts;

skf__seed_counts skf__get_seed_counts(void);
/* skf_seed(), but to a place in the stream. */
void skf__resume_stream(skf__random place, skf__seed_counts counts);

/* From here on the draws of every thread depend on this rank too. Rank 0's stay as they were. */
void skf__separate_draws(int32_t rank);

/* The next loader's default seed. The first after skf_seed() gets that seed itself. */
uint64_t skf__next_loader_seed(void);
/* The same for a loader that ranks share. It is equal in threads and children that took one seed from their parent. */
uint64_t skf__next_shared_loader_seed(bool *is_first);

/* Runs a function on a stream of its own, which is the same on every thread and rank, and which it may seed freely. */
void skf__with_private_stream(uint64_t seed, void (*function)(void *state), void *state);

#endif
