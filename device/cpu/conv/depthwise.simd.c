/* Depthwise convolution, vectorized over channels, with a few neighbouring cells in registers at once. Groups of a few
 * channels go the same way, once for each member, which is first spread over its group's lanes. */
#include "device/allocator.h"
#include "device/cpu/conv/conv.h"

enum {
    CELLS = 4,
    VECTORS = 2,
    SMALL = 3,     /* taps along each of two axes, whose weights fit in the registers */
    SPAN = 16,     /* cells that such weights stay there for */
    SEGMENT = 256, /* positions along the width in one item of work */
    FLUSH_CELLS =
        2048 /* after which the weight gradient's running sums are set aside, so that they keep their digits */
};

typedef struct {
    const skf__conv_args *args;
    void *read, *written;  /* the weight gradient reads both */
    float *weights, *bias; /* [taps][members][padded] and [padded]; a gradient has two of the first for each worker */
    int64_t channels, padded, members;
    int64_t rows, segments, workers;
    int64_t *next_job;
} tiling;

/* Memory that the next row will need, and how many cache lines of it to fetch for each that this row writes. */
typedef struct {
    const char *read, *written;
    int64_t read_lines;
} lookahead;

/* The taps that are inside the read activation, for some cells of one row. Activations are addressed in bytes. */
typedef struct {
    int64_t taps[SKF__WINDOW_AXES], read_step[SKF__WINDOW_AXES], weight_step[SKF__WINDOW_AXES];
    const char *read;
    char *written;
    float *weights;
    int64_t read_cell, written_cell; /* from one cell to the next */
    int64_t padded, members;
    const float *bias;
    lookahead *ahead;
} stencil;

/* With AVX2, only a group that FILLS a vector spans both of its halves. */
typedef enum { SINGLE, NARROW, FILLS } grouping;

/* What a copy of the inner loop is compiled for. `sliding` is three taps along the width, at stride and dilation 1. */
typedef struct {
    bool correlates, bf16, sliding;
    int32_t cells;
    grouping groups;
} variant;

SKF__INLINE skf__floats get(variant v, const char *cell, int64_t channel, int64_t lanes)
{
    return v.bf16 ? skf__get_bf16((const uint16_t *)cell + channel)
                  : skf__get_first((const float *)cell + channel, lanes);
}

/* Each lane gets one member of its group. */
SKF__INLINE skf__floats get_member(variant v, const stencil *s, const char *cell, int64_t channel, int64_t lanes,
                                   int32_t member)
{
    const skf__floats values = get(v, cell, channel, lanes);
    if (v.groups == SINGLE)
        return values;
    skf__float_words sources;
    for (uint32_t lane = 0; lane < SKF__LANES; lane++)
        sources[lane] = lane;
    sources = (sources & -(uint32_t)s->members) + (uint32_t)member;
    if (SKF__LANES == 8 && v.groups == FILLS)
        return ((const float *)cell)[channel + member] - (skf__floats){0};
    return skf__shuffle(values, sources);
}

/* Runs the taps along the width for one vector of channels and one member. */
SKF__INLINE void run_taps(variant v, const stencil *s, const char *read, float *weights, int64_t channel, int64_t lanes,
                          int32_t member, skf__floats values[CELLS])
{
    skf__floats inputs[CELLS + 2];
    SKF__UNROLL
    for (int32_t i = 0; i < CELLS + 2; i++)
        if (v.sliding)
            inputs[i] = get_member(v, s, read + i * s->read_cell, channel, lanes, member);
    const int64_t taps = v.sliding ? 3 : s->taps[2];
    weights += member * s->padded;
    for (int64_t x = 0; x < taps; x++, read += s->read_step[2], weights += s->weight_step[2]) {
        skf__floats weight = skf__get(weights + channel);
        SKF__UNROLL
        for (int32_t i = 0; i < v.cells; i++) {
            const skf__floats input =
                v.sliding ? inputs[i + x] : get_member(v, s, read + i * s->read_cell, channel, lanes, member);
            if (v.correlates)
                weight += input * values[i];
            else
                values[i] += input * weight;
        }
        if (v.correlates)
            skf__put(weights + channel, weight);
    }
}

