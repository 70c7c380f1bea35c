/* Convolutions through the public calls: geometry, known values, gradients and errors. */
#include "tests/test.h"

#define ROW(...)                                                                                      \
    skf_from(SKF_FLOATS(__VA_ARGS__), SKF_DIMS(1, 1, sizeof((float[]){__VA_ARGS__}) / sizeof(float)), \
             .requires_grad = true)

static skf_tensor random_leaf(skf_dims shape)
{
    return skf_randn(shape, .dtype = SKF_F64, .requires_grad = true);
}

/* Runs the rest of a test in each memory order, with fusion on and off. */
static void set_modes(int index)
{
    skf_set_layout_autotune(index & 1);
    skf_set_fusion(index & 2);
}

TEST(output_padding_may_pass_the_stride_if_it_is_below_the_dilation)
{
    const skf_tensor x = ROW(1, 2), w = ROW(1, 10), y = skf_conv_transpose1d(x, w, .dilation = 3, .output_padding = 2);
    ASSERT_VALUES(y, 1, 2, 0, 10, 20, 0, 0);
    skf_backward(skf_sum(y));
    ASSERT_VALUES(skf_grad(x), 11, 11);
    ASSERT_VALUES(skf_grad(w), 3, 3);
}

TEST_LOOP(same_padding_counts_the_dilation_and_pads_more_at_the_end, 4)
{
    set_modes(index);
    const skf_tensor x = skf_ones(SKF_DIMS(1, 2, 28, 31)), w = skf_ones(SKF_DIMS(2, 2, 3, 5));
    ASSERT_SHAPE(skf_conv2d(x, w, .dilations = {2, 3}, .pad_mode = SKF_PAD_SAME), 1, 2, 28, 31);
    ASSERT_SHAPE(skf_conv2d(x, w, .stride = 3, .pad_mode = SKF_PAD_SAME), 1, 2, 10, 11);
    ASSERT_SHAPE(skf_conv2d(x, w, .stride = 3, .pad_mode = SKF_PAD_VALID), 1, 2, 9, 9);
    ASSERT_SHAPE(skf_conv_transpose2d(x, w, .stride = 4, .pad_mode = SKF_PAD_SAME), 1, 2, 112, 124);
    ASSERT_VALUES(skf_conv1d(ROW(1, 2, 3, 4, 5), ROW(1, 1, 1), .dilation = 2, .pad_mode = SKF_PAD_SAME), 4, 6, 9, 6, 8);
    ASSERT_VALUES(skf_conv1d(ROW(1, 2, 3), ROW(1, 1), .pad_mode = SKF_PAD_SAME), 3, 5, 3);
}

TEST(paddings_are_before_and_after_for_each_axis)
{
    const skf_tensor x = skf_ones(SKF_DIMS(1, 1, 5, 5)), w = skf_ones(SKF_DIMS(1, 1, 3, 3));
    const skf_tensor y = skf_conv2d(x, w, .paddings = {{1, 1}, {0, 0}});
    ASSERT_SHAPE(y, 1, 1, 5, 3);
    ASSERT_VALUES(y, 6, 6, 6, 9, 9, 9, 9, 9, 9, 9, 9, 9, 6, 6, 6);
    ASSERT_VALUES(skf_conv1d(ROW(1, 2), ROW(1), .paddings = {{2, 1}}), 0, 0, 1, 2, 0);
}

TEST(an_empty_batch_gives_empty_outputs_and_zero_gradients)
{
    const skf_tensor x = random_leaf(SKF_DIMS(0, 2, 9)), w = random_leaf(SKF_DIMS(2, 2, 1));
    const skf_tensor bias = random_leaf(SKF_DIMS(2));
    const skf_tensor y = skf_conv_transpose1d(skf_conv1d(x, w, .bias = bias), w);
    ASSERT_SHAPE(y, 0, 2, 9);
    skf_backward(skf_sum(y));
    ASSERT_SHAPE(skf_grad(x), 0, 2, 9);
    ASSERT_VALUES(skf_grad(w), 0, 0, 0, 0);
    ASSERT_VALUES(skf_grad(bias), 0, 0);
}

