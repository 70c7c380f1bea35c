/* A replayed step leaves the same values as a plain one, whatever happens between steps. */
#include "tests/cuda/gpu.h"

typedef enum { F32, BF16, SCALED_F16, ZERO_GRAD_FIRST } style;
typedef enum {
    NOTHING,
    NEW_SHAPES,
    NEW_RATE,
    EVALUATES,
    SNAPSHOTS,
    OVERWRITES,
    DRAWS,
    CHURNS,
    UNDOES,
    /* From here on, the step has to be recorded again. */
    NEW_MODE,
    ACCUMULATES,
    FREEZES,
    THAWS,
    NEW_SCHEDULE,
    NEW_CLIPPING,
    NEW_HOOK,
    NEW_LAYER,
    HAPPENINGS
} happening;
enum { STEPS = 12 };

typedef struct {
    style style;
    skf_module *net;
    skf_optimizer *optimizer;
    skf_scaler *scaler;
    int calls;
} trainer;

static skf_tensor loss_of(const trainer *t, skf_tensor x, skf_tensor y, skf_dtype dtype)
{
    SKF_SCOPED;
    if (dtype != SKF_F32)
        skf_autocast(.dtype = dtype);
    return skf_escape(skf_cross_entropy(skf_forward(t->net, x), y));
}

static void training_step(const skf_tensor *inputs, skf_tensor *outputs, void *user)
{
    trainer *t = user;
    t->calls++;
    if (t->style == ZERO_GRAD_FIRST)
        skf_optimizer_zero_grad(t->optimizer);
    const skf_dtype dtype = t->style == BF16 ? SKF_BF16 : t->style == SCALED_F16 ? SKF_F16 : SKF_F32;
    outputs[0] = loss_of(t, skf_mul(inputs[0], skf_scalar(0.5)), inputs[1], dtype);
    skf_backward(skf_scaler_scale(t->scaler, outputs[0]));
    skf_scaler_step(t->scaler, t->optimizer);
    skf_scaler_update(t->scaler);
    if (t->style != ZERO_GRAD_FIRST)
        skf_optimizer_zero_grad(t->optimizer);
}

static skf_tensor summary(skf_tensor t)
{
    return skf_flatten(skf_to(t, .dtype = SKF_F64), 0, -1);
}

static skf_tensor append(skf_tensor list, skf_tensor t)
{
    return skf_cat((skf_tensor[]){list, on_cpu(summary(skf_detach(t)))}, 2, 0);
}

static skf_tensor halve(skf_tensor grad, void *user)
{
    (void)user;
    return skf_mul(grad, skf_scalar(0.5));
}

static void change_settings(trainer *t, happening what, skf_tensor x, skf_tensor y)
{
    SKF_SCOPED;
    const skf_tensor weight = skf_module_tensor(t->net, "0.weight");
    if (what == NEW_MODE)
        skf_module_train(skf_module_child(t->net, "5"), false);
    if (what == FREEZES || what == UNDOES)
        skf_set_requires_grad(weight, false);
    if (what == THAWS || what == UNDOES)
        skf_set_requires_grad(weight, true);
    if (what == NEW_SCHEDULE)
        skf_schedule_step_decay(t->optimizer, 2, 0.5);
    if (what == NEW_CLIPPING)
        skf_optimizer_set_clip(t->optimizer, .value = 0.01);
    if (what == NEW_HOOK || what == UNDOES)
        skf_add_hook(weight, halve, NULL);
    if (what == UNDOES)
        skf_remove_hook(weight, halve, NULL);
    if (what == NEW_LAYER)
        skf_module_replace(t->net, "2", skf_nn_tanh());
    if (what == ACCUMULATES)
        skf_backward(loss_of(t, x, y, SKF_F32));
}

