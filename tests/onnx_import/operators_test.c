/* Imported operators on small inputs whose results follow from their specifications. */
#include "tests/onnx_import/model.h"
#include "tests/test.h"

#include <stdio.h>

#define F(...) skf_from(SKF_FLOATS(__VA_ARGS__), SKF_DIMS(sizeof((float[]){__VA_ARGS__}) / sizeof(float)))
#define I(...) skf_to(F(__VA_ARGS__), .dtype = SKF_I64)
#define SHAPED(t, ...) skf_reshape(t, SKF_DIMS(__VA_ARGS__))
/* The first output of a graph with one node, such as "Gemm transB=1 a b", whose inputs are a, b, c and d. */
#define RUN(node, ...) run(node, (skf_tensor[]){__VA_ARGS__}, sizeof((skf_tensor[]){__VA_ARGS__}) / sizeof(skf_tensor))

static skf_tensor run(const char *node, const skf_tensor *inputs, size_t count)
{
    char text[256];
    snprintf(text, sizeof text, "%.*s; %s > y; y", (int)(2 * count), "a b c d ", node);
    model m;
    model_init(&m, text);
    skf_module *net = skf_onnx_import(model_write(&m, temp_path("model.onnx")));
    skf_tensor y;
    skf_onnx_run(net, inputs, count, &y, 1);
    skf_module_free(net);
    return y;
}

static skf_tensor matrix(void)
{
    return SHAPED(F(1, 2, 3, 4, 5, 6), 2, 3);
}

TEST(integer_arithmetic_truncates_as_in_c)
{
    ASSERT_VALUES(RUN("Div a b", I(7, -7, -6), I(2, 2, 2)), 3, -3, -3);
    ASSERT_VALUES(RUN("Mod a b", I(7, -7), I(-3, 3)), -2, 2);
    ASSERT_VALUES(RUN("Mod fmod=1 a b", I(7, -7), I(-3, 3)), 1, -1);
    ASSERT_VALUES(RUN("Pow a b", I(4, 9), F(0.5F)), 2, 3);
    ASSERT_VALUES(RUN("Mean a b c", F(1), F(2), F(6)), 3);
    ASSERT_VALUES(RUN("Cast to=6 a", F(-1.5F, 2.9F)), -1, 2);
}

TEST(activations_have_onnx_defaults)
{
    ASSERT_NEAR(RUN("LeakyRelu a", F(-2, 2)), 1e-6, -0.02, 2);
    ASSERT_NEAR(RUN("Elu a", F(-1, 2)), 1e-6, expm1(-1), 2);
    ASSERT_NEAR(RUN("Celu a", F(-1, 2)), 1e-6, expm1(-1), 2);
    ASSERT_NEAR(RUN("Selu a", F(-1, 2)), 1e-6, 1.050701 * 1.673263 * expm1(-1), 2.101402);
    ASSERT_NEAR(RUN("HardSigmoid a", F(-3, 1, 3)), 1e-6, 0, 0.7, 1);
    ASSERT_NEAR(RUN("Mish a", F(1)), 1e-6, tanh(log1p(exp(1))));
    ASSERT_VALUES(RUN("Softsign a", F(-3, 1)), -0.75, 0.5);
    ASSERT_VALUES(RUN("ThresholdedRelu a", F(1, 2)), 0, 2);
    ASSERT_VALUES(RUN("PRelu a b", F(-2, 2), F(0.5F)), -1, 2);
    ASSERT_VALUES(RUN("Clip a b c", F(-2, 0, 9), F(-1), F(3)), -1, 0, 3);
    ASSERT_VALUES(RUN("IsInf detect_negative=0 a", F(-INFINITY, 0, INFINITY)), 0, 0, 1);
    ASSERT_VALUES(RUN("Dropout a", F(1, 2)), 1, 2);
}

TEST(quantization_rounds_to_even_and_saturates)
{
    const skf_tensor zero_point = skf_to(F(1), .dtype = SKF_I8);
    const skf_tensor steps = RUN("QuantizeLinear a b c", F(1, 3, 1000), F(2), zero_point);
    ASSERT_VALUES(steps, 1, 3, 127);
    ASSERT_VALUES(RUN("DequantizeLinear a b c", steps, F(2), zero_point), 0, 4, 252);
    ASSERT_VALUES(RUN("DequantizeLinear a b", skf_to(matrix(), .dtype = SKF_I8), F(1, 10, 100)), 1, 20, 300, 4, 50,
                  600);
}

