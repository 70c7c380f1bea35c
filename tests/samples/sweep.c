/* The sweeps: their inputs, what counts as right, and the few exemptions. */
#include "tests/samples/sweep.h"

#include "ops/dispatch/table.h"
#include "tests/samples/trial.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONG_AXIS = 1 << 15, QUICK_LONG_AXIS = 1 << 13, MOST_COPIES = 8 };

static const char *const sweep_names[] = {"tails", "huge", "tiny", "top", "offset", "+inf", "-inf", "long"};

static const struct format {
    skf_dtype dtype;
    const char *name;
    double smallest, largest;        /* normal numbers */
    double scales[SWEEP_OFFSET + 1]; /* of the inputs; the last is what is added */
} formats[] = {
    {SKF_F32, "f32", FLT_MIN, FLT_MAX, {0x1p4, 0x1p66, 0x1p-80, 0x1p124, 0x1p20}},
    {SKF_BF16, "bf16", FLT_MIN, 0x1.fep127, {0x1p4, 0x1p66, 0x1p-80, 0x1p124, 0x1p5}},
    {SKF_F16, "f16", 0x1p-14, 65504, {0x1p2, 0x1p8, 0x1p-8, 0x1p12, 0x1p8}},
    {SKF_F64, "f64", DBL_MIN, DBL_MAX, {0}}, /* only at the limits, since nothing wider could check it */
};
enum { NARROW_FORMATS = 3 };

#define IN(kind) (1U << SWEEP_##kind)
#define LIMITS (IN(PLUS_LIMIT) | IN(MINUS_LIMIT))

#define NORMS "batch_norm instance_norm group_norm layer_norm rms_norm"

/* What is not asked of an op, and why. `ops` lists beginnings of names. */
static const struct {
    const char *ops;
    uint32_t sweeps;
} exemptions[] = {
    /* The terms of the sum, which are products of two inputs, are themselves out of range. */
    {"conv matmul einsum linear compressed_linear attention", IN(HUGE) | IN(TOP)},
    /* Likewise for the slope by a grid, whose terms are differences of cells times the image's size. */
    {"grid_sample", IN(TOP)},
    /* The slope is the square of the result, which f16 cannot hold on the way back through the sample's scaling. */
    {"inverse", IN(TINY)},
    /* OpenBLAS substitutes in blocks, in which an infinite unknown also meets the zeros of the other triangle. */
    {"solve_triangular", LIMITS},
    /* Such a matrix is not positive definite, which is an error. */
    {"cholesky", IN(MINUS_LIMIT)},
    /* These divide infinity by infinity: a mean by a spread, or scores by their total. */
    {NORMS " attention linear_cross_entropy", LIMITS},
    /* Scores are rounded by more than they differ, and their exponentials magnify that. */
    {"attention", IN(OFFSET)},
    /* A periodic function has no limit. */
    {"remainder", LIMITS},
    /* An infinite weight is an error. */
    {"multinomial", LIMITS},
};

/* These take their slope from a probability p that is rounded. Near 1, 1 - p is right to a rounding of 1, and no more.
 */
static const char *const slope_from_output = "sigmoid tanh softmax log_softmax attention";

static struct {
    sweep kind;
    const char *device;
    bool quick;
} running;

typedef struct {
    skf_tensor output, first[SAMPLE_INPUTS], recorded[SAMPLE_INPUTS];
} outcome;

static bool is_listed(const char *list, const char *op)
{
    for (const char *word = list + strspn(list, " "); *word; word += strspn(word, " ")) {
        const size_t length = strcspn(word, " ");
        if (strncmp(word, op, length) == 0)
            return true;
        word += length;
    }
    return false;
}

static bool is_exempt(const sample *row)
{
    /* A chain rounds between its ops, and so loses the last digits of a large sum before the next op reads them. */
    if (row->traits & SAMPLE_PATTERN && running.kind == SWEEP_OFFSET)
        return true;
    for (size_t i = 0; i < sizeof exemptions / sizeof *exemptions; i++)
        if (exemptions[i].sweeps >> running.kind & 1 && is_listed(exemptions[i].ops, row->op))
            return true;
    return false;
}

