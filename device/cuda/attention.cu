/* Attention in tiles, for whatever cuDNN does not take. It keeps no scores in memory and uses no atomics.
 *
 * A block owns TILE rows of one result and up to SPAN of its columns, and walks over the tiles of the other sequence.
 * A warp owns ROWS of those rows, and its lanes are the other sequence's rows, or the result's columns. */
#include "device/cuda/elements.cuh"
#include "device/cuda/flash.h"

#include "core/philox.h"

constexpr int TILE = WARP, ROWS = TILE * WARP / BLOCK, CHUNKS = 4, SPAN = CHUNKS * TILE;

enum Result { OUT, GRAD_Q, GRAD_K, GRAD_V };

struct Attention {
    skf__attention_args args;
    skf__heads grad_out;
    skf__cuda_draw draw;
    void *row_dots; /* sum(grad_out * out) for each query, like log_sum_exp */
};

/* One head's [length, width] matrix. */
struct Matrix {
    void *data;
    skf_dtype dtype;
    int64_t origin, stride, length, width;
};

DEVICE Matrix matrix_of(const skf__attention_args &args, const skf__heads &heads, int64_t batch, int64_t head,
                        bool by_key, bool is_value)
{
    return {heads.data,
            args.dtype,
            batch * heads.batch_stride + head * heads.head_stride,
            heads.row_stride,
            by_key ? args.keys : args.queries,
            is_value ? args.value_width : args.width};
}

template <typename T> using Tile = T[TILE][TILE + 1];

DEVICE int lane()
{
    return (int)threadIdx.x % WARP;
}

DEVICE int own_row(int r)
{
    return (int)threadIdx.x / WARP * ROWS + r;
}

template <typename T> DEVICE void stage(Tile<T> &tile, const Matrix &m, int64_t row, int64_t column)
{
    ROLLED
    for (int r = 0; r < ROWS; r++) {
        const int64_t i = row + own_row(r), j = column + lane();
        tile[own_row(r)][lane()] =
            i < m.length && j < m.width ? load_real<T>(m.data, m.dtype, m.origin + i * m.stride + j) : 0;
    }
}

/* dots[r] is the product of row own_first + own_row(r) of `own` and row other_first + lane() of `other`. */
template <typename T>
DEVICE void tile_dots(Tile<T> *tiles, const Matrix &own, int64_t own_first, const Matrix &other, int64_t other_first,
                      T (&dots)[ROWS])
{
    FOR_LANES (r, ROWS)
        dots[r] = 0;
    for (int64_t column = 0; column < own.width; column += TILE) {
        stage(tiles[0], own, own_first, column);
        stage(tiles[1], other, other_first, column);
        __syncthreads();
        _Pragma("unroll 8")
        for (int k = 0; k < TILE; k++)
            FOR_LANES (r, ROWS)
                dots[r] += tiles[0][own_row(r)][k] * tiles[1][lane()][k];
        __syncthreads();
    }
}

/* Adds the rows of `other`, each times its lane's weight, to this thread's columns of the result. */
template <typename T>
DEVICE void add_rows(Tile<T> *tiles, const T (&weights)[ROWS], const Matrix &other, int64_t other_first, int64_t column,
                     T (&sums)[ROWS][CHUNKS])
{
    FOR_LANES (r, ROWS)
        tiles[0][own_row(r)][lane()] = weights[r];
    FOR_LANES (chunk, CHUNKS) {
        if (column + chunk * TILE >= other.width)
            break;
        stage(tiles[1], other, other_first, column + chunk * TILE);
        __syncthreads();
        _Pragma("unroll 4")
        for (int k = 0; k < TILE; k++)
            FOR_LANES (r, ROWS)
                sums[r][chunk] += tiles[0][own_row(r)][k] * tiles[1][k][lane()];
        __syncthreads();
    }
}

/* The scaled and masked score, or -infinity. */
template <typename T>
DEVICE T score_of(const skf__attention_args &args, int64_t batch, int64_t head, int64_t query, int64_t key, T dot)
{
    if (query >= args.queries || key >= args.keys || (args.causal && key > query))
        return -(T)INFINITY;
    const T score = dot * (T)args.scale;
    if (!args.mask)
        return score;
    const int64_t *strides = args.mask_strides;
    const int64_t at = batch * strides[0] + head * strides[1] + query * strides[2] + key * strides[3];
    if (args.mask_dtype == SKF_BOOL)
        return ((const uint8_t *)args.mask)[at] ? score : -(T)INFINITY;
    return score + load_real<T>(args.mask, args.mask_dtype, at);
}

static __device__ __noinline__ bool is_kept(skf__random draw, uint64_t position, double dropout)
{
    return skf__keeps(skf__philox(draw, position / 8), position, skf__drop_threshold(dropout));
}

