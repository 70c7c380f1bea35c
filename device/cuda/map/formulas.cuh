/* The shared formulas on packs. The cheap and common ones are inlined in a kernel, and the rest are calls, which keeps
 * its registers few and its compilation short. */
#ifndef SKF_DEVICE_CUDA_MAP_FORMULAS_CUH
#define SKF_DEVICE_CUDA_MAP_FORMULAS_CUH

#include "device/cuda/runtime/elements.cuh"
#include "device/kernels/formulas.h"

#define UNUSED __attribute__((unused))
#define FORMULA_PARAMETERS UNUSED T a, UNUSED T b, UNUSED T c, UNUSED T p, UNUSED T q
#define FORMULA_CASE(name, inputs, expression) \
    case SKF__FORMULA_##name:                  \
        return (T)(expression);

#define DEFINE_FORMULA(name, inputs, expression)                      \
    template <typename T> DEVICE T formula_##name(FORMULA_PARAMETERS) \
    {                                                                 \
        return (T)(expression);                                       \
    }
SKF__FLOAT_FORMULAS(DEFINE_FORMULA)
#undef DEFINE_FORMULA

template <typename T> static __device__ __noinline__ T activation_formula(int32_t formula, T a, T b, T p)
{
    switch (formula) {
        SKF__ACTIVATION_FORMULAS(FORMULA_CASE)
    default:
        return a;
    }
}

/* An activation of `a`, in place. Formula 0 is the identity. */
template <typename T, int V> DEVICE void activate(int32_t formula, Pack<T, V> &a, T p)
{
    if (formula == SKF__FORMULA_RELU) {
        FOR_LANES (i, V)
            a[i] = formula_RELU<T>(a[i], 0, 0, 0, 0);
    } else if (formula == SKF__FORMULA_RELU6) {
        FOR_LANES (i, V)
            a[i] = formula_RELU6<T>(a[i], 0, 0, 0, 0);
    } else if (formula) {
        FOR_LANES (i, V)
            a[i] = activation_formula<T>(formula, a[i], 0, p);
    }
}

/* The backward formula of the activation `forward`, which is not 0, on the gradient `a`, in place. */
template <typename T, int V> DEVICE void activate_backward(int32_t forward, Pack<T, V> &a, const Pack<T, V> &b, T p)
{
    if (forward == SKF__FORMULA_RELU) {
        FOR_LANES (i, V)
            a[i] = formula_RELU_BACKWARD<T>(a[i], b[i], 0, 0, 0);
    } else if (forward == SKF__FORMULA_RELU6) {
        FOR_LANES (i, V)
            a[i] = formula_RELU6_BACKWARD<T>(a[i], b[i], 0, 0, 0);
    } else {
        FOR_LANES (i, V)
            a[i] = activation_formula<T>(skf__backward_formula(forward), a[i], b[i], p);
    }
}

#endif
