/* Reading and checking the state of a run: optimizers, the scaler, the average, the loader and the random stream. */
#include "core/memory.h"
#include "data/loader.h"
#include "train/checkpoint.h"

#define SCALAR ((skf_dims){.rank = 0})

/* The three parts of a name in the file, of which `name` may be NULL. */
typedef struct {
    const char *part, *field, *name;
} key;

/* What is set after the commit, because it does not lie in tensors. */
typedef struct {
    skf__schedule schedules[SKF__MAX_SAVED_OPTIMIZERS];
    skf__tensor *groups[SKF__MAX_SAVED_OPTIMIZERS];
    skf__loader_position position;
    uint64_t random[2];
    double *values;
} host_state;

/* NULL, with no error raised, for a tensor that is not `required` and not there. */
static skf__tensor *read_tensor(const skf__loading *loading, key at, const skf_dims *shape, bool required)
{
    const char *path = loading->checkpoint.path, *who = loading->checkpoint.who;
    char *name = skf__state_name(at.part, at.field, at.name);
    const skf__stored_tensor *stored = name ? skf__safetensors_find(loading->file, name) : NULL;
    const bool fits = stored && skf__same_dims(&stored->shape, shape);
    if (name && !stored && required)
        skf__raise(SKF_EFORMAT, who, "%s has no \"%s\", so it was not saved with this %s", path, name, at.part);
    if (stored && !fits)
        skf__raise(SKF_ESHAPE, who, "%s has \"%s\" %s, but this %s needs %s", path, name,
                   SKF__DIMS_TEXT(&stored->shape), at.part, SKF__DIMS_TEXT(shape));
    skf__free(name);
    return fits ? skf__safetensors_read(loading->file, stored) : NULL;
}

static bool damaged(const skf__loading *loading, key at)
{
    return skf__fail(SKF_EFORMAT, loading->checkpoint.who, "%s is damaged: \"" SKF__STATE_PREFIX "%s/%s\" is invalid",
                     loading->checkpoint.path, at.part, at.field);
}

static bool read_numbers(const skf__loading *loading, key at, void *numbers, skf_dtype dtype, skf_dims shape)
{
    SKF__OWNED skf__tensor *t = read_tensor(loading, at, &shape, true);
    return t && (t->dtype == dtype || damaged(loading, at)) && skf__read_host(t, numbers);
}

static bool within(const double *numbers, int64_t count, double low, double high)
{
    for (int64_t i = 0; i < count; i++)
        if (!(numbers[i] >= low && numbers[i] <= high))
            return false;
    return true;
}

static bool read_count(const skf__loading *loading, key at, double *count)
{
    return read_numbers(loading, at, count, SKF_F64, SCALAR) && (within(count, 1, 0, 0x1p53) || damaged(loading, at));
}

static bool stage_tensor(skf__loading *loading, key at, skf__tensor *target)
{
    return skf__stage(loading, target, read_tensor(loading, at, &target->shape, true));
}

static bool stage_status(skf__loading *loading, const char *part, const skf__counters *counters, double *steps)
{
    skf__update_status status = {.norm = NAN};
    if (!read_count(loading, (key){part, "steps", NULL}, &status.step))
        return false;
    *steps = status.step;
    return skf__stage(loading, counters->status, skf__doubles(&status, SKF__DOUBLES(status), skf__cpu()));
}

/* A moment that the file lacks is zeros, as it was before its first step; making one changes nothing. */
static bool stage_moment(skf__loading *loading, key at, skf__tensor **moment, const skf__tensor *parameter)
{
    SKF__OWNED skf__tensor *value = at.field ? read_tensor(loading, at, &parameter->shape, false) : NULL;
    if (!value)
        return skf_error() == SKF_OK && (!*moment || skf__stage_zeros(loading, *moment));
    return skf__follow(moment, parameter) && skf__stage(loading, *moment, skf__retain(value));
}