template <typename T> DEVICE T dropout_factor(const Attention &a, int64_t plane, int64_t query, int64_t key)
{
    const skf__attention_args &args = a.args;
    if (args.dropout == 0)
        return 1;
    const auto position = (uint64_t)((plane * args.queries + query) * args.keys + key);
    return is_kept(resolve_draw(a.draw), position, args.dropout) ? (T)skf__attention_dropout_scale(args.dropout) : 0;
}

struct Job {
    int64_t plane, batch, head, first, column;
};

DEVICE Job job_of(const skf__attention_args &args, int64_t block, int64_t length, int64_t width)
{
    const int64_t spans = (width + SPAN - 1) / SPAN, tiles = (length + TILE - 1) / TILE, plane = block / spans / tiles;
    return {plane, plane / args.heads, plane % args.heads, block / spans % tiles * TILE, block % spans * SPAN};
}

template <typename T> DEVICE void write_rows(const Matrix &m, const Job &job, const T (&sums)[ROWS][CHUNKS])
{
    FOR_LANES (r, ROWS)
        FOR_LANES (chunk, CHUNKS) {
            const int64_t i = job.first + own_row(r), j = job.column + chunk * TILE + lane();
            if (i < m.length && j < m.width)
                store_real(m.data, m.dtype, m.origin + i * m.stride + j, sums[r][chunk]);
        }
}

template <typename T>
static __global__ void __launch_bounds__(BLOCK, 2) forward_kernel(ARGUMENT Attention a, int64_t blocks)
{
    __shared__ Tile<T> tiles[2];
    const skf__attention_args &args = a.args;
    FOR_EACH_BLOCK (block, blocks) {
        const Job job = job_of(args, block, args.queries, args.value_width);
        const auto matrix = [&](const skf__heads &heads, bool by_key, bool is_value) {
            return matrix_of(args, heads, job.batch, job.head, by_key, is_value);
        };
        T peaks[ROWS], totals[ROWS] = {}, sums[ROWS][CHUNKS] = {};
        FOR_LANES (r, ROWS)
            peaks[r] = -(T)INFINITY;
        const int64_t end = args.causal ? smaller(args.keys, job.first + TILE) : args.keys;
        for (int64_t first_key = 0; first_key < end; first_key += TILE) {
            T weights[ROWS];
            tile_dots<T>(tiles, matrix(args.q, false, false), job.first, matrix(args.k, true, false), first_key,
                         weights);
            FOR_LANES (r, ROWS) {
                const int64_t query = job.first + own_row(r), key = first_key + lane();
                const T score = score_of(args, job.batch, job.head, query, key, weights[r]);
                const T peak = fmax(peaks[r], warp_reduce(score, Peak())), offset = peak == -(T)INFINITY ? 0 : peak;
                const T fade = exp(peaks[r] - offset), weight = exp(score - offset);
                peaks[r] = peak;
                totals[r] = totals[r] * fade + warp_reduce(weight, Sum());
                weights[r] = weight * dropout_factor<T>(a, job.plane, query, key);
                FOR_LANES (chunk, CHUNKS)
                    sums[r][chunk] *= fade;
            }
            add_rows<T>(tiles, weights, matrix(args.v, true, true), first_key, job.column, sums);
        }
        FOR_LANES (r, ROWS) {
            const int64_t query = job.first + own_row(r);
            const T share = totals[r] == 0 ? 0 : 1 / totals[r];
            FOR_LANES (chunk, CHUNKS)
                sums[r][chunk] *= share;
            if (job.column == 0 && lane() == 0 && query < args.queries)
                ((T *)args.log_sum_exp)[job.plane * args.queries + query] =
                    totals[r] == 0 ? (T)INFINITY : peaks[r] + log(totals[r]);
        }
        write_rows(matrix(args.out, false, true), job, sums);
    }
}

template <typename T> static __global__ void row_dots_kernel(ARGUMENT Attention a, int64_t rows)
{
    const skf__attention_args &args = a.args;
    FOR_EACH (row, rows) {
        const int64_t plane = row / args.queries, query = row % args.queries;
        const Matrix out = matrix_of(args, args.out, plane / args.heads, plane % args.heads, false, true);
        const Matrix grad = matrix_of(args, a.grad_out, plane / args.heads, plane % args.heads, false, true);
        T sum = 0;
        ROLLED
        for (int64_t j = 0; j < out.width; j++)
            sum += load_real<T>(out.data, out.dtype, out.origin + query * out.stride + j) *
                   load_real<T>(grad.data, grad.dtype, grad.origin + query * grad.stride + j);
        ((T *)a.row_dots)[row] = sum;
    }
}

/* With weights p, dropout factors f and d = p (f grad_out v^T - row_dots) scale: grad_q = d k, grad_k = d^T q, and
 * grad_v = (p f)^T grad_out. */
