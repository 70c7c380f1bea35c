/* A convolution whose unfolded input has more than 2^31 cells. */
#include "tests/test.h"

enum { CHANNELS = 64, SIDE = 1167, KERNEL = 5, DILATION = 2, OUT = SIDE - DILATION * (KERNEL - 1) };

/* 0, 1, 2, ... along one axis of an image. */
static skf_tensor ramp(int64_t length, int axis, skf_dtype dtype)
{
    skf_dims shape = SKF_DIMS(1, 1, 1, 1);
    shape.dim[axis] = length;
    return skf_reshape(skf_arange(0, (double)length, 1, .dtype = dtype), shape);
}

/* For each input position along an axis, how many windows reach it. */
static skf_tensor coverage(int axis, skf_dtype dtype)
{
    const skf_tensor positions = ramp(SIDE, axis, dtype);
    skf_tensor total = skf_scalar(0);
    for (int tap = 0; tap < KERNEL * DILATION; tap += DILATION)
        total = skf_add(
            total, skf_to(skf_logical_and(skf_ge(positions, skf_scalar(tap)), skf_lt(positions, skf_scalar(tap + OUT))),
                          .dtype = dtype));
    return total;
}

static void assert_equal(skf_tensor t, skf_tensor expected)
{
    SKF_SCOPED;
    ASSERT_VALUES(skf_all(skf_eq(t, expected)), 1);
}

/* x = channel + row + 2 column and the weights are ones, so that every sum is an integer that f32 holds. */
TEST_LOOP(all_three_passes_are_right_in_a_bounded_workspace, 4)
{
    const skf_dtype dtype = index & 1 ? SKF_F64 : SKF_F32;
    skf_set_layout_autotune(index & 2);
    const skf_tensor columns = skf_mul(ramp(SIDE, 3, dtype), skf_scalar(2));
    const skf_tensor plane = skf_add(ramp(SIDE, 2, dtype), columns), x = skf_add(plane, ramp(CHANNELS, 1, dtype));
    const skf_tensor w = skf_ones(SKF_DIMS(1, CHANNELS, KERNEL, KERNEL), .dtype = dtype, .requires_grad = true);
    skf_set_requires_grad(x, true);
    const int64_t image_bytes = skf_numel(x) * (index & 1 ? 8 : 4), before = skf_counter(SKF_LIVE_BYTES);
    skf_reset_peak_bytes();

    const skf_tensor y = skf_conv2d(x, w, .dilation = DILATION);
    ASSERT_SHAPE(y, 1, 1, OUT, OUT);
    const skf_tensor middles = skf_narrow(skf_narrow(plane, 2, 4, OUT), 3, 4, OUT);
    assert_equal(y,
                 skf_mul(skf_add(middles, skf_scalar((CHANNELS - 1) / 2.0)), skf_scalar(CHANNELS * KERNEL * KERNEL)));

    /* Only the last window passes a gradient, so the weight's is what that window sees. */
    const skf_tensor last = skf_eq(middles, skf_max(middles));
    const skf_tensor dw = skf_gradient(y, w, .grad = skf_to(last, .dtype = dtype), .retain_graph = true);
    assert_equal(dw, skf_slice(skf_slice(x, 2, OUT - 1, SIDE, DILATION), 3, OUT - 1, SIDE, DILATION));
    /* Autotune may hold one reordered copy of x. */
    ck_assert_int_lt(skf_counter(SKF_PEAK_BYTES) - before, (index & 2 ? image_bytes : 0) + (128 << 20));

    skf_reset_peak_bytes();
    const skf_tensor dx = skf_gradient(skf_sum(y), x);
    ck_assert_int_lt(skf_counter(SKF_PEAK_BYTES) - before, (index & 2 ? 3 : 1) * image_bytes + (128 << 20));
    assert_equal(dx, skf_mul(coverage(2, dtype), coverage(3, dtype)));
}
