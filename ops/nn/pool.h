/* The attrs of the pooling ops. */
#ifndef SKF_OPS_NN_POOL_H
#define SKF_OPS_NN_POOL_H

#include "device/kernels/pool.h"
#include "skiff/pool.h"

/* The outputs are y, the taps if a max pool is recorded, and the positions if the caller wants them. */
typedef struct {
    skf__pooling pooling; /* `infer` completes it */
    int32_t rank;         /* 0 for a global pool, which takes the input's */
    bool positions;
    skf_pool_options options; /* in an adaptive pool, the kernel fields hold the output's size */
} skf__pool_attrs;

/* For a global pool. */
bool skf__check_no_size(const skf_adaptive_pool_options *options, const char *who);

#endif
