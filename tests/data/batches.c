/* Builds the datasets that the loader's tests share. */
#include "tests/data/batches.h"

#include <stdlib.h>

static skf_tensor labels_below(int64_t end, int64_t count)
{
    int64_t *values = malloc(sizeof *values * (size_t)(count + 1));
    for (int64_t i = 0; i < count; i++)
        values[i] = i % end;
    const skf_tensor labels = skf_from(values, SKF_DIMS(count), .dtype = SKF_I64);
    free(values);
    return labels;
}

skf_dataset *numbers(int64_t count)
{
    SKF_SCOPED;
    const skf_tensor y = labels_below(INT64_MAX, count);
    return skf_dataset_tensors(skf_unsqueeze(skf_to(y, .dtype = SKF_F32), 1), y);
}

skf_dataset *copies(skf_tensor image, int64_t count)
{
    SKF_SCOPED;
    const skf_tensor one = skf_unsqueeze(image, 0);
    skf_dims shape = skf_shape(one);
    shape.dim[0] = count;
    return skf_dataset_tensors(skf_expand(one, shape), labels_below(2, count));
}

bool next_labels(skf_loader *loader, int64_t *labels, int64_t *count)
{
    skf_batch batch;
    if (!skf_loader_next(loader, &batch))
        return false;
    const int64_t size = skf_size(batch.y, 0);
    ck_assert_int_eq(skf_size(batch.x, 0), size);
    ck_assert_int_eq(skf_read(batch.y, labels + *count, (size_t)size * sizeof *labels), SKF_OK);
    *count += size;
    return true;
}

int64_t epoch_labels(skf_loader *loader, int64_t *labels)
{
    int64_t count = 0;
    while (next_labels(loader, labels, &count))
        continue;
    return count;
}

skf_batch whole(skf_dataset *dataset)
{
    skf_loader *loader = skf_loader_new(dataset, .batch_size = INT32_MAX);
    skf_batch batch;
    if (skf_loader_next(loader, &batch)) {
        skf_tensor *fields[] = {&batch.x, &batch.y, &batch.extra[0], &batch.extra[5], &batch.mask};
        for (int i = 0; i < 5; i++)
            *fields[i] = skf_is_none(*fields[i]) ? SKF_NONE : skf_detach(*fields[i]);
    }
    skf_loader_free(loader);
    return batch;
}
