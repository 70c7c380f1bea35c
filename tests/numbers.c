/* Random numbers, layouts and comparisons for the generic tests. */
#include "tests/numbers.h"

#include <stdlib.h>

/* SplitMix64, which tools/make_references.py repeats. */
double draw_between(uint64_t *state, double low, double high)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return low + (high - low) * (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

int draw_below(uint64_t *state, int64_t limit)
{
    return (int)draw_between(state, 0, (double)limit);
}

int64_t count_elements(skf_dims shape)
{
    int64_t count = 1;
    for (int32_t axis = 0; axis < shape.rank; axis++)
        count *= shape.dim[axis];
    return count;
}

skf_tensor draw_tensor(uint64_t *state, skf_dims shape, double low, double high, skf_dtype dtype)
{
    const int64_t count = count_elements(shape);
    double *values = malloc((size_t)(count + 1) * sizeof *values);
    if (!values)
        abort();
    for (int64_t i = 0; i < count; i++)
        values[i] = draw_between(state, low, high);
    const skf_tensor t = skf_from(values, shape, .dtype = SKF_F64, .device = "cpu");
    free(values);
    return skf_to(t, .dtype = dtype);
}

skf_tensor lay_out(skf_tensor t, memory_layout layout)
{
    SKF_SCOPED;
    skf_set_grad(false);
    const skf_dims shape = skf_shape(t);
    skf_dims order = shape, padded = shape;
    for (int32_t i = 0; i < shape.rank; i++) {
        const int32_t channels_last = i == 0 ? 0 : i + 1 < shape.rank ? i + 1 : 1;
        order.dim[i] = layout == REVERSED ? shape.rank - 1 - i : layout == CHANNELS_LAST ? channels_last : i;
        padded.dim[i] = 2 * shape.dim[i] + 1;
    }
    if (layout != STRIDED)
        return skf_escape(skf_reorder(t, order));
    /* A kernel that strays reads a value that shows. */
    skf_tensor cells = skf_full(padded, 100, .dtype = skf_dtype_of(t), .device = skf_device_of(t));
    for (int32_t axis = 0; axis < shape.rank; axis++)
        cells = skf_slice(cells, axis, 1, INT64_MAX, 2);
    skf_copy_(cells, t);
    return skf_escape(skf_detach(cells));
}

double relative_error(const double *values, const double *expected, int64_t count, double floor)
{
    double squares = 0, worst = 0;
    for (int64_t i = 0; i < count; i++)
        squares += isfinite(expected[i]) ? expected[i] * expected[i] : 0;
    const double scale = sqrt(squares / (double)(count + !count)) + floor;
    for (int64_t i = 0; i < count; i++) {
        if (values[i] == expected[i] || (isnan(values[i]) && isnan(expected[i])))
            continue;
        const double error = fabs(values[i] - expected[i]) / (fabs(expected[i]) + scale);
        worst = isnan(error) ? INFINITY : fmax(worst, error);
    }
    return worst;
}
