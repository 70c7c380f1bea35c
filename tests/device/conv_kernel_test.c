/* Every algorithm of the CPU's convolution kernel, in every pass, against a plain loop in f64. */
#include "core/observe/profile.h"
#include "device/cpu/conv/geometry.h"
#include "device/cpu/runtime/cpu.h"
#include "device/device.h"
#include "device/kernels/formulas.h"
#include "device/kernels/int8.h"
#include "tests/test.h"

#include <omp.h>
#include <stdlib.h>

static uint64_t state;

static int64_t between(int64_t low, int64_t high)
{
    state = state * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)((state >> 33) % (uint64_t)(high - low + 1));
}

static const skf__window_axis unit = {.input = 1, .output = 1, .kernel = 1, .stride = 1, .dilation = 1};

static skf__window_axis axis_of(int64_t input, int64_t kernel, int64_t stride, int64_t dilation, int64_t before,
                                int64_t after)
{
    skf__window_axis axis = {input, 0, kernel, stride, dilation, before, after};
    axis.input = skf__max(input, skf__window_extent(&axis) - before - after);
    axis.output = (axis.input + before + after - skf__window_extent(&axis)) / stride + 1;
    return axis;
}

static skf__conv_args square_conv(int64_t batch, int64_t in, int64_t out, int64_t groups, int64_t side, int64_t kernel,
                                  int64_t stride)
{
    const skf__window_axis axis = axis_of(side, kernel, stride, 1, kernel / 2, kernel / 2);
    return (skf__conv_args){.dtype = SKF_F32,
                            .channels_last = true,
                            .batch = batch,
                            .groups = groups,
                            .in_channels = in,
                            .out_channels = out,
                            .window = {2, {unit, axis, axis}}};
}

static skf__conv_args random_conv(int64_t groups, int64_t in, int64_t out)
{
    skf__conv_args args = square_conv(between(1, 3), groups * in, groups * out, groups, 1, 1, 1);
    args.window.rank = (int32_t)between(1, 3);
    for (int32_t i = SKF__WINDOW_AXES - args.window.rank; i < SKF__WINDOW_AXES; i++)
        args.window.axis[i] = axis_of(between(1, 24 / args.window.rank - 2), between(1, 5 - args.window.rank),
                                      between(1, 3), between(1, 2), between(0, 3), between(0, 2));
    return args;
}

/* An operand as the kernel sees it, in an allocation of its exact size, and its values. */
typedef struct {
    void *data;
    double *values;
    int64_t count;
} operand;

static operand random_operand(skf_dtype dtype, int64_t count)
{
    const operand o = {malloc((size_t)count * skf__dtype_size(dtype)), calloc((size_t)count, sizeof(double)), count};
    for (int64_t i = 0; i < count; i++) {
        skf__store_double(o.data, dtype, i, (double)between(-1000, 1000) / 1000);
        o.values[i] = skf__load_double(o.data, dtype, i);
    }
    return o;
}

static int64_t offset_of(const skf__conv_args *args, int64_t outer, int64_t channel, int64_t channels, int64_t cell,
                         int64_t cells)
{
    return args->channels_last ? (outer * cells + cell) * channels + channel
                               : (outer * channels + channel) * cells + cell;
}

static int64_t input_cell(const skf__window *window, int64_t output, int64_t tap)
{
    const skf__window_axis *d = &window->axis[0], *h = &window->axis[1], *w = &window->axis[2];
    const int64_t z =
        output / w->output / h->output * d->stride + tap / w->kernel / h->kernel * d->dilation - d->before;
    const int64_t y =
        output / w->output % h->output * h->stride + tap / w->kernel % h->kernel * h->dilation - h->before;
    const int64_t x = output % w->output * w->stride + tap % w->kernel * w->dilation - w->before;
    const bool inside = z >= 0 && z < d->input && y >= 0 && y < h->input && x >= 0 && x < w->input;
    return inside ? (z * h->input + y) * w->input + x : -1;
}

