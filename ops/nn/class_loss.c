/* The losses over classes: cross-entropy, with labels or with probabilities, and the negative log-likelihood. */
#include "device/kernels/softmax.h"
#include "ops/dispatch/table.h"
#include "ops/elementwise/elementwise.h"
#include "ops/index/index.h"
#include "ops/nn/loss.h"

enum { LOGITS, TARGET, WEIGHT, STATISTICS, GRAD };

static const skf__op op_cross_entropy, op_cross_entropy_backward, op_nll_loss;

static bool check_classes(skf__call *call, const char *who)
{
    skf__loss_attrs *attrs = call->attrs;
    const skf__tensor *logits = call->inputs[LOGITS], *weight = call->inputs[WEIGHT];
    attrs->class_axis = logits->shape.rank > 1;
    attrs->order = skf__order_of(logits);
    const int64_t classes = logits->shape.dim[attrs->class_axis];
    if (!skf__is_float(logits->dtype))
        return skf__fail(SKF_EDTYPE, who, "the input must be floating-point, not %s", skf__dtype_name(logits->dtype));
    if (classes == 0)
        return skf__fail(SKF_ESHAPE, who, "input %s has no classes", SKF__DIMS_TEXT(&logits->shape));
    if (weight && (weight->shape.rank != 1 || weight->numel != classes))
        return skf__fail(SKF_ESHAPE, who, "weight %s needs one entry for each of the %lld classes of input %s",
                         SKF__DIMS_TEXT(&weight->shape), (long long)classes, SKF__DIMS_TEXT(&logits->shape));
    if (!(attrs->smoothing >= 0 && attrs->smoothing <= 1))
        return skf__fail(SKF_EINVAL, who, "label_smoothing must be from 0 to 1");
    return skf__check_reduction(attrs, who);
}

static bool check_labels(skf__call *call)
{
    const skf__loss_attrs *attrs = call->attrs;
    const char *who = call->op->name;
    const skf__tensor *logits = call->inputs[LOGITS], *labels = call->inputs[TARGET];
    if (!check_classes(call, who) || !skf__check_integers(labels, who, "the labels"))
        return false;
    const skf_dims expected = skf__reduced_shape(&logits->shape, 0, 1U << attrs->class_axis);
    return skf__same_dims(&labels->shape, &expected) ||
           skf__fail(SKF_ESHAPE, who, "input %s has its classes on axis %d, so it needs labels %s, not %s",
                     SKF__DIMS_TEXT(&logits->shape), attrs->class_axis, SKF__DIMS_TEXT(&expected),
                     SKF__DIMS_TEXT(&labels->shape));
}

/* The order in which the kernels walk the positions. */
static skf__order order_of_positions(const skf__loss_attrs *attrs)
{
    return skf__order_without(attrs->order, 1U << attrs->class_axis);
}

static bool infer_cross_entropy(skf__call *call)
{
    const skf__loss_attrs *attrs = call->attrs;
    const skf__tensor *logits = call->inputs[LOGITS], *labels = call->inputs[TARGET], *weight = call->inputs[WEIGHT];
    if (!check_labels(call))
        return false;
    if (weight && weight->requires_grad && (call->flags & SKF__MODE_GRAD))
        return skf__fail(SKF_EGRAD, call->op->name, "with labels, the class weights have no gradient; detach them");
    const bool is_reduced = attrs->reduction != SKF_REDUCE_NONE;
    return skf__set_output(call, 0, is_reduced ? &(skf_dims){0} : &labels->shape, logits->dtype) &&
           skf__set_order(call, 0, is_reduced ? skf__row_major() : order_of_positions(attrs)) &&
           skf__set_output(call, 1, &SKF_DIMS(2 * labels->numel + 1), skf__compute_dtype(logits->dtype));
}

