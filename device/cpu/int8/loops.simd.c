/* The loops around an int8 product: quantizing, and making the result from the sums. */
#include "device/cpu/int8/loops.h"
#include "device/cpu/conv/conv.h"
#include "device/cpu/norm/channels.h"

typedef skf__integers words;

SKF__INLINE skf__floats everywhere(float value)
{
    return value - (skf__floats){0};
}

/* Rounds values from -128 to 127, ties to even: adding 1.5 * 2^23 leaves the integer in the low bits. Of such sums,
 * only a NaN has NAN_BIT. The lanes past `count` come back as zero. */
enum { NAN_BIT = 1 << 29, SIGN_BIT = 1 << 7 };
SKF__INLINE words put_rounded(int8_t *out, skf__floats steps, int64_t count)
{
    const skf__floats sums = steps + 0x1.8p23F;
    skf__put_bytes(out, (words)sums, count);
    return (words)(count == SKF__LANES ? sums : skf__get_first((const float *)&sums, count));
}

SKF__INLINE uint32_t seen_in(words all)
{
    int32_t bits = 0;
    for (int32_t i = 0; i < SKF__LANES; i++)
        bits |= all[i];
    return (bits & SIGN_BIT ? SKF__SAW_NEGATIVE : 0) | (bits & NAN_BIT ? SKF__SAW_NAN : 0);
}

SKF__INLINE words quantize_vector(int8_t *out, const float *x, float scale, int64_t count)
{
    return put_rounded(
        out, skf__smaller(everywhere(127), skf__larger(everywhere(-128), skf__get_first(x, count) / scale)), count);
}

static uint32_t quantize(int8_t *out, const float *x, float scale, int64_t count)
{
    words all = {0};
    int64_t i = 0;
    for (; i + SKF__LANES <= count; i += SKF__LANES)
        all |= quantize_vector(out + i, x + i, scale, SKF__LANES);
    return seen_in(i < count ? all | quantize_vector(out + i, x + i, scale, count - i) : all);
}

static void dequantize(float *restrict out, const int8_t *restrict x, float scale, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        out[i] = (float)x[i] * scale;
}

/* One step over a run, with the arithmetic of the separate kernels, so that fusing changes no bit. It writes `bytes` if
 * there are any, and then the floor and the ceiling count steps of `scale`. `floats` may be `in`. */
typedef struct {
    const float *in, *addend, *tables;
    int64_t length, count;
    float floor, ceiling;
    float *floats;
    int8_t *bytes;
    float scale;
} pass;

SKF__INLINE words pass_vector(const pass *p, int64_t i, int64_t count, bool adds, bool quantizes)
{
    skf__floats terms[SKF__INT8_TABLES];
    SKF__UNROLL
    for (int32_t table = 0; table < SKF__INT8_TABLES; table++)
        terms[table] = skf__get_first(p->tables + table * p->length + i, count);
    const skf__floats product = skf__get_first(p->in + i, count) * terms[SKF__INT8_FACTOR] + terms[SKF__INT8_BIAS];
    skf__floats value = (product - terms[SKF__INT8_MEAN]) * terms[SKF__INT8_SCALE] + terms[SKF__INT8_SHIFT];
    if (adds)
        value += skf__get_first(p->addend + i, count);
    if (quantizes)
        value /= p->scale;
    value = skf__smaller(everywhere(p->ceiling), skf__larger(everywhere(p->floor), value));
    if (quantizes)
        return put_rounded(p->bytes + i, value, count);
    skf__put_first(p->floats + i, value, count);
    return (words){0};
}

SKF__INLINE words run_pass_of(pass p, bool adds, bool quantizes)
{
    words all = {0};
    int64_t i = 0;
    for (; i + SKF__LANES <= p.count; i += SKF__LANES)
        all |= pass_vector(&p, i, SKF__LANES, adds, quantizes);
    return i < p.count ? all | pass_vector(&p, i, p.count - i, adds, quantizes) : all;
}

static uint32_t run_pass(const pass *p)
{
    if (p->bytes)
        return seen_in(p->addend ? run_pass_of(*p, true, true) : run_pass_of(*p, false, true));
    return seen_in(p->addend ? run_pass_of(*p, true, false) : run_pass_of(*p, false, false));
}

