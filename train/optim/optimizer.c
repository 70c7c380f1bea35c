/* Making and freeing optimizers, and their lists of parameters. */
#include "train/optim/optimizer.h"

#include "autograd/leaf.h"
#include "core/blame.h"
#include "core/memory.h"
#include "nn/module.h"

#include <stdio.h>

static const char *const kind_names[] = {"sgd", "adam", "adamw", "rmsprop", "muon", "lbfgs"};

const char *skf__optimizer_name(const skf_optimizer *o)
{
    return kind_names[o->kind];
}

static bool add_slot(skf_optimizer *o, skf__tensor *parameter, const char *name)
{
    if (!SKF__RESERVE(o->slots, o->slot_capacity, o->slot_count + 1) ||
        !SKF__RESERVE(o->entries, o->entry_capacity, o->slot_count + 1))
        return false;
    skf__parameter_slot *slot = &o->slots[o->slot_count++];
    *slot = (skf__parameter_slot){.name = skf__strdup(name), .parameter = skf__retain(parameter)};
    parameter->storage->optimizers++;
    return slot->name && (parameter->dtype != SKF_F32 || skf__follow_master(slot));
}

int64_t skf__slot_of(skf_optimizer *o, skf_tensor tensor, const char *who)
{
    skf__tensor *t = skf__resolve(tensor, who);
    if (!t)
        return -1;
    for (size_t i = 0; i < o->slot_count; i++)
        if (o->slots[i].parameter == t)
            return (int64_t)i;
    char name[24];
    snprintf(name, sizeof name, "#%zu", o->slot_count);
    if (!skf__is_float(t->dtype))
        skf__raise(SKF_EDTYPE, who, "tensor %s is %s, not floating-point", name, skf__dtype_name(t->dtype));
    else if (t->node && t->node->op)
        skf__raise(SKF_EGRAD, who, "tensor %s is a result of %s, and only a leaf can be optimized", name,
                   t->node->op->name);
    else if (t->is_scalar || !skf__is_dense(t))
        skf__raise(SKF_EINVAL, who, "tensor %s does not have dense storage of its own; optimize a copy", name);
    else if (add_slot(o, t, name))
        return (int64_t)o->slot_count - 1;
    return -1;
}

void skf__truncate_slots(skf_optimizer *o, size_t count)
{
    while (o->slot_count > count) {
        skf__parameter_slot *slot = &o->slots[--o->slot_count];
        skf__free(slot->name);
        slot->parameter->storage->optimizers--;
        skf__release(slot->parameter);
        skf__release(slot->master);
        skf__release(slot->origin);
        for (int i = 0; i < SKF__UPDATE_STATES; i++)
            skf__release(slot->state[i]);
    }
}

void skf_optimizer_free(skf_optimizer *o)
{
    if (!o)
        return;
    if (o->minimizing) {
        skf__raise(SKF_EINVAL, "optimizer_free", "the optimizer is in the middle of a step, which called this loss");
        return;
    }
    skf__forget_settings(o);
    skf__truncate_slots(o, 0);
    skf__coverage_free(&o->coverage);
    skf__counters_free(&o->counters);
    skf__lbfgs_forget(&o->memory);
    skf__free(o->slots);
    skf__free(o->entries);
    skf__free(o->groups);
    skf__free(o->initial_groups);
    skf__free(o);
}

static void trust_gradients(skf_optimizer *o)
{
    o->thread = skf__self()->id;
    o->failed_backwards = skf__self()->failed_backwards;
    o->unscaled = false;
}

void skf_optimizer_zero_grad(skf_optimizer *o)
{
    if (!skf__given(o, "optimizer_zero_grad", "the optimizer"))
        return;
    for (size_t i = 0; i < o->slot_count; i++)
        if (o->slots[i].parameter->node)
            skf__set_grad(o->slots[i].parameter, NULL);
    trust_gradients(o);
}

static bool add_parameters(skf_optimizer *o, skf_module *m, const skf_tensor *tensors, size_t count, const char *who)
{
    SKF__LISTED skf__tensor_list list = {0};
    if ((m || count == 0) && !skf__list_tensors(m, who, &list))
        return false;
    for (size_t i = 0; i < list.count; i++)
        if (!list.items[i].is_buffer && list.items[i].first == i &&
            !add_slot(o, list.items[i].tensor, list.items[i].name))
            return false;
    if (count > 0 && !skf__given(tensors, who, "tensors"))
        return false;
    for (size_t i = 0; i < count; i++)
        if (skf__slot_of(o, tensors[i], who) < 0)
            return false;
    return o->slot_count > 0 || skf__fail(SKF_EINVAL, who, "the module has no parameters");
}

static skf_optimizer *new_optimizer(const skf_optimizer *rule, const skf__update_group *group, skf_module *m,
                                    const skf_tensor *tensors, size_t count)
{
    const char *who = skf__optimizer_name(rule);
    skf_optimizer *o = skf__check_group(group, who) ? skf__malloc(sizeof *o) : NULL;
    if (!o)
        return NULL;
    *o = *rule;
    o->settings.clip_norm = o->settings.clip_value = INFINITY;
    trust_gradients(o);
    if (add_parameters(o, m, tensors, count, who) && (!m || skf__cover(&o->coverage, m)) &&
        skf__prepare_group(o, group) &&
        skf__counters_resize(&o->counters, o->slots[0].parameter->device, group, 1, o->slot_count)) {
        o->group_count = 1;
        return o;
    }
    skf_optimizer_free(o);
    return NULL;
}