/* Runs the forward kernel, or the backward one if `grad` is given. */
static bool run_kernel(skf__call *call, const skf__tensor *statistics, const skf__tensor *grad)
{
    const skf__loss_attrs *attrs = call->attrs;
    const skf__tensor *out = call->outputs[0];
    skf__tensor *given_weight = call->inputs[WEIGHT];
    SKF__OWNED skf__tensor *logits = skf__in_order(call->inputs[LOGITS], attrs->order);
    SKF__OWNED skf__tensor *labels = skf__dense_as(call->inputs[TARGET], SKF_I64, order_of_positions(attrs));
    SKF__OWNED skf__tensor *weight =
        given_weight ? skf__dense_as(given_weight, statistics->dtype, skf__row_major()) : NULL;
    if (!logits || !labels || (given_weight && !weight))
        return false;
    const skf__labelled_logits input = {.lines = skf__lines_along(&logits->shape, attrs->order, attrs->class_axis),
                                        .dtype = logits->dtype,
                                        .reduction = attrs->reduction,
                                        .smoothing = attrs->smoothing,
                                        .logits = skf__access(logits),
                                        .labels = skf__access(labels),
                                        .weight = skf__access(weight),
                                        .statistics = skf__access(statistics)};
    if (grad) {
        const skf__cross_entropy_backward_args args = {input, skf__access(grad), skf__access(out)};
        return SKF__RUN(call->device, cross_entropy_backward, &args);
    }
    const skf__cross_entropy_args args = {input, out->dtype, skf__access(out)};
    return SKF__RUN(call->device, cross_entropy, &args);
}

static bool cross_entropy_kernel(skf__call *call)
{
    if (call->inputs[LOGITS]->numel == 0)
        return skf__fill(call->outputs[0], 0) && skf__fill(call->outputs[1], 0);
    return run_kernel(call, call->outputs[1], NULL);
}

static bool infer_cross_entropy_backward(skf__call *call)
{
    const skf__tensor *logits = call->inputs[LOGITS];
    return skf__set_output(call, 0, &logits->shape, logits->dtype) &&
           skf__set_order(call, 0, ((const skf__loss_attrs *)call->attrs)->order);
}

static bool cross_entropy_backward_kernel(skf__call *call)
{
    const skf__loss_attrs *attrs = call->attrs;
    const skf__tensor *statistics = call->inputs[STATISTICS];
    const skf__order order = attrs->reduction == SKF_REDUCE_NONE ? order_of_positions(attrs) : skf__row_major();
    SKF__OWNED skf__tensor *grad = skf__dense_as(call->inputs[GRAD], statistics->dtype, order);
    return grad && run_kernel(call, statistics, grad);
}

/* The shape in which a vector of classes broadcasts to the input. */
static skf_dims class_shape(skf_tensor x, const skf__loss_attrs *attrs)
{
    const skf_dims shape = skf_shape(x);
    return skf__reduced_shape(&shape, ~(1U << attrs->class_axis), 0);
}

/* t times the class weights, if there are any. */
static skf_tensor weighted(skf_tensor t, skf_tensor weight, const skf__loss_attrs *attrs)
{
    return skf_is_none(weight) ? t : skf_mul(t, skf_reshape(skf__cast(weight, skf_dtype_of(t)), class_shape(t, attrs)));
}

static skf_tensor smoothed(skf_tensor probabilities, const skf__loss_attrs *attrs)
{
    if (attrs->smoothing == 0)
        return probabilities;
    const double floor = attrs->smoothing / (double)skf_size(probabilities, attrs->class_axis);
    return skf_add(skf_mul(probabilities, skf_scalar(1 - attrs->smoothing)), skf_scalar(floor));
}

/* The backward kernel's formula, in ops that have gradients. */
static skf_tensor composite_gradient(const skf__backward *pass, skf_tensor grad)
{
    const skf__loss_attrs *attrs = skf__attrs(pass);
    const int axis = attrs->class_axis;
    const skf_tensor labels = skf_unsqueeze(skf__cast(skf__saved(pass, TARGET), SKF_I64), axis);
    const skf_tensor ignored = skf__equals(labels, SKF_IGNORE);
    const skf_tensor x = skf__zero_where(skf__widened(skf__saved(pass, LOGITS)), ignored);
    const skf_tensor one_hot = skf__cast(skf_eq(skf__positions(class_shape(x, attrs), x), labels), skf_dtype_of(x));
    const skf_tensor target =
        skf__zero_where(weighted(smoothed(one_hot, attrs), skf__saved(pass, WEIGHT), attrs), ignored);
    const skf_tensor mass = skf_sum(target, .axes = SKF_DIMS(axis), .keepdim = true);
    const skf_tensor factor = skf_select(skf_detach(skf__saved_output(pass, 1)), 0, -1);
    grad = skf_mul(skf__widened(attrs->reduction == SKF_REDUCE_NONE ? skf_unsqueeze(grad, axis) : grad), factor);
    return skf_mul(skf_sub(skf_mul(skf_softmax(x, axis), mass), target), grad);
}

