/* Misuse of the ops that work element by element, and of the writes in place. */
#include "tests/misuse/misuse.h"

/* The round's shape with some axes cut to length 1, or left out in front. */
static skf_dims broadcastable(void)
{
    const int32_t dropped = one_in(4) ? below(now.shape.rank + 1) : 0;
    skf_dims shape = {.rank = now.shape.rank - dropped};
    for (int32_t i = 0; i < shape.rank; i++)
        shape.dim[i] = one_in(4) ? 1 : now.shape.dim[i + dropped];
    return shape;
}

static skf_tensor operand(void)
{
    return rarely(8) ? skf_scalar(real(2))
                     : like(broadcastable(), rarely(8) ? (skf_dtype)(SKF_F32 + below(SKF_BOOL)) : now.dtype);
}

static skf_tensor mask(void)
{
    return like(broadcastable(), SKF_BOOL);
}

static skf_tensor target(void)
{
    const skf_tensor t = tensor();
    follow(t);
    return t;
}

#define UNARY(name) MISUSE_CALL(name, tensor())
#define BINARY(name) MISUSE_CALL(name, operand(), operand())
#define UNARY_IN_PLACE(name) MISUSE_CALL(name, target())
#define BINARY_IN_PLACE(name) MISUSE_CALL(name, target(), operand())

/* clang-format off */
BINARY(add) BINARY(sub) BINARY(mul) BINARY(div) BINARY(floor_divide) BINARY(remainder) BINARY(pow) BINARY(atan2)
BINARY(maximum) BINARY(minimum) BINARY(eq) BINARY(ne) BINARY(lt) BINARY(le) BINARY(gt) BINARY(ge) BINARY(logical_and)
BINARY(logical_or) BINARY(logical_xor)

UNARY(neg) UNARY(abs) UNARY(sign) UNARY(floor) UNARY(ceil) UNARY(round) UNARY(trunc) UNARY(square) UNARY(reciprocal)
UNARY(sqrt) UNARY(rsqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(log2) UNARY(log10) UNARY(sin) UNARY(cos)
UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(erf) UNARY(logical_not)
UNARY(relu) UNARY(relu6) UNARY(sigmoid) UNARY(silu) UNARY(gelu) UNARY(gelu_tanh) UNARY(hardsigmoid) UNARY(hardswish)
UNARY(softplus) UNARY(log_sigmoid) UNARY(isnan) UNARY(isinf) UNARY(isfinite)

BINARY_IN_PLACE(add_) BINARY_IN_PLACE(sub_) BINARY_IN_PLACE(mul_) BINARY_IN_PLACE(div_) BINARY_IN_PLACE(copy_)
UNARY_IN_PLACE(neg_) UNARY_IN_PLACE(abs_) UNARY_IN_PLACE(sqrt_) UNARY_IN_PLACE(exp_) UNARY_IN_PLACE(log_)
UNARY_IN_PLACE(tanh_) UNARY_IN_PLACE(relu_) UNARY_IN_PLACE(sigmoid_) UNARY_IN_PLACE(silu_)
/* clang-format on */

MISUSE_CALL(where, mask(), operand(), operand())
MISUSE_CALL(masked_fill, tensor(), mask(), real(1))
MISUSE_CALL(masked_fill_, target(), mask(), real(1))
MISUSE_CALL(clamp, tensor(), real(0.5), real(0.75))
MISUSE_CALL(clamp_, target(), real(0.5), real(0.75))
MISUSE_CALL(fill_, target(), real(1))
MISUSE_CALL(uniform_, target(), real(0), real(1))
MISUSE_CALL(normal_, target(), real(0), real(1))
MISUSE_CALL(leaky_relu, tensor(), real(0.1))
MISUSE_CALL(elu, tensor(), real(1))
MISUSE_CALL(prelu, tensor(), shaped(SKF_DIMS(flag() ? 1 : length(1))))
MISUSE_CALL(dropout_with, tensor(), real(0.5),
            OPTIONS(skf_dropout_options, .eval = flag(), .downscale_in_eval = flag(), .axes = axes()))
MISUSE_CALL(fake_quantize_with, tensor(), shaped(SKF_DIMS(flag() ? 1 : length(0))),
            OPTIONS(skf_fake_quantize_options, .axis = STRAY))

#define DISTANCE OPTIONS(skf_distance_options, .reduction = choice(3))
MISUSE_CALL(mse_loss_with, tensor(), operand(), DISTANCE)
MISUSE_CALL(l1_loss_with, tensor(), operand(), DISTANCE)
MISUSE_CALL(huber_loss_with, tensor(), operand(), OPTIONS(skf_huber_options, .reduction = choice(3), .delta = real(0)))
MISUSE_CALL(bce_with_logits_with, tensor(), operand(),
            OPTIONS(skf_bce_options, .reduction = choice(3), .weight = optional(broadcastable()),
                    .pos_weight = optional(broadcastable())))
MISUSE_CALL(kl_div_with, tensor(), operand(),
            OPTIONS(skf_kl_options, .reduction = choice(3), .batch_mean = rarely(3), .log_target = flag()))

MISUSE_CALL(init_constant_, leaf(), real(1))
MISUSE_CALL(init_uniform_, leaf(), real(0), real(1))
MISUSE_CALL(init_normal_, leaf(), real(0), real(1))
MISUSE_CALL(init_truncated_normal_, leaf(), real(0), real(1), real(-2), real(2))
#define BY_SHAPE(name) MISUSE_CALL(name, leaf(), OPTIONS(skf_init_options, .gain = real(0), .fan_out = flag()))
BY_SHAPE(init_kaiming_uniform_with)
BY_SHAPE(init_kaiming_normal_with)
BY_SHAPE(init_xavier_uniform_with)
BY_SHAPE(init_xavier_normal_with)
BY_SHAPE(init_orthogonal_with)
