/* Activation checkpointing gives the gradients of the plain program, or an error. */
#include "tests/scarce.h"

typedef struct {
    skf_tensor weight, mean, variance, calls;
    double scale;
    int runs;
} block;

static block new_block(void)
{
    skf_seed(1);
    return (block){skf_randn(SKF_DIMS(8, 1, 1), .requires_grad = true), skf_zeros(SKF_DIMS(8)), skf_ones(SKF_DIMS(8)),
                   skf_zeros(SKF_DIMS(1)), .scale = 2};
}

static skf_tensor new_input(void)
{
    return skf_randn(SKF_DIMS(4, 8, 6, 6), .requires_grad = true);
}

/* Large enough to be fused, with captured parameters, random draws and writes inside and outside. */
static void run_block(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    block *b = state;
    b->runs++;
    skf_tensor h = skf_mul(inputs[0], b->weight);
    for (int i = 0; i < 2; i++)
        h = skf_relu(skf_add(skf_batch_norm(h, .running_mean = b->mean, .running_var = b->variance), inputs[0]));
    skf_add_(b->calls, skf_scalar(1));
    h = skf_mul(skf_dropout(h, 0.3), skf_add(b->calls, skf_scalar(b->scale)));
    skf_tanh_(h);
    outputs[0] = skf_mul(h, b->weight);
}

static skf_tensor loss_of(block *b, skf_tensor x, bool recomputes)
{
    skf_tensor y;
    if (recomputes)
        skf_recompute(run_block, &x, 1, &y, 1, .state = b);
    else
        run_block(&x, &y, b);
    return skf_sum(skf_mul(y, skf_randn(skf_shape(y))));
}

enum { BACKWARD, GRADIENT, SECOND_ORDER, TWICE, AUTOCAST, UNFUSED, WAYS };

TEST_LOOP(gradients_buffers_and_the_random_stream_match_the_plain_program, WAYS)
{
    skf_tensor results[2][6];
    for (int recomputes = 0; recomputes < 2; recomputes++) {
        block b = new_block();
        const skf_tensor x = new_input();
        const skf_scope forward = skf_scope_begin();
        skf_set_fusion(index != UNFUSED);
        if (index == AUTOCAST)
            skf_autocast(.level = SKF_AMP_O2);
        skf_tensor loss = skf_escape(loss_of(&b, x, recomputes));
        skf_scope_end(forward);
        if (index == SECOND_ORDER)
            loss = skf_sum(skf_square(skf_gradient(loss, x, .create_graph = true)));
        if (index == TWICE)
            skf_backward(loss, .retain_graph = true);
        if (index != GRADIENT)
            skf_backward(loss);
        skf_tensor *result = results[recomputes];
        result[0] = index == GRADIENT ? skf_gradient(loss, b.weight) : skf_grad(b.weight);
        result[1] = index == GRADIENT ? x : skf_grad(x);
        result[2] = b.mean;
        result[3] = b.variance;
        result[4] = b.calls;
        result[5] = skf_randn(SKF_DIMS(3));
        ASSERT_OK();
        ck_assert_int_eq(b.runs, 1 + recomputes * (index == SECOND_ORDER || index == TWICE ? 2 : 1));
    }
    for (int i = 0; i < 6; i++)
        ASSERT_CLOSE(results[1][i], results[0][i], 0);
}

TEST(what_changes_outside_before_backward_does_not_change_the_gradient)
{
    block plain = new_block();
    const skf_tensor x = skf_detach(new_input()), expected = skf_gradient(loss_of(&plain, x, false), plain.weight);
    block b = new_block();
    const skf_tensor weight = b.weight, other = skf_detach(new_input()), loss = loss_of(&b, other, true);
    skf_fill_(skf_detach(weight), 7);
    skf_fill_(other, 0);
    b.weight = skf_ones(SKF_DIMS(8, 1, 1));
    b.scale = 100;
    ASSERT_CLOSE(skf_gradient(loss, weight), expected, 0);
}

typedef struct {
    int64_t row;
    double slope, fill;
} settings;

static void configured(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    const settings *s = state;
    const skf_tensor leaky = skf_leaky_relu(skf_select(inputs[0], 0, s->row), s->slope);
    outputs[0] = skf_sum(skf_square(skf_mul(leaky, skf_full(SKF_DIMS(1), s->fill))));
}

