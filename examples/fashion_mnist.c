/* Trains a small convnet on Fashion-MNIST, saves it, and reports its test accuracy. */
#include "arguments.h"
#include "fashion_data.h"

enum { BATCH = 128 };

static skf_module *convnet(void)
{
    // clang-format off
    return skf_nn_sequential(
        skf_nn_conv2d(1, 32, .kernel = 3, .padding = 1, .no_bias = true),
        skf_nn_batch_norm(32), skf_nn_relu(), skf_nn_max_pool2d(.kernel = 2),
        skf_nn_conv2d(32, 64, .kernel = 3, .padding = 1, .no_bias = true),
        skf_nn_batch_norm(64), skf_nn_relu(), skf_nn_max_pool2d(.kernel = 2),
        skf_nn_flatten(), skf_nn_linear(64 * 7 * 7, 128), skf_nn_relu(),
        skf_nn_dropout(0.25), skf_nn_linear(128, 10));
    // clang-format on
}

static void train(skf_module *net, skf_optimizer *optimizer, skf_scaler *scaler, skf_loader *loader, int64_t steps)
{
    const int64_t per_epoch = skf_loader_batches(loader);
    skf_schedule_one_cycle(optimizer, steps);
    for (int64_t done = 0; done < steps && skf_error() == SKF_OK;) {
        char label[64];
        snprintf(label, sizeof label, "epoch %" PRId64 "/%" PRId64, done / per_epoch + 1, (steps - 1) / per_epoch + 1);
        const int64_t length = steps - done < per_epoch ? steps - done : per_epoch;
        skf_progress *progress = skf_progress_new(length, .label = label, .batch_size = BATCH);
        for (skf_batch batch; done < steps && skf_loader_next(loader, &batch); done++) {
            SKF_SCOPED; /* frees this step's tensors at the closing brace */
            const skf_tensor loss = skf_cross_entropy(skf_forward(net, batch.x), batch.y);
            skf_optimizer_zero_grad(optimizer);
            skf_backward(skf_scaler_scale(scaler, loss));
            skf_scaler_step(scaler, optimizer);
            skf_scaler_update(scaler);
            skf_progress_step(progress, loss);
        }
        skf_progress_free(progress);
    }
}

static double accuracy(skf_module *net, skf_loader *loader)
{
    double correct = 0;
    skf_module_train(net, false);
    for (skf_batch batch; skf_loader_next(loader, &batch);) {
        SKF_SCOPED;
        skf_set_grad(false);
        correct += skf_item(skf_sum(skf_eq(skf_argmax(skf_forward(net, batch.x), 1), batch.y)));
    }
    return correct / (double)skf_loader_samples(loader);
}

int main(int argc, char **argv)
{
    const char *device = "auto", *dtype = "f32", *amp = "O1", *data = FASHION_FOLDER,
               *out = "fashion_mnist.safetensors";
    int64_t epochs = 5, steps = 0, seed = 0;
    const argument arguments[] = {
        {"--device", "cpu, cuda, cuda:N or auto", .text = &device},
        {"--dtype", "what to compute in; f16 turns on loss scaling", .text = &dtype, .choices = "f32|bf16|f16"},
        {"--amp", "with bf16 or f16; O2 also stores the weights in it", .text = &amp, .choices = "O1|O2"},
        {"--epochs", "passes over the training set", .count = &epochs},
        {"--steps", "train for this many batches instead", .count = &steps},
        {"--seed", "of the weights, the shuffling and dropout", .count = &seed},
        {"--data", "the folder of the four IDX files", .text = &data},
        {"--out", "where to save the weights", .text = &out},
        {0}};
    parse_arguments(argc, argv, "Trains a convnet on Fashion-MNIST and reports its test accuracy.", arguments);
    skf_set_device(device);
    skf_seed((uint64_t)seed);

    skf_loader *training = skf_loader_new(fashion_dataset(data, "train"), .batch_size = BATCH, .shuffle = true);
    skf_loader *test = skf_loader_new(fashion_dataset(data, "t10k"), .batch_size = 250);
    skf_module *net = convnet();
    skf_optimizer *optimizer = skf_adamw(net, 3e-3, .weight_decay = 0.05);
    skf_scaler *scaler = skf_scaler_new(.disabled = strcmp(dtype, "f16") != 0);
    if (strcmp(dtype, "f32") != 0) {
        const skf_dtype low = strcmp(dtype, "f16") == 0 ? SKF_F16 : SKF_BF16;
        const bool o2 = strcmp(amp, "O2") == 0;
        skf_autocast(.level = o2 ? SKF_AMP_O2 : SKF_AMP_O1, .dtype = low);
        if (o2)
            skf_module_to_o2(net, low);
    }

    if (skf_loader_batches(training) > 0 && (steps || epochs))
        train(net, optimizer, scaler, training, steps ? steps : epochs * skf_loader_batches(training));
    const double right = accuracy(net, test);
    if (skf_save(out, net) == SKF_OK)
        printf("saved %s\ntest accuracy: %.2f%%\n", out, 100 * right);

    skf_scaler_free(scaler);
    skf_optimizer_free(optimizer);
    skf_module_free(net);
    skf_loader_free(test);
    skf_loader_free(training);
    return skf_error() != SKF_OK;
}
