/* Runs samples, and compares their results. */
#include "tests/samples/trial.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static int reports;

void report_sample(const sample *row, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%s:%d: %s: ", row->file, row->line, row->text);
    vprintf(format, arguments);
    putchar('\n');
    fflush(stdout);
    va_end(arguments);
    reports++;
}

bool report_error(const sample *row, const char *label)
{
    if (skf_error() == SKF_OK)
        return false;
    report_sample(row, "%s: %s", label, skf_error_message());
    skf_error_clear();
    return true;
}

void walk_samples(void (*check)(const sample *row, int variant), int variant)
{
    for (size_t i = 0; sample_at(i); i++) {
        const sample *row = sample_at(i);
        const int64_t live = skf_counter(SKF_LIVE_TENSORS);
        const skf_scope scope = skf_scope_begin();
        check(row, variant);
        skf_scope_end(scope);
        report_error(row, "left an error");
        if (skf_counter(SKF_LIVE_TENSORS) != live)
            report_sample(row, "leaks tensors");
    }
    ck_assert_msg(reports == 0, "%d faults, listed above", reports);
}

static skf_tensor place(skf_tensor values, skf_dtype dtype, const conditions *how, int position)
{
    const int layout = how->layout == MIXED_LAYOUTS ? (position + 1) % LAYOUT_COUNT : how->layout;
    return lay_out(skf_to(values, .dtype = dtype, .device = how->device), (memory_layout)layout);
}

/* Fixed weights for the elements of t, mostly of one sign so that sums of them do not cancel. */
static skf_tensor weights_for(skf_tensor t, const conditions *how, int position)
{
    const sample_input weights = {.shape = skf_shape(t), .low = skf_numel(t) == 1 ? 0.5 : -1, .high = 2};
    return place(sample_values(&weights, (uint64_t)position + 100), skf_dtype_of(t), how, position);
}

/* Differentiates by those of the inputs that require it. */
static void differentiate(const skf_tensor *outputs, const skf_tensor *seeds, size_t output_count,
                          const skf_tensor *inputs, int input_count, bool create_graph, skf_tensor *gradients)
{
    skf_tensor wanted[SAMPLE_INPUTS + 1], results[SAMPLE_INPUTS + 1];
    int positions[SAMPLE_INPUTS + 1];
    size_t count = 0;
    for (int i = 0; i < input_count; i++) {
        if (!skf_is_none(inputs[i]) && skf_requires_grad(inputs[i])) {
            positions[count] = i;
            wanted[count++] = inputs[i];
        }
    }
    if (skf_backward_many(outputs, output_count, .grads = seeds, .inputs = wanted, .input_count = count,
                          .results = results, .allow_unused = true, .retain_graph = true,
                          .create_graph = create_graph) == SKF_OK)
        for (size_t i = 0; i < count; i++)
            gradients[positions[i]] = results[i];
}

static void differentiate_again(trial *result, const conditions *how)
{
    skf_set_requires_grad(result->seed, true);
    differentiate(&result->output, &result->seed, 1, result->inputs, SAMPLE_INPUTS, true, result->recorded);
    skf_tensor outputs[SAMPLE_INPUTS], seeds[SAMPLE_INPUTS], inputs[SAMPLE_INPUTS + 1];
    size_t count = 0;
    for (int i = 0; i < SAMPLE_INPUTS; i++) {
        inputs[i] = result->inputs[i];
        if (skf_is_none(result->recorded[i]))
            continue;
        result->directions[i] = weights_for(result->recorded[i], how, i);
        if (skf_requires_grad(result->recorded[i])) {
            outputs[count] = result->recorded[i];
            seeds[count++] = result->directions[i];
        }
    }
    inputs[SAMPLE_INPUTS] = result->seed;
    if (count > 0)
        differentiate(outputs, seeds, count, inputs, SAMPLE_INPUTS + 1, false, result->second);
}

