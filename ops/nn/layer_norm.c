/* Layer and RMS norm. */
#include "amp/amp.h"
#include "autograd/engine.h"
#include "fusion/patterns.h"
#include "fusion/stage.h"
#include "ops/dispatch/table.h"
#include "ops/elementwise/convert.h"
#include "ops/nn/norm.h"
#include "ops/reduce/axes.h"

static skf_dims normalized_shape(const skf_dims *shape, int32_t axis)
{
    skf_dims tail = {.rank = shape->rank - axis};
    memcpy(tail.dim, shape->dim + axis, (size_t)tail.rank * sizeof *tail.dim);
    return tail;
}

static bool layer_infer(skf__call *call)
{
    skf__norm_attrs *attrs = call->attrs;
    const skf__tensor *x = call->inputs[SKF__NORM_X];
    if (x->shape.rank == 0)
        return skf__fail(SKF_ESHAPE, call->op->name, "a tensor of shape [] has no axis to normalize");
    if (!skf__resolve_axis(attrs->axis, x->shape.rank, call->op->name, &attrs->axis))
        return false;
    const skf_dims tail = normalized_shape(&x->shape, attrs->axis),
                   statistics = {{skf__product(&x->shape, 0, attrs->axis), SKF__ROW_STATISTICS}, 2};
    return skf__check_norm_parameters(call, &tail) && skf__set_output(call, 0, &x->shape, x->dtype) &&
           skf__set_order(call, 0, skf__row_major()) &&
           skf__set_output(call, 1, &statistics, skf__compute_dtype(x->dtype)) &&
           skf__set_order(call, 1, skf__row_major());
}

/* Normalizes `input` into y. A residual add that is still deferred is done on the way, and its result is written for
 * the rest of the stream. `copies` is NULL, or receives the parameters that there are. */
static bool normalize(const skf__call *call, const skf__tensor *y, skf__tensor *const *copies)
{
    const skf__norm_attrs *attrs = call->attrs;
    skf__tensor *input = call->inputs[SKF__NORM_X];
    SKF__OWNED skf__tensor *weight = NULL;
    SKF__OWNED skf__tensor *bias = NULL;
    if (!skf__dense_parameter(call->inputs[SKF__NORM_WEIGHT], input, &weight) ||
        !skf__dense_parameter(call->inputs[SKF__NORM_BIAS], input, &bias))
        return false;
    const skf__deferred *sum = input->row_major ? skf__match_sum(input) : NULL;
    SKF__OWNED skf__tensor *x = sum ? skf__empty(&input->shape, input->dtype, input->device, skf__row_major())
                                    : skf__in_order(input, skf__row_major());
    if (!x)
        return false;
    const skf__tensor *first = sum ? sum->inputs[0] : x, *residual = sum ? sum->inputs[1] : NULL;
    const int64_t rows = skf__product(&x->shape, 0, attrs->axis);
    const skf__layer_norm_args args = {.rows = rows,
                                       .width = x->numel / rows,
                                       .dtype = x->dtype,
                                       .x_dtype = first->dtype,
                                       .residual_dtype = (sum ? residual : x)->dtype,
                                       .y_dtype = y->dtype,
                                       .x = skf__access(first),
                                       .residual = skf__access(residual),
                                       .sum = sum ? skf__access(x) : NULL,
                                       .weight = skf__access(weight),
                                       .bias = skf__access(bias),
                                       .weight_copy = copies ? skf__access(copies[0]) : NULL,
                                       .bias_copy = copies ? skf__access(copies[1]) : NULL,
                                       .eps = attrs->eps,
                                       .rms = attrs->rms,
                                       .y = skf__access(y),
                                       .statistics = call->output_count > 1 ? skf__access(call->outputs[1]) : NULL};
    if (!SKF__RUN(call->device, layer_norm, &args))
        return false;
    if (sum)
        skf__fulfil(input->storage->buffer, x);
    return true;
}

/* Under autocast, what reads a norm of f32 is nearly always a product, which wants it in low precision. */
static bool expects_a_cast(const skf__call *call)
{
    const skf__tensor *x = call->inputs[SKF__NORM_X];
    return call->flags & SKF__MODE_AUTOCAST && skf__is_fusing(call->flags) && call->output_count > 1 &&
           x->dtype == SKF_F32 && x->numel >= SKF__FUSION_ELEMENTS && x->row_major && skf__can_share(x) &&
           !x->storage->parameter;
}

