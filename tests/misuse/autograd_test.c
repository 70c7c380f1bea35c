/* Misuse of backward passes, hooks, custom ops and checkpointed functions, whose callbacks misbehave too. */
#include "tests/misuse/misuse.h"

/* What a callback gives in place of `right`. */
static skf_tensor or_anything(skf_tensor right)
{
    if (!rarely(6))
        return right;
    now.unruly = true;
    return flag() ? no_tensor() : skf_ones(SKF_DIMS(below(4), 2), .dtype = SKF_F32 + below(SKF_BOOL));
}

/* The output of a graph over `input`, which may have been spent or written to. */
static skf_tensor output_of(skf_tensor input)
{
    const skf_tensor y = skf_exp(input);
    if (wild())
        skf_backward(skf_sum(y));
    if (wild())
        skf_fill_(skf_detach(y), 1);
    return wild() ? tensor() : y;
}

#define PASS                                                                                       \
    OPTIONS(skf_backward_options, .grad = rarely(4) ? SKF_NONE : tensor(), .retain_graph = flag(), \
            .create_graph = flag())

MISUSE(backward_with)
{
    const skf_backward_options *options = PASS;
    TRY(backward_with, output_of(leaf()), options);
}

MISUSE(gradient_with)
{
    const skf_tensor input = leaf();
    TRY(gradient_with, output_of(input), wild() ? tensor() : input, PASS);
}

MISUSE(backward_many_with)
{
    const skf_tensor x = leaf(), y = output_of(x), outputs[] = {y, flag() ? y : output_of(y)};
    const skf_tensor inputs[] = {wild() ? tensor() : x, flag() ? x : y};
    skf_tensor results[2] = {{0}};
    const bool returns = flag();
    TRY(backward_many_with, OR_NULL(outputs), limited(2),
        OPTIONS(skf_backward_many_options, .grads = parts(), .inputs = returns != wild() ? inputs : NULL,
                .results = returns != wild() ? results : NULL, .input_count = limited(returns ? 2 : 0),
                .retain_graph = flag(), .create_graph = flag(), .allow_unused = flag()));
    follow(results[0]);
}

static skf_tensor with_gradient(void)
{
    const skf_tensor t = leaf();
    skf_backward(skf_sum(skf_exp(t)), .create_graph = flag());
    follow(t);
    return t;
}

MISUSE_CALL(grad, with_gradient())
MISUSE_VOID(clear_grad, with_gradient())
MISUSE_CALL(retain_grad, intermediate())
MISUSE_CALL(detach, tensor())
MISUSE_CALL(requires_grad, tensor())
MISUSE_CALL(set_requires_grad, with_gradient(), flag())

static skf_tensor hook(skf_tensor grad, void *user)
{
    if (rarely(6))
        skf_remove_hook(*(const skf_tensor *)user, hook, user);
    if (rarely(6))
        skf_clear_grad(*(const skf_tensor *)user);
    if (rarely(6))
        skf_neg_(grad);
    return or_anything(flag() ? SKF_NONE : grad);
}

static skf_tensor hooked;

MISUSE(add_hook)
{
    hooked = flag() ? intermediate() : with_gradient();
    TRY(add_hook, hooked, OR_NULL(hook), &hooked);
}

MISUSE(remove_hook)
{
    hooked = intermediate();
    skf_add_hook(hooked, hook, &hooked);
    TRY(remove_hook, wild() ? tensor() : hooked, OR_NULL(hook), OR_NULL(&hooked));
}

/* A call to try inside the op's functions. */
static void (*in_forward)(skf_context *context), (*in_backward)(skf_context *context);

static void custom_forward(skf_context *context, const skf_tensor *inputs, skf_tensor *outputs)
{
    skf_context_save(context, inputs[0]);
    if (in_forward)
        in_forward(context);
    outputs[0] = or_anything(flag() ? inputs[0] : skf_neg(inputs[0]));
}

static void custom_backward(skf_context *context, const skf_tensor *output_grads, skf_tensor *input_grads)
{
    if (in_backward)
        in_backward(context);
    input_grads[0] = or_anything(skf_mul(output_grads[0], skf_context_saved(context, 0)));
}

static int states_freed;

static void free_state(void *state)
{
    (void)state;
    states_freed++;
}

/* The callbacks take the first input and set the first output, so no call is told of fewer. */
static size_t operand_count(size_t count)
{
    const size_t spoiled = limited(count);
    return spoiled ? spoiled : 1;
}

