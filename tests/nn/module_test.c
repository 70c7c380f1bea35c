/* Trees of modules: ownership, names, ties, modes and moves. */
#include "nn/module.h"
#include "tests/nn/state.h"
#include "tests/scarce.h"

#include <pthread.h>
#include <stdlib.h>

static skf_tensor scale_forward(skf_module *self, skf_tensor x)
{
    return skf_mul(x, *(skf_tensor *)skf_module_state(self));
}

static skf_module *scale(float factor)
{
    skf_module *m = skf_module_new(scale_forward, sizeof(skf_tensor));
    *(skf_tensor *)skf_module_state(m) = skf_module_add_parameter(m, "factor", skf_full(SKF_DIMS(1), factor));
    return m;
}

static skf_tensor number(float value)
{
    return skf_full(SKF_DIMS(1), value);
}

TEST(a_parameter_is_a_trainable_copy)
{
    skf_module *m = skf_module_new(NULL, 0);
    const skf_tensor initial = number(2), parameter = skf_module_add_parameter(m, "p", initial);
    skf_fill_(initial, 7);
    ASSERT_VALUES(parameter, 2);
    ck_assert(skf_requires_grad(parameter));
    ck_assert(!skf_requires_grad(skf_module_add_buffer(m, "b", parameter)));
    skf_drop(parameter);
    ASSERT_ERROR(SKF_EINVAL, "borrowed");
    skf_module_add_parameter(m, "n", skf_zeros(SKF_DIMS(1), .dtype = SKF_I64));
    ASSERT_ERROR(SKF_EDTYPE, "add it as a buffer");
    skf_module_free(m);
    skf_item(parameter);
    ASSERT_ERROR(SKF_ESTALE, "item");
}

TEST(state_lists_parameters_then_buffers_then_children)
{
    skf_module *m = skf_module_new(NULL, 0);
    skf_module_add(m, "inner", skf_nn_sequential(skf_nn_relu(), scale(1)));
    skf_module_add_buffer(m, "mask", skf_ones(SKF_DIMS(2, 2)));
    const skf_tensor gain = skf_module_add_parameter(m, "gain", skf_ones(SKF_DIMS(3)));
    skf_tensor first[2] = {{0}};
    ck_assert_int_eq(skf_module_parameters(m, first, 1), 2);
    ck_assert(first[0].id == gain.id && skf_is_none(first[1]));
    ck_assert_int_eq(skf_module_numel(m), 4);
    ck_assert_ptr_eq(skf_module_child_at(skf_module_child_at(m, 0), -1), skf_module_child(m, "inner.1"));
    ck_assert_str_eq(skf_module_name(skf_module_child(m, "inner.1")), "1");
    ck_assert_int_eq(skf_module_child_count(skf_module_child(m, "inner")), 2);
    ASSERT_STATE_AND_FREE(m, "gain[3] mask[2,2] inner.1.factor[1]");
}

TEST(bad_names_are_refused_and_the_child_is_freed)
{
    skf_module *m = scale(1);
    skf_module_add(m, "a", scale(2));
    const char *const names[] = {"a", "factor", "", "b.c", NULL};
    const char *const messages[] = {"already has \"a\"", "already has \"factor\"", "empty", "dot", "NULL"};
    for (int i = 0; i < 5; i++) {
        ck_assert_ptr_null(skf_module_add(m, names[i], scale(3)));
        ASSERT_ERROR(SKF_EINVAL, messages[i]);
        skf_module_add_buffer(m, names[i], number(0));
        ASSERT_ERROR(SKF_EINVAL, messages[i]);
    }
    ck_assert_ptr_null(skf_module_child(m, "a.b"));
    ASSERT_ERROR(SKF_EINVAL, "no child \"a.b\"");
    skf_module_tensor(m, "b.factor");
    ASSERT_ERROR(SKF_EINVAL, "\"b.factor\"");
    skf_module_child_at(m, 1);
    ASSERT_ERROR(SKF_EINVAL, "outside 1");
    ASSERT_STATE_AND_FREE(m, "factor[1] a.factor[1]");
}

TEST(a_module_has_one_parent_and_no_cycle)
{
    skf_module *m = scale(1), *child = skf_module_add(m, "a", scale(2));
    skf_module_add(m, "b", child);
    ASSERT_ERROR(SKF_EINVAL, "already has a parent");
    skf_module_add(child, "loop", m);
    ASSERT_ERROR(SKF_EINVAL, "contains its parent");
    skf_module_replace(m, "a", m);
    ASSERT_ERROR(SKF_EINVAL, "contains its parent");
    skf_module_free(child);
    ASSERT_ERROR(SKF_EINVAL, "freed with it");
    ck_assert_ptr_null(skf_nn_sequential(scale(3), child, scale(4)));
    ASSERT_ERROR(SKF_EINVAL, "already has a parent");
    ASSERT_STATE_AND_FREE(m, "factor[1] a.factor[1]");
}

