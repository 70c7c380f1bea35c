/* The attrs of the reductions and of the other ops that work along one axis. */
#ifndef SKF_OPS_REDUCE_REDUCE_H
#define SKF_OPS_REDUCE_REDUCE_H

#include "device/kernels/reduce.h"
#include "ops/reduce/axes.h"

/* Of sum, mean, prod, max, min, amax, amin, any, all, argmax, argmin, logsumexp, var, std and norm, and of the internal
 * sum_to, sum_squares and sum_powers. `infer` derives the fields after `root`. */
typedef struct {
    skf_dims axes; /* as the caller gave them; none means all */
    bool keepdim;
    bool biased;    /* var and std */
    double p;       /* norm */
    double divisor; /* of the sum; the caller's for sum_squares */
    bool root;      /* sum_squares gives the square root of that quotient */
    skf__reducer reducer;
    skf__axis_set reduced, dropped;
    int64_t count; /* of the elements behind each result */
} skf__reduce_attrs;

/* Of softmax, log_softmax and cumsum. */
typedef struct {
    int32_t axis;
    bool reverse; /* cumsum runs from the end, in its own gradient */
} skf__axis_attrs;

/* The outputs are the values and their indices. */
typedef struct {
    int32_t axis;
    int64_t k;
    bool smallest;
} skf__topk_attrs;

/* For `infer`: resolves a skf__axis_attrs, and describes an output with the input's shape and order. */
static inline bool skf__infer_along_axis(skf__call *call, skf_dtype dtype)
{
    skf__axis_attrs *attrs = call->attrs;
    const skf_dims *shape = &call->inputs[0]->shape;
    return skf__resolve_axis(attrs->axis, shape->rank, call->op->name, &attrs->axis) &&
           skf__set_output_in_order(call, shape, dtype);
}

/* Input 0's lines along an axis, once it is dense in the output's order. */
static inline skf__lines skf__input_lines(const skf__call *call, int32_t axis)
{
    return skf__lines_along(&call->inputs[0]->shape, call->specs[0].order, axis);
}

/* For `infer`: derives `reduced`, `dropped` and `count`. */
bool skf__resolve_reduction(skf__call *call);
/* For `infer`, after that: refuses to take an extreme of nothing. */
bool skf__check_not_empty(const skf__call *call);
/* Runs an op whose options are a skf_reduce_options. */
skf_tensor skf__apply_reduction(const skf__op *op, skf_tensor x, const skf_reduce_options *options);
/* sum(x * x) / divisor in one pass, for floating-point x. */
skf_tensor skf__sum_squares(skf_tensor x, skf_dims axes, bool keepdim, double divisor);
/* The square root of that, taken before the sum is rounded. It is untracked. */
skf_tensor skf__root_sum_squares(skf_tensor x, skf_dims axes, bool keepdim, double divisor);
/* x - peak, for an untracked peak. Elements that equal an infinite peak share its slope, as at any other tie. */
skf_tensor skf__from_peak(skf_tensor x, skf_tensor peak);
/* For a reduction's backward rule: a result or its gradient, in a shape that broadcasts to the input's. */
skf_tensor skf__lined_up(const skf__backward *pass, skf_tensor result);

#endif
