/* Building models from their folders, and writing those. tests/conformance/ compares them with transformers. */
#include "tests/tiny_models.h"

#include <stdio.h>

TEST_LOOP(a_saved_folder_gives_the_same_model_and_draws_nothing, TINY_MODELS)
{
    const char *folder = temp_path("model");
    write_tiny_config(folder, index, "");
    skf_module *first = skf_nn_pretrained(folder, .untrained = true);
    skf_save_pretrained(folder, first);
    const skf_tensor x = tiny_input(index);
    skf_seed(5);
    const double draw = skf_item(skf_rand(SKF_DIMS(1)));
    skf_seed(5);
    skf_module *second = skf_nn_pretrained(folder), *low = skf_nn_pretrained(folder, .dtype = SKF_BF16);
    ASSERT_VALUES(skf_rand(SKF_DIMS(1)), draw);
    ck_assert(!skf_module_is_training(second));
    ASSERT_CLOSE(skf_forward(second, x), skf_forward(first, x), 0);
    skf_module_to(first, .dtype = SKF_BF16);
    const skf_tensor input = index == TINY_VIT ? skf_to(x, .dtype = SKF_BF16) : x, y = skf_forward(low, input);
    ck_assert_int_eq(skf_dtype_of(y), SKF_BF16);
    ASSERT_CLOSE(y, skf_forward(first, input), 0);
    skf_module_free(first);
    skf_module_free(second);
    skf_module_free(low);
}

TEST_LOOP(compressing_while_loading_equals_compressing_afterwards, 3 * TINY_MODELS)
{
    const tiny_model which = index / 3;
    const skf_weight_format format =
        (skf_weight_format[]){SKF_WEIGHTS_BF16, SKF_WEIGHTS_INT8, SKF_WEIGHTS_NF4}[index % 3];
    const char *folder = tiny_model_folder(which);
    skf_module *early = skf_nn_pretrained(folder, .weights = format), *late = skf_nn_pretrained(folder);
    const char *const skipped[] = {
        NULL, NULL, "*.wpe", "*.position_embeddings, *.token_type_embeddings, *.pooler, classifier", "classifier"};
    skf_module_compress(late, format, .skip = skipped[which]);
    const skf_tensor x = tiny_input(which);
    ASSERT_CLOSE(skf_forward(early, x), skf_forward(late, x), 0);
    if (format != SKF_WEIGHTS_BF16) {
        skf_save_pretrained(temp_path("out"), early);
        ASSERT_ERROR(SKF_EUNSUPPORTED, "transformers cannot read");
    }
    skf_module_free(early);
    skf_module_free(late);
}

TEST_LOOP(loading_never_holds_a_whole_tensor_in_the_dtype_of_its_file, 2)
{
    FILE *file = fopen(temp_path("config.json"), "we");
    fputs("{\"model_type\": \"gpt2\", \"n_embd\": 64, \"n_head\": 1, \"n_layer\": 1, \"vocab_size\": 50000}", file);
    fclose(file);
    skf_module *m = skf_nn_pretrained(temp_path(""), .untrained = true);
    skf_save_pretrained(temp_path(""), m);
    skf_module_free(m);
    skf_reset_peak_bytes();
    m = skf_nn_pretrained(temp_path(""), .dtype = index ? SKF_F32 : SKF_BF16, .weights = index ? SKF_WEIGHTS_NF4 : 0);
    ASSERT_OK();
    ck_assert_int_le(skf_counter(SKF_PEAK_BYTES), skf_counter(SKF_LIVE_BYTES) + (2 << 20)); /* of 12.8 MB in the file */
    skf_module_free(m);
}

