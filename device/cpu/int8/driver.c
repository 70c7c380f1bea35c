/* Takes an int8 convolution through a few images at a time: their sums, and then all that follows from those. */
#include "core/observe/profile.h"
#include "device/cpu/conv/geometry.h"
#include "device/cpu/int8/loops.h"
#include "device/cpu/runtime/cpu.h"
#include "device/cpu/runtime/onednn.h"
#include "device/kernels/norm.h"

enum {
    GROUP_BYTES = 320 << 10, /* of a thread's inputs and sums, for its second-level cache; twice that with AVX-512 */
    FEWEST_ROWS = 48,        /* of sums, that repay a thread for reading all the weights */
    BLOCK = 256,             /* elements that threads share out together */
    RUN_LENGTH = 512,        /* or a little more: of the loops over sums, whose tables stay in the first-level cache */
    QUAD = 4,                /* channels that oneDNN multiplies at once */
};

/* What threads share as they go; atomic. */
typedef struct {
    int64_t next_image;
    uint32_t seen;
    int32_t status; /* oneDNN's */
} progress;

/* The images go in groups. Either each thread takes whole groups `alone`, or all of them work on one at a time. A
 * convolution that treats each cell by itself can be cut anywhere, so its "images" are cells. */
typedef struct {
    skf__device *device;
    const skf__int8_loops *loops;
    skf__int8_finish finish;
    bool by_cells, alone;
    int64_t images, group, threads;
    int64_t read_size, sums_size, rows; /* of an image; the rows are the result's */
    int64_t folded_width;               /* in channels, or 0 */
    skf__onednn_product products[2];    /* for a whole group and for a shorter last one; unused without an entry */
    int8_t *space;                      /* a share for each thread that is alone, or one for all */
    size_t share, sums_at, folded_at, onednn_at, scratch_at;
    progress *progress;
} job;

typedef struct {
    const job *job;
    skf__conv_args conv;
    skf__int8_finish finish;
    int8_t *space;
} group;

/* Without VNNI, oneDNN has no exact kernel for a signed input. */
static bool tries_onednn(const skf__conv_args *conv)
{
    const skf__conv_algorithm forced = *skf__forced_conv_algorithm();
    if (forced != SKF__CONV_BY_RULE)
        return forced == SKF__CONV_ONEDNN;
    return skf__onednn_has_vnni() || conv->dtype == SKF_U8;
}

/* A first layer's few channels would leave most of each quad empty. So the taps along the width become channels. */
static int64_t folded_width(const skf__conv_args *conv)
{
    const skf__window_axis *width = &conv->window.axis[2];
    const bool folds = conv->pass == SKF__CONV_FORWARD && conv->groups == 1 && conv->in_channels < QUAD &&
                       width->kernel > 1 && width->dilation == 1;
    return folds ? skf__ceil_div(width->kernel * conv->in_channels, QUAD) * QUAD : 0;
}

static void pad_weights(int8_t *padded, const skf__conv_args *conv, int64_t width)
{
    const int64_t length = conv->window.axis[2].kernel * conv->in_channels, lines = skf__conv_weights(conv) / length;
    memset(padded, 0, (size_t)(lines * width));
    for (int64_t line = 0; line < lines; line++)
        memcpy(padded + line * width, (const int8_t *)conv->w + line * length, (size_t)length);
}

/* What a cell gets beyond its taps meets weights of zero. */
static void fold_lines(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const group *g = context;
    const skf__window_axis axis = g->conv.window.axis[2];
    const int64_t channels = g->conv.in_channels, width = g->job->folded_width, length = axis.input * channels;
    const int64_t step = axis.stride * channels, last = length - axis.kernel * channels;
    const int8_t *in = (const int8_t *)g->conv.x + begin * length;
    int8_t *out = g->space + g->job->folded_at + begin * axis.output * width;
    for (int64_t line = begin; line < end; line++, in += length) {
        int64_t start = -axis.before * channels;
        for (const int8_t *stop = out + axis.output * width; out < stop;) {
            if (start < 0 || start > last) {
                memset(out, 0, (size_t)width);
                for (int64_t i = skf__max(-start, 0); i < skf__min(length - start, width); i++)
                    out[i] = in[start + i];
                out += width;
                start += step;
            } else if (width == QUAD) {
                for (; start <= last && out < stop; out += QUAD, start += step)
                    memcpy(out, in + start, QUAD);
            } else {
                for (; start <= last && out < stop; out += width, start += step)
                    for (int64_t i = 0; i < width; i += QUAD)
                        memcpy(out + i, in + start + i, QUAD);
            }
        }
    }
}

