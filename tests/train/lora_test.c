/* Adapters: which layers get them, what they compute, merging, and their files. */
#include "tests/test.h"

#include <stdio.h>

static skf_module *base(void)
{
    skf_seed(1);
    return skf_nn_sequential(skf_nn_linear(32, 64), skf_nn_tanh(), skf_nn_linear(64, 32), skf_nn_linear(32, 5));
}

static bool randomize_trained(const skf_named_tensor *entry, void *user)
{
    (void)user;
    return !skf_requires_grad(entry->tensor) || skf_init_normal_(entry->tensor, 0, 0.1) == SKF_OK;
}

static bool list_trained(const skf_named_tensor *entry, void *text)
{
    if (skf_requires_grad(entry->tensor))
        snprintf((char *)text + strlen(text), 64, "%s ", entry->name);
    return true;
}

static void assert_trained(skf_module *m, const char *names)
{
    char text[1024] = "";
    skf_module_visit(m, list_trained, text);
    ck_assert_str_eq(text, names);
}

TEST(all_layers_but_the_head_get_adapters_that_start_as_nothing)
{
    skf_module *m = base();
    const skf_tensor x = skf_randn(SKF_DIMS(3, 32)), before = skf_forward(m, x);
    skf_lora_add(m);
    assert_trained(m, "0.lora_A.weight 0.lora_B.weight 2.lora_A.weight 2.lora_B.weight ");
    ASSERT_SHAPE(skf_module_tensor(m, "2.lora_A.weight"), 8, 64);
    ASSERT_CLOSE(skf_forward(m, x), before, 0);
    skf_module_free(m);
}

TEST(an_adapter_adds_its_scaled_product_and_drops_inputs_only_in_training)
{
    skf_module *m = base(), *layer = skf_module_child(m, "0");
    const skf_tensor x = skf_randn(SKF_DIMS(3, 32)), plain = skf_forward(layer, x);
    skf_lora_add(m, .targets = "0", .rank = 2, .alpha = 6, .dropout = 1);
    skf_module_visit(m, randomize_trained, NULL);
    ASSERT_CLOSE(skf_forward(layer, x), plain, 0);
    skf_module_train(m, false);
    const skf_tensor change =
        skf_matmul(skf_module_tensor(m, "0.lora_B.weight"), skf_module_tensor(m, "0.lora_A.weight"));
    ASSERT_CLOSE(skf_forward(layer, x), skf_add(plain, skf_mul(skf_linear(x, change, SKF_NONE), skf_scalar(3))), 1e-6);
    skf_module_free(m);
}

TEST(a_head_with_an_adapter_keeps_it_in_the_loss)
{
    skf_module *m = base(), *head = skf_module_child(m, "3");
    skf_lora_add(m, .targets = "3");
    skf_module_visit(m, randomize_trained, NULL);
    const skf_tensor x = skf_randn(SKF_DIMS(2, 3, 32)), labels = skf_randint(SKF_DIMS(2, 3), 0, 5);
    ASSERT_CLOSE(skf_nn_head_loss(head, x, labels),
                 skf_cross_entropy(skf_flatten(skf_forward(head, x), 0, 1), skf_flatten(labels, 0, 1)), 1e-6);
    skf_module_free(m);
}

TEST_LOOP(merging_keeps_the_outputs_and_removes_the_adapters, 2)
{
    skf_module *m = skf_nn_gpt2(.vocabulary = 20, .context = 4, .width = 32, .layers = 1, .heads = 2);
    const int64_t count = skf_module_numel(m);
    skf_module_compress(m, index ? SKF_WEIGHTS_BF16 : SKF_WEIGHTS_PLAIN);
    skf_lora_add(m, .alpha = 16);
    skf_module_visit(m, randomize_trained, NULL);
    const skf_tensor ids = skf_randint(SKF_DIMS(2, 4), 0, 20), before = skf_forward(m, ids);
    skf_lora_merge(m);
    ck_assert_int_eq(skf_module_numel(m), count);
    ASSERT_CLOSE(skf_forward(m, ids), before, index ? 5e-3 : 1e-5);
    skf_module_free(m);
}

TEST(a_folder_holds_the_adapters_and_the_layers_that_were_unfrozen)
{
    skf_module *m = base(), *other = base();
    skf_lora_add(m, .targets = "2", .rank = 3, .alpha = 4.5);
    skf_module_freeze(skf_module_child(m, "3"), false);
    skf_module_visit(m, randomize_trained, NULL);
    skf_lora_save(temp_path("new/adapter"), m);
    skf_lora_load(temp_path("new/adapter"), other);
    assert_trained(other, "2.lora_A.weight 2.lora_B.weight 3.weight 3.bias ");
    const skf_tensor x = skf_randn(SKF_DIMS(3, 32));
    ASSERT_CLOSE(skf_forward(other, x), skf_forward(m, x), 0);
    skf_module_free(m);
    skf_module_free(other);
}

