/* The default seed of a loader that ranks share. It follows skf_seed(), and is one for all, however each was seeded. */
#ifndef SKF_DATA_SEEDS_H
#define SKF_DATA_SEEDS_H

#include "skiff/data.h"

typedef struct {
    uint64_t seed;
    uint64_t ticket; /* unless it is 0, the seed is still to come from the job's first rank */
} skf__shared_seed;

/* How the ranks of a job pass seeds, which is in no order with their collectives. */
typedef struct {
    /* Every rank offers its seed, and the others get a ticket for rank 0's. False after an error. */
    bool (*offer)(skf__shared_seed *seed, int64_t length);
    /* Waits for the seed of a ticket. */
    bool (*redeem)(skf__shared_seed *seed, int64_t length, const char *who);
    bool (*has_ranks)(int32_t count);
} skf__seed_exchange;
/* NULL until dist/ has joined a job; atomic. */
extern const skf__seed_exchange *skf__job_seeds;

/* For a dataset of `length` samples. Waits for nobody. */
bool skf__choose_shared_seed(const skf_loader_options *options, int64_t length, skf__shared_seed *seed,
                             const char *who);
/* Waits for the seed, if it has not come. */
bool skf__await_shared_seed(skf__shared_seed *seed, int64_t length, const char *who);

#endif