/* Writes only that cast, and gives the f32 output a recipe. The recipe may outlive an optimizer's step, which would
 * have to move parameters that it shared, so it holds copies. */
static bool normalize_into_cast(skf__call *call)
{
    skf__tensor *x = call->inputs[SKF__NORM_X];
    skf__release(call->outputs[0]);
    call->outputs[0] = skf__empty_deferred(&x->shape, SKF_F32, x->device, skf__row_major());
    SKF__OWNED skf__tensor *low = skf__empty(&x->shape, skf__self()->modes.amp_dtype, x->device, skf__row_major());
    skf__tensor *held[] = {x, NULL, NULL};
    bool ok = call->outputs[0] && low;
    for (int32_t i = SKF__NORM_WEIGHT; ok && i <= SKF__NORM_BIAS; i++) {
        held[i] = call->inputs[i] ? skf__empty(&call->inputs[i]->shape, SKF_F32, x->device, skf__row_major()) : NULL;
        ok = held[i] || !call->inputs[i];
    }
    ok = ok && normalize(call, low, held + SKF__NORM_WEIGHT) && skf__attach_recipe(call, held, SKF__COUNT(held));
    if (ok)
        skf__attach_cast(call->outputs[0], low);
    skf__release(held[SKF__NORM_WEIGHT]);
    skf__release(held[SKF__NORM_BIAS]);
    return ok;
}

/* When that recipe calls it, y is the only output. */
static bool layer_kernel(skf__call *call)
{
    if (call->inputs[SKF__NORM_X]->numel == 0)
        return skf__fill(call->outputs[1], 0);
    return expects_a_cast(call) ? normalize_into_cast(call) : normalize(call, call->outputs[0], NULL);
}

enum { GRAD, X, STATISTICS, WEIGHT, ADDEND, BACKWARD_INPUTS };

static bool backward_infer(skf__call *call)
{
    return skf__infer_norm_backward(call) && skf__set_order(call, 0, skf__row_major());
}

static bool backward_kernel(skf__call *call)
{
    skf__tensor *const *inputs = call->inputs, *const *outputs = call->outputs;
    if (inputs[X]->numel == 0)
        return (!outputs[1] || skf__fill(outputs[1], 0)) && (!outputs[2] || skf__fill(outputs[2], 0));
    SKF__OWNED skf__tensor *grad = skf__in_order(skf__before_widening(inputs[GRAD]), skf__row_major());
    SKF__OWNED skf__tensor *x = skf__in_order(inputs[X], skf__row_major());
    SKF__OWNED skf__tensor *addend =
        inputs[ADDEND] ? skf__dense_as(inputs[ADDEND], inputs[X]->dtype, skf__row_major()) : NULL;
    SKF__OWNED skf__tensor *weight = NULL;
    const skf__norm_backward_attrs *attrs = call->attrs;
    SKF__OWNED skf__tensor *low_dx =
        attrs->low_dtype ? skf__empty(&inputs[X]->shape, attrs->low_dtype, call->device, skf__row_major()) : NULL;
    if (!grad || !x || (inputs[ADDEND] && !addend) || (attrs->low_dtype && !low_dx) ||
        !skf__dense_parameter(inputs[WEIGHT], x, &weight))
        return false;
    const int64_t rows = inputs[STATISTICS]->shape.dim[0];
    const skf__layer_norm_backward_args args = {.rows = rows,
                                                .width = x->numel / rows,
                                                .dtype = x->dtype,
                                                .grad_dtype = grad->dtype,
                                                .low_dtype = attrs->low_dtype,
                                                .grad = skf__access(grad),
                                                .x = skf__access(x),
                                                .weight = skf__access(weight),
                                                .statistics = skf__access(inputs[STATISTICS]),
                                                .addend = skf__access(addend),
                                                .rms = attrs->norm.rms,
                                                .dx = skf__access(outputs[0]),
                                                .dweight = skf__access(outputs[1]),
                                                .dbias = skf__access(outputs[2]),
                                                .low_dx = skf__access(low_dx)};
    if (!SKF__RUN(call->device, layer_norm_backward, &args))
        return false;
    if (low_dx)
        skf__attach_cast(outputs[0], low_dx);
    return true;
}

static const skf__op backward_op = {
    .name = "layer_norm_backward",
    .attrs_size = sizeof(skf__norm_backward_attrs),
    .amp = SKF__AMP_NONE,
    .optional = SKF__IN(WEIGHT) | SKF__IN(ADDEND),
    .absorbs = SKF__IN(GRAD),
    .infer = backward_infer,
    .kernel = backward_kernel,
};

