/* The reductions that are built from others: variance, standard deviation, vector norms and logsumexp. */
#include "ops/dispatch/table.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/reduce.h"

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

/* What to divide x by, so that its largest power is 1. Squares that fit are left exact. */
static skf_tensor scale_of(skf_tensor magnitudes, const skf__reduce_attrs *attrs)
{
    const skf_reduce_options *over = SKF__OPTIONS(skf_reduce_options, .axes = attrs->axes, .keepdim = true);
    if (attrs->count == 0)
        return skf_scalar(1);
    const skf_tensor scale = attrs->p > 0 ? skf_amax_with(magnitudes, over) : skf_amin_with(magnitudes, over);
    skf_tensor is_plain = skf_logical_or(skf__equals(scale, 0), skf_isinf(scale));
    if (attrs->p == 2)
        is_plain = skf_logical_or(is_plain, skf_eq(scale, skf_clamp(scale, 1e-100, 1e100)));
    return skf_where(is_plain, skf_scalar(1), scale);
}

static skf_tensor without_dropped_axes(skf_tensor result, const skf__reduce_attrs *attrs)
{
    for (int32_t axis = SKF_MAX_RANK - 1; axis >= 0; axis--)
        if (skf__has_axis(attrs->dropped, axis))
            result = skf_squeeze(result, axis);
    return skf_clone(result);
}

/* (sum(|x|^p) / divisor)^(1 / p), for f32 or f64. It is untracked, since the op has a rule of its own. */
static skf_tensor compose_sum_powers(const skf_tensor *inputs, const void *op_attrs)
{
    const skf__reduce_attrs *attrs = op_attrs;
    if (attrs->p == 2 && skf_dtype_of(inputs[0]) == SKF_F32)
        return skf__root_sum_squares(inputs[0], attrs->axes, attrs->keepdim, attrs->divisor);
    const skf_tensor magnitudes = skf_abs(skf_detach(inputs[0])), scale = scale_of(magnitudes, attrs);
    const skf_tensor ratios = skf_div(magnitudes, scale);
    if (attrs->p == 2)
        return without_dropped_axes(skf_mul(skf__root_sum_squares(ratios, attrs->axes, true, attrs->divisor), scale),
                                    attrs);
    const skf_tensor total = skf_sum(skf_pow(ratios, skf_scalar(attrs->p)), .axes = attrs->axes, .keepdim = true);
    const skf_tensor root = skf_pow(skf_div(total, skf_scalar(attrs->divisor)), skf_scalar(1 / attrs->p));
    return without_dropped_axes(skf_mul(root, scale), attrs);
}

/* The slope is sign(x) |x / y|^(p - 1) / divisor, in which the magnitude of x cancels. It is 0 where x or y is. */
static void sum_powers_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__reduce_attrs *attrs = skf__attrs(pass);
    const skf_tensor y = skf__lined_up(pass, skf__saved_output(pass, 0));
    skf_tensor slope = skf_div(skf__saved(pass, 0), skf_where(skf__equals(y, 0), skf_scalar(INFINITY), y));
    if (attrs->p != 2) {
        const skf_tensor base = skf_where(skf__equals(slope, 0), skf_scalar(1), skf_abs(slope));
        slope = skf_mul(skf_sign(slope), skf_pow(base, skf_scalar(attrs->p - 1)));
    }
    input_grads[0] =
        skf_mul(slope, skf__lined_up(pass, skf__times(grad, attrs->divisor == 0 ? 0 : 1 / attrs->divisor)));
}

static const skf__op op_sum_powers = {.name = "sum_powers",
                                      .attrs_size = sizeof(skf__reduce_attrs),
                                      .amp = SKF__AMP_NONE,
                                      .needs = {SKF__IN(0) | SKF__OUT(0)},
                                      .infer = skf__resolve_reduction,
                                      .compose = compose_sum_powers,
                                      .backward = sum_powers_backward};

