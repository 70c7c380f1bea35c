/* Broadcasting, type promotion and the kernel of the elementwise ops. */
#include "ops/elementwise/elementwise.h"

#include "device/kernels/map.h"

/* Tensors with axes decide; those without, and then scalars, count only if they are of a higher kind. */
skf_dtype skf__result_dtype(const skf__call *call, int32_t first)
{
    skf__tensor *const *inputs = call->inputs;
    bool uniform = true;
    for (int32_t i = first; i < call->input_count; i++)
        uniform &= inputs[i]->dtype == inputs[first]->dtype;
    if (uniform)
        return inputs[first]->dtype;
    skf_dtype dtypes[2] = {SKF_DEFAULT_DTYPE, SKF_DEFAULT_DTYPE};
    for (int32_t i = first; i < call->input_count; i++)
        if (!inputs[i]->is_scalar)
            dtypes[inputs[i]->shape.rank == 0] = skf__promote(dtypes[inputs[i]->shape.rank == 0], inputs[i]->dtype);
    skf_dtype dtype = dtypes[skf__dtype_kind(dtypes[1]) > skf__dtype_kind(dtypes[0])];
    for (int32_t i = first; i < call->input_count; i++)
        if (inputs[i]->is_scalar)
            dtype = skf__promote_scalar(dtype, inputs[i]->is_integer);
    return dtype;
}

bool skf__check_scalar_fits(const skf__call *call, int32_t input, skf_dtype dtype)
{
    const skf__tensor *t = call->inputs[input];
    return !t->is_scalar || (t->is_integer && dtype == SKF_I64) || skf__check_holds(dtype, t->scalar, call->op->name);
}

bool skf__infer_broadcast(skf__call *call, skf_dtype dtype)
{
    skf_dims *shape = &call->specs[0].shape;
    skf__set_output(call, 0, &call->inputs[0]->shape, dtype);
    for (int32_t i = 1; i < call->input_count; i++) {
        const skf_dims *other = &call->inputs[i]->shape;
        if (!skf__same_dims(shape, other) && !skf__broadcast(shape, other))
            return skf__fail(SKF_ESHAPE, call->op->name, "shapes %s and %s do not broadcast", SKF__DIMS_TEXT(shape),
                             SKF__DIMS_TEXT(other));
    }
    return true;
}

bool skf__infer_promoted(skf__call *call)
{
    return skf__infer_broadcast(call, skf__result_dtype(call, 0));
}

bool skf__infer_numeric(skf__call *call)
{
    const skf_dtype dtype = skf__result_dtype(call, 0);
    if (dtype == SKF_BOOL)
        return skf__fail(SKF_EDTYPE, call->op->name, "it takes numbers, not bool; cast with skf_to");
    return skf__infer_broadcast(call, dtype);
}

bool skf__infer_float(skf__call *call)
{
    const skf_dtype dtype = skf__result_dtype(call, 0);
    return skf__infer_broadcast(call, skf__is_float(dtype) ? dtype : SKF_F32);
}

bool skf__infer_bool(skf__call *call)
{
    return skf__infer_broadcast(call, SKF_BOOL);
}

/* A scalar is compared as a floating-point operand's dtype would hold it. Integers meet a real scalar in f64. */
static bool compare(skf__call *call)
{
    skf_dtype dtype = skf__result_dtype(call, 0);
    const skf__tensor *inputs[SKF__MAP_INPUTS] = {NULL};
    skf__tensor rounded;
    for (int32_t i = 0; i < call->input_count; i++) {
        inputs[i] = call->inputs[i];
        if (inputs[i]->is_scalar && skf__is_low(dtype)) {
            rounded = *inputs[i];
            rounded.scalar = skf__rounded(dtype, rounded.scalar);
            inputs[i] = &rounded;
        }
        if (i == 1 && dtype == SKF_F32 && inputs[0]->is_scalar != inputs[1]->is_scalar &&
            !skf__is_float(inputs[inputs[0]->is_scalar]->dtype))
            dtype = SKF_F64;
    }
    return skf__apply_formula(call, call->op->formula, dtype, inputs, NULL);
}

bool skf__elementwise_kernel(skf__call *call)
{
    if (call->op->infer == skf__infer_bool)
        return compare(call);
    const skf__parameters *parameters = call->attrs;
    return skf__apply_formula(call, call->op->formula, call->specs[0].dtype, (const skf__tensor *const *)call->inputs,
                              parameters ? parameters->values : NULL);
}

void skf__flat_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    (void)grad;
    for (int32_t i = 0; i < pass->node->input_count; i++)
        if (skf__wants(pass, i))
            input_grads[i] = skf__full_port(skf__input_port(pass, i), 0);
}
