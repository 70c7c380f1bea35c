/* The program kernel on a GPU, which is compiled when each form of program first comes up. */
#ifndef SKF_DEVICE_CUDA_PROGRAM_PROGRAM_H
#define SKF_DEVICE_CUDA_PROGRAM_PROGRAM_H

#include "device/cuda/runtime/gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "device/cuda/program/layout.h"

/* Loads the driver's calls and NVRTC. False sets `why`, and then there is no program kernel. */
bool skf__cuda_start_programs(skf__reason *why);
bool skf__cuda_program(skf__device *device, const skf__program_args *args);

/* totals.cu: joins an accumulating step's partial sums, and stores the results in its operand. */
bool skf__cuda_store_totals(skf__device *device, const skf__program_args *args, const skf__step *step,
                            const skf__partial_sums *sums);

/* stepwise.c: the same results from the map and reduce kernels, for a program that has no kernel of its own. */
bool skf__cuda_run_stepwise(skf__device *device, const skf__program_args *args);

#ifdef __cplusplus
}
#endif

#endif
