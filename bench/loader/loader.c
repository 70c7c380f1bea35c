/* Prints the images per second that the loader gives from a folder, with the usual ImageNet transforms. */
#include <skiff.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int main(int argc, char **argv)
{
    if (argc != 6)
        return fprintf(stderr, "usage: %s FOLDER train|jitter|eval WORKERS BATCH_SIZE EPOCHS\n", argv[0]), 2;
    skf_dataset *photos = skf_dataset_folder(argv[1]);
    if (strcmp(argv[2], "eval") == 0) {
        skf_transform_resize(photos, .shorter = 256);
        skf_transform_center_crop(photos, 224, 224);
    } else {
        skf_transform_random_resized_crop(photos, 224, 224);
        skf_transform_random_flip(photos);
    }
    if (strcmp(argv[2], "jitter") == 0)
        skf_transform_color_jitter(photos, .brightness = 0.4, .contrast = 0.4, .saturation = 0.4, .hue = 0.1);
    skf_transform_normalize(photos);
    skf_loader *loader = skf_loader_new(photos, .workers = atoi(argv[3]), .batch_size = atoi(argv[4]), .shuffle = true);

    /* The first epoch is not timed. */
    double start = 0, images = 0;
    for (int epoch = 0; epoch <= atoi(argv[5]); epoch++) {
        for (skf_batch batch; skf_loader_next(loader, &batch);)
            images += epoch > 0 ? (double)skf_size(batch.x, 0) : 0;
        if (epoch == 0)
            start = now();
    }
    printf("%.1f\n", images / (now() - start));
    skf_loader_free(loader);
    return skf_error() != SKF_OK;
}
