/* Small inputs that have broken other frameworks, each in every dtype, layout and mode, and on each device. */
#include "tests/ops/inputs.h"

#include <sys/wait.h>
#include <unistd.h>

/* A case runs as it is written, and repeated over a batch and channels, which brings in fusion and the vector loops.
 * Its convolutions are then depthwise or dense. */
enum { EXACT, DEPTHWISE, DENSE, SIZES };
enum { CONDITIONS = FLOAT_COUNT * LAYOUT_COUNT * SIZES * 4, MOST_CASES = 32 };
static struct {
    skf_dtype dtype;
    int layout, size;
    int64_t batch, channels;
    double tolerance;
} in;

static void in_every_condition(void (*run)(void))
{
    for (int index = 0; index < CONDITIONS; index++) {
        SKF_SCOPED;
        skf_set_layout_autotune(index & 1);
        skf_set_fusion(index & 2);
        in.dtype = float_dtype(index / 4);
        in.layout = index / 4 / FLOAT_COUNT % LAYOUT_COUNT;
        in.size = index / 4 / FLOAT_COUNT / LAYOUT_COUNT;
        in.batch = in.size == EXACT ? 1 : 32;
        in.channels = in.size == EXACT ? 1 : in.size == DENSE ? 16 : 35;
        in.tolerance = fmax(tolerance_of(in.dtype), 1e-6);
        run();
        ASSERT_OK();
    }
}

