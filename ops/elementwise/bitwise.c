/* The ops on the bits of integers and bools. */
#include "ops/dispatch/table.h"
#include "ops/elementwise/elementwise.h"

static bool infer_bits(skf__call *call)
{
    const skf_dtype dtype = skf__result_dtype(call, 0);
    const bool shifts = call->op->formula == SKF__FORMULA_LEFT_SHIFT || call->op->formula == SKF__FORMULA_RIGHT_SHIFT;
    bool integers = true;
    for (int32_t i = 0; i < call->input_count; i++)
        integers &= call->inputs[i]->is_scalar ? call->inputs[i]->is_integer : !skf__is_float(call->inputs[i]->dtype);
    if (!integers || (shifts && dtype == SKF_BOOL))
        return skf__fail(SKF_EDTYPE, call->op->name, "it takes integers%s, not %s; cast with skf_to",
                         shifts ? "" : " and bools", skf__dtype_name(dtype));
    /* Scalars alone count as f32 in promotion. */
    const skf_dtype result = skf__is_float(dtype) ? SKF_I64 : dtype;
    return (!shifts || skf__check_scalar_fits(call, 0, result)) && skf__infer_broadcast(call, result);
}

static int32_t logical_formula(int32_t bitwise)
{
    return bitwise == SKF__FORMULA_BITWISE_AND   ? SKF__FORMULA_AND
           : bitwise == SKF__FORMULA_BITWISE_OR  ? SKF__FORMULA_OR
           : bitwise == SKF__FORMULA_BITWISE_XOR ? SKF__FORMULA_XOR
                                                 : SKF__FORMULA_NOT;
}

static bool bits_kernel(skf__call *call)
{
    const skf_dtype dtype = call->specs[0].dtype;
    return skf__map(dtype == SKF_BOOL ? logical_formula(call->op->formula) : call->op->formula, dtype, call->outputs[0],
                    (const skf__tensor *const *)call->inputs, NULL);
}

/* They take no part in fusion, whose programs compute in floating point. */
#define BITWISE(op, FORMULA, ARITY)                                    \
    static const skf__op op##_op = {.name = #op,                       \
                                    .formula = SKF__FORMULA_##FORMULA, \
                                    .amp = SKF__AMP_NONE,              \
                                    .layout = SKF__LAYOUT_AGNOSTIC,    \
                                    .takes_scalars = true,             \
                                    .infer = infer_bits,               \
                                    .kernel = bits_kernel};            \
    SKF__##ARITY##_CALL(op)
BITWISE(bitwise_and, BITWISE_AND, BINARY)
BITWISE(bitwise_or, BITWISE_OR, BINARY)
BITWISE(bitwise_xor, BITWISE_XOR, BINARY)
BITWISE(bitwise_not, BITWISE_NOT, UNARY)
BITWISE(bitwise_left_shift, LEFT_SHIFT, BINARY)
BITWISE(bitwise_right_shift, RIGHT_SHIFT, BINARY)

const skf__op *const skf__ops_bitwise[] = {&bitwise_and_op,
                                           &bitwise_or_op,
                                           &bitwise_xor_op,
                                           &bitwise_not_op,
                                           &bitwise_left_shift_op,
                                           &bitwise_right_shift_op,
                                           NULL};
