/* Softmax and the losses. */
#include "tests/ops/inputs.h"

/* Short and long lines, dense and strided, on both sides of the kernels' block sizes. */
static const int64_t shapes[][3] = {{300, 10, 1}, {5, 37, 1}, {3, 2500, 1}, {2, 21, 270}, {2, 40, 3}};
enum { SHAPE_COUNT = sizeof shapes / sizeof shapes[0] };

static skf_tensor random_logits(int which, skf_dtype dtype)
{
    const int64_t *shape = shapes[which % SHAPE_COUNT];
    return skf_normal(SKF_DIMS(shape[0], shape[1], shape[2]), 0, 3, .dtype = dtype);
}

static skf_tensor plain_log_softmax(skf_tensor x)
{
    return skf_sub(x, skf_log(skf_sum(skf_exp(x), .axes = SKF_DIMS(1), .keepdim = true)));
}

TEST_LOOP(softmax_matches_its_definition, SHAPE_COUNT *FLOAT_COUNT)
{
    const skf_dtype dtype = float_dtype(index);
    const skf_tensor values = random_logits(index, dtype), weights = skf_rand(skf_shape(values), .dtype = dtype);
    const skf_tensor wide = as_leaf(as_dtype(values, SKF_F64)), logs = plain_log_softmax(wide);
    const skf_tensor wide_weights = as_dtype(weights, SKF_F64);
    for (int layout = 0; layout < LAYOUT_COUNT; layout++) {
        const skf_tensor x = as_leaf(in_layout(values, layout)), y = skf_softmax(x, 1), log_y = skf_log_softmax(x, -2);
        ASSERT_CLOSE(y, skf_exp(logs), tolerance_of(dtype));
        ASSERT_CLOSE(log_y, logs, tolerance_of(dtype));
        ASSERT_CLOSE(pulled_back(y, x, weights), pulled_back(skf_exp(logs), wide, wide_weights), tolerance_of(dtype));
        /* The rule starts from the rounded logarithms, whose error it multiplies by their size. */
        ASSERT_CLOSE(pulled_back(log_y, x, weights), pulled_back(logs, wide, wide_weights), 8 * tolerance_of(dtype));
    }
}

TEST_LOOP(softmax_survives_masks_and_large_logits, 2)
{
    const int64_t length = index ? 3000 : 4;
    const skf_tensor x = skf_full(SKF_DIMS(3, length), -INFINITY), tail = skf_narrow(x, 1, -2, 2);
    skf_copy_(tail, F32(SKF_DIMS(3, 2), 30000, 30000, -INFINITY, -INFINITY, NAN, 0));
    ASSERT_VALUES(skf_narrow(skf_softmax(x, 1), 1, -3, 3), 0, 0.5, 0.5, NAN, NAN, NAN, NAN, NAN, NAN);
    ASSERT_NEAR(skf_narrow(skf_select(skf_log_softmax(x, 1), 0, 0), 0, -3, 3), 1e-6, -INFINITY, -log(2), -log(2));
}

TEST(softmax_has_a_second_derivative)
{
    const skf_tensor x = as_leaf(skf_randn(SKF_DIMS(3, 4), .dtype = SKF_F64)),
                     w = skf_randn(SKF_DIMS(3, 4), .dtype = SKF_F64);
    const skf_tensor ours[] = {skf_log_softmax(x, 1), skf_softmax(x, 1)};
    const skf_tensor plain[] = {plain_log_softmax(x), skf_exp(plain_log_softmax(x))};
    for (int i = 0; i < 2; i++)
        ASSERT_CLOSE(pulled_back(skf_gradient(ours[i], x, .grad = w, .create_graph = true), x, w),
                     pulled_back(skf_gradient(plain[i], x, .grad = w, .create_graph = true), x, w), 1e-12);
}

