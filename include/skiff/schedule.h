/** @file
 * Learning-rate schedules. Each call replaces an optimizer's schedule, which scales the rate of every group, advances
 * with skf_optimizer_step(), and is saved with the optimizer. Steps count from the optimizer's first, and a schedule
 * that has ended stays at its last rate. For any other curve, call skf_optimizer_set_lr() before each step. */
#ifndef SKIFF_SCHEDULE_H
#define SKIFF_SCHEDULE_H

#include "optimizer.h"

SKF__BEGIN_DECLS

/** Options of every schedule but one-cycle. */
typedef struct {
    SKF__HEADER;
    int64_t warmup;      /**< steps over which the rate first rises in a straight line */
    double warmup_start; /**< the fraction of the rate that it rises from */
    double min_lr;       /**< where a cosine or linear decay ends */
} skf_schedule_options;
/** The groups' own rates, after any warm-up. */
skf_status skf_schedule_constant_with(skf_optimizer *o, const skf_schedule_options *options);
/** Half a cosine, down to `min_lr` after `steps` steps, which include the warm-up. */
skf_status skf_schedule_cosine_with(skf_optimizer *o, int64_t steps, const skf_schedule_options *options);
/** The same in a straight line. */
skf_status skf_schedule_linear_with(skf_optimizer *o, int64_t steps, const skf_schedule_options *options);
/** Multiplies the rate by `factor` each time that `every` more steps have followed the warm-up. */
skf_status skf_schedule_step_decay_with(skf_optimizer *o, int64_t every, double factor,
                                        const skf_schedule_options *options);
#define skf_schedule_constant(...) SKF__CALL1(skf_schedule_constant_with, skf_schedule_options, __VA_ARGS__, )
#define skf_schedule_cosine(...) SKF__CALL2(skf_schedule_cosine_with, skf_schedule_options, __VA_ARGS__, )
#define skf_schedule_linear(...) SKF__CALL2(skf_schedule_linear_with, skf_schedule_options, __VA_ARGS__, )
#define skf_schedule_step_decay(...) SKF__CALL3(skf_schedule_step_decay_with, skf_schedule_options, __VA_ARGS__, )

/** Options of skf_schedule_one_cycle_with(). */
typedef struct {
    SKF__HEADER;
    double rise;            /**< 0.3, the fraction of the steps before the peak */
    double start_divisor;   /**< 25: the first rate is the peak over this */
    double end_divisor;     /**< 1e4: the last rate is the first over this */
    double momentums[2];    /**< {0.85, 0.95}: the momentum, or Adam's first beta, at the peak and at both ends */
    bool constant_momentum; /**< leave the momentum as the optimizer has it */
} skf_one_cycle_options;
/** PyTorch's OneCycleLR over `steps` steps, with each group's own rate as its peak. */
skf_status skf_schedule_one_cycle_with(skf_optimizer *o, int64_t steps, const skf_one_cycle_options *options);
#define skf_schedule_one_cycle(...) SKF__CALL2(skf_schedule_one_cycle_with, skf_one_cycle_options, __VA_ARGS__, )

SKF__END_DECLS

#endif
