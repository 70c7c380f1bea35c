/* The memory of L-BFGS in a checkpoint. */
#ifndef SKF_TRAIN_CHECKPOINT_LBFGS_H
#define SKF_TRAIN_CHECKPOINT_LBFGS_H

#include "train/checkpoint/checkpoint.h"

/* Calls `add` for each tensor, with a name that it takes over. Either may be NULL after an error. */
bool skf__list_lbfgs(const skf__lbfgs_memory *memory, const char *part,
                     bool (*add)(void *file, char *name, skf__tensor *t), void *file);
/* Fills a zeroed `memory`, which the caller forgets after a failure. A file with none leaves it so. */
bool skf__read_lbfgs(const skf__loading *loading, const char *part, skf__lbfgs_memory *memory);

#endif
