/* Mixed precision: the dispatcher's stage, the dtypes of a model under O2, and the cache of low-precision copies. */
#ifndef SKF_AMP_AMP_H
#define SKF_AMP_AMP_H

#include "core/stage.h"

/* The ops that a caller has moved to another list. */
typedef struct skf__amp_lists {
    struct skf__amp_lists *next;
    size_t allowed, blocked;
    const skf__op *ops[]; /* the allowed ones first */
} skf__amp_lists;

/* Casts the inputs to the dtype that the op should run in, or sets `widens`. */
bool skf__amp_stage(skf__dispatching *d);

/* The dtype of a module's tensor under O2 in `low`. Optimizers then keep master weights: train/optim/step.c. */
skf_dtype skf__o2_dtype(skf_dtype own, skf_dtype low, bool keeps_f32);

/* Whether t is a weight whose cast to this dtype should come from skf__cached_cast(). */
bool skf__amp_caches(const skf__tensor *t, skf_dtype dtype);
/* t in low precision, with t's strides, over a copy of its whole buffer that lasts until that is next written. */
skf__tensor *skf__cached_cast(const skf__tensor *t, skf_dtype dtype);

/* For a kernel that has written t, which is f32 and new, in f16 or bf16 too: its casts share that until it changes. */
void skf__attach_cast(const skf__tensor *t, const skf__tensor *low);
bool skf__has_attached_cast(const skf__tensor *t, skf_dtype dtype);

/* Takes a weight's cached cast out of the write gate's way, so that the kernel that updates the weight can refresh it.
 * NULL unless there is one that nothing else holds. */
skf__buffer *skf__take_cast(const skf__tensor *weight, skf_dtype *dtype);
/* Puts it back, and takes over the reference. */
void skf__return_cast(const skf__tensor *weight, skf__buffer *cast, skf_dtype dtype);

#endif
