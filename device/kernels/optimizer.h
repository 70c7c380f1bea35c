/* The kernels of a training step's update, each one pass over a list of tensors, and what they do to the counters.
 *
 * Whatever changes from step to step (rates, counts, the clip factor, the loss scale, the skip flag) is in device
 * memory and is advanced there, so no call waits for the device and a recorded step can be replayed. */
#ifndef SKF_DEVICE_KERNELS_OPTIMIZER_H
#define SKF_DEVICE_KERNELS_OPTIMIZER_H

#include "device/backend.h"
#include "device/kernels/schedule.h"

#include <math.h>

/* What happens to each element, and how many arrays of state it reads and writes. */
#define SKF__UPDATE_RULES(X)                                                                    \
    X(SKF__RULE_SGD, 0)                                                                         \
    X(SKF__RULE_MOMENTUM, 1)                                                                    \
    X(SKF__RULE_ADAM, 2)                                                                        \
    X(SKF__RULE_AMSGRAD, 3)                                                                     \
    X(SKF__RULE_RMSPROP, 1)                                                                     \
    X(SKF__RULE_RMSPROP_FULL, 3)   /* with momentum, centred, or both */                        \
    X(SKF__RULE_MUON_DIRECTION, 1) /* `value` receives the direction, and the momentum stays */ \
    X(SKF__RULE_MUON, 2)           /* the second array is the direction, orthogonalized */      \
    X(SKF__RULE_AVERAGE, 0)        /* `value` moves toward `grad` */                            \
    X(SKF__RULE_RESCALE, 0)        /* `value` receives the gradient, and may be the same array */

#define SKF__RULE_NAME(name, states) name,
typedef enum { SKF__UPDATE_RULES(SKF__RULE_NAME) } skf__update_rule;
#undef SKF__RULE_NAME
enum { SKF__UPDATE_STATES = 3 };

/* Dense arrays of `count` elements, all in one order. */
typedef struct {
    void *value;                     /* in `dtype`; NULL makes `low` the only copy */
    const void *grad;                /* in `grad_dtype` */
    void *state[SKF__UPDATE_STATES]; /* in `dtype`; NULL past those of the rule */
    void *low;                       /* NULL, or receives the new value in `low_dtype` */
    int64_t count, first;            /* `count` is positive, and `first` sums the counts before it */
    float rate_factor;               /* SKF__RULE_MUON: scales the step, but not the decay */
    int32_t slot, group;             /* its place in `steps` and `groups` */
    uint8_t rule;
    uint8_t dtype;                 /* SKF_F32 or SKF_F64, which the rule computes in */
    uint8_t grad_dtype, low_dtype; /* any floating-point dtype; SKF_F16 or SKF_BF16, and only beside SKF_F32 */
    bool is_master;                /* `low` is the parameter itself, so skf__current_master() comes first */
} skf__update_tensor;

/* The 2-norm of every `grad` together, with no square out of range, and with the same bits in every run. It reads
 * `grad`, `grad_dtype`, `count` and `first` alone. */
struct skf__grad_norm_args {
    const skf__update_tensor *tensors; /* in host memory */
    int32_t count;                     /* may be 0 */
    double *norm;
};

/* The next three structs lie in device memory, and hold doubles alone so that each is also an f64 tensor. */
typedef struct {
    double lr, momentum, beta1, beta2, eps, weight_decay; /* beta2 is also RMSprop's alpha and an average's decay */
} skf__update_group;

typedef struct {
    double step;        /* steps so far, skipped ones included: the place in the schedule */
    double raw_norm;    /* from the grad_norm kernel */
    double norm;        /* of the gradients, unscaled and not yet clipped */
    double overflowed;  /* what SKF__PHASE_UNSCALE found */
    double position;    /* `step` before this call */
    double grad_factor; /* undoes the loss scale, and clips */
    double skip;        /* nonzero: this call writes no tensor */
} skf__update_status;

typedef struct {
    double scale;
    double good_steps; /* since the scale last changed */
    double overflowed; /* since the last loss_scale kernel */
    double stuck;      /* overflows in a row with the scale at its floor */
} skf__loss_scale;

