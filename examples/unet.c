/* A U-Net that removes noise from Fashion-MNIST images: a module with its own forward function. */
#include "arguments.h"
#include "fashion_data.h"

enum { BATCH = 64 };

static skf_module *two_convs(int64_t in, int64_t out)
{
    // clang-format off
    return skf_nn_sequential(
        skf_nn_conv2d(in, out, .kernel = 3, .padding = 1, .no_bias = true), skf_nn_group_norm(4, out), skf_nn_silu(),
        skf_nn_conv2d(out, out, .kernel = 3, .padding = 1, .no_bias = true), skf_nn_group_norm(4, out), skf_nn_silu());
    // clang-format on
}

typedef struct {
    skf_module *encode, *below, *decode;
} level;

static skf_tensor level_forward(skf_module *self, skf_tensor x)
{
    const level *parts = skf_module_state(self);
    const skf_tensor skip = skf_forward(parts->encode, x);
    const skf_tensor both[] = {skip, skf_forward(parts->below, skip)};
    return skf_forward(parts->decode, skf_cat(both, 2, 1));
}

/* One level of the U. `inner` works at half the size, and doubles the channels. */
static skf_module *new_level(int64_t in, int64_t width, skf_module *inner)
{
    skf_module *m = skf_module_new(level_forward, sizeof(level));
    skf_module *up = skf_nn_conv_transpose2d(2 * width, width, .kernel = 2, .stride = 2);
    level parts;
    parts.encode = skf_module_add(m, "encode", two_convs(in, width));
    parts.below = skf_module_add(m, "below", skf_nn_sequential(skf_nn_max_pool2d(.kernel = 2), inner, up));
    parts.decode = skf_module_add(m, "decode", two_convs(2 * width, width));
    if (m)
        *(level *)skf_module_state(m) = parts;
    return m;
}

static skf_tensor with_noise(skf_tensor clean, double noise)
{
    return skf_add(clean, skf_normal(skf_shape(clean), 0, noise));
}

static void train(skf_module *net, skf_loader *loader, int64_t steps, double noise)
{
    skf_optimizer *optimizer = skf_adamw(net, 3e-3);
    skf_schedule_cosine(optimizer, steps, .warmup = steps / 20);
    skf_progress *progress = skf_progress_new(steps, .label = "training", .batch_size = BATCH);
    for (int64_t step = 0; step < steps && skf_error() == SKF_OK;) {
        skf_batch batch;
        if (!skf_loader_next(loader, &batch))
            continue; /* an epoch has ended, and the next call starts another */
        SKF_SCOPED;
        const skf_tensor loss = skf_mse_loss(skf_forward(net, with_noise(batch.x, noise)), batch.x);
        skf_optimizer_zero_grad(optimizer);
        skf_backward(loss);
        skf_optimizer_step(optimizer);
        skf_progress_step(progress, loss);
        step++;
    }
    skf_progress_free(progress);
    skf_optimizer_free(optimizer);
}

static double psnr(skf_tensor image, skf_tensor clean)
{
    return -10 * log10(skf_item(skf_mse_loss(skf_clamp(image, 0, 1), clean)));
}

/* Writes rows of eight clean, noisy and denoised images. */
static void show(skf_module *net, skf_tensor clean, double noise, const char *path)
{
    SKF_SCOPED;
    skf_set_grad(false);
    const skf_tensor noisy = with_noise(clean, noise), denoised = skf_forward(net, noisy);
    const skf_tensor stages = skf_slice(skf_stack((skf_tensor[]){clean, noisy, denoised}, 3, 0), 1, 0, 8, 1);
    const skf_tensor picture = skf_flatten(skf_flatten(skf_permute(stages, SKF_DIMS(2, 0, 3, 1, 4)), 3, 4), 1, 2);
    if (skf_png_write(path, picture) == SKF_OK)
        printf("wrote %s\ntest PSNR: %.1f dB noisy, %.1f dB denoised\n", path, psnr(noisy, clean),
               psnr(denoised, clean));
}

int main(int argc, char **argv)
{
    const char *device = "auto", *data = FASHION_FOLDER, *out = "unet.png";
    int64_t steps = 600, seed = 0;
    double noise = 0.3;
    const argument arguments[] = {{"--device", "cpu, cuda, cuda:N or auto", .text = &device},
                                  {"--steps", "batches to train on", .count = &steps},
                                  {"--noise", "its standard deviation, for pixels in 0..1", .number = &noise},
                                  {"--seed", "of the weights, the batches and the noise", .count = &seed},
                                  {"--data", "the folder of the IDX files", .text = &data},
                                  {"--out", "where to write clean, noisy and denoised test images", .text = &out},
                                  {0}};
    parse_arguments(argc, argv, "Trains a U-Net to denoise Fashion-MNIST.", arguments);
    skf_set_device(device);
    skf_seed((uint64_t)seed);

    skf_loader *training = skf_loader_new(fashion_dataset(data, "train"), .batch_size = BATCH, .shuffle = true);
    skf_loader *test = skf_loader_new(fashion_dataset(data, "t10k"), .batch_size = 256);
    skf_module *net =
        skf_nn_sequential(new_level(1, 16, new_level(16, 32, two_convs(32, 64))), skf_nn_conv2d(16, 1, .kernel = 1));
    if (steps && skf_loader_batches(training) > 0)
        train(net, training, steps, noise);
    skf_batch batch;
    if (skf_loader_next(test, &batch))
        show(net, batch.x, noise, out);

    skf_module_free(net);
    skf_loader_free(test);
    skf_loader_free(training);
    return skf_error() != SKF_OK;
}
