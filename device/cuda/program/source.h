/* The CUDA source of a program. */
#ifndef SKF_DEVICE_CUDA_PROGRAM_SOURCE_H
#define SKF_DEVICE_CUDA_PROGRAM_SOURCE_H

#include "device/cuda/program/layout.h"

#define SKF__PROGRAM_KERNEL "program"

/* It depends on nothing that skf__program_key() leaves out. The caller frees it with free(). NULL if memory runs out.
 */
char *skf__program_source(const skf__program_layout *layout);

#endif