static skf_tensor between_steps(trainer *t, happening what, skf_tensor x, skf_tensor y)
{
    SKF_SCOPED;
    skf_set_grad(false);
    const skf_tensor weight = skf_module_tensor(t->net, "6.weight");
    if (what == NEW_RATE)
        skf_optimizer_set_lr(t->optimizer, SKF_ALL_GROUPS, 0.003);
    if (what == OVERWRITES)
        skf_copy_(weight, skf_mul(weight, skf_scalar(0.5)));
    if (what == CHURNS) {
        skf_empty_cache();
        for (int64_t size = 1; size < 100000; size *= 3)
            skf_full(SKF_DIMS(size), NAN);
    }
    skf_module_train(t->net, false);
    const skf_tensor seen = what == EVALUATES   ? loss_of(t, x, y, SKF_F16)
                            : what == SNAPSHOTS ? skf_reshape(weight, SKF_DIMS(-1))
                            : what == DRAWS     ? skf_randn(SKF_DIMS(3))
                                                : skf_zeros(SKF_DIMS(1));
    skf_module_train(t->net, true);
    return skf_escape(seen);
}

/* Everything that the run saw and left, in one list. */
static skf_tensor train(style how, happening what, bool replayed, int64_t *replays)
{
    SKF_SCOPED;
    skf_tensor seen = skf_zeros(SKF_DIMS(0), .dtype = SKF_F64, .device = "cpu");
    skf_seed(7);
    trainer t = {how, .net = skf_nn_sequential(skf_nn_conv2d(3, 8, .kernel = 3, .padding = 1), skf_nn_batch_norm(8),
                                               skf_nn_relu(), skf_nn_max_pool2d(.kernel = 2), skf_nn_flatten(),
                                               skf_nn_dropout(0.25), skf_nn_linear(72, 5))};
    t.optimizer = skf_adamw(t.net, 0.01, .weight_decay = 0.1);
    t.scaler = skf_scaler_new(.interval = 2, .growth = 8, .disabled = how != SCALED_F16);
    skf_schedule_cosine(t.optimizer, STEPS, .warmup = 2);
    skf_optimizer_set_clip(t.optimizer, .norm = 1);
    skf_set_requires_grad(skf_module_tensor(t.net, "0.weight"), what != THAWS);
    skf_replay *replay = skf_replay_new(training_step, &t);
    skf_tensor side = skf_zeros(SKF_DIMS(1)), loss = SKF_NONE, previous = side;
    for (int step = 0; step < STEPS; step++) {
        const int64_t batch = what == NEW_SHAPES && step % 2 ? 3 : 4;
        const skf_tensor inputs[] = {skf_randn(SKF_DIMS(batch, 3, 6, 6)), skf_randint(SKF_DIMS(batch), 0, 5)};
        if (replayed)
            skf_replay_run(replay, inputs, 2, &loss, 1);
        else
            training_step(inputs, &loss, &t);
        seen = append(append(append(seen, loss), previous), side);
        previous = loss;
        if (step == 5)
            change_settings(&t, what, inputs[0], inputs[1]);
        if ((step == 5 || step == 9) && what < NEW_MODE)
            side = between_steps(&t, what, inputs[0], inputs[1]);
    }
    static const char *const names[] = {"0.weight", "1.bias", "1.running_var", "1.num_batches_tracked", "6.weight"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        seen = append(seen, skf_module_tensor(t.net, names[i]));
    if (how == ZERO_GRAD_FIRST)
        seen = append(seen, skf_grad(skf_module_tensor(t.net, "6.weight")));
    seen = append(append(seen, skf_randn(SKF_DIMS(2))), skf_full(SKF_DIMS(1), skf_scaler_value(t.scaler)));
    *replays = skf_replay_count(replay);
    ASSERT_OK();
    ck_assert_int_eq(t.calls + *replays, STEPS);
    skf_replay_free(replay);
    skf_scaler_free(t.scaler);
    skf_optimizer_free(t.optimizer);
    skf_module_free(t.net);
    return skf_escape(seen);
}

static int64_t compare_runs(style how, happening what)
{
    skf_set_deterministic(true);
    int64_t replays = 0;
    const skf_tensor plain = train(how, what, false, &replays);
    ASSERT_CLOSE(train(how, what, true, &replays), plain, 0);
    return replays;
}

TEST_LOOP(replayed_training_gives_the_bits_of_plain_training, 4 * NEW_MODE + HAPPENINGS - NEW_MODE)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    const style how = index % 4;
    const happening what = index < 4 * NEW_MODE ? index / 4 : index - 3 * NEW_MODE;
    const int64_t replays = compare_runs(how, what);
    if (what == NEW_SHAPES && how != ZERO_GRAD_FIRST)
        ck_assert_int_eq(replays, STEPS - 6);
    else if (what == SNAPSHOTS || what == OVERWRITES)
        ck_assert_int_ge(replays, 3);
    else if (what >= NEW_MODE)
        ck_assert_int_eq(replays, STEPS - 5);
    else if (what != NEW_SHAPES)
        ck_assert_int_eq(replays, STEPS - 3);
}

