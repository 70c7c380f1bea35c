/* The reductions that are built from others: variance, standard deviation, vector norms and logsumexp. */
#include "ops/reduce.h"
#include "ops/table.h"

#include <math.h>

static bool infer_float_reduction(skf__call *call)
{
    return skf__check_float(call, 0, "the input") && skf__resolve_reduction(call);
}

static bool infer_norm(skf__call *call)
{
    const double p = ((const skf__reduce_attrs *)call->attrs)->p;
    if (isnan(p))
        return skf__fail(SKF_EINVAL, call->op->name, "p is NaN");
    return infer_float_reduction(call) && ((p >= 0 && isfinite(p)) || skf__check_not_empty(call));
}

/* x to a power, but `at_zero` where x is zero, with a gradient of zero there in place of an infinite one. */
static skf_tensor guarded_power(skf_tensor x, double exponent, double at_zero)
{
    const skf_tensor is_zero = skf__equals(x, 0), base = skf_where(is_zero, skf_scalar(1), x);
    return skf_where(is_zero, skf_scalar(at_zero),
                     exponent == 0.5 ? skf_sqrt(base) : skf_pow(base, skf_scalar(exponent)));
}

static skf_tensor wide_variance(skf_tensor input, const skf__reduce_attrs *attrs)
{
    const skf_tensor x = skf__widened(input),
                     deviations = skf_sub(x, skf_mean(x, .axes = attrs->axes, .keepdim = true));
    return skf__sum_squares(deviations, attrs->axes, attrs->keepdim,
                            (double)skf__max(attrs->count - !attrs->biased, 0));
}

static skf_tensor compose_var(const skf_tensor *inputs, const void *attrs)
{
    return skf__cast(wide_variance(inputs[0], attrs), skf_dtype_of(inputs[0]));
}

static skf_tensor compose_std(const skf_tensor *inputs, const void *attrs)
{
    return skf__cast(guarded_power(wide_variance(inputs[0], attrs), 0.5, 0), skf_dtype_of(inputs[0]));
}

static skf_tensor wide_norm(skf_tensor x, const skf__reduce_attrs *attrs)
{
    const skf_reduce_options *over = SKF__OPTIONS(skf_reduce_options, .axes = attrs->axes, .keepdim = attrs->keepdim);
    const double p = attrs->p, at_zero = p > 0 ? 0 : INFINITY;
    if (p == 2)
        return guarded_power(skf__sum_squares(x, attrs->axes, attrs->keepdim, 1), 0.5, 0);
    if (p == 0)
        return skf_sum_with(skf_ne(x, skf_scalar(0)), over);
    const skf_tensor magnitudes = skf_abs(x);
    if (p == 1)
        return skf_sum_with(magnitudes, over);
    if (isinf(p))
        return p > 0 ? skf_amax_with(magnitudes, over) : skf_amin_with(magnitudes, over);
    return guarded_power(skf_sum_with(guarded_power(magnitudes, p, at_zero), over), 1 / p, at_zero);
}

static skf_tensor compose_vector_norm(const skf_tensor *inputs, const void *attrs)
{
    return skf__cast(wide_norm(skf__widened(inputs[0]), attrs), skf_dtype_of(inputs[0]));
}

static skf_tensor compose_logsumexp(const skf_tensor *inputs, const void *op_attrs)
{
    const skf__reduce_attrs *attrs = op_attrs;
    const skf_dtype dtype = skf_dtype_of(inputs[0]);
    const skf_tensor x = skf__widened(inputs[0]);
    skf_tensor peak = skf_scalar(0);
    if (attrs->count > 0) {
        peak = skf_amax(skf_detach(x), .axes = attrs->axes, .keepdim = true);
        peak = skf__zero_where(peak, skf_isinf(peak));
    }
    const skf_tensor total = skf_sum(skf_exp(skf_sub(x, peak)), .axes = attrs->axes, .keepdim = true);
    skf_tensor result = attrs->count > 0 ? skf_add(skf_log(total), peak) : skf_add(total, skf_scalar(-INFINITY));
    for (int32_t axis = SKF_MAX_RANK - 1; axis >= 0; axis--)
        if (skf__has_axis(attrs->dropped, axis))
            result = skf_squeeze(result, axis);
    return skf__cast(skf_clone(result), skf__is_float(dtype) ? dtype : SKF_F32);
}

#define STATISTIC(op, check)                                                 \
    static const skf__op op_##op = {.name = #op,                             \
                                    .attrs_size = sizeof(skf__reduce_attrs), \
                                    .amp = SKF__AMP_BLOCK,                   \
                                    .infer = check,                          \
                                    .compose = compose_##op}

STATISTIC(var, infer_float_reduction);
STATISTIC(std, infer_float_reduction);
STATISTIC(vector_norm, infer_norm);
STATISTIC(logsumexp, skf__resolve_reduction);

static skf_tensor apply_variance(const skf__op *op, skf_tensor x, const skf_variance_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, op->name)))
        return SKF__POISON;
    skf__reduce_attrs attrs = {.axes = options->axes, .keepdim = options->keepdim, .biased = options->biased};
    return SKF__APPLY(op, &attrs, x);
}

skf_tensor skf_var_with(skf_tensor x, const skf_variance_options *options)
{
    return apply_variance(&op_var, x, options);
}

skf_tensor skf_std_with(skf_tensor x, const skf_variance_options *options)
{
    return apply_variance(&op_std, x, options);
}

skf_tensor skf_vector_norm_with(skf_tensor x, const skf_vector_norm_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, op_vector_norm.name)))
        return SKF__POISON;
    skf__reduce_attrs attrs = {.axes = options->axes, .keepdim = options->keepdim, .p = skf__or_default(options->p, 2)};
    return SKF__APPLY(&op_vector_norm, &attrs, x);
}

skf_tensor skf_logsumexp_with(skf_tensor x, const skf_reduce_options *options)
{
    return skf__apply_reduction(&op_logsumexp, x, options);
}

const skf__op *const skf__ops_statistics[] = {&op_var, &op_std, &op_vector_norm, &op_logsumexp, NULL};