/* The cross-entropy of [N, C, L] logits in f64, from its definition. */
static skf_tensor plain_cross_entropy(skf_tensor x, skf_tensor labels, const skf_loss_options *options)
{
    const int64_t classes = skf_size(x, 1);
    const double smoothing = options->label_smoothing;
    const skf_tensor column = skf_unsqueeze(labels, 1), counted = as_dtype(skf_ge(column, skf_scalar(0)), SKF_F64);
    const skf_tensor weight =
        skf_is_none(options->weight) ? skf_scalar(1) : skf_unsqueeze(as_dtype(options->weight, SKF_F64), 1);
    const skf_tensor hits = as_dtype(skf_eq(column, counting(SKF_DIMS(classes, 1))), SKF_F64);
    const skf_tensor target =
        skf_add(skf_mul(hits, skf_scalar(1 - smoothing)), skf_mul(counted, skf_scalar(smoothing / (double)classes)));
    const skf_tensor losses =
        skf_neg(skf_sum(skf_mul(skf_mul(target, weight), plain_log_softmax(x)), .axes = SKF_DIMS(1)));
    if (options->reduction == SKF_REDUCE_MEAN)
        return skf_div(skf_sum(losses), skf_sum(skf_mul(hits, weight)));
    return options->reduction == SKF_REDUCE_SUM ? skf_sum(losses) : losses;
}

static skf_tensor random_labels(skf_tensor logits)
{
    const skf_dims shape = SKF_DIMS(skf_size(logits, 0), skf_size(logits, 2));
    const skf_tensor ignored = skf_eq(skf_remainder(counting(shape), skf_scalar(5)), skf_scalar(1));
    return skf_masked_fill(skf_randint(shape, 0, skf_size(logits, 1)), ignored, SKF_IGNORE);
}

TEST_LOOP(cross_entropy_matches_its_definition, SHAPE_COUNT *FLOAT_COUNT)
{
    const skf_dtype dtype = float_dtype(index);
    const skf_tensor values = random_logits(index, dtype), labels = random_labels(values);
    const skf_tensor wide = as_leaf(as_dtype(values, SKF_F64)), weight = skf_rand(SKF_DIMS(skf_size(values, 1)));
    for (int variant = 0; variant < 12; variant++) {
        SKF_SCOPED;
        const skf_loss_options *options =
            SKF__OPTIONS(skf_loss_options, .reduction = (skf_reduction)(variant % 3),
                         .weight = variant & 1 ? weight : SKF_NONE, .label_smoothing = variant & 2 ? 0.2 : 0);
        const skf_tensor x = as_leaf(in_layout(values, variant / 3));
        const skf_tensor loss = skf_cross_entropy_with(x, in_layout(labels, variant % 4), options);
        const skf_tensor expected = plain_cross_entropy(wide, labels, options),
                         grad = skf_rand(skf_shape(loss), .dtype = dtype);
        const skf_tensor expected_grad = pulled_back(expected, wide, as_dtype(grad, SKF_F64));
        ASSERT_CLOSE(loss, expected, tolerance_of(dtype));
        ASSERT_CLOSE(pulled_back(loss, x, grad), expected_grad, tolerance_of(dtype));
        ASSERT_CLOSE(skf_gradient(loss, x, .grad = grad, .create_graph = true), expected_grad, tolerance_of(dtype));
    }
}

TEST(the_class_losses_agree_to_second_order)
{
    const skf_tensor x = as_leaf(random_logits(4, SKF_F64)), labels = random_labels(x), w = random_logits(4, SKF_F64);
    const skf_loss_options *options =
        SKF__OPTIONS(skf_loss_options, .weight = skf_rand(SKF_DIMS(40), .dtype = SKF_F64));
    const skf_tensor expected = plain_cross_entropy(x, labels, options);
    const skf_tensor curvature = pulled_back(skf_gradient(expected, x, .create_graph = true), x, w);
    const skf_tensor losses[] = {skf_cross_entropy_with(x, labels, options),
                                 skf_nll_loss_with(skf_log_softmax(x, 1), labels, options)};
    for (int i = 0; i < 2; i++) {
        ASSERT_CLOSE(losses[i], expected, 1e-12);
        ASSERT_CLOSE(pulled_back(skf_gradient(losses[i], x, .create_graph = true), x, w), curvature, 1e-12);
    }
}

