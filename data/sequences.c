/* Each sample has a block of its own until its batch is whole, so a batch costs what its longest sample does. */
#include "data/sequences.h"

#include "core/memory.h"
#include "device/data.h"

static size_t step_bytes(const skf_field *field)
{
    return (size_t)skf__product(&field->shape, 1, field->shape.rank) * skf__dtype_size(field->dtype);
}

void *skf__sequence_resize(skf__sequence *sequence, const skf_field *field, int64_t length, const char *who)
{
    skf_dims shape = field->shape;
    shape.dim[0] = length;
    if (skf_error() != SKF_OK || !skf__check_shape(&shape, who))
        return NULL;
    void *data = skf__calloc((size_t)length * step_bytes(field) + 1, 1);
    if (!data) {
        /* On a loader's thread, the allocator's message would name no call. */
        skf_error_clear();
        skf__raise(SKF_ENOMEM, who, "out of host memory for a sample's %s", SKF__DIMS_TEXT(&shape));
        return NULL;
    }
    skf__free(sequence->data);
    *sequence = (skf__sequence){data, length};
    return data;
}

static int64_t longest_of(const skf__sequence *sequences, int64_t count)
{
    int64_t longest = 0;
    for (int64_t row = 0; row < count; row++)
        longest = skf__max(longest, sequences[row].length);
    return longest;
}

skf__tensor *skf__pad_sequences(const skf__sequence *sequences, int64_t count, const skf_field *field, double padding)
{
    skf_dims shape = {{count, longest_of(sequences, count)}, field->shape.rank + 1};
    memcpy(shape.dim + 2, field->shape.dim + 1, (size_t)(field->shape.rank - 1) * sizeof(int64_t));
    skf__tensor *t =
        skf__check_shape(&shape, "loader_next") ? skf__empty(&shape, field->dtype, skf__cpu(), skf__row_major()) : NULL;
    if (!t || t->numel == 0)
        return t;
    const size_t size = skf__dtype_size(field->dtype), row_bytes = (size_t)shape.dim[1] * step_bytes(field);
    double filler;
    skf__store_double(&filler, field->dtype, 0, padding);
    char *next = skf__access(t);
    for (int64_t row = 0; row < count; row++, next += row_bytes) {
        const size_t used = (size_t)sequences[row].length * step_bytes(field);
        if (used > 0)
            memcpy(next, sequences[row].data, used);
        for (size_t at = used; at < row_bytes; at += size)
            memcpy(next + at, &filler, size);
    }
    return t;
}

skf__tensor *skf__mask_sequences(const skf__sequence *sequences, int64_t count)
{
    const int64_t longest = longest_of(sequences, count);
    skf__tensor *t = skf__empty(&SKF_DIMS(count, longest), SKF_BOOL, skf__cpu(), skf__row_major());
    if (!t || t->numel == 0)
        return t;
    uint8_t *flags = skf__access(t);
    for (int64_t row = 0; row < count; row++)
        for (int64_t step = 0; step < longest; step++)
            *flags++ = step < sequences[row].length;
    return t;
}
