/* Datasets of paired images and masks, of images in every format, and of CSV tables. */
#include "tests/data/batches.h"
#include "tests/sample_images.h"

#include <string.h>

static const char *text_file(const char *name, const char *text)
{
    return sample_bytes(name, text, strlen(text));
}

static void add_sample(const char *name, int number)
{
    const sample_image image = sample_image_number(number);
    sample_bytes(name, image.bytes, image.size);
}

TEST(a_folder_takes_every_format_and_images_without_an_extension)
{
    static const char *const names[] = {"a/a/1.GIF", "a/a/2.bmp", "a/a/3.webp", "a/a/4.tiff", "a/a/5.ppm", "a/a/6"};
    static const int numbers[] = {0, 2, 7, 8, 9, 1};
    for (int i = 0; i < 6; i++)
        add_sample(names[i], numbers[i]);
    text_file("a/a/README", "BMW photos, by model");
    const skf_tensor x = whole(skf_dataset_folder(temp_path("a"))).x;
    ASSERT_CLOSE(x, skf_expand(skf_image_read(temp_path("a/a/6")), SKF_DIMS(6, 3, 2, 3)), 1e-7);
}

TEST(masks_are_paired_by_name_and_keep_their_labels)
{
    add_sample("images/b.bmp", 5);
    add_sample("images/deeper/a.v2.webp", 7);
    add_sample("masks/b.png", 1);
    add_sample("masks/deeper/a.v2.png", 11);
    const skf_batch batch = whole(skf_dataset_masks(temp_path("images/"), temp_path("masks")));
    ASSERT_SHAPE(batch.x, 2, 3, 2, 3);
    ASSERT_SHAPE(batch.y, 2, 2, 3);
    ASSERT_VALUES(batch.y, 0, 1, 2, 1, 1, 0, 0, 1, 300, 65535, 1, 0);

    skf_dataset *binary = skf_dataset_masks(temp_path("images/deeper"), temp_path("masks/deeper"), .binary = true);
    ck_assert_int_eq(skf_dataset_classes(binary), 2);
    skf_transform_center_crop(binary, 2, 4);
    ASSERT_VALUES(whole(binary).y, 0, 1, 1, SKF_IGNORE, 1, 1, 0, SKF_IGNORE);

    skf_dataset *larger = skf_dataset_masks(temp_path("images/deeper"), temp_path("masks/deeper"));
    skf_transform_resize(larger, .height = 1, .width = 6);
    ASSERT_VALUES(whole(larger).y, 65535, 65535, 1, 1, 0, 0);
}

/* Each image is its own mask, in grey, and is only cropped and flipped, so the two must stay equal. */
TEST(a_mask_follows_the_random_moves_of_its_image_at_any_size)
{
    for (int i = 0; i < 6; i++) {
        const skf_tensor levels =
            skf_to(skf_mul(skf_rand(SKF_DIMS(1, 9 + i, 20 - i)), skf_scalar(255)), .dtype = SKF_U8);
        char name[32];
        for (int is_mask = 0; is_mask < 2; is_mask++) {
            snprintf(name, sizeof name, "both/%d%s.png", i, is_mask ? "_mask" : "");
            sample_png(name, levels);
        }
    }
    skf_dataset *dataset = skf_dataset_masks(temp_path("both"), temp_path("both"), .mask_suffix = "_mask");
    skf_transform_random_flip(dataset);
    skf_transform_random_crop(dataset, 10, 8, .padding = 2);
    skf_transform_random_flip(dataset, .vertical = true);
    skf_transform_padding_label(dataset, 0);
    const skf_batch batch = whole(dataset);
    ASSERT_SHAPE(batch.y, 6, 10, 8);
    ASSERT_CLOSE(skf_mul(skf_select(batch.x, 1, 0), skf_scalar(255)), batch.y, 1e-5);
}

