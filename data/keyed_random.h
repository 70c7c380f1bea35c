/* The loader's randomness: short streams and permutations that a key fixes, so that no state is shared or saved. */
#ifndef SKF_DATA_KEYED_RANDOM_H
#define SKF_DATA_KEYED_RANDOM_H

#include "skiff/base.h"

/* A SplitMix64 stream. */
typedef struct {
    uint64_t state;
} skf__splitmix;

/* A new key from a key and a number. */
uint64_t skf__derive_key(uint64_t key, uint64_t number);
double skf__splitmix_uniform(skf__splitmix *rng, double low, double high);
int64_t skf__splitmix_below(skf__splitmix *rng, int64_t end);
/* From Beta(alpha, alpha). */
double skf__splitmix_beta(skf__splitmix *rng, double alpha);
/* Entry `index` of the permutation of 0..length-1 that the key chooses. */
int64_t skf__permuted(uint64_t key, int64_t length, int64_t index);

#endif
