/* Takes the place of device/cuda/hardware.cuh, so that an ordinary C++ compiler builds the kernels for the emulator. */
#ifndef SKF_DEVICE_CUDA_HARDWARE_CUH
#define SKF_DEVICE_CUDA_HARDWARE_CUH

#include "tests/cuda/emulator/emulator.h"

#include <initializer_list>
#include <tuple>
#include <type_traits>

#undef __global__
#undef __device__
#undef __shared__
#undef __forceinline__
#undef __noinline__
#undef __grid_constant__
#undef __launch_bounds__
#define __global__
#define __device__
#define __shared__ static /* blocks run one after another */
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)

#define threadIdx (emulated_place.thread)
#define blockIdx (emulated_place.block)
#define blockDim (emulated_place.threads)
#define gridDim (emulated_place.blocks)
#define __syncthreads emulate_barrier
#define __threadfence() ((void)0)
#define __threadfence_system() ((void)0)
#define __uint_as_float skf__bits_float

template <typename... Parameters> struct Launch {
    void (*kernel)(Parameters...);
    std::tuple<Parameters...> values;
};

template <typename... Parameters>
static cudaError_t queue_kernel(cudaStream_t stream, void (*kernel)(Parameters...), unsigned blocks, unsigned threads,
                                const Parameters &...values)
{
    const Launch<Parameters...> launch = {kernel, {values...}};
    const auto run = [](const void *copy) {
        const auto *self = static_cast<const Launch<Parameters...> *>(copy);
        std::apply(self->kernel, self->values);
    };
    return emulate_queue(stream, run, &launch, sizeof launch, blocks, threads);
}

template <typename T> static T __shfl_xor_sync(unsigned, T value, int distance)
{
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = emulate_shuffle(bits, (unsigned)distance);
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <typename T> static void atomicAdd(T *address, T value)
{
    *address += value;
}

static inline uint32_t atomicInc(uint32_t *address, uint32_t last)
{
    const uint32_t old = *address;
    *address = old >= last ? 0 : old + 1;
    return old;
}

static inline uint32_t __umulhi(uint32_t a, uint32_t b)
{
    return (uint32_t)((uint64_t)a * b >> 32);
}

#define from_f16 skf__from_f16
#define to_f16 skf__to_f16

static inline uint32_t to_bf16_pair(float low, float high)
{
    return skf__to_bf16(low) | (uint32_t)skf__to_bf16(high) << 16;
}

#endif
