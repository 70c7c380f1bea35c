/* The matrix product kernel, over a batch. */
#ifndef SKF_DEVICE_KERNELS_MATMUL_H
#define SKF_DEVICE_KERNELS_MATMUL_H

#include "device/backend.h"

enum { SKF__MATMUL_BATCH_RANK = SKF_MAX_RANK - 2 };

/* Matrices as BLAS takes them: element (i, j) is at i * leading + j, or at j * leading + i if `transposed`. */
typedef struct {
    const void *data;
    bool transposed;
    int64_t leading;                               /* at least the length of the dense axis */
    int64_t batch_strides[SKF__MATMUL_BATCH_RANK]; /* in elements; zero where it is broadcast */
} skf__matrices;

/* Where matrix `index` of a batch starts, in elements. */
SKF__SHARED int64_t skf__batch_offset(const skf__matrices *matrices, const int64_t *batch, int32_t rank, int64_t index)
{
    int64_t offset = 0;
    for (int32_t axis = rank - 1; axis >= 0 && index > 0; axis--) {
        offset += index % batch[axis] * matrices->batch_strides[axis];
        index /= batch[axis];
    }
    return offset;
}

/* out = epilogue(a b + bias), with a [rows, depth] and b [depth, columns]. No size is zero. */
struct skf__matmul_args {
    skf_dtype dtype; /* of every operand: a floating-point one, or SKF_I64, which wraps around */
    uint32_t flags;  /* SKF__MODE_DETERMINISTIC and SKF__MODE_TF32_MATMUL */
    int64_t rows, columns, depth;
    int32_t batch_rank; /* axes are merged where they can be; 0 for one product */
    int64_t batch[SKF__MATMUL_BATCH_RANK];
    skf__matrices a, b;
    void *out;        /* row-major [batch..., rows, columns] */
    const void *bias; /* NULL, or dense [columns] */
    int32_t epilogue; /* a skf__formula of one input, with p = q = 0; 0 for none */
    void *plain;      /* NULL, or also receives a b + bias; only for f32 on the host */
};

#endif
