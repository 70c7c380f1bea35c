/* A program that is both C11 and C++20, and must print the same in both. */
#include "show.h"

#include <math.h>

/* A macro of one argument, which a bare comma in an expansion would break. */
#define SHOW(t) SHOW_EXPANDED(t)
#define SHOW_EXPANDED(t) show_tensor(t)
static void show_tensor(skf_tensor t)
{
    static int number;
    double values[64] = {0};
    const skf_dims shape = skf_shape(t);
    const size_t bytes = skf_error() == SKF_OK ? (size_t)skf_numel(t) * sizeof *values : 0;
    printf("\n%d: dtype %d", ++number, (int)skf_dtype_of(t));
    show("shape", shape.dim, (size_t)shape.rank * sizeof *shape.dim);
    if (bytes <= sizeof values && skf_read(t, values, bytes) == SKF_OK)
        show("values", values, bytes);
}

static void show_lists(int rows, size_t columns)
{
    SKF_SCOPED;
    const skf_dims kept = SKF_DIMS(rows, columns);
    const skf_tensor x = skf_from(SKF_FLOATS(1, 0.1, rows, columns, -2.5F, 1e-3), SKF_DIMS(rows, columns));
    SHOW(skf_add(x, skf_ones(kept)));
    SHOW(skf_full(SKF_DIMS(), 2));
    SHOW(skf_zeros(SKF_DIMS(1, 1, 1, 1, 1, 1, 1, 2.0), .requires_grad = true, .dtype = SKF_F64));
    SHOW(skf_cat(SKF_TENSORS(skf_randn(kept), skf_rand(kept)), 2, 0));
    SHOW(skf_index(x, SKF_TENSORS(SKF_NONE, skf_scalar(-1)), 2));
    SHOW(skf_sum(x, .keepdim = true, .axes = SKF_DIMS(rows - 1)));
    SHOW(skf_scalar(sizeof SKF_FLOATS(1, 2, 3) + SKF_FLOATS(4, 5)[1]));
}

static void show_types(void)
{
    SKF_SCOPED;
    const skf_tensor one = skf_ones(SKF_DIMS(1), .dtype = SKF_I64);
    const int64_t large = (INT64_C(1) << 53) + 1;
    SHOW(skf_sub(skf_mul(one, skf_scalar(large)), skf_scalar(large - 1)));
    SHOW(skf_mul(one, skf_scalar(-2)));
    SHOW(skf_mul(one, skf_scalar(2.0)));
    SHOW(skf_mul(one, skf_scalar(2.5F)));
    SHOW(skf_mul(one, skf_scalar(size(3))));
    SHOW(skf_mul(one, skf_scalar(UINT64_MAX)));
    SHOW(skf_mul(one, skf_scalar(large > 0)));
    SHOW(skf_mul(one, skf_scalar(SKF_F16)));

    double table[2][1][2] = {{{0.1, 2}}, {{3, 4}}};
    const int integers[] = {-1, 2};
    const unsigned naturals[] = {2, 4000000000U};
    const size_t sizes[] = {5, 6};
    const uint8_t bytes[] = {7, 8};
    const skf_dtype constants[] = {SKF_F64, SKF_BOOL};
    SHOW(skf_from(table, SKF_DIMS(4)));
    SHOW(skf_from(&table[1], SKF_DIMS(2), .dtype = SKF_I32));
    SHOW(skf_from((const void *)table, SKF_DIMS(4), .dtype = SKF_F64));
    SHOW(skf_from(integers, SKF_DIMS(2)));
    SHOW(skf_from(naturals, SKF_DIMS(1), .dtype = SKF_I64));
    SHOW(skf_from(sizes, SKF_DIMS(2)));
    SHOW(skf_from(bytes, SKF_DIMS(2), .dtype = SKF_U8));
    SHOW(skf_from(constants, SKF_DIMS(2)));
    SHOW(skf_clone(skf_wrap(table, SKF_DIMS(2), .strides = SKF_DIMS(2))));
    int32_t read[1][2];
    skf_read(skf_from(sizes, SKF_DIMS(2)), read, sizeof read);
    show("read", read, sizeof read);

    /* Read as signed, the second number would pass for a negative one. */
    if (skf_error() == SKF_OK) {
        skf_from(naturals, SKF_DIMS(2), .dtype = SKF_I64);
        printf("\n%s", skf_error_message());
        skf_error_clear();
    }
}

