/* The backend's callers of cuDNN, linked with the real library, which plans for a GPU that is only described to it. */
#ifndef SKF_TESTS_CUDA_DEVICELESS_H
#define SKF_TESTS_CUDA_DEVICELESS_H

#include "device/cuda/product/flash.h"

/* The GPU that later plans are for: 90 for sm_90. NULL if cuDNN does not take its description. */
skf__device *describe_gpu(int32_t architecture);

/* What has happened since a caller last zeroed it. */
typedef struct {
    int plans;            /* whose engine cuDNN accepted */
    int saved, restored;  /* choices */
    int refused_settings; /* attributes that cuDNN would not take */
} tally;
extern tally counted;
/* Whether to finish plans, which compiles their kernels and takes seconds. */
extern bool compiles;

#endif
