/* Running modules: several inputs and outputs, hooks, and children that are taken out and wrapped. */
#include "tests/test.h"

#include <pthread.h>

static skf_tensor number(float value)
{
    return skf_full(SKF_DIMS(1), value);
}

/* (a, b) to (w a + b, a b), where b may be left out. */
static void pair_forward(skf_module *self, const skf_tensor *inputs, skf_tensor *outputs)
{
    const skf_tensor b = skf_is_none(inputs[1]) ? skf_scalar(1) : inputs[1];
    outputs[0] = skf_add(skf_mul(inputs[0], skf_module_tensor(self, "w")), b);
    outputs[1] = skf_mul(inputs[0], b);
}

static skf_module *pair(float w)
{
    skf_module *m = skf_module_new_many(pair_forward, 2, 2, 0);
    skf_module_add_parameter(m, "w", number(w));
    return m;
}

TEST(inputs_and_outputs_may_be_left_out_but_not_added)
{
    skf_module *m = pair(2);
    skf_tensor both[3] = {number(3), number(5), number(7)};
    skf_forward_many(m, both, 2, both, 2);
    ASSERT_VALUES(both[0], 11);
    ASSERT_VALUES(both[1], 15);
    ASSERT_VALUES(skf_forward(m, number(3)), 7);
    skf_forward_many(m, both, 3, both, 1);
    ASSERT_ERROR(SKF_EINVAL, "has 2 inputs and 2 outputs, not 3 and 1");
    skf_module_free(m);
}

TEST(an_output_that_is_not_set_is_an_error)
{
    skf_module *m = skf_module_new_many(pair_forward, 2, 3, 0);
    skf_module_add_parameter(m, "w", number(1));
    skf_forward(m, number(1));
    ASSERT_ERROR(SKF_EINVAL, "output 2 has not been set");
    skf_module_free(m);
}

TEST(two_passes_of_different_lengths_share_a_recomputed_block)
{
    skf_module *m = skf_nn_multihead_attention(8, 2);
    const skf_tensor weight = skf_module_tensor(m, "in_proj_weight");
    skf_tensor grads[2];
    for (int recomputes = 0; recomputes < 2; recomputes++) {
        skf_module_set_recompute(m, recomputes);
        skf_seed(1);
        skf_tensor loss = number(0);
        for (int64_t length = 3; length <= 5; length += 2) {
            const skf_tensor x = skf_randn(SKF_DIMS(length, 8));
            skf_tensor y = skf_randn(SKF_DIMS(length, length));
            skf_forward_many(m, (skf_tensor[]){x, SKF_NONE, SKF_NONE, y}, 4, &y, 1);
            loss = skf_add(loss, skf_sum(skf_square(y)));
        }
        grads[recomputes] = skf_gradient(loss, weight);
    }
    ASSERT_CLOSE(grads[1], grads[0], 1e-6);
    skf_module_free(m);
}

static void *run_on_own_inputs(void *m)
{
    static int threads;
    const float b = (float)__atomic_add_fetch(&threads, 1, __ATOMIC_RELAXED);
    bool right = true;
    for (int i = 0; i < 500; i++) {
        SKF_SCOPED;
        skf_set_grad(false);
        skf_tensor y[2];
        skf_forward_many(m, (skf_tensor[]){number(3), number(b)}, 2, y, 2);
        right = right && skf_item(y[0]) == 6 + b && skf_item(y[1]) == 3 * b;
    }
    return right ? m : NULL;
}

TEST(threads_pass_their_own_inputs_to_one_module)
{
    skf_module *m = pair(2);
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, run_on_own_inputs, m);
    for (int i = 0; i < 3; i++) {
        void *result;
        pthread_join(threads[i], &result);
        ck_assert_ptr_eq(result, m);
    }
    skf_module_free(m);
}

TEST(several_inputs_and_outputs_survive_export_and_import)
{
    skf_module *m = pair(2);
    skf_tensor both[] = {number(3), number(5)};
    skf_onnx_export_many(temp_path("pair.onnx"), m, NULL, ((skf_tensor[]){number(1), number(1)}), 2, 2);
    skf_module *imported = skf_onnx_import(temp_path("pair.onnx"));
    skf_forward_many(imported, both, 2, both, 2);
    ASSERT_VALUES(both[0], 11);
    ASSERT_VALUES(both[1], 15);
    skf_module_free(imported);
    skf_module_free(m);
}

static void double_input(const skf_module_call *call, void *calls)
{
    ++*(int *)calls;
    call->inputs[0] = skf_mul(call->inputs[0], skf_scalar(2));
}

static void square_output(const skf_module_call *call, void *calls)
{
    ++*(int *)calls;
    call->outputs[0] = skf_square(call->outputs[0]);
}

TEST_LOOP(hooks_replace_inputs_and_outputs, 3)
{
    skf_module *m = pair(2), *net = skf_nn_sequential(m);
    int calls = 0;
    skf_module_add_hook(m, square_output, &calls);
    skf_module_add_hook(m, double_input, &calls, .before = true);
    skf_module_set_recompute(index == 1 ? m : net, index > 0);
    const skf_tensor y = skf_forward(net, number(3));
    ASSERT_VALUES(y, 13 * 13);
    ASSERT_VALUES(skf_gradient(y, skf_module_tensor(m, "w")), 2 * 13 * 6);
    ck_assert_int_eq(calls, index == 2 ? 4 : 2);
    skf_module_remove_hook(m, square_output, &calls);
    ASSERT_VALUES(skf_forward(net, number(3)), 13);
    skf_module_remove_hook(m, square_output, &calls);
    ASSERT_ERROR(SKF_EINVAL, "no such hook");
    skf_module_free(net);
}

static void remove_itself(const skf_module_call *call, void *user)
{
    skf_module_remove_hook(call->module, remove_itself, user);
}

TEST(a_hook_may_remove_itself)
{
    skf_module *m = skf_nn_identity();
    int calls = 0;
    skf_module_add_hook(m, remove_itself, NULL);
    skf_module_add_hook(m, square_output, &calls);
    ASSERT_VALUES(skf_forward(m, number(3)), 9);
    skf_module_free(m);
}

TEST(a_wrapped_child_keeps_its_tensors_ties_and_optimizer)
{
    skf_module *net = skf_nn_sequential(pair(2), pair(0));
    const skf_tensor w = skf_module_tie(net, "1.w", "0.w");
    skf_optimizer *optimizer = skf_sgd(net, 1);
    skf_module *taken = skf_module_take(net, "1");
    skf_forward(net, number(1));
    ASSERT_ERROR(SKF_EINVAL, "has been taken out");
    skf_module_replace(net, "1", skf_nn_sequential(taken, skf_nn_relu()));
    const skf_tensor y = skf_forward(net, number(1));
    ASSERT_VALUES(y, 2 * (2 + 1) + 1);
    skf_backward(y);
    skf_optimizer_step(optimizer);
    ASSERT_VALUES(w, 2 - 5);
    ASSERT_VALUES(skf_module_tensor(net, "1.0.w"), 2 - 5);
    skf_optimizer_free(optimizer);
    skf_module_free(net);
}
