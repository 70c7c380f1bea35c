/* Writing a model's folder as transformers does. */
#include "core/files/folders.h"
#include "core/files/text_file.h"
#include "core/memory.h"
#include "formats/safetensors.h"
#include "nn/layers/weight.h"
#include "nn/lora.h"
#include "pretrained/family.h"

static const char who[] = "save_pretrained";

static bool is_tied(const skf__tensor_list *list, size_t i)
{
    return list->items[i].first != i;
}

/* Makes the config tell of the model as it is now. */
static bool update_config(const skf__config *config, const skf__family *family, skf_module *m,
                          const skf__tensor_list *list)
{
    skf_module *head = m->children[1];
    const skf__member *weight = skf__find_member(head, "weight");
    if (weight && weight->tensor->shape.rank == 2 && family->optional &&
        !skf__set_labels(config, weight->tensor->shape.dim[0]))
        return false;
    if (weight && !family->optional &&
        !skf__set_setting(config, "tie_word_embeddings", json_boolean(is_tied(list, list->count - 1))))
        return false;
    const skf__tensor *like = skf__final_parameter(m, head);
    const skf_dtype dtype = like ? like->dtype : SKF_F32;
    const char *name = dtype == SKF_BF16  ? "bfloat16"
                       : dtype == SKF_F16 ? "float16"
                       : dtype == SKF_F64 ? "float64"
                                          : "float32";
    return skf__set_setting(config, "architectures", json_pack("[s]", family->architecture)) &&
           skf__set_setting(config, "dtype", json_string(name)) &&
           (!json_object_get(config->json, "torch_dtype") ||
            skf__set_setting(config, "torch_dtype", json_string(name)));
}

static bool check_item(const skf__named_tensor *item, skf_module *blank)
{
    if (skf__is_adapter_part(item->owner))
        return skf__fail(SKF_EUNSUPPORTED, who,
                         "\"%s\" belongs to an adapter; call skf_lora_merge first, or save it with skf_lora_save",
                         item->name);
    if (skf__is_packed(item))
        return skf__fail(SKF_EUNSUPPORTED, who,
                         "\"%s\" is in %s, which transformers cannot read; load it in f32 or bf16", item->name,
                         skf__weight_format_name(item->owner));
    const skf__member *expected = skf__find_member(blank, item->name);
    return (expected && skf__same_dims(&expected->tensor->shape, &item->tensor->shape)) ||
           skf__fail(SKF_EUNSUPPORTED, who, "config.json cannot describe \"%s\" %s; save such a model with skf_save",
                     item->name, SKF__DIMS_TEXT(&item->tensor->shape));
}

/* Whether the config would build a model with these names and shapes. */
static bool check_structure(const skf__config *config, const skf__family *family, skf_module *m,
                            const skf__tensor_list *list)
{
    SKF__LISTED skf__tensor_list expected = {0};
    skf_module *blank = skf__build_blank(family, config);
    bool ok = blank && skf__list_tensors(blank, who, &expected);
    for (size_t i = 0; ok && i < list->count; i++)
        ok = check_item(&list->items[i], blank);
    for (size_t i = 0; ok && i < expected.count; i++)
        ok = skf__find_member(m, expected.items[i].name) ||
             skf__fail(SKF_EUNSUPPORTED, who, "the model has lost \"%s\"; save such a model with skf_save",
                       expected.items[i].name);
    for (size_t i = 0; ok && i < list->count; i++)
        ok = list->items[i].first == expected.items[i].first ||
             skf__fail(SKF_EUNSUPPORTED, who, "config.json cannot describe the tie of \"%s\"; use skf_save",
                       list->items[i].name);
    skf_module_free(blank);
    return ok;
}

static bool write_weights(const char *path, const skf__family *family, const skf__tensor_list *list)
{
    skf__safetensors_entry *entries = skf__calloc(list->count, sizeof *entries + SKF__TENSOR_NAME_BYTES);
    if (!entries)
        return false;
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++) {
        char *old = (char *)(entries + list->count) + i * SKF__TENSOR_NAME_BYTES;
        const char *name = list->items[i].name;
        if (family->saves_old_spellings && skf__respell(family, name, true, old))
            name = old;
        if (!is_tied(list, i))
            entries[count++] = (skf__safetensors_entry){name, list->items[i].tensor};
    }
    const bool ok = skf__safetensors_write(path, entries, count, &(skf__metadata){"format", "pt"}, 1, who);
    skf__free(entries);
    return ok;
}

static void print_json(FILE *out, const void *json)
{
    /* Fifteen digits give back every number that a person wrote. */
    if (json_dumpf(json, out, JSON_INDENT(2) | JSON_REAL_PRECISION(15)) != 0 && !ferror(out))
        skf__raise(SKF_ENOMEM, who, "out of host memory for a config");
    fputc('\n', out);
}

static bool write_json(const char *folder, const char *name, const json_t *json)
{
    char path[PATH_MAX];
    return skf__format_path(path, who, "%s/%s", folder, name) && skf__write_text(path, print_json, json, who);
}

skf_status skf_save_pretrained(const char *folder, skf_module *m)
{
    SKF__BLAME(who);
    if (!skf__given(folder, who, "the folder") || !skf__given(m, who, "the module") || skf_error() != SKF_OK)
        return skf_error();
    const skf__origin *origin = skf__origin_of(m);
    if (!origin)
        return skf__status(
            skf__fail(SKF_EINVAL, who, "the %s did not come from skf_nn_pretrained; use skf_save", m->kind));
    SKF__JSON json_t *json = json_deep_copy(origin->config);
    if (!json)
        return skf__status(skf__fail(SKF_ENOMEM, who, "out of host memory for a config"));
    const skf__config config = {json, "config.json", who};
    SKF__LISTED skf__tensor_list list = {0};
    char path[PATH_MAX];
    return skf__status(skf__list_tensors(m, who, &list) && update_config(&config, origin->family, m, &list) &&
                       check_structure(&config, origin->family, m, &list) && skf__make_folders(folder, who) &&
                       skf__format_path(path, who, "%s/model.safetensors", folder) &&
                       write_weights(path, origin->family, &list) && write_json(folder, "config.json", json) &&
                       (!origin->generation || write_json(folder, "generation_config.json", origin->generation)));
}
