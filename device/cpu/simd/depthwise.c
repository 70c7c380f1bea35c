/* Depthwise convolution, vectorized over channels, with a few neighbouring cells in registers at once. */
#include "device/allocator.h"
#include "device/cpu/simd/conv.h"

enum {
    CELLS = 4,
    VECTORS = 2,
    SEGMENT = 256, /* positions along the width in one item of work */
    FLUSH_CELLS =
        2048 /* after which the weight gradient's running sums are set aside, so that they keep their digits */
};

typedef struct {
    const skf__conv_args *args;
    float *read, *written; /* the weight gradient reads both */
    float *weights;        /* [taps][padded]; for the weight gradient, two such for each worker */
    int64_t channels, padded;
    int64_t rows, segments, workers;
} plan;

/* The taps that are inside the read activation, for some cells of one row. */
typedef struct {
    int64_t taps[SKF__WINDOW_AXES], read_step[SKF__WINDOW_AXES], weight_step[SKF__WINDOW_AXES];
    const float *read;
    float *weights, *written;
    int64_t read_cell, written_cell; /* from one cell to the next */
    const float *bias;
} stencil;

/* The arguments after `channel` are constants, but for `lanes` in the last vector of the channels. */
SKF__INLINE void run_vectors(const stencil *s, int64_t channel, bool correlates, int32_t cells, int32_t vectors,
                             int64_t lanes)
{
    skf__floats values[CELLS][VECTORS];
    float *written = s->written + channel;
    const int64_t read_cell = s->read_cell, written_cell = s->written_cell;
    SKF__UNROLL
    for (int32_t v = 0; v < vectors; v++) {
        const skf__floats bias = s->bias ? skf__get_first(s->bias + channel + v * SKF__LANES, lanes) : (skf__floats){0};
        SKF__UNROLL
        for (int32_t i = 0; i < cells; i++)
            values[i][v] = correlates ? skf__get_first(written + i * written_cell + v * SKF__LANES, lanes) : bias;
    }
    const int64_t read_step = s->read_step[2], weight_step = s->weight_step[2], width = s->taps[2];
    for (int64_t z = 0; z < s->taps[0]; z++)
        for (int64_t y = 0; y < s->taps[1]; y++) {
            const float *read = s->read + z * s->read_step[0] + y * s->read_step[1] + channel;
            float *weights = s->weights + z * s->weight_step[0] + y * s->weight_step[1] + channel;
            for (int64_t x = 0; x < width; x++, read += read_step, weights += weight_step) {
                SKF__UNROLL
                for (int32_t v = 0; v < vectors; v++) {
                    skf__floats weight = skf__get(weights + v * SKF__LANES);
                    SKF__UNROLL
                    for (int32_t i = 0; i < cells; i++) {
                        const skf__floats input = skf__get_first(read + i * read_cell + v * SKF__LANES, lanes);
                        if (correlates)
                            weight += input * values[i][v];
                        else
                            values[i][v] += input * weight;
                    }
                    if (correlates)
                        skf__put(weights + v * SKF__LANES, weight);
                }
            }
        }
    if (correlates)
        return;
    SKF__UNROLL
    for (int32_t i = 0; i < cells; i++) {
        SKF__UNROLL
        for (int32_t v = 0; v < vectors; v++)
            skf__put_first(written + i * written_cell + v * SKF__LANES, values[i][v], lanes);
    }
}

SKF__INLINE void run_channels(const stencil *s, int64_t channels, bool correlates, int32_t cells)
{
    int64_t channel = 0;
    for (; channel + VECTORS * SKF__LANES <= channels; channel += VECTORS * SKF__LANES)
        run_vectors(s, channel, correlates, cells, VECTORS, SKF__LANES);
    for (; channel < channels; channel += SKF__LANES)
        run_vectors(s, channel, correlates, cells, 1, channels - channel);
}

static void run_cells(const stencil *s, int64_t channels, bool correlates, int32_t cells)
{
    if (correlates && cells == CELLS)
        run_channels(s, channels, true, CELLS);
    else if (correlates)
        run_channels(s, channels, true, 1);
    else if (cells == CELLS)
        run_channels(s, channels, false, CELLS);
    else
        run_channels(s, channels, false, 1);
}

