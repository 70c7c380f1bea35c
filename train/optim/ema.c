/* Moving averages of weights, updated by the optimizer kernel. */
#include "train/optim/ema.h"

#include "core/blame.h"
#include "core/memory.h"
#include "nn/module.h"

static void drop_aside(skf_ema *ema)
{
    for (size_t i = 0; i < ema->count; i++) {
        skf__release(ema->items[i].aside);
        ema->items[i].aside = NULL;
    }
}

/* While the averages are in the module, the write gate refuses its parameters: restoring would undo the write. Buffers
 * stay open, so that running statistics can be measured for the averaged weights. */
static void set_applied(skf_ema *ema, bool applied)
{
    ema->applied = applied;
    for (size_t i = 0; i < ema->count; i++)
        ema->items[i].source->storage->averaged = applied && !ema->items[i].is_buffer;
}

void skf_ema_free(skf_ema *ema)
{
    if (!ema)
        return;
    skf__forget_settings(ema);
    if (ema->applied)
        set_applied(ema, false);
    skf__coverage_free(&ema->coverage);
    drop_aside(ema);
    for (size_t i = 0; i < ema->count; i++) {
        skf__free(ema->items[i].name);
        skf__release(ema->items[i].source);
        skf__release(ema->items[i].average);
    }
    skf__counters_free(&ema->counters);
    skf__free(ema->items);
    skf__free(ema->entries);
    skf__free(ema);
}

static skf__tensor *copy_as(const skf__tensor *t, skf_dtype dtype)
{
    return skf__convert(t, dtype, t->device, skf__order_of(t));
}

static bool fill_ema(skf_ema *ema, const skf__tensor_list *list, double decay, bool buffers, const char *who)
{
    ema->items = skf__calloc(list->count + 1, sizeof *ema->items);
    ema->entries = skf__calloc(list->count + 1, sizeof *ema->entries);
    if (!ema->items || !ema->entries)
        return false;
    for (size_t i = 0; i < list->count; i++) {
        skf__tensor *t = list->items[i].tensor;
        if (list->items[i].first != i || (list->items[i].is_buffer && !buffers) || !skf__is_float(t->dtype))
            continue;
        skf__averaged *item = &ema->items[ema->count++];
        item->name = skf__strdup(list->items[i].name);
        item->source = skf__retain(t);
        item->is_buffer = list->items[i].is_buffer;
        item->average = copy_as(t, skf__compute_dtype(t->dtype));
        if (!item->name || !item->average)
            return false;
    }
    if (ema->count == 0)
        return skf__fail(SKF_EINVAL, who, "the module has no parameters");
    const skf__update_group group = {.beta2 = decay};
    return skf__counters_resize(&ema->counters, ema->items[0].source->device, &group, 1, ema->count);
}

skf_ema *skf_ema_new_with(skf_module *m, double decay, const skf_ema_options *options)
{
    const char *who = "ema_new";
    SKF__BLAME(who);
    SKF__LISTED skf__tensor_list list = {0};
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__check_range(decay, 0, 1, who, "decay") || !skf__list_tensors(m, who, &list))
        return NULL;
    skf_ema *ema = skf__calloc(1, sizeof *ema);
    if (ema && fill_ema(ema, &list, decay, options->buffers, who) && skf__cover(&ema->coverage, m)) {
        ema->ramps = options->warmup;
        return ema;
    }
    skf_ema_free(ema);
    return NULL;
}

bool skf__check_ema_idle(const skf_ema *ema, const char *who)
{
    return skf__given(ema, who, "the average") && skf_error() == SKF_OK &&
           (!ema->applied || skf__fail(SKF_EINVAL, who, "the average is in the module; call skf_ema_restore() first"));
}

static const skf__tensor *source_at(const void *ema, size_t index)
{
    return ((const skf_ema *)ema)->items[index].source;
}

