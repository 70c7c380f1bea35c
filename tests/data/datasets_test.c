/* Each kind of dataset gives its samples, and refuses damaged files. */
#include "core/error.h"
#include "tests/data/batches.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const uint8_t levels[] = {0, 51, 102, 153, 204, 255}, digits[] = {7, 2, 7};

TEST_LOOP(idx_files_give_scaled_images_and_labels, 2)
{
    const char *images = sample_idx(index ? "x.gz" : "x", SKF_DIMS(3, 1, 2), levels);
    skf_dataset *dataset = skf_dataset_idx(images, sample_idx(index ? "y.gz" : "y", SKF_DIMS(3), digits));
    ck_assert(skf_dataset_length(dataset) == 3 && skf_dataset_classes(dataset) == 8);
    ck_assert_str_eq(skf_dataset_class_name(dataset, 7), "7");
    const skf_batch batch = whole(dataset);
    ASSERT_SHAPE(batch.x, 3, 1, 1, 2);
    ASSERT_VALUES(batch.x, 0, 0.2F, 0.4F, 0.6F, 0.8F, 1);
    ASSERT_VALUES(batch.y, 7, 2, 7);
    ck_assert(skf_dtype_of(batch.y) == SKF_I64 && skf_is_none(whole(skf_dataset_idx(images, NULL)).y));
}

TEST(idx_floats_are_big_endian_and_unscaled)
{
    const char file[] = "\0\0\x0d\3\0\0\0\1\0\0\0\1\0\0\0\1\xc0\x20\0";
    ASSERT_VALUES(whole(skf_dataset_idx(sample_bytes("x", file, sizeof file), NULL)).x, -2.5);
}

TEST_LOOP(a_truncated_idx_file_is_an_error_at_any_length, 2)
{
    size_t bytes;
    const uint8_t *file = file_contents(sample_idx(index ? "x.gz" : "x", SKF_DIMS(3, 1, 2), levels), &bytes);
    for (size_t kept = 0; kept < bytes; kept++) {
        ck_assert_ptr_null(skf_dataset_idx(sample_bytes("cut", file, kept), NULL));
        ASSERT_ERROR(SKF_EFORMAT, "cut");
    }
}

TEST(wrong_idx_files_are_explained)
{
    const char *images = sample_idx("x.gz", SKF_DIMS(3, 1, 2), levels), *labels = sample_idx("y", SKF_DIMS(2), digits);
    skf_dataset_idx(labels, images);
    ASSERT_ERROR(SKF_EFORMAT, "the labels are the second argument");
    skf_dataset_idx(images, labels);
    ASSERT_ERROR(SKF_EFORMAT, "not a label for each of the 3 images");
    skf_dataset_idx(images, temp_path("missing"));
    ASSERT_ERROR(SKF_EIO, "missing: No such file");
    size_t bytes;
    uint8_t *file = file_contents(images, &bytes);
    file[bytes - 8] ^= 1;
    skf_dataset_idx(sample_bytes("crc.gz", file, bytes), NULL);
    ASSERT_ERROR(SKF_EFORMAT, "damaged gzip");
}

static const char *cifar_file(const char *name, const char *labels)
{
    uint8_t record[3074] = {0};
    const size_t label_bytes = strlen(labels);
    memcpy(record, labels, label_bytes + 1);
    record[label_bytes + 1024 + 32 + 2] = 51;
    return sample_bytes(name, record, 3072 + label_bytes);
}

TEST(a_cifar_10_folder_gives_both_sets_and_the_names)
{
    for (char i = 1, name[32]; i <= 5; i++) {
        sprintf(name, "ten/data_batch_%d.bin", i);
        cifar_file(name, (char[]){i, 0});
    }
    cifar_file("ten/test_batch.bin", "\11");
    const char *names = "\xef\xbb\xbfplane\r\nsports car\r\nc\nd\n \ne\nf\ng\nh\ni\n truck \n\n";
    sample_bytes("ten/batches.meta.txt", names, strlen(names));
    ASSERT_VALUES(whole(skf_dataset_cifar(temp_path("ten"))).y, 1, 2, 3, 4, 5);
    skf_dataset *test = skf_dataset_cifar(temp_path("ten"), .test = true);
    ck_assert_str_eq(skf_dataset_class_name(test, 0), "plane");
    ck_assert_str_eq(skf_dataset_class_name(test, 1), "sports car");
    ck_assert_str_eq(skf_dataset_class_name(test, 9), "truck");
    const skf_tensor x = whole(test).x;
    ASSERT_SHAPE(x, 1, 3, 32, 32);
    ASSERT_VALUES(skf_select(skf_select(x, 3, 2), 2, 1), 0, 0.2F, 0);
}

