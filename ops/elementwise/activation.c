/* Activations. Each has a one-pass backward op B(g, v) = g * slope(v), where v is its input or its output. B is linear
 * in g, so B itself and the derivative of the slope give every higher order. */
#include "ops/dispatch/table.h"
#include "ops/elementwise/elementwise.h"
#include "ops/reduce/axes.h"

#include <math.h>

static skf_tensor sigmoid_slope(skf_tensor x)
{
    /* 1 - sigmoid(x) would cancel in low precision. */
    return skf_mul(skf_sigmoid(x), skf_sigmoid(skf_neg(x)));
}

/* x for a gate's curvature, which is 0 beyond the reach. Its powers then stay finite. */
static skf_tensor in_reach(skf_tensor x)
{
    return skf_clamp(skf__widened(x), -SKF__GATE_REACH, SKF__GATE_REACH);
}

/* The second derivative of x * sigmoid(u), given u and its first two derivatives. */
static skf_tensor gated_curvature(skf_tensor x, skf_tensor u, skf_tensor du, skf_tensor ddu)
{
    const skf_tensor bend = skf_add(skf_mul(skf__affine(skf_sigmoid(u), -2, 1), skf_mul(du, du)), ddu);
    return skf_mul(sigmoid_slope(u), skf_add(skf_add(du, du), skf_mul(x, bend)));
}

static skf_tensor silu_curvature(skf_tensor x)
{
    return gated_curvature(x, x, skf_scalar(1), skf_scalar(0));
}

static skf_tensor gelu_tanh_curvature(skf_tensor x)
{
    const skf_tensor square = skf_square(x);
    return gated_curvature(x, skf_mul(x, skf__affine(square, SKF__GELU_B, SKF__GELU_A)),
                           skf__affine(square, 3 * SKF__GELU_B, SKF__GELU_A), skf__times(x, 6 * SKF__GELU_B));
}

static skf_tensor gelu_curvature(skf_tensor x)
{
    const skf_tensor square = skf_square(x);
    const double density = 1 / sqrt(2 * M_PI);
    return skf_mul(skf_exp(skf__times(square, -0.5)), skf__affine(square, -density, 2 * density));
}

static skf_tensor elu_curvature(skf_tensor x, double alpha)
{
    return skf_masked_fill(skf__times(skf_exp(skf_clamp(x, -INFINITY, 0)), alpha), skf_ge(x, skf_scalar(0)), 0);
}

static skf_tensor hardswish_curvature(skf_tensor x)
{
    return skf_masked_fill(skf_full_like(x, 1.0 / 3), skf_ge(skf_abs(x), skf_scalar(3)), 0);
}

#define INPUT SKF__IN(0)
#define OUTPUT SKF__OUT(0)
#define STRAIGHT SKF_NONE

/* X(name, formula, dtype rule, what v is, d slope / d v from v and the parameter p) */
/* clang-format off */
#define PLAIN(X) \
    X(relu, RELU, numeric, OUTPUT, STRAIGHT) \
    X(relu6, RELU6, numeric, INPUT, STRAIGHT) \
    X(sigmoid, SIGMOID, float, OUTPUT, skf__affine(v, -2, 1)) \
    X(tanh, TANH, float, OUTPUT, skf__times(v, -2)) \
    X(silu, SILU, float, INPUT, silu_curvature(in_reach(v))) \
    X(gelu, GELU, float, INPUT, gelu_curvature(in_reach(v))) \
    X(gelu_tanh, GELU_TANH, float, INPUT, gelu_tanh_curvature(in_reach(v))) \
    X(hardsigmoid, HARDSIGMOID, float, INPUT, STRAIGHT) \
    X(hardswish, HARDSWISH, float, INPUT, hardswish_curvature(v)) \
    X(softplus, SOFTPLUS, float, INPUT, sigmoid_slope(v)) \
    X(log_sigmoid, LOG_SIGMOID, float, INPUT, skf_neg(sigmoid_slope(v)))
#define PARAMETRIC(X) \
    X(leaky_relu, LEAKY_RELU, float, INPUT, STRAIGHT) \
    X(elu, ELU, float, INPUT, elu_curvature(v, p))
/* clang-format on */

static void *parameters_of(const skf__backward *pass)
{
    return pass->node->op->attrs_size ? pass->node->attrs : NULL;
}

static void first_order(const skf__op *backward_op, const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf_tensor v = pass->node->saved_mask == OUTPUT ? skf__saved_output(pass, 0) : skf__saved(pass, 0);
    input_grads[0] = SKF__APPLY(backward_op, parameters_of(pass), grad, v);
}

