/* Matrix products on cuBLASLt. It is column-major, so it is asked for out^T = b^T a^T. */
#include "device/kernels/matmul.h"
#include "device/cuda/runtime/libraries.h"
#include "device/kernels/formulas.h"

#include <cublasLt.h>
#include <inttypes.h>

enum { WORKSPACE_LIMIT = 32 << 20, CANDIDATES = 6, FULL_ALIGNMENT = 256, OPERANDS = 3 };
/* Below this many multiplications, timing costs more than any choice could save. */
#define SMALLEST_TUNED 1e8

typedef struct {
    const skf__matmul_args *args;
    int32_t axis;                     /* the batch axis that one call covers, or -1 */
    int64_t count, strides[OPERANDS]; /* along it. Operands are in cuBLASLt's order: b, a, out */
    int64_t out_strides[SKF__MATMUL_BATCH_RANK];
    int64_t calls;
    uint32_t alignments[OPERANDS];
    cublasLtEpilogue_t epilogue;
    const void *bias;
} product;

typedef struct {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[OPERANDS];
    cublasLtMatmulHeuristicResult_t choice;
} plan;

static product describe(const skf__matmul_args *args, cublasLtEpilogue_t epilogue)
{
    product p = {.args = args, .axis = -1, .count = 1, .calls = 1, .epilogue = epilogue, .bias = args->bias};
    const size_t size = skf__dtype_size(args->dtype);
    uintptr_t bits[OPERANDS] = {(uintptr_t)args->b.data, (uintptr_t)args->a.data, (uintptr_t)args->out};
    for (int32_t axis = args->batch_rank - 1; axis >= 0; axis--) {
        p.out_strides[axis] = p.calls * args->rows * args->columns;
        p.calls *= args->batch[axis];
        const int64_t strides[OPERANDS] = {args->b.batch_strides[axis], args->a.batch_strides[axis],
                                           p.out_strides[axis]};
        for (int i = 0; i < OPERANDS; i++)
            bits[i] |= (uintptr_t)strides[i] * size;
        if (args->batch[axis] > p.count) {
            p.axis = axis;
            p.count = args->batch[axis];
            memcpy(p.strides, strides, sizeof strides);
        }
    }
    p.calls /= p.count;
    /* The search for algorithms assumes that the bias is aligned as the output is. */
    bits[2] |= epilogue & CUBLASLT_EPILOGUE_BIAS ? (uintptr_t)args->bias : 0;
    for (int i = 0; i < OPERANDS; i++)
        p.alignments[i] = (uint32_t)skf__alignment(bits[i], FULL_ALIGNMENT);
    return p;
}

static void destroy(void *made)
{
    plan *self = made;
    for (int i = 0; i < OPERANDS; i++)
        if (self->layouts[i])
            cublasLtMatrixLayoutDestroy(self->layouts[i]);
    if (self->operation)
        cublasLtMatmulDescDestroy(self->operation);
    skf__cuda_host->free(self);
}

static bool make_layout(plan *self, const product *p, int operand, int64_t rows, int64_t columns, int64_t leading)
{
    static const cudaDataType_t types[] = {SKF__DTYPES(SKF__IN_CUBLAS)};
    cublasLtMatrixLayout_t *layout = &self->layouts[operand];
    const int32_t count = (int32_t)p->count;
    if (cublasLtMatrixLayoutCreate(layout, types[p->args->dtype], (uint64_t)rows, (uint64_t)columns, leading))
        return false;
    return count == 1 ||
           (!cublasLtMatrixLayoutSetAttribute(*layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof count) &&
            !cublasLtMatrixLayoutSetAttribute(*layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                              &p->strides[operand], sizeof p->strides[operand]));
}

static cublasStatus_t set_bias(const plan *self, const product *p)
{
    if (!(p->epilogue & CUBLASLT_EPILOGUE_BIAS))
        return CUBLAS_STATUS_SUCCESS;
    return cublasLtMatmulDescSetAttribute(self->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &p->bias, sizeof p->bias);
}

