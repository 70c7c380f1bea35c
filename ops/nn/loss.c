/* The losses that compare a prediction with its target element by element. All are built from other ops. */
#include "ops/nn/loss.h"

#include "ops/dispatch/table.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/reduce.h"

#include <math.h>

bool skf__check_reduction(const skf__loss_attrs *attrs, const char *who)
{
    return (uint32_t)attrs->reduction <= SKF_REDUCE_NONE ||
           skf__fail(SKF_EINVAL, who, "%d is not a skf_reduction", (int)attrs->reduction);
}

skf_tensor skf__reduce_losses(skf_tensor losses, skf_reduction reduction, skf_dtype dtype)
{
    if (reduction != SKF_REDUCE_NONE)
        losses = reduction == SKF_REDUCE_MEAN ? skf_mean(losses) : skf_sum(losses);
    return skf__cast(losses, dtype);
}

static bool infer_elementwise_loss(skf__call *call)
{
    static const char *const names[] = {"input", "target", "weight", "pos_weight"};
    const skf_dims *shape = &call->inputs[0]->shape;
    for (int32_t i = 1; i < call->input_count && i < (int32_t)SKF__COUNT(names); i++) {
        skf_dims widened = *shape;
        const skf__tensor *other = call->inputs[i];
        if (other && !(skf__broadcast(&widened, &other->shape) && skf__same_dims(&widened, shape)))
            return skf__fail(SKF_ESHAPE, call->op->name, "%s %s does not broadcast to input %s", names[i],
                             SKF__DIMS_TEXT(&other->shape), SKF__DIMS_TEXT(shape));
    }
    return skf__check_float(call, 0, "the input") && skf__check_reduction(call->attrs, call->op->name);
}

static skf_dtype result_dtype(const skf_tensor *inputs)
{
    return skf__promote(skf_dtype_of(inputs[0]), skf_dtype_of(inputs[1]));
}

static skf_tensor finish(skf_tensor losses, const skf_tensor *inputs, const skf__loss_attrs *attrs)
{
    return skf__reduce_losses(losses, attrs->reduction, result_dtype(inputs));
}

static skf_tensor wide_input(const skf_tensor *inputs, int32_t input)
{
    return skf__cast(inputs[input], skf__compute_dtype(result_dtype(inputs)));
}

static skf_tensor difference(const skf_tensor *inputs)
{
    return skf_sub(wide_input(inputs, 0), wide_input(inputs, 1));
}

static skf_tensor compose_mse_loss(const skf_tensor *inputs, const void *attrs)
{
    const skf_reduction reduction = ((const skf__loss_attrs *)attrs)->reduction;
    if (reduction == SKF_REDUCE_NONE)
        return finish(skf_square(difference(inputs)), inputs, attrs);
    const double divisor = reduction == SKF_REDUCE_MEAN ? (double)skf_numel(inputs[0]) : 1;
    return skf__cast(skf__sum_squares(difference(inputs), (skf_dims){0}, false, divisor), result_dtype(inputs));
}

static skf_tensor compose_l1_loss(const skf_tensor *inputs, const void *attrs)
{
    return finish(skf_abs(difference(inputs)), inputs, attrs);
}

static skf_tensor compose_huber_loss(const skf_tensor *inputs, const void *attrs)
{
    const double delta = ((const skf__loss_attrs *)attrs)->delta;
    const skf_tensor distance = difference(inputs), slope = skf_clamp(distance, -delta, delta);
    return finish(skf_mul(slope, skf_sub(distance, skf__times(slope, 0.5))), inputs, attrs);
}

static skf_tensor compose_bce_with_logits(const skf_tensor *inputs, const void *attrs)
{
    const skf_tensor x = wide_input(inputs, 0), target = wide_input(inputs, 1);
    const skf_tensor positive = skf_is_none(inputs[3]) ? target : skf_mul(target, wide_input(inputs, 3));
    const skf_tensor losses =
        skf_sub(skf__weigh(skf_sub(skf_scalar(1), target), skf_softplus(x)), skf__weigh(positive, skf_log_sigmoid(x)));
    return finish(skf_is_none(inputs[2]) ? losses : skf__weigh(wide_input(inputs, 2), losses), inputs, attrs);
}