TEST(soft_labels_take_weights_and_smoothing)
{
    const skf_tensor x = F32(SKF_DIMS(2, 2), 0, 1.0986123F, 0, 0), target = F32(SKF_DIMS(2, 2), 1, 0, 0.5F, 0.5F);
    const skf_tensor loss = skf_cross_entropy(x, target, .weight = F32(SKF_DIMS(2), 2, 4), .label_smoothing = 0.5);
    ASSERT_NEAR(loss, 1e-6, (1.5 * log(4) + log(4.0 / 3) + 3 * log(2)) / 2);
}

TEST_LOOP(ignoring_every_label_gives_zero, 8)
{
    const skf_tensor x = skf_full(SKF_DIMS(2, index & 1 ? 50 : 3), NAN, .requires_grad = true);
    const skf_tensor labels = I64(SKF_DIMS(2), SKF_IGNORE, SKF_IGNORE);
    const skf_tensor loss = index & 2 ? skf_nll_loss(x, labels) : skf_cross_entropy(x, labels);
    ASSERT_VALUES(loss, 0);
    ASSERT_CLOSE(skf_gradient(loss, x, .create_graph = index & 4), skf_full_like(x, 0), 0);
}

TEST(cross_entropy_takes_one_sample_or_none)
{
    const skf_tensor one = LEAF(SKF_DIMS(2), 0, 0), none = skf_zeros(SKF_DIMS(0, 3), .requires_grad = true);
    const skf_tensor label = skf_full((skf_dims){0}, 1, .dtype = SKF_U8);
    ASSERT_VALUES(skf_gradient(skf_cross_entropy(one, label), one), 0.5, -0.5);
    ASSERT_VALUES(skf_gradient(skf_nll_loss(one, label), one), 0, -1);
    const skf_tensor loss = skf_cross_entropy(none, skf_zeros(SKF_DIMS(0), .dtype = SKF_I64));
    ASSERT_VALUES(loss, 0);
    ASSERT_SHAPE(skf_gradient(loss, none), 0, 3);
}

TEST(autocast_reads_low_precision_logits_without_a_cast)
{
    const skf_tensor x = skf_randn(SKF_DIMS(4, 100), .dtype = SKF_BF16, .requires_grad = true);
    const skf_tensor labels = skf_randint(SKF_DIMS(4), 0, 100),
                     expected = skf_cross_entropy(as_dtype(x, SKF_F32), labels);
    skf_autocast();
    const int64_t before = skf_counter(SKF_CASTS);
    const skf_tensor loss = skf_cross_entropy(x, labels);
    ck_assert_int_eq(skf_dtype_of(skf_gradient(loss, x)), SKF_BF16);
    ck_assert_int_eq(skf_dtype_of(skf_softmax(x, 1)), SKF_F32);
    ck_assert_int_eq(skf_counter(SKF_CASTS), before);
    ASSERT_CLOSE(loss, expected, 0);
}

TEST(distances_and_their_gradients)
{
    const skf_tensor x = LEAF(SKF_DIMS(4), 1, 1.5F, -2, 5), target = skf_ones(SKF_DIMS(4));
    ASSERT_VALUES(skf_mse_loss(x, target, .reduction = SKF_REDUCE_NONE), 0, 0.25, 9, 16);
    ASSERT_VALUES(skf_mse_loss(x, target, .reduction = SKF_REDUCE_SUM), 25.25);
    ASSERT_VALUES(skf_gradient(skf_mse_loss(x, target), x), 0, 0.25, -1.5, 2);
    ASSERT_VALUES(skf_l1_loss(x, skf_scalar(1)), 1.875);
    ASSERT_VALUES(skf_gradient(skf_l1_loss(x, target), x), 0, 0.25, -0.25, 0.25);
    ASSERT_VALUES(skf_huber_loss(x, target, .reduction = SKF_REDUCE_NONE), 0, 0.125, 2.5, 3.5);
    ASSERT_VALUES(skf_gradient(skf_huber_loss(x, target, .delta = 2, .reduction = SKF_REDUCE_SUM), x), 0, 0.5, -2, 2);
    const skf_tensor large = skf_full(SKF_DIMS(1000), 200, .dtype = SKF_F16);
    ASSERT_VALUES(skf_mse_loss(large, skf_full_like(large, 0)), 40000);
}

