/* The rules for writes in place, and the ops that only overwrite. */
#include "ops/dispatch/table.h"
#include "ops/elementwise/convert.h"
#include "ops/elementwise/elementwise.h"

enum { MOST_INPUTS = 3 };

static bool check_recordable(const skf__tensor *target, bool recorded, const char *who)
{
    const skf_status status = recorded ? SKF_EGRAD : SKF_EUNSUPPORTED;
    const char *reason = recorded ? "that needs a gradient" : "that is being traced";
    if (recorded && target->requires_grad && !target->node->op)
        return skf__fail(status, who, "the target is a leaf that requires grad; write it under skf_set_grad(false)");
    if (recorded && skf__mode(SKF__MODE_SEGMENT) && target->storage->segment_run != skf__self()->modes.segment_run)
        return skf__fail(status, who,
                         "a checkpointed function cannot make a write %s to a tensor from outside it; use the op that "
                         "returns a new tensor",
                         reason);
    if (target->is_view)
        return skf__fail(status, who, "a write %s cannot go to a view; use the op that returns a new tensor", reason);
    if (__atomic_load_n(&target->storage->views, __ATOMIC_RELAXED) > 0)
        return skf__fail(status, who,
                         "a write %s cannot go to a tensor with live views; drop them, or use the op that "
                         "returns a new tensor",
                         reason);
    /* A tracer could not follow the write to the other tensor. */
    return recorded || target->trace == 0 || skf__sole(&target->storage->refs) ||
           skf__fail(status, who, "a write %s cannot go to a tensor that skf_detach has aliased; clone it first",
                     reason);
}

/* Runs the plain op on the old values, and then moves the target to the result's bytes and place in the graph. */
static bool write_by_replacing(const skf__op *op, const char *who, skf__tensor *target, const skf_tensor *inputs,
                               int32_t count, void *attrs)
{
    SKF_SCOPED;
    skf__set_mode(SKF__MODE_AUTOCAST, false);
    skf_tensor operands[MOST_INPUTS];
    for (int32_t i = 0; i < count; i++) {
        const skf__tensor *t = skf__resolve(inputs[i], who);
        operands[i] = t && t->storage == target->storage ? skf__frozen_copy(t) : inputs[i];
    }
    const skf_tensor output = skf__apply(op, operands, count, attrs);
    const skf__tensor *result = skf__resolve(output, who);
    if (!result || !skf__check_fits(target, &result->shape, result->dtype, who))
        return false;
    result = skf__resolve(skf__cast(output, target->dtype), who);
    if (!result || !skf__overwrite_later(target, result, who))
        return false;
    target->trace = result->trace;
    if (result->requires_grad) {
        const bool retains = target->owns_grad && target->requires_grad;
        skf__drop_history(target);
        skf__share_history(target, result);
        target->owns_grad = target->node->ports[target->slot].accumulates = retains;
    }
    return true;
}

skf_status skf__in_place(const skf__op *op, const char *who, const skf_tensor *inputs, int32_t count, void *attrs)
{
    SKF__BLAME(who);
    skf__tensor *target = skf__resolve(inputs[0], who);
    bool tracked = false, traced = false;
    for (int32_t i = 0; i < count; i++) {
        const skf__tensor *t = skf__resolve(inputs[i], who);
        tracked |= t && t->requires_grad;
        traced |= t && t->trace && skf__mode(SKF__MODE_TRACE);
    }
    if (!target || skf_error() != SKF_OK)
        return skf_error();
    if (skf__overlaps_itself(target)) {
        skf__raise(SKF_EINVAL, who, "the target %s overlaps itself, as an expanded tensor does; write to a clone",
                   SKF__DIMS_TEXT(&target->shape));
        return skf_error();
    }
    target->is_scalar = false; /* from here on it is the f32 tensor that it holds */
    const bool recorded = tracked && skf__mode(SKF__MODE_GRAD) && skf__is_float(target->dtype);
    const skf__write_state before = skf__write_state_of(target->storage);
    bool ok;
    if (recorded || traced) {
        ok = check_recordable(target, recorded, who) && write_by_replacing(op, who, target, inputs, count, attrs);
    } else {
        skf__op named = *op;
        named.name = who;
        ok = skf__dispatch_in_place(&named, inputs, count, attrs);
    }
    skf__await_read(target->storage, before, ok && target->numel > 0);
    return skf__status(ok);
}

/* The source, input 1, in the shape and dtype of input 0. */
static bool copy_infer(skf__call *call)
{
    const skf_dtype dtype = call->inputs[0]->dtype;
    return skf__check_scalar_fits(call, 1, dtype) && skf__infer_broadcast(call, dtype);
}

static bool copy_kernel(skf__call *call)
{
    return skf__apply_copy(call, call->inputs[1]);
}

static void copy_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    if (skf__wants(pass, 0))
        input_grads[0] = skf__full_port(skf__input_port(pass, 0), 0);
    input_grads[1] = grad;
}

static const skf__op copy_op = {
    .name = "copy",
    .amp = SKF__AMP_NONE,
    .layout = SKF__LAYOUT_AGNOSTIC,
    .fusion = SKF__FUSE_FORMULA,
    .takes_scalars = true,
    .infer = copy_infer,
    .kernel = copy_kernel,
    .backward = copy_backward,
};

skf_status skf_copy_(skf_tensor target, skf_tensor source)
{
    SKF__BLAME("copy_");
    SKF_SCOPED;
    const skf__tensor *to = skf__resolve(target, "copy_"), *from = skf__resolve(source, "copy_");
    if (to && from && !from->is_scalar)
        source = skf__move(source, from->dtype, to->device);
    return skf__in_place(&copy_op, "copy_", (skf_tensor[]){target, source}, 2, NULL);
}

skf_status skf_fill_(skf_tensor target, double value)
{
    SKF__BLAME("fill_");
    SKF_SCOPED;
    return skf__in_place(&copy_op, "fill_", (skf_tensor[]){target, skf_scalar(value)}, 2, NULL);
}

skf_tensor skf_full_like(skf_tensor t, double value)
{
    SKF__BLAME("full_like");
    if (!skf__resolve(t, "full_like"))
        return SKF__POISON;
    const skf_scope scope = skf_scope_begin();
    skf__set_mode(SKF__MODE_GRAD, false);
    return skf__scope_return(scope, SKF__APPLY(&copy_op, NULL, t, skf_scalar(value)));
}

const skf__op *const skf__ops_in_place[] = {&copy_op, NULL};