static skf_tensor compose_kl_div(const skf_tensor *inputs, const void *op_attrs)
{
    const skf__loss_attrs *attrs = op_attrs;
    const skf_tensor target = wide_input(inputs, 1), probabilities = attrs->log_target ? skf_exp(target) : target;
    const skf_tensor is_zero = skf__equals(probabilities, 0);
    const skf_tensor logs =
        attrs->log_target ? skf__zero_where(target, is_zero) : skf_log(skf_where(is_zero, skf_scalar(1), target));
    const skf_tensor losses = skf__weigh(probabilities, skf_sub(logs, wide_input(inputs, 0)));
    if (!attrs->batch_mean)
        return finish(losses, inputs, attrs);
    /* The sum can overflow where the mean does not. */
    const skf_dims shape = skf_shape(inputs[0]);
    const int64_t count = skf_numel(losses), batch = skf__length(&shape, 0);
    const skf_tensor mean = count > 0 ? skf__times(skf_mean(losses), (double)count / (double)batch)
                                      : skf_div(skf_sum(losses), skf_scalar((double)batch));
    return skf__cast(mean, result_dtype(inputs));
}

#define LOSS(op)                                                           \
    static const skf__op op_##op = {.name = #op,                           \
                                    .attrs_size = sizeof(skf__loss_attrs), \
                                    .amp = SKF__AMP_BLOCK,                 \
                                    .layout = SKF__LAYOUT_AGNOSTIC,        \
                                    .optional = SKF__IN(2) | SKF__IN(3),   \
                                    .infer = infer_elementwise_loss,       \
                                    .compose = compose_##op}
LOSS(mse_loss);
LOSS(l1_loss);
LOSS(huber_loss);
LOSS(bce_with_logits);
LOSS(kl_div);

static skf_tensor apply_distance(const skf__op *op, skf_tensor x, skf_tensor target,
                                 const skf_distance_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, op->name)))
        return SKF__POISON;
    return SKF__APPLY(op, &(skf__loss_attrs){.reduction = options->reduction}, x, target);
}

skf_tensor skf_mse_loss_with(skf_tensor x, skf_tensor target, const skf_distance_options *options)
{
    return apply_distance(&op_mse_loss, x, target, options);
}

skf_tensor skf_l1_loss_with(skf_tensor x, skf_tensor target, const skf_distance_options *options)
{
    return apply_distance(&op_l1_loss, x, target, options);
}

skf_tensor skf_huber_loss_with(skf_tensor x, skf_tensor target, const skf_huber_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, op_huber_loss.name)))
        return SKF__POISON;
    skf__loss_attrs attrs = {.reduction = options->reduction, .delta = skf__or_default(options->delta, 1)};
    if (!(attrs.delta > 0)) {
        skf__raise(SKF_EINVAL, op_huber_loss.name, "delta must be positive");
        return SKF__POISON;
    }
    return SKF__APPLY(&op_huber_loss, &attrs, x, target);
}

skf_tensor skf_bce_with_logits_with(skf_tensor logits, skf_tensor target, const skf_bce_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, op_bce_with_logits.name)))
        return SKF__POISON;
    skf__loss_attrs attrs = {.reduction = options->reduction};
    return SKF__APPLY(&op_bce_with_logits, &attrs, logits, target, options->weight, options->pos_weight);
}

skf_tensor skf_kl_div_with(skf_tensor log_probabilities, skf_tensor target, const skf_kl_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, op_kl_div.name)))
        return SKF__POISON;
    if (options->batch_mean && options->reduction != SKF_REDUCE_MEAN) {
        skf__raise(SKF_EINVAL, op_kl_div.name, "batch_mean needs the reduction SKF_REDUCE_MEAN");
        return SKF__POISON;
    }
    skf__loss_attrs attrs = {
        .reduction = options->reduction, .batch_mean = options->batch_mean, .log_target = options->log_target};
    return SKF__APPLY(&op_kl_div, &attrs, log_probabilities, target);
}

const skf__op *const skf__ops_loss[] = {&op_mse_loss,        &op_l1_loss, &op_huber_loss,
                                        &op_bce_with_logits, &op_kl_div,  NULL};