static skf_tensor normalized(skf_tensor x, int depth)
{
    return depth ? skf_layer_norm(x, 0, .eps = depth, .bias = normalized(x, depth - 1), .weight = x) : x;
}

static void show_options(int kernel, size_t pad)
{
    SKF_SCOPED;
    const skf_tensor x = skf_randn(SKF_DIMS(1, 1, 4, 4));
    SHOW(skf_max_pool2d(x, .paddings = {{0, pad}, {pad}}, .kernels = {kernel, (kernel > 1) ? kernel + 1 : 1}));
    SHOW(skf_avg_pool2d(x, .paddings[1] = {pad, 0}, .kernel = kernel, .strides = {7 / 2, -1 + 2 * kernel}));
    SHOW(skf_upsample(x, .mode = SKF_UPSAMPLE_LINEAR, .scales = {1.5, .5}));
    SHOW(skf_vector_norm(x, .p = 0));
    SHOW(skf_vector_norm(x, .axes.dim[0] = 3, .axes.rank = 1));
    skf_tensor indices;
    skf_topk(x, 1, -1, .indices = &indices, .smallest = true);
    SHOW(indices);

    int evaluations = 0;
    const skf_tensor row = skf_from(SKF_FLOATS(3, 4), SKF_DIMS(2));
    SHOW(skf_layer_norm(row, 0, .eps = evaluations++, .bias = skf_rms_norm(row, 0, .eps = 27),
                        .weight = skf_layer_norm(row, 0, .weight = skf_rms_norm(row, 0, .weight = row), .eps = 2)));
    SHOW(skf_scalar(evaluations));
    SHOW(skf_scalar(skf_item(skf_vector_norm(row, .p = 1)) + skf_item(skf_vector_norm(row, .p = 2))));
    SHOW(normalized(row, 3));
}

static void show_steps(skf_module *net, skf_optimizer *optimizer)
{
    for (int step = 0; step < 3; step++) {
        SKF_SCOPED;
        skf_optimizer_zero_grad(optimizer);
        skf_backward(skf_mean(skf_square(skf_forward(net, skf_randn(SKF_DIMS(5, 3))))));
        skf_optimizer_step(optimizer);
    }
    SHOW(skf_module_tensor(net, "0.weight"));
    SHOW(skf_module_tensor(net, "2.weight"));
    skf_optimizer_free(optimizer);
}

static void show_training(size_t width)
{
    skf_module *net = skf_nn_sequential(skf_nn_linear(3, width), skf_nn_tanh(), skf_nn_linear(width, 2));
    show_steps(net, skf_adam(net, 0.1, .eps = 0, .betas = {0.9, 0}));
    show_steps(net, skf_adam(net, 0.1, .betas = {0.9}));
    show_steps(net, skf_adam(net, 0.1, .betas = {fmin(0, 1)}));
    show_steps(net, skf_adam(net, 0.1, .betas[1] = 0));
    skf_optimizer *optimizer = skf_sgd(net, 0.1, .nesterov = true, .momentum = 0.9);
    skf_optimizer_add_group(optimizer, .lr = 0, .names = "0.weight,0.bias");
    show_steps(net, optimizer);
    skf_module_free(net);
}

int main(void)
{
    skf_seed(1);
    show_lists(2, 3);
    show_types();
    show_options(2, 1);
    show_training(4);
    return skf_error() != SKF_OK;
}
