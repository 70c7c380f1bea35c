/* Loading the CUDA library, moving data, faults, running out of memory, threads, forks and the choice of plans. */
#include "device/registry.h"
#include "tests/cuda/gpu.h"

#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

TEST_LOOP(a_missing_or_foreign_library_is_named_and_auto_picks_the_cpu, 2)
{
    setenv("SKIFF_CUDA_LIBRARY", index ? "libm.so.6" : temp_path("absent.so"), 1);
    skf_set_device("cuda");
    ASSERT_ERROR(SKF_EDEVICE, index ? "libm.so.6 is not the plugin of skiff" : "libskiff-cuda.so did not load");
    skf_set_device("auto");
    ck_assert_str_eq(skf_device_of(skf_ones(SKF_DIMS(1))), "cpu");
}

TEST(tensors_move_between_gpus_and_a_missing_one_is_named)
{
    REQUIRE_EMULATOR();
    const skf_tensor first = skf_full(SKF_DIMS(2), 3, .device = "cuda"), second = skf_to(first, .device = "cuda:1");
    ASSERT_VALUES(skf_mul(second, second), 9, 9);
    ASSERT_VALUES(skf_add(first, first), 6, 6);
    skf_set_device("cuda:2");
    ASSERT_ERROR(SKF_EDEVICE, "there is no cuda:2: the last GPU is cuda:1");
}

TEST_LOOP(a_copy_between_gpus_keeps_its_place_in_both_queues, 2)
{
    setenv("SKIFF_CUDA_DISABLE", index ? "peers" : "", 1);
    if (!find_gpu(false) || skf__device_count("cuda") < 2)
        SKIP("there are neither two GPUs nor the emulator");
    const skf_tensor source = skf_full(SKF_DIMS(2), 3, .device = "cuda"), first = skf_to(source, .device = "cuda:1");
    skf_add_(source, skf_scalar(1));
    ASSERT_VALUES(source, 4, 4);
    skf_add_(source, skf_scalar(1));
    ASSERT_VALUES(skf_to(source, .device = "cuda:1"), 5, 5);
    ASSERT_VALUES(first, 3, 3);
}

TEST(uploads_that_outrun_the_gpu_do_not_overtake_each_other)
{
    REQUIRE_GPU();
    const skf_tensor total = skf_zeros(SKF_DIMS(1000), .device = "cuda");
    for (int i = 1; i <= 200; i++) {
        SKF_SCOPED;
        skf_add_(total, on_gpu(skf_full(SKF_DIMS(1000), i)));
    }
    ASSERT_VALUES(skf_mean(total), 200 * 201 / 2.0);
}

TEST(uploads_of_every_size_arrive)
{
    REQUIRE_GPU();
    static const int64_t sizes[] = {1, 2047, 2049, (9 << 20) + 1, 70000, (5 << 20) + 3};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        SKF_SCOPED;
        const size_t size = (size_t)sizes[i];
        uint8_t *bytes = calloc(2, size);
        for (size_t k = 0; k < size; k++)
            bytes[k] = (uint8_t)((k + i) % 251);
        skf_read(skf_from(bytes, SKF_DIMS(sizes[i]), .dtype = SKF_U8, .device = "cuda"), bytes + size, size);
        ck_assert(memcmp(bytes, bytes + size, size) == 0);
        free(bytes);
    }
}

TEST_LOOP(a_bad_index_stops_the_optimizer_and_is_reported_once, 2)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    const skf_tensor weight = skf_ones(SKF_DIMS(2, 2), .requires_grad = true);
    skf_optimizer *optimizer = skf_sgd(NULL, 1, .tensors = &weight, .tensor_count = 1);
    const skf_tensor indices = skf_from(((int64_t[]){0, 7}), SKF_DIMS(2), .dtype = SKF_I64);
    skf_backward(index ? skf_cross_entropy(weight, indices) : skf_sum(skf_embedding(indices, weight)));
    skf_optimizer_step(optimizer);
    skf_synchronize();
    ASSERT_ERROR(SKF_EINVAL, index ? "label 7 is out of range for 2 classes" : "index 7 is out of range");
    ASSERT_VALUES(weight, 1, 1, 1, 1);
    skf_optimizer_zero_grad(optimizer);
    skf_backward(skf_sum(weight));
    skf_optimizer_step(optimizer);
    ASSERT_VALUES(weight, 0, 0, 0, 0);
    skf_optimizer_free(optimizer);
}

