/* Reading and checking the state of a run: optimizers, the scaler, the average, the loader and the random stream. */
#include "core/memory.h"
#include "core/random.h"
#include "data/dataset.h"
#include "train/checkpoint/gradients.h"
#include "train/checkpoint/lbfgs.h"

/* What is set after the commit, because it does not lie in tensors. */
typedef struct {
    skf__chosen_settings settings[SKF__MAX_SAVED_OPTIMIZERS];
    skf__lbfgs_memory memories[SKF__MAX_SAVED_OPTIMIZERS];
    skf__read_gradients gradients;
    skf__loader_position position;
    skf__random random;
    skf__seed_counts seed_counts;
    double *values;
} host_state;

static bool read_count(const skf__loading *loading, skf__state_key at, double *count)
{
    return skf__read_numbers(loading, at, count, SKF_F64, SKF__SCALAR) &&
           (skf__within(count, 1, 0, 0x1p53) || skf__state_damaged(loading, at));
}

/* Takes over `value`, as skf__stage() does. */
static bool stage_fitting(skf__loading *loading, skf__state_key at, skf__tensor *target, skf__tensor *value)
{
    SKF__OWNED skf__tensor *read = value;
    char *name = read ? skf__state_name(at.part, at.field, at.name) : NULL;
    const bool fits = name && skf__check_fit(loading, name, read, target->dtype);
    skf__free(name);
    return fits && skf__stage(loading, target, skf__retain(read));
}

static bool stage_tensor(skf__loading *loading, skf__state_key at, skf__tensor *target)
{
    return stage_fitting(loading, at, target, skf__read_state(loading, at, &target->shape, true));
}

static bool stage_status(skf__loading *loading, const char *part, const skf__counters *counters, double *steps)
{
    skf__update_status status = {.norm = NAN};
    if (!read_count(loading, (skf__state_key){part, "steps", NULL}, &status.step))
        return false;
    *steps = status.step;
    return skf__stage(loading, counters->status, skf__doubles(&status, SKF__DOUBLES(status), skf__cpu()));
}

/* A moment that the file lacks is zeros, as it was before its first step; making one changes nothing. */
static bool stage_moment(skf__loading *loading, skf__state_key at, skf__tensor **moment, const skf__tensor *parameter)
{
    SKF__OWNED skf__tensor *value = at.field ? skf__read_state(loading, at, &parameter->shape, false) : NULL;
    if (!value && at.field && skf_error() == SKF_OK)
        value = skf__read_other_second_moment(loading, at, &parameter->shape);
    if (!value)
        return skf_error() == SKF_OK && (!*moment || skf__stage_zeros(loading, *moment));
    return skf__follow(moment, parameter) && stage_fitting(loading, at, *moment, skf__retain(value));
}

/* Where the program has chosen a rule whose first moment the run did not keep, that starts from its first step. */
static bool read_updates(const skf__loading *loading, const char *part, const skf_optimizer *o,
                         const skf__parameter_slot *slot, double *updates)
{
    if (!read_count(loading, (skf__state_key){part, "step", slot->name}, updates))
        return false;
    if (loading->version < 2 || skf__rule_of(o, slot) == SKF__RULE_SGD)
        return true;
    char *name = skf__state_name(part, skf__moment_name(o, slot, 0), slot->name);
    if (name && !skf__safetensors_find(loading->file, name))
        *updates = 0;
    skf__free(name);
    return skf_error() == SKF_OK;
}

static bool stage_slot(skf__loading *loading, const char *part, const skf_optimizer *o, skf__parameter_slot *slot)
{
    skf__tensor *parameter = slot->parameter;
    for (int i = 0; i < SKF__UPDATE_STATES; i++)
        if (!stage_moment(loading, (skf__state_key){part, skf__moment_name(o, slot, i), slot->name}, &slot->state[i],
                          parameter))
            return false;
    if (!skf__in_model(&loading->checkpoint, parameter) &&
        !stage_tensor(loading, (skf__state_key){part, "value", slot->name}, parameter))
        return false;
    if (!skf__is_low(parameter->dtype))
        return true;
    const skf__state_key at = {part, "master", slot->name};
    SKF__OWNED skf__tensor *master = skf__read_state(loading, at, &parameter->shape, false);
    if (!master) /* the kernel replaces a zero with the parameter */
        return skf_error() == SKF_OK && (!slot->master || skf__stage_zeros(loading, slot->master));
    return skf__follow_master(slot) && stage_fitting(loading, at, slot->master, skf__retain(master));
}

