/* The loops of grid_sample.simd.c, for one compute type. Each works on one block of points. */

/* Each tap's polynomial, differentiated `order` times by the grid. */
static void TYPED(weigh)(const grid_job *job, int32_t order, const T *restrict fractions, const T *restrict slopes,
                         T (*restrict weights)[BLOCK], int64_t count)
{
    for (int32_t tap = 0; tap < job->width; tap++) {
        double terms[4];
        differentiate(polynomials[job->args->rule.mode][tap], order, terms);
        const T a = (T)terms[0], b = (T)terms[1], c = (T)terms[2], d = (T)terms[3];
        for (int64_t p = 0; p < count; p++)
            weights[tap][p] = a + fractions[p] * (b + fractions[p] * (c + fractions[p] * d));
        for (int32_t i = 0; i < order && i < 3; i++)
            for (int64_t p = 0; p < count; p++)
                weights[tap][p] *= slopes[p];
    }
}

/* What the points read along one axis. */
typedef struct {
    int32_t cells[4][BLOCK]; /* OUTSIDE, or times the axis's stride */
    T weights[4][BLOCK], steeper[4][BLOCK];
} TYPED(axis_taps);

static void TYPED(find_taps)(const grid_job *job, const T *grid, int32_t axis, int32_t stride, int64_t count,
                             TYPED(axis_taps) *restrict taps)
{
    const skf__grid_rule *rule = &job->args->rule;
    double places[BLOCK], steps[BLOCK];
    T fractions[BLOCK], slopes[BLOCK];
    for (int64_t p = 0, rank = job->args->rank; p < count; p++)
        places[p] = grid[p * rank + axis];
    find_cells(job, axis, stride, places, steps, taps->cells, count);
    for (int64_t p = 0; p < count; p++) {
        fractions[p] = (T)places[p];
        slopes[p] = (T)steps[p];
    }
    TYPED(weigh)(job, rule->derivatives[axis], fractions, slopes, taps->weights, count);
    if (job->args->pass == SKF__GRID_SLOPES)
        TYPED(weigh)(job, rule->derivatives[axis] + 1, fractions, slopes, taps->steeper, count);
}

/* The taps of a block along all axes together. */
typedef struct {
    TYPED(axis_taps) axes[3];
    int32_t cells[MOST_TAPS][BLOCK];
    T weights[MOST_TAPS][BLOCK];
} TYPED(block_taps);

/* The product of one tap's weights, with those along the axis `steep`, if there is one, differentiated again. */
static void TYPED(multiply_weights)(const grid_job *job, const TYPED(axis_taps) * axes, int32_t tap, int32_t steep,
                                    T *restrict product, int64_t count)
{
    for (int32_t axis = 0; axis < job->args->rank; axis++, tap /= job->width) {
        const T *weights = (axis == steep ? axes[axis].steeper : axes[axis].weights)[tap % job->width];
        for (int64_t p = 0; p < count; p++)
            product[p] = axis == 0 ? weights[p] : product[p] * weights[p];
    }
}

static void TYPED(find_block)(const grid_job *job, int64_t first, int64_t count, TYPED(block_taps) * block)
{
    const skf__grid_sample_args *args = job->args;
    for (int32_t axis = 0, stride = 1; axis < args->rank; stride *= (int32_t)args->lengths[axis++])
        TYPED(find_taps)(job, (const T *)args->grid + first * args->rank, axis, stride, count, &block->axes[axis]);
    for (int32_t tap = 0; tap < job->taps; tap++) {
        int32_t *restrict cells = block->cells[tap];
        memcpy(cells, block->axes[0].cells[tap % job->width], (size_t)count * sizeof *cells);
        for (int32_t axis = 1, rest = tap / job->width; axis < args->rank; axis++, rest /= job->width) {
            const int32_t *own = block->axes[axis].cells[rest % job->width];
            for (int64_t p = 0; p < count; p++)
                cells[p] = (cells[p] | own[p]) < 0 ? OUTSIDE : cells[p] + own[p];
        }
        T *restrict weights = block->weights[tap];
        if (args->pass == SKF__GRID_SLOPES) {
            memset(weights, 0, (size_t)count * sizeof *weights);
            continue;
        }
        TYPED(multiply_weights)(job, block->axes, tap, -1, weights, count);
        for (int64_t p = 0; p < count; p++) /* so that a cell with no weight may be infinite */
            cells[p] = weights[p] == 0 ? OUTSIDE : cells[p];
    }
}

