/* Changing a model while it trains: replacing, adding, freezing, moving, and applying its average. */
#include "tests/scarce.h"
#include "tests/train/training.h"

static skf_module *two_layers(void)
{
    return skf_nn_sequential(skf_nn_linear(2, 2), skf_nn_linear(2, 2));
}

static skf_status train(skf_module *m, skf_optimizer *o)
{
    SKF_SCOPED;
    skf_optimizer_zero_grad(o);
    skf_backward(skf_sum(skf_forward(m, skf_ones(SKF_DIMS(1, 2)))));
    return skf_optimizer_step(o);
}

static skf_tensor value_of(skf_module *m, const char *name)
{
    return skf_clone(skf_detach(skf_module_tensor(m, name)));
}

typedef enum { REPLACE, REMOVE, ADD_LAYER, ADD_PARAMETER, CHANGES } change;

/* Returns the quoted name that an error should give. */
static const char *make_change(skf_module *m, change what)
{
    if (what == REPLACE || what == REMOVE) {
        skf_module_replace(m, "1", what == REPLACE ? skf_nn_linear(2, 2) : skf_nn_identity());
        return "\"1.weight\"";
    }
    if (what == ADD_LAYER) {
        skf_module_add(m, "2", skf_nn_linear(2, 2));
        return "\"2.weight\"";
    }
    skf_module_add_parameter(skf_module_child(m, "1"), "gain", VECTOR(1));
    return "\"1.gain\"";
}

TEST_LOOP(an_optimizer_and_an_average_refuse_a_changed_tree, CHANGES)
{
    skf_module *m = two_layers();
    skf_optimizer *o = skf_adamw(m, 0.1);
    skf_scaler *scaler = skf_scaler_new();
    skf_ema *ema = skf_ema_new(m, 0.5);
    train(m, o);
    const skf_tensor before = value_of(m, "0.weight");
    const char *name = make_change(m, index);
    train(m, o);
    ASSERT_ERROR(SKF_EINVAL, name);
    skf_scaler_step(scaler, o);
    ASSERT_ERROR(SKF_EINVAL, name);
    skf_ema_update(ema);
    ASSERT_ERROR(SKF_EINVAL, name);
    skf_ema_apply(ema);
    ASSERT_ERROR(SKF_EINVAL, name);
    ASSERT_CLOSE(skf_module_tensor(m, "0.weight"), before, 0);
    skf_optimizer_free(o);
    o = skf_adamw(m, 0.1);
    ck_assert_int_eq(train(m, o), SKF_OK);
    skf_module_free(m);
    skf_optimizer_free(o);
    skf_scaler_free(scaler);
    skf_ema_free(ema);
}

