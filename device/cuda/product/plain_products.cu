/* Matrix products and convolutions straight from their definitions, for whatever the libraries do not take. */
#include "device/cuda/runtime/elements.cuh"
#include "device/kernels/conv.h"
#include "device/kernels/matmul.h"

#include <type_traits>

constexpr int TILE = 16;
static_assert(TILE * TILE == BLOCK, "a thread computes one element of a tile");

template <typename T>
DEVICE T matrix_element(const skf__matrices &matrices, skf_dtype dtype, int64_t origin, int64_t i, int64_t j)
{
    return load_any<T>(matrices.data, dtype,
                       origin + (matrices.transposed ? j * matrices.leading + i : i * matrices.leading + j));
}

template <typename T> static __global__ void matmul_kernel(ARGUMENT skf__matmul_args args, int64_t tiles)
{
    __shared__ T a[TILE][TILE], b[TILE][TILE];
    const int down = (int)threadIdx.x / TILE, across = (int)threadIdx.x % TILE;
    const int64_t tile_rows = (args.rows + TILE - 1) / TILE, tile_columns = (args.columns + TILE - 1) / TILE;
    FOR_EACH_BLOCK (tile, tiles) {
        const int64_t column = tile % tile_columns * TILE + across, row = tile / tile_columns % tile_rows * TILE + down;
        const int64_t product = tile / tile_columns / tile_rows;
        const int64_t a_origin = skf__batch_offset(&args.a, args.batch, args.batch_rank, product);
        const int64_t b_origin = skf__batch_offset(&args.b, args.batch, args.batch_rank, product);
        std::conditional_t<IS_INTEGER<T>, T, double> sum = 0;
        for (int64_t first = 0; first < args.depth; first += TILE) {
            const bool in_a = row < args.rows && first + across < args.depth;
            const bool in_b = column < args.columns && first + down < args.depth;
            a[down][across] = in_a ? matrix_element<T>(args.a, args.dtype, a_origin, row, first + across) : 0;
            b[down][across] = in_b ? matrix_element<T>(args.b, args.dtype, b_origin, first + down, column) : 0;
            __syncthreads();
            if constexpr (IS_INTEGER<T>) {
                for (int k = 0; k < TILE; k++)
                    sum = (T)((uint64_t)sum + (uint64_t)a[down][k] * (uint64_t)b[k][across]);
            } else {
                T part = 0;
                for (int k = 0; k < TILE; k++)
                    part += a[down][k] * b[k][across];
                sum += part;
            }
            __syncthreads();
        }
        if (row < args.rows && column < args.columns)
            store_any(args.out, args.dtype, (product * args.rows + row) * args.columns + column, sum);
    }
}

bool skf__cuda_plain_matmul(skf__device *device, const skf__matmul_args *args)
{
    int64_t tiles = skf__ceil_div(args->rows, TILE) * skf__ceil_div(args->columns, TILE);
    for (int32_t axis = 0; axis < args->batch_rank; axis++)
        tiles *= args->batch[axis];
    const auto kernel = args->dtype == SKF_I64   ? matmul_kernel<int64_t>
                        : args->dtype == SKF_F64 ? matmul_kernel<double>
                                                 : matmul_kernel<float>;
    return launch(device, kernel, tiles, BLOCK, *args, tiles);
}

/* x, w or y as [outer, channels, cells], in the convolution's order. */
struct Planes {
    void *data;
    int64_t count;
    Divisor channels, cells, lengths[SKF__WINDOW_AXES];
};

struct Convolution {
    skf_dtype dtype;
    bool channels_last;
    int64_t in_per_group, out_per_group;
    skf__window window;
    Planes x, w, y;
};

struct Place {
    int64_t outer, channel, cell[SKF__WINDOW_AXES];
};

DEVICE void split_cell(const Planes &planes, int64_t cell, int64_t (&cells)[SKF__WINDOW_AXES])
{
    cells[2] = split(cell, planes.lengths[2]);
    cells[1] = split(cell, planes.lengths[1]);
    cells[0] = cell;
}

DEVICE Place place_of(const Convolution &c, const Planes &planes, int64_t offset)
{
    Place place;
    const int64_t inner = split(offset, c.channels_last ? planes.channels : planes.cells);
    const int64_t middle = split(offset, c.channels_last ? planes.cells : planes.channels);
    place.outer = offset;
    place.channel = c.channels_last ? inner : middle;
    split_cell(planes, c.channels_last ? middle : inner, place.cell);
    return place;
}

template <typename T>
DEVICE T element(const Convolution &c, const Planes &planes, int64_t outer, int64_t channel, int64_t cell)
{
    const int64_t channels = planes.channels.value, cells = planes.cells.value;
    return load_real<T>(planes.data, c.dtype,
                        outer * channels * cells +
                            (c.channels_last ? cell * channels + channel : channel * cells + cell));
}

