/* The loader's order, position, ranks, loans and errors. */
#include "core/error.h"
#include "data/loader.h"
#include "device/cpu/runtime/cpu.h"
#include "tests/data/batches.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void assert_each_once(const int64_t *labels, int64_t count)
{
    char seen[2048] = {0};
    for (int64_t i = 0; i < count; i++)
        ck_assert(labels[i] >= 0 && labels[i] < count && !seen[labels[i]]++);
}

TEST(batches_come_in_order_and_epochs_repeat)
{
    skf_loader *loader = skf_loader_new(numbers(5), .batch_size = 3);
    ck_assert(skf_loader_batches(loader) == 2 && skf_loader_samples(loader) == 5);
    skf_batch batch;
    for (int epoch = 0; epoch < 3; epoch++) {
        ck_assert(skf_loader_epoch(loader) == epoch && skf_loader_next(loader, &batch));
        ASSERT_VALUES(batch.x, 0, 1, 2);
        ck_assert(skf_is_none(batch.extra[0]) && skf_loader_position(loader) == 1 && skf_loader_next(loader, &batch));
        ASSERT_SHAPE(batch.x, 2, 1);
        ASSERT_VALUES(batch.y, 3, 4);
        ck_assert(!skf_loader_next(loader, &batch) && skf_is_none(batch.x));
    }
    skf_loader_free(loader);
}

TEST(drop_last_and_empty_datasets)
{
    int64_t labels[8];
    const int64_t lengths[] = {7, 2, 0}, expected[] = {6, 0, 0};
    for (int i = 0; i < 3; i++) {
        skf_loader *loader = skf_loader_new(numbers(lengths[i]), .batch_size = 3, .drop_last = true, .shuffle = true);
        ck_assert(skf_loader_samples(loader) == expected[i] && skf_loader_batches(loader) == expected[i] / 3);
        ck_assert(epoch_labels(loader, labels) == expected[i] && epoch_labels(loader, labels) == expected[i]);
        skf_loader_free(loader);
    }
}

TEST(shuffling_follows_the_seed_and_the_epoch)
{
    static int64_t orders[3][2][1025];
    for (int i = 0; i < 3; i++) {
        skf_seed(i == 2 ? 8 : 7);
        skf_loader *loader = skf_loader_new(numbers(1025), .batch_size = 100 + i, .shuffle = true);
        for (int epoch = 0; epoch < 2; epoch++) {
            ck_assert_int_eq(epoch_labels(loader, orders[i][epoch]), 1025);
            assert_each_once(orders[i][epoch], 1025);
        }
        skf_loader_free(loader);
    }
    ck_assert_mem_eq(orders[0], orders[1], sizeof orders[0]);
    ck_assert_mem_ne(orders[0][0], orders[0][1], sizeof orders[0][0]);
    ck_assert_mem_ne(orders[0][0], orders[2][0], sizeof orders[0][0]);
}

TEST(every_order_is_as_likely_as_any_other)
{
    enum { EPOCHS = 4800, ORDERS = 24 };
    int counts[256] = {0};
    skf_loader *loader = skf_loader_new(numbers(4), .batch_size = 4, .shuffle = true, .workers = SKF_NO_WORKERS);
    for (int64_t epoch = 0, order[4]; epoch < EPOCHS && epoch_labels(loader, order) == 4; epoch++)
        counts[order[0] * 64 + order[1] * 16 + order[2] * 4 + order[3]]++;
    skf_loader_free(loader);
    double chi_square = -EPOCHS;
    for (int i = 0; i < 256; i++)
        chi_square += (double)counts[i] * counts[i] * ORDERS / EPOCHS;
    ck_assert(chi_square >= 0 && chi_square < 49.7); /* 23 degrees of freedom pass this once in a thousand */
}

TEST(a_loop_left_early_resumes_unless_it_is_reset)
{
    int64_t labels[8], count = 0;
    skf_loader *loader = skf_loader_new(numbers(6), .batch_size = 2);
    skf_loader_reset(loader);
    next_labels(loader, labels, &count);
    ck_assert(epoch_labels(loader, labels) == 4 && labels[0] == 2 && skf_loader_epoch(loader) == 1);
    for (int batches = 1; batches <= 3; batches++) {
        count = 0;
        for (int i = 0; i < batches; i++)
            next_labels(loader, labels, &count);
        ck_assert_int_eq(labels[0], 0);
        skf_loader_reset(loader);
    }
    ck_assert(skf_loader_epoch(loader) == 4 && epoch_labels(loader, labels) == 6 && labels[0] == 0);
    skf_loader_free(loader);
}