TEST(reductions_keep_their_axes_and_take_empty_inputs)
{
    ASSERT_SHAPE(RUN("ReduceSum a b", matrix(), I(-1)), 2, 1);
    ASSERT_VALUES(RUN("ReduceSum noop_with_empty_axes=1 a", F(1, 2)), 1, 2);
    ASSERT_VALUES(RUN("ReduceL2 a", F(3, -4)), 5);
    ASSERT_VALUES(RUN("ReduceMean a", I(1, 2)), 1);
    ASSERT_VALUES(RUN("ReduceMax a", skf_zeros(SKF_DIMS(0))), -INFINITY);
    ASSERT_VALUES(RUN("ReduceMin a", skf_zeros(SKF_DIMS(0), .dtype = SKF_U8)), 255);
    ASSERT_VALUES(RUN("ArgMax select_last_index=1 a", F(2, 2, 1)), 1);
    ASSERT_VALUES(RUN("CumSum exclusive=1 a b", F(1, 2, 3), I(0)), 0, 1, 3);
    ASSERT_VALUES(RUN("CumSum reverse=1 a b", F(1, 2, 3), I(0)), 6, 5, 3);
    ASSERT_VALUES(RUN("TopK largest=0 a b", F(3, 1, 2), I(2)), 1, 2);
    ASSERT_VALUES(RUN("Softmax a", F(7, 7)), 0.5, 0.5);
}

TEST(shapes_follow_their_inputs)
{
    ASSERT_VALUES(RUN("Shape start=-1 a", matrix()), 3);
    ASSERT_VALUES(RUN("Size a", matrix()), 6);
    ASSERT_VALUES(RUN("Range a b c", I(5), I(0), I(-2)), 5, 3, 1);
    ASSERT_SHAPE(RUN("ConstantOfShape a", I(2, 3)), 2, 3);
    ASSERT_SHAPE(RUN("Reshape a b", matrix(), I(0, 1, -1)), 2, 1, 3);
    ASSERT_SHAPE(RUN("Flatten axis=2 a", matrix()), 6, 1);
    ASSERT_SHAPE(RUN("Squeeze a", RUN("Unsqueeze a b", matrix(), I(-1, 0))), 2, 3);
    ASSERT_SHAPE(RUN("Expand a b", matrix(), I(4, 1, 1)), 4, 2, 3);
    ASSERT_VALUES(RUN("Transpose a", matrix()), 1, 4, 2, 5, 3, 6);
    ASSERT_VALUES(RUN("Tile a b", F(1, 2), I(2)), 1, 2, 1, 2);
    ASSERT_VALUES(RUN("Concat axis=-1 a b", F(1), F(2, 3)), 1, 2, 3);
    ASSERT_VALUES(RUN("Split a b", F(1, 2), I(2)), 1, 2);
    ASSERT_VALUES(RUN("Trilu a b", matrix(), I(1)), 0, 2, 3, 0, 0, 6);
    const skf_tensor deep = RUN("SpaceToDepth blocksize=2 a", SHAPED(skf_arange(0, 8, 1), 1, 1, 2, 4));
    ASSERT_VALUES(deep, 0, 2, 1, 3, 4, 6, 5, 7);
    ASSERT_VALUES(RUN("DepthToSpace blocksize=2 a", deep), 0, 1, 2, 3, 4, 5, 6, 7);
}

TEST(positions_count_from_either_end)
{
    ASSERT_VALUES(RUN("Slice a b c d", matrix(), I(-2), I(99), I(1)), 2, 3, 5, 6);
    ASSERT_VALUES(RUN("Gather axis=1 a b", matrix(), I(-1, 0)), 3, 1, 6, 4);
    ASSERT_VALUES(RUN("GatherElements axis=1 a b", matrix(), SHAPED(I(-1, 0), 2, 1)), 3, 4);
    ASSERT_VALUES(RUN("GatherND a b", matrix(), SHAPED(I(1, 0, 0, -1), 2, 2)), 4, 3);
    ASSERT_VALUES(RUN("GatherND batch_dims=1 a b", matrix(), SHAPED(I(2, 1), 2, 1)), 3, 5);
    ASSERT_VALUES(RUN("ScatterND a b c", matrix(), SHAPED(I(1, 0, 0, -1), 2, 2), F(8, 9)), 1, 2, 9, 8, 5, 6);
    ASSERT_VALUES(RUN("ScatterElements axis=1 a b c", matrix(), SHAPED(I(-1, 0), 2, 1), SHAPED(F(8, 9), 2, 1)), 1, 2, 8,
                  9, 5, 6);
    ASSERT_VALUES(RUN("Pad a b c", F(1, 2, 3), I(2, -1), F(9)), 9, 9, 1, 2);
    RUN("GatherND a b", matrix(), I(0, 3));
    ck_assert_int_eq(skf_error(), SKF_EINVAL);
    skf_error_clear();
}

