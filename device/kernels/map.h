/* The elementwise kernel: one formula over strided operands, which also serves every copy, cast and fill. */
#ifndef SKF_DEVICE_KERNELS_MAP_H
#define SKF_DEVICE_KERNELS_MAP_H

#include "device/backend.h"
#include "device/kernels/formulas.h"

enum { SKF__MAP_INPUTS = 3 };

typedef struct {
    void *data; /* NULL for a constant */
    skf_dtype dtype;
    union {
        double real;
        int64_t integer; /* where `compute` is SKF_I64 */
    } constant;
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

/* Whether an integer formula has no value for these inputs. The kernel reports that as it would a bad index. */
SKF__SHARED bool skf__divides_by_zero(int32_t formula, int64_t a, int64_t b)
{
    return formula == SKF__FORMULA_POW
               ? a == 0 && b < 0
               : b == 0 && (formula == SKF__FORMULA_FLOOR_DIVIDE || formula == SKF__FORMULA_REMAINDER);
}

/* The op to blame for that, or NULL if it cannot happen. */
static inline const char *skf__integer_division(const skf__map_args *args)
{
    if (args->compute != SKF_I64)
        return NULL;
    return args->formula == SKF__FORMULA_FLOOR_DIVIDE ? "floor_divide"
           : args->formula == SKF__FORMULA_REMAINDER  ? "remainder"
           : args->formula == SKF__FORMULA_POW        ? "pow"
                                                      : NULL;
}

#endif
