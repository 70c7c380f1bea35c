/* The inside of an optimizer and of a loss scaler. */
#ifndef SKF_TRAIN_OPTIM_OPTIMIZER_H
#define SKF_TRAIN_OPTIM_OPTIMIZER_H

#include "skiff/scaler.h"
#include "train/optim/coverage.h"
#include "train/optim/lbfgs.h"
#include "train/optim/update.h"

typedef enum { SKF__SGD, SKF__ADAM, SKF__ADAMW, SKF__RMSPROP, SKF__MUON, SKF__LBFGS } skf__optimizer_kind;

/* One parameter, and what is remembered about it. State is made by the first step that needs it. */
typedef struct {
    char *name; /* dotted, or "#N" for a tensor that was given by itself */
    skf__tensor *parameter;
    skf__tensor *state[SKF__UPDATE_STATES];
    skf__tensor *master; /* of a low-precision parameter */
    skf__tensor *origin; /* an f32 parameter's storage, which outlasts a conversion and gives the master its digits */
    uint32_t load;       /* the last load of the parameter that the master has taken account of */
    skf__buffer *cast;   /* during a step: the cached cast that is being refreshed */
    int32_t group;
    bool adamw; /* under Muon */
} skf__parameter_slot;

/* A group as the program set it up. */
typedef struct {
    skf__update_group group; /* as it was made */
    double first_lr;         /* its rate when the run began */
} skf__initial_group;

struct skf_optimizer {
    skf__optimizer_kind kind;
    skf__optimizer_args settings; /* with no pointers set */
    int32_t iterations;           /* Muon's */
    skf__lbfgs_settings lbfgs;
    skf__lbfgs_memory memory; /* L-BFGS's */
    bool minimizing;          /* inside a loss function */
    bool amsgrad, match_adamw;
    bool measures_norm;
    bool unscaled; /* by skf_scaler_unscale(), since the last step */
    skf__parameter_slot *slots;
    size_t slot_count, slot_capacity;
    skf__coverage coverage;
    skf__update_tensor *entries; /* room for every slot, so that a step allocates nothing */
    size_t entry_capacity;
    skf__update_group *groups; /* the host's copy */
    size_t group_count, group_capacity;
    /* A run begins with its first step or load. Loading compares what it began with to what the saved run did. */
    bool begun;
    skf__optimizer_args initial_settings; /* once it has begun */
    skf__initial_group *initial_groups;
    size_t initial_group_capacity;
    skf__counters counters;
    uint32_t thread;           /* that last cleared the gradients */
    uint64_t failed_backwards; /* on it, until then */
};

struct skf_scaler {
    skf__tensor *state; /* a skf__loss_scale */
    skf__loss_scale_args settings;
    bool disabled;
    double initial_scale;
};

const char *skf__optimizer_name(const skf_optimizer *o);
/* The index of the slot for a caller's tensor, which is added if it is new, or -1 after an error. */
int64_t skf__slot_of(skf_optimizer *o, skf_tensor tensor, const char *who);
/* Forgets the slots past `count`. */
void skf__truncate_slots(skf_optimizer *o, size_t count);
/* Makes room for a group and writes it after the last, without counting it yet. */
bool skf__prepare_group(skf_optimizer *o, const skf__update_group *group);
/* Notes the present settings as those that the run began with, unless it has begun. */
void skf__begin_run(skf_optimizer *o);
bool skf__check_group(const skf__update_group *group, const char *who);
/* Reads `betas` as skf_adam_options has them, over the defaults in `group`. */
void skf__read_betas(const double *betas, skf__update_group *group);

skf__update_rule skf__rule_of(const skf_optimizer *o, const skf__parameter_slot *slot);
/* Makes or moves the master of a low-precision parameter, and drops that of any other. */
bool skf__follow_master(skf__parameter_slot *slot);
/* The device of the gradients, or NULL after an error: one that is pending, gradients that cannot be trusted,
 * or parameters that are not the module's own. */
skf__device *skf__step_device(skf_optimizer *o, const char *who);
/* Points `args` at a scaler's state, on `device` and past the write gate. */
bool skf__scaler_bind(skf_scaler *scaler, skf__device *device, skf__optimizer_args *args, const char *who);
/* `scaler` may be NULL. */
bool skf__step(skf_optimizer *o, skf_scaler *scaler, const char *who);
/* Clears the gradients, calls a loss function and runs backward. NaN after an error. */
double skf__evaluate_loss(skf_optimizer *o, skf_loss_function loss, void *user, const char *who);
/* skf_optimizer_minimize() for L-BFGS. */
double skf__lbfgs_step(skf_optimizer *o, skf_loss_function loss, void *user, const char *who);
/* Gives each SKF__RULE_MUON entry its direction, which belongs to the innermost scope. It changes no state. */
bool skf__muon_directions(skf_optimizer *o, skf__device *device, const skf__optimizer_args *args);
/* A leaf's gradient, or NULL if it has none or is frozen. */
skf__tensor *skf__trained_grad(const skf__tensor *leaf);
/* Adds an entry that rescales a leaf's gradient in place, if it has one. */
bool skf__add_rescale(skf__update_tensor *tensors, int32_t *count, const skf__tensor *leaf, const char *who);

#endif
