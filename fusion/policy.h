/* Fusion: which ops wait, so that a later one can do their work in the same pass over memory. */
#ifndef SKF_FUSION_POLICY_H
#define SKF_FUSION_POLICY_H

#include "core/op.h"
#include "core/thread.h"

/* Smaller tensors stay in the first-level cache, where a pass costs less than a recipe. */
enum { SKF__FUSION_ELEMENTS = 1024 };

static inline bool skf__is_fusing(uint32_t flags)
{
    return (flags & (SKF__MODE_FUSION | SKF__MODE_CHECK_FINITE | SKF__MODE_TRACE)) == SKF__MODE_FUSION;
}

/* The part of the decision that every op pays for. */
static inline bool skf__may_defer(const skf__call *call)
{
    if (call->op->fusion == SKF__FUSE_NONE || !skf__is_fusing(call->flags))
        return false;
    uint64_t elements = 1; /* may wrap, since a shape is checked for size only when its tensor is made */
    for (int32_t i = 0; i < call->specs[0].shape.rank; i++)
        elements *= (uint64_t)call->specs[0].shape.dim[i];
    return elements >= SKF__FUSION_ELEMENTS;
}

/* How a deferred op of class SKF__FUSE_CHAIN takes the ops that follow it into its own kernel. */
typedef struct skf__chain_rules {
    /* Whether a call can join the chain that is this input, and giving its output that longer chain. */
    bool (*accepts)(const skf__call *call, int32_t input);
    bool (*join)(const skf__call *call, int32_t input);
    skf__tensor *(*row_major_copy)(const skf__call *call, const skf__tensor *t);
} skf__chain_rules;

/* A dense, row-major copy of t. It is a longer chain if t is one that can write that order. */
skf__tensor *skf__row_major_copy(const skf__call *call, const skf__tensor *t);

/* Whether output 0 of a call that has its layout should get a recipe rather than bytes. */
bool skf__should_defer(const skf__call *call);
/* Gives it that recipe. */
bool skf__defer(const skf__call *call);

#endif