/* Takes `count` sums through the steps to `out`. They stand for the result's elements from `first` on. */
static uint32_t finish_run(const skf__int8_finish *job, float *sums, int64_t first, int64_t count, void *out,
                           float *spare)
{
    const skf__int8_args *args = job->args;
    const skf__int8_values result = args->result;
    int8_t *bytes = result.scale != 0 ? out : NULL;
    pass p = {sums, .length = job->length, count, .floats = bytes ? sums : out, .scale = result.scale};
    for (int32_t s = 0; s < args->step_count; s++, p.in = p.floats) {
        const skf__int8_step *step = &args->steps[s];
        const bool rectifies = skf__is_rectifier(step->activation), apart = step->activation && !rectifies;
        p.addend = step->addend.data;
        if (p.addend && step->addend.scale != 0) {
            dequantize(spare, (const int8_t *)step->addend.data + first, step->addend.scale, count);
            p.addend = spare;
        } else if (p.addend) {
            p.addend += first;
        }
        p.tables = job->tables + s * SKF__INT8_TABLES * job->length;
        p.floor = rectifies ? 0 : -INFINITY;
        p.ceiling = step->activation == SKF__FORMULA_RELU6 ? 6 : INFINITY;
        if (bytes && s == args->step_count - 1 && !apart) {
            p.bytes = bytes;
            p.floor = rectifies ? 0 : -128;
            p.ceiling = p.ceiling / p.scale < 127 ? p.ceiling / p.scale : 127;
            return run_pass(&p);
        }
        run_pass(&p);
        if (apart)
            SKF__SIMD(formula)(step->activation, SKF_F32, p.floats, p.floats, NULL, NULL, step->parameter, 0, count);
    }
    return bytes ? quantize(bytes, p.floats, result.scale, count) : 0;
}

enum { POOLED_VECTORS = 4 };

/* The cells of a window that are inside: lines that start at these offsets, of `width` cells each. */
typedef struct {
    int64_t lines[SKF__INT8_POOL_LINES], line_count;
    int64_t width, channels;
} window;

/* `vectors` is a constant, and so is `lanes` unless this is the last vector of the channels. */
SKF__INLINE void pool_vectors(float *out, const float *corner, const window *w, const float *signs, int32_t vectors,
                              int64_t lanes)
{
    skf__floats best[POOLED_VECTORS], sign[POOLED_VECTORS];
    SKF__UNROLL
    for (int32_t v = 0; v < vectors; v++) {
        best[v] = everywhere(-INFINITY);
        sign[v] = skf__get_first(signs + v * SKF__LANES, lanes);
    }
    for (int64_t line = 0; line < w->line_count; line++) {
        const float *cell = corner + w->lines[line];
        for (int64_t x = 0; x < w->width; x++, cell += w->channels) {
            SKF__UNROLL
            for (int32_t v = 0; v < vectors; v++)
                best[v] = skf__larger(best[v], skf__get_first(cell + v * SKF__LANES, lanes) * sign[v]);
        }
    }
    SKF__UNROLL
    for (int32_t v = 0; v < vectors; v++)
        skf__put_first(out + v * SKF__LANES, best[v] * sign[v], lanes);
}

/* A cell of the pool's result. */
typedef struct {
    int64_t image, at[SKF__WINDOW_AXES];
} position;

SKF__INLINE int64_t first_inside(const skf__window_axis *axis, int64_t at)
{
    return skf__max(at * axis->stride - axis->before, 0);
}

SKF__INLINE int64_t end_inside(const skf__window_axis *axis, int64_t at)
{
    return skf__min(at * axis->stride - axis->before + axis->kernel, axis->input);
}