TEST(a_folder_that_does_not_fit_leaves_the_model_as_it_was)
{
    static const struct {
        const char *settings, *message;
        skf_status status;
    } cases[] = {{"\"use_dora\": true", "sets use_dora", SKF_EUNSUPPORTED},
                 {"\"alpha_pattern\": {\"0\": 2}", "sets alpha_pattern", SKF_EUNSUPPORTED},
                 {"\"bias\": \"all\"", "sets bias to \"all\"", SKF_EUNSUPPORTED},
                 {"\"init_lora_weights\": \"pissa\"", "\"pissa\"", SKF_EUNSUPPORTED},
                 {"\"r\": \"8\"", "no number for r", SKF_EFORMAT},
                 {"\"r\": 4", "[8, 32], but the model needs [4, 32]", SKF_ESHAPE}};
    skf_module *m = base(), *other = base();
    skf_lora_add(m);
    skf_lora_save(temp_path("adapter"), m);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        FILE *file = fopen(temp_path("adapter/adapter_config.json"), "w");
        fprintf(file, "{\"peft_type\": \"LORA\", %s}", cases[i].settings);
        fclose(file);
        skf_lora_load(temp_path("adapter"), other);
        ASSERT_ERROR(cases[i].status, cases[i].message);
        assert_trained(other, "0.weight 0.bias 2.weight 2.bias 3.weight 3.bias ");
    }
    skf_module_free(m);
    skf_module_free(other);
}

TEST(what_adapters_cannot_do_is_refused_by_name)
{
    skf_module *m = base();
    skf_lora_add(m, .targets = "0, 1");
    ASSERT_ERROR(SKF_EINVAL, "\"1\", which matches no linear layer");
    skf_lora_merge(m);
    ASSERT_ERROR(SKF_EINVAL, "has no adapters");
    skf_lora_add(m);
    skf_lora_add(m);
    ASSERT_ERROR(SKF_EINVAL, "\"0\" has an adapter already");
    skf_int8_prepare(m, skf_ones(SKF_DIMS(1, 32)));
    ASSERT_ERROR(SKF_EUNSUPPORTED, "\"0\" has an adapter");
    skf_module_compress(m, SKF_WEIGHTS_NF4);
    assert_trained(m, "0.lora_A.weight 0.lora_B.weight 2.lora_A.weight 2.lora_B.weight ");
    skf_lora_merge(m);
    ASSERT_ERROR(SKF_EUNSUPPORTED, "\"0\" is in nf4");
    skf_module_free(m);
}

static double train(skf_module *m, skf_optimizer *optimizer)
{
    SKF_SCOPED;
    skf_optimizer_zero_grad(optimizer);
    const skf_tensor loss = skf_mean(skf_square(skf_forward(m, skf_randn(SKF_DIMS(4, 32)))));
    skf_backward(loss);
    skf_optimizer_step(optimizer);
    return skf_item(loss);
}

TEST(a_run_resumes_exactly_from_a_checkpoint_without_its_base)
{
    double losses[2];
    for (int run = 0; run < 2; run++) {
        skf_module *m = base();
        skf_module_compress(m, SKF_WEIGHTS_NF4);
        skf_lora_add(m, .dropout = 0.1);
        skf_module_set_recompute(m, run);
        skf_optimizer *optimizer = skf_adamw(m, 0.01);
        if (run == 0) {
            train(m, optimizer);
            skf_save(temp_path("run"), m, .optimizer = optimizer, .skip_frozen = true);
        } else {
            skf_load(temp_path("run"), m, .optimizer = optimizer);
            ASSERT_ERROR(SKF_EFORMAT, "missing \"0.bias\" [64], \"0.weight_codes\"");
            skf_load(temp_path("run"), m, .optimizer = optimizer, .skip_frozen = true);
        }
        train(m, optimizer);
        losses[run] = train(m, optimizer);
        skf_optimizer_free(optimizer);
        skf_module_free(m);
    }
    ck_assert_double_eq(losses[0], losses[1]);
}

TEST(saving_selects_and_renames_tensors)
{
    skf_module *m = base(), *part = skf_nn_linear(64, 32);
    skf_save(temp_path("part"), m, .only = "2, 3", .skip = "3", .rename = "2.=");
    skf_load(temp_path("part"), part);
    ASSERT_CLOSE(skf_module_tensor(part, "weight"), skf_module_tensor(m, "2.weight"), 0);
    skf_save(temp_path("part"), m, .only = "4");
    ASSERT_ERROR(SKF_EINVAL, "only has \"4\", which matches no tensor");
    skf_save(temp_path("part"), m, .rename = "2.=0.");
    ASSERT_ERROR(SKF_EINVAL, "is used twice");
    skf_module_free(m);
    skf_module_free(part);
}