/* Adds the pass's products to the operand that it writes. */
static void convolve_plainly(const skf__conv_args *args, double *x, double *w, double *y)
{
    const int64_t inputs = skf__window_inputs(&args->window), outputs = skf__window_outputs(&args->window);
    const int64_t taps = skf__window_taps(&args->window), channels = args->in_channels / args->groups;
    const int64_t x_step = args->channels_last ? 1 : inputs, w_step = args->channels_last ? 1 : taps;
    for (int64_t i = 0; i < args->batch * outputs * taps; i++) {
        const int64_t image = i / taps / outputs, output = i / taps % outputs, tap = i % taps;
        const int64_t cell = input_cell(&args->window, output, tap);
        for (int64_t filter = 0; cell >= 0 && filter < args->out_channels; filter++) {
            const int64_t first = filter / (args->out_channels / args->groups) * channels;
            double *xs = x + offset_of(args, image, first, args->in_channels, cell, inputs);
            double *ws = w + offset_of(args, filter, 0, channels, tap, taps);
            double *ys = y + offset_of(args, image, filter, args->out_channels, output, outputs);
            for (int64_t c = 0; c < channels; c++) {
                if (args->pass == SKF__CONV_FORWARD)
                    *ys += xs[c * x_step] * ws[c * w_step];
                else if (args->pass == SKF__CONV_INPUT_GRADIENT)
                    xs[c * x_step] += *ys * ws[c * w_step];
                else
                    ws[c * w_step] += *ys * xs[c * x_step];
            }
        }
    }
}

static void free_operands(const operand all[4])
{
    for (size_t i = 0; i < 4; i++) {
        free(all[i].data);
        free(all[i].values);
    }
}

/* Errors are measured against the largest result. Returns whether oneDNN ran. */
static bool check_pass(skf__conv_args args, double tolerance)
{
    const operand x = random_operand(args.dtype, args.batch * args.in_channels * skf__window_inputs(&args.window));
    const operand y = random_operand(args.dtype, args.batch * args.out_channels * skf__window_outputs(&args.window));
    const operand w = random_operand(args.dtype, skf__conv_weights(&args));
    const bool correlates = args.pass == SKF__CONV_WEIGHT_GRADIENT, forward = args.pass == SKF__CONV_FORWARD;
    const operand result = correlates ? w : forward ? y : x;
    const operand bias = random_operand(args.dtype, forward ? args.out_channels : args.in_channels);
    args.x = x.data;
    args.w = w.data;
    args.y = y.data;
    args.bias = !correlates && between(0, 1) ? bias.data : NULL;
    args.epilogue = !correlates && between(0, 1) ? SKF__FORMULA_RELU : 0;
    const int64_t inner = args.channels_last ? 1 : result.count / args.batch / bias.count;
    for (int64_t i = 0; i < result.count; i++) {
        skf__store_double(result.data, args.dtype, i, NAN);
        result.values[i] = args.bias ? bias.values[i / inner % bias.count] : 0;
    }
    convolve_plainly(&args, x.values, w.values, y.values);
    skf__notes notes = {0};
    skf__self()->kernel_notes = &notes;
    ck_assert(SKF__RUN(skf__cpu(), conv, &args));
    skf__self()->kernel_notes = NULL;
    double largest = 1;
    for (int64_t i = 0; i < result.count; i++)
        largest = fmax(largest, fabs(result.values[i]));
    for (int64_t i = 0; i < result.count; i++) {
        const double expected = args.epilogue ? fmax(result.values[i], 0) : result.values[i];
        const double got = skf__load_double(result.data, args.dtype, i);
        if (!(fabs(got - expected) <= tolerance * largest))
            ck_abort_msg("pass %d, %d to %d channels in %d groups: element %d is %g, not %g", (int)args.pass,
                         (int)args.in_channels, (int)args.out_channels, (int)args.groups, (int)i, got, expected);
    }
    free_operands((const operand[]){x, y, w, bias});
    return strstr(notes.text, "onednn");
}

/* Returns how many of the three passes oneDNN ran. */
static int check(skf__conv_args args, skf__conv_algorithm algorithm, double tolerance)
{
    *skf__forced_conv_algorithm() = algorithm;
    int by_onednn = 0;
    for (int32_t pass = SKF__CONV_FORWARD; pass <= SKF__CONV_WEIGHT_GRADIENT; pass++) {
        args.pass = (skf__conv_pass)pass;
        by_onednn += check_pass(args, tolerance);
    }
    *skf__forced_conv_algorithm() = SKF__CONV_BY_RULE;
    return by_onednn;
}

#define DIRECT 2e-6
#define WINOGRAD 1e-5

TEST(gemm_takes_any_geometry)
{
    for (state = 1; index < 150; index++)
        check(random_conv(between(1, 3), between(1, 19), between(1, 21)), SKF__CONV_GEMM, DIRECT);
}

