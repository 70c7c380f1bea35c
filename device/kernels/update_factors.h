/* The numbers that a step works out once for each tensor, which update_rules.inc applies to its elements. */
#ifndef SKF_DEVICE_KERNELS_UPDATE_FACTORS_H
#define SKF_DEVICE_KERNELS_UPDATE_FACTORS_H

#include "device/kernels/optimizer.h"

/* The weights of a moment's old value and of a new sample. */
typedef struct {
    double keep, take;
    bool is_slow; /* it adds up so many samples that its roundings would show */
} skf__blend;

typedef struct {
    double grad_factors[2]; /* two, because their product may be too small for f32 */
    double clip_value;
    double rate;  /* multiplies the direction */
    double decay; /* multiplies the value, for the gradient if it `penalizes`, or for the direction if it `shrinks` */
    skf__blend first, second;
    double root_factor, eps; /* the divisor is sqrt(second moment) * root_factor + eps */
    double dither;           /* see skf__dither() */
    bool rescales, penalizes, shrinks, nesterov, centered;
} skf__update_factors;

/* 1 / (2u), for dithered rounding, where u starts at 1/2 and covers 0..1 evenly in steps of the golden ratio. */
SKF__SHARED double skf__dither(double steps)
{
    const uint64_t turn = (uint64_t)((int64_t)steps - 1) * 0x9e3779b97f4a7c15U + 0x8000000000000000U;
    return 0x1p52 / (double)(int64_t)(turn >> 11 | 1);
}

/* 1 - beta^steps, which keeps its digits when beta is near 1. */
SKF__SHARED double skf__bias_correction(double beta, double steps)
{
    return -expm1(steps * log(beta));
}

SKF__SHARED skf__blend skf__blend_of(double keep, double fastest_slow)
{
    const skf__blend weights = {keep, 1 - keep, keep > fastest_slow};
    return weights;
}

SKF__SHARED void skf__set_moment_factors(const skf__optimizer_args *args, const skf__update_tensor *tensor,
                                         skf__update_factors *factors)
{
    const skf__update_group *group = &args->groups[tensor->group];
    const double steps = args->steps[tensor->slot], position = args->status->position;
    const bool is_adam = tensor->rule == SKF__RULE_ADAM || tensor->rule == SKF__RULE_AMSGRAD;
    const double momentum =
        skf__scheduled_momentum(&args->schedule, is_adam ? group->beta1 : group->momentum, position);
    double gain = 1; /* of the direction, which weight decay does not share */
    factors->first = skf__blend_of(momentum, 0.95);
    factors->second = skf__blend_of(group->beta2, 0.5); /* a variance needs a mean that settles exactly */
    factors->eps = group->eps;
    factors->dither = skf__dither(steps);
    if (is_adam) {
        gain = 1 / skf__bias_correction(momentum, steps);
        factors->root_factor = 1 / sqrt(skf__bias_correction(group->beta2, steps));
    } else if (tensor->rule == SKF__RULE_MOMENTUM) {
        factors->first.take = steps == 1 ? 1 : 1 - args->dampening;
    } else if (tensor->rule == SKF__RULE_RMSPROP_FULL) {
        factors->first.take = 1;
    } else if (tensor->rule == SKF__RULE_MUON) {
        gain = tensor->rate_factor;
    } else if (tensor->rule == SKF__RULE_AVERAGE) {
        factors->second =
            skf__blend_of(steps == 1 ? 0 : fmin(group->beta2, args->ramps ? steps / (steps + 9) : 1), 0.5);
    }
    factors->rate = skf__scheduled_rate(&args->schedule, group->lr, position) * gain;
    factors->decay = args->decoupled ? group->weight_decay / gain : group->weight_decay;
}

SKF__SHARED skf__update_factors skf__factors_of(const skf__optimizer_args *args, const skf__update_tensor *tensor)
{
    const double factor = args->status->grad_factor, part = factor < 0x1p-64 ? 0x1p-64 : 1;
    skf__update_factors factors = {
        {part, factor / part}, args->clip_value, 0, 0, {0, 0, false}, {0, 0, false}, 1, 0, 0, false, false, false,
        args->nesterov,        args->centered};
    if (tensor->rule != SKF__RULE_RESCALE)
        skf__set_moment_factors(args, tensor, &factors);
    factors.rescales = factor != 1 || args->clip_value <= DBL_MAX;
    factors.penalizes = factors.decay != 0 && !args->decoupled;
    factors.shrinks = factors.decay != 0 && args->decoupled;
    return factors;
}

/* A master holds the digits that its parameter lacks, but only while it still rounds to the parameter: a difference
 * means that someone else has written the parameter since. */
SKF__SHARED float skf__current_master(float master, float master_rounded, float parameter)
{
    return master_rounded == parameter ? master : parameter;
}

#endif
