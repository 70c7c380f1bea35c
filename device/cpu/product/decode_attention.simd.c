/* Attention for a few queries, which reads each key and value once for all the heads that share it. */
#include "device/allocator.h"
#include "device/cpu/arch/vector_math.h"
#include "device/cpu/product/attention.h"
#include "device/cpu/product/block.h"

/* Threads take parts of the keys, whose fixed length keeps the result the same for any number of threads. */
enum { PART = 128 };
/* What follows the weighted sum of values in a part's result for one row. */
enum { PEAK, TOTAL, AFTER_VALUES = SKF__LINE_FLOATS };

typedef struct {
    const skf__attention_args *args;
    int64_t group, rows; /* the heads that share keys, and all of their queries */
    int64_t start, end, parts;
    int64_t result_floats, scratch_floats;
    float *results; /* [batch * heads / group][parts][rows][result_floats] */
    float *scratch; /* for each thread: q [rows][width], weights [rows][PART], and a part of k or of v in f32 */
    int64_t items, workers;
} decoding;

/* `count` rows in f32, where they lie if they can be read there. */
static const float *rows_of(const skf__attention_args *args, const skf__heads *heads, int64_t head, int64_t first,
                            int64_t count, int64_t width, float *scratch, int64_t *stride)
{
    const char *data = skf__head_row(args, heads, head, first);
    *stride = args->dtype == SKF_F32 ? heads->row_stride : width;
    if (args->dtype == SKF_F32)
        return (const float *)data;
    const int64_t run = heads->row_stride == width ? count : 1;
    for (int64_t i = 0; i < count; i += run)
        SKF__SIMD(load)
    (scratch + i * width, SKF_F32, skf__element(data, args->dtype, i * heads->row_stride), args->dtype, 1, run * width);
    return scratch;
}

/* Writes whole fours of scores, and repeats the last key to fill them. */
static void score(const decoding *d, const float *q, const float *k, int64_t stride, int64_t keys, float *scores)
{
    const int64_t width = d->args->width;
    for (int64_t j = 0; j < keys; j += 4) {
        const float *key[4];
        SKF__UNROLL
        for (int32_t i = 0; i < 4; i++)
            key[i] = k + skf__min(j + i, keys - 1) * stride;
        for (int64_t row = 0; row < d->rows; row++) {
            skf__floats sums[4] = {{0}};
            for (int64_t at = 0; at < width; at += SKF__LANES) {
                const skf__floats query = skf__get(q + row * width + at);
                SKF__UNROLL
                for (int32_t i = 0; i < 4; i++)
                    sums[i] += query * skf__get(key[i] + at);
            }
            skf__sum_four(scores + row * PART + j, sums[0], sums[1], sums[2], sums[3]);
        }
    }
}

static void hide_keys(const skf__attention_args *args, int64_t head, int64_t query, int64_t first, int64_t keys,
                      float *restrict scores)
{
    for (int64_t j = 0; j < skf__min(skf__first_key(args, query) - first, keys); j++)
        scores[j] = -INFINITY;
    for (int64_t j = skf__max(skf__min(skf__end_of_keys(args, query) - first, keys), 0); j < PART; j++)
        scores[j] = -INFINITY;
    if (!args->mask)
        return;
    const uint8_t *allowed = (const uint8_t *)args->mask + skf__mask_offset(args, head, query, first);
    for (int64_t j = 0, stride = args->mask_strides[3]; j < keys; j++)
        scores[j] = allowed[j * stride] ? scores[j] : -INFINITY;
}

/* Turns scores into weights relative to their peak. */
static void weigh(float *restrict scores, float *restrict summary)
{
    float peak = -INFINITY, total = 0;
#pragma omp simd reduction(max : peak)
    for (int64_t j = 0; j < PART; j++)
        peak = scores[j] > peak ? scores[j] : peak;
    const float base = peak == -INFINITY ? 0 : peak;
#pragma omp simd reduction(+ : total)
    for (int64_t j = 0; j < PART; j++)
        total += scores[j] = skf__expf(scores[j] - base);
    summary[PEAK] = peak;
    summary[TOTAL] = total;
}

