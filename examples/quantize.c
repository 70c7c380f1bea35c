/* Quantizes the convnet that fashion_mnist saved, compares its accuracy and speed with f32, and exports it. */
#include "arguments.h"
#include "fashion_convnet.h"
#include "fashion_data.h"

#include <time.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* The speed is that of the fastest batch, which leaves out warming up. */
static void evaluate(const char *label, skf_module *net, skf_loader *loader)
{
    double correct = 0, speed = 0;
    for (skf_batch batch; skf_loader_next(loader, &batch);) {
        SKF_SCOPED;
        skf_set_grad(false);
        const double start = now();
        const skf_tensor guesses = skf_argmax(skf_forward(net, batch.x), 1);
        speed = fmax(speed, (double)skf_size(batch.x, 0) / (now() - start));
        correct += skf_item(skf_sum(skf_eq(guesses, batch.y)));
    }
    if (skf_error() == SKF_OK)
        printf("%-16s %.2f%%  %.0f images/s\n", label, 100 * correct / (double)skf_loader_samples(loader), speed);
}

/* In evaluation mode, so that the batch norms keep the statistics that the ranges were measured with. */
static void fine_tune(skf_module *net, skf_loader *loader, int64_t steps)
{
    skf_optimizer *optimizer = skf_adamw(net, 1e-5);
    for (int64_t step = 0; step < steps && skf_error() == SKF_OK;) {
        skf_batch batch;
        if (!skf_loader_next(loader, &batch))
            continue;
        SKF_SCOPED;
        skf_optimizer_zero_grad(optimizer);
        skf_backward(skf_cross_entropy(skf_forward(net, batch.x), batch.y));
        skf_optimizer_step(optimizer);
        step++;
    }
    skf_optimizer_free(optimizer);
}

int main(int argc, char **argv)
{
    const char *weights = "fashion_mnist.safetensors", *data = FASHION_FOLDER, *out = "fashion_mnist_int8.onnx";
    int64_t batches = 16, steps = 0;
    double percentile = 100;
    const argument arguments[] = {{"--weights", "what fashion_mnist saved", .text = &weights},
                                  {"--batches", "of training images to calibrate on", .count = &batches},
                                  {"--percentile", "of the activations that a range covers", .number = &percentile},
                                  {"--steps", "of quantization-aware training afterwards", .count = &steps},
                                  {"--data", "the folder of the four IDX files", .text = &data},
                                  {"--out", "where to export the graph for TensorRT", .text = &out},
                                  {0}};
    parse_arguments(argc, argv, "Quantizes the demo's convnet to int8.", arguments);

    skf_loader *training = skf_loader_new(fashion_dataset(data, "train"), .batch_size = 128, .shuffle = true);
    skf_loader *test = skf_loader_new(fashion_dataset(data, "t10k"), .batch_size = 250);
    skf_module *net = fashion_convnet();
    skf_load(weights, net);
    skf_module_train(net, false);
    evaluate("f32", net, test);

    skf_int8_calibrate(net, training, .batches = batches, .percentile = percentile);
    evaluate("int8", net, test);
    if (steps > 0) {
        fine_tune(net, training, steps);
        evaluate("int8, fine-tuned", net, test);
    }
    if (skf_onnx_export(out, net, skf_zeros(SKF_DIMS(1, 1, 28, 28)), .target = SKF_ONNX_TENSORRT,
                        .dynamic_batch = true) == SKF_OK)
        printf("exported %s\n", out);

    skf_module_free(net);
    skf_loader_free(test);
    skf_loader_free(training);
    return skf_error() != SKF_OK;
}
