/* The forward passes of batch, instance and group norm: statistics, and applying them with an add and an activation. */
#include "device/cuda/norm/columns.cuh"
#include "device/cuda/norm/normed.cuh"

constexpr int MOMENT_BLOCKS = 3;

/* Sums of x - pivot and of its square, where a channel's pivot is its first element. A thread sums about a pivot of its
 * own and moves to the common one in f64, so that neither a large mean nor an outlier costs digits. */
FIXED_TEMPLATE static __global__ void __launch_bounds__(BLOCK, MOMENT_BLOCKS)
    moments_kernel(ARGUMENT Columns columns, const void *x, skf_dtype given, float smallest, double *partials)
{
    const skf_dtype dtype = DTYPE(given);
    FOR_EACH_BLOCK (block, columns.blocks) {
        const Column column = column_of<V>(columns, block);
        const auto own_row = [&](int64_t number) {
            const int64_t row = column.first_row + number * column.row_step;
            return load<T, V>(x, dtype, column.origin + (row < columns.rows ? row : 0) * columns.channels);
        };
        Pack<T, V> pivot = own_row(0);
        const Pack<T, V> second = own_row(1), third = own_row(2);
        FOR_LANES (i, V)
            pivot[i] = SKF__MEDIAN(pivot[i], second[i], third[i]);
        Pack<T, V> sums = {}, squares = {};
        int32_t count = 0;
        for_rows<V == 1             ? 1
                 : FIXED == SKF_F32 ? 3
                                    : 4>(
            columns, column, [&](int64_t offset) { return fetch<T, V>(x, dtype, offset); },
            [&](const Raw<T, V> &raw, int64_t, bool counts) {
                const Pack<T, V> row = unpack(raw, dtype);
                FOR_LANES (i, V) {
                    const T distance = counts ? row[i] - pivot[i] : 0;
                    sums[i] += distance;
                    squares[i] += distance * distance;
                }
                count += counts;
            });
        const Pack<T, V> common = load<T, V>(x, dtype, column.origin);
        bool again = false; /* in f64; f16's finite squares are all within f32's range */
        FOR_LANES (i, V)
            again |= sizeof(T) == 4 && dtype != SKF_F16 && skf__outside_f32((float)squares[i], smallest);
        Pack<double, V> moved[2] = {};
        if (again) {
            for_rows<1>(
                columns, column, [&](int64_t offset) { return load<T, V>(x, dtype, offset); },
                [&](const Pack<T, V> &row, int64_t) {
                    FOR_LANES (i, V) {
                        const double distance = (double)row[i] - (double)common[i];
                        moved[0][i] += distance;
                        moved[1][i] += distance * distance;
                    }
                });
        } else {
            FOR_LANES (i, V) {
                const double step = (double)pivot[i] - (double)common[i];
                moved[0][i] = sums[i] + count * step;
                moved[1][i] = squares[i] + step * (sums[i] + moved[0][i]);
            }
        }
        FOR_LANES (kind, 2)
            write_partials(columns, column, moved[kind], partials, kind, 2);
    }
}

/* Ends a kernel, once `sums` is whole. One block does it all, since any channel can call off the update of them all. */
DEVICE void track(const skf__norm_statistics_args &args, const double *sums, skf__cuda_state *state)
{
    if (!args.x || !args.running[0].values || !is_last_block(state))
        return;
    float overflowed = 0;
    for (int64_t i = threadIdx.x; i < args.grid.samples * 2 * args.grid.channels; i += blockDim.x)
        overflowed = fabs(sums[i]) <= DBL_MAX ? overflowed : 1;
    if (block_reduce(overflowed, Peak()) == 0)
        for (int64_t channel = threadIdx.x; channel < args.grid.channels; channel += blockDim.x)
            skf__norm_track(&args, sums, channel);
}

/* If every channel is a group of its own and there is one sample, this finishes the statistics too. */
static __global__ void __launch_bounds__(BLOCK, 2)
    moment_totals_kernel(ARGUMENT Columns columns, ARGUMENT skf__norm_statistics_args args, const double *partials,
                         double *sums, bool finishes, skf__cuda_state *state)
{
    for_totals<2>(columns, partials, [&](int64_t sample, int64_t channel, const double *totals) {
        const double pivot =
            load_real<double>(args.x, args.grid.dtype, sample * columns.rows * columns.channels + channel);
        const double offset = totals[0] / (double)columns.rows,
                     variance = totals[1] / (double)columns.rows - offset * offset;
        sums[sample * 2 * columns.channels + channel] = pivot + offset;
        sums[(sample * 2 + 1) * columns.channels + channel] = variance < 0 ? 0 : variance;
        if (finishes) {
            skf__norm_coefficients(&args, sums, 0, channel);
            __threadfence();
        }
    });
    if (finishes)
        track(args, sums, state);
}

