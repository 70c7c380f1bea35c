/* The sums of an int8 convolution where oneDNN's would be inexact or slow: patches of integers times filters. */
#include "core/observe/profile.h"
#include "device/cpu/conv/conv.h"

/* Integers in f32 add exactly until a sum passes 2^24, beyond which the result is rounded in any case. */
static bool multiply_floats(skf__device *device, const skf__conv_args *args)
{
    const bool forward = args->pass == SKF__CONV_FORWARD;
    skf__channels read = skf__conv_operand(args, forward ? SKF__CONV_INPUT_GRADIENT : SKF__CONV_FORWARD);
    const skf__channels weights = {args->w, SKF_I8, 1, skf__conv_weights(args), 1};
    const int64_t weight_floats = skf__spread(weights.channels);
    SKF__WORKSPACE skf__memory memory =
        skf__allocate(device, (size_t)(weight_floats + read.outer * read.channels) * sizeof(float));
    if (!memory.data)
        return false;
    skf__conv_args floats = *args;
    float *staged = (float *)memory.data + weight_floats;
    floats.dtype = SKF_F32;
    floats.w = memory.data;
    *(forward ? &floats.x : &floats.y) = staged;
    skf__note_kernel("floats");
    return skf__convert_channels(device, floats.w, SKF_F32, weights, false) &&
           skf__convert_channels(device, staged, SKF_F32, read, false) &&
           (skf__is_depthwise(args) ? SKF__SIMD(conv_depthwise) : SKF__SIMD(conv_gemm))(device, &floats);
}

enum {
    BLOCK_BYTES = 24 << 10, /* of patches, unless the fewest rows take more */
    FEWEST_ROWS = 8 * SKF__TILE_ROWS,
    CHUNK = 16,                         /* terms that are gathered at once */
    TERMS = 4 / sizeof(skf__int8_term), /* in a word, which is one lane */
};

typedef int32_t sums __attribute__((vector_size(SKF__LANES * 4), may_alias));
typedef skf__int8_term chunk __attribute__((vector_size(CHUNK * sizeof(skf__int8_term)), aligned(1), may_alias));
typedef int32_t word __attribute__((may_alias));

typedef struct {
    const skf__conv_args *args;
    int64_t channels, filters; /* in a group */
    int64_t depth, words, leading;
    int64_t rows, block_rows, blocks, panels, parts; /* a job is one group's block of rows by part of its panels */
    const skf__int8_term *weights;                   /* [groups][panels][words][SKF__PANEL][TERMS] */
    skf__int8_term *patches;                         /* [threads][block_rows][leading] */
} tiling;

static void pack_weights(const tiling *p, skf__int8_term *packed, size_t bytes)
{
    memset(packed, 0, bytes);
    for (int64_t channel = 0; channel < p->args->out_channels; channel++) {
        const int64_t filter = channel % p->filters, panel = channel / p->filters * p->panels + filter / SKF__PANEL;
        const int8_t *weights = (const int8_t *)p->args->w + channel * p->depth;
        skf__int8_term *column = packed + (panel * p->words * SKF__PANEL + filter % SKF__PANEL) * TERMS;
        for (int64_t i = 0; i < p->depth; i++)
            column[i / TERMS * SKF__PANEL * TERMS + i % TERMS] = (skf__int8_term)weights[i];
    }
}

/* Both touch up to a chunk more than `count`. */
SKF__INLINE void copy(skf__int8_term *out, const int8_t *in, int64_t count)
{
    for (int64_t i = 0; i < count; i += CHUNK)
        skf__get_sixteen_terms(out + i, in + i);
}

SKF__INLINE void clear(skf__int8_term *out, int64_t count)
{
    for (int64_t i = 0; i < count; i += CHUNK) {
        *(chunk *)(out + i) = (chunk){0};
        __asm__(""); /* or the loop becomes a call of memset */
    }
}

