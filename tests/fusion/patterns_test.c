/* Each pattern gives what the plain ops give, in fewer kernels, and a deferred tensor keeps its value. */
#include "tests/test.h"

#include <stdlib.h>

typedef struct {
    skf_tensor a, b, weight, bias;
} operands;

static skf_tensor norm(const operands *o, skf_tensor x)
{
    return skf_batch_norm(x, .weight = o->weight, .bias = o->bias);
}

static skf_tensor fork_of(skf_tensor y)
{
    return skf_mul(skf_sin(y), skf_cos(y));
}

enum { PATTERNS = 12 };

static skf_tensor pattern(int which, const operands *o)
{
    switch (which) {
    case 0:
        return skf_relu(norm(o, o->a));
    case 1:
        return skf_max_pool2d(skf_relu(norm(o, o->a)), .kernel = 3, .stride = 2, .padding = 1);
    case 2:
        return fork_of(skf_relu(skf_add(norm(o, o->a), o->b)));
    case 3:
        return skf_relu(skf_add(norm(o, o->a), norm(o, o->b)));
    case 4:
        return skf_relu6(norm(o, o->a));
    case 5:
        return skf_avg_pool2d(skf_silu(skf_group_norm(o->a, 2, .weight = o->weight)), .kernel = 2);
    case 6:
        return fork_of(skf_leaky_relu(skf_add(o->b, skf_instance_norm(o->a, .weight = o->weight)), 0.2));
    case 7:
        return skf_tanh(norm(o, o->a));
    case 8:
        return skf_global_avg_pool(skf_relu(skf_add(norm(o, o->a), o->b)));
    case 9:
        return fork_of(skf_relu(norm(o, o->a)));
    case 10: {
        const skf_tensor sum =
            skf_add(skf_permute(o->a, SKF_DIMS(0, 2, 3, 1)), skf_permute(o->b, SKF_DIMS(0, 2, 3, 1)));
        return skf_mul(skf_layer_norm(sum, -1, .weight = o->weight, .bias = o->bias), sum);
    }
    default:
        return skf_max_pool2d(norm(o, o->a), .kernels = {2, 3});
    }
}

static operands make_operands(int64_t channels, skf_dtype dtype)
{
#define ACTIVATION                                                                                      \
    skf_to(skf_reorder(skf_randn(SKF_DIMS(3, channels, 23, 21), .dtype = dtype), SKF_DIMS(0, 2, 3, 1)), \
           .requires_grad = true)
#define PARAMETER skf_randn(SKF_DIMS(channels), .dtype = dtype, .requires_grad = true)
    const skf_tensor a = ACTIVATION, b = ACTIVATION, weight = PARAMETER, bias = PARAMETER;
    return (operands){a, b, weight, bias};
}

/* Gives the output and the four gradients, and returns the number of kernels. */
static int64_t run(int which, const operands *o, bool fused, skf_tensor results[5])
{
    skf_set_fusion(fused);
    skf_seed(1);
    const int64_t before = skf_counter(SKF_KERNELS);
    results[0] = pattern(which, o);
    const skf_tensor seed = skf_reorder(skf_randn(skf_shape(results[0])), SKF_DIMS(0, 2, 3, 1));
    const skf_tensor inputs[] = {o->a, o->b, o->weight, o->bias};
    skf_backward_many(results, 1, .grads = &seed, .inputs = inputs, .results = results + 1, .input_count = 4,
                      .allow_unused = true);
    skf_drop(skf_keep(results[0]));
    return skf_counter(SKF_KERNELS) - before;
}

TEST_LOOP(fused_equals_plain_in_fewer_kernels, 4 * PATTERNS)
{
    REQUIRE_FUSION();
    const bool wide = index / PATTERNS % 2;
    const operands o = make_operands(index < 2 * PATTERNS ? 40 : 6, wide ? SKF_F64 : SKF_F32);
    skf_tensor plain[5], fused[5];
    const int64_t plain_kernels = run(index % PATTERNS, &o, false, plain),
                  fused_kernels = run(index % PATTERNS, &o, true, fused);
    ck_assert_int_lt(fused_kernels, plain_kernels);
    for (int i = 0; i < 5; i++)
        if (!skf_is_none(plain[i]))
            ASSERT_CLOSE(fused[i], plain[i], wide ? 1e-11 : 1e-4);
}

TEST(a_deferred_tensor_keeps_the_values_that_its_inputs_had)
{
    const skf_tensor a = skf_ones(SKF_DIMS(4096)), sum = skf_add(a, a), activated = skf_relu(sum);
    skf_fill_(a, -5);
    skf_add_(sum, skf_scalar(1));
    ASSERT_VALUES(skf_mean(activated), 2);
    ASSERT_VALUES(skf_mean(sum), 3);
}

TEST(nan_passes_through_a_fused_relu_and_pool)
{
    const operands o = make_operands(8, SKF_F32);
    const skf_tensor spoiled = skf_mul(o.b, skf_scalar(NAN));
    const skf_tensor y = skf_max_pool2d(skf_relu(skf_add(norm(&o, o.a), spoiled)), .kernel = 2);
    ASSERT_VALUES(skf_all(skf_isnan(y)), 1);
}

TEST_LOOP(a_product_takes_an_epilogue_only_if_it_cannot_run_twice, 2)
{
    REQUIRE_FUSION();
    const skf_tensor x = skf_ones(SKF_DIMS(64, 8)), weight = skf_full(SKF_DIMS(32, 8), -1),
                     bias = skf_ones(SKF_DIMS(32));
    const int64_t before = skf_counter(SKF_KERNELS);
    const skf_tensor product = skf_linear(x, weight, bias), y = skf_relu(product);
    if (index)
        skf_drop(product);
    skf_drop(skf_keep(y));
    if (!index)
        skf_drop(skf_keep(product));
    ck_assert_int_eq(skf_counter(SKF_KERNELS) - before, index ? 1 : 2);
    ASSERT_VALUES(skf_sum(y), 0);
    if (!index)
        ASSERT_VALUES(skf_mean(product), -7);
}

TEST(a_pooled_activation_is_never_stored)
{
    REQUIRE_FUSION();
    const operands o = make_operands(32, SKF_F32);
    const int64_t before = skf_counter(SKF_LIVE_BYTES), whole = skf_numel(o.a) * (int64_t)sizeof(float);
    pattern(1, &o);
    ck_assert_int_lt(skf_counter(SKF_LIVE_BYTES) - before, whole / 2);
}

TEST_LOOP(a_tied_embedding_adds_its_rows_to_a_gradient_without_spoiling_others, 2)
{
    skf_set_fusion(index);
    const skf_tensor table = skf_zeros(SKF_DIMS(3, 2), .requires_grad = true);
    const skf_tensor other = skf_zeros(SKF_DIMS(3, 2), .requires_grad = true), later = skf_neg(other);
    const skf_tensor ids = skf_from(((int64_t[]){2, 1, 2}), SKF_DIMS(3), .dtype = SKF_I64);
    const skf_tensor rows = skf_embedding(ids, table, .padding_index = 1);
    const skf_tensor seed = skf_from(SKF_FLOATS(1, 2, 3, 4, 5, 6), SKF_DIMS(3, 2));
    skf_backward(skf_add(skf_add(table, later), rows), .grad = seed);
    ASSERT_VALUES(skf_grad(table), 1, 2, 3, 4, 5 + 1 + 5, 6 + 2 + 6);
    ASSERT_VALUES(skf_grad(other), -1, -2, -3, -4, -5, -6);
    ASSERT_VALUES(seed, 1, 2, 3, 4, 5, 6);
}
