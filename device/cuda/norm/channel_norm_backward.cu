/* The backward passes of batch, instance and group norm, which compute their incoming gradient as they read it. */
#include "device/cuda/conv/pooling.cuh"
#include "device/cuda/norm/columns.cuh"
#include "device/cuda/norm/normed.cuh"

/* One row of what the gradient is made from. */
template <typename T, int V> struct Sources {
    Raw<T, V> x, first, second, gate;
    uint32_t bits;
};

template <typename T, int V>
DEVICE Sources<T, V> read_sources(const skf__norm_backward_args &args, skf_dtype dtype, int64_t offset)
{
    const skf__norm_gradient &gradient = args.gradient;
    Sources<T, V> row = {fetch<T, V>(args.input.x, dtype, offset), {}, {}, {}, 0};
    if (gradient.first)
        row.first = fetch<T, V>(gradient.first, dtype, offset);
    if (gradient.second)
        row.second = fetch<T, V>(gradient.second, dtype, offset);
    if (gradient.gate)
        row.gate = fetch<T, V>(gradient.gate, dtype, offset);
    if (gradient.bits)
        row.bits = gradient.bits[offset >> 3];
    return row;
}

/* Takes g, which holds the first gradient, through the add and the activation. */
template <typename T, int V>
DEVICE void finish_gradient(Pack<T, V> &g, const skf__norm_gradient &gradient, skf_dtype dtype,
                            const Sources<T, V> &row, const Affine<T, V> &norm, int64_t offset)
{
    if (gradient.second) {
        const Pack<T, V> second = unpack(row.second, dtype);
        FOR_LANES (i, V)
            g[i] += second[i];
    }
    if (gradient.bits) {
        FOR_LANES (i, V)
            g[i] = row.bits >> (V == 1 ? offset & 7 : i) & 1U ? g[i] : 0;
    } else if (gradient.activation) {
        Pack<T, V> b = gradient.gate ? unpack(row.gate, dtype) : norm(unpack(row.x, dtype));
        /* ReLU's output is positive where its input is. */
        if (!gradient.gate && skf__reads_output(gradient.activation) && gradient.activation != SKF__FORMULA_RELU)
            FOR_LANES (i, V)
                b[i] = activation_formula<T>(gradient.activation, b[i], 0, 0);
        activate_backward(gradient.activation, g, b, (T)gradient.parameter);
    }
}

/* The sums of g and g u. first_of(row, offset, channel) gives the first gradient. If that leaves too few
 * registers, CROWDED reads RSTD from the cache for each row. */
template <typename T, int V, int DEPTH, bool CROWDED, typename First>
DEVICE void sum_gradient(const Columns &columns, const skf__norm_backward_args &args, skf_dtype dtype, double *partials,
                         First first_of)
{
    FOR_EACH_BLOCK (block, columns.blocks) {
        const Column column = column_of<V>(columns, block);
        const Affine<T, V> norm(args.input.coefficients, columns.channels, column.sample, column.channel);
        const auto read_rstd = [&] {
            return table_row<T, V>(args.input.coefficients, SKF__COEFFICIENTS, SKF__RSTD, columns.channels,
                                   column.sample, column.channel);
        };
        const Pack<T, V> held = read_rstd();
        Pack<T, V> sums = {}, products = {};
        for_rows<DEPTH>(
            columns, column, [&](int64_t offset) { return read_sources<T, V>(args, dtype, offset); },
            [&](const Sources<T, V> &row, int64_t offset) {
                Pack<T, V> g = first_of(row, offset, column.channel);
                finish_gradient(g, args.gradient, dtype, row, norm, offset);
                if (args.gradient.store)
                    store(args.gradient.store, dtype, offset, g);
                const Pack<T, V> x = unpack(row.x, dtype), rstd = CROWDED ? read_rstd() : held;
                FOR_LANES (i, V) {
                    sums[i] += g[i];
                    products[i] += g[i] * ((x[i] - norm.mean[i]) * rstd[i]);
                }
            });
        write_partials(columns, column, sums, partials, 0, 2);
        write_partials(columns, column, products, partials, 1, 2);
    }
}

