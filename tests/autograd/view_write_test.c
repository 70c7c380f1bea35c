/* A recorded write to a view or to its base reaches the history of all that share their elements. */
#include "tests/test.h"

static skf_tensor leaf_of(double value, skf_dims shape)
{
    return skf_full(shape, value, .requires_grad = true);
}

TEST(a_row_that_is_written_takes_the_gradient_from_the_old_one)
{
    const skf_tensor a = leaf_of(1, SKF_DIMS(3, 2)), b = leaf_of(5, SKF_DIMS(1)), x = skf_neg(a);
    skf_copy_(skf_select(x, 0, 2), b);
    ASSERT_VALUES(x, -1, -1, -1, -1, 5, 5);
    skf_backward(skf_sum(skf_square(x)));
    ASSERT_VALUES(skf_grad(a), 2, 2, 2, 2, 0, 0);
    ASSERT_VALUES(skf_grad(b), 20);
}

TEST(views_from_before_the_write_follow_it)
{
    const skf_tensor x = skf_zeros(SKF_DIMS(2, 2)), b = leaf_of(3, SKF_DIMS(2));
    const skf_tensor column = skf_select(x, 1, 0), wide = skf_expand(skf_narrow(x, 1, 1, 1), SKF_DIMS(2, 5));
    skf_add_(skf_select(x, 0, 1), b);
    ck_assert(skf_requires_grad(column));
    ASSERT_VALUES(skf_gradient(skf_sum(wide), b, .retain_graph = true), 0, 5);
    skf_mul_(x, x);
    ASSERT_VALUES(skf_gradient(column, b, .grad = skf_ones(SKF_DIMS(2))), 6, 0);
}

TEST(a_view_keeps_its_base_for_the_others)
{
    const skf_tensor x = skf_zeros(SKF_DIMS(3)), b = leaf_of(3, SKF_DIMS(2));
    const skf_tensor head = skf_narrow(x, 0, 0, 2), tail = skf_narrow(x, 0, 1, 2);
    skf_drop(x);
    skf_copy_(head, b);
    ASSERT_VALUES(skf_gradient(skf_sum(tail), b), 0, 1);
}

/* The view merges axes that continue one another only because of the base's gaps. */
TEST(a_base_may_have_gaps)
{
    const skf_tensor x = skf_detach(skf_narrow(skf_zeros(SKF_DIMS(2, 4)), 1, 1, 3)), b = leaf_of(1, SKF_DIMS(4));
    const skf_tensor ends = skf_view(skf_slice(x, 1, 0, 3, 2), SKF_DIMS(4)), weights = skf_arange(0, 6, 1);
    skf_add_(ends, b);
    skf_add_(ends, b);
    ASSERT_VALUES(skf_gradient(x, b, .grad = skf_view(weights, SKF_DIMS(2, 3))), 0, 4, 6, 10);
    ASSERT_VALUES(skf_gradient(skf_sum(ends), b), 2, 2, 2, 2);
}

TEST(a_retained_gradient_is_that_of_the_present_value)
{
    const skf_tensor x = skf_neg(leaf_of(1, SKF_DIMS(2))), first = skf_narrow(x, 0, 0, 1);
    skf_retain_grad(x);
    skf_retain_grad(first);
    skf_mul_(first, skf_scalar(3));
    skf_backward(skf_add(skf_sum(x), skf_sum(skf_square(first))));
    ASSERT_VALUES(skf_grad(first), -6);
    ASSERT_VALUES(skf_grad(x), -5, 1);
}

TEST(a_write_that_would_lose_a_gradient_is_refused)
{
    const skf_tensor leaf = leaf_of(1, SKF_DIMS(2)), x = skf_neg(leaf), square = skf_square(x);
    skf_relu_(skf_narrow(leaf, 0, 0, 1));
    ASSERT_ERROR(SKF_EGRAD, "relu_: the target is a view of a leaf that requires grad");
    skf_set_grad(false);
    const skf_tensor untracked = skf_narrow(x, 0, 0, 2);
    skf_set_grad(true);
    skf_copy_(untracked, leaf);
    ASSERT_ERROR(SKF_EGRAD, "a view that was made with grad off");
    skf_fill_(skf_select(x, 0, 0), 7);
    skf_backward(skf_sum(square));
    ASSERT_ERROR(SKF_EGRAD, "fill_ has since changed it");
}

TEST(a_write_that_fails_leaves_the_history)
{
    const skf_tensor x = skf_zeros(SKF_DIMS(2, 2));
    skf_copy_(skf_select(x, 0, 0), leaf_of(1, SKF_DIMS(3)));
    ASSERT_ERROR(SKF_ESHAPE, "copy_");
    ck_assert(!skf_requires_grad(x));
}

/* Each row is made from the one before. Passing over the whole for each would take minutes. */
TEST_LOOP(filling_a_tensor_row_by_row_costs_no_more_than_its_rows, 2)
{
    enum { ROWS = 20000, WIDTH = 256 };
    const skf_tensor step = leaf_of(1, SKF_DIMS(WIDTH)), rows = skf_zeros(SKF_DIMS(ROWS + 1, WIDTH));
    for (int i = 0; i < ROWS; i++) {
        SKF_SCOPED;
        (index ? skf_add_ : skf_copy_)(skf_select(rows, 0, i + 1), skf_add(skf_select(rows, 0, i), step));
    }
    ASSERT_VALUES(skf_mean(skf_gradient(skf_sum(skf_select(rows, 0, ROWS)), step)), ROWS);
}
