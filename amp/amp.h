/* Mixed precision: the dtype that an op's inputs should have, and the cache of cast weights. */
#ifndef SKF_AMP_AMP_H
#define SKF_AMP_AMP_H

#include "core/op.h"
#include "core/thread.h"

/* The ops that a caller has moved to another list. */
typedef struct skf__amp_lists {
    struct skf__amp_lists *next;
    size_t allowed, blocked;
    const skf__op *ops[]; /* the allowed ones first */
} skf__amp_lists;

/* The dtype for the inputs of which skf__amp_casts() holds, or SKF_DEFAULT_DTYPE to leave them. */
skf_dtype skf__amp_dtype(const skf__call *call, const skf__modes *modes);
bool skf__amp_casts(const skf__call *call, int32_t input);

/* Whether a cast of t to this dtype should come from skf__cached_cast(). */
bool skf__amp_caches(const skf__tensor *t, skf_dtype dtype);
/* t in low precision, with t's strides, over a copy of its whole buffer that lasts until that is next written. */
skf__tensor *skf__cached_cast(const skf__tensor *t, skf_dtype dtype);

#endif
