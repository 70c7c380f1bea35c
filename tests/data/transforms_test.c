/* Transforms and mixing give the values that their formulas do. */
#include "core/error.h"
#include "tests/data/batches.h"

#include <stdlib.h>
#include <string.h>

#define ROW(...) skf_from(SKF_FLOATS(__VA_ARGS__), SKF_DIMS(1, sizeof((float[]){__VA_ARGS__}) / sizeof(float)))

TEST(shrinking_is_antialiased_and_growing_interpolates)
{
    skf_dataset *dataset = copies(ROW(7, 14, 0, 28), 1);
    skf_transform_resize(dataset, .height = 1, .width = 2);
    ASSERT_NEAR(whole(dataset).x, 1e-6, (3 * 7 + 3 * 14) / 7.0, (14 + 3 * 28) / 7.0);
    dataset = copies(skf_transpose(ROW(0, 8), 0, 1), 1);
    skf_transform_resize(dataset, .shorter = 2);
    ASSERT_NEAR(whole(dataset).x, 1e-6, 0, 0, 2, 2, 6, 6, 8, 8);
}

TEST(bicubic_overshoots_floats_but_not_bytes)
{
    for (int bytes = 0; bytes < 2; bytes++) {
        skf_dataset *dataset = copies(bytes ? skf_to(ROW(0, 255), .dtype = SKF_U8) : ROW(0, 1), 1);
        skf_transform_resize(dataset, .height = 1, .width = 4, .bicubic = true);
        /* The kernel is 111/128 at 1/4, 29/128 at 3/4 and -9/128 at 5/4. */
        ASSERT_NEAR(whole(dataset).x, 1e-6, bytes ? 0 : -9 / 102.0, 29 / 140.0, 111 / 140.0, bytes ? 1 : 111 / 102.0);
    }
}

TEST(crops_and_flips_compose_in_their_order)
{
    skf_dataset *dataset = copies(ROW(1, 2, 3, 4, 5), 1);
    skf_transform_random_flip(dataset, .probability = 1);
    skf_transform_center_crop(dataset, 1, 4);
    skf_transform_normalize(dataset, .mean = {1}, .std = {0.5});
    skf_transform_center_crop(dataset, 2, 7);
    skf_transform_random_flip(dataset, .probability = 1, .vertical = true);
    skf_transform_random_flip(dataset, .probability = SKF_ZERO);
    ASSERT_VALUES(whole(dataset).x, 0, 0, 0, 0, 0, 0, 0, 0, 8, 6, 4, 2, 0, 0);
}

TEST_LOOP(a_padded_crop_takes_every_window_about_as_often, 2)
{
    enum { COUNT = 1000 };
    const double padded[2][7] = {{0, 0, 1, 2, 3, 0, 0}, {3, 2, 1, 2, 3, 2, 1}};
    skf_dataset *dataset = copies(ROW(1, 2, 3), COUNT);
    skf_transform_random_crop(dataset, 5, 5, .padding = 2, .reflect = index);
    double *x = read_doubles(whole(dataset).x);
    for (int start = 0; start < 3; start++) {
        int count = 0;
        for (int i = 0; i < COUNT; i++) {
            int equal = 0;
            for (int j = 0; j < 5; j++)
                equal += x[i * 25 + 10 + j] == padded[index][start + j];
            count += equal == 5;
        }
        ck_assert_int_lt(abs(count - COUNT / 3), 60);
    }
    free(x);
}

