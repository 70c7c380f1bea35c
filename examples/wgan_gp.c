/* A Wasserstein GAN on Fashion-MNIST, whose gradient penalty takes the gradient of a gradient. */
#include "arguments.h"
#include "fashion_data.h"

enum { NOISE = 64, BATCH = 64, CRITIC_STEPS = 3 };

static skf_module *new_generator(void)
{
    // clang-format off
    return skf_nn_sequential(
        skf_nn_linear(NOISE, 64 * 7 * 7, .no_bias = true), skf_nn_unflatten(1, SKF_DIMS(64, 7, 7)),
        skf_nn_batch_norm(64), skf_nn_relu(),
        skf_nn_conv_transpose2d(64, 32, .kernel = 4, .stride = 2, .padding = 1, .no_bias = true),
        skf_nn_batch_norm(32), skf_nn_relu(),
        skf_nn_conv_transpose2d(32, 1, .kernel = 4, .stride = 2, .padding = 1), skf_nn_sigmoid());
    // clang-format on
}

/* The penalty is per sample, so the critic has no batch norm. */
static skf_module *new_critic(void)
{
    // clang-format off
    return skf_nn_sequential(
        skf_nn_conv2d(1, 32, .kernel = 4, .stride = 2, .padding = 1), skf_nn_leaky_relu(0.2),
        skf_nn_conv2d(32, 64, .kernel = 4, .stride = 2, .padding = 1), skf_nn_group_norm(1, 64), skf_nn_leaky_relu(0.2),
        skf_nn_flatten(), skf_nn_linear(64 * 7 * 7, 1));
    // clang-format on
}

static skf_tensor imagine(skf_module *generator)
{
    SKF_SCOPED;
    skf_set_grad(false);
    return skf_escape(skf_forward(generator, skf_randn(SKF_DIMS(BATCH, NOISE))));
}

/* How far the critic's slope is from 1, at random points between real and fake images. */
static skf_tensor gradient_penalty(skf_module *critic, skf_tensor real, skf_tensor fake)
{
    const skf_tensor share = skf_rand(SKF_DIMS(skf_size(real, 0), 1, 1, 1));
    const skf_tensor between = skf_to(skf_add(fake, skf_mul(share, skf_sub(real, fake))), .requires_grad = true);
    const skf_tensor slope = skf_gradient(skf_sum(skf_forward(critic, between)), between, .create_graph = true);
    return skf_mean(skf_square(skf_sub(skf_vector_norm(slope, .axes = SKF_DIMS(1, 2, 3)), skf_scalar(1))));
}

static void descend(skf_optimizer *optimizer, skf_tensor loss)
{
    skf_optimizer_zero_grad(optimizer);
    skf_backward(loss);
    skf_optimizer_step(optimizer);
}

static void train(skf_module *generator, skf_module *critic, skf_loader *loader, int64_t steps)
{
    skf_optimizer *for_generator = skf_adam(generator, 1e-3, .betas = {0, 0.9});
    skf_optimizer *for_critic = skf_adam(critic, 1e-3, .betas = {0, 0.9});
    skf_progress *progress = skf_progress_new(steps, .label = "critic", .batch_size = BATCH);
    for (int64_t step = 0; step < steps && skf_error() == SKF_OK;) {
        skf_batch real;
        if (!skf_loader_next(loader, &real))
            continue; /* an epoch has ended, and the next call starts another */
        SKF_SCOPED;
        const skf_tensor fake = imagine(generator);
        const skf_tensor gap = skf_sub(skf_mean(skf_forward(critic, fake)), skf_mean(skf_forward(critic, real.x)));
        const skf_tensor loss = skf_add(gap, skf_mul(skf_scalar(10), gradient_penalty(critic, real.x, fake)));
        descend(for_critic, loss);
        skf_progress_step(progress, loss);

        if (++step % CRITIC_STEPS == 0) {
            skf_module_freeze(critic, true); /* spares the gradients of its weights */
            const skf_tensor images = skf_forward(generator, skf_randn(SKF_DIMS(BATCH, NOISE)));
            descend(for_generator, skf_neg(skf_mean(skf_forward(critic, images))));
            skf_module_freeze(critic, false);
        }
    }
    skf_progress_free(progress);
    skf_optimizer_free(for_critic);
    skf_optimizer_free(for_generator);
}

int main(int argc, char **argv)
{
    const char *device = "auto", *data = FASHION_FOLDER, *out = "wgan_gp.png";
    int64_t steps = 3000, seed = 0;
    const argument arguments[] = {
        {"--device", "cpu, cuda, cuda:N or auto", .text = &device},
        {"--steps", "updates of the critic; the generator has a third as many", .count = &steps},
        {"--seed", "of the weights, the batches and the noise", .count = &seed},
        {"--data", "the folder of the IDX files", .text = &data},
        {"--out", "where to write a grid of generated images", .text = &out},
        {0}};
    parse_arguments(argc, argv, "Trains a Wasserstein GAN with gradient penalty on Fashion-MNIST.", arguments);
    skf_set_device(device);
    skf_seed((uint64_t)seed);

    skf_loader *loader =
        skf_loader_new(fashion_dataset(data, "train"), .batch_size = BATCH, .shuffle = true, .drop_last = true);
    skf_module *generator = new_generator(), *critic = new_critic();
    if (skf_loader_batches(loader) > 0)
        train(generator, critic, loader, steps);
    if (skf_png_write(out, imagine(generator)) == SKF_OK)
        printf("wrote %s\n", out);

    skf_module_free(critic);
    skf_module_free(generator);
    skf_loader_free(loader);
    return skf_error() != SKF_OK;
}