TEST(no_input_channels_leave_the_bias)
{
    const skf_tensor bias = skf_from(SKF_FLOATS(1, 2), SKF_DIMS(2));
    ASSERT_VALUES(skf_conv1d(skf_ones(SKF_DIMS(1, 0, 3)), skf_ones(SKF_DIMS(2, 0, 2)), .bias = bias), 1, 1, 2, 2);
}

TEST(nhwc_only_renames_the_axes)
{
    const skf_tensor x = random_leaf(SKF_DIMS(2, 4, 5, 6)), w = random_leaf(SKF_DIMS(4, 2, 3, 2));
    const skf_dims last = SKF_DIMS(0, 2, 3, 1);
    const skf_tensor moved = skf_contiguous(skf_permute(x, last));
    ASSERT_CLOSE(skf_conv2d(moved, w, .groups = 2, .data_format = SKF_NHWC),
                 skf_permute(skf_conv2d(x, w, .groups = 2), last), 1e-12);
    ASSERT_CLOSE(skf_conv_transpose2d(moved, w, .data_format = SKF_NHWC), skf_permute(skf_conv_transpose2d(x, w), last),
                 1e-12);
}

static skf_tensor dot(skf_tensor a, skf_tensor b)
{
    return skf_sum(skf_mul(a, b));
}

/* <conv(x, w), y> is linear in each of the three, so each derivative, times its own factor, gives the value back. */
TEST_LOOP(derivatives_of_both_orders_are_adjoints, 8)
{
    set_modes(index);
    const skf_tensor x = random_leaf(SKF_DIMS(2, 4, 5, 6, 7)), w = random_leaf(SKF_DIMS(4, 2, 2, 3, 2));
    const skf_tensor result = (index & 4 ? skf_conv_transpose3d_with : skf_conv3d_with)(
        x, w,
        SKF__OPTIONS(skf_conv_options, .groups = 2, .strides = {1, 2, 3}, .dilations = {2, 1, 2},
                     .paddings = {{0, 1}, {2, 0}, {1, 1}}));
    const skf_tensor factors[] = {x, w, random_leaf(skf_shape(result))}, value = dot(result, factors[2]);
    for (int32_t i = 0; i < 3; i++) {
        const skf_tensor again = dot(skf_gradient(value, factors[i], .create_graph = true), skf_detach(factors[i]));
        ASSERT_CLOSE(again, value, 1e-11);
        for (int32_t j = (i + 1) % 3; j != i; j = (j + 1) % 3)
            ASSERT_CLOSE(dot(skf_gradient(again, factors[j], .retain_graph = true), factors[j]), value, 1e-11);
    }
}

TEST(a_weights_gradient_has_its_order_and_costs_no_relayout)
{
    const skf_dims last = SKF_DIMS(0, 2, 3, 1);
    const skf_tensor x = skf_reorder(skf_ones(SKF_DIMS(2, 3, 4, 4)), last);
    const skf_tensor weights[] = {skf_ones(SKF_DIMS(5, 3, 2, 2)), skf_reorder(skf_ones(SKF_DIMS(5, 3, 2, 2)), last)};
    for (int32_t i = 0; i < 2; i++) {
        skf_set_requires_grad(weights[i], true);
        const int64_t relayouts = skf_counter(SKF_RELAYOUTS);
        const skf_tensor y = skf_conv2d(x, weights[i]);
        skf_backward(y, .grad = skf_full_like(y, 1));
        ck_assert_int_eq(skf_counter(SKF_RELAYOUTS), relayouts);
        ck_assert_int_eq(skf_strides(skf_grad(weights[i])).dim[1], skf_strides(weights[i]).dim[1]);
        ASSERT_CLOSE(skf_grad(weights[i]), skf_full_like(weights[i], 18), 0);
    }
}