static bool is_elementwise(const sample *row)
{
    for (size_t i = 0; skf__op_at(i); i++)
        if (strcmp(skf__op_at(i)->name, row->op) == 0)
            return skf__op_at(i)->formula != 0 && !(row->traits & SAMPLE_PATTERN);
    return false;
}

/* The numbers of `cycle` over and over, in f64. */
static skf_tensor repeating(skf_dims shape, const double *cycle, int64_t period)
{
    const int64_t count = count_elements(shape);
    double *values = malloc((size_t)(count + 1) * sizeof *values);
    ck_assert_ptr_nonnull(values);
    for (int64_t i = 0; i < count; i++)
        values[i] = cycle[i % period];
    const skf_tensor t = skf_from(values, shape, .dtype = SKF_F64, .device = "cpu");
    free(values);
    return t;
}

/* The output's gradient is of one sign, and every dtype holds it exactly. */
static skf_tensor seed_for(skf_tensor output)
{
    static const double cycle[] = {179, 332, 77, 230, 282, 101, 254, 153, 306, 203, 127};
    /* No axis has a multiple of 11 cells. A long sum would cancel, unless the seed kept step with its terms. */
    const int64_t period = running.kind == SWEEP_LONG ? 6 : 11;
    const skf_tensor seed = skf_div(repeating(skf_shape(output), cycle, period), skf_scalar(256));
    return skf_to(seed, .dtype = skf_dtype_of(output), .device = skf_device_of(output));
}

static outcome run(const sample *row, const skf_tensor *values, skf_dtype dtype, const char *device)
{
    const bool is_reference = !device;
    skf_set_device(is_reference ? "cpu" : device);
    skf_set_tf32(false, false);
    skf_tensor x[SAMPLE_INPUTS] = {{0}}, wanted[SAMPLE_INPUTS], gradients[SAMPLE_INPUTS];
    size_t count = 0;
    for (int i = 0; i < sample_input_count(row); i++) {
        x[i] = skf_clone(skf_to(values[i], .dtype = sample_dtype(&row->inputs[i], dtype), .device = device));
        if (!row->inputs[i].constant)
            skf_set_requires_grad(wanted[count++] = x[i], true);
    }
    skf_seed(1);
    _mark_point(row->file, row->line);
    outcome result = {.output = row->call(x)};
    if (skf_error() != SKF_OK || !skf_requires_grad(result.output))
        return result;
    const skf_tensor seed = seed_for(result.output);
    for (int records = 0; records <= (!is_reference && !running.quick); records++) {
        if (skf_backward_many(&result.output, 1, .grads = &seed, .inputs = wanted, .input_count = count,
                              .results = gradients, .allow_unused = true, .retain_graph = true,
                              .create_graph = records) != SKF_OK)
            break;
        for (int i = 0, taken = 0; i < sample_input_count(row); i++)
            if (!row->inputs[i].constant)
                (records ? result.recorded : result.first)[i] = gradients[taken++];
    }
    return result;
}

/* The f64 numbers, with NaN for those that the format cannot hold, or that still move between `near` and `far`. */
static double *read_expected(skf_tensor far, skf_tensor near, const struct format *format)
{
    double *values = read_doubles(far), *nearer = skf_is_none(near) ? NULL : read_doubles(near);
    for (int64_t i = 0, count = skf_numel(far); i < count; i++) {
        if (nearer && fabs(values[i]) < 0x1p-140 && fabs(values[i]) <= fabs(nearer[i]))
            values[i] = 0;
        else if (!(fabs(values[i]) <= format->largest) ||
                 (nearer && !(fabs(values[i] - nearer[i]) <= 1e-12 * fabs(values[i]))))
            values[i] = NAN;
    }
    free(nearer);
    return values;
}