TEST(gemm_crosses_block_and_thread_boundaries)
{
    check(square_conv(2, 70, 37, 1, 13, 3, 2), SKF__CONV_GEMM, DIRECT);
    check(square_conv(1, 530, 600, 1, 7, 1, 1), SKF__CONV_GEMM, DIRECT);
    check(square_conv(3, 24, 144, 1, 28, 1, 1), SKF__CONV_GEMM, DIRECT);
    check(square_conv(2, 64, 80, 1, 15, 1, 2), SKF__CONV_GEMM, DIRECT);
    check(square_conv(2, 3, 64, 1, 41, 7, 2), SKF__CONV_GEMM, DIRECT);
    check(square_conv(9, 1, 32, 1, 28, 3, 1), SKF__CONV_GEMM, DIRECT);
    check(square_conv(1, 300, 300, 1, 4, 3, 2), SKF__CONV_GEMM, DIRECT);
    check(square_conv(2, 96, 48, 3, 14, 3, 1), SKF__CONV_GEMM, DIRECT);
}

TEST(depthwise_takes_any_geometry_and_multiplier)
{
    for (state = 2; index < 150; index++)
        check(random_conv(between(2, 70), 1, index % 3 ? 1 : between(2, 3)), SKF__CONV_DEPTHWISE, DIRECT);
}

TEST(depthwise_takes_any_geometry_in_whole_vectors)
{
    for (state = 11; index < 120; index++)
        check(random_conv(16 * between(1, 3), 1, 1), SKF__CONV_DEPTHWISE, DIRECT);
    for (int64_t stride = 1; stride <= 2; stride++) {
        check(square_conv(2, 32, 32, 32, 41, 3, stride), SKF__CONV_DEPTHWISE, DIRECT);
        skf__conv_args long_rows = square_conv(2, 16, 16, 16, 1, 1, 1);
        long_rows.window.axis[2] = axis_of(1301, 3, stride, 2, 2, 1);
        check(long_rows, SKF__CONV_DEPTHWISE, DIRECT);
    }
}

TEST(depthwise_crosses_segment_and_thread_boundaries)
{
    for (int64_t stride = 1; stride <= 2; stride++) {
        skf__conv_args low = square_conv(2, 48, 48, 48, 15, 3, stride);
        low.dtype = SKF_BF16;
        check(low, SKF__CONV_DEPTHWISE, 8e-3);
        check(square_conv(3, 40, 40, 40, 57, 3, stride), SKF__CONV_DEPTHWISE, DIRECT);
        check(square_conv(2, 150, 150, 150, 7, 3, stride), SKF__CONV_DEPTHWISE, DIRECT);
        skf__conv_args long_rows = square_conv(2, 9, 9, 9, 1, 1, 1);
        long_rows.window.axis[2] = axis_of(1301, 5, stride, 3, 4, 1);
        check(long_rows, SKF__CONV_DEPTHWISE, DIRECT);
    }
}

TEST(depthwise_takes_narrow_groups)
{
    for (state = 7; index < 90; index++)
        check(random_conv(between(2, 11), 2 << index % 3, 2 << index % 3), SKF__CONV_DEPTHWISE, DIRECT);
    for (int64_t members = 2; members <= 8; members *= 2)
        check(square_conv(2, 40, 40, 40 / members, 19, 3, 1), SKF__CONV_DEPTHWISE, DIRECT);
}

TEST(winograd_takes_any_size_padding_and_depth)
{
    for (state = 3; index < 60; index++) {
        skf__conv_args args = square_conv(between(1, 3), between(1, 40), between(1, 40), 1, 1, 1, 1);
        for (int32_t i = 1; i < SKF__WINDOW_AXES; i++)
            args.window.axis[i] = axis_of(between(1, 11), 3, 1, 1, between(0, 3), between(0, 3));
        if (index % 4 == 0) {
            args.window.rank = 3;
            args.window.axis[0] = axis_of(between(1, 4), between(1, 3), 1, 1, between(0, 1), between(0, 1));
        }
        check(args, SKF__CONV_WINOGRAD, WINOGRAD);
    }
}

TEST(winograd_crosses_block_and_thread_boundaries)
{
    check(square_conv(11, 17, 23, 1, 22, 3, 1), SKF__CONV_WINOGRAD, WINOGRAD);
    check(square_conv(1, 290, 275, 1, 6, 3, 1), SKF__CONV_WINOGRAD, WINOGRAD);
    check(square_conv(300, 700, 70, 1, 1, 3, 1), SKF__CONV_WINOGRAD, WINOGRAD);
}