TEST(cifar_100_has_two_labels_and_damage_is_refused)
{
    const char *file = cifar_file("hundred/train.bin", "\23\143");
    ASSERT_VALUES(whole(skf_dataset_cifar(temp_path("hundred"))).y, 99);
    ASSERT_VALUES(whole(skf_dataset_cifar(file, .coarse = true)).y, 19);
    skf_dataset_cifar(temp_path("hundred"), .test = true);
    ASSERT_ERROR(SKF_EIO, "binary version");
    skf_dataset_cifar(cifar_file("bad.bin", "\12"));
    ASSERT_ERROR(SKF_EFORMAT, "record 0 has label 10");
    skf_dataset_cifar(sample_bytes("short.bin", levels, 6));
    ASSERT_ERROR(SKF_EFORMAT, "whole number of records");
}

TEST(tensors_keep_their_dtypes_and_their_present_values)
{
    const skf_tensor x = skf_from(levels, SKF_DIMS(2, 3), .dtype = SKF_U8), weights = skf_ones(SKF_DIMS(2));
    skf_dataset *dataset = skf_dataset_tensors(x, SKF_NONE, .extra[0] = weights, .extra[5] = skf_ones(SKF_DIMS(2, 0)));
    skf_add_(weights, weights);
    const skf_batch batch = whole(dataset);
    ASSERT_CLOSE(batch.x, x, 0);
    ASSERT_VALUES(batch.extra[0], 1, 1);
    ASSERT_SHAPE(batch.extra[5], 2, 0);
    ck_assert(skf_dtype_of(batch.x) == SKF_U8 && skf_is_none(batch.y));
    skf_dataset_tensors(x, skf_ones(SKF_DIMS(3)));
    ASSERT_ERROR(SKF_ESHAPE, "x has 2 samples, but y is [3]");
    skf_dataset_tensors(skf_scalar(1), SKF_NONE);
    ASSERT_ERROR(SKF_ESHAPE, "no axis of samples");
}

TEST(npy_files_make_a_dataset)
{
    skf_npy_write(temp_path("x.npy"), sample_picture(2, 2));
    skf_npy_write(temp_path("y.npy"), skf_from(digits, SKF_DIMS(3), .dtype = SKF_U8));
    const skf_batch batch = whole(skf_dataset_npy(temp_path("x.npy"), temp_path("y.npy")));
    ASSERT_CLOSE(batch.x, sample_picture(2, 2), 0);
    ASSERT_VALUES(batch.y, 7, 2, 7);
}

TEST(token_windows_predict_the_next_token)
{
    const char *path = sample_bytes("tokens", (uint16_t[]){1, 2, 3, 4, 65535, 6}, 12);
    skf_batch batch = whole(skf_dataset_tokens(path, 2));
    ASSERT_VALUES(batch.x, 1, 2, 3, 4);
    ASSERT_VALUES(batch.y, 2, 3, 4, 65535);
    ASSERT_VALUES(whole(skf_dataset_tokens(path, 1, .token_bytes = 4, .header_bytes = 4)).y, 65535 + 6 * 65536);
    batch = whole(skf_dataset_tokens(sample_bytes("text", "abcd", 4), 2, .token_bytes = 1, .stride = 1));
    ASSERT_VALUES(batch.y, 'b', 'c', 'c', 'd');
    skf_dataset_tokens(path, 6);
    ASSERT_ERROR(SKF_EFORMAT, "has 6 tokens");
    skf_dataset_tokens(path, 1, .header_bytes = 1);
    ASSERT_ERROR(SKF_EFORMAT, "no multiple");
    skf_dataset_tokens(path, 0);
    ASSERT_ERROR(SKF_EINVAL, "context 0");
    skf_npy_write(path, skf_ones(SKF_DIMS(3), .dtype = SKF_I32));
    skf_dataset_tokens(path, 2, .token_bytes = 4);
    ASSERT_ERROR(SKF_EFORMAT, "it is a .npy file");
    ASSERT_VALUES(whole(skf_dataset_tokens(path, 2, .token_bytes = 4, .header_bytes = 128)).y, 1, 1);
}

