/* Layer and RMS norm. A team passes over its row several times, and all passes but the first find it in the cache. */
#include "device/cuda/norm/columns.cuh"
#include "device/cuda/runtime/teams.cuh"

#include "device/kernels/norm.h"

template <typename T, int V> DEVICE Pack<T, V> parameter_or(const void *data, int64_t place, T otherwise)
{
    return data ? load<T, V>(data, DTYPE_OF<T>, place) : splat<T, V>(otherwise);
}

/* A thread's share of a longer row is too long a sum for f32. */
constexpr int64_t LONGEST_F32_ROW = 65536;

template <typename T> struct Normalizer {
    T mean, rstd, offset;

    __device__ __forceinline__ T operator()(T x) const
    {
        return (x - mean) * rstd - offset;
    }
};

template <typename T> DEVICE Normalizer<T> normalizer_of(const void *statistics, int64_t row)
{
    const T *own = (const T *)statistics + row * SKF__ROW_STATISTICS;
    return {own[SKF__ROW_MEAN], own[SKF__ROW_RSTD], own[SKF__ROW_OFFSET]};
}

/* The sums of a row's distances from a centre, and of their squares. */
template <typename T, int V, typename Total>
DEVICE void sum_distances(const Line &line, const void *x, skf_dtype dtype, Total centre, bool rms, Total &drift,
                          Total &squares)
{
    drift = squares = 0;
    FOR_PACKS (place, line, V) {
        const Pack<T, V> pack = load<T, V>(x, dtype, line.start + place);
        FOR_LANES (i, V) {
            drift += pack[i] - centre;
            squares += (pack[i] - centre) * (pack[i] - centre);
        }
    }
    drift = rms ? 0 : team_reduce(line, drift, Sum());
    squares = team_reduce(line, squares, Sum());
}

/* In f64 throughout. The first round finds the mean, and the second sums about it. */
template <typename T, int V>
DEVICE Normalizer<T> wide_normalizer(const Line &line, const void *x, skf_dtype dtype, bool rms, double eps)
{
    double mean = 0, variance = 0;
    ROLLED
    for (int round = rms; round < 2; round++) {
        double drift, squares;
        sum_distances<T, V>(line, x, dtype, mean, rms, drift, squares);
        drift /= (double)line.length;
        mean += drift;
        variance = squares / (double)line.length - drift * drift;
    }
    const skf__normalizer n = skf__normalizer_of(mean, variance < 0 ? 0 : variance, eps, DTYPE_OF<T>);
    return {(T)n.mean, (T)n.rstd, (T)n.offset};
}

/* `sum` is this thread's share of the row's. */
template <typename T, int V>
DEVICE Normalizer<T> find_normalizer(const Line &line, const void *x, skf_dtype dtype, T sum, bool rms, double eps,
                                     float smallest)
{
    if (sizeof(T) == 4 && line.length <= LONGEST_F32_ROW) {
        const T count = (T)line.length, mean = rms ? 0 : team_reduce(line, sum, Sum()) / count;
        T drift, squares; /* the drift is what rounding took from the mean */
        sum_distances<T, V>(line, x, dtype, mean, rms, drift, squares);
        drift /= count;
        const T variance = squares / count - drift * drift, spread = variance + (T)eps;
        if (!skf__outside_f32((float)squares, smallest) && variance >= 0 && drift * drift <= 4 * spread) {
            const T rstd = 1 / sqrt(spread);
            return {mean, rstd, drift * rstd};
        }
    }
    return wide_normalizer<T, V>(line, x, dtype, rms, eps);
}

