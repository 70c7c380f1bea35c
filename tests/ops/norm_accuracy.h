/* The norms against their definition in f64, where f32 arithmetic would lose the answer. Each device's tests run these.
 */
#ifndef SKF_TESTS_OPS_NORM_ACCURACY_H
#define SKF_TESTS_OPS_NORM_ACCURACY_H

#include "tests/test.h"

typedef enum { BATCH, INSTANCE, GROUP, LAYER, RMS, NORMS } norm_kind;

typedef struct {
    norm_kind kind;
    skf_dtype dtype;
    double eps;
    bool relu; /* follows the norm */
    int orders;
} norm_case;

static inline skf_tensor in_f64(skf_tensor t)
{
    return skf_to(skf_detach(t), .dtype = SKF_F64, .device = "cpu");
}

static inline skf_tensor spread_about(skf_dims shape, double mean, double spread)
{
    return skf_add(skf_mul(skf_randn(shape, .dtype = SKF_F64), skf_scalar(spread)), skf_scalar(mean));
}

/* Of x [N, C, L], its weight and its bias. */
static inline skf_tensor by_kernel(const norm_case *c, const skf_tensor *t)
{
    const skf_norm_options *options = SKF__OPTIONS(skf_norm_options, .weight = t[1], .bias = t[2], .eps = c->eps);
    return c->kind == BATCH      ? skf_batch_norm_with(t[0], options)
           : c->kind == INSTANCE ? skf_instance_norm_with(t[0], options)
           : c->kind == GROUP    ? skf_group_norm_with(t[0], 1, options)
           : c->kind == LAYER    ? skf_layer_norm_with(t[0], 2, options)
                                 : skf_rms_norm_with(t[0], 2, options);
}

static inline skf_tensor by_definition(const norm_case *c, const skf_tensor *t)
{
    const skf_dims axes = c->kind == BATCH ? SKF_DIMS(0, 2) : c->kind == GROUP ? SKF_DIMS(1, 2) : SKF_DIMS(2);
    const skf_dims along = c->kind < LAYER ? SKF_DIMS(-1, 1) : SKF_DIMS(-1);
    const skf_tensor centred = c->kind == RMS ? t[0] : skf_sub(t[0], skf_mean(t[0], .axes = axes, .keepdim = true));
    const skf_tensor variance = skf_mean(skf_square(centred), .axes = axes, .keepdim = true);
    const skf_tensor normal = skf_div(centred, skf_sqrt(skf_add(variance, skf_scalar(c->eps))));
    return skf_add(skf_mul(normal, skf_reshape(t[1], along)), skf_reshape(t[2], along));
}

static inline void assert_relatively_close(const char *what, skf_tensor actual, skf_tensor expected, double tolerance)
{
    const double error = skf_item(skf_max(skf_abs(skf_sub(in_f64(actual), in_f64(expected)))));
    const double size = skf_item(skf_max(skf_abs(in_f64(expected))));
    ASSERT_OK();
    ck_assert_msg(error <= tolerance * size, "%s is off by %g, in values of up to %g", what, error, size);
}

/* `unit` is the spread of x, by which the second order is scaled so that its true value is within f32's range. */
static inline void check_norm(const norm_case *c, const char *device, skf_tensor x, skf_tensor grad, double unit)
{
    SKF_SCOPED;
    static const char *const names[] = {"y", "dx", "dweight", "dbias", "the recorded dx", "the second order"};
    const skf_dims along = SKF_DIMS(skf_size(x, c->kind < LAYER ? 1 : 2));
    const skf_tensor values[] = {skf_to(x, .dtype = c->dtype), skf_add(skf_rand(along), skf_scalar(0.5)),
                                 skf_randn(along), skf_to(grad, .dtype = c->dtype),
                                 skf_to(spread_about(skf_shape(x), 0, unit), .dtype = c->dtype)};
    skf_tensor results[2][6];
    for (int exact = 0; exact < 2; exact++) {
        skf_tensor t[5], *found = results[exact];
        for (int i = 0; i < 5; i++)
            t[i] = skf_to(exact ? in_f64(values[i]) : skf_clone(values[i]), .device = exact ? "cpu" : device,
                          .requires_grad = i < 3);
        found[0] = exact ? by_definition(c, t) : by_kernel(c, t);
        found[0] = c->relu ? skf_relu(found[0]) : found[0];
        skf_backward(found[0], .grad = t[3], .retain_graph = true);
        for (int i = 0; i < 3; i++)
            found[1 + i] = skf_grad(t[i]);
        if (c->orders > 1) {
            found[4] = skf_gradient(found[0], t[0], .grad = t[3], .create_graph = true);
            found[5] = skf_gradient(found[4], t[0], .grad = t[4]);
        }
    }
    for (int i = 0; i < (c->orders > 1 ? 6 : 4); i++) {
        const bool rounded = c->dtype != SKF_F32 && i != 2 && i != 3;
        assert_relatively_close(names[i], results[0][i], results[1][i],
                                !rounded              ? 1e-5
                                : c->dtype == SKF_F16 ? 1e-3
                                                      : 8e-3);
    }
}

