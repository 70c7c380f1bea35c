/* Giving an optimizer its schedule, which the update kernel evaluates. */
#include "skiff/schedule.h"
#include "train/optim/optimizer.h"

static bool check_count(int64_t steps, const char *who, const char *what)
{
    return steps > 0 || skf__fail(SKF_EINVAL, who, "%s is %lld, but must be positive", what, (long long)steps);
}

static skf_status set_schedule(skf_optimizer *o, skf__schedule_kind kind, int64_t steps, double factor,
                               const skf_schedule_options *options, const char *who)
{
    const bool decays = kind == SKF__SCHEDULE_COSINE || kind == SKF__SCHEDULE_LINEAR;
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__given(o, who, "the optimizer") || !check_count(steps, who, decays ? "steps" : "every") ||
        !skf__check_range((double)options->warmup, 0, decays ? (double)steps - 1 : INFINITY, who, "warmup") ||
        !skf__check_range(options->warmup_start, 0, 1, who, "warmup_start") ||
        !skf__check_range(options->min_lr, 0, INFINITY, who, "min_lr") ||
        !skf__check_range(factor, 0, INFINITY, who, "factor"))
        return skf_error();
    if (!decays && options->min_lr != 0)
        return skf__status(skf__fail(SKF_EINVAL, who, "min_lr is for cosine and linear schedules"));
    o->settings.schedule = (skf__schedule){
        .kind = kind,
        .warmup = (double)options->warmup,
        .start = options->warmup_start,
        .length = (double)(decays ? steps - options->warmup : steps),
        .end = decays ? options->min_lr : factor,
    };
    return SKF_OK;
}

skf_status skf_schedule_constant_with(skf_optimizer *o, const skf_schedule_options *options)
{
    return set_schedule(o, SKF__SCHEDULE_CONSTANT, 1, 1, options, "schedule_constant");
}

skf_status skf_schedule_cosine_with(skf_optimizer *o, int64_t steps, const skf_schedule_options *options)
{
    return set_schedule(o, SKF__SCHEDULE_COSINE, steps, 1, options, "schedule_cosine");
}

skf_status skf_schedule_linear_with(skf_optimizer *o, int64_t steps, const skf_schedule_options *options)
{
    return set_schedule(o, SKF__SCHEDULE_LINEAR, steps, 1, options, "schedule_linear");
}

skf_status skf_schedule_step_decay_with(skf_optimizer *o, int64_t every, double factor,
                                        const skf_schedule_options *options)
{
    return set_schedule(o, SKF__SCHEDULE_STEP, every, factor, options, "schedule_step_decay");
}

skf_status skf_schedule_one_cycle_with(skf_optimizer *o, int64_t steps, const skf_one_cycle_options *options)
{
    const char *who = "schedule_one_cycle";
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__given(o, who, "the optimizer") || !check_count(steps, who, "steps"))
        return skf_error();
    const double rise = skf__or_default(options->rise, 0.3), start = skf__or_default(options->start_divisor, 25);
    const double end = skf__or_default(options->end_divisor, 1e4);
    const double low = skf__or_default(options->momentums[0], 0.85),
                 high = skf__or_default(options->momentums[1], 0.95);
    if (!skf__check_range(rise, 0, 1, who, "rise") || !skf__check_range(start, 1, INFINITY, who, "start_divisor") ||
        !skf__check_range(end, 1 / start, INFINITY, who, "end_divisor"))
        return skf_error();
    if (!(low >= 0 && low < 1 && high > 0 && high < 1))
        return skf__status(
            skf__fail(SKF_EINVAL, who, "momentums are {%g, %g}, but must be between 0 and 1", low, high));
    /* As in PyTorch, the peak and the end are reached at the last step of their phases. */
    const double peak = rise * (double)steps - 1;
    o->settings.schedule = (skf__schedule){
        .kind = SKF__SCHEDULE_ONE_CYCLE,
        .warmup = peak,
        .start = 1 / start,
        .length = (double)steps - 1 - peak,
        .end = 1 / start / end,
        .momentums = {options->constant_momentum ? 0 : low, options->constant_momentum ? 0 : high},
    };
    return SKF_OK;
}