template <typename T, int V>
static __global__ void __launch_bounds__(LARGEST_BLOCK, 2)
    layer_norm_kernel(ARGUMENT Teams teams, ARGUMENT skf__layer_norm_args args, float smallest)
{
    /* A thread reads back only the packs of `sum` that it wrote itself. */
    const void *source = args.residual ? args.sum : args.x;
    const skf_dtype dtype = args.residual ? args.dtype : args.x_dtype;
    FOR_EACH_LINE (row, teams) {
        const Line line = line_of(teams, row);
        T sum = 0;
        FOR_PACKS (place, line, V) {
            const Raw<T, V> raw = fetch<T, V>(args.x, args.x_dtype, line.start + place);
            Pack<T, V> other = {};
            if (args.residual)
                other = load<T, V>(args.residual, args.residual_dtype, line.start + place);
            Pack<T, V> x = unpack(raw, args.x_dtype);
            if (args.residual) {
                FOR_LANES (i, V)
                    x[i] = rounded(x[i] + other[i], args.dtype);
                store(args.sum, args.dtype, line.start + place, x);
            }
            FOR_LANES (i, V)
                sum += x[i];
        }
        const Normalizer<T> normalize = find_normalizer<T, V>(line, source, dtype, sum, args.rms, args.eps, smallest);
        FOR_PACKS (place, line, V) {
            Pack<T, V> x = load<T, V>(source, dtype, line.start + place);
            const Pack<T, V> weight = parameter_or<T, V>(args.weight, place, 1),
                             bias = parameter_or<T, V>(args.bias, place, 0);
            FOR_LANES (i, V)
                x[i] = normalize(x[i]) * weight[i] + bias[i];
            store(args.y, args.y_dtype, line.start + place, x);
            if (row == 0 && args.weight_copy)
                store(args.weight_copy, DTYPE_OF<T>, place, weight);
            if (row == 0 && args.bias_copy)
                store(args.bias_copy, DTYPE_OF<T>, place, bias);
        }
        if (line.member == 0 && args.statistics) {
            T *statistics = (T *)args.statistics + row * SKF__ROW_STATISTICS;
            statistics[SKF__ROW_MEAN] = normalize.mean;
            statistics[SKF__ROW_RSTD] = normalize.rstd;
            statistics[SKF__ROW_OFFSET] = normalize.offset;
        }
    }
}

bool skf__cuda_layer_norm(skf__device *device, const skf__layer_norm_args *args)
{
    const Teams teams = plan_teams({args->rows, args->width, 1},
                                   args->dtype != SKF_F64 && args->width % WIDE == 0 &&
                                       allows_vectors({args->x, args->residual, args->sum, args->weight, args->bias,
                                                       args->weight_copy, args->bias_copy, args->y}));
    return launch(device, INSTANCE(layer_norm_kernel, args->dtype, teams.wide), teams.blocks, teams.threads, teams,
                  *args, skf__smallest_squares(args->width, args->eps));
}

template <typename T, int V>
DEVICE void store_dx(const skf__layer_norm_backward_args &args, int64_t offset, const Pack<T, V> &dx)
{
    store(args.dx, args.dtype, offset, dx);
    if (args.low_dx)
        store(args.low_dx, args.low_dtype, offset, dx);
}

/* With g = grad * weight and n the normalized x: dx = rstd (g - mean(g) - n mean(g n)). */
template <typename T, int V>
static __global__ void __launch_bounds__(LARGEST_BLOCK)
    input_gradient_kernel(ARGUMENT Teams teams, ARGUMENT skf__layer_norm_backward_args args)
{
    FOR_EACH_LINE (row, teams) {
        const Line line = line_of(teams, row);
        const Normalizer<T> normalize = normalizer_of<T>(args.statistics, row);
        const auto read = [&](int64_t place, Pack<T, V> &g, Pack<T, V> &n) {
            const Raw<T, V> grad = fetch<T, V>(args.grad, args.grad_dtype, line.start + place);
            const Raw<T, V> x = fetch<T, V>(args.x, args.dtype, line.start + place);
            const Pack<T, V> weight = parameter_or<T, V>(args.weight, place, 1);
            g = unpack(grad, args.grad_dtype);
            n = unpack(x, args.dtype);
            FOR_LANES (i, V) {
                g[i] *= weight[i];
                n[i] = normalize(n[i]);
            }
        };
        Pack<T, V> g, n;
        const auto means = [&](auto zero, T &level, T &slope) {
            auto levels = zero, slopes = zero;
            FOR_PACKS (place, line, V) {
                read(place, g, n);
                FOR_LANES (i, V) {
                    levels += g[i];
                    slopes += g[i] * n[i];
                }
            }
            level = args.rms ? 0 : (T)team_reduce(line, levels, Sum()) / (T)line.length;
            slope = (T)team_reduce(line, slopes, Sum()) / (T)line.length;
        };
        T level, slope;
        if (line.length <= LONGEST_F32_ROW)
            means((T)0, level, slope);
        else
            means(0.0, level, slope);
        FOR_PACKS (place, line, V) {
            Pack<T, V> dx = {};
            if (args.addend)
                dx = load<T, V>(args.addend, args.dtype, line.start + place);
            read(place, g, n);
            FOR_LANES (i, V)
                dx[i] += normalize.rstd * (g[i] - level - n[i] * slope);
            store_dx(args, line.start + place, dx);
        }
    }
}

