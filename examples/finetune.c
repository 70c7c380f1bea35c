/* Fine-tunes a pretrained ResNet on a folder of photos. Run it again after any interruption, and it carries on. */
#include "arguments.h"

#include <limits.h>
#include <skiff.h>
#include <unistd.h>

static const char *photos, *weights = "timm/resnet18.a1_in1k", *out = "finetune", *device = "auto", *dtype = "f32";
static int64_t depth = 18, epochs = 5, batch_size = 32, size = 224, save_every = 50, seed;
static double lr = 1e-3, held_out = 0.2;
static bool skip_broken;

static const char *in_out(const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", out, name);
    return path;
}

static void make_loaders(skf_loader **training, skf_loader **validation)
{
    skf_dataset *most = skf_dataset_folder(photos), *rest = skf_dataset_split(most, held_out, (uint64_t)seed);
    skf_transform_random_resized_crop(most, (int32_t)size, (int32_t)size, .scale = {0.35, 1});
    skf_transform_random_flip(most);
    skf_transform_normalize(most);
    skf_transform_resize(rest, .shorter = (int32_t)(size * 100 / 95), .bicubic = true);
    skf_transform_center_crop(rest, (int32_t)size, (int32_t)size);
    skf_transform_normalize(rest);
    *training = skf_loader_new(most, .batch_size = batch_size, .shuffle = true, .skip_broken = skip_broken,
                               .drop_last = skf_dataset_length(most) > batch_size);
    *validation = skf_loader_new(rest, .batch_size = batch_size, .skip_broken = skip_broken);
}

static bool write_class_names(const skf_dataset *dataset)
{
    FILE *file = fopen(in_out("classes.txt"), "w");
    for (int64_t label = 0; file && label < skf_dataset_classes(dataset); label++)
        fprintf(file, "%s\n", skf_dataset_class_name(dataset, label));
    if (file && fclose(file) == 0)
        return true;
    perror(in_out("classes.txt"));
    return false;
}

/* With the names of the classes, so that loading them under other names is an error. */
static bool save_weights(skf_module *net, const skf_dataset *dataset)
{
    const size_t count = (size_t)skf_dataset_classes(dataset);
    const char **names = calloc(count, sizeof *names);
    for (size_t label = 0; names && label < count; label++)
        names[label] = skf_dataset_class_name(dataset, (int64_t)label);
    const skf_status status = skf_save(in_out("model.safetensors"), net, .classes = names, .class_count = count);
    free(names);
    return status == SKF_OK;
}

/* Ends the schedule with the last epoch, also after a start in batches of another size. */
static void set_schedule(skf_optimizer *optimizer, const skf_loader *loader)
{
    if (skf_error() != SKF_OK || skf_loader_epoch(loader) >= epochs)
        return;
    const int64_t batches = skf_loader_batches(loader), planned = epochs * batches;
    const int64_t ahead =
        skf_optimizer_steps(optimizer) - skf_loader_epoch(loader) * batches - skf_loader_position(loader);
    /* A batch of nothing but broken photos takes no step, which is no reason to change the plan. */
    const int64_t steps = planned + (skip_broken && ahead < 0 ? 0 : ahead);
    skf_schedule_cosine(optimizer, steps, .warmup = steps / 10);
}

static void train_epoch(skf_module *net, skf_optimizer *optimizer, skf_loader *loader, skf_metrics *curves)
{
    char label[64];
    snprintf(label, sizeof label, "epoch %" PRId64 "/%" PRId64, skf_loader_epoch(loader) + 1, epochs);
    const int64_t batches = skf_loader_batches(loader);
    skf_progress *progress =
        skf_progress_new(batches, .label = label, .done = skf_loader_position(loader), .batch_size = batch_size);
    skf_module_train(net, true);
    for (skf_batch batch; skf_loader_next(loader, &batch);) {
        SKF_SCOPED;
        const skf_tensor loss = skf_cross_entropy(skf_forward(net, batch.x), batch.y);
        skf_optimizer_zero_grad(optimizer);
        skf_backward(loss);
        skf_optimizer_step(optimizer);
        const int64_t step = skf_optimizer_steps(optimizer);
        skf_metrics_scalar(curves, "train/loss", step, skf_item(loss));
        skf_progress_step(progress, loss);
        if (save_every > 0 && step % save_every == 0 && skf_loader_position(loader) < batches)
            skf_save(in_out("checkpoint.safetensors"), net, .optimizer = optimizer, .loader = loader);
    }
    skf_progress_free(progress);
}

