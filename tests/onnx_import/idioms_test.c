/* Runs of nodes that become one op, held against the same graph with an inner value as an output, which keeps them. */
#include "tests/onnx_import/model.h"
#include "tests/test.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static skf_module *import_with(const char *text, const char *name, const float *number)
{
    model m;
    model_init(&m, text);
    model_weight(&m, name, number, NULL, 0);
    model_weight(&m, "zero", SKF_FLOATS(0), NULL, 0);
    return skf_onnx_import(model_write(&m, temp_path("model.onnx")));
}

static bool tape_has(skf_tensor output, const char *op)
{
    char text[8192] = "";
    skf_graph_write(temp_path("tape.dot"), output);
    FILE *file = fopen(temp_path("tape.dot"), "r");
    ck_assert_uint_gt(fread(text, 1, sizeof text - 1, file), 0);
    fclose(file);
    return strstr(text, op) != NULL;
}

enum { ADDED, DROWNED, BLIND, BOOLEAN, WIDER };

static const struct {
    const char *nodes; /* from the scores s to the weights w */
    float c;
    int mask;
    bool is_recognized;
} spellings[] = {
    {"Softmax s > w", 1, ADDED, true},
    {"Div s c > t; Add t m > u; Softmax axis=3 u > w", 3, ADDED, true},
    {"Mul c s > t; Add m t > u; Add u m > x; Softmax x > p; Cast to=1 p > r; Dropout r > w", -0.5F, ADDED, true},
    {"Add s m > t; Softmax t > w", 1, DROWNED, true},
    {"Add s m > t; Softmax t > p; IsNaN p > n; Where n zero p > w", 1, BLIND, true},
    {"Where m s c > t; Softmax t > w", -3e38F, BOOLEAN, true},
    {"Where m c s > t; Softmax t > w", -1e9F, BOOLEAN, true},
    {"Where m c s > t; Softmax t > w", -2, BOOLEAN, false},
    {"Softmax axis=2 s > w", 1, ADDED, false},
    {"Add s m > t; Mul t c > u; Softmax u > w", 2, ADDED, false},
    {"Mul s m > t; Softmax t > w", 1, ADDED, false},
    {"Add s m > t; Softmax t > w", 1, WIDER, false},
    {"Softmax s > p; IsNaN p > n; Where n c p > w", 1, ADDED, false},
};

/* In a special mask, one query sees no key and another all. */
static skf_tensor make_mask(int kind)
{
    const skf_tensor hidden = skf_triu(skf_ones(SKF_DIMS(6, 5), .dtype = SKF_BOOL), 0);
    if (kind == DROWNED || kind == BLIND)
        return skf_masked_fill(skf_zeros(SKF_DIMS(6, 5)), hidden, kind == BLIND ? -INFINITY : -3e38);
    return kind == BOOLEAN ? hidden : skf_randn(kind == WIDER ? SKF_DIMS(2, 1, 1, 1, 5) : SKF_DIMS(2, 1, 6, 5));
}

TEST_LOOP(spelled_attention_is_recognized_only_where_it_is_attention, sizeof spellings / sizeof *spellings)
{
    const skf_tensor x[] = {skf_randn(SKF_DIMS(2, 3, 6, 4), .requires_grad = true),
                            skf_randn(SKF_DIMS(2, 3, 4, 5), .requires_grad = true),
                            skf_randn(SKF_DIMS(2, 1, 5, 7), .requires_grad = true), make_mask(spellings[index].mask)};
    skf_tensor y[2][3];
    for (size_t kept = 0; kept < 2; kept++) {
        char text[256];
        snprintf(text, sizeof text, "q k v m; MatMul q k > s; %s; MatMul w v > y; y %s", spellings[index].nodes,
                 kept ? "s w" : "");
        skf_module *net = import_with(text, "c", &spellings[index].c);
        skf_onnx_run(net, x, 4, y[kept], 1 + 2 * kept);
        skf_module_free(net);
        ck_assert(tape_has(y[kept][0], "attention") == (!kept && spellings[index].is_recognized));
    }
    ASSERT_CLOSE(y[0][0], y[1][0], 1e-5);
    /* Node by node, such rows have a gradient of NaN, or one for scores that change nothing. */
    const int first = spellings[index].mask == DROWNED || spellings[index].mask == BLIND ? 2 : 0;
    for (int i = first; i < 3; i++)
        ASSERT_CLOSE(skf_gradient(skf_sum(skf_square(y[0][0])), x[i], .retain_graph = true),
                     skf_gradient(skf_sum(skf_square(y[1][0])), x[i], .retain_graph = true), 1e-4);
}