/* The slope of (fill * slope * x)^2 at x = -4 is -8. */
TEST(the_second_run_has_the_options_of_the_first)
{
    settings s = {.row = 0, .slope = 0.5, .fill = 2};
    skf_tensor x = skf_from(SKF_FLOATS(-4, -7), SKF_DIMS(2, 1), .requires_grad = true), y;
    skf_recompute(configured, &x, 1, &y, 1, .state = &s);
    s = (settings){.row = 1, .slope = 3, .fill = 5};
    skf_gradient(y, x);
    ASSERT_ERROR(SKF_EGRAD, "skf_full has another value before op 3, mul");
    s.fill = 2;
    ASSERT_VALUES(skf_gradient(y, x), -8, 0);
}

static void chain(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    outputs[0] = inputs[0];
    for (int i = 0; i < *(const int *)state; i++)
        outputs[0] = skf_sin(outputs[0]);
}

TEST(activations_are_not_kept)
{
    enum { BYTES = 40000, SEGMENTS = 8 };
    int length = 8;
    const skf_tensor x = skf_randn(SKF_DIMS(BYTES / 4), .requires_grad = true);
    const int64_t before = skf_counter(SKF_LIVE_BYTES);
    skf_reset_peak_bytes();
    const skf_scope scope = skf_scope_begin();
    skf_tensor y = x;
    for (int i = 0; i < SEGMENTS; i++)
        skf_recompute(chain, &y, 1, &y, 1, .state = &length);
    const skf_tensor loss = skf_escape(skf_sum(y));
    skf_scope_end(scope);
    ck_assert_int_lt(skf_counter(SKF_LIVE_BYTES) - before, SEGMENTS * BYTES);
    skf_backward(loss);
    ck_assert_int_lt(skf_counter(SKF_PEAK_BYTES) - before, (SEGMENTS + length + 4) * BYTES);
    ck_assert_int_lt(skf_counter(SKF_LIVE_BYTES) - before, 2 * BYTES);
}

static void nested(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    int length = 2;
    (void)state;
    skf_recompute(chain, inputs, 1, outputs, 1, .state = &length, .state_bytes = sizeof length);
    outputs[1] = skf_mul(outputs[0], inputs[1]);
}

static void recomputed_nested(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    skf_recompute(nested, inputs, 2, outputs, 2, .state = state);
}

TEST(segments_nest_and_have_several_inputs_and_outputs)
{
    const skf_tensor inputs[] = {skf_randn(SKF_DIMS(3), .requires_grad = true),
                                 skf_randn(SKF_DIMS(2, 3), .requires_grad = true)};
    ck_assert_int_eq(skf_check_gradients(recomputed_nested, inputs, 2, .output_count = 2, .order = 2), SKF_OK);
}

TEST_LOOP(other_ops_the_second_time_are_an_error, 2)
{
    int length = 2;
    skf_tensor x = skf_ones(SKF_DIMS(1), .requires_grad = true), y;
    skf_recompute(chain, &x, 1, &y, 1, .state = &length);
    length = index ? 3 : 1;
    skf_backward(y);
    ASSERT_ERROR(SKF_EGRAD, index ? "op 3 was the end and is now sin" : "op 2 was sin and is now the end");
    ck_assert(skf_is_none(skf_grad(x)));
    length = 2;
    ASSERT_NEAR(skf_gradient(y, x), 1e-6, cos(1) * cos(sin(1)));
}

static void misbehave(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    const int fault = *(const int *)state;
    outputs[0] = fault == 0 ? SKF_NONE : skf_sin(inputs[0]);
    if (fault == 1)
        skf_gradient(outputs[0], inputs[0]);
    if (fault == 2)
        skf_relu_(inputs[0]);
}

TEST_LOOP(what_cannot_be_repeated_is_refused, 3)
{
    const char *texts[] = {"did not set output 0", "cannot start inside a checkpointed", "to a tensor from outside it"};
    skf_tensor x = skf_neg(skf_ones(SKF_DIMS(1), .requires_grad = true)), y;
    skf_recompute(misbehave, &x, 1, &y, 1, .state = &index);
    ASSERT_ERROR(index ? SKF_EGRAD : SKF_EINVAL, texts[index]);
    ASSERT_VALUES(x, -1);
}

static skf_module *new_module(bool recomputes)
{
    skf_seed(2);
    skf_module *m = skf_nn_sequential(skf_nn_conv2d(8, 8, .kernel = 3), skf_nn_batch_norm(8), skf_nn_relu(),
                                      skf_nn_dropout(0.5), skf_nn_flatten(), skf_nn_linear(128, 3));
    skf_module_set_recompute(m, recomputes);
    return m;
}

