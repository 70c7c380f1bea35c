/* Threads, forked children, loaders and callbacks each get random numbers of their own, which follow the seed. */
#include "tests/data/batches.h"

#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LENGTH = 32 };

static double draw(void)
{
    SKF_SCOPED;
    return skf_item(skf_rand(SKF_DIMS(1), .dtype = SKF_F64));
}

static void *draw_into(void *result)
{
    *(double *)result = draw();
    return NULL;
}

static void *seed_and_draw(void *result)
{
    skf_seed(99);
    return draw_into(result);
}

static void *compute_only(void *result)
{
    SKF_SCOPED;
    *(double *)result = skf_item(skf_ones(SKF_DIMS(1)));
    return NULL;
}

static double on_thread(void *(*body)(void *result))
{
    double result = 0;
    pthread_t thread;
    ck_assert(pthread_create(&thread, NULL, body, &result) == 0 && pthread_join(thread, NULL) == 0);
    return result;
}

static double in_child(void *(*body)(void *result))
{
    int ends[2], status;
    double result = 0;
    ck_assert_int_eq(pipe(ends), 0);
    const pid_t child = fork();
    if (child == 0) {
        body(&result);
        _exit(write(ends[1], &result, sizeof result) != sizeof result);
    }
    close(ends[1]);
    ck_assert(read(ends[0], &result, sizeof result) == sizeof result);
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
    close(ends[0]);
    return result;
}

static void *draw_on_thread(void *result)
{
    *(double *)result = on_thread(draw_into);
    return NULL;
}

static void assert_all_differ(const double *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < i; j++)
            ck_assert_msg(values[i] != values[j], "draws %zu and %zu are equal", j, i);
}

TEST(threads_and_children_differ_follow_the_seed_and_repeat)
{
    enum { DRAWS = 7 };
    double drawn[3 * DRAWS];
    for (int run = 0; run < 3; run++) {
        double *next = drawn + (size_t)run * DRAWS;
        skf_seed(run == 1 ? 8 : 7);
        for (int i = 0; i < 2; i++) {
            if (run == 2) { /* neither of these changes what the others get */
                on_thread(compute_only);
                on_thread(seed_and_draw);
            }
            *next++ = on_thread(draw_into);
            *next++ = in_child(draw_into);
        }
        *next++ = in_child(draw_on_thread);
        *next++ = on_thread(draw_into);
        *next = draw();
    }
    assert_all_differ(drawn, (size_t)2 * DRAWS);
    ck_assert_mem_eq(drawn, drawn + (size_t)2 * DRAWS, DRAWS * sizeof *drawn);
    skf_seed(7);
    ck_assert(draw() == drawn[DRAWS - 1]);
    skf_seed(99);
    const double seeded = draw();
    ck_assert(on_thread(seed_and_draw) == seeded && in_child(seed_and_draw) == seeded);
}

static void dropped(const skf_tensor *inputs, skf_tensor *outputs, void *user)
{
    (void)user;
    outputs[0] = skf_dropout(inputs[0], 0.5);
}

/* Dropout of ones is its own slope. */
static void *recompute_first_draw(void *difference)
{
    SKF_SCOPED;
    const skf_tensor x = skf_ones(SKF_DIMS(64), .requires_grad = true);
    skf_tensor y;
    skf_recompute(dropped, &x, 1, &y, 1);
    *(double *)difference = skf_item(skf_sum(skf_abs(skf_sub(skf_gradient(skf_sum(y), x), y))));
    return NULL;
}

TEST(a_new_threads_first_draw_can_be_recomputed)
{
    ck_assert(on_thread(recompute_first_draw) == 0);
}

/* A number that stands for the order of an epoch. */
static double order_of(skf_loader *loader)
{
    int64_t labels[LENGTH];
    double hash = 0;
    for (int64_t i = epoch_labels(loader, labels); i-- > 0;)
        hash += (double)labels[i] * sqrt((double)i + 2);
    skf_loader_free(loader);
    return hash;
}

static double shuffled(int32_t rank, int32_t world_size)
{
    return order_of(skf_loader_new(numbers(LENGTH), .shuffle = true, .rank = rank, .world_size = world_size));
}

TEST_LOOP(loaders_differ_follow_the_seed_and_repeat, 2)
{
    double orders[3][4];
    for (int run = 0; run < 3; run++) {
        skf_seed(run == 1 ? 8 : 7);
        for (int i = 0; i < 4; i++)
            orders[run][i] = index ? shuffled(i % 2, 2) : shuffled(0, 1);
    }
    double distinct[8];
    memcpy(distinct, orders, sizeof distinct);
    assert_all_differ(distinct, 8);
    ck_assert_mem_eq(orders[0], orders[2], sizeof orders[0]);
    for (int rank = 0; rank <= index; rank++)
        ck_assert(orders[0][rank] == order_of(skf_loader_new(numbers(LENGTH), .shuffle = true, .seed = 7, .rank = rank,
                                                             .world_size = index + 1)));
}

static void *shuffle_as_rank_1(void *result)
{
    SKF_SCOPED;
    *(double *)result = shuffled(1, 2);
    return NULL;
}

TEST(ranks_that_are_threads_or_children_share_their_parents_order)
{
    skf_seed(7);
    const double expected =
        order_of(skf_loader_new(numbers(LENGTH), .shuffle = true, .seed = 7, .rank = 1, .world_size = 2));
    ck_assert(in_child(shuffle_as_rank_1) == expected && on_thread(shuffle_as_rank_1) == expected);
}

static skf_status fetch_noise(const skf_sample *sample, void *user)
{
    (void)user;
    if (sample->index % 2)
        skf_seed(sample->seed);
    *(double *)sample->x = draw();
    return SKF_OK;
}

TEST(callbacks_draw_afresh_for_each_sample_epoch_and_loader_and_disturb_nobody)
{
    enum { DRAWS = 18 };
    double drawn[2][DRAWS];
    for (int run = 0; run < 2; run++) {
        skf_seed(7);
        double *next = drawn[run];
        for (int i = 0; i < 2; i++) {
            skf_loader *loader = skf_loader_new(skf_dataset_callback(4, fetch_noise, .x.dtype = SKF_F64),
                                                .workers = run ? 3 : SKF_NO_WORKERS);
            while (skf_loader_epoch(loader) < 2)
                for (skf_batch batch; skf_loader_next(loader, &batch);)
                    *next++ = skf_item(batch.x);
            skf_loader_free(loader);
        }
        *next++ = on_thread(draw_into);
        *next = draw();
    }
    assert_all_differ(drawn[0], DRAWS);
    ck_assert_mem_eq(drawn[0], drawn[1], sizeof drawn[0]);
}

TEST(a_resumed_run_gives_new_loaders_threads_and_children_what_an_unbroken_one_does)
{
    skf_module *net = skf_nn_linear(1, 1);
    skf_optimizer *optimizer = skf_sgd(net, 1);
    double drawn[3][4];
    for (int turn = 0; turn < 3; turn++) {
        if (turn == 1)
            skf_save(temp_path("run"), net, .optimizer = optimizer);
        if (turn == 2) {
            skf_seed(5);
            skf_load(temp_path("run"), net, .optimizer = optimizer);
        }
        drawn[turn][0] = shuffled(0, 1);
        drawn[turn][1] = shuffled(0, 2);
        drawn[turn][2] = on_thread(draw_into);
        drawn[turn][3] = in_child(draw_into);
    }
    for (int i = 0; i < 4; i++)
        ck_assert_double_eq(drawn[1][i], drawn[2][i]);
    skf_optimizer_free(optimizer);
    skf_module_free(net);
}
