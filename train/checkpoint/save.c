/* Writing a module, and the state of its training, to one safetensors file. */
#include "core/blame.h"
#include "core/memory.h"
#include "core/random.h"
#include "core/world.h"
#include "data/dataset.h"
#include "train/checkpoint/gradients.h"
#include "train/checkpoint/lbfgs.h"

#include <stdio.h>

/* It owns the names, and a reference to each tensor. */
typedef struct {
    skf__safetensors_entry *entries;
    size_t count, capacity;
} contents;

/* Takes over `name`, which may be NULL after an error, as `t` may. */
static bool add(void *list, char *name, skf__tensor *t)
{
    contents *file = list;
    if (!name || !t || !SKF__RESERVE(file->entries, file->capacity, file->count + 1)) {
        skf__free(name);
        return false;
    }
    file->entries[file->count++] = (skf__safetensors_entry){name, skf__retain(t)};
    return true;
}

static bool add_numbers(contents *file, char *name, const void *numbers, skf_dtype dtype, skf_dims shape)
{
    SKF__OWNED skf__tensor *t = skf__empty(&shape, dtype, skf__cpu(), skf__row_major());
    return add(file, name, t && skf__write_host(t, numbers) ? t : NULL);
}

static bool add_number(contents *file, char *name, double number)
{
    return add_numbers(file, name, &number, SKF_F64, SKF__SCALAR);
}

static skf__tensor *steps_on_host(const skf__counters *counters)
{
    return skf__convert(counters->steps, SKF_F64, skf__cpu(), skf__row_major());
}

static bool add_slot(contents *file, const skf__checkpoint *checkpoint, const skf_optimizer *o,
                     skf__parameter_slot *slot, const char *part)
{
    for (int i = 0; i < SKF__UPDATE_STATES; i++) {
        const char *moment = skf__moment_name(o, slot, i);
        if (moment && slot->state[i] && !add(file, skf__state_name(part, moment, slot->name), slot->state[i]))
            return false;
    }
    if ((slot->master || slot->parameter->requires_grad) && !skf__follow_master(slot))
        return false;
    return (!slot->master || add(file, skf__state_name(part, "master", slot->name), slot->master)) &&
           (skf__in_model(checkpoint, slot->parameter) ||
            add(file, skf__state_name(part, "value", slot->name), slot->parameter));
}

static bool add_schedule(contents *file, char *name, const skf__schedule *s)
{
    const double numbers[] = {s->kind, s->warmup, s->start, s->length, s->end, s->momentums[0], s->momentums[1]};
    return add_numbers(file, name, numbers, SKF_F64, SKF_DIMS(SKF__SCHEDULE_NUMBERS));
}

static bool add_clip(contents *file, char *name, const skf__optimizer_args *settings)
{
    return add_numbers(file, name, (const double[]){settings->clip_norm, settings->clip_value}, SKF_F64, SKF_DIMS(2));
}

static bool add_initial_groups(contents *file, char *name, const skf_optimizer *o)
{
    const skf_dims shape = SKF_DIMS((int64_t)o->group_count, SKF__DOUBLES(skf__initial_group));
    SKF__OWNED skf__tensor *table = skf__empty(&shape, SKF_F64, skf__cpu(), skf__row_major());
    for (size_t i = 0; table && i < o->group_count; i++)
        ((skf__initial_group *)skf__access(table))[i] = skf__initial_group_of(o, i);
    return add(file, name, table);
}

static bool add_settings(contents *file, const skf_optimizer *o, const char *part)
{
    const skf__optimizer_args *initial = skf__initial_settings(o);
    const skf_dims table = SKF_DIMS((int64_t)o->group_count, SKF__DOUBLES(skf__update_group));
    return add_numbers(file, skf__state_name(part, "groups", NULL), o->groups, SKF_F64, table) &&
           add_schedule(file, skf__state_name(part, "schedule", NULL), &o->settings.schedule) &&
           add_clip(file, skf__state_name(part, "clip", NULL), &o->settings) &&
           add_initial_groups(file, skf__state_name(part, "initial_groups", NULL), o) &&
           add_schedule(file, skf__state_name(part, "initial_schedule", NULL), &initial->schedule) &&
           add_clip(file, skf__state_name(part, "initial_clip", NULL), initial);
}

static bool add_optimizer(contents *file, const skf__checkpoint *checkpoint, skf_optimizer *o, const char *part)
{
    skf__update_status status;
    SKF__OWNED skf__tensor *steps = steps_on_host(&o->counters);
    if (!steps || !skf__read_host(o->counters.status, &status) ||
        !add_number(file, skf__state_name(part, "steps", NULL), status.step) ||
        !add_number(file, skf__state_name(part, "parameters", NULL), (double)o->slot_count) ||
        !add_settings(file, o, part) || !skf__list_lbfgs(&o->memory, part, add, file) ||
        !skf__list_gradients(o, part, add, file))
        return false;
    for (size_t i = 0; i < o->slot_count; i++)
        if (!add_number(file, skf__state_name(part, "step", o->slots[i].name),
                        ((const double *)skf__access(steps))[i]) ||
            !add_slot(file, checkpoint, o, &o->slots[i], part))
            return false;
    return true;
}

static bool add_scaler(contents *file, const skf_scaler *scaler)
{
    return add(file, skf__state_name("scaler", "state", NULL), scaler->state) &&
           add_number(file, skf__state_name("scaler", "initial_scale", NULL), scaler->initial_scale);
}

