/** @file
 * Optimizers, parameter groups and gradient clipping. The updates are PyTorch's.
 *
 * An optimizer holds its own references to the parameters that its module has now, frozen ones too, each once. It
 * follows them through loading and through moves to another device or dtype, and keeps f32 master copies of those in
 * f16 or bf16. The parameters of one step share a device. With `tensors`, the module may be NULL. */
#ifndef SKIFF_OPTIMIZER_H
#define SKIFF_OPTIMIZER_H

#include "module.h"

SKF__BEGIN_DECLS

/** An update rule, its parameters in groups, and what it remembers about each. */
typedef struct skf_optimizer skf_optimizer;

/** Options of skf_sgd_with(). */
typedef struct {
    SKF__HEADER;
    double momentum, weight_decay; /**< 0 */
    bool nesterov;                 /**< Nesterov's momentum */
    double dampening;              /**< 0: a gradient adds to the momentum times 1 minus this */
    const skf_tensor *tensors;     /**< dense floating-point leaves to optimize, besides the module's */
    size_t tensor_count;           /**< of `tensors` */
} skf_sgd_options;
/** Stochastic gradient descent. */
skf_optimizer *skf_sgd_with(skf_module *m, double lr, const skf_sgd_options *options);
#define skf_sgd(...) SKF__CALL2(skf_sgd_with, skf_sgd_options, __VA_ARGS__, )

/** Options of skf_adam_with() and skf_adamw_with(). */
typedef struct {
    SKF__HEADER;
    double betas[2];           /**< {0.9, 0.999}; in a struct of your own, a first 0 is zero once the second is given */
    double eps;                /**< 1e-8 */
    double weight_decay;       /**< 0, unlike PyTorch's AdamW */
    bool amsgrad;              /**< divide by the largest second moment so far */
    const skf_tensor *tensors; /**< as in skf_sgd_options */
    size_t tensor_count;       /**< of `tensors` */
} skf_adam_options;
/** Adam, whose weight decay adds to the gradient. */
skf_optimizer *skf_adam_with(skf_module *m, double lr, const skf_adam_options *options);
/** AdamW, whose weight decay shrinks the parameter. */
skf_optimizer *skf_adamw_with(skf_module *m, double lr, const skf_adam_options *options);
#define skf_adam(...) SKF__CALL2(skf_adam_with, skf_adam_options, __VA_ARGS__, )
#define skf_adamw(...) SKF__CALL2(skf_adamw_with, skf_adam_options, __VA_ARGS__, )

/** Options of skf_rmsprop_with(). */
typedef struct {
    SKF__HEADER;
    double alpha;                  /**< 0.99 */
    double eps;                    /**< 1e-8 */
    double momentum, weight_decay; /**< 0 */
    bool centered;                 /**< divide by the gradient's standard deviation, not its root mean square */
    const skf_tensor *tensors;     /**< as in skf_sgd_options */
    size_t tensor_count;           /**< of `tensors` */
} skf_rmsprop_options;
/** RMSprop. */
skf_optimizer *skf_rmsprop_with(skf_module *m, double lr, const skf_rmsprop_options *options);
#define skf_rmsprop(...) SKF__CALL2(skf_rmsprop_with, skf_rmsprop_options, __VA_ARGS__, )

/** Options of skf_muon_with(). */
typedef struct {
    SKF__HEADER;
    double momentum;           /**< 0.95 */
    double weight_decay;       /**< 0, unlike PyTorch's 0.1 */
    double betas[2];           /**< of the parameters that take AdamW's update, as in skf_adam_options */
    double eps;                /**< of the same: 1e-8 */
    int32_t iterations;        /**< of Newton-Schulz: 5, and under 100 */
    bool no_nesterov;          /**< plain momentum */
    bool match_adamw;          /**< scale a step by 0.2 sqrt(max(rows, columns)), not sqrt(max(1, rows / columns)) */
    const skf_tensor *tensors; /**< as in skf_sgd_options */
    size_t tensor_count;       /**< of `tensors` */
} skf_muon_options;
/** Muon: momentum, orthogonalized. A parameter of rank 3 or more counts as a matrix with one row per position of axis
 * 0. Those of rank 0 or 1, and those in a group with `adamw`, take AdamW's update. */
skf_optimizer *skf_muon_with(skf_module *m, double lr, const skf_muon_options *options);
#define skf_muon(...) SKF__CALL2(skf_muon_with, skf_muon_options, __VA_ARGS__, )

