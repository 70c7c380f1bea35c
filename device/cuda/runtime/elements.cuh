/* Loading and storing elements, singly or eight at a time, in a dtype that is known only at run time.
 *
 * The branch on the dtype is the same in every thread and is cheap beside the memory traffic, so one kernel serves f32,
 * bf16 and f16. Where the dtype is a constant, the branch folds away. */
#ifndef SKF_DEVICE_CUDA_RUNTIME_ELEMENTS_CUH
#define SKF_DEVICE_CUDA_RUNTIME_ELEMENTS_CUH

#include "device/cuda/runtime/kernel.cuh"

#include <initializer_list>
#include <type_traits>

constexpr int WIDE = 8;
#define FOR_LANES(i, count) \
    UNROLLED                \
    for (int i = 0; i < (count); i++)

/* Whether these may be accessed 16 bytes at a time. NULL may. */
static inline bool allows_vectors(std::initializer_list<const void *> pointers)
{
    uintptr_t bits = 0;
    for (const void *pointer : pointers)
        bits |= (uintptr_t)pointer;
    return bits % 16 == 0 && skf__cuda_uses(SKF__PATH_VECTORS);
}

/* The instance of kernel<T, V> for a floating-point dtype. f64 is never wide. */
#define INSTANCE(kernel, dtype, wide) \
    ((dtype) == SKF_F64 ? kernel<double, 1> : (wide) ? kernel<float, WIDE> : kernel<float, 1>)

template <typename T> DEVICE T load_real(const void *data, skf_dtype dtype, int64_t index)
{
    if (dtype == SKF_F32)
        return (T)((const float *)data)[index];
    if (dtype == SKF_F64)
        return (T)((const double *)data)[index];
    const uint16_t bits = ((const uint16_t *)data)[index];
    return (T)(dtype == SKF_BF16 ? skf__from_bf16(bits) : from_f16(bits));
}

DEVICE uint16_t to_low(float value, skf_dtype dtype)
{
    return dtype == SKF_BF16 ? (uint16_t)to_bf16_pair(value, 0) : to_f16(value);
}

template <typename T> DEVICE void store_real(void *data, skf_dtype dtype, int64_t index, T value)
{
    if (dtype == SKF_F32)
        ((float *)data)[index] = (float)value;
    else if (dtype == SKF_F64)
        ((double *)data)[index] = (double)value;
    else
        ((uint16_t *)data)[index] = to_low((float)value, dtype);
}

/* The value that storing and loading it would give. */
template <typename T> DEVICE T rounded(T value, skf_dtype dtype)
{
    if (!skf__is_low(dtype))
        return value;
    const uint16_t bits = to_low((float)value, dtype);
    return (T)(dtype == SKF_BF16 ? skf__from_bf16(bits) : from_f16(bits));
}

DEVICE int64_t whole(double value)
{
    return skf__to_integer(value);
}

DEVICE int64_t whole(float value)
{
    return fabsf(value) < 9223372036854775808.0F ? (int64_t)value : INT64_MIN;
}

DEVICE int64_t whole(int64_t value)
{
    return value;
}

template <typename T> constexpr bool IS_INTEGER = (T)0.5 == 0;

/* Any dtype, converted as a cast does. T is float, double or int64_t. */
template <typename T> DEVICE T load_any(const void *data, skf_dtype dtype, int64_t index)
{
    if (skf__is_float(dtype)) {
        if constexpr (IS_INTEGER<T>)
            return whole(load_real<double>(data, dtype, index));
        else
            return load_real<T>(data, dtype, index);
    }
    if (dtype == SKF_I64)
        return (T)((const int64_t *)data)[index];
    if (dtype == SKF_I32)
        return (T)((const int32_t *)data)[index];
    const uint8_t byte = ((const uint8_t *)data)[index];
    return (T)(dtype == SKF_I8 ? (int8_t)byte : dtype == SKF_BOOL ? byte != 0 : byte);
}

template <typename T> DEVICE void store_any(void *data, skf_dtype dtype, int64_t index, T value)
{
    if (skf__is_float(dtype))
        store_real(data, dtype, index, value);
    else if (dtype == SKF_BOOL)
        ((uint8_t *)data)[index] = value != 0;
    else if (dtype == SKF_I64)
        ((int64_t *)data)[index] = whole(value);
    else if (dtype == SKF_I32)
        ((uint32_t *)data)[index] = (uint32_t)whole(value);
    else
        ((uint8_t *)data)[index] = (uint8_t)whole(value);
}

/* Copies the bits of one element of `size` bytes. A negative `from_index` gives zero. */
DEVICE void move_element(void *to, int64_t to_index, const void *from, int64_t from_index, size_t size)
{
    const bool zero = from_index < 0;
    if (size == 8)
        ((uint64_t *)to)[to_index] = zero ? 0 : ((const uint64_t *)from)[from_index];
    else if (size == 4)
        ((uint32_t *)to)[to_index] = zero ? 0 : ((const uint32_t *)from)[from_index];
    else if (size == 2)
        ((uint16_t *)to)[to_index] = zero ? 0 : ((const uint16_t *)from)[from_index];
    else
        ((uint8_t *)to)[to_index] = zero ? 0 : ((const uint8_t *)from)[from_index];
}