TEST_LOOP(an_optimizer_of_a_part_minds_that_part_alone, 2)
{
    skf_module *m = two_layers(), *part = skf_module_child(m, "0");
    skf_tensor listed[2];
    skf_module_parameters(part, listed, 2);
    skf_optimizer *o = index ? skf_sgd(NULL, 0.1, .tensors = listed, .tensor_count = 2) : skf_sgd(part, 0.1);
    make_change(m, REPLACE);
    make_change(m, ADD_LAYER);
    ck_assert_int_eq(train(m, o), SKF_OK);
    skf_module_replace(m, "0", skf_nn_linear(2, 2));
    train(m, o);
    ASSERT_ERROR(SKF_EINVAL, index ? "\"#0\" belongs to a layer that has been replaced" : "\"weight\" belongs");
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST_LOOP(a_new_layer_may_join_a_group_or_have_an_optimizer_of_its_own, 2)
{
    skf_module *m = two_layers();
    skf_optimizer *o = skf_sgd(m, 1), *second = NULL;
    skf_module *head = skf_module_replace(m, "1", skf_nn_linear(2, 2));
    skf_tensor listed[2];
    skf_module_parameters(head, listed, 2);
    if (index)
        second = skf_sgd(head, 1);
    else
        skf_optimizer_add_group(o, .tensors = listed, .tensor_count = 2);
    skf_module_to(m, .dtype = SKF_F64);
    skf_module_to(m, .dtype = SKF_F32);
    const skf_tensor before = value_of(head, "bias");
    train(m, o);
    if (index)
        skf_optimizer_step(second);
    ASSERT_CLOSE(skf_module_tensor(head, "bias"), skf_sub(before, skf_scalar(1)), 1e-6);
    skf_optimizer_free(second);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(a_new_layer_is_accepted_while_it_is_frozen)
{
    skf_module *m = two_layers();
    skf_optimizer *o = skf_sgd(m, 0.1);
    skf_module *added = skf_module_add(m, "2", skf_nn_linear(2, 2));
    skf_module_add(m, "3", skf_nn_relu());
    skf_module_add_buffer(m, "count", VECTOR(0));
    skf_module_freeze(added, true);
    for (int allowed = 0; fail_allocations_after(allowed), skf_optimizer_step(o) != SKF_OK; allowed++) {
        allocation_failed();
        ASSERT_ERROR(SKF_ENOMEM, "");
    }
    allocation_failed();
    ck_assert_int_eq(train(m, o), SKF_OK);
    skf_module_freeze(added, false);
    train(m, o);
    ASSERT_ERROR(SKF_EINVAL, "\"2.weight\" joined the module");
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(a_tied_parameter_stays_in_training_while_it_has_a_name)
{
    skf_module *m = skf_nn_sequential(skf_nn_linear(2, 2), skf_nn_linear(2, 2, .no_bias = true));
    skf_optimizer *whole = skf_sgd(m, 0.1), *part = skf_sgd(skf_module_child(m, "1"), 0.1);
    skf_module_tie(m, "1.weight", "0.weight");
    ck_assert_int_eq(train(m, whole), SKF_OK);
    skf_optimizer_free(whole);
    train(m, part);
    ASSERT_ERROR(SKF_EINVAL, "\"weight\" joined the module");
    whole = skf_sgd(m, 0.1);
    make_change(m, REMOVE);
    ck_assert_int_eq(train(m, whole), SKF_OK);
    skf_optimizer_free(whole);
    skf_optimizer_free(part);
    skf_module_free(m);
}

static skf_optimizer *with_decay(skf_module *m, int kind)
{
    return kind == 0   ? skf_sgd(m, 0.1, .momentum = 0.9, .weight_decay = 0.1)
           : kind == 1 ? skf_adamw(m, 0.1, .weight_decay = 0.1)
           : kind == 2 ? skf_rmsprop(m, 0.1, .momentum = 0.9, .weight_decay = 0.1)
                       : skf_muon(m, 0.1, .weight_decay = 0.1);
}

TEST_LOOP(a_parameter_frozen_after_backward_stays, 4)
{
    skf_module *m = two_layers();
    skf_optimizer *o = with_decay(m, index);
    train(m, o);
    const skf_tensor before = value_of(m, "0.weight"), bias = value_of(m, "1.bias");
    skf_module_freeze(skf_module_child(m, "0"), true);
    skf_optimizer_step(o);
    ASSERT_CLOSE(skf_module_tensor(m, "0.weight"), before, 0);
    ASSERT_VALUES(skf_lt(skf_module_tensor(m, "1.bias"), bias), 1, 1);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST_LOOP(a_frozen_gradient_has_no_say_in_clipping_or_overflow, 2)
{
    skf_module *m = holder(VECTOR(0, 0));
    const skf_tensor frozen = skf_module_add_parameter(m, "frozen", VECTOR(1, 1));
    skf_optimizer *o = skf_sgd(m, 1);
    skf_scaler *scaler = skf_scaler_new(.scale = 2);
    skf_optimizer_set_clip(o, .norm = 10);
    add_grad(weight(m), VECTOR(6, 8));
    add_grad(frozen, VECTOR(INFINITY, 4));
    skf_set_requires_grad(frozen, false);
    ASSERT_VALUES(skf_clip_grad_(m, .norm = 20), 10);
    if (index)
        skf_scaler_unscale(scaler, o);
    skf_scaler_step(scaler, o);
    skf_scaler_update(scaler);
    ASSERT_VALUES(weight(m), -3, -4);
    ASSERT_VALUES(frozen, 1, 1);
    ASSERT_VALUES(skf_grad(frozen), INFINITY, index ? 2 : 4);
    ck_assert_double_eq(skf_scaler_value(scaler), 2);
    skf_scaler_free(scaler);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(nothing_trains_or_is_saved_for_training_while_an_average_is_applied)
{
    const char *path = temp_path("model");
    skf_module *m = holder(VECTOR(4));
    skf_optimizer *o = skf_sgd(m, 1);
    skf_ema *ema = skf_ema_new(m, 0.5), *other = skf_ema_new(m, 0.9);
    skf_ema_update(ema);
    step_with(o, m, VECTOR(2));
    skf_ema_update(ema);
    skf_ema_apply(ema);
    ck_assert_int_eq(skf_save(path, m), SKF_OK);
    for (int moves = 0; moves < 2; moves++) {
        skf_optimizer_step(o);
        ASSERT_ERROR(SKF_EINVAL, "\"w\" holds its average");
        skf_save(temp_path("run"), m, .optimizer = o);
        ASSERT_ERROR(SKF_EINVAL, "\"w\" holds its average");
        skf_ema_update(other);
        ASSERT_ERROR(SKF_EINVAL, "\"w\" holds its average");
        skf_ema_apply(other);
        ASSERT_ERROR(SKF_EINVAL, "\"w\" holds its average");
        skf_ema_apply(ema);
        ASSERT_ERROR(SKF_EINVAL, "skf_ema_restore");
        skf_load(path, m);
        ASSERT_ERROR(SKF_EINVAL, "skf_ema_restore");
        skf_sub_(skf_detach(weight(m)), skf_scalar(1));
        ASSERT_ERROR(SKF_EINVAL, "skf_ema_restore");
        ASSERT_VALUES(weight(m), 3);
        skf_module_to(m, .dtype = SKF_F64);
    }
    skf_ema_restore(ema);
    step_with(o, m, VECTOR(2));
    ASSERT_VALUES(weight(m), 0);
    skf_ema_apply(ema);
    skf_ema_free(ema); /* the averages become the module's own weights */
    step_with(o, m, VECTOR(2));
    ASSERT_VALUES(weight(m), 1);
    skf_ema_free(other);
    skf_optimizer_free(o);
    skf_module_free(m);
}

static void check_move(skf_dtype dtype, const char *device)
{
    skf_module *m = holder(skf_transpose(skf_zeros(SKF_DIMS(2, 2)), 0, 1));
    skf_optimizer *o = skf_sgd(m, 1);
    add_grad(weight(m), skf_reshape(VECTOR(1, 2, 3, 4), SKF_DIMS(2, 2)));
    skf_module_to(m, .dtype = dtype, .device = device);
    ck_assert_int_eq(skf_dtype_of(skf_grad(weight(m))), dtype);
    add_grad(weight(m), skf_ones(SKF_DIMS(2, 2)));
    skf_optimizer_step(o);
    ASSERT_VALUES(weight(m), -2, -3, -4, -5);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST_LOOP(gradients_move_to_another_dtype, 4)
{
    check_move((skf_dtype)(SKF_F32 + index), NULL);
}

TEST(gradients_move_to_cuda)
{
    REQUIRE_CUDA();
    check_move(SKF_F32, "cuda");
    check_move(SKF_BF16, "cuda");
}

TEST_LOOP(a_move_refuses_a_number_that_would_become_infinite, 2)
{
    skf_module *m = holder(VECTOR(index ? 1 : 1e5F, -INFINITY));
    add_grad(weight(m), VECTOR(index ? 1e5F : 1, 1));
    skf_module_to(m, .dtype = SKF_F16);
    ASSERT_ERROR(SKF_EDTYPE, index ? "the gradient of \"w\" holds a number that does not fit in f16" : ": \"w\" holds");
    ck_assert_int_eq(skf_dtype_of(weight(m)), SKF_F32);
    ASSERT_VALUES(skf_grad(weight(m)), index ? 1e5 : 1, 1);
    ck_assert_int_eq(skf_module_to_o2(m, SKF_BF16), SKF_OK);
    skf_module_free(m);
}

/* With alpha 3/4, the gradients 4 and 8 leave a mean square of 19 and a mean of 2.75. One more of 4 makes them 18.25
 * and 3.0625. */
TEST_LOOP(rmsprop_resumes_centred_or_not_whichever_the_saved_run_was, 4)
{
    const bool was_centred = index / 2, is_centred = index % 2;
    skf_module *m = holder(VECTOR(0));
    skf_optimizer *saved = skf_rmsprop(m, 1, .alpha = 0.75, .momentum = 1e-30, .centered = was_centred);
    skf_optimizer *resumed = skf_rmsprop(m, 1, .alpha = 0.75, .momentum = 1e-30, .centered = is_centred);
    step_with(saved, m, VECTOR(4));
    step_with(saved, m, VECTOR(8));
    skf_fill_(skf_detach(weight(m)), 0);
    skf_save(temp_path("run"), m, .optimizer = saved);
    skf_load(temp_path("run"), m, .optimizer = resumed);
    step_with(resumed, m, VECTOR(4));
    ASSERT_NEAR(weight(m), 1e-6, -4 / sqrt(18.25 - is_centred * 3.0625 * 3.0625));
    skf_optimizer_free(saved);
    skf_optimizer_free(resumed);
    skf_module_free(m);
}