/* `count` patches along one line of the result, from its cell `first`. */
static void gather_line(const tiling *p, const int8_t *x, int64_t line, int64_t first, int64_t count,
                        skf__int8_term *out)
{
    const skf__window_axis *axis = p->args->window.axis, width = axis[2];
    const int64_t cell = p->args->in_channels, leading = p->leading, step = width.stride * cell;
    /* A run is dense in x: one tap, or all the taps along the width if they are neighbours. */
    const bool joined = p->args->groups == 1 && width.dilation == 1;
    const int64_t run = p->channels * (joined ? width.kernel : 1), runs = joined ? 1 : width.kernel;
    const int64_t image = line / axis[1].output / axis[0].output;
    const int64_t top = line / axis[1].output % axis[0].output * axis[0].stride - axis[0].before;
    const int64_t left = line % axis[1].output * axis[1].stride - axis[1].before;
    for (int64_t i = 0, z = top; i < axis[0].kernel; i++, z += axis[0].dilation)
        for (int64_t j = 0, y = left; j < axis[1].kernel; j++, y += axis[1].dilation) {
            const bool inside = z >= 0 && z < axis[0].input && y >= 0 && y < axis[1].input;
            const int8_t *in =
                x + (inside ? ((image * axis[0].input + z) * axis[1].input + y) * width.input * cell : 0);
            const int64_t length = inside ? width.input * cell : 0;
            for (int64_t k = 0; k < runs; k++, out += run) {
                int64_t start = (first * width.stride - width.before + k * width.dilation) * cell;
                for (skf__int8_term *patch = out; patch < out + count * leading; patch += leading, start += step) {
                    if (SKF__LIKELY(start >= 0 && start + run <= length)) {
                        copy(patch, in + start, run);
                        continue;
                    }
                    const int64_t begin = skf__min(skf__max(-start, 0), run);
                    const int64_t end = skf__max(skf__min(length - start, run), begin);
                    clear(patch, begin);
                    if (begin < end)
                        copy(patch + begin, in + start + begin, end - begin);
                    clear(patch + end, run - end);
                }
            }
        }
}

SKF__INLINE void multiply_tile(const tiling *p, const skf__int8_term *patches, const skf__int8_term *panel, float *out,
                               int32_t rows, int64_t columns)
{
    skf__integers totals[SKF__TILE_ROWS][SKF__TILE_VECTORS] = {{{0}}};
    const int64_t leading = p->leading / TERMS;
    const int64_t done =
        rows == SKF__TILE_ROWS ? skf__start_tile_of_terms(totals, patches, leading, panel, p->words) : 0;
    const sums *weights = (const sums *)panel + done * SKF__TILE_VECTORS;
    const word *in = (const word *)patches + done, *end = (const word *)patches + p->words;
    for (; in < end; in++, weights += SKF__TILE_VECTORS) {
        sums filters[SKF__TILE_VECTORS];
        SKF__UNROLL
        for (int32_t v = 0; v < SKF__TILE_VECTORS; v++)
            filters[v] = weights[v];
        SKF__UNROLL
        for (int32_t row = 0; row < rows; row++) {
            const sums values = (sums){0} + in[row * leading];
            SKF__UNROLL
            for (int32_t v = 0; v < SKF__TILE_VECTORS; v++)
                totals[row][v] = skf__add_terms(totals[row][v], values, filters[v]);
        }
    }
    SKF__UNROLL
    for (int32_t row = 0; row < rows; row++) {
        SKF__UNROLL
        for (int32_t v = 0; v < SKF__TILE_VECTORS; v++)
            if (columns > v * SKF__LANES)
                skf__put_first(out + row * p->args->out_channels + v * SKF__LANES,
                               __builtin_convertvector(totals[row][v], skf__floats), columns - v * SKF__LANES);
    }
}

static void multiply_panel(const tiling *p, const skf__int8_term *patches, const skf__int8_term *panel, float *out,
                           int64_t rows, int64_t columns)
{
    for (int64_t row = 0; row < rows;) {
        const skf__int8_term *in = patches + row * p->leading;
        float *first = out + row * p->args->out_channels;
        if (rows - row >= SKF__TILE_ROWS) {
            multiply_tile(p, in, panel, first, SKF__TILE_ROWS, columns);
            row += SKF__TILE_ROWS;
        } else if (rows - row >= 2) {
            multiply_tile(p, in, panel, first, 2, columns);
            row += 2;
        } else {
            multiply_tile(p, in, panel, first, 1, columns);
            row++;
        }
    }
}

