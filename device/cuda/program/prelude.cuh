/* What every generated kernel starts with. It includes nothing, since NVRTC runs where no headers are installed.
 *
 * The text before it defines T, the compute type, Index, an unsigned type that holds every offset, WIDTH and BLOCK. */

#define DEVICE static __device__ __forceinline__
#define INFINITY __uint_as_float(0x7f800000U)
#define FOR_LANES(i, count) \
    _Pragma("unroll")       \
    for (int i = 0; i < (count); i++)

typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;

constexpr int WARP = 32;

union Word {
    int64_t integer;
    double wide;
    float narrow;
    void *address;
};

DEVICE T number(const Word &word)
{
    return sizeof(T) == sizeof(double) ? (T)word.wide : (T)word.narrow;
}

DEVICE Index count(const Word &word)
{
    return (Index)word.integer;
}

/* Divides `whole` by a count of two words, and returns the remainder. */
DEVICE Index split(Index &whole, const Word *by)
{
    const Index before = whole;
    if constexpr (sizeof(Index) == 4)
        whole = (__umulhi((uint32_t)whole, (uint32_t)by[1].integer) + whole) >> (uint32_t)(by[1].integer >> 32);
    else
        whole /= count(by[0]);
    return before - whole * count(by[0]);
}

/* The elements that are not stored as their own numbers, named as in the table of dtypes. */
struct F16 {
    uint16_t bits;
};
struct BF16 {
    uint16_t bits;
};
struct TRUTH {
    uint8_t byte;
};