/* `vectors` is a constant, and so is `lanes` unless this is the last vector of the channels. */
SKF__INLINE void run_vectors(variant v, const stencil *s, int64_t channel, int32_t vectors, int64_t lanes)
{
    skf__floats values[VECTORS][CELLS];
    SKF__UNROLL
    for (int32_t j = 0; j < vectors; j++) {
        SKF__UNROLL
        for (int32_t i = 0; i < v.cells; i++)
            values[j][i] = v.correlates ? get(v, s->written + i * s->written_cell, channel + j * SKF__LANES, lanes)
                                        : skf__get(s->bias + channel + j * SKF__LANES);
    }
    for (int64_t z = 0; z < s->taps[0]; z++) {
        const char *read = s->read + z * s->read_step[0];
        float *weights = s->weights + z * s->weight_step[0];
        for (int64_t y = 0; y < s->taps[1]; y++, read += s->read_step[1], weights += s->weight_step[1])
            for (int32_t member = 0; member < (v.groups == SINGLE ? 1 : s->members); member++) {
                SKF__UNROLL
                for (int32_t j = 0; j < vectors; j++)
                    run_taps(v, s, read, weights, channel + j * SKF__LANES, lanes, member, values[j]);
            }
    }
    if (v.correlates)
        return;
    SKF__UNROLL
    for (int32_t i = 0; i < v.cells; i++) {
        char *cell = s->written + i * s->written_cell;
        SKF__UNROLL
        for (int32_t j = 0; j < vectors; j++) {
            if (v.bf16)
                skf__put_bf16((uint16_t *)cell + channel + j * SKF__LANES, values[j][i]);
            else
                skf__put_first((float *)cell + channel + j * SKF__LANES, values[j][i], lanes);
        }
    }
}

SKF__INLINE void run_channels(variant v, const stencil *given, int64_t channels)
{
    const stencil s = *given;
    const int32_t bytes = v.cells * VECTORS * SKF__LANES * (v.bf16 ? 2 : 4);
    lookahead ahead = *s.ahead;
    int64_t channel = 0;
    for (; channel + VECTORS * SKF__LANES <= channels; channel += VECTORS * SKF__LANES) {
        for (int64_t i = 0; i < ahead.read_lines; i++, ahead.read += bytes)
            skf__prefetch((const float *)ahead.read, bytes / 4);
        skf__prefetch((const float *)ahead.written, bytes / 4);
        ahead.written += bytes;
        run_vectors(v, &s, channel, VECTORS, SKF__LANES);
    }
    *s.ahead = ahead;
    for (; channel < channels; channel += SKF__LANES)
        run_vectors(v, &s, channel, 1, channels - channel);
}

SKF__INLINE void run_shape(bool correlates, bool bf16, grouping groups, const stencil *s, int64_t channels,
                           int32_t cells)
{
    if (cells == CELLS && s->taps[2] == 3 && s->read_step[2] == s->read_cell)
        run_channels((variant){correlates, bf16, true, CELLS, groups}, s, channels);
    else if (cells == CELLS)
        run_channels((variant){correlates, bf16, false, CELLS, groups}, s, channels);
    else
        run_channels((variant){correlates, bf16, false, 1, groups}, s, channels);
}

static void run_single_channels(const tiling *p, const stencil *s, int32_t cells)
{
    const bool correlates = p->args->pass == SKF__CONV_WEIGHT_GRADIENT, bf16 = p->args->dtype == SKF_BF16;
    if (correlates && bf16)
        run_shape(true, true, SINGLE, s, p->channels, cells);
    else if (correlates)
        run_shape(true, false, SINGLE, s, p->channels, cells);
    else if (bf16)
        run_shape(false, true, SINGLE, s, p->channels, cells);
    else
        run_shape(false, false, SINGLE, s, p->channels, cells);
}

