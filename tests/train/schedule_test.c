/* Schedules, seen in the steps that they scale. */
#include "tests/train/training.h"

/* With a gradient of -1, plain SGD moves the weight by the rate. */
static void assert_rates(skf_optimizer *o, skf_module *m, const double *rates, int count)
{
    for (int i = 0; i < count; i++) {
        ck_assert_double_eq_tol(skf_optimizer_lr(o, 0), rates[i], 1e-12);
        const double before = skf_item(weight(m));
        step_with(o, m, VECTOR(-1));
        ck_assert_double_eq_tol(skf_item(weight(m)) - before, rates[i], 1e-12);
    }
}

TEST_LOOP(each_schedule_gives_its_rates_and_then_stays, 5)
{
    static const double rates[][7] = {
        {4, 6, 8, 8, 8, 8, 8}, {0, 4, 8, 6.5, 3.5, 2, 2},   {8, 6, 4, 2, 0, 0, 0},
        {0, 8, 8, 4, 4, 2, 2}, {2, 5, 8, 6.25, 2.75, 1, 1},
    };
    skf_module *m = holder(skf_zeros(SKF_DIMS(1), .dtype = SKF_F64));
    skf_optimizer *o = skf_sgd(m, 8);
    if (index == 0)
        skf_schedule_constant(o, .warmup = 2, .warmup_start = 0.5);
    else if (index == 1)
        skf_schedule_cosine(o, 5, .warmup = 2, .min_lr = 2);
    else if (index == 2)
        skf_schedule_linear(o, 4);
    else if (index == 3)
        skf_schedule_step_decay(o, 2, 0.5, .warmup = 1);
    else
        skf_schedule_one_cycle(o, 6, .rise = 0.5, .start_divisor = 4, .end_divisor = 2, .constant_momentum = true);
    assert_rates(o, m, rates[index], 7);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(one_cycle_moves_the_momentum_against_the_rate)
{
    skf_module *m = holder(VECTOR(0));
    skf_optimizer *o = skf_sgd(m, 1, .momentum = 0.9);
    skf_schedule_one_cycle(o, 4, .rise = 0.5, .start_divisor = 1, .end_divisor = 1, .momentums = {0.25, 0.75});
    step_with(o, m, VECTOR(-1));
    for (int repeat = 0; repeat < 3; repeat++)
        step_with(o, m, VECTOR(0));
    ASSERT_NEAR(weight(m), 1e-7, 1 + 0.25 + 0.25 * 0.5 + 0.25 * 0.5 * 0.75);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST_LOOP(one_cycle_is_finite_however_short, 12)
{
    skf_module *m = holder(VECTOR(0));
    skf_optimizer *o = skf_adamw(m, 1);
    skf_schedule_one_cycle(o, 1 + index % 4, .rise = (const double[]){SKF_ZERO, 0.5, 1}[index / 4]);
    for (int repeat = 0; repeat < 6; repeat++) {
        ck_assert(skf_optimizer_lr(o, 0) > 0 && skf_optimizer_lr(o, 0) <= 1);
        step_with(o, m, VECTOR(1));
    }
    ck_assert(skf_item(weight(m)) < 0);
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST(a_bad_schedule_leaves_the_old_one)
{
    skf_module *m = holder(VECTOR(0));
    skf_optimizer *o = skf_sgd(m, 1);
    skf_schedule_cosine(o, 0);
    ASSERT_ERROR(SKF_EINVAL, "steps is 0");
    skf_schedule_linear(o, 5, .warmup = 5);
    ASSERT_ERROR(SKF_EINVAL, "warmup is 5");
    skf_schedule_step_decay(o, 1, NAN);
    ASSERT_ERROR(SKF_EINVAL, "factor");
    skf_schedule_one_cycle(o, 10, .momentums = {0.5, 1});
    ASSERT_ERROR(SKF_EINVAL, "momentums");
    skf_schedule_constant(NULL);
    ASSERT_ERROR(SKF_EINVAL, "NULL");
    assert_rates(o, m, (const double[]){1, 1}, 2);
    skf_optimizer_free(o);
    skf_module_free(m);
}
