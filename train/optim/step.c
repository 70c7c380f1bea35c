/* An optimizer's step. All that can fail comes first, and changes no value; then one kernel updates every tensor. */
#include "amp/amp.h"
#include "autograd/leaf.h"
#include "core/blame.h"
#include "train/optim/ema.h"
#include "train/optim/optimizer.h"

skf__update_rule skf__rule_of(const skf_optimizer *o, const skf__parameter_slot *slot)
{
    const bool has_momentum = o->groups[slot->group].momentum != 0 || o->settings.schedule.momentums[1] != 0;
    switch (o->kind) {
    case SKF__SGD:
        return has_momentum ? SKF__RULE_MOMENTUM : SKF__RULE_SGD;
    case SKF__LBFGS: /* which keeps nothing for a single parameter */
        return SKF__RULE_SGD;
    case SKF__RMSPROP:
        return has_momentum || o->settings.centered ? SKF__RULE_RMSPROP_FULL : SKF__RULE_RMSPROP;
    case SKF__MUON:
        return slot->adamw || slot->parameter->shape.rank < 2 ? SKF__RULE_ADAM : SKF__RULE_MUON;
    default:
        return o->amsgrad ? SKF__RULE_AMSGRAD : SKF__RULE_ADAM;
    }
}

static int lasting_states(skf__update_rule rule)
{
#define STATE_COUNT(name, states) [name] = (states),
    static const int counts[] = {SKF__UPDATE_RULES(STATE_COUNT)};
#undef STATE_COUNT
    return rule == SKF__RULE_MUON ? 1 : counts[rule];
}

static void forget(skf__tensor **t)
{
    skf__release(*t);
    *t = NULL;
}

bool skf__follow_master(skf__parameter_slot *slot)
{
    const skf__tensor *parameter = slot->parameter;
    const skf__storage *storage = parameter->storage;
    if (!skf__is_low(parameter->dtype)) {
        if (slot->origin && slot->origin->storage == storage)
            return true;
        forget(&slot->master);
        forget(&slot->origin);
        if (parameter->dtype == SKF_F32)
            slot->origin = skf__tensor_alias(parameter);
        return slot->origin || parameter->dtype != SKF_F32;
    }
    /* The kernel notices any write that changes an element. Loading also discards the digits of the others, so that
     * the run that follows does not depend on the one before. */
    const bool loaded = storage->load != 0 && storage->load != slot->load;
    if (loaded || !slot->master) {
        const skf__tensor *source = slot->origin && !loaded ? slot->origin : parameter;
        skf__tensor *master = skf__convert(source, SKF_F32, parameter->device, skf__order_of(parameter));
        if (!master)
            return false;
        forget(&slot->master);
        forget(&slot->origin);
        slot->master = master;
    }
    slot->load = storage->load;
    return skf__follow(&slot->master, parameter);
}

/* What a recorded step has taken from the host: the settings, and which parameters train and already have a gradient.
 */
static uint64_t digest_optimizer(const void *optimizer)
{
    const skf_optimizer *o = optimizer;
    const skf__schedule *schedule = &o->settings.schedule;
    const double numbers[] = {schedule->kind,         schedule->warmup,      schedule->start,
                              schedule->length,       schedule->end,         schedule->momentums[0],
                              schedule->momentums[1], o->settings.clip_norm, o->settings.clip_value};
    uint64_t digest = skf__mix(o->slot_count, (uint64_t)o->measures_norm << 32 | (uint64_t)o->unscaled << 33), word;
    for (size_t i = 0; i < SKF__COUNT(numbers); i++) {
        memcpy(&word, &numbers[i], sizeof word);
        digest = skf__mix(digest, word);
    }
    for (size_t i = 0; i < o->slot_count; i++) {
        const skf__parameter_slot *slot = &o->slots[i];
        const skf__storage *storage = slot->parameter->storage;
        digest = skf__mix(digest, (uint64_t)storage->averaged << 1 | storage->replaced);
        digest = skf__mix(digest, (uint64_t)slot->group << 8 | (uint64_t)skf__rule_of(o, slot) << 2 |
                                      (uint64_t)slot->parameter->requires_grad << 1 | !skf__grad_of(slot->parameter));
    }
    return skf__digest_coverage(&o->coverage, digest);
}

