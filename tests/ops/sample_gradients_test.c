/* Every sample's first and second derivatives against finite differences in f64. */
#include "tests/samples/trial.h"

#include <stdlib.h>

static const double STEP = 1e-6, TOLERANCE = 1e-7;

typedef struct {
    long double sum, squares; /* the second gives the scale of the first's rounding */
} product;

static void add_product(product *total, skf_tensor a, skf_tensor b)
{
    if (skf_is_none(a) || skf_is_none(b))
        return;
    double *left = read_doubles(a), *right = read_doubles(b);
    for (int64_t i = 0, count = skf_numel(a); i < count; i++) {
        const long double term = (long double)left[i] * right[i];
        total->sum += term;
        total->squares += term * term;
    }
    free(left);
    free(right);
}

/* <output, seed>, or the sum of <first[i], directions[i]>: what `first` and `second` are the gradients of. */
static product objective(const trial *at, int order)
{
    product total = {0, 0};
    if (order == 1)
        add_product(&total, at->output, at->seed);
    for (int i = 0; order == 2 && i < SAMPLE_INPUTS; i++)
        add_product(&total, at->first[i], at->directions[i]);
    return total;
}

/* Moves each element off the grid by an amount of its own, so that no two tie and a STEP changes no maximum. */
static skf_tensor without_ties(const sample_input *input, int position)
{
    const skf_tensor grid = sample_values(input, (uint64_t)position);
    if (input->dtype)
        return grid;
    const int64_t count = skf_numel(grid), prime = 7919;
    double *values = read_doubles(grid);
    for (int64_t i = 0; i < count; i++)
        values[i] += ((double)(i * prime % count) / (double)count + sqrt(2 + position) / 8) / 128;
    const skf_tensor t = skf_from(values, input->shape, .dtype = SKF_F64);
    free(values);
    return t;
}

static void compare_slopes(const sample *row, const char *what, int position, product analytic, long double numeric,
                           long double scale)
{
    if (!(fabsl(analytic.sum - numeric) <= TOLERANCE * (sqrtl(analytic.squares) + scale)))
        report_sample(row, "%s %d gives a slope of %.12Lg, but differences give %.12Lg", what, position, analytic.sum,
                      numeric);
}

/* One random direction is enough: an error in any element of a gradient changes its slope. */
static void check_input(const sample *row, const skf_tensor *values, const trial *centre, int position)
{
    uint64_t state = (uint64_t)position;
    const skf_tensor direction = draw_tensor(&state, skf_shape(values[position]), -0.5, 0.5, SKF_F64);
    trial sides[2];
    for (int side = 0; side < 2; side++) {
        skf_tensor moved[SAMPLE_INPUTS];
        memcpy(moved, values, sizeof moved);
        moved[position] = skf_add(values[position], skf_mul(direction, skf_scalar(side ? STEP : -STEP)));
        sides[side] = run_trial(row, (conditions){.dtype = SKF_F64, .values = moved});
    }
    for (int order = 1; order <= 2; order++) {
        product analytic = {0, 0};
        add_product(&analytic, order == 1 ? centre->first[position] : centre->second[position], direction);
        const product low = objective(&sides[0], order), high = objective(&sides[1], order);
        compare_slopes(row, order == 1 ? "gradient" : "second gradient", position, analytic,
                       (high.sum - low.sum) / (2 * STEP), sqrtl(high.squares));
    }
}

/* The gradient is linear in the seed, so its derivative by the seed must give it back. */
static void check_seed(const sample *row, const trial *centre)
{
    product analytic = {0, 0};
    add_product(&analytic, centre->second[SAMPLE_INPUTS], centre->seed);
    const product value = objective(centre, 2);
    compare_slopes(row, "the second gradient by the seed of output", 0, analytic, value.sum, sqrtl(value.squares));
}

static void check_derivatives(const sample *row, int variant)
{
    (void)variant;
    skf_tensor values[SAMPLE_INPUTS] = {{0}};
    for (int i = 0; i < sample_input_count(row); i++)
        values[i] = without_ties(&row->inputs[i], i);
    const trial centre = run_trial(row, (conditions){.dtype = SKF_F64, .values = values});
    if (report_error(row, "f64"))
        return;
    for (int i = 0; i < sample_input_count(row); i++) {
        if (row->inputs[i].constant)
            continue;
        if (!skf_is_none(centre.seed)) {
            check_input(row, values, &centre, i);
        } else if (skf_dtype_of(centre.output) == SKF_F64) {
            /* An untracked output must not depend on the input. */
            values[i] = skf_add(values[i], skf_scalar(STEP));
            const trial moved = run_trial(row, (conditions){.dtype = SKF_F64, .values = values});
            if (skf_item(skf_any(skf_ne(moved.output, centre.output))) != 0)
                report_sample(row, "depends on input %d, but has no gradient", i);
        }
    }
    if (!skf_is_none(centre.seed))
        check_seed(row, &centre);
}

TEST(first_and_second_gradients_match_finite_differences)
{
    walk_samples(check_derivatives, 0);
}