/* All the patches together would be more than 2^31 elements. */
/* tests/stress/ has all three passes, in both orders and in f64 too. */
TEST(a_huge_image_runs_in_a_bounded_workspace)
{
    enum { SIDE = 1167 };
    const skf_tensor rows = skf_reshape(skf_arange(0, SIDE, 1), SKF_DIMS(1, SIDE, 1, 1));
    const skf_tensor x = skf_contiguous(skf_expand(rows, SKF_DIMS(1, SIDE, SIDE, 64)));
    const skf_tensor w = skf_ones(SKF_DIMS(1, 64, 5, 5));
    skf_set_fusion(false);
    skf_reset_peak_bytes();
    const int64_t before = skf_counter(SKF_LIVE_BYTES);
    const skf_tensor y = skf_conv2d(x, w, .dilation = 2, .padding = 1, .data_format = SKF_NHWC);
    ck_assert_int_lt(skf_counter(SKF_PEAK_BYTES) - before, 64 << 20);
    ASSERT_SHAPE(y, 1, SIDE - 6, SIDE - 6, 1);
    const skf_tensor middles = skf_mul(skf_narrow(rows, 1, 4, SIDE - 8), skf_scalar(64 * 25));
    ASSERT_CLOSE(skf_narrow(skf_narrow(y, 1, 1, SIDE - 8), 2, SIDE - 8, 1), middles, 0);
}

TEST(bad_shapes_are_named)
{
    const skf_tensor x = skf_ones(SKF_DIMS(8, 3, 32, 32)), w = skf_ones(SKF_DIMS(16, 3, 3, 3));
    skf_conv2d(x, skf_ones(SKF_DIMS(16, 4, 3, 3)));
    ASSERT_ERROR(SKF_ESHAPE,
                 "conv2d: input [8, 3, 32, 32] has 3 channels, but weight [16, 4, 3, 3] with groups=1 needs 4");
    skf_conv1d(ROW(1, 2), ROW(1, 1, 1), .stride = 2);
    ASSERT_ERROR(SKF_ESHAPE, "has length 2 along spatial axis 0, or 2 with padding, but a kernel of 3");
    skf_conv3d(x, w);
    ASSERT_ERROR(SKF_ESHAPE, "needs 5 axes");
    skf_conv2d(x, ROW(1));
    ASSERT_ERROR(SKF_ESHAPE, "weight is [1, 1, 1]");
    skf_conv2d(x, w, .groups = 3);
    ASSERT_ERROR(SKF_ESHAPE, "groups=3 does not divide");
    skf_conv2d(x, w, .bias = skf_ones(SKF_DIMS(3)));
    ASSERT_ERROR(SKF_ESHAPE, "bias is [3], but weight [16, 3, 3, 3] needs [16]");
    skf_conv_transpose1d(ROW(1), ROW(1, 1), .padding = 1);
    ASSERT_ERROR(SKF_ESHAPE, "removes them all");
    skf_conv2d(x, skf_to(w, .dtype = SKF_F64));
    ASSERT_ERROR(SKF_EDTYPE, "input is f32, but weight is f64");
    skf_conv2d(skf_to(x, .dtype = SKF_I32), skf_to(w, .dtype = SKF_I32));
    ASSERT_ERROR(SKF_EDTYPE, "conv2d");
    skf_conv2d(x, w, .padding = INT32_MAX);
    ck_assert(skf_error() == SKF_ELIMIT || skf_error() == SKF_ENOMEM);
    skf_error_clear();
}

