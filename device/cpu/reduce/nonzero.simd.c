/* Lists the true elements of a mask in two passes: one counts each block's, and one writes them in their places. */
#include "device/cpu/arch/simd.h"
#include "device/cpu/runtime/scratch.h"
#include "device/kernels/indexed.h"

enum { BLOCK = 2048, WORD = sizeof(uint64_t) };

typedef struct {
    const skf__nonzero_args *args;
    int64_t numel;
    int64_t *starts; /* for each block and the end, how many true elements come before it */
} job;

static void count_blocks(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const job *j = context;
    for (int64_t block = begin; block < end; block++) {
        const uint8_t *mask = j->args->mask + block * BLOCK;
        uint16_t count = 0;
        for (int64_t i = 0, length = skf__min(j->numel - block * BLOCK, BLOCK); i < length; i++)
            count += mask[i] != 0;
        j->starts[block + 1] = count;
    }
}

/* The only branch on the data is the one that skips a word of zeros. */
static void find_in_block(const uint8_t *mask, int64_t length, uint16_t *found)
{
    int64_t i = 0;
    for (uint64_t word; i + WORD <= length; i += WORD) {
        memcpy(&word, mask + i, WORD);
        if (!word)
            continue;
        for (int64_t k = i; k < i + WORD; k++) {
            *found = (uint16_t)k;
            found += mask[k] != 0;
        }
    }
    for (; i < length; i++) {
        *found = (uint16_t)i;
        found += mask[i] != 0;
    }
}

/* Writes one column at a time, for the run of positions that lie in one row of the mask. */
static void write_coordinates(const skf_dims *shape, int64_t first, const uint16_t *found, int64_t count, int64_t *out)
{
    const int32_t rank = shape->rank;
    const int64_t length = shape->dim[rank - 1];
    for (int64_t i = 0, end = 0; i < count; i = end) {
        int64_t row = (first + found[i]) / length;
        const int64_t shift = first - row * length;
        for (; end < count && found[end] + shift < length; end++)
            out[end * rank + rank - 1] = found[end] + shift;
        for (int32_t axis = rank - 2; axis >= 0; axis--) {
            const int64_t coordinate = axis > 0 ? row % shape->dim[axis] : row;
            row = axis > 0 ? row / shape->dim[axis] : 0;
            for (int64_t k = i; k < end; k++)
                out[k * rank + axis] = coordinate;
        }
    }
}

static void write_blocks(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const job *j = context;
    const skf_dims *shape = &j->args->shape;
    uint16_t found[BLOCK + 1] = {0};
    for (int64_t block = begin; block < end; block++) {
        const int64_t first = block * BLOCK, count = j->starts[block + 1] - j->starts[block];
        int64_t *out = j->args->coordinates + j->starts[block] * shape->rank;
        if (count > 0)
            find_in_block(j->args->mask + first, skf__min(j->numel - first, BLOCK), found);
        if (shape->rank > 1)
            write_coordinates(shape, first, found, count, out);
        else
            for (int64_t i = 0; i < count; i++)
                out[i] = first + found[i];
    }
}

bool SKF__SIMD(nonzero)(skf__device *device, const skf__nonzero_args *args)
{
    const int64_t numel = skf__product(&args->shape, 0, args->shape.rank), blocks = skf__ceil_div(numel, BLOCK);
    SKF__SCRATCH(int64_t, starts, device, blocks + 1);
    if (!starts)
        return false;
    const job j = {args, numel, starts};
    starts[0] = 0;
    skf__parallel_for(blocks, BLOCK / 16, count_blocks, &j);
    for (int64_t block = 0; block < blocks; block++)
        starts[block + 1] += starts[block];
    if (starts[blocks] != args->count)
        return skf__fail(SKF_EINVAL, "nonzero", "the mask changed while it was being read");
    skf__parallel_for(blocks, BLOCK, write_blocks, &j);
    return true;
}
