/* The optimizer's kernel: its values, its counters and the number of its launches. */
#include "tests/cuda/gpu.h"

#include <stdlib.h>

enum { FEW = 30, MANY = 90, TOO_MANY = 400 }; /* for a short list, a long one, and two */

static skf_optimizer *optimizer_of(skf_tensor *weights, size_t count, int rule)
{
    static const skf_dtype dtypes[] = {SKF_F32, SKF_BF16, SKF_F64};
    for (size_t i = 0; i < count; i++)
        weights[i] = skf_randn(SKF_DIMS(i == 6   ? 131001
                                        : i == 7 ? 9001
                                                 : 1 + 3 * (int64_t)(i % FEW)),
                               .dtype = dtypes[i % 3], .requires_grad = true);
    return rule == 0   ? skf_sgd(NULL, 0.1, .momentum = 0.9, .tensors = weights, .tensor_count = count)
           : rule == 1 ? skf_adamw(NULL, 0.1, .amsgrad = true, .tensors = weights, .tensor_count = count)
                       : skf_rmsprop(NULL, 0.01, .centered = true, .tensors = weights, .tensor_count = count);
}

static void give_gradients(const skf_tensor *weights, size_t count)
{
    for (size_t i = 0; i < count; i++)
        skf_backward(weights[i], .grad = skf_randn(skf_shape(weights[i]), .dtype = skf_dtype_of(weights[i])));
}

static skf_tensor optimized(const char *device, size_t count, int rule)
{
    SKF_SCOPED;
    skf_seed(3);
    skf_set_device(device);
    skf_tensor weights[MANY];
    skf_optimizer *optimizer = optimizer_of(weights, count, rule);
    skf_optimizer_set_clip(optimizer, .norm = 50);
    skf_schedule_linear(optimizer, 4);
    for (int step = 0; step < 3; step++) {
        skf_optimizer_zero_grad(optimizer);
        give_gradients(weights, count - (size_t)step); /* so that the tensors' counts of steps differ */
        skf_optimizer_step(optimizer);
    }
    ck_assert_int_eq(skf_optimizer_steps(optimizer), 3);
    skf_optimizer_free(optimizer);
    for (size_t i = 0; i < count; i++)
        weights[i] = skf_to(skf_detach(weights[i]), .device = "cpu", .dtype = SKF_F64);
    return skf_escape(skf_cat(weights, count, 0));
}

TEST_LOOP(optimizers_take_the_steps_of_the_cpu, 5)
{
    REQUIRE_GPU();
    setenv("SKIFF_CUDA_DISABLE", index == 4 ? "lists" : "", 1);
    const size_t count = index < 3 ? FEW : MANY;
    const int rule = index < 3 ? index : 1;
    const skf_tensor expected = optimized("cpu", count, rule), actual = optimized("cuda", count, rule);
    ck_assert_double_lt(distance(actual, expected), 2e-4);
    ck_assert_double_lt(distance(skf_narrow(actual, 0, -1000, 1000), skf_narrow(expected, 0, -1000, 1000)), 1e-3);
}

TEST_LOOP(a_step_is_one_launch_and_its_clipping_another, 3)
{
    REQUIRE_EMULATOR();
    skf_set_device("cuda");
    skf_tensor weights[TOO_MANY];
    const size_t count = index == 0 ? FEW : index == 1 ? MANY : TOO_MANY;
    const long lists = index == 2 ? 2 : 1;
    skf_optimizer *optimizer = optimizer_of(weights, count, 1);
    give_gradients(weights, count);
    skf_optimizer_step(optimizer);
    for (long clips = 0; clips < 2; clips++) {
        void *start = mark_gpu();
        skf_optimizer_step(optimizer);
        ck_assert_int_eq(lround(milliseconds_since(start) * 1000), lists * (1 + clips));
        skf_optimizer_set_clip(optimizer, .norm = 1);
    }
    skf_optimizer_free(optimizer);
}

/* With a steady gradient and no eps, each of Adam's steps is its rate. A clipped norm is its limit. */
TEST_LOOP(gradients_of_extreme_sizes_are_squared_in_range, 4)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    const double size = ((double[]){1e-25, 1e20, 1e-200, 1e200})[index];
    const skf_tensor w = skf_zeros(SKF_DIMS(25), .dtype = index < 2 ? SKF_F32 : SKF_F64, .requires_grad = true);
    skf_optimizer *optimizer = skf_adam(NULL, 1, .eps = SKF_ZERO, .tensors = &w, .tensor_count = 1);
    skf_optimizer_set_clip(optimizer, .norm = INFINITY);
    skf_backward(w, .grad = skf_full_like(w, size));
    for (int step = 0; step < 3; step++)
        skf_optimizer_step(optimizer);
    ASSERT_CLOSE(w, skf_full_like(w, -3), 1e-6);
    ck_assert_double_eq_tol(skf_item(skf_optimizer_grad_norm(optimizer)) / size, 5, 1e-6);
    skf_optimizer_free(optimizer);
}

/* Each step is a quarter of the gap between floats, and together they are 16 gaps. */
TEST(steps_below_the_gap_between_floats_add_up)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    const skf_tensor w = skf_ones(SKF_DIMS(25), .requires_grad = true);
    skf_optimizer *optimizer = skf_sgd(NULL, 0x1p-25, .tensors = &w, .tensor_count = 1);
    skf_backward(w, .grad = skf_full_like(w, -1));
    for (int step = 0; step < 64; step++)
        skf_optimizer_step(optimizer);
    ASSERT_CLOSE(w, skf_full_like(w, 1 + 0x1p-19), 0x1p-23);
    skf_optimizer_free(optimizer);
}
