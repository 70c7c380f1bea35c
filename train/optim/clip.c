/* Clipping gradients, during a step or in place. */
#include "autograd/leaf.h"
#include "core/blame.h"
#include "core/memory.h"
#include "nn/module.h"
#include "train/optim/optimizer.h"

enum { NORM_INDEX = offsetof(skf__update_status, norm) / sizeof(double) };

static bool read_limits(const skf_clip_options *options, skf__optimizer_args *args, const char *who)
{
    if (!(options->norm >= 0 && options->value >= 0))
        return skf__fail(SKF_EINVAL, who, "norm is %g and value is %g, but neither can be negative or NaN",
                         options->norm, options->value);
    args->clip_norm = skf__or_default(options->norm, INFINITY);
    args->clip_value = skf__or_default(options->value, INFINITY);
    return true;
}

skf_status skf_optimizer_set_clip_with(skf_optimizer *o, const skf_clip_options *options)
{
    const char *who = "optimizer_set_clip";
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__given(o, who, "the optimizer") ||
        (o->kind == SKF__LBFGS && !skf__fail(SKF_EINVAL, who, "lbfgs needs the true gradient, and cannot clip")) ||
        !read_limits(options, &o->settings, who))
        return skf_error();
    o->measures_norm = options->norm != 0;
    return SKF_OK;
}

skf_tensor skf_optimizer_grad_norm(const skf_optimizer *o)
{
    SKF__BLAME("optimizer_grad_norm");
    if (!skf__given(o, "optimizer_grad_norm", "the optimizer"))
        return SKF__POISON;
    return skf__handle(skf__element_copy(o->counters.status, NORM_INDEX, SKF_F64));
}

bool skf__add_rescale(skf__update_tensor *tensors, int32_t *count, const skf__tensor *leaf, const char *who)
{
    skf__tensor *grad = skf__grad_of(leaf);
    if (!grad || grad->numel == 0)
        return true;
    if (!skf__begin_write(grad, who))
        return false;
    skf__update_tensor *entry = skf__add_update(tensors, count, SKF__RULE_RESCALE, grad);
    *(skf__is_low(grad->dtype) ? &entry->low : &entry->value) = skf__access(grad);
    entry->low_dtype = entry->grad_dtype;
    return true;
}

static skf_tensor clip_listed(const skf__tensor_list *list, skf__update_tensor *entries, skf__optimizer_args *args,
                              const char *who)
{
    skf__device *device = NULL;
    for (size_t i = 0; i < list->count; i++) {
        const skf__named_tensor *item = &list->items[i];
        if (!item->is_buffer && item->first == i && skf__trained_grad(item->tensor) &&
            (!skf__share_device(&device, item->tensor, item->name, who) ||
             !skf__add_rescale(entries, &args->count, item->tensor, who)))
            return SKF__POISON;
    }
    device = device ? device : skf__cpu();
    SKF__OWNED skf__tensor *status =
        skf__empty(&SKF_DIMS(SKF__DOUBLES(skf__update_status)), SKF_F64, device, skf__row_major());
    args->tensors = entries;
    args->status = skf__access(status);
    if (!status || !skf__fill(status, 0) || !skf__measure(device, args))
        return SKF__POISON;
    /* The result's handle comes first, so that a call that fails has clipped nothing. */
    const skf_tensor norm = skf__handle(skf__element_of(status, NORM_INDEX));
    return !skf__is_poison(norm) && SKF__RUN(device, optimizer, args) ? norm : SKF__POISON;
}

skf_tensor skf_clip_grad_with(skf_module *m, const skf_clip_options *options)
{
    SKF__BLAME("clip_grad_");
    const char *who = "clip_grad";
    SKF__LISTED skf__tensor_list list = {0};
    skf__optimizer_args args = {.phase = SKF__PHASE_PREVIEW, .measured = true};
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !read_limits(options, &args, who) || !skf__list_tensors(m, who, &list) || skf_error() != SKF_OK)
        return SKF__POISON;
    skf__update_tensor *entries = skf__calloc(list.count + 1, sizeof *entries);
    const skf_tensor norm = entries ? clip_listed(&list, entries, &args, who) : SKF__POISON;
    skf__free(entries);
    return norm;
}
