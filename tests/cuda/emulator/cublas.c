/* The calls of cuBLASLt that the backend makes: column-major products, checked against their descriptors.
 * They take no time, unless they are very deep. */
#include "tests/cuda/emulator/emulator.h"

#include <cublasLt.h>
#include <stdlib.h>

enum { ATTRIBUTES = 16, WORKSPACE_BYTES = 1000, SLOW_DEPTH = 1000 };

/* Serves as an operation, a layout and a preference. Attributes are kept by their number. */
typedef struct {
    uint64_t values[ATTRIBUTES];
    skf_dtype dtype;
    int64_t rows, columns, leading;
} record;

typedef struct {
    record operation, layouts[3];
    const void *data[2];
    void *out, *workspace;
} product;

static cublasStatus_t create(void *handle, record initial)
{
    record *made = malloc(sizeof *made);
    if (made)
        *made = initial;
    memcpy(handle, &made, sizeof made);
    return made ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

static cublasStatus_t destroy(void *handle)
{
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(void *handle, int name, const void *value, size_t bytes, bool is_long)
{
    if (name >= ATTRIBUTES || bytes != (is_long ? 8 : 4))
        emulate_fault("a cuBLASLt attribute has the wrong size");
    memcpy(&((record *)handle)->values[name], value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    return create(lightHandle, (record){0});
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_INVALID_VALUE ? "invalid value" : "emulated error";
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType)
{
    if ((computeType == CUBLAS_COMPUTE_64F) != (scaleType == CUDA_R_64F))
        return CUBLAS_STATUS_INVALID_VALUE;
    return create(matmulDesc, (record){.dtype = scaleType == CUDA_R_64F ? SKF_F64 : SKF_F32});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc)
{
    return destroy(matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc, cublasLtMatmulDescAttributes_t attr,
                                              const void *buf, size_t sizeInBytes)
{
    return set(matmulDesc, attr, buf, sizeInBytes, attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld)
{
    if (ld < (int64_t)rows)
        emulate_fault("a matrix's leading dimension is less than its rows");
    const skf_dtype low = type == CUDA_R_16F ? SKF_F16 : SKF_BF16;
    const skf_dtype dtype = type == CUDA_R_32F ? SKF_F32 : type == CUDA_R_64F ? SKF_F64 : low;
    return create(matLayout,
                  (record){{[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] = 1}, dtype, (int64_t)rows, (int64_t)cols, ld});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout)
{
    return destroy(matLayout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout, cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes)
{
    return set(matLayout, attr, buf, sizeInBytes, attr == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref)
{
    return create(pref, (record){0});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref)
{
    return destroy(pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr, const void *buf,
                                                    size_t sizeInBytes)
{
    return set(pref, attr, buf, sizeInBytes, attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
}

/* An algorithm remembers the alignments that it was promised. f64 has no epilogues. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount)
{
    const record *operation = (record *)operationDesc;
    if (!lightHandle || !Adesc || !Bdesc || Cdesc != Ddesc || requestedAlgoCount < 2)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (operation->dtype == SKF_F64 && operation->values[CUBLASLT_MATMUL_DESC_EPILOGUE] != CUBLASLT_EPILOGUE_DEFAULT)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    const uint64_t *promised = &((record *)preference)->values[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES];
    for (*returnAlgoCount = 0; *returnAlgoCount < 2; ++*returnAlgoCount)
        heuristicResultsArray[*returnAlgoCount] = (cublasLtMatmulHeuristicResult_t){
            .algo = {{promised[0], promised[1], promised[3]}}, .workspaceSize = WORKSPACE_BYTES};
    return CUBLAS_STATUS_SUCCESS;
}

static int64_t offset_in(const record *layout, int64_t batch, int64_t row, int64_t column, bool transposed)
{
    if ((transposed ? column : row) >= layout->rows || (transposed ? row : column) >= layout->columns)
        emulate_fault("a product's matrices do not fit each other");
    return batch * (int64_t)layout->values[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET] +
           (transposed ? row * layout->leading + column : column * layout->leading + row);
}

static void multiply(const void *state)
{
    const product *p = state;
    const uint64_t *options = p->operation.values, epilogue = options[CUBLASLT_MATMUL_DESC_EPILOGUE];
    const bool flip_a = options[CUBLASLT_MATMUL_DESC_TRANSA], flip_b = options[CUBLASLT_MATMUL_DESC_TRANSB];
    const record *a = &p->layouts[0], *b = &p->layouts[1], *out = &p->layouts[2];
    const void *bias;
    memcpy(&bias, &options[CUBLASLT_MATMUL_DESC_BIAS_POINTER], sizeof bias);
    memset(p->workspace, 0xff, WORKSPACE_BYTES);
    const double scale = emulated_quirk("wrong_products") ? 3 : 1;
    const int64_t count = (int64_t)out->values[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] * out->rows * out->columns;
    for (int64_t i = 0; i < count; i++) {
        const int64_t row = i % out->rows, column = i / out->rows % out->columns, batch = i / out->rows / out->columns;
        double sum = epilogue & CUBLASLT_EPILOGUE_BIAS ? skf__load_double(bias, out->dtype, row) : 0;
        for (int64_t k = 0; k < (flip_a ? a->rows : a->columns); k++)
            sum += skf__load_double(p->data[0], a->dtype, offset_in(a, batch, row, k, flip_a)) *
                   skf__load_double(p->data[1], b->dtype, offset_in(b, batch, k, column, flip_b));
        sum *= scale;
        if (epilogue & CUBLASLT_EPILOGUE_RELU)
            sum = sum < 0 || (isnan(sum) && emulated_quirk("relu_loses_nan")) ? 0 : sum;
        if (epilogue & CUBLASLT_EPILOGUE_GELU)
            sum *= (1 + tanh(sqrt(2 / M_PI) * (sum + 0.044715 * sum * sum * sum))) / 2;
        skf__store_double(p->out, out->dtype, offset_in(out, batch, row, column, false), sum);
    }
    if ((flip_a ? a->rows : a->columns) > SLOW_DEPTH)
        emulate_delay(10);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc, const void *alpha,
                              const void *A, cublasLtMatrixLayout_t Adesc, const void *B, cublasLtMatrixLayout_t Bdesc,
                              const void *beta, const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo, void *workspace,
                              size_t workspaceSizeInBytes, cudaStream_t stream)
{
    const product p = {
        *(record *)computeDesc, {*(record *)Adesc, *(record *)Bdesc, *(record *)Ddesc}, {A, B}, D, workspace};
    const uint64_t *options = p.operation.values;
    if (options[CUBLASLT_MATMUL_DESC_EPILOGUE] & CUBLASLT_EPILOGUE_BIAS &&
        options[CUBLASLT_MATMUL_DESC_BIAS_POINTER] % algo->data[2])
        emulate_fault("a bias is less aligned than the output was promised to be");
    if (!lightHandle || (uintptr_t)workspace % 256 || C != D || Cdesc != Ddesc ||
        workspaceSizeInBytes < WORKSPACE_BYTES || skf__load_double(alpha, p.operation.dtype, 0) != 1 ||
        skf__load_double(beta, p.operation.dtype, 0) != 0 || (uintptr_t)A % algo->data[0] ||
        (uintptr_t)B % algo->data[1] || (uintptr_t)D % algo->data[2])
        return CUBLAS_STATUS_INVALID_VALUE;
    return emulate_queue(stream, multiply, &p, sizeof p, 0, 0) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
