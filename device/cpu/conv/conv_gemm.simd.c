/* Convolution as matrix products over patches that are gathered a cache's worth at a time. */
#include "device/allocator.h"
#include "device/cpu/conv/conv.h"
#include "device/cpu/product/gemm.h"

/* The patches of one group are a matrix with a line for each position, of [taps..., group_channels]. */
typedef struct {
    const skf__conv_args *args;
    skf__stencil_axis axis[SKF__WINDOW_AXES];
    int64_t channels, group_channels; /* of the activation that is read */
    int64_t written_channels;
} stencil;

typedef struct {
    int64_t image, at[SKF__WINDOW_AXES];
} position;

static position position_of(const stencil *s, int64_t line)
{
    position p;
    for (int32_t i = SKF__WINDOW_AXES - 1; i >= 0; i--) {
        p.at[i] = line % s->axis[i].positions;
        line /= s->axis[i].positions;
    }
    p.image = line;
    return p;
}

static void next_row(const stencil *s, position *p)
{
    p->at[2] = 0;
    if (++p->at[1] < s->axis[1].positions)
        return;
    p->at[1] = 0;
    if (++p->at[0] < s->axis[0].positions)
        return;
    p->at[0] = 0;
    p->image++;
}

/* Runs of `length` floats, for one line after another. Copying one may write up to a vector too far. */
typedef struct {
    float *out;
    int64_t out_leading, count, length;
    const float *row;
    int64_t start, step; /* of the runs within the row */
    int64_t row_length;  /* cells outside the row are zeros */
    int64_t readable;    /* floats from the row's start to the end of its tensor */
} runs;

static void copy_clipped(float *out, const float *row, int64_t row_length, int64_t start, int64_t length)
{
    const int64_t begin = skf__min(skf__max(-start, 0), length);
    const int64_t end = skf__max(skf__min(row_length - start, length), begin);
    for (int64_t i = 0; i < begin; i += SKF__LANES)
        skf__put(out + i, (skf__floats){0});
    int64_t i = begin;
    for (; i < end; i += SKF__LANES)
        skf__put(out + i, skf__get_first(row + start + i, end - i));
    for (; i < length; i += SKF__LANES)
        skf__put(out + i, (skf__floats){0});
}

/* `vectors` is how many cover a run, or 0 if that is not a constant. */
SKF__INLINE void copy_runs_of(runs r, int32_t vectors)
{
    const int64_t padded = vectors ? vectors * SKF__LANES : skf__round_up(r.length, SKF__LANES);
    const int64_t last = skf__min(r.row_length - r.length, r.readable - padded);
    while (r.count > 0) {
        for (; r.count > 0 && r.start >= 0 && r.start <= last; r.count--, r.start += r.step, r.out += r.out_leading)
            for (int64_t i = 0; i < padded; i += SKF__LANES) {
                skf__put(r.out + i, skf__get(r.row + r.start + i));
                __asm__(""); /* or the loop becomes a call of memcpy */
            }
        if (r.count-- > 0)
            copy_clipped(r.out, r.row, r.row_length, r.start, r.length);
        r.start += r.step;
        r.out += r.out_leading;
    }
}

SKF__INLINE void copy_runs(runs r)
{
    if (r.length <= SKF__LANES)
        copy_runs_of(r, 1);
    else if (r.length <= 2 * SKF__LANES)
        copy_runs_of(r, 2);
    else
        copy_runs_of(r, 0);
}