TEST(a_failed_sequential_frees_each_layer_once)
{
    skf_module *early = scale(1), *late = scale(2);
    ck_assert_ptr_null(skf_nn_sequential(early, NULL, late, early, late));
    ASSERT_ERROR(SKF_EINVAL, "layer 1 is NULL");
    skf_module *twice = scale(1);
    ck_assert_ptr_null(skf_nn_sequential(twice, twice));
    ASSERT_ERROR(SKF_EINVAL, "already has a parent");
}

TEST(null_modules_pass_through_every_call)
{
    ck_assert_ptr_null(skf_module_add(NULL, "a", scale(1)));
    ck_assert_ptr_null(skf_module_replace(NULL, "a", scale(1)));
    ck_assert(isnan(skf_item(skf_forward(NULL, number(1)))));
    ck_assert(!skf_module_state(NULL) && !skf_module_kind(NULL) && !skf_module_name(NULL));
    ck_assert(skf_module_numel(NULL) == INT64_MIN && skf_module_child_count(NULL) == INT64_MIN);
    ck_assert(!skf_module_is_training(NULL) && skf_module_freeze(NULL, true) && skf_module_to(NULL));
    ck_assert(skf_module_summary(NULL) && skf_module_on_free(NULL, NULL) && skf_module_keep_f32(NULL));
    skf_module_tie(NULL, "a", "b");
    skf_module_train(NULL, false);
    skf_module_free(NULL);
    ASSERT_ERROR(SKF_EINVAL, "module_add: the module is NULL");
    run_once(skf_module_new(NULL, 0), number(1));
    ASSERT_ERROR(SKF_EINVAL, "no forward function");
}

TEST(replace_keeps_the_place_of_a_nested_child)
{
    skf_module *m = skf_nn_sequential(skf_nn_sequential(scale(2), skf_nn_relu()), scale(-1));
    skf_module_replace(m, "0.0", scale(-3));
    skf_module_replace(m, "9", scale(5));
    ASSERT_ERROR(SKF_EINVAL, "no child \"9\"");
    skf_module_add(m, "last", scale(10));
    ASSERT_VALUES(run_once(m, skf_from(SKF_FLOATS(1, -1), SKF_DIMS(2))), 0, -30);
}

TEST(trees_stop_at_the_depth_limit)
{
    skf_module *m = scale(2);
    for (int depth = 1; depth < SKF_MAX_MODULE_DEPTH; depth++)
        m = skf_nn_sequential(m);
    ASSERT_VALUES(skf_forward(m, number(3)), 6);
    ck_assert_ptr_null(skf_nn_sequential(m));
    ASSERT_ERROR(SKF_ELIMIT, "257 levels");
}

static double factor_when_freed;

static void note_factor(void *state)
{
    factor_when_freed = skf_item(*(skf_tensor *)state);
}

TEST(the_destructor_runs_while_tensors_are_alive)
{
    skf_module *m = scale(4);
    skf_module_on_free(m, note_factor);
    skf_module_free(skf_nn_sequential(m));
    ck_assert_double_eq(factor_when_freed, 4);
}

static skf_tensor leaves_a_mess(skf_module *self, skf_tensor x)
{
    (void)self;
    skf_scope_begin();
    skf_set_grad(false);
    return x;
}

TEST(a_forward_has_a_scope_of_its_own)
{
    const skf_tensor x = skf_ones(SKF_DIMS(1), .requires_grad = true);
    const skf_tensor y = run_once(skf_module_new(leaves_a_mess, 0), x);
    ck_assert(y.id != x.id);
    ck_assert(skf_requires_grad(skf_mul(y, y)));
}

static skf_tensor count_live(skf_module *self, skf_tensor x)
{
    *(int64_t *)skf_module_state(self) = skf_counter(SKF_LIVE_TENSORS);
    return x;
}

TEST(sequential_lets_go_of_intermediates)
{
    skf_module *probe = skf_module_new(count_live, sizeof(int64_t));
    skf_module *m = skf_nn_sequential(skf_nn_tanh(), skf_nn_tanh(), skf_nn_tanh(), skf_nn_tanh(), probe);
    const skf_tensor x = number(1);
    const int64_t before = skf_counter(SKF_LIVE_TENSORS);
    skf_forward(m, x);
    ck_assert_int_eq(*(int64_t *)skf_module_state(probe), before + 1);
    ASSERT_VALUES(x, 1);
    skf_module_free(m);
}

