/* Parameter groups and their learning rates. */
#include "core/blame.h"
#include "core/memory.h"
#include "data/loader.h"
#include "nn/glob.h"
#include "train/optim/optimizer.h"

static bool check_beta(double beta, const char *who, const char *what)
{
    return (beta >= 0 && beta < 1) || skf__fail(SKF_EINVAL, who, "%s is %g, but must be from 0 to under 1", what, beta);
}

bool skf__check_group(const skf__update_group *group, const char *who)
{
    return skf__check_range(group->lr, 0, INFINITY, who, "lr") &&
           skf__check_range(group->momentum, 0, INFINITY, who, "momentum") &&
           check_beta(group->beta1, who, "betas[0]") && check_beta(group->beta2, who, "betas[1] or alpha") &&
           skf__check_range(group->eps, 0, INFINITY, who, "eps") &&
           skf__check_range(group->weight_decay, 0, INFINITY, who, "weight_decay");
}

void skf__read_betas(const double *betas, skf__update_group *group)
{
    group->beta1 = skf__or_default(betas[0], betas[1] == 0 ? group->beta1 : 0);
    group->beta2 = skf__or_default(betas[1], group->beta2);
}

static bool check_settings_apply(const skf_optimizer *o, const skf_optimizer_group_options *options, const char *who)
{
    if (o->kind == SKF__LBFGS)
        return skf__fail(SKF_EINVAL, who, "lbfgs moves all of its parameters as one vector, and has no groups");
    const bool has_betas = o->kind != SKF__SGD && o->kind != SKF__RMSPROP;
    const char *foreign = NULL;
    if (options->momentum != 0 && has_betas && o->kind != SKF__MUON)
        foreign = "momentum";
    else if ((options->betas[0] != 0 || options->betas[1] != 0) && !has_betas)
        foreign = "betas";
    else if (options->eps != 0 && o->kind == SKF__SGD)
        foreign = "eps";
    else if (options->alpha != 0 && o->kind != SKF__RMSPROP)
        foreign = "alpha";
    else if (options->adamw && o->kind != SKF__MUON)
        foreign = "adamw";
    return !foreign || skf__fail(SKF_EINVAL, who, "%s has no setting called %s", skf__optimizer_name(o), foreign);
}

static bool check_members(const skf_optimizer *o, const skf_optimizer_group_options *options, const char *who)
{
    const char *names = options->names;
    bool chosen = options->vectors || options->tensor_count > 0;
    for (skf__glob glob; skf__next_glob(&names, &glob); chosen = true) {
        size_t i = 0;
        while (i < o->slot_count && !skf__glob_matches(glob, o->slots[i].name))
            i++;
        if (i == o->slot_count)
            return skf__fail(SKF_EINVAL, who, "\"%.*s\" matches no parameter; the first is called \"%s\"", glob.length,
                             glob.text, o->slots[0].name);
    }
    if (!chosen)
        return skf__fail(SKF_EINVAL, who, "a group needs names, vectors or tensors");
    return options->tensor_count == 0 || skf__given(options->tensors, who, "tensors");
}

bool skf__prepare_group(skf_optimizer *o, const skf__update_group *group)
{
    if (!SKF__RESERVE(o->groups, o->group_capacity, o->group_count + 1) ||
        !SKF__RESERVE(o->initial_groups, o->initial_group_capacity, o->group_count + 1))
        return false;
    o->groups[o->group_count] = *group;
    o->initial_groups[o->group_count] = (skf__initial_group){*group, group->lr};
    return true;
}

void skf__begin_run(skf_optimizer *o)
{
    if (o->begun)
        return;
    o->begun = true;
    o->initial_settings = o->settings;
    for (size_t i = 0; i < o->group_count; i++)
        o->initial_groups[i].first_lr = o->groups[i].lr;
}

