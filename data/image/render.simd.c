/* Computes a picture's pixels a row at a time: a vertical filter, a horizontal one, and the scaling of values.
 * The filters are Pillow's, which widen as the image shrinks. */
#include "core/dtype.h"
#include "data/image/picture.h"
#include "device/cpu/arch/simd.h"

#include <math.h>

/* One axis: output i is the sum over k < spans[i].count of weights[i * stride + k] * source[spans[i].first + k]. */
typedef struct {
    struct span {
        int32_t first, count;
    } * spans;
    float *weights;
    int64_t stride;
    int32_t low, high; /* all spans lie in low..high-1 */
} filter;

/* What one axis asks for. `start` and `length` are the clip, in the pixels that will be decoded. */
typedef struct {
    double start, length;
    int32_t scaled, window_start, window_length;
    bool flip, bicubic;
} axis;

static double kernel(double distance, bool bicubic)
{
    const double x = fabs(distance);
    if (!bicubic)
        return x < 1 ? 1 - x : 0;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

static bool is_identity(const axis *a)
{
    return a->length == a->scaled;
}

static bool build_filter(filter *f, skf__scratch *memory, const axis *a)
{
    const double scale = a->length / a->scaled, spread = scale > 1 ? scale : 1;
    const double support = spread * (a->bicubic ? 2 : 1);
    const int64_t clip_low = (int64_t)a->start, clip_high = (int64_t)ceil(a->start + a->length);
    *f = (filter){.stride = is_identity(a) ? 1 : (int64_t)ceil(support) * 2 + 1, .low = INT32_MAX};
    f->spans = skf__scratch_get(memory, (size_t)a->window_length * (sizeof *f->spans + (size_t)f->stride * 4));
    if (!f->spans)
        return false;
    f->weights = (float *)(f->spans + a->window_length);
    for (int32_t i = 0; i < a->window_length; i++) {
        const int32_t position = a->window_start + (a->flip ? a->window_length - 1 - i : i);
        float *weights = f->weights + i * f->stride;
        int64_t first = clip_low + position, end = first + 1;
        weights[0] = 1;
        if (!is_identity(a)) {
            const double center = a->start + (position + 0.5) * scale;
            first = skf__max((int64_t)(center - support + 0.5), clip_low);
            end = skf__min((int64_t)(center + support + 0.5), clip_high);
            double sum = 0;
            for (int64_t x = first; x < end; x++)
                sum += weights[x - first] = (float)kernel(((double)x + 0.5 - center) / spread, a->bicubic);
            for (int64_t x = first; x < end; x++)
                weights[x - first] /= (float)sum;
        }
        f->spans[i] = (struct span){(int32_t)first, (int32_t)(end - first)};
        f->low = (int32_t)skf__min(f->low, first);
        f->high = (int32_t)skf__max(f->high, end);
    }
    return true;
}

static inline float level_at(const void *row, int64_t i, bool is_u8)
{
    return is_u8 ? (float)((const uint8_t *)row)[i] : ((const float *)row)[i];
}

/* Sums `taps` rows, `stride` elements apart: one or two to start with, and then two in each pass. */
SKF__SHARED void filter_down(float *restrict out, const void *rows, bool is_u8, int64_t stride, const float *weights,
                             int32_t taps, int64_t count)
{
    for (int64_t k = 0; k < taps;) {
        const bool single = (taps - k) % 2 == 1;
        const int64_t upper = k * stride, lower = upper + stride;
        const float a = weights[k], b = single ? 0 : weights[k + 1];
        if (single) {
#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                out[i] = a * level_at(rows, i, is_u8);
        } else if (k == 0) {
#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                out[i] = a * level_at(rows, i, is_u8) + b * level_at(rows, lower + i, is_u8);
        } else {
#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                out[i] += a * level_at(rows, upper + i, is_u8) + b * level_at(rows, lower + i, is_u8);
        }
        k += single ? 1 : 2;
    }
}

/* An RGB pixel and the float after it, which both rows have room for. */
typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

static void filter_across(float *restrict out, const float *row, const filter f, int64_t width, int64_t channels)
{
    for (int64_t x = 0; x < width; x++) {
        const float *weights = f.weights + x * f.stride, *in = row + (f.spans[x].first - f.low) * channels;
        const int32_t taps = f.spans[x].count;
        if (channels == 3) {
            quad sum = weights[0] * *(const quad *)in;
            for (int64_t k = 1; k < taps; k++)
                sum += weights[k] * *(const quad *)(in + 3 * k);
            *(quad *)(out + 3 * x) = sum;
            continue;
        }
        for (int64_t c = 0; c < channels; c++) {
            float sum = 0;
            for (int64_t k = 0; k < taps; k++)
                sum += weights[k] * in[k * channels + c];
            out[x * channels + c] = sum;
        }
    }
}

/* Bicubic filters overshoot. */
static void clamp_levels(float *row, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        const float level = row[i] > 0 ? row[i] : 0;
        row[i] = level < 255 ? level : 255;
    }
}