TEST(tied_names_share_values_and_gradients)
{
    skf_module *m = skf_nn_sequential(scale(3), scale(5));
    const skf_tensor old_handle = skf_module_tensor(m, "1.factor");
    skf_module_tie(m, "1.factor", "0.factor");
    skf_module_tie(m, "alias", "1.factor");
    const skf_tensor y = skf_forward(m, number(1));
    skf_backward(y);
    ASSERT_VALUES(y, 9);
    ASSERT_VALUES(skf_grad(old_handle), 6);
    ck_assert_int_eq(skf_module_numel(m), 1);

    skf_module_to(m, .dtype = SKF_F64);
    skf_init_constant_(skf_module_tensor(m, "alias"), 4);
    ASSERT_VALUES(skf_forward(m, number(1)), 16);
    ASSERT_STATE_AND_FREE(m, "alias[1] 0.factor[1]= 1.factor[1]=");
}

TEST(ties_must_fit)
{
    skf_module *m = skf_nn_sequential(skf_nn_linear(2, 3), skf_nn_batch_norm(3));
    skf_module_tie(m, "0.bias", "0.weight");
    ASSERT_ERROR(SKF_ESHAPE, "\"0.bias\" is [3], but \"0.weight\" is [3, 2]");
    skf_module_tie(m, "0.bias", "1.running_mean");
    ASSERT_ERROR(SKF_EINVAL, "two parameters");
    skf_module_tie(m, "2.bias", "0.bias");
    ASSERT_ERROR(SKF_EINVAL, "no child to hold");
    skf_module_free(m);
}

TEST(frozen_parameters_get_no_gradient)
{
    skf_module *m = skf_nn_sequential(scale(3), scale(5));
    skf_module_freeze(skf_module_child(m, "0"), true);
    skf_backward(skf_forward(m, number(1)));
    ck_assert(skf_is_none(skf_grad(skf_module_tensor(m, "0.factor"))));
    ASSERT_VALUES(skf_grad(skf_module_tensor(m, "1.factor")), 3);
    skf_module_to(m, .dtype = SKF_F64);
    ck_assert(!skf_requires_grad(skf_module_tensor(m, "0.factor")));
    skf_module_freeze(m, false);
    skf_backward(skf_forward(m, number(1)));
    ASSERT_VALUES(skf_grad(skf_module_tensor(m, "0.factor")), 5);
    skf_module_free(m);
}

static skf_module *conv_and_norm(void)
{
    return skf_nn_sequential(skf_nn_conv2d(2, 3, .kernel = 3), skf_nn_batch_norm(3));
}

TEST(a_move_keeps_handles_values_and_layout)
{
    skf_module *m = conv_and_norm();
    const skf_tensor weight = skf_module_tensor(m, "0.weight"), before = skf_clone(weight);
    skf_module_to(m, .dtype = SKF_F64);
    ck_assert_int_eq(skf_dtype_of(weight), SKF_F64);
    ck_assert_int_eq(skf_strides(weight).dim[1], 1);
    ASSERT_CLOSE(weight, before, 0);
    ck_assert_int_eq(skf_dtype_of(skf_module_tensor(m, "1.running_var")), SKF_F64);
    ck_assert_int_eq(skf_dtype_of(skf_module_tensor(m, "1.num_batches_tracked")), SKF_I64);
    skf_backward(skf_sum(skf_forward(m, skf_randn(SKF_DIMS(2, 2, 4, 4), .dtype = SKF_F64))));
    ck_assert_int_eq(skf_dtype_of(skf_grad(weight)), SKF_F64);

    skf_module_to(m, .dtype = SKF_I32);
    ASSERT_ERROR(SKF_EDTYPE, "not i32");
    ck_assert_int_ne(skf_module_to(m, .dtype = SKF_F32, .device = "abacus"), SKF_OK);
    ck_assert_int_ne(skf_module_to(m, .dtype = SKF_F32), SKF_OK); /* the error is still pending */
    skf_error_clear();
    ck_assert_int_eq(skf_dtype_of(weight), SKF_F64);
    skf_module_free(m);
}

TEST(a_module_moves_to_a_gpu_and_back)
{
    REQUIRE_CUDA();
    skf_module *m = conv_and_norm();
    const skf_tensor x = skf_randn(SKF_DIMS(2, 2, 5, 5)), expected = skf_forward(m, x);
    skf_module_to(m, .device = "cuda");
    ASSERT_CLOSE(skf_forward(m, skf_to(x, .device = "cuda")), expected, 1e-2);
    skf_module_to(m, .device = "cpu");
    ASSERT_VALUES(skf_module_tensor(m, "1.num_batches_tracked"), 2);
    ASSERT_CLOSE(run_once(m, x), expected, 1e-6);
}

