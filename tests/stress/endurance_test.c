/* Long runs on ever-changing shapes, through which resident memory stays flat: every cache has a bound. */
#include "tests/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { STEPS = 100000, SETTLED = STEPS / 5, SLACK_BYTES = 2 << 20 }; /* the slack is 26 bytes a step */

static int64_t resident_bytes(void)
{
    char line[128] = "", *rest = NULL;
    FILE *file = fopen("/proc/self/statm", "r");
    ck_assert(file && fgets(line, sizeof line, file));
    fclose(file);
    strtoll(line, &rest, 10);
    return strtoll(rest, NULL, 10) * sysconf(_SC_PAGESIZE);
}

static int64_t between(int64_t low, int64_t high)
{
    return (int64_t)skf_item(skf_randint(SKF_DIMS(1), low, high + 1));
}

static void assert_flat(void (*step)(int64_t number, void *user), void *user)
{
    int64_t settled = 0, highest = 0;
    for (int64_t number = 0; number < STEPS && skf_error() == SKF_OK; number++) {
        SKF_SCOPED;
        step(number, user);
        if (number % 100 == 99) {
            int64_t *peak = number < SETTLED ? &settled : &highest;
            const int64_t now = resident_bytes();
            *peak = now > *peak ? now : *peak;
        }
    }
    ASSERT_OK();
    printf("resident: at most %.1f MiB in the first %d steps, and %.1f in the rest\n", (double)settled / (1 << 20),
           SETTLED, (double)highest / (1 << 20));
    fflush(stdout);
    ck_assert_int_le(highest, settled + SLACK_BYTES);
}

typedef struct {
    skf_module *net;
    skf_optimizer *optimizer;
    skf_scaler *scaler;
    skf_ema *ema;
} trainer;

static void learn(const trainer *t, skf_tensor logits)
{
    const skf_tensor labels = skf_randint(SKF_DIMS(skf_size(logits, 0)), 0, skf_size(logits, 1));
    skf_optimizer_zero_grad(t->optimizer);
    skf_backward(skf_scaler_scale(t->scaler, skf_cross_entropy(logits, labels)));
    skf_scaler_step(t->scaler, t->optimizer);
    skf_scaler_update(t->scaler);
    skf_ema_update(t->ema);
}

static void train_and_free(skf_module *net, void (*step)(int64_t number, void *user))
{
    trainer t = {net, skf_adamw(net, 1e-4), skf_scaler_new(), skf_ema_new(net, 0.99)};
    assert_flat(step, &t);
    ck_assert_int_eq(skf_optimizer_steps(t.optimizer), STEPS);
    skf_ema_free(t.ema);
    skf_scaler_free(t.scaler);
    skf_optimizer_free(t.optimizer);
    skf_module_free(net);
}

/* One of 15,000 shapes. */
static skf_tensor images(void)
{
    const int64_t batch = between(2, 25), height = between(4, 28), width = between(4, 28);
    return skf_randn(SKF_DIMS(batch, 3, height, width));
}

static skf_module *convnet(void)
{
    return skf_nn_sequential(
        skf_nn_conv2d(3, 8, .kernel = 3, .padding = 1), skf_nn_batch_norm(8), skf_nn_relu(),
        skf_nn_max_pool2d(.kernel = 2), skf_nn_conv2d(8, 8, .kernel = 3, .padding = 1, .groups = 8),
        skf_nn_conv2d(8, 16, .kernel = 3, .stride = 2, .padding = 2, .dilation = 2, .groups = 2),
        skf_nn_group_norm(4, 16), skf_nn_silu(), skf_nn_conv_transpose2d(16, 8, .kernel = 2, .stride = 2),
        skf_nn_global_avg_pool(), skf_nn_flatten(), skf_nn_dropout(0.1), skf_nn_linear(8, 10));
}

static void image_step(int64_t number, void *user)
{
    const trainer *t = user;
    skf_autocast(.level = number % 4 == 0 ? SKF_AMP_O1 : SKF_AMP_O0);
    learn(t, skf_forward(t->net, images()));
}

TEST(training_on_images_of_changing_size_keeps_memory_flat)
{
    train_and_free(convnet(), image_step);
}

static void text_step(int64_t number, void *user)
{
    const trainer *t = user;
    skf_module_set_recompute(t->net, number % 3 == 0);
    const int64_t batch = between(1, 8), length = between(1, 48);
    learn(t, skf_flatten(skf_forward(t->net, skf_randint(SKF_DIMS(batch, length), 0, 32)), 0, 1));
}

TEST(training_on_text_of_changing_length_keeps_memory_flat)
{
    train_and_free(skf_nn_gpt2(.vocabulary = 32, .context = 48, .width = 16, .layers = 1, .heads = 2, .dropout = 0.1),
                   text_step);
}

/* Now and then with a failed call, a loader and a checkpoint, each made and freed within the step. */
static void serving_step(int64_t number, void *user)
{
    skf_module *net = user;
    skf_set_grad(false);
    const skf_tensor x = images();
    skf_argmax(skf_forward(net, x), 1);
    if (number % 10 == 0) {
        skf_forward(net, skf_narrow(x, 1, 0, 2));
        ck_assert_int_eq(skf_error(), SKF_ESHAPE);
        skf_error_clear();
    }
    if (number % 50 == 0) {
        skf_loader *loader = skf_loader_new(skf_dataset_tensors(x, SKF_NONE), .batch_size = 4, .workers = 2);
        skf_batch batch;
        ck_assert(skf_loader_next(loader, &batch));
        skf_save(temp_path("net.safetensors"), net, .loader = loader);
        skf_load(temp_path("net.safetensors"), net, .loader = loader);
        skf_loader_free(loader);
    }
}

TEST(int8_inference_with_errors_loaders_and_checkpoints_keeps_memory_flat)
{
    skf_module *net = convnet();
    skf_module_train(net, false);
    skf_int8_prepare(net, images());
    assert_flat(serving_step, net);
    skf_module_free(net);
}