template <typename T, int V>
static __global__ void __launch_bounds__(BLOCK, SUM_BLOCKS)
    parameter_sums_kernel(ARGUMENT Columns columns, ARGUMENT skf__layer_norm_backward_args args, double *partials)
{
    FOR_EACH_BLOCK (block, columns.blocks) {
        const Column column = column_of<V>(columns, block);
        Pack<T, V> weight_sums = {}, bias_sums = {};
        ROLLED
        for (int64_t row = column.first_row; row < columns.rows; row += column.row_step) {
            const int64_t offset = column.origin + row * columns.channels;
            const Raw<T, V> raw_grad = fetch<T, V>(args.grad, args.grad_dtype, offset),
                            raw_x = fetch<T, V>(args.x, args.dtype, offset);
            const Normalizer<T> normalize = normalizer_of<T>(args.statistics, row);
            const Pack<T, V> grad = unpack(raw_grad, args.grad_dtype), x = unpack(raw_x, args.dtype);
            FOR_LANES (i, V) {
                weight_sums[i] += grad[i] * normalize(x[i]);
                bias_sums[i] += grad[i];
            }
        }
        write_partials(columns, column, weight_sums, partials, 0, 2);
        write_partials(columns, column, bias_sums, partials, 1, 2);
    }
}

static __global__ void parameter_totals_kernel(ARGUMENT Columns columns, ARGUMENT skf__layer_norm_backward_args args,
                                               const double *partials)
{
    for_totals<2>(columns, partials, [&](int64_t, int64_t channel, const double *totals) {
        if (args.dweight)
            skf__norm_write(args.dweight, args.dtype, channel, totals[0]);
        if (args.dbias)
            skf__norm_write(args.dbias, args.dtype, channel, totals[1]);
    });
}

/* One pack of one row, as it lies in memory. */
struct RowPack {
    Raw<float, WIDE> grad, x, addend;
    Normalizer<float> normalize;
};

/* All three gradients from one read of rows that have a thread for each pack. A block has `height` teams of `lanes`
 * threads, which are whole warps. Each team has a row, and fetches its next one before it works on that. */
