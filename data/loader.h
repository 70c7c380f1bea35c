/* A loader's order and position, for checkpoints. */
#ifndef SKF_DATA_LOADER_H
#define SKF_DATA_LOADER_H

#include "skiff/data.h"

/* What a count of progress gives while an error keeps it from advancing, so that a loop that waits for it ends. It
 * survives a cast to int, and arithmetic in 64 bits. */
#define SKF__PAST_ANY_LOOP INT32_MAX

/* It is the same on every rank, and means the same for any batch size and number of ranks. */
typedef struct {
    uint64_t seed;
    int64_t epoch;
    int64_t consumed; /* samples of this epoch's order that have been handed out, over all ranks */
    int64_t length;   /* of the dataset, without which the order is another one */
} skf__loader_position;

/* What the program has asked for that decides the order of an epoch. */
typedef struct {
    uint64_t seed; /* the option as it was given: 0 if it was left out */
    bool shuffle;
} skf__loader_order;

skf__loader_order skf__loader_get_order(const skf_loader *loader);
/* Whether an epoch has given some of its batches at this position, and has more to give. */
bool skf__loader_is_inside_epoch(const skf_loader *loader, const skf__loader_position *position);

/* Before the first batch it may wait for rank 0's seed, and raise an error if that does not come. */
skf__loader_position skf__loader_get_position(const skf_loader *loader);
/* Raises an error unless the position fits this loader. Changes nothing. */
bool skf__loader_check_position(const skf_loader *loader, const skf__loader_position *position, const char *who);
/* Moves to a position that passed the check, and forgets the batches made ahead. Cannot fail. */
void skf__loader_set_position(skf_loader *loader, const skf__loader_position *position);

#endif
