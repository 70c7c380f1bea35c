/* The timing of memory orders, on a pretend device whose clock its kernels advance. */
#include "layout/timing.h"

#include "device/device.h"
#include "device/kernels/conv.h"
#include "device/queue.h"
#include "tests/test.h"

#include <stdlib.h>

static double now, row_major_seconds;
static int32_t convolutions;
static bool capturing;

static bool pretend_conv(skf__device *device, const skf__conv_args *args)
{
    (void)device;
    now += args->channels_last ? 100 : row_major_seconds;
    convolutions++;
    return true;
}

static bool pretend_map(skf__device *device, const skf__map_args *args)
{
    (void)device, (void)args;
    now += 10;
    return true;
}

static void *mark(skf__device *device)
{
    (void)device;
    double *time = capturing ? NULL : malloc(sizeof *time);
    if (time)
        *time = now;
    return time;
}

static double seconds_between(skf__device *device, void *from, void *to)
{
    (void)device;
    return *(double *)to - *(double *)from;
}

static void free_mark(skf__device *device, void *time)
{
    (void)device;
    free(time);
}

/* Each index has verdicts of its own. The memory is the CPU's. */
static skf__device *pretend_device(int32_t index, double seconds)
{
    static const skf__queue queue = {.mark = mark, .seconds_between = seconds_between, .free_mark = free_mark};
    static skf__backend backend;
    static skf__device device = {.is_host = true, .name = "pretend"};
    backend = *skf__cpu()->backend;
    backend.conv = pretend_conv;
    backend.map = pretend_map;
    backend.queue = &queue;
    device.backend = &backend;
    device.index = index;
    row_major_seconds = seconds;
    convolutions = 0;
    return &device;
}

TEST(row_major_must_win_clearly_after_paying_for_two_reorders)
{
    ck_assert(!skf__conv_prefers_channels_last(pretend_device(50, 60), SKF_F32, 2, 64));
    ck_assert(skf__conv_prefers_channels_last(pretend_device(51, 75), SKF_F32, 2, 64));
    ck_assert(skf__conv_prefers_channels_last(pretend_device(52, 200), SKF_F32, 2, 64));
}

TEST(a_verdict_is_remembered_for_its_dtype_and_rank)
{
    ck_assert(!skf__conv_prefers_channels_last(pretend_device(53, 1), SKF_BF16, 3, 64));
    skf__device *device = pretend_device(53, 200);
    ck_assert(!skf__conv_prefers_channels_last(device, SKF_BF16, 3, 32));
    ck_assert_int_eq(convolutions, 0);
    ck_assert(skf__conv_prefers_channels_last(device, SKF_F16, 3, 64));
    ck_assert(skf__conv_prefers_channels_last(device, SKF_BF16, 2, 3));
    ck_assert_int_gt(convolutions, 0);
}

TEST(obvious_cases_captures_and_deterministic_mode_time_nothing)
{
    skf__device *device = pretend_device(54, 1);
    ck_assert(skf__conv_prefers_channels_last(skf__cpu(), SKF_F32, 3, 2));
    ck_assert(skf__conv_prefers_channels_last(device, SKF_BF16, 2, 64));
    capturing = true;
    ck_assert(skf__conv_prefers_channels_last(device, SKF_F32, 2, 64));
    capturing = false;
    skf_set_deterministic(true);
    ck_assert(skf__conv_prefers_channels_last(device, SKF_F32, 2, 64));
    ck_assert_int_eq(convolutions, 0);
    skf_set_deterministic(false);
    ck_assert(!skf__conv_prefers_channels_last(device, SKF_F32, 2, 64));
}
