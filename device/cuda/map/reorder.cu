/* Copies that change the order of memory, which the elementwise kernel would do one scattered element at a time. */
#include "device/cuda/runtime/elements.cuh"
#include "device/kernels/map.h"

constexpr int TILE = WARP, SHORTEST_SIDE = 8;

/* Matrices whose rows are dense in the output, and whose columns are dense in the input. */
struct Transposition {
    void *to;
    const void *from;
    skf_dtype to_dtype, from_dtype;
    int64_t rows, columns, tiles;
    int64_t to_matrix, to_row, from_matrix, from_column; /* strides */
    Divisor row_tiles, column_tiles;
};

static __global__ void __launch_bounds__(BLOCK) transpose_kernel(ARGUMENT Transposition t)
{
    constexpr int LEVELS = BLOCK / TILE, EACH = TILE / LEVELS;
    __shared__ float tile[TILE][TILE + 1];
    const int lane = (int)threadIdx.x % TILE, level = (int)threadIdx.x / TILE;
    FOR_EACH_BLOCK (number, t.tiles) {
        int64_t matrix = number;
        const int64_t first_column = split(matrix, t.column_tiles) * TILE,
                      first_row = split(matrix, t.row_tiles) * TILE;
        float values[EACH] = {};
        FOR_LANES (k, EACH) {
            const int64_t row = first_row + lane, column = first_column + level + k * LEVELS;
            if (row < t.rows && column < t.columns)
                values[k] =
                    load_real<float>(t.from, t.from_dtype, matrix * t.from_matrix + column * t.from_column + row);
        }
        FOR_LANES (k, EACH)
            tile[level + k * LEVELS][lane] = values[k];
        __syncthreads();
        FOR_LANES (k, EACH) {
            const int64_t row = first_row + level + k * LEVELS, column = first_column + lane;
            if (row < t.rows && column < t.columns)
                store_real(t.to, t.to_dtype, matrix * t.to_matrix + row * t.to_row + column,
                           tile[lane][level + k * LEVELS]);
        }
        __syncthreads();
    }
}

bool skf__cuda_is_transposition(const skf__map_args *args)
{
    const int32_t last = args->rank - 1;
    const skf__operand &from = args->in[0], &to = args->out;
    return args->formula == SKF__FORMULA_COPY && (last == 1 || last == 2) && from.data && skf__is_float(from.dtype) &&
           skf__is_float(to.dtype) && to.strides[last] == 1 && from.strides[last - 1] == 1 && from.strides[last] > 1 &&
           skf__min(args->shape[last - 1], args->shape[last]) >= SHORTEST_SIDE && skf__cuda_uses(SKF__PATH_TILES);
}

bool skf__cuda_transpose(skf__device *device, const skf__map_args *args)
{
    const int32_t last = args->rank - 1;
    const skf__operand &from = args->in[0], &to = args->out;
    const int64_t rows = args->shape[last - 1], columns = args->shape[last];
    const int64_t row_tiles = skf__ceil_div(rows, TILE), column_tiles = skf__ceil_div(columns, TILE);
    const int64_t tiles = (last == 2 ? args->shape[0] : 1) * row_tiles * column_tiles;
    return launch(device, transpose_kernel, tiles, BLOCK,
                  {to.data, from.data, to.dtype, from.dtype, rows, columns, tiles, to.strides[0], to.strides[last - 1],
                   from.strides[0], from.strides[last], divisor(row_tiles), divisor(column_tiles)});
}

static __global__ void widen_kernel(uint2 *to, const uint16_t *from, int64_t cells)
{
    FOR_EACH (cell, cells)
        to[cell] = uint2{from[3 * cell] | (uint32_t)from[3 * cell + 1] << 16, from[3 * cell + 2]};
}

bool skf__cuda_widen(skf__device *device, void *to, const void *from, int64_t cells)
{
    return launch_each(device, widen_kernel, cells, (uint2 *)to, (const uint16_t *)from, cells);
}