TEST(a_random_resized_crop_has_the_area_and_proportions_asked_for)
{
    enum { COUNT = 50 };
    skf_dataset *dataset = copies(sample_picture(100, 100), COUNT);
    skf_transform_random_resized_crop(dataset, 4, 4, .scale = {0.32, 0.32}, .ratio = {2, 2});
    double *x = read_doubles(whole(dataset).x), lowest = 1, highest = 0;
    for (int64_t i = 0; i < COUNT; i++) {
        const double *red = x + i * 48, *green = red + 16, per_pixel = 215.0 / 255 / 100;
        ck_assert_double_eq_tol((red[2] - red[1]) / per_pixel * 4, 80, 1);
        ck_assert_double_eq_tol((green[8] - green[4]) / per_pixel * 4, 40, 1);
        lowest = fmin(lowest, green[0]);
        highest = fmax(highest, green[0]);
    }
    free(x);
    ck_assert_double_gt(highest - lowest, 0.4);

    dataset = copies(ROW(1, 2, 3, 4, 5, 6, 7, 8, 9), 1); /* no window fits, so the middle is taken */
    skf_transform_random_resized_crop(dataset, 1, 1, .scale = {1, 1});
    ASSERT_VALUES(whole(dataset).x, 5);
}

TEST_LOOP(decoding_part_of_a_jpeg_equals_decoding_all_of_it, 16)
{
    const jpeg_form form = {.orientation = index % 8 + 1, .progressive = index % 3 == 1, .cmyk = index % 5 == 2};
    const char *path = sample_jpeg("a.jpg", 131, 165, form);
    skf_dataset *both[] = {skf_dataset_images((const char *[]){path, path, path, path}, NULL, 4),
                           copies(skf_image_read(path), 4)};
    const bool shrunk = index >= 8;
    for (int i = 0; i < 2; i++) {
        skf_transform_random_flip(both[i]);
        skf_transform_random_resized_crop(both[i], shrunk ? 5 : 70, shrunk ? 5 : 70);
    }
    const skf_tensor from_part = whole(both[0]).x;
    skf_seed(0);
    ASSERT_CLOSE(from_part, whole(both[1]).x, shrunk ? 0.012 : 1e-6);
}

static double luminance(const double *rgb, int64_t stride)
{
    return 0.2989 * rgb[0] + 0.587 * rgb[stride] + 0.114 * rgb[2 * stride];
}

TEST_LOOP(colour_jitter_blends_towards_black_the_mean_or_grey, 3)
{
    enum { COUNT = 100 };
    const double image[] = {0.5, 0.25, 0.375, 0.5, 0.25, 0.625};
    skf_dataset *dataset = copies(skf_from(image, SKF_DIMS(3, 1, 2), .dtype = SKF_F64), COUNT);
    skf_transform_color_jitter(dataset, .brightness = 0.4 * (index == 0), .contrast = 0.4 * (index == 1),
                               .saturation = 0.4 * (index == 2));
    double *x = read_doubles(whole(dataset).x), lowest = 1, highest = 1;
    const double grey[] = {luminance(image, 2), luminance(image + 1, 2)}, mean = (grey[0] + grey[1]) / 2;
    const double *target = index == 2 ? grey : (double[]){index * mean, index * mean};
    for (int64_t i = 0; i < COUNT; i++) {
        const double factor = (x[i * 6] - target[0]) / (image[0] - target[0]);
        for (int j = 0; j < 6; j++)
            ck_assert_double_eq_tol(x[i * 6 + j], target[j % 2] + factor * (image[j] - target[j % 2]), 1e-5);
        lowest = fmin(lowest, factor);
        highest = fmax(highest, factor);
    }
    free(x);
    ck_assert(lowest > 0.5999 && lowest < 0.65 && highest > 1.35 && highest < 1.4001);
}

TEST(hue_turns_the_three_primaries_together)
{
    skf_dataset *dataset =
        copies(skf_from(SKF_FLOATS(1, 0, 0, 0.5F, 0, 1, 0, 0.5F, 0, 0, 1, 0.5F), SKF_DIMS(3, 1, 4)), 20);
    skf_transform_color_jitter(dataset, .hue = 1.0 / 6);
    const skf_tensor x = whole(dataset).x;
    for (int i = 0; i < 20; i++) {
        double *v = read_doubles(skf_select(x, 0, i));
        const double turn = v[4] - v[8], ahead = fmax(turn, 0), behind = fmax(-turn, 0);
        free(v);
        ck_assert(turn != 0);
        ASSERT_NEAR(skf_select(x, 0, i), 1e-5, 1, behind, ahead, 0.5, ahead, 1, behind, 0.5, behind, ahead, 1, 0.5);
    }
}

