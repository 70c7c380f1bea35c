/* Archives, the further image formats, masks and tables, with each allocation and each read failing in turn. */
#include "tests/faults/sweep.h"
#include "tests/faults/trainee.h"
#include "tests/sample_archives.h"
#include "tests/sample_files.h"
#include "tests/sample_images.h"

#include <stdlib.h>

enum { ARCHIVE, IMAGE = ARCHIVE + SAMPLE_ARCHIVES, TABLE = IMAGE + SAMPLE_IMAGES, LABELLED_TABLE, PAIRS, KINDS };

static const char *path, *masks;
static skf_module *net;
static skf_loader *loader;
static skf_tensor result;
static uint64_t expected;

static void make_file(int kind)
{
    static const char table[] = "Title\nx;kind\n1,5;b\n2;a\n";
    const sample_image image = sample_image_number(kind >= IMAGE && kind < TABLE ? kind - IMAGE : 1);
    path =
        kind >= TABLE ? sample_bytes("table", table, sizeof table - 1) : sample_bytes("file", image.bytes, image.size);
    if (kind < IMAGE)
        ck_assert(write_sample_archive(path, kind));
    if (kind == PAIRS) {
        sample_bytes("images/a.png", image.bytes, image.size);
        sample_bytes("masks/a.png", image.bytes, image.size);
        path = temp_path("images");
        masks = temp_path("masks");
    }
}

static void prepare(int kind)
{
    net = kind < IMAGE ? skf_nn_linear(3, 2) : NULL;
    loader = NULL;
}

static void attempt(int kind)
{
    if (kind < IMAGE) {
        skf_load(path, net);
    } else if (kind < TABLE) {
        result =
            sample_image_number(kind - IMAGE).content == SAMPLE_COLORS ? skf_image_read(path) : skf_mask_read(path);
    } else if (kind == TABLE) {
        result = skf_csv_read(path, "x");
    } else {
        skf_batch batch = {0};
        skf_dataset *dataset =
            kind == PAIRS ? skf_dataset_masks(path, masks) : skf_dataset_csv(path, NULL, "kind", .classify = true);
        if (kind == PAIRS)
            skf_transform_center_crop(dataset, 3, 2);
        loader = skf_loader_new(dataset, .batch_size = 2, .prefetch = 1, .workers = 0);
        skf_loader_next(loader, &batch);
        result = batch.y;
    }
}

static uint64_t finish(bool failed)
{
    const uint64_t hash = failed ? expected : net ? hash_module(0, net, true) : hash_tensor(0, result);
    skf_module_free(net);
    skf_loader_free(loader);
    return hash;
}

static void check(int kind, bool failed)
{
    ck_assert_msg(finish(failed) == expected, "kind %d gave other values", kind);
}

TEST_LOOP(a_file_gives_an_error_or_the_right_values_whatever_fails, KINDS)
{
    setenv("TZ", "UTC0", 1); /* without it, libc allocates the zone's name anew for each of a zip's dates */
    make_file(index);
    prepare(index);
    attempt(index);
    ASSERT_OK();
    expected = finish(false);
    const scenario reading = {prepare, attempt, check};
    ck_assert_int_gt(sweep_allocations(&reading, index), 2);
    ck_assert_int_gt(sweep_disk(&reading, index, DISK_FLAKY), 1);
}