static void gather_patches(const void *context, const float *data, skf__piece piece, float *out, int64_t out_leading)
{
    const stencil *s = context;
    const skf__stencil_axis *depth = &s->axis[0], *height = &s->axis[1], *width = &s->axis[2];
    /* A run is dense in the source: one tap, or all the taps along the width if they are neighbours. */
    const bool joined = s->group_channels == s->channels && width->spacing == 1;
    const int64_t run_length = s->group_channels * (joined ? width->taps : 1), row_runs = joined ? 1 : width->taps;
    const int64_t row_length = (width->length - 1) * s->channels + s->group_channels;
    const int64_t readable =
        (s->args->batch * depth->length * height->length - 1) * width->length * s->channels + row_length;
    const int64_t first_run = piece.first / run_length, first_skip = piece.first % run_length;
    const int64_t first_tap[] = {first_run / row_runs / height->taps, first_run / row_runs % height->taps,
                                 first_run % row_runs};
    position p = position_of(s, piece.line);
    for (int64_t left = piece.lines; left > 0; next_row(s, &p)) {
        const int64_t count = skf__min(left, width->positions - p.at[2]);
        int64_t tap[] = {first_tap[0], first_tap[1], first_tap[2]};
        for (int64_t done = 0, skip = first_skip; done < piece.length; skip = 0) {
            const int64_t z = p.at[0] * depth->stride + depth->offset + tap[0] * depth->spacing;
            const int64_t y = p.at[1] * height->stride + height->offset + tap[1] * height->spacing;
            const int64_t x = p.at[2] * width->stride + width->offset + tap[2] * width->spacing;
            const bool inside = z >= 0 && z < depth->length && y >= 0 && y < height->length;
            const int64_t row = inside ? (p.image * depth->length + z) * height->length + y : 0;
            const int64_t length = skf__min(run_length - skip, piece.length - done);
            const int64_t origin = row * width->length * s->channels;
            copy_runs((runs){out + done, out_leading, count, length, data + origin, x * s->channels + skip,
                             width->stride * s->channels, inside ? row_length : 0, readable - origin});
            done += length;
            if (++tap[2] < row_runs)
                continue;
            tap[2] = 0;
            if (++tap[1] < height->taps)
                continue;
            tap[1] = 0;
            tap[0]++;
        }
        left -= count;
        out += count * out_leading;
    }
}

/* The input gradient's weights: a line of input channels for each of the stencil's taps and each output channel. */
static void gather_weights(const void *context, const float *data, skf__piece piece, float *out, int64_t out_leading)
{
    const stencil *s = context;
    const skf__window *window = &s->args->window;
    const int64_t length = s->written_channels / s->args->groups, filter = skf__window_taps(window) * length;
    for (int64_t line = piece.line, end = line + piece.lines; line < end;) {
        const int64_t channel = line % s->group_channels, count = skf__min(end - line, s->group_channels - channel);
        int64_t rest = line / s->group_channels, offset = piece.first, step = length;
        for (int32_t i = SKF__WINDOW_AXES - 1; i >= 0; i--) {
            offset += (s->axis[i].first_tap + rest % s->axis[i].taps * s->axis[i].tap_step) * step;
            rest /= s->axis[i].taps;
            step *= window->axis[i].kernel;
        }
        const int64_t size = s->group_channels * filter;
        copy_runs((runs){out, out_leading, count, piece.length, data, channel * filter + offset, filter, size, size});
        line += count;
        out += count * out_leading;
    }
}

static void locate_rows(const void *context, int64_t row, int64_t rows, int64_t *offsets)
{
    const stencil *s = context;
    for (position p = position_of(s, row); rows > 0; next_row(s, &p)) {
        int64_t cell = p.image;
        for (int32_t i = 0; i < SKF__WINDOW_AXES; i++)
            cell = cell * s->axis[i].written_length + s->axis[i].first + p.at[i] * s->axis[i].step;
        for (int64_t x = p.at[2]; x < s->axis[2].positions && rows > 0; x++, rows--, cell += s->axis[2].step)
            *offsets++ = cell * s->written_channels;
    }
}

static int64_t patch_count(const stencil *s)
{
    return s->args->batch * s->axis[0].positions * s->axis[1].positions * s->axis[2].positions;
}

static int64_t patch_length(const stencil *s)
{
    return s->group_channels * s->axis[0].taps * s->axis[1].taps * s->axis[2].taps;
}

/* Patches of one cell each are the activation itself. */
static skf__gemm_operand patches_of(const stencil *s, const void *data, bool transposed)
{
    bool in_place = true;
    for (int32_t i = 0; i < SKF__WINDOW_AXES; i++) {
        const skf__stencil_axis *axis = &s->axis[i];
        in_place &= axis->taps == 1 && axis->stride == 1 && axis->offset == 0 && axis->positions == axis->length;
    }
    return (skf__gemm_operand){
        {data, transposed, s->channels, {s->group_channels}}, in_place ? NULL : gather_patches, .context = s};
}

static stencil forward_stencil(const skf__conv_args *args)
{
    stencil s = {.args = args,
                 .channels = args->in_channels,
                 .group_channels = args->in_channels / args->groups,
                 .written_channels = args->out_channels};
    for (int32_t i = 0; i < SKF__WINDOW_AXES; i++)
        s.axis[i] = skf__forward_stencil(&args->window.axis[i]);
    return s;
}