static bool stage_slot(skf__loading *loading, const char *part, const skf_optimizer *o, skf__parameter_slot *slot)
{
    skf__tensor *parameter = slot->parameter;
    for (int i = 0; i < SKF__UPDATE_STATES; i++)
        if (!stage_moment(loading, (key){part, skf__moment_name(o, slot, i), slot->name}, &slot->state[i], parameter))
            return false;
    if (!skf__in_model(&loading->checkpoint, parameter) &&
        !stage_tensor(loading, (key){part, "value", slot->name}, parameter))
        return false;
    if (!skf__is_low(parameter->dtype))
        return true;
    SKF__OWNED skf__tensor *master = read_tensor(loading, (key){part, "master", slot->name}, &parameter->shape, false);
    if (!master) /* the kernel replaces a zero with the parameter */
        return skf_error() == SKF_OK && (!slot->master || skf__stage_zeros(loading, slot->master));
    return skf__follow_master(slot) && skf__stage(loading, slot->master, skf__retain(master));
}

static bool read_schedule(const skf__loading *loading, const char *part, skf__schedule *schedule)
{
    const key at = {part, "schedule", NULL};
    double n[SKF__SCHEDULE_NUMBERS];
    if (!read_numbers(loading, at, n, SKF_F64, SKF_DIMS(SKF__SCHEDULE_NUMBERS)))
        return false;
    const bool divides = n[0] > SKF__SCHEDULE_CONSTANT && n[0] < SKF__SCHEDULE_ONE_CYCLE;
    if (!within(n, 1, 0, SKF__SCHEDULE_ONE_CYCLE) || !within(n + 1, 1, -1, DBL_MAX) || !within(n + 2, 3, 0, DBL_MAX) ||
        !within(n + 5, 2, 0, nextafter(1, 0)) || (divides && n[3] == 0))
        return damaged(loading, at);
    *schedule = (skf__schedule){(skf__schedule_kind)n[0], n[1], n[2], n[3], n[4], {n[5], n[6]}};
    return true;
}

static bool stage_groups(skf__loading *loading, const char *part, const skf_optimizer *o, skf__tensor **groups)
{
    const key at = {part, "groups", NULL};
    *groups = read_tensor(loading, at, &SKF_DIMS((int64_t)o->group_count, SKF__DOUBLES(skf__update_group)), true);
    if (!*groups)
        return false;
    if ((*groups)->dtype != SKF_F64 || !within(skf__data(*groups), (*groups)->numel, 0, DBL_MAX))
        return damaged(loading, at);
    const skf__update_group *table = skf__data(*groups);
    for (size_t i = 0; i < o->group_count; i++)
        if (table[i].beta1 >= 1 || table[i].beta2 >= 1)
            return damaged(loading, at);
    return skf__stage(loading, o->counters.groups, skf__doubles(table, (*groups)->numel, skf__cpu()));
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
    if (!read_count(loading, (key){part, "parameters", NULL}, &parameters))
        return false;
    if (parameters != (double)o->slot_count)
        return skf__fail(SKF_EFORMAT, who, "%s holds the state of %lld parameters, but optimizer %zu has %zu", path,
                         (long long)parameters, index, o->slot_count);
    SKF__OWNED skf__tensor *steps = skf__empty(&o->counters.steps->shape, SKF_F64, skf__cpu(), skf__row_major());
    for (size_t i = 0; steps && i < o->slot_count; i++)
        if (!read_count(loading, (key){part, "step", o->slots[i].name}, (double *)skf__data(steps) + i) ||
            !stage_slot(loading, part, o, &o->slots[i]))
            return false;
    return steps && skf__stage(loading, o->counters.steps, skf__retain(steps)) &&
           stage_status(loading, part, &o->counters, &position) &&
           stage_groups(loading, part, o, &host->groups[index]) &&
           read_schedule(loading, part, &host->schedules[index]);
}