template <typename T>
static __global__ void __launch_bounds__(BLOCK)
    backward_kernel(ARGUMENT Attention a, Result result, ARGUMENT skf__heads target, int64_t blocks)
{
    __shared__ Tile<T> tiles[2];
    const skf__attention_args &args = a.args;
    const bool by_key = result != GRAD_Q, is_value = result == GRAD_V;
    FOR_EACH_BLOCK (block, blocks) {
        const Job job =
            job_of(args, block, by_key ? args.keys : args.queries, is_value ? args.value_width : args.width);
        const auto side = [&](bool keys, bool values) {
            return matrix_of(args, keys ? (values ? args.v : args.k) : (values ? a.grad_out : args.q), job.batch,
                             job.head, keys, values);
        };
        int64_t end = by_key ? args.queries : args.keys;
        end = args.causal && !by_key ? smaller(end, job.first + TILE) : end;
        T sums[ROWS][CHUNKS] = {};
        for (int64_t first = args.causal && by_key ? job.first : 0; first < end; first += TILE) {
            T weights[ROWS], slopes[ROWS] = {};
            tile_dots<T>(tiles, side(by_key, false), job.first, side(!by_key, false), first, weights);
            if (!is_value)
                tile_dots<T>(tiles, side(by_key, true), job.first, side(!by_key, true), first, slopes);
            FOR_LANES (r, ROWS) {
                const int64_t own = job.first + own_row(r), other = first + lane();
                const int64_t query = by_key ? other : own, key = by_key ? own : other,
                              row = job.plane * args.queries + query;
                const T score = score_of(args, job.batch, job.head, query, key, weights[r]);
                weights[r] = 0;
                if (score == -(T)INFINITY)
                    continue;
                const T weight = exp(score - ((const T *)args.log_sum_exp)[row]);
                const T factor = dropout_factor<T>(a, job.plane, query, key);
                weights[r] =
                    weight * (is_value ? factor : (factor * slopes[r] - ((const T *)a.row_dots)[row]) * (T)args.scale);
            }
            add_rows<T>(tiles, weights, side(!by_key, is_value), first, job.column, sums);
        }
        write_rows(matrix_of(args, target, job.batch, job.head, by_key, is_value), job, sums);
    }
}

static int64_t blocks_for(const skf__attention_args &args, Result result)
{
    const int64_t length = result == GRAD_K || result == GRAD_V ? args.keys : args.queries;
    const int64_t width = result == OUT || result == GRAD_V ? args.value_width : args.width;
    return args.batch * args.heads * skf__ceil_div(length, TILE) * skf__ceil_div(width, SPAN);
}

static Attention describe(const skf__device *device, const skf__attention_args &args)
{
    return {args, {}, args.dropout > 0 ? skf__cuda_draw_of(device, args.draw) : skf__cuda_draw{}, nullptr};
}

static skf__outcome try_flash(skf__device *device, const skf__attention_args *args,
                              const skf__attention_backward_args *backward)
{
    const skf__outcome outcome = skf__cuda_flash(device, args, backward);
    skf__cuda_host->note_kernel(outcome == SKF__DECLINED ? "tiled" : "cudnn");
    return outcome;
}

bool skf__cuda_attention(skf__device *device, const skf__attention_args *args)
{
    const skf__outcome outcome = try_flash(device, args, nullptr);
    if (outcome != SKF__DECLINED)
        return outcome == SKF__DONE;
    const int64_t blocks = blocks_for(*args, OUT);
    return launch(device, args->dtype == SKF_F64 ? forward_kernel<double> : forward_kernel<float>, blocks, BLOCK,
                  describe(device, *args), blocks);
}

bool skf__cuda_attention_backward(skf__device *device, const skf__attention_backward_args *args)
{
    const skf__attention_args &forward = args->forward;
    const skf__outcome outcome = try_flash(device, &forward, args);
    if (outcome != SKF__DECLINED)
        return outcome == SKF__DONE;
    const bool is_double = forward.dtype == SKF_F64;
    const int64_t rows = forward.batch * forward.heads * forward.queries;
    SKF__WORKSPACE skf__memory row_dots =
        skf__allocate(device, (size_t)rows * (is_double ? sizeof(double) : sizeof(float)));
    Attention a = describe(device, forward);
    a.grad_out = args->grad_out;
    a.row_dots = row_dots.data;
    const auto gradient = [&](Result result, const skf__heads &target) {
        const int64_t blocks = blocks_for(forward, result);
        return launch(device, is_double ? backward_kernel<double> : backward_kernel<float>, blocks, BLOCK, a, result,
                      target, blocks);
    };
    return row_dots.data &&
           launch_each(device, is_double ? row_dots_kernel<double> : row_dots_kernel<float>, rows, a, rows) &&
           gradient(GRAD_Q, args->grad_q) && gradient(GRAD_K, args->grad_k) && gradient(GRAD_V, args->grad_v);
}
