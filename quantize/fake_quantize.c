/* Fake quantization: rounding to int8 and back, with a straight-through gradient. */
#include "quantize/fake_quantize.h"

#include "device/kernels/formulas.h"
#include "ops/dispatch/table.h"
#include "ops/reduce/axes.h"

static bool infer_fake(skf__call *call)
{
    skf__quantize_attrs *attrs = call->attrs;
    const skf__tensor *x = call->inputs[0], *scale = call->inputs[1];
    const char *who = call->op->name;
    if (!skf__check_float(call, 0, "the input") || !skf__check_float(call, 1, "the scale") ||
        !skf__resolve_axis(attrs->axis, x->shape.rank, who, &attrs->axis))
        return false;
    if (scale->shape.rank > 1 || (scale->numel != 1 && scale->numel != skf__length(&x->shape, attrs->axis)))
        return skf__fail(SKF_ESHAPE, who,
                         "scale %s needs one element, or one for each position along axis %d of input %s",
                         SKF__DIMS_TEXT(&scale->shape), attrs->axis, SKF__DIMS_TEXT(&x->shape));
    if (scale->is_scalar && !(scale->scalar > 0))
        return skf__fail(SKF_EINVAL, who, "the scale must be positive");
    return skf__set_output_in_order(call, &x->shape, x->dtype);
}

/* The shape in which the scales broadcast to x. */
static skf_dims lined_up(const skf_dims *x, int64_t scales, int32_t axis)
{
    skf_dims shape = skf__reduced_shape(x, ~0U, 0);
    shape.dim[axis] = shape.rank > 0 ? scales : 0;
    return shape;
}

static bool fake_kernel(skf__call *call)
{
    const int32_t axis = ((const skf__quantize_attrs *)call->attrs)->axis;
    const skf__tensor *x = call->inputs[0];
    skf__tensor scale = *call->inputs[1];
    if (scale.shape.rank > 0) {
        scale.shape = lined_up(&x->shape, scale.numel, axis);
        scale.strides[axis] = scale.strides[0];
        skf__tensor_update(&scale);
    }
    skf__tensor *y = call->outputs[0];
    const skf_dtype wide = skf__compute_dtype(x->dtype);
    SKF__OWNED skf__tensor *steps =
        wide == y->dtype ? skf__retain(y) : skf__empty(&y->shape, wide, y->device, call->specs[0].order);
    const skf__tensor *given[] = {x, &scale, NULL}, *alone[] = {steps, NULL, NULL}, *rounded[] = {steps, &scale, NULL};
    return steps && skf__map(SKF__FORMULA_DIV, wide, steps, given, NULL) &&
           skf__map(SKF__FORMULA_CLAMP, wide, steps, alone, (const double[]){-128, 127}) &&
           skf__map(SKF__FORMULA_ROUND, wide, steps, alone, NULL) && skf__map(SKF__FORMULA_MUL, wide, y, rounded, NULL);
}

static void fake_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    if (skf__wants(pass, 1))
        input_grads[1] = skf__full_port(skf__input_port(pass, 1), 0);
    if (!skf__wants(pass, 0))
        return;
    const skf__quantize_attrs *attrs = skf__attrs(pass);
    const skf_tensor x = skf__widened(skf_detach(skf__saved(pass, 0))), scale = skf_detach(skf__saved(pass, 1));
    const skf_dims shape = lined_up(&skf__input_port(pass, 0)->shape, skf_numel(scale), attrs->axis);
    const skf_tensor steps = skf_div(x, skf_reshape(scale, shape));
    input_grads[0] =
        skf__zero_where(grad, skf_logical_or(skf_lt(steps, skf_scalar(-128.5)), skf_ge(steps, skf_scalar(127.5))));
}

static const skf__op fake_op = {
    .name = "fake_quantize",
    .attrs_size = sizeof(skf__quantize_attrs),
    .amp = SKF__AMP_NORM,
    .takes_scalars = true,
    .needs = {SKF__IN(0) | SKF__IN(1)},
    .infer = infer_fake,
    .kernel = fake_kernel,
    .backward = fake_backward,
};

skf_tensor skf_fake_quantize_with(skf_tensor x, skf_tensor scale, const skf_fake_quantize_options *options)
{
    options = SKF__READ_OPTIONS(options, fake_op.name);
    return options ? SKF__APPLY(&fake_op, &(skf__quantize_attrs){options->axis}, x, scale) : SKF__POISON;
}

skf_tensor skf__weight_scales(skf_tensor weight, bool transposed)
{
    const skf_scope scope = skf_scope_begin();
    skf__set_mode(SKF__MODE_GRAD | SKF__MODE_AUTOCAST, false);
    skf_dims axes = {0};
    for (int32_t axis = !transposed; axis < skf_shape(weight).rank; axis++)
        axes.dim[axes.rank++] = axis;
    const skf_tensor largest = skf__widened(skf_amax(skf_abs(weight), .axes = axes));
    return skf__scope_return(scope, skf_maximum(skf_div(largest, skf_scalar(127)), skf_scalar(FLT_MIN)));
}

const skf__op *const skf__ops_quantize[] = {&fake_op, NULL};
