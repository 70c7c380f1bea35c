/* Masks and other maps move with their images. */
#include "tests/data/batches.h"

enum { HEIGHT = 5, WIDTH = 7, COUNT = 6 };

/* [COUNT, HEIGHT, WIDTH], in which each cell has a number of its own, from 1. */
static skf_tensor cells(void)
{
    return skf_reshape(skf_arange(1, COUNT * HEIGHT * WIDTH + 1, 1), SKF_DIMS(COUNT, HEIGHT, WIDTH));
}

static skf_tensor grid(const float *values, int64_t height, int64_t width, skf_dtype dtype)
{
    return skf_to(skf_from(values, SKF_DIMS(1, height, width)), .dtype = dtype);
}

static skf_status fetch_cells(const skf_sample *sample, void *user)
{
    (void)user;
    for (int i = 0; i < HEIGHT * WIDTH; i++) {
        const int64_t number = sample->index * HEIGHT * WIDTH + i + 1;
        ((float *)sample->x)[i] = (float)number;
        ((int64_t *)sample->y)[i] = number;
    }
    return SKF_OK;
}

static void shuffle_cells(skf_dataset *dataset)
{
    skf_transform_random_flip(dataset);
    skf_transform_random_crop(dataset, 6, 6, .padding = 2, .reflect = true);
    skf_transform_random_flip(dataset, .vertical = true);
    skf_transform_random_crop(dataset, 4, 5, .padding = 1);
    skf_transform_center_crop(dataset, 3, 8);
}

TEST_LOOP(maps_of_every_dtype_and_form_follow_flips_crops_and_padding, SKF_BOOL)
{
    const skf_dtype dtype = SKF_F32 + index;
    const skf_tensor x = skf_add(skf_remainder(cells(), skf_scalar(101)), skf_scalar(1)), y = skf_to(x, .dtype = dtype);
    const skf_tensor pair[] = {y, y};
    skf_dataset *dataset = skf_dataset_tensors(x, y, .extra = {skf_stack(pair, 2, 1), [5] = skf_stack(pair, 2, 3)});
    shuffle_cells(dataset);
    const skf_batch batch = whole(dataset);
    const skf_tensor moved = skf_select(batch.x, 1, 0);
    const bool is_signed = dtype == SKF_I64 || dtype == SKF_I32 || dtype == SKF_I8;
    const skf_tensor expected =
        skf_to(skf_where(skf_eq(moved, skf_scalar(0)), skf_scalar(is_signed ? SKF_IGNORE : 0), moved), .dtype = dtype);
    ck_assert(skf_dtype_of(batch.y) == dtype);
    ASSERT_SHAPE(batch.y, COUNT, 3, 8);
    ASSERT_CLOSE(batch.y, expected, 0);
    ASSERT_CLOSE(batch.extra[0], skf_stack((skf_tensor[]){expected, expected}, 2, 1), 0);
    ASSERT_CLOSE(batch.extra[5], skf_stack((skf_tensor[]){expected, expected}, 2, 3), 0);
}

TEST(a_callbacks_map_moves_and_takes_the_chosen_padding)
{
    skf_dataset *dataset = skf_dataset_callback(COUNT, fetch_cells, .x = {SKF_DIMS(1, HEIGHT, WIDTH)},
                                                .y = {SKF_DIMS(1, HEIGHT, WIDTH), SKF_I64});
    shuffle_cells(dataset);
    skf_transform_padding_label(dataset, 0);
    const skf_batch batch = whole(dataset);
    ASSERT_CLOSE(batch.y, batch.x, 0);

    dataset = skf_dataset_tensors(grid(SKF_FLOATS(1, 2), 1, 2, SKF_F32), grid(SKF_FLOATS(3, 4), 1, 2, SKF_U8));
    skf_transform_padding_label(dataset, SKF_IGNORE);
    ASSERT_ERROR(SKF_EINVAL, "a map of u8 cannot hold -100");
    skf_transform_padding_label(dataset, 255);
    skf_transform_center_crop(dataset, 1, 4);
    ASSERT_VALUES(whole(dataset).y, 255, 3, 4, 255);
}