TEST(a_product_and_a_stored_bias_are_a_linear_layer)
{
    model m;
    model_init(&m, "x; MatMul x w > p; Add b p > y; y");
    model_weight(&m, "w", SKF_FLOATS(1, 2, 3, 4), (int64_t[]){2, 2}, 2);
    model_weight(&m, "b", SKF_FLOATS(100, 200), (int64_t[]){2}, 1);
    skf_module *net = skf_onnx_import(model_write(&m, temp_path("model.onnx")));
    const skf_tensor y = skf_forward(net, skf_from(SKF_FLOATS(1, 10), SKF_DIMS(1, 1, 2)));
    ASSERT_VALUES(y, 131, 242);
    ck_assert(tape_has(y, "linear"));
    ASSERT_VALUES(skf_forward(net, skf_from(SKF_FLOATS(1, 10), SKF_DIMS(2))), 131, 242);
    skf_module_free(net);
}

/* Over the last axis; over another; with the mean of something else. */
TEST_LOOP(a_layer_norm_is_recognized_only_where_it_is_one, 3)
{
    model m;
    char text[256];
    snprintf(
        text, sizeof text,
        "x w b axes z; Constant value_int=2 > two; Constant value_int=1 > eps; ReduceMean %s axes > m; Sub x m > d; "
        "Pow d two > s; ReduceMean s axes > v; Add v eps > p; Sqrt p > r; Div d r > n; Mul n w > t; Add t b > y; y",
        index == 2 ? "z" : "x");
    model_init(&m, text);
    m.opset.version = 18;
    skf_module *net = skf_onnx_import(model_write(&m, temp_path("model.onnx")));
    const int axis = index != 1;
    const skf_tensor x[] = {skf_randn(SKF_DIMS(3, 3), .requires_grad = true), skf_randn(SKF_DIMS(3)),
                            skf_randn(SKF_DIMS(3)), skf_full(SKF_DIMS(1), axis, .dtype = SKF_I64),
                            skf_randn(SKF_DIMS(3, 3))};
    skf_tensor y;
    skf_onnx_run(net, x, 5, &y, 1);
    const skf_tensor centred = skf_sub(x[0], skf_mean(x[index == 2 ? 4 : 0], .axes = SKF_DIMS(axis), .keepdim = true));
    const skf_tensor variance = skf_mean(skf_square(centred), .axes = SKF_DIMS(axis), .keepdim = true);
    ASSERT_CLOSE(y, skf_add(skf_mul(skf_mul(centred, skf_rsqrt(skf_add(variance, skf_scalar(1)))), x[1]), x[2]), 1e-5);
    ck_assert(tape_has(y, "layer_norm") == (index == 0));
    skf_module_free(net);
}

TEST_LOOP(stochastic_depth_follows_the_modules_mode, 2)
{
    skf_module *net = import_with(index ? "x; Shape x > s; Expand p s > e; Bernoulli e > b; Div b p > y; y"
                                        : "x; RandomUniformLike x > u; Less u p > l; Cast to=1 l > b; Div b p > y; y",
                                  "p", SKF_FLOATS(0.8F));
    const skf_tensor x = skf_zeros(SKF_DIMS(4000)), noise = skf_forward(net, x);
    ASSERT_NEAR(skf_mean(skf_to(skf_eq(noise, skf_scalar(0)), .dtype = SKF_F32)), 0.03, 0.2);
    ASSERT_NEAR(skf_max(noise), 1e-6, 1.25);
    skf_module_train(net, false);
    ASSERT_CLOSE(skf_forward(net, x), skf_full_like(x, 1), 0);
    skf_module_free(net);
}