static bool make_descriptors(plan *self, const product *p)
{
    const skf__matmul_args *args = p->args;
    const bool is_double = args->dtype == SKF_F64, tf32 = args->dtype == SKF_F32 && args->flags & SKF__MODE_TF32_MATMUL;
    const cublasComputeType_t compute = is_double ? CUBLAS_COMPUTE_64F
                                        : tf32    ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                  : CUBLAS_COMPUTE_32F;
    const bool flip_b = args->b.transposed, flip_a = args->a.transposed;
    const int32_t first = flip_b ? CUBLAS_OP_T : CUBLAS_OP_N, second = flip_a ? CUBLAS_OP_T : CUBLAS_OP_N;
    const uint32_t epilogue = p->epilogue;
    return !cublasLtMatmulDescCreate(&self->operation, compute, is_double ? CUDA_R_64F : CUDA_R_32F) &&
           !cublasLtMatmulDescSetAttribute(self->operation, CUBLASLT_MATMUL_DESC_TRANSA, &first, sizeof first) &&
           !cublasLtMatmulDescSetAttribute(self->operation, CUBLASLT_MATMUL_DESC_TRANSB, &second, sizeof second) &&
           !cublasLtMatmulDescSetAttribute(self->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
                                           sizeof epilogue) &&
           !set_bias(self, p) &&
           make_layout(self, p, 0, flip_b ? args->depth : args->columns, flip_b ? args->columns : args->depth,
                       args->b.leading) &&
           make_layout(self, p, 1, flip_a ? args->rows : args->depth, flip_a ? args->depth : args->rows,
                       args->a.leading) &&
           make_layout(self, p, 2, args->columns, args->rows, args->columns);
}

static int find_candidates(cublasLtHandle_t handle, const plan *self, const product *p,
                           cublasLtMatmulHeuristicResult_t *candidates)
{
    static const cublasLtMatmulPreferenceAttributes_t names[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK};
    /* The other schemes add up partial sums in the output's precision. */
    const uint32_t values[] = {p->alignments[0], p->alignments[1], p->alignments[2], p->alignments[2],
                               CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE};
    const uint64_t limit = WORKSPACE_LIMIT;
    cublasLtMatmulPreference_t preference;
    if (cublasLtMatmulPreferenceCreate(&preference))
        return 0;
    bool ok = !cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &limit,
                                                    sizeof limit);
    for (size_t i = 0; ok && i < SKF__COUNT(names); i++)
        ok = !cublasLtMatmulPreferenceSetAttribute(preference, names[i], &values[i], sizeof values[i]);
    int count = 0;
    ok = ok &&
         !cublasLtMatmulAlgoGetHeuristic(handle, self->operation, self->layouts[0], self->layouts[1], self->layouts[2],
                                         self->layouts[2], preference, CANDIDATES, candidates, &count);
    cublasLtMatmulPreferenceDestroy(preference);
    int usable = 0;
    for (int i = 0; ok && i < count; i++)
        if (candidates[i].state == CUBLAS_STATUS_SUCCESS)
            candidates[usable++] = candidates[i];
    return usable;
}

/* One call's share of the batch. */
static cublasStatus_t multiply(skf__device *device, const plan *self, const product *p, int64_t call, void *workspace)
{
    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    const skf__matmul_args *args = p->args;
    const int64_t size = (int64_t)skf__dtype_size(args->dtype);
    const char *a = args->a.data, *b = args->b.data;
    char *out = args->out;
    for (int32_t axis = 0; axis < args->batch_rank; axis++) {
        if (axis == p->axis)
            continue;
        const int64_t place = call % args->batch[axis];
        call /= args->batch[axis];
        a += place * args->a.batch_strides[axis] * size;
        b += place * args->b.batch_strides[axis] * size;
        out += place * p->out_strides[axis] * size;
    }
    const void *zero = args->dtype == SKF_F64 ? (const void *)&doubles[0] : &floats[0];
    const void *one = args->dtype == SKF_F64 ? (const void *)&doubles[1] : &floats[1];
    return cublasLtMatmul(skf__gpu_of(device)->cublas, self->operation, one, b, self->layouts[0], a, self->layouts[1],
                          zero, out, self->layouts[2], out, self->layouts[2], &self->choice.algo, workspace,
                          self->choice.workspaceSize, skf__cuda_stream(device));
}

