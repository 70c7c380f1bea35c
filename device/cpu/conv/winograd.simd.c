/* Winograd's F(4x4, 3x3) in all three passes: 36 matrix products between transforms, on blocks that each thread owns.
 * Taps along the depth of a 3-D convolution count as further channels. */
#include "device/allocator.h"
#include "device/cpu/conv/conv.h"
#include "device/cpu/conv/winograd_transforms.h"

/* Transforming one channel of one tile or filter takes about as long as this many multiply-adds at each point. */
#define TRANSFORM_COST 8.0

/* Block sizes, which keep a thread's transforms within a few megabytes. */
enum {
    BLOCK_CHANNELS = 128,   /* of each kind, whose transformed weights or their gradient stay in the cache */
    PASSING_TILES = 24,     /* at a time, past weights that stay */
    STAYING_FLOATS = 32768, /* at each point, of tiles that stay */
    PASSING_FILTERS = 32,   /* at a time, past those tiles */
    SUMMED_TILES = 64,      /* in one product of the weight gradient */
};

enum { PREFETCHED_CHANNELS = 32 }; /* so many take long enough to transform for memory to answer */

/* [POINTS][lines][leading] */
typedef struct {
    int64_t leading, point;
} points_layout;

/* The three axes of the products. `reduced` is the read channels at each depth tap. */
typedef struct {
    int64_t tiles, reduced, written;
} extents;

typedef struct {
    const skf__conv_args *args;
    skf__stencil_axis axis[SKF__WINDOW_AXES];
    float *read, *written; /* the weight gradient reads both */
    int64_t read_channels, tiles_across, tiles_down;
    extents size, parts, block;
    points_layout inputs, weights, outputs;
    float *workspace, *partials;
    int64_t worker_floats;
    int64_t *next_job; /* if set, workers differ only in their tiles, and take blocks of them as they become free */
    bool *finite;      /* atomic */
} tiling;

typedef struct {
    int64_t begin, end;
} range;

typedef struct {
    int64_t image, z, y, x; /* y and x count cells, not tiles */
} tile;

static tile tile_at(const tiling *p, int64_t index)
{
    const int64_t row = index / p->tiles_across, plane = row / p->tiles_down;
    return (tile){plane / p->axis[0].positions, plane % p->axis[0].positions, row % p->tiles_down * OUTPUTS,
                  index % p->tiles_across * OUTPUTS};
}

/* The floats from a tile to the one that is prefetched meanwhile, in an activation of that height and width. */
static int64_t distance_ahead(const tiling *p, tile t, int64_t height, int64_t width, int64_t channels)
{
    int64_t cells = 0;
    for (int64_t covered = 0; covered < PREFETCHED_CHANNELS; covered += skf__max(channels, SKF__LINE_FLOATS)) {
        const bool row_ends = t.x + OUTPUTS >= p->axis[2].positions,
                   plane_ends = row_ends && t.y + OUTPUTS >= p->axis[1].positions;
        const int64_t down = plane_ends ? height - t.y : row_ends ? OUTPUTS : 0, across = row_ends ? -t.x : OUTPUTS;
        cells += down * width + across;
        t.y = plane_ends ? 0 : t.y + down;
        t.x += across;
    }
    return cells * channels;
}

static square read_square(const tiling *p, tile t, int64_t depth_tap, int64_t channel)
{
    const skf__stencil_axis *axis = p->axis;
    const int64_t z = t.z * axis[0].stride + axis[0].offset + depth_tap * axis[0].spacing;
    const int64_t y = t.y + axis[1].offset, x = t.x + axis[2].offset;
    const int64_t column = p->read_channels, row = axis[2].length * column;
    if (z < 0 || z >= axis[0].length)
        return (square){0};
    const int64_t origin = ((t.image * axis[0].length + z) * axis[1].length + y) * row + x * column + channel;
    return (square){p->read,
                    origin,
                    row,
                    column,
                    -y,
                    axis[1].length - y,
                    -x,
                    axis[2].length - x,
                    distance_ahead(p, t, axis[1].length, axis[2].length, column)};
}

