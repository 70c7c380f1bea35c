/* What the kernels over channels-last rows share: the norms, and the pools that fuse with them. */
#ifndef SKF_DEVICE_CPU_NORM_CHANNELS_H
#define SKF_DEVICE_CPU_NORM_CHANNELS_H

#include "device/cpu/arch/simd.h"
#include "device/kernels/pool.h"

/* Rows are taken a tile at a time, so that loops are long and flat for any number of channels: several whole rows, with
 * the per-channel values repeated to match, or `width` channels of one row. A tile is at most SKF__RUN_LENGTH long. */
typedef struct {
    int64_t first, width; /* channels */
    int64_t rows;
} skf__tile;

/* The tile that starts at this channel, in a walk over `rows` rows. */
static inline skf__tile skf__tile_at(int64_t channels, int64_t first, int64_t rows)
{
    const int64_t fitting = skf__max(SKF__RUN_LENGTH / 2 / channels, 1);
    return (skf__tile){first, skf__min(channels - first, SKF__RUN_LENGTH), skf__min(fitting, rows)};
}

/* Row `which` of a table [][channels], as the tile needs it. */
static inline const void *skf__tiled(void *scratch, const void *table, int64_t which, int64_t channels, skf_dtype dtype,
                                     const skf__tile *tile)
{
    const void *values = skf__element(table, dtype, which * channels + tile->first);
    if (tile->rows == 1)
        return values;
    const size_t bytes = (size_t)tile->width * skf__dtype_size(dtype), total = bytes * (size_t)tile->rows;
    memcpy(scratch, values, bytes);
    for (size_t done = bytes; done < total; done *= 2)
        memcpy((char *)scratch + done, scratch, done < total - done ? done : total - done);
    return scratch;
}

/* Where the tile after this one lies in the tensors that a pass streams through. A norm does so little arithmetic that
 * it would wait for memory, even with the processor's own prefetching. */
typedef struct {
    const char *tensors[3];
    int64_t element_bytes;
} skf__next_tile;

/* Runs `statement` for each i below `count`, a cache line of T at a time, and prefetches as much of the next tile in
 * the first `streams` of its tensors. No i may depend on another. */
#define SKF__STREAM(next, streams, count, statement)                                      \
    do {                                                                                  \
        enum { LINE = 64 / sizeof(T) };                                                   \
        int64_t line = 0;                                                                 \
        for (; line + LINE <= (count); line += LINE) {                                    \
            for (int stream = 0; stream < (streams); stream++)                            \
                __builtin_prefetch((next).tensors[stream] + line * (next).element_bytes); \
            _Pragma("omp simd")                                                           \
            for (int64_t lane = 0; lane < LINE; lane++) {                                 \
                const int64_t i = line + lane;                                            \
                statement;                                                                \
            }                                                                             \
        }                                                                                 \
        _Pragma("omp simd")                                                               \
        for (int64_t i = line; i < (count); i++) {                                        \
            statement;                                                                    \
        }                                                                                 \
    } while (0)

/* The activations that the passes apply in their own loops. */
static inline bool skf__is_rectifier(int32_t activation)
{
    return activation == SKF__FORMULA_RELU || activation == SKF__FORMULA_RELU6;
}

/* Writes rows first..first+count-1 of one sample to `out`, in the grid's dtype. `bits` is NULL or the whole mask. */
void SKF__SIMD(normed_rows)(const skf__normed *value, int64_t sample, int64_t first, int64_t count, void *out,
                            uint8_t *bits);

/* The bytes that the next function needs. */
size_t SKF__SIMD(pool_line_bytes)(const skf__pooling *pooling);
/* One [width][channels] line of a pool's input gradient, in the compute type and somewhere in `scratch`. Lines count
 * through batch, depth and height. */
const void *SKF__SIMD(pool_gradient_line)(const skf__pool_backward_args *args, int64_t line, void *scratch);

/* Rounded up so that threads' shares of a workspace start on cache lines of their own. */
static inline size_t skf__share_bytes(size_t bytes)
{
    return (bytes + 127) / 128 * 128;
}

#endif