static bool add_ema(contents *file, const skf_ema *ema)
{
    skf__update_status status;
    if (!skf__read_host(ema->counters.status, &status) ||
        !add_number(file, skf__state_name("ema", "steps", NULL), status.step))
        return false;
    for (size_t i = 0; i < ema->count; i++)
        if (!add(file, skf__state_name("ema", "average", ema->items[i].name), ema->items[i].average))
            return false;
    return true;
}

static bool add_loader(contents *file, const skf_loader *loader)
{
    const skf__loader_position at = skf__loader_get_position(loader);
    const int64_t numbers[] = {(int64_t)at.seed, at.epoch, at.consumed, at.length};
    const skf__loader_order given = skf__loader_get_order(loader);
    const int64_t order[] = {(int64_t)given.seed, given.shuffle};
    const int64_t checksum = skf_loader_dataset(loader)->source->checksum;
    return add_numbers(file, skf__state_name("loader", "position", NULL), numbers, SKF_I64, SKF_DIMS(4)) &&
           add_numbers(file, skf__state_name("loader", "order", NULL), order, SKF_I64, SKF_DIMS(2)) &&
           (checksum == 0 ||
            add_numbers(file, skf__state_name("loader", "checksum", NULL), &checksum, SKF_I64, SKF__SCALAR)) &&
           add_numbers(file, skf__state_name("loader", "splits", NULL), skf_loader_dataset(loader)->splits, SKF_I64,
                       SKF__SPLITS_SHAPE);
}

static bool add_random(contents *file)
{
    const skf__random place = *skf__stream();
    const skf__seed_counts counts = skf__get_seed_counts();
    const uint64_t state[] = {place.seed, place.draw};
    const uint64_t derived[] = {counts.threads, counts.forks, counts.loaders, counts.shared_loaders};
    return add_numbers(file, skf__state_name("random", "state", NULL), state, SKF_I64, SKF_DIMS(2)) &&
           add_numbers(file, skf__state_name("random", "derived", NULL), derived, SKF_I64, SKF_DIMS(4));
}

static bool gather(contents *file, const skf__checkpoint *checkpoint)
{
    const skf_checkpoint_options *options = &checkpoint->options;
    if (options->partial)
        return skf__fail(SKF_EINVAL, "save", "partial is an option of loading");
    if (!skf__check_selection(checkpoint))
        return false;
    for (size_t i = 0; i < checkpoint->model.count; i++) {
        const skf__named_tensor *item = &checkpoint->model.items[i];
        if (!skf__takes_tensor(checkpoint, item))
            continue;
        if (!add(file, skf__renamed(options->rename, item->name), item->tensor))
            return false;
        const char *name = file->entries[file->count - 1].name;
        if (skf__is_state_name(name))
            return skf__fail(SKF_EINVAL, "save", "\"%s\" starts with \"%s\", which is kept for the training state",
                             name, SKF__STATE_PREFIX);
    }
    for (size_t i = 0; i < checkpoint->optimizer_count; i++)
        if (!add_optimizer(file, checkpoint, checkpoint->optimizers[i], skf__optimizer_part(i).text))
            return false;
    for (size_t i = 0; i < options->value_count; i++)
        if (!add_number(file, skf__state_name("values", options->values[i].name, NULL), *options->values[i].value))
            return false;
    return (!options->scaler || add_scaler(file, options->scaler)) && (!options->ema || add_ema(file, options->ema)) &&
           (!options->loader || add_loader(file, options->loader)) &&
           (!skf__checkpoint_has_random(checkpoint) || add_random(file));
}

static bool write_contents(const contents *file, const skf__checkpoint *checkpoint)
{
    char version[16];
    snprintf(version, sizeof version, "%d", SKF__CHECKPOINT_VERSION);
    skf__part parts[SKF__MAX_SAVED_OPTIMIZERS];
    /* transformers refuses a file without the first. */
    skf__metadata metadata[3 + SKF__MAX_SAVED_OPTIMIZERS] = {{"format", "pt"}, {SKF__VERSION_KEY, version}};
    size_t count = 2;
    for (size_t i = 0; i < checkpoint->optimizer_count; i++) {
        parts[i] = skf__optimizer_part(i);
        metadata[count++] = (skf__metadata){parts[i].text, skf__optimizer_name(checkpoint->optimizers[i])};
    }
    char *classes = skf__classes_text(checkpoint);
    if (classes && *classes)
        metadata[count++] = (skf__metadata){SKF__CLASSES_KEY, classes};
    const bool ok =
        classes && skf__safetensors_write(checkpoint->path, file->entries, file->count, metadata, count, "save");
    skf__free(classes);
    return ok;
}

/* Rank 0 writes for all the replicas of a model. */
static bool is_left_to_first_rank(const skf__tensor_list *model)
{
    for (size_t i = 0; i < model->count && !skf__is_first_rank(); i++)
        for (const skf_module *m = model->items[i].owner; m; m = m->parent)
            if (m->replica)
                return true;
    return false;
}

skf_status skf_save_with(const char *path, skf_module *m, const skf_checkpoint_options *options)
{
    SKF__BLAME("save");
    skf__checkpoint checkpoint;
    if (!skf__checkpoint_begin(&checkpoint, path, m, options, "save"))
        return skf_error();
    contents file = {0};
    const bool ok =
        is_left_to_first_rank(&checkpoint.model) || (gather(&file, &checkpoint) && write_contents(&file, &checkpoint));
    for (size_t i = 0; i < file.count; i++) {
        skf__free((char *)file.entries[i].name);
        skf__release((skf__tensor *)file.entries[i].tensor);
    }
    skf__free(file.entries);
    skf__checkpoint_end(&checkpoint);
    return skf__status(ok);
}
