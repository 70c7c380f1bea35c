/* The default seed of a loader that ranks share. It follows skf_seed(), and is one for all, however each was seeded. */
#ifndef SKF_DATA_SEEDS_H
#define SKF_DATA_SEEDS_H

#include "skiff/data.h"

typedef struct skf__shared_seed {
    uint64_t seed;
    uint64_t ticket; /* unless it is 0, the seed is still to come from the job's first rank */
} skf__shared_seed;

/* For a dataset of `length` samples. Waits for nobody. */
bool skf__choose_shared_seed(const skf_loader_options *options, int64_t length, skf__shared_seed *seed,
                             const char *who);
/* Waits for the seed, if it has not come. */
bool skf__await_shared_seed(skf__shared_seed *seed, int64_t length, const char *who);

#endif
