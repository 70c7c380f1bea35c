/* The gradients that no step has taken yet, as between accumulated batches, in a checkpoint. */
#ifndef SKF_TRAIN_CHECKPOINT_GRADIENTS_H
#define SKF_TRAIN_CHECKPOINT_GRADIENTS_H

#include "train/checkpoint/checkpoint.h"

/* Calls `add` for each such gradient, with a name that it takes over. */
bool skf__list_gradients(const skf_optimizer *o, const char *part, bool (*add)(void *file, char *name, skf__tensor *t),
                         void *file);

typedef struct {
    skf__tensor *parameter; /* borrowed */
    skf__tensor *grad, *wide;
} skf__read_gradient;

/* It starts as zeros. */
typedef struct {
    skf__read_gradient *items;
    size_t count, capacity;
} skf__read_gradients;

/* Adds those that the file has for an optimizer's parameters, and changes nothing else. */
bool skf__read_pending_gradients(const skf__loading *loading, const char *part, const skf_optimizer *o,
                                 skf__read_gradients *read);
/* Frees the list, after giving each parameter its gradient if `install` is set. It cannot fail. */
void skf__finish_gradients(skf__read_gradients *read, bool install);

#endif
