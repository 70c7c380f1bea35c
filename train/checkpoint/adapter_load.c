/* Reading a folder of peft's LoRA adapters into a model. The names of the tensors say which layers have one. */
#include "autograd/leaf.h"
#include "core/memory.h"
#include "formats/hub/source.h"
#include "formats/json.h"
#include "nn/glob.h"
#include "nn/visit.h"
#include "skiff/lora.h"
#include "train/checkpoint/adapter.h"
#include "train/checkpoint/checkpoint.h"

#include <math.h>
#include <stdio.h>

static const char who[] = "lora_load";

/* Those that are read, and those that change nothing once the adapters have been trained. Any other must be unset. */
static const char known_settings[] =
    "peft_type, r, lora_alpha, lora_dropout, use_rslora, bias, init_lora_weights, task_type, auto_mapping, revision, "
    "base_model_name_or_path, inference_mode, peft_version, target_modules, exclude_modules, layers_to_transform, "
    "layers_pattern, modules_to_save, fan_in_fan_out, megatron_core, qalora_group_size, eva_config, runtime_config";

static bool is_unset(const json_t *value)
{
    return !value || json_is_null(value) || json_is_false(value) ||
           (json_is_object(value) && json_object_size(value) == 0) ||
           (json_is_array(value) && json_array_size(value) == 0);
}

static bool check_choice(const json_t *config, const char *key, const char *choices, const char *path)
{
    const char *choice = json_string_value(json_object_get(config, key));
    return !choice || skf__any_glob_matches(choices, choice) ||
           skf__fail(SKF_EUNSUPPORTED, who, "%s sets %s to \"%.40s\", which is not implemented", path, key, choice);
}

static bool read_number(const json_t *config, const char *key, double *number, const char *path)
{
    const json_t *value = json_object_get(config, key);
    if (value)
        *number = json_number_value(value);
    return !value || json_is_number(value) || skf__fail(SKF_EFORMAT, who, "%s has no number for %s", path, key);
}

static bool read_settings(const char *path, skf__adapter_settings *settings)
{
    SKF__JSON json_t *config = skf__json_load(path, who);
    if (!config)
        return false;
    if (!json_is_string(json_object_get(config, "peft_type")))
        return skf__fail(SKF_EFORMAT, who, "%s has no peft_type", path);
    /* The other initializations, such as PiSSA's, change the base. */
    if (!check_choice(config, "peft_type", "LORA", path) || !check_choice(config, "bias", "none", path) ||
        !check_choice(config, "init_lora_weights", "gaussian, eva, orthogonal", path))
        return false;
    for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at))
        if (!is_unset(json_object_iter_value(at)) && !skf__any_glob_matches(known_settings, json_object_iter_key(at)))
            return skf__fail(SKF_EUNSUPPORTED, who, "%s sets %.80s, which is not implemented", path,
                             json_object_iter_key(at));
    double rank = 8; /* peft's defaults */
    *settings = (skf__adapter_settings){.alpha = 8};
    if (!read_number(config, "r", &rank, path) || !read_number(config, "lora_alpha", &settings->alpha, path) ||
        !read_number(config, "lora_dropout", &settings->dropout, path))
        return false;
    if (!(rank >= 1 && rank <= INT32_MAX && rank == floor(rank)))
        return skf__fail(SKF_EFORMAT, who, "%s has %g for r, which is no rank", path, rank);
    settings->rank = (int64_t)rank;
    settings->alpha *= is_unset(json_object_get(config, "use_rslora")) ? 1 : sqrt(rank);
    return true;
}

static const skf__stored_tensor *find_part(const skf__safetensors *file, const char *layer, const char *part)
{
    char name[SKF__LONGEST_MODULE_NAME + 64];
    snprintf(name, sizeof name, SKF__ADAPTER_PREFIX "%s.%s.weight", layer, part);
    return skf__safetensors_find(file, name);
}

static bool is_in_file(skf_module *layer, const char *name, const void *file)
{
    (void)layer;
    return find_part(file, name, SKF__LORA_DOWN) || find_part(file, name, SKF__LORA_UP);
}