static void finish_rows(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const group *g = context;
    float *scratch = (float *)(g->space + g->job->scratch_at) + thread * SKF__INT8_SCRATCH_RUNS * g->finish.length;
    const uint32_t seen = g->job->loops->finish(&g->finish, begin, end, scratch);
    if (seen)
        __atomic_fetch_or(&g->job->progress->seen, seen, __ATOMIC_RELAXED);
}

static skf__conv_args conv_of(const job *j, int64_t images)
{
    skf__conv_args conv = j->finish.args->conv;
    conv.bias = NULL;
    conv.batch = j->by_cells ? 1 : images;
    if (j->by_cells)
        conv.window = skf__pointwise_window(images);
    return conv;
}

/* oneDNN's failures go to the progress, since a thread that is alone raises no error. */
static bool run_group(const job *j, int64_t first, int8_t *space)
{
    const skf__int8_args *args = j->finish.args;
    const int64_t count = skf__min(j->group, j->images - first), shared = !j->alone;
    const bool forward = args->conv.pass == SKF__CONV_FORWARD;
    group g = {j, conv_of(j, count), j->finish, space};
    g.finish.first = first * j->rows * g.finish.channels;
    g.finish.sums = j->sums_at ? (float *)(space + j->sums_at) : (float *)args->result.data + g.finish.first;
    int8_t *read = (int8_t *)(forward ? args->conv.x : args->conv.y) + first * j->read_size;
    g.conv.x = forward ? (void *)read : g.finish.sums;
    g.conv.y = forward ? (void *)g.finish.sums : read;
    if (j->folded_width) {
        const skf__window_axis *axis = g.conv.window.axis;
        skf__parallel_for(count * axis[0].input * axis[1].input, shared * axis[2].output * j->folded_width, fold_lines,
                          &g);
        read = space + j->folded_at;
    }
    if (j->products[0].entry) {
        const int32_t status =
            skf__onednn_int8_run(&j->products[count < j->group], read, g.finish.sums, space + j->onednn_at);
        if (status) {
            __atomic_store_n(&j->progress->status, status, __ATOMIC_RELAXED);
            return false;
        }
    } else if (!j->loops->multiply(j->device, &g.conv, args->kept)) {
        return false;
    }
    skf__parallel_for(count * j->rows, shared * 2 * skf__ceil_div(j->sums_size, j->rows), finish_rows, &g);
    return true;
}

static void run_workers(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)begin, (void)end;
    const job *j = context;
    for (int64_t first; (first = __atomic_fetch_add(&j->progress->next_image, j->group, __ATOMIC_RELAXED)) < j->images;)
        run_group(j, first, j->space + (size_t)thread * j->share);
}

static bool run_groups(const job *j)
{
    bool ok = true;
    if (j->alone)
        skf__parallel_for(j->threads, INT32_MAX, run_workers, j);
    /* The log names the kernel once. */
    skf__notes *notes = skf__self()->kernel_notes;
    for (int64_t first = 0; !j->alone && ok && first < j->images; first += j->group) {
        ok = run_group(j, first, j->space);
        skf__self()->kernel_notes = NULL;
    }
    skf__self()->kernel_notes = notes;
    return skf__onednn_check(j->progress->status, "int8") && ok;
}