static bool apply_stencil(skf__device *device, const stencil *s, const void *read, skf__gemm_operand weights,
                          float *written)
{
    const skf__conv_args *args = s->args;
    const int64_t columns = s->written_channels / args->groups;
    const bool scattered = s->axis[0].step > 1 || s->axis[1].step > 1 || s->axis[2].step > 1;
    return SKF__SIMD(gemm)(device, &(skf__gemm){.rows = patch_count(s),
                                                .columns = columns,
                                                .depth = patch_length(s),
                                                .batch_rank = 1,
                                                .batch = &args->groups,
                                                .a = patches_of(s, read, false),
                                                .b = weights,
                                                .c = written,
                                                .c_row = s->written_channels * s->axis[2].step,
                                                .c_batch = columns,
                                                .locate = scattered ? locate_rows : NULL,
                                                .context = s,
                                                .bias = args->bias,
                                                .bias_batch = columns,
                                                .epilogue = args->epilogue});
}

static bool forward(skf__device *device, const skf__conv_args *args)
{
    const stencil s = forward_stencil(args);
    const skf__gemm_operand weights = {
        .matrices = {args->w, true, patch_length(&s), {skf__conv_weights(args) / args->groups}}};
    return apply_stencil(device, &s, args->x, weights, args->y);
}

static bool input_gradient(skf__device *device, const skf__conv_args *args)
{
    const skf__window_axis *axes = args->window.axis;
    stencil s = {.args = args,
                 .channels = args->out_channels,
                 .group_channels = args->out_channels / args->groups,
                 .written_channels = args->in_channels};
    const skf__gemm_operand weights = {
        {args->w, false, args->in_channels / args->groups, {skf__conv_weights(args) / args->groups}},
        skf__window_taps(&args->window) == 1 ? NULL : gather_weights,
        .context = &s};
    for (int64_t z = 0; z < skf__phases(&axes[0]); z++)
        for (int64_t y = 0; y < skf__phases(&axes[1]); y++)
            for (int64_t x = 0; x < skf__phases(&axes[2]); x++) {
                s.axis[0] = skf__gradient_stencil(&axes[0], z);
                s.axis[1] = skf__gradient_stencil(&axes[1], y);
                s.axis[2] = skf__gradient_stencil(&axes[2], x);
                if (!apply_stencil(device, &s, args->y, weights, args->x))
                    return false;
            }
    return true;
}

/* The share of a tile's work that a result of this size uses. A tile of one vector waits on its loads. */
static double tile_use(int64_t rows, int64_t columns)
{
    const int64_t vectors = skf__ceil_div(columns, SKF__LANES);
    const double time = (double)vectors + (vectors % SKF__TILE_VECTORS == 1 ? 0.4 : 0);
    return (double)rows / (double)skf__round_up(rows, 2) * (double)columns / (time * SKF__LANES);
}

static bool weight_gradient(skf__device *device, const skf__conv_args *args)
{
    enum { MOST_TRANSPOSED = 1 << 16 };
    const stencil s = forward_stencil(args);
    const int64_t filters = args->out_channels / args->groups, length = patch_length(&s);
    /* A first layer has short patches, which fill the vectors badly and cost more to pack than to use as they are. */
    const bool transposed =
        skf__conv_weights(args) <= MOST_TRANSPOSED &&
        tile_use(length, filters) * (patches_of(&s, args->x, false).gather ? 1.05 : 0.95) > tile_use(filters, length);
    const skf__gemm_operand patches = patches_of(&s, args->x, transposed);
    const skf__gemm_operand gradients = {.matrices = {args->y, !transposed, args->out_channels, {filters}}};
    skf__gemm gemm = {.rows = transposed ? length : filters,
                      .columns = transposed ? filters : length,
                      .depth = patch_count(&s),
                      .batch_rank = 1,
                      .batch = &args->groups,
                      .a = transposed ? patches : gradients,
                      .b = transposed ? gradients : patches,
                      .c = args->w,
                      .c_row = transposed ? filters : length,
                      .c_batch = filters * length};
    if (!transposed)
        return SKF__SIMD(gemm)(device, &gemm);
    SKF__WORKSPACE skf__memory memory = skf__allocate(device, (size_t)skf__conv_weights(args) * sizeof(float));
    gemm.c = memory.data;
    if (!memory.data || !SKF__SIMD(gemm)(device, &gemm))
        return false;
    for (int64_t at = 0; at < skf__conv_weights(args); at += gemm.c_batch)
        SKF__SIMD(transpose)((float *)args->w + at, length, gemm.c + at, filters, length, filters);
    return true;
}

bool SKF__SIMD(conv_gemm)(skf__device *device, const skf__conv_args *args)
{
    if (args->pass == SKF__CONV_FORWARD)
        return forward(device, args);
    return args->pass == SKF__CONV_INPUT_GRADIENT ? input_gradient(device, args) : weight_gradient(device, args);
}
