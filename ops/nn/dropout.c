/* Dropout, which keeps no mask: its gradient draws the same choices again. */
#include "ops/create/generate.h"
#include "ops/dispatch/table.h"

static bool infer_dropout(skf__call *call)
{
    return skf__set_output_in_order(call, &call->inputs[0]->shape, call->inputs[0]->dtype);
}

/* Positions count the choices in logical order. */
static void lay_out_positions(const skf_dims *shape, skf__order order, skf__axis_set varying, skf__dropout_args *args)
{
    int64_t steps[SKF_MAX_RANK] = {0};
    args->positions = 1;
    for (int32_t axis = shape->rank - 1; axis >= 0; axis--) {
        steps[axis] = skf__has_axis(varying, axis) ? args->positions : 0;
        args->positions *= skf__has_axis(varying, axis) ? shape->dim[axis] : 1;
    }
    int32_t last = -1;
    args->shape[0] = args->steps[0] = 1;
    for (int32_t position = 0; position < shape->rank; position++) {
        const int64_t length = shape->dim[order.axis[position]], step = steps[order.axis[position]];
        if (length == 1)
            continue;
        if (last < 0 || args->steps[last] != step * length)
            args->shape[++last] = 1;
        args->shape[last] *= length;
        args->steps[last] = step;
    }
    args->rank = last < 0 ? 1 : last + 1;
}

static bool dropout_kernel(skf__call *call)
{
    const skf__dropout_attrs *attrs = call->attrs;
    SKF__OWNED skf__tensor *x = skf__in_order(call->inputs[0], call->specs[0].order);
    if (!x)
        return false;
    skf__dropout_args args = {.draw = attrs->draw,
                              .threshold = skf__drop_threshold(attrs->p),
                              .scale = attrs->scale,
                              .dtype = x->dtype,
                              .x = skf__access(x),
                              .y = skf__access(call->outputs[0]),
                              .count = x->numel};
    lay_out_positions(&x->shape, call->specs[0].order, attrs->varying, &args);
    return SKF__RUN(call->device, dropout, &args);
}

/* The same draw makes the same choices. */
static void dropout_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    skf__dropout_attrs attrs = *(const skf__dropout_attrs *)skf__attrs(pass);
    input_grads[0] = SKF__APPLY(pass->node->op, &attrs, grad);
}

static const skf__op op_dropout = {
    .name = "dropout",
    .attrs_size = sizeof(skf__dropout_attrs),
    .layout = SKF__LAYOUT_AGNOSTIC,
    .infer = infer_dropout,
    .kernel = dropout_kernel,
    .backward = dropout_backward,
};

static bool check_dropout(const skf__tensor *x, skf__dropout_attrs *attrs)
{
    const char *who = op_dropout.name;
    if (!(attrs->p >= 0 && attrs->p <= 1))
        return skf__fail(SKF_EINVAL, who, "p must be from 0 to 1");
    if (!skf__is_float(x->dtype))
        return skf__fail(SKF_EDTYPE, who, "the input must be floating-point, not %s", skf__dtype_name(x->dtype));
    return skf__resolve_axes(&attrs->axes, x->shape.rank, skf__all_axes(x->shape.rank), who, &attrs->varying);
}

skf_tensor skf_dropout_with(skf_tensor x, double p, const skf_dropout_options *options)
{
    SKF__BLAME(op_dropout.name);
    skf__tensor *input = skf__resolve(x, op_dropout.name);
    if (!input || !(options = SKF__READ_OPTIONS(options, op_dropout.name)))
        return SKF__POISON;
    skf__dropout_attrs attrs = {
        .p = p, .scale = options->downscale_in_eval || p == 1 ? 1 : 1 / (1 - p), .axes = options->axes};
    if (!check_dropout(input, &attrs))
        return SKF__POISON;
    if (p == 0 || (options->eval && !options->downscale_in_eval))
        return skf__handle(skf__retain(input));
    if (options->eval) {
        const skf_scope scope = skf_scope_begin();
        return skf__scope_return(scope, skf_mul(x, skf_scalar(1 - p)));
    }
    attrs.draw = skf__next_draw();
    return SKF__APPLY(&op_dropout, &attrs, x);
}

const skf__op *const skf__ops_dropout[] = {&op_dropout, NULL};
