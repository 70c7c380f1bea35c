/* What the elementwise ops share: their shape and dtype rules, their kernel, and their in-place form. */
#ifndef SKF_OPS_ELEMENTWISE_ELEMENTWISE_H
#define SKF_OPS_ELEMENTWISE_ELEMENTWISE_H

#include "device/kernels/formulas.h"
#include "fusion/stage.h"
#include "ops/dispatch/dispatch.h"

/* The attrs of an op whose formula has parameters. Ops without any have no attrs. */
typedef struct {
    double values[2]; /* p and q */
} skf__parameters;

/* The designators that an elementwise op starts from. */
#define SKF__FORMULA_OP(op_name, FORMULA, rule)                                                            \
    .name = op_name, .formula = SKF__FORMULA_##FORMULA, .layout = SKF__LAYOUT_AGNOSTIC, .reads_low = true, \
    .fusion = SKF__FUSE_FORMULA, .takes_scalars = true, .infer = rule
#define SKF__ELEMENTWISE(op_name, FORMULA, rule) \
    SKF__FORMULA_OP(op_name, FORMULA, rule), .kernel = skf__elementwise_kernel
/* An entry of a family's list. */
#define SKF__OP_ENTRY(name) &name##_op,

/* These broadcast the inputs, and differ in the output's dtype. */
bool skf__infer_promoted(skf__call *call); /* PyTorch's promotion */
bool skf__infer_numeric(skf__call *call);  /* the same, but bool is an error */
bool skf__infer_float(skf__call *call);    /* the same, but integers give f32 */
bool skf__infer_bool(skf__call *call);
/* The promoted dtype of the inputs from `first` on. */
skf_dtype skf__result_dtype(const skf__call *call, int32_t first);
bool skf__infer_broadcast(skf__call *call, skf_dtype dtype);
/* For an input that reaches the result as it is. */
bool skf__check_scalar_fits(const skf__call *call, int32_t input, skf_dtype dtype);

bool skf__elementwise_kernel(skf__call *call);

/* Runs an op with its result in input 0, by the rules for in-place writes. `who` is static. */
skf_status skf__in_place(const skf__op *op, const char *who, const skf_tensor *inputs, int32_t count, void *attrs);

/* The public call of the op `name##_op`, and its in-place form. */
#define SKF__UNARY_CALL(name)                       \
    skf_tensor skf_##name(skf_tensor x)             \
    {                                               \
        return skf__apply(&name##_op, &x, 1, NULL); \
    }
#define SKF__BINARY_CALL(name)                        \
    skf_tensor skf_##name(skf_tensor a, skf_tensor b) \
    {                                                 \
        return SKF__APPLY(&name##_op, NULL, a, b);    \
    }
#define SKF__UNARY_IN_PLACE(name)                                      \
    skf_status skf_##name##_(skf_tensor target)                        \
    {                                                                  \
        return skf__in_place(&name##_op, #name "_", &target, 1, NULL); \
    }
#define SKF__BINARY_IN_PLACE(name)                                                           \
    skf_status skf_##name##_(skf_tensor target, skf_tensor other)                            \
    {                                                                                        \
        return skf__in_place(&name##_op, #name "_", (skf_tensor[]){target, other}, 2, NULL); \
    }

/* The rule of an op that is constant between its jumps. */
void skf__flat_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads);

/* weights * values, which is zero where a weight of zero meets an infinite value. */
skf_tensor skf__weigh(skf_tensor weights, skf_tensor values);
/* The gradient of atan2(y, x) by y, in f32 or f64, for any magnitudes. It is zero at the origin. */
skf_tensor skf__angle_gradient(skf_tensor grad, skf_tensor y, skf_tensor x);

static inline skf_tensor skf__times(skf_tensor x, double factor)
{
    return skf_mul(x, skf__number(factor));
}

/* slope * x + offset. */
static inline skf_tensor skf__affine(skf_tensor x, double slope, double offset)
{
    return skf_add(skf__times(x, slope), skf__number(offset));
}

#endif