/* Channels and rows that CUDA takes singly, and eight at a time with a fused activation. */
static inline void check_extreme_magnitudes(norm_kind kind, const char *device)
{
    static const struct {
        skf_dtype dtype;
        int orders;
        double mean, spread, grad, eps;
    } rows[] = {
        {SKF_F32, 2, 0, 1e20, 1, 1e-5},    {SKF_F32, 1, 1e20, 1e20, 1e20, 1e-5}, {SKF_F32, 2, 0, 1e30, 1, 1e-5},
        {SKF_F32, 2, 0, 1e-30, 1, 1e-70},  {SKF_F32, 2, 0, 1e-30, 1e-30, 1e-70}, {SKF_F32, 1, 0, 1e-30, 1, 1e-5},
        {SKF_F32, 2, 1e7, 1, 1, 1e-5},     {SKF_F32, 2, 1e30, 1e24, 1, 1e-5},    {SKF_F32, 1, -2e38, 2e37, 1e10, 1e-5},
        {SKF_BF16, 2, 0, 1e20, 1, 1e-5},   {SKF_BF16, 2, 0, 1e-30, 1, 1e-70},    {SKF_BF16, 2, 200, 1, 1, 1e-5},
        {SKF_F16, 2, 1e4, 5e3, 1e3, 1e-5}, {SKF_F16, 2, 2000, 1, 1, 1e-5},
    };
    for (size_t i = 0; i < 2 * sizeof rows / sizeof *rows; i++) {
        SKF_SCOPED;
        const skf_dims shape = i % 2 ? SKF_DIMS(2, 8, 72) : SKF_DIMS(2, 3, 37);
        const size_t r = i / 2;
        const norm_case c = {kind, rows[r].dtype, rows[r].eps, i % 2, rows[r].orders};
        check_norm(&c, device, spread_about(shape, rows[r].mean, rows[r].spread), spread_about(shape, 0, rows[r].grad),
                   kind == RMS ? fmax(rows[r].spread, rows[r].mean) : rows[r].spread);
    }
    /* The distance from the mean is itself beyond f32. */
    const skf_tensor far = skf_from(SKF_FLOATS(3e38F, -3e38F, -3e38F, -2e38F), SKF_DIMS(1, 1, 4));
    check_norm(&(norm_case){kind, SKF_F32, 1e-5, false, 1}, device, far, spread_about(SKF_DIMS(1, 1, 4), 0, 1e10), 1);
}

/* Statistics over `length` values that start with an outlier; for layer and RMS norm, also that many in short rows. */
static inline void check_long_sums(norm_kind kind, const char *device, int64_t length)
{
    for (int rows = 0; rows < (kind < LAYER ? 1 : 2); rows++) {
        SKF_SCOPED;
        const skf_dims shape = rows ? SKF_DIMS(length / 64, 1, 64) : SKF_DIMS(1, 1, length);
        const skf_tensor x = spread_about(shape, 100.1, 0.01);
        skf_fill_(skf_select(skf_select(x, 2, 0), 0, 0), 300);
        check_norm(&(norm_case){kind, SKF_F32, 1e-5, false, 1}, device, x, spread_about(shape, 0.1, 0.1), 1);
    }
}

/* One value of an f16 batch is infinite or NaN, between good batches whose mean is 450 and variance 100. */
static inline void check_an_overflow_leaves_no_mark(norm_kind kind, const char *device)
{
    const int64_t channels = 24;
    const skf_tensor pair = skf_from(SKF_FLOATS(440, 460), SKF_DIMS(1, 1, 2));
    const skf_tensor good = skf_to(skf_tile(pair, SKF_DIMS(2, channels, 40)), .dtype = SKF_F16, .device = device);
    const skf_tensor mean = skf_zeros(SKF_DIMS(channels), .device = device),
                     variance = skf_ones(SKF_DIMS(channels), .device = device);
    for (int step = 0; step < 4; step++) {
        const skf_tensor x = skf_clone(good);
        if (step % 2 == 0)
            skf_fill_(skf_select(skf_select(skf_select(x, 0, 1), 0, 17), 0, step), step ? NAN : INFINITY);
        const skf_tensor y = (kind == BATCH ? skf_batch_norm_with : skf_instance_norm_with)(
            x, SKF__OPTIONS(skf_norm_options, .running_mean = mean, .running_var = variance, .momentum = 0.5,
                            .biased_running_var = true));
        ck_assert(isfinite(skf_item(skf_sum(y))) == (step % 2 == 1));
    }
    ASSERT_CLOSE(in_f64(mean), skf_full(SKF_DIMS(channels), 450 * 0.75), 0);
    ASSERT_CLOSE(in_f64(variance), skf_full(SKF_DIMS(channels), 0.25 + 100 * 0.75), 0);
}

/* The batch's mean is 1001 and its variance 4, and the running ones start just beside those. */
static inline void check_steady_updates(norm_kind kind, const char *device, skf_dtype dtype, double momentum, int steps)
{
    const double resolution = dtype == SKF_BF16 ? 0x1p-8 : dtype == SKF_F16 ? 0x1p-11 : 0x1p-24;
    const double start[] = {dtype == SKF_F32 ? 1000.875 : 896, 3}, target[] = {1001, 4};
    const skf_tensor x = skf_to(skf_from(SKF_FLOATS(999, 1003, 999, 1003), SKF_DIMS(1, 2, 2)), .device = device);
    const skf_tensor both = skf_to(skf_from(SKF_FLOATS((float)start[0], 3, (float)start[0], 3), SKF_DIMS(2, 2)),
                                   .dtype = dtype, .device = device);
    const skf_tensor running[] = {skf_select(both, 1, 0), skf_select(both, 1, 1)};
    for (int round = 0; round < 2; round++) { /* the second follows a write of the caller's */
        for (int step = 0; step < steps; step++)
            skf_drop((kind == BATCH ? skf_batch_norm_with : skf_instance_norm_with)(
                x, SKF__OPTIONS(skf_norm_options, .running_mean = running[0], .running_var = running[1],
                                .momentum = momentum, .biased_running_var = true)));
        for (int i = 0; i < 2; i++) {
            const double expected = target[i] + (start[i] - target[i]) * pow(1 - momentum, steps);
            ASSERT_NEAR(running[i], resolution, expected, expected);
            skf_fill_(running[i], start[i]);
        }
    }
}

#endif
