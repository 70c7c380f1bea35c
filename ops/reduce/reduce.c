/* The reductions that have a kernel. They run in the memory order that arrives. */
#include "ops/reduce/reduce.h"

#include "fusion/stage.h"
#include "ops/dispatch/table.h"

#include <math.h>

bool skf__resolve_reduction(skf__call *call)
{
    skf__reduce_attrs *attrs = call->attrs;
    const skf_dims *shape = &call->inputs[0]->shape;
    if (!skf__resolve_axes(&attrs->axes, shape->rank, skf__all_axes(shape->rank), call->op->name, &attrs->reduced))
        return false;
    attrs->dropped = attrs->keepdim ? 0 : attrs->reduced;
    attrs->count = 1;
    for (int32_t axis = 0; axis < shape->rank; axis++)
        attrs->count *= skf__has_axis(attrs->reduced, axis) ? shape->dim[axis] : 1;
    return true;
}

bool skf__check_not_empty(const skf__call *call)
{
    return ((const skf__reduce_attrs *)call->attrs)->count > 0 ||
           skf__fail(SKF_ESHAPE, call->op->name, "input %s has no element to choose along the reduced axes",
                     SKF__DIMS_TEXT(&call->inputs[0]->shape));
}

static bool describe_result(skf__call *call, skf__reducer reducer, skf_dtype dtype, double divisor)
{
    skf__reduce_attrs *attrs = call->attrs;
    const skf__tensor *x = call->inputs[0];
    const skf_dims shape = skf__reduced_shape(&x->shape, attrs->reduced, attrs->dropped);
    attrs->reducer = reducer;
    attrs->divisor = divisor;
    return skf__set_output(call, 0, &shape, dtype) &&
           skf__set_order(call, 0,
                          x->row_major ? skf__row_major() : skf__order_without(skf__order_of(x), attrs->dropped));
}

/* Input 0's dtype if it is floating-point. */
static skf_dtype float_or(const skf__call *call, skf_dtype otherwise)
{
    return skf__is_float(call->inputs[0]->dtype) ? call->inputs[0]->dtype : otherwise;
}

static bool infer_sum(skf__call *call)
{
    return skf__resolve_reduction(call) && describe_result(call, SKF__REDUCE_SUM, float_or(call, SKF_I64), 1);
}

/* Its caller has chosen the axes. */
static bool infer_sum_to(skf__call *call)
{
    return describe_result(call, SKF__REDUCE_SUM, call->inputs[0]->dtype, 1);
}

static bool infer_mean(skf__call *call)
{
    const skf__reduce_attrs *attrs = call->attrs;
    return skf__resolve_reduction(call) &&
           describe_result(call, SKF__REDUCE_SUM, float_or(call, SKF_F32), (double)attrs->count);
}

static bool infer_sum_squares(skf__call *call)
{
    const skf__reduce_attrs *attrs = call->attrs;
    return skf__check_float(call, 0, "the input") && skf__resolve_reduction(call) &&
           describe_result(call, SKF__REDUCE_SQUARES, call->inputs[0]->dtype, attrs->divisor);
}

static bool infer_prod(skf__call *call)
{
    return skf__resolve_reduction(call) && describe_result(call, SKF__REDUCE_PRODUCT, float_or(call, SKF_I64), 1);
}

static bool infer_extreme(skf__call *call, skf__reducer reducer, skf_dtype dtype)
{
    return skf__resolve_reduction(call) && skf__check_not_empty(call) && describe_result(call, reducer, dtype, 1);
}

static bool infer_max(skf__call *call)
{
    return infer_extreme(call, SKF__REDUCE_MAX, call->inputs[0]->dtype);
}

static bool infer_min(skf__call *call)
{
    return infer_extreme(call, SKF__REDUCE_MIN, call->inputs[0]->dtype);
}

static bool infer_argmax(skf__call *call)
{
    return infer_extreme(call, SKF__REDUCE_ARGMAX, SKF_I64);
}

static bool infer_argmin(skf__call *call)
{
    return infer_extreme(call, SKF__REDUCE_ARGMIN, SKF_I64);
}

static bool infer_any(skf__call *call)
{
    return skf__resolve_reduction(call) && describe_result(call, SKF__REDUCE_MAX, SKF_BOOL, 1);
}

static bool infer_all(skf__call *call)
{
    return skf__resolve_reduction(call) && describe_result(call, SKF__REDUCE_MIN, SKF_BOOL, 1);
}

/* Takes the longest block of reduced axes that are neighbours in memory out of `shape`, and returns its lines. Their
 * length is 1 if nothing is left to reduce. */
