/* Algorithms 3.5 and 3.6 of Nocedal and Wright's "Numerical Optimization", with the constants and safeguards that
 * PyTorch has, so that both try the same points. */
#include "train/optim/line_search.h"

#include <math.h>

static const double DECREASE = 1e-4, CURVATURE = 0.9;

/* Where the cubic through two points is lowest within low..high, or the middle if it has no minimum. */
static double cubic_minimum(const skf__line_point *a, const skf__line_point *b, double low, double high)
{
    const skf__line_point *near = a->length <= b->length ? a : b, *far = near == a ? b : a;
    const double bend = a->slope + b->slope - 3 * (a->loss - b->loss) / (a->length - b->length);
    const double root = sqrt(bend * bend - a->slope * b->slope);
    const double back = (far->slope + root - bend) / (far->slope - near->slope + 2 * root);
    return isnan(back) ? (low + high) / 2 : fmin(fmax(far->length - (far->length - near->length) * back, low), high);
}

/* A point with a number that is not finite is too far. */
static bool falls_enough(const skf__line_point *origin, const skf__line_point *point)
{
    return isfinite(point->loss) && isfinite(point->slope) &&
           point->loss <= origin->loss + DECREASE * point->length * origin->slope;
}

static bool is_level(const skf__line_point *origin, const skf__line_point *point)
{
    return fabs(point->slope) <= -CURVATURE * origin->slope;
}

static void discard(const skf__line_point *origin, const skf__line_point *point)
{
    if (point->gradient.id != origin->gradient.id)
        skf_drop(point->gradient);
}

static bool is_lower(const skf__line_point *point, const skf__line_point *other)
{
    return isfinite(point->loss) && isfinite(point->slope) && point->loss < other->loss;
}

/* The next length within a bracket. One that hugs an end twice in a row, or touches it, is moved a tenth inwards. */
static double next_length(const skf__line_point *best, const skf__line_point *other, bool *hugged)
{
    const double low = fmin(best->length, other->length), high = fmax(best->length, other->length);
    const double length = cubic_minimum(best, other, low, high), margin = (high - low) / 10;
    const bool hugs = fmin(high - length, length - low) < margin;
    const bool moves = hugs && (*hugged || length >= high || length <= low);
    *hugged = hugs && !moves;
    return !moves ? length : high - length < length - low ? high - margin : low + margin;
}

/* Narrows a bracket that holds an acceptable point. `best` is its lower end, or the same height. */
static skf__line_point zoom(const skf__line_search *search, const skf__line_point *origin, skf__line_point best,
                            skf__line_point other, int64_t trials)
{
    for (bool hugged = false;; trials--) {
        if (is_lower(&other, &best)) {
            const skf__line_point lower = other;
            other = best;
            best = lower;
        }
        if (trials <= 0 || fabs(best.length - other.length) < search->narrowest || skf_error() != SKF_OK)
            return best;
        const skf__line_point point = search->evaluate(search->context, next_length(&best, &other, &hugged));
        if (!falls_enough(origin, &point) || point.loss >= best.loss) {
            discard(origin, &other);
            other = point;
        } else if (is_level(origin, &point)) {
            return point;
        } else {
            const bool turns = point.slope * (other.length - best.length) >= 0;
            discard(origin, turns ? &other : &best);
            other = turns ? best : other;
            best = point;
        }
    }
}

skf__line_point skf__search_line(const skf__line_search *search, skf__line_point origin, double length)
{
    skf__line_point previous = origin, point = search->evaluate(search->context, length);
    for (int64_t trial = 0; trial < search->trials && skf_error() == SKF_OK; trial++) {
        const bool overshoots = !falls_enough(&origin, &point) || (trial > 1 && point.loss >= previous.loss);
        if (!overshoots && is_level(&origin, &point))
            return point;
        if (overshoots || point.slope >= 0)
            return zoom(search, &origin, previous, point, search->trials - trial);
        length = cubic_minimum(&previous, &point, length + (length - previous.length) / 100, 10 * length);
        discard(&origin, &previous);
        previous = point;
        point = search->evaluate(search->context, length);
    }
    return is_lower(&point, &origin) ? point : origin;
}