#define STATE                                                                                     \
    .state = MAYBE(&states_freed), .state_bytes = wild() ? SIZE_MAX : MAYBE(sizeof states_freed), \
    .free_state = MAYBE(free_state)

MISUSE(custom_with)
{
    skf_tensor outputs[2] = {{0}};
    const skf_custom_options *options =
        OPTIONS(skf_custom_options, .name = text(MAYBE("mine")), .forward = OR_NULL(custom_forward),
                .backward = OR_NULL(custom_backward), STATE, .amp = choice(4), .higher_order = flag());
    TRY(custom_with, parts(), operand_count(MOST_PARTS), OR_NULL(outputs), wild() ? limited(2) : 1, options);
    follow(outputs[0]);
}

/* Runs a custom op both ways, and makes a call where it belongs or, if that is spoiled, where it does not. */
static void inside_custom_op(void (*call)(skf_context *context), bool belongs_in_forward)
{
    in_forward = belongs_in_forward != wild() ? call : NULL;
    in_backward = in_forward ? NULL : call;
    const skf_tensor x = skf_ones(now.shape, .requires_grad = true);
    skf_tensor y;
    enter_callback();
    skf_custom(&x, 1, &y, 1, .forward = custom_forward, .backward = custom_backward, .higher_order = true);
    skf_backward(skf_sum(y), .create_graph = flag());
    leave_callback();
    in_forward = in_backward = NULL;
}

#define IN_CONTEXT(name, belongs_in_forward, ...)         \
    static void try_##name(skf_context *context)          \
    {                                                     \
        __VA_ARGS__;                                      \
    }                                                     \
    MISUSE(name)                                          \
    {                                                     \
        inside_custom_op(try_##name, belongs_in_forward); \
    }
IN_CONTEXT(context_state, flag(), TRY(context_state, OR_NULL(context)))
IN_CONTEXT(context_save, true, TRY(context_save, OR_NULL(context), tensor()))
IN_CONTEXT(context_saved, false, TRY(context_saved, OR_NULL(context), (size_t)number(0)))
IN_CONTEXT(context_wants, flag(), TRY(context_wants, OR_NULL(context), (size_t)number(0)))
IN_CONTEXT(context_fail, flag(), TRY_VOID(context_fail, OR_NULL(context), choice(SKF_EUNSUPPORTED + 1), text("why")))

static void function(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    (void)state;
    if (rarely(12))
        skf_neg_(inputs[0]);
    if (rarely(12))
        skf_backward(skf_sum(inputs[0]));
    outputs[0] = or_anything(skf_exp(skf_tanh(inputs[0])));
}

MISUSE(recompute_with)
{
    skf_tensor outputs[2] = {{0}};
    TRY(recompute_with, OR_NULL(function), parts(), operand_count(MOST_PARTS), OR_NULL(outputs),
        wild() ? limited(2) : 1, OPTIONS(skf_recompute_options, STATE));
    follow(outputs[0]);
}

MISUSE_COSTLY(check_gradients_with, 2)
{
    now.shape = SKF_DIMS(below(3), 2);
    TRY(check_gradients_with, OR_NULL(function), parts(), operand_count(2),
        OPTIONS(skf_check_gradients_options, .output_count = wild() ? limited(2) : 0, .order = small(below(3)),
                .dtype = dtype(0), .step = real(0), .tolerance = real(0), .samples = number(MAYBE(1))));
}

static void step(const skf_tensor *inputs, skf_tensor *outputs, void *has_operands)
{
    if (*(const bool *)has_operands)
        outputs[0] = or_anything(skf_neg(inputs[0]));
}

static bool has_operands;

static skf_replay *replay(void)
{
    skf_replay *made = wild() ? NULL : skf_replay_new(step, &has_operands);
    own(REPLAY, made);
    return made;
}

MISUSE_CALL(replay_new_with, OR_NULL(step), &has_operands,
            OPTIONS(skf_replay_options, .warmup = small(0), .max_graphs = small(0)))
MISUSE_VOID(replay_reset, replay())
MISUSE_CALL(replay_count, replay())
MISUSE_VOID(replay_free, disown(replay()))

MISUSE(replay_run)
{
    const skf_tensor inputs[] = {untracked(now.shape), untracked(now.shape)};
    skf_tensor outputs[SKF_MAX_REPLAY_TENSORS] = {{0}};
    const size_t input_count = limited(2), output_count = limited(2);
    has_operands = input_count && output_count;
    TRY(replay_run, replay(), OR_NULL(inputs), input_count, OR_NULL(outputs), output_count);
    follow(outputs[0]);
}