static square written_square(const tiling *p, tile t, int64_t channel)
{
    const skf__stencil_axis *axis = p->axis;
    const int64_t column = p->size.written, row = axis[2].positions * column;
    const int64_t origin = ((t.image * axis[0].positions + t.z) * axis[1].positions + t.y) * row + t.x * column;
    return (square){.data = p->written,
                    .origin = origin + channel,
                    .row = row,
                    .column = column,
                    .bottom = skf__min(axis[1].positions - t.y, OUTPUTS),
                    .right = skf__min(axis[2].positions - t.x, OUTPUTS),
                    .ahead = distance_ahead(p, t, axis[1].positions, axis[2].positions, column)};
}

SKF__INLINE square points_square(float *data, points_layout layout, int64_t line)
{
    return whole_square(data + line * layout.leading, SIDE * layout.point, layout.point);
}

static void transform_inputs(const tiling *p, range tiles, range reduced, float *inputs)
{
    for (int64_t i = tiles.begin; i < tiles.end; i++) {
        const tile t = tile_at(p, i);
        for (int64_t at = reduced.begin; at < reduced.end;) {
            const int64_t channel = at % p->read_channels;
            const int64_t count = skf__min(reduced.end - at, p->read_channels - channel);
            const square source = read_square(p, t, at / p->read_channels, channel);
            const square target = points_square(inputs + at - reduced.begin, p->inputs, i - tiles.begin);
            transform_square(input_line, SIDE, SIDE, &source, &target, true, NULL, count);
            at += count;
        }
    }
}

/* Makes panels of the written channels for each point. `taps` is scratch, for the panels of the filters as they are. */
static void transform_weights(const tiling *p, range written, float *taps, float *weights)
{
    const skf__conv_args *args = p->args;
    const float *w = args->w;
    const int64_t count = written.end - written.begin, depth_taps = p->axis[0].taps;
    const int64_t all_taps = depth_taps * TAPS * TAPS, filter = all_taps * args->in_channels;
    const int64_t run = p->read_channels * SKF__PANEL;
    if (args->pass == SKF__CONV_FORWARD)
        SKF__SIMD(pack_transposed)(taps, w + written.begin * filter, filter, count, filter);
    for (int64_t tap = 0; args->pass != SKF__CONV_FORWARD && tap < all_taps; tap++) {
        const float *mirrored = w + (all_taps - 1 - tap) * args->in_channels + written.begin;
        SKF__SIMD(pack_panels)(taps + tap * run, all_taps * run, mirrored, filter, p->read_channels, count);
    }
    for (int64_t i = 0; i < skf__ceil_div(count, SKF__PANEL) * depth_taps; i++) {
        const square source = whole_square(taps + i * TAPS * TAPS * run, TAPS * run, run);
        const square target = points_square(weights + i * run, p->weights, 0);
        transform_square(weight_line, TAPS, SIDE, &source, &target, true, NULL, run);
    }
}

/* Looks at the first `side` rows and columns of a square that has just been written. */
static void check_finite(const tiling *p, const square *s, int32_t side, int64_t channels)
{
    skf__float_words bits = {0};
    for (int32_t y = 0; y < skf__min(s->bottom, side); y++)
        for (int32_t x = 0; x < skf__min(s->right, side); x++) {
            const float *cell = s->data + s->origin + y * s->row + x * s->column;
            for (int64_t at = 0; at < channels; at += SKF__LANES)
                bits |= (skf__float_words)(skf__get_first(cell + at, channels - at) * 0);
        }
    uint32_t any = 0;
    for (int32_t lane = 0; lane < SKF__LANES; lane++)
        any |= bits[lane] << 1; /* without the sign of a zero */
    if (SKF__UNLIKELY(any))
        __atomic_store_n(p->finite, false, __ATOMIC_RELAXED);
}