/* Apart from the other, whose loops would lose registers to these. */
__attribute__((noinline)) static void run_groups(const tiling *p, const stencil *s, int32_t cells)
{
    const bool correlates = p->args->pass == SKF__CONV_WEIGHT_GRADIENT, fills = SKF__LANES == 8 && p->members == 8;
    if (correlates && fills)
        run_shape(true, false, FILLS, s, p->channels, cells);
    else if (correlates)
        run_shape(true, false, NARROW, s, p->channels, cells);
    else if (fills)
        run_shape(false, false, FILLS, s, p->channels, cells);
    else
        run_shape(false, false, NARROW, s, p->channels, cells);
}

/* One vector of channels along a span of cells, with `high` by `wide` weights, or their sums, in registers. */
SKF__INLINE void run_span_vector(variant v, int32_t high, int32_t wide, const stencil *s, lookahead *ahead,
                                 int64_t channel, int64_t cells)
{
    skf__floats weights[SMALL][SMALL];
    const char *rows[SMALL];
    SKF__UNROLL
    for (int32_t y = 0; y < high; y++) {
        rows[y] = s->read + y * s->read_step[1];
        SKF__UNROLL
        for (int32_t x = 0; x < wide; x++)
            weights[y][x] = skf__get(s->weights + y * s->weight_step[1] + x * s->weight_step[2] + channel);
    }
    const int32_t bytes = SKF__LANES * (v.bf16 ? 2 : 4);
    const skf__floats bias = skf__get(s->bias + channel);
    char *cell = s->written;
    for (; cells > 0; cells--, cell += s->written_cell, ahead->written += bytes) {
        __builtin_prefetch(ahead->written, 0, 2);
        __builtin_prefetch(ahead->read, 0, 2);
        ahead->read += bytes;
        for (int64_t i = 1; SKF__UNLIKELY(i < ahead->read_lines); i++, ahead->read += bytes)
            __builtin_prefetch(ahead->read, 0, 2);
        skf__floats value = v.correlates ? get(v, cell, channel, SKF__LANES) : bias;
        SKF__UNROLL
        for (int32_t y = 0; y < high; y++) {
            SKF__UNROLL
            for (int32_t x = 0; x < wide; x++) {
                const skf__floats input = get(v, rows[y] + x * s->read_step[2], channel, SKF__LANES);
                if (v.correlates)
                    weights[y][x] += input * value;
                else
                    value += input * weights[y][x];
            }
            rows[y] += s->read_cell;
        }
        if (!v.correlates && v.bf16)
            skf__put_bf16((uint16_t *)cell + channel, value);
        else if (!v.correlates)
            skf__put((float *)cell + channel, value);
    }
    if (!v.correlates)
        return;
    SKF__UNROLL
    for (int32_t i = 0; i < high * wide; i++)
        skf__put(s->weights + i / wide * s->weight_step[1] + i % wide * s->weight_step[2] + channel,
                 weights[i / wide][i % wide]);
}

SKF__INLINE void run_span_of(variant v, const stencil *given, int64_t channels, int64_t cells)
{
    const stencil s = *given;
    lookahead ahead = *s.ahead;
    SKF__UNROLL
    for (int32_t i = 0; i < SMALL * SMALL; i++)
        if (s.taps[1] == i / SMALL + 1 && s.taps[2] == i % SMALL + 1)
            for (int64_t channel = 0; channel < channels; channel += SKF__LANES)
                run_span_vector(v, i / SMALL + 1, i % SMALL + 1, &s, &ahead, channel, cells);
    *s.ahead = ahead;
}

__attribute__((noinline)) static void run_span(const tiling *p, const stencil *s, int64_t cells)
{
    const bool correlates = p->args->pass == SKF__CONV_WEIGHT_GRADIENT, bf16 = p->args->dtype == SKF_BF16;
    if (correlates && bf16)
        run_span_of((variant){.correlates = true, .bf16 = true}, s, p->channels, cells);
    else if (correlates)
        run_span_of((variant){.correlates = true}, s, p->channels, cells);
    else if (bf16)
        run_span_of((variant){.bf16 = true}, s, p->channels, cells);
    else
        run_span_of((variant){.bf16 = false}, s, p->channels, cells);
}

