/* The threaded f32 matrix product, whose operands may be gathered piece by piece, as a convolution's are. */
#ifndef SKF_DEVICE_CPU_PRODUCT_GEMM_H
#define SKF_DEVICE_CPU_PRODUCT_GEMM_H

#include "device/cpu/product/block.h"
#include "device/kernels/matmul.h"

/* Elements first..first+length-1 of lines line..line+lines-1. */
typedef struct {
    int64_t line, lines, first, length;
} skf__piece;

/* A matrix whose lines are its rows, or its columns if it is transposed. */
typedef struct {
    skf__matrices matrices;
    /* If set, writes a piece of the matrix that starts at `data` to `out`, whose lines each have a vector to spare. */
    void (*gather)(const void *context, const float *data, skf__piece piece, float *out, int64_t out_leading);
    const void *context;
    int32_t
        bits; /* of an element, if `gather` only widens what lies as `matrices` says, so that it can be prefetched */
} skf__gemm_operand;

typedef struct {
    int64_t rows, columns, depth; /* only the depth may be zero */
    int32_t batch_rank;
    const int64_t *batch;
    skf__gemm_operand a, b;
    float *c;
    int64_t c_row, c_batch; /* strides */
    /* If set, gives where some rows of c start, and `c_row` is only the usual distance. */
    void (*locate)(const void *context, int64_t row, int64_t rows, int64_t *offsets);
    const void *context;
    const float *bias;
    int64_t bias_batch;
    int32_t epilogue;
    float *activated; /* if set, receives the epilogue's results, laid out as c is, and c keeps its own */
} skf__gemm;

bool SKF__SIMD(gemm)(skf__device *device, const skf__gemm *gemm);

/* The same for dense rows and a dense weight [columns, depth], at the sizes where not packing the weight is faster. */
bool SKF__SIMD(suits_streaming)(const skf__matmul_args *args);
bool SKF__SIMD(streamed_product)(skf__device *device, const skf__matmul_args *args);

#endif
