/* What the norm ops share. */
#ifndef SKF_OPS_NN_NORM_H
#define SKF_OPS_NN_NORM_H

#include "ops/dispatch/dispatch.h"

/* The inputs of a norm; layer and RMS norm have the first three. Its outputs are y and its statistics. */
enum { SKF__NORM_X, SKF__NORM_WEIGHT, SKF__NORM_BIAS, SKF__NORM_RUNNING_MEAN, SKF__NORM_RUNNING_VAR, SKF__NORM_INPUTS };

typedef struct {
    double eps, momentum;
    int64_t groups;  /* channel norms; `infer` sets it for batch and instance norm */
    int32_t axis;    /* layer and RMS norm: the first that is normalized, resolved by `infer` */
    bool per_sample; /* instance and group norm */
    bool fixed;      /* the statistics are the running ones */
    bool biased;
    bool rms;
} skf__norm_attrs;

/* The designators that every norm has. The gradients need x, the statistics and, to be recorded, the weight. */
#define SKF__NORM_OP(op_name)                                                                                        \
    .name = op_name, .attrs_size = sizeof(skf__norm_attrs), .amp = SKF__AMP_NORM, .optional = ~SKF__IN(SKF__NORM_X), \
    .auxiliary = SKF__OUT(1),                                                                                        \
    .needs = {SKF__IN(0) | SKF__IN(1) | SKF__OUT(1), SKF__IN(0) | SKF__OUT(1), SKF__IN(0) | SKF__OUT(1)}

/* Copies the caller's options, and puts their numbers into the attrs. */
bool skf__read_norm_options(const skf_norm_options *given, const char *who, skf_norm_options *options,
                            skf__norm_attrs *attrs);
/* Checks that each input after x is absent, or floating-point and of this shape. */
bool skf__check_norm_parameters(const skf__call *call, const skf_dims *shape);
/* Gives a parameter, which may be NULL, as a kernel reads it: dense, in x's compute dtype. */
bool skf__dense_parameter(skf__tensor *parameter, const skf__tensor *x, skf__tensor **dense);

/* The attrs of a norm's backward op, whose outputs are the gradients of x, the weight and the bias. */
typedef struct {
    skf__norm_attrs norm;
    bool wanted[3];
    skf_dims parameter_shape;
    skf_dtype low_dtype; /* layer and RMS norm: if set, x's gradient is about to be cast to it */
} skf__norm_backward_attrs;
skf__norm_backward_attrs skf__norm_backward_attrs_of(const skf__backward *pass);
/* For that op's `infer`, where input 1 is x. */
bool skf__infer_norm_backward(skf__call *call);

/* The same gradients from ordinary ops, to be recorded. `grad` and `x` have one shape, in which the statistics are over
 * `axes`, and the parameters broadcast as `parameter_shape`. `mean`, `rstd` and `offset` are what the kernel saved,
 * and the last is needed only if they are fixed. */
typedef struct {
    skf_tensor grad, x, mean, rstd, offset;
    skf_dims axes, parameter_shape;
} skf__norm_terms;
void skf__compose_norm_backward(const skf__backward *pass, const skf__norm_terms *terms, skf_tensor *input_grads);

#endif