static void validate(skf_module *net, skf_loader *loader, skf_metrics *curves, int64_t step)
{
    double loss = 0, correct = 0, seen = 0;
    skf_module_train(net, false);
    for (skf_batch batch; skf_loader_next(loader, &batch);) {
        SKF_SCOPED;
        skf_set_grad(false);
        const skf_tensor logits = skf_forward(net, batch.x);
        loss += skf_item(skf_cross_entropy(logits, batch.y, .reduction = SKF_REDUCE_SUM));
        correct += skf_item(skf_sum(skf_eq(skf_argmax(logits, 1), batch.y)));
        seen += (double)skf_numel(batch.y);
    }
    if (seen > 0 && skf_metrics_scalar(curves, "validation/loss", step, loss / seen) == SKF_OK &&
        skf_metrics_scalar(curves, "validation/accuracy", step, correct / seen) == SKF_OK)
        printf("validation loss %.4f, accuracy %.2f%%\n", loss / seen, 100 * correct / seen);
}

int main(int argc, char **argv)
{
    const argument arguments[] = {
        {"PHOTOS", "a folder with a subfolder of images for each class", .text = &photos},
        {"--weights", "a safetensors file, a folder with one, a Hugging Face name, or none", .text = &weights},
        {"--depth", "of the ResNet that the weights are for", .count = &depth},
        {"--out", "the folder for curves, the checkpoint and the model", .text = &out},
        {"--epochs", "passes over the photos", .count = &epochs, .positive = true},
        {"--batch", "photos in a step", .count = &batch_size, .positive = true},
        {"--size", "the side of a crop, in pixels", .count = &size, .positive = true},
        {"--lr", "the peak learning rate; the new head's is ten times as high", .number = &lr},
        {"--validation", "the share of the photos that is held out", .number = &held_out},
        {"--save-every", "steps between checkpoints, besides the one after each epoch", .count = &save_every},
        {"--skip-broken", "leave out images that cannot be read", .flag = &skip_broken},
        {"--device", "cpu, cuda, cuda:N or auto", .text = &device},
        {"--dtype", "what to compute in", .text = &dtype, .choices = "f32|bf16"},
        {"--seed", "of the split, the new head and the augmentation", .count = &seed},
        {0}};
    parse_arguments(argc, argv, "Fine-tunes a ResNet on a folder of photos, and resumes if it was stopped.", arguments);
    skf_set_device(device);
    skf_seed((uint64_t)seed);
    if (strcmp(dtype, "bf16") == 0)
        skf_autocast(.dtype = SKF_BF16);

    skf_loader *training, *validation;
    make_loaders(&training, &validation);
    const skf_dataset *dataset = skf_loader_dataset(training);
    skf_module *net = skf_nn_resnet((int)depth, .classes = skf_dataset_classes(dataset));
    skf_optimizer *optimizer = skf_adamw(net, lr, .weight_decay = 0.05);
    skf_optimizer_add_group(optimizer, .names = "fc", .lr = 10 * lr);
    set_schedule(optimizer, training);

    if (access(in_out("checkpoint.safetensors"), F_OK) == 0) {
        if (skf_load(in_out("checkpoint.safetensors"), net, .optimizer = optimizer, .loader = training) == SKF_OK)
            printf("resuming after step %" PRId64 "\n", skf_optimizer_steps(optimizer));
        set_schedule(optimizer, training);
    } else if (strcmp(weights, "none") != 0) {
        skf_load_pretrained(weights, net, .skip = "fc");
    }
    skf_metrics *curves = skf_metrics_new(out, .resume_step = skf_optimizer_steps(optimizer) + 1);
    const bool ready = skf_error() == SKF_OK && write_class_names(dataset);
    while (ready && skf_error() == SKF_OK && skf_loader_epoch(training) < epochs) {
        train_epoch(net, optimizer, training, curves);
        validate(net, validation, curves, skf_optimizer_steps(optimizer));
        skf_save(in_out("checkpoint.safetensors"), net, .optimizer = optimizer, .loader = training);
    }
    if (ready && save_weights(net, dataset))
        printf("saved %s\n", in_out("model.safetensors"));

    skf_metrics_free(curves);
    skf_optimizer_free(optimizer);
    skf_module_free(net);
    skf_loader_free(validation);
    skf_loader_free(training);
    return !ready || skf_error() != SKF_OK;
}
