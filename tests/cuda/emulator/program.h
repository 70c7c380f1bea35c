/* What the emulator's NVRTC puts before a generated source, so that the host's C++ compiler can build it.
 * It includes no system header, since reading one would take longer than all the rest. */
#ifndef SKF_TESTS_CUDA_EMULATOR_PROGRAM_H
#define SKF_TESTS_CUDA_EMULATOR_PROGRAM_H

/* What the emulator lends to a module as it loads it. */
typedef struct {
    const unsigned *thread, *block;
    void (*barrier)(void);
    __UINT64_TYPE__ (*shuffle)(__UINT64_TYPE__ value, unsigned distance);
    float (*from_f16)(unsigned short bits);
    unsigned short (*to_f16)(float value);
} emulated_hardware;

#ifdef __cplusplus
emulated_hardware hardware;

#define __global__
#define __device__
#define __shared__ static
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __syncthreads hardware.barrier
#define __uint_as_float(bits) __builtin_bit_cast(float, bits)
#define __float_as_uint(value) __builtin_bit_cast(unsigned, value)
#define __umulhi(a, b) (unsigned)((__UINT64_TYPE__)(a) * (b) >> 32)
#define from_f16 hardware.from_f16
#define to_f16 hardware.to_f16
#define memcpy __builtin_memcpy

struct Place {
    unsigned x;
};
#define threadIdx (Place{*hardware.thread})
#define blockIdx (Place{*hardware.block})

template <typename T> static T __shfl_xor_sync(unsigned, T value, int distance)
{
    __UINT64_TYPE__ bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = hardware.shuffle(bits, (unsigned)distance);
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* clang-format off */
#define UNARY(name) \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name) \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log)
UNARY(log1p) UNARY(log2) UNARY(log10) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh)
UNARY(cosh) UNARY(tanh) UNARY(erf) UNARY(erfc) BINARY(fmod) BINARY(pow) BINARY(atan2) BINARY(fmax) BINARY(fmin)
/* clang-format on */
#endif

#endif
