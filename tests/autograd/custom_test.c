/* Custom ops, and the gradient checker. */
#include "tests/test.h"

static skf_tensor leaf(const float *values, int64_t count)
{
    return skf_from(values, SKF_DIMS(count), .requires_grad = true);
}

static skf_tensor times(skf_tensor x, double factor)
{
    return skf_mul(x, skf_scalar(factor));
}

static void cube_forward(skf_context *context, const skf_tensor *inputs, skf_tensor *outputs)
{
    ck_assert(!skf_requires_grad(skf_square(inputs[0])));
    skf_context_save(context, inputs[0]);
    outputs[0] = skf_mul(skf_square(inputs[0]), inputs[0]);
}

/* The state is the factor, which is right if it is 3. */
static void cube_backward(skf_context *context, const skf_tensor *grads, skf_tensor *input_grads)
{
    const double *factor = skf_context_state(context);
    input_grads[0] = skf_mul(grads[0], times(skf_square(skf_context_saved(context, 0)), factor ? *factor : 3));
}

static void cube_function(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    skf_custom(inputs, 1, outputs, 1, .name = "cube", .forward = cube_forward, .backward = cube_backward,
               .state = state, .higher_order = true);
}

static skf_tensor cube(skf_tensor x)
{
    skf_tensor y;
    cube_function(&x, &y, NULL);
    return y;
}

TEST(a_custom_op_has_gradients_of_every_order)
{
    const skf_tensor x = leaf(SKF_FLOATS(1, -2), 2), y = cube(x);
    ASSERT_VALUES(y, 1, -8);
    const skf_tensor first = skf_gradient(skf_sum(y), x, .create_graph = true);
    const skf_tensor second = skf_gradient(skf_sum(first), x, .create_graph = true);
    ASSERT_VALUES(first, 3, 12);
    ASSERT_VALUES(second, 6, -12);
    ASSERT_VALUES(skf_gradient(skf_sum(second), x), 6, 6);
}

TEST(create_graph_is_refused_unless_the_op_allows_it)
{
    skf_tensor x = leaf(SKF_FLOATS(2), 1), y;
    skf_custom(&x, 1, &y, 1, .name = "once", .forward = cube_forward, .backward = cube_backward);
    skf_gradient(y, x, .create_graph = true);
    ASSERT_ERROR(SKF_EGRAD, "once: create_graph needs");
    ASSERT_VALUES(skf_gradient(y, x), 12);
    skf_backward(y);
    ASSERT_ERROR(SKF_EGRAD, "has freed what once saved");
}

TEST(a_saved_tensor_that_was_written_is_an_error)
{
    const skf_tensor x = times(leaf(SKF_FLOATS(2), 1), 1), y = cube(x);
    skf_add_(x, skf_scalar(1));
    skf_backward(y);
    ASSERT_ERROR(SKF_EGRAD, "cube saved tensor 0 at version 0, and add_ has since changed it");
}

/* exp(x), which saves its output, or with a state a value of its own. */
static void exp_forward(skf_context *context, const skf_tensor *inputs, skf_tensor *outputs)
{
    outputs[0] = skf_exp(inputs[0]);
    skf_context_save(context, skf_context_state(context) ? skf_exp(inputs[0]) : outputs[0]);
}

static void exp_backward(skf_context *context, const skf_tensor *grads, skf_tensor *input_grads)
{
    input_grads[0] = skf_mul(grads[0], skf_context_saved(context, 0));
}

static void exp_function(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    skf_custom(inputs, 1, outputs, 1, .forward = exp_forward, .backward = exp_backward, .state = state,
               .higher_order = true);
}

TEST(create_graph_follows_a_saved_output_and_refuses_a_saved_intermediate)
{
    skf_tensor x = leaf(SKF_FLOATS(0, 1), 2), y;
    ck_assert_int_eq(skf_check_gradients(exp_function, &x, 1, .order = 2), SKF_OK);
    exp_function(&x, &y, &x);
    skf_gradient(skf_sum(y), x, .create_graph = true);
    ASSERT_ERROR(SKF_EGRAD, "neither an input nor an output");
    exp_function(&x, &y, NULL);
    skf_mul_(y, skf_scalar(2));
    ASSERT_NEAR(skf_gradient(skf_sum(y), x), 1e-6, 2, 2 * M_E);
}

/* (a, none, b) -> (a * b, a itself, a > b). */
static void several_forward(skf_context *context, const skf_tensor *inputs, skf_tensor *outputs)
{
    for (int i = 0; i < 3; i++)
        skf_context_save(context, inputs[i]);
    outputs[0] = skf_mul(inputs[0], inputs[2]);
    outputs[1] = inputs[0];
    outputs[2] = skf_gt(inputs[0], inputs[2]);
}