skf_optimizer *skf_sgd_with(skf_module *m, double lr, const skf_sgd_options *options)
{
    SKF__BLAME("sgd");
    skf_sgd_options sgd;
    if (!SKF__COPY_OPTIONS(&sgd, options, "sgd") || !skf__check_range(sgd.dampening, 0, 1, "sgd", "dampening"))
        return NULL;
    const skf__update_group group = {
        .lr = lr, .momentum = skf__or_default(sgd.momentum, 0), .weight_decay = skf__or_default(sgd.weight_decay, 0)};
    if (sgd.nesterov && (group.momentum == 0 || sgd.dampening != 0)) {
        skf__raise(SKF_EINVAL, "sgd", "nesterov needs a momentum, and no dampening");
        return NULL;
    }
    const skf_optimizer rule = {.kind = SKF__SGD, .settings = {.dampening = sgd.dampening, .nesterov = sgd.nesterov}};
    return new_optimizer(&rule, &group, m, sgd.tensors, sgd.tensor_count);
}

static skf__update_group adam_group(double lr, const double *betas, double eps, double weight_decay)
{
    skf__update_group group = {.lr = lr, .beta1 = 0.9, .beta2 = 0.999, .eps = skf__or_default(eps, 1e-8)};
    group.weight_decay = skf__or_default(weight_decay, 0);
    skf__read_betas(betas, &group);
    return group;
}

static skf_optimizer *new_adam(skf__optimizer_kind kind, skf_module *m, double lr, const skf_adam_options *options)
{
    skf_adam_options adam;
    if (!SKF__COPY_OPTIONS(&adam, options, kind_names[kind]))
        return NULL;
    const skf__update_group group = adam_group(lr, adam.betas, adam.eps, adam.weight_decay);
    const skf_optimizer rule = {.kind = kind, .amsgrad = adam.amsgrad, .settings.decoupled = kind == SKF__ADAMW};
    return new_optimizer(&rule, &group, m, adam.tensors, adam.tensor_count);
}

skf_optimizer *skf_adam_with(skf_module *m, double lr, const skf_adam_options *options)
{
    SKF__BLAME("adam");
    return new_adam(SKF__ADAM, m, lr, options);
}

skf_optimizer *skf_adamw_with(skf_module *m, double lr, const skf_adam_options *options)
{
    SKF__BLAME("adamw");
    return new_adam(SKF__ADAMW, m, lr, options);
}

skf_optimizer *skf_rmsprop_with(skf_module *m, double lr, const skf_rmsprop_options *options)
{
    SKF__BLAME("rmsprop");
    options = SKF__READ_OPTIONS(options, "rmsprop");
    if (!options)
        return NULL;
    const skf__update_group group = {
        .lr = lr,
        .momentum = skf__or_default(options->momentum, 0),
        .beta2 = skf__or_default(options->alpha, 0.99),
        .eps = skf__or_default(options->eps, 1e-8),
        .weight_decay = skf__or_default(options->weight_decay, 0),
    };
    const skf_optimizer rule = {.kind = SKF__RMSPROP, .settings.centered = options->centered};
    return new_optimizer(&rule, &group, m, options->tensors, options->tensor_count);
}

skf_optimizer *skf_muon_with(skf_module *m, double lr, const skf_muon_options *options)
{
    SKF__BLAME("muon");
    options = SKF__READ_OPTIONS(options, "muon");
    const int32_t iterations = options ? (int32_t)skf__integer_or_default(options->iterations, 5) : 0;
    if (!options || !skf__check_range(iterations, 0, 99, "muon", "iterations"))
        return NULL;
    skf__update_group group = adam_group(lr, options->betas, options->eps, options->weight_decay);
    group.momentum = skf__or_default(options->momentum, 0.95);
    const skf_optimizer rule = {
        .kind = SKF__MUON,
        .iterations = iterations,
        .match_adamw = options->match_adamw,
        .settings = {.nesterov = !options->no_nesterov, .decoupled = true},
    };
    return new_optimizer(&rule, &group, m, options->tensors, options->tensor_count);
}

skf_optimizer *skf_lbfgs_with(skf_module *m, double lr, const skf_lbfgs_options *options)
{
    const char *who = "lbfgs";
    SKF__BLAME(who);
    if (!(options = SKF__READ_OPTIONS(options, who)))
        return NULL;
    const int64_t iterations = options->iterations ? options->iterations : 20;
    const skf__lbfgs_settings settings = {
        .iterations = iterations,
        .evaluations = options->evaluations ? options->evaluations : skf__max(iterations * 5 / 4, 25),
        .history = options->history ? options->history : 100,
        .tolerance_grad = skf__or_default(options->tolerance_grad, 1e-7),
        .tolerance_change = skf__or_default(options->tolerance_change, 1e-9),
        .searches = !options->no_line_search,
    };
    if (!skf__check_range((double)settings.iterations, 1, INFINITY, who, "iterations") ||
        !skf__check_range((double)settings.evaluations, 1, INFINITY, who, "evaluations") ||
        !skf__check_range((double)settings.history, 1, SKF__LONGEST_HISTORY, who, "history") ||
        !skf__check_range(settings.tolerance_grad, 0, INFINITY, who, "tolerance_grad") ||
        !skf__check_range(settings.tolerance_change, 0, INFINITY, who, "tolerance_change"))
        return NULL;
    const skf_optimizer rule = {.kind = SKF__LBFGS, .lbfgs = settings};
    return new_optimizer(&rule, &(skf__update_group){.lr = lr}, m, options->tensors, options->tensor_count);
}
