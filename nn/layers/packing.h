/* Sequences of unequal length as rows without padding, so that a recurrence does no work past their ends. */
#ifndef SKF_NN_LAYERS_PACKING_H
#define SKF_NN_LAYERS_PACKING_H

#include "nn/layers/recurrence.h"

/* The rows lie step by step, and within a step from the longest sequence to the shortest. */
typedef struct {
    int64_t steps, batch;
    int64_t *live;               /* for each step, the sequences that reach it */
    skf_tensor rows;             /* the place of each row among [steps * batch] */
    skf_tensor ranked, unranked; /* the sequences from the longest, and the inverse of that */
} skf__packed_batch;

/* From `lengths`, each in 0..steps, with tensors on `device`. After success, call skf__packed_batch_free(). */
bool skf__plan_packing(skf__packed_batch *packing, const int64_t *lengths, int64_t steps, int64_t batch,
                       const char *device);
void skf__packed_batch_free(skf__packed_batch *packing);

/* [steps, batch, width] to rows, and back with zeros for padding. */
skf_tensor skf__pack_batch(const skf__packed_batch *packing, skf_tensor x);
skf_tensor skf__unpack_batch(const skf__packed_batch *packing, skf_tensor rows);
/* skf__recur() over rows. The state is in the order of the batch. */
skf_tensor skf__recur_packed(const skf__cell *cell, const skf__packed_batch *packing, skf_tensor rows, bool backwards,
                             skf__cell_state *state);

#endif
