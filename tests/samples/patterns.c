/* Samples of the chains of ops that fusion runs as one kernel. No rounding moves their inputs across a kink. */
#include "tests/samples/sample.h"

#define PATTERN(...) SAMPLE_WITH(SAMPLE_PATTERN, __VA_ARGS__)
/* clang-format off */
/* Outweighs a norm's output, so that it decides the sign of their sum. */
#define RESIDUAL {SHAPED(IMAGE), .low = 3.5, .high = 5, .far = true}
#define COARSE(...) {SHAPED(__VA_ARGS__), .low = -2, .high = 2, .coarse = true}
/* clang-format on */
#define NORMED REAL(IMAGE), SCALE(20), SHIFT(20)

static skf_tensor batch(const skf_tensor *x)
{
    return skf_batch_norm(x[0], .weight = x[1], .bias = x[2]);
}

static skf_tensor group(const skf_tensor *x)
{
    return skf_group_norm(x[0], 5, .weight = x[1], .bias = x[2]);
}

static skf_tensor frozen(const skf_tensor *x)
{
    return skf_batch_norm(x[0], .weight = x[1], .bias = x[2], .running_mean = x[3], .running_var = x[4], .eval = true);
}

/* Two branches read t, so that the engine sums their gradients on the way to whatever made it. */
static skf_tensor fork_after(skf_tensor t)
{
    return skf_add(skf_sin(t), t);
}

static skf_tensor residual_layer_norm(const skf_tensor *x)
{
    const skf_tensor stream = skf_add(x[0], x[1]);
    return skf_add(skf_layer_norm(stream, -1, .weight = x[2], .bias = x[3]), stream);
}

/* A product takes its activation as an epilogue only once its own handle is gone. */
static skf_tensor activated(skf_tensor (*activation)(skf_tensor x), skf_tensor product)
{
    const skf_tensor y = activation(product);
    skf_drop(product);
    return y;
}

PATTERN(batch_norm, skf_relu(batch(x)), NORMED);
PATTERN(batch_norm, skf_relu6(batch(x)), NORMED);
PATTERN(batch_norm, skf_leaky_relu(batch(x), 0.1), NORMED);
PATTERN(batch_norm, skf_silu(batch(x)), NORMED);
PATTERN(batch_norm, skf_hardswish(batch(x)), NORMED);
PATTERN(batch_norm, skf_tanh(batch(x)), NORMED);
PATTERN(batch_norm, skf_relu(frozen(x)), NORMED, STATISTIC(20), STATISTIC(20));
PATTERN(batch_norm, skf_add(batch(x), x[3]), NORMED, REAL(IMAGE));
PATTERN(batch_norm, skf_relu(skf_add(batch(x), x[3])), NORMED, RESIDUAL);
PATTERN(batch_norm, fork_after(skf_relu(skf_add(x[3], batch(x)))), NORMED, RESIDUAL);
PATTERN(batch_norm, skf_gelu(skf_add(batch(x), x[3])), NORMED, REAL(IMAGE));
PATTERN(batch_norm, skf_silu(skf_add(batch(x), batch(x + 3))), NORMED, NORMED);
PATTERN(batch_norm, skf_relu(skf_add(batch(x), batch(x + 3))), NORMED, REAL(IMAGE), SCALE(20),
        {SHAPED(20), .low = 5, .high = 8, .wide = true, .far = true});
PATTERN(batch_norm, skf_max_pool2d(skf_relu(batch(x)), .kernel = 3, .stride = 2, .padding = 1), COARSE(IMAGE),
        SCALE(20), SHIFT(20));
PATTERN(batch_norm, skf_max_pool2d(skf_relu(batch(x)), .kernel = 2), COARSE(2, 20, 12, 10), SCALE(20), SHIFT(20));
PATTERN(batch_norm, skf_global_avg_pool(skf_relu(batch(x))), NORMED);
PATTERN(group_norm, skf_silu(group(x)), NORMED);
PATTERN(group_norm, skf_relu(skf_add(group(x), x[3])), NORMED, RESIDUAL);
PATTERN(instance_norm, skf_leaky_relu(skf_instance_norm(x[0], .weight = x[1], .bias = x[2]), 0.2), NORMED);
PATTERN(add, fork_after(skf_relu(skf_add(x[0], x[1]))), REAL(IMAGE), RESIDUAL);
PATTERN(layer_norm, residual_layer_norm(x), REAL(3, 10, 37), REAL(3, 10, 37), SCALE(37), SHIFT(37));
PATTERN(conv2d, activated(skf_relu, skf_conv2d(x[0], x[1], .bias = x[2], .padding = 1)), COARSE(IMAGE),
        COARSE(18, 20, 3, 3), RANGE(-1, 1, 18));
PATTERN(conv2d, activated(skf_silu, skf_conv2d(x[0], x[1], .bias = x[2], .groups = 20, .padding = 1)),
        RANGE(-1, 1, IMAGE), RANGE(-1, 1, 20, 1, 3, 3), RANGE(-1, 1, 20));
PATTERN(linear, activated(skf_relu, skf_linear(x[0], x[1], x[2])), COARSE(33, 18), COARSE(37, 18), RANGE(-1, 1, 37));
PATTERN(linear, activated(skf_gelu_tanh, skf_linear(x[0], x[1], x[2])), RANGE(-1, 1, 33, 19), RANGE(-1, 1, 37, 19),
        RANGE(-1, 1, 37));