/* Pools `count` cells of one line of the result. */
static void pool_line(const skf__int8_finish *job, const position *p, int64_t count, float *out)
{
    const skf__window_axis *axis = job->args->pool.axis, across = axis[2];
    const int64_t channels = job->channels;
    const float *sums = job->sums, *signs = job->signs;
    window w;
    w.line_count = 0;
    w.channels = channels;
    for (int64_t z = first_inside(&axis[0], p->at[0]); z < end_inside(&axis[0], p->at[0]); z++)
        for (int64_t y = first_inside(&axis[1], p->at[1]); y < end_inside(&axis[1], p->at[1]); y++)
            w.lines[w.line_count++] = ((p->image * axis[0].input + z) * axis[1].input + y) * across.input * channels;
    for (int64_t x = p->at[2], end = x + count; x < end; x++, out += channels) {
        const float *corner = sums + first_inside(&across, x) * channels;
        w.width = end_inside(&across, x) - first_inside(&across, x);
        int64_t c = 0;
        for (; c + POOLED_VECTORS * SKF__LANES <= channels; c += POOLED_VECTORS * SKF__LANES)
            pool_vectors(out + c, corner + c, &w, signs + c, POOLED_VECTORS, SKF__LANES);
        for (; c + 2 * SKF__LANES <= channels; c += 2 * SKF__LANES)
            pool_vectors(out + c, corner + c, &w, signs + c, 2, SKF__LANES);
        for (; c < channels; c += SKF__LANES)
            pool_vectors(out + c, corner + c, &w, signs + c, 1, channels - c);
    }
}

/* Pools the sums of `rows` cells, and moves the position past them. */
static void pool_rows(const skf__int8_finish *job, position *p, int64_t rows, float *out)
{
    const skf__window_axis *axis = job->args->pool.axis;
    for (int64_t count; rows > 0; rows -= count, out += count * job->channels) {
        count = skf__min(rows, axis[2].output - p->at[2]);
        pool_line(job, p, count, out);
        p->at[2] += count;
        for (int32_t i = SKF__WINDOW_AXES - 1; i >= 0 && p->at[i] == axis[i].output; i--) {
            p->at[i] = 0;
            ++*(i > 0 ? &p->at[i - 1] : &p->image);
        }
    }
}

/* Moves channels-last rows, from row `row` of the whole result, to their planes. `size` is a constant. */
SKF__INLINE void spread_rows(const skf__int8_finish *job, const char *values, int64_t row, int64_t rows, int64_t size)
{
    const int64_t channels = job->channels, plane = job->args->plane;
    for (int64_t count; rows > 0; rows -= count, row += count) {
        char *out = (char *)job->args->result.data + (row / plane * channels * plane + row % plane) * size;
        count = skf__min(rows, plane - row % plane);
        for (int64_t i = 0; i < count; i++, values += channels * size) {
#pragma GCC unroll 4
            for (int64_t c = 0; c < channels; c++)
                memcpy(out + (c * plane + i) * size, values + c * size, (size_t)size);
        }
    }
}

static uint32_t finish(const skf__int8_finish *job, int64_t begin, int64_t end, float *scratch)
{
    const skf__window *pool = &job->args->pool;
    position p = {begin, {0}};
    for (int32_t i = SKF__WINDOW_AXES - 1; pool->rank && i >= 0; i--) {
        p.at[i] = p.image % pool->axis[i].output;
        p.image /= pool->axis[i].output;
    }
    const skf_dtype dtype = job->args->result.scale != 0 ? SKF_I8 : SKF_F32;
    float *pooled = scratch, *spare = pooled + job->length, *staged = spare + job->length;
    uint32_t seen = 0;
    for (int64_t row = begin; row < end; row += job->run) {
        const int64_t rows = skf__min(job->run, end - row), first = job->first + row * job->channels;
        if (pool->rank)
            pool_rows(job, &p, rows, pooled);
        seen |= finish_run(job, pool->rank ? pooled : job->sums + row * job->channels, first, rows * job->channels,
                           job->args->plane ? staged : skf__element(job->args->result.data, dtype, first), spare);
        if (job->args->plane && dtype == SKF_I8)
            spread_rows(job, (const char *)staged, first / job->channels, rows, 1);
        else if (job->args->plane)
            spread_rows(job, (const char *)staged, first / job->channels, rows, sizeof(float));
    }
    return seen;
}

const skf__int8_loops SKF__SIMD(int8_loops) = {quantize, dequantize, finish, SKF__SIMD(conv_int8)};