template <int V, skf_dtype FIXED> constexpr int ROWS_IN_FLIGHT = V == 1 || FIXED == SKF_F32 ? 1 : 2;

FIXED_TEMPLATE static __global__ void __launch_bounds__(BLOCK, NORMED_BLOCKS)
    sums_kernel(ARGUMENT Columns columns, ARGUMENT skf__norm_backward_args args, double *partials)
{
    const skf_dtype dtype = DTYPE(args.grid.dtype);
    sum_gradient<T, V, ROWS_IN_FLIGHT<V, FIXED>, false>(
        columns, args, dtype, partials,
        [&](const Sources<T, V> &row, int64_t, int64_t) { return unpack(row.first, dtype); });
}

template <skf_dtype FIXED>
static __global__ void __launch_bounds__(BLOCK, NORMED_BLOCKS)
    pooled_sums_kernel(ARGUMENT Columns columns, ARGUMENT skf__norm_backward_args args, double *partials,
                       ARGUMENT Pooling pooling, const void *grad, const void *taps, Divisor channels)
{
    const skf_dtype dtype = FIXED;
    sum_gradient<float, WIDE, 1, FIXED == SKF_F32>(
        columns, args, dtype, partials, [&](const Sources<float, WIDE> &, int64_t offset, int64_t channel) {
            return pool_gradient<float, WIDE, ROWS_IN_FLIGHT<WIDE, FIXED>>(pooling, dtype, grad, taps,
                                                                           quotient(offset, channels), channel);
        });
}

/* If every channel is a group of its own and there is one sample, this finds the slopes and the parameters' gradients.
 */
static __global__ void __launch_bounds__(BLOCK)
    sum_totals_kernel(ARGUMENT Columns columns, ARGUMENT skf__norm_backward_args args, const double *partials,
                      double *sums, void *slopes, bool finishes)
{
    for_totals<2>(columns, partials, [&](int64_t sample, int64_t channel, const double *totals) {
        sums[sample * 2 * columns.channels + channel] = totals[0];
        sums[(sample * 2 + 1) * columns.channels + channel] = totals[1];
        if (finishes) {
            skf__norm_slopes(&args, sums, 0, channel, slopes);
            skf__norm_parameter_grads(&args, sums, channel);
        }
    });
}

static __global__ void slopes_kernel(ARGUMENT skf__norm_backward_args args, const double *sums, void *slopes)
{
    FOR_EACH (i, args.grid.samples * args.groups)
        skf__norm_slopes(&args, sums, i / args.groups, i % args.groups, slopes);
    FOR_EACH (channel, args.grid.channels)
        skf__norm_parameter_grads(&args, sums, channel);
}

/* dx may be the first gradient. */
FIXED_TEMPLATE static __global__ void __launch_bounds__(BLOCK, NORMED_BLOCKS)
    input_gradient_kernel(ARGUMENT Columns columns, ARGUMENT skf__norm_backward_args args, const void *slopes)
{
    const skf_dtype dtype = DTYPE(args.grid.dtype);
    FOR_EACH_BLOCK (block, columns.blocks) {
        const Column column = column_of<V>(columns, block);
        const Affine<T, V> norm(args.input.coefficients, columns.channels, column.sample, column.channel);
        const Pack<T, V> rstd = table_row<T, V>(args.input.coefficients, SKF__COEFFICIENTS, SKF__RSTD, columns.channels,
                                                column.sample, column.channel);
        const Pack<T, V> a = table_row<T, V>(slopes, 2, 0, columns.channels, column.sample, column.channel);
        const Pack<T, V> b = table_row<T, V>(slopes, 2, 1, columns.channels, column.sample, column.channel);
        for_rows<ROWS_IN_FLIGHT<V, FIXED>>(
            columns, column, [&](int64_t offset) { return read_sources<T, V>(args, dtype, offset); },
            [&](const Sources<T, V> &row, int64_t offset) {
                Pack<T, V> g = unpack(row.first, dtype);
                finish_gradient(g, args.gradient, dtype, row, norm, offset);
                const Pack<T, V> x = unpack(row.x, dtype);
                FOR_LANES (i, V)
                    g[i] = norm.scale[i] * g[i] - (args.fixed ? 0 : a[i] + (x[i] - norm.mean[i]) * rstd[i] * b[i]);
                store(args.dx, dtype, offset, g);
            });
    }
}

