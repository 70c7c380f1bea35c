/* Fine-tunes an ONNX image classifier on a folder of photos, under a new head, and writes it back as ONNX. */
#include "arguments.h"

#include <skiff.h>

static const char *model, *photos, *out = "finetuned.onnx", *device = "auto";
static int64_t epochs = 3, batch_size = 16, size = 224;
static double lr = 1e-4;

/* The imported graph, and a linear layer from its outputs to our classes. */
static skf_module *with_new_head(skf_module *imported, skf_tensor example, int64_t classes)
{
    SKF_SCOPED;
    skf_set_grad(false);
    const int64_t features = skf_numel(skf_forward(imported, example)) / batch_size;
    return skf_nn_sequential(imported, skf_nn_flatten(), skf_nn_linear(features, classes));
}

int main(int argc, char **argv)
{
    const argument arguments[] = {
        {"MODEL", "an ONNX file that takes [batch, 3, size, size]", .text = &model},
        {"PHOTOS", "a folder with a subfolder of images for each class", .text = &photos},
        {"--out", "the ONNX file to write", .text = &out},
        {"--epochs", "passes over the photos", .count = &epochs},
        {"--batch", "photos in a step; the model's own, if it has a fixed one", .count = &batch_size, .positive = true},
        {"--size", "the side of a crop; the model's own, if it has a fixed one", .count = &size, .positive = true},
        {"--lr", "the learning rate; the new head's is ten times as high", .number = &lr},
        {"--device", "cpu, cuda, cuda:N or auto", .text = &device},
        {0}};
    parse_arguments(argc, argv, "Fine-tunes an ONNX classifier on a folder of photos.", arguments);
    skf_set_device(device);

    skf_dataset *dataset = skf_dataset_folder(photos);
    skf_transform_random_resized_crop(dataset, (int32_t)size, (int32_t)size, .scale = {0.35, 1});
    skf_transform_normalize(dataset);
    const int64_t classes = skf_dataset_classes(dataset);
    skf_loader *loader = skf_loader_new(dataset, .batch_size = batch_size, .shuffle = true, .drop_last = true);
    if (skf_loader_batches(loader) <= 0) { /* the loader has said why */
        skf_loader_free(loader);
        return 1;
    }

    const skf_tensor example = skf_zeros(SKF_DIMS(batch_size, 3, size, size));
    skf_module *net = with_new_head(skf_onnx_import(model), example, classes);
    skf_optimizer *optimizer = skf_adamw(net, lr);
    skf_optimizer_add_group(optimizer, .names = "2", .lr = 10 * lr);

    for (int64_t epoch = 1; epoch <= epochs && skf_error() == SKF_OK; epoch++) {
        double total = 0;
        for (skf_batch batch; skf_loader_next(loader, &batch);) {
            SKF_SCOPED;
            const skf_tensor loss = skf_cross_entropy(skf_forward(net, batch.x), batch.y);
            skf_optimizer_zero_grad(optimizer);
            skf_backward(loss);
            skf_optimizer_step(optimizer);
            total += skf_item(loss);
        }
        if (skf_error() == SKF_OK)
            printf("epoch %" PRId64 ": loss %.4f\n", epoch, total / (double)skf_loader_batches(loader));
    }
    if (skf_onnx_export(out, net, example) == SKF_OK)
        printf("saved %s\n", out);

    skf_optimizer_free(optimizer);
    skf_module_free(net);
    skf_loader_free(loader);
    return skf_error() != SKF_OK;
}