typedef enum {
    SKF__PHASE_STEP,    /* counts as a step, and is skipped if scaled gradients overflowed */
    SKF__PHASE_PREVIEW, /* counts for nothing */
    SKF__PHASE_UNSCALE, /* the same, but notes an overflow for the step that follows */
} skf__update_phase;

/* A backend runs skf__begin_update() once. Unless that sets `skip`, it then runs skf__count_update() once for each
 * tensor, and update_rules.inc on each element, with the tensor's skf__factors_of(). */
struct skf__optimizer_args {
    const skf__update_tensor *tensors; /* in host memory */
    int32_t count;                     /* may be 0 */
    skf__update_phase phase;
    skf__update_status *status;
    const skf__update_group *groups; /* NULL, like `steps`, for SKF__RULE_RESCALE */
    double *steps;                   /* the updates that each slot has had */
    skf__loss_scale *scaler;         /* or NULL */
    skf__schedule schedule;
    double clip_norm, clip_value; /* infinite for none */
    double dampening;
    bool measured;  /* the grad_norm kernel has filled `raw_norm` */
    bool unscaled;  /* SKF__PHASE_UNSCALE came before, so the gradients no longer carry the scale */
    bool nesterov;  /* momentum and Muon */
    bool decoupled; /* weight decay shrinks the value, rather than adding to the gradient */
    bool centered;  /* RMSprop */
    bool ramps;     /* SKF__RULE_AVERAGE: the decay starts low */
};

/* Runs skf__update_loss_scale() once, and prints SKF__STUCK_WARNING if that returns true. */
struct skf__loss_scale_args {
    skf__loss_scale *scaler;
    double growth, backoff, interval, floor;
};
#define SKF__STUCK_WARNING                                                                                        \
    "gradients are still infinite or NaN with the loss scale at its floor, so steps are being skipped: the loss " \
    "itself has probably diverged"

SKF__SHARED bool skf__update_loss_scale(const skf__loss_scale_args *args)
{
    skf__loss_scale *scaler = args->scaler;
    const bool overflowed = scaler->overflowed != 0;
    scaler->overflowed = 0;
    scaler->stuck = overflowed && scaler->scale <= args->floor ? scaler->stuck + 1 : 0;
    scaler->good_steps = overflowed ? 0 : scaler->good_steps + 1;
    if (overflowed)
        scaler->scale = fmax(scaler->scale * args->backoff, args->floor);
    if (scaler->good_steps >= args->interval) {
        scaler->good_steps = 0;
        if (scaler->scale * args->growth <= FLT_MAX)
            scaler->scale *= args->growth;
    }
    return scaler->stuck == 1;
}

/* `faulted`: an earlier kernel on the device has met bad input. */
SKF__SHARED void skf__begin_update(const skf__optimizer_args *args, bool faulted)
{
    skf__update_status *status = args->status;
    const bool steps = args->phase == SKF__PHASE_STEP && !faulted;
    bool overflowed = args->unscaled && status->overflowed != 0;
    status->grad_factor = args->scaler && !args->unscaled ? 1 / args->scaler->scale : 1;
    if (args->measured) {
        status->norm = status->raw_norm * status->grad_factor;
        overflowed = overflowed || (args->scaler && !(status->raw_norm <= DBL_MAX));
        /* PyTorch's guard against a zero norm, made relative where it would outweigh the limit. */
        const double clip = args->clip_norm / (status->norm + 1e-6 * fmin(args->clip_norm, 1.0));
        if (args->clip_norm <= DBL_MAX && !(clip >= 1))
            status->grad_factor *= clip;
    }
    if (args->phase == SKF__PHASE_UNSCALE)
        status->overflowed = overflowed;
    if (args->scaler && overflowed && args->phase != SKF__PHASE_PREVIEW)
        args->scaler->overflowed = 1;
    status->skip = faulted || (steps && overflowed);
    status->position = status->step;
    status->step += steps;
}

SKF__SHARED void skf__count_update(const skf__optimizer_args *args, const skf__update_tensor *tensor)
{
    if (args->phase == SKF__PHASE_STEP)
        args->steps[tensor->slot] += 1;
}

#endif