bool skf__cuda_norm_backward(skf__device *device, const skf__norm_backward_args *given)
{
    skf__norm_backward_args args = *given;
    skf__norm_gradient &gradient = args.gradient;
    const skf__grid &grid = args.grid;
    const skf__pool_backward_args *pool = gradient.pool;
    const bool wide = grid.dtype != SKF_F64 && grid.channels % WIDE == 0 &&
                      allows_vectors({gradient.first, gradient.second, gradient.gate, gradient.store, args.input.x,
                                      args.input.coefficients, args.dx});
    /* A pool's gradient is gathered once: by the first pass, which leaves it in dx, or else by the pool's own kernel.
     */
    const Pooling pooling = pool ? plan_pooling(pool->pooling) : Pooling{};
    const bool gathers = pool && wide && pooling.regular && allows_vectors({pool->grad, pool->taps});
    SKF__WORKSPACE skf__memory unpooled = {};
    if (pool)
        gradient.first = gradient.second = nullptr;
    if (gathers && !gradient.store) {
        gradient.store = args.dx;
    } else if (pool && !gathers) {
        unpooled =
            skf__allocate(device, (size_t)(grid.samples * grid.rows * grid.channels) * skf__dtype_size(grid.dtype));
        const skf__pool_backward_args plain = {pool->pooling, pool->grad, pool->taps, unpooled.data};
        if (!unpooled.data || !skf__cuda_pool_backward(device, &plain))
            return false;
        gradient.first = unpooled.data;
    }

    const Columns columns =
        plan_columns(device, grid.samples, grid.rows, grid.channels, wide ? WIDE : 1, NORMED_BLOCKS);
    SKF__WORKSPACE skf__memory memory = allocate_partials(device, columns, 2, 4);
    if (!memory.data)
        return false;
    const int64_t table = grid.samples * 2 * grid.channels;
    double *slopes = (double *)memory.data, *sums = slopes + table, *partials = sums + table;
    const bool finishes = grid.samples == 1 && args.groups == grid.channels;
    const auto gathering = grid.dtype == SKF_BF16  ? pooled_sums_kernel<SKF_BF16>
                           : grid.dtype == SKF_F16 ? pooled_sums_kernel<SKF_F16>
                                                   : pooled_sums_kernel<SKF_F32>;
    const bool summed = gathers ? launch(device, gathering, columns.blocks, BLOCK, columns, args, partials, pooling,
                                         pool->grad, pool->taps, divisor(grid.channels))
                                : launch(device, FIXED_INSTANCE(sums_kernel, grid.dtype, wide), columns.blocks, BLOCK,
                                         columns, args, partials);
    if (!summed ||
        !launch(device, sum_totals_kernel, total_blocks(columns), BLOCK, columns, args, partials, sums, slopes,
                finishes) ||
        (!finishes &&
         !launch_each(device, slopes_kernel, skf__max(grid.samples * args.groups, grid.channels), args, sums, slopes)))
        return false;
    if (gradient.store) {
        const void *stored = gradient.store;
        gradient = {};
        gradient.first = stored;
    }
    return !args.dx || launch(device, FIXED_INSTANCE(input_gradient_kernel, grid.dtype, wide), columns.blocks, BLOCK,
                              columns, args, slopes);
}