static void run_jobs(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const tiling *p = context;
    const skf__conv_args *args = p->args;
    const int64_t width = args->window.axis[2].output;
    skf__int8_term *patches = p->patches + thread * p->block_rows * p->leading;
    for (int64_t job = begin; job < end; job++) {
        const int64_t part = job % p->parts, group = job / p->parts % args->groups;
        const int64_t first = skf__part_start(p->rows, SKF__TILE_ROWS, p->blocks, job / p->parts / args->groups);
        const int64_t rows =
            skf__part_start(p->rows, SKF__TILE_ROWS, p->blocks, job / p->parts / args->groups + 1) - first;
        for (int64_t row = first, count; row < first + rows; row += count) {
            count = skf__min(width - row % width, first + rows - row);
            gather_line(p, (const int8_t *)args->x + group * p->channels, row / width, row % width, count,
                        patches + (row - first) * p->leading);
        }
        float *out = (float *)args->y + first * args->out_channels + group * p->filters;
        for (int64_t panel = skf__part_start(p->panels, 1, p->parts, part);
             panel < skf__part_start(p->panels, 1, p->parts, part + 1); panel++)
            multiply_panel(p, patches, p->weights + (group * p->panels + panel) * p->words * SKF__PANEL * TERMS,
                           out + panel * SKF__PANEL, rows, p->filters - panel * SKF__PANEL);
    }
}

static bool multiply_integers(skf__device *device, const skf__conv_args *args, skf__kept_weights *kept)
{
    tiling p = {args, args->in_channels / args->groups, .filters = args->out_channels / args->groups};
    p.depth = p.channels * skf__window_taps(&args->window);
    p.words = skf__ceil_div(p.depth, TERMS);
    p.leading = TERMS * skf__spread(p.words + CHUNK / TERMS);
    p.rows = args->batch * skf__window_outputs(&args->window);
    p.panels = skf__ceil_div(p.filters, SKF__PANEL);
    const int64_t threads = skf__threads_for((double)skf__max(p.rows, 16) * (double)skf__conv_weights(args));
    p.blocks = skf__ceil_div(p.rows, skf__max(BLOCK_BYTES / (int64_t)sizeof(skf__int8_term) / p.leading, FEWEST_ROWS));
    /* Threads share out whichever is longer, the rows or the filters. */
    p.parts = p.filters > p.rows ? skf__min(threads, p.panels) : 1;
    p.blocks = p.parts > 1 ? p.blocks : skf__round_up(p.blocks, threads);
    p.block_rows = skf__part_start(p.rows, SKF__TILE_ROWS, p.blocks, 1);

    const skf__packing *packing;
    for (int32_t slot = 0; (packing = skf__kept_at(kept, slot)) && packing->forget;)
        slot++;
    const size_t bytes = (size_t)(args->groups * p.panels * p.words * SKF__PANEL) * sizeof(word);
    skf__packing *fresh = packing ? NULL : skf__packing_new(device, bytes);
    SKF__WORKSPACE skf__memory memory =
        skf__allocate(device, (size_t)(skf__cpu_threads() * p.block_rows * p.leading) * sizeof(skf__int8_term));
    if (!memory.data || (!packing && !fresh)) {
        skf__packing_free(fresh);
        return false;
    }
    if (fresh)
        pack_weights(&p, fresh->memory.data, bytes);
    p.weights = (fresh ? fresh : packing)->memory.data;
    p.patches = memory.data;
    skf__note_kernel(TERMS == 2 ? "pairs" : "quads");
    skf__parallel_for(p.blocks * args->groups * p.parts, threads > 1 ? SKF__WHOLE_THREAD : 0, run_jobs, &p);
    if (fresh && !skf__keep_packing(kept, fresh))
        skf__packing_free(fresh);
    return true;
}

bool SKF__SIMD(conv_int8)(skf__device *device, const skf__conv_args *args, skf__kept_weights *kept)
{
    if (skf__has_fast_terms() && args->pass == SKF__CONV_FORWARD && !skf__is_depthwise(args) &&
        skf__int8_sums_fit(args))
        return multiply_integers(device, args, kept);
    return multiply_floats(device, args);
}
