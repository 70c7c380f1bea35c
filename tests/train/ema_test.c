/* Moving averages of weights. */
#include "tests/train/training.h"

static void update_at(skf_ema *ema, skf_tensor t, double value)
{
    skf_fill_(skf_detach(t), value);
    skf_ema_update(ema);
}

TEST_LOOP(the_average_goes_into_the_module_and_out_again, 2)
{
    skf_module *m = holder(VECTOR(100));
    const skf_tensor buffer = skf_module_add_buffer(m, "statistic", VECTOR(4));
    skf_ema *ema = skf_ema_new(m, 0.75, .buffers = index);
    update_at(ema, weight(m), 4);
    skf_fill_(buffer, 0);
    update_at(ema, weight(m), 8);
    skf_ema_apply(ema);
    ASSERT_VALUES(weight(m), 5);
    ASSERT_VALUES(buffer, index ? 3 : 0);
    skf_ema_update(ema);
    ASSERT_ERROR(SKF_EINVAL, "skf_ema_restore");
    skf_ema_restore(ema);
    ASSERT_VALUES(weight(m), 8);
    ASSERT_VALUES(buffer, 0);
    skf_ema_restore(ema);
    ASSERT_ERROR(SKF_EINVAL, "skf_ema_apply");
    ck_assert_ptr_null(skf_ema_new(m, 1.5));
    ASSERT_ERROR(SKF_EINVAL, "decay is 1.5");
    skf_ema_free(ema);
    skf_module_free(m);
}

TEST(warm_up_forgets_early_weights_sooner)
{
    skf_module *m = holder(VECTOR(0));
    skf_ema *ema = skf_ema_new(m, 0.999, .warmup = true);
    update_at(ema, weight(m), 11);
    update_at(ema, weight(m), 0);
    skf_ema_apply(ema);
    ASSERT_NEAR(weight(m), 1e-6, 2);
    skf_ema_free(ema);
    skf_module_free(m);
}

TEST(low_precision_weights_are_averaged_in_f32)
{
    skf_module *m = holder(VECTOR(1));
    skf_ema *ema = skf_ema_new(m, 0.999);
    skf_module_to_o2(m, SKF_BF16);
    skf_ema_update(ema);
    for (int repeat = 0; repeat < 693; repeat++)
        update_at(ema, weight(m), 2);
    skf_ema_apply(ema);
    ASSERT_VALUES(weight(m), 1.5);
    skf_ema_free(ema);
    skf_module_free(m);
}
