/* Casts and moves between devices. */
#include "ops/elementwise/convert.h"

#include "amp/amp.h"
#include "fusion/policy.h"
#include "fusion/recipe.h"
#include "ops/dispatch/dispatch.h"
#include "ops/dispatch/table.h"
#include "ops/shape/reshape.h"

static bool to_infer(skf__call *call)
{
    const skf__to_attrs *attrs = call->attrs;
    call->device = attrs->device;
    return skf__set_output(call, 0, &call->inputs[0]->shape, attrs->dtype);
}

static bool to_kernel(skf__call *call)
{
    skf__self()->casts += call->outputs[0]->dtype != call->inputs[0]->dtype;
    return skf__copy(call->outputs[0], call->inputs[0]);
}

static const skf__op to_op = {
    .name = "to",
    .attrs_size = sizeof(skf__to_attrs),
    .amp = SKF__AMP_NONE,
    .layout = SKF__LAYOUT_AGNOSTIC,
    .takes_scalars = true,
    .infer = to_infer,
    .kernel = to_kernel,
    .backward = skf__identity_backward,
};

static bool cached_kernel(skf__call *call)
{
    call->outputs[0] = skf__cached_cast(call->inputs[0], ((const skf__to_attrs *)call->attrs)->dtype);
    return call->outputs[0] != NULL;
}

static const skf__op cached_op = {
    .name = "to",
    .attrs_size = sizeof(skf__to_attrs),
    .amp = SKF__AMP_NONE,
    .layout = SKF__LAYOUT_VIEW,
    .kernel = cached_kernel,
    .backward = skf__identity_backward,
};

static bool widen_infer(skf__call *call)
{
    return skf__set_output(call, 0, &call->inputs[0]->shape, SKF_F32) && skf__set_order(call, 0, skf__row_major());
}

/* The dispatcher's call only leaves a recipe, which calls this again with an output. */
static bool widen_kernel(skf__call *call)
{
    if (call->outputs[0])
        return to_kernel(call);
    call->outputs[0] = skf__empty_deferred(&call->specs[0].shape, SKF_F32, call->device, skf__row_major());
    return call->outputs[0] && skf__force(call->inputs[0]) && skf__attach_recipe(call, call->inputs, 1);
}

static const skf__op widen_op = {
    .name = "to",
    .attrs_size = sizeof(skf__to_attrs),
    .amp = SKF__AMP_NONE,
    .layout = SKF__LAYOUT_VIEW,
    .infer = widen_infer,
    .kernel = widen_kernel,
};

skf__tensor *skf__before_widening(skf__tensor *t)
{
    const skf__deferred *recipe = skf__is_deferred(t) ? (const skf__deferred *)t->storage->buffer->recipe : NULL;
    return recipe && recipe->call.op == &widen_op && t->row_major && skf__is_whole(t) ? recipe->inputs[0] : t;
}

/* An op that wrote low precision can read its gradient in it too, so the cast back waits. */
static void attached_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__tensor *t = skf__resolve(grad, "to");
    const bool waits = t && t->row_major && skf__is_low(t->dtype) && skf__can_share(t) && !pass->create_graph &&
                       skf__is_fusing(skf__self()->modes.flags);
    input_grads[0] = waits ? SKF__APPLY(&widen_op, (&(skf__to_attrs){SKF_F32, t->device}), grad) : grad;
}

static const skf__op attached_op = {
    .name = "to",
    .attrs_size = sizeof(skf__to_attrs),
    .amp = SKF__AMP_NONE,
    .layout = SKF__LAYOUT_VIEW,
    .kernel = cached_kernel,
    .backward = attached_backward,
};

skf_tensor skf__move(skf_tensor t, skf_dtype dtype, skf__device *device)
{
    skf__tensor *tensor = skf__resolve(t, "to");
    if (!tensor)
        return SKF__POISON;
    skf__to_attrs attrs = {dtype ? dtype : tensor->dtype, device ? device : tensor->device};
    if (attrs.dtype == tensor->dtype && attrs.device == tensor->device && !tensor->is_scalar)
        return skf__handle(skf__retain(tensor));
    const bool is_attached = attrs.device == tensor->device && skf__has_attached_cast(tensor, attrs.dtype);
    return SKF__APPLY(is_attached ? &attached_op : &to_op, &attrs, t);
}

skf_tensor skf__cast(skf_tensor t, skf_dtype dtype)
{
    return skf__move(t, dtype, NULL);
}

skf_tensor skf__cast_from_cache(skf_tensor t, skf_dtype dtype)
{
    const skf__tensor *tensor = skf__resolve(t, "to");
    return tensor ? SKF__APPLY(&cached_op, (&(skf__to_attrs){dtype, tensor->device}), t) : SKF__POISON;
}

skf_tensor skf_to_with(skf_tensor t, const skf_tensor_options *options)
{
    SKF__BLAME("to");
    const skf__tensor *tensor = skf__resolve(t, "to");
    skf__placement place;
    if (!tensor || !skf__read_placement(options, tensor->dtype, "to", &place))
        return SKF__POISON;
    const skf_scope scope = skf_scope_begin();
    skf_tensor moved = skf__move(t, place.dtype, options && options->device ? place.device : NULL);
    if (place.requires_grad && !skf__is_poison(moved) && !skf_requires_grad(moved)) {
        /* The new leaf is a copy, so that the caller's tensor stays untracked and apart. */
        skf__set_mode(SKF__MODE_GRAD, false);
        moved = skf__placed(skf_clone(moved), &place, "to");
    }
    return skf__scope_return(scope, moved);
}

const skf__op *const skf__ops_convert[] = {&to_op, NULL};
