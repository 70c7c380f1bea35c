/* The backward engine: accumulation, graphs that are reused, deep or spoiled, hooks and higher orders. */
#include "tests/test.h"

#include <pthread.h>

static skf_tensor leaf(float value)
{
    return skf_from(&value, SKF_DIMS(1), .requires_grad = true);
}

TEST(gradients_of_branches_add_up)
{
    const skf_tensor x = leaf(3), square = skf_mul(x, x);
    skf_backward(skf_add(skf_add(square, x), skf_mul(square, x)));
    ASSERT_VALUES(skf_grad(x), 6 + 1 + 27);
}

TEST(two_leaves_of_one_add_get_gradients_of_their_own)
{
    const skf_tensor a = leaf(1), b = leaf(2), seed = skf_full(SKF_DIMS(1), 5);
    skf_backward(skf_add(a, b), .grad = seed);
    const skf_tensor accumulator = skf_grad(a);
    skf_backward(skf_mul(a, skf_scalar(2)));
    ASSERT_VALUES(accumulator, 7);
    ASSERT_VALUES(skf_grad(b), 5);
    ASSERT_VALUES(seed, 5);
}

TEST(a_second_pass_needs_retain_graph)
{
    const skf_tensor x = leaf(3), y = skf_mul(x, x);
    skf_backward(y, .retain_graph = true);
    skf_backward(y);
    ck_assert_int_eq(skf_backward(y), SKF_EGRAD);
    ASSERT_ERROR(SKF_EGRAD, "retain_graph");
    ASSERT_VALUES(skf_grad(x), 12);
}

TEST(gradient_accumulates_nothing_and_reaches_third_order)
{
    const skf_tensor x = leaf(2), y = skf_mul(skf_mul(x, x), skf_mul(x, x));
    const skf_tensor first = skf_gradient(y, x, .create_graph = true);
    const skf_tensor second = skf_gradient(first, x, .create_graph = true);
    ASSERT_VALUES(first, 32);
    ASSERT_VALUES(second, 48);
    ASSERT_VALUES(skf_gradient(second, x), 48);
    ck_assert(skf_is_none(skf_grad(x)));
}

TEST(create_graph_into_a_leaf_leaks_no_cycle)
{
    const skf_tensor x = leaf(3);
    skf_backward(skf_mul(x, x), .create_graph = true);
    ASSERT_VALUES(skf_gradient(skf_grad(x), x), 2);
}

TEST(an_unrelated_input_is_an_error_unless_allowed)
{
    const skf_tensor x = leaf(1), other = leaf(2);
    skf_gradient(skf_neg(x), other);
    ASSERT_ERROR(SKF_EGRAD, "does not depend");
    skf_tensor results[2];
    const skf_tensor outputs[] = {skf_neg(x), skf_mul(x, skf_scalar(4))}, inputs[] = {x, other};
    skf_backward_many(outputs, 2, .inputs = inputs, .results = results, .input_count = 2, .allow_unused = true);
    ASSERT_VALUES(results[0], 3);
    ck_assert(skf_is_none(results[1]));
}

TEST(an_output_can_also_feed_another_output)
{
    const skf_tensor x = leaf(3), y = skf_mul(x, x), outputs[] = {y, skf_mul(y, y), y};
    skf_backward_many(outputs, 3);
    ASSERT_VALUES(skf_grad(x), 6 + 108 + 6);
}

TEST(an_output_with_several_elements_needs_a_gradient)
{
    const skf_tensor y = skf_neg(skf_ones(SKF_DIMS(2), .requires_grad = true));
    skf_backward(y);
    ASSERT_ERROR(SKF_EGRAD, ".grad");
    skf_backward(y, .grad = skf_ones(SKF_DIMS(3)));
    ASSERT_ERROR(SKF_ESHAPE, "[3]");
    skf_backward(skf_ones(SKF_DIMS(1)));
    ASSERT_ERROR(SKF_EGRAD, "does not require grad");
}

TEST(a_write_to_a_saved_tensor_is_an_error_in_backward)
{
    const skf_tensor x = leaf(1), y = skf_relu(x);
    skf_add_(y, skf_scalar(1));
    skf_backward(y);
    ASSERT_ERROR(SKF_EGRAD, "relu saved its output at version 0, and add_ has since changed it (version 1)");
    ck_assert(skf_is_none(skf_grad(x)));
}

TEST(no_gradient_is_written_while_an_error_is_pending)
{
    const skf_tensor x = leaf(1), y = skf_neg(x);
    skf_size(x, 4);
    ck_assert_int_eq(skf_backward(y), SKF_EINVAL);
    ASSERT_ERROR(SKF_EINVAL, "size");
    ck_assert(skf_is_none(skf_grad(x)));
}

TEST(a_frozen_leaf_gets_no_gradient)
{
    const skf_tensor a = leaf(2), b = leaf(3);
    skf_set_requires_grad(a, false);
    skf_backward(skf_mul(a, b));
    ck_assert(skf_is_none(skf_grad(a)));
    ASSERT_VALUES(skf_grad(b), 2);
    skf_set_requires_grad(skf_neg(b), false);
    ASSERT_ERROR(SKF_EGRAD, "not a leaf");
}

static skf_tensor doubling_hook(skf_tensor grad, void *calls)
{
    ++*(int *)calls;
    skf_mul_(grad, skf_scalar(2));
    return SKF_NONE;
}

static skf_tensor negating_hook(skf_tensor grad, void *self)
{
    skf_remove_hook(*(skf_tensor *)self, negating_hook, self);
    return skf_neg(grad);
}

TEST(hooks_see_the_whole_gradient_and_change_only_their_own)
{
    int calls = 0;
    const skf_tensor x = leaf(1), other = leaf(1);
    skf_tensor y = skf_clone(x);
    skf_add_hook(y, negating_hook, &y);
    skf_add_hook(y, doubling_hook, &calls);
    skf_retain_grad(y);
    const skf_tensor total = skf_add(skf_add(y, y), other);
    skf_backward(total);
    ASSERT_VALUES(skf_grad(y), -4);
    ASSERT_VALUES(skf_grad(x), -4);
    ASSERT_VALUES(skf_grad(other), 1);
    skf_backward(total);
    ASSERT_VALUES(skf_grad(x), 0);
    ck_assert_int_eq(calls, 2);
}

static void *deep_chain(void *with_backward)
{
    SKF_SCOPED;
    const skf_tensor x = leaf(1), one = skf_ones(SKF_DIMS(1));
    skf_tensor y = skf_clone(x);
    for (int i = 0; i < 1000000; i++) {
        const skf_tensor next = skf_add(y, one);
        skf_drop(y);
        y = next;
    }
    if (with_backward) {
        skf_backward(y);
        ASSERT_VALUES(skf_grad(x), 1);
    }
    ASSERT_VALUES(y, 1000001);
    return NULL;
}

TEST_LOOP(a_million_adds_run_and_free_on_a_small_stack, 2)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 20);
    ck_assert_int_eq(pthread_create(&thread, &attributes, deep_chain, index ? &attributes : NULL), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
}
