/* Writing a model's adapters as a folder that peft loads. */
#include "core/files/folders.h"
#include "core/files/text_file.h"
#include "core/memory.h"
#include "core/text.h"
#include "core/world.h"
#include "formats/safetensors.h"
#include "nn/visit.h"
#include "skiff/lora.h"
#include "train/checkpoint/adapter.h"

#include <inttypes.h>

static const char who[] = "lora_save";

typedef struct {
    skf_module *model;
    const char *base_model, *task;
    const skf__adapter_settings *settings;
    bool has_projections; /* whose weights are [in, out] */
} description;

/* Whether peft has to save all of the module, because one of its own parameters is trained. */
static bool is_trained(const skf_module *m)
{
    bool trained = false;
    for (size_t i = 0; i < m->member_count; i++)
        trained |= !m->members[i].is_buffer && m->members[i].tensor->requires_grad;
    return trained && !skf__is_adapter_part(m);
}

static bool describe(skf_module *m, const char *name, void *user)
{
    description *d = user;
    const skf__adapter_settings *settings = skf__adapter_of(m);
    if (is_trained(m) && (m->child_count > 0 || !*name))
        return skf__fail(SKF_EUNSUPPORTED, who,
                         "\"%s\" has both children and a trained parameter, which peft cannot store; use skf_save",
                         *name ? name : m->kind);
    for (size_t i = 0; is_trained(m) && i < m->member_count; i++)
        if (m->members[i].is_tied)
            return skf__fail(SKF_EUNSUPPORTED, who, "\"%s\" is trained and tied, but peft would untie it; use skf_save",
                             name);
    if (!settings)
        return true;
    if (!*name)
        return skf__fail(SKF_EUNSUPPORTED, who, "peft cannot name an adapter on the model itself; use skf_save");
    d->settings = d->settings ? d->settings : settings;
    d->has_projections |= strcmp(m->kind, "projection") == 0;
    return (settings->rank == d->settings->rank && settings->alpha == d->settings->alpha &&
            settings->dropout == d->settings->dropout) ||
           skf__fail(SKF_EUNSUPPORTED, who, "the adapter of \"%s\" has another rank, alpha or dropout than the first",
                     name);
}

static void print_string(FILE *out, const char *text)
{
    fputs(text ? "\"" : "null", out);
    if (text) {
        skf__print_escaped(out, text);
        fputc('"', out);
    }
}

typedef struct {
    FILE *out;
    bool of_adapters;
    int64_t count;
} listing;

static bool print_name(skf_module *m, const char *name, void *user)
{
    listing *list = user;
    if (list->of_adapters ? skf__adapter_of(m) != NULL : is_trained(m)) {
        fputs(list->count++ ? ",\n    " : "[\n    ", list->out);
        print_string(list->out, name);
    }
    return true;
}

static void print_names(FILE *out, skf_module *model, bool of_adapters)
{
    listing list = {out, of_adapters, 0};
    skf__each_module(model, print_name, &list, who);
    fputs(list.count ? "\n  ]" : "null", out);
}

static void print_config(FILE *out, const void *subject)
{
    const description *d = subject;
    char numbers[128] = "";
    skf__append_text(numbers, sizeof numbers,
                     "\"r\": %" PRId64 ",\n  \"lora_alpha\": %.15g,\n  \"lora_dropout\": %.15g", d->settings->rank,
                     d->settings->alpha, d->settings->dropout);
    fprintf(out, "{\n  \"peft_type\": \"LORA\",\n  %s,\n  \"bias\": \"none\",\n  \"fan_in_fan_out\": %s", numbers,
            d->has_projections ? "true" : "false");
    fputs(",\n  \"base_model_name_or_path\": ", out);
    print_string(out, d->base_model);
    fputs(",\n  \"task_type\": ", out);
    print_string(out, d->task);
    fputs(",\n  \"modules_to_save\": ", out);
    print_names(out, d->model, false);
    fputs(",\n  \"target_modules\": ", out);
    print_names(out, d->model, true);
    fputs("\n}\n", out);
}

static bool write_weights(const char *path, skf_module *model)
{
    SKF__LISTED skf__tensor_list list = {0};
    skf__safetensors_entry *entries =
        skf__list_tensors(model, who, &list) ? skf__calloc(list.count, sizeof *entries) : NULL;
    size_t count = 0;
    bool ok = entries != NULL;
    for (size_t i = 0; ok && i < list.count; i++) {
        const skf__named_tensor *item = &list.items[i];
        if (!skf__is_adapter_part(item->owner) && !is_trained(item->owner))
            continue;
        const size_t size = sizeof SKF__ADAPTER_PREFIX + strlen(item->name);
        char *name = skf__malloc(size);
        if ((ok = name != NULL))
            snprintf(name, size, SKF__ADAPTER_PREFIX "%s", item->name);
        entries[count++] = (skf__safetensors_entry){name, item->tensor};
    }
    ok = ok && skf__safetensors_write(path, entries, count, &(skf__metadata){"format", "pt"}, 1, who);
    for (size_t i = 0; i < count; i++)
        skf__free((char *)entries[i].name);
    skf__free(entries);
    return ok;
}

skf_status skf_lora_save_with(const char *folder, skf_module *m, const skf_lora_save_options *options)
{
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__given(folder, who, "the folder") || !skf__given(m, who, "the module") ||
        skf_error() != SKF_OK)
        return skf_error();
    const bool is_causal = skf__find_module(m, "lm_head", strlen("lm_head")) != NULL;
    description d = {m, options->base_model, .task = is_causal ? "CAUSAL_LM" : NULL};
    if (!(*folder || skf__fail(SKF_EINVAL, who, "the folder's name is empty")) ||
        !skf__each_module(m, describe, &d, who) ||
        !(d.settings || skf__fail(SKF_EINVAL, who, "the %s has no adapters", m->kind)))
        return skf_error();
    if (m->replica && !skf__is_first_rank())
        return SKF_OK;
    char weights[PATH_MAX], config[PATH_MAX];
    return skf__status(skf__format_path(weights, who, "%s/" SKF__ADAPTER_WEIGHTS, folder) &&
                       skf__format_path(config, who, "%s/" SKF__ADAPTER_CONFIG, folder) &&
                       skf__make_folders(folder, who) && write_weights(weights, m) &&
                       skf__write_text(config, print_config, &d, who));
}
