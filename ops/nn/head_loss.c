/* linear_cross_entropy, whose forward pass also finds the gradients, so that no logit is computed twice. */
#include "ops/nn/head_loss.h"

#include "core/thread.h"
#include "ops/dispatch/table.h"
#include "ops/elementwise/elementwise.h"
#include "ops/nn/loss.h"

enum { X = SKF__HEAD_X, WEIGHT, BIAS, SCALES, LABELS, FACTORS, INPUTS, OUTPUTS = 1 + SKF__HEAD_GRADIENTS };

static const skf__op loss_op;

static bool check_labels(const skf__call *call)
{
    const skf__tensor *x = call->inputs[X], *labels = call->inputs[LABELS];
    const skf_dims positions = skf__reduced_shape(&x->shape, 0, 1U << (x->shape.rank - 1));
    return skf__check_integers(labels, loss_op.name, "the labels") &&
           (skf__same_dims(&labels->shape, &positions) ||
            skf__fail(SKF_ESHAPE, loss_op.name, "input %s needs labels %s, not %s", SKF__DIMS_TEXT(&x->shape),
                      SKF__DIMS_TEXT(&positions), SKF__DIMS_TEXT(&labels->shape)));
}

static bool infer_loss(skf__call *call)
{
    skf__head_attrs *attrs = call->attrs;
    const skf__weight weight = {call->inputs[WEIGHT], call->inputs[SCALES]};
    skf_dims logits;
    if (!skf__infer_weight_product(call, weight, false, &logits) || !check_labels(call))
        return false;
    const skf_dtype dtype = skf__product_dtype(weight, call->inputs[X]->dtype), wide = skf__compute_dtype(dtype);
    skf__set_output(call, 0, attrs->sums ? &(skf_dims){0} : &call->inputs[LABELS]->shape, wide);
    skf__set_order(call, 0, skf__row_major());
    for (int32_t i = 0; i < SKF__HEAD_GRADIENTS; i++) {
        if (!call->inputs[i])
            continue;
        /* Those that mix the positions have to wait for each position's gradient, unless all will have the same. */
        if (call->recorded && call->inputs[i]->requires_grad && (attrs->sums || i == X))
            attrs->gradients |= SKF__IN(i);
        if (attrs->gradients & SKF__IN(i)) {
            skf__set_output(call, 1 + i, &call->inputs[i]->shape, i == X ? dtype : wide);
            skf__set_order(call, 1 + i, skf__row_major());
        }
    }
    return true;
}

/* The same gradients from all of the logits, in ops that have gradients. */
static void composite_gradients(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const double smoothing = ((const skf__head_attrs *)skf__attrs(pass))->smoothing;
    const skf_tensor labels = skf_unsqueeze(skf__cast(skf__saved(pass, LABELS), SKF_I64), -1);
    const skf_tensor ignored = skf__equals(labels, SKF_IGNORE), scales = skf__saved(pass, SCALES);
    const skf_tensor x = skf__zero_where(skf__widened(skf__saved(pass, X)), ignored);
    const skf_tensor stored = skf__saved(pass, WEIGHT);
    const skf_tensor weight =
        skf_is_none(scales) ? skf__cast(stored, skf_dtype_of(x)) : skf__decompress(stored, scales, skf_dtype_of(x));
    const skf_tensor logits = skf__compressed_linear(x, weight, SKF_NONE, skf__saved(pass, BIAS));
    const int64_t classes = skf_size(weight, 0);
    const skf_tensor one_hot = skf__cast(skf_eq(skf__positions(SKF_DIMS(classes), x), labels), skf_dtype_of(x));
    const skf_tensor target =
        skf_add(skf_mul(one_hot, skf_scalar(1 - smoothing)), skf_scalar(smoothing / (double)classes));
    const skf_tensor logits_grad =
        skf__zero_where(skf_mul(skf_sub(skf_softmax(logits, -1), target), skf_unsqueeze(grad, -1)), ignored);
    if (skf__wants(pass, X))
        input_grads[X] = skf_matmul(logits_grad, weight);
    if (skf__wants(pass, WEIGHT))
        input_grads[WEIGHT] = skf_matmul(skf_transpose(skf_reshape(logits_grad, SKF_DIMS(-1, classes)), 0, 1),
                                         skf_reshape(x, SKF_DIMS(-1, skf_size(x, -1))));
    if (skf__wants(pass, BIAS))
        input_grads[BIAS] = logits_grad;
}