static void transform_outputs(const tiling *p, range tiles, range written, float *outputs)
{
    const int64_t count = written.end - written.begin;
    const float *bias = p->args->bias ? (const float *)p->args->bias + written.begin : NULL;
    for (int64_t i = tiles.begin; i < tiles.end; i++) {
        const square source = points_square(outputs, p->outputs, i - tiles.begin);
        const square target = written_square(p, tile_at(p, i), written.begin);
        transform_square(output_line, SIDE, OUTPUTS, &source, &target, false, bias, count);
        check_finite(p, &target, OUTPUTS, count);
        const int64_t joined = count == target.column ? target.right : 1;
        for (int32_t y = 0; p->args->epilogue && y < target.bottom; y++)
            for (int64_t x = 0; x < target.right; x += joined)
                skf__apply_epilogue(p->args->epilogue, cell_or(&target, y, (int32_t)x, 0, NULL), joined * count);
    }
}

static void transform_output_gradients(const tiling *p, range tiles, range written, float *outputs)
{
    for (int64_t i = tiles.begin; i < tiles.end; i++) {
        const square source = written_square(p, tile_at(p, i), written.begin);
        const square target = points_square(outputs, p->outputs, i - tiles.begin);
        transform_square(output_gradient_line, OUTPUTS, SIDE, &source, &target, true, NULL,
                         written.end - written.begin);
    }
}

static void transform_weight_gradients(const tiling *p, range written, range reduced, float *weights, float *w)
{
    const int64_t channels = p->read_channels;
    for (int64_t filter = written.begin; filter < written.end; filter++)
        for (int64_t at = reduced.begin; at < reduced.end;) {
            const int64_t channel = at % channels, count = skf__min(reduced.end - at, channels - channel);
            const square source = points_square(weights + at - reduced.begin, p->weights, filter - written.begin);
            const square target = whole_square(w + (filter * p->size.reduced + at - channel) * TAPS * TAPS + channel,
                                               TAPS * channels, channels);
            transform_square(weight_gradient_line, SIDE, TAPS, &source, &target, false, NULL, count);
            check_finite(p, &target, TAPS, count);
            at += count;
        }
}

typedef struct {
    range tiles, reduced, written;
    int64_t tile_part;
    float *inputs, *weights, *outputs, *spare;
} job;

static range part_of(int64_t count, int64_t grain, int64_t parts, int64_t index)
{
    return (range){skf__part_start(count, grain, parts, index), skf__part_start(count, grain, parts, index + 1)};
}

static job job_of(const tiling *p, int64_t worker)
{
    const int64_t rest = worker / p->parts.written, tile_part = rest / p->parts.reduced;
    job work = {.tiles = part_of(p->size.tiles, 1, p->parts.tiles, tile_part),
                .reduced = part_of(p->size.reduced, SKF__PANEL, p->parts.reduced, rest % p->parts.reduced),
                .written = part_of(p->size.written, SKF__PANEL, p->parts.written, worker % p->parts.written),
                .tile_part = tile_part,
                .inputs = p->workspace + worker * p->worker_floats};
    work.weights = work.inputs + POINTS * p->inputs.point;
    work.outputs = work.weights + POINTS * p->weights.point;
    work.spare = work.outputs + POINTS * p->outputs.point;
    return work;
}

static range block_from(int64_t begin, int64_t size, range within)
{
    return (range){begin, skf__min(begin + size, within.end)};
}

/* A loop over the blocks of a range. */
#define FOR_BLOCKS(name, size, within)                                                 \
    for (range name = block_from((within).begin, size, within); name.begin < name.end; \
         name = block_from(name.end, size, within))

/* Runs a product at every point. The steps lead from each operand to that of the next point. */
static void multiply_points(skf__block block, int64_t a_step, int64_t b_step, int64_t c_step)
{
    for (int32_t point = 0; point < POINTS; point++) {
        SKF__SIMD(multiply_block)(&block);
        block.a += a_step;
        block.b += b_step;
        block.c += c_step;
    }
}

/* The worker's first block of tiles, or the one after the block that ended at `end`. */
static range next_tiles(const tiling *p, const job *work, int64_t end)
{
    return p->next_job
               ? block_from(skf__take_job(p->next_job) * p->block.tiles, p->block.tiles, (range){0, p->size.tiles})
               : block_from(end, p->block.tiles, work->tiles);
}