static void recorded_backward(const skf__backward *pass, skf_tensor grad, skf_tensor x, skf_tensor *input_grads)
{
    const int32_t axis = ((const skf__norm_attrs *)skf__attrs(pass))->axis;
    skf_dims by_row = pass->node->ports[0].shape;
    skf__norm_terms terms = {grad, x, .parameter_shape = normalized_shape(&by_row, axis)};
    for (int32_t i = axis; i < by_row.rank; i++) {
        terms.axes.dim[terms.axes.rank++] = i;
        by_row.dim[i] = 1;
    }
    const skf_tensor statistics = skf__saved_output(pass, 1);
    terms.mean = skf_reshape(skf_select(statistics, 1, SKF__ROW_MEAN), by_row);
    terms.rstd = skf_reshape(skf_select(statistics, 1, SKF__ROW_RSTD), by_row);
    skf__compose_norm_backward(pass, &terms, input_grads);
}

/* The dtype of an f16 or bf16 branch that was added to an f32 stream to make x, or SKF_DEFAULT_DTYPE. */
static skf_dtype branch_dtype(const skf__backward *pass)
{
    const skf__node *sum = pass->node->edges[SKF__NORM_X].node;
    const skf__port *x = skf__input_port(pass, SKF__NORM_X);
    for (int32_t i = 0; i < 2 && x->dtype == SKF_F32 && sum->op && sum->op->formula == SKF__FORMULA_ADD; i++) {
        const skf__port *term = sum->edges[i].node ? &sum->edges[i].node->ports[sum->edges[i].slot] : NULL;
        if (term && skf__is_low(term->dtype) && skf__same_dims(&term->shape, &x->shape))
            return term->dtype;
    }
    return SKF_DEFAULT_DTYPE;
}

static void layer_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    skf__norm_backward_attrs attrs = skf__norm_backward_attrs_of(pass);
    const skf_tensor x = skf__saved(pass, SKF__NORM_X);
    if (pass->create_graph) {
        recorded_backward(pass, grad, x, input_grads);
        return;
    }
    const bool adds = attrs.wanted[SKF__NORM_X] && skf__mode(SKF__MODE_FUSION);
    attrs.low_dtype = adds ? branch_dtype(pass) : SKF_DEFAULT_DTYPE;
    const skf_tensor inputs[] = {grad, x, skf__saved_output(pass, 1),
                                 attrs.wanted[SKF__NORM_X] ? skf__saved(pass, SKF__NORM_WEIGHT) : SKF_NONE,
                                 adds ? skf__take_partial_grad(pass, SKF__NORM_X) : SKF_NONE};
    skf__dispatch(&backward_op, inputs, BACKWARD_INPUTS, &attrs, input_grads, 3);
}

#define LAYER_NORM(op_name)                                                                     \
    SKF__NORM_OP(op_name), .absorbs = SKF__IN(0), .infer = layer_infer, .kernel = layer_kernel, \
                           .backward = layer_backward
static const skf__op layer_op = {LAYER_NORM("layer_norm")};
static const skf__op rms_op = {LAYER_NORM("rms_norm")};

static skf_tensor layer_norm(const skf__op *op, skf_tensor x, int first_axis, const skf_norm_options *given)
{
    skf_norm_options options;
    skf__norm_attrs attrs = {.axis = first_axis, .rms = op == &rms_op};
    if (!skf__read_norm_options(given, op->name, &options, &attrs))
        return SKF__POISON;
    if (!skf_is_none(options.running_mean) || !skf_is_none(options.running_var)) {
        skf__raise(SKF_EINVAL, op->name, "it keeps no running statistics");
        return SKF__POISON;
    }
    skf_tensor outputs[2];
    skf__dispatch(op, (skf_tensor[]){x, options.weight, options.bias}, 3, &attrs, outputs, 2);
    skf_drop(outputs[1]);
    return outputs[0];
}

skf_tensor skf_layer_norm_with(skf_tensor x, int first_axis, const skf_norm_options *options)
{
    return layer_norm(&layer_op, x, first_axis, options);
}

skf_tensor skf_rms_norm_with(skf_tensor x, int first_axis, const skf_norm_options *options)
{
    return layer_norm(&rms_op, x, first_axis, options);
}

const skf__op *const skf__ops_layer_norm[] = {&layer_op, &rms_op, NULL};
