/* The dynamic loss scaler, whose state stays on the device. */
#include "autograd/leaf.h"
#include "core/blame.h"
#include "core/memory.h"
#include "skiff/elementwise.h"
#include "train/optim/optimizer.h"

skf_scaler *skf_scaler_new_with(const skf_scaler_options *options)
{
    const char *who = "scaler_new";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options)
        return NULL;
    const skf__loss_scale state = {.scale = skf__or_default(options->scale, 65536)};
    const skf__loss_scale_args settings = {
        .growth = skf__or_default(options->growth, 2),
        .backoff = skf__or_default(options->backoff, 0.5),
        .interval = skf__or_default((double)options->interval, 2000),
        .floor = skf__or_default(options->floor, fmin(1, state.scale)),
    };
    if (!skf__check_range(state.scale, FLT_MIN, FLT_MAX, who, "scale") ||
        !skf__check_range(settings.growth, 1, INFINITY, who, "growth") ||
        !skf__check_range(settings.backoff, 0, 1, who, "backoff") ||
        !skf__check_range(settings.interval, 1, INFINITY, who, "interval") ||
        !skf__check_range(settings.floor, FLT_MIN, state.scale, who, "floor"))
        return NULL;
    skf__device *device = skf__find_device(NULL, who);
    SKF__OWNED skf__tensor *vector = device ? skf__doubles(&state, SKF__DOUBLES(state), device) : NULL;
    skf_scaler *scaler = vector ? skf__malloc(sizeof *scaler) : NULL;
    if (scaler)
        *scaler = (skf_scaler){skf__retain(vector), settings, options->disabled, state.scale};
    return scaler;
}

void skf_scaler_free(skf_scaler *scaler)
{
    if (scaler)
        skf__release(scaler->state);
    skf__free(scaler);
}

bool skf__scaler_bind(skf_scaler *scaler, skf__device *device, skf__optimizer_args *args, const char *who)
{
    if (!skf__move_vector(&scaler->state, device) || !skf__begin_write(scaler->state, who))
        return false;
    args->scaler = skf__access(scaler->state);
    return true;
}

skf_tensor skf_scaler_scale(skf_scaler *scaler, skf_tensor loss)
{
    const char *who = "scaler_scale";
    SKF__BLAME(who);
    skf__tensor *t = skf__given(scaler, who, "the scaler") ? skf__resolve(loss, who) : NULL;
    if (t && !skf__is_float(t->dtype))
        skf__raise(SKF_EDTYPE, who, "the loss is %s, not floating-point", skf__dtype_name(t->dtype));
    if (!t || !skf__is_float(t->dtype) || !skf__move_vector(&scaler->state, t->device))
        return SKF__POISON;
    if (scaler->disabled)
        return skf__handle(skf__retain(t));
    const skf_dtype dtype = skf__compute_dtype(t->dtype);
    const skf_scope scope = skf_scope_begin();
    skf__set_mode(SKF__MODE_AUTOCAST, false);
    const skf_tensor scale = skf__handle(skf__element_copy(scaler->state, 0, dtype));
    return skf__scope_return(scope, skf_mul(skf_to(loss, .dtype = dtype), scale));
}

static bool unscale(skf_scaler *scaler, skf_optimizer *o, const char *who)
{
    skf__device *device = skf__given(scaler, who, "the scaler") ? skf__step_device(o, who) : NULL;
    if (!device || scaler->disabled)
        return device != NULL;
    if (o->unscaled)
        return skf__fail(SKF_EINVAL, who, "these gradients have been unscaled already");
    skf__optimizer_args args = {.tensors = o->entries, .phase = SKF__PHASE_UNSCALE, .measured = true};
    args.clip_norm = args.clip_value = INFINITY;
    for (size_t i = 0; i < o->slot_count; i++) {
        const skf__parameter_slot *slot = &o->slots[i];
        if (!skf__trained_grad(slot->parameter))
            continue;
        if (slot->parameter->dtype == SKF_F16)
            return skf__fail(SKF_EDTYPE, who,
                             "the gradient of \"%s\" is f16, where it would vanish; the step unscales in f32, and "
                             "skf_optimizer_set_clip() clips there",
                             slot->name);
        if (!skf__add_rescale(o->entries, &args.count, slot->parameter, who))
            return false;
    }
    if (!skf__counters_bind(&o->counters, device, &args, who) || !skf__scaler_bind(scaler, device, &args, who) ||
        !skf__measure(device, &args))
        return false;
    /* A gradient left from before a freeze has no say in the step, but whoever reads it expects it unscaled too. */
    for (size_t i = 0; i < o->slot_count; i++) {
        const skf__tensor *parameter = o->slots[i].parameter;
        if (!parameter->requires_grad && parameter->device == device && parameter->dtype != SKF_F16 &&
            !skf__add_rescale(o->entries, &args.count, parameter, who))
            return false;
    }
    o->unscaled = SKF__RUN(device, optimizer, &args);
    return o->unscaled;
}

skf_status skf_scaler_unscale(skf_scaler *scaler, skf_optimizer *o)
{
    SKF__BLAME("scaler_unscale");
    return skf__status(unscale(scaler, o, "scaler_unscale"));
}

skf_status skf_scaler_step(skf_scaler *scaler, skf_optimizer *o)
{
    const char *who = "scaler_step";
    return skf__status(skf__given(scaler, who, "the scaler") && skf__step(o, scaler->disabled ? NULL : scaler, who));
}

skf_status skf_scaler_update(skf_scaler *scaler)
{
    const char *who = "scaler_update";
    SKF__BLAME(who);
    if (!skf__given(scaler, who, "the scaler") || !skf__begin_write(scaler->state, who))
        return skf_error();
    skf__loss_scale_args args = scaler->settings;
    args.scaler = skf__access(scaler->state);
    return skf__status(scaler->disabled || SKF__RUN(scaler->state->device, loss_scale, &args));
}

double skf_scaler_value(const skf_scaler *scaler)
{
    SKF__BLAME("scaler_value");
    skf__loss_scale state;
    if (!skf__given(scaler, "scaler_value", "the scaler") || !skf__read_host(scaler->state, &state))
        return NAN;
    return scaler->disabled ? 1 : state.scale;
}