static void gradient_step(const skf_tensor *inputs, skf_tensor *outputs, void *weight)
{
    skf_autocast(.dtype = SKF_BF16);
    const skf_tensor y = skf_matmul(inputs[0], *(skf_tensor *)weight);
    outputs[0] = skf_requires_grad(y) ? skf_gradient(skf_sum(y), *(skf_tensor *)weight) : y;
}

TEST(thawing_is_noticed_without_an_optimizer_and_behind_a_cached_cast)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    skf_tensor weight = skf_full(SKF_DIMS(1, 1), 3, .requires_grad = true), x = skf_full(SKF_DIMS(1, 1), 2), output;
    skf_replay *replay = skf_replay_new(gradient_step, &weight);
    for (int step = 0; step < 8; step++) {
        skf_set_requires_grad(weight, step >= 4);
        skf_replay_run(replay, &x, 1, &output, 1);
        ASSERT_VALUES(output, step < 4 ? 6 : 2);
    }
    ck_assert_int_eq(skf_replay_count(replay), 3);
    skf_replay_free(replay);
}

TEST(on_the_cpu_the_step_is_simply_called)
{
    ck_assert_int_eq(compare_runs(F32, NEW_SHAPES), 0);
}

typedef enum { IN_PLACE, REASSIGNS, UPLOADS, USES_THE_CPU, SEEDS, WRITES_ITS_INPUT, HABITS, READS } habit;
typedef struct {
    habit habit;
    skf_tensor total, host_total;
    float calls;
} counter;

/* Adds its input to a total, and returns the total. */
static void counting_step(const skf_tensor *inputs, skf_tensor *outputs, void *user)
{
    counter *c = user;
    c->calls++;
    if (c->habit == REASSIGNS)
        skf_assign(&c->total, skf_add(c->total, inputs[0]));
    else
        skf_add_(c->total, c->habit == UPLOADS ? skf_from(&c->calls, SKF_DIMS(1)) : inputs[0]);
    if (c->habit == USES_THE_CPU)
        skf_add_(c->host_total, skf_scalar(1));
    if (c->habit == SEEDS)
        skf_seed((uint64_t)c->calls);
    if (c->habit == WRITES_ITS_INPUT)
        skf_add_(inputs[0], skf_scalar(100));
    if (c->habit == READS)
        skf_item(c->total);
    outputs[0] = c->total;
}

static void count_to(skf_replay *replay, int first, int last)
{
    for (int step = first; step <= last; step++) {
        const skf_tensor input = skf_full(SKF_DIMS(1), step);
        skf_tensor outputs[2];
        ck_assert_int_eq(skf_replay_run(replay, &input, 1, outputs, 2), SKF_OK);
        ASSERT_VALUES(outputs[0], step * (step + 1) / 2.0);
        ASSERT_VALUES(input, step);
        ck_assert(skf_is_none(outputs[1]));
    }
}

TEST_LOOP(a_step_that_cannot_be_repeated_is_called_instead, HABITS)
{
    REQUIRE_GPU();
    counter c = {index, .host_total = skf_zeros(SKF_DIMS(1))};
    skf_set_device("cuda");
    c.total = skf_keep(skf_zeros(SKF_DIMS(1)));
    skf_replay *replay = skf_replay_new(counting_step, &c);
    count_to(replay, 1, 10);
    ck_assert_int_eq(skf_replay_count(replay), index == IN_PLACE ? 7 : 0);
    ASSERT_VALUES(c.host_total, index == USES_THE_CPU ? 10 : 0);
    skf_replay_free(replay);
    skf_drop(c.total);
}

