/* Max and average pools, which can take a norm and an activation on the way in. */
#include "device/cuda/conv/pooling.cuh"
#include "device/cuda/norm/normed.cuh"
#include "device/kernels/reduce.h"

struct Pool {
    Pooling pooling;
    skf__pool_args args;
    bool fused;
    Divisor packs; /* in a cell */
    int64_t count; /* of packs */
    float scale;   /* skf__pool_scale() */
};

template <int V> DEVICE void store_taps(const Pooling &p, void *taps, int64_t offset, const Pack<int32_t, V> &pack)
{
    if constexpr (V == 1) {
        if (p.small_taps)
            ((uint8_t *)taps)[offset] = (uint8_t)pack[0];
        else
            ((int32_t *)taps)[offset] = pack[0];
    } else {
        uint32_t words[2] = {};
        FOR_LANES (i, V)
            words[i / 4] |= (uint32_t)pack[i] << (i % 4 * 8);
        *(uint2 *)((uint8_t *)taps + offset) = uint2{words[0], words[1]};
    }
}

template <int V, skf_dtype FIXED> constexpr int TAPS_IN_FLIGHT = V == 1 || FIXED == SKF_F32 ? 1 : 3;

/* Only a kernel that is not wide writes positions or follows taps. */
FIXED_TEMPLATE static __global__ void __launch_bounds__(BLOCK, NORMED_BLOCKS) pool_kernel(ARGUMENT Pool pool)
{
    using C = Coordinate<V>;
    const Pooling &p = pool.pooling;
    const skf__pool_args &args = pool.args;
    const skf__window_axis *axes = p.of.window.axis;
    const skf_dtype dtype = DTYPE(p.of.dtype);
    FOR_EACH (pack, pool.count) {
        int64_t sample = pack;
        const int64_t channel = split(sample, pool.packs) * V;
        Span<V> spans[SKF__WINDOW_AXES];
        FOR_LANES (i, SKF__WINDOW_AXES)
            spans[2 - i] = span_of<V>(p, 2 - i, (C)split(sample, p.outputs[2 - i]));
        const Normed<T, V> input(args.x, dtype, p.of.channels, args.x.grid.samples > 1 ? sample : 0, channel);
        const bool follows = V == 1 && args.follow_taps;
        Pack<int32_t, V> winners = splat<int32_t, V>(follows ? tap_at<1>(fetch_taps<1>(p, args.taps, pack), 0) : 0);
        Pack<T, V> result = splat<T, V>(p.of.max && !follows ? -(T)INFINITY : 0);
        Pack<Total<T, V>, V> sum = {};
        int64_t position = -1;
        bool first = true;
        const auto place = [&](int i, C tap) { return spans[i].start + tap * (C)axes[i].dilation; };
        for (C tap_0 = spans[0].first; tap_0 < spans[0].end; tap_0++) {
            for (C tap_1 = spans[1].first; tap_1 < spans[1].end; tap_1++) {
                const int64_t line = (place(0, tap_0) * axes[1].input + place(1, tap_1)) * axes[2].input;
                const int64_t origin = (sample * skf__window_inputs(&p.of.window) + line) * p.of.channels + channel;
                in_flight<TAPS_IN_FLIGHT<V, FIXED>>(
                    spans[2].first, spans[2].end,
                    [&](C tap_2) { return input.read(origin + place(2, tap_2) * p.of.channels); },
                    [&](const Terms<T, V> &terms, C tap_2) {
                        Pack<T, V> values = pool.fused ? input.compute(terms) : unpack(terms.first, dtype);
                        if (pool.fused)
                            FOR_LANES (i, V)
                                values[i] = rounded(values[i], dtype);
                        if (!p.of.max) {
                            FOR_LANES (i, V)
                                sum[i] += values[i] * (T)pool.scale;
                            return;
                        }
                        const auto tap = (int32_t)((tap_0 * (C)axes[1].kernel + tap_1) * (C)axes[2].kernel + tap_2);
                        FOR_LANES (i, V) {
                            if (follows ? tap == winners[i]
                                        : first || values[i] > result[i] || values[i] != values[i]) {
                                result[i] = values[i];
                                winners[i] = tap;
                                position = line + place(2, tap_2);
                            }
                        }
                        first = false;
                    });
            }
        }
        if (!p.of.max)
            FOR_LANES (i, V)
                result[i] =
                    (T)(sum[i] / ((T)spans[0].divisor * (T)spans[1].divisor * (T)spans[2].divisor * (T)pool.scale));
        store(args.y, dtype, pack * V, result);
        if (p.of.max && args.taps && !follows)
            store_taps(p, args.taps, pack * V, winners);
        if (V == 1 && p.of.max && args.positions)
            args.positions[pack] = position;
    }
}

bool skf__cuda_pool(skf__device *device, const skf__pool_args *args)
{
    const skf__pooling &of = args->pooling;
    const Pooling pooling = plan_pooling(of);
    const bool fused = args->x.terms[0].coefficients || args->x.terms[1].x || args->x.activation;
    if (!fused && skf__is_global_average(&of)) {
        const skf__lines lines = {of.batch, skf__window_inputs(&of.window), of.channels};
        const skf__reduce_args mean = {SKF__REDUCE_SUM, lines,    args->x.terms[0].x,   args->y,
                                       of.dtype,        of.dtype, (double)lines.length, false};
        return skf__cuda_reduce(device, &mean);
    }
    const bool wide = of.dtype != SKF_F64 && pooling.regular && !skf__has_long_windows(&of) &&
                      of.channels % WIDE == 0 && !args->positions && !args->follow_taps && allows_vectors(args->x) &&
                      allows_vectors({args->y, args->taps});
    const int64_t packs = of.channels / (wide ? WIDE : 1);
    const Pool pool = {pooling,
                       *args,
                       fused,
                       divisor(packs),
                       of.batch * skf__window_outputs(&of.window) * packs,
                       (float)skf__pool_scale(&of)};
    return launch_each(device, FIXED_INSTANCE(pool_kernel, of.dtype, wide), pool.count, pool);
}

template <typename T, int V>
static __global__ void pool_backward_kernel(ARGUMENT Pooling p, const void *grad, const void *taps, void *dx,
                                            Divisor packs, int64_t count)
{
    FOR_EACH (pack, count) {
        int64_t cell = pack;
        const int64_t channel = split(cell, packs) * V;
        store(dx, p.of.dtype, pack * V, pool_gradient<T, V>(p, p.of.dtype, grad, taps, cell, channel));
    }
}

bool skf__cuda_pool_backward(skf__device *device, const skf__pool_backward_args *args)
{
    const skf__pooling &of = args->pooling;
    const Pooling pooling = plan_pooling(of);
    const bool wide = of.dtype != SKF_F64 && pooling.regular && of.channels % WIDE == 0 &&
                      allows_vectors({args->grad, args->taps, args->dx});
    const int64_t packs = of.channels / (wide ? WIDE : 1), count = of.batch * skf__window_inputs(&of.window) * packs;
    return launch_each(device, INSTANCE(pool_backward_kernel, of.dtype, wide), count, pooling, args->grad, args->taps,
                       args->dx, divisor(packs), count);
}