static skf__lines take_block(skf_dims *shape, skf__order order, skf__axis_set reduced)
{
    int32_t best_first = 0, best_end = 0;
    int64_t longest = 1, length = 1;
    for (int32_t first = 0, position = 0; position < shape->rank; position++) {
        const int32_t axis = order.axis[position];
        if (!skf__has_axis(reduced, axis) && shape->dim[axis] != 1) {
            first = position + 1;
            length = 1;
        } else if ((length *= shape->dim[axis]) > longest) {
            longest = length;
            best_first = first;
            best_end = position + 1;
        }
    }
    skf__lines lines = {1, longest, 1};
    for (int32_t position = 0; position < shape->rank; position++) {
        int64_t *dim = &shape->dim[order.axis[position]];
        if (position < best_first)
            lines.outer *= *dim;
        else if (position >= best_end)
            lines.inner *= *dim;
        else
            *dim = 1;
    }
    return lines;
}

/* One pass for each block of axes. Sums and products keep the range of f64 between passes. */
static bool reduce_kernel(skf__call *call)
{
    const skf__reduce_attrs *attrs = call->attrs;
    skf__tensor *input = call->inputs[0], *out = call->outputs[0];
    if (skf__is_deferred(out))
        return skf__defer_reduction(
            call, &(skf__reduction){attrs->reducer, attrs->reduced, attrs->dropped, attrs->divisor, attrs->root});
    if (input->numel == 0) {
        const bool is_one = attrs->reducer == SKF__REDUCE_PRODUCT || attrs->reducer == SKF__REDUCE_MIN;
        return skf__fill(out, attrs->divisor == 0 ? NAN : (double)is_one);
    }
    const skf__order order = skf__order_of(input);
    SKF__OWNED skf__tensor *x = skf__dense_as(input, out->dtype == SKF_BOOL ? SKF_BOOL : input->dtype, order);
    skf_dims shape = input->shape;
    skf__reduce_args args = {.reducer = attrs->reducer};
    const bool accumulates =
        skf__is_float(input->dtype) && attrs->reducer != SKF__REDUCE_MAX && attrs->reducer != SKF__REDUCE_MIN;
    for (bool last = false; x && !last;) {
        args.lines = take_block(&shape, order, attrs->reduced);
        last = args.lines.outer * args.lines.inner == out->numel;
        SKF__OWNED skf__tensor *source = x;
        x = last ? skf__retain(out)
                 : skf__empty(&shape, accumulates ? SKF_F64 : skf__compute_dtype(source->dtype), call->device, order);
        if (!x)
            return false;
        args.x = skf__access(source);
        args.dtype = source->dtype;
        args.out = skf__access(x);
        args.out_dtype = x->dtype;
        args.divisor = last ? attrs->divisor : 1;
        args.root = last && attrs->root;
        if (!SKF__RUN(call->device, reduce, &args))
            return false;
        args.reducer = args.reducer == SKF__REDUCE_SQUARES ? SKF__REDUCE_SUM : args.reducer;
    }
    return x != NULL;
}

skf_tensor skf__lined_up(const skf__backward *pass, skf_tensor result)
{
    const skf__reduce_attrs *attrs = skf__attrs(pass);
    if ((attrs->dropped & (attrs->dropped + 1)) == 0) /* only leading axes went */
        return result;
    return skf_reshape(result, skf__reduced_shape(&skf__input_port(pass, 0)->shape, attrs->reduced, 0));
}

static void sum_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__reduce_attrs *attrs = skf__attrs(pass);
    const skf__port *input = skf__input_port(pass, 0);
    /* The gradient of the mean of nothing is empty, and a division by zero would put NaN in its own gradient. */
    if (attrs->divisor != 1 && attrs->divisor != 0)
        grad = skf_div(grad, skf_scalar(attrs->divisor));
    input_grads[0] = skf_expand(skf__lined_up(pass, skf__cast(grad, input->dtype)), input->shape);
}

static void sum_squares_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__reduce_attrs *attrs = skf__attrs(pass);
    const double factor = attrs->divisor == 0 ? 0 : 2 / attrs->divisor;
    input_grads[0] = skf_mul(skf__saved(pass, 0), skf__lined_up(pass, skf_mul(grad, skf_scalar(factor))));
}

/* The product of the other elements, with no division by zero: that of the nonzero ones, times the other zeros. One of
 * those is kept as a factor, so that the second derivative is right too. It is in f64, since the product of all can
 * leave the range that the product of the others keeps to. */
