/* Choosing the settings that a resumed run goes on with.
 *
 * A file holds each setting as the run began with it, and as it was when saved. A program that gives the first is
 * unchanged, and gets the second. One that gives anything else keeps its own. Version 1 holds only the second. */
#include "data/dataset.h"
#include "train/checkpoint/checkpoint.h"

enum { GROUP_NUMBERS = SKF__DOUBLES(skf__update_group), INITIAL_GROUP_NUMBERS = SKF__DOUBLES(skf__initial_group) };

static bool knows_initial_settings(const skf__loading *loading)
{
    return loading->version >= 2;
}

static double choose(double given, double initial, double saved)
{
    return given == initial ? saved : given;
}

static bool read_schedule(const skf__loading *loading, skf__state_key at, skf__schedule *schedule)
{
    double n[SKF__SCHEDULE_NUMBERS];
    if (!skf__read_numbers(loading, at, n, SKF_F64, SKF_DIMS(SKF__SCHEDULE_NUMBERS)))
        return false;
    const bool divides = n[0] > SKF__SCHEDULE_CONSTANT && n[0] < SKF__SCHEDULE_ONE_CYCLE;
    if (!skf__within(n, 1, 0, SKF__SCHEDULE_ONE_CYCLE) || !skf__within(n + 1, 1, -1, DBL_MAX) ||
        !skf__within(n + 2, 3, 0, DBL_MAX) || !skf__within(n + 5, 2, 0, nextafter(1, 0)) || (divides && n[3] == 0))
        return skf__state_damaged(loading, at);
    *schedule = (skf__schedule){(skf__schedule_kind)n[0], n[1], n[2], n[3], n[4], {n[5], n[6]}};
    return true;
}

static bool same_schedule(const skf__schedule *a, const skf__schedule *b)
{
    return a->kind == b->kind && a->warmup == b->warmup && a->start == b->start && a->length == b->length &&
           a->end == b->end && a->momentums[0] == b->momentums[0] && a->momentums[1] == b->momentums[1];
}

static bool read_clip(const skf__loading *loading, skf__state_key at, double limits[2])
{
    return skf__read_numbers(loading, at, limits, SKF_F64, SKF_DIMS(2)) &&
           (skf__within(limits, 2, 0, INFINITY) || skf__state_damaged(loading, at));
}

static bool choose_schedule_and_clip(const skf__loading *loading, const char *part, const skf_optimizer *o,
                                     skf__optimizer_args *chosen)
{
    *chosen = o->settings;
    if (!read_schedule(loading, (skf__state_key){part, "schedule", NULL}, &chosen->schedule))
        return false;
    if (!knows_initial_settings(loading))
        return true;
    skf__schedule initial = {0};
    double clip[2], initial_clip[2];
    if (!read_schedule(loading, (skf__state_key){part, "initial_schedule", NULL}, &initial) ||
        !read_clip(loading, (skf__state_key){part, "clip", NULL}, clip) ||
        !read_clip(loading, (skf__state_key){part, "initial_clip", NULL}, initial_clip))
        return false;
    const skf__optimizer_args *given = skf__initial_settings(o);
    if (!same_schedule(&given->schedule, &initial))
        chosen->schedule = given->schedule;
    chosen->clip_norm = choose(given->clip_norm, initial_clip[0], clip[0]);
    chosen->clip_value = choose(given->clip_value, initial_clip[1], clip[1]);
    return true;
}

static void choose_group(const skf__initial_group *given, const skf__initial_group *initial, skf__update_group *saved)
{
    /* A loop may set a rate before its first step, which a program that is about to resume has not done. */
    const bool rate_was_set = given->first_lr != given->group.lr;
    saved->lr = choose(given->first_lr, rate_was_set ? initial->first_lr : initial->group.lr, saved->lr);
    saved->momentum = choose(given->group.momentum, initial->group.momentum, saved->momentum);
    saved->beta1 = choose(given->group.beta1, initial->group.beta1, saved->beta1);
    saved->beta2 = choose(given->group.beta2, initial->group.beta2, saved->beta2);
    saved->eps = choose(given->group.eps, initial->group.eps, saved->eps);
    saved->weight_decay = choose(given->group.weight_decay, initial->group.weight_decay, saved->weight_decay);
}

