/* Layer and RMS norm. A team passes over its row several times, and all passes but the first find it in the cache. */
#include "device/cuda/columns.cuh"
#include "device/cuda/teams.cuh"

#include "device/kernels/norm.h"

template <typename T, int V> DEVICE Pack<T, V> parameter_or(const void *data, int64_t place, T otherwise)
{
    return data ? load<T, V>(data, DTYPE_OF<T>, place) : splat<T, V>(otherwise);
}

template <typename T, int V>
static __global__ void __launch_bounds__(LARGEST_BLOCK)
    layer_norm_kernel(ARGUMENT Teams teams, ARGUMENT skf__layer_norm_args args)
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
        T mean = args.rms ? 0 : team_reduce(line, sum, Sum()) / (T)line.length;
        T drift = 0, squares = 0; /* the drift corrects the rounding of a mean that is far from zero */
        FOR_PACKS (place, line, V) {
            const Pack<T, V> x = load<T, V>(source, dtype, line.start + place);
            FOR_LANES (i, V) {
                drift += x[i] - mean;
                squares += (x[i] - mean) * (x[i] - mean);
            }
        }
        drift = args.rms ? 0 : team_reduce(line, drift, Sum()) / (T)line.length;
        const T variance = team_reduce(line, squares, Sum()) / (T)line.length - drift * drift;
        const T rstd = 1 / sqrt((variance < 0 ? 0 : variance) + (T)args.eps);
        mean += drift;
        FOR_PACKS (place, line, V) {
            Pack<T, V> x = load<T, V>(source, dtype, line.start + place);
            const Pack<T, V> weight = parameter_or<T, V>(args.weight, place, 1),
                             bias = parameter_or<T, V>(args.bias, place, 0);
            FOR_LANES (i, V)
                x[i] = (x[i] - mean) * rstd * weight[i] + bias[i];
            store(args.y, args.dtype, line.start + place, x);
        }
        if (line.member == 0) {
            ((T *)args.statistics)[2 * row] = mean;
            ((T *)args.statistics)[2 * row + 1] = rstd;
        }
    }
}

bool skf__cuda_layer_norm(skf__device *device, const skf__layer_norm_args *args)
{
    const Teams teams =
        plan_teams({args->rows, args->width, 1},
                   args->dtype != SKF_F64 && args->width % WIDE == 0 &&
                       allows_vectors({args->x, args->residual, args->sum, args->weight, args->bias, args->y}));
    return launch(device, INSTANCE(layer_norm_kernel, args->dtype, teams.wide), teams.blocks, teams.threads, teams,
                  *args);
}

/* With g = grad * weight and n the normalized x: dx = rstd (g - mean(g) - n mean(g n)). */
template <typename T, int V>
static __global__ void __launch_bounds__(LARGEST_BLOCK)
    input_gradient_kernel(ARGUMENT Teams teams, ARGUMENT skf__layer_norm_backward_args args)
{
    FOR_EACH_LINE (row, teams) {
        const Line line = line_of(teams, row);
        const T mean = ((const T *)args.statistics)[2 * row], rstd = ((const T *)args.statistics)[2 * row + 1];
        const auto read = [&](int64_t place, Pack<T, V> &g, Pack<T, V> &n) {
            const Raw<T, V> grad = fetch<T, V>(args.grad, args.dtype, line.start + place);
            const Raw<T, V> x = fetch<T, V>(args.x, args.dtype, line.start + place);
            const Pack<T, V> weight = parameter_or<T, V>(args.weight, place, 1);
            g = unpack(grad, args.dtype);
            n = unpack(x, args.dtype);
            FOR_LANES (i, V) {
                g[i] *= weight[i];
                n[i] = (n[i] - mean) * rstd;
            }
        };
        Pack<T, V> g, n;
        T level = 0, slope = 0;
        FOR_PACKS (place, line, V) {
            read(place, g, n);
            FOR_LANES (i, V) {
                level += g[i];
                slope += g[i] * n[i];
            }
        }
        level = args.rms ? 0 : team_reduce(line, level, Sum()) / (T)line.length;
        slope = team_reduce(line, slope, Sum()) / (T)line.length;
        FOR_PACKS (place, line, V) {
            Pack<T, V> dx = {};
            if (args.addend)
                dx = load<T, V>(args.addend, args.dtype, line.start + place);
            read(place, g, n);
            FOR_LANES (i, V)
                dx[i] += rstd * (g[i] - level - n[i] * slope);
            store(args.dx, args.dtype, line.start + place, dx);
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
            const Raw<T, V> raw_grad = fetch<T, V>(args.grad, args.dtype, offset),
                            raw_x = fetch<T, V>(args.x, args.dtype, offset);
            const T mean = ((const T *)args.statistics)[2 * row], rstd = ((const T *)args.statistics)[2 * row + 1];
            const Pack<T, V> grad = unpack(raw_grad, args.dtype), x = unpack(raw_x, args.dtype);
            FOR_LANES (i, V) {
                weight_sums[i] += grad[i] * ((x[i] - mean) * rstd);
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

bool skf__cuda_layer_norm_backward(skf__device *device, const skf__layer_norm_backward_args *args)
{
    const bool wide = args->dtype != SKF_F64 && args->width % WIDE == 0 &&
                      allows_vectors({args->grad, args->x, args->weight, args->addend, args->dx});
    if (args->dweight || args->dbias) {
        const Columns columns = plan_columns(device, 1, args->rows, args->width, wide ? WIDE : 1, SUM_BLOCKS);
        SKF__WORKSPACE skf__memory memory = allocate_partials(device, columns, 2);
        auto *partials = (double *)memory.data;
        if (!partials ||
            !launch(device, INSTANCE(parameter_sums_kernel, args->dtype, wide), columns.blocks, BLOCK, columns, *args,
                    partials) ||
            !launch(device, parameter_totals_kernel, total_blocks(columns), BLOCK, columns, *args, partials))
            return false;
    }
    const Teams teams = plan_teams({args->rows, args->width, 1}, wide);
    return !args->dx || launch(device, INSTANCE(input_gradient_kernel, args->dtype, teams.wide), teams.blocks,
                               teams.threads, teams, *args);
}