static double root_mean_square(const double *values, int64_t count)
{
    long double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += isnan(values[i]) ? 0 : (long double)values[i] * values[i];
    return count > 0 ? (double)sqrtl(squares / count) : 0;
}

/* Reports the first element that is off by more than the tolerance of its own size plus `floor`. */
static void compare(const sample *row, const char *label, const char *part, int position, skf_tensor actual,
                    const double *expected, double floor, const struct format *format)
{
    double *values = read_doubles(actual);
    for (int64_t i = 0, count = skf_numel(actual); i < count; i++) {
        const double allowed =
            tolerance_of(format->dtype) * (fabs(expected[i]) + floor) + 128 * FLT_MIN + format->smallest / 64;
        if (!isnan(expected[i]) && !(fabs(values[i] - expected[i]) <= allowed)) {
            report_sample(row, "%s: %s %d has %.9g at %lld, not %.9g", label, part, position, values[i], (long long)i,
                          expected[i]);
            break;
        }
    }
    free(values);
}

/* An elementwise op must get each element right on its own. A sum's terms may cancel, so its error is measured against
 * its neighbours too. A gradient is asked for where the output is finite, and the slope before the seed is too. */
static void compare_outcomes(const sample *row, const char *label, const outcome *actual, const outcome *far,
                             const outcome *near, const struct format *format)
{
    const int64_t count = skf_numel(far->output);
    const bool elementwise = is_elementwise(row);
    double *outputs = read_expected(far->output, near->output, format);
    compare(row, label, "output", 0, actual->output, outputs, elementwise ? 0 : root_mean_square(outputs, count),
            format);
    bool all_finite = true;
    for (int64_t k = 0; k < count; k++)
        all_finite &= !isnan(outputs[k]);
    for (int i = 0; i < sample_input_count(row); i++) {
        if (skf_is_none(far->first[i]) || skf_is_none(actual->first[i]))
            continue;
        const int64_t length = skf_numel(far->first[i]);
        const bool aligned = elementwise && length == count;
        double *expected = read_expected(far->first[i], near->first[i], format);
        for (int64_t k = 0; k < length; k++)
            if ((aligned ? isnan(outputs[k]) : !all_finite) || fabs(expected[k]) > format->largest / 4)
                expected[k] = NAN;
        const double typical = root_mean_square(expected, length);
        /* Attention's probabilities weigh its values. */
        double weighed = strcmp(row->op, "attention") == 0 ? fmax(root_mean_square(outputs, count), 1) : 1;
        /* Dropout's factor makes even a single value round, and the slope of a score carries that to q and k. */
        if (strcmp(row->op, "attention") == 0 && row->traits & SAMPLE_RANDOM && running.kind == SWEEP_TAILS && i < 2)
            weighed *= format->scales[SWEEP_TAILS];
        const double floor = (aligned ? 0 : typical) + (is_listed(slope_from_output, row->op) ? weighed : 0);
        /* Where a shortened axis leaves no gradient, as with one class, f64 has only its own roundings to show. */
        const bool is_noise = running.kind == SWEEP_LONG && typical < 1e-13;
        if (!is_noise)
            compare(row, label, "gradient", i, actual->first[i], expected, floor, format);
        if (!is_noise && !running.quick)
            compare(row, label, "recorded gradient", i, actual->recorded[i], expected, floor, format);
        free(expected);
    }
    free(outputs);
}

/* The first input with one cell set to `value`. */
static outcome run_with_cell(const sample *row, const skf_tensor *values, double value, skf_dtype dtype,
                             const char *device)
{
    skf_tensor changed[SAMPLE_INPUTS];
    memcpy(changed, values, sizeof changed);
    double *cells = read_doubles(values[0]);
    cells[skf_numel(values[0]) / 3] = value;
    changed[0] = skf_from(cells, skf_shape(values[0]), .dtype = SKF_F64, .device = "cpu");
    free(cells);
    return run(row, changed, dtype, device);
}

