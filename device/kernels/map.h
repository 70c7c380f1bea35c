/* The elementwise kernel: one formula over strided operands, which also serves every copy, cast and fill. */
#ifndef SKF_DEVICE_KERNELS_MAP_H
#define SKF_DEVICE_KERNELS_MAP_H

#include "device/backend.h"
#include "device/formulas.h"

enum { SKF__MAP_INPUTS = 3 };

typedef struct {
    void *data; /* NULL for a constant */
    skf_dtype dtype;
    double constant;
    int64_t strides[SKF_MAX_RANK]; /* in elements; an input's may be zero or negative */
} skf__operand;

/* Inputs convert to `compute` as they are loaded, and results to the output's dtype as they are stored. The output may
 * be one of the inputs, element for element, and overlaps nothing otherwise. */
struct skf__map_args {
    skf__formula formula;
    skf_dtype compute; /* SKF_F32, SKF_F64 or SKF_I64 */
    double p, q;
    int32_t rank; /* at least 1; axes are merged where they can be, and the output's innermost comes last */
    int64_t shape[SKF_MAX_RANK]; /* none is zero */
    skf__operand out, in[SKF__MAP_INPUTS];
};

#endif