TEST(values_choose_positions)
{
    ASSERT_VALUES(RUN("NonZero a", SHAPED(F(0, 2, 3, 0, 0, 6), 2, 3)), 0, 0, 1, 1, 2, 2);
    const skf_tensor condition = skf_to(F(0, 1), .dtype = SKF_BOOL);
    ASSERT_VALUES(RUN("Compress axis=-1 a b", matrix(), condition), 2, 5);
    ASSERT_VALUES(RUN("Compress a b", matrix(), condition), 2);
    ASSERT_VALUES(RUN("ScatterND a b c", F(1, 2), skf_zeros(SKF_DIMS(1, 0), .dtype = SKF_I64), SHAPED(F(8, 9), 1, 2)),
                  8, 9);
}

TEST(a_replaced_element_gets_no_gradient)
{
    const skf_tensor x = skf_to(F(1, 2, 3), .requires_grad = true), update = skf_to(F(7), .requires_grad = true);
    skf_backward(RUN("ScatterND a b c", x, SHAPED(I(1), 1, 1), update), .grad = F(10, 20, 30));
    ASSERT_VALUES(skf_grad(x), 10, 0, 30);
    ASSERT_VALUES(skf_grad(update), 20);
}

TEST(resize_takes_scales_or_sizes)
{
    ASSERT_VALUES(RUN("Resize a b c", F(1, 2), F(0), F(2.5F)), 1, 1, 1, 2, 2);
    ASSERT_VALUES(RUN("Resize a b c d", F(1, 2, 3, 4), F(0), F(0), I(2)), 1, 3);
    RUN("Resize a b c", F(1, 2), F(0), F(-1));
    ASSERT_ERROR(SKF_EINVAL, "a scale of -1 is not positive");
}

TEST(norms_take_their_parameters_per_group_or_per_channel)
{
    const skf_tensor x = SHAPED(F(0, 200, 500, 700), 1, 2, 2);
    ASSERT_NEAR(RUN("InstanceNormalization a b c", x, F(1, 2), F(0, 10)), 1e-5, -1, 1, 8, 12);
    ASSERT_NEAR(RUN("GroupNormalization num_groups=1 a b c", SHAPED(F(0, 200), 1, 2, 1), F(2), F(10)), 1e-5, 8, 12);
    ASSERT_NEAR(RUN("LayerNormalization a b", x, F(3)), 1e-5, -3, 3, -3, 3);
}

TEST(unit_norms_one_hots_and_diagonals)
{
    ASSERT_NEAR(RUN("LpNormalization a", SHAPED(F(3e30F, -4e30F, 0, 0), 2, 2)), 1e-6, 0.6, -0.8, 0, 0);
    ASSERT_VALUES(RUN("LpNormalization p=1 a", F(1, -3)), 0.25, -0.75);
    ASSERT_VALUES(RUN("OneHot axis=0 a b c", I(-1, 0, 2), I(2), F(5, 7)), 5, 7, 5, 7, 5, 5);
    ASSERT_VALUES(RUN("EyeLike k=1 a", matrix()), 0, 1, 0, 0, 0, 1);
}

TEST(determinants_grids_and_boxes)
{
    ASSERT_NEAR(RUN("Det a", SHAPED(F(1, 2, 3, 4, 1, 2, 2, 4), 2, 2, 2)), 1e-6, -2, 0);
    const skf_tensor image = SHAPED(F(1, 2, 3, 4), 1, 1, 2, 2);
    const skf_tensor mirror = RUN("AffineGrid a b", SHAPED(F(-1, 0, 0, 0, 1, 0), 1, 2, 3), I(1, 1, 2, 2));
    ASSERT_NEAR(RUN("GridSample a b", image, mirror), 1e-6, 2, 1, 4, 3);
    ASSERT_NEAR(RUN("RoiAlign a b c", image, SHAPED(F(0, 0, 2, 2), 1, 4), I(0)), 1e-6, 2.5);
    const skf_tensor boxes = SHAPED(F(0, 0, 2, 2, 2, 3, 0, 0, 5, 5, 6, 6), 1, 3, 4);
    ASSERT_VALUES(RUN("NonMaxSuppression a b c d", boxes, SHAPED(F(1, 3, 2), 1, 1, 3), I(9), F(0.5F)), 0, 0, 1, 0, 0,
                  2);
    ASSERT_SHAPE(RUN("NonMaxSuppression a b", boxes, SHAPED(F(1, 3, 2), 1, 1, 3)), 0, 3);
}