/* Fills the tables of each step, and after them the signs. */
static void fill_tables(const skf__int8_finish *finish, float *tables)
{
    const skf__int8_args *args = finish->args;
    const int64_t channels = finish->channels, length = finish->length, count = args->step_count * SKF__INT8_TABLES;
    const float *bias = args->conv.bias;
    float *signs = tables + count * length;
    for (int32_t s = 0; s < args->step_count; s++) {
        const float *norm = args->steps[s].coefficients;
        float *table = tables + s * SKF__INT8_TABLES * length;
        for (int64_t c = 0; c < channels; c++) {
            const float scale = norm ? norm[SKF__SCALE * channels + c] : 1, sign = s == 0 ? 1 : signs[c];
            table[SKF__INT8_FACTOR * length + c] = s == 0 ? args->scale * args->weight_scales[c] : 1;
            table[SKF__INT8_BIAS * length + c] = s == 0 && bias ? bias[c] : 0;
            table[SKF__INT8_MEAN * length + c] = norm ? norm[SKF__MEAN * channels + c] : 0;
            table[SKF__INT8_SCALE * length + c] = scale;
            table[SKF__INT8_SHIFT * length + c] = norm ? norm[SKF__SHIFT * channels + c] : 0;
            signs[c] = scale < 0 && !args->steps[s].after_pool ? -sign : sign;
        }
    }
    for (float *table = tables; table < signs; table += length)
        for (int64_t done = channels, total = finish->run * channels; done < total; done *= 2)
            memcpy(table + done, table, (size_t)skf__min(done, total - done) * sizeof(float));
}

/* Only oneDNN's products can run alone, which saves waiting for other threads and reading their caches. */
static void cut_into_groups(job *j, bool by_onednn)
{
    const int64_t weights = skf__conv_weights(&j->finish.args->conv), each = j->images / j->threads;
    const int64_t rows = each * (j->sums_size / j->finish.channels), bytes = j->read_size + 4 * j->sums_size;
    j->alone = by_onednn && rows >= FEWEST_ROWS && (each >= 4 || j->images % j->threads == 0) &&
               each * bytes >= GROUP_BYTES / 8;
    const int64_t cached = skf__cpu_isa() == SKF__ISA_AVX512 ? 2 * GROUP_BYTES : GROUP_BYTES;
    /* Large weights do not stay in the cache, so they should meet many images while they are there. */
    const int64_t budget = skf__max(cached * (j->alone ? 1 : j->threads), 2 * weights);
    const int64_t workers = j->alone ? j->threads : 1;
    const int64_t groups = skf__ceil_div(j->images, workers * skf__max(budget / bytes, 1)) * workers;
    j->group = skf__ceil_div(j->images, groups);
}

/* `padded` receives the weights of a convolution that is folded. */
static skf__onednn_result prepare_onednn(job *j, skf__memory *padded)
{
    const skf__conv_args *whole = &j->finish.args->conv;
    const int64_t width = folded_width(whole);
    if (width) {
        *padded = skf__allocate(j->device, (size_t)(skf__conv_weights(whole) / whole->window.axis[2].kernel * width));
        if (!padded->data)
            return SKF__ONEDNN_FAILED;
        pad_weights(padded->data, whole, width);
    }
    cut_into_groups(j, true);
    for (int32_t last = 0; last <= (j->images % j->group > 0); last++) {
        skf__conv_args conv = conv_of(j, last ? j->images % j->group : j->group);
        if (width) {
            conv.window.axis[2] = skf__pointwise_window(conv.window.axis[2].output).axis[2];
            conv.in_channels = width;
            conv.w = padded->data;
        }
        const skf__onednn_result result =
            skf__onednn_int8_prepare(j->device, &conv, j->finish.args->kept, j->alone, &j->products[last]);
        if (result != SKF__ONEDNN_DONE)
            return result;
    }
    j->folded_width = width;
    skf__note_kernel("onednn");
    return SKF__ONEDNN_DONE;
}

/* Makes room for `bytes` in a thread's share of the workspace, and returns their place. */
static size_t reserve(job *j, int64_t bytes)
{
    const size_t place = j->share;
    j->share += (size_t)skf__ceil_div(bytes, BLOCK) * BLOCK;
    return place;
}

