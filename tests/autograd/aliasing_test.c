/* Gradients stay right when the tensors that a caller hands to a pass change while it runs, or before. */
#include "tests/test.h"

static skf_tensor matrix(void)
{
    return skf_from(SKF_FLOATS(1, 2, 3, 4), SKF_DIMS(2, 2), .requires_grad = true);
}

TEST(an_accumulator_can_be_the_gradient_of_a_pass_that_adds_to_it)
{
    const skf_tensor x = matrix(), other = matrix();
    skf_backward(skf_clone(x), .grad = skf_detach(x));
    const skf_tensor earlier = skf_clone(other);
    skf_backward(skf_add(earlier, skf_transpose(x, 0, 1)), .grad = skf_grad(x));
    ASSERT_VALUES(skf_grad(x), 2, 5, 5, 8);
    ASSERT_VALUES(skf_grad(other), 1, 2, 3, 4);
}

static float scratch[4];

/* The gradient times a factor, in memory that every call uses. */
static skf_tensor scaled_in_scratch(skf_tensor grad, double factor)
{
    const skf_tensor result = skf_wrap(scratch, SKF_DIMS(2, 2));
    skf_copy_(result, skf_mul(grad, skf_scalar(factor)));
    return result;
}

static skf_tensor scaling_hook(skf_tensor grad, void *factor)
{
    return scaled_in_scratch(grad, *(const double *)factor);
}

static void pass_on(skf_context *context, const skf_tensor *inputs, skf_tensor *outputs)
{
    (void)context;
    outputs[0] = inputs[0];
}

static void scaling_backward(skf_context *context, const skf_tensor *output_grads, skf_tensor *input_grads)
{
    input_grads[0] = scaling_hook(output_grads[0], skf_context_state(context));
}

TEST_LOOP(hooks_and_custom_ops_can_reuse_the_memory_of_their_results, 2)
{
    static double factors[] = {1, 10};
    const skf_tensor x = matrix();
    skf_tensor branches[2];
    for (int i = 0; i < 2; i++) {
        branches[i] = skf_clone(x);
        if (index)
            skf_add_hook(branches[i], scaling_hook, &factors[i]);
        else
            skf_custom(&x, 1, &branches[i], 1, .forward = pass_on, .backward = scaling_backward, .state = &factors[i]);
    }
    skf_backward(skf_sum(skf_add(branches[0], branches[1])));
    ASSERT_VALUES(skf_grad(x), 11, 11, 11, 11);
}

/* These rules have kernels that write or read a gradient in its input's dtype. */
static skf_tensor loss_of(skf_tensor x, int which)
{
    const skf_tensor y = which == 0   ? skf_softmax(x, 1)
                         : which == 1 ? skf_layer_norm(x, 1)
                                      : skf_embedding(skf_ones(SKF_DIMS(2), .dtype = SKF_I64), x);
    return skf_add(skf_sum(skf_mul(y, skf_detach(skf_clone(x)))), skf_sum(skf_exp(x)));
}

TEST_LOOP(a_parameter_can_change_its_dtype_between_forward_and_backward, 3 * 3)
{
    const skf_dtype dtype = SKF_F64 + index / 3;
    skf_module *m = skf_module_new(NULL, 0);
    const skf_tensor x = skf_module_add_parameter(m, "x", skf_randn(SKF_DIMS(2, 20)));
    const skf_tensor expected = skf_gradient(loss_of(x, index % 3), x), loss = loss_of(x, index % 3);
    skf_module_to(m, .dtype = dtype);
    skf_backward(loss);
    ASSERT_CLOSE(skf_grad(x), expected, dtype == SKF_F64 ? 1e-6 : 2e-2);
    skf_module_free(m);
}
