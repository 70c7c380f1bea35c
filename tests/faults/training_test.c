/* Training while memory runs out: an error, no leak, and then the bits of an undisturbed run. */
#include "tests/faults/sweep.h"
#include "tests/faults/trainee.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* The first step makes the optimizer's state and the cached casts, and the second meets them. */
enum { STEPS = 2 };

static trainee run;
static uint64_t after_stages[STEPS * STAGES + 1];

static void start_run(int recipe)
{
    run = trainee_new(recipe, 1, SKF_NO_WORKERS);
}

static void train(int recipe)
{
    (void)recipe;
    trainee_run_until(&run, STEPS);
}

static void finish_run(int recipe, bool failed)
{
    if (failed) {
        ck_assert_msg(hash_trainee(&run) == after_stages[run.stages], "stage %d changed something and failed",
                      (int)run.stages);
        train(recipe);
    }
    ASSERT_OK();
    ck_assert_msg(hash_trainee(&run) == after_stages[STEPS * STAGES], "recipe %d ends with other bits", recipe);
    trainee_free(&run);
}

static void record_undisturbed_run(int recipe)
{
    spend_precision_notice();
    start_run(recipe);
    const uint64_t first_weights = hash_module(0, run.net, false);
    for (int stage = 0; stage <= STEPS * STAGES; stage++) {
        after_stages[stage] = hash_trainee(&run);
        trainee_advance(&run);
    }
    ck_assert(hash_module(0, run.net, false) != first_weights);
    trainee_free(&run);
}

TEST_LOOP(a_step_that_ran_out_of_memory_can_be_taken_again, RECIPES)
{
    record_undisturbed_run(index);
    ck_assert_int_gt(sweep_allocations(&(scenario){start_run, train, finish_run}, index), 400);
}

static void finish_or_free(int recipe, bool failed)
{
    if (failed) {
        trainee_free(&run);
        return;
    }
    train(recipe);
    finish_run(recipe, false);
}

TEST_LOOP(making_a_run_without_memory_gives_an_error_or_the_same_run, RECIPES)
{
    record_undisturbed_run(index);
    ck_assert_int_gt(sweep_allocations(&(scenario){NULL, start_run, finish_or_free}, index), 100);
}

/* Meets the table of handles, the cache and the thread's own state before they exist. */
static skf_status first_calls(void)
{
    SKF_SCOPED;
    const skf_tensor x = skf_ones(SKF_DIMS(5000), .requires_grad = true);
    skf_autocast(.level = SKF_AMP_O0, .block = "mul");
    skf_backward(skf_sum(skf_mul(x, x)));
    const double total = skf_item(skf_sum(skf_grad(x)));
    return skf_error() != SKF_OK ? skf_error() : total == 10000 ? SKF_OK : SKF_EINVAL;
}

typedef struct {
    int64_t allowed;
    bool lasting, struck;
    skf_status status;
} first_use;

static void *starve_first_calls(void *argument)
{
    first_use *use = argument;
    heap_fail_after(use->allowed, use->lasting);
    use->status = first_calls();
    use->struck = heap_failed();
    return NULL;
}

TEST_LOOP(the_first_calls_of_a_process_may_run_out_of_memory, 2)
{
    enum { DONE = 100 };
    int64_t allowed = 0;
    for (int status = 0; WEXITSTATUS(status) != DONE; allowed++) {
        const pid_t child = fork();
        if (child == 0) {
            first_use use = {.allowed = allowed, .lasting = index};
            pthread_t thread;
            pthread_create(&thread, NULL, starve_first_calls, &use);
            pthread_join(thread, NULL);
            const skf_status again = first_calls();
            _exit(again != SKF_OK || (use.status != SKF_OK && use.status != SKF_ENOMEM) ? 1 : use.struck ? 0 : DONE);
        }
        ck_assert_msg(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) != 1,
                      "allocation %lld: status %#x", (long long)allowed, status);
    }
    ck_assert_int_gt(allowed, 20);
}

TEST(a_scope_opens_without_memory_and_keeps_its_modes_in)
{
    heap_fail_after(0, true);
    for (int i = 0; i < 2; i++) {
        SKF_SCOPED;
        skf_set_grad(false);
    }
    ck_assert(!heap_failed());
    ck_assert(skf_requires_grad(skf_neg(skf_ones(SKF_DIMS(1), .requires_grad = true))));
}

static size_t held_bytes;

/* Has room for the cache's first large segment, and little more. */
static void *capped_malloc(size_t bytes)
{
    size_t *block = held_bytes + bytes <= 130 << 20 ? malloc(bytes + 16) : NULL;
    held_bytes += block ? (*block = bytes) : 0;
    return block ? block + 2 : NULL;
}

static void capped_free(void *block)
{
    held_bytes -= ((size_t *)block)[-2];
    free((size_t *)block - 2);
}

TEST(idle_tensor_memory_gives_way_to_any_other_allocation)
{
    skf_set_allocator(capped_malloc, capped_free);
    skf_drop(skf_zeros(SKF_DIMS(1 << 19)));
    ck_assert_uint_gt(held_bytes, 128 << 20);
    skf_module *m = skf_module_new(NULL, 4 << 20);
    ck_assert_ptr_nonnull(m);
    ck_assert_uint_lt(held_bytes, 8 << 20);
    skf_module_free(m);
}
