/* A transformer under autocast passes over its activations no more than it must. */
#include "tests/test.h"

enum { SAMPLES = 2, LENGTH = 24, WIDTH = 32, HEADS = 2 };

typedef struct {
    int64_t kernels, casts;
} counts;

static counts counted_since(counts start)
{
    return (counts){skf_counter(SKF_KERNELS) - start.kernels, skf_counter(SKF_CASTS) - start.casts};
}

/* The second pass's, when the weights' casts are cached. */
static counts count_gpt2(int32_t layers)
{
    skf_module *model =
        skf_nn_gpt2(.vocabulary = 64, .context = LENGTH, .width = WIDTH, .layers = layers, .heads = HEADS);
    skf_optimizer *optimizer = skf_sgd(model, 0.1);
    const skf_tensor ids = skf_randint(SKF_DIMS(SAMPLES, LENGTH), 0, 64);
    counts counted = {0};
    for (int pass = 0; pass < 2; pass++) {
        SKF_SCOPED;
        skf_autocast(.dtype = SKF_BF16);
        skf_optimizer_zero_grad(optimizer);
        const counts start = counted_since((counts){0});
        skf_backward(skf_cross_entropy(skf_flatten(skf_forward(model, ids), 0, 1), skf_flatten(ids, 0, 1)));
        counted = counted_since(start);
    }
    skf_optimizer_free(optimizer);
    skf_module_free(model);
    return counted;
}

TEST(a_gpt2_block_casts_only_the_gradients_of_its_parameters)
{
    REQUIRE_FUSION();
    const counts two = count_gpt2(2), three = count_gpt2(3);
    /* Forward: 2 norms, 4 products, attention and GELU. Backward: the same, with 2 products and a bias's sum for each.
     */
    const int64_t passes = 8 + 4 + 3 * 4, parameters = 2 * 4;
    ck_assert_int_eq(three.casts - two.casts, parameters);
    ck_assert_int_eq(three.kernels - two.kernels, passes + parameters);
}

/* Three ways to cut one projection into q, k and v. */
static skf_tensor attend(skf_tensor projected, int way)
{
    skf_tensor parts[3];
    if (way == 0)
        skf_split(projected, -1, NULL, parts, 3);
    else if (way == 1)
        skf_unbind(
            skf_permute(skf_reshape(projected, SKF_DIMS(SAMPLES, LENGTH, 3, HEADS, -1)), SKF_DIMS(2, 0, 3, 1, 4)), 0,
            parts, 3);
    else
        skf_split(skf_reshape(projected, SKF_DIMS(SAMPLES, LENGTH, HEADS, -1)), -1, NULL, parts, 3);
    for (int i = 0; i < 3 && way != 1; i++)
        parts[i] = skf_transpose(skf_reshape(parts[i], SKF_DIMS(SAMPLES, LENGTH, HEADS, -1)), 1, 2);
    return skf_attention(parts[0], parts[1], parts[2], .causal = true);
}

TEST_LOOP(attention_writes_the_gradient_of_a_packed_projection_in_one_kernel, 3)
{
    const skf_tensor projected = skf_randn(SKF_DIMS(SAMPLES, LENGTH, 3 * WIDTH), .requires_grad = true);
    const skf_tensor y = attend(projected, index), seed = skf_randn(skf_shape(y));
    const skf_tensor composed = skf_gradient(y, projected, .grad = seed, .create_graph = true);
    const counts start = counted_since((counts){0});
    const skf_tensor grad = skf_gradient(y, projected, .grad = seed);
    ck_assert_int_eq(counted_since(start).kernels, 1);
    ASSERT_CLOSE(grad, composed, 1e-5);
}

TEST(gradients_that_lie_side_by_side_in_another_order_are_not_taken_as_joined)
{
    const skf_tensor x = skf_zeros(SKF_DIMS(3, 2), .requires_grad = true);
    skf_tensor rows[3];
    skf_split(x, 0, NULL, rows, 3);
    const skf_tensor seed = skf_from(SKF_FLOATS(1, 2, 3, 4, 5, 6), SKF_DIMS(3, 2));
    ASSERT_VALUES(
        skf_gradient(skf_cat((skf_tensor[]){rows[0], rows[2], rows[1]}, 3, 0), x, .grad = seed, .retain_graph = true),
        1, 2, 5, 6, 3, 4);
    const skf_tensor grad = skf_gradient(skf_cat(rows, 3, 0), x, .grad = seed);
    skf_fill_(seed, 0);
    ASSERT_VALUES(grad, 1, 2, 3, 4, 5, 6);
}

enum { PRE_NORM, POST_NORM, TWO_READERS, WRITTEN, WAYS };

TEST_LOOP(a_norm_that_writes_its_own_cast_gives_the_results_of_separate_ops, 2 * WAYS)
{
    const skf_dtype low = index < WAYS ? SKF_BF16 : SKF_F16;
    const skf_tensor inputs[] = {skf_randn(SKF_DIMS(SAMPLES * LENGTH, WIDTH), .requires_grad = true),
                                 skf_randn(SKF_DIMS(WIDTH), .requires_grad = true),
                                 skf_randn(SKF_DIMS(WIDTH, WIDTH), .requires_grad = true)};
    skf_tensor results[2][4];
    skf_autocast(.dtype = low);
    for (int fused = 0; fused < 2; fused++) {
        skf_set_fusion(fused);
        skf_tensor x = inputs[0];
        for (int block = 0; block < 2; block++) {
            const skf_tensor y = (block ? skf_rms_norm_with : skf_layer_norm_with)(
                x, -1, SKF__OPTIONS(skf_norm_options, .weight = inputs[1]));
            if (index % WAYS == WRITTEN)
                skf_mul_(y, skf_scalar(0.5));
            skf_tensor branch = skf_linear(y, inputs[2], SKF_NONE);
            if (index % WAYS == TWO_READERS)
                branch = skf_add(branch, skf_matmul(y, inputs[2]));
            x = skf_add(index % WAYS == POST_NORM ? y : x, branch);
        }
        results[fused][0] = x;
        skf_backward_many(&x, 1, .grads = (skf_tensor[]){skf_ones(skf_shape(x))}, .inputs = inputs,
                          .results = results[fused] + 1, .input_count = 3);
    }
    for (int i = 0; i < 4; i++)
        ASSERT_CLOSE(results[1][i], results[0][i], 1e-5);
}

TEST(the_f32_result_of_such_a_norm_ignores_later_writes)
{
    const skf_tensor x = skf_randn(SKF_DIMS(SAMPLES * LENGTH, WIDTH)), weight = skf_randn(SKF_DIMS(WIDTH)),
                     bias = skf_randn(SKF_DIMS(WIDTH));
    const skf_tensor expected = skf_layer_norm(x, -1, .weight = weight, .bias = bias);
    skf_autocast(.dtype = SKF_BF16);
    const skf_tensor y = skf_layer_norm(x, -1, .weight = weight, .bias = bias);
    skf_fill_(skf_to(y, .dtype = SKF_BF16), 0);
    ASSERT_CLOSE(skf_to(y, .dtype = SKF_BF16), skf_to(expected, .dtype = SKF_BF16), 0);
    skf_fill_(x, 0);
    skf_fill_(weight, 0);
    skf_fill_(bias, 0);
    ASSERT_CLOSE(y, expected, 0);
}