TEST_LOOP(text_is_not_taken_for_two_byte_tokens, 5)
{
    static const char *const lines[] = {"Once upon a time.\r\n", "ACGT", "\xe5\xb1\xb1\xe5\xb7\x9d",
                                        "caf\xe9 cr\xe8me ", "\xe4\xe0 \xed\xe5\xf2 "};
    char text[9001];
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = lines[index][i % strlen(lines[index])];
    for (size_t bytes = 9000; bytes <= 9001; bytes++) {
        ck_assert_ptr_null(skf_dataset_tokens(sample_bytes("story.txt", text, bytes), 64));
        ASSERT_ERROR(SKF_EFORMAT, "looks like text, not 2-byte tokens; give .token_bytes = 1");
    }
    ASSERT_VALUES(whole(skf_dataset_tokens(sample_bytes("few", "abcd", 4), 1, .token_bytes = 2)).y, 'c' + 256 * 'd');
}

TEST_LOOP(real_tokens_need_no_option_unless_they_are_wide, 5)
{
    const uint32_t vocabularies[] = {2, 65, 32000, 50257, 65536}, vocabulary = vocabularies[index];
    uint16_t narrow[600];
    uint32_t wide[600];
    for (uint32_t i = 0; i < 600; i++) {
        narrow[i] = (uint16_t)(index == 3 && i > 0 ? 50256 : (i * 2654435761U >> 8) % vocabulary);
        wide[i] = (i * 2654435761U >> 8) % (4 * vocabulary + 8 * (index == 0));
    }
    ASSERT_VALUES(skf_select(whole(skf_dataset_tokens(sample_bytes("narrow", narrow, sizeof narrow), 599)).y, 1, 0),
                  narrow[1]);
    ck_assert_ptr_null(skf_dataset_tokens(sample_bytes("wide", wide, sizeof wide), 8));
    ASSERT_ERROR(SKF_EFORMAT, "give .token_bytes = 4");
}

static skf_status fetch_noise(const skf_sample *sample, void *user)
{
    (void)user;
    *(int32_t *)sample->extra[0] = (int32_t)sample->index;
    return skf_read(skf_randn(SKF_DIMS(2)), sample->x, 2 * sizeof(float));
}

static void count_release(void *user)
{
    ++*(int *)user;
}

TEST(a_callback_fills_samples_alike_on_any_thread_and_is_released_once)
{
    int releases = 0;
    const skf_dataset_callback_options *options =
        SKF__OPTIONS(skf_dataset_callback_options, .x = {SKF_DIMS(2)}, .extra[0].dtype = SKF_I32, .user = &releases,
                     .release = count_release);
    const skf_batch first = whole(skf_dataset_callback_with(3, fetch_noise, options));
    ASSERT_VALUES(first.extra[0], 0, 1, 2);
    skf_seed(0);
    skf_loader *loader =
        skf_loader_new(skf_dataset_callback_with(3, fetch_noise, options), .batch_size = 3, .workers = SKF_NO_WORKERS);
    skf_batch again;
    skf_loader_next(loader, &again);
    ASSERT_CLOSE(again.x, first.x, 0);
    ck_assert(skf_item(skf_narrow(skf_select(again.x, 0, 0), 0, 0, 1)) !=
              skf_item(skf_narrow(skf_select(again.x, 0, 1), 0, 0, 1)));
    skf_loader_free(loader);
    skf_dataset_callback_with(-1, fetch_noise, options);
    ASSERT_ERROR(SKF_EINVAL, "count is -1");
    ck_assert_int_eq(releases, 3);
    skf_dataset_callback(1, fetch_noise);
    ASSERT_ERROR(SKF_EINVAL, "x needs a shape");
}

TEST(splits_are_random_disjoint_and_complete)
{
    skf_dataset *parts[3] = {numbers(50)};
    parts[1] = skf_dataset_split(parts[0], 0.2, 1);
    parts[2] = skf_dataset_split(parts[0], 0.24, 1);
    ck_assert_ptr_null(skf_dataset_split(parts[0], 1.5, 1));
    ASSERT_ERROR(SKF_EINVAL, "between 0 and 1");
    int64_t seen = 0, labels[50];
    for (int i = 0; i < 3; i++) {
        skf_loader *loader = skf_loader_new(parts[i], .batch_size = 50);
        const int64_t count = epoch_labels(loader, labels), before = seen;
        ck_assert_int_eq(count, i == 0 ? 30 : 10);
        for (int64_t j = 0; j < count; j++)
            seen |= (int64_t)1 << labels[j];
        ck_assert_int_gt(__builtin_popcountll((seen ^ before) & ~((seen ^ before) << 1)), 3); /* runs of neighbours */
        skf_loader_free(loader);
    }
    ck_assert_int_eq(seen, ((int64_t)1 << 50) - 1);
}