TEST(every_algorithm_shares_its_work_among_many_threads)
{
    omp_set_num_threads(12);
    check(square_conv(2, 70, 100, 1, 14, 3, 1), SKF__CONV_WINOGRAD, WINOGRAD);
    check(square_conv(9, 16, 16, 1, 30, 3, 1), SKF__CONV_WINOGRAD, WINOGRAD);
    check(square_conv(2, 70, 100, 2, 20, 3, 2), SKF__CONV_GEMM, DIRECT);
    check(square_conv(2, 70, 70, 70, 40, 3, 1), SKF__CONV_DEPTHWISE, DIRECT);
}

TEST(the_rules_pick_an_algorithm_that_is_right)
{
    check(square_conv(2, 64, 64, 16, 28, 3, 1), SKF__CONV_BY_RULE, DIRECT);
    check(square_conv(2, 64, 64, 8, 28, 3, 2), SKF__CONV_BY_RULE, DIRECT);
    check(square_conv(2, 3, 32, 1, 45, 4, 2), SKF__CONV_BY_RULE, DIRECT);
    check(square_conv(2, 32, 3, 1, 28, 3, 1), SKF__CONV_BY_RULE, WINOGRAD);
    check(square_conv(2, 48, 48, 1, 16, 5, 2), SKF__CONV_BY_RULE, DIRECT);
}

TEST(onednn_agrees_wherever_it_has_a_kernel)
{
#ifdef SKF__WITHOUT_onednn
    SKIP("this build leaves out oneDNN");
#endif
    int passes = 0;
    for (state = 4; index < 30; index++) {
        skf__conv_args args = random_conv(between(1, 2), 8 * between(1, 2), 8 * between(1, 2));
        args.channels_last = index % 3 != 0;
        passes += check(args, SKF__CONV_ONEDNN, DIRECT);
    }
    ck_assert_int_gt(passes, 0);      /* how many it declines depends on the processor */
    for (int run = 0; run < 2; run++) /* the second finds its primitives in the cache */
        ck_assert_int_eq(check(square_conv(2, 32, 48, 1, 14, 3, 2), SKF__CONV_ONEDNN, DIRECT), 3);
}

TEST_LOOP(every_dtype_runs_in_either_order, 4)
{
    const skf_dtype dtypes[] = {SKF_F32, SKF_F64, SKF_F16, SKF_BF16};
    const double tolerances[] = {WINOGRAD, 1e-14, 1e-3, 8e-3};
    state = 5;
    for (int32_t i = 0; i < 48; i++) {
        skf__conv_args args = i < 2    ? square_conv(2, 5, 7, 1, 4, 1, 1)
                              : i < 4  ? square_conv(2, 32, 32, 1, 12, 3, 1)
                              : i < 6  ? square_conv(2, 35, 35, 35, 13, 3, 1)
                              : i < 16 ? random_conv(between(2, 40), 1, between(1, 2))
                                       : random_conv(between(1, 2), between(1, 6), between(1, 6));
        args.dtype = dtypes[index];
        args.channels_last = i % 2;
        check(args, SKF__CONV_BY_RULE, tolerances[index]);
    }
}

TEST(a_large_batch_is_converted_a_few_images_at_a_time)
{
    skf__conv_args args = square_conv(3, 2, 2, 1, 620, 1, 1);
    args.channels_last = false;
    check(args, SKF__CONV_BY_RULE, DIRECT);
}

/* Multiples of `step`, of which half are at the ends of the range, where 16-bit sums of pairs would saturate. */
static operand random_bytes(int64_t count, int64_t low, int64_t high, int64_t step)
{
    const operand o = {calloc((size_t)count + SKF__INT8_SLACK, 1), calloc((size_t)count, sizeof(double)), count};
    for (int64_t i = 0; i < count; i++) {
        const int64_t value = between(0, 1) ? between(low, high) : between(0, 1) ? low : high;
        ((int8_t *)o.data)[i] = (int8_t)(value - value % step);
        o.values[i] = ((int8_t *)o.data)[i];
    }
    return o;
}

