/* The ready models. Parameter counts and names are those that torchvision and transformers report. */
#include "nn/module.h"
#include "tests/nn/state.h"

#define ASSERT_HAS(m, entries) ck_assert_msg(strstr(state_of(m), entries), "no %s", entries)

TEST_LOOP(resnets_have_torchvisions_sizes, 5)
{
    const int depths[] = {18, 34, 50, 101, 152};
    const int64_t sizes[] = {11689512, 21797672, 25557032, 44549160, 60192808};
    skf_module *m = skf_nn_resnet(depths[index]);
    ck_assert_int_eq(skf_module_numel(m), sizes[index]);
    ASSERT_HAS(m, index < 2 ? "layer2.0.bn2.num_batches_tracked[] layer2.0.downsample.0.weight[128,64,1,1]"
                            : "layer1.0.bn3.num_batches_tracked[] layer1.0.downsample.0.weight[256,64,1,1]");
    ck_assert_double_eq_tol(skf_item(skf_std(skf_module_tensor(m, "conv1.weight"))), sqrt(2.0 / (64 * 49)), 1e-3);
    skf_module_free(m);
}

static bool has_gradient(const skf_named_tensor *entry, void *user)
{
    (void)user;
    ck_assert_msg(entry->is_buffer || skf_item(skf_vector_norm(skf_grad(entry->tensor))) > 0, "%s", entry->name);
    return true;
}

TEST(a_resnet_takes_a_new_head_and_reaches_every_parameter)
{
    skf_module *m = skf_nn_resnet(18, .small_input = true);
    ASSERT_HAS(m, "conv1.weight[64,3,3,3] bn1.weight[64]");
    skf_module_replace(m, "fc", skf_nn_linear(512, 3));
    const skf_tensor y = skf_forward(m, skf_randn(SKF_DIMS(2, 3, 16, 16)));
    ASSERT_SHAPE(y, 2, 3);
    skf_backward(skf_sum(skf_square(y)));
    skf_module_visit(m, has_gradient, NULL);
    skf_module_free(m);
}

TEST(a_block_adds_its_input_before_the_last_relu)
{
    skf_module *m = skf_nn_resnet(18), *block = skf_module_child(m, "layer1.1");
    skf_init_constant_(skf_module_tensor(block, "bn2.weight"), 0);
    skf_init_constant_(skf_module_tensor(block, "bn2.bias"), -1);
    const skf_tensor x = skf_randn(SKF_DIMS(2, 64, 3, 3));
    ASSERT_CLOSE(skf_forward(block, x), skf_relu(skf_sub(x, skf_scalar(1))), 1e-6);
    skf_module_free(m);
}

TEST(mobilenet_has_torchvisions_size_at_two_widths)
{
    skf_module *m = skf_nn_mobilenet_v2(), *half = skf_nn_mobilenet_v2(.width = 0.5);
    ck_assert_int_eq(skf_module_numel(m), 3504872);
    ck_assert_int_eq(skf_module_numel(half), 1968680);
    ASSERT_HAS(m, "features.1.conv.0.0.weight[32,1,3,3]");
    ASSERT_HAS(m, "features.17.conv.2.weight[320,960,1,1]");
    ASSERT_HAS(m, "features.18.1.num_batches_tracked[] classifier.1.weight[1000,1280]");
    ASSERT_SHAPE(run_once(half, skf_randn(SKF_DIMS(2, 3, 32, 32))), 2, 1000);
    skf_module_free(m);
}

static skf_module *tiny_gpt(void)
{
    return skf_nn_gpt2(.vocabulary = 11, .context = 6, .width = 8, .layers = 1, .heads = 2);
}

TEST(gpt2_has_the_published_names_and_passes_over_their_masks)
{
    skf_module *outer = skf_nn_sequential(tiny_gpt());
    ck_assert(skf__module_ignores(outer, "0.h.0.attn.bias") && skf__module_ignores(outer, "0.h.0.attn.masked_bias"));
    ck_assert(!skf__module_ignores(outer, "0.h.1.attn.bias") && !skf__module_ignores(outer, "0.h.0.mlp.bias"));
    skf_module_free(outer);
    ASSERT_STATE_AND_FREE(tiny_gpt(),
                          "wte.weight[11,8] wpe.weight[6,8] h.0.ln_1.weight[8] h.0.ln_1.bias[8] "
                          "h.0.attn.c_attn.weight[8,24] h.0.attn.c_attn.bias[24] h.0.attn.c_proj.weight[8,8] "
                          "h.0.attn.c_proj.bias[8] h.0.ln_2.weight[8] h.0.ln_2.bias[8] h.0.mlp.c_fc.weight[8,32] "
                          "h.0.mlp.c_fc.bias[32] h.0.mlp.c_proj.weight[32,8] h.0.mlp.c_proj.bias[8] ln_f.weight[8] "
                          "ln_f.bias[8]");
}

TEST(gpt2_is_causal_and_trains_without_reordering)
{
    skf_module *m = tiny_gpt();
    const skf_tensor ids = skf_randint(SKF_DIMS(2, 6), 0, 11);
    ASSERT_CLOSE(skf_forward(m, skf_narrow(ids, 1, 0, 4)), skf_narrow(skf_forward(m, ids), 1, 0, 4), 1e-6);
    const int64_t relayouts = skf_counter(SKF_RELAYOUTS);
    skf_backward(skf_cross_entropy(skf_flatten(skf_forward(m, ids), 0, 1), skf_flatten(ids, 0, 1)));
    ck_assert_int_eq(skf_counter(SKF_RELAYOUTS), relayouts);
    skf_module_visit(m, has_gradient, NULL);
    run_once(m, skf_randint(SKF_DIMS(1, 7), 0, 11));
    ASSERT_ERROR(SKF_ESHAPE, "at most the context, 6");
}