TEST(random_operators_have_their_distributions_and_follow_the_seed)
{
    const skf_tensor like = skf_zeros(SKF_DIMS(4000), .dtype = SKF_F64);
    skf_seed(1);
    const skf_tensor uniform = RUN("RandomUniformLike a", like), normal = RUN("RandomNormalLike dtype=1 a", like);
    ck_assert(skf_dtype_of(uniform) == SKF_F64 && skf_dtype_of(normal) == SKF_F32);
    ASSERT_NEAR(skf_mean(uniform), 0.03, 0.5);
    ASSERT_NEAR(skf_std(normal), 0.05, 1);
    ASSERT_NEAR(skf_mean(RUN("Bernoulli a", skf_full_like(like, 0.3))), 0.03, 0.3);
    const skf_tensor classes = RUN("Multinomial sample_size=4000 a", SHAPED(F(0, logf(3), -INFINITY), 1, 3));
    ck_assert(skf_dtype_of(classes) == SKF_I32);
    ASSERT_NEAR(skf_mean(skf_to(classes, .dtype = SKF_F32)), 0.03, 0.75);
    skf_seed(1);
    ASSERT_CLOSE(RUN("RandomUniformLike a", like), uniform, 0);
    RUN("RandomNormal a", like);
    ASSERT_ERROR(SKF_EFORMAT, "it has no shape");
}

TEST(attention_shares_key_heads_and_hides_what_a_short_mask_omits)
{
    const skf_tensor q = skf_zeros(SKF_DIMS(1, 4, 1, 2)), k = skf_ones(SKF_DIMS(1, 2, 3, 2)),
                     v = SHAPED(matrix(), 1, 2, 3, 1);
    ASSERT_NEAR(RUN("Attention a b c", q, k, v), 1e-6, 2, 2, 5, 5);
    ASSERT_NEAR(RUN("Attention is_causal=1 a b c", q, k, v), 1e-6, 1, 1, 4, 4);
    ASSERT_NEAR(RUN("Attention right_window_size=1 a b c", q, k, v), 1e-6, 1.5, 1.5, 4.5, 4.5);
    ASSERT_NEAR(RUN("Attention a b c d", q, k, v, F(-INFINITY, 0)), 1e-6, 2, 2, 5, 5);
    ASSERT_VALUES(RUN("Attention a b c d", q, k, v, F(-INFINITY)), 0, 0, 0, 0);
    RUN("Attention a b c", skf_narrow(q, 1, 0, 3), k, v);
    ASSERT_ERROR(SKF_ESHAPE, "do not divide those of Q");
}

TEST(rotary_embedding_turns_halves_or_neighbours)
{
    const skf_tensor x = SHAPED(F(1, 2, 3, 4), 1, 1, 1, 4), cosines = SHAPED(F(0, 1), 1, 1, 2),
                     sines = SHAPED(F(1, 0), 1, 1, 2);
    ASSERT_VALUES(RUN("RotaryEmbedding a b c", x, cosines, sines), -3, 2, 1, 4);
    ASSERT_VALUES(RUN("RotaryEmbedding interleaved=1 a b c", x, cosines, sines), -2, 1, 3, 4);
}

/* With all weights 1, one unit, and the inputs 1 and 0. */
static skf_tensor run_two_steps(const char *node, int64_t gates)
{
    const skf_tensor weight = skf_ones(SKF_DIMS(1, gates, 1));
    return RUN(node, SHAPED(F(1, 0), 2, 1, 1), weight, weight);
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

TEST(recurrent_layers_carry_their_state)
{
    ASSERT_NEAR(run_two_steps("RNN a b c", 1), 1e-6, tanh(1), tanh(tanh(1)));
    const double g = (1 - sigmoid(1)) * tanh(1), z = sigmoid(g);
    ASSERT_NEAR(run_two_steps("GRU a b c", 3), 1e-6, g, (1 - z) * tanh(z * g) + z * g);
    const double c = sigmoid(1) * tanh(1), h = sigmoid(1) * tanh(c);
    ASSERT_NEAR(run_two_steps("LSTM a b c", 4), 1e-6, h, sigmoid(h) * tanh(sigmoid(h) * (c + tanh(h))));
    run_two_steps("LSTM a b c", 3);
    ASSERT_ERROR(SKF_ESHAPE, "does not fit weights [1, 3, 1]");
}
