/* The table of families, and the settings that they all have. */
#include "pretrained/family.h"

#include "nn/glob.h"

enum { MOST_LABELS = 1 << 22 };

#define LLAMA_NAMES .prefix = "model.", .leftovers = "*rotary_emb.inv_freq"

static const skf__family families[] = {
    {"llama", skf__build_llama, "LlamaForCausalLM", "LLaMAForCausalLM, LlamaModel", LLAMA_NAMES},
    {"mistral", skf__build_mistral, "MistralForCausalLM", "MistralModel", LLAMA_NAMES},
    {"qwen2", skf__build_qwen2, "Qwen2ForCausalLM", "Qwen2Model", LLAMA_NAMES},
    {"gpt2", skf__build_gpt2, "GPT2LMHeadModel", "GPT2Model", .prefix = "transformer.",
     .leftovers = "*.attn.bias, *.attn.masked_bias", .uncompressed = "transformer.wpe"},
    {"bert", skf__build_bert, "BertForSequenceClassification", "BertModel, BertForMaskedLM, BertForPreTraining",
     .prefix = "bert.", .leftovers = "cls, *embeddings.position_ids, *embeddings.token_type_ids",
     .optional = "bert.pooler, classifier",
     .uncompressed = "*.position_embeddings, *.token_type_embeddings, bert.pooler, classifier",
     .spellings = {{"LayerNorm.gamma", "LayerNorm.weight"}, {"LayerNorm.beta", "LayerNorm.bias"}}},
    {"vit", skf__build_vit, "ViTForImageClassification", "ViTModel", .prefix = "vit.",
     .leftovers = "pooler, vit.pooler, *embeddings.mask_token", .optional = "classifier", .uncompressed = "classifier",
     .spellings = {{"encoder.layer.", "layers."},
                   {"attention.attention.query", "attention.q_proj"},
                   {"attention.attention.key", "attention.k_proj"},
                   {"attention.attention.value", "attention.v_proj"},
                   {"attention.output.dense", "attention.o_proj"},
                   {"intermediate.dense", "mlp.fc1"},
                   {"output.dense", "mlp.fc2"}},
     .saves_old_spellings = true},
};

static bool fits_architectures(const skf__family *family, const skf__config *config)
{
    const json_t *names = skf__setting(config, "architectures");
    if (names && !json_is_array(names))
        return skf__bad_setting(config, "architectures", "a list");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!name || (strcmp(name, family->architecture) != 0 && !skf__any_glob_matches(family->relatives, name)))
            return skf__unsupported_setting(config, "architectures");
    }
    return true;
}

const skf__family *skf__family_of(const skf__config *config)
{
    const char *type = skf__text_setting(config, "model_type", NULL);
    const skf__family *family = NULL;
    for (size_t i = 0; i < SKF__COUNT(families); i++)
        family = strcmp(type, families[i].type) == 0 ? &families[i] : family;
    if (!family) {
        skf__raise(SKF_EUNSUPPORTED, config->who,
                   "%s: \"model_type\" is \"%.100s\", but skiff has only llama, mistral, qwen2, gpt2, bert and vit",
                   config->path, type);
        return NULL;
    }
    skf__expect_setting(config, "quantization_config", NULL);
    skf__expect_setting(config, "per_layer_config", NULL);
    skf__expect_setting(config, "pruned_heads", NULL);
    skf__expect_setting(config, "add_cross_attention", "false");
    skf__expect_setting(config, "is_causal", family->optional ? "false" : "true");
    return fits_architectures(family, config) && skf_error() == SKF_OK ? family : NULL;
}

skf_module *skf__build_blank(const skf__family *family, const skf__config *config)
{
    SKF_SCOPED;
    skf__leave_parameters_blank(true);
    skf_module *m = family->build(config);
    skf__leave_parameters_blank(false);
    if (skf_error() == SKF_OK)
        return m;
    skf_module_free(m);
    return NULL;
}

bool skf__respell(const skf__family *family, const char *name, bool to_old, char text[SKF__TENSOR_NAME_BYTES])
{
    size_t length = strlen(name);
    if (length >= SKF__TENSOR_NAME_BYTES)
        return false;
    memcpy(text, name, length + 1);
    for (size_t i = 0; i < SKF__COUNT(family->spellings) && family->spellings[i].old; i++) {
        const skf__spelling *spelling = &family->spellings[i];
        const char *from = to_old ? spelling->now : spelling->old, *to = to_old ? spelling->old : spelling->now;
        char *place = strstr(text, from);
        if (!place)
            continue;
        const size_t removed = strlen(from), added = strlen(to);
        length = length - removed + added;
        if (length >= SKF__TENSOR_NAME_BYTES)
            return false;
        memmove(place + added, place + removed, strlen(place + removed) + 1);
        memcpy(place, to, added); /* NOLINT(bugprone-not-null-terminated-result): the rest of the name follows */
    }
    return true;
}

bool skf__set_setting(const skf__config *config, const char *key, json_t *value)
{
    return json_object_set_new(config->json, key, value) == 0 ||
           skf__fail(SKF_ENOMEM, config->who, "out of host memory for the setting \"%s\"", key);
}

bool skf__set_labels(const skf__config *config, int64_t count)
{
    if (count == skf__labels_setting(config))
        return true;
    if (!skf__check_up_to(count, MOST_LABELS, config->who, "classes"))
        return false;
    json_object_del(config->json, "id2label");
    json_object_del(config->json, "label2id");
    json_object_del(config->json, "problem_type");
    return skf__set_setting(config, "num_labels", json_integer(count));
}
