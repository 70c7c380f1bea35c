/* Master weights, cached casts and the loss scaler. */
#include "tests/train/training.h"

#include <stdlib.h>

TEST_LOOP(masters_collect_steps_too_small_for_the_parameter, 2)
{
    skf_module *m = holder(VECTOR(1));
    skf_module_to_o2(m, index ? SKF_F16 : SKF_BF16);
    skf_optimizer *o = skf_sgd(m, 0x1p-14);
    for (int repeat = 0; repeat < 256; repeat++)
        step_with(o, m, VECTOR(-1));
    ASSERT_VALUES(weight(m), 1 + 0x1p-6);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(an_optimizer_follows_its_module_through_dtypes)
{
    skf_module *m = holder(VECTOR(1 + 0x3p-10F));
    skf_optimizer *o = skf_sgd(m, 0x1p-9, .momentum = 0.5);
    skf_module_to_o2(m, SKF_BF16);
    ASSERT_VALUES(weight(m), 1);
    step_with(o, m, VECTOR(-1)); /* only with the digits from before the conversion is this past half way */
    ASSERT_VALUES(weight(m), 1 + 0x1p-7);
    skf_module_to(m, .dtype = SKF_F64);
    step_with(o, m, VECTOR(0));
    ASSERT_VALUES(weight(m), 1 + 0x1p-7 + 0x1p-10);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(an_optimizer_follows_its_module_to_cuda_and_back)
{
    REQUIRE_CUDA();
    skf_module *m = holder(VECTOR(0));
    skf_optimizer *o = skf_sgd(m, 1, .momentum = 0.5);
    for (int i = 0; i < 3; i++) {
        skf_module_to(m, .device = i == 1 ? "cuda" : "cpu");
        step_with(o, m, VECTOR(-1));
    }
    ASSERT_VALUES(weight(m), 1 + 1.5 + 1.75);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(a_write_to_the_parameter_reaches_its_master)
{
    skf_module *m = holder(skf_ones(SKF_DIMS(2), .dtype = SKF_BF16));
    skf_optimizer *o = skf_sgd(m, 0x3p-10);
    step_with(o, m, VECTOR(-1, -1));
    skf_save(temp_path("ones"), m);
    skf_fill_(skf_narrow(skf_detach(weight(m)), 0, 0, 1), 8);
    step_with(o, m, VECTOR(-1, -1));
    ASSERT_VALUES(weight(m), 8, 1 + 0x1p-7);
    skf_load(temp_path("ones"), m);
    step_with(o, m, VECTOR(-1, -1));
    skf_load(temp_path("ones"), m); /* changes no element, but forgets what the last step added */
    step_with(o, m, VECTOR(-1, -1));
    ASSERT_VALUES(weight(m), 1, 1);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST_LOOP(a_step_refreshes_the_cached_cast_of_a_weight, 2)
{
    const skf_dtype dtype = index ? SKF_F16 : SKF_BF16;
    skf_module *m = holder(skf_ones(SKF_DIMS(3, 2)));
    skf_optimizer *o = skf_sgd(m, 1);
    const skf_tensor x = skf_ones(SKF_DIMS(1, 2), .dtype = dtype);
    skf_autocast(.dtype = dtype);
    int64_t casts[3];
    for (int step = 0; step < 3; step++) {
        SKF_SCOPED;
        const int64_t before = skf_counter(SKF_CASTS);
        const skf_tensor y = skf_linear(x, weight(m), SKF_NONE);
        casts[step] = skf_counter(SKF_CASTS) - before;
        ASSERT_CLOSE(y, skf_full_like(y, 2 - 2 * step), 0);
        skf_optimizer_zero_grad(o);
        skf_backward(skf_sum(y));
        skf_optimizer_step(o);
    }
    ck_assert(casts[0] == 1 && casts[1] == 0 && casts[2] == 0);
    skf_optimizer_free(o);
    skf_module_free(m);
}

static void scaled_backward(skf_scaler *scaler, skf_module *m, double grad)
{
    SKF_SCOPED;
    skf_backward(skf_scaler_scale(scaler, skf_mul(skf_sum(weight(m), .keepdim = true), VECTOR((float)grad))));
}

static void scaled_step(skf_scaler *scaler, skf_optimizer *o, skf_module *m, double grad)
{
    skf_optimizer_zero_grad(o);
    scaled_backward(scaler, m, grad);
    skf_scaler_step(scaler, o);
    skf_scaler_update(scaler);
    ASSERT_OK();
}

static void check_growth_and_backoff(void)
{
    skf_module *m = holder(VECTOR(0));
    skf_optimizer *o = skf_adam(m, 1);
    skf_scaler *scaler = skf_scaler_new();
    ck_assert_double_eq(skf_scaler_value(scaler), 65536);
    scaled_step(scaler, o, m, INFINITY);
    scaled_step(scaler, o, m, NAN);
    ASSERT_VALUES(weight(m), 0);
    scaled_step(scaler, o, m, 1); /* Adam's first step, as if the others had not been */
    ASSERT_NEAR(weight(m), 1e-6, -1);
    ck_assert_int_eq(skf_optimizer_steps(o), 3);
    for (int repeat = 0; repeat < 1998; repeat++)
        scaled_step(scaler, o, m, 1);
    ck_assert_double_eq(skf_scaler_value(scaler), 16384);
    scaled_step(scaler, o, m, 1);
    ck_assert_double_eq(skf_scaler_value(scaler), 32768);
    skf_scaler_free(scaler);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(the_scale_halves_on_overflow_and_doubles_after_2000_good_steps)
{
    check_growth_and_backoff();
}

TEST(the_scale_halves_and_doubles_on_cuda)
{
    REQUIRE_CUDA();
    skf_set_device("cuda");
    check_growth_and_backoff();
}

TEST_LOOP(endless_overflow_stops_at_the_floor_with_one_warning, 2)
{
    skf_module *m = holder(skf_ones(SKF_DIMS(2, 2)));
    skf_optimizer *o = index ? skf_muon(m, 1, .weight_decay = 0.1) : skf_adamw(m, 1, .weight_decay = 0.1);
    skf_scaler *scaler = skf_scaler_new();
    capture_stderr();
    for (int repeat = 0; repeat < 200; repeat++)
        scaled_step(scaler, o, m, INFINITY);
    char *text = captured_stderr();
    ck_assert(strstr(text, "infinite or NaN with the loss scale at its floor") && strchr(text, '\n')[1] == '\0');
    free(text);
    ASSERT_VALUES(weight(m), 1, 1, 1, 1);
    ck_assert_double_eq(skf_scaler_value(scaler), 1);
    scaled_step(scaler, o, m, 1);
    ck_assert(skf_item(skf_sum(weight(m))) < 4);
    skf_scaler_free(scaler);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST_LOOP(scaling_saves_gradients_that_f16_would_lose, 2)
{
    skf_module *m = holder(skf_zeros(SKF_DIMS(1), .dtype = SKF_F16));
    skf_optimizer *o = skf_sgd(m, 0x1p28);
    skf_scaler *scaler = skf_scaler_new(.disabled = index);
    scaled_step(scaler, o, m, 0x1p-28);
    ASSERT_VALUES(weight(m), index ? 0 : -1);
    if (!index) {
        skf_scaler_unscale(scaler, o);
        ASSERT_ERROR(SKF_EDTYPE, "\"w\" is f16");
    }
    skf_scaler_free(scaler);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(accumulated_gradients_are_unscaled_before_clipping_in_each_optimizer)
{
    skf_module *good = holder(VECTOR(0)), *bad = holder(VECTOR(0));
    skf_optimizer *first = skf_sgd(bad, 1), *second = skf_sgd(good, 1);
    skf_scaler *scaler = skf_scaler_new();
    skf_optimizer_set_clip(second, .norm = 10);
    scaled_backward(scaler, bad, INFINITY);
    for (int repeat = 0; repeat < 3; repeat++)
        scaled_backward(scaler, good, 2);
    skf_scaler_step(scaler, first);
    skf_scaler_step(scaler, second);
    skf_scaler_update(scaler);
    ASSERT_VALUES(weight(bad), 0);
    ASSERT_VALUES(weight(good), -6);
    ASSERT_VALUES(skf_optimizer_grad_norm(second), 6);
    ck_assert_double_eq(skf_scaler_value(scaler), 32768);
    skf_scaler_free(scaler);
    skf_optimizer_free(first);
    skf_optimizer_free(second);
    skf_module_free(good);
    skf_module_free(bad);
}

TEST(an_overflow_is_remembered_from_unscaling_to_the_step)
{
    skf_module *m = holder(VECTOR(0));
    skf_optimizer *o = skf_sgd(m, 1);
    skf_scaler *scaler = skf_scaler_new();
    for (int i = 0; i < 2; i++) {
        skf_optimizer_zero_grad(o);
        scaled_backward(scaler, m, i ? 3 : INFINITY);
        skf_scaler_unscale(scaler, o);
        ASSERT_VALUES(skf_grad(weight(m)), i ? 3 : INFINITY);
        skf_scaler_unscale(scaler, o);
        ASSERT_ERROR(SKF_EINVAL, "already");
        skf_clip_grad_(m, .value = 2);
        skf_scaler_step(scaler, o);
        skf_scaler_update(scaler);
        ASSERT_VALUES(weight(m), i ? -2 : 0);
    }
    ck_assert_double_eq(skf_scaler_value(scaler), 32768);
    skf_scaler_free(scaler);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(the_scaled_loss_is_f32_under_o2_and_bad_arguments_are_named)
{
    skf_scaler *scaler = skf_scaler_new();
    skf_autocast(.level = SKF_AMP_O2, .dtype = SKF_F16);
    ASSERT_VALUES(skf_scaler_scale(scaler, skf_full(SKF_DIMS(1), 3, .dtype = SKF_F16)), 3 * 65536);
    skf_scaler_scale(scaler, skf_ones(SKF_DIMS(1), .dtype = SKF_I64));
    ASSERT_ERROR(SKF_EDTYPE, "i64");
    ck_assert_ptr_null(skf_scaler_new(.scale = 4, .floor = 8));
    ASSERT_ERROR(SKF_EINVAL, "floor is 8");
    skf_scaler_step(NULL, NULL);
    skf_scaler_update(NULL);
    ck_assert(isnan(skf_scaler_value(NULL)));
    ASSERT_ERROR(SKF_EINVAL, "the scaler is NULL");
    skf_scaler_free(scaler);
}

/* The first and last losses of a small convnet that learns 32 random labels. */
static void fit(skf_amp_level level, skf_dtype dtype, double *losses)
{
    SKF_SCOPED;
    skf_seed(3);
    const skf_tensor x = skf_randn(SKF_DIMS(32, 2, 5, 5)), y = skf_randint(SKF_DIMS(32), 0, 4);
    skf_module *m = skf_nn_sequential(skf_nn_conv2d(2, 8, .kernel = 3), skf_nn_batch_norm(8), skf_nn_relu(),
                                      skf_nn_flatten(), skf_nn_linear(72, 4));
    skf_optimizer *o = skf_adamw(m, 2e-3);
    skf_scaler *scaler = skf_scaler_new(.scale = 1024, .disabled = dtype != SKF_F16);
    if (level == SKF_AMP_O2)
        skf_module_to_o2(m, dtype);
    skf_autocast(.level = level, .dtype = dtype);
    for (int step = 0; step < 40; step++) {
        SKF_SCOPED;
        const skf_tensor loss = skf_cross_entropy(skf_forward(m, x), y);
        skf_optimizer_zero_grad(o);
        skf_backward(skf_scaler_scale(scaler, loss));
        skf_scaler_step(scaler, o);
        skf_scaler_update(scaler);
        losses[step > 0] = skf_item(loss);
    }
    skf_scaler_free(scaler);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST_LOOP(training_in_low_precision_tracks_f32, 4)
{
    double full[2], low[2];
    fit(SKF_AMP_O0, SKF_BF16, full);
    fit(index / 2 ? SKF_AMP_O2 : SKF_AMP_O1, index % 2 ? SKF_F16 : SKF_BF16, low);
    ASSERT_OK();
    ck_assert_double_lt(full[1], full[0] / 2);
    ck_assert_double_eq_tol(low[1], full[1], 0.02 * full[1]);
}