/* The next three take `group` planes at once, so that each tap is looked up once for them all. */
SKF__SHARED void TYPED(read_planes)(const grid_job *job, const TYPED(block_taps) * block, const T *restrict image,
                                    T *restrict samples, int64_t count, int group)
{
    const int64_t cells = job->cells, points = job->args->points, taps = job->taps;
    for (int64_t p = 0; p < count; p++) {
        T sums[PLANES] = {0};
        for (int64_t tap = 0; tap < taps; tap++)
            for (int c = 0; c < group && block->cells[tap][p] != OUTSIDE; c++)
                sums[c] += block->weights[tap][p] * image[c * cells + block->cells[tap][p]];
        for (int c = 0; c < group; c++)
            samples[c * points + p] = sums[c];
    }
}

SKF__SHARED void TYPED(spread_planes)(const grid_job *job, const TYPED(block_taps) * block, T *restrict image,
                                      const T *restrict samples, int64_t count, int group)
{
    const int64_t cells = job->cells, points = job->args->points;
    for (int32_t tap = 0; tap < job->taps; tap++) {
        for (int64_t p = 0; p < count; p++) {
            const int32_t cell = block->cells[tap][p];
            const T weight = block->weights[tap][p];
            for (int c = 0; c < group && cell != OUTSIDE; c++)
                image[c * cells + cell] += weight * samples[c * points + p];
        }
    }
}

/* Adds to each tap's weights the sum over the channels of the sample times the cell. The steeper weights add up to
 * nothing, so each cell can be measured from the first, which keeps the digits of an image far from zero. */
SKF__SHARED void TYPED(sum_planes)(const grid_job *job, TYPED(block_taps) * block, const T *restrict image,
                                   const T *restrict samples, int64_t count, int group)
{
    const int64_t cells = job->cells, points = job->args->points, taps = job->taps;
    for (int64_t p = 0; p < count; p++) {
        T given[PLANES], base[PLANES];
        for (int c = 0; c < group; c++) {
            given[c] = samples[c * points + p];
            base[c] = block->cells[0][p] == OUTSIDE ? 0 : image[c * cells + block->cells[0][p]];
        }
        for (int64_t tap = 1; tap < taps; tap++) {
            const int32_t cell = block->cells[tap][p];
            T sum = block->weights[tap][p];
            for (int c = 0; c < group; c++)
                sum += given[c] * ((cell == OUTSIDE ? 0 : image[c * cells + cell]) - base[c]);
            block->weights[tap][p] = sum;
        }
    }
}

SKF__SHARED void TYPED(run_planes)(const grid_job *job, TYPED(block_taps) * block, T *image, T *samples, int64_t count,
                                   int group)
{
    if (job->args->pass == SKF__GRID_READ)
        TYPED(read_planes)(job, block, image, samples, count, group);
    else if (job->args->pass == SKF__GRID_SPREAD)
        TYPED(spread_planes)(job, block, image, samples, count, group);
    else
        TYPED(sum_planes)(job, block, image, samples, count, group);
}

static void TYPED(run_channels_first)(const grid_job *job, TYPED(block_taps) * block, T *image, T *samples,
                                      int64_t count, int64_t channels)
{
    for (int64_t c = 0, group; c < channels; c += group) {
        T *planes = image + c * job->cells, *rows = samples + c * job->args->points;
        group = channels - c >= PLANES ? PLANES : channels - c == 3 ? 3 : 1;
        if (group == PLANES)
            TYPED(run_planes)(job, block, planes, rows, count, PLANES);
        else if (group == 3)
            TYPED(run_planes)(job, block, planes, rows, count, 3);
        else
            TYPED(run_planes)(job, block, planes, rows, count, 1);
    }
}

