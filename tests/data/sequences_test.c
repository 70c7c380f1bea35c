/* Samples of unequal length, padded to the longest of their batch. */
#include "tests/data/batches.h"

#define I SKF_IGNORE

/* Sample i has i % 4 steps of {i, -i} in x, 3 - i % 4 labels, as many ones as x has steps, and its index. */
static skf_status fetch(const skf_sample *sample, void *broken)
{
    const int64_t steps = sample->index % 4;
    float *x = skf_sample_resize(sample, 0, steps);
    int32_t *y = skf_sample_resize(sample, 1, 3 - steps);
    uint8_t *ones = skf_sample_resize(sample, 2, steps);
    if (!x || !y || !ones || sample->x || sample->y)
        return SKF_EINVAL;
    for (int64_t i = 0; i < steps; i++) {
        x[2 * i] = (float)sample->index;
        x[2 * i + 1] = -(float)sample->index;
        ones[i] = 1;
    }
    for (int32_t i = 0; i < 3 - steps; i++)
        y[i] = i;
    *(int64_t *)sample->extra[1] = sample->index;
    return broken && sample->index % 3 == 0 ? SKF_EFORMAT : SKF_OK;
}

static skf_dataset *uneven(int64_t count, void *broken)
{
    return skf_dataset_callback(
        count, fetch, .x = {SKF_DIMS(SKF_ANY_LENGTH, 2), SKF_F32}, .y = {SKF_DIMS(SKF_ANY_LENGTH), SKF_I32},
        .extra = {{SKF_DIMS(SKF_ANY_LENGTH), SKF_U8}, {.dtype = SKF_I64}}, .padding = 9, .user = broken);
}

TEST_LOOP(each_field_is_padded_to_its_own_longest, 3)
{
    skf_loader *loader = skf_loader_new(uneven(5, NULL), .batch_size = 3, .workers = index);
    skf_batch batch;
    ck_assert(skf_loader_next(loader, &batch));
    ASSERT_SHAPE(batch.x, 3, 2, 2);
    ASSERT_VALUES(batch.x, 9, 9, 9, 9, 1, -1, 9, 9, 2, -2, 2, -2);
    ASSERT_VALUES(batch.y, 0, 1, 2, 0, 1, I, 0, I, I);
    ASSERT_VALUES(batch.extra[0], 0, 0, 1, 0, 1, 1);
    ASSERT_VALUES(batch.extra[1], 0, 1, 2);
    ASSERT_CLOSE(batch.mask, batch.extra[0], 0);
    ck_assert(skf_loader_next(loader, &batch));
    ASSERT_SHAPE(batch.x, 2, 3, 2);
    ASSERT_VALUES(batch.mask, 1, 1, 1, 0, 0, 0);
    ck_assert(!skf_loader_next(loader, &batch) && skf_is_none(batch.mask));
    skf_loader_free(loader);
}

TEST(a_skipped_sample_does_not_widen_its_batch)
{
    skf_loader *loader = skf_loader_new(uneven(4, "broken"), .batch_size = 4, .skip_broken = true);
    skf_batch batch;
    ck_assert(skf_loader_next(loader, &batch));
    ASSERT_VALUES(batch.x, 1, -1, 9, 9, 2, -2, 2, -2);
    ASSERT_VALUES(batch.y, 0, 1, 0, I);
    ASSERT_VALUES(batch.extra[1], 1, 2);
    skf_loader_free(loader);
}

TEST(a_rank_without_samples_gets_empty_sequences)
{
    skf_loader *loader = skf_loader_new(uneven(1, NULL), .rank = 1, .world_size = 2);
    skf_batch batch;
    ck_assert(skf_loader_next(loader, &batch));
    ASSERT_SHAPE(batch.x, 0, 0, 2);
    ASSERT_SHAPE(batch.mask, 0, 0);
    skf_loader_free(loader);
}

static skf_status resize_y(const skf_sample *sample, void *length)
{
    skf_sample_resize(sample, 1, *(const int64_t *)length);
    return SKF_OK;
}

static skf_dataset *pictures(skf_dims y, int64_t *length)
{
    return skf_dataset_callback(2, resize_y, .x = {SKF_DIMS(3, 5, 6), SKF_F32}, .y = {y, SKF_F32}, .user = length);
}

TEST(images_of_one_size_may_have_targets_of_any_length)
{
    skf_dataset *dataset = pictures(SKF_DIMS(SKF_ANY_LENGTH, 4), &(int64_t){7});
    skf_transform_center_crop(dataset, 2, 2);
    const skf_batch batch = whole(dataset);
    ASSERT_SHAPE(batch.x, 2, 3, 2, 2);
    ASSERT_SHAPE(batch.y, 2, 7, 4);
}

TEST(what_cannot_be_padded_is_refused)
{
    skf_dataset *maps = pictures(SKF_DIMS(SKF_ANY_LENGTH, 5, 6), NULL);
    skf_transform_random_flip(maps);
    skf_loader_new(maps);
    ASSERT_ERROR(SKF_ESHAPE, "maps of unequal lengths");
    skf_loader_new(uneven(4, NULL), .mixup = 1);
    ASSERT_ERROR(SKF_ESHAPE, "an x of unequal lengths");
    pictures(SKF_DIMS(2, SKF_ANY_LENGTH), NULL);
    ASSERT_ERROR(SKF_ESHAPE, "-1");
    skf_dataset_callback(1, fetch, .x = {SKF_DIMS(SKF_ANY_LENGTH), SKF_U8}, .padding = -1);
    ASSERT_ERROR(SKF_EDTYPE, "the padding -1 does not fit in u8");
    skf_sample_resize(&(skf_sample){0}, 0, 1);
    ASSERT_ERROR(SKF_EINVAL, "not the sample that a dataset's callback is filling");
    for (int i = 0; i < 2; i++) {
        skf_loader *loader = skf_loader_new(pictures(SKF_DIMS(i ? 2 : SKF_ANY_LENGTH), &(int64_t){-3}), .workers = 0);
        ck_assert(!skf_loader_next(loader, &(skf_batch){0}));
        ASSERT_ERROR(i ? SKF_EINVAL : SKF_ESHAPE, i ? "field 1 does not have SKF_ANY_LENGTH" : "-3");
        skf_loader_free(loader);
    }
}