static __global__ void __launch_bounds__(LARGEST_BLOCK, 1)
    all_gradients_kernel(ARGUMENT Columns columns, ARGUMENT skf__layer_norm_backward_args args, double *partials)
{
    __shared__ float of_warp[2][2][LARGEST_BLOCK / WARP]; /* rounds take turns, so that each needs one barrier */
    __shared__ float of_thread[2][WIDE][LARGEST_BLOCK];
    const int32_t lane = (int32_t)threadIdx.x % columns.lanes, team = (int32_t)threadIdx.x / columns.lanes;
    const int32_t warps = columns.lanes / WARP;
    const bool has_pack = lane * WIDE < columns.channels;
    const int64_t place = has_pack ? lane * WIDE : 0, step = columns.slices * columns.height;
    const Pack<float, WIDE> weight = parameter_or<float, WIDE>(args.weight, place, 1);
    const auto fetch_row = [&](int64_t wanted) {
        const int64_t row = smaller(wanted, columns.rows - 1), offset = row * columns.channels + place;
        RowPack pack = {fetch<float, WIDE>(args.grad, args.grad_dtype, offset),
                        fetch<float, WIDE>(args.x, args.dtype, offset),
                        {},
                        normalizer_of<float>(args.statistics, row)};
        if (args.addend)
            pack.addend = fetch<float, WIDE>(args.addend, args.dtype, offset);
        return pack;
    };
    FOR_EACH_BLOCK (slice, columns.slices) {
        Pack<float, WIDE> sums[2] = {};
        RowPack next = fetch_row(slice * columns.height + team);
        int turn = 0;
        ROLLED
        for (int64_t first = slice * columns.height; first < columns.rows; first += step, turn ^= 1) {
            const int64_t row = first + team;
            const bool busy = has_pack && row < columns.rows;
            const Normalizer<float> normalize = next.normalize;
            Pack<float, WIDE> g = unpack(next.grad, args.grad_dtype), n = unpack(next.x, args.dtype),
                              dx = unpack(next.addend, args.dtype);
            next = fetch_row(row + step);
            float level = 0, slope = 0;
            if (busy) {
                FOR_LANES (i, WIDE) {
                    n[i] = normalize(n[i]);
                    sums[0][i] += g[i] * n[i];
                    sums[1][i] += g[i];
                    g[i] *= weight[i];
                    level += g[i];
                    slope += g[i] * n[i];
                }
            }
            level = warp_reduce(level, Sum());
            slope = warp_reduce(slope, Sum());
            if (threadIdx.x % WARP == 0) {
                of_warp[turn][0][threadIdx.x / WARP] = level;
                of_warp[turn][1][threadIdx.x / WARP] = slope;
            }
            __syncthreads();
            level = slope = 0;
            ROLLED
            for (int32_t warp = team * warps; warp < (team + 1) * warps; warp++) {
                level += of_warp[turn][0][warp];
                slope += of_warp[turn][1][warp];
            }
            level = args.rms ? 0 : level / (float)columns.channels;
            slope /= (float)columns.channels;
            FOR_LANES (i, WIDE)
                dx[i] += normalize.rstd * (g[i] - level - n[i] * slope);
            if (busy)
                store_dx(args, row * columns.channels + place, dx);
        }
        FOR_LANES (kind, 2)
            FOR_LANES (i, WIDE)
                of_thread[kind][i][threadIdx.x] = sums[kind][i];
        __syncthreads();
        for (int32_t at = (int32_t)threadIdx.x, width = (int32_t)columns.channels; at < 2 * width;
             at += (int32_t)blockDim.x) {
            const int32_t kind = at >= width, channel = at - kind * width;
            double total = 0;
            for (int32_t other = 0; other < columns.height; other++)
                total += of_thread[kind][channel % WIDE][other * columns.lanes + channel / WIDE];
            partials[slice * 2 * width + at] = total;
        }
        __syncthreads();
    }
}

/* A block on each processor, unless that gives a thread too few or too many rows. */
static Columns plan_all_gradients(const skf__device *device, int64_t rows, int64_t width)
{
    const auto lanes = (int32_t)skf__ceil_div(width, WIDE * WARP) * WARP, height = LARGEST_BLOCK / lanes;
    const int64_t rounds = skf__ceil_div(rows, height), processors = skf__gpu_of(device)->processors;
    const int64_t slices = skf__min(rounds, processors * skf__ceil_div(rounds, processors * MOST_ROWS));
    return {1, rows, width, lanes, height, 1, slices, slices};
}

bool skf__cuda_layer_norm_backward(skf__device *device, const skf__layer_norm_backward_args *args)
{
    const bool wide = args->dtype != SKF_F64 && args->width % WIDE == 0 &&
                      allows_vectors({args->grad, args->x, args->weight, args->addend, args->dx, args->low_dx});
    const Teams teams = plan_teams({args->rows, args->width, 1}, wide);
    if (args->dweight || args->dbias) {
        const bool at_once = args->dx && teams.wide && args->width <= LARGEST_BLOCK * WIDE;
        const Columns columns = at_once ? plan_all_gradients(device, args->rows, args->width)
                                        : plan_columns(device, 1, args->rows, args->width, wide ? WIDE : 1, SUM_BLOCKS);
        SKF__WORKSPACE skf__memory memory = allocate_partials(device, columns, 2);
        auto *partials = (double *)memory.data;
        if (!partials ||
            !launch(device, at_once ? all_gradients_kernel : INSTANCE(parameter_sums_kernel, args->dtype, wide),
                    columns.blocks, at_once ? columns.lanes * columns.height : BLOCK, columns, *args, partials) ||
            !launch(device, parameter_totals_kernel, total_blocks(columns), BLOCK, columns, *args, partials))
            return false;
        if (at_once)
            return true;
    }
    return !args->dx || launch(device, INSTANCE(input_gradient_kernel, args->dtype, teams.wide), teams.blocks,
                               teams.threads, teams, *args);
}