typedef struct {
    skf__device *device;
    plan candidate;
    product problem;
} trial;

static bool attempt(void *state, void *workspace)
{
    const trial *t = state;
    return !set_bias(&t->candidate, &t->problem) && !multiply(t->device, &t->candidate, &t->problem, 0, workspace);
}

static void choose_fastest(skf__device *device, plan *self, const product *p,
                           const cublasLtMatmulHeuristicResult_t *candidates, int count)
{
    double best = INFINITY;
    trial t = {device, *self, *p};
    for (int i = 0; i < count; i++) {
        t.candidate.choice = candidates[i];
        const double seconds = skf__cuda_time(device, candidates[i].workspaceSize, attempt, &t);
        if (seconds < best) {
            best = seconds;
            self->choice = candidates[i];
        }
    }
}

static bool is_exact(skf__device *device, const plan *self, const product *p)
{
    const skf__matmul_args *args = p->args;
    trial t = {device, *self, *p};
    const skf__clamp_probe probe = {args->dtype,     args->epilogue, args->columns,
                                    &t.problem.bias, args->out,      self->choice.workspaceSize};
    return p->epilogue != CUBLASLT_EPILOGUE_RELU_BIAS || skf__cuda_clamps_exactly(device, &probe, attempt, &t);
}

static bool fail(const skf__device *device, cublasStatus_t status)
{
    return skf__fail(status == CUBLAS_STATUS_ALLOC_FAILED ? SKF_ENOMEM : SKF_EDEVICE, device->name,
                     "cuBLASLt failed: %s", cublasLtGetStatusString(status));
}

static void *build(skf__device *device, const void *problem, bool *failed)
{
    const product *p = problem;
    skf__gpu *gpu = skf__gpu_of(device);
    cublasLtHandle_t handle = gpu->cublas;
    const cublasStatus_t status = handle ? CUBLAS_STATUS_SUCCESS : cublasLtCreate(&handle);
    if (!status)
        gpu->cublas = handle;
    plan *self = status ? NULL : skf__cuda_host->try_malloc(sizeof *self);
    if (!self) {
        *failed = !fail(device, status ? status : CUBLAS_STATUS_ALLOC_FAILED);
        return NULL;
    }
    *self = (plan){0};
    cublasLtMatmulHeuristicResult_t candidates[CANDIDATES];
    const int count = make_descriptors(self, p) ? find_candidates(handle, self, p, candidates) : 0;
    const double work = (double)p->args->rows * (double)p->args->columns * (double)p->args->depth * (double)p->count;
    if (count > 0)
        self->choice = candidates[0];
    if (count > 1 && work >= SMALLEST_TUNED && skf__cuda_may_tune(device, p->args->flags))
        choose_fastest(device, self, p, candidates, count);
    if (count > 0 && is_exact(device, self, p))
        return self;
    destroy(self);
    return NULL;
}

static skf__outcome run(skf__device *device, void *made, const void *problem)
{
    const plan *self = made;
    const product *p = problem;
    SKF__WORKSPACE skf__memory workspace = {0};
    if (self->choice.workspaceSize && !(workspace = skf__allocate(device, self->choice.workspaceSize)).data)
        return SKF__FAILED;
    cublasStatus_t status = set_bias(self, p);
    for (int64_t call = 0; !status && call < p->calls; call++)
        status = multiply(device, self, p, call, workspace.data);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED)
        return SKF__DECLINED;
    return !status || fail(device, status) ? SKF__DONE : SKF__FAILED;
}

