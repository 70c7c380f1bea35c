/* Whole models train as they do in PyTorch, and in constant memory. `make references` writes the expected values. */
#include "tests/models/networks.h"

enum { STEPS = 10, MOST_PARAMETERS = 64 };

typedef struct {
    const char *reference; /* from the root of the project */
    skf_module *(*build)(void);
    skf_tensor (*loss)(skf_module *model, uint64_t *state, skf_dtype dtype, const char *device);
    bool adamw;
} recipe;

static const recipe recipes[] = {
    {"tests/models/references/resnet.safetensors", small_resnet, image_loss, false},
    {"tests/models/references/unet.safetensors", small_unet, image_loss, false},
    {"tests/models/references/lstm.safetensors", small_lstm, token_loss, true},
    {"tests/models/references/gpt.safetensors", small_gpt, token_loss, true},
};
enum { RECIPE_COUNT = sizeof recipes / sizeof *recipes };

typedef struct {
    const recipe *recipe;
    skf_dtype dtype;
    const char *device;
    uint64_t state;
    skf_module *model;
    skf_optimizer *optimizer;
} training;

static training start(const recipe *r, skf_dtype dtype, const char *device)
{
    SKF_SCOPED;
    training t = {r, dtype, device, 1, r->build(), NULL};
    skf_module_to(t.model, .dtype = dtype, .device = device);
    skf_set_grad(false);
    skf_tensor parameters[MOST_PARAMETERS];
    const int64_t count = skf_module_parameters(t.model, parameters, MOST_PARAMETERS);
    ck_assert_int_le(count, MOST_PARAMETERS);
    for (int64_t i = 0; i < count; i++) {
        const skf_dims shape = skf_shape(parameters[i]);
        const double reach = shape.rank == 1 ? 1 : 1.5 / sqrt((double)count_elements(shape) / (double)shape.dim[0]);
        skf_copy_(parameters[i], draw_tensor(&t.state, shape, -reach, reach, dtype));
    }
    t.optimizer = r->adamw ? skf_adamw(t.model, 0.01, .eps = 1e-4, .weight_decay = 0.1)
                           : skf_sgd(t.model, 0.05, .momentum = 0.9, .weight_decay = 0.01);
    return t;
}

static double take_step(training *t)
{
    SKF_SCOPED;
    skf_optimizer_zero_grad(t->optimizer);
    const skf_tensor loss = t->recipe->loss(t->model, &t->state, t->dtype, t->device);
    skf_backward(loss);
    skf_optimizer_step(t->optimizer);
    return skf_item(loss);
}

static void finish(training *t)
{
    skf_optimizer_free(t->optimizer);
    skf_module_free(t->model);
}

/* Ten steps feed each rounding back into the weights. */
static double tolerance_after_training(skf_dtype dtype)
{
    return dtype == SKF_F64 ? 1e-9 : 2e-4;
}

static bool compare_with_expected(const skf_named_tensor *entry, void *expected)
{
    ASSERT_CLOSE(entry->tensor, skf_module_tensor(expected, entry->name),
                 tolerance_after_training(skf_dtype_of(entry->tensor)));
    return true;
}

static void check_ten_steps(const recipe *r, skf_dtype dtype, const char *device)
{
    skf_module *expected = r->build();
    skf_module_to(expected, .dtype = SKF_F64);
    const skf_tensor expected_losses =
        skf_module_add_buffer(expected, "losses", skf_zeros(SKF_DIMS(STEPS), .dtype = SKF_F64));
    skf_load(r->reference, expected);
    ASSERT_OK();

    training t = start(r, dtype, device);
    double losses[STEPS];
    for (int step = 0; step < STEPS; step++)
        losses[step] = take_step(&t);
    ASSERT_OK();
    ASSERT_CLOSE(skf_from(losses, SKF_DIMS(STEPS), .dtype = SKF_F64), expected_losses, tolerance_after_training(dtype));
    skf_module_visit(t.model, compare_with_expected, expected);
    finish(&t);
    skf_module_free(expected);
}

TEST_LOOP(ten_steps_give_the_losses_and_weights_of_pytorch, 4 * RECIPE_COUNT)
{
    skf_set_fusion(index & 2);
    skf_set_layout_autotune(index & 2);
    check_ten_steps(&recipes[index / 4], index & 1 ? SKF_F32 : SKF_F64, "cpu");
}

TEST_LOOP(ten_steps_on_cuda_give_the_losses_and_weights_of_pytorch, 2 * RECIPE_COUNT)
{
    REQUIRE_CUDA();
    skf_set_tf32(false, false);
    check_ten_steps(&recipes[index / 2], index & 1 ? SKF_F32 : SKF_F64, "cuda");
}

static void check_steady_memory(const recipe *r, int steps)
{
    training t = start(r, SKF_F32, "cpu");
    take_step(&t);
    take_step(&t);
    const int64_t tensors = skf_counter(SKF_LIVE_TENSORS), bytes = skf_counter(SKF_LIVE_BYTES);
    for (int step = 2; step < steps; step++) {
        ck_assert(isfinite(take_step(&t)));
        ck_assert_int_eq(skf_counter(SKF_LIVE_TENSORS), tensors);
        ck_assert_int_eq(skf_counter(SKF_LIVE_BYTES), bytes);
    }
    finish(&t);
}

TEST(a_thousand_steps_leave_live_tensors_and_bytes_unchanged)
{
    check_steady_memory(&recipes[0], 1000);
}

TEST_LOOP(no_model_grows_with_or_without_autocast, 2 * RECIPE_COUNT)
{
    if (index & 1)
        skf_autocast();
    check_steady_memory(&recipes[index / 2], 20);
}