static bool stage_settings(skf__loading *loading, const char *part, const skf_optimizer *o,
                           skf__chosen_settings *chosen)
{
    return skf__choose_settings(loading, part, o, chosen) &&
           skf__stage(loading, o->counters.groups,
                      skf__doubles(skf__access(chosen->groups), chosen->groups->numel, skf__cpu()));
}

static bool stage_optimizer(skf__loading *loading, size_t index, host_state *host)
{
    const char *path = loading->checkpoint.path, *who = loading->checkpoint.who;
    skf_optimizer *o = loading->checkpoint.optimizers[index];
    const skf__part named = skf__optimizer_part(index);
    const char *part = named.text, *kind = skf__safetensors_metadata(loading->file, part);
    if (!kind)
        return skf__fail(SKF_EFORMAT, who, "%s was saved with %zu optimizers, and this load has %zu", path, index,
                         loading->checkpoint.optimizer_count);
    if (strcmp(kind, skf__optimizer_name(o)) != 0)
        return skf__fail(SKF_EFORMAT, who, "%s holds the state of %.40s, but optimizer %zu is %s", path, kind, index,
                         skf__optimizer_name(o));
    double parameters, position;
    if (!read_count(loading, (skf__state_key){part, "parameters", NULL}, &parameters))
        return false;
    if (parameters != (double)o->slot_count)
        return skf__fail(SKF_EFORMAT, who, "%s holds the state of %lld parameters, but optimizer %zu has %zu", path,
                         (long long)parameters, index, o->slot_count);
    SKF__OWNED skf__tensor *steps = skf__empty(&o->counters.steps->shape, SKF_F64, skf__cpu(), skf__row_major());
    for (size_t i = 0; steps && i < o->slot_count; i++)
        if (!read_updates(loading, part, o, &o->slots[i], (double *)skf__access(steps) + i) ||
            !stage_slot(loading, part, o, &o->slots[i]))
            return false;
    return steps && skf__stage(loading, o->counters.steps, skf__retain(steps)) &&
           stage_status(loading, part, &o->counters, &position) &&
           stage_settings(loading, part, o, &host->settings[index]) &&
           skf__read_pending_gradients(loading, part, o, &host->gradients) &&
           (o->kind != SKF__LBFGS || skf__read_lbfgs(loading, part, &host->memories[index]));
}

static bool stage_scaler(skf__loading *loading, const skf_scaler *scaler)
{
    const skf__state_key at = {"scaler", "state", NULL};
    double numbers[SKF__DOUBLES(skf__loss_scale)];
    const int64_t count = SKF__COUNT(numbers);
    if (!skf__read_numbers(loading, at, numbers, SKF_F64, SKF_DIMS(count)))
        return false;
    if (!skf__within(numbers, 1, FLT_MIN, FLT_MAX) || !skf__within(numbers, count, 0, DBL_MAX))
        return skf__state_damaged(loading, at);
    skf__loss_scale state;
    memcpy(&state, numbers, sizeof state);
    return skf__choose_scale(loading, scaler, &state) &&
           skf__stage(loading, scaler->state, skf__doubles(&state, count, skf__cpu()));
}

static bool stage_ema(skf__loading *loading, const skf_ema *ema)
{
    double updates;
    if (!stage_status(loading, "ema", &ema->counters, &updates))
        return false;
    for (size_t i = 0; i < ema->count; i++)
        if (!stage_tensor(loading, (skf__state_key){"ema", "average", ema->items[i].name}, ema->items[i].average))
            return false;
    SKF__OWNED skf__tensor *steps = skf__empty(&ema->counters.steps->shape, SKF_F64, skf__cpu(), skf__row_major());
    return steps && skf__fill(steps, updates) && skf__stage(loading, ema->counters.steps, skf__retain(steps));
}

