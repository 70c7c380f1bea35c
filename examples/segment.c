/* Semantic segmentation: a small U-Net learns a class for each pixel from a folder of images and one of masks. */
#include "arguments.h"

#include <skiff.h>

enum { SHRINKAGE = 8, MOST_CLASSES = 4096 };

typedef struct {
    int64_t classes, size, batch, epochs, ignore;
    double lr;
} settings;

static skf_module *two_convs(int64_t in, int64_t out)
{
    // clang-format off
    return skf_nn_sequential(
        skf_nn_conv2d(in, out, .kernel = 3, .padding = 1, .no_bias = true), skf_nn_group_norm(4, out), skf_nn_relu(),
        skf_nn_conv2d(out, out, .kernel = 3, .padding = 1, .no_bias = true), skf_nn_group_norm(4, out), skf_nn_relu());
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

/* The U from this level down, which works on images that are a multiple of `shrinkage` in size. */
static skf_module *new_level(int64_t in, int64_t width, int shrinkage)
{
    if (shrinkage == 1)
        return two_convs(in, width);
    skf_module *m = skf_module_new(level_forward, sizeof(level));
    level parts;
    parts.encode = skf_module_add(m, "encode", two_convs(in, width));
    skf_module *inner = new_level(width, 2 * width, shrinkage / 2);
    skf_module *up = skf_nn_conv_transpose2d(2 * width, width, .kernel = 2, .stride = 2);
    parts.below = skf_module_add(m, "below", skf_nn_sequential(skf_nn_max_pool2d(.kernel = 2), inner, up));
    parts.decode = skf_module_add(m, "decode", two_convs(2 * width, width));
    if (m)
        *(level *)skf_module_state(m) = parts;
    return m;
}

static skf_tensor labels_of(const skf_batch *batch, const settings *s)
{
    return skf_masked_fill(batch->y, skf_eq(batch->y, skf_scalar(s->ignore)), SKF_IGNORE);
}

static void train_epoch(skf_module *net, skf_optimizer *optimizer, skf_loader *loader, const settings *s)
{
    skf_progress *progress = skf_progress_new(skf_loader_batches(loader), .label = "training", .batch_size = s->batch);
    for (skf_batch batch; skf_loader_next(loader, &batch);) {
        SKF_SCOPED;
        const skf_tensor loss = skf_cross_entropy(skf_forward(net, batch.x), labels_of(&batch, s));
        skf_optimizer_zero_grad(optimizer);
        skf_backward(loss);
        skf_optimizer_step(optimizer);
        skf_progress_step(progress, loss);
    }
    skf_progress_free(progress);
}

/* Writes up to eight images, each beside its labels and the predicted ones, in grey. */
static void show(const char *path, skf_tensor images, skf_tensor labels, skf_tensor predicted, int64_t classes)
{
    SKF_SCOPED;
    skf_tensor panels[] = {images, labels, predicted};
    for (int i = 1; i < 3; i++) {
        const skf_tensor grey = skf_div(skf_to(panels[i], .dtype = SKF_F32), skf_scalar(classes - 1));
        panels[i] = skf_expand(skf_unsqueeze(grey, 1), skf_shape(images));
    }
    skf_png_write(path, skf_slice(skf_cat(panels, 3, 3), 0, 0, 8, 1));
}

/* The intersection over the union, averaged over the classes that are labelled or predicted somewhere. */
static double mean_iou(skf_module *net, skf_loader *loader, const settings *s, const char *picture)
{
    SKF_SCOPED;
    skf_set_grad(false);
    const skf_tensor classes = skf_reshape(skf_arange(0, (double)s->classes, 1, .dtype = SKF_I64), SKF_DIMS(-1, 1));
    const skf_tensor both = skf_zeros(SKF_DIMS(s->classes)), either = skf_zeros(SKF_DIMS(s->classes));
    for (skf_batch batch; skf_loader_next(loader, &batch);) {
        SKF_SCOPED;
        const skf_tensor labels = labels_of(&batch, s), predicted = skf_argmax(skf_forward(net, batch.x), 1);
        const skf_tensor flat = skf_flatten(labels, 0, -1), is_true = skf_eq(flat, classes);
        const skf_tensor is_found =
            skf_logical_and(skf_eq(skf_flatten(predicted, 0, -1), classes), skf_ne(flat, skf_scalar(SKF_IGNORE)));
        skf_add_(both, skf_sum(skf_logical_and(is_true, is_found), .axes = SKF_DIMS(1)));
        skf_add_(either, skf_sum(skf_logical_or(is_true, is_found), .axes = SKF_DIMS(1)));
        if (skf_loader_position(loader) == 1)
            show(picture, batch.x, labels, predicted, s->classes);
    }
    return skf_item(skf_sum(skf_div(both, skf_clamp(either, 1, INFINITY)))) /
           skf_item(skf_sum(skf_gt(either, skf_scalar(0))));
}

/* The masks follow each crop and flip of their images. */
static skf_loader *new_loader(skf_dataset *dataset, const settings *s, bool training)
{
    const int32_t size = (int32_t)s->size;
    if (training) {
        skf_transform_random_resized_crop(dataset, size, size, .scale = {0.5, 1});
        skf_transform_random_flip(dataset);
    } else {
        skf_transform_resize(dataset, .height = size, .width = size);
    }
    return skf_loader_new(dataset, .batch_size = s->batch, .shuffle = training);
}

int main(int argc, char **argv)
{
    const char *images = NULL, *masks = NULL, *suffix = NULL, *device = "auto", *out = "segment.safetensors",
               *picture = "segment.png";
    settings s = {.classes = 2, .size = 128, .batch = 8, .epochs = 10, .ignore = 255, .lr = 3e-3};
    int64_t seed = 0;
    bool binary = false;
    const argument arguments[] = {
        {"IMAGES", "a folder of images", .text = &images},
        {"MASKS", "a folder with a mask of the same name for each", .text = &masks},
        {"--classes", "one more than the largest label", .count = &s.classes},
        {"--binary", "take every label but 0 as 1", .flag = &binary},
        {"--ignore", "a label that counts for nothing", .count = &s.ignore},
        {"--suffix", "what a mask's name has more than its image's, such as _mask", .text = &suffix},
        {"--size", "the side that images are scaled to, a multiple of 8", .count = &s.size, .positive = true},
        {"--batch", "images in a step", .count = &s.batch, .positive = true},
        {"--epochs", "passes over the images", .count = &s.epochs, .positive = true},
        {"--lr", "the peak learning rate", .number = &s.lr},
        {"--seed", "of the weights and the batches", .count = &seed},
        {"--device", "cpu, cuda, cuda:N or auto", .text = &device},
        {"--out", "where to write the weights", .text = &out},
        {"--picture", "where to draw held-out images, their masks and the predictions", .text = &picture},
        {0}};
    parse_arguments(argc, argv, "Trains a U-Net to segment images, and scores it on a fifth that it holds out.",
                    arguments);
    if (s.size % SHRINKAGE != 0 || s.classes < 2 || s.classes > MOST_CLASSES) {
        fprintf(stderr, "segment: --size must be a multiple of %d, and --classes 2 to %d\n", SHRINKAGE, MOST_CLASSES);
        return 2;
    }
    skf_set_device(device);
    skf_seed((uint64_t)seed);

    skf_dataset *pairs = skf_dataset_masks(images, masks, .mask_suffix = suffix, .binary = binary);
    if (skf_dataset_length(pairs) < 3) {
        if (pairs)
            fprintf(stderr, "segment: %s needs at least 3 images, so that one can be held out\n", images);
        skf_dataset_free(pairs);
        return 1;
    }
    skf_loader *held_out = new_loader(skf_dataset_split(pairs, 0.2, 1), &s, false);
    skf_loader *training = new_loader(pairs, &s, true);
    skf_module *net = skf_nn_sequential(new_level(3, 16, SHRINKAGE), skf_nn_conv2d(16, s.classes, .kernel = 1));
    skf_optimizer *optimizer = skf_adamw(net, s.lr);
    const int64_t steps = training ? s.epochs * skf_loader_batches(training) : 1;
    skf_schedule_cosine(optimizer, steps, .warmup = steps / 20);
    for (int64_t epoch = 1; epoch <= s.epochs && skf_error() == SKF_OK; epoch++) {
        train_epoch(net, optimizer, training, &s);
        const double score = mean_iou(net, held_out, &s, picture);
        if (skf_save(out, net) == SKF_OK)
            printf("epoch %" PRId64 ": held-out mean IoU %.3f\n", epoch, score);
    }
    if (skf_error() == SKF_OK)
        printf("wrote %s and %s\n", out, picture);

    skf_optimizer_free(optimizer);
    skf_module_free(net);
    skf_loader_free(training);
    skf_loader_free(held_out);
    return skf_error() != SKF_OK;
}
