/* What the ops that work along axes share: sets of axes, and the way from a tensor to a kernel's dense lines. */
#ifndef SKF_OPS_REDUCE_AXES_H
#define SKF_OPS_REDUCE_AXES_H

#include "device/kernels/lines.h"
#include "ops/dispatch/dispatch.h"

/* Bit i stands for axis i. */
typedef uint32_t skf__axis_set;

static inline bool skf__has_axis(skf__axis_set set, int32_t axis)
{
    return (set >> axis & 1U) != 0;
}

static inline skf__axis_set skf__all_axes(int32_t rank)
{
    return (1U << rank) - 1;
}

/* Checks a caller's list of axes, in which none may repeat. An empty list gives `fallback`. */
bool skf__resolve_axes(const skf_dims *axes, int32_t rank, skf__axis_set fallback, const char *who, skf__axis_set *set);
/* `shape` with length 1 along the `collapsed` axes, and without the `dropped` ones. */
skf_dims skf__reduced_shape(const skf_dims *shape, skf__axis_set collapsed, skf__axis_set dropped);
/* The order of the axes that are left, renumbered. */
skf__order skf__order_without(skf__order order, skf__axis_set dropped);

/* The length of an axis; 1 for the axis 0 that rank 0 admits. */
static inline int64_t skf__length(const skf_dims *shape, int32_t axis)
{
    return shape->rank > 0 ? shape->dim[axis] : 1;
}

/* The lines along `axis` of a tensor that is dense in `order`. */
skf__lines skf__lines_along(const skf_dims *shape, skf__order order, int32_t axis);
/* A new reference to t's values, dense in this dtype and order. NULL after an error. */
skf__tensor *skf__dense_as(skf__tensor *t, skf_dtype dtype, skf__order order);
/* A new reference to t if it is dense in that order, and otherwise to a private copy that is, which does not count as a
 * relayout. NULL gives NULL, and so does an error. */
skf__tensor *skf__packed(skf__tensor *t, skf__order order);
/* The same for an output: without the values, which the caller copies to t if it is given another tensor. */
skf__tensor *skf__room_for(skf__tensor *t, skf__order order);
/* Removes an axis of length 1 from a tensor that nobody else has seen. */
void skf__remove_axis(skf__tensor *t, int32_t axis);

/* For `infer`: output 0 has this shape and dtype, and input 0's order. Returns true. */
static inline bool skf__set_output_in_order(skf__call *call, const skf_dims *shape, skf_dtype dtype)
{
    return skf__set_output(call, 0, shape, dtype) && skf__set_order(call, 0, skf__order_of(call->inputs[0]));
}

/* For `infer`: SKF_EDTYPE unless t, called `what` in the message, holds integers. */
bool skf__check_integers(const skf__tensor *t, const char *who, const char *what);

/* For composites: x in f32 if it is not f64, so that only their result is rounded. */
skf_tensor skf__widened(skf_tensor x);
/* x, or 0 where `condition` holds. */
skf_tensor skf__zero_where(skf_tensor x, skf_tensor condition);
/* x == value. */
skf_tensor skf__equals(skf_tensor x, double value);
/* The SKF_I64 positions 0, 1, ... in this shape, on the device of `like`. */
skf_tensor skf__positions(skf_dims shape, skf_tensor like);

#endif