TEST(resized_labels_take_the_nearest_cell_and_floats_are_interpolated)
{
    const int64_t large = (INT64_C(1) << 53) + 1, labels[] = {large, 8};
    const skf_tensor x = grid(SKF_FLOATS(0, 8), 1, 2, SKF_F32);
    skf_dataset *dataset = skf_dataset_tensors(x, skf_from(labels, SKF_DIMS(1, 1, 2), .dtype = SKF_I64),
                                               .extra = {skf_to(x, .dtype = SKF_F16)});
    skf_transform_resize(dataset, .height = 1, .width = 4, .bicubic = true);
    skf_transform_normalize(dataset, .mean = {1}, .std = {2});
    const skf_batch batch = whole(dataset);
    int64_t got[4];
    skf_read(batch.y, got, sizeof got);
    ck_assert(got[0] == large && got[1] == large && got[2] == 8 && got[3] == 8);
    ASSERT_VALUES(batch.extra[0], 0, 2, 6, 8);

    const skf_tensor six = grid(SKF_FLOATS(0, 1, 2, 3, 4, 5), 6, 1, SKF_U8);
    dataset = skf_dataset_tensors(six, six);
    skf_transform_resize(dataset, .height = 2, .width = 1);
    ASSERT_VALUES(whole(dataset).y, 1, 4);
}

/* Interpolation reproduces a ramp, but for the edges, so the nearest row or column is within a half of x's value. */
TEST_LOOP(maps_follow_random_resized_crops, 2)
{
    const skf_tensor ramp =
        skf_expand(skf_reshape(skf_arange(0, 9, 1), SKF_DIMS(1, index ? 9 : 1, index ? 1 : 9)), SKF_DIMS(40, 9, 9));
    skf_dataset *dataset = skf_dataset_tensors(ramp, skf_to(ramp, .dtype = SKF_I32),
                                               .extra = {skf_stack((skf_tensor[]){ramp, skf_neg(ramp)}, 2, 3)});
    skf_transform_random_flip(dataset, .vertical = index);
    skf_transform_random_resized_crop(dataset, 13, 11);
    skf_transform_random_flip(dataset, .vertical = index);
    const skf_batch batch = whole(dataset);
    const skf_tensor x = skf_select(batch.x, 1, 0);
    ck_assert(skf_item(skf_max(skf_abs(skf_sub(x, batch.y)))) <= 0.5 + 1e-5);
    ASSERT_CLOSE(batch.extra[0], skf_stack((skf_tensor[]){x, skf_neg(x)}, 2, 3), 0);
}

TEST(fields_of_other_shapes_stay_as_they_are)
{
    const skf_tensor flat = skf_flatten(cells(), 1, 2), turned = skf_transpose(cells(), 1, 2);
    const skf_tensor as_large_as_the_crop = skf_narrow(skf_narrow(cells(), 1, 0, 2), 2, 0, 3);
    skf_dataset *dataset = skf_dataset_tensors(cells(), flat, .extra = {turned, [5] = as_large_as_the_crop});
    skf_transform_center_crop(dataset, 2, 3);
    skf_transform_random_flip(dataset, .probability = 1);
    const skf_batch batch = whole(dataset);
    ASSERT_CLOSE(batch.y, flat, 0);
    ASSERT_CLOSE(batch.extra[0], turned, 0);
    ASSERT_CLOSE(batch.extra[5], as_large_as_the_crop, 0);
}

TEST_LOOP(cutmix_pastes_the_same_box_into_maps, 4)
{
    const bool labelled = index % 2, cropped = index / 2;
    const skf_tensor x = skf_unsqueeze(cells(), 1), map = skf_to(cells(), .dtype = SKF_I32);
    skf_dataset *dataset = skf_dataset_tensors(x, labelled ? skf_arange(0, COUNT, 1, .dtype = SKF_I64) : map,
                                               .extra = {skf_stack((skf_tensor[]){map, map}, 2, 3)});
    if (cropped)
        skf_transform_random_crop(dataset, 4, 6);
    skf_loader *loader = skf_loader_new(dataset, .batch_size = COUNT, .cutmix = 1);
    double pasted = 0;
    while (skf_loader_epoch(loader) < 4)
        for (skf_batch batch; skf_loader_next(loader, &batch);) {
            const skf_tensor mixed = skf_select(batch.x, 1, 0);
            pasted += skf_item(skf_sum(skf_gt(skf_select(mixed, 0, 0), skf_scalar(HEIGHT * WIDTH))));
            ASSERT_CLOSE(skf_select(batch.extra[0], 3, 1), mixed, 0);
            if (labelled)
                ASSERT_SHAPE(batch.y, COUNT, COUNT);
            else
                ASSERT_CLOSE(batch.y, mixed, 0);
        }
    ck_assert(pasted > 0);
    skf_loader_free(loader);
    skf_loader_new(skf_dataset_tensors(x, map), .mixup = 1);
    ASSERT_ERROR(SKF_EDTYPE, "cutmix also takes a map");
}