static bool add_group(skf_optimizer *o, const skf_optimizer_group_options *options, const char *who)
{
    skf__update_group group = o->groups[0];
    group.lr = skf__or_default(options->lr, group.lr);
    group.momentum = skf__or_default(options->momentum, group.momentum);
    group.beta2 = skf__or_default(options->alpha, group.beta2);
    group.eps = skf__or_default(options->eps, group.eps);
    group.weight_decay = skf__or_default(options->weight_decay, group.weight_decay);
    skf__read_betas(options->betas, &group);
    if (!skf__check_group(&group, who) || !skf__prepare_group(o, &group))
        return false;
    for (size_t i = 0; i < options->tensor_count; i++)
        if (skf__slot_of(o, options->tensors[i], who) < 0)
            return false;
    return skf__counters_resize(&o->counters, o->counters.status->device, o->groups, o->group_count + 1, o->slot_count);
}

static void join_last_group(const skf_optimizer *o, skf__parameter_slot *slot, bool adamw)
{
    slot->group = (int32_t)o->group_count - 1;
    slot->adamw = adamw;
}

int skf_optimizer_add_group_with(skf_optimizer *o, const skf_optimizer_group_options *options)
{
    const char *who = "optimizer_add_group";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__given(o, who, "the optimizer") || !check_settings_apply(o, options, who) ||
        !check_members(o, options, who))
        return -1;
    const size_t old_slots = o->slot_count;
    if (!add_group(o, options, who)) {
        skf__truncate_slots(o, old_slots);
        return -1;
    }
    o->group_count++;
    for (size_t i = 0; i < old_slots; i++) {
        skf__parameter_slot *slot = &o->slots[i];
        const bool named = options->names ? skf__any_glob_matches(options->names, slot->name) : options->vectors;
        if (named && (!options->vectors || slot->parameter->shape.rank < 2))
            join_last_group(o, slot, options->adamw);
    }
    for (size_t i = 0; i < options->tensor_count; i++)
        join_last_group(o, &o->slots[skf__slot_of(o, options->tensors[i], who)], options->adamw);
    return (int)o->group_count - 1;
}

static bool check_group_number(const skf_optimizer *o, int group, const char *who)
{
    return (group >= 0 && (size_t)group < o->group_count) ||
           skf__fail(SKF_EINVAL, who, "there is no group %d; the last is %zu", group, o->group_count - 1);
}

skf_status skf_optimizer_set_lr(skf_optimizer *o, int group, double lr)
{
    const char *who = "optimizer_set_lr";
    SKF__BLAME(who);
    if (!skf__given(o, who, "the optimizer") || (group != SKF_ALL_GROUPS && !check_group_number(o, group, who)) ||
        !skf__check_range(lr, 0, INFINITY, who, "lr") || !skf__begin_write(o->counters.groups, who))
        return skf_error();
    for (size_t i = 0; i < o->group_count; i++)
        if (group == SKF_ALL_GROUPS || (size_t)group == i)
            o->groups[i].lr = lr;
    return skf__status(skf__write_host(o->counters.groups, o->groups));
}

static int64_t steps_of(const skf_optimizer *o, const char *who)
{
    skf__update_status status;
    const bool ok = skf__given(o, who, "the optimizer") && skf__read_host(o->counters.status, &status);
    return ok ? (int64_t)status.step : INT64_MIN;
}

int64_t skf_optimizer_steps(const skf_optimizer *o)
{
    SKF__BLAME("optimizer_steps");
    const int64_t steps = steps_of(o, "optimizer_steps");
    return skf_error() == SKF_OK ? steps : SKF__PAST_ANY_LOOP;
}

double skf_optimizer_lr(const skf_optimizer *o, int group)
{
    SKF__BLAME("optimizer_lr");
    const int64_t steps = steps_of(o, "optimizer_lr");
    if (steps < 0 || !check_group_number(o, group, "optimizer_lr"))
        return NAN;
    return skf__scheduled_rate(&o->settings.schedule, o->groups[group].lr, (double)steps);
}
