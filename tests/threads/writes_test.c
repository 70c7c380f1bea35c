/* Other threads can use a kept tensor whose write in place is still deferred. */
#include "tests/test.h"

#include <pthread.h>

enum { LENGTH = 4096, READERS = 3, ROUNDS = 30 };

typedef struct {
    skf_tensor kept;
    int way;
    double seen;
    skf_status status;
} reader;

static void *read_kept(void *argument)
{
    reader *r = argument;
    static _Thread_local float values[LENGTH];
    if (r->way == 0)
        r->seen = skf_read(r->kept, values, sizeof values) == SKF_OK ? values[LENGTH - 1] : NAN;
    else if (r->way == 1)
        r->seen = skf_item(skf_mean(skf_abs(r->kept)));
    else
        r->seen = skf_item(skf_select(r->kept, 0, 7));
    r->status = skf_error();
    return NULL;
}

/* The writer goes on with a temporary that the write is made of, forwards or backwards, while the others read. */
TEST_LOOP(readers_see_a_write_that_its_thread_has_not_made_yet, 2)
{
    const skf_tensor kept = skf_keep(skf_zeros(SKF_DIMS(LENGTH)));
    const skf_tensor ones = skf_ones(SKF_DIMS(LENGTH), .requires_grad = true);
    for (int round = 1; round <= ROUNDS; round++) {
        SKF_SCOPED;
        const skf_tensor step = skf_square(skf_neg(ones)), untracked = skf_detach(step);
        const int64_t kernels = skf_counter(SKF_KERNELS);
        skf_add_(kept, untracked);
        ck_assert_int_eq(skf_counter(SKF_KERNELS), kernels);
        pthread_t threads[READERS];
        reader readers[READERS];
        for (int i = 0; i < READERS; i++) {
            readers[i] = (reader){.kept = kept, .way = (i + round) % READERS};
            ck_assert_int_eq(pthread_create(&threads[i], NULL, read_kept, &readers[i]), 0);
        }
        const skf_tensor twice = index ? skf_gradient(step, ones, .grad = untracked) : skf_abs(skf_add(step, step));
        ck_assert(skf_item(skf_mean(twice)) == 2);
        for (int i = 0; i < READERS; i++) {
            pthread_join(threads[i], NULL);
            ck_assert(readers[i].status == SKF_OK && readers[i].seen == round);
        }
    }
    skf_drop(kept);
}

static void *double_kept(void *kept)
{
    skf_mul_(*(skf_tensor *)kept, skf_scalar(2));
    return NULL;
}

TEST(threads_take_turns_at_writing_and_one_exits_before_its_write_is_made)
{
    skf_tensor kept = skf_keep(skf_zeros(SKF_DIMS(LENGTH)));
    for (int round = 0; round < 3; round++) {
        pthread_t thread;
        skf_add_(kept, skf_scalar(1));
        ck_assert(pthread_create(&thread, NULL, double_kept, &kept) == 0 && pthread_join(thread, NULL) == 0);
    }
    ASSERT_CLOSE(kept, skf_full(SKF_DIMS(LENGTH), 14), 0);
    skf_drop(kept);
}

TEST(readers_share_a_view_whose_history_has_yet_to_follow_a_write)
{
    const skf_tensor base = skf_zeros(SKF_DIMS(2, LENGTH)), kept = skf_keep(skf_select(base, 0, 1));
    const skf_tensor one = skf_ones(SKF_DIMS(1), .requires_grad = true);
    for (int round = 1; round <= ROUNDS; round++) {
        skf_add_(skf_select(base, 0, 1), one);
        pthread_t threads[READERS];
        reader readers[READERS];
        for (int i = 0; i < READERS; i++) {
            readers[i] = (reader){.kept = kept, .way = i};
            ck_assert_int_eq(pthread_create(&threads[i], NULL, read_kept, &readers[i]), 0);
        }
        for (int i = 0; i < READERS; i++) {
            pthread_join(threads[i], NULL);
            ck_assert(readers[i].status == SKF_OK && readers[i].seen == round);
        }
    }
    ASSERT_VALUES(skf_gradient(skf_mean(kept), one), ROUNDS);
    skf_drop(kept);
}
