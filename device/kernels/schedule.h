/* Learning-rate schedules as functions of the step count, which the optimizer kernel evaluates on its device. */
#ifndef SKF_DEVICE_KERNELS_SCHEDULE_H
#define SKF_DEVICE_KERNELS_SCHEDULE_H

#include "core/dtype.h"

#include <math.h>

typedef enum {
    SKF__SCHEDULE_CONSTANT,
    SKF__SCHEDULE_COSINE,
    SKF__SCHEDULE_LINEAR,
    SKF__SCHEDULE_STEP,
    SKF__SCHEDULE_ONE_CYCLE,
} skf__schedule_kind;

/* All zeros is a constant rate. */
typedef struct {
    skf__schedule_kind kind;
    double warmup;       /* steps of rise, before the rest begins */
    double start;        /* the fraction of the rate that the rise starts from */
    double length;       /* steps of decay; in SKF__SCHEDULE_STEP, between two drops */
    double end;          /* the last rate; in _STEP, the factor of a drop; in _ONE_CYCLE, the last fraction */
    double momentums[2]; /* one cycle's at the peak and at the ends; zeros leave the momentum alone */
} skf__schedule;

SKF__SHARED double skf__cosine_ramp(double from, double to, double fraction)
{
    return to + (from - to) * (1 + cos(3.14159265358979323846 * fmin(fraction, 1.0))) / 2;
}

SKF__SHARED double skf__one_cycle(const skf__schedule *schedule, double start, double peak, double end, double step)
{
    if (step < schedule->warmup)
        return skf__cosine_ramp(start, peak, step / schedule->warmup);
    return schedule->length > 0 ? skf__cosine_ramp(peak, end, (step - schedule->warmup) / schedule->length) : peak;
}

/* The rate of the step that follows `step` others, for a group whose own rate is `lr`. */
SKF__SHARED double skf__scheduled_rate(const skf__schedule *schedule, double lr, double step)
{
    if (schedule->kind == SKF__SCHEDULE_ONE_CYCLE)
        return lr * skf__one_cycle(schedule, schedule->start, 1, schedule->end, step);
    if (step < schedule->warmup)
        return lr * (schedule->start + (1 - schedule->start) * step / schedule->warmup);
    if (schedule->kind == SKF__SCHEDULE_CONSTANT)
        return lr;
    const double fraction = (step - schedule->warmup) / schedule->length;
    if (schedule->kind == SKF__SCHEDULE_STEP)
        return lr * pow(schedule->end, floor(fraction));
    const double end = fmin(schedule->end, lr); /* a group that is held still stays so */
    return schedule->kind == SKF__SCHEDULE_COSINE ? skf__cosine_ramp(lr, end, fraction)
                                                  : lr + (end - lr) * fmin(fraction, 1.0);
}

SKF__SHARED double skf__scheduled_momentum(const skf__schedule *schedule, double momentum, double step)
{
    const double *range = schedule->momentums;
    return range[1] == 0 ? momentum : skf__one_cycle(schedule, range[1], range[0], range[1], step);
}

#endif
