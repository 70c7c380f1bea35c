/* What a resumed run takes from the program, and what from its checkpoint. */
#include "tests/sample_files.h"
#include "tests/train/training.h"

#include <stdio.h>

static skf_module *net;

/* Saves the run of `old`, which it frees, and resumes it in `o`. */
static skf_optimizer *resume(skf_optimizer *old, skf_optimizer *o)
{
    skf_save(temp_path("run"), net, .optimizer = old);
    skf_optimizer_free(old);
    skf_load(temp_path("run"), net, .optimizer = o);
    ASSERT_OK();
    return o;
}

/* How far one step with this gradient lowers the weight. */
static double fall(skf_optimizer *o, float grad)
{
    const double before = skf_item(weight(net));
    step_with(o, net, VECTOR(grad));
    return before - skf_item(weight(net));
}

static void start(void)
{
    net = holder(skf_ones(SKF_DIMS(1), .dtype = SKF_F64));
}

static void stop(skf_optimizer *o)
{
    skf_optimizer_free(o);
    skf_module_free(net);
}

static skf_optimizer *cosine(double lr, int64_t steps)
{
    skf_optimizer *o = skf_sgd(net, lr);
    skf_schedule_cosine(o, steps);
    return o;
}

TEST(another_schedule_or_rate_is_honoured)
{
    start();
    skf_optimizer *o = cosine(1, 2);
    fall(o, 1);
    fall(o, 1);
    o = resume(o, cosine(1, 6));
    ck_assert_double_eq_tol(skf_optimizer_lr(o, 0), 0.75, 1e-12);
    o = resume(o, cosine(2, 6));
    ck_assert_double_eq_tol(fall(o, 1), 1.5, 1e-12);
    skf_optimizer *linear = skf_sgd(net, 2);
    skf_schedule_linear(linear, 4);
    o = resume(o, linear);
    ck_assert_double_eq_tol(skf_optimizer_lr(o, 0), 0.5, 1e-12);
    o = resume(o, skf_sgd(net, 2));
    ck_assert_double_eq(fall(o, 1), 2);
    stop(o);
}

TEST(what_a_run_changed_as_it_went_comes_back_each_time)
{
    start();
    skf_optimizer *o = cosine(1, 9);
    fall(o, 1);
    skf_optimizer_set_lr(o, 0, 0.5);
    skf_optimizer_set_clip(o, .norm = 2);
    skf_schedule_constant(o);
    for (int i = 0; i < 2; i++) {
        o = resume(o, cosine(1, 9));
        ck_assert_double_eq_tol(fall(o, 8), 0.5 * 2, 1e-6);
    }
    o = resume(o, cosine(3, 9));
    ck_assert_double_eq_tol(fall(o, 8), 3 * 2, 1e-5);
    skf_optimizer_set_lr(o, 0, 7); /* going back undoes it */
    skf_load(temp_path("run"), net, .optimizer = o);
    ck_assert_double_eq(skf_optimizer_lr(o, 0), 3);
    stop(o);
}

TEST_LOOP(a_rate_from_before_the_first_step_is_told_from_a_new_one, 4)
{
    static const double made[] = {1, 1, 1, 0.5}, set[] = {1, 0.5, 2, 0.5}, expected[] = {0.25, 0.25, 2, 0.5};
    start();
    skf_optimizer *o = skf_sgd(net, 1), *next = skf_sgd(net, made[index]);
    skf_optimizer_set_lr(o, 0, 0.5);
    fall(o, 1);
    skf_optimizer_set_lr(o, 0, 0.25);
    skf_optimizer_set_lr(next, 0, set[index]);
    ck_assert_double_eq(fall(resume(o, next), 1), expected[index]);
    stop(next);
}

TEST(momentum_nesterov_decay_and_clipping_are_honoured)
{
    start();
    skf_optimizer *o = skf_sgd(net, 1);
    fall(o, 1);
    o = resume(o, skf_sgd(net, 1, .momentum = 0.5, .dampening = 0.5));
    ck_assert_double_eq(fall(o, 4), 4); /* a momentum's first step is not dampened */
    o = resume(o, skf_sgd(net, 1, .momentum = 0.25, .nesterov = true));
    ck_assert_double_eq(fall(o, 1), 1 + 0.25 * (0.25 * 4 + 1));
    skf_optimizer *clipping = skf_sgd(net, 1);
    skf_optimizer_set_clip(clipping, .value = 2);
    o = resume(o, clipping);
    ck_assert_double_eq(fall(o, 9), 2);
    o = resume(o, skf_sgd(net, 1, .weight_decay = 0.5));
    ck_assert_double_eq(fall(o, 9), 9 + 0.5 * (1 - 1 - 4 - 1.5 - 2));
    stop(o);
}