TEST(o2_leaves_norms_in_f32)
{
    skf_module *m = conv_and_norm();
    skf_module_keep_f32(skf_module_add(m, "gain", scale(2)));
    const skf_tensor x = skf_randn(SKF_DIMS(4, 2, 5, 5)), expected = skf_forward(m, x);
    skf_module_to_o2(m, SKF_F64);
    ASSERT_ERROR(SKF_EDTYPE, "bf16 or f16");
    skf_module_to_o2(m, SKF_F16);
    ck_assert_int_eq(skf_dtype_of(skf_module_tensor(m, "0.bias")), SKF_F16);
    const char *const wide[] = {"1.weight", "1.running_mean", "gain.factor"};
    for (int i = 0; i < 3; i++)
        ck_assert_int_eq(skf_dtype_of(skf_module_tensor(m, wide[i])), SKF_F32);
    skf_autocast(.level = SKF_AMP_O2, .dtype = SKF_F16);
    ASSERT_CLOSE(run_once(m, x), expected, 1e-2);
}

typedef struct {
    skf_module *model;
    skf_tensor x, y;
} inference;

static void *infer(void *argument)
{
    inference *job = argument;
    for (int i = 0; i < 50; i++) {
        SKF_SCOPED;
        skf_set_grad(false);
        skf_assign(&job->y, skf_forward(job->model, job->x));
    }
    return NULL;
}

TEST(threads_share_a_model_for_inference)
{
    skf_module *m = conv_and_norm();
    skf_module_train(m, false);
    ck_assert(!skf_module_is_training(skf_module_child(m, "1")));
    inference jobs[4];
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        jobs[i] = (inference){m, .x = skf_keep(skf_randn(SKF_DIMS(2, 2, 6, 6)))};
        pthread_create(&threads[i], NULL, infer, &jobs[i]);
    }
    for (int i = 0; i < 4; i++) {
        pthread_join(threads[i], NULL);
        ASSERT_CLOSE(jobs[i].y, skf_forward(m, jobs[i].x), 1e-6);
        skf_drop(jobs[i].x);
        skf_drop(jobs[i].y);
    }
    skf_module_free(m);
}

static skf_module *one_of_each(void)
{
    return skf_nn_sequential(conv_and_norm(), skf_nn_embedding(4, 2, .padding_index = 1), skf_nn_lstm(2, 2),
                             skf_nn_multihead_attention(4, 2), skf_nn_prelu(2), skf_nn_max_pool2d(.kernel = 2),
                             skf_nn_gpt2(.vocabulary = 4, .context = 2, .width = 2, .layers = 1, .heads = 1));
}

TEST(a_constructor_without_memory_gives_null_and_leaks_nothing)
{
    skf_module *m = NULL;
    int attempt = 0;
    for (; !m; attempt++) {
        fail_allocation_after(attempt);
        m = one_of_each();
        const bool failed = allocation_failed();
        if (!m)
            ASSERT_ERROR(SKF_ENOMEM, "");
        else if (failed) { /* the allocator found another way */
            skf_module_free(m);
            m = NULL;
        }
        ASSERT_OK();
    }
    ck_assert_int_gt(attempt, 100);
    skf_module_free(m);
}

TEST(a_move_without_memory_changes_nothing)
{
    skf_module *m = skf_nn_sequential(skf_nn_linear(8, 2048), skf_nn_linear(2048, 4096));
    const skf_tensor first = skf_module_tensor(m, "0.weight"), last = skf_module_tensor(m, "1.bias");
    int attempt = 0;
    for (; fail_allocation_after(attempt), skf_module_to(m, .dtype = SKF_F64) != SKF_OK; attempt++) {
        ASSERT_ERROR(SKF_ENOMEM, "");
        ck_assert(skf_dtype_of(first) == SKF_F32 && skf_dtype_of(last) == SKF_F32);
    }
    countdown_stop();
    ck_assert(attempt > 0 && skf_dtype_of(first) == SKF_F64 && skf_dtype_of(last) == SKF_F64);
    skf_module_free(m);
}

TEST(an_error_in_a_forward_names_the_module)
{
    skf_module *m = skf_module_new(NULL, 0);
    skf_module *body = skf_module_add(m, "body", skf_nn_sequential(skf_nn_relu(), skf_nn_linear(3, 2)));
    skf_forward(body, skf_ones(SKF_DIMS(4)));
    ck_assert_str_eq(skf_error_message(),
                     "forward of body.1: linear: input [4] has 4 features, but weight [2, 3] needs 3");
    skf_error_clear();
    skf_neg(SKF_NONE);
    ck_assert_str_eq(skf_error_message(), "neg: a tensor argument is SKF_NONE");
    skf_error_clear();
    skf_module_free(m);
}

TEST(a_second_name_for_a_batch_counter_is_a_counter_too)
{
    skf_module *m = skf_nn_sequential(skf_nn_batch_norm(2));
    skf_module_tie(m, "batches", "0.num_batches_tracked");
    ck_assert(skf__find_member(m, "batches")->is_counter);
    skf_module_free(m);
}