#ifdef __CUDA_ARCH__
DEVICE float from_f16(uint16_t bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE uint16_t to_f16(float value)
{
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

DEVICE uint16_t to_bf16(float value)
{
#if __CUDA_ARCH__ >= 800
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0F), "f"(value));
    return (uint16_t)pair;
#else
    const uint32_t bits = __float_as_uint(value);
    return (uint16_t)((value != value ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
#endif
}

template <typename Stored> DEVICE T decode(Stored element)
{
    return (T)element;
}

DEVICE T decode(F16 element)
{
    return from_f16(element.bits);
}

DEVICE T decode(BF16 element)
{
    return __uint_as_float((uint32_t)element.bits << 16);
}

DEVICE T decode(TRUTH element)
{
    return element.byte != 0;
}

template <typename Stored> DEVICE void encode(Stored &element, T value)
{
    if constexpr ((Stored)0.5 != 0)
        element = (Stored)value;
    else
        element = (Stored)(fabs(value) < (T)0x1p63 ? (int64_t)value : -0x7fffffffffffffffLL - 1);
}

DEVICE void encode(F16 &element, T value)
{
    element.bits = to_f16((float)value);
}

DEVICE void encode(BF16 &element, T value)
{
    element.bits = to_bf16((float)value);
}

DEVICE void encode(TRUTH &element, T value)
{
    element.byte = value != 0;
}

template <typename Stored> DEVICE T rounded(T value)
{
    Stored element;
    encode(element, value);
    return decode(element);
}

template <typename Stored> struct alignas(sizeof(Stored) * WIDTH < 16 ? sizeof(Stored) * WIDTH : 16) Pack {
    Stored lane[WIDTH];
};

/* A pack moves as whole words, or the compiler would load narrow elements a few at a time. */
template <int BYTES> struct alignas(BYTES < 16 ? BYTES : 16) Words {
    uint32_t word[BYTES / 4];
};

template <typename Stored> DEVICE Pack<Stored> load(const Stored *row, Index column)
{
    if constexpr (sizeof(Stored) < 4 && WIDTH >= 4) {
        const auto words = *(const Words<sizeof(Pack<Stored>)> *)(row + column);
        Pack<Stored> pack;
        FOR_LANES (i, WIDTH) {
            const uint32_t bits = words.word[i * sizeof(Stored) / 4] >> (i * sizeof(Stored) % 4 * 8);
            memcpy(&pack.lane[i], &bits, sizeof(Stored));
        }
        return pack;
    } else {
        return *(const Pack<Stored> *)(row + column);
    }
}

template <typename Stored> DEVICE void store(Stored *row, Index column, const Pack<Stored> &pack)
{
    if constexpr (sizeof(Stored) < 4 && WIDTH >= 4) {
        Words<sizeof(Pack<Stored>)> words = {};
        FOR_LANES (i, WIDTH) {
            uint32_t bits = 0;
            memcpy(&bits, &pack.lane[i], sizeof(Stored));
            words.word[i * sizeof(Stored) / 4] |= bits << (i * sizeof(Stored) % 4 * 8);
        }
        *(Words<sizeof(Pack<Stored>)> *)(row + column) = words;
    } else {
        *(Pack<Stored> *)(row + column) = pack;
    }
}

template <typename Stored> DEVICE Pack<Stored> load(const Stored *row, Index column, const Word &stride)
{
    Pack<Stored> pack;
    FOR_LANES (i, WIDTH)
        pack.lane[i] = row[(column + i) * count(stride)];
    return pack;
}

template <typename Stored> DEVICE void store(Stored *row, Index column, const Pack<Stored> &pack, const Word &stride)
{
    FOR_LANES (i, WIDTH)
        row[(column + i) * count(stride)] = pack.lane[i];
}

/* Sums are in f64 throughout, which keeps their range and all but hides the order of their terms. */
struct Sum {
    double total = 0;
    __device__ __forceinline__ void join(double other)
    {
        total += other;
    }
    __device__ __forceinline__ void take(double value)
    {
        total += value;
    }
};

struct Squares : Sum {
    __device__ __forceinline__ void take(double value)
    {
        total += value * value;
    }
};

/* NaN wins. */
template <bool LARGEST> struct Extreme {
    T total = LARGEST ? -INFINITY : INFINITY;
    __device__ __forceinline__ void join(T other)
    {
        total = total != total || other != other ? total + other : LARGEST ? fmax(total, other) : fmin(total, other);
    }
    __device__ __forceinline__ void take(T value)
    {
        join(value);
    }
};

/* Every member of a team gets the same total, joined in a fixed order. The whole block comes here together. */
template <typename Reducer> DEVICE double team_total(Reducer own, uint32_t team)
{
    __shared__ decltype(own.total) of_warp[BLOCK / WARP];
    for (uint32_t distance = (team < WARP ? team : WARP) / 2; distance > 0; distance /= 2)
        own.join(__shfl_xor_sync(0xffffffffU, own.total, (int)distance));
    if (team <= WARP)
        return own.total;
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = own.total;
    __syncthreads();
    const uint32_t first = (threadIdx.x & ~(team - 1)) / WARP;
    own.total = of_warp[first];
    _Pragma("unroll 1")
    for (uint32_t warp = 1; warp < team / WARP; warp++)
        own.join(of_warp[first + warp]);
    __syncthreads();
    return own.total;
}

/* As skf__reduced(), with p and q in two words. */
DEVICE T reduced(double total, const Word *parameters)
{
    total = parameters[0].wide == 1 ? total : total / parameters[0].wide + 0.0;
    return (T)(parameters[1].wide != 0 ? sqrt(total) : total);
}

/* A sum for each column of a pack. */
template <typename Reducer> struct Columns {
    Reducer lane[WIDTH];
};

template <typename Reducer> DEVICE void write_sums(double *row, Index column, const Columns<Reducer> &sums, bool adds)
{
    Pack<double> pack = {};
    if (adds)
        pack = load(row, column);
    FOR_LANES (i, WIDTH)
        pack.lane[i] += sums.lane[i].total;
    store(row, column, pack);
}

/* The sums of a thread's first pack stay in `held`, and those of any others in the row of partial sums. */
template <typename Reducer>
DEVICE void add_sums(Columns<Reducer> &held, double *row, Index column, const Columns<Reducer> &sums,
                     bool is_first_pack, bool is_first_row)
{
    if (is_first_pack) {
        FOR_LANES (i, WIDTH)
            held.lane[i].join(sums.lane[i].total);
    } else {
        write_sums(row, column, sums, !is_first_row);
    }
}