/* Narrows the stencil along one axis to the taps of a position that are inside. A cell is `cell` floats of the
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

static void run_segment(const plan *p, const stencil *row, const skf__stencil_axis *width, int64_t segment)
{
    const bool correlates = p->args->pass == SKF__CONV_WEIGHT_GRADIENT;
    const int64_t end = skf__min(width->positions, (segment + 1) * SEGMENT), channels = p->channels;
    const int64_t reach = (CELLS - 1) * width->stride + (width->taps - 1) * width->spacing;
    stencil s = *row;
    s.read_cell = width->stride * channels;
    s.written_cell = width->step * channels;
    for (int64_t x = segment * SEGMENT; x < end;) {
        const int64_t start = x * width->stride + width->offset;
        const int32_t cells = x + CELLS <= end && start >= 0 && start + reach < width->length ? CELLS : 1;
        s.read = row->read;
        s.weights = row->weights;
        s.written = row->written + (width->first + x * width->step) * channels;
        narrow(&s, 2, width, x, channels, p->padded);
        run_cells(&s, channels, correlates, cells);
        x += cells;
    }
}

/* Runs one segment of one row of the written activation. */
static void run_item(const plan *p, int64_t item, float *weights)
{
    const skf__window_axis *axes = p->args->window.axis;
    const bool backwards = p->args->pass == SKF__CONV_INPUT_GRADIENT;
    const int64_t index = item / p->segments, segment = item % p->segments;
    const int64_t width = backwards ? axes[2].input : axes[2].output;
    stencil row = {.read = p->read, .weights = weights, .bias = p->args->bias};
    row.written = p->written + index * width * p->channels;
    int64_t rest = index, cell = (backwards ? axes[2].output : axes[2].input) * p->channels;
    int64_t tap = axes[2].kernel * p->padded;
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
    for (int64_t phase = 0; phase < (backwards ? skf__phases(&axes[2]) : 1); phase++) {
        const skf__stencil_axis axis =
            backwards ? skf__gradient_stencil(&axes[2], phase) : skf__forward_stencil(&axes[2]);
        run_segment(p, &row, &axis, segment);
    }
    const int64_t span = SEGMENT * (backwards ? axes[2].stride : 1), first = segment * span;
    skf__apply_epilogue(p->args->epilogue, row.written + first * p->channels,
                        skf__min(span, width - first) * p->channels);
}

static void run_workers(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const plan *p = context;
    const int64_t items = p->rows * p->segments, size = skf__window_taps(&p->args->window) * p->padded;
    const int64_t flush_items = FLUSH_CELLS / skf__min(p->args->window.axis[2].output, SEGMENT);
    for (int64_t worker = begin; worker < end; worker++) {
        int64_t item = skf__part_start(items, 1, p->workers, worker);
        const int64_t last = skf__part_start(items, 1, p->workers, worker + 1);
        if (p->args->pass != SKF__CONV_WEIGHT_GRADIENT) {
            for (; item < last; item++)
                run_item(p, item, p->weights);
            continue;
        }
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

static bool one_filter_each(skf__device *device, const skf__conv_args *args)
{
    const skf__window_axis *width = &args->window.axis[2];
    const bool backwards = args->pass == SKF__CONV_INPUT_GRADIENT, correlates = args->pass == SKF__CONV_WEIGHT_GRADIENT;
    plan p = {.args = args,
              .read = backwards ? args->y : args->x,
              .written = backwards ? args->x : args->y,
              .channels = args->out_channels,
              .padded = skf__round_up(args->out_channels, SKF__LINE_FLOATS),
              .rows = args->batch * (backwards ? skf__window_inputs(&args->window) / width->input
                                               : skf__window_outputs(&args->window) / width->output),
              .segments =
                  skf__ceil_div(backwards ? skf__ceil_div(width->input, width->stride) : width->output, SEGMENT),
              .workers = skf__threads_for(4 * skf__conv_multiplies(args))};
    const int64_t taps = skf__window_taps(&args->window), size = taps * p.padded;
    SKF__WORKSPACE skf__memory memory =
        skf__allocate(device, (size_t)(size * (correlates ? 2 * p.workers : 1)) * sizeof(float));
    if (!memory.data)
        return false;
    p.weights = memory.data;
    if (!correlates) {
        memset(p.weights, 0, (size_t)size * sizeof(float));
        SKF__SIMD(transpose)(p.weights, p.padded, args->w, taps, p.channels, taps);
    }
    skf__parallel_for(p.workers, SKF__WHOLE_THREAD, run_workers, &p);
    if (correlates) {
        SKF__SIMD(sum_parts)(p.weights, p.weights, 2 * size, p.workers, size);
        SKF__SIMD(transpose)(args->w, taps, p.weights, p.padded, taps, p.channels);
    }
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