static __global__ void coefficients_kernel(ARGUMENT skf__norm_statistics_args args, const double *sums,
                                           skf__cuda_state *state)
{
    FOR_EACH (i, args.grid.samples * args.groups)
        skf__norm_coefficients(&args, sums, i / args.groups, i % args.groups);
    track(args, sums, state);
}

bool skf__cuda_norm_statistics(skf__device *device, const skf__norm_statistics_args *args)
{
    const skf__grid &grid = args->grid;
    skf__cuda_state *state = skf__gpu_of(device)->state;
    if (!args->x)
        return launch_each(device, coefficients_kernel, grid.samples * args->groups, *args, nullptr, state);
    const bool wide = grid.dtype != SKF_F64 && grid.channels % WIDE == 0 && allows_vectors({args->x});
    const bool finishes = grid.samples == 1 && args->groups == grid.channels;
    const Columns columns =
        plan_columns(device, grid.samples, grid.rows, grid.channels, wide ? WIDE : 1, MOMENT_BLOCKS);
    SKF__WORKSPACE skf__memory memory = allocate_partials(device, columns, 2, 2);
    if (!memory.data)
        return false;
    double *sums = (double *)memory.data, *partials = sums + grid.samples * 2 * grid.channels;
    return launch(device, FIXED_INSTANCE(moments_kernel, grid.dtype, wide), columns.blocks, BLOCK, columns, args->x,
                  grid.dtype, skf__smallest_squares(MOST_ROWS, args->eps), partials) &&
           launch(device, moment_totals_kernel, total_blocks(columns), BLOCK, columns, *args, partials, sums, finishes,
                  state) &&
           (finishes || launch_each(device, coefficients_kernel, grid.samples * args->groups, *args, sums, state));
}

FIXED_TEMPLATE static __global__ void __launch_bounds__(BLOCK, NORMED_BLOCKS)
    apply_kernel(ARGUMENT Columns columns, ARGUMENT skf__norm_apply_args args)
{
    const skf_dtype dtype = DTYPE(args.value.grid.dtype);
    FOR_EACH_BLOCK (block, columns.blocks) {
        const Column column = column_of<V>(columns, block);
        const Normed<T, V> value(args.value, dtype, columns.channels, column.sample, column.channel);
        for_rows<V == 1             ? 1
                 : FIXED == SKF_F32 ? 2
                                    : 4>(
            columns, column, [&](int64_t offset) { return value.read(offset); },
            [&](const Terms<T, V> &terms, int64_t offset) {
                const Pack<T, V> y = value.compute(terms);
                store(args.y, dtype, offset, y);
                if (V == WIDE && args.bits) {
                    uint32_t byte = 0;
                    FOR_LANES (i, V)
                        byte |= (uint32_t) !(y[i] <= 0) << i;
                    args.bits[offset / WIDE] = (uint8_t)byte;
                }
            });
    }
}

static __global__ void bits_kernel(const void *y, skf_dtype dtype, uint8_t *bits, int64_t bytes)
{
    FOR_EACH (i, bytes) {
        uint32_t byte = 0;
        ROLLED
        for (int bit = 0; bit < 8; bit++)
            byte |= (uint32_t) !(load_real<double>(y, dtype, i * 8 + bit) <= 0) << bit;
        bits[i] = (uint8_t)byte;
    }
}

bool skf__cuda_norm_apply(skf__device *device, const skf__norm_apply_args *args)
{
    const skf__grid &grid = args->value.grid;
    const bool wide =
        grid.dtype != SKF_F64 && grid.channels % WIDE == 0 && allows_vectors(args->value) && allows_vectors({args->y});
    const Columns columns =
        plan_columns(device, grid.samples, grid.rows, grid.channels, wide ? WIDE : 1, NORMED_BLOCKS);
    const int64_t bytes = grid.samples * grid.rows * grid.channels / 8;
    return launch(device, FIXED_INSTANCE(apply_kernel, grid.dtype, wide), columns.blocks, BLOCK, columns, *args) &&
           (wide || !args->bits || launch_each(device, bits_kernel, bytes, args->y, grid.dtype, args->bits, bytes));
}