/* The result is a copy of what the rule saves, so that the caller may write to it. */
static skf_tensor power_mean(skf_tensor x, const skf__reduce_attrs *over, double p, double divisor)
{
    skf__reduce_attrs attrs = {.axes = over->axes, .keepdim = over->keepdim, .p = p, .divisor = divisor};
    return skf_clone(SKF__APPLY(&op_sum_powers, &attrs, x));
}

/* The mean is rounded, perhaps by more than the spread around it. The second subtraction takes that error out. */
static skf_tensor deviations_of(skf_tensor input, const skf__reduce_attrs *attrs)
{
    const skf_reduce_options *over = SKF__OPTIONS(skf_reduce_options, .axes = attrs->axes, .keepdim = true);
    const skf_tensor x = skf__widened(input), rough = skf_sub(x, skf_mean_with(skf_detach(x), over));
    const skf_tensor deviations = skf_sub(rough, skf_mean_with(rough, over));
    skf_drop(rough);
    return deviations;
}

static double degrees_of_freedom(const skf__reduce_attrs *attrs)
{
    return (double)skf__max(attrs->count - !attrs->biased, 0);
}

static skf_tensor compose_var(const skf_tensor *inputs, const void *op_attrs)
{
    const skf__reduce_attrs *attrs = op_attrs;
    const skf_tensor deviations = deviations_of(inputs[0], attrs);
    return skf__cast(skf__sum_squares(deviations, attrs->axes, attrs->keepdim, degrees_of_freedom(attrs)),
                     skf_dtype_of(inputs[0]));
}

static skf_tensor compose_std(const skf_tensor *inputs, const void *attrs)
{
    return skf__cast(power_mean(deviations_of(inputs[0], attrs), attrs, 2, degrees_of_freedom(attrs)),
                     skf_dtype_of(inputs[0]));
}

static skf_tensor wide_norm(skf_tensor x, const skf__reduce_attrs *attrs)
{
    const skf_reduce_options *over = SKF__OPTIONS(skf_reduce_options, .axes = attrs->axes, .keepdim = attrs->keepdim);
    const double p = attrs->p;
    if (p == 0)
        return skf_sum_with(skf_ne(x, skf_scalar(0)), over);
    if (p == 1)
        return skf_sum_with(skf_abs(x), over);
    if (isinf(p))
        return p > 0 ? skf_amax_with(skf_abs(x), over) : skf_amin_with(skf_abs(x), over);
    return power_mean(x, attrs, p, 1);
}

static skf_tensor compose_vector_norm(const skf_tensor *inputs, const void *attrs)
{
    return skf__cast(wide_norm(skf__widened(inputs[0]), attrs), skf_dtype_of(inputs[0]));
}

static void from_peak_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    (void)pass;
    input_grads[0] = grad;
}

static const skf__op op_from_peak = {SKF__ELEMENTWISE("from_peak", FROM_PEAK, skf__infer_float), .amp = SKF__AMP_NONE,
                                     .backward = from_peak_backward};

skf_tensor skf__from_peak(skf_tensor x, skf_tensor peak)
{
    return SKF__APPLY(&op_from_peak, NULL, x, peak);
}

static skf_tensor compose_logsumexp(const skf_tensor *inputs, const void *op_attrs)
{
    const skf__reduce_attrs *attrs = op_attrs;
    const skf_dtype dtype = skf_dtype_of(inputs[0]);
    const skf_tensor x = skf__widened(inputs[0]);
    const skf_tensor peak =
        attrs->count > 0 ? skf_amax(skf_detach(x), .axes = attrs->axes, .keepdim = true) : skf_scalar(-INFINITY);
    const skf_tensor total = skf_sum(skf_exp(skf__from_peak(x, peak)), .axes = attrs->axes, .keepdim = true);
    const skf_tensor result = skf_add(attrs->count > 0 ? skf_log(total) : total, peak);
    return skf__cast(without_dropped_axes(result, attrs), skf__is_float(dtype) ? dtype : SKF_F32);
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

const skf__op *const skf__ops_statistics[] = {&op_var,       &op_std, &op_vector_norm, &op_logsumexp, &op_sum_powers,
                                              &op_from_peak, NULL};