/* The same three passes, with vectors along the channels. */
static void TYPED(run_channels_last)(const grid_job *job, TYPED(block_taps) * block, T *restrict image,
                                     T *restrict samples, int64_t count, int64_t channels)
{
    const int64_t stride = job->args->channels;
    const skf__grid_pass pass = job->args->pass;
    for (int64_t p = 0; p < count; p++, samples += stride) {
        if (pass == SKF__GRID_READ)
            memset(samples, 0, (size_t)channels * sizeof(T));
        for (int32_t tap = 0; pass != SKF__GRID_SLOPES && tap < job->taps; tap++) {
            if (block->cells[tap][p] == OUTSIDE)
                continue;
            T *cell = image + block->cells[tap][p] * stride, *to = pass == SKF__GRID_READ ? samples : cell;
            const T *from = pass == SKF__GRID_READ ? cell : samples, weight = block->weights[tap][p];
            SKF__INDEPENDENT
            for (int64_t c = 0; c < channels; c++)
                to[c] += weight * from[c];
        }
        const T *base = block->cells[0][p] == OUTSIDE ? job->zeros : image + block->cells[0][p] * stride;
        for (int32_t tap = 1; pass == SKF__GRID_SLOPES && tap < job->taps; tap++) {
            const T *cell = block->cells[tap][p] == OUTSIDE ? job->zeros : image + block->cells[tap][p] * stride;
            T sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int64_t c = 0; c < channels; c++)
                sum += samples[c] * (cell[c] - base[c]);
            block->weights[tap][p] = sum;
        }
    }
}

static void TYPED(find_slopes)(const grid_job *job, const TYPED(block_taps) * block, T *slopes, int64_t count)
{
    const int32_t rank = job->args->rank;
    for (int32_t axis = 0; axis < rank; axis++) {
        T weights[BLOCK] = {0}, sums[BLOCK] = {0};
        for (int32_t tap = 1; tap < job->taps; tap++) {
            TYPED(multiply_weights)(job, block->axes, tap, axis, weights, count);
            for (int64_t p = 0; p < count; p++)
                sums[p] += weights[p] == 0 ? 0 : weights[p] * block->weights[tap][p];
        }
        for (int64_t p = 0; p < count; p++)
            slopes[p * rank + axis] = sums[p];
    }
}

/* One block of one image, in which a spreading pass takes only some channels. */
static void TYPED(run_block)(const grid_job *job, int32_t thread, int64_t index, int64_t start, int64_t first_channel,
                             int64_t end_channel)
{
    const skf__grid_sample_args *args = job->args;
    TYPED(block_taps) *block = (TYPED(block_taps) *)job->blocks + thread;
    const int64_t count = skf__min(args->points - start, BLOCK), first = index * args->points + start;
    const bool last = args->channels_last;
    T *image = (T *)args->image + index * args->channels * job->cells + first_channel * (last ? 1 : job->cells);
    T *samples = (T *)args->samples + index * args->channels * args->points +
                 (last ? start * args->channels + first_channel : first_channel * args->points + start);
    TYPED(find_block)(job, first, count, block);
    if (last)
        TYPED(run_channels_last)(job, block, image, samples, count, end_channel - first_channel);
    else
        TYPED(run_channels_first)(job, block, image, samples, count, end_channel - first_channel);
    if (args->pass == SKF__GRID_SLOPES)
        TYPED(find_slopes)(job, block, (T *)args->slopes + first * args->rank, count);
}

static void TYPED(run_blocks)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const grid_job *job = context;
    const int64_t blocks = skf__ceil_div(job->args->points, BLOCK);
    for (int64_t item = begin; item < end; item++)
        TYPED(run_block)(job, thread, item / blocks, item % blocks * BLOCK, 0, job->args->channels);
}

/* The items are the channels of all images, so that no two threads add to one cell. */
static void TYPED(run_channels)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const grid_job *job = context;
    const int64_t channels = job->args->channels;
    for (int64_t index = begin / channels; index * channels < end; index++) {
        const int64_t first = skf__max(begin - index * channels, 0), stop = skf__min(end - index * channels, channels);
        for (int64_t start = 0; start < job->args->points; start += BLOCK)
            TYPED(run_block)(job, thread, index, start, first, stop);
    }
}