static void several_backward(skf_context *context, const skf_tensor *grads, skf_tensor *input_grads)
{
    ck_assert(skf_is_none(grads[2]) && skf_is_none(skf_context_saved(context, 1)) && !skf_context_wants(context, 1));
    if (skf_context_wants(context, 0))
        input_grads[0] = skf_add(skf_mul(grads[0], skf_context_saved(context, 2)), grads[1]);
    if (skf_context_wants(context, 2))
        input_grads[2] = skf_mul(grads[0], skf_context_saved(context, 0));
}

static void several_function(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    (void)state;
    skf_custom(inputs, 3, outputs, 3, .name = "several", .forward = several_forward, .backward = several_backward,
               .higher_order = true);
}

TEST(several_inputs_and_outputs_may_be_absent_unused_or_integer)
{
    skf_tensor inputs[] = {leaf(SKF_FLOATS(1, 5), 2), SKF_NONE, leaf(SKF_FLOATS(3), 1)}, outputs[3];
    several_function(inputs, outputs, NULL);
    ck_assert(skf_requires_grad(outputs[1]) && !skf_requires_grad(outputs[2]));
    ASSERT_VALUES(skf_gradient(skf_sum(outputs[1]), inputs[0], .retain_graph = true), 1, 1);
    skf_backward(skf_sum(outputs[0]));
    ASSERT_VALUES(skf_grad(inputs[0]), 3, 3);
    ASSERT_VALUES(skf_grad(inputs[2]), 6);
    ck_assert_int_eq(skf_check_gradients(several_function, inputs, 3, .output_count = 3, .order = 2), SKF_OK);
}

static void identity_forward(skf_context *context, const skf_tensor *inputs, skf_tensor *outputs)
{
    (void)context;
    outputs[0] = inputs[0];
}

static void reversing_backward(skf_context *context, const skf_tensor *grads, skf_tensor *input_grads)
{
    (void)context;
    skf_mul_(grads[0], skf_scalar(-1));
    input_grads[0] = grads[0];
}

TEST(backward_may_write_its_gradient_without_harming_other_branches)
{
    skf_tensor x = leaf(SKF_FLOATS(1, 2), 2), straight = times(x, 5), reversed;
    skf_custom(&x, 1, &reversed, 1, .forward = identity_forward, .backward = reversing_backward);
    skf_backward(skf_add(straight, reversed), .grad = skf_ones(SKF_DIMS(2)));
    ASSERT_VALUES(skf_grad(x), 4, 4);
}

static int freed;

static void count_free(void *state)
{
    ck_assert(*(double *)state == 3);
    freed++;
}

TEST(state_is_copied_and_freed_once)
{
    double factor = 3;
    skf_tensor x = leaf(SKF_FLOATS(2), 1), y;
#define STATEFUL .backward = cube_backward, .state = &factor, .state_bytes = sizeof factor, .free_state = count_free
    skf_custom(&x, 1, &y, 1, STATEFUL);
    ASSERT_ERROR(SKF_EINVAL, "needs .forward");
    ck_assert_int_eq(freed, 1);
    skf_custom((skf_tensor[]){skf_detach(x)}, 1, &y, 1, .forward = cube_forward, STATEFUL);
    ck_assert_int_eq(freed, 2);
    skf_custom(&x, 1, &y, 1, .forward = cube_forward, STATEFUL);
    ck_assert_int_eq(freed, 2);
    factor = 0;
    ASSERT_VALUES(skf_gradient(y, x), 12);
    ck_assert_int_eq(freed, 3);
}

TEST_LOOP(autocast_treats_inputs_as_asked, 4)
{
    const skf_dtype from_low[] = {SKF_BF16, SKF_BF16, SKF_F32, SKF_BF16};
    const skf_dtype from_f32[] = {SKF_F32, SKF_BF16, SKF_F32, SKF_F32};
    skf_tensor inputs[] = {skf_ones(SKF_DIMS(2), .dtype = SKF_BF16), skf_ones(SKF_DIMS(2))}, y;
    skf_autocast();
    for (int i = 0; i < 2; i++) {
        skf_custom(&inputs[i], 1, &y, 1, .forward = exp_forward, .amp = (skf_custom_amp)index);
        ck_assert_int_eq(skf_dtype_of(y), (i ? from_f32 : from_low)[index]);
    }
}