static void convolve(const tiling *p, const job *work)
{
    bool weights_ready = false;
    for (range tiles = next_tiles(p, work, work->tiles.begin); tiles.begin < tiles.end;
         tiles = next_tiles(p, work, tiles.end)) {
        transform_inputs(p, tiles, work->reduced, work->inputs);
        FOR_BLOCKS (written, p->block.written, work->written) {
            if (!weights_ready)
                transform_weights(p, written, work->spare, work->weights);
            weights_ready = work->written.end - work->written.begin <= p->block.written;
            skf__block block = {.rows = tiles.end - tiles.begin,
                                .columns = written.end - written.begin,
                                .depth = p->size.reduced,
                                SKF__A_ROWS(work->inputs, p->inputs.leading),
                                SKF__B_PANELS(work->weights, p->size.reduced),
                                .c = work->outputs,
                                .c_row = p->outputs.leading};
            multiply_points(block, p->inputs.point, p->weights.point, p->outputs.point);
            transform_outputs(p, tiles, written, work->outputs);
        }
    }
}

static void correlate(const tiling *p, const job *work)
{
    const bool inputs_stay = work->tiles.end - work->tiles.begin <= p->block.tiles;
    float *w = p->partials ? p->partials + work->tile_part * skf__conv_weights(p->args) : p->args->w;
    FOR_BLOCKS (reduced, p->block.reduced, work->reduced) {
        FOR_BLOCKS (written, p->block.written, work->written) {
            FOR_BLOCKS (tiles, p->block.tiles, work->tiles) {
                if (!inputs_stay || written.begin == work->written.begin)
                    transform_inputs(p, tiles, reduced, work->inputs);
                transform_output_gradients(p, tiles, written, work->outputs);
                skf__block block = {.rows = written.end - written.begin,
                                    .columns = skf__round_up(reduced.end - reduced.begin, SKF__LANES),
                                    .depth = tiles.end - tiles.begin,
                                    SKF__A_COLUMNS(work->outputs, p->outputs.leading),
                                    SKF__B_ROWS(work->inputs, p->inputs.leading),
                                    .c = work->weights,
                                    .c_row = p->weights.leading,
                                    .accumulate = tiles.begin > work->tiles.begin};
                multiply_points(block, p->outputs.point, p->inputs.point, p->weights.point);
            }
            transform_weight_gradients(p, written, reduced, work->weights, w);
        }
    }
}

static void run_workers(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const tiling *p = context;
    for (int64_t worker = begin; worker < end; worker++) {
        const job work = job_of(p, worker);
        (p->args->pass == SKF__CONV_WEIGHT_GRADIENT ? correlate : convolve)(p, &work);
    }
}

static extents largest_part(extents size, extents parts)
{
    return (extents){skf__part_start(size.tiles, 1, parts.tiles, 1),
                     skf__part_start(size.reduced, SKF__PANEL, parts.reduced, 1),
                     skf__part_start(size.written, SKF__PANEL, parts.written, 1)};
}

/* Threads share no transform, so the best cut is the one whose parts are nearest to cubes. */
static extents choose_parts(extents size, int64_t workers, bool cut_reduced)
{
    extents best = {1, 1, 1};
    double least = DBL_MAX;
    for (int64_t tiles = 1; tiles <= skf__min(workers, size.tiles); tiles++)
        for (int64_t reduced = 1; reduced <= (cut_reduced ? workers / tiles : 1); reduced++) {
            const extents parts = {tiles, skf__min(reduced, skf__ceil_div(size.reduced, SKF__PANEL)),
                                   skf__min(workers / tiles / reduced, skf__ceil_div(size.written, SKF__PANEL))};
            const extents part = largest_part(size, parts);
            const double t = (double)part.tiles, r = (double)part.reduced, w = (double)part.written;
            const double cost = t * r * w + TRANSFORM_COST * (t * r + t * w + r * w);
            if (cost < least) {
                least = cost;
                best = parts;
            }
        }
    return best;
}

static points_layout layout_of(int64_t lines, int64_t length)
{
    const int64_t leading = skf__spread(length);
    return (points_layout){leading, skf__spread(lines * leading + SKF__LANES)};
}

