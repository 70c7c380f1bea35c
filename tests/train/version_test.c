/* Resuming from a file of each format version, which every later release must read.
 *
 * Each holds this run after two steps: w = [1, 2], SGD at rate 1/2 with momentum 1/2, the rate halved every two steps,
 * a gradient of [1, -2] each time, a loss scale of 8 that doubles every three steps, an average that decays by 1/2, and
 * a loader over the numbers 0 to 9 in batches of two. The seed was 7, and the value "best" 0.75. In version 2 the run
 * has then set its rate to 1/4 and clipped gradients to 1, and its classes are "cat" and "dog". */
#include "tests/train/training.h"

TEST(a_version_1_checkpoint_resumes)
{
    skf_module *m = holder(VECTOR(0, 0));
    skf_optimizer *o = skf_sgd(m, 100);
    skf_scaler *scaler = skf_scaler_new(.interval = 3);
    skf_ema *ema = skf_ema_new(m, 0.5);
    skf_loader *loader = skf_loader_new(skf_dataset_tensors(skf_arange(0, 10, 1), SKF_NONE), .batch_size = 2);
    double best = 0;
    skf_load("tests/train/version_1.safetensors", m, .optimizer = o, .scaler = scaler, .ema = ema, .loader = loader,
             .values = &(skf_checkpoint_value){"best", &best}, .value_count = 1);
    ASSERT_VALUES(weight(m), -0.25, 4.5);
    ck_assert_double_eq(best, 0.75);
    const skf_tensor drawn = skf_rand(SKF_DIMS(4));
    skf_seed(7);
    ASSERT_CLOSE(drawn, skf_rand(SKF_DIMS(4)), 0);
    skf_batch batch;
    ck_assert(skf_loader_next(loader, &batch));
    ASSERT_VALUES(batch.x, 4, 5);

    skf_backward(skf_scaler_scale(scaler, skf_sum(skf_mul(weight(m), VECTOR(1, -2)))));
    skf_scaler_step(scaler, o);
    skf_scaler_update(scaler);
    skf_ema_update(ema);
    ASSERT_VALUES(weight(m), -0.25 - 0.25 * 1.75, 4.5 + 0.25 * 3.5);
    ck_assert_double_eq(skf_scaler_value(scaler), 16);
    skf_ema_apply(ema);
    ASSERT_VALUES(weight(m), (0.125 - 0.6875) / 2, (3.75 + 5.375) / 2);
    skf_loader_free(loader);
    skf_ema_free(ema);
    skf_scaler_free(scaler);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST_LOOP(a_version_2_checkpoint_resumes, 2)
{
    const char *path = "tests/train/version_2.safetensors";
    skf_module *m = holder(VECTOR(0, 0));
    skf_optimizer *o = skf_sgd(m, index ? 2 : 0.5, .momentum = 0.5);
    skf_schedule_step_decay(o, 2, 0.5);
    skf_scaler *scaler = skf_scaler_new(.scale = 8, .interval = 3);
    skf_ema *ema = skf_ema_new(m, 0.5);
    skf_loader *loader = skf_loader_new(skf_dataset_tensors(skf_arange(0, 10, 1), SKF_NONE), .batch_size = 2);
    double best = 0;
    skf_load(path, m, .classes = (const char *[]){"dog", "cat"}, .class_count = 2);
    ASSERT_ERROR(SKF_EFORMAT, "classes \"cat\", \"dog\"");
    skf_load(path, m, .optimizer = o, .scaler = scaler, .ema = ema, .loader = loader,
             .values = &(skf_checkpoint_value){"best", &best}, .value_count = 1);
    ck_assert_double_eq(best, 0.75);
    const skf_tensor drawn = skf_rand(SKF_DIMS(4));
    skf_seed(7);
    ASSERT_CLOSE(drawn, skf_rand(SKF_DIMS(4)), 0);
    skf_batch batch;
    ck_assert(skf_loader_next(loader, &batch));
    ASSERT_VALUES(batch.x, 4, 5);

    skf_backward(skf_scaler_scale(scaler, skf_sum(skf_mul(weight(m), VECTOR(1, -2)))));
    skf_scaler_step(scaler, o);
    skf_scaler_update(scaler);
    skf_ema_update(ema);
    const double rate = index ? 1 : 0.125, w[] = {-0.25 - rate * 1.75, 4.5 + rate * 2.5};
    ASSERT_VALUES(weight(m), w[0], w[1]);
    ck_assert_double_eq(skf_scaler_value(scaler), 16);
    skf_ema_apply(ema);
    ASSERT_VALUES(weight(m), (0.125 + w[0]) / 2, (3.75 + w[1]) / 2);
    skf_loader_free(loader);
    skf_ema_free(ema);
    skf_scaler_free(scaler);
    skf_optimizer_free(o);
    skf_module_free(m);
}
