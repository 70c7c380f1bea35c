/* Comparisons, logic, and the ops that choose between values. */
#include "ops/dispatch/table.h"
#include "ops/elementwise/elementwise.h"

#include <math.h>

/* clang-format off */
#define COMPARISONS(X) \
    X(eq, EQ) X(ne, NE) X(lt, LT) X(le, LE) X(gt, GT) X(ge, GE) X(logical_and, AND) X(logical_or, OR) X(logical_xor, XOR)
#define PREDICATES(X) X(logical_not, NOT) X(isnan, ISNAN) X(isinf, ISINF) X(isfinite, ISFINITE)
/* clang-format on */

#define DEFINE_OP(name, FORMULA) \
    static const skf__op name##_op = {SKF__ELEMENTWISE(#name, FORMULA, skf__infer_bool), .amp = SKF__AMP_NONE};
#define DEFINE_COMPARISON(name, FORMULA) DEFINE_OP(name, FORMULA) SKF__BINARY_CALL(name)
#define DEFINE_PREDICATE(name, FORMULA) DEFINE_OP(name, FORMULA) SKF__UNARY_CALL(name)
COMPARISONS(DEFINE_COMPARISON)
PREDICATES(DEFINE_PREDICATE)

static bool check_mask(const skf__call *call, int32_t input)
{
    const skf_dtype dtype = call->inputs[input]->dtype;
    return dtype == SKF_BOOL ||
           skf__fail(SKF_EDTYPE, call->op->name, "the condition is %s, but must be bool", skf__dtype_name(dtype));
}

/* Here and in masked_fill, -1e9 may round to f16's minus infinity, which masks as well. An integer must not wrap. */
static bool where_infer(skf__call *call)
{
    const skf_dtype dtype = skf__result_dtype(call, 1);
    return check_mask(call, 0) && skf__infer_broadcast(call, dtype) &&
           (skf__is_float(dtype) || (skf__check_scalar_fits(call, 1, dtype) && skf__check_scalar_fits(call, 2, dtype)));
}

static void where_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    if (skf__wants(pass, 1))
        input_grads[1] = skf_where(skf__saved(pass, 0), grad, skf_scalar(0));
    if (skf__wants(pass, 2))
        input_grads[2] = skf_where(skf__saved(pass, 0), skf_scalar(0), grad);
}

static const skf__op where_op = {SKF__ELEMENTWISE("where", WHERE, where_infer), .needs = {0, SKF__IN(0), SKF__IN(0)},
                                 .backward = where_backward};

skf_tensor skf_where(skf_tensor condition, skf_tensor a, skf_tensor b)
{
    return SKF__APPLY(&where_op, NULL, condition, a, b);
}

/* The inputs are x and the mask, and p is the value. */
static bool masked_fill_infer(skf__call *call)
{
    const skf__tensor *x = call->inputs[0];
    const double value = ((const skf__parameters *)call->attrs)->values[0];
    if (!check_mask(call, 1) || !skf__infer_broadcast(call, x->dtype) ||
        !(skf__is_float(x->dtype) || skf__check_holds(x->dtype, value, call->op->name)))
        return false;
    return skf__same_dims(&call->specs[0].shape, &x->shape) ||
           skf__fail(SKF_ESHAPE, call->op->name, "mask %s does not broadcast to input %s",
                     SKF__DIMS_TEXT(&call->inputs[1]->shape), SKF__DIMS_TEXT(&x->shape));
}

static bool masked_fill_kernel(skf__call *call)
{
    const skf__tensor value = {
        .numel = 1, .is_scalar = true, .scalar = ((const skf__parameters *)call->attrs)->values[0]};
    return skf__apply_formula(call, SKF__FORMULA_WHERE, call->specs[0].dtype,
                              (const skf__tensor *[]){call->inputs[1], &value, call->inputs[0]}, NULL);
}

static void masked_fill_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    input_grads[0] = skf_masked_fill(grad, skf__saved(pass, 1), 0);
}

static const skf__op masked_fill_op = {
    SKF__FORMULA_OP("masked_fill", WHERE, masked_fill_infer),
    .attrs_size = sizeof(skf__parameters),
    .needs = {SKF__IN(1)},
    .kernel = masked_fill_kernel,
    .backward = masked_fill_backward,
};

skf_tensor skf_masked_fill(skf_tensor x, skf_tensor mask, double value)
{
    return SKF__APPLY(&masked_fill_op, &(skf__parameters){{value}}, x, mask);
}

skf_status skf_masked_fill_(skf_tensor target, skf_tensor mask, double value)
{
    return skf__in_place(&masked_fill_op, "masked_fill_", (skf_tensor[]){target, mask}, 2, &(skf__parameters){{value}});
}

static bool clamp_infer(skf__call *call)
{
    skf_dtype dtype = call->inputs[0]->dtype;
    for (int i = 0; i < 2; i++) {
        const double bound = ((const skf__parameters *)call->attrs)->values[i];
        if (isnan(bound))
            return skf__fail(SKF_EINVAL, call->op->name, "a bound is NaN; use an infinity for no bound");
        dtype = skf__promote_scalar(dtype, isinf(bound) || (double)skf__to_integer(bound) == bound);
    }
    return skf__infer_broadcast(call, dtype);
}

static void clamp_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads);
static void clamp_backward_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads);

static const skf__op clamp_op = {SKF__ELEMENTWISE("clamp", CLAMP, clamp_infer), .attrs_size = sizeof(skf__parameters),
                                 .needs = {SKF__IN(0)}, .backward = clamp_backward};
static const skf__op clamp_backward_op = {
    SKF__ELEMENTWISE("clamp_backward", CLAMP_BACKWARD, skf__infer_promoted),
    .attrs_size = sizeof(skf__parameters),
    .amp = SKF__AMP_NONE,
    .needs = {SKF__IN(1)},
    .backward = clamp_backward_backward,
};

static void clamp_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    input_grads[0] = SKF__APPLY(&clamp_backward_op, pass->node->attrs, grad, skf__saved(pass, 0));
}

static void clamp_backward_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    if (skf__wants(pass, 0))
        input_grads[0] = SKF__APPLY(&clamp_backward_op, pass->node->attrs, grad, skf__saved(pass, 1));
    if (skf__wants(pass, 1))
        input_grads[1] = skf__full_port(skf__input_port(pass, 1), 0);
}

skf_tensor skf_clamp(skf_tensor x, double low, double high)
{
    return skf__apply(&clamp_op, &x, 1, &(skf__parameters){{low, high}});
}

skf_status skf_clamp_(skf_tensor target, double low, double high)
{
    return skf__in_place(&clamp_op, "clamp_", &target, 1, &(skf__parameters){{low, high}});
}

#define LISTED(name, FORMULA) SKF__OP_ENTRY(name)
const skf__op *const skf__ops_compare[] = {COMPARISONS(LISTED) PREDICATES(LISTED) & where_op, &masked_fill_op,
                                           &clamp_op, NULL};
