/* Every sample gives the results of row-major f64 in each dtype and layout, with and without fusion, on each device. */
#include "tests/samples/trial.h"

#include <stdio.h>
#include <stdlib.h>

static const skf_dtype dtypes[] = {SKF_F64, SKF_F32, SKF_BF16, SKF_F16};
static const char *const dtype_names[] = {"f64", "f32", "bf16", "f16"};
static const char *const layout_names[] = {"row-major", "channels-last", "reversed", "strided", "mixed layouts"};
enum { DTYPE_COUNT = sizeof dtypes / sizeof *dtypes };

static trial plainest_trial(const sample *row)
{
    return run_trial(row, (conditions){.dtype = SKF_F64});
}

static void check_under(const sample *row, const trial *expected, int dtype, conditions how)
{
    SKF_SCOPED;
    char label[128];
    snprintf(label, sizeof label, "%s, %s, autotune %s, fusion %s%s%s", dtype_names[dtype], layout_names[how.layout],
             how.autotune ? "on" : "off", how.fusion ? "on" : "off", how.inference ? ", inference" : "",
             how.only_input ? ", one gradient" : "");
    how.dtype = dtypes[dtype];
    const trial actual = run_trial(row, how);
    /* A row without inputs makes f32, whatever is under test. */
    compare_trials(row, label, &actual, expected, sample_input_count(row) ? how.dtype : SKF_F32);
}

static void check_layouts(const sample *row, int dtype, const char *device)
{
    const trial expected = plainest_trial(row);
    if (report_error(row, "f64"))
        return;
    /* Each layout meets both values of each switch, and over the dtypes every pair of values. */
    for (int layout = 0; layout <= MIXED_LAYOUTS; layout++)
        for (int on = 0; on < 2; on++)
            check_under(
                row, &expected, dtype,
                (conditions){.layout = layout, .autotune = on, .fusion = (on + dtype + layout) % 2, .device = device});
    check_under(row, &expected, dtype,
                (conditions){.layout = CHANNELS_LAST, .autotune = true, .fusion = true, .device = device});
    check_under(row, &expected, dtype,
                (conditions){.autotune = true, .fusion = true, .inference = true, .device = device});
}

static void check_cpu(const sample *row, int dtype)
{
    check_layouts(row, dtype, "cpu");
}

static void check_cuda(const sample *row, int dtype)
{
    check_layouts(row, dtype, "cuda");
}

TEST_LOOP(layouts_and_fusion_change_no_result_in_any_dtype, DTYPE_COUNT)
{
    walk_samples(check_cpu, index);
}

TEST_LOOP(cuda_gives_the_results_of_the_cpu, DTYPE_COUNT)
{
    REQUIRE_CUDA();
    walk_samples(check_cuda, index);
}

/* An op saves only what the wanted gradients need, so each one alone takes another path. */
static void check_single_gradients(const sample *row, int dtype)
{
    if (sample_input_count(row) < 2)
        return;
    const trial expected = plainest_trial(row);
    for (int i = 0; !report_error(row, "f64") && i < sample_input_count(row); i++)
        if (!row->inputs[i].constant) {
            const conditions how = {.autotune = true, .fusion = true, .only_input = i + 1};
            const trial single = run_trial(row, (conditions){.dtype = SKF_F64, .only_input = i + 1});
            check_under(row, &expected, dtype, how);
            check_under(row, &single, dtype, how); /* which has the same second gradients too */
        }
}

TEST(a_gradient_is_the_same_when_no_other_is_wanted)
{
    walk_samples(check_single_gradients, 1);
}

static int64_t forward_kernels(const sample *row, bool fusion)
{
    SKF_SCOPED;
    const int layout = row->inputs[0].shape.rank == 4 ? CHANNELS_LAST : ROW_MAJOR;
    const int64_t before = skf_counter(SKF_KERNELS);
    const trial run =
        run_trial(row, (conditions){SKF_F32, layout, .autotune = true, .fusion = fusion, .inference = true});
    free(read_doubles(run.output));
    return skf_counter(SKF_KERNELS) - before;
}

static void check_fused(const sample *row, int variant)
{
    (void)variant;
    if (!(row->traits & SAMPLE_PATTERN))
        return;
    const int64_t plain = forward_kernels(row, false), fused = forward_kernels(row, true);
    if (fused >= plain)
        report_sample(row, "runs %lld kernels with fusion, and %lld without", (long long)fused, (long long)plain);
}

TEST(every_fusion_sample_fuses)
{
    walk_samples(check_fused, 0);
}
