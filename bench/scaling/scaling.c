/* Times data-parallel training of ResNet-18 on 32 x 32 images, and prints the images per second of all ranks. */
#include <skiff.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return fprintf(stderr, "usage: %s BATCH WARMUP_STEPS STEPS\n", argv[0]), 2;
    const int64_t batch = strtoll(argv[1], NULL, 10), warmup = strtoll(argv[2], NULL, 10),
                  steps = strtoll(argv[3], NULL, 10);
    skf_module *net = skf_nn_resnet(18, .classes = 10, .small_input = true);
    skf_distribute(net);
    skf_optimizer *optimizer = skf_sgd(net, 0.01, .momentum = 0.9);
    const skf_tensor x = skf_randn(SKF_DIMS(batch, 3, 32, 32)), y = skf_randint(SKF_DIMS(batch), 0, 10);

    double start = now();
    for (int64_t step = -warmup; step < steps && skf_error() == SKF_OK; step++) {
        SKF_SCOPED;
        if (step == 0 && skf_barrier() == SKF_OK)
            start = now();
        skf_optimizer_zero_grad(optimizer);
        skf_backward(skf_cross_entropy(skf_forward(net, x), y));
        skf_optimizer_step(optimizer);
    }
    if (skf_barrier() == SKF_OK && skf_rank() == 0)
        printf("%f\n", (double)(steps * batch * skf_world_size()) / (now() - start));

    skf_optimizer_free(optimizer);
    skf_module_free(net);
    return skf_error() != SKF_OK;
}