TEST(what_does_not_pair_is_explained)
{
    add_sample("images/a.png", 1);
    add_sample("images/b.png", 1);
    text_file("masks/a_gt.pgm", "P2 2 3 9\n1 2 3 4 5 6");
    const char *images = temp_path("images"), *masks = temp_path("masks");
    skf_dataset_masks(images, masks);
    ASSERT_ERROR(SKF_EFORMAT, "a_gt.pgm; image_suffix and mask_suffix");
    skf_dataset_masks(images, masks, .mask_suffix = "_gt");
    ASSERT_ERROR(SKF_EFORMAT, "1 of 2 images have no mask");
    skf_dataset_masks(images, images);
    ASSERT_ERROR(SKF_EINVAL, "would be its own mask");
    for (int skip = 0; skip < 2; skip++) {
        skf_loader *loader = skf_loader_new(
            skf_dataset_masks(images, masks, .mask_suffix = "_gt", .skip_unpaired = true), .skip_broken = skip);
        ck_assert(!skf_loader_next(loader, &(skf_batch){0}));
        if (!skip)
            ASSERT_ERROR(SKF_EFORMAT, "a_gt.pgm has 2 x 3 pixels, but its image");
        ck_assert_int_eq(skf_loader_skipped(loader), skip);
        skf_loader_free(loader);
    }
    add_sample("images/a.gif", 0);
    skf_dataset_masks(images, masks);
    ASSERT_ERROR(SKF_EFORMAT, "two files called a,");
}

TEST(a_table_gives_inputs_with_targets_or_labels)
{
    const char *path = text_file("iris.csv", "length;kind;width;id\n1,5;rose;2;3\n2,5;None;4;0\n3,5;rose;6;1\n");
    skf_dataset *named = skf_dataset_csv(path, NULL, "kind", .classify = true);
    ck_assert_int_eq(skf_dataset_classes(named), 2);
    ck_assert_str_eq(skf_dataset_class_name(named, 1), "rose");
    skf_batch batch = whole(named);
    ASSERT_VALUES(batch.x, 1.5, 2, 3, 2.5, 4, 0, 3.5, 6, 1);
    ASSERT_VALUES(batch.y, 1, 0, 1);
    ASSERT_SHAPE(batch.y, 3);

    skf_dataset *numbered = skf_dataset_csv(path, "width", "id", .classify = true);
    ck_assert_int_eq(skf_dataset_classes(numbered), 4);
    ASSERT_VALUES(whole(numbered).y, 3, 0, 1);
    batch = whole(skf_dataset_csv(path, "width", "length"));
    ASSERT_VALUES(batch.y, 1.5, 2.5, 3.5);
    ASSERT_SHAPE(batch.y, 3, 1);

    const char *const kinds[] = {"z", "m", "a", "m"}, *few = text_file("few.csv", "x,y\n1,a\n2,z\n3,a\n");
    skf_dataset *listed = skf_dataset_csv(few, "x", "y", .classify = true, .classes = kinds, .class_count = 3);
    ck_assert_int_eq(skf_dataset_classes(listed), 3);
    ASSERT_VALUES(whole(listed).y, 2, 0, 2);
    skf_dataset_csv(few, "x", "y", .classify = true, .classes = kinds, .class_count = 2);
    ASSERT_ERROR(SKF_EFORMAT, "is not among the classes");
    skf_dataset_csv(few, "x", "y", .classify = true, .classes = kinds, .class_count = 4);
    ASSERT_ERROR(SKF_EINVAL, "twice");
    skf_dataset_csv(path, "width", "length", .classify = true);
    ASSERT_ERROR(SKF_EFORMAT, "line 2, column 1 (\"length\"): \"1,5\" is not a label");
    skf_dataset_csv(text_file("gap.csv", "x,y\n1,0\n2,NA\n"), "x", "y", .classify = true);
    ASSERT_ERROR(SKF_EFORMAT, "\"NA\" is not a label");
    skf_dataset_csv(text_file("gap.csv", "x,y\n1,a\n2,\n"), "x", "y", .classify = true);
    ASSERT_ERROR(SKF_EFORMAT, "line 3, column 2 (\"y\"): the cell is empty");
}
