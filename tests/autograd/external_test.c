/* Backward uses the values that the forward pass saw, whatever the caller writes to its own memory in between. */
#include "tests/test.h"

#include <dlpack/dlpack.h>

static skf_tensor weight(void)
{
    return skf_ones(SKF_DIMS(1), .requires_grad = true);
}

static void product_forward(skf_context *context, const skf_tensor *inputs, skf_tensor *outputs)
{
    skf_context_save(context, inputs[0]);
    outputs[0] = skf_mul(inputs[0], inputs[1]);
}

static void product_backward(skf_context *context, const skf_tensor *output_grads, skf_tensor *input_grads)
{
    input_grads[1] = skf_mul(output_grads[0], skf_context_saved(context, 0));
}

static void product_function(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    (void)state;
    outputs[0] = skf_mul(inputs[0], inputs[1]);
}

enum { PRODUCTS = 4 };

static skf_tensor product(skf_tensor x, skf_tensor w, int which)
{
    const skf_tensor inputs[] = {x, w};
    skf_tensor y;
    if (which == 0)
        y = skf_mul(x, w);
    else if (which == 1)
        y = skf_div(skf_mul(skf_expand(x, SKF_DIMS(2, 1)), w), skf_scalar(2));
    else if (which == 2)
        skf_custom(inputs, 2, &y, 1, .forward = product_forward, .backward = product_backward, .higher_order = true);
    else
        skf_recompute(product_function, inputs, 2, &y, 1);
    return skf_sum(y);
}

TEST_LOOP(wrapped_memory_can_change_before_backward, 2 * PRODUCTS)
{
    float data = 1;
    const skf_tensor w = weight(), y = product(skf_wrap(&data, SKF_DIMS(1)), w, index / 2);
    data = 9;
    ASSERT_VALUES(skf_gradient(y, w, .create_graph = index % 2), 1);
}

TEST_LOOP(exported_memory_can_change_before_backward, 2 * PRODUCTS)
{
    const skf_tensor x = skf_ones(SKF_DIMS(1)), w = weight();
    const skf_tensor before = product(x, w, index / 2);
    DLManagedTensor *lent = skf_dlpack_export(index % 2 ? x : skf_unsqueeze(x, 0));
    float *data = lent->dl_tensor.data;
    *data = 2;
    const skf_tensor after = product(x, w, index / 2), imported = product(skf_dlpack_import(lent), w, index / 2);
    *data = 9;
    ASSERT_VALUES(x, 9);
    ASSERT_VALUES(skf_gradient(before, w, .create_graph = index % 2), 1);
    ASSERT_VALUES(skf_gradient(after, w), 2);
    ASSERT_VALUES(skf_gradient(imported, w), 2);
}

static float host_value;

static void reads_the_host(const skf_tensor *inputs, skf_tensor *outputs, void *wraps)
{
    const skf_tensor x = wraps ? skf_wrap(&host_value, SKF_DIMS(1)) : skf_from(&host_value, SKF_DIMS(1));
    outputs[0] = skf_mul(skf_add(x, x), inputs[0]);
}

TEST_LOOP(a_checkpointed_function_sees_the_callers_memory_as_it_first_was, 2)
{
    const skf_tensor w = weight();
    skf_tensor y;
    host_value = 1;
    skf_recompute(reads_the_host, &w, 1, &y, 1, .state = index ? &host_value : NULL);
    host_value = 9;
    ASSERT_VALUES(skf_gradient(y, w), 2);
}

static void keeps_a_constant(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    skf_tensor *constant = state;
    if (skf_is_none(*constant))
        *constant = skf_keep(skf_from(SKF_FLOATS(3), SKF_DIMS(1)));
    outputs[0] = skf_mul(*constant, inputs[0]);
}

TEST(a_checkpointed_function_can_make_a_constant_only_once)
{
    const skf_tensor w = weight();
    skf_tensor y, constant = SKF_NONE;
    skf_recompute(keeps_a_constant, &w, 1, &y, 1, .state = &constant);
    ASSERT_VALUES(skf_gradient(y, w), 3);
    skf_drop(constant);
}

TEST(a_wrapped_weight_is_saved_once_for_each_value_that_it_has)
{
    enum { COUNT = 8192 };
    static float data[COUNT];
    const skf_tensor wrapped = skf_wrap(data, SKF_DIMS(COUNT)), w = weight();
    const int64_t before = skf_counter(SKF_LIVE_BYTES);
    skf_tensor total = skf_keep(skf_zeros(SKF_DIMS(1)));
    for (int i = 0; i < 40; i++) {
        SKF_SCOPED;
        data[COUNT - 1] = i < 30 ? 1 : 10;
        skf_assign(&total, skf_add(total, skf_sum(skf_mul(wrapped, w))));
    }
    ck_assert_int_lt(skf_counter(SKF_LIVE_BYTES) - before, 3 * sizeof data);
    ASSERT_VALUES(skf_gradient(total, w), 130);
    skf_drop(total);
}