/* The input cell that a tap of an output reads, or -1 in the padding. */
DEVICE int64_t input_cell(const skf__window &window, const int64_t *output, const int64_t *tap)
{
    int64_t cell = 0;
    FOR_LANES (i, SKF__WINDOW_AXES) {
        const skf__window_axis &axis = window.axis[i];
        const int64_t place = output[i] * axis.stride - axis.before + tap[i] * axis.dilation;
        if (place < 0 || place >= axis.input)
            return -1;
        cell = cell * axis.input + place;
    }
    return cell;
}

/* The output cell whose tap reads an input, or -1 if there is none. */
DEVICE int64_t output_cell(const skf__window &window, const int64_t *input, const int64_t *tap)
{
    int64_t cell = 0;
    FOR_LANES (i, SKF__WINDOW_AXES) {
        const skf__window_axis &axis = window.axis[i];
        const int64_t reach = input[i] + axis.before - tap[i] * axis.dilation,
                      place = long_quotient(reach, axis.stride);
        if (reach < 0 || place * axis.stride != reach || place >= axis.output)
            return -1;
        cell = cell * axis.output + place;
    }
    return cell;
}

/* The forward pass, or the input gradient: one thread for each element that is written. */
template <typename T> static __global__ void conv_kernel(ARGUMENT Convolution c, bool forward)
{
    const Planes &written = forward ? c.y : c.x, &read = forward ? c.x : c.y;
    const int64_t written_per_group = forward ? c.out_per_group : c.in_per_group;
    const int64_t read_per_group = forward ? c.in_per_group : c.out_per_group;
    FOR_EACH (offset, written.count) {
        const Place place = place_of(c, written, offset);
        const int64_t group = place.channel / written_per_group;
        double sum = 0;
        for (int64_t tap = 0; tap < c.w.cells.value; tap++) {
            int64_t taps[SKF__WINDOW_AXES];
            split_cell(c.w, tap, taps);
            const int64_t cell =
                forward ? input_cell(c.window, place.cell, taps) : output_cell(c.window, place.cell, taps);
            ROLLED
            for (int64_t k = 0; k < read_per_group && cell >= 0; k++) {
                const int64_t other = group * read_per_group + k;
                sum += element<T>(c, read, place.outer, other, cell) *
                       element<T>(c, c.w, forward ? place.channel : other,
                                  forward ? k : place.channel - group * written_per_group, tap);
            }
        }
        store_real(written.data, c.dtype, offset, sum);
    }
}

/* One block for each weight. */
template <typename T> static __global__ void weight_gradient_kernel(ARGUMENT Convolution c, int64_t positions)
{
    FOR_EACH_BLOCK (offset, c.w.count) {
        const Place weight = place_of(c, c.w, offset);
        const int64_t in_channel = weight.outer / c.out_per_group * c.in_per_group + weight.channel;
        double sum = 0;
        ROLLED
        for (int64_t position = threadIdx.x; position < positions; position += blockDim.x) {
            int64_t sample = position, outputs[SKF__WINDOW_AXES];
            const int64_t output = split(sample, c.y.cells);
            split_cell(c.y, output, outputs);
            const int64_t input = input_cell(c.window, outputs, weight.cell);
            if (input >= 0)
                sum += element<T>(c, c.x, sample, in_channel, input) * element<T>(c, c.y, sample, weight.outer, output);
        }
        sum = block_reduce(sum, Sum());
        if (threadIdx.x == 0)
            store_real(c.w.data, c.dtype, offset, sum);
    }
}

static Planes planes_of(void *data, int64_t outer, int64_t channels, const skf__window &window,
                        int64_t skf__window_axis::*length)
{
    Planes planes = {data, 0, divisor(channels), {}, {}};
    int64_t cells = 1;
    for (int i = 0; i < SKF__WINDOW_AXES; i++) {
        planes.lengths[i] = divisor(window.axis[i].*length);
        cells *= window.axis[i].*length;
    }
    planes.cells = divisor(cells);
    planes.count = outer * channels * cells;
    return planes;
}

bool skf__cuda_plain_conv(skf__device *device, const skf__conv_args *args)
{
    const int64_t in_per_group = args->in_channels / args->groups;
    const Convolution c = {
        args->dtype,
        args->channels_last,
        in_per_group,
        args->out_channels / args->groups,
        args->window,
        planes_of(args->x, args->batch, args->in_channels, args->window, &skf__window_axis::input),
        planes_of(args->w, args->out_channels, in_per_group, args->window, &skf__window_axis::kernel),
        planes_of(args->y, args->batch, args->out_channels, args->window, &skf__window_axis::output)};
    const bool is_double = args->dtype == SKF_F64, forward = args->pass == SKF__CONV_FORWARD;
    if (args->pass != SKF__CONV_WEIGHT_GRADIENT)
        return launch_each(device, is_double ? conv_kernel<double> : conv_kernel<float>,
                           forward ? c.y.count : c.x.count, c, forward);
    const int64_t positions = args->batch * c.y.cells.value;
    return launch(device, is_double ? weight_gradient_kernel<double> : weight_gradient_kernel<float>, c.w.count,
                  positions > 1024 ? BLOCK : WARP, c, positions);
}
