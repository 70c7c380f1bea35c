/* The CPU device: its allocator, its vector maths and its threads. */
#include "device/allocator.h"
#include "device/device.h"
#include "tests/test.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int64_t large_allocations;
static size_t most_bytes = SIZE_MAX;

static void *watching_malloc(size_t bytes)
{
    large_allocations += bytes > 16384;
    return bytes > most_bytes ? NULL : malloc(bytes);
}

TEST(blocks_never_overlap_and_merge_again)
{
    enum { BLOCKS = 64 };
    skf__memory blocks[BLOCKS] = {{0}};
    size_t sizes[BLOCKS] = {0};
    uint32_t state = 1;
    for (int round = 0; round < 4000; round++) {
        state = state * 1664525 + 1013904223;
        const uint32_t i = state >> 26;
        const unsigned char *data = blocks[i].data;
        if (data && (data[0] != i || data[sizes[i] - 1] != i))
            ck_abort_msg("block %u was overwritten", i);
        skf__deallocate(&blocks[i]);
        sizes[i] = 1 + (state >> 8) % 50000;
        blocks[i] = skf__allocate(skf__cpu(), sizes[i]);
        memset(blocks[i].data, (int)i, sizes[i]);
    }
    for (int i = 0; i < BLOCKS; i++)
        skf__deallocate(&blocks[i]);
    skf_set_allocator(watching_malloc, free);
    for (int i = 0; i < 3; i++)
        blocks[i] = skf__allocate(skf__cpu(), 1000000);
    ck_assert_int_eq(large_allocations, 0);
}

TEST(a_repeated_step_asks_the_system_for_no_tensor_data)
{
    const skf_tensor x = skf_randn(SKF_DIMS(600, 600), .requires_grad = true);
    skf_set_allocator(watching_malloc, free);
    for (int step = 0; step < 5; step++) {
        SKF_SCOPED;
        large_allocations = step < 2 ? INT32_MIN : step == 2 ? 0 : large_allocations;
        skf_backward(skf_sum(skf_tanh(skf_mul(x, x))));
    }
    ck_assert_int_eq(large_allocations, 0);
}

TEST(running_out_of_memory_is_recoverable)
{
    skf_set_allocator(watching_malloc, free);
    most_bytes = 3 << 20;
    const int64_t live = skf_counter(SKF_LIVE_BYTES);
    skf_zeros(SKF_DIMS(1 << 20));
    ASSERT_ERROR(SKF_ENOMEM, "4194304 bytes");
    ASSERT_VALUES(skf_narrow(skf_ones(SKF_DIMS(1 << 19)), 0, -1, 1), 1);
    ck_assert_int_eq(skf_counter(SKF_LIVE_BYTES) - live, 2 << 20);
    ck_assert_int_ge(skf_counter(SKF_PEAK_BYTES), 2 << 20);
}

TEST_LOOP(f32_maths_is_within_a_few_ulp_of_f64, 4)
{
    skf_tensor (*const function)(skf_tensor) =
        (skf_tensor(*[])(skf_tensor)){skf_exp, skf_tanh, skf_sigmoid, skf_erf}[index];
    const skf_tensor x = skf_cat((skf_tensor[]){skf_linspace(-87, 88, 40001), skf_linspace(-1, 1, 40000)}, 2, 0);
    const skf_tensor exact = function(skf_to(x, .dtype = SKF_F64));
    ck_assert_double_le(skf_item(skf_max(skf_abs(skf_div(skf_sub(function(x), exact), exact)))), 4 * FLT_EPSILON);
}

TEST(exp_reaches_both_ends_of_the_range)
{
    const skf_tensor x = skf_from(SKF_FLOATS(-INFINITY, -200, 0, 89, INFINITY, NAN), SKF_DIMS(6));
    ASSERT_VALUES(skf_exp(x), 0, 0, 1, INFINITY, INFINITY, NAN);
    ASSERT_VALUES(skf_tanh(x), -1, -1, 0, 1, 1, NAN);
}

TEST_LOOP(a_large_reorder_keeps_every_element, 3)
{
    const skf_dims shape = (skf_dims[]){SKF_DIMS(3, 70, 33, 9), SKF_DIMS(5, 3, 61, 67), SKF_DIMS(2, 1100, 3, 2)}[index];
    const skf_tensor flat = skf_arange(0, (double)(shape.dim[0] * shape.dim[1] * shape.dim[2] * shape.dim[3]), 1);
    const skf_tensor last = skf_reorder(skf_reshape(flat, shape), SKF_DIMS(0, 2, 3, 1));
    ck_assert_int_eq(skf_strides(last).dim[1], 1);
    ASSERT_CLOSE(skf_flatten(last, 0, -1), flat, 0);
}

TEST(a_forked_child_finishes_a_threaded_op)
{
    const skf_tensor x = skf_ones(SKF_DIMS(1 << 20));
    ASSERT_VALUES(skf_mean(skf_mul(x, x)), 1);
    const pid_t child = fork();
    if (child == 0)
        _exit(skf_item(skf_mean(skf_mul(x, x))) != 1);
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}