TEST(an_integer_divided_by_zero_is_reported_by_the_next_wait)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    const skf_tensor x = skf_arange(0, 3, 1, .dtype = SKF_I64);
    skf_remainder(x, x);
    skf_synchronize();
    ASSERT_ERROR(SKF_EINVAL, "remainder: an integer is divided by zero");
    ASSERT_VALUES(skf_floor_divide(skf_add(x, skf_scalar(INT64_MAX - 2)), skf_scalar(INT64_MAX)), 0, 0, 1);
}

TEST(running_out_of_memory_is_recoverable)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    const skf_tensor kept = skf_ones(SKF_DIMS(2));
    skf_zeros(SKF_DIMS((int64_t)1 << 40));
    ASSERT_ERROR(SKF_ENOMEM, "out of memory on cuda:0");
    ASSERT_VALUES(skf_add(kept, kept), 2, 2);
}

static void *multiply_often(void *total)
{
    SKF_SCOPED;
    skf_set_device("cuda");
    for (int i = 0; i < 20; i++)
        *(double *)total += skf_item(skf_sum(skf_matmul(skf_full(SKF_DIMS(2, 3), i), skf_ones(SKF_DIMS(3, 1)))));
    return NULL;
}

TEST(threads_share_a_gpu)
{
    REQUIRE_GPU();
    pthread_t threads[3];
    double totals[3] = {0};
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, multiply_often, &totals[i]);
    for (int i = 0; i < 3; i++) {
        pthread_join(threads[i], NULL);
        ck_assert_double_eq(totals[i], 6 * 190);
    }
}

TEST(a_forked_child_gets_errors)
{
    REQUIRE_GPU();
    const skf_tensor t = skf_ones(SKF_DIMS(2), .device = "cuda");
    const pid_t child = fork();
    if (child == 0) {
        skf_add(t, t);
        const bool refused = skf_error() == SKF_EDEVICE && strstr(skf_error_message(), "forked");
        skf_error_clear();
        _exit(refused && skf_set_device("cuda") == SKF_EDEVICE ? 0 : 1);
    }
    int status = 1;
    waitpid(child, &status, 0);
    ck_assert_int_eq(status, 0);
}

/* The emulated time of a first convolution. Its cuDNN's engines take 3, 2 and 1 ms; the second needs 2 MiB of
 * workspace, and the third uses tensor cores and is not deterministic. A fourth takes no time, but is
 * Winograd's, and so is never tried. Timing runs each four times. */
static int first_convolution_ms(void)
{
    const pid_t child = fork();
    if (child == 0) {
        skf_set_device("cuda");
        skf_set_layout_autotune(false);
        void *start = mark_gpu();
        const double sum = skf_item(skf_conv2d(skf_ones(SKF_DIMS(1, 2, 3, 3)), skf_ones(SKF_DIMS(1, 2, 3, 3))));
        _exit(sum == 18 ? (int)lround(milliseconds_since(start)) : 0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    return WEXITSTATUS(status);
}

TEST(the_fastest_allowed_plan_is_chosen_and_saved_for_the_next_process)
{
    REQUIRE_EMULATOR();
    ck_assert_int_eq(first_convolution_ms(), 4 * (3 + 2 + 1) + 1);
    ck_assert_int_eq(first_convolution_ms(), 1);
    skf_set_tf32(false, false);
    ck_assert_int_eq(first_convolution_ms(), 4 * (3 + 2) + 2);
    ck_assert_int_eq(first_convolution_ms(), 2);
    setenv("SKIFF_CUDA_WORKSPACE_MB", "1", 1);
    ck_assert_int_eq(first_convolution_ms(), 4 * 3 + 3);
    skf_set_deterministic(true);
    ck_assert_int_eq(first_convolution_ms(), 3);
}

TEST(a_damaged_file_of_plans_is_ignored)
{
    REQUIRE_EMULATOR();
    const int tuned = first_convolution_ms();
    glob_t found;
    ck_assert_int_eq(glob(temp_path("cache/Emulated-GPU-3sm-cudnn*.plans"), 0, NULL, &found), 0);
    ck_assert_int_eq(truncate(found.gl_pathv[0], 100), 0);
    globfree(&found);
    ck_assert_int_eq(first_convolution_ms(), tuned);
    ck_assert_int_eq(first_convolution_ms(), 1);
}