static void loss_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    if (pass->create_graph) {
        composite_gradients(pass, grad, input_grads);
        return;
    }
    const skf__head_attrs *attrs = skf__attrs(pass);
    skf__head_attrs again = {.smoothing = attrs->smoothing};
    for (int32_t i = 0; i < SKF__HEAD_GRADIENTS; i++) {
        if (skf__wants(pass, i) && attrs->gradients & SKF__IN(i))
            input_grads[i] = skf_mul(skf__widened(skf__saved_output(pass, 1 + i)), skf_unsqueeze(grad, -1));
        else if (skf__wants(pass, i))
            again.gradients |= SKF__IN(i);
    }
    if (!again.gradients)
        return;
    skf_tensor inputs[INPUTS] = {[FACTORS] = grad}, outputs[OUTPUTS];
    for (int32_t i = 0; i < FACTORS; i++)
        inputs[i] = skf__saved(pass, i);
    skf__dispatch(&loss_op, inputs, INPUTS, &again, outputs, OUTPUTS);
    for (int32_t i = 0; i < SKF__HEAD_GRADIENTS; i++)
        if (again.gradients & SKF__IN(i))
            input_grads[i] = outputs[1 + i];
}

#define OPERANDS (SKF__IN(FACTORS) - 1)
static const skf__op loss_op = {
    .name = "linear_cross_entropy",
    .attrs_size = sizeof(skf__head_attrs),
    .amp = SKF__AMP_ALLOW,
    .optional = SKF__IN(BIAS) | SKF__IN(SCALES) | SKF__IN(FACTORS),
    .uncast = SKF__IN(SCALES) | SKF__IN(FACTORS),
    .auxiliary = SKF__OUT(1 + X) | SKF__OUT(1 + WEIGHT) | SKF__OUT(1 + BIAS),
    .needs = {OPERANDS | SKF__OUT(1 + X), OPERANDS | SKF__OUT(1 + WEIGHT), OPERANDS | SKF__OUT(1 + BIAS)},
    .infer = infer_loss,
    .kernel = skf__head_loss_kernel,
    .backward = loss_backward,
};

skf_tensor skf__head_loss(skf_tensor x, skf_tensor weight, skf_tensor scales, skf_tensor labels,
                          const skf_linear_cross_entropy_options *options)
{
    const char *who = loss_op.name;
    if (!(options->label_smoothing >= 0 && options->label_smoothing <= 1)) {
        skf__raise(SKF_EINVAL, who, "label_smoothing must be from 0 to 1");
        return SKF__POISON;
    }
    if (!skf__check_reduction(&(skf__loss_attrs){.reduction = options->reduction}, who))
        return SKF__POISON;
    const skf_scope scope = skf_scope_begin();
    skf__head_attrs attrs = {options->reduction != SKF_REDUCE_NONE, options->label_smoothing, 0};
    const skf_tensor inputs[INPUTS] = {x, weight, options->bias, scales, labels};
    skf_tensor outputs[OUTPUTS];
    if (!skf__dispatch(&loss_op, inputs, INPUTS, &attrs, outputs, OUTPUTS))
        return skf__scope_return(scope, SKF__POISON);
    skf_tensor loss = outputs[0];
    const skf_dtype dtype = skf_dtype_of(skf__mode(SKF__MODE_AUTOCAST) ? loss : x);
    skf__set_mode(SKF__MODE_AUTOCAST, false);
    if (options->reduction == SKF_REDUCE_MEAN) {
        const skf_tensor counts = skf_logical_not(skf__equals(skf__cast(labels, SKF_I64), SKF_IGNORE));
        loss = skf_div(loss, skf_maximum(skf_sum(skf__cast(counts, skf_dtype_of(loss))), skf_scalar(1)));
    }
    return skf__scope_return(scope, skf__cast(loss, dtype));
}

skf_tensor skf_linear_cross_entropy_with(skf_tensor x, skf_tensor weight, skf_tensor labels,
                                         const skf_linear_cross_entropy_options *options)
{
    SKF__BLAME(loss_op.name);
    options = SKF__READ_OPTIONS(options, loss_op.name);
    return options ? skf__head_loss(x, weight, SKF_NONE, labels, options) : SKF__POISON;
}

const skf__op *const skf__ops_head_loss[] = {&loss_op, NULL};