TEST(normalize_defaults_to_imagenet_and_grayscale_keeps_luminance)
{
    const skf_tensor pixel = skf_from("\xff\x33\0", SKF_DIMS(3, 1, 1), .dtype = SKF_U8);
    skf_dataset *dataset = copies(pixel, 1);
    skf_transform_normalize(dataset);
    ASSERT_NEAR(whole(dataset).x, 1e-6, (1 - 0.485) / 0.229, (0.2 - 0.456) / 0.224, -0.406 / 0.225);
    dataset = copies(pixel, 1);
    skf_transform_grayscale(dataset);
    skf_transform_normalize(dataset, .mean = {0.5}, .std = {2});
    skf_transform_normalize(dataset, .mean = {1}, .std = {3});
    ASSERT_NEAR(whole(dataset).x, 1e-6, ((0.2989 + 0.587 * 0.2 - 0.5) / 2 - 1) / 3);
    dataset = copies(skf_ones(SKF_DIMS(5, 1, 1)), 1);
    skf_transform_normalize(dataset, .std = {4});
    ASSERT_VALUES(whole(dataset).x, 0.25, 0.25, 0.25, 0.25, 0.25);
    dataset = copies(pixel, 1);
    skf_transform_normalize(dataset, .mean = {0, 0, 0});
    ASSERT_ERROR(SKF_EINVAL, "a positive std");
    skf_transform_normalize(dataset, .mean = {0}, .std = {2});
    ASSERT_NEAR(whole(dataset).x, 1e-6, 0.5, 0.1, 0);
}

TEST(bad_transforms_are_refused_when_they_are_added)
{
    skf_dataset *dataset = numbers(2);
    skf_transform_random_flip(dataset);
    ASSERT_ERROR(SKF_ESHAPE, "x is [1], not an image");
    skf_dataset_free(dataset);
    dataset = copies(ROW(1), 1);
    skf_transform_resize(dataset);
    ASSERT_ERROR(SKF_EINVAL, "either .shorter");
    skf_transform_center_crop(dataset, 0, 4);
    ASSERT_ERROR(SKF_EINVAL, "0 x 4");
    skf_transform_random_resized_crop(dataset, 4, 4, .scale = {2});
    ASSERT_ERROR(SKF_EINVAL, "scale must be");
    skf_transform_normalize(dataset);
    ASSERT_ERROR(SKF_ESHAPE, "ImageNet's mean and std are for 3 channels");
    skf_transform_normalize(dataset, .mean = {1});
    ASSERT_ERROR(SKF_EINVAL, "positive std");
    skf_transform_normalize(dataset, .std = {1});
    skf_transform_color_jitter(dataset, .hue = 0.1);
    ASSERT_ERROR(SKF_EINVAL, "before normalize");
    while (skf_transform_random_flip(dataset) == SKF_OK)
        continue;
    ASSERT_ERROR(SKF_ELIMIT, "at most 32");
    skf_dataset_free(dataset);
}

static skf_loader *augmenting(int32_t workers)
{
    skf_dataset *dataset = copies(sample_picture(20, 24), 23);
    skf_transform_random_resized_crop(dataset, 9, 9);
    skf_transform_random_flip(dataset);
    skf_transform_color_jitter(dataset, .brightness = 0.3, .contrast = 0.3, .saturation = 0.3, .hue = 0.1);
    skf_seed(0);
    return skf_loader_new(dataset, .batch_size = 7, .shuffle = true, .mixup = 0.8, .cutmix = 1, .workers = workers);
}

