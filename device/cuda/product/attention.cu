/* Attention in tiles, for whatever cuDNN does not take or gets wrong. It keeps no scores in memory and uses no atomics.
 *
 * A block owns TILE rows of one result and up to SPAN of its columns, and walks over the tiles of the other sequence.
 * A warp owns ROWS of those rows, and its lanes are the other sequence's rows, or the result's columns.
 * T is the type of scores and weights, and Total that of sums over the other sequence. */
#include "device/cuda/product/flash.h"
#include "device/cuda/runtime/elements.cuh"

#include "core/philox.h"

constexpr int TILE = WARP, ROWS = TILE * WARP / BLOCK, CHUNKS = 4, SPAN = CHUNKS * TILE;

enum Result { OUT, GRAD_Q, GRAD_K, GRAD_V };

struct Attention {
    skf__attention_args args;
    skf__heads grad_out, grads[3]; /* from GRAD_Q on */
    skf__cuda_draw draw;
    void *row_dots;      /* sum(grad_out * out) for each query */
    const int32_t *redo; /* NULL, or flash attention's verdict: if that is zero, its results stand */
};

DEVICE bool is_done(const Attention &a)
{
    return a.redo && !*a.redo;
}

template <typename T>
DEVICE T &statistic(const skf__attention_args &args, skf__attention_statistic which, int64_t plane, int64_t query)
{
    return ((T *)args.statistics)[skf__statistic_index(&args, which, plane, query)];
}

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
template <typename T, typename Total>
DEVICE void add_rows(Tile<T> *tiles, const T (&weights)[ROWS], const Matrix &other, int64_t other_first, int64_t column,
                     Total (&sums)[ROWS][CHUNKS])
{
    FOR_LANES (r, ROWS)
        tiles[0][own_row(r)][lane()] = weights[r];
    FOR_LANES (chunk, CHUNKS) {
        if (column + chunk * TILE >= other.width)
            break;
        stage(tiles[1], other, other_first, column + chunk * TILE);
        __syncthreads();
        T added[ROWS] = {};
        _Pragma("unroll 4")
        for (int k = 0; k < TILE; k++)
            FOR_LANES (r, ROWS)
                added[r] += tiles[0][own_row(r)][k] * tiles[1][k][lane()];
        FOR_LANES (r, ROWS)
            sums[r][chunk] += added[r];
        __syncthreads();
    }
}

struct Job {
    int64_t plane, batch, head, first, column;
};

template <typename T> DEVICE T mask_value(const skf__attention_args &args, const Job &job, int64_t query, int64_t key)
{
    const int64_t *strides = args.mask_strides;
    const int64_t at = job.batch * strides[0] + job.head * strides[1] + query * strides[2] + key * strides[3];
    if (args.mask_dtype == SKF_BOOL)
        return ((const uint8_t *)args.mask)[at] ? 0 : -(T)INFINITY;
    return load_real<T>(args.mask, args.mask_dtype, at);
}

/* A warp finds it together. */
template <typename T> DEVICE T mask_level(const skf__attention_args &args, const Job &job, int64_t query)
{
    if (!skf__adds_mask(&args))
        return 0;
    const int64_t end = query >= args.queries ? 0 : args.causal ? smaller(args.keys, query + 1) : args.keys;
    T peak = -(T)INFINITY;
    ROLLED
    for (int64_t key = lane(); key < end; key += WARP)
        peak = fmax(peak, mask_value<T>(args, job, query, key));
    return (T)skf__mask_level(warp_reduce(peak, Peak()));
}

/* The scaled and masked score, or -infinity. Both passes must get the same bits, or a large score's weight would be far
 * off, so the compiler is left no multiplication to fuse with what follows. */
