/* The pooling kernels. The forward takes a band of output lines at a time, so that an input that has to be computed or
 * converted first is still in the cache when it is pooled. */
#include "device/allocator.h"
#include "device/cpu/norm/channels.h"
#include "device/kernels/reduce.h"

enum { BAND_ELEMENTS = 8192 };

typedef enum { SUM, LARGEST, CHOSEN } fold;

typedef struct {
    const skf__pool_args *args;
    bool fused;
    skf_dtype compute;
    int64_t band, bands; /* output lines in a band, and bands in a plane */
    /* Each thread has two bands of output and two copies of the input lines under them. */
    size_t band_bytes, staged_bytes;
    char *space;
} forward_job;

typedef struct {
    int64_t first, count;
} line_range;

/* The input lines that output lines first..end-1 of a plane read. */
static line_range lines_read(const skf__pooling *pooling, int64_t first, int64_t end)
{
    const skf__window_axis *axis = &pooling->window.axis[1];
    const int64_t low = skf__max(skf__pool_span(pooling, 1, first).start, 0);
    const int64_t high = skf__min(skf__pool_span(pooling, 1, end - 1).start + skf__window_extent(axis), axis->input);
    return (line_range){low, skf__max(high - low, 0)};
}

/* Whether the windows have no holes, and lie side by side from one end of a line to the other. */
static bool windows_tile(const skf__pooling *pooling)
{
    const skf__window_axis *axis = pooling->window.axis;
    return !pooling->adaptive && axis[0].dilation == 1 && axis[1].dilation == 1 && axis[2].dilation == 1 &&
           axis[2].before == 0 && axis[2].stride == axis[2].kernel && axis[2].input == axis[2].output * axis[2].kernel;
}

static int64_t position_of(const skf__pooling *pooling, const skf__reach spans[3], int64_t tap)
{
    int64_t position = 0, scale = 1;
    for (int32_t i = 2; i >= 0; i--) {
        const skf__window_axis *axis = &pooling->window.axis[i];
        if (spans[i].first == spans[i].end)
            return -1;
        position += (spans[i].start + tap % axis->kernel * axis->dilation) * scale;
        tap /= axis->kernel;
        scale *= axis->input;
    }
    return position;
}

static void prefetch_output_line(const skf__pool_backward_args *args, int64_t at, int64_t length)
{
    enum { LINE_BYTES = 64, MOST_BYTES = 4096 };
    const char *grad = skf__element(args->grad, args->pooling.dtype, at);
    const int64_t bytes = skf__min(length * (int64_t)skf__dtype_size(args->pooling.dtype), MOST_BYTES);
    for (int64_t i = 0; i < bytes; i += LINE_BYTES)
        __builtin_prefetch(grad + i);
    for (int64_t i = 0; args->taps && skf__small_taps(&args->pooling) && i < skf__min(length, MOST_BYTES);
         i += LINE_BYTES)
        __builtin_prefetch((const char *)args->taps + at + i);
}

#define SKF__TEMPLATE "device/cpu/conv/pool.inc"
#include "device/cpu/arch/instantiate.h"

static size_t cell_bytes(const skf__pooling *pooling, int64_t cells, skf_dtype compute)
{
    return skf__share_bytes((size_t)(cells * pooling->channels) * skf__dtype_size(compute));
}

static void pool_bands(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const forward_job *job = context;
    const skf__pooling *pooling = &job->args->pooling;
    for (int64_t index = begin; index < end; index++) {
        const int64_t first = index % job->bands * job->band;
        const int64_t stop = skf__min(first + job->band, pooling->window.axis[1].output);
        char *scratch = job->space + (size_t)thread * 2 * (job->band_bytes + job->staged_bytes);
        PICK(pool_band, job->compute)(job, index / job->bands, first, stop, scratch);
    }
}