static void tile_convolution(tiling *p, extents part)
{
    /* If all the transformed weights fit in a cache, they stay there and a few tiles at a time pass them. Otherwise
     * many tiles stay, and the weights are transformed anew for each such block. */
    const bool weights_stay = part.reduced * part.written <= BLOCK_CHANNELS * BLOCK_CHANNELS;
    const int64_t most_tiles =
        weights_stay ? PASSING_TILES : skf__max(STAYING_FLOATS / part.reduced, 2 * PASSING_TILES);
    p->block.tiles = skf__even_block(part.tiles, SKF__TILE_ROWS, most_tiles);
    p->block.written = skf__even_block(part.written, SKF__PANEL, weights_stay ? part.written : PASSING_FILTERS);
    p->inputs = layout_of(p->block.tiles, part.reduced + (p->read_channels % SKF__LANES ? SKF__LANES : 0));
    p->outputs = layout_of(p->block.tiles, p->block.written);
    p->weights = layout_of(1, part.reduced * p->block.written);
    p->worker_floats = TAPS * TAPS * part.reduced * p->block.written;
}

static void tile_correlation(tiling *p, extents part)
{
    p->block.tiles = skf__even_block(part.tiles, 1, SUMMED_TILES);
    p->block.reduced = skf__even_block(part.reduced, SKF__PANEL, BLOCK_CHANNELS);
    p->block.written = skf__even_block(part.written, SKF__LANES, BLOCK_CHANNELS);
    p->inputs = layout_of(p->block.tiles, p->block.reduced + (p->read_channels % SKF__LANES ? SKF__LANES : 0));
    p->outputs = layout_of(p->block.tiles, p->block.written);
    p->weights = layout_of(p->block.written, p->block.reduced);
}

bool SKF__SIMD(conv_winograd)(skf__device *device, const skf__conv_args *args, bool *finite)
{
    const bool backwards = args->pass == SKF__CONV_INPUT_GRADIENT, correlates = args->pass == SKF__CONV_WEIGHT_GRADIENT;
    tiling p = {.args = args,
                .finite = finite,
                .read = backwards ? args->y : args->x,
                .written = backwards ? args->x : args->y,
                .read_channels = backwards ? args->out_channels : args->in_channels};
    for (int32_t i = 0; i < SKF__WINDOW_AXES; i++)
        p.axis[i] =
            backwards ? skf__gradient_stencil(&args->window.axis[i], 0) : skf__forward_stencil(&args->window.axis[i]);
    p.tiles_down = skf__ceil_div(p.axis[1].positions, OUTPUTS);
    p.tiles_across = skf__ceil_div(p.axis[2].positions, OUTPUTS);
    p.size = (extents){args->batch * p.axis[0].positions * p.tiles_down * p.tiles_across,
                       p.axis[0].taps * p.read_channels, backwards ? args->in_channels : args->out_channels};
    p.parts = choose_parts(p.size, skf__threads_for(skf__conv_multiplies(args) / 2), correlates);
    (correlates ? tile_correlation : tile_convolution)(&p, largest_part(p.size, p.parts));
    p.worker_floats += POINTS * (p.inputs.point + p.weights.point + p.outputs.point);
    p.worker_floats = skf__round_up(p.worker_floats, SKF__LINE_FLOATS);

    const int64_t workers = p.parts.tiles * p.parts.reduced * p.parts.written, weights = skf__conv_weights(args);
    const int64_t partials = correlates && p.parts.tiles > 1 ? p.parts.tiles : 0;
    SKF__WORKSPACE skf__memory memory =
        skf__allocate(device, (size_t)(workers * p.worker_floats + partials * weights) * sizeof(float));
    if (!memory.data)
        return false;
    int64_t next_job = 0;
    p.next_job = !correlates && p.parts.written == 1 ? &next_job : NULL;
    p.workspace = memory.data;
    p.partials = partials ? p.workspace + workers * p.worker_floats : NULL;
    skf__parallel_for(workers, SKF__WHOLE_THREAD, run_workers, &p);
    if (partials)
        SKF__SIMD(sum_parts)(args->w, p.partials, weights, partials, weights);
    return true;
}