/* Only some kinds of dataset have a checksum. */
static bool check_samples(const skf__loading *loading, const skf_loader *loader)
{
    const skf__state_key at = {"loader", "checksum", NULL};
    const int64_t own = skf_loader_dataset(loader)->source->checksum;
    SKF__OWNED skf__tensor *t = skf__read_state(loading, at, &SKF__SCALAR, false);
    int64_t saved = own;
    if (t && (t->dtype == SKF_I64 || skf__state_damaged(loading, at)))
        skf__read_host(t, &saved);
    return skf_error() == SKF_OK &&
           (own == 0 || saved == own ||
            skf__fail(SKF_EINVAL, loading->checkpoint.who,
                      "%s was saved with other data: another text, tokenizer, max_length or packing",
                      loading->checkpoint.path));
}

static bool read_position(const skf__loading *loading, const skf_loader *loader, skf__loader_position *position)
{
    int64_t numbers[4];
    if (!skf__read_numbers(loading, (skf__state_key){"loader", "position", NULL}, numbers, SKF_I64, SKF_DIMS(4)))
        return false;
    *position = (skf__loader_position){(uint64_t)numbers[0], numbers[1], numbers[2], numbers[3]};
    return check_samples(loading, loader) && skf__loader_check_position(loader, position, loading->checkpoint.who) &&
           skf__choose_order(loading, loader, position);
}

/* A file that does not count the derived seeds leaves the counts as they are. */
static bool read_random(const skf__loading *loading, host_state *host)
{
    uint64_t state[2], counts[4];
    if (!skf__read_numbers(loading, (skf__state_key){"random", "state", NULL}, state, SKF_I64, SKF_DIMS(2)))
        return false;
    host->random = (skf__random){.seed = state[0], .draw = state[1]};
    host->seed_counts = skf__get_seed_counts();
    const skf__state_key derived = {"random", "derived", NULL};
    SKF__OWNED skf__tensor *t = skf__read_state(loading, derived, &SKF_DIMS(4), false);
    if (t && (t->dtype == SKF_I64 || skf__state_damaged(loading, derived)) && skf__read_host(t, counts))
        host->seed_counts = (skf__seed_counts){counts[0], counts[1], counts[2], counts[3]};
    return skf_error() == SKF_OK;
}

static bool stage_state(skf__loading *loading, host_state *host)
{
    const skf_checkpoint_options *options = &loading->checkpoint.options;
    for (size_t i = 0; i < loading->checkpoint.optimizer_count; i++)
        if (!stage_optimizer(loading, i, host))
            return false;
    for (size_t i = 0; i < options->value_count; i++)
        if (!skf__read_numbers(loading, (skf__state_key){"values", options->values[i].name, NULL}, &host->values[i],
                               SKF_F64, SKF__SCALAR))
            return false;
    return (!options->scaler || stage_scaler(loading, options->scaler)) &&
           (!options->ema || stage_ema(loading, options->ema)) &&
           (!options->loader || read_position(loading, options->loader, &host->position)) &&
           (!skf__checkpoint_has_random(&loading->checkpoint) || read_random(loading, host));
}

static void set_host_state(const skf__checkpoint *checkpoint, host_state *host)
{
    for (size_t i = 0; i < checkpoint->optimizer_count; i++) {
        skf_optimizer *o = checkpoint->optimizers[i];
        skf__apply_settings(o, &host->settings[i]);
        const skf__lbfgs_memory replaced = o->memory;
        o->memory = host->memories[i];
        host->memories[i] = replaced;
        for (size_t slot = 0; slot < o->slot_count; slot++)
            o->slots[slot].load = o->slots[slot].parameter->storage->load;
    }
    for (size_t i = 0; i < checkpoint->options.value_count; i++)
        *checkpoint->options.values[i].value = host->values[i];
    if (checkpoint->options.loader)
        skf__loader_set_position(checkpoint->options.loader, &host->position);
    if (skf__checkpoint_has_random(checkpoint))
        skf__resume_stream(host->random, host->seed_counts);
}

bool skf__load_state(skf__loading *loading)
{
    host_state host = {.values = skf__calloc(loading->checkpoint.options.value_count + 1, sizeof(double))};
    const bool ok = host.values && stage_state(loading, &host) && skf__commit(loading);
    if (ok)
        set_host_state(&loading->checkpoint, &host);
    for (size_t i = 0; i < loading->checkpoint.optimizer_count; i++) {
        skf__release(host.settings[i].groups);
        skf__lbfgs_forget(&host.memories[i]);
    }
    skf__finish_gradients(&host.gradients, ok);
    skf__free(host.values);
    return ok;
}