static void check_values(const sample *row, const skf_tensor *exact, const struct format *format, const char *detail)
{
    SKF_SCOPED;
    char label[64];
    snprintf(label, sizeof label, "%s%s, %s", sweep_names[running.kind], detail, format->name);
    skf_tensor values[SAMPLE_INPUTS] = {{0}};
    for (int i = 0; i < sample_input_count(row); i++)
        values[i] = skf_to(exact[i], .dtype = sample_dtype(&row->inputs[i], format->dtype));
    outcome actual, far, near = {.output = SKF_NONE};
    if (1U << running.kind & LIMITS) {
        const double sign = running.kind == SWEEP_PLUS_LIMIT ? 1 : -1;
        near = run_with_cell(row, values, sign * 0x1p200, SKF_F64, NULL);
        far = run_with_cell(row, values, sign * 0x1p300, SKF_F64, NULL);
        actual = run_with_cell(row, values, sign * INFINITY, format->dtype, running.device);
    } else {
        far = run(row, values, SKF_F64, NULL);
        actual = run(row, values, format->dtype, running.device);
    }
    /* Truths, positions and casts to integers jump, and so have no error to measure. */
    if (!report_error(row, label) && skf_dtype_of(far.output) == SKF_F64)
        compare_outcomes(row, label, &actual, &far, &near, format);
}

static bool takes_format(const sample *row, int format)
{
    if (row->traits & SAMPLE_PATTERN) /* in 16 bits a chain magnifies the roundings between its ops */
        return format == 0;
    return !running.quick || format == row->line % NARROW_FORMATS;
}

static void check_magnitudes(const sample *row)
{
    const bool at_limit = 1U << running.kind & LIMITS;
    if (at_limit && count_elements(row->inputs[0].shape) == 0)
        return;
    for (int format = 0; format < NARROW_FORMATS + at_limit; format++) {
        skf_tensor values[SAMPLE_INPUTS] = {{0}};
        for (int i = 0; takes_format(row, format) && i < sample_input_count(row); i++) {
            const sample_input *input = &row->inputs[i];
            values[i] = sample_values(input, (uint64_t)i);
            const bool is_probability = i > 0 && input->low >= 0 && input->high == 1;
            if (at_limit || input->constant || input->wide || is_probability)
                continue;
            const skf_tensor scale = skf_scalar(formats[format].scales[running.kind]);
            if (running.kind != SWEEP_OFFSET)
                values[i] = skf_mul(values[i], scale);
            else if (i == 0)
                values[i] = skf_add(values[i], scale);
        }
        if (takes_format(row, format))
            check_values(row, values, &formats[format], "");
    }
}

/* The row with `to` for every length of `from`, and with indices that keep within it. */
static sample resized(sample row, int64_t from, int64_t to)
{
    for (int i = 0; i < sample_input_count(&row); i++) {
        sample_input *input = &row.inputs[i];
        for (int axis = 0; axis < input->shape.rank; axis++)
            input->shape.dim[axis] = input->shape.dim[axis] == from ? to : input->shape.dim[axis];
        if (input->dtype == SKF_I64 && input->high == (double)from)
            input->high = (double)to;
    }
    return row;
}

/* The most elements of an input or the output, or -1 if the call refuses these shapes. */
static int64_t size_of_call(const sample *row)
{
    SKF_SCOPED;
    skf_set_device("cpu");
    skf_tensor x[SAMPLE_INPUTS] = {{0}};
    sample_inputs(row, SKF_F32, x);
    const skf_tensor output = row->call(x);
    int64_t size = skf_error() == SKF_OK ? skf_numel(output) : -1;
    skf_error_clear();
    for (int i = 0; size >= 0 && i < sample_input_count(row); i++)
        size = skf_numel(x[i]) > size ? skf_numel(x[i]) : size;
    return size;
}