static void prod_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf_dims axes = ((const skf__reduce_attrs *)skf__attrs(pass))->axes;
    const skf_tensor x = skf__cast(skf__saved(pass, 0), SKF_F64), is_zero = skf__equals(x, 0);
    const skf_tensor nonzero = skf_where(is_zero, skf_scalar(1), x), zeros = skf_where(is_zero, x, skf_scalar(0));
    const skf_tensor other_zeros =
        skf_sub(skf_sum(is_zero, .axes = axes, .keepdim = true), skf__cast(is_zero, SKF_I64));
    const skf_tensor other_zero = skf_sub(skf_sum(zeros, .axes = axes, .keepdim = true), zeros);
    const skf_tensor factor = skf_where(skf__equals(other_zeros, 0), skf_scalar(1),
                                        skf_where(skf__equals(other_zeros, 1), other_zero, skf_scalar(0)));
    const skf_tensor others = skf_mul(skf_div(skf_prod(nonzero, .axes = axes, .keepdim = true), nonzero), factor);
    input_grads[0] = skf_mul(others, skf__lined_up(pass, grad));
}

/* Where the input equals the extreme. A NaN in the input is the extreme. */
static skf_tensor find_ties(const skf__backward *pass)
{
    const skf_tensor x = skf__saved(pass, 0);
    return skf_logical_or(skf_eq(x, skf__lined_up(pass, skf__saved_output(pass, 0))), skf_isnan(x));
}

static void shared_extreme_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__reduce_attrs *attrs = skf__attrs(pass);
    const skf_tensor ties = find_ties(pass);
    const skf_tensor count =
        skf_sum(skf__cast(ties, skf__compute_dtype(skf_dtype_of(grad))), .axes = attrs->axes, .keepdim = true);
    input_grads[0] = skf_where(ties, skf_div(skf__widened(skf__lined_up(pass, grad)), count), skf_scalar(0));
}

/* Zeros like x, but for `grad` at the first extreme along an axis. `grad` has length 1 there. */
static skf_tensor at_first_extreme(const skf__reduce_attrs *attrs, skf_tensor x, int axis, skf_tensor grad)
{
    const skf_tensor first = (attrs->reducer == SKF__REDUCE_MAX ? skf_argmax : skf_argmin)(x, axis);
    const skf_tensor zero = skf_zeros((skf_dims){0}, .dtype = skf_dtype_of(grad), .device = skf_device_of(grad));
    const skf_tensor index = skf_unsqueeze(first, axis);
    return skf_scatter_add(skf_expand(zero, skf_shape(x)), axis, index, skf_reshape(grad, skf_shape(index)));
}

static void first_extreme_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__reduce_attrs *attrs = skf__attrs(pass);
    const skf_tensor x = skf_detach(skf__saved(pass, 0));
    if (__builtin_popcount(attrs->reduced) == 1) {
        input_grads[0] = at_first_extreme(attrs, x, __builtin_ctz(attrs->reduced), grad);
        return;
    }
    /* Several axes go last, and merge into one. */
    skf_dims order = {.rank = skf__input_port(pass, 0)->shape.rank}, inverse = order;
    int32_t kept = 0, reduced = order.rank - __builtin_popcount(attrs->reduced);
    for (int32_t axis = 0; axis < order.rank; axis++) {
        inverse.dim[axis] = attrs->reduced >> axis & 1 ? reduced++ : kept++;
        order.dim[inverse.dim[axis]] = axis;
    }
    const skf_tensor moved = skf_permute(x, order), rows = skf_reshape(moved, SKF_DIMS(skf_numel(grad), attrs->count));
    input_grads[0] = skf_permute(skf_reshape(at_first_extreme(attrs, rows, 1, grad), skf_shape(moved)), inverse);
}

#define REDUCTION(op, ...)           \
    static const skf__op op_##op = { \
        .name = #op, .attrs_size = sizeof(skf__reduce_attrs), .kernel = reduce_kernel, __VA_ARGS__}
#define FUSED_REDUCTION(op, ...) REDUCTION(op, .fusion = SKF__FUSE_REDUCTION, __VA_ARGS__)

FUSED_REDUCTION(sum, .infer = infer_sum, .amp = SKF__AMP_BLOCK, .reads_low = true, .backward = sum_backward);
FUSED_REDUCTION(mean, .infer = infer_mean, .amp = SKF__AMP_BLOCK, .reads_low = true, .backward = sum_backward);
FUSED_REDUCTION(sum_to, .infer = infer_sum_to, .amp = SKF__AMP_NONE, .backward = sum_backward);
FUSED_REDUCTION(sum_squares, .infer = infer_sum_squares, .amp = SKF__AMP_NONE, .needs = {SKF__IN(0)},
                .backward = sum_squares_backward);
