/* Launches and the instructions that have no C spelling: the one header that the tests' emulator replaces. */
#ifndef SKF_DEVICE_CUDA_HARDWARE_CUH
#define SKF_DEVICE_CUDA_HARDWARE_CUH

#include "device/cuda/runtime/gpu.h"

template <typename... Parameters>
static cudaError_t queue_kernel(cudaStream_t stream, void (*kernel)(Parameters...), unsigned blocks, unsigned threads,
                                const Parameters &...values)
{
    void *pointers[] = {const_cast<Parameters *>(&values)...};
    return cudaLaunchKernel(reinterpret_cast<const void *>(kernel), dim3(blocks), dim3(threads), pointers, 0, stream);
}

static __device__ __forceinline__ float from_f16(uint16_t bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

static __device__ __forceinline__ uint16_t to_f16(float value)
{
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

static __device__ __forceinline__ uint32_t to_bf16_pair(float low, float high)
{
#if __CUDA_ARCH__ >= 800
    uint32_t bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
#else
    return skf__to_bf16(low) | (uint32_t)skf__to_bf16(high) << 16;
#endif
}

#endif
