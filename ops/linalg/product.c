/* What convolutions, matrix products and attention share. */
#include "ops/linalg/product.h"

#include <inttypes.h>

bool skf__check_same_dtype(const skf__call *call, const char *const *names, int32_t count)
{
    const skf_dtype dtype = call->inputs[0]->dtype;
    for (int32_t i = 1; i < count && i < call->input_count; i++)
        if (call->inputs[i] && call->inputs[i]->dtype != dtype)
            return skf__fail(SKF_EDTYPE, call->op->name, "%s is %s, but %s is %s; convert one with skf_to", names[0],
                             skf__dtype_name(dtype), names[i], skf__dtype_name(call->inputs[i]->dtype));
    return true;
}

bool skf__check_bias(const skf__call *call, int64_t length)
{
    const skf__tensor *bias = call->input_count > 2 ? call->inputs[2] : NULL;
    return !bias || (bias->shape.rank == 1 && bias->shape.dim[0] == length) ||
           skf__fail(SKF_ESHAPE, call->op->name, "bias is %s, but weight %s needs [%" PRId64 "]",
                     SKF__DIMS_TEXT(&bias->shape), SKF__DIMS_TEXT(&call->inputs[1]->shape), length);
}

bool skf__fill_empty_product(const skf__call *call, const skf__tensor *bias, int32_t axis)
{
    const skf__tensor *out = call->outputs[0];
    SKF__OWNED skf__tensor *column = bias ? skf__tensor_alias(bias) : NULL;
    if (bias && !column)
        return false;
    if (column) {
        while (column->shape.rank < out->shape.rank - axis)
            column->shape.dim[column->shape.rank++] = 1;
        skf__tensor_update(column);
    }
    return (column ? skf__copy(out, column) : skf__fill(out, 0)) &&
           (!call->epilogue || skf__map(call->epilogue, out->dtype, out, &out, NULL));
}
