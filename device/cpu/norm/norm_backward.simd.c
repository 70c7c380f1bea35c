/* The backward kernel of the channel norms. */
#include "device/allocator.h"
#include "device/cpu/norm/channels.h"
#include "device/cpu/norm/row_parts.h"

typedef struct {
    const skf__norm_backward_args *args;
    skf__norm_gradient source;
    skf__row_parts parts;
    double *sums; /* NULL in the second pass */
    void *slopes;
    char *lines; /* one for each thread */
    size_t line_bytes;
} job;

static skf__next_tile next_tile_of(const job *j, int64_t at)
{
    const skf_dtype dtype = j->args->grid.dtype;
    const void *x = j->args->input.x, *first = j->source.first ? j->source.first : x;
    const void *third = j->source.second ? j->source.second : j->sums ? first : j->args->dx;
    return (skf__next_tile){
        {skf__element(x, dtype, at), skf__element(first, dtype, at), skf__element(third, dtype, at)},
        (int64_t)skf__dtype_size(dtype)};
}

#define SKF__TEMPLATE "device/cpu/norm/norm_backward.inc"
#include "device/cpu/arch/instantiate.h"

static void run_part(const void *context, int64_t index, int32_t thread)
{
    const job *j = context;
    const skf__grid *grid = &j->args->grid;
    const skf__row_part part = skf__row_part_at(&j->parts, index);
    double *sums = j->sums ? j->sums + index * 2 * grid->channels : NULL;
    PICK(pass, grid->dtype)(j, &part, sums, j->lines + (size_t)thread * j->line_bytes);
}

bool SKF__SIMD(norm_backward)(skf__device *device, const skf__norm_backward_args *args)
{
    const skf__grid *grid = &args->grid;
    const skf__pool_backward_args *pool = args->gradient.pool;
    job j = {args, args->gradient, skf__cut_rows(grid, pool ? pool->pooling.window.axis[2].input : 1),
             .line_bytes = pool ? SKF__SIMD(pool_line_bytes)(&pool->pooling) : 0};
    const size_t table_bytes = skf__share_bytes((size_t)(j.parts.count * 2 * grid->channels) * sizeof(double));
    SKF__WORKSPACE skf__memory space =
        skf__allocate(device, 2 * table_bytes + j.line_bytes * (size_t)skf__cpu_threads());
    if (!space.data)
        return false;
    double *sums = space.data;
    j.slopes = (char *)space.data + table_bytes;
    j.lines = (char *)space.data + 2 * table_bytes;
    if (!args->fixed || args->dweight || args->dbias) {
        j.sums = sums;
        skf__run_row_parts(&j.parts, SKF__LAST_FIRST, run_part, &j);
        skf__add_row_parts(&j.parts, sums, 2 * grid->channels);
        for (int64_t channel = 0; channel < grid->channels; channel++)
            skf__norm_parameter_grads(args, sums, channel);
        j.sums = NULL;
        if (j.source.store)
            j.source = (skf__norm_gradient){.first = j.source.store};
    }
    if (!args->dx)
        return true;
    for (int64_t sample = 0; sample < grid->samples; sample++)
        for (int64_t group = 0; group < args->groups; group++)
            skf__norm_slopes(args, sums, sample, group, j.slopes);
    skf__run_row_parts(&j.parts, SKF__IN_ORDER, run_part, &j);
    return true;
}
