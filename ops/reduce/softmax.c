/* Softmax and its logarithm. */
#include "device/kernels/softmax.h"
#include "ops/dispatch/table.h"
#include "ops/reduce/reduce.h"

static const skf__op op_log_softmax, op_softmax_backward, op_log_softmax_backward;

static bool infer_softmax(skf__call *call)
{
    return skf__check_float(call, 0, "the input") && skf__infer_along_axis(call, call->inputs[0]->dtype);
}

static bool softmax_kernel(skf__call *call)
{
    const skf__axis_attrs *attrs = call->attrs;
    const skf__tensor *y = call->outputs[0];
    SKF__OWNED skf__tensor *x = skf__in_order(call->inputs[0], call->specs[0].order);
    if (!x)
        return false;
    const skf__softmax_args args = {.lines = skf__input_lines(call, attrs->axis),
                                    .log = call->op == &op_log_softmax,
                                    .dtype = x->dtype,
                                    .y_dtype = y->dtype,
                                    .x = skf__access(x),
                                    .y = skf__access(y)};
    return SKF__RUN(call->device, softmax, &args);
}

/* The inputs are softmax's output and its gradient. */
typedef struct {
    int32_t axis;
    skf_dtype dtype; /* of softmax's input */
} softmax_backward_attrs;

static bool infer_softmax_backward(skf__call *call)
{
    return skf__set_output_in_order(call, &call->inputs[0]->shape,
                                    ((const softmax_backward_attrs *)call->attrs)->dtype);
}

static bool softmax_backward_kernel(skf__call *call)
{
    const softmax_backward_attrs *attrs = call->attrs;
    SKF__OWNED skf__tensor *y = skf__in_order(call->inputs[0], call->specs[0].order);
    SKF__OWNED skf__tensor *grad = skf__in_order(call->inputs[1], call->specs[0].order);
    if (!y || !grad)
        return false;
    const skf__softmax_backward_args args = {.lines = skf__input_lines(call, attrs->axis),
                                             .log = call->op == &op_log_softmax_backward,
                                             .dtype = attrs->dtype,
                                             .y_dtype = y->dtype,
                                             .grad_dtype = grad->dtype,
                                             .y = skf__access(y),
                                             .grad = skf__access(grad),
                                             .x_grad = skf__access(call->outputs[0])};
    return SKF__RUN(call->device, softmax_backward, &args);
}

static void softmax_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const int32_t axis = ((const skf__axis_attrs *)skf__attrs(pass))->axis;
    const bool is_log = pass->node->op == &op_log_softmax;
    const skf_tensor y = skf__saved_output(pass, 0);
    if (!pass->create_graph) {
        /* The kernel rounds to the input's dtype, unless that is a parameter's that has been converted since. */
        const skf_dtype own = pass->node->ports[0].dtype, wanted = skf__input_port(pass, 0)->dtype;
        softmax_backward_attrs attrs = {axis, skf__compute_dtype(wanted) == own ? wanted : own};
        input_grads[0] = SKF__APPLY(is_log ? &op_log_softmax_backward : &op_softmax_backward, &attrs, y, grad);
        return;
    }
    const skf_tensor wide_y = skf__widened(y), wide_grad = skf__widened(grad);
    const skf_tensor sum =
        skf_sum(is_log ? wide_grad : skf_mul(wide_grad, wide_y), .axes = SKF_DIMS(axis), .keepdim = true);
    input_grads[0] =
        is_log ? skf_sub(wide_grad, skf_mul(skf_exp(wide_y), sum)) : skf_mul(wide_y, skf_sub(wide_grad, sum));
}

/* x less the peak of its line, in f32 or f64. A lone +inf takes all of its line's probability, as in the kernel, and
 * a line with any other infinite peak has no softmax. */
static skf_tensor below_peak(skf_tensor x, skf_dims axes)
{
    x = skf__widened(x);
    const skf_tensor peak = skf_amax(skf_detach(x), .axes = axes, .keepdim = true), below = skf__from_peak(x, peak);
    const skf_tensor peaks = skf_sum(skf_eq(x, peak), .axes = axes, .keepdim = true);
    const skf_tensor is_shared = skf_logical_and(skf__equals(peak, INFINITY), skf_gt(peaks, skf_scalar(1)));
    return skf_add(below,
                   skf_where(skf_logical_or(is_shared, skf__equals(peak, -INFINITY)), skf_scalar(NAN), skf_scalar(0)));
}

static skf_tensor compose_softmax(const skf_tensor *inputs, const void *attrs)
{
    const skf_dims axes = SKF_DIMS(((const skf__axis_attrs *)attrs)->axis);
    const skf_tensor terms = skf_exp(below_peak(inputs[0], axes));
    return skf_div(terms, skf_sum(terms, .axes = axes, .keepdim = true));
}

static skf_tensor compose_log_softmax(const skf_tensor *inputs, const void *attrs)
{
    const skf_dims axes = SKF_DIMS(((const skf__axis_attrs *)attrs)->axis);
    const skf_tensor below = below_peak(inputs[0], axes);
    return skf_sub(below, skf_log(skf_sum(skf_exp(below), .axes = axes, .keepdim = true)));
}

#define SOFTMAX(op)                                                                          \
    static const skf__op op_##op = {.name = #op,                                             \
                                    .attrs_size = sizeof(skf__axis_attrs),                   \
                                    .amp = SKF__AMP_BLOCK,                                   \
                                    .reads_low = true,                                       \
                                    .needs = {SKF__OUT(0)},                                  \
                                    .infer = infer_softmax,                                  \
                                    .kernel = softmax_kernel,                                \
                                    .backward = softmax_backward,                            \
                                    .compose = compose_##op};                                \
    static const skf__op op_##op##_backward = {.name = #op "_backward",                      \
                                               .attrs_size = sizeof(softmax_backward_attrs), \
                                               .amp = SKF__AMP_NONE,                         \
                                               .infer = infer_softmax_backward,              \
                                               .kernel = softmax_backward_kernel}

SOFTMAX(softmax);
SOFTMAX(log_softmax);

skf_tensor skf_softmax(skf_tensor x, int axis)
{
    return SKF__APPLY(&op_softmax, &(skf__axis_attrs){.axis = axis}, x);
}

skf_tensor skf_log_softmax(skf_tensor x, int axis)
{
    const skf__tensor *t = skf__resolve(x, op_log_softmax.name);
    if (!t)
        return SKF__POISON;
    skf__axis_attrs attrs = {.axis = axis};
    if (!skf__is_low(t->dtype) || !t->requires_grad || !skf__mode(SKF__MODE_GRAD) || skf__mode(SKF__MODE_AUTOCAST))
        return SKF__APPLY(&op_log_softmax, &attrs, x);
    /* The gradient takes exp of the saved output, which 16 bits would put off by several percent. Autocast widens it
     * by itself. */
    SKF__BLAME(op_log_softmax.name);
    SKF_SCOPED;
    return skf_escape(skf__cast(SKF__APPLY(&op_log_softmax, &attrs, skf__widened(x)), t->dtype));
}

const skf__op *const skf__ops_softmax[] = {&op_softmax, &op_log_softmax, &op_softmax_backward, &op_log_softmax_backward,
                                           NULL};
