/* LoRA: adding adapters to linear layers, running them, and merging them into the weights. */
#include "nn/lora.h"

#include "autograd/leaf.h"
#include "core/memory.h"
#include "core/thread.h"
#include "nn/glob.h"
#include "nn/layers/build.h"
#include "nn/layers/weight.h"
#include "nn/visit.h"

#include <math.h>

enum { DEFAULT_RANK = 8, HIGHEST_RANK = 1 << 16 };

typedef struct {
    skf__module_wrapper base;
    skf__adapter_settings settings;
} adapter;

static skf_tensor scale_of(const skf__adapter_settings *settings)
{
    return skf_scalar(settings->alpha / (double)settings->rank);
}

static skf_tensor in_dtype(skf_tensor x, skf_dtype dtype)
{
    return skf__mode(SKF__MODE_AUTOCAST) || skf_dtype_of(x) == dtype ? x : skf_to(x, .dtype = dtype);
}

static skf_tensor adapted_forward(skf__module_wrapper *wrapper, skf_module *m, skf_tensor x)
{
    const skf__adapter_settings *settings = &((const adapter *)wrapper)->settings;
    const skf_tensor y = m->forward(m, x);
    x = in_dtype(x, skf_dtype_of(skf_module_tensor(m, SKF__LORA_DOWN ".weight")));
    if (m->training && settings->dropout > 0)
        x = skf_dropout(x, settings->dropout);
    skf_tensor narrow = skf_forward(skf_module_child(m, SKF__LORA_DOWN), x);
    if (settings->alpha != (double)settings->rank)
        narrow = skf_mul(narrow, scale_of(settings));
    return in_dtype(skf_add(y, skf_forward(skf_module_child(m, SKF__LORA_UP), narrow)), skf_dtype_of(y));
}

static void release_adapter(skf__module_wrapper *wrapper)
{
    skf__free(wrapper);
}

const skf__adapter_settings *skf__adapter_of(const skf_module *m)
{
    return m->wrapper && m->wrapper->forward == adapted_forward ? &((const adapter *)m->wrapper)->settings : NULL;
}

bool skf__is_adapter_part(const skf_module *m)
{
    return m->parent && skf__adapter_of(m->parent) &&
           (strcmp(m->name, SKF__LORA_DOWN) == 0 || strcmp(m->name, SKF__LORA_UP) == 0);
}

/* An optimizer that holds the part's weight then refuses to go on. */
static void remove_part(skf_module *m, size_t index)
{
    skf_module *part = m->children[index];
    for (size_t i = 0; i < part->member_count; i++)
        part->members[i].tensor->storage->replaced = true;
    memmove(&m->children[index], &m->children[index + 1], (--m->child_count - index) * sizeof(skf_module *));
    skf__revise_module(m);
    part->parent = NULL;
    skf_module_free(part);
}

static void remove_adapter(skf_module *m)
{
    for (size_t i = m->child_count; i-- > 0;)
        if (skf__is_adapter_part(m->children[i]))
            remove_part(m, i);
    release_adapter(m->wrapper);
    m->wrapper = NULL;
}

void skf__remove_adapters(skf_module *m)
{
    if (skf__adapter_of(m))
        remove_adapter(m);
    for (size_t i = 0; i < m->child_count; i++)
        skf__remove_adapters(m->children[i]);
}

void skf__freeze_all_but_adapters(skf_module *m)
{
    if (skf__is_adapter_part(m))
        return;
    for (size_t i = 0; i < m->member_count; i++)
        if (!m->members[i].is_buffer)
            skf__set_requires_grad(m->members[i].tensor, false, "lora_add");
    for (size_t i = 0; i < m->child_count; i++)
        skf__freeze_all_but_adapters(m->children[i]);
}

static bool add_part(skf_module *m, const char *name, int64_t in, int64_t out, bool is_f64)
{
    skf_module *part = skf_nn_linear(in, out, .no_bias = true);
    if (!part)
        return false;
    part->training = m->training;
    const bool incomplete = m->incomplete, added = skf_module_add(m, name, part) != NULL;
    m->incomplete = incomplete;
    return added && (!is_f64 || skf_module_to(part, .dtype = SKF_F64) == SKF_OK);
}

typedef struct {
    skf__adapter_settings settings;
    skf__adapter_choice chooses;
    const void *user;
    const char *who;
    int64_t count;
} addition;