TEST(a_groups_own_betas_and_eps_are_honoured)
{
    start();
    skf_optimizer *o = skf_adam(net, 1), *next = skf_adam(net, 1);
    skf_optimizer_add_group(o, .names = "w", .betas = {0.5, 0.5});
    skf_optimizer_add_group(next, .names = "w", .betas = {0.25, 0.75}, .eps = 1);
    fall(o, 2);
    const double mean = (0.25 * 1 + 0.75 * 4) / (1 - 0.25 * 0.25), square = (0.75 * 2 + 0.25 * 16) / (1 - 0.75 * 0.75);
    ck_assert_double_eq_tol(fall(resume(o, next), 4), mean / (sqrt(square) + 1), 1e-12);
    stop(next);
}

TEST_LOOP(a_scale_comes_back_unless_the_program_gives_another, 3)
{
    static const double scales[] = {8, 32, 8}, floors[] = {1, 1, 8}, expected[] = {4, 32, 8};
    start();
    skf_optimizer *o = skf_sgd(net, 1);
    skf_scaler *old = skf_scaler_new(.scale = 8),
               *next = skf_scaler_new(.scale = scales[index], .floor = floors[index]);
    add_grad(weight(net), VECTOR(INFINITY));
    skf_scaler_step(old, o);
    skf_scaler_update(old);
    skf_save(temp_path("run"), net, .scaler = old);
    skf_load(temp_path("run"), net, .scaler = next);
    ck_assert_double_eq(skf_scaler_value(next), expected[index]);
    skf_scaler_free(old);
    skf_scaler_free(next);
    stop(o);
}

static skf_loader *numbers(bool shuffle, uint64_t seed, uint64_t split_seed)
{
    skf_dataset *dataset = skf_dataset_tensors(skf_arange(0, 40, 1), SKF_NONE);
    skf_dataset_free(skf_dataset_split(dataset, 0.5, split_seed));
    return skf_loader_new(dataset, .batch_size = 10, .shuffle = shuffle, .seed = seed);
}

static void load_and_free(skf_loader *loader)
{
    skf_load(temp_path("run"), net, .loader = loader);
    skf_loader_free(loader);
}

TEST(another_order_waits_for_the_end_of_an_epoch_and_another_split_is_refused)
{
    start();
    skf_loader *old = numbers(true, 1, 1), *reseeded = numbers(true, 2, 1), *unbroken = numbers(true, 2, 1);
    skf_batch batch, expected;
    skf_loader_next(old, &batch);
    skf_save(temp_path("run"), net, .loader = old);
    load_and_free(numbers(true, 2, 1));
    ASSERT_ERROR(SKF_EINVAL, ".seed = 1");
    load_and_free(numbers(false, 1, 1));
    ASSERT_ERROR(SKF_EINVAL, ".shuffle = true");
    load_and_free(numbers(true, 1, 2));
    ASSERT_ERROR(SKF_EINVAL, "skf_dataset_split");

    skf_loader_reset(old);
    skf_save(temp_path("run"), net, .loader = old);
    skf_load(temp_path("run"), net, .loader = reseeded);
    skf_loader_next(unbroken, &expected);
    skf_loader_reset(unbroken);
    ck_assert(skf_loader_next(reseeded, &batch) && skf_loader_next(unbroken, &expected));
    ASSERT_CLOSE(batch.x, expected.x, 0);
    skf_loader_free(old);
    skf_loader_free(reseeded);
    skf_loader_free(unbroken);
    stop(NULL);
}

TEST(a_renamed_class_folder_is_refused)
{
    start();
    sample_png("photos/cat/1.png", skf_zeros(SKF_DIMS(2, 2)));
    sample_png("photos/dog/1.png", skf_zeros(SKF_DIMS(2, 2)));
    skf_loader *loader = skf_loader_new(skf_dataset_folder(temp_path("photos")));
    skf_save(temp_path("run"), net, .loader = loader);
    load_and_free(loader);
    ASSERT_OK();
    ck_assert_int_eq(rename(temp_path("photos/cat"), temp_path("photos/kitten")), 0);
    load_and_free(skf_loader_new(skf_dataset_folder(temp_path("photos"))));
    ASSERT_ERROR(SKF_EFORMAT, "\"cat\", \"dog\", but now they are \"dog\", \"kitten\"");
    stop(NULL);
}
