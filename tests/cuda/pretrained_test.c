/* Pretrained models on a GPU, against the CPU. */
#include "tests/cuda/gpu.h"
#include "tests/tiny_models.h"

static skf_tensor padding_up_to(int64_t length)
{
    return skf_ge(skf_expand(skf_arange(0, 7, 1), SKF_DIMS(2, 7)), skf_scalar(length));
}

TEST(a_gpu_generates_what_the_cpu_does)
{
    REQUIRE_GPU();
    const char *folder = tiny_model_folder(TINY_LLAMA);
    skf_module *host = skf_nn_pretrained(folder), *gpu = skf_nn_pretrained(folder, .device = "cuda");
    const skf_tensor ids = tiny_input(TINY_LLAMA), mask = skf_triu(padding_up_to(0), 0);
    ASSERT_CLOSE(on_cpu(skf_generate(gpu, on_gpu(ids), .mask = on_gpu(mask), .max_tokens = 3)),
                 skf_generate(host, ids, .mask = mask, .max_tokens = 3), 0);
    skf_module_free(host);
    skf_module_free(gpu);
}

static void infer(const skf_tensor *inputs, skf_tensor *outputs, void *model)
{
    skf_set_grad(false);
    skf_forward_many(model, inputs, 2, outputs, 1);
}

static void negate(const skf_module_call *call, void *user)
{
    (void)user;
    call->outputs[0] = skf_neg(call->outputs[0]);
}

TEST(a_replay_follows_a_mask_and_a_new_hook)
{
    REQUIRE_GPU();
    const char *folder = tiny_model_folder(TINY_MISTRAL);
    skf_module *host = skf_nn_pretrained(folder), *gpu = skf_nn_pretrained(folder, .device = "cuda");
    skf_replay *replay = skf_replay_new(infer, gpu, .warmup = 1);
    for (int64_t round = 0; round < 4; round++) {
        if (round == 3) {
            ck_assert_int_eq(skf_replay_count(replay), 1);
            skf_module_add_hook(host, negate, NULL);
            skf_module_add_hook(gpu, negate, NULL);
        }
        const skf_tensor inputs[] = {tiny_input(TINY_MISTRAL), padding_up_to(round)};
        skf_tensor expected, got;
        skf_forward_many(host, inputs, 2, &expected, 1);
        skf_replay_run(replay, (skf_tensor[]){on_gpu(inputs[0]), on_gpu(inputs[1])}, 2, &got, 1);
        ASSERT_CLOSE(on_cpu(got), expected, 1e-4);
    }
    skf_replay_free(replay);
    skf_module_free(host);
    skf_module_free(gpu);
}
