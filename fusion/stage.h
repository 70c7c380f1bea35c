/* Fusion: which ops wait, so that a later one can do their work in the same pass over memory. */
#ifndef SKF_FUSION_STAGE_H
#define SKF_FUSION_STAGE_H

#include "core/thread.h"
#include "device/data.h"
#include "fusion/recipe.h"

static inline bool skf__is_fusing(uint32_t flags)
{
    return (flags & (SKF__MODE_FUSION | SKF__MODE_CHECK_FINITE | SKF__MODE_TRACE)) == SKF__MODE_FUSION;
}

/* May wrap, since a shape is checked for size only when its tensor is made. */
static inline int64_t skf__elements_of(const skf_dims *shape)
{
    uint64_t elements = 1;
    for (int32_t i = 0; i < shape->rank; i++)
        elements *= (uint64_t)shape->dim[i];
    return (int64_t)elements;
}

static inline bool skf__is_small(const skf_dims *shape)
{
    return (uint64_t)skf__elements_of(shape) < SKF__FUSION_ELEMENTS;
}

/* The part of the decision that every op pays for. A small op may follow a reduction, which is then due. */
static inline bool skf__may_defer(const skf__call *call, const skf__thread *self)
{
    if (call->op->fusion == SKF__FUSE_NONE || !skf__is_fusing(call->flags))
        return false;
    return !skf__is_small(call->op->fusion == SKF__FUSE_REDUCTION ? &call->inputs[0]->shape : &call->specs[0].shape) ||
           self->fusion.due_count > 0;
}

static inline bool skf__force_inputs(const skf__call *call)
{
    for (int32_t i = 0; i < call->input_count; i++) {
        const skf__tensor *t = call->inputs[i];
        if (t && skf__is_deferred(t) && !(i < SKF__MAX_SAVED_INPUTS && call->op->absorbs & SKF__IN(i)) &&
            !skf__force(t))
            return false;
    }
    return true;
}

/* Makes the outputs of a call that has its layout. Sets `any` if some have elements. */
static inline bool skf__make_outputs(skf__call *call, bool defers, bool *any)
{
    for (int32_t i = 0; i < call->output_count; i++) {
        const skf__spec *spec = &call->specs[i];
        if (spec->dtype == SKF_DEFAULT_DTYPE)
            continue;
        call->outputs[i] =
            (defers && i == 0 ? skf__empty_deferred : skf__empty)(&spec->shape, spec->dtype, call->device, spec->order);
        if (!call->outputs[i])
            return false;
        *any |= call->outputs[i]->numel > 0;
    }
    return true;
}

static inline bool skf__run_now(skf__call *call)
{
    bool any = false;
    return skf__make_outputs(call, false, &any) && (!any || (skf__force_inputs(call) && call->op->kernel(call)));
}

/* For a call that may defer: makes its outputs, and gives the first a recipe or runs the kernel. */
bool skf__defer_or_run(skf__call *call);

/* The same for a formula whose result goes to input 0. */
bool skf__can_defer_write(const skf__call *call);
bool skf__defer_write(skf__call *call);
/* skf__overwrite(), which leaves a deferred value deferred where it can. */
bool skf__overwrite_later(skf__tensor *target, const skf__tensor *value, const char *who);

/* The kernels of the three classes of ops that make up programs call these if their output is deferred. */
bool skf__defer_formula(skf__call *call, int32_t formula, skf_dtype dtype, const skf__tensor *const *inputs,
                        const double *parameters);
bool skf__defer_reduction(skf__call *call, const skf__reduction *reduction);
/* A part that is NULL is zeros. */
bool skf__defer_cat(skf__call *call, int32_t axis, skf__tensor *const *parts, const int64_t *lengths, int32_t count);

/* The kernel of an op of class SKF__FUSE_FORMULA: skf__map() into its output, now or later. */
static inline bool skf__apply_formula(skf__call *call, int32_t formula, skf_dtype dtype,
                                      const skf__tensor *const *inputs, const double *parameters)
{
    return skf__is_deferred(call->outputs[0]) ? skf__defer_formula(call, formula, dtype, inputs, parameters)
                                              : skf__map(formula, dtype, call->outputs[0], inputs, parameters);
}

/* The same for skf__copy(). */
bool skf__apply_copy(skf__call *call, const skf__tensor *source);

/* How a deferred op of class SKF__FUSE_CHAIN takes the ops that follow it into its own kernel. */
typedef struct skf__chain_rules {
    /* Whether a call can join the chain that is this input, and giving its output that longer chain. */
    bool (*accepts)(const skf__call *call, int32_t input);
    bool (*join)(const skf__call *call, int32_t input);
    skf__tensor *(*row_major_copy)(const skf__call *call, const skf__tensor *t);
} skf__chain_rules;

/* A dense, row-major copy of t. It is a longer chain if t is one that can write that order. */
skf__tensor *skf__row_major_copy(const skf__call *call, const skf__tensor *t);

#endif
