/* The options, checks and differentiable backward rule that all norms share. */
#include "ops/nn/norm.h"

#include "ops/reduce/axes.h"

#include <math.h>

bool skf__read_norm_options(const skf_norm_options *given, const char *who, skf_norm_options *options,
                            skf__norm_attrs *attrs)
{
    if (!SKF__COPY_OPTIONS(options, given, who))
        return false;
    attrs->eps = skf__or_default(options->eps, 1e-5);
    attrs->momentum = skf__or_default(options->momentum, 0.1);
    attrs->biased = options->biased_running_var;
    if (!(attrs->eps >= 0) || isinf(attrs->eps))
        return skf__fail(SKF_EINVAL, who, "eps must be finite and not negative");
    return (attrs->momentum >= 0 && attrs->momentum <= 1) || skf__fail(SKF_EINVAL, who, "momentum must be from 0 to 1");
}

bool skf__check_norm_parameters(const skf__call *call, const skf_dims *shape)
{
    static const char *const names[] = {"the input", "the weight", "the bias", "the running mean",
                                        "the running variance"};
    for (int32_t i = 0; i < call->input_count && i < SKF__NORM_INPUTS; i++) {
        const skf__tensor *t = call->inputs[i];
        if (!skf__check_float(call, i, names[i]))
            return false;
        if (i > 0 && t && !skf__same_dims(&t->shape, shape))
            return skf__fail(SKF_ESHAPE, call->op->name, "%s has shape %s, but input %s needs %s", names[i],
                             SKF__DIMS_TEXT(&t->shape), SKF__DIMS_TEXT(&call->inputs[0]->shape), SKF__DIMS_TEXT(shape));
    }
    return true;
}

bool skf__dense_parameter(skf__tensor *parameter, const skf__tensor *x, skf__tensor **dense)
{
    if (parameter)
        *dense = skf__dense_as(parameter, skf__compute_dtype(x->dtype), skf__row_major());
    return !parameter || *dense;
}

skf__norm_backward_attrs skf__norm_backward_attrs_of(const skf__backward *pass)
{
    skf__norm_backward_attrs attrs = {.norm = *(const skf__norm_attrs *)skf__attrs(pass)};
    for (int32_t i = 0; i < 3; i++) {
        attrs.wanted[i] = skf__wants(pass, i);
        if (attrs.wanted[i] && i != SKF__NORM_X)
            attrs.parameter_shape = skf__input_port(pass, i)->shape;
    }
    return attrs;
}

bool skf__infer_norm_backward(skf__call *call)
{
    const skf__norm_backward_attrs *attrs = call->attrs;
    const skf__tensor *x = call->inputs[1];
    if (attrs->wanted[SKF__NORM_X])
        skf__set_output(call, SKF__NORM_X, &x->shape, x->dtype);
    for (int32_t i = SKF__NORM_WEIGHT; i <= SKF__NORM_BIAS; i++)
        if (attrs->wanted[i] && skf__set_output(call, i, &attrs->parameter_shape, skf__compute_dtype(x->dtype)))
            skf__set_order(call, i, skf__row_major());
    return true;
}

static skf_tensor as_input(const skf__backward *pass, int32_t input, skf_tensor grad)
{
    return skf_reshape(grad, skf__input_port(pass, input)->shape);
}

void skf__compose_norm_backward(const skf__backward *pass, const skf__norm_terms *terms, skf_tensor *input_grads)
{
    const skf__norm_attrs *attrs = skf__attrs(pass);
    const skf_dtype dtype = skf__compute_dtype(skf_dtype_of(terms->x));
    const skf_tensor grad = skf__cast(terms->grad, dtype), x = skf__cast(terms->x, dtype);
#define MEAN(t) skf_mean(t, .axes = terms->axes, .keepdim = true)
    /* A norm ignores a constant shift and scale. The saved ones bring x to where nothing overflows or cancels. */
    const skf_tensor scaled = skf_mul(attrs->rms ? x : skf_sub(x, terms->mean), terms->rstd);
    skf_tensor normal = attrs->rms ? scaled : skf_sub(scaled, attrs->fixed ? terms->offset : MEAN(scaled));
    skf_tensor correction = SKF_NONE; /* of rstd: it is about 1, but has a gradient */
    if (!attrs->fixed) {
        const skf_tensor eps = skf_square(skf_mul(terms->rstd, skf_scalar(sqrt(attrs->eps))));
        correction = skf_rsqrt(skf_add(MEAN(skf_square(normal)), eps));
        normal = skf_mul(normal, correction);
    }
    if (skf__wants(pass, SKF__NORM_X)) {
        const skf_tensor weight = skf__saved(pass, SKF__NORM_WEIGHT);
        const skf_tensor weighted =
            skf_is_none(weight) ? grad : skf_mul(grad, skf_reshape(skf__cast(weight, dtype), terms->parameter_shape));
        skf_tensor dx = attrs->fixed ? weighted : skf_sub(weighted, skf_mul(normal, MEAN(skf_mul(weighted, normal))));
        if (!attrs->fixed && !attrs->rms)
            dx = skf_sub(dx, MEAN(weighted));
        input_grads[SKF__NORM_X] =
            as_input(pass, SKF__NORM_X, skf_mul(attrs->fixed ? dx : skf_mul(dx, correction), terms->rstd));
    }
#undef MEAN
    if (skf__wants(pass, SKF__NORM_WEIGHT))
        input_grads[SKF__NORM_WEIGHT] =
            as_input(pass, SKF__NORM_WEIGHT, skf__sum_to(skf_mul(grad, normal), &terms->parameter_shape));
    if (skf__wants(pass, SKF__NORM_BIAS))
        input_grads[SKF__NORM_BIAS] = as_input(pass, SKF__NORM_BIAS, skf__sum_to(grad, &terms->parameter_shape));
}