static bool has_small_window(const tiling *p, const stencil *s)
{
    return p->members == 1 && p->channels % SKF__LANES == 0 && s->taps[0] == 1 && s->taps[1] > 0 &&
           s->taps[1] <= SMALL && s->taps[2] > 0 && s->taps[2] <= SMALL;
}

/* Narrows the stencil along one axis to the taps of a position that are inside. A cell is `cell` bytes of the
 * activation along it, and a tap `tap` floats of the weights. */
SKF__INLINE void narrow(stencil *s, int32_t i, const skf__stencil_axis *axis, int64_t position, int64_t cell,
                        int64_t tap)
{
    const int64_t start = position * axis->stride + axis->offset, room = axis->length - start;
    const int64_t first = start >= 0 ? 0 : skf__ceil_div(-start, axis->spacing);
    const int64_t end =
        room > (axis->taps - 1) * axis->spacing ? axis->taps : skf__ceil_div(skf__max(room, 0), axis->spacing);
    s->taps[i] = skf__max(end - first, 0);
    s->read_step[i] = axis->spacing * cell;
    s->weight_step[i] = axis->tap_step * tap;
    if (end > first) {
        s->read += (start + first * axis->spacing) * cell;
        s->weights += (axis->first_tap + first * axis->tap_step) * tap;
    }
}

static int64_t cell_bytes(const tiling *p)
{
    return p->channels * (int64_t)skf__dtype_size(p->args->dtype);
}

static void run_segment(const tiling *p, const stencil *row, const skf__stencil_axis *width, int64_t segment)
{
    const int64_t end = skf__min(width->positions, (segment + 1) * SEGMENT), cell = cell_bytes(p);
    const int64_t room = width->length - 1 - (width->taps - 1) * width->spacing - width->offset;
    const int64_t last_inside = room < 0 ? -1 : room / width->stride;
    stencil s = *row;
    s.read_cell = width->stride * cell;
    s.written_cell = width->step * cell;
    for (int64_t x = segment * SEGMENT; x < end;) {
        const int64_t start = x * width->stride + width->offset;
        /* The cells from here on whose windows lie wholly inside. */
        const int64_t inside = start < 0 ? 0 : skf__min(end, last_inside + 1) - x;
        int32_t cells = inside >= CELLS ? CELLS : 1;
        s.read = row->read;
        s.weights = row->weights;
        s.written = row->written + (width->first + x * width->step) * cell;
        narrow(&s, 2, width, x, cell, p->members * p->padded);
        if (has_small_window(p, &s)) {
            cells = (int32_t)skf__max(skf__min(inside, SPAN), 1);
            run_span(p, &s, cells);
        } else if (p->members > 1) {
            run_groups(p, &s, cells);
        } else {
            run_single_channels(p, &s, cells);
        }
        x += cells;
    }
}