TEST_LOOP(batches_are_the_same_for_any_number_of_workers, 3)
{
    skf_loader *alone = augmenting(SKF_NO_WORKERS), *many = augmenting(1 + 2 * index);
    int batches = 0;
    for (int epoch = 0; epoch < 3; epoch++)
        for (skf_batch a, b; skf_loader_next(alone, &a) + skf_loader_next(many, &b) == 2; batches++) {
            ASSERT_CLOSE(a.x, b.x, 0);
            ASSERT_CLOSE(a.y, b.y, 0);
        }
    ck_assert_int_eq(batches, 12);
    skf_loader_free(alone);
    skf_loader_free(many);
}

TEST(augmentation_changes_with_the_epoch_but_not_with_the_batch_or_the_rank)
{
    float corners[2][2][4];
    for (int ranks = 1; ranks <= 2; ranks++)
        for (int rank = 0; rank < ranks; rank++) {
            skf_dataset *dataset = copies(skf_narrow(sample_picture(1, 200), 0, 0, 1), 4);
            skf_transform_random_crop(dataset, 1, 1);
            skf_seed(0);
            skf_loader *loader = skf_loader_new(dataset, .batch_size = 4 / ranks, .rank = rank, .world_size = ranks);
            for (int epoch = 0; epoch < 2; epoch++)
                for (skf_batch batch; skf_loader_next(loader, &batch);)
                    skf_read(batch.x, &corners[ranks - 1][epoch][2 * rank], sizeof(float) * 4 / (size_t)ranks);
            skf_loader_free(loader);
        }
    ASSERT_CLOSE(skf_from(corners[0], SKF_DIMS(8)), skf_from(corners[1], SKF_DIMS(8)), 0);
    ASSERT_VALUES(skf_eq(skf_from(corners[0][0], SKF_DIMS(4)), skf_from(corners[0][1], SKF_DIMS(4))), 0, 0, 0, 0);
}

/* With black images of class 0 and white ones of class 1, an image's mean is its share of class 1. */
TEST_LOOP(mixed_labels_match_the_mixed_pixels, 2)
{
    enum { EPOCHS = 2000, AREA = 2 * 8 * 8 };
    const skf_tensor shades = skf_from(SKF_FLOATS(0, 1, 1), SKF_DIMS(3, 1, 1, 1));
    skf_dataset *dataset = skf_dataset_tensors(skf_expand(shades, SKF_DIMS(3, 2, 8, 8)),
                                               skf_to(skf_flatten(shades, 0, 3), .dtype = SKF_I32));
    skf_loader *loader =
        skf_loader_new(dataset, .batch_size = 3, .mixup = index ? 0 : 0.4, .cutmix = index, .workers = SKF_NO_WORKERS);
    double worst = 0, squares = 0, greys = 0;
    for (int epoch = 0; epoch < EPOCHS; epoch++)
        for (skf_batch batch; skf_loader_next(loader, &batch);) {
            float x[3][AREA], y[3][2];
            skf_read(batch.x, x, sizeof x);
            skf_read(batch.y, y, sizeof y);
            for (int row = 0; row < 3; row++) {
                double sum = 0;
                for (int i = 0; i < AREA; i++)
                    sum += x[row][i];
                worst = fmax(worst, fabs(sum / AREA - y[row][1]) + fabs(y[row][0] + y[row][1] - 1.0));
            }
            greys += x[0][27] > 0 && x[0][27] < 1;
            squares += (y[0][1] - 0.5) * (y[0][1] - 0.5);
        }
    skf_loader_free(loader);
    ck_assert(worst < 1e-6 && (greys == 0) == index && squares / EPOCHS < 0.2);
    if (index == 0) /* the variance of Beta(a, a) is 1 / (8a + 4) */
        ck_assert_double_eq_tol(squares / EPOCHS, 1 / 7.2, 0.008);
}

TEST(a_label_that_cannot_be_mixed_is_an_error)
{
    skf_loader *loader = skf_loader_new(numbers(4), .batch_size = 4, .mixup = 1, .classes = 3);
    ck_assert(!skf_loader_next(loader, &(skf_batch){0}));
    ASSERT_ERROR(SKF_EINVAL, "label 3, since there are 3 classes");
    skf_loader_free(loader);
}
