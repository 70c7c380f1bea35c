/* Upsampling and repeating borders. The transposed map gathers too, so it needs no atomics. */
#include "device/cuda/runtime/elements.cuh"
#include "device/kernels/resample.h"

struct Resampling {
    skf__resample_args args;
    Divisor packs, lengths[3]; /* of y */
    int64_t count;
};

struct Cell {
    int64_t outer, place[3], inner;
};

template <int V> DEVICE Cell cell_of(const Resampling &r, int64_t pack)
{
    Cell cell;
    cell.inner = split(pack, r.packs) * V;
    FOR_LANES (i, 3)
        cell.place[2 - i] = split(pack, r.lengths[2 - i]);
    cell.outer = pack;
    return cell;
}

DEVICE int64_t source_offset(const skf__resample_args &args, const Cell &cell, int64_t depth, int64_t row,
                             int64_t column)
{
    const auto length = [&](int axis) { return args.transposed ? args.axes[axis].output : args.axes[axis].input; };
    return (((cell.outer * length(0) + depth) * length(1) + row) * length(2) + column) * args.inner + cell.inner;
}

/* These stay calls: each is long, and is used on three axes. */
static __device__ __noinline__ skf__blend blend_of(const skf__resample_axis *axis, int64_t cell)
{
    return skf__blend_of(axis, cell);
}

static __device__ __noinline__ int64_t next_reader(const skf__resample_axis *axis, int64_t source, int64_t cell)
{
    return skf__next_reader(axis, source, cell);
}

static __device__ __noinline__ double share_of(const skf__resample_axis *axis, int64_t source, int64_t cell)
{
    return skf__share_of(axis, source, cell);
}

static __global__ void pick_kernel(ARGUMENT Resampling r)
{
    const skf__resample_axis *axes = r.args.axes;
    FOR_EACH (element, r.count) {
        const Cell cell = cell_of<1>(r, element);
        const int64_t from =
            source_offset(r.args, cell, blend_of(&axes[0], cell.place[0]).first,
                          blend_of(&axes[1], cell.place[1]).first, blend_of(&axes[2], cell.place[2]).first);
        move_element(r.args.y, element, r.args.x, from, skf__dtype_size(r.args.dtype));
    }
}

template <typename T, int V>
DEVICE void add_share(Pack<T, V> &sum, const skf__resample_args &args, int64_t offset, double share)
{
    const Pack<T, V> value = load<T, V>(args.x, args.dtype, offset);
    FOR_LANES (i, V)
        sum[i] += (T)share * value[i];
}

#define FOR_READERS(reader, axis)                                                                    \
    ROLLED                                                                                           \
    for (int64_t reader = next_reader(&axes[axis], cell.place[axis], 0); reader < axes[axis].output; \
         reader = next_reader(&axes[axis], cell.place[axis], reader + 1))

template <typename T, int V> static __global__ void blend_kernel(ARGUMENT Resampling r)
{
    const skf__resample_args &args = r.args;
    const skf__resample_axis *axes = args.axes;
    FOR_EACH (pack, r.count) {
        const Cell cell = cell_of<V>(r, pack);
        Pack<T, V> sum = splat<T, V>(args.transposed ? (T)0 : -(T)0); /* -0 + x is x, even for -0 */
        if (args.transposed) {
            FOR_READERS (depth, 0)
                FOR_READERS (row, 1) {
                    const double share =
                        share_of(&axes[0], cell.place[0], depth) * share_of(&axes[1], cell.place[1], row);
                    FOR_READERS (column, 2)
                        add_share(sum, args, source_offset(args, cell, depth, row, column),
                                  share * share_of(&axes[2], cell.place[2], column));
                }
        } else {
            skf__blend blends[3];
            FOR_LANES (axis, 3)
                blends[axis] = blend_of(&axes[axis], cell.place[axis]);
            ROLLED
            for (int corner = 0; corner < 8; corner++) {
                int64_t places[3];
                double share = 1;
                bool reads = true;
                FOR_LANES (axis, 3) {
                    const int second = corner >> axis & 1;
                    places[axis] = blends[axis].first + second;
                    share *= second ? blends[axis].weight : 1 - blends[axis].weight;
                    reads = reads && (!second || blends[axis].weight != 0);
                }
                if (reads)
                    add_share(sum, args, source_offset(args, cell, places[0], places[1], places[2]), share);
            }
        }
        store(args.y, args.dtype, pack * V, sum);
    }
}

bool skf__cuda_resample(skf__device *device, const skf__resample_args *args)
{
    for (const skf__resample_axis &axis : args->axes)
        if (skf__is_filter(&axis))
            return skf__cuda_host->decline("resample");
    const bool real = skf__is_float(args->dtype);
    const skf_dtype compute = skf__resample_sum_dtype(args);
    const bool wide = compute == SKF_F32 && args->inner % WIDE == 0 && allows_vectors({args->x, args->y});
    Resampling r = {*args, divisor(args->inner / (wide ? WIDE : 1)), {}, args->outer};
    r.count *= r.packs.value;
    for (int axis = 0; axis < 3; axis++) {
        r.lengths[axis] = divisor(args->transposed ? args->axes[axis].input : args->axes[axis].output);
        r.count *= r.lengths[axis].value;
    }
    return launch_each(device, real ? INSTANCE(blend_kernel, compute, wide) : pick_kernel, r.count, r);
}