skf__tensor *skf__trained_grad(const skf__tensor *leaf)
{
    return leaf->requires_grad ? skf__grad_of(leaf) : NULL;
}

static const skf__tensor *parameter_at(const void *optimizer, size_t index)
{
    return ((const skf_optimizer *)optimizer)->slots[index].parameter;
}

/* A parameter that came later must be frozen, or be held by some optimizer. */
static bool check_added(skf_optimizer *o, const char *who)
{
    if (!skf__refresh_coverage(&o->coverage, parameter_at, o, o->slot_count, who))
        return false;
    for (size_t i = 0; i < o->coverage.added.count; i++) {
        const skf__named_tensor *item = &o->coverage.added.items[i];
        if (item->tensor->requires_grad && item->tensor->storage->optimizers == 0)
            return skf__fail(SKF_EINVAL, who,
                             "\"%s\" joined the module after the optimizer was made, and would never train; make the "
                             "optimizer again, or freeze the parameter",
                             item->name);
    }
    return true;
}

/* A replaced parameter does no harm if it has a successor, which check_added() has accepted. */
static bool check_slot(const skf_optimizer *o, const skf__parameter_slot *slot, const char *who)
{
    if (!slot->parameter->storage->replaced || !slot->parameter->requires_grad)
        return skf__check_own_value(slot->parameter, slot->name, who);
    skf_module *m = skf__covered_module(&o->coverage);
    return (m && skf__find_member(m, slot->name)) ||
           skf__fail(SKF_EINVAL, who, "\"%s\" belongs to a layer that has been replaced; make the optimizer again",
                     slot->name);
}

skf__device *skf__step_device(skf_optimizer *o, const char *who)
{
    const skf__thread *self = skf__self();
    if (!skf__given(o, who, "the optimizer") || self->error != SKF_OK || !check_added(o, who))
        return NULL;
    skf__guard_settings(o, digest_optimizer);
    bool tainted = self->id == o->thread && self->failed_backwards != o->failed_backwards;
    skf__device *device = NULL;
    for (size_t i = 0; i < o->slot_count; i++) {
        const skf__parameter_slot *slot = &o->slots[i];
        tainted = tainted || skf__grad_tainted(slot->parameter);
        if (!check_slot(o, slot, who) ||
            (skf__trained_grad(slot->parameter) && !skf__share_device(&device, slot->parameter, slot->name, who)))
            return NULL;
    }
    if (!tainted)
        return device ? device : o->counters.status->device;
    skf__raise(SKF_EGRAD, who, "a backward pass has failed, so the gradients may be partial; call zero_grad first");
    return NULL;
}

static bool add_entry(skf_optimizer *o, int32_t index, int32_t *count, const char *who)
{
    skf__parameter_slot *slot = &o->slots[index];
    skf__tensor *parameter = slot->parameter;
    const skf__tensor *grad = skf__trained_grad(parameter);
    if (!grad || grad->numel == 0) {
        if (slot->origin && slot->origin->storage != parameter->storage)
            forget(&slot->origin);
        return true;
    }
    const skf__update_rule rule = skf__rule_of(o, slot);
    skf__update_tensor *entry = skf__add_update(o->entries, count, rule, grad);
    entry->slot = index;
    entry->group = slot->group;
    for (int i = 0; i < lasting_states(rule); i++) {
        if (!skf__follow(&slot->state[i], parameter) || !skf__begin_write(slot->state[i], who))
            return false;
        entry->state[i] = skf__access(slot->state[i]);
    }
    if (!skf__follow_master(slot) || (slot->master && !skf__begin_write(slot->master, who)))
        return false;
    skf_dtype low = SKF_DEFAULT_DTYPE;
    if ((slot->cast = skf__take_cast(parameter, &low))) {
        entry->low = slot->cast->data;
        entry->low_dtype = (uint8_t)low;
    }
    if (!skf__begin_write(parameter, who))
        return false;
    entry->value = skf__access(slot->master ? slot->master : parameter);
    if (slot->master) {
        entry->low = skf__access(parameter);
        entry->low_dtype = (uint8_t)parameter->dtype;
        entry->is_master = true;
    }
    return true;
}

