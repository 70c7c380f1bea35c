/* Holds the samples, and makes their inputs. */
#include "tests/samples/sample.h"

#include "tests/numbers.h"

#include <stdlib.h>

enum { MOST_SAMPLES = 1024 };

static const sample *rows[MOST_SAMPLES];
static size_t row_count;

void sample_register(const sample *row)
{
    if (row_count == MOST_SAMPLES)
        abort();
    rows[row_count++] = row;
}

const sample *sample_at(size_t index)
{
    return index < row_count ? rows[index] : NULL;
}

int sample_input_count(const sample *row)
{
    int count = 0;
    while (count < SAMPLE_INPUTS && row->inputs[count].low < row->inputs[count].high)
        count++;
    return count;
}

static double draw_value(const sample_input *input, uint64_t *state)
{
    const double value = draw_between(state, input->low, input->high);
    if (input->dtype)
        return floor(value);
    /* Odd multiples of half a step need at most bf16's eight bits. */
    const double step = input->coarse ? 0.25 : fmax(-input->low, input->high) > 4 ? 1.0 / 16 : 1.0 / 32;
    return (floor(value / step) + 0.5) * step * (input->far && draw_below(state, 2) ? -1 : 1);
}

skf_tensor sample_values(const sample_input *input, uint64_t seed)
{
    const int64_t count = count_elements(input->shape);
    double *values = malloc((size_t)(count + 1) * sizeof *values);
    if (!values)
        abort(); /* not an assertion: the conformance checks call this outside any test */
    for (int64_t i = 0; i < count; i++)
        values[i] = draw_value(input, &seed);
    const skf_tensor t = skf_from(values, input->shape, .dtype = SKF_F64, .device = "cpu");
    free(values);
    return skf_to(t, .dtype = input->dtype);
}

skf_dtype sample_dtype(const sample_input *input, skf_dtype tested)
{
    return input->dtype ? input->dtype : input->wide && tested != SKF_F64 ? SKF_F32 : tested;
}

void sample_inputs(const sample *row, skf_dtype tested, skf_tensor x[SAMPLE_INPUTS])
{
    for (int i = 0; i < sample_input_count(row); i++)
        x[i] = skf_to(sample_values(&row->inputs[i], (uint64_t)i), .dtype = sample_dtype(&row->inputs[i], tested));
}