TEST(a_batch_is_borrowed_and_kept_data_is_never_overwritten)
{
    skf_loader *loader = skf_loader_new(numbers(40), .batch_size = 2);
    skf_batch first, later;
    skf_loader_next(loader, &first);
    const skf_tensor view = skf_select(first.x, 1, 0);
    skf_drop(first.y);
    ASSERT_ERROR(SKF_EINVAL, "drop");
    skf_add_(first.y, skf_scalar(5));
    while (skf_loader_next(loader, &later))
        continue;
    skf_numel(first.x);
    ASSERT_ERROR(SKF_ESTALE, "numel");
    skf_loader_next(loader, &later);
    ASSERT_VALUES(later.y, 0, 1);
    skf_loader_free(loader);
    ASSERT_VALUES(view, 0, 1);
}

TEST(memory_is_level_across_short_batches_and_epochs)
{
    skf_loader *loader = skf_loader_new(numbers(1000), .batch_size = 300);
    skf_batch batch;
    skf_loader_next(loader, &batch);
    const int64_t tensors = skf_counter(SKF_LIVE_TENSORS), bytes = skf_counter(SKF_LIVE_BYTES);
    for (int i = 0; i < 20; i++)
        if (skf_loader_next(loader, &batch))
            ck_assert(skf_counter(SKF_LIVE_TENSORS) == tensors && skf_counter(SKF_LIVE_BYTES) == bytes);
    skf_loader_free(loader);
}

TEST(a_pending_error_ends_the_loop_and_loses_no_batch)
{
    skf_loader *loader = skf_loader_new(numbers(4));
    skf_batch batch;
    skf_numel(SKF_NONE);
    ck_assert(!skf_loader_next(loader, &batch));
    skf_error_clear();
    ck_assert(skf_loader_next(loader, &batch));
    ASSERT_VALUES(batch.y, 0);
    skf_loader_free(loader);
}

TEST(loops_that_wait_for_the_loader_end_after_an_error)
{
    skf_loader *loader = skf_loader_new(numbers(4));
    int turns = 0;
    while (skf_loader_epoch(loader) < 3 && ++turns < 9)
        for (skf_batch batch; skf_loader_next(loader, &batch);)
            skf_reshape(batch.x, SKF_DIMS(7));
    ck_assert(turns == 1 && (int)skf_loader_epoch(loader) >= 3);
    ck_assert(skf_loader_position(loader) >= skf_loader_batches(loader));
    ASSERT_ERROR(SKF_ESHAPE, "reshape");
    ck_assert(skf_loader_epoch(loader) == 0 && skf_loader_position(loader) == 1);
    skf_loader_free(loader);
    ck_assert(skf_loader_epoch(skf_loader_new(NULL)) >= 3);
    ASSERT_ERROR(SKF_EINVAL, "dataset is NULL");
}

TEST_LOOP(a_position_resumes_exactly_on_any_number_of_ranks, 5)
{
    int64_t unbroken[64], resumed[64], count = 0;
    skf_loader *loader = skf_loader_new(numbers(24), .batch_size = 6, .shuffle = true, .seed = 5);
    epoch_labels(loader, unbroken);
    for (int i = 0; i < index; i++)
        next_labels(loader, unbroken, &count);
    const skf__loader_position position = skf__loader_get_position(loader);
    const int64_t left = epoch_labels(loader, unbroken);
    epoch_labels(loader, unbroken + left);
    skf_loader_free(loader);

    skf_loader *ranks[3];
    for (int rank = 0; rank < 3; rank++) {
        ranks[rank] = skf_loader_new(numbers(24), .batch_size = 2, .shuffle = true, .rank = rank, .world_size = 3);
        next_labels(ranks[rank], resumed, &(int64_t){0});
        ck_assert(skf__loader_check_position(ranks[rank], &position, "load"));
        skf__loader_set_position(ranks[rank], &position);
    }
    count = 0;
    for (int ends = 0, rank = 0; ends < 6; rank = (rank + 1) % 3)
        ends += !next_labels(ranks[rank], resumed, &count);
    ck_assert(left == 24 - 6 * index && count == left + 24);
    ck_assert_mem_eq(resumed, unbroken, (size_t)count * sizeof(int64_t));

    ck_assert(!skf__loader_check_position(ranks[0], &(skf__loader_position){.length = 23}, "load"));
    ASSERT_ERROR(SKF_ESHAPE, "had 23 samples, but this one has 24");
    ck_assert(!skf__loader_check_position(ranks[0], &(skf__loader_position){.consumed = 25, .length = 24}, "load"));
    ASSERT_ERROR(SKF_EFORMAT, "sample 25 of 24");
    for (int rank = 0; rank < 3; rank++)
        skf_loader_free(ranks[rank]);
}

TEST_LOOP(ranks_take_equal_steps_and_cover_the_dataset, 14)
{
    const int64_t length = index + 1;
    for (int training = 0; training < 2; training++) {
        int64_t labels[32], count = 0;
        for (int rank = 0; rank < 4; rank++) {
            skf_seed((uint64_t)rank);
            skf_loader *loader =
                skf_loader_new(numbers(length), .batch_size = 2, .shuffle = training, .rank = rank, .world_size = 4);
            int64_t steps = 0;
            while (next_labels(loader, labels, &count))
                steps++;
            ck_assert(steps == (length + 7) / 8 && steps == skf_loader_batches(loader));
            ck_assert(!training || count == (rank + 1) * ((length + 3) / 4));
            skf_loader_free(loader);
        }
        int64_t covered = 0;
        for (int64_t i = 0; i < count; i++)
            covered |= 1 << labels[i];
        ck_assert(covered == (1 << length) - 1 && (training || count == length));
    }
}