static skf__outcome try_cublas(skf__device *device, const skf__matmul_args *args, cublasLtEpilogue_t epilogue)
{
    static const skf__planner planner = {build, run, destroy};
    const product p = describe(args, epilogue);
    if ((args->rows | args->columns | args->depth | args->a.leading | args->b.leading | p.count) > INT32_MAX)
        return SKF__DECLINED;
    const skf__cache_key key = {{SKF__KEY_MATMUL, args->dtype, args->flags, args->rows, args->columns, args->depth,
                                 args->a.transposed, args->a.leading, args->b.transposed, args->b.leading, p.count,
                                 p.strides[0], p.strides[1], p.strides[2], p.alignments[0], p.alignments[1],
                                 p.alignments[2], epilogue}};
    return skf__cuda_run_plan(device, &planner, &key, &p);
}

/* The epilogue that applies both the bias, if any, and the activation, or the default one if there is none such. */
static cublasLtEpilogue_t whole_epilogue(const skf__matmul_args *args)
{
    /* cuBLASLt does not promise that its GELU is good to f32's precision. */
    if (args->epilogue == SKF__FORMULA_GELU_TANH && skf__is_low(args->dtype))
        return args->bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    const bool can_be_probed = args->bias && skf__cuda_tunes(args->flags);
    return args->epilogue == SKF__FORMULA_RELU && can_be_probed ? CUBLASLT_EPILOGUE_RELU_BIAS
                                                                : CUBLASLT_EPILOGUE_DEFAULT;
}

static void warn_of_plain_product(const skf__matmul_args *args)
{
    if (skf__is_float(args->dtype))
        SKF__WARN_SLOW("matmul",
                       "cuBLASLt has no plan for [%" PRId64 ", %" PRId64 "] times [%" PRId64 ", %" PRId64
                       "] in %s, so a much slower kernel runs",
                       args->rows, args->depth, args->depth, args->columns, skf__dtype_name(args->dtype));
    else
        SKF__WARN_SLOW("matmul", "cuBLASLt does not multiply integers of this width, so a much slower kernel runs");
}

bool skf__cuda_matmul(skf__device *device, const skf__matmul_args *args)
{
    const bool library = skf__is_float(args->dtype) && skf__cuda_uses(SKF__PATH_CUBLAS);
    const skf__outcome padded = library ? skf__cuda_padded_matmul(device, args) : SKF__DECLINED;
    if (padded != SKF__DECLINED)
        return padded == SKF__DONE;
    const bool fuses = library && skf__cuda_uses(SKF__PATH_EPILOGUES);
    const cublasLtEpilogue_t whole = fuses ? whole_epilogue(args) : CUBLASLT_EPILOGUE_DEFAULT;
    skf__outcome outcome = whole != CUBLASLT_EPILOGUE_DEFAULT ? try_cublas(device, args, whole) : SKF__DECLINED;
    if (outcome != SKF__DECLINED) {
        skf__cuda_host->note_kernel("cublaslt fused");
        return outcome == SKF__DONE;
    }
    if (fuses && args->bias)
        outcome = try_cublas(device, args, CUBLASLT_EPILOGUE_BIAS);
    const void *bias = outcome == SKF__DONE ? NULL : args->bias;
    if (library && outcome == SKF__DECLINED)
        outcome = try_cublas(device, args, CUBLASLT_EPILOGUE_DEFAULT);
    if (outcome == SKF__DECLINED && skf__cuda_uses(SKF__PATH_CUBLAS))
        warn_of_plain_product(args);
    skf__cuda_host->note_kernel(outcome == SKF__DECLINED ? "plain" : "cublaslt");
    if (outcome == SKF__FAILED || (outcome == SKF__DECLINED && !skf__cuda_plain_matmul(device, args)))
        return false;
    int64_t rows = args->rows;
    for (int32_t axis = 0; axis < args->batch_rank; axis++)
        rows *= args->batch[axis];
    return skf__cuda_epilogue(device, args->out, args->dtype, rows, args->columns, 1, bias, args->epilogue);
}
