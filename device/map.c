/* Describes tensors to the map kernel: broadcasts their strides, and orders and merges their axes. */
#include "device/kernels/map.h"

#include "device/data.h"

static void describe_input(skf__operand *operand, const skf__tensor *t, skf_dtype compute)
{
    operand->data = t->is_scalar ? NULL : skf__access(t);
    operand->dtype = t->dtype;
    if (t->is_scalar && compute == SKF_I64)
        operand->constant.integer = t->is_integer ? t->integer : skf__to_integer(t->scalar);
    else
        operand->constant.real = t->scalar;
}

static void lay_out_axes(skf__map_args *args, const skf__tensor *out, const skf__tensor *const *inputs, int32_t count)
{
    const skf__order order = skf__order_of(out);
    int32_t rank = 0;
    for (int32_t position = 0; position < out->shape.rank; position++) {
        const int32_t axis = order.axis[position];
        const int64_t length = out->shape.dim[axis];
        if (length == 1)
            continue;
        int64_t strides[SKF__MAP_INPUTS];
        bool merges = rank > 0 && args->out.strides[rank - 1] == out->strides[axis] * length;
        for (int32_t i = 0; i < count; i++) {
            strides[i] = skf__broadcast_stride(inputs[i], axis, out->shape.rank);
            merges = merges && args->in[i].strides[rank - 1] == strides[i] * length;
        }
        if (!merges)
            args->shape[rank++] = 1;
        args->shape[rank - 1] *= length;
        args->out.strides[rank - 1] = out->strides[axis];
        for (int32_t i = 0; i < count; i++)
            args->in[i].strides[rank - 1] = strides[i];
    }
    args->rank = rank;
}

bool skf__map(int32_t formula, skf_dtype dtype, const skf__tensor *out, const skf__tensor *const *inputs,
              const double *parameters)
{
    if (out->numel == 0)
        return true;
    skf__map_args args; /* not zeroed, which a tiny op would feel */
    args.formula = (skf__formula)formula;
    args.compute = skf__compute_dtype(dtype);
    args.p = parameters ? parameters[0] : 0;
    args.q = parameters ? parameters[1] : 0;
    args.out.data = skf__access(out);
    args.out.dtype = out->dtype;
    const int32_t count = skf__formula_inputs(formula);
    bool flat = out->row_major;
    for (int32_t i = 0; i < count; i++) {
        const skf__tensor *input = inputs[i];
        if (!input->is_scalar && !skf__force(input))
            return false;
        describe_input(&args.in[i], input, args.compute);
        args.in[i].strides[0] = input->numel == out->numel && !input->is_scalar;
        flat &= input->numel == 1 || (input->row_major && input->numel == out->numel);
    }
    if (flat) {
        args.rank = 1;
        args.shape[0] = out->numel;
        args.out.strides[0] = 1;
    } else {
        lay_out_axes(&args, out, inputs, count);
    }
    return SKF__RUN(out->device, map, &args);
}

bool skf__fill(const skf__tensor *target, double value)
{
    const skf__tensor constant = {.dtype = SKF_F64, .numel = 1, .is_scalar = true, .scalar = value};
    return skf__map(SKF__FORMULA_COPY, target->dtype == SKF_BOOL ? SKF_F64 : target->dtype, target,
                    (const skf__tensor *[SKF__MAP_INPUTS]){&constant}, NULL);
}
