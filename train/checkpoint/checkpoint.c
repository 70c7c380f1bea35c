/* The options and names that saving and loading share. */
#include "train/checkpoint/checkpoint.h"

#include "core/memory.h"

#include <stdio.h>
#include <stdlib.h>

static bool list_optimizers(skf__checkpoint *checkpoint)
{
    const skf_checkpoint_options *options = &checkpoint->options;
    if (options->optimizer)
        checkpoint->optimizers[checkpoint->optimizer_count++] = options->optimizer;
    if (options->optimizer_count > SKF__MAX_SAVED_OPTIMIZERS - checkpoint->optimizer_count)
        return skf__fail(SKF_ELIMIT, checkpoint->who, "a checkpoint holds at most %d optimizers",
                         SKF__MAX_SAVED_OPTIMIZERS);
    for (size_t i = 0; i < options->optimizer_count; i++) {
        if (!skf__given(options->optimizers, checkpoint->who, "optimizers") ||
            !skf__given(options->optimizers[i], checkpoint->who, "one of the optimizers"))
            return false;
        checkpoint->optimizers[checkpoint->optimizer_count++] = options->optimizers[i];
    }
    return true;
}

static bool check_values(const skf_checkpoint_options *options, const char *who)
{
    for (size_t i = 0; i < options->value_count; i++)
        if (!skf__given(options->values, who, "values") ||
            !skf__given(options->values[i].name, who, "a value's name") ||
            !skf__given(options->values[i].value, who, "a value's address"))
            return false;
    return true;
}

static bool check_classes(const skf_checkpoint_options *options, const char *who)
{
    for (size_t i = 0; i < options->class_count; i++)
        if (!skf__given(options->classes, who, "classes") || !skf__given(options->classes[i], who, "a class's name"))
            return false;
    return true;
}

static int by_address(const void *left, const void *right)
{
    const uintptr_t a = *(const uintptr_t *)left, b = *(const uintptr_t *)right;
    return (a > b) - (a < b);
}

/* An optimizer's moments belong with the weights that it made, and not with their averages. */
static bool check_own_values(const skf__checkpoint *checkpoint)
{
    const skf__tensor_list *model = &checkpoint->model;
    for (size_t i = 0; checkpoint->optimizer_count > 0 && i < model->count; i++)
        if (!skf__check_own_value(model->items[i].tensor, model->items[i].name, checkpoint->who))
            return false;
    for (size_t k = 0; k < checkpoint->optimizer_count; k++) {
        const skf_optimizer *o = checkpoint->optimizers[k];
        for (size_t i = 0; i < o->slot_count; i++)
            if (!skf__check_own_value(o->slots[i].parameter, o->slots[i].name, checkpoint->who))
                return false;
    }
    return true;
}

static bool list_model(skf__checkpoint *checkpoint, skf_module *m)
{
    skf__tensor_list *model = &checkpoint->model;
    if (!skf__list_tensors(m, checkpoint->who, model))
        return false;
    if (check_own_values(checkpoint))
        checkpoint->addresses = skf__calloc(model->count + 1, sizeof *checkpoint->addresses);
    if (!checkpoint->addresses) {
        skf__tensor_list_free(model);
        return false;
    }
    for (size_t i = 0; i < model->count; i++)
        checkpoint->addresses[i] = (uintptr_t)model->items[i].tensor;
    qsort(checkpoint->addresses, model->count, sizeof *checkpoint->addresses, by_address);
    return true;
}

bool skf__checkpoint_begin(skf__checkpoint *checkpoint, const char *path, skf_module *m,
                           const skf_checkpoint_options *options, const char *who)
{
    *checkpoint = (skf__checkpoint){.path = path, .who = who};
    skf_checkpoint_options *copy = &checkpoint->options;
    return skf_error() == SKF_OK && skf__given(path, who, "the path") && SKF__COPY_OPTIONS(copy, options, who) &&
           list_optimizers(checkpoint) && check_values(copy, who) && check_classes(copy, who) &&
           (!copy->ema || skf__check_ema_idle(copy->ema, who)) && list_model(checkpoint, m);
}

void skf__checkpoint_end(skf__checkpoint *checkpoint)
{
    skf__free(checkpoint->addresses);
    skf__tensor_list_free(&checkpoint->model);
}

bool skf__checkpoint_has_random(const skf__checkpoint *checkpoint)
{
    return checkpoint->optimizer_count > 0 || checkpoint->options.loader;
}

bool skf__is_state_name(const char *name)
{
    return strncmp(name, SKF__STATE_PREFIX, strlen(SKF__STATE_PREFIX)) == 0;
}

bool skf__in_model(const skf__checkpoint *checkpoint, const skf__tensor *t)
{
    const uintptr_t address = (uintptr_t)t;
    return bsearch(&address, checkpoint->addresses, checkpoint->model.count, sizeof address, by_address) != NULL;
}

const skf__optimizer_args *skf__initial_settings(const skf_optimizer *o)
{
    return o->begun ? &o->initial_settings : &o->settings;
}

skf__initial_group skf__initial_group_of(const skf_optimizer *o, size_t group)
{
    const skf__initial_group *initial = &o->initial_groups[group];
    return (skf__initial_group){initial->group, o->begun ? initial->first_lr : o->groups[group].lr};
}

skf__part skf__optimizer_part(size_t index)
{
    skf__part part;
    snprintf(part.text, sizeof part.text, "optimizer.%u", (unsigned)index);
    return part;
}

char *skf__state_name(const char *part, const char *field, const char *name)
{
    const size_t size = sizeof SKF__STATE_PREFIX + strlen(part) + strlen(field) + (name ? strlen(name) : 0) + 2;
    char *text = skf__malloc(size);
    if (text)
        snprintf(text, size, SKF__STATE_PREFIX "%s/%s%s%s", part, field, name ? "/" : "", name ? name : "");
    return text;
}

const char *skf__moment_name(const skf_optimizer *o, const skf__parameter_slot *slot, int index)
{
    static const char *const momentum[SKF__UPDATE_STATES] = {"momentum_buffer"};
    static const char *const adam[] = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
    static const char *const rmsprop[] = {SKF__MEAN_SQUARE, "momentum_buffer", SKF__MEAN_GRADIENT};
    if (o->kind == SKF__RMSPROP)
        return index == 0 && o->settings.centered ? SKF__VARIANCE : rmsprop[index];
    return o->kind == SKF__SGD || skf__rule_of(o, slot) == SKF__RULE_MUON ? momentum[index] : adam[index];
}
