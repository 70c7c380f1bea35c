/* Running one action again and again from the same state, with a fault at each place where one can strike. */
#ifndef SKF_TESTS_FAULTS_SWEEP_H
#define SKF_TESTS_FAULTS_SWEEP_H

#include "tests/faults/disk.h"
#include "tests/faults/heap.h"

/* All three run in one scope. Only `attempt` meets faults, and it makes no assertion. */
typedef struct {
    void (*prepare)(int variant); /* may be NULL */
    void (*attempt)(int variant);
    void (*check)(int variant, bool failed); /* the error has been cleared; it frees what the other two made */
} scenario;

/* Each requires that an attempt succeeds or gives the fault's status, that it restores the modes, and that the scenario
 * leaves no block, tensor or descriptor behind. Each returns how many attempts failed, counting a sample
 * for all the places that it stands for. */

/* Fails the nth allocation for every n. Where the library finds a way around that, and for every eighth n anyway, it
 * then fails all from the nth on. */
int64_t sweep_allocations(const scenario *s, int variant);
int64_t sweep_disk(const scenario *s, int variant, disk_fault fault);

/* Mixes the bytes of a file into a hash. A missing file counts too. */
uint64_t hash_file(uint64_t hash, const char *path);

#endif