static void cross_entropy_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    skf__loss_attrs attrs = *(const skf__loss_attrs *)skf__attrs(pass);
    if (pass->create_graph)
        input_grads[LOGITS] = composite_gradient(pass, grad);
    else
        input_grads[LOGITS] =
            SKF__APPLY(&op_cross_entropy_backward, &attrs, skf__saved(pass, LOGITS), skf__saved(pass, TARGET),
                       skf__saved(pass, WEIGHT), skf__saved_output(pass, 1), grad);
}

static const skf__op op_cross_entropy = {
    .name = "cross_entropy",
    .attrs_size = sizeof(skf__loss_attrs),
    .amp = SKF__AMP_BLOCK,
    .reads_low = true,
    .optional = SKF__IN(WEIGHT),
    .auxiliary = SKF__OUT(1),
    .needs = {SKF__IN(LOGITS) | SKF__IN(TARGET) | SKF__IN(WEIGHT) | SKF__OUT(1)},
    .infer = infer_cross_entropy,
    .kernel = cross_entropy_kernel,
    .backward = cross_entropy_backward,
};

static const skf__op op_cross_entropy_backward = {
    .name = "cross_entropy_backward",
    .attrs_size = sizeof(skf__loss_attrs),
    .amp = SKF__AMP_NONE,
    .optional = SKF__IN(WEIGHT),
    .infer = infer_cross_entropy_backward,
    .kernel = cross_entropy_backward_kernel,
};

static bool infer_soft_cross_entropy(skf__call *call)
{
    const skf_dims *logits = &call->inputs[LOGITS]->shape, *target = &call->inputs[TARGET]->shape;
    return check_classes(call, op_cross_entropy.name) &&
           (skf__same_dims(logits, target) ||
            skf__fail(
                SKF_ESHAPE, op_cross_entropy.name,
                "a floating-point target holds probabilities in the input's shape %s, not %s; labels must be integers",
                SKF__DIMS_TEXT(logits), SKF__DIMS_TEXT(target)));
}

static skf_tensor compose_soft_cross_entropy(const skf_tensor *inputs, const void *op_attrs)
{
    const skf__loss_attrs *attrs = op_attrs;
    const skf_dtype dtype = skf__promote(skf_dtype_of(inputs[LOGITS]), skf_dtype_of(inputs[TARGET]));
    const skf_dtype wide = skf__compute_dtype(dtype);
    const skf_tensor target = weighted(smoothed(skf__cast(inputs[TARGET], wide), attrs), inputs[WEIGHT], attrs);
    const skf_tensor terms = skf__weigh(target, skf_log_softmax(skf__cast(inputs[LOGITS], wide), attrs->class_axis));
    const skf_tensor losses = skf_neg(skf_sum(terms, .axes = SKF_DIMS(attrs->class_axis)));
    const bool is_empty_mean = attrs->reduction == SKF_REDUCE_MEAN && skf_numel(losses) == 0;
    return skf__reduce_losses(losses, is_empty_mean ? SKF_REDUCE_SUM : attrs->reduction, dtype);
}

static const skf__op op_soft_cross_entropy = {
    .name = "soft_cross_entropy",
    .attrs_size = sizeof(skf__loss_attrs),
    .amp = SKF__AMP_BLOCK,
    .optional = SKF__IN(WEIGHT),
    .infer = infer_soft_cross_entropy,
    .compose = compose_soft_cross_entropy,
};

skf_tensor skf__counted_labels(skf_tensor labels, const skf_loss_options *options, const char *who)
{
    skf__tensor *given = skf__resolve(labels, who);
    if (!given || (!options->has_ignore_index && options->ignore_index == 0))
        return skf__handle(given ? skf__retain(given) : NULL);
    if (!skf__check_integers(given, who, "with ignore_index, the target"))
        return SKF__POISON;
    const skf_scope scope = skf_scope_begin();
    const skf_tensor wide = skf__cast(labels, SKF_I64);
    const skf_tensor ignored = skf_eq(wide, skf_scalar(skf__integer_or_default(options->ignore_index, 0)));
    return skf__scope_return(scope, skf_masked_fill(wide, ignored, SKF_IGNORE));
}

