/* The forward kernels of the channel norms. */
#include "device/allocator.h"
#include "device/cpu/arch/vectors.h"
#include "device/cpu/norm/channels.h"
#include "device/cpu/norm/row_parts.h"

#define SKF__TEMPLATE "device/cpu/norm/norm.inc"
#include "device/cpu/arch/instantiate.h"

typedef struct {
    const skf__norm_statistics_args *args;
    skf__row_parts parts;
    double *sums;
} statistics_job;

static void sum_part(const void *context, int64_t index, int32_t thread)
{
    (void)thread;
    const statistics_job *job = context;
    const skf__grid *grid = &job->args->grid;
    const skf__row_part part = skf__row_part_at(&job->parts, index);
    double *sums = job->sums + index * 2 * grid->channels;
    PICK(moments, grid->dtype)(grid, job->args->x, job->args->eps, part.sample, part.first, part.end, sums);
}

bool SKF__SIMD(norm_statistics)(skf__device *device, const skf__norm_statistics_args *args)
{
    const skf__grid *grid = &args->grid;
    const int64_t channels = grid->channels;
    statistics_job job = {args, skf__cut_rows(grid, 1), NULL};
    SKF__WORKSPACE skf__memory sums = skf__allocate(device, (size_t)(job.parts.count * 2 * channels) * sizeof(double));
    job.sums = sums.data;
    if (!job.sums)
        return false;
    if (args->x) {
        skf__run_row_parts(&job.parts, SKF__LAST_FIRST, sum_part, &job);
        skf__add_row_parts(&job.parts, job.sums, 2 * channels);
        bool tracks = args->running[0].values != NULL;
        for (int64_t at = 0; at < grid->samples * channels; at++) {
            const int64_t sample = at / channels, channel = at % channels;
            double *mean = &job.sums[sample * 2 * channels + channel], *variance = mean + channels;
            const double offset = *mean / (double)grid->rows, spread = *variance / (double)grid->rows - offset * offset;
            *mean = skf__load_double(args->x, grid->dtype, sample * grid->rows * channels + channel) + offset;
            *variance = spread < 0 ? 0 : spread;
            tracks &= isfinite(*mean) && isfinite(*variance);
        }
        for (int64_t channel = 0; tracks && channel < channels; channel++)
            skf__norm_track(args, job.sums, channel);
    }
    for (int64_t sample = 0; sample < grid->samples; sample++)
        for (int64_t group = 0; group < args->groups; group++)
            skf__norm_coefficients(args, job.sums, sample, group);
    return true;
}

void SKF__SIMD(normed_rows)(const skf__normed *value, int64_t sample, int64_t first, int64_t count, void *out,
                            uint8_t *bits)
{
    (value->grid.dtype == SKF_F64 ? normed_rows_f64 : normed_rows_f32)(value, sample, first, count, out, bits);
}

typedef struct {
    const skf__norm_apply_args *args;
    skf__row_parts parts;
} apply_job;

static void apply_part(const void *context, int64_t index, int32_t thread)
{
    (void)thread;
    const apply_job *job = context;
    const skf__grid *grid = &job->args->value.grid;
    const skf__row_part part = skf__row_part_at(&job->parts, index);
    void *out = skf__element(job->args->y, grid->dtype, (part.sample * grid->rows + part.first) * grid->channels);
    SKF__SIMD(normed_rows)(&job->args->value, part.sample, part.first, part.end - part.first, out, job->args->bits);
}

bool SKF__SIMD(norm_apply)(skf__device *device, const skf__norm_apply_args *args)
{
    (void)device;
    const apply_job job = {args, skf__cut_rows(&args->value.grid, 1)};
    skf__run_row_parts(&job.parts, SKF__IN_ORDER, apply_part, &job);
    return true;
}