static void start_from(counter *c, double value)
{
    SKF_SCOPED;
    skf_assign(&c->total, skf_full(SKF_DIMS(1), value));
}

TEST(a_freed_tensor_and_a_reset_each_bring_a_new_recording)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    counter c = {.habit = IN_PLACE};
    start_from(&c, 0);
    skf_replay *replay = skf_replay_new(counting_step, &c, .warmup = 1);
    count_to(replay, 1, 4);
    start_from(&c, 10);
    count_to(replay, 5, 8);
    skf_replay_reset(replay);
    count_to(replay, 9, 12);
    ck_assert_int_eq(skf_replay_count(replay), 6);
    skf_replay_free(replay);
    skf_drop(c.total);
}

TEST(a_host_read_inside_the_step_is_an_error_that_loses_no_work)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    counter c = {READS, .total = skf_zeros(SKF_DIMS(1))};
    skf_replay *replay = skf_replay_new(counting_step, &c);
    count_to(replay, 1, 2);
    skf_tensor tensor = skf_full(SKF_DIMS(1), 3), outputs[2];
    skf_replay_run(replay, &tensor, 1, outputs, 2);
    ASSERT_ERROR(SKF_EUNSUPPORTED, "the step reads a tensor on the host");
    c.habit = IN_PLACE;
    count_to(replay, 4, 7);
    ck_assert_int_eq(skf_replay_count(replay), 2);
    skf_replay_free(replay);
}

TEST(a_replay_counts_as_a_write_and_waits_for_errors_to_be_cleared)
{
    REQUIRE_GPU();
    skf_set_device("cuda");
    counter c = {IN_PLACE, .total = skf_zeros(SKF_DIMS(1))};
    skf_replay *replay = skf_replay_new(counting_step, &c);
    count_to(replay, 1, 4);
    skf_set_fusion(false);
    const skf_tensor product = skf_mul(skf_ones(SKF_DIMS(1), .requires_grad = true), c.total);
    skf_set_fusion(true);
    count_to(replay, 5, 5);
    ck_assert_int_eq(skf_replay_count(replay), 2);
    skf_tensor input = skf_ones(SKF_DIMS(1)), outputs[2];
    skf_backward(product);
    skf_replay_run(replay, &input, 1, outputs, 2);
    ASSERT_ERROR(SKF_EGRAD, "replay_run");
    ASSERT_VALUES(c.total, 15);
    skf_replay_free(replay);
}

static void calls_itself(const skf_tensor *inputs, skf_tensor *outputs, void *user)
{
    skf_replay_run(*(skf_replay **)user, inputs, 0, outputs, 0);
}

TEST(bad_arguments_are_named)
{
    ck_assert_ptr_null(skf_replay_new(NULL, NULL));
    ASSERT_ERROR(SKF_EINVAL, "step is NULL");
    ck_assert_ptr_null(skf_replay_new(calls_itself, NULL, .max_graphs = 65));
    ASSERT_ERROR(SKF_EINVAL, "max_graphs=65");
    skf_replay *replay = skf_replay_new(calls_itself, &replay);
    skf_tensor tensors[SKF_MAX_REPLAY_TENSORS + 1] = {skf_ones(SKF_DIMS(1), .requires_grad = true)};
    skf_replay_run(NULL, NULL, 0, NULL, 0);
    ASSERT_ERROR(SKF_EINVAL, "replay is NULL");
    skf_replay_run(replay, NULL, 1, NULL, 0);
    ASSERT_ERROR(SKF_EINVAL, "inputs is NULL");
    skf_replay_run(replay, tensors, 1, NULL, 0);
    ASSERT_ERROR(SKF_EGRAD, "input 0 requires grad");
    skf_replay_run(replay, tensors, SKF_MAX_REPLAY_TENSORS + 1, NULL, 0);
    ASSERT_ERROR(SKF_ELIMIT, "the limit for each is 16");
    skf_replay_run(replay, NULL, 0, NULL, 0);
    ASSERT_ERROR(SKF_EINVAL, "inside its own step");
    skf_replay_free(replay);
    skf_replay_free(NULL);
}