/* Runs one segment of one row of the written activation. */
static void run_item(const tiling *p, int64_t item, float *weights)
{
    const skf__window_axis *axes = p->args->window.axis;
    const bool backwards = p->args->pass == SKF__CONV_INPUT_GRADIENT;
    const int64_t index = item / p->segments, segment = item % p->segments;
    const int64_t width = backwards ? axes[2].input : axes[2].output;
    const int64_t span = SEGMENT * (backwards ? axes[2].stride : 1), first = segment * span;
    lookahead ahead;
    stencil row = {.read = p->read,
                   .weights = weights,
                   .padded = p->padded,
                   .members = p->members,
                   .bias = p->bias,
                   .ahead = &ahead};
    row.written = (char *)p->written + index * width * cell_bytes(p);
    int64_t rest = index, cell = (backwards ? axes[2].output : axes[2].input) * cell_bytes(p);
    int64_t tap = axes[2].kernel * p->members * p->padded;
    for (int32_t i = 1; i >= 0; i--) {
        const int64_t length = backwards ? axes[i].input : axes[i].output, at = rest % length;
        const skf__stencil_axis axis =
            backwards ? skf__gradient_stencil(&axes[i], at % axes[i].stride) : skf__forward_stencil(&axes[i]);
        narrow(&row, i, &axis, at / axis.step, cell, tap);
        rest /= length;
        cell *= axis.length;
        tap *= axes[i].kernel;
    }
    row.read += rest * cell;
    /* What comes next in memory is the rest of a long row, or else the row below the last one. */
    const int64_t next = p->segments > 1 ? first + span : width;
    ahead.written = row.written + next * cell_bytes(p);
    ahead.read = row.read + (row.taps[1] - 1) * row.read_step[1] +
                 (p->segments > 1 ? (segment + 1) * SEGMENT * (backwards ? 1 : axes[2].stride) * cell_bytes(p)
                                  : row.read_step[1]);
    ahead.read_lines = backwards ? 1 : skf__min(axes[1].stride * axes[2].stride, 4);
    for (int64_t phase = 0; phase < (backwards ? skf__phases(&axes[2]) : 1); phase++) {
        const skf__stencil_axis axis =
            backwards ? skf__gradient_stencil(&axes[2], phase) : skf__forward_stencil(&axes[2]);
        run_segment(p, &row, &axis, segment);
    }
    if (p->args->dtype == SKF_F32)
        skf__apply_epilogue(p->args->epilogue, (float *)row.written + first * p->channels,
                            skf__min(span, width - first) * p->channels);
}

static void run_workers(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const tiling *p = context;
    const int64_t items = p->rows * p->segments, size = skf__window_taps(&p->args->window) * p->members * p->padded;
    const int64_t flush_items = FLUSH_CELLS / skf__min(p->args->window.axis[2].output, SEGMENT);
    if (p->args->pass != SKF__CONV_WEIGHT_GRADIENT) {
        const int64_t bundle = skf__ceil_div(items, 16 * p->workers);
        for (int64_t first; (first = skf__take_job(p->next_job) * bundle) < items;)
            for (int64_t item = first; item < skf__min(first + bundle, items); item++)
                run_item(p, item, p->weights);
        return;
    }
    for (int64_t worker = begin; worker < end; worker++) {
        int64_t item = skf__part_start(items, 1, p->workers, worker);
        const int64_t last = skf__part_start(items, 1, p->workers, worker + 1);
        float *total = p->weights + worker * 2 * size, *running = total + size;
        memset(total, 0, (size_t)size * sizeof(float));
        while (item < last) {
            memset(running, 0, (size_t)size * sizeof(float));
            for (const int64_t stop = skf__min(item + flush_items, last); item < stop; item++)
                run_item(p, item, running);
            for (int64_t i = 0; i < size; i++)
                total[i] += running[i];
        }
    }
}

/* The input gradient reads the member that the forward pass writes, so each group's weights at a tap are transposed. */
static void swap_members(const tiling *p, int64_t taps)
{
    for (float *tap = p->weights; taps > 0; taps--, tap += p->members * p->padded)
        for (int64_t a = 1; a < p->members; a++)
            for (int64_t b = 0; b < a; b++)
                for (float *group = tap; group < tap + p->channels; group += p->members) {
                    const float weight = group[a * p->padded + b];
                    group[a * p->padded + b] = group[b * p->padded + a];
                    group[b * p->padded + a] = weight;
                }
}

