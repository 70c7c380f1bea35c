/* The rules for writes in place, and the ops that only overwrite. */
#include "ops/dispatch/table.h"
#include "ops/elementwise/convert.h"
#include "ops/elementwise/elementwise.h"
#include "ops/shape/view_history.h"

enum { MOST_INPUTS = 3 };

static const skf__op copy_op;

/* A write that the graph or a tracer has to know of. */
typedef struct {
    const skf__op *op;
    const char *who;
    const skf_tensor *inputs;
    int32_t count;
    void *attrs;
    skf__tensor *target;
    skf__tracking is;
} tracked_write;

static bool is_trained_leaf(const skf__tensor *t)
{
    return t->requires_grad && !t->node->op;
}

/* A tracer can follow a write only to the views that know their base. */
static bool check_traceable(const skf__tensor *base, const char *who)
{
    const int32_t followers = __atomic_load_n(&base->followers, __ATOMIC_RELAXED);
    if (__atomic_load_n(&base->storage->views, __ATOMIC_RELAXED) > followers)
        return skf__fail(
            SKF_EUNSUPPORTED, who,
            "a write that is being traced cannot go to a tensor with views from before the trace; clone it first");
    return base->trace == 0 || __atomic_load_n(&base->storage->refs, __ATOMIC_RELAXED) == 1 + followers ||
           skf__fail(SKF_EUNSUPPORTED, who,
                     "a write that is being traced cannot go to a tensor that skf_detach has aliased; clone it first");
}

static bool check_trackable(const tracked_write *w)
{
    const skf__tensor *target = w->target, *base = target->is_view ? target->base : target;
    const skf_status status = w->is.recorded ? SKF_EGRAD : SKF_EUNSUPPORTED;
    const char *reason = w->is.recorded ? "that needs a gradient" : "that is being traced";
    if (w->is.recorded && (is_trained_leaf(target) || (base && is_trained_leaf(base))))
        return skf__fail(status, w->who,
                         "the target is %sa leaf that requires grad; write it under skf_set_grad(false)",
                         is_trained_leaf(target) ? "" : "a view of ");
    if (w->is.recorded && skf__mode(SKF__MODE_SEGMENT) &&
        target->storage->segment_run != skf__self()->modes.segment_run)
        return skf__fail(status, w->who,
                         "a checkpointed function cannot make a write %s to a tensor from outside it; use the op that "
                         "returns a new tensor",
                         reason);
    if (!base || base->storage != target->storage)
        return skf__fail(status, w->who,
                         "a write %s cannot go to a view that was made with grad off, that belongs to a leaf, or whose "
                         "base has moved; take the view again",
                         reason);
    if (skf__overlaps_itself(base))
        return skf__fail(SKF_EINVAL, w->who, "the target is a view of a tensor that overlaps itself; write to a clone");
    return w->is.recorded || check_traceable(base, w->who);
}

static bool write_untracked(const skf__op *op, const char *who, const skf_tensor *inputs, int32_t count, void *attrs)
{
    skf__op named = *op;
    named.name = who;
    return skf__dispatch_in_place(&named, inputs, count, attrs);
}

/* The plain op on the old values. Their copies share the target's bytes, so they end before it is written. */
static skf_tensor new_value(const tracked_write *w)
{
    const skf_scope scope = skf_scope_begin();
    skf__set_mode(SKF__MODE_AUTOCAST, false);
    skf_tensor operands[MOST_INPUTS];
    for (int32_t i = 0; i < w->count; i++) {
        const skf__tensor *t = skf__resolve(w->inputs[i], w->who);
        operands[i] = t && t->storage == w->target->storage ? skf__frozen_copy(t) : w->inputs[i];
    }
    const skf_tensor output = skf__apply_traceable(w->op, operands, w->count, w->attrs);
    const skf__tensor *result = skf__resolve(output, w->who);
    const bool fits = result && skf__check_fits(w->target, &result->shape, result->dtype, w->who);
    return skf__scope_return(scope, fits ? skf__cast(output, w->target->dtype) : SKF__POISON);
}

/* Moves the target to the new value's bytes and place in the graph. */
static bool write_whole(const tracked_write *w)
{
    const skf__tensor *value = skf__resolve(new_value(w), w->who);
    if (!value || !skf__overwrite_later(w->target, value, w->who))
        return false;
    if (value->requires_grad)
        skf__ref(&value->node->refs);
    skf__move_to_place(w->target,
                       (skf__graph_place){{value->requires_grad ? value->node : NULL, value->slot}, value->trace});
    return true;
}

/* A recipe that is still to run shares the old bytes, and a write to a part of them would have to copy them all. */
static bool overwrite_view(skf__tensor *target, skf_tensor value, const char *who)
{
    const skf__tensor *t = skf__resolve(value, who);
    return t && (skf__is_whole(target) || skf__force(t)) && skf__overwrite_later(target, t, who);
}

static bool settle(bool written, skf__tensor *t, skf__graph_place place)
{
    if (written)
        skf__move_to_place(t, place);
    else
        skf__node_release(place.edge.node);
    return written;
}

/* A copy needs no new value, since the engine fits the window's gradient to the source. */
static bool write_view(const tracked_write *w)
{
    const bool copies = w->op == &copy_op && !w->is.traced;
    const skf_tensor value = copies ? w->inputs[1] : new_value(w);
    skf__graph_place place;
    if (!skf__place_after_write(w->target, value, w->is, &place))
        return false;
    const bool written = copies ? write_untracked(w->op, w->who, w->inputs, w->count, w->attrs)
                                : overwrite_view(w->target, value, w->who);
    return settle(written, w->target->base, place);
}

/* Whether it is a write to a few elements, as by an index, whose gradient needs no value that it changes. A
 * checkpointed function's nodes have to come from the dispatcher. */
static bool is_sparse(const tracked_write *w)
{
    uint32_t needs = 0;
    for (int32_t i = 0; i < w->count; i++) {
        needs |= w->op->needs[i];
        if (i > 0 && skf__resolve(w->inputs[i], w->who)->storage == w->target->storage)
            return false;
    }
    return w->op->fusion == SKF__FUSE_NONE && !(needs & (SKF__IN(0) | SKF__OUT(0))) && w->target->device->is_host &&
           !skf__mode(SKF__MODE_TRACE | SKF__MODE_SEGMENT);
}

static bool write_sparsely(const tracked_write *w)
{
    skf__tensor *inputs[MOST_INPUTS];
    for (int32_t i = 0; i < w->count; i++)
        inputs[i] = skf__resolve(w->inputs[i], w->who);
    skf__graph_place place;
    return skf__place_of_call(w->op, inputs, w->count, w->attrs, w->target, w->is, &place) &&
           settle(write_untracked(w->op, w->who, w->inputs, w->count, w->attrs), w->target, place);
}

static bool write_tracked(const tracked_write *w)
{
    SKF_SCOPED;
    return check_trackable(w) && (w->target->is_view ? write_view : is_sparse(w) ? write_sparsely : write_whole)(w);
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
    const bool ok = recorded || traced
                        ? write_tracked(&(tracked_write){op, who, inputs, count, attrs, target, {recorded, traced}})
                        : write_untracked(op, who, inputs, count, attrs);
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
