/* Casts and moves between devices. */
#include "ops/elementwise/convert.h"

#include "amp/amp.h"
#include "fusion/stage.h"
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
    skf__self()->casts += call->outputs[0]->dtype != call->inputs[0]->dtype && !skf__is_deferred(call->outputs[0]);
    return skf__apply_copy(call, call->inputs[0]);
}

static const skf__op to_op = {
    .name = "to",
    .attrs_size = sizeof(skf__to_attrs),
    .amp = SKF__AMP_NONE,
    .layout = SKF__LAYOUT_AGNOSTIC,
    .fusion = SKF__FUSE_FORMULA,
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

skf_tensor skf__move(skf_tensor t, skf_dtype dtype, skf__device *device)
{
    skf__tensor *tensor = skf__resolve(t, "to");
    if (!tensor)
        return SKF__POISON;
    skf__to_attrs attrs = {dtype ? dtype : tensor->dtype, device ? device : tensor->device};
    if (attrs.dtype == tensor->dtype && attrs.device == tensor->device && !tensor->is_scalar)
        return skf__handle(skf__retain(tensor));
    const bool is_attached = attrs.device == tensor->device && skf__has_attached_cast(tensor, attrs.dtype);
    return SKF__APPLY(is_attached ? &cached_op : &to_op, &attrs, t);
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