static bool one_filter_each(skf__device *device, const skf__conv_args *args)
{
    const skf__window_axis *width = &args->window.axis[2];
    const bool backwards = args->pass == SKF__CONV_INPUT_GRADIENT, correlates = args->pass == SKF__CONV_WEIGHT_GRADIENT;
    int64_t next_job = 0;
    tiling p = {.args = args,
                .next_job = &next_job,
                .read = backwards ? args->y : args->x,
                .written = backwards ? args->x : args->y,
                .channels = args->out_channels,
                .padded = skf__round_up(args->out_channels, SKF__LINE_FLOATS),
                .members = args->in_channels / args->groups,
                .rows = args->batch * (backwards ? skf__window_inputs(&args->window) / width->input
                                                 : skf__window_outputs(&args->window) / width->output),
                .segments =
                    skf__ceil_div(backwards ? skf__ceil_div(width->input, width->stride) : width->output, SEGMENT),
                .workers = skf__threads_for(4 * skf__conv_multiplies(args))};
    const int64_t length = skf__window_taps(&args->window) * p.members,
                  size = length * p.padded; /* of a filter, and all */
    const int64_t sums = size * (correlates ? 2 * p.workers : 1), weights = length * p.channels;
    SKF__WORKSPACE skf__memory memory = skf__allocate(device, (size_t)(sums + p.padded + weights) * sizeof(float));
    if (!memory.data)
        return false;
    p.weights = memory.data;
    p.bias = p.weights + sums;
    float *filters = p.bias + p.padded;
    if (!correlates) {
        memset(p.weights, 0, (size_t)(size + p.padded) * sizeof(float));
        const float *given = SKF__SIMD(load)(filters, SKF_F32, args->w, args->dtype, 1, weights);
        SKF__SIMD(transpose)(p.weights, p.padded, given, length, p.channels, length);
        if (backwards)
            swap_members(&p, skf__window_taps(&args->window));
        for (int64_t i = 0; args->bias && i < p.channels; i++)
            p.bias[i] = (float)skf__load_double(args->bias, args->dtype, i);
    }
    skf__parallel_for(p.workers, SKF__WHOLE_THREAD, run_workers, &p);
    if (!correlates)
        return args->dtype == SKF_F32 ||
               skf__finish_product(device, skf__conv_operand(args, args->pass), NULL, args->epilogue);
    SKF__SIMD(sum_parts)(p.weights, p.weights, 2 * size, p.workers, size);
    SKF__SIMD(transpose)(filters, length, p.weights, p.padded, length, p.channels);
    SKF__SIMD(store)(args->w, args->dtype, 1, filters, SKF_F32, weights);
    return true;
}

/* x, and a copy of it with each channel once for every filter that reads it. */
typedef struct {
    const skf__conv_args *args;
    float *repeated;
} repetition;

static void repeat_channels(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const repetition *r = context;
    const int64_t channels = r->args->in_channels, times = r->args->out_channels / channels;
    const float *x = r->args->x;
    for (int64_t i = begin * channels; i < end * channels; i++)
        for (int64_t j = 0; j < times; j++)
            r->repeated[i * times + j] = x[i];
}

static void sum_channels(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const repetition *r = context;
    const int64_t channels = r->args->in_channels, times = r->args->out_channels / channels;
    const float *bias = r->args->bias, *repeated = r->repeated + begin * channels * times;
    float *x = (float *)r->args->x + begin * channels;
    for (int64_t cell = 0; cell < end - begin; cell++)
        for (int64_t channel = 0; channel < channels; channel++) {
            float sum = bias ? bias[channel] : 0;
            for (int64_t j = 0; j < times; j++)
                sum += *repeated++;
            x[cell * channels + channel] = sum;
        }
    skf__apply_epilogue(r->args->epilogue, x, (end - begin) * channels);
}

bool SKF__SIMD(conv_depthwise)(skf__device *device, const skf__conv_args *args)
{
    if (args->out_channels == args->in_channels)
        return one_filter_each(device, args);
    const int64_t cells = args->batch * skf__window_inputs(&args->window);
    SKF__WORKSPACE skf__memory memory = skf__allocate(device, (size_t)(cells * args->out_channels) * sizeof(float));
    if (!memory.data)
        return false;
    const repetition r = {args, memory.data};
    skf__conv_args repeated = *args;
    repeated.in_channels = repeated.groups = args->out_channels;
    repeated.x = memory.data;
    if (args->pass != SKF__CONV_INPUT_GRADIENT) {
        skf__parallel_for(cells, args->out_channels, repeat_channels, &r);
        return one_filter_each(device, &repeated);
    }
    repeated.bias = NULL;
    repeated.epilogue = 0;
    if (!one_filter_each(device, &repeated))
        return false;
    skf__parallel_for(cells, args->out_channels, sum_channels, &r);
    return true;
}