static void (*cases[MOST_CASES])(void);
static int case_count;
#define CASE(name)                                             \
    static void name##_once(void);                             \
    __attribute__((constructor)) static void list_##name(void) \
    {                                                          \
        cases[case_count++] = name##_once;                     \
    }                                                          \
    TEST(name)                                                 \
    {                                                          \
        in_every_condition(name##_once);                       \
    }                                                          \
    static void name##_once(void)

TEST(every_case_holds_on_cuda)
{
    REQUIRE_CUDA();
    skf_set_device("cuda");
    for (int i = 0; i < case_count; i++)
        in_every_condition(cases[i]);
}

#define LINE(...) F32(SKF_DIMS(1, 1, sizeof((float[]){__VA_ARGS__}) / sizeof(float)), __VA_ARGS__)

/* A leaf in the condition's dtype and layout. */
static skf_tensor leaf(skf_tensor values)
{
    const skf_tensor t = in_layout(as_dtype(values, in.dtype), in.layout);
    skf_set_requires_grad(t, true);
    return t;
}

static skf_tensor repeated(skf_tensor t, int64_t batch, int64_t channels)
{
    skf_dims repeats = {{batch, channels}, 2};
    while (repeats.rank < skf_shape(t).rank)
        repeats.dim[repeats.rank++] = 1;
    return skf_tile(t, repeats);
}

static skf_tensor spread(skf_tensor t)
{
    return repeated(t, in.batch, in.channels);
}

static skf_tensor input(skf_tensor values)
{
    return leaf(spread(values));
}

/* A weight that applies `kernel` to each channel alone, with GROUPS. */
static skf_tensor weight(skf_tensor kernel)
{
    if (in.size != DENSE)
        return leaf(repeated(kernel, in.channels, 1));
    skf_dims square = {{in.channels, in.channels, 1, skf_shape(kernel).rank > 3}, skf_shape(kernel).rank};
    return leaf(skf_mul(skf_reshape(skf_eye(in.channels, in.channels), square), kernel));
}
#define GROUPS .groups = in.size == DEPTHWISE ? (int32_t)in.channels : 1

#define ASSERT_SPREAD(t, expected) ASSERT_CLOSE(t, spread(expected), in.tolerance)
/* With the backward kernels, and with the rules that can be recorded. */
#define ASSERT_GRADIENT(y, x, expected)                                                     \
    do {                                                                                    \
        const skf_tensor total = skf_sum(y);                                                \
        ASSERT_CLOSE(skf_gradient(total, x, .retain_graph = true), expected, in.tolerance); \
        ASSERT_CLOSE(skf_gradient(total, x, .create_graph = true), expected, in.tolerance); \
    } while (0)

static skf_tensor per_channel(double value)
{
    return skf_full(SKF_DIMS(in.channels), value);
}

/* x itself, as a result that fusion may defer. */
static skf_tensor through_norm(skf_tensor x)
{
    return skf_batch_norm(x, .running_mean = per_channel(0), .running_var = per_channel(1), .eps = SKF_ZERO,
                          .eval = true);
}

CASE(a_cast_cached_with_grad_off_keeps_the_graph)
{
    for (int level = SKF_AMP_O1; level <= SKF_AMP_O2; level++) {
        const int64_t rows = 2 * in.batch * in.channels;
        const skf_tensor x = F32(SKF_DIMS(1, 2), 1, 2), w = in_layout(skf_ones(SKF_DIMS(rows, 2)), in.layout);
        skf_set_requires_grad(w, true);
        skf_autocast(.level = level, .dtype = in.dtype == SKF_F16 ? SKF_F16 : SKF_BF16);
        skf_set_grad(false);
        ASSERT_CLOSE(skf_linear(x, w, SKF_NONE), skf_full(SKF_DIMS(1, rows), 3), 0);
        skf_set_grad(true);
        skf_backward(skf_sum(skf_linear(x, w, SKF_NONE)));
        ASSERT_CLOSE(skf_grad(w), skf_expand(x, SKF_DIMS(rows, 2)), 0);
    }
}

CASE(training_does_not_overwrite_the_statistics_that_evaluation_saved)
{
    const skf_tensor x = input(F32(SKF_DIMS(2, 1), 0, 10)), mean = per_channel(0), variance = per_channel(1);
    const skf_tensor first = skf_batch_norm(x, .running_mean = mean, .running_var = variance, .eval = true);
    skf_batch_norm(x, .running_mean = mean, .running_var = variance);
    ASSERT_SPREAD(first, F32(SKF_DIMS(2, 1), 0, 9.99995F));
    ASSERT_GRADIENT(first, x, skf_full(skf_shape(x), 0.999995));
}

CASE(no_branch_overwrites_the_gradient_of_another)
{
    const skf_tensor x = input(skf_ones(SKF_DIMS(1, 1, 2, 2))), w = weight(skf_full(SKF_DIMS(1, 1, 1, 1), 2));
    ASSERT_GRADIENT(skf_add(skf_conv2d(x, w, GROUPS), x), x, skf_full_like(x, 3));
    ASSERT_GRADIENT(skf_add(x, skf_conv2d(x, w, GROUPS)), x, skf_full_like(x, 3));
    const skf_tensor y = skf_relu(through_norm(x));
    ASSERT_GRADIENT(skf_relu(skf_add(through_norm(skf_conv2d(y, w, GROUPS)), y)), x, skf_full_like(x, 3));
}

CASE(pooling_backward_assumes_no_layout)
{
    const skf_tensor x = input(skf_ones(SKF_DIMS(1, 2, 4, 4)));
    ASSERT_GRADIENT(skf_avg_pool2d(x, .kernel = 2, .stride = 1, .padding = 1), x, skf_full_like(x, 1));
}

CASE(ceil_mode_adds_no_empty_window)
{
    const skf_tensor plane = input(skf_ones(SKF_DIMS(1, 1, 6, 7))), line = input(LINE(1, 1, 1, 1, 1));
    const skf_pool_options *sparse = SKF__OPTIONS(skf_pool_options, .kernel = 1, .stride = 2, .ceil_mode = true);
    const skf_pool_options *padded =
        SKF__OPTIONS(skf_pool_options, .kernel = 2, .stride = 2, .padding = 1, .ceil_mode = true);
    ASSERT_SPREAD(skf_max_pool2d_with(plane, sparse), skf_ones(SKF_DIMS(1, 1, 3, 4)));
    ASSERT_SPREAD(skf_avg_pool2d_with(plane, sparse), skf_ones(SKF_DIMS(1, 1, 3, 4)));
    ASSERT_SPREAD(skf_max_pool1d_with(line, padded), LINE(1, 1, 1));
    ASSERT_SPREAD(skf_avg_pool1d_with(line, padded), LINE(0.5F, 1, 1));
}

CASE(the_divisor_at_a_ceil_mode_edge_stops_at_the_padding)
{
    const skf_tensor x = input(LINE(1, 1, 1, 1));
    const skf_tensor y = skf_avg_pool1d(x, .kernel = 3, .stride = 2, .padding = 1, .ceil_mode = true);
    ASSERT_SPREAD(y, LINE(2.0F / 3, 1, 0.5F));
    ASSERT_GRADIENT(y, x, spread(LINE(1.0F / 3, 2.0F / 3, 1.0F / 3, 5.0F / 6)));
}

CASE(a_large_mean_does_not_eat_the_variance)
{
    if (in.dtype != SKF_F32 && in.dtype != SKF_F64) /* which cannot tell the four numbers apart */
        return;
    const skf_tensor x = input(LINE(40000, 40001, 40002, 40003));
    const skf_tensor expected = spread(LINE(-1.3416F, -0.4472F, 0.4472F, 1.3416F));
    const skf_tensor results[] = {skf_batch_norm(x),
                                  skf_instance_norm(x),
                                  skf_group_norm(x, 1),
                                  skf_layer_norm(x, -1),
                                  skf_layer_norm(skf_add(x, skf_full_like(x, 0)), -1),
                                  skf_sync_batch_norm(x)};
    for (size_t i = 0; i < sizeof results / sizeof *results; i++) {
        ASSERT_CLOSE(skf_relu(results[i]), skf_relu(expected), 5e-5);
        ASSERT_CLOSE(results[i], expected, 5e-5);
    }
    ASSERT_NEAR(skf_var(x, .biased = true), 1e-6, 1.25);
}

CASE(one_value_per_channel_is_an_error_that_leaves_the_statistics)
{
    const skf_tensor x = leaf(skf_full(SKF_DIMS(1, in.channels), 5)), mean = per_channel(0), variance = per_channel(1);
    skf_batch_norm(x, .running_mean = mean, .running_var = variance);
    ASSERT_ERROR(SKF_ESHAPE, "one value per channel");
    skf_sync_batch_norm(x, .running_mean = mean, .running_var = variance);
    ASSERT_ERROR(SKF_ESHAPE, "one value per channel");
    ASSERT_CLOSE(mean, per_channel(0), 0);
    ASSERT_CLOSE(variance, per_channel(1), 0);
}

CASE(an_empty_batch_gives_zero_gradients_and_leaves_the_statistics)
{
    const skf_tensor x = leaf(skf_zeros(SKF_DIMS(0, 2, 9))), w = leaf(skf_ones(SKF_DIMS(in.channels, 2, 3)));
    const skf_tensor bias = leaf(per_channel(1)), scale = as_leaf(per_channel(1)), shift = as_leaf(per_channel(1));
    const skf_tensor mean = per_channel(2), variance = per_channel(3);
    const skf_tensor normed = skf_batch_norm(skf_conv1d(x, w, .bias = bias), .weight = scale, .bias = shift,
                                             .running_mean = mean, .running_var = variance);
    const skf_tensor y = skf_add(skf_max_pool1d(normed, .kernel = 2), skf_avg_pool1d(normed, .kernel = 2));
    ASSERT_SHAPE(y, 0, in.channels, 3);
    const skf_tensor leaves[] = {x, w, bias, scale, shift};
    for (size_t i = 0; i < sizeof leaves / sizeof *leaves; i++)
        ASSERT_GRADIENT(y, leaves[i], skf_full_like(leaves[i], 0));
    ASSERT_CLOSE(mean, per_channel(2), 0);
    ASSERT_CLOSE(variance, per_channel(3), 0);
}

/* A row of classes for each sample and, in one of the sizes, for each of several positions. */
static skf_tensor over_samples(skf_tensor row)
{
    return in.size == DENSE ? skf_tile(skf_unsqueeze(row, -1), SKF_DIMS(in.batch, 1, in.channels))
                            : repeated(row, in.batch, 1);
}

static skf_tensor labels_of(int64_t label)
{
    return skf_select(over_samples(I64(SKF_DIMS(1, 1), label)), 1, 0);
}

CASE(masked_logits_give_a_finite_loss)
{
    const skf_tensor x = leaf(over_samples(F32(SKF_DIMS(1, 3), -INFINITY, 0, 0)));
    const skf_tensor targets[] = {labels_of(1), as_dtype(over_samples(F32(SKF_DIMS(1, 3), 0, 1, 0)), in.dtype)};
    for (int i = 0; i < 2; i++) {
        ASSERT_NEAR(skf_cross_entropy(x, targets[i]), in.tolerance, 0.693147);
        ASSERT_GRADIENT(skf_cross_entropy(x, targets[i], .reduction = SKF_REDUCE_SUM), x,
                        over_samples(F32(SKF_DIMS(1, 3), 0, -0.5F, 0.5F)));
    }
    ASSERT_NEAR(skf_nll_loss(skf_log_softmax(x, 1), targets[0]), in.tolerance, 0.693147);
}

CASE(ignoring_every_label_gives_zero)
{
    const skf_tensor x = leaf(over_samples(F32(SKF_DIMS(1, 3), 1, 2, 3))), labels = labels_of(SKF_IGNORE);
    const skf_tensor losses[] = {skf_cross_entropy(x, labels), skf_nll_loss(x, labels),
                                 skf_cross_entropy(x, labels, .weight = skf_ones(SKF_DIMS(3)), .label_smoothing = 0.1)};
    for (size_t i = 0; i < sizeof losses / sizeof *losses; i++) {
        ASSERT_VALUES(losses[i], 0);
        ASSERT_GRADIENT(losses[i], x, skf_full_like(x, 0));
    }
}

CASE(nan_is_not_swallowed)
{
    const skf_tensor x = input(LINE(NAN, -1, 1, NAN)), rectified = LINE(NAN, 0, 1, NAN), pooled = LINE(NAN, NAN);
    ASSERT_SPREAD(skf_relu(x), rectified);
    ASSERT_SPREAD(skf_relu6(x), rectified);
    ASSERT_SPREAD(skf_clamp(x, 0, 1), rectified);
    ASSERT_SPREAD(skf_relu(through_norm(x)), rectified);
    ASSERT_SPREAD(skf_relu6(through_norm(x)), rectified);
    ASSERT_SPREAD(skf_relu(skf_add(through_norm(x), skf_full_like(x, 0))), rectified);
    ASSERT_SPREAD(skf_max_pool1d(x, .kernel = 2), pooled);
    ASSERT_SPREAD(skf_adaptive_max_pool1d(x, .size = 2), pooled);
    ASSERT_SPREAD(skf_max_pool1d(skf_relu(through_norm(x)), .kernel = 2), pooled);
    ASSERT_SPREAD(skf_global_max_pool(x), LINE(NAN));
    /* Without a gradient, these products take the ReLU as their epilogue, and a pool keeps no indices. */
    skf_set_grad(false);
    ASSERT_SPREAD(skf_relu(skf_conv1d(x, weight(LINE(1)), GROUPS)), rectified);
    ASSERT_SPREAD(skf_relu(skf_linear(x, leaf(skf_ones(SKF_DIMS(2, 4))), SKF_NONE)), pooled);
    ASSERT_SPREAD(skf_max_pool1d(x, .kernel = 2), pooled);
    skf_relu_(x);
    skf_clamp_(x, 0, 1);
    ASSERT_SPREAD(x, rectified);
}

CASE(the_first_cell_of_a_window_of_minus_infinity_gets_the_gradient)
{
    const skf_tensor x = input(LINE(-INFINITY, -INFINITY));
    const skf_tensor results[] = {skf_max_pool1d(x, .kernel = 2), skf_max_pool1d(x, .kernel = 4, .padding = 1),
                                  skf_max_pool1d(through_norm(x), .kernel = 2), skf_global_max_pool(x),
                                  skf_max(x, .axes = SKF_DIMS(2), .keepdim = true)};
    for (size_t i = 0; i < sizeof results / sizeof *results; i++) {
        ASSERT_SPREAD(results[i], LINE(-INFINITY));
        ASSERT_GRADIENT(results[i], x, spread(LINE(1, 0)));
    }
}

CASE(a_transposed_convolution_keeps_its_dilation)
{
    const skf_tensor x = input(LINE(1, 1, 1, 1, 1, 1));
    const skf_tensor y = skf_conv_transpose1d(x, weight(LINE(1, 1, 1)), .stride = 2, .padding = 1, .output_padding = 1,
                                              .dilation = 2, GROUPS);
    ASSERT_SPREAD(y, LINE(0, 2, 0, 3, 0, 3, 0, 3, 0, 3, 0, 2, 0, 1));
    ASSERT_GRADIENT(y, x, spread(LINE(2, 3, 3, 3, 3, 3)));
}

CASE(the_bias_reaches_the_output_padding)
{
    const skf_tensor x = input(LINE(1, 2)), w = weight(LINE(1, 2, 3)), bias = leaf(per_channel(10));
    const skf_conv_options *options =
        SKF__OPTIONS(skf_conv_options, .bias = bias, .stride = 2, .output_padding = 1, GROUPS);
    ASSERT_SPREAD(skf_conv_transpose1d_with(x, w, options), LINE(11, 12, 15, 14, 16, 10));
    ASSERT_SPREAD(skf_relu(skf_conv_transpose1d_with(x, w, options)), LINE(11, 12, 15, 14, 16, 10));
    ASSERT_GRADIENT(skf_conv_transpose1d_with(x, w, options), bias, per_channel(6 * (double)in.batch));
}

CASE(same_padding_counts_the_dilation)
{
    const skf_tensor image = leaf(skf_ones(SKF_DIMS(1, 1, 28, 31))), w = leaf(skf_ones(SKF_DIMS(1, 1, 3, 5)));
    ASSERT_SHAPE(skf_conv2d(image, w, .dilations = {2, 3}, .pad_mode = SKF_PAD_SAME), 1, 1, 28, 31);
    ASSERT_SHAPE(skf_max_pool2d(image, .kernels = {3, 5}, .stride = 1, .dilations = {2, 3}, .pad_mode = SKF_PAD_SAME),
                 1, 1, 28, 31);
    const skf_tensor x = input(LINE(1, 2, 3, 4, 5));
    ASSERT_SPREAD(skf_conv1d(x, weight(LINE(1, 1, 1)), .dilation = 2, .pad_mode = SKF_PAD_SAME, GROUPS),
                  LINE(4, 6, 9, 6, 8));
}

CASE(paddings_are_before_and_after_for_each_axis)
{
    const skf_tensor x = input(skf_ones(SKF_DIMS(1, 1, 5, 5))), w = weight(skf_ones(SKF_DIMS(1, 1, 3, 3)));
    const skf_tensor sums = skf_tile(F32(SKF_DIMS(1, 1, 5, 1), 6, 9, 9, 9, 6), SKF_DIMS(3));
    ASSERT_SPREAD(skf_conv2d(x, w, .paddings = {{1, 1}, {0, 0}}, GROUPS), sums);
    ASSERT_SPREAD(skf_avg_pool2d(x, .kernel = 3, .stride = 1, .paddings = {{1, 1}, {0, 0}}),
                  skf_div(sums, skf_scalar(9)));
}

CASE(a_window_that_does_not_fit_is_an_error_that_gives_the_sizes)
{
    const skf_tensor x = input(LINE(1, 2)), w = weight(LINE(1, 1, 1));
    const char *sizes = "has length 2 along spatial axis 0, or 2 with padding, but a kernel of 3";
    skf_conv1d(x, w, .stride = 2, GROUPS);
    ASSERT_ERROR(SKF_ESHAPE, sizes);
    skf_max_pool1d(x, .kernel = 3, .stride = 2);
    ASSERT_ERROR(SKF_ESHAPE, sizes);
    skf_conv1d(x, w, .stride = -1, GROUPS);
    ASSERT_ERROR(SKF_EINVAL, "stride is -1");
    skf_conv_transpose1d(x, w, .strides = {-2}, GROUPS);
    ASSERT_ERROR(SKF_EINVAL, "stride is -2");
    skf_avg_pool1d(x, .kernel = 1, .stride = INT32_MIN);
    ASSERT_ERROR(SKF_EINVAL, "stride is -2147483648");
}

CASE(flattening_a_convolution_gives_features_in_logical_order)
{
    const skf_tensor x = leaf(repeated(F32(SKF_DIMS(1, 1, 2, 2), 1, 2, 3, 4), in.batch, 1));
    const skf_tensor w = leaf(repeated(F32(SKF_DIMS(2, 1, 1, 1), 1, 10), in.channels, 1));
    const skf_tensor features = skf_flatten(skf_conv2d(x, w), 1, 3);
    ASSERT_SPREAD(features, F32(SKF_DIMS(1, 8), 1, 2, 3, 4, 10, 20, 30, 40));
    const double count = (double)in.channels;
    ASSERT_GRADIENT(skf_mul(features, spread(F32(SKF_DIMS(1, 8), 1, 0, 0, 0, 0, 0, 0.2F, 0))), x,
                    skf_mul(repeated(F32(SKF_DIMS(1, 1, 2, 2), 1, 0, 2, 0), in.batch, 1), skf_scalar(count)));
}

static skf_tensor fail_inside_forward(skf_module *self, skf_tensor x)
{
    (void)self;
    skf_autocast(.level = SKF_AMP_O0);
    skf_set_layout_autotune(false);
    return skf_matmul(x, skf_ones(SKF_DIMS(7)));
}

/* An op that fails in its checks, in its kernel, inside a composite, in a backward rule and in a module. */
TEST_LOOP(a_failing_op_leaves_autocast_and_autotune_as_they_were, 5)
{
    const skf_tensor x = skf_ones(SKF_DIMS(1, 2, 3, 3), .requires_grad = true), y = skf_exp(x);
    const skf_tensor labels = skf_full(SKF_DIMS(1, 3, 3), 9, .dtype = SKF_I64);
    skf_module *m = skf_module_new(fail_inside_forward, 0);
    skf_fill_(skf_detach(y), 0);
    skf_autocast(.level = SKF_AMP_O2);
    if (index == 3)
        skf_backward(skf_sum(y));
    else if (index == 4)
        skf_forward(m, x);
    else if (index == 0)
        skf_conv2d(x, skf_ones(SKF_DIMS(1, 5, 1, 1)));
    else
        (index == 1 ? skf_cross_entropy_with : skf_nll_loss_with)(x, labels, NULL);
    ck_assert_int_ne(skf_error(), SKF_OK);
    skf_error_clear();
    const skf_tensor pooled = skf_max_pool2d(x, .kernel = 2, .stride = 1);
    ck_assert(skf_requires_grad(pooled) && skf_dtype_of(pooled) == SKF_BF16 && skf_strides(pooled).dim[1] == 1);
    skf_module_free(m);
}

/* Large enough for threads in our kernels, in oneDNN and in BLAS. */
static bool threaded_ops_are_right(skf_dtype dtype)
{
    SKF_SCOPED;
    const skf_tensor matrix = skf_ones(SKF_DIMS(256, 256), .dtype = dtype);
    const skf_tensor x = skf_ones(SKF_DIMS(4, 32, 34, 34), .dtype = dtype, .requires_grad = true);
    const skf_tensor y = skf_conv2d(x, skf_ones(SKF_DIMS(32, 32, 2, 2), .dtype = dtype));
    const skf_tensor grad = skf_gradient(skf_sum(skf_max_pool2d(y, .kernel = 1)), x);
    return skf_item(skf_min(skf_matmul(matrix, matrix))) == 256 && skf_item(skf_min(y)) == 128 &&
           skf_item(skf_max(grad)) == 128 && skf_item(skf_max(skf_batch_norm(y))) == 0;
}

TEST_LOOP(a_forked_child_finishes_the_threaded_ops_of_its_parent, FLOAT_COUNT)
{
    ck_assert(threaded_ops_are_right(float_dtype(index)));
    const pid_t child = fork();
    if (child == 0)
        _exit(!threaded_ops_are_right(float_dtype(index)));
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}
