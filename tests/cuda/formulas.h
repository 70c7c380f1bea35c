/* Hand-written formulas and hand-built programs, which the tests run and `make check-nvrtc` compiles. */
#ifndef SKF_TESTS_CUDA_FORMULAS_H
#define SKF_TESTS_CUDA_FORMULAS_H

#include "device/kernels/program.h"

#include <skiff.h>

typedef struct {
    const char *name;
    skf_tensor (*formula)(skf_tensor a, skf_tensor b, skf_tensor c);
    skf_dtype dtype;
    skf_dims shapes[3];
} formula_case;

enum { FORMULA_CASES = 13, FORMULA_RESULTS = 4 };
extern const formula_case formula_cases[FORMULA_CASES];

/* The result and the three gradients, in `dtype`. The inputs are the same in every call, and fit the case's dtype. */
void run_formula_case(const formula_case *chosen, const char *device, skf_dtype dtype,
                      skf_tensor results[FORMULA_RESULTS]);

enum {
    SAMPLER_INPUTS = 3,
    SAMPLER_OUTPUTS = SKF__PROGRAM_OPERANDS - SAMPLER_INPUTS,
    FLOAT_FORMULAS = SKF__FORMULA_BITWISE_AND, /* those from here on are for integers, which programs do not take */
    SAMPLERS = (FLOAT_FORMULAS + SAMPLER_OUTPUTS - 1) / SAMPLER_OUTPUTS,
};
/* A program that stores each of its share of the formulas. Its operands lie one after another in `data`, inputs first.
 */
skf__program_args sampler(int32_t index, skf_dtype compute, void *data, int64_t length);

#endif