static bool run_update(skf_optimizer *o, skf__device *device, const skf__optimizer_args *args)
{
    if (o->kind != SKF__MUON)
        return SKF__RUN(device, optimizer, args);
    SKF_SCOPED;
    return skf__muon_directions(o, device, args) && SKF__RUN(device, optimizer, args);
}

bool skf__step(skf_optimizer *o, skf_scaler *scaler, const char *who)
{
    SKF__BLAME(who);
    skf__device *device = skf__step_device(o, who);
    if (!device)
        return false;
    if (o->kind == SKF__LBFGS)
        return skf__fail(SKF_EINVAL, who, "lbfgs computes the loss many times in a step; call skf_optimizer_minimize");
    SKF__SPAN("train", who, device);
    skf__begin_run(o);
    skf__optimizer_args args = o->settings;
    args.tensors = o->entries;
    args.measured = o->measures_norm || scaler;
    args.unscaled = scaler && o->unscaled;
    bool ok = skf__counters_bind(&o->counters, device, &args, who) &&
              (!scaler || skf__scaler_bind(scaler, device, &args, who));
    for (int32_t i = 0; ok && (size_t)i < o->slot_count; i++)
        ok = add_entry(o, i, &args.count, who);
    ok = ok && skf__measure(device, &args) && run_update(o, device, &args);
    for (int32_t i = 0; i < args.count; i++) {
        skf__parameter_slot *slot = &o->slots[o->entries[i].slot];
        if (slot->cast && ok)
            skf__return_cast(slot->parameter, slot->cast, o->entries[i].low_dtype);
        else if (slot->cast)
            skf__buffer_release(slot->cast);
        slot->cast = NULL;
        skf__grad_of(slot->parameter)->storage->applied = ok;
    }
    o->unscaled = o->unscaled && !ok;
    return ok;
}

skf_status skf_optimizer_step(skf_optimizer *o)
{
    return skf__status(skf__step(o, NULL, "optimizer_step"));
}

double skf__evaluate_loss(skf_optimizer *o, skf_loss_function loss, void *user, const char *who)
{
    SKF_SCOPED;
    skf_set_grad(true);
    skf_optimizer_zero_grad(o);
    const skf_tensor result = skf_error() == SKF_OK ? loss(user) : SKF__POISON;
    const skf__tensor *t = skf__resolve(result, who);
    if (t && t->numel != 1)
        skf__raise(SKF_ESHAPE, who, "the loss is %s, but must have one element", SKF__DIMS_TEXT(&t->shape));
    else if (t && t->requires_grad)
        skf_backward(result);
    bool reached = false;
    for (size_t i = 0; i < o->slot_count; i++)
        reached |= skf__trained_grad(o->slots[i].parameter) != NULL;
    if (!reached)
        skf__raise(SKF_EGRAD, who, "the loss gave none of the optimizer's parameters a gradient");
    const double value = skf_item(result);
    return skf_error() == SKF_OK ? value : NAN;
}

double skf_optimizer_minimize(skf_optimizer *o, skf_loss_function loss, void *user)
{
    const char *who = "optimizer_minimize";
    SKF__BLAME(who);
    if (!skf__given(o, who, "the optimizer") || skf_error() != SKF_OK)
        return NAN;
    if (!loss || o->minimizing) {
        skf__raise(SKF_EINVAL, who, loss ? "a loss function has called it again" : "the loss function is NULL");
        return NAN;
    }
    o->minimizing = true;
    const double first = (o->kind == SKF__LBFGS ? skf__lbfgs_step : skf__evaluate_loss)(o, loss, user, who);
    o->minimizing = false;
    return skf_error() == SKF_OK && (o->kind == SKF__LBFGS || skf__step(o, NULL, who)) ? first : NAN;
}