/* V neighbouring floating-point elements. V is 1, or WIDE with T float, an aligned index and a dtype other than f64. */
template <typename T, int V> struct Pack {
    T lane[V];
    __device__ __forceinline__ T &operator[](int i)
    {
        return lane[i];
    }
    __device__ __forceinline__ const T &operator[](int i) const
    {
        return lane[i];
    }
};

template <typename T, int V> DEVICE Pack<T, V> splat(T value)
{
    Pack<T, V> pack;
    FOR_LANES (i, V)
        pack[i] = value;
    return pack;
}

/* A pack as it lies in memory. Fetching several before unpacking any keeps their loads in flight together. */
template <typename T, int V> struct Raw {
    T value;
};
template <> struct Raw<float, WIDE> {
    uint4 first, second; /* only f32 has a second half */
};

template <typename T, int V> DEVICE Raw<T, V> fetch(const void *data, skf_dtype dtype, int64_t index)
{
    Raw<T, V> raw = {};
    if constexpr (V == 1) {
        raw.value = load_real<T>(data, dtype, index);
    } else {
        const uint4 *source = (const uint4 *)((const char *)data + index * (dtype == SKF_F32 ? 4 : 2));
        raw.first = source[0];
        if (dtype == SKF_F32)
            raw.second = source[1];
    }
    return raw;
}

template <typename T, int V> DEVICE Pack<T, V> unpack(const Raw<T, V> &raw, skf_dtype dtype)
{
    Pack<T, V> pack;
    if constexpr (V == 1) {
        pack[0] = raw.value;
    } else {
        const uint32_t words[WIDE] = {raw.first.x,  raw.first.y,  raw.first.z,  raw.first.w,
                                      raw.second.x, raw.second.y, raw.second.z, raw.second.w};
        if (dtype == SKF_F32) {
            FOR_LANES (i, V)
                pack[i] = __uint_as_float(words[i]);
        } else if (dtype == SKF_BF16) {
            FOR_LANES (i, V)
                pack[i] = __uint_as_float(i % 2 ? words[i / 2] & 0xffff0000U : words[i / 2] << 16);
        } else {
            FOR_LANES (i, V)
                pack[i] = from_f16((uint16_t)(words[i / 2] >> (i % 2 * 16)));
        }
    }
    return pack;
}

template <typename T, int V> DEVICE Pack<T, V> load(const void *data, skf_dtype dtype, int64_t index)
{
    return unpack(fetch<T, V>(data, dtype, index), dtype);
}

template <typename T, int V> DEVICE void store(void *data, skf_dtype dtype, int64_t index, const Pack<T, V> &pack)
{
    if constexpr (V == 1) {
        store_real(data, dtype, index, pack[0]);
    } else if (dtype == SKF_F32) {
        FOR_LANES (half, 2)
            ((float4 *)((float *)data + index))[half] =
                float4{pack[4 * half], pack[4 * half + 1], pack[4 * half + 2], pack[4 * half + 3]};
    } else {
        uint32_t words[WIDE / 2];
        if (dtype == SKF_BF16) {
            FOR_LANES (i, WIDE / 2)
                words[i] = to_bf16_pair(pack[2 * i], pack[2 * i + 1]);
        } else {
            FOR_LANES (i, WIDE / 2)
                words[i] = to_f16(pack[2 * i]) | (uint32_t)to_f16(pack[2 * i + 1]) << 16;
        }
        *(uint4 *)((uint16_t *)data + index) = uint4{words[0], words[1], words[2], words[3]};
    }
}

/* Calls use(fetch(i), i) for i = first, first + step and so on below `end`, with DEPTH fetches in flight together.
 *
 * A fetch past the end repeats the first of its round, since a branch around it would wait for those before it. The
 * compiler may also move a fetch down to a `use` that stores nothing. Such a `use` can prevent that with a third
 * parameter: it is then called past the end as well, and told whether the value counts. */
template <int DEPTH, typename Index, typename Fetch, typename Use>
DEVICE void in_flight(Index first, Index end, Fetch fetch_one, Use use_one, Index step = 1)
{
    ROLLED
    for (Index i = first; i < end; i += DEPTH * step) {
        decltype(fetch_one(i)) fetched[DEPTH];
        FOR_LANES (k, DEPTH)
            fetched[k] = fetch_one(k == 0 || i + k * step < end ? i + k * step : i);
        FOR_LANES (k, DEPTH) {
            const bool counts = k == 0 || i + k * step < end;
            if constexpr (std::is_invocable_v<Use, decltype(fetched[k]), Index, bool>)
                use_one(fetched[k], i + k * step, counts);
            else if (counts)
                use_one(fetched[k], i + k * step);
        }
    }
}

/* The dtype whose elements are T. */
template <typename T> constexpr skf_dtype DTYPE_OF = IS_INTEGER<T> ? SKF_I64 : sizeof(T) == 8 ? SKF_F64 : SKF_F32;

#endif
