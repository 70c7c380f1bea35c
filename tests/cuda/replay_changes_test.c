/* A recorded step refuses what a plain step would, after a change that moves none of its tensors. */
#include "tests/cuda/gpu.h"

typedef struct {
    skf_module *net;
    skf_optimizer *optimizer;
} trainer;

static void step(const skf_tensor *inputs, skf_tensor *outputs, void *user)
{
    (void)outputs;
    const trainer *t = user;
    skf_backward(skf_sum(skf_forward(skf_module_child(t->net, "0"), inputs[0])));
    skf_optimizer_step(t->optimizer);
    skf_optimizer_zero_grad(t->optimizer);
}

TEST_LOOP(a_replay_refuses_an_applied_average_and_a_changed_tree, 3)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    trainer t = {.net = skf_nn_sequential(skf_nn_linear(2, 2), skf_nn_linear(2, 2))};
    t.optimizer = skf_sgd(t.net, 0.1);
    skf_ema *ema = skf_ema_new(t.net, 0.5);
    skf_replay *replay = skf_replay_new(step, &t);
    const skf_tensor x = skf_ones(SKF_DIMS(1, 2));
    for (int repeat = 0; repeat < 5; repeat++)
        skf_replay_run(replay, &x, 1, NULL, 0);
    ck_assert_int_eq(skf_replay_count(replay), 2);
    if (index == 0)
        skf_ema_apply(ema);
    else if (index == 1)
        skf_module_replace(t.net, "1", skf_nn_identity());
    else
        skf_module_add(t.net, "2", skf_nn_linear(2, 2));
    skf_replay_run(replay, &x, 1, NULL, 0);
    ASSERT_ERROR(SKF_EINVAL, index == 0 ? "holds its average" : index == 1 ? "has been replaced" : "joined the module");
    skf_replay_free(replay);
    skf_ema_free(ema);
    skf_optimizer_free(t.optimizer);
    skf_module_free(t.net);
}