trial run_trial(const sample *row, conditions how)
{
    trial result = {.how = how, .output = SKF_NONE};
    how.device = how.device ? how.device : "cpu";
    skf_set_device(how.device);
    skf_set_layout_autotune(how.autotune);
    skf_set_fusion(false); /* or the inputs would be deferred casts, which no tuned kernel takes */
    skf_set_tf32(false, false);
    for (int i = 0; i < sample_input_count(row); i++) {
        const sample_input *input = &row->inputs[i];
        const skf_tensor values = how.values ? how.values[i] : sample_values(input, (uint64_t)i);
        result.inputs[i] = place(values, sample_dtype(input, how.dtype), &how, i);
        if (!input->constant && !how.inference && (!how.only_input || how.only_input == i + 1))
            skf_set_requires_grad(result.inputs[i], true);
    }
    skf_set_fusion(how.fusion);
    skf_seed(1);
    /* Should the call crash, Check names the row. */
    _mark_point(row->file, row->line);
    result.output = row->call(result.inputs);
    if (skf_error() == SKF_OK && skf_requires_grad(result.output)) {
        result.seed = weights_for(result.output, &how, SAMPLE_INPUTS);
        _mark_point(row->file, row->line);
        differentiate(&result.output, &result.seed, 1, result.inputs, SAMPLE_INPUTS, false, result.first);
        if (skf_error() == SKF_OK)
            differentiate_again(&result, &how);
    }
    return result;
}

/* Eight roundings of f16 or bf16. In f32 and f64 long sums round at every step, and Winograd's transforms magnify. */
double tolerance_of(skf_dtype dtype)
{
    return dtype == SKF_F64 ? 1e-11 : dtype == SKF_F32 ? 5e-5 : dtype == SKF_F16 ? 8 * 0x1p-11 : 8 * 0x1p-8;
}

static void compare(const sample *row, const char *label, const char *part, int position, skf_tensor actual,
                    skf_tensor expected, double tolerance)
{
    if (skf_is_none(actual) && skf_is_none(expected))
        return;
    /* An absent gradient is a zero one. */
    actual = skf_is_none(actual) ? skf_full_like(expected, 0) : actual;
    expected = skf_is_none(expected) ? skf_full_like(actual, 0) : expected;
    const skf_dims shape = skf_shape(actual), expected_shape = skf_shape(expected);
    if (shape.rank != expected_shape.rank || memcmp(shape.dim, expected_shape.dim, sizeof shape.dim) != 0) {
        report_sample(row, "%s: %s %d has another shape", label, part, position);
        return;
    }
    double *values = read_doubles(actual), *expected_values = read_doubles(expected);
    const double error = relative_error(values, expected_values, skf_numel(actual), 0);
    if (error > tolerance)
        report_sample(row, "%s: %s %d is off by %.3g, where %.3g is allowed", label, part, position, error, tolerance);
    free(values);
    free(expected_values);
}

void compare_trials(const sample *row, const char *label, const trial *actual, const trial *expected,
                    skf_dtype precision)
{
    if (report_error(row, label))
        return;
    const double tolerance = tolerance_of(precision);
    compare(row, label, "output", 0, actual->output, expected->output, tolerance);
    for (int i = 0; i < sample_input_count(row); i++) {
        compare(row, label, "after the call, input", i, actual->inputs[i], expected->inputs[i], tolerance);
        if (!skf_requires_grad(actual->inputs[i]))
            continue;
        if (!skf_is_none(actual->first[i]) && skf_dtype_of(actual->first[i]) != skf_dtype_of(actual->inputs[i]))
            report_sample(row, "%s: gradient %d has another dtype than its input", label, i);
        compare(row, label, "gradient", i, actual->first[i], expected->first[i], tolerance);
        compare(row, label, "recorded gradient", i, actual->recorded[i], expected->first[i], tolerance);
    }
    /* Trials that were asked for different first gradients differentiate different sums of them. */
    if (actual->how.inference != expected->how.inference || actual->how.only_input != expected->how.only_input)
        return;
    /* A second gradient is a chain of several times as many ops. */
    for (int i = 0; i <= SAMPLE_INPUTS; i++)
        compare(row, label, "second gradient", i, actual->second[i], expected->second[i], 4 * tolerance);
}
