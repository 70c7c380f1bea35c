/* What becomes of a thread's things when it exits, and of other threads' locks after a fork. */
#include "tests/faults/trainee.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int64_t live_blocks;

static void *counting_malloc(size_t bytes)
{
    __atomic_fetch_add(&live_blocks, 1, __ATOMIC_RELAXED);
    return malloc(bytes);
}

static void counting_free(void *block)
{
    __atomic_fetch_sub(&live_blocks, 1, __ATOMIC_RELAXED);
    free(block);
}

static void run_thread(void *(*body)(void *), void *argument)
{
    pthread_t thread;
    ck_assert(pthread_create(&thread, NULL, body, argument) == 0 && pthread_join(thread, NULL) == 0);
}

static pthread_key_t late_key;

static void use_skiff_while_exiting(void *unused)
{
    (void)unused;
    skf_ones(SKF_DIMS(3));
}

/* Leaves open scopes, a graph, deferred tensors, modes, a span and an error, and never returns. */
static void *leave_everything(void *kept)
{
    skf_ones(SKF_DIMS(100000));
    skf_span_begin("left open");
    for (int depth = 0; depth < 100; depth++) {
        skf_scope_begin();
        skf_set_check_finite(false);
        skf_zeros(SKF_DIMS(depth));
    }
    const skf_tensor x = skf_ones(SKF_DIMS(2, 4, 16, 16), .requires_grad = true);
    const skf_tensor y = skf_conv2d(x, skf_ones(SKF_DIMS(4, 4, 5, 5)), .stride = 2, .dilation = 2);
    skf_relu(skf_batch_norm(skf_add(x, x)));
    skf_assign(kept, skf_detach(skf_max(y)));
    skf_size(x, 9);
    pthread_setspecific(late_key, kept);
    pthread_exit(NULL);
}

TEST(a_thread_that_exits_frees_what_it_owned)
{
    skf_tensor kept = SKF_NONE;
    pthread_key_create(&late_key, use_skiff_while_exiting);
    skf_set_allocator(counting_malloc, counting_free);
    const int64_t tensors = skf_counter(SKF_LIVE_TENSORS), bytes = skf_counter(SKF_LIVE_BYTES);
    int64_t blocks = 0;
    /* More threads than one chunk of the table has handles for, were they not given back. */
    for (int round = 0; round < 40; round++) {
        run_thread(leave_everything, &kept);
        ASSERT_VALUES(kept, 4 * 5 * 5);
        skf_assign(&kept, SKF_NONE);
        ck_assert(skf_counter(SKF_LIVE_TENSORS) == tensors && skf_counter(SKF_LIVE_BYTES) == bytes);
        skf_empty_cache();
        blocks = round == 0 ? live_blocks : blocks;
        ck_assert_int_eq(live_blocks, blocks);
    }
}

static void *continue_run(void *run)
{
    trainee_run_until(run, 2);
    return NULL;
}

static void *start_run(void *run)
{
    *(trainee *)run = trainee_new(CONVNET_SGD, 1, 1);
    trainee_run_until(run, 1);
    return NULL;
}

TEST(a_run_outlives_the_thread_that_made_it)
{
    trainee relayed, alone = trainee_new(CONVNET_SGD, 1, 1);
    run_thread(start_run, &relayed);
    run_thread(continue_run, &relayed);
    trainee_run_until(&relayed, 3);
    trainee_run_until(&alone, 3);
    ck_assert(hash_trainee(&relayed) == hash_trainee(&alone));
    trainee_free(&relayed);
    trainee_free(&alone);
}

static bool stopping; /* atomic */

static void take_a_lock(int which)
{
    SKF_SCOPED;
    if (which == 0)
        skf_on_error(NULL, NULL);
    if (which == 1)
        skf_zeros(SKF_DIMS(5000));
    if (which == 2)
        skf_span_end(skf_span_begin("busy"));
}

static void *keep_taking_a_lock(void *which)
{
    while (!__atomic_load_n(&stopping, __ATOMIC_RELAXED))
        take_a_lock(*(int *)which);
    return NULL;
}

/* Of the error handler, of the cache, and of the profiler and its names. */
TEST_LOOP(a_child_finishes_whatever_lock_another_thread_held, 3)
{
#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
    SKIP("the sanitizer's own locks do not survive a fork");
#endif
    pthread_t thread;
    skf_profile_begin(.max_events = 1);
    take_a_lock(index);
    ck_assert_int_eq(pthread_create(&thread, NULL, keep_taking_a_lock, &index), 0);
    for (int round = 0; round < 30; round++) {
        const pid_t child = fork();
        if (child == 0) {
            signal(SIGALRM, SIG_DFL);
            alarm(60);
            skf_profile_begin();
            take_a_lock(index);
            _exit((int)skf_error());
        }
        int status;
        ck_assert(waitpid(child, &status, 0) == child && status == 0);
    }
    __atomic_store_n(&stopping, true, __ATOMIC_RELAXED);
    pthread_join(thread, NULL);
    skf_profile_end(.table = "/dev/null");
}