static skf_status fetch_or_fail(const skf_sample *sample, void *user)
{
    *(float *)sample->x = (float)skf__cpu_threads();
    *(int64_t *)sample->y = sample->index;
    if (sample->index == 2)
        skf_npy_read(user);
    return sample->index == 3 ? SKF_EFORMAT : SKF_OK;
}

static skf_dataset *failing(void)
{
    return skf_dataset_callback(6, fetch_or_fail, .x.dtype = SKF_F32, .y.dtype = SKF_I64,
                                .user = (void *)temp_path("lost.npy"));
}

static void count_error(skf_status status, const char *message, void *user)
{
    (void)status, (void)message;
    ++*(int *)user;
}

TEST_LOOP(a_workers_error_reaches_the_caller_once_and_in_its_turn, 3)
{
    static int reported;
    reported = 0;
    skf_on_error(count_error, &reported);
    skf_loader *loader = skf_loader_new(failing(), .batch_size = 2, .workers = index ? index : SKF_NO_WORKERS);
    skf_batch batch;
    ck_assert(skf_loader_next(loader, &batch) && reported == 0);
    ASSERT_VALUES(batch.x, 1, 1); /* workers start no teams */
    ck_assert(!skf_loader_next(loader, &batch) && reported == 1);
    ASSERT_ERROR(SKF_EIO, "loader_next: npy_read: cannot open");
    ck_assert(skf_loader_next(loader, &batch));
    ASSERT_VALUES(batch.y, 4, 5);
    skf_loader_free(loader);
}

TEST(broken_samples_are_skipped_and_counted_on_request)
{
    for (int64_t size = 1; size <= 6; size += size + 1) {
        skf_loader *loader = skf_loader_new(failing(), .batch_size = size, .skip_broken = true);
        for (int64_t epoch = 0, labels[6] = {0}; epoch < 2; epoch++) {
            ck_assert(epoch_labels(loader, labels) == 4 && skf_loader_skipped(loader) == 2);
            ck_assert(labels[0] == 0 && labels[1] == 1 && labels[2] == 4 && labels[3] == 5);
        }
        skf_loader_free(loader);
    }
}

TEST(an_inherited_loader_gives_an_error_after_fork)
{
    int64_t labels[8], count = 0;
    skf_loader *loader = skf_loader_new(numbers(8));
    next_labels(loader, labels, &count);
    const pid_t child = fork();
    if (child == 0) {
        const bool refused = !next_labels(loader, labels, &count) && strstr(skf_error_message(), "fork");
        skf_loader_free(loader);
        _exit(!refused);
    }
    int status;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
    ck_assert_int_eq(epoch_labels(loader, labels), 7);
    skf_loader_free(loader);
}

TEST(bad_options_are_named_and_the_dataset_is_freed)
{
    ck_assert_ptr_null(skf_loader_new(numbers(4), .batch_size = -1));
    ASSERT_ERROR(SKF_EINVAL, "batch_size is -1");
    ck_assert_ptr_null(skf_loader_new(numbers(4), .rank = 2, .world_size = 2));
    ASSERT_ERROR(SKF_EINVAL, "rank is 2");
    ck_assert_ptr_null(skf_loader_new(numbers(4), .workers = -2));
    ASSERT_ERROR(SKF_EINVAL, "workers is -2");
    ck_assert_ptr_null(skf_loader_new(numbers(4), .mixup = NAN));
    ASSERT_ERROR(SKF_EINVAL, "mixup");
    ck_assert_ptr_null(skf_loader_new(numbers(4), .cutmix = 1));
    ASSERT_ERROR(SKF_ESHAPE, "cutmix needs images");
    ck_assert_ptr_null(skf_loader_new(NULL));
    ASSERT_ERROR(SKF_EINVAL, "dataset is NULL");
    ck_assert(!skf_loader_next(NULL, &(skf_batch){0}) && skf_loader_batches(NULL) == INT64_MIN);
    ASSERT_ERROR(SKF_EINVAL, "loader_next: loader is NULL");
}

TEST(batches_arrive_on_the_threads_device)
{
    REQUIRE_CUDA();
    skf_loader *loader = skf_loader_new(copies(sample_picture(3, 5), 3), .batch_size = 2);
    skf_set_device("cuda");
    for (skf_batch batch; skf_loader_next(loader, &batch);) {
        ck_assert_str_eq(skf_device_of(batch.y), "cuda:0");
        ASSERT_CLOSE(skf_select(batch.x, 0, -1), sample_picture(3, 5), 0);
    }
    skf_loader_free(loader);
}