/* Lists the lengths above 1 that the inputs' axes have, each once. */
static int distinct_lengths(const sample *row, int64_t *lengths)
{
    int count = 0;
    for (int i = 0; i < sample_input_count(row); i++) {
        for (int axis = 0; axis < row->inputs[i].shape.rank; axis++) {
            int known = 0;
            for (lengths[count] = row->inputs[i].shape.dim[axis]; lengths[known] != lengths[count];)
                known++;
            count += known == count && lengths[count] > 1;
        }
    }
    return count;
}

/* Roundings of steady terms pile up, where those of random ones would cancel. */
static skf_tensor steady_values(const sample_input *input, int position)
{
    if (input->dtype)
        return sample_values(input, (uint64_t)position);
    const double low = fmax(input->low, 0), range = input->high > 0 ? input->high - low : input->low;
    const double shift = 0.07 * position;
    const double cycle[] = {low + range * (0.05 + shift), low + range * (0.61 - shift), low + range * (0.17 + shift)};
    return repeating(input->shape, cycle, 3);
}

static void check_long_axis(const sample *given, const int64_t *lengths, int count, int chosen)
{
    enum { PROBE = 120 }; /* no sample has this length, and the groups of every sample divide it */
    sample row = resized(*given, lengths[chosen], PROBE);
    for (int other = 0; other < count; other++) {
        /* The norm of fewer than three numbers barely depends on them. */
        const skf_dims *shape = &given->inputs[0].shape;
        const bool is_normed = is_listed(NORMS, row.op) && lengths[other] == shape->dim[shape->rank - 1];
        const sample shorter = resized(row, lengths[other], is_normed ? 3 : 1);
        if (other != chosen && size_of_call(&shorter) > 0)
            row = shorter;
    }
    /* Cost that grows faster than the axis, as attention's scores do, or many copies of it, would take too long. */
    const int64_t size = size_of_call(&row);
    if (size <= 0 || size > MOST_COPIES * PROBE ||
        (strcmp(row.op, "attention") == 0 && lengths[chosen] == given->inputs[0].shape.dim[2] &&
         lengths[chosen] == given->inputs[1].shape.dim[2]))
        return;
    row = resized(row, PROBE, (running.quick ? QUICK_LONG_AXIS : LONG_AXIS) / PROBE * PROBE);
    SKF_SCOPED;
    skf_tensor values[SAMPLE_INPUTS] = {{0}};
    for (int i = 0; i < sample_input_count(&row); i++)
        values[i] = steady_values(&row.inputs[i], i);
    char detail[32];
    snprintf(detail, sizeof detail, " for %lld", (long long)lengths[chosen]);
    check_values(&row, values, &formats[0], detail);
    if (!running.quick && !(row.traits & SAMPLE_PATTERN))
        check_values(&row, values, &formats[1 + (row.line + chosen) % 2], detail);
}

static void check_long_axes(const sample *row)
{
    bool one_shape = true;
    for (int i = 1; i < sample_input_count(row); i++)
        one_shape &= count_elements(row->inputs[i].shape) == count_elements(row->inputs[0].shape);
    if (one_shape && is_elementwise(row)) /* it adds nothing up */
        return;
    int64_t lengths[SAMPLE_INPUTS * SKF_MAX_RANK + 1];
    const int count = distinct_lengths(row, lengths);
    for (int chosen = 0; chosen < count; chosen++)
        if (!running.quick || chosen == row->line % count)
            check_long_axis(row, lengths, count, chosen);
}

static void check_sample(const sample *row, int variant)
{
    (void)variant;
    if (sample_input_count(row) == 0 || row->inputs[0].dtype || is_exempt(row))
        return;
    if (running.kind == SWEEP_LONG)
        check_long_axes(row);
    else
        check_magnitudes(row);
}

void sweep_samples(sweep kind, const char *device, bool quick)
{
    running.kind = kind;
    running.device = device;
    running.quick = quick;
    walk_samples(check_sample, 0);
}
