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
    if (call->op->fusion == SKF__FUSE_NONE || (call->flags & modes) != SKF__MODE_FUSION)
        return false;
    uint64_t elements = 1; /* may wrap, since a shape is checked for size only when its tensor is made */
    for (int32_t i = 0; i < call->specs[0].shape.rank; i++)
        elements *= (uint64_t)call->specs[0].shape.dim[i];
    return elements >= SKF__FUSION_ELEMENTS;
}

/* Whether output 0 of a call that has its layout should get a recipe rather than bytes. */
bool skf__should_defer(const skf__call *call);
/* Gives it that recipe. */
bool skf__defer(const skf__call *call);

#endif