static bool add_adapter(skf_module *m, const char *name, void *user)
{
    addition *a = user;
    if (!skf__is_linear(m) || skf__is_adapter_part(m) || !a->chooses(m, name, a->user))
        return true;
    if (m->wrapper)
        return skf__fail(SKF_EUNSUPPORTED, a->who, "\"%s\" is quantized for int8 inference", name);
    adapter *wrapper = skf__check_new_name(m, SKF__LORA_DOWN, a->who) && skf__check_new_name(m, SKF__LORA_UP, a->who)
                           ? skf__malloc(sizeof *wrapper)
                           : NULL;
    if (!wrapper)
        return false;
    *wrapper = (adapter){{adapted_forward, release_adapter}, a->settings};
    m->wrapper = &wrapper->base;
    a->count++;
    SKF_SCOPED;
    const skf__layer_weight weight = skf__weight_of(m);
    const bool is_f64 = skf_dtype_of(weight.values) == SKF_F64;
    skf_set_device(skf__weight_member(m)->tensor->device->name);
    return add_part(m, SKF__LORA_DOWN, skf__weight_width(weight), a->settings.rank, is_f64) &&
           add_part(m, SKF__LORA_UP, a->settings.rank, skf_size(weight.values, 0), is_f64) &&
           skf_init_constant_(skf_module_tensor(m, SKF__LORA_UP ".weight"), 0) == SKF_OK;
}

static bool has_no_adapter(skf_module *m, const char *name, void *user)
{
    return !skf__adapter_of(m) || skf__fail(SKF_EINVAL, ((const addition *)user)->who,
                                            "\"%s\" has an adapter already; merge it with skf_lora_merge", name);
}

bool skf__add_adapters(skf_module *m, skf__adapter_settings settings, skf__adapter_choice chooses, const void *user,
                       const char *who)
{
    addition a = {settings, chooses, user, who, 0};
    if (!skf__check_up_to(settings.rank, HIGHEST_RANK, who, "rank") ||
        !skf__check_probability(settings.dropout, who, "dropout") ||
        !((settings.alpha > 0 && isfinite(settings.alpha)) ||
          skf__fail(SKF_EINVAL, who, "alpha is %g, but must be positive", settings.alpha)) ||
        !skf__each_module(m, has_no_adapter, &a, who))
        return false;
    if (skf__each_module(m, add_adapter, &a, who) &&
        (a.count > 0 || skf__fail(SKF_EINVAL, who, "no linear layer of the %s is among the targets", m->kind)))
        return true;
    skf__remove_adapters(m);
    return false;
}

static bool is_named(skf_module *layer, const char *name, const void *targets)
{
    (void)layer;
    return skf__any_glob_matches(targets, name);
}

static bool is_not_head(skf_module *layer, const char *name, const void *model)
{
    (void)name;
    const skf_module *m = model;
    return !skf__weight_member(layer)->is_tied && (m->child_count == 0 || m->children[m->child_count - 1] != layer);
}

skf_status skf_lora_add_with(skf_module *m, const skf_lora_options *options)
{
    const char *who = "lora_add";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__given(m, who, "the module") || skf_error() != SKF_OK)
        return skf_error();
    const int32_t rank = options->rank ? options->rank : DEFAULT_RANK;
    const skf__adapter_settings settings = {rank, skf__or_default(options->alpha, rank), options->dropout};
    const char *targets = options->targets;
    if (!skf__check_globs(m, targets, skf__is_linear, "targets", "linear layer", who) ||
        !skf__add_adapters(m, settings, targets ? is_named : is_not_head, targets ? (const void *)targets : m, who))
        return skf_error();
    skf__freeze_all_but_adapters(m);
    return SKF_OK;
}

static bool check_merge(skf_module *m, const char *name, void *count)
{
    if (!skf__adapter_of(m))
        return true;
    ++*(int64_t *)count;
    const skf__member *weight = skf__weight_member(m);
    if (weight->is_buffer)
        return skf__fail(SKF_EUNSUPPORTED, "lora_merge",
                         "\"%s\" is in %s, which would round the adapter away; merge it into a base in f32 or bf16",
                         name, skf__weight_format_name(m));
    return !weight->is_tied || skf__fail(SKF_EUNSUPPORTED, "lora_merge",
                                         "the weight of \"%s\" is tied, so merging would change another layer", name);
}

static bool merge(skf_module *m, const char *name, void *user)
{
    (void)name, (void)user;
    const skf__adapter_settings *settings = skf__adapter_of(m);
    if (!settings)
        return true;
    SKF_SCOPED;
    skf__set_mode(SKF__MODE_GRAD | SKF__MODE_AUTOCAST | SKF__MODE_FUSION, false);
    const skf_tensor up = skf_mul(skf_module_tensor(m, SKF__LORA_UP ".weight"), scale_of(settings));
    if (skf_add_(skf__weight_of(m).values, skf_matmul(up, skf_module_tensor(m, SKF__LORA_DOWN ".weight"))) != SKF_OK)
        return false;
    remove_adapter(m);
    return true;
}

skf_status skf_lora_merge(skf_module *m)
{
    const char *who = "lora_merge";
    SKF__BLAME(who);
    int64_t count = 0;
    return skf__status(skf__given(m, who, "the module") && skf_error() == SKF_OK &&
                       skf__each_module(m, check_merge, &count, who) &&
                       (count > 0 || skf__fail(SKF_EINVAL, who, "the %s has no adapters", m->kind)) &&
                       skf__each_module(m, merge, NULL, who));
}