TEST(bad_options_are_named)
{
    const skf_tensor x = ROW(1, 2, 3), w = ROW(1);
    const struct {
        skf_conv_options options;
        const char *text;
    } cases[] = {
        {{.stride = -1}, "stride is -1"},
        {{.dilations = {-2}}, "dilation is -2"},
        {{.paddings = {{0, -1}}}, "padding is -1"},
        {{.groups = -1}, "groups is -1"},
        {{.stride = 2, .strides = {2}}, "both stride and strides"},
        {{.padding = 1, .paddings = {{0, 1}}}, "both padding and paddings"},
        {{.strides = {1, 1}}, "strides[1] is set"},
        {{.padding = 1, .pad_mode = SKF_PAD_SAME}, "SKF_PAD_SAME chooses"},
        {{.pad_mode = (skf_pad_mode)7}, "pad_mode 7"},
        {{.data_format = (skf_data_format)7}, "7"},
        {{.output_padding = 1}, "only for transposed"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        skf_conv_options options = cases[i].options;
        options.struct_size = sizeof options;
        skf_conv1d_with(x, w, &options);
        ASSERT_ERROR(SKF_EINVAL, cases[i].text);
    }
    skf_conv_transpose1d(x, w, .stride = 2, .output_padding = 2);
    ASSERT_ERROR(SKF_EINVAL, "must be less than the stride");
    skf_conv1d(x, SKF_NONE);
    ASSERT_ERROR(SKF_EINVAL, "conv1d");
}

static double count_of(skf_tensor mask)
{
    return skf_item(skf_sum(mask)) / 16;
}

static skf_tensor block_of(skf_tensor x, int64_t start, int64_t side)
{
    return skf_narrow(skf_narrow(x, 2, start, side), 3, start, side);
}

TEST_LOOP(a_constant_kernel_leaves_exact_zeros_outside_its_windows, 4)
{
    set_modes(index);
    const skf_tensor x = skf_zeros(SKF_DIMS(1, 16, 32, 32)), ones = skf_ones(SKF_DIMS(16, 16, 3, 3));
    skf_fill_(block_of(x, 9, 4), 1);
    skf_set_requires_grad(x, true);
    const skf_tensor y = skf_conv2d(x, ones, .padding = 1);
    const skf_tensor results[] = {y, skf_conv_transpose2d(x, ones, .padding = 1),
                                  skf_gradient(skf_sum(skf_mul(y, skf_detach(x))), x)};
    for (size_t i = 0; i < 3; i++) {
        ck_assert_double_eq(count_of(skf_ne(results[i], skf_scalar(0))), 6 * 6);
        ASSERT_VALUES(skf_max(results[i]), 9 * 16);
    }
}

TEST_LOOP(a_layer_keeps_a_nan_or_an_infinity_within_its_windows, 8)
{
    set_modes(index);
    const skf_tensor x = skf_ones(SKF_DIMS(1, 16, 32, 32)),
                     weight = skf_ones(SKF_DIMS(16, 16, 3, 3), .requires_grad = true);
    skf_tensor (*const is_bad)(skf_tensor) = index & 4 ? skf_isinf : skf_isnan;
    skf_fill_(block_of(skf_narrow(x, 1, 5, 1), 10, 1), index & 4 ? INFINITY : NAN);
    const skf_tensor results[] = {skf_conv2d(x, weight, .padding = 1), skf_conv_transpose2d(x, weight, .padding = 1)};
    for (size_t i = 0; i < 2; i++) {
        ck_assert_double_eq(count_of(is_bad(results[i])), 3 * 3);
        ck_assert_double_eq(count_of(skf_isfinite(results[i])), 32 * 32 - 3 * 3);
    }
    /* Without padding, only the first tap ever reads the corner. */
    const skf_tensor corner = skf_ones(SKF_DIMS(2, 16, 34, 34));
    skf_fill_(block_of(skf_narrow(corner, 1, 5, 1), 0, 1), index & 4 ? INFINITY : NAN);
    const skf_tensor slope = skf_gradient(skf_sum(skf_conv2d(corner, weight)), weight);
    ck_assert_double_eq(count_of(is_bad(slope)), 1);
    ck_assert_double_eq(count_of(skf_isfinite(slope)), 16 * 9 - 1);
}
