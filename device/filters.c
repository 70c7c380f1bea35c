/* The taps of the filters in device/kernels/resample.h. */
#include "core/shape.h"
#include "device/kernels/resample.h"

#include <math.h>

static double keys_cubic(double distance, double a)
{
    if (distance < 1)
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

/* How far an antialiased filter reaches to either side, in input cells. */
static double support_of(const skf__resample_axis *axis)
{
    return (axis->sampling == SKF__SAMPLE_CUBIC_ANTIALIASED ? 2 : 1) * fmax(axis->step, 1);
}

int64_t skf__most_taps(const skf__resample_axis *axis)
{
    if (axis->sampling < SKF__SAMPLE_LINEAR_ANTIALIASED)
        return skf__is_filter(axis) ? 4 : 2;
    return (int64_t)fmin(2 * support_of(axis) + 2, (double)axis->input);
}

/* Cells past an end repeat the one at that end. */
static int64_t cubic_taps(const skf__resample_axis *axis, int64_t cell, int64_t *sources, double *weights)
{
    const double half = axis->sampling == SKF__SAMPLE_CUBIC ? 0.5 : 0;
    const double place = ((double)cell + half) * axis->step - half;
    const int64_t first = (int64_t)floor(place) - 1;
    int64_t count = 0;
    for (int64_t at = first; at < first + 4; at++) {
        const int64_t source = skf__min(skf__max(at, 0), axis->input - 1);
        const double weight = keys_cubic(fabs((double)at - place), -0.75);
        if (count > 0 && sources[count - 1] == source) {
            weights[count - 1] += weight;
        } else if (weight != 0) {
            sources[count] = source;
            weights[count++] = weight;
        }
    }
    return count;
}

/* Cells past an end are left out, and the weights of the rest are scaled to add up to one. */
static int64_t antialiased_taps(const skf__resample_axis *axis, int64_t cell, int64_t *sources, double *weights)
{
    const double centre = ((double)cell + 0.5) * axis->step, support = support_of(axis);
    const int64_t end = skf__min((int64_t)(centre + support + 0.5), axis->input);
    int64_t count = 0;
    double total = 0;
    for (int64_t source = skf__max((int64_t)(centre - support + 0.5), 0); source < end; source++) {
        const double distance = fabs((double)source + 0.5 - centre) / fmax(axis->step, 1);
        const double weight =
            axis->sampling == SKF__SAMPLE_CUBIC_ANTIALIASED ? keys_cubic(distance, -0.5) : fmax(1 - distance, 0);
        if (weight != 0) {
            sources[count] = source;
            total += weights[count++] = weight;
        }
    }
    for (int64_t tap = 0; tap < count && total != 0; tap++)
        weights[tap] /= total;
    return count;
}

int64_t skf__filter_taps(const skf__resample_axis *axis, int64_t cell, int64_t *sources, double *weights)
{
    return (axis->sampling < SKF__SAMPLE_LINEAR_ANTIALIASED ? cubic_taps : antialiased_taps)(axis, cell, sources,
                                                                                             weights);
}