static bool check_pair(skf_module *m, const char *name, void *user)
{
    const skf__loading *loading = user;
    return !skf__adapter_of(m) ||
           (find_part(loading->file, name, SKF__LORA_DOWN) && find_part(loading->file, name, SKF__LORA_UP)) ||
           skf__fail(SKF_EFORMAT, who, "%s has only half of the adapter of \"%s\"", loading->checkpoint.path, name);
}

/* The member that a tensor of the file is for, or NULL. peft also saves the frozen weight under an adapted head. */
static skf__member *target_of(skf_module *m, const char *stored, bool *is_base)
{
    static const char base[] = ".base_layer";
    const size_t prefix = strlen(SKF__ADAPTER_PREFIX);
    char name[SKF__LONGEST_MODULE_NAME + 64];
    *is_base = false;
    if (strncmp(stored, SKF__ADAPTER_PREFIX, prefix) != 0 ||
        (size_t)snprintf(name, sizeof name, "%s", stored + prefix) >= sizeof name)
        return NULL;
    char *wrapped = strstr(name, base);
    if ((*is_base = wrapped != NULL))
        memmove(wrapped, wrapped + strlen(base), strlen(wrapped + strlen(base)) + 1);
    return skf__find_member(m, name);
}

static bool stage_tensor(skf__loading *loading, skf_module *m, const skf__stored_tensor *stored)
{
    const char *path = loading->checkpoint.path;
    bool is_base;
    const skf__member *member = target_of(m, stored->name, &is_base);
    if (!member)
        return skf__fail(SKF_EFORMAT, who, "%s has \"%s\", for which the %s has no linear layer or tensor", path,
                         stored->name, m->kind);
    if (member->is_tied && !is_base)
        return skf__fail(SKF_EUNSUPPORTED, who, "%s has \"%s\" among its modules_to_save, but that is tied here", path,
                         stored->name);
    if (!skf__same_dims(&stored->shape, &member->tensor->shape))
        return skf__fail(SKF_ESHAPE, who, "%s has \"%s\" %s, but the model needs %s", path, stored->name,
                         SKF__DIMS_TEXT(&stored->shape), SKF__DIMS_TEXT(&member->tensor->shape));
    SKF__OWNED skf__tensor *value = skf__safetensors_read(loading->file, stored);
    return value && skf__check_fit(loading, stored->name, value, member->tensor->dtype) &&
           skf__stage(loading, member->tensor, skf__retain(value));
}

static bool load_weights(skf__loading *loading, skf_module *m, skf__adapter_settings settings)
{
    const skf__safetensors *file = loading->file;
    if (!skf__add_adapters(m, settings, is_in_file, file, who))
        return false;
    bool ok = skf__each_module(m, check_pair, loading, who);
    for (size_t i = 0; ok && i < file->count; i++)
        ok = stage_tensor(loading, m, &file->tensors[i]);
    if (!ok || !skf__commit(loading)) {
        skf__remove_adapters(m);
        return false;
    }
    skf__freeze_all_but_adapters(m);
    for (size_t i = 0; ok && i < file->count; i++) {
        bool is_base;
        const skf__member *member = target_of(m, file->tensors[i].name, &is_base);
        ok = is_base || member->is_buffer || skf__set_requires_grad(member->tensor, true, who);
    }
    return ok;
}

skf_status skf_lora_load(const char *source, skf_module *m)
{
    SKF__BLAME(who);
    char path[PATH_MAX];
    skf__adapter_settings settings;
    if (!skf__given(source, who, "the source") || !skf__given(m, who, "the module") || skf_error() != SKF_OK ||
        !skf__source_file(source, SKF__ADAPTER_CONFIG, path, who) || !read_settings(path, &settings) ||
        !skf__source_file(source, SKF__ADAPTER_WEIGHTS, path, who))
        return skf_error();
    skf__loading loading = {.checkpoint = {.path = path, .who = who}, .file = skf__safetensors_open(path, who)};
    const bool ok = loading.file && load_weights(&loading, m, settings);
    skf__loading_end(&loading);
    return skf__status(ok);
}
