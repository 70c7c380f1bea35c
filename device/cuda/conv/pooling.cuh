/* A pool's windows as kernels see them, and its gradient, which each input cell gathers from the windows that hold it.
 *
 * Wide kernels take only regular pools, whose windows they find in 32 bits and without dividing. The others use the
 * shared, general formulas. */
#ifndef SKF_DEVICE_CUDA_CONV_POOLING_CUH
#define SKF_DEVICE_CUDA_CONV_POOLING_CUH

#include "device/cuda/runtime/elements.cuh"
#include "device/kernels/pool.h"

#include <type_traits>

struct Pooling {
    skf__pooling of;
    bool regular; /* no dilation, windows of one size, and small numbers */
    bool small_taps;
    Divisor inputs[SKF__WINDOW_AXES], outputs[SKF__WINDOW_AXES], strides[SKF__WINDOW_AXES];
};

static inline Pooling plan_pooling(const skf__pooling &of)
{
    Pooling p = {of, true, skf__small_taps(&of), {}, {}, {}};
    bool even = of.adaptive;
    for (const skf__window_axis &axis : of.window.axis)
        even = even && axis.input % axis.output == 0;
    p.of.adaptive = of.adaptive && !even;
    for (int i = 0; i < SKF__WINDOW_AXES; i++) {
        skf__window_axis &axis = p.of.window.axis[i];
        if (even) {
            axis.stride = axis.kernel = axis.input / axis.output;
            axis.before = axis.after = 0;
        }
        p.inputs[i] = divisor(axis.input);
        p.outputs[i] = divisor(axis.output);
        p.strides[i] = divisor(skf__max(axis.stride, 1));
        p.regular = p.regular && !p.of.adaptive && axis.dilation == 1 &&
                    (axis.input | axis.kernel | axis.stride | axis.before | axis.after) < 1 << 28;
    }
    p.regular = p.regular && (p.small_taps || !of.max) && !skf__has_many_readers(&of);
    return p;
}

template <int V> using Coordinate = std::conditional_t<V == 1, int64_t, int32_t>;

/* Only the kernels that are not wide are given long sums. */
template <typename T, int V> using Total = std::conditional_t<V == 1, double, T>;

/* A skf__reach. */
template <int V> struct Span {
    Coordinate<V> start, first, end, divisor;
};

static __device__ __noinline__ __attribute__((unused)) skf__reach general_span(const skf__pooling *pooling,
                                                                               int32_t axis, int64_t output)
{
    return skf__pool_span(pooling, axis, output);
}

template <int V> DEVICE Span<V> span_of(const Pooling &p, int index, Coordinate<V> output)
{
    if constexpr (V == 1) {
        const skf__reach span = general_span(&p.of, index, output);
        return {span.start, span.first, span.end, span.divisor};
    } else {
        const skf__window_axis &axis = p.of.window.axis[index];
        const int32_t start = output * (int32_t)axis.stride - (int32_t)axis.before,
                      inside = (int32_t)axis.input - start;
        const int32_t first = larger(-start, 0), end = larger(smaller((int32_t)axis.kernel, inside), first);
        const int32_t padded = smaller((int32_t)axis.kernel, inside + (int32_t)axis.after);
        return {start, first, end, larger(p.of.exclude_padding ? end - first : padded, 1)};
    }
}

/* Calls visit(fetch(output), tap, divisor) for each window that reads this input, along one axis. */
template <int V, int DEPTH, typename Fetch, typename Visit>
DEVICE void for_readers(const Pooling &p, int index, Coordinate<V> input, Fetch fetch_one, Visit visit)
{
    const skf__window_axis &axis = p.of.window.axis[index];
    Coordinate<V> first, end;
    if constexpr (V == 1) {
        skf__pool_readers(&p.of, index, input, &first, &end);
    } else {
        const int32_t at = input + (int32_t)axis.before, kernel = (int32_t)axis.kernel;
        first = at < kernel ? 0 : (int32_t)short_quotient((uint32_t)(at - kernel), p.strides[index]) + 1;
        end = smaller((int32_t)short_quotient((uint32_t)at, p.strides[index]) + 1, (int32_t)axis.output);
    }
    in_flight<DEPTH>(first, end, fetch_one, [&](const auto &fetched, Coordinate<V> output) {
        const Span<V> span = span_of<V>(p, index, output);
        Coordinate<V> tap = input - span.start;
        if constexpr (V == 1) {
            const skf__reach general = {span.start, span.first, span.end, span.divisor};
            if ((tap = skf__pool_tap(&general, axis.dilation, input)) < 0)
                return;
        }
        visit(fetched, tap, span.divisor);
    });
}

/* A pack of taps as it lies in memory. */
template <int V> DEVICE uint2 fetch_taps(const Pooling &p, const void *taps, int64_t offset)
{
    if constexpr (V == 1)
        return uint2{p.small_taps ? ((const uint8_t *)taps)[offset] : ((const uint32_t *)taps)[offset], 0};
    else
        return *(const uint2 *)((const uint8_t *)taps + offset);
}

template <int V> DEVICE int32_t tap_at(uint2 taps, int lane)
{
    return (int32_t)(V == 1 ? taps.x : (lane < 4 ? taps.x : taps.y) >> (lane % 4 * 8) & 0xffU);
}

template <typename T, int V> struct Reader {
    Raw<T, V> grad;
    uint2 taps;
};

/* The gradient of one pack of channels of an input cell, counted through the whole batch. */
template <typename T, int V, int DEPTH = V == 1 ? 1 : 2>
DEVICE Pack<T, V> pool_gradient(const Pooling &p, skf_dtype dtype, const void *grad, const void *taps, int64_t cell,
                                int64_t channel)
{
    using C = Coordinate<V>;
    const skf__window_axis *axes = p.of.window.axis;
    const C column = (C)split(cell, p.inputs[2]), row = (C)split(cell, p.inputs[1]),
            depth = (C)split(cell, p.inputs[0]);
    Pack<Total<T, V>, V> sum = {};
    const auto plane_of = [&](C output) { return cell * axes[0].output + output; };
    for_readers<V, 1>(p, 0, depth, plane_of, [&](int64_t plane, C tap_0, C divisor_0) {
        const auto line_of = [&](C output) { return (plane * axes[1].output + output) * axes[2].output; };
        for_readers<V, 1>(p, 1, row, line_of, [&](int64_t line, C tap_1, C divisor_1) {
            const auto reader_of = [&](C output) {
                const int64_t offset = (line + output) * p.of.channels + channel;
                return Reader<T, V>{fetch<T, V>(grad, dtype, offset),
                                    p.of.max ? fetch_taps<V>(p, taps, offset) : uint2{}};
            };
            for_readers<V, DEPTH>(p, 2, column, reader_of, [&](const Reader<T, V> &reader, C tap_2, C divisor_2) {
                const Pack<T, V> values = unpack(reader.grad, dtype);
                if (p.of.max) {
                    const C tap = (tap_0 * (C)axes[1].kernel + tap_1) * (C)axes[2].kernel + tap_2;
                    FOR_LANES (i, V)
                        sum[i] += tap_at<V>(reader.taps, i) == tap ? values[i] : 0;
                } else {
                    const T share = 1 / ((T)divisor_0 * (T)divisor_1 * (T)divisor_2);
                    FOR_LANES (i, V)
                        sum[i] += values[i] * share;
                }
            });
        });
    });
    Pack<T, V> gradient;
    FOR_LANES (i, V)
        gradient[i] = (T)sum[i];
    return gradient;
}

#endif