TEST(a_setting_that_is_not_implemented_is_named)
{
    const struct {
        tiny_model which;
        skf_status status;
        const char *more, *message;
    } cases[] = {
        {TINY_LLAMA, SKF_EUNSUPPORTED, ", \"rope_scaling\": {\"rope_type\": \"yarn\", \"factor\": 4}", "yarn"},
        {TINY_LLAMA, SKF_EUNSUPPORTED, ", \"partial_rotary_factor\": 0.5", "\"partial_rotary_factor\" is 0.5"},
        {TINY_LLAMA, SKF_EUNSUPPORTED, ", \"quantization_config\": {\"bits\": 4}", "quantization_config"},
        {TINY_LLAMA, SKF_EUNSUPPORTED, ", \"hidden_act\": \"mish\"", "\"hidden_act\" is \"mish\""},
        {TINY_LLAMA, SKF_EFORMAT, ", \"rms_norm_eps\": \"small\"", "\"rms_norm_eps\" is \"small\""},
        {TINY_LLAMA, SKF_EFORMAT, ", \"rope_parameters\": {\"rope_type\": \"llama3\"}", "\"factor\" is missing"},
        {TINY_LLAMA, SKF_EFORMAT, ", \"pad_token_id\": 23", "pad_token_id"},
        {TINY_MISTRAL, SKF_EUNSUPPORTED, ", \"layer_types\": [\"linear_attention\", \"full_attention\"]",
         "layer_types"},
        {TINY_GPT2, SKF_EUNSUPPORTED, ", \"add_cross_attention\": true", "add_cross_attention"},
        {TINY_BERT, SKF_EUNSUPPORTED, ", \"position_embedding_type\": \"relative_key\"", "position_embedding_type"},
        {TINY_BERT, SKF_EUNSUPPORTED, ", \"architectures\": [\"BertForTokenClassification\"]",
         "ForTokenClassification"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_tiny_config(temp_path("model"), cases[i].which, cases[i].more);
        ck_assert_ptr_null(skf_nn_pretrained(temp_path("model"), .untrained = true));
        ASSERT_ERROR(cases[i].status, cases[i].message);
    }
}

TEST(weights_that_do_not_fit_their_config_are_named)
{
    const char *folder = tiny_model_folder(TINY_LLAMA);
    write_tiny_config(folder, TINY_LLAMA, ", \"mlp_bias\": true");
    skf_nn_pretrained(folder);
    ASSERT_ERROR(SKF_EFORMAT, "has no \"model.layers.0.mlp.down_proj.bias\" [32]");
    write_tiny_config(folder, TINY_MISTRAL, "");
    skf_nn_pretrained(folder);
    ASSERT_ERROR(SKF_ESHAPE, "k_proj.weight\" [32, 32], but its config.json gives [8, 32]");
    folder = tiny_model_folder(TINY_MISTRAL);
    write_tiny_config(folder, TINY_MISTRAL, ", \"tie_word_embeddings\": true");
    skf_nn_pretrained(folder);
    ASSERT_ERROR(SKF_EFORMAT, "differ");
    folder = tiny_model_folder(TINY_VIT);
    write_tiny_config(folder, TINY_VIT, ", \"qkv_bias\": false");
    skf_nn_pretrained(folder);
    ASSERT_ERROR(SKF_EFORMAT, "has no place");
}

TEST(a_weight_that_f16_cannot_hold_is_an_error)
{
    const char *folder = tiny_model_folder(TINY_LLAMA);
    skf_module *m = skf_nn_pretrained(folder);
    skf_init_constant_(skf_module_tensor(m, "model.norm.weight"), 1e5);
    skf_save_pretrained(folder, m);
    skf_nn_pretrained(folder, .dtype = SKF_F16);
    ASSERT_ERROR(SKF_EDTYPE, "\"model.norm.weight\"");
    skf_module_free(m);
}

TEST(another_number_of_classes_gives_a_new_head_that_is_saved)
{
    const char *folder = tiny_model_folder(TINY_BERT);
    skf_module *old = skf_nn_pretrained(folder), *m = skf_nn_pretrained(folder, .classes = 5);
    const skf_tensor ids = tiny_input(TINY_BERT);
    skf_tensor before[2], after[2];
    skf_forward_many(old, &ids, 1, before, 2);
    skf_forward_many(m, &ids, 1, after, 2);
    ASSERT_SHAPE(after[0], 2, 5);
    ASSERT_CLOSE(after[1], before[1], 0);
    skf_module_replace(m, "classifier", skf_nn_linear(32, 3));
    skf_save_pretrained(folder, m);
    skf_module *again = skf_nn_pretrained(folder);
    ASSERT_CLOSE(skf_forward(again, ids), skf_forward(m, ids), 0);
    skf_module_replace(m, "classifier", skf_nn_sequential(skf_module_take(m, "classifier")));
    skf_save_pretrained(folder, m);
    ASSERT_ERROR(SKF_EUNSUPPORTED, "cannot describe \"classifier.0.weight\"");
    skf_module_free(old);
    skf_module_free(m);
    skf_module_free(again);
}

TEST_LOOP(a_model_with_a_mask_exports, TINY_VIT)
{
    skf_module *m = skf_nn_pretrained(tiny_model_folder(index));
    const skf_tensor examples[] = {tiny_input(index), skf_ones(SKF_DIMS(2, 7), .dtype = SKF_BOOL)};
    skf_onnx_export_many(temp_path("m.onnx"), m, NULL, examples, 2, 1);
    skf_module *imported = skf_onnx_import(temp_path("m.onnx"));
    const skf_tensor inputs[] = {tiny_input(index), skf_gt(skf_rand(SKF_DIMS(2, 7)), skf_scalar(0.3))};
    skf_tensor expected, got;
    skf_forward_many(m, inputs, 2, &expected, 1);
    skf_forward_many(imported, inputs, 2, &got, 1);
    ASSERT_CLOSE(got, expected, 1e-4);
    skf_module_free(m);
    skf_module_free(imported);
}