static bool run_job(job *j)
{
    const skf__int8_args *args = j->finish.args;
    const skf__window_axis *axis = args->conv.window.axis;
    const int64_t length = j->finish.length = skf__ceil_div(j->finish.run * j->finish.channels, 16) * 16;
    j->scratch_at = reserve(j, 4 * (j->alone ? 1 : j->threads) * SKF__INT8_SCRATCH_RUNS * length);
    /* Sums that become f32 one for one go straight to the result. */
    j->sums_at =
        args->result.scale == 0 && !args->pool.rank && !args->plane ? 0 : reserve(j, 4 * j->group * j->sums_size);
    j->folded_at = reserve(j, j->folded_width * j->group * axis[0].input * axis[1].input * axis[2].output);
    j->onednn_at = reserve(j, skf__max((int64_t)j->products[0].scratch_bytes, (int64_t)j->products[1].scratch_bytes));
    const size_t shares = j->share * (size_t)(j->alone ? j->threads : 1);
    const int64_t table_floats = args->step_count * SKF__INT8_TABLES * length;
    SKF__WORKSPACE skf__memory memory = skf__allocate(j->device, shares + (size_t)(table_floats + length) * 4);
    j->space = memory.data;
    if (!j->space)
        return false;
    fill_tables(&j->finish, (float *)(j->space + shares));
    j->finish.tables = (float *)(j->space + shares);
    j->finish.signs = j->finish.tables + table_floats;
    return run_groups(j);
}

bool skf__cpu_int8(skf__device *device, const skf__int8_args *args)
{
    const skf__conv_args *conv = &args->conv;
    const skf__channels sums = skf__conv_operand(conv, conv->pass);
    const skf__channels read =
        skf__conv_operand(conv, conv->pass == SKF__CONV_FORWARD ? SKF__CONV_INPUT_GRADIENT : SKF__CONV_FORWARD);
    progress shared = {0};
    job j = {device,
             SKF__BEST(int8_loops),
             {args, sums.channels, .run = skf__ceil_div(RUN_LENGTH, sums.channels)},
             .by_cells = skf__is_pointwise(&conv->window) && !args->pool.rank,
             .threads = skf__cpu_threads(),
             .progress = &shared};
    j.images = j.by_cells ? sums.outer : conv->batch;
    j.read_size = read.outer / j.images * read.channels;
    j.sums_size = sums.outer / j.images * sums.channels;
    j.rows = args->pool.rank ? skf__window_outputs(&args->pool) : sums.outer / j.images;
    SKF__WORKSPACE skf__memory padded = {0};
    const skf__onednn_result prepared = tries_onednn(conv) ? prepare_onednn(&j, &padded) : SKF__ONEDNN_DECLINED;
    if (prepared == SKF__ONEDNN_DECLINED) {
        j.products[0].entry = NULL;
        cut_into_groups(&j, false);
    }
    const bool ok = prepared != SKF__ONEDNN_FAILED && run_job(&j);
    skf__packing_free(j.products[0].unkept);
    skf__packing_free(j.products[1].unkept);
    *args->seen = shared.seen;
    return ok;
}

typedef struct {
    float *floats;
    skf__int8_values bytes;
    int64_t count;
    uint32_t *seen; /* NULL to dequantize */
} conversion;

static void convert_blocks(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const conversion *c = context;
    const int64_t first = begin * BLOCK, count = skf__min(end * BLOCK, c->count) - first;
    int8_t *bytes = (int8_t *)c->bytes.data + first;
    if (c->seen)
        __atomic_fetch_or(c->seen, SKF__BEST(int8_loops)->quantize(bytes, c->floats + first, c->bytes.scale, count),
                          __ATOMIC_RELAXED);
    else
        SKF__BEST(int8_loops)->dequantize(c->floats + first, bytes, c->bytes.scale, count);
}

bool skf__cpu_quantize(skf__device *device, const skf__quantize_args *args)
{
    (void)device;
    *args->seen = 0;
    skf__parallel_for(skf__ceil_div(args->count, BLOCK), BLOCK, convert_blocks,
                      &(conversion){(float *)args->x, args->out, args->count, args->seen});
    return true;
}

bool skf__cpu_dequantize(skf__device *device, const skf__dequantize_args *args)
{
    (void)device;
    skf__parallel_for(skf__ceil_div(args->count, BLOCK), BLOCK, convert_blocks,
                      &(conversion){args->out, args->x, args->count, NULL});
    return true;
}
