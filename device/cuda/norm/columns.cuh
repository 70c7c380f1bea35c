/* Passes over [samples][rows][channels] in which a thread keeps to one pack of channels, and their sums over the rows.
 *
 * A block takes a tile of channels and a slice of the rows. Sums go through the slices' partial sums, in f64 and in a
 * fixed order, so they are the same bits in every run. */
#ifndef SKF_DEVICE_CUDA_NORM_COLUMNS_CUH
#define SKF_DEVICE_CUDA_NORM_COLUMNS_CUH

#include "device/cuda/runtime/elements.cuh"

constexpr int SUM_BLOCKS = 4;                        /* on a processor, of a kernel that only adds up columns */
constexpr int64_t FEWEST_ROWS = 8, MOST_ROWS = 2048; /* for one thread, whose own sums are in f32 */

struct Columns {
    int64_t samples, rows, channels;
    int32_t lanes, height; /* a block's threads along the channels and along the rows; the rest are idle */
    int64_t tiles, slices, blocks;
};

/* `resident` is the number of blocks that the kernel's launch bounds promise room for on each processor. The blocks of
 * one sample all run at once, since a last round of only a few could not keep the memory busy. */
static inline Columns plan_columns(const skf__device *device, int64_t samples, int64_t rows, int64_t channels,
                                   int width, int resident)
{
    const int64_t packs = channels / width, tiles = skf__ceil_div(packs, WARP), lanes = skf__ceil_div(packs, tiles);
    const int64_t height = BLOCK / lanes;
    const int64_t room = (int64_t)skf__gpu_of(device)->processors * resident * (samples == 1 && width > 1 ? 1 : 3);
    const int64_t to_fill = skf__max(room / (samples * tiles), 1);
    const int64_t slices =
        skf__max(skf__min(to_fill, skf__ceil_div(rows, height * FEWEST_ROWS)), skf__ceil_div(rows, height * MOST_ROWS));
    return {samples, rows, channels, (int32_t)lanes, (int32_t)height, tiles, slices, samples * tiles * slices};
}

/* One thread's part of a block's work. Its rows are first_row, first_row + row_step, and so on. */
struct Column {
    int64_t sample, slice, channel;
    int64_t first_row, row_step; /* an idle thread's first row is past the end */
    int64_t origin;              /* the offset of its channel in row 0 */
    bool busy;
};

template <int V> DEVICE Column column_of(const Columns &columns, int64_t block)
{
    const int32_t lane = (int32_t)threadIdx.x % columns.lanes, level = (int32_t)threadIdx.x / columns.lanes;
    const int64_t strip = block / columns.tiles;
    Column column;
    column.sample = strip / columns.slices;
    column.slice = strip - column.sample * columns.slices;
    column.channel = ((block - strip * columns.tiles) * columns.lanes + lane) * V;
    column.busy = level < columns.height && column.channel < columns.channels;
    column.channel = column.busy ? column.channel : 0;
    column.first_row = column.busy ? column.slice * columns.height + level : columns.rows;
    column.row_step = columns.slices * columns.height;
    column.origin = column.sample * columns.rows * columns.channels + column.channel;
    return column;
}

/* Calls use(fetch(offset), offset) for each of a thread's rows, with the fetches of DEPTH rows in flight together. */
template <int DEPTH, typename Fetch, typename Use>
DEVICE void for_rows(const Columns &columns, const Column &column, Fetch fetch_row, Use use_row)
{
    in_flight<DEPTH>(column.origin + column.first_row * columns.channels,
                     column.origin + columns.rows * columns.channels, fetch_row, use_row,
                     column.row_step * columns.channels);
}

/* Room for `tables` rows of channels for each sample, and then the partial sums, [samples][slices][kinds][channels]. */
static inline skf__memory allocate_partials(skf__device *device, const Columns &columns, int kinds, int tables = 0)
{
    const int64_t count = columns.samples * (tables + columns.slices * kinds) * columns.channels;
    return skf__allocate(device, (size_t)count * sizeof(double));
}

/* Adds up the block's threads' sums of one kind. */
template <typename T, int V>
DEVICE void write_partials(const Columns &columns, const Column &column, const Pack<T, V> &sums, double *partials,
                           int kind, int kinds)
{
    __shared__ double of_thread[V][BLOCK + 2]; /* the padding spreads a pack over the banks */
    __shared__ int64_t first_channel;
    FOR_LANES (i, V)
        of_thread[i][threadIdx.x] = sums[i];
    if (threadIdx.x == 0)
        first_channel = column.channel;
    __syncthreads();
    const int32_t width = columns.lanes * V;
    const int64_t channel = first_channel + threadIdx.x;
    if ((int32_t)threadIdx.x < width && channel < columns.channels) {
        double total = 0;
        for (int32_t level = 0; level < columns.height; level++)
            total += of_thread[threadIdx.x % V][level * columns.lanes + (int32_t)threadIdx.x / V];
        partials[((column.sample * columns.slices + column.slice) * kinds + kind) * columns.channels + channel] = total;
    }
    __syncthreads();
}

/* Calls finish(sample, channel, totals) once for each channel of each sample. Launch it with total_blocks(). */
constexpr int TOTAL_CHANNELS = 8;
template <int KINDS, typename Finish>
DEVICE void for_totals(const Columns &columns, const double *partials, Finish finish)
{
    __shared__ double of_thread[KINDS][BLOCK];
    /* With few slices, each thread has a channel of its own. */
    const int32_t width = columns.slices > 4 ? TOTAL_CHANNELS : BLOCK, levels = BLOCK / width;
    const int32_t level = (int32_t)threadIdx.x / width;
    const int64_t count = columns.samples * columns.channels;
    FOR_EACH_BLOCK (block, (count + width - 1) / width) {
        const int64_t place = block * width + (int32_t)threadIdx.x % width;
        const int64_t sample = place / columns.channels, channel = place - sample * columns.channels;
        double totals[KINDS] = {};
        for (int64_t slice = level; slice < columns.slices && place < count; slice += levels)
            FOR_LANES (kind, KINDS)
                totals[kind] +=
                    partials[((sample * columns.slices + slice) * KINDS + kind) * columns.channels + channel];
        FOR_LANES (kind, KINDS)
            of_thread[kind][threadIdx.x] = totals[kind];
        __syncthreads();
        if (level == 0 && place < count) {
            for (int32_t other = 1; other < levels; other++)
                FOR_LANES (kind, KINDS)
                    totals[kind] += of_thread[kind][other * width + (int32_t)threadIdx.x];
            finish(sample, channel, totals);
        }
        __syncthreads();
    }
}

static inline int64_t total_blocks(const Columns &columns)
{
    return skf__ceil_div(columns.samples * columns.channels, columns.slices > 4 ? TOTAL_CHANNELS : BLOCK);
}

#endif