static void scale_values(float *restrict out, const float *row, const float *divisors, const float *offsets,
                         int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        out[i] = row[i] / divisors[i] - offsets[i];
}

typedef struct {
    const skf__picture *picture;
    const void *pixels;
    skf__box held; /* the part of the source that `pixels` is */
    const filter *across, *down;
    bool columns_stay;
} job;

static __attribute__((flatten, noinline)) void compute_rows(const job *work, float *out)
{
    const skf__picture *p = work->picture;
    const filter *across = work->across, *down = work->down;
    const int64_t channels = p->channels, stride = work->held.width * channels;
    const int64_t wide_count = (across->high - across->low) * channels, count = p->window.width * channels;
    float *wide = p->workspace->rows.data, *narrow = wide + wide_count + 1;
    float *divisors = narrow + count + 1, *offsets = divisors + count;
    wide[wide_count] = 0;
    for (int64_t i = 0; i < count; i += channels)
        for (int64_t c = 0; c < channels; c++) {
            divisors[i + c] = (float)p->divisor[c < 4 ? c : 0];
            offsets[i + c] = (float)p->offset[c < 4 ? c : 0];
        }

    for (int64_t y = 0; y < p->window.height; y++) {
        const struct span span = down->spans[y];
        const int64_t start = (span.first - work->held.top) * stride + (across->low - work->held.left) * channels;
        const float *weights = down->weights + y * down->stride;
        if (p->is_u8)
            filter_down(wide, (const uint8_t *)work->pixels + start, true, stride, weights, span.count, wide_count);
        else
            filter_down(wide, (const float *)work->pixels + start, false, stride, weights, span.count, wide_count);
        float *row = work->columns_stay ? wide : narrow;
        if (!work->columns_stay && channels == 3)
            filter_across(narrow, wide, *across, p->window.width, 3);
        else if (!work->columns_stay)
            filter_across(narrow, wide, *across, p->window.width, channels);
        if (p->bicubic && p->is_u8)
            clamp_levels(row, count);
        scale_values(out + y * count, row, divisors, offsets, count);
    }
}

/* A JPEG decodes faster at a fraction of its size. While a reduction of two or more is left, that hardly shows. */
static int32_t choose_shrink(const skf__picture *p)
{
    int32_t shrink = 1;
    while (!p->pixels && p->workspace->reader.is_jpeg && shrink < 8 &&
           p->clip.width / (4 * shrink) >= p->scaled_width && p->clip.height / (4 * shrink) >= p->scaled_height)
        shrink *= 2;
    return shrink;
}

bool SKF__SIMD(picture_render)(const skf__picture *p, float *out)
{
    const int32_t shrink = choose_shrink(p);
    int32_t left = 0, top = 0;
    if (shrink > 1)
        skf__image_origin(&p->workspace->reader, shrink, &left, &top);
    const axis x_axis = {(double)(p->clip.left + left) / shrink,
                         (double)p->clip.width / shrink,
                         p->scaled_width,
                         p->window.left,
                         p->window.width,
                         p->flip_x,
                         p->bicubic};
    const axis y_axis = {(double)(p->clip.top + top) / shrink,
                         (double)p->clip.height / shrink,
                         p->scaled_height,
                         p->window.top,
                         p->window.height,
                         p->flip_y,
                         p->bicubic};
    filter across, down;
    if (!build_filter(&across, &p->workspace->filters[0], &x_axis) ||
        !build_filter(&down, &p->workspace->filters[1], &y_axis))
        return false;

    skf__box held = {.width = p->source_width};
    const void *pixels = p->pixels;
    if (!pixels) {
        held = (skf__box){across.low, down.low, across.high - across.low, down.high - down.low};
        pixels = skf__image_decode(&p->workspace->reader, shrink, &held);
    }
    const size_t floats = (size_t)(across.high - across.low + 3 * (int64_t)p->window.width) * (size_t)p->channels + 2;
    if (!pixels || !skf__scratch_get(&p->workspace->rows, floats * sizeof(float)))
        return false;
    const job work = {p, pixels, held, &across, &down, is_identity(&x_axis) && !p->flip_x};
    compute_rows(&work, out);
    return true;
}