/* Refuses also where the module's trained parameters are not those that are averaged, or hold another average. */
static bool check_ready(skf_ema *ema, const char *who)
{
    if (!skf__check_ema_idle(ema, who) || !skf__refresh_coverage(&ema->coverage, source_at, ema, ema->count, who))
        return false;
    for (size_t i = 0; i < ema->coverage.added.count; i++)
        if (ema->coverage.added.items[i].tensor->requires_grad)
            return skf__fail(SKF_EINVAL, who,
                             "\"%s\" joined the module after the average was made; make the average again",
                             ema->coverage.added.items[i].name);
    for (size_t i = 0; i < ema->count; i++) {
        const skf__averaged *item = &ema->items[i];
        if (item->source->storage->replaced && item->source->requires_grad)
            return skf__fail(SKF_EINVAL, who,
                             "\"%s\" belongs to a layer that has been replaced; make the average again", item->name);
        if (!skf__check_own_value(item->source, item->name, who))
            return false;
    }
    return true;
}

static uint64_t digest_ema(const void *object)
{
    const skf_ema *ema = object;
    uint64_t digest = ema->applied;
    for (size_t i = 0; i < ema->count; i++)
        digest = skf__mix(digest, (uint64_t)ema->items[i].source->storage->averaged << 1 |
                                      ema->items[i].source->storage->replaced);
    return skf__digest_coverage(&ema->coverage, digest);
}

skf_status skf_ema_update(skf_ema *ema)
{
    const char *who = "ema_update";
    SKF__BLAME(who);
    if (!check_ready(ema, who))
        return skf_error();
    skf__guard_settings(ema, digest_ema);
    skf__device *device = NULL;
    skf__optimizer_args args = {.tensors = ema->entries, .ramps = ema->ramps};
    for (size_t i = 0; i < ema->count; i++) {
        skf__averaged *item = &ema->items[i];
        if (!skf__share_device(&device, item->source, item->name, who) || !skf__force(item->source) ||
            !skf__follow(&item->average, item->source) || !skf__begin_write(item->average, who))
            return skf_error();
        if (item->source->numel == 0)
            continue;
        skf__update_tensor *entry = skf__add_update(ema->entries, &args.count, SKF__RULE_AVERAGE, item->source);
        entry->value = skf__access(item->average);
        entry->slot = (int32_t)i;
    }
    return skf__status(device && skf__counters_bind(&ema->counters, device, &args, who) &&
                       SKF__RUN(device, optimizer, &args));
}

/* Whatever needs memory comes before the first copy, so the module gets every value or none. */
static bool overwrite_sources(skf_ema *ema, bool with_averages, const char *who)
{
    for (size_t i = 0; i < ema->count; i++) {
        skf__averaged *item = &ema->items[i];
        skf__tensor **value = with_averages ? &item->average : &item->aside;
        if (((*value)->device != item->source->device && !skf__follow(value, item->source)) ||
            !skf__begin_write(item->source, who))
            return false;
    }
    for (size_t i = 0; i < ema->count; i++)
        if (!skf__copy(ema->items[i].source, with_averages ? ema->items[i].average : ema->items[i].aside))
            return false;
    return true;
}

skf_status skf_ema_apply(skf_ema *ema)
{
    const char *who = "ema_apply";
    SKF__BLAME(who);
    if (!check_ready(ema, who))
        return skf_error();
    for (size_t i = 0; i < ema->count && skf_error() == SKF_OK; i++)
        ema->items[i].aside = copy_as(ema->items[i].source, ema->items[i].source->dtype);
    if (skf_error() != SKF_OK || !overwrite_sources(ema, true, who))
        drop_aside(ema);
    else
        set_applied(ema, true);
    return skf_error();
}

skf_status skf_ema_restore(skf_ema *ema)
{
    const char *who = "ema_restore";
    SKF__BLAME(who);
    if (!skf__given(ema, who, "the average"))
        return skf_error();
    if (!ema->applied)
        return skf__status(
            skf__fail(SKF_EINVAL, who, "the average is not in the module; skf_ema_apply() puts it there"));
    set_applied(ema, false);
    if (overwrite_sources(ema, false, who))
        drop_aside(ema);
    else
        set_applied(ema, true);
    return skf_error();
}