TEST(a_folder_as_people_have_it_is_read)
{
    sample_jpeg("photos/zèbre d'été/IMG 1.JPG", 12, 16, (jpeg_form){.progressive = true});
    sample_jpeg("photos/cat/nested/b.jpeg", 16, 12, (jpeg_form){.orientation = 6});
    sample_png("photos/cat/a.jpg", sample_picture(12, 16));
    sample_jpeg("photos/Dog/grey.Jpg", 12, 16, (jpeg_form){.grey = true});
    const char *clutter[] = {"photos/.DS_Store",      "photos/cat/Thumbs.db",     "photos/cat/._a.jpg",
                             "photos/__MACOSX/a.jpg", "photos/.thumbnails/a.png", "photos/empty/notes.txt",
                             "photos/stray.jpg",      "photos/cat/a.heic"};
    for (size_t i = 0; i < SKF__COUNT(clutter); i++)
        sample_bytes(clutter[i], "x", 1);
    ck_assert_int_eq(symlink("..", temp_path("photos/cat/nested/loop")), 0);
    skf_dataset *dataset = skf_dataset_folder(temp_path("photos/"));
    ck_assert_int_eq(skf_dataset_classes(dataset), 4);
    ck_assert_str_eq(skf_dataset_class_name(dataset, 0), "Dog");
    ck_assert_str_eq(skf_dataset_class_name(dataset, 3), "zèbre d'été");
    ck_assert_ptr_null(skf_dataset_class_name(dataset, 4));
    ASSERT_ERROR(SKF_EINVAL, "no label 4");
    const skf_batch batch = whole(dataset);
    ASSERT_SHAPE(batch.x, 4, 3, 12, 16);
    ASSERT_VALUES(batch.y, 0, 1, 1, 3);
    ASSERT_CLOSE(skf_select(batch.x, 0, 1), sample_picture(12, 16), 0);
}

TEST(images_of_different_sizes_are_scaled_and_cropped_to_224)
{
    sample_png("photos/a/1.png", sample_picture(224, 230));
    sample_png("photos/a/2.png", sample_picture(448, 448));
    const skf_tensor x = whole(skf_dataset_folder(temp_path("photos"))).x;
    ASSERT_CLOSE(skf_select(x, 0, 0), skf_narrow(sample_picture(224, 230), 2, 3, 224), 0);
    ASSERT_CLOSE(skf_select(x, 0, 1), sample_picture(224, 224), 0.005);
}

TEST(a_broken_image_is_named_even_if_the_crop_misses_the_damage)
{
    size_t bytes;
    const uint8_t *file = file_contents(sample_jpeg("photos/a/good.jpg", 200, 40, (jpeg_form){0}), &bytes);
    sample_bytes("photos/a/cut.jpg", file, bytes - 20);
    sample_bytes("photos/a/void.png", "", 0);
    for (int skip = 0; skip < 2; skip++) {
        skf_dataset *dataset = skf_dataset_folder(temp_path("photos"));
        skf_transform_center_crop(dataset, 8, 8);
        skf_loader *loader = skf_loader_new(dataset, .batch_size = 3, .skip_broken = skip);
        ck_assert(epoch_labels(loader, (int64_t[3]){0}) == skip && skf_loader_skipped(loader) == 2 * skip);
        if (!skip)
            ASSERT_ERROR(SKF_EFORMAT, "photos/a/cut.jpg is a damaged JPEG");
        skf_loader_free(loader);
    }
}

TEST(a_folder_without_classes_is_explained)
{
    const char *path = sample_png("flat/1.png", sample_picture(2, 2));
    skf_dataset_folder(temp_path("flat"));
    ASSERT_ERROR(SKF_EFORMAT, "has no subfolders; the layout is ROOT/CLASS/IMAGE.jpg");
    skf_dataset_folder(path);
    ASSERT_ERROR(SKF_EIO, "Not a directory");
    skf_dataset_folder("");
    ASSERT_ERROR(SKF_EIO, "No such file");
    ASSERT_VALUES(whole(skf_dataset_images((const char *[]){path, path}, (int64_t[]){4, 1}, 2)).y, 4, 1);
}
