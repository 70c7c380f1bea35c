/* Products with a weight whose format is not that of the activations, and the ops that frozen layers are made of. */
#ifndef SKF_OPS_LINALG_WEIGHT_H
#define SKF_OPS_LINALG_WEIGHT_H

#include "ops/linalg/product.h"

/* skf_linear() in x's dtype, for a weight [out, in] of any floating-point dtype, or for codes with their `scales` in a
 * format of device/kernels/weight.h. */
skf_tensor skf__compressed_linear(skf_tensor x, skf_tensor weight, skf_tensor scales, skf_tensor bias);
/* The values of codes [..., bytes] with scales [..., groups]. */
skf_tensor skf__decompress(skf_tensor codes, skf_tensor scales, skf_dtype dtype);

/* The rest is for kernels, whose tensors here are row-major. */
typedef struct {
    skf__tensor *values, *scales; /* the second may be NULL */
} skf__weight;

/* For `infer`: checks a weight and x's last axis against each other, and gives the result's shape. If `backward`, the
 * product is with the weight and not with its transpose. */
bool skf__infer_weight_product(const skf__call *call, skf__weight weight, bool backward, skf_dims *shape);
/* The dtype in which activations of this dtype meet the weight. */
skf_dtype skf__product_dtype(skf__weight weight, skf_dtype activations);
/* A window, which holds no reference, on all of a row-major t as rows of this length. */
skf__tensor skf__as_rows(const skf__tensor *t, int64_t length);

/* out = a b + bias, or a^T b if `transposes_a`, or a b^T if `transposes_b`. A's rows may lie apart. */
typedef struct {
    const skf__tensor *a, *b, *bias;
    bool transposes_a, transposes_b;
} skf__factors;
bool skf__multiply_matrices(const skf__call *call, const skf__tensor *out, skf__factors factors);
/* out = x weight^T + bias, or x weight if `backward`. All but the weight have its skf__product_dtype(). */
bool skf__multiply_by_weight(const skf__call *call, const skf__tensor *out, const skf__tensor *x, skf__weight weight,
                             const skf__tensor *bias, bool backward);
/* Writes the values of a weight, of any rank, to a floating-point tensor with as many. */
bool skf__widen_weight(const skf__tensor *out, skf__weight weight);

/* Adds `term` to `total`. */
bool skf__accumulate(const skf__tensor *total, const skf__tensor *term);

#endif