template <typename T>
DEVICE T score_of(const skf__attention_args &args, const Job &job, int64_t query, int64_t key, T dot, T level)
{
    if (query >= args.queries || key >= args.keys || (args.causal && key > query))
        return -(T)INFINITY;
    const T mask = args.mask ? mask_value<T>(args, job, query, key) : 0;
    return mask != 0 && args.mask_dtype == SKF_BOOL ? mask : fma(dot, (T)args.scale, mask - level);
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

SKF__SHARED int64_t blocks_for(const skf__attention_args &args, Result result)
{
    const int64_t length = result == GRAD_K || result == GRAD_V ? args.keys : args.queries;
    const int64_t width = result == OUT || result == GRAD_V ? args.value_width : args.width;
    return args.batch * args.heads * ((length + TILE - 1) / TILE) * ((width + SPAN - 1) / SPAN);
}

template <typename T, typename Total>
static __global__ void __launch_bounds__(BLOCK, 2) forward_kernel(ARGUMENT Attention a, int64_t blocks)
{
    if (is_done(a))
        return;
    __shared__ Tile<T> tiles[2];
    const skf__attention_args &args = a.args;
    FOR_EACH_BLOCK (block, blocks) {
        const Job job = job_of(args, block, args.queries, args.value_width);
        const auto matrix = [&](const skf__heads &heads, bool by_key, bool is_value) {
            return matrix_of(args, heads, job.batch, job.head, by_key, is_value);
        };
        T peaks[ROWS], levels[ROWS];
        Total totals[ROWS] = {}, sums[ROWS][CHUNKS] = {};
        FOR_LANES (r, ROWS) {
            peaks[r] = -(T)INFINITY;
            levels[r] = mask_level<T>(args, job, job.first + own_row(r));
        }
        const int64_t end = args.causal ? smaller(args.keys, job.first + TILE) : args.keys;
        for (int64_t first_key = 0; first_key < end; first_key += TILE) {
            T weights[ROWS];
            tile_dots<T>(tiles, matrix(args.q, false, false), job.first, matrix(args.k, true, false), first_key,
                         weights);
            FOR_LANES (r, ROWS) {
                const int64_t query = job.first + own_row(r), key = first_key + lane();
                const T score = score_of(args, job, query, key, weights[r], levels[r]);
                const T peak = fmax(peaks[r], warp_reduce(score, Peak()));
                if (peak > peaks[r]) {
                    const Total fade = exp((Total)peaks[r] - peak);
                    peaks[r] = peak;
                    totals[r] *= fade;
                    FOR_LANES (chunk, CHUNKS)
                        sums[r][chunk] *= fade;
                }
                const T weight = exp(score - (peak == -(T)INFINITY ? 0 : peak));
                totals[r] += warp_reduce(weight, Sum());
                weights[r] = weight * dropout_factor<T>(a, job.plane, query, key);
            }
            add_rows<T>(tiles, weights, matrix(args.v, true, true), first_key, job.column, sums);
        }
        FOR_LANES (r, ROWS) {
            const int64_t query = job.first + own_row(r);
            const Total share = totals[r] == 0 ? 0 : 1 / totals[r];
            FOR_LANES (chunk, CHUNKS)
                sums[r][chunk] *= share;
            if (job.column != 0 || lane() != 0 || query >= args.queries)
                continue;
            const T log_total = log((T)totals[r]), log_sum_exp = totals[r] == 0 ? (T)INFINITY : peaks[r] + log_total;
            statistic<T>(args, SKF__LOG_SUM_EXP, job.plane, query) = log_sum_exp;
            statistic<T>(args, SKF__REMAINDER, job.plane, query) =
                totals[r] == 0 ? 0 : (peaks[r] - log_sum_exp) + log_total;
            statistic<T>(args, SKF__MASK_LEVEL, job.plane, query) = levels[r];
        }
        write_rows(matrix(args.out, false, true), job, sums);
    }
}

template <typename T> static __global__ void row_dots_kernel(ARGUMENT Attention a, int64_t rows)
{
    const skf__attention_args &args = a.args;
    FOR_EACH (row, is_done(a) ? 0 : rows) {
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
template <typename T, typename Total>
static __global__ void __launch_bounds__(BLOCK) backward_kernel(ARGUMENT Attention a, int64_t blocks)
{
    if (is_done(a))
        return;
    __shared__ Tile<T> tiles[2];
    const skf__attention_args &args = a.args;
    FOR_EACH_BLOCK (number, blocks) {
        Result result = GRAD_Q;
        int64_t block = number;
        for (; block >= blocks_for(args, result); result = (Result)(result + 1))
            block -= blocks_for(args, result);
        const bool by_key = result != GRAD_Q, is_value = result == GRAD_V;
        const Job job =
            job_of(args, block, by_key ? args.keys : args.queries, is_value ? args.value_width : args.width);
        const auto side = [&](bool keys, bool values) {
            return matrix_of(args, keys ? (values ? args.v : args.k) : (values ? a.grad_out : args.q), job.batch,
                             job.head, keys, values);
        };
        int64_t end = by_key ? args.queries : args.keys;
        end = args.causal && !by_key ? smaller(end, job.first + TILE) : end;
        Total sums[ROWS][CHUNKS] = {};
        for (int64_t first = args.causal && by_key ? job.first : 0; first < end; first += TILE) {
            T weights[ROWS], slopes[ROWS] = {};
            tile_dots<T>(tiles, side(by_key, false), job.first, side(!by_key, false), first, weights);
            if (!is_value)
                tile_dots<T>(tiles, side(by_key, true), job.first, side(!by_key, true), first, slopes);
            FOR_LANES (r, ROWS) {
                const int64_t own = job.first + own_row(r), other = first + lane();
                const int64_t query = by_key ? other : own, key = by_key ? own : other,
                              row = job.plane * args.queries + query;
                const T level = skf__adds_mask(&args) && query < args.queries
                                    ? statistic<T>(args, SKF__MASK_LEVEL, job.plane, query)
                                    : 0;
                const T score = score_of(args, job, query, key, weights[r], level);
                weights[r] = 0;
                if (score == -(T)INFINITY)
                    continue;
                const T weight = exp((score - statistic<T>(args, SKF__LOG_SUM_EXP, job.plane, query)) -
                                     statistic<T>(args, SKF__REMAINDER, job.plane, query));
                const T factor = dropout_factor<T>(a, job.plane, query, key);
                weights[r] =
                    weight * (is_value ? factor : (factor * slopes[r] - ((const T *)a.row_dots)[row]) * (T)args.scale);
            }
            add_rows<T>(tiles, weights, side(!by_key, is_value), first, job.column, sums);
        }
        write_rows(matrix_of(args, a.grads[result - GRAD_Q], job.batch, job.head, by_key, is_value), job, sums);
    }
}

/* The instance of kernel<T, Total> for sums over this many terms. */
#define FOR_SUMS(kernel, dtype, terms)                       \
    ((dtype) == SKF_F64             ? kernel<double, double> \
     : (terms) > SKF__ATTENTION_RUN ? kernel<float, double>  \
                                    : kernel<float, float>)

/* Tries flash attention, and describes the tiled kernels that run in its place, or stand by after it. */
static bool start(skf__device *device, const skf__attention_args &args, const skf__attention_backward_args *backward,
                  skf__memory *verdict, Attention *a)
{
    const skf__outcome outcome = skf__cuda_flash(device, &args, backward, verdict);
    skf__cuda_host->note_kernel(outcome == SKF__DECLINED ? "tiled" : "cudnn");
    a->args = args;
    if (args.dropout > 0)
        a->draw = skf__cuda_draw_of(device, args.draw);
    a->redo = (const int32_t *)verdict->data;
    return outcome != SKF__FAILED;
}

/* A kernel that stands by nearly always ends at once, so it gets no more blocks than the GPU holds at a time. */
static bool launch_tiled(skf__device *device, void (*kernel)(Attention, int64_t), int64_t blocks, const Attention &a,
                         int64_t count)
{
    return launch(device, kernel, a.redo ? skf__min(blocks, (int64_t)skf__gpu_of(device)->processors * 2) : blocks,
                  BLOCK, a, count);
}

bool skf__cuda_attention(skf__device *device, const skf__attention_args *args)
{
    SKF__WORKSPACE skf__memory verdict = {};
    Attention a = {};
    const int64_t blocks = blocks_for(*args, OUT);
    return start(device, *args, nullptr, &verdict, &a) &&
           launch_tiled(device, FOR_SUMS(forward_kernel, args->dtype, args->keys), blocks, a, blocks);
}

bool skf__cuda_attention_backward(skf__device *device, const skf__attention_backward_args *args)
{
    const skf__attention_args &forward = args->forward;
    const bool is_double = forward.dtype == SKF_F64;
    const int64_t rows = forward.batch * forward.heads * forward.queries;
    const int64_t blocks = blocks_for(forward, GRAD_Q) + blocks_for(forward, GRAD_K) + blocks_for(forward, GRAD_V);
    SKF__WORKSPACE skf__memory verdict = {},
                               row_dots =
                                   skf__allocate(device, (size_t)rows * (is_double ? sizeof(double) : sizeof(float)));
    Attention a = {{}, args->grad_out, {args->grad_q, args->grad_k, args->grad_v}, {}, row_dots.data, nullptr};
    return row_dots.data && start(device, forward, args, &verdict, &a) &&
           launch_tiled(device, is_double ? row_dots_kernel<double> : row_dots_kernel<float>,
                        skf__ceil_div(rows, BLOCK), a, rows) &&
           launch_tiled(device, FOR_SUMS(backward_kernel, forward.dtype, skf__max(forward.queries, forward.keys)),
                        blocks, a, blocks);
}
