/* The value of a skf__normed, computed as it is read. */
#ifndef SKF_DEVICE_CUDA_NORM_NORMED_CUH
#define SKF_DEVICE_CUDA_NORM_NORMED_CUH

#include "device/cuda/map/formulas.cuh"
#include "device/kernels/norm.h"

/* The instance of kernel<T, V, FIXED>. These kernels carry most of a convolutional network's memory traffic, so the
 * wide ones have their dtype fixed, which halves the registers that a 16-bit row takes. */
#define FIXED_INSTANCE(kernel, dtype, wide)                      \
    ((dtype) == SKF_F64    ? kernel<double, 1, SKF_F64>          \
     : !(wide)             ? kernel<float, 1, SKF_DEFAULT_DTYPE> \
     : (dtype) == SKF_BF16 ? kernel<float, WIDE, SKF_BF16>       \
     : (dtype) == SKF_F16  ? kernel<float, WIDE, SKF_F16>        \
                           : kernel<float, WIDE, SKF_F32>)
constexpr int NORMED_BLOCKS = 2; /* on a processor, of a kernel that holds coefficients in its registers */
#define FIXED_TEMPLATE template <typename T, int V, skf_dtype FIXED>
#define DTYPE(given) (FIXED == SKF_DEFAULT_DTYPE ? (given) : FIXED)

/* Row `row` of a table that is [samples][rows][channels] of T. */
template <typename T, int V>
DEVICE Pack<T, V> table_row(const void *table, int rows, int row, int64_t channels, int64_t sample, int64_t channel)
{
    return load<T, V>(table, DTYPE_OF<T>, (sample * rows + row) * channels + channel);
}

/* The coefficients of one pack of channels. Without a table they leave x as it is. */
template <typename T, int V> struct Affine {
    Pack<T, V> mean, scale, shift;

    __device__ __forceinline__ Affine(const void *table, int64_t channels, int64_t sample, int64_t channel)
        : mean(splat<T, V>(0)), scale(splat<T, V>(1)), shift(splat<T, V>(-(T)0))
    {
        if (table) {
            mean = table_row<T, V>(table, SKF__COEFFICIENTS, SKF__MEAN, channels, sample, channel);
            scale = table_row<T, V>(table, SKF__COEFFICIENTS, SKF__SCALE, channels, sample, channel);
            shift = table_row<T, V>(table, SKF__COEFFICIENTS, SKF__SHIFT, channels, sample, channel);
        }
    }

    /* An explicit fma, so that a mask recomputed in the backward pass is the forward pass's, bit for bit. */
    __device__ __forceinline__ Pack<T, V> operator()(Pack<T, V> x) const
    {
        FOR_LANES (i, V)
            x[i] = fma(x[i] - mean[i], scale[i], shift[i]);
        return x;
    }
};

template <typename T, int V> struct Terms {
    Raw<T, V> first, second;
};

template <typename T, int V> struct Normed {
    const skf__normed &value;
    skf_dtype dtype;
    Affine<T, V> first, second;

    __device__ __forceinline__ Normed(const skf__normed &of, skf_dtype type, int64_t channels, int64_t sample,
                                      int64_t channel)
        : value(of), dtype(type), first(of.terms[0].coefficients, channels, sample, channel),
          second(of.terms[1].x ? of.terms[1].coefficients : nullptr, channels, sample, channel)
    {
    }

    __device__ __forceinline__ Terms<T, V> read(int64_t offset) const
    {
        Terms<T, V> terms = {fetch<T, V>(value.terms[0].x, dtype, offset), {}};
        if (value.terms[1].x)
            terms.second = fetch<T, V>(value.terms[1].x, dtype, offset);
        return terms;
    }

    __device__ __forceinline__ Pack<T, V> compute(const Terms<T, V> &terms) const
    {
        Pack<T, V> y = first(unpack(terms.first, dtype));
        if (value.terms[1].x) {
            const Pack<T, V> other = second(unpack(terms.second, dtype));
            FOR_LANES (i, V)
                y[i] += other[i];
        }
        activate(value.activation, y, (T)value.parameter);
        return y;
    }
};

static inline bool allows_vectors(const skf__normed &value)
{
    return allows_vectors(
        {value.terms[0].x, value.terms[0].coefficients, value.terms[1].x, value.terms[1].coefficients});
}

#endif
