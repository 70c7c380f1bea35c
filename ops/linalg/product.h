/* What convolutions, matrix products and attention share. */
#ifndef SKF_OPS_LINALG_PRODUCT_H
#define SKF_OPS_LINALG_PRODUCT_H

#include "ops/reduce/axes.h"

/* For `infer`: SKF_EDTYPE unless the first `count` inputs, which have these names, are absent or have input 0's dtype.
 */
bool skf__check_same_dtype(const skf__call *call, const char *const *names, int32_t count);
/* For `infer`: SKF_ESHAPE unless input 2 is absent or is [length]. */
bool skf__check_bias(const skf__call *call, int64_t length);

/* The kernel of a product that sums nothing: zeros, the bias, if any, along `axis`, and the epilogue. */
bool skf__fill_empty_product(const skf__call *call, const skf__tensor *bias, int32_t axis);

#endif