bool SKF__SIMD(pool)(skf__device *device, const skf__pool_args *args)
{
    const skf__pooling *pooling = &args->pooling;
    const skf__window_axis *axis = pooling->window.axis;
    const int64_t per_line = skf__ceil_div(axis[1].input, axis[1].output) * axis[2].input * pooling->channels;
    forward_job job = {args, args->x.terms[0].coefficients || args->x.terms[1].x || args->x.activation,
                       skf__has_long_windows(pooling) ? SKF_F64 : skf__compute_dtype(pooling->dtype),
                       .band = skf__min(skf__max(BAND_ELEMENTS / per_line, 1), axis[1].output)};
    if (!job.fused && skf__has_long_windows(pooling) && skf__is_global_average(pooling)) {
        const skf__lines planes = {pooling->batch, skf__window_inputs(&pooling->window), pooling->channels};
        return SKF__SIMD(reduce)(device,
                                 &(skf__reduce_args){SKF__REDUCE_SUM, planes, args->x.terms[0].x, args->y,
                                                     pooling->dtype, pooling->dtype, (double)planes.length, false});
    }
    job.bands = skf__ceil_div(axis[1].output, job.band);
    int64_t lines = 0;
    for (int64_t first = 0; first < axis[1].output; first += job.band)
        lines = skf__max(lines, lines_read(pooling, first, skf__min(first + job.band, axis[1].output)).count);
    job.band_bytes = cell_bytes(pooling, job.band * axis[2].output, job.compute);
    job.staged_bytes =
        job.fused || pooling->dtype != job.compute ? cell_bytes(pooling, lines * axis[2].input, job.compute) : 0;
    const int64_t count = pooling->batch * axis[0].output * job.bands;
    SKF__WORKSPACE skf__memory space =
        skf__allocate(device, 2 * (job.band_bytes + job.staged_bytes) * (size_t)skf__min(skf__cpu_threads(), count));
    job.space = space.data;
    if (job.space)
        skf__parallel_for(count, job.band * per_line * axis[0].kernel, pool_bands, &job);
    return job.space != NULL;
}

/* A line of f32 gradients that has long sums is made in f64, after the room for its rounded copy. */
static bool widens_gradient(const skf__pooling *pooling)
{
    return pooling->dtype != SKF_F64 && skf__has_many_readers(pooling);
}

size_t SKF__SIMD(pool_line_bytes)(const skf__pooling *pooling)
{
    const skf__window_axis *axis = &pooling->window.axis[2];
    const int64_t cells = axis->input + 2 * axis->output;
    return widens_gradient(pooling) ? cell_bytes(pooling, axis->input, SKF_F32) + cell_bytes(pooling, cells, SKF_F64)
                                    : cell_bytes(pooling, cells, skf__compute_dtype(pooling->dtype));
}

const void *SKF__SIMD(pool_gradient_line)(const skf__pool_backward_args *args, int64_t line, void *scratch)
{
    const skf__pooling *pooling = &args->pooling;
    if (!widens_gradient(pooling))
        return pooling->dtype == SKF_F64 ? gradient_line_f64(args, line, scratch)
                                         : gradient_line_f32(args, line, scratch);
    const int64_t cells = pooling->window.axis[2].input;
    void *wide = (char *)scratch + cell_bytes(pooling, cells, SKF_F32);
    SKF__SIMD(store)(scratch, SKF_F32, 1, gradient_line_f64(args, line, wide), SKF_F64, cells * pooling->channels);
    return scratch;
}

typedef struct {
    const skf__pool_backward_args *args;
    char *space;
} backward_job;

static void gradient_lines(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const backward_job *job = context;
    const skf__pooling *pooling = &job->args->pooling;
    const int64_t width = pooling->window.axis[2].input * pooling->channels;
    void *scratch = job->space + (size_t)thread * SKF__SIMD(pool_line_bytes)(pooling);
    for (int64_t line = begin; line < end; line++) {
        const void *values = SKF__SIMD(pool_gradient_line)(job->args, line, scratch);
        void *out = skf__element(job->args->dx, pooling->dtype, line * width);
        SKF__SIMD(store)(out, pooling->dtype, 1, values, skf__compute_dtype(pooling->dtype), width);
    }
}

bool SKF__SIMD(pool_backward)(skf__device *device, const skf__pool_backward_args *args)
{
    const skf__pooling *pooling = &args->pooling;
    const skf__window_axis *axis = pooling->window.axis;
    const int64_t lines = pooling->batch * axis[0].input * axis[1].input;
    SKF__WORKSPACE skf__memory space =
        skf__allocate(device, SKF__SIMD(pool_line_bytes)(pooling) * (size_t)skf__min(skf__cpu_threads(), lines));
    if (space.data)
        skf__parallel_for(lines, axis[2].input * pooling->channels, gradient_lines, &(backward_job){args, space.data});
    return space.data != NULL;
}
