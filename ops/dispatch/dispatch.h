/* The dispatcher that every op goes through, and the helpers that op files share. */
#ifndef SKF_OPS_DISPATCH_DISPATCH_H
#define SKF_OPS_DISPATCH_DISPATCH_H

#include "autograd/node.h"
#include "core/blame.h"
#include "core/handle.h"
#include "core/op.h"
#include "device/data.h"
#include "skiff.h"

/* Checks, casts, lays out, fuses, runs and records one op. On failure every output is poison. */
bool skf__dispatch(const skf__op *op, const skf_tensor *inputs, int32_t input_count, void *attrs, skf_tensor *outputs,
                   int32_t output_count);
/* The same for an op with one output. */
skf_tensor skf__apply(const skf__op *op, const skf_tensor *inputs, int32_t input_count, void *attrs);
#define SKF__APPLY(op, attrs, ...) \
    skf__apply(op, (const skf_tensor[]){__VA_ARGS__}, (int32_t)SKF__COUNT(((skf_tensor[]){__VA_ARGS__})), attrs)
/* The same, but a tracer sees the composed form of an op that has one beside its kernel. */
skf_tensor skf__apply_traceable(const skf__op *op, const skf_tensor *inputs, int32_t input_count, void *attrs);

/* Runs an elementwise op with input 0 as its output, unrecorded and uncast. ops/dispatch/in_place.c decides when it
 * may. */
bool skf__dispatch_in_place(const skf__op *op, const skf_tensor *inputs, int32_t input_count, void *attrs);

/* For `infer`: describes an output. Returns true. */
static inline bool skf__set_output(skf__call *call, int32_t output, const skf_dims *shape, skf_dtype dtype)
{
    call->specs[output].shape = *shape;
    call->specs[output].dtype = dtype;
    return true;
}

/* For `infer`: decides an output's memory order, in place of the layout class. Returns true. */
static inline bool skf__set_order(skf__call *call, int32_t output, skf__order order)
{
    call->specs[output].order = order;
    call->specs[output].ordered = true;
    return true;
}

/* For `infer`: SKF_EDTYPE unless the input, called `what` in the message, is absent or floating-point. */
bool skf__check_float(const skf__call *call, int32_t input, const char *what);

/* Whether an in-place op's result fits its target. */
bool skf__check_fits(const skf__tensor *target, const skf_dims *shape, skf_dtype dtype, const char *who);

/* Reads the options of a call that makes a tensor, with `fallback` as the default dtype. */
typedef struct {
    skf_dtype dtype;
    skf__device *device;
    bool requires_grad;
} skf__placement;
bool skf__read_placement(const skf_tensor_options *options, skf_dtype fallback, const char *who, skf__placement *place);
/* Returns a tensor that was just made, as a leaf if the placement asks for one. */
skf_tensor skf__placed(skf_tensor t, const skf__placement *place, const char *who);

/* A tensor of one value with the shape, dtype, order and device of a port. */
skf_tensor skf__full_port(const skf__port *port, double value);
/* A skf_scalar() that is an integer if it is whole, for a number that arrives as a double whatever its kind. */
skf_tensor skf__number(double value);
/* Sums the axes along which `shape` was broadcast to t's. */
skf_tensor skf__sum_to(skf_tensor t, const skf_dims *shape);

bool skf__check_format(skf_data_format format, const char *who);
/* Ops take axes as NCHW. These permute a caller's SKF_NHWC tensor to that, for free, and an op's result back. */
skf_tensor skf__from_format(skf_tensor x, skf_data_format format, const char *who);
skf_tensor skf__to_format(skf_tensor y, skf_data_format format);

#endif