static void faulty_forward(skf_context *context, const skf_tensor *inputs, skf_tensor *outputs)
{
    const int fault = *(const int *)skf_context_state(context);
    outputs[0] = fault == 0 ? SKF_NONE : skf_clone(inputs[0]);
    if (fault == 1)
        skf_add_(inputs[0], skf_scalar(1));
    if (fault == 2)
        skf_context_fail(context, SKF_ESHAPE, "too wide");
    if (fault == 3)
        skf_context_saved(context, 0);
}

static void faulty_backward(skf_context *context, const skf_tensor *grads, skf_tensor *input_grads)
{
    const int fault = *(const int *)skf_context_state(context);
    input_grads[0] = fault == 4 ? skf_ones(SKF_DIMS(3)) : fault == 5 ? skf_context_saved(context, 0) : grads[0];
    if (fault == 6)
        skf_context_save(context, grads[0]);
}

TEST_LOOP(a_faulty_op_is_named_and_writes_no_gradient, 7)
{
    const struct {
        skf_status status;
        const char *text;
    } faults[] = {{SKF_EINVAL, "faulty: forward did not set output 0"},
                  {SKF_EGRAD, "faulty: forward wrote to input 0"},
                  {SKF_ESHAPE, "faulty: too wide"},
                  {SKF_EINVAL, "faulty: context_saved: only backward can read"},
                  {SKF_ESHAPE, "faulty gave a gradient of shape [3]"},
                  {SKF_EINVAL, "faulty: context_saved: backward asks for saved tensor 0, but forward saved 0"},
                  {SKF_EINVAL, "faulty: context_save: only forward can save"}};
    skf_tensor x = leaf(SKF_FLOATS(1, 2), 2), y;
    skf_custom(&x, 1, &y, 1, .name = "faulty", .forward = faulty_forward, .backward = faulty_backward, .state = &index);
    skf_backward(skf_sum(y));
    ASSERT_ERROR(faults[index].status, faults[index].text);
    ck_assert(skf_is_none(skf_grad(x)));
}

TEST(bad_arguments_are_refused)
{
    skf_tensor x = leaf(SKF_FLOATS(1), 1), y;
    skf_custom(NULL, 1, &y, 1, .forward = cube_forward);
    ASSERT_ERROR(SKF_EINVAL, "the list of inputs is NULL");
    skf_custom(&x, 1, &y, 0, .forward = cube_forward);
    ASSERT_ERROR(SKF_EINVAL, "there are 0 outputs");
    skf_custom(&x, SIZE_MAX, &y, 1, .forward = cube_forward);
    ASSERT_ERROR(SKF_ELIMIT, "inputs");
    skf_custom(&x, 1, &y, 1, .forward = cube_forward, .amp = (skf_custom_amp)9);
    ASSERT_ERROR(SKF_EINVAL, "not a skf_custom_amp");
    skf_check_gradients(cube_function, &x, 1, .order = 3);
    ASSERT_ERROR(SKF_EINVAL, "must be 1 or 2");
    skf_check_gradients(cube_function, (skf_tensor[]){skf_detach(x)}, 1);
    ASSERT_ERROR(SKF_EGRAD, "no input requires grad");
}

TEST(the_checker_names_the_wrong_element)
{
    double factor = 3.001;
    const skf_tensor x = skf_from(SKF_FLOATS(0, 0, 0, 0, 2, 0), SKF_DIMS(2, 3), .requires_grad = true);
    skf_check_gradients(cube_function, &x, 1, .state = &factor);
    ASSERT_ERROR(SKF_EGRAD, "the first derivative by input 0 at [1, 1]");
    ck_assert_int_eq(skf_check_gradients(cube_function, &x, 1, .order = 2), SKF_OK);
    ck_assert_int_eq(skf_check_gradients(cube_function, &x, 1, .dtype = SKF_F32, .samples = 2), SKF_OK);
    ck_assert(skf_is_none(skf_grad(x)));
}

static void detached_backward(skf_context *context, const skf_tensor *grads, skf_tensor *input_grads)
{
    input_grads[0] = skf_mul(grads[0], times(skf_square(skf_detach(skf_context_saved(context, 0))), 3));
}

static void detached_function(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    (void)state;
    skf_custom(inputs, 1, outputs, 1, .forward = cube_forward, .backward = detached_backward, .higher_order = true);
    outputs[0] = skf_dropout(outputs[0], 0.25);
}

TEST(the_checker_repeats_dropout_and_finds_a_wrong_second_derivative)
{
    const skf_tensor x = skf_randn(SKF_DIMS(12), .requires_grad = true);
    ck_assert_int_eq(skf_check_gradients(detached_function, &x, 1), SKF_OK);
    skf_check_gradients(detached_function, &x, 1, .order = 2);
    ASSERT_ERROR(SKF_EGRAD, "the second derivative by input 0");
}