skf_tensor skf_cross_entropy_with(skf_tensor logits, skf_tensor target, const skf_loss_options *options)
{
    const char *who = op_cross_entropy.name;
    SKF__BLAME(who);
    const skf__tensor *resolved = skf__resolve(logits, who) ? skf__resolve(target, who) : NULL;
    if (!resolved || !(options = SKF__READ_OPTIONS(options, who)))
        return SKF__POISON;
    skf__loss_attrs attrs = {.reduction = options->reduction, .smoothing = options->label_smoothing};
    const skf_tensor inputs[] = {logits, skf__counted_labels(target, options, who), options->weight};
    skf_tensor outputs[2];
    if (skf__is_float(resolved->dtype))
        outputs[0] = skf__apply(&op_soft_cross_entropy, inputs, 3, &attrs);
    else if (skf__dispatch(&op_cross_entropy, inputs, 3, &attrs, outputs, 2))
        skf_drop(outputs[1]);
    skf_drop(inputs[TARGET]);
    return outputs[0];
}

static skf_tensor compose_nll_loss(const skf_tensor *inputs, const void *op_attrs)
{
    const skf__loss_attrs *attrs = op_attrs;
    const int axis = attrs->class_axis;
    const skf_dtype dtype = skf_dtype_of(inputs[LOGITS]), wide = skf__compute_dtype(dtype);
    const skf_tensor labels = skf__cast(inputs[TARGET], SKF_I64), ignored = skf__equals(labels, SKF_IGNORE);
    const skf_tensor classes = skf__zero_where(labels, ignored);
    const skf_tensor picked =
        skf_squeeze(skf__gather(inputs[LOGITS], axis, skf_unsqueeze(classes, axis), op_nll_loss.name), axis);
    skf_tensor weights = skf__cast(skf_logical_not(ignored), wide);
    if (!skf_is_none(inputs[WEIGHT])) {
        const skf_tensor listed = skf__gather(inputs[WEIGHT], 0, skf_reshape(classes, SKF_DIMS(-1)), op_nll_loss.name);
        weights = skf_mul(weights, skf__cast(skf_reshape(listed, skf_shape(labels)), wide));
    }
    const skf_tensor losses = skf__weigh(weights, skf__zero_where(skf_neg(skf__widened(picked)), ignored));
    if (attrs->reduction != SKF_REDUCE_MEAN)
        return skf__reduce_losses(losses, attrs->reduction, dtype);
    if (skf_numel(losses) == 0)
        return skf__reduce_losses(losses, SKF_REDUCE_SUM, dtype);
    /* A quotient of means, since the sum of the losses can overflow. */
    const skf_tensor mass = skf_mean(weights);
    return skf__cast(skf_div(skf_mean(losses), skf_where(skf__equals(mass, 0), skf_scalar(1), mass)), dtype);
}

static const skf__op op_nll_loss = {
    .name = "nll_loss",
    .attrs_size = sizeof(skf__loss_attrs),
    .amp = SKF__AMP_BLOCK,
    .optional = SKF__IN(WEIGHT),
    .infer = check_labels,
    .compose = compose_nll_loss,
};

skf_tensor skf_nll_loss_with(skf_tensor log_probabilities, skf_tensor labels, const skf_loss_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, op_nll_loss.name)))
        return SKF__POISON;
    if (options->label_smoothing != 0) {
        skf__raise(SKF_EINVAL, op_nll_loss.name, "label_smoothing is an option of skf_cross_entropy only");
        return SKF__POISON;
    }
    skf__loss_attrs attrs = {.reduction = options->reduction};
    SKF__BLAME(op_nll_loss.name);
    const skf_tensor counted = skf__counted_labels(labels, options, op_nll_loss.name);
    const skf_tensor loss = SKF__APPLY(&op_nll_loss, &attrs, log_probabilities, counted, options->weight);
    skf_drop(counted);
    return loss;
}

const skf__op *const skf__ops_class_loss[] = {&op_cross_entropy, &op_cross_entropy_backward, &op_soft_cross_entropy,
                                              &op_nll_loss, NULL};