/** Options of skf_lbfgs_with(). */
typedef struct {
    SKF__HEADER;
    int32_t iterations;  /**< the most in one step; 20 */
    int32_t evaluations; /**< of the loss, after which a step starts no more; 5/4 of the iterations, and at least 25 */
    int32_t history;     /**< the moves that it remembers, each in twice the parameters' memory; 100, up to 10,000 */
    double tolerance_grad;     /**< a step ends once no element of the gradient is larger; 1e-7 */
    double tolerance_change;   /**< or once the loss or each element changes by less; 1e-9 */
    bool no_line_search;       /**< move by the rate, as PyTorch does by default, and not to a strong Wolfe point */
    const skf_tensor *tensors; /**< as in skf_sgd_options */
    size_t tensor_count;       /**< of `tensors` */
} skf_lbfgs_options;
/** L-BFGS, which steps through skf_optimizer_minimize(). The rate, usually 1, is the first length that a line search
 * tries. Its parameters are f32 or f64, and it takes no groups, clipping or loss scaler. */
skf_optimizer *skf_lbfgs_with(skf_module *m, double lr, const skf_lbfgs_options *options);
#define skf_lbfgs(...) SKF__CALL2(skf_lbfgs_with, skf_lbfgs_options, __VA_ARGS__, )

/** The members of a parameter group, and its settings. A setting that is left out is group 0's. */
typedef struct {
    SKF__HEADER;
    const char *names;         /**< comma-separated dotted names of parameters or modules; `*` matches any text */
    bool vectors;              /**< only rank 0 and 1, as biases and norms have; alone, all of those */
    const skf_tensor *tensors; /**< these too; ones that the optimizer lacks are added to it */
    size_t tensor_count;       /**< of `tensors` */
    double lr, weight_decay, momentum, eps; /**< as in the optimizer's own options */
    double betas[2];                        /**< Adam's, as in skf_adam_options */
    double alpha;                           /**< RMSprop's */
    bool adamw;                             /**< under Muon, take AdamW's update: for embeddings and heads */
} skf_optimizer_group_options;
/** Moves parameters to a new group and returns its number, or -1. All start in group 0. A name that matches nothing is
 * SKF_EINVAL. */
int skf_optimizer_add_group_with(skf_optimizer *o, const skf_optimizer_group_options *options);
#define skf_optimizer_add_group(...) \
    SKF__CALL1(skf_optimizer_add_group_with, skf_optimizer_group_options, __VA_ARGS__, )

/** Stands for every group in skf_optimizer_set_lr(). */
#define SKF_ALL_GROUPS (-2)
/** Changes a group's own rate, which a schedule then scales. */
skf_status skf_optimizer_set_lr(skf_optimizer *o, int group, double lr);
/** The rate that a group's next step will use. Waits for the device. */
double skf_optimizer_lr(const skf_optimizer *o, int group);
/** The steps so far, those that a loss scaler skipped included. Waits for the device. While an error is pending it
 * is INT32_MAX, so that a loop that waits for a step ends. */
int64_t skf_optimizer_steps(const skf_optimizer *o);

/** Limits on gradients. Zero means none. */
typedef struct {
    SKF__HEADER;
    double norm;  /**< on the 2-norm of all of them together; INFINITY measures it and clips nothing */
    double value; /**< on the magnitude of each element, after `norm` */
} skf_clip_options;
/** Makes every later step clip as it updates, after it has undone any loss scale. The gradients stay as they are. */
skf_status skf_optimizer_set_clip_with(skf_optimizer *o, const skf_clip_options *options);
#define skf_optimizer_set_clip(...) SKF__CALL1(skf_optimizer_set_clip_with, skf_clip_options, __VA_ARGS__, )
/** The norm, unscaled and before clipping, that the last step measured for `norm` or for a loss scaler: an f64 scalar
 * on the parameters' device, NaN if no step has. */
skf_tensor skf_optimizer_grad_norm(const skf_optimizer *o);
/** Clips the gradients of m's parameters in place, now, and returns their former norm as an f64 scalar. */
skf_tensor skf_clip_grad_with(skf_module *m, const skf_clip_options *options);
#define skf_clip_grad_(...) SKF__CALL1(skf_clip_grad_with, skf_clip_options, __VA_ARGS__, )

/** Gradients become SKF_NONE. Until then, backward passes add to them. */
void skf_optimizer_zero_grad(skf_optimizer *o);
/** Updates every parameter or none, and advances the schedule. Skips parameters with no gradient, and clears none.
 * After a failed backward it refuses until skf_optimizer_zero_grad(). */
skf_status skf_optimizer_step(skf_optimizer *o);
/** Gives the loss at the parameters' present values, as a tensor of one element. It runs in a scope of its own. */
typedef skf_tensor (*skf_loss_function)(void *user);
/** One step of any optimizer, for which it clears the gradients, calls `loss` and runs backward from the result: once,
 * or for L-BFGS many times. A function that has run its own backward passes returns a loss with no history. Gives the
 * loss before the step. On failure that is NaN, and the parameters are as they were. L-BFGS refuses a first loss or
 * gradient that is not finite, with SKF_ENONFINITE. Waits for the device. */
double skf_optimizer_minimize(skf_optimizer *o, skf_loss_function loss, void *user);
/** Frees it, and leaves the parameters as they are. Accepts NULL. */
void skf_optimizer_free(skf_optimizer *o);

SKF__END_DECLS

#endif