/* Runs twice, the second time on kept weights, and says whether oneDNN did the work. */
static bool check_int8_pass(skf__conv_args conv, int64_t weight_step)
{
    const bool forward = conv.pass == SKF__CONV_FORWARD;
    const skf__channels in = skf__conv_operand(&conv, forward ? SKF__CONV_INPUT_GRADIENT : SKF__CONV_FORWARD);
    const skf__channels out = skf__conv_operand(&conv, conv.pass);
    const operand read = random_bytes(in.outer * in.channels, conv.dtype == SKF_I8 ? -128 : 0, 127, 1);
    const operand w = random_bytes(skf__conv_weights(&conv), -127, 127, weight_step);
    const operand sums = random_operand(SKF_F32, out.outer * out.channels),
                  ones = random_operand(SKF_F32, out.channels);
    for (int64_t i = 0; i < ones.count; i++)
        ((float *)ones.data)[i] = 1;
    memset(sums.values, 0, (size_t)sums.count * sizeof(double));
    convolve_plainly(&conv, (forward ? read : sums).values, w.values, (forward ? sums : read).values);
    *(forward ? &conv.x : &conv.y) = read.data;
    conv.w = w.data;
    skf__kept_weights kept = {0};
    skf__notes notes = {0};
    skf__self()->kernel_notes = &notes;
    for (int run = 0; run < 2; run++) {
        memset(sums.data, 0xff, (size_t)sums.count * sizeof(float));
        ck_assert(skf__cpu_int8(skf__cpu(), &(skf__int8_args){conv, &kept, 1, ones.data, .step_count = 1,
                                                              .result = {sums.data, 0}, .seen = &(uint32_t){0}}));
        for (int64_t i = 0; i < sums.count; i++)
            if (((float *)sums.data)[i] != sums.values[i])
                ck_abort_msg("%s, pass %d, %d to %d channels in %d groups: element %d is %g, not %g", notes.text,
                             (int)conv.pass, (int)conv.in_channels, (int)conv.out_channels, (int)conv.groups, (int)i,
                             ((float *)sums.data)[i], sums.values[i]);
    }
    skf__self()->kernel_notes = NULL;
    skf__kept_weights_clear(&kept);
    free_operands((const operand[]){read, w, sums, ones});
    return strstr(notes.text, "onednn");
}

/* Returns how many of its four cases oneDNN ran. Without VNNI it halves the weights for a signed input, so even ones
 * stand in where it is forced. */
static int check_int8(skf__conv_args conv, skf__conv_algorithm algorithm)
{
    int by_onednn = 0;
    *skf__forced_conv_algorithm() = algorithm;
    for (int i = 0; i < 4; i++) {
        conv.pass = i < 2 ? SKF__CONV_FORWARD : SKF__CONV_INPUT_GRADIENT;
        conv.dtype = i % 2 ? SKF_I8 : SKF_U8;
        by_onednn += check_int8_pass(conv, algorithm == SKF__CONV_ONEDNN && conv.dtype == SKF_I8 ? 2 : 1);
    }
    *skf__forced_conv_algorithm() = SKF__CONV_BY_RULE;
    return by_onednn;
}

static const skf__conv_algorithm int8_algorithms[] = {SKF__CONV_BY_RULE, SKF__CONV_GEMM, SKF__CONV_ONEDNN};

TEST_LOOP(int8_sums_are_exact_in_any_geometry, 3)
{
    state = 6;
    for (int i = 0; i < 60; i++)
        check_int8(i % 4 == 0   ? random_conv(between(2, 40), 1, between(1, 2))
                   : i % 4 == 1 ? random_conv(between(2, 3), 4 * between(1, 3), 4 * between(1, 5))
                                : random_conv(1, between(1, i % 2 ? 3 : 19), between(1, 37)),
                   int8_algorithms[index]);
}

TEST_LOOP(int8_sums_cross_group_and_thread_boundaries, 3)
{
#ifdef SKF__WITHOUT_onednn
    if (int8_algorithms[index] == SKF__CONV_ONEDNN)
        SKIP("this build leaves out oneDNN");
#endif
    omp_set_num_threads(index == 1 ? 5 : 2);
    const skf__conv_args convs[] = {square_conv(13, 1, 32, 1, 28, 3, 1),  square_conv(2, 3, 24, 1, 41, 7, 2),
                                    square_conv(3, 32, 40, 1, 14, 3, 1),  square_conv(5, 8, 100, 1, 29, 1, 1),
                                    square_conv(1, 700, 300, 1, 1, 1, 1), square_conv(2, 48, 48, 48, 15, 3, 2)};
    for (size_t i = 0; i < SKF__COUNT(convs); i++) {
        const int by_onednn = check_int8(convs[i], int8_algorithms[index]);
        ck_assert(int8_algorithms[index] != SKF__CONV_GEMM || by_onednn == 0);
#ifdef __x86_64__
        ck_assert(int8_algorithms[index] != SKF__CONV_ONEDNN || by_onednn >= 2);
#endif
    }
}
