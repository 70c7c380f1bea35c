/* The kernels of layer and RMS norm. */
#include "device/allocator.h"
#include "device/cpu/norm/channels.h"

#define SKF__TEMPLATE "device/cpu/norm/layer_norm.inc"
#include "device/cpu/arch/instantiate.h"

/* A thread's share of the workspace is two rows of sums, and then its scratch. */
typedef struct {
    const void *args;
    char *space;
    size_t share;
    int64_t threads;
} job;

static skf__memory start_job(skf__device *device, job *j, int64_t rows, int64_t width, skf_dtype dtype)
{
    j->share = skf__share_bytes((size_t)width * (2 * sizeof(double) + 4 * skf__dtype_size(skf__compute_dtype(dtype))));
    j->threads = skf__min(skf__cpu_threads(), rows);
    const skf__memory space = skf__allocate(device, j->share * (size_t)j->threads);
    j->space = space.data;
    return space;
}

static double *share_of(const job *j, int64_t thread)
{
    return (double *)(j->space + (size_t)thread * j->share);
}

static void forward(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const skf__layer_norm_args *args = ((const job *)context)->args;
    void *scratch = share_of(context, thread) + 2 * args->width;
    if (args->dtype == SKF_F64)
        forward_rows_f64(args, begin, end, scratch);
    else
        forward_rows_f32(args, begin, end, scratch);
}

bool SKF__SIMD(layer_norm)(skf__device *device, const skf__layer_norm_args *args)
{
    job j = {.args = args};
    SKF__WORKSPACE skf__memory space = start_job(device, &j, args->rows, args->width, args->dtype);
    if (!space.data)
        return false;
    skf__parallel_for(args->rows, 2 * args->width, forward, &j);
    const size_t bytes = (size_t)args->width * skf__dtype_size(skf__compute_dtype(args->dtype));
    if (args->weight_copy)
        memcpy(args->weight_copy, args->weight, bytes);
    if (args->bias_copy)
        memcpy(args->bias_copy, args->bias, bytes);
    return true;
}

static void backward(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const skf__layer_norm_backward_args *args = ((const job *)context)->args;
    double *sums = share_of(context, thread);
    void *scratch = sums + 2 * args->width;
    if (args->dtype == SKF_F64)
        backward_rows_f64(args, begin, end, scratch, sums);
    else
        backward_rows_f32(args, begin, end, scratch, sums);
}

bool SKF__SIMD(layer_norm_backward)(skf__device *device, const skf__layer_norm_backward_args *args)
{
    const int64_t width = args->width;
    job j = {.args = args};
    SKF__WORKSPACE skf__memory space = start_job(device, &j, args->rows, width, args->dtype);
    if (!space.data)
        return false;
    for (int64_t thread = 0; thread < j.threads; thread++)
        memset(share_of(&j, thread), 0, 2 * (size_t)width * sizeof(double));
    skf__parallel_for(args->rows, 4 * width, backward, &j);
    double *totals = share_of(&j, 0);
    for (int64_t thread = 1; thread < j.threads; thread++)
        SKF__SIMD(formula)(SKF__FORMULA_ADD, SKF_F64, totals, totals, share_of(&j, thread), NULL, 0, 0, 2 * width);
    if (args->dweight)
        SKF__SIMD(store)(args->dweight, skf__compute_dtype(args->dtype), 1, totals, SKF_F64, width);
    if (args->dbias)
        SKF__SIMD(store)(args->dbias, skf__compute_dtype(args->dtype), 1, totals + width, SKF_F64, width);
    return true;
}