REDUCTION(prod, .infer = infer_prod, .amp = SKF__AMP_BLOCK, .reads_low = true, .needs = {SKF__IN(0)},
          .backward = prod_backward);
FUSED_REDUCTION(max, .infer = infer_max, .needs = {SKF__IN(0)}, .backward = first_extreme_backward);
FUSED_REDUCTION(min, .infer = infer_min, .needs = {SKF__IN(0)}, .backward = first_extreme_backward);
FUSED_REDUCTION(amax, .infer = infer_max, .needs = {SKF__IN(0) | SKF__OUT(0)}, .backward = shared_extreme_backward);
FUSED_REDUCTION(amin, .infer = infer_min, .needs = {SKF__IN(0) | SKF__OUT(0)}, .backward = shared_extreme_backward);
REDUCTION(any, .infer = infer_any, .amp = SKF__AMP_NONE);
REDUCTION(all, .infer = infer_all, .amp = SKF__AMP_NONE);
REDUCTION(argmax, .infer = infer_argmax, .amp = SKF__AMP_NONE);
REDUCTION(argmin, .infer = infer_argmin, .amp = SKF__AMP_NONE);

skf_tensor skf__apply_reduction(const skf__op *op, skf_tensor x, const skf_reduce_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, op->name)))
        return SKF__POISON;
    skf__reduce_attrs attrs = {.axes = options->axes, .keepdim = options->keepdim};
    return SKF__APPLY(op, &attrs, x);
}

#define PUBLIC_REDUCTION(op)                                                    \
    skf_tensor skf_##op##_with(skf_tensor x, const skf_reduce_options *options) \
    {                                                                           \
        return skf__apply_reduction(&op_##op, x, options);                      \
    }
PUBLIC_REDUCTION(sum)
PUBLIC_REDUCTION(mean)
PUBLIC_REDUCTION(prod)
PUBLIC_REDUCTION(max)
PUBLIC_REDUCTION(min)
PUBLIC_REDUCTION(amax)
PUBLIC_REDUCTION(amin)
PUBLIC_REDUCTION(any)
PUBLIC_REDUCTION(all)

skf_tensor skf_argmax(skf_tensor x, int axis)
{
    return SKF__APPLY(&op_argmax, &(skf__reduce_attrs){.axes = SKF_DIMS(axis)}, x);
}

skf_tensor skf_argmin(skf_tensor x, int axis)
{
    return SKF__APPLY(&op_argmin, &(skf__reduce_attrs){.axes = SKF_DIMS(axis)}, x);
}

skf_tensor skf__sum_squares(skf_tensor x, skf_dims axes, bool keepdim, double divisor)
{
    skf__reduce_attrs attrs = {.axes = axes, .keepdim = keepdim, .divisor = divisor};
    return SKF__APPLY(&op_sum_squares, &attrs, x);
}

skf_tensor skf__root_sum_squares(skf_tensor x, skf_dims axes, bool keepdim, double divisor)
{
    skf__reduce_attrs attrs = {.axes = axes, .keepdim = keepdim, .divisor = divisor, .root = true};
    return SKF__APPLY(&op_sum_squares, &attrs, skf_detach(x));
}

skf_tensor skf__sum_to(skf_tensor t, const skf_dims *shape)
{
    const skf__tensor *x = skf__resolve(t, op_sum_to.name);
    if (!x || skf__same_dims(&x->shape, shape))
        return x ? t : SKF__POISON;
    const int32_t leading = x->shape.rank - shape->rank;
    skf__reduce_attrs attrs = {0};
    bool fits = leading >= 0;
    for (int32_t axis = 0; fits && axis < x->shape.rank; axis++) {
        if (axis >= leading && shape->dim[axis - leading] == x->shape.dim[axis])
            continue;
        fits = axis < leading || shape->dim[axis - leading] == 1;
        attrs.reduced |= 1U << axis;
    }
    if (!fits) {
        skf__raise(SKF_ESHAPE, "backward", "a gradient of shape %s does not sum to its tensor's shape %s",
                   SKF__DIMS_TEXT(&x->shape), SKF__DIMS_TEXT(shape));
        return SKF__POISON;
    }
    attrs.dropped = skf__all_axes(leading);
    return SKF__APPLY(&op_sum_to, &attrs, t);
}

const skf__op *const skf__ops_reduce[] = {&op_sum,    &op_mean, &op_sum_to, &op_sum_squares, &op_prod, &op_max,
                                          &op_min,    &op_amax, &op_amin,   &op_any,         &op_all,  &op_argmax,
                                          &op_argmin, NULL};