TEST_LOOP(a_module_trains_as_it_would_unchecked, 2)
{
    skf_module *modules[2];
    for (int recomputes = 0; recomputes < 2; recomputes++) {
        skf_module *m = modules[recomputes] = new_module(recomputes);
        skf_optimizer *optimizer = skf_sgd(m, 0.1);
        for (int step = 0; step < 3; step++) {
            SKF_SCOPED;
            skf_autocast(.level = index ? SKF_AMP_O1 : SKF_AMP_O0);
            const skf_tensor y = skf_forward(m, skf_detach(new_input()));
            skf_optimizer_zero_grad(optimizer);
            skf_backward(skf_mean(skf_square(y)));
            skf_optimizer_step(optimizer);
        }
        skf_optimizer_free(optimizer);
    }
    const char *names[] = {"0.weight", "1.weight", "1.running_var", "5.bias"};
    for (size_t i = 0; i < 4; i++)
        ASSERT_CLOSE(skf_module_tensor(modules[1], names[i]), skf_module_tensor(modules[0], names[i]), 0);
    ASSERT_VALUES(skf_module_tensor(modules[1], "1.num_batches_tracked"), 3);
    skf_module_free(modules[0]);
    skf_module_free(modules[1]);
}

TEST(a_module_that_changed_mode_or_was_freed_is_an_error)
{
    skf_module *m = new_module(true);
    const skf_tensor loss = skf_sum(skf_forward(m, new_input()));
    skf_module_train(skf_module_child(m, "1"), false);
    skf_backward(loss, .retain_graph = true);
    ASSERT_ERROR(SKF_EGRAD, "training or evaluation mode");
    skf_module_free(m);
    skf_backward(loss);
    ASSERT_ERROR(SKF_ESTALE, "running a checkpointed function again: forward: the module has been freed");
}

static void copy_forward(skf_context *context, const skf_tensor *inputs, skf_tensor *outputs)
{
    skf_context_save(context, inputs[0]);
    outputs[0] = inputs[0];
}

static void weigh_backward(skf_context *context, const skf_tensor *grads, skf_tensor *input_grads)
{
    input_grads[0] = skf_mul(grads[0], skf_context_saved(context, 0));
}

static void run_block_and_custom_op(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    run_block(inputs, outputs, state);
    skf_custom(outputs, 1, outputs, 1, .forward = copy_forward, .backward = weigh_backward, .state_bytes = 8);
}

static double gradient_norm(int64_t allowed)
{
    SKF_SCOPED;
    block b = new_block();
    skf_tensor x = new_input(), y;
    fail_allocation_after(allowed);
    skf_recompute(run_block_and_custom_op, &x, 1, &y, 1, .state = &b, .state_bytes = sizeof b);
    return skf_item(skf_vector_norm(skf_gradient(skf_sum(y), b.weight)));
}

TEST(each_failed_allocation_is_an_error_or_harmless)
{
    const double expected = gradient_norm(INT64_MAX);
    ck_assert(!allocation_failed() && expected > 0);
    int errors = 0;
    for (int64_t allowed = 0;; allowed++) {
        const double result = gradient_norm(allowed);
        const bool failed = allocation_failed();
        ck_assert_msg(skf_error() == SKF_ENOMEM || (skf_error() == SKF_OK && result == expected), "%s",
                      skf_error_message());
        errors += skf_error() == SKF_ENOMEM;
        skf_error_clear();
        if (!failed)
            break;
    }
    ck_assert_int_gt(errors, 5);
}

/* Residual blocks reach every fused pattern, and a transformer has attention, tied weights and dropout. */
TEST_LOOP(ready_models_get_the_same_gradients_and_pass_the_check_for_nans, 2)
{
    skf_module *m =
        index ? skf_nn_gpt2(.vocabulary = 50, .context = 16, .width = 64, .layers = 2, .heads = 2, .dropout = 0.1)
              : skf_nn_resnet(18, .classes = 3);
    const skf_tensor x = index ? skf_randint(SKF_DIMS(2, 16), 0, 50) : skf_randn(SKF_DIMS(4, 3, 32, 32));
    skf_tensor first, grads[3];
    skf_module_parameters(m, &first, 1);
    for (int way = 0; way < 3; way++) {
        skf_seed(4);
        skf_module_set_recompute(skf_module_child(m, index ? "h.0" : "layer1.0"), way == 1);
        skf_module_set_recompute(skf_module_child(m, index ? "h.1" : "layer2"), way == 1);
        skf_set_check_finite(way == 2);
        grads[way] = skf_gradient(skf_mean(skf_square(skf_forward(m, x))), first);
    }
    ASSERT_OK();
    ASSERT_CLOSE(grads[1], grads[0], 1e-6);
    skf_module_free(m);
}