TEST(binary_cross_entropy_does_not_overflow)
{
    const skf_tensor x = LEAF(SKF_DIMS(4), 0, 200, -200, -200), target = F32(SKF_DIMS(4), 0.25F, 0, 1, 0);
    ASSERT_NEAR(skf_bce_with_logits(x, target, .reduction = SKF_REDUCE_NONE), 1e-6, log(2), 200, 200, 0);
    const skf_tensor loss = skf_bce_with_logits(x, target, .weight = F32(SKF_DIMS(1), 4), .pos_weight = skf_scalar(2));
    ASSERT_NEAR(loss, 1e-6, 1.25 * log(2) + 600);
    ASSERT_NEAR(skf_gradient(loss, x), 1e-6, 0.125, 1, -2, 0);
}

TEST(divergence_skips_impossible_targets)
{
    const skf_tensor logs = as_leaf(skf_log(F32(SKF_DIMS(1, 3), 0.25F, 0.75F, 0))),
                     target = F32(SKF_DIMS(1, 3), 0.5F, 0.5F, 0);
    const double divergence = 0.5 * log(4.0 / 3);
    ASSERT_NEAR(skf_kl_div(logs, target, .batch_mean = true), 1e-6, divergence);
    ASSERT_NEAR(skf_kl_div(logs, skf_log(target), .log_target = true), 1e-6, divergence / 3);
    ASSERT_VALUES(skf_gradient(skf_kl_div(logs, target, .reduction = SKF_REDUCE_SUM), logs), -0.5, -0.5, 0);
}

TEST(bad_losses_say_why)
{
    const skf_tensor x = skf_zeros(SKF_DIMS(2, 3)), labels = I64(SKF_DIMS(2), 0, 1);
    skf_cross_entropy(x, I64(SKF_DIMS(2), 0, 3));
    ASSERT_ERROR(SKF_EINVAL, "cross_entropy: label 3 is out of range for 3 classes");
    skf_nll_loss(x, I64(SKF_DIMS(2), -1, 0));
    ASSERT_ERROR(SKF_EINVAL, "nll_loss: index -1");
    skf_cross_entropy(x, I64(SKF_DIMS(3), 0, 1, 2));
    ASSERT_ERROR(SKF_ESHAPE, "needs labels [2], not [3]");
    skf_cross_entropy(x, as_dtype(labels, SKF_F32));
    ASSERT_ERROR(SKF_ESHAPE, "labels must be integers");
    skf_cross_entropy(x, labels, .weight = skf_ones(SKF_DIMS(2)));
    ASSERT_ERROR(SKF_ESHAPE, "weight [2]");
    skf_cross_entropy(x, labels, .weight = skf_ones(SKF_DIMS(3), .requires_grad = true));
    ASSERT_ERROR(SKF_EGRAD, "class weights");
    skf_cross_entropy(x, labels, .label_smoothing = 1.5);
    ASSERT_ERROR(SKF_EINVAL, "label_smoothing");
    skf_l1_loss(x, x, .reduction = (skf_reduction)7);
    ASSERT_ERROR(SKF_EINVAL, "7 is not a skf_reduction");
    skf_mse_loss(skf_zeros(SKF_DIMS(4, 1)), skf_zeros(SKF_DIMS(4)));
    ASSERT_ERROR(SKF_ESHAPE, "mse_loss: target [4] does not broadcast to input [4, 1]");
    skf_huber_loss(x, x, .delta = -1);
    ASSERT_ERROR(SKF_EINVAL, "delta");
    skf_softmax(labels, 0);
    ASSERT_ERROR(SKF_EDTYPE, "softmax");
}
