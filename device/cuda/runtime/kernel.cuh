/* What every kernel is made of: one-dimensional launches, loops over the grid, and sums over a block.
 *
 * A block has whole warps, and every thread of a block reaches each of its barriers and shuffles. */
#ifndef SKF_DEVICE_CUDA_RUNTIME_KERNEL_CUH
#define SKF_DEVICE_CUDA_RUNTIME_KERNEL_CUH

#include "device/cuda/hardware.cuh"

#define DEVICE static __device__ __forceinline__
/* A kernel's struct argument, which is read where it lies, even at a varying index. */
#define ARGUMENT const __grid_constant__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

constexpr int WARP = 32, BLOCK = 256, LARGEST_BLOCK = 512;
constexpr int64_t MAX_BLOCKS = INT32_MAX;

#define FOR_EACH(i, count) \
    for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (int64_t)gridDim.x * blockDim.x)
#define FOR_EACH_BLOCK(i, count) for (int64_t i = blockIdx.x; i < (count); i += gridDim.x)

template <typename T> struct Exactly {
    using type = T;
};

/* A kernel loops over its work, so it may get fewer blocks than are asked for. */
template <typename... Parameters>
static bool launch(skf__device *device, void (*kernel)(Parameters...), int64_t blocks, int threads,
                   const typename Exactly<Parameters>::type &...values)
{
    const auto grid = (unsigned)skf__max(1, skf__min(blocks, MAX_BLOCKS));
    return skf__cuda_check(device, queue_kernel(skf__cuda_stream(device), kernel, grid, (unsigned)threads, values...),
                           "launching a kernel");
}

/* Launches a kernel whose loop is FOR_EACH(i, count). */
template <typename... Parameters>
static bool launch_each(skf__device *device, void (*kernel)(Parameters...), int64_t count,
                        const typename Exactly<Parameters>::type &...values)
{
    const int64_t blocks = skf__min(skf__ceil_div(count, BLOCK), (int64_t)skf__gpu_of(device)->processors * 64);
    return launch(device, kernel, blocks, BLOCK, values...);
}

template <typename T> SKF__SHARED T smaller(T a, T b)
{
    return b < a ? b : a;
}

template <typename T> SKF__SHARED T larger(T a, T b)
{
    return b > a ? b : a;
}

struct Sum {
    template <typename T> __device__ T operator()(T a, T b) const
    {
        return a + b;
    }
};

/* It passes over NaN. */
struct Peak {
    template <typename T> __device__ T operator()(T a, T b) const
    {
        return fmax(a, b);
    }
};

/* Every thread gets the same result, combined in a fixed order. */
template <typename T, typename Combine> DEVICE T warp_reduce(T value, Combine combine)
{
    UNROLLED
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
    return value;
}

template <typename T, typename Combine> DEVICE T block_reduce(T value, Combine combine)
{
    __shared__ T of_warp[LARGEST_BLOCK / WARP];
    value = warp_reduce(value, combine);
    if (blockDim.x == WARP)
        return value;
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    ROLLED
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++)
        value = combine(value, of_warp[warp]);
    __syncthreads();
    return value;
}

/* True in the one block that comes here after all the others, which then sees what their first threads have written. */
DEVICE bool is_last_block(skf__cuda_state *state)
{
    __shared__ bool last;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicInc(&state->arrivals, gridDim.x - 1) == gridDim.x - 1;
        __threadfence();
    }
    __syncthreads();
    return last;
}

/* Division by a number that the host knows: a multiplication and a shift while both fit in 31 bits. */
struct Divisor {
    int64_t value;
    uint32_t magic, shift;
};

static inline Divisor divisor(int64_t value)
{
    Divisor result = {value, 0, 0};
    if (value <= INT32_MAX) {
        while ((int64_t)1 << result.shift < value)
            result.shift++;
        result.magic = (uint32_t)(((((uint64_t)1 << result.shift) - (uint64_t)value) << 32) / (uint64_t)value + 1);
    }
    return result;
}

static __device__ __noinline__ __attribute__((unused)) int64_t long_quotient(int64_t number, int64_t by)
{
    return number / by;
}

DEVICE uint32_t short_quotient(uint32_t number, const Divisor &by)
{
    return (__umulhi(number, by.magic) + number) >> by.shift;
}

/* For a number that is not negative. */
DEVICE int64_t quotient(int64_t number, const Divisor &by)
{
    return (number | by.value) > INT32_MAX ? long_quotient(number, by.value) : short_quotient((uint32_t)number, by);
}

/* Divides `number`, and returns the remainder. */
DEVICE int64_t split(int64_t &number, const Divisor &by)
{
    const int64_t whole = number;
    number = quotient(whole, by);
    return whole - number * by.value;
}

DEVICE skf__random resolve_draw(const skf__cuda_draw &draw)
{
    return draw.shift ? skf__random{draw.shift->seed, draw.shift->draw + draw.draw.draw} : draw.draw;
}

/* Threads that race here may leave any one of their bad indices. */
DEVICE void note_fault(skf__cuda_notes *shared, const char *who, skf__cuda_fault fault, int64_t index, int64_t length)
{
    volatile skf__cuda_notes *notes = shared;
    notes->state->halted = 1;
    if (notes->faulted)
        return;
    notes->who = who;
    notes->fault = fault;
    notes->index = index;
    notes->length = length;
    __threadfence_system();
    notes->faulted = 1;
}

#endif