static skf__tensor *read_table(const skf__loading *loading, skf__state_key at, size_t rows, int64_t columns)
{
    SKF__OWNED skf__tensor *t = skf__read_state(loading, at, &SKF_DIMS((int64_t)rows, columns), true);
    const bool ok = t && ((t->dtype == SKF_F64 && skf__within(skf__access(t), t->numel, 0, DBL_MAX)) ||
                          skf__state_damaged(loading, at));
    return ok ? skf__retain(t) : NULL;
}

static skf__tensor *choose_groups(const skf__loading *loading, const char *part, const skf_optimizer *o)
{
    const skf__state_key at = {part, "groups", NULL}, initial_at = {part, "initial_groups", NULL};
    SKF__OWNED skf__tensor *groups = read_table(loading, at, o->group_count, GROUP_NUMBERS);
    SKF__OWNED skf__tensor *initial = groups && knows_initial_settings(loading)
                                          ? read_table(loading, initial_at, o->group_count, INITIAL_GROUP_NUMBERS)
                                          : NULL;
    for (size_t i = 0; groups && i < o->group_count; i++) {
        skf__update_group *group = (skf__update_group *)skf__access(groups) + i;
        const skf__initial_group given = skf__initial_group_of(o, i);
        if (group->beta1 >= 1 || group->beta2 >= 1)
            skf__state_damaged(loading, at);
        if (initial)
            choose_group(&given, (const skf__initial_group *)skf__access(initial) + i, group);
    }
    return groups && skf_error() == SKF_OK ? skf__retain(groups) : NULL;
}

bool skf__choose_settings(const skf__loading *loading, const char *part, const skf_optimizer *o,
                          skf__chosen_settings *chosen)
{
    chosen->groups = choose_groups(loading, part, o);
    return chosen->groups && choose_schedule_and_clip(loading, part, o, &chosen->settings);
}

void skf__apply_settings(skf_optimizer *o, const skf__chosen_settings *chosen)
{
    skf__begin_run(o);
    memcpy(o->groups, skf__access(chosen->groups), o->group_count * sizeof *o->groups);
    o->settings = chosen->settings;
    o->measures_norm |= isfinite(o->settings.clip_norm);
}

bool skf__choose_scale(const skf__loading *loading, const skf_scaler *scaler, skf__loss_scale *state)
{
    if (!knows_initial_settings(loading))
        return true;
    double initial;
    if (!skf__read_numbers(loading, (skf__state_key){"scaler", "initial_scale", NULL}, &initial, SKF_F64, SKF__SCALAR))
        return false;
    if (scaler->initial_scale != initial)
        *state = (skf__loss_scale){.scale = scaler->initial_scale};
    state->scale = fmax(state->scale, scaler->settings.floor);
    return true;
}

/* Another split would put held-out samples into training. */
static bool check_splits(const skf__loading *loading, const skf_dataset *dataset)
{
    skf__split saved[SKF__MAX_SPLITS];
    if (!skf__read_numbers(loading, (skf__state_key){"loader", "splits", NULL}, saved, SKF_I64, SKF__SPLITS_SHAPE))
        return false;
    return memcmp(saved, dataset->splits, sizeof saved) == 0 ||
           skf__fail(SKF_EINVAL, loading->checkpoint.who,
                     "%s was saved with other samples; give skf_dataset_split() the seed and the fraction of that run",
                     loading->checkpoint.path);
}

bool skf__choose_order(const skf__loading *loading, const skf_loader *loader, skf__loader_position *position)
{
    if (!knows_initial_settings(loading))
        return true;
    int64_t saved[2];
    if (!check_splits(loading, skf_loader_dataset(loader)) ||
        !skf__read_numbers(loading, (skf__state_key){"loader", "order", NULL}, saved, SKF_I64, SKF_DIMS(2)))
        return false;
    const skf__loader_order given = skf__loader_get_order(loader);
    const bool reseeded = given.seed != (uint64_t)saved[0], was_shuffled = saved[1] != 0;
    if (reseeded)
        position->seed = skf__loader_get_position(loader).seed;
    if (!skf__loader_is_inside_epoch(loader, position) ||
        (given.shuffle == was_shuffled && !(reseeded && given.shuffle)))
        return true;
    return skf__fail(SKF_EINVAL, loading->checkpoint.who,
                     "%s was saved inside an epoch, whose order needs a loader with .shuffle = %s and .seed = %llu",
                     loading->checkpoint.path, was_shuffled ? "true" : "false", (unsigned long long)saved[0]);
}
