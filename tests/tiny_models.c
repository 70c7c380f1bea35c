/* Folders of small transformers with random weights. */
#include "tests/tiny_models.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#define COMMON "\"hidden_size\": 32, \"intermediate_size\": 64, \"num_hidden_layers\": 2, \"num_attention_heads\": 4"

void write_tiny_config(const char *folder, tiny_model which, const char *more)
{
    static const char *const settings[] = {
        "\"model_type\": \"llama\", \"num_key_value_heads\": 2, \"head_dim\": 16, \"tie_word_embeddings\": "
        "true, " COMMON,
        "\"model_type\": \"mistral\", \"num_key_value_heads\": 1, \"sliding_window\": 3, " COMMON,
        "\"model_type\": \"gpt2\", \"n_embd\": 32, \"n_layer\": 2, \"n_head\": 2, \"n_positions\": 12",
        "\"model_type\": \"bert\", \"max_position_embeddings\": 12, " COMMON,
        "\"model_type\": \"vit\", \"image_size\": 4, \"patch_size\": 2, " COMMON};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/config.json", folder);
    mkdir(folder, 0700);
    FILE *file = fopen(path, "we");
    ck_assert_ptr_nonnull(file);
    fprintf(file, "{%s, \"vocab_size\": %d, \"initializer_range\": 0.3%s}", settings[which], TINY_VOCABULARY, more);
    ck_assert_int_eq(fclose(file), 0);
}

const char *tiny_model_folder(tiny_model which)
{
    const char *folder = temp_path((const char *[]){"llama", "mistral", "gpt2", "bert", "vit"}[which]);
    write_tiny_config(folder, which, "");
    skf_module *m = skf_nn_pretrained(folder, .untrained = true);
    skf_save_pretrained(folder, m);
    skf_module_free(m);
    ASSERT_OK();
    return folder;
}

skf_tensor tiny_input(tiny_model which)
{
    return which == TINY_VIT ? skf_randn(SKF_DIMS(2, 3, 4, 4)) : skf_randint(SKF_DIMS(2, 7), 0, TINY_VOCABULARY);
}