static void higher_order(skf_tensor (*curvature_of)(skf_tensor v, double p), const skf__backward *pass, skf_tensor grad,
                         skf_tensor *input_grads)
{
    skf__parameters *parameters = parameters_of(pass);
    const skf_tensor v = skf__saved(pass, 1);
    if (skf__wants(pass, 0))
        input_grads[0] = SKF__APPLY(pass->node->op, parameters, grad, v);
    if (!skf__wants(pass, 1))
        return;
    const skf_tensor curvature = curvature_of(v, parameters ? parameters->values[0] : 0);
    input_grads[1] = skf_is_none(curvature) ? skf__full_port(skf__input_port(pass, 1), 0)
                                            : skf_mul(skf_mul(grad, skf__saved(pass, 0)), curvature);
}

#define DEFINE(name, FORMULA, rule, saves, curvature, size)                                                           \
    static skf_tensor name##_slope_derivative(__attribute__((unused)) skf_tensor v, __attribute__((unused)) double p) \
    {                                                                                                                 \
        return curvature;                                                                                             \
    }                                                                                                                 \
    static void name##_higher_order(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)              \
    {                                                                                                                 \
        higher_order(name##_slope_derivative, pass, grad, input_grads);                                               \
    }                                                                                                                 \
    static const skf__op name##_backward_op = {                                                                       \
        SKF__ELEMENTWISE(#name "_backward", FORMULA##_BACKWARD, skf__infer_promoted), .attrs_size = size,             \
        .amp = SKF__AMP_NONE, .needs = {SKF__IN(1), SKF__IN(0) | SKF__IN(1)}, .backward = name##_higher_order};       \
    static void name##_first_order(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)               \
    {                                                                                                                 \
        first_order(&name##_backward_op, pass, grad, input_grads);                                                    \
    }                                                                                                                 \
    static const skf__op name##_op = {SKF__ELEMENTWISE(#name, FORMULA, skf__infer_##rule), .attrs_size = size,        \
                                      .needs = {saves}, .backward = name##_first_order};
#define DEFINE_PLAIN(name, ...) DEFINE(name, __VA_ARGS__, 0) SKF__UNARY_CALL(name)
#define DEFINE_PARAMETRIC(name, ...) DEFINE(name, __VA_ARGS__, sizeof(skf__parameters))
PLAIN(DEFINE_PLAIN)
PARAMETRIC(DEFINE_PARAMETRIC)

SKF__UNARY_IN_PLACE(relu)
SKF__UNARY_IN_PLACE(sigmoid)
SKF__UNARY_IN_PLACE(tanh)
SKF__UNARY_IN_PLACE(silu)

skf_tensor skf_leaky_relu(skf_tensor x, double slope)
{
    return skf__apply(&leaky_relu_op, &x, 1, &(skf__parameters){{slope}});
}

skf_tensor skf_elu(skf_tensor x, double alpha)
{
    return skf__apply(&elu_op, &x, 1, &(skf__parameters){{alpha}});
}

static bool prelu_infer(skf__call *call)
{
    const skf__tensor *x = call->inputs[0], *weight = call->inputs[1];
    const int64_t channels = x->shape.rank > 1 ? x->shape.dim[1] : 1;
    if (weight->shape.rank > 1 || (weight->numel != 1 && weight->numel != channels))
        return skf__fail(SKF_ESHAPE, "prelu", "weight %s needs one slope, or one for each channel of input %s",
                         SKF__DIMS_TEXT(&weight->shape), SKF__DIMS_TEXT(&x->shape));
    return skf__check_float(call, 0, "the input") && skf__check_float(call, 1, "the weight");
}

static skf_tensor prelu_compose(const skf_tensor *inputs, const void *attrs)
{
    (void)attrs;
    const skf_tensor x = inputs[0];
    skf_dims shape = {.rank = (int32_t)skf__max(skf_shape(x).rank - 1, 0)};
    for (int32_t i = 0; i < shape.rank; i++)
        shape.dim[i] = i == 0 ? skf_numel(inputs[1]) : 1;
    const skf_tensor slope = skf_reshape(skf__cast(inputs[1], skf_dtype_of(x)), shape);
    return skf_where(skf_gt(x, skf_scalar(0)), x, skf_mul(x, slope));
}

static const skf__op prelu_op = {.name = "prelu",
                                 .amp = SKF__AMP_NORM,
                                 .layout = SKF__LAYOUT_AGNOSTIC,
                                 .infer = prelu_infer,
                                 .compose = prelu_compose};

skf_tensor skf_prelu(skf_tensor x, skf_tensor weight)
{
    return SKF__APPLY(&prelu_op, NULL, x, weight);
}

#define LISTED(name, ...) SKF__OP_ENTRY(name)
const skf__op *const skf__ops_activation[] = {PLAIN(LISTED) PARAMETRIC(LISTED) & prelu_op, NULL};
