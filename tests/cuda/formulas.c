/* The benchmark's formulas, in shapes that reach each way of laying out a program. */
#include "tests/cuda/formulas.h"

#include "bench/formulas.h"
#include "core/handle.h"
#include "device/data.h"

#define DIMS(...)                                                         \
    {                                                                     \
        {__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t) \
    }
#define CASE(name, dtype, ...) \
    {                          \
#name, name, dtype,    \
        {                      \
            __VA_ARGS__        \
        }                      \
    }

/* One operand is transposed, one starts between packs, and the sum has a single result. */
static skf_tensor crooked(skf_tensor a, skf_tensor b, skf_tensor c)
{
    const skf_tensor product = skf_mul(skf_narrow(a, 1, 1, skf_size(b, 0)), skf_transpose(b, 0, 1));
    return skf_vector_norm(skf_add(product, c));
}

const formula_case formula_cases[FORMULA_CASES] = {
    CASE(rms_gate, SKF_BF16, DIMS(19, 2400), DIMS(19, 2400), DIMS(2400)), /* more packs than threads in a team */
    CASE(mish, SKF_F32, DIMS(5, 6, 10, 14), DIMS(6, 1, 1), DIMS(5, 6, 1, 1)),
    CASE(rotary, SKF_F16, DIMS(3, 4, 9, 32), DIMS(9, 32), DIMS(9, 32)),
    CASE(focal, SKF_F32, DIMS(301, 21), DIMS(301, 21), DIMS(21)),
    CASE(lstm_gates, SKF_F32, DIMS(33, 160), DIMS(33, 40), DIMS(160)),
    CASE(gelu_gate, SKF_F64, DIMS(37, 50), DIMS(37, 50), DIMS(50)),
    CASE(row_norm, SKF_F32, DIMS(43, 300), DIMS(300), DIMS(300)),
    CASE(image_norm, SKF_F32, DIMS(4, 5, 12, 11), DIMS(5, 1, 1), DIMS(5, 1, 1)),
    CASE(pixel_norm, SKF_F32, DIMS(2, 9, 10, 10), DIMS(9, 1, 1), DIMS(9, 1, 1)),
    CASE(short_softmax, SKF_F32, DIMS(203, 17), DIMS(203, 17), DIMS(17)),
    CASE(cosine, SKF_F32, DIMS(9, 1001), DIMS(9, 1001), DIMS(1001)),
    CASE(huber, SKF_F32, DIMS(150, 100), DIMS(150, 100), DIMS(150, 1)),
    CASE(crooked, SKF_F32, DIMS(70, 45), DIMS(44, 70), DIMS(70, 1)),
};

static skf_tensor draw(const formula_case *chosen, skf_dims shape, const char *device, skf_dtype dtype)
{
    return skf_to(skf_randn(shape, .dtype = chosen->dtype, .device = "cpu"), .device = device, .dtype = dtype);
}

void run_formula_case(const formula_case *chosen, const char *device, skf_dtype dtype,
                      skf_tensor results[FORMULA_RESULTS])
{
    skf_seed(3);
    skf_tensor inputs[3];
    for (int i = 0; i < 3; i++)
        skf_set_requires_grad(inputs[i] = draw(chosen, chosen->shapes[i], device, dtype), true);
    const skf_tensor result = chosen->formula(inputs[0], inputs[1], inputs[2]);
    skf_backward(result, .grad = draw(chosen, skf_shape(result), device, dtype));
    for (int i = 0; i < FORMULA_RESULTS; i++)
        results[i] = i ? skf_grad(inputs[i - 1]) : skf_detach(result);
    for (int i = 0; i < FORMULA_RESULTS && skf_error() == SKF_OK; i++)
        skf__force(skf__resolve(results[i], "test"));
}

skf__program_args sampler(int32_t index, skf_dtype compute, void *data, int64_t length)
{
    const int32_t first = index * SAMPLER_OUTPUTS, left = FLOAT_FORMULAS - first;
    skf__program_args args = {
        compute, 1, {length}, SAMPLER_INPUTS + (left < SAMPLER_OUTPUTS ? left : SAMPLER_OUTPUTS), .sweep_count = 1};
    for (int32_t i = 0; i < args.operand_count; i++) {
        args.operands[i] =
            (skf__program_operand){(char *)data + i * length * (int64_t)skf__dtype_size(compute), compute, -1, {1}};
        if (i < SAMPLER_INPUTS) {
            args.steps[args.step_count++] = (skf__step){SKF__STEP_LOAD, .code = (uint8_t)i};
            continue;
        }
        const uint8_t value = (uint8_t)args.step_count++;
        args.steps[value] =
            (skf__step){SKF__STEP_FORMULA, (uint8_t)(first + i - SAMPLER_INPUTS), .in = {0, 1, 2}, .p = -0.3, .q = 0.7};
        args.steps[args.step_count++] = (skf__step){SKF__STEP_STORE, (uint8_t)i, .in = {value}};
    }
    return args;
}