static void attend_to_part(const decoding *d, int64_t item, float *q)
{
    const skf__attention_args *args = d->args;
    const int64_t head = item / d->parts * d->group, key_head = skf__key_head(args, head), width = args->width;
    const int64_t first = d->start + item % d->parts * PART, keys = skf__min(PART, d->end - first);
    float *weights = q + d->rows * width, *converted = weights + d->rows * PART;
    float *results = d->results + item * d->rows * d->result_floats;
    for (int64_t row = 0; row < d->rows; row++) {
        const void *stored = skf__head_row(args, &args->q, head + row / args->queries, row % args->queries);
        const float *query = SKF__SIMD(load)(q + row * width, SKF_F32, stored, args->dtype, 1, width);
        for (int64_t i = 0; i < width; i++)
            q[row * width + i] = query[i] * (float)args->scale;
    }
    int64_t stride;
    const float *k = rows_of(args, &args->k, key_head, first, keys, width, converted, &stride);
    score(d, q, k, stride, keys, weights);
    for (int64_t row = 0; row < d->rows; row++) {
        hide_keys(args, head + row / args->queries, row % args->queries, first, keys, weights + row * PART);
        weigh(weights + row * PART, results + row * d->result_floats + args->value_width);
    }
    const float *v = rows_of(args, &args->v, key_head, first, keys, args->value_width, converted, &stride);
    const skf__block product = {.rows = d->rows,
                                .columns = args->value_width,
                                .depth = keys,
                                SKF__A_ROWS(weights, PART),
                                SKF__B_ROWS(v, stride),
                                .c = results,
                                .c_row = d->result_floats};
    SKF__SIMD(multiply_block)(&product);
}

static void run_workers(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const decoding *d = context;
    for (int64_t worker = begin; worker < end; worker++) {
        const int64_t last = skf__part_start(d->items, 1, d->workers, worker + 1);
        for (int64_t item = skf__part_start(d->items, 1, d->workers, worker); item < last; item++)
            attend_to_part(d, item, d->scratch + worker * d->scratch_floats);
    }
}

/* Joins the parts' results for one query of one head, in f64. */
static void join_parts(const decoding *d, int64_t index)
{
    const skf__attention_args *args = d->args;
    const int64_t width = args->value_width, step = d->rows * d->result_floats;
    const int64_t head = index / args->queries, query = index % args->queries;
    float *results = d->results + index / d->rows * d->parts * step + index % d->rows * d->result_floats;
    float peak = -INFINITY;
    for (int64_t part = 0; part < d->parts; part++)
        peak = fmaxf(peak, results[part * step + width + PEAK]);
    double total = 0;
    for (int64_t part = 0; part < d->parts; part++) {
        float *summary = results + part * step + width;
        summary[PEAK] = summary[PEAK] == peak ? 1 : expf(summary[PEAK] - peak); /* from here on, the part's factor */
        total += (double)summary[PEAK] * summary[TOTAL];
    }
    for (int64_t at = 0; at < width; at += SKF__LANES) {
        double sums[SKF__LANES] = {0};
        for (int64_t part = 0; part < d->parts; part++)
            for (int32_t i = 0; i < SKF__LANES; i++)
                sums[i] += (double)results[part * step + width + PEAK] * results[part * step + at + i];
        for (int32_t i = 0; i < SKF__LANES; i++)
            results[at + i] = (float)(sums[i] * (total == 0 ? 0 : 1 / total));
    }
    SKF__SIMD(store)(skf__head_row(args, &args->out, head, query), args->dtype, 1, results, SKF_F32, width);
    float *statistics = args->statistics;
    statistics[skf__statistic_index(args, SKF__LOG_SUM_EXP, head, query)] =
        total == 0 ? INFINITY : peak + logf((float)total);
    statistics[skf__statistic_index(args, SKF__REMAINDER, head, query)] = 0;
    statistics[skf__statistic_index(args, SKF__MASK_LEVEL, head, query)] = 0;
}

static void join_rows(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    for (int64_t index = begin; index < end; index++)
        join_parts(context, index);
}

bool SKF__SIMD(decode_attention)(skf__device *device, const skf__attention_args *args)
{
    const int64_t heads = args->batch * args->heads, widest = skf__max(args->width, args->value_width);
    decoding d = {.args = args,
                  .group = args->k.head_stride == 0 && args->v.head_stride == 0 ? args->heads : args->group,
                  .start = skf__min(skf__first_key(args, 0), args->keys - 1),
                  .end = skf__end_of_keys(args, args->queries - 1),
                  .result_floats = args->value_width + AFTER_VALUES};
    d.rows = d.group * args->queries;
    d.parts = skf__ceil_div(d.end - d.start, PART);
    d.items = heads / d.group * d.parts;
    /* With so few rows, a multiplication takes about four times as long as in a full block. */
    const double multiplies = 2 * (double)(heads * args->queries) * (double)(d.end - d.start) * (double)widest;
    d.workers = skf__min(d.items, skf__threads_for(4 * multiplies));
    d.scratch_floats = skf__round_up(d.rows * (args->width + PART) + PART * widest, SKF__LINE_FLOATS);
    const int64_t floats = d.workers * d.scratch_floats + d.items * d.rows * d.result_floats;
    SKF__WORKSPACE skf__memory memory = skf__allocate(device, (size_t)floats * sizeof(float));
    if (!memory.data)
        return false;
    d.scratch = memory.data;
    d.results = d.scratch + d.workers * d.scratch_floats;
    skf__parallel_for(d.workers, SKF__WHOLE_THREAD, run_workers, &d);
    skf__parallel_for(heads * args->queries, d.parts * args->value_width, join_rows, &d);
    return true;
}