static bool stage_scaler(skf__loading *loading, const skf_scaler *scaler)
{
    const key at = {"scaler", "state", NULL};
    double state[SKF__DOUBLES(skf__loss_scale)];
    const int64_t count = SKF__COUNT(state);
    return read_numbers(loading, at, state, SKF_F64, SKF_DIMS(count)) &&
           ((within(state, 1, FLT_MIN, FLT_MAX) && within(state, count, 0, DBL_MAX)) || damaged(loading, at)) &&
           skf__stage(loading, scaler->state, skf__doubles(state, count, skf__cpu()));
}

static bool stage_ema(skf__loading *loading, const skf_ema *ema)
{
    double updates;
    if (!stage_status(loading, "ema", &ema->counters, &updates))
        return false;
    for (size_t i = 0; i < ema->count; i++)
        if (!stage_tensor(loading, (key){"ema", "average", ema->items[i].name}, ema->items[i].average))
            return false;
    SKF__OWNED skf__tensor *steps = skf__empty(&ema->counters.steps->shape, SKF_F64, skf__cpu(), skf__row_major());
    return steps && skf__fill(steps, updates) && skf__stage(loading, ema->counters.steps, skf__retain(steps));
}

static bool read_position(const skf__loading *loading, const skf_loader *loader, skf__loader_position *position)
{
    int64_t numbers[4];
    if (!read_numbers(loading, (key){"loader", "position", NULL}, numbers, SKF_I64, SKF_DIMS(4)))
        return false;
    *position = (skf__loader_position){(uint64_t)numbers[0], numbers[1], numbers[2], numbers[3]};
    return skf__loader_check_position(loader, position, loading->checkpoint.who);
}

static bool stage_state(skf__loading *loading, host_state *host)
{
    const skf_checkpoint_options *options = &loading->checkpoint.options;
    for (size_t i = 0; i < loading->checkpoint.optimizer_count; i++)
        if (!stage_optimizer(loading, i, host))
            return false;
    for (size_t i = 0; i < options->value_count; i++)
        if (!read_numbers(loading, (key){"values", options->values[i].name, NULL}, &host->values[i], SKF_F64, SCALAR))
            return false;
    return (!options->scaler || stage_scaler(loading, options->scaler)) &&
           (!options->ema || stage_ema(loading, options->ema)) &&
           (!options->loader || read_position(loading, options->loader, &host->position)) &&
           (!skf__checkpoint_has_random(&loading->checkpoint) ||
            read_numbers(loading, (key){"random", "state", NULL}, host->random, SKF_I64, SKF_DIMS(2)));
}

static void set_host_state(const skf__checkpoint *checkpoint, const host_state *host)
{
    for (size_t i = 0; i < checkpoint->optimizer_count; i++) {
        skf_optimizer *o = checkpoint->optimizers[i];
        memcpy(o->groups, skf__data(host->groups[i]), o->group_count * sizeof *o->groups);
        o->settings.schedule = host->schedules[i];
        for (size_t slot = 0; slot < o->slot_count; slot++)
            o->slots[slot].version = o->slots[slot].parameter->storage->version;
    }
    for (size_t i = 0; i < checkpoint->options.value_count; i++)
        *checkpoint->options.values[i].value = host->values[i];
    if (checkpoint->options.loader)
        skf__loader_set_position(checkpoint->options.loader, &host->position);
    if (skf__checkpoint_has_random(checkpoint))
        skf__self()->random = (skf__random){.seed = host->random[0], .draw = host->random[1]};
}

bool skf__load_state(skf__loading *loading)
{
    host_state host = {.values = skf__calloc(loading->checkpoint.options.value_count + 1, sizeof(double))};
    const bool ok = host.values && stage_state(loading, &host) && skf__commit(loading);
    if (ok)
        set_host_state(&loading->checkpoint, &host);
    for (size_t i = 0; i < loading->checkpoint.optimizer_count; i++)
        skf__release(host.groups[i]);
    skf__free(host.values);
    return ok;
}
