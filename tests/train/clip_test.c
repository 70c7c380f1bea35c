/* Clipping by norm and by value, in a step and in place. */
#include "tests/train/training.h"

TEST(a_step_clips_the_norm_of_all_gradients_together)
{
    skf_module *m = holder(VECTOR(0, 0));
    const skf_tensor b = skf_module_add_parameter(m, "b", VECTOR(0));
    skf_optimizer *o = skf_sgd(m, 1);
    ASSERT_VALUES(skf_optimizer_grad_norm(o), NAN);
    skf_optimizer_set_clip(o, .norm = 6.5, .value = 5);
    add_grad(weight(m), VECTOR(3, -4));
    add_grad(b, VECTOR(12));
    skf_optimizer_step(o);
    ASSERT_NEAR(weight(m), 1e-6, -1.5, 2);
    ASSERT_VALUES(b, -5);
    ASSERT_VALUES(skf_optimizer_grad_norm(o), 13);
    ASSERT_VALUES(skf_grad(b), 12);
    step_with(o, m, VECTOR(-1.5F, 2));
    ASSERT_NEAR(weight(m), 1e-6, 0, 0);
    skf_optimizer_set_clip(o, .norm = -1);
    ASSERT_ERROR(SKF_EINVAL, "negative");
    skf_optimizer_free(o);
    skf_module_free(m);
}

TEST_LOOP(clipping_in_place_covers_every_element_in_each_dtype, 4)
{
    const skf_dtype dtype = (skf_dtype)(SKF_F32 + index);
    skf_module *m = holder(skf_zeros(SKF_DIMS(301, 333), .dtype = dtype));
    const skf_tensor b = skf_module_add_parameter(m, "b", skf_zeros(SKF_DIMS(400 * 400 - 301 * 333), .dtype = dtype));
    skf_module_tie(m, "again", "w");
    add_grad(weight(m), skf_full_like(weight(m), 2));
    add_grad(b, skf_full_like(b, -2));
    ASSERT_VALUES(skf_clip_grad_(m, .norm = 200), 800);
    ASSERT_CLOSE(skf_grad(weight(m)), skf_full_like(weight(m), 0.5), 1e-6);
    ASSERT_NEAR(skf_clip_grad_(m, .value = 0.25), 1e-6, 200);
    ASSERT_CLOSE(skf_grad(b), skf_full_like(b, -0.25), 0);
    skf_module_free(m);
}

TEST(the_norm_of_huge_gradients_is_finite_and_nan_is_not_hidden)
{
    skf_module *m = holder(skf_zeros(SKF_DIMS(100)));
    ASSERT_VALUES(skf_clip_grad_(m, .norm = 1), 0);
    add_grad(weight(m), skf_full_like(weight(m), 1e30));
    ASSERT_NEAR(skf_clip_grad_(m, .norm = 1), 1e-6, 1e31);
    ASSERT_CLOSE(skf_grad(weight(m)), skf_full_like(weight(m), 0.1), 1e-6);
    add_grad(weight(m), skf_full_like(weight(m), NAN));
    ASSERT_VALUES(skf_clip_grad_(m, .value = 1), NAN);
    ASSERT_CLOSE(skf_grad(weight(m)), skf_full_like(weight(m), NAN), 0);
    skf_module_free(m);
}
