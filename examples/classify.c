/* Prints the five likeliest labels for each photo, by a pretrained or fine-tuned ResNet. */
#include "arguments.h"

#include <skiff.h>

enum { TOP = 5, IMAGENET_CLASSES = 1000, MOST_CLASSES = 1 << 15, NAME_BYTES = 256 };
static char names[MOST_CLASSES][NAME_BYTES];
static const char *class_names[MOST_CLASSES];

/* Returns how many lines have a name, or 0 after a message. */
static int64_t read_names(const char *path)
{
    FILE *file = fopen(path, "r");
    if (!file)
        return perror(path), 0;
    int64_t count = 0;
    (void)!fscanf(file, "\xef\xbb\xbf");
    while (count < MOST_CLASSES && fscanf(file, "%*[\r\n]") != EOF &&
           fscanf(file, "%255[^\r\n]%*[^\r\n]", names[count]) == 1) {
        class_names[count] = names[count];
        count += names[count][strspn(names[count], " \t")] != '\0';
    }
    fclose(file);
    if (count == 0)
        fprintf(stderr, "%s has no labels\n", path);
    return count;
}

static void print_likeliest(const char *photo, skf_tensor logits, int64_t count)
{
    float chances[TOP];
    int64_t labels[TOP];
    skf_tensor places = SKF_NONE;
    skf_read(skf_topk(skf_softmax(logits, 1), count, 1, .indices = &places), chances, (size_t)count * sizeof *chances);
    if (skf_read(places, labels, (size_t)count * sizeof *labels) != SKF_OK)
        return;
    puts(photo);
    for (int64_t i = 0; i < count; i++)
        printf("  %5.1f%%  %4" PRId64 "  %s\n", 100 * chances[i], labels[i], names[labels[i]]);
}

int main(int argc, char **argv)
{
    const char *first = NULL, *weights = "timm/resnet18.a1_in1k", *labels = NULL, *device = "auto";
    int64_t depth = 18, size = 224;
    int more = 0;
    const argument arguments[] = {
        {"PHOTO...", "image files", .text = &first},
        {"--weights", "a safetensors file, a folder with one, or a Hugging Face name", .text = &weights},
        {"--labels", "a file with each class's name on a line; otherwise ImageNet's 1000 numbers", .text = &labels},
        {"--depth", "of the ResNet that the weights are for", .count = &depth},
        {"--size", "the side of the crop, in pixels", .count = &size, .positive = true},
        {"--device", "cpu, cuda, cuda:N or auto", .text = &device},
        {0}};
    parse_arguments_and_rest(argc, argv, "Prints the five likeliest labels for each photo.", arguments, &more);
    const int64_t classes = labels ? read_names(labels) : IMAGENET_CLASSES;
    if (classes == 0)
        return 1;
    skf_set_device(device);
    skf_set_grad(false);

    const char **paths = (const char **)argv; /* the further photos start at argv[1] */
    paths[0] = first;
    skf_dataset *photos = skf_dataset_images(paths, NULL, (size_t)more + 1);
    skf_transform_resize(photos, .shorter = (int32_t)(size * 100 / 95), .bicubic = true);
    skf_transform_center_crop(photos, (int32_t)size, (int32_t)size);
    skf_transform_normalize(photos);
    skf_loader *loader = skf_loader_new(photos);

    skf_module *net = skf_nn_resnet((int)depth, .classes = classes);
    skf_load_pretrained(weights, net, .classes = class_names, .class_count = labels ? (size_t)classes : 0);
    skf_module_train(net, false);
    for (skf_batch batch; skf_loader_next(loader, &batch);) {
        SKF_SCOPED;
        print_likeliest(*paths++, skf_forward(net, batch.x), classes < TOP ? classes : TOP);
    }
    skf_module_free(net);
    skf_loader_free(loader);
    return skf_error() != SKF_OK;
}
