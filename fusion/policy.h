/* Fusion: which ops wait, so that a later one can do their work in the same pass over memory. */
#ifndef SKF_FUSION_POLICY_H
#define SKF_FUSION_POLICY_H

#include "core/op.h"
#include "core/thread.h"

/* Smaller tensors stay in the first-level cache, where a pass costs less than a recipe. */
enum { SKF__FUSION_ELEMENTS = 1024 };

/* The part of the decision that every op pays for. */
static inline bool skf__may_defer(const skf__call *call)
{
    const uint32_t modes = SKF__MODE_FUSION | SKF__MODE_CHECK_FINITE | SKF__MODE_TRACE;
    return call->op->fusion != SKF__FUSE_NONE && (call->flags & modes) == SKF__MODE_FUSION &&
           skf__product(&call->specs[0].shape, 0, call->specs[0].shape.rank) >= SKF__FUSION_ELEMENTS;
}

/* Whether output 0 of a call that has its layout should get a recipe rather than bytes. */
bool skf__should_defer(const skf__call *call);
/* Gives it that recipe. */
bool skf__defer(const skf__call *call);

#endif
