/* linear_cross_entropy over several pieces, against the two ops that it stands for. */
#include "tests/test.h"

enum { POSITIONS = 300, WIDTH = 16, CLASSES = 70000 }; /* two pieces, and two slabs of the weight's gradient */

TEST_LOOP(pieces_give_the_loss_and_gradients_of_all_logits, 3)
{
    const skf_reduction reduction = (skf_reduction)index;
    const skf_tensor leaves[] = {skf_randn(SKF_DIMS(POSITIONS, WIDTH), .requires_grad = true),
                                 skf_normal(SKF_DIMS(CLASSES, WIDTH), 0, 0.3, .requires_grad = true),
                                 skf_randn(SKF_DIMS(CLASSES), .requires_grad = true)};
    const skf_tensor ignored = skf_lt(skf_rand(SKF_DIMS(POSITIONS)), skf_scalar(0.2));
    const skf_tensor labels = skf_masked_fill(skf_randint(SKF_DIMS(POSITIONS), 0, CLASSES), ignored, SKF_IGNORE);
    const skf_tensor expected =
        skf_cross_entropy(skf_linear(leaves[0], leaves[1], leaves[2]), labels, .reduction = reduction);
    const skf_tensor grad = skf_uniform(skf_shape(expected), 1, 2);
    skf_backward(expected, .grad = grad);
    skf_tensor gradients[3];
    for (int i = 0; i < 3; i++) {
        gradients[i] = skf_clone(skf_grad(leaves[i]));
        skf_clear_grad(leaves[i]);
    }
    const skf_tensor loss =
        skf_linear_cross_entropy(leaves[0], leaves[1], labels, .bias = leaves[2], .reduction = reduction);
    skf_backward(loss, .grad = grad);
    ASSERT_CLOSE(loss, expected, 1e-6);
    for (int i = 0; i < 3; i++)
        ASSERT_CLOSE(skf_grad(leaves[i]), gradients[i], 1e-5);
}

TEST(the_logits_of_a_batch_never_exist)
{
    enum { MANY = 1024 };
    const skf_tensor x = skf_randn(SKF_DIMS(MANY, 4), .requires_grad = true), weight = skf_randn(SKF_DIMS(CLASSES, 4));
    skf_reset_peak_bytes();
    skf_backward(skf_linear_cross_entropy(x, weight, skf_randint(SKF_DIMS(MANY), 0, CLASSES)));
    ck_assert_int_lt(skf_counter(SKF_PEAK_BYTES), sizeof(float) * MANY * CLASSES / 5);
}

TEST(ignored_positions_count_for_nothing_whatever_they_hold)
{
    const skf_tensor x = skf_full(SKF_DIMS(2, 3), NAN, .requires_grad = true);
    const skf_tensor weight = skf_ones(SKF_DIMS(2, 3), .requires_grad = true);
    const skf_tensor loss = skf_linear_cross_entropy(x, weight, skf_full(SKF_DIMS(2), SKF_IGNORE, .dtype = SKF_I64));
    skf_backward(loss);
    ASSERT_VALUES(loss, 0);
    ASSERT_VALUES(skf_grad(x), 0, 0, 0, 0, 0, 0);
    ASSERT_VALUES(skf_grad(weight), 0, 0, 0, 0, 0, 0);
}

TEST(labels_that_do_not_fit_are_refused)
{
    const skf_tensor x = skf_ones(SKF_DIMS(2, 3)), weight = skf_ones(SKF_DIMS(5, 3));
    skf_linear_cross_entropy(x, weight, skf_full(SKF_DIMS(2), 5, .dtype = SKF_I64));
    ASSERT_ERROR(SKF_EINVAL, "label 5 is out of range for 5 classes");
    skf_linear_cross_entropy(x, weight, skf_zeros(SKF_DIMS(3), .dtype = SKF_I64));
    ASSERT_ERROR(SKF_ESHAPE, "needs labels [2], not [3]");
}
