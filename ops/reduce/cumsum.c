/* Running sums along an axis. */
#include "ops/dispatch/table.h"
#include "ops/reduce/reduce.h"

static const skf__op op_cumsum;

static bool infer_cumsum(skf__call *call)
{
    const skf_dtype dtype = call->inputs[0]->dtype;
    return skf__infer_along_axis(call, skf__is_float(dtype) ? dtype : SKF_I64);
}

static bool cumsum_kernel(skf__call *call)
{
    const skf__axis_attrs *attrs = call->attrs;
    const skf__tensor *out = call->outputs[0];
    SKF__OWNED skf__tensor *x = skf__in_order(call->inputs[0], call->specs[0].order);
    if (!x)
        return false;
    const skf__scan_args args = {.lines = skf__input_lines(call, attrs->axis),
                                 .x = skf__access(x),
                                 .out = skf__access(out),
                                 .dtype = x->dtype,
                                 .out_dtype = out->dtype,
                                 .reverse = attrs->reverse};
    return SKF__RUN(call->device, scan, &args);
}

static void cumsum_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__axis_attrs *forward = skf__attrs(pass);
    skf__axis_attrs attrs = {forward->axis, !forward->reverse};
    input_grads[0] = SKF__APPLY(&op_cumsum, &attrs, grad);
}

static const skf__op op_cumsum = {
    .name = "cumsum",
    .attrs_size = sizeof(skf__axis_attrs),
    .amp = SKF__AMP_BLOCK,
    .reads_low = true,
    .infer = infer_cumsum,
    .kernel = cumsum_kernel,
    .backward = cumsum_backward,
};

skf_tensor skf_cumsum(skf_tensor x, int axis)
{
    return SKF__APPLY(&op_cumsum, &(skf__axis_attrs){.axis = axis}, x);
}

const skf__op *const skf__ops_cumsum[] = {&op_cumsum, NULL};
