/* The CPU's update kernels, which cut a list of tensors into ranges as if it were one long array. */
#include "device/cpu/arch/vectors.h"
#include "device/kernels/update_factors.h"

enum { NORM_PARTS = 256, NORM_PART_ELEMENTS = 1 << 14, UPDATE_COST = 2 };

static int64_t total_elements(const skf__update_tensor *tensors, int32_t count)
{
    return count ? tensors[count - 1].first + tensors[count - 1].count : 0;
}

static const skf__update_tensor *tensor_at(const skf__update_tensor *tensors, int32_t count, int64_t element)
{
    int32_t low = 0, high = count - 1;
    while (low < high) {
        const int32_t middle = low + (high - low + 1) / 2;
        if (tensors[middle].first <= element)
            low = middle;
        else
            high = middle - 1;
    }
    return &tensors[low];
}

static double scaled_square_sum(const double *grad, int64_t count, double scale)
{
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++)
        sum += (grad[i] * scale) * (grad[i] * scale);
    return sum;
}

/* A sum of squares, and beside it the norm of f64 values whose squares are out of range. */
typedef struct {
    double sum, extreme_norm;
} squares;

static void add_run_f64(squares *total, const double *grad, int64_t count)
{
    const double sum = scaled_square_sum(grad, count, 1), scale = sum < 1 ? 0x1p600 : 0x1p-600;
    if (sum >= 0x1p-900 && sum <= 0x1p900)
        total->sum += sum;
    else
        total->extreme_norm = hypot(total->extreme_norm, sqrt(scaled_square_sum(grad, count, scale)) / scale);
}

static double run_square_sum(const skf__update_tensor *t, int64_t at, int64_t count)
{
    double sum = 0;
    float scratch[SKF__RUN_LENGTH];
    const float *grad =
        SKF__SIMD(load)(scratch, SKF_F32, skf__element(t->grad, t->grad_dtype, at), t->grad_dtype, 1, count);
    skf__floats sums[4] = {{0}};
    int64_t i = 0;
    for (; i + 4 * SKF__LANES <= count; i += 4 * SKF__LANES)
        for (int part = 0; part < 4; part++) {
            const skf__floats x = skf__get(grad + i + part * SKF__LANES);
            sums[part] += x * x;
        }
    const skf__floats lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (int lane = 0; lane < SKF__LANES; lane++)
        sum += lanes[lane];
    if (!(sum >= 0x1p-90 && sum <= DBL_MAX)) { /* squares can leave the range of f32, but not that of f64 */
        sum = 0;
        i = 0;
    }
#pragma omp simd reduction(+ : sum)
    for (int64_t j = i; j < count; j++)
        sum += (double)grad[j] * grad[j];
    return sum;
}

/* The parts depend on the sizes alone, so the norm does not depend on the number of threads. */
typedef struct {
    const skf__grad_norm_args *args;
    int64_t total, part_elements;
    squares *parts;
} norm_job;

static void measure_parts(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const norm_job *job = context;
    for (int64_t part = begin; part < end; part++) {
        int64_t element = part * job->part_elements;
        const int64_t stop = skf__min(element + job->part_elements, job->total);
        const skf__update_tensor *t = tensor_at(job->args->tensors, job->args->count, element);
        squares total = {0};
        while (element < stop) {
            t += element == t->first + t->count;
            const int64_t count = skf__min(skf__min(stop, t->first + t->count) - element, SKF__RUN_LENGTH);
            if (t->grad_dtype == SKF_F64)
                add_run_f64(&total, (const double *)t->grad + (element - t->first), count);
            else
                total.sum += run_square_sum(t, element - t->first, count);
            element += count;
        }
        job->parts[part] = total;
    }
}

bool SKF__SIMD(grad_norm)(skf__device *device, const skf__grad_norm_args *args)
{
    (void)device;
    squares sums[NORM_PARTS], all = {0};
    const int64_t total = total_elements(args->tensors, args->count);
    const norm_job job = {args, total, skf__max(NORM_PART_ELEMENTS, skf__ceil_div(total, NORM_PARTS)), sums};
    const int64_t parts = skf__ceil_div(total, job.part_elements);
    skf__parallel_for(parts, skf__min(total, job.part_elements), measure_parts, &job);
    for (int64_t part = 0; part < parts; part++) {
        all.sum += sums[part].sum;
        all.extreme_norm = hypot(all.extreme_norm, sums[part].extreme_norm);
    }
    *args->norm = hypot(sqrt(all.sum), all.extreme_norm);
    return true;
}

typedef float singles __attribute__((vector_size(sizeof(skf__floats))));
typedef skf__wide_floats doubles;
typedef skf__wide_words words;

/* The bits of `a` where those of `mask` are set, and otherwise those of `b`. */
SKF__INLINE words merge(words mask, words a, words b)
{
    return (mask & a) | (~mask & b);
}

#define DIFFER(a, b) skf__differ((skf__floats)(a), (skf__floats)(b)) /* only f32 is asked */
#define SIGNS ((words)(-(REAL){0}))
#define PICK(holds, a, b) ((REAL)skf__select_lanes((words)(holds), (words)(a), (words)(b)))
#define ANY(holds) skf__any_set((words)(holds))
#define ABS(x) ((REAL)((words)(x) & ~SIGNS))
#define ROOT(x) NAMED(skf__root)(x)
#define WITH_SIGN(x, sign) ((REAL)merge(SIGNS, (words)(sign), (words)(x)))

#define NUMBER float
#define REAL singles
#define NAMED(name) name##_f32
#include "device/kernels/update_rules.inc"

#define NUMBER double
#define REAL doubles
#define NAMED(name) name##_f64
#include "device/kernels/update_rules.inc"

/* The arrays of one range. They are moved as floats, so an f64 element counts twice. */
typedef struct {
    float *value, *state[SKF__UPDATE_STATES];
    const float *grad;
} arrays;

typedef struct {
    terms_f32 f32;
    terms_f64 f64;
} any_terms;

SKF__INLINE void update_register(skf__update_rule rule, int states, bool is_f64, const any_terms *terms,
                                 const arrays *a, int64_t at, int64_t count)
{
    singles value = skf__get_first(a->value + at, count), moments[SKF__UPDATE_STATES] = {{0}};
    const singles grad = skf__get_first(a->grad + at, count);
    for (int k = 0; k < states; k++)
        moments[k] = skf__get_first(a->state[k] + at, count);
    if (is_f64) {
        doubles wide[] = {(doubles)moments[0], (doubles)moments[1], (doubles)moments[2]};
        value = (singles)update_f64(rule, &terms->f64, (doubles)value, (doubles)grad, wide);
        for (int k = 0; k < states; k++)
            moments[k] = (singles)wide[k];
    } else {
        value = update_f32(rule, &terms->f32, value, grad, moments);
    }
    skf__put_first(a->value + at, value, count);
    for (int k = 0; k < states; k++)
        skf__put_first(a->state[k] + at, moments[k], count);
}

/* Whether this is SGD with nothing but a usual momentum. It does so little to an element that testing for the rest
 * would be much of its work. */
static bool is_plain(const skf__update_tensor *t, const skf__update_factors *factors)
{
    return t->rule <= SKF__RULE_MOMENTUM && t->dtype == SKF_F32 && !factors->rescales && factors->decay == 0 &&
           !factors->nesterov && !factors->first.is_slow;
}

/* The first four arguments are constants where this is inlined, which leaves one loop for each rule. */
SKF__INLINE void loop(skf__update_rule rule, int states, bool plain, bool is_f64, const skf__update_factors *factors,
                      void *value, const void *grad, void *const *state, int64_t first, int64_t count)
{
    any_terms terms;
    if (is_f64)
        terms.f64 = terms_of_f64(factors);
    else
        terms.f32 = terms_of_f32(factors);
    if (plain)
        terms.f32.rescales = terms.f32.penalizes = terms.f32.shrinks = terms.f32.nesterov = terms.f32.first.is_slow =
            false;
    const int64_t width = is_f64 ? 2 : 1, floats = count * width;
    arrays a = {.value = value, .grad = grad};
    for (int k = 0; k < states; k++)
        a.state[k] = (float *)state[k] + first * width;
    int64_t at = 0;
    for (; plain && at + 4 * SKF__LANES <= floats; at += 4 * SKF__LANES) {
        SKF__UNROLL
        for (int64_t k = 0; k < 4; k++)
            update_register(rule, states, is_f64, &terms, &a, at + k * SKF__LANES, SKF__LANES);
    }
    for (; at + SKF__LANES <= floats; at += SKF__LANES)
        update_register(rule, states, is_f64, &terms, &a, at, SKF__LANES);
    if (at < floats)
        update_register(rule, states, is_f64, &terms, &a, at, floats - at);
}

static void apply_rule(const skf__update_tensor *t, const skf__update_factors *factors, void *value, const void *grad,
                       int64_t at, int64_t count)
{
    if (is_plain(t, factors)) {
        if (t->rule == SKF__RULE_SGD)
            loop(SKF__RULE_SGD, 0, true, false, factors, value, grad, t->state, at, count);
        else
            loop(SKF__RULE_MOMENTUM, 1, true, false, factors, value, grad, t->state, at, count);
        return;
    }
    switch ((skf__update_rule)t->rule) {
#define RULE_CASE(rule, states)                                                          \
    case rule:                                                                           \
        if (t->dtype == SKF_F32)                                                         \
            loop(rule, states, false, false, factors, value, grad, t->state, at, count); \
        else                                                                             \
            loop(rule, states, false, true, factors, value, grad, t->state, at, count);  \
        break;
        SKF__UPDATE_RULES(RULE_CASE)
#undef RULE_CASE
    }
}

static void refresh_master(float *master, const uint16_t *low, skf_dtype dtype, int64_t count)
{
    uint16_t expected[SKF__RUN_LENGTH];
    SKF__SIMD(store)(expected, dtype, 1, master, SKF_F32, count);
    if (memcmp(expected, low, (size_t)count * sizeof *low) == 0)
        return;
    float scratch[2][SKF__RUN_LENGTH];
    const float *rounded = SKF__SIMD(load)(scratch[0], SKF_F32, expected, dtype, 1, count);
    const float *parameter = SKF__SIMD(load)(scratch[1], SKF_F32, low, dtype, 1, count);
    for (int64_t i = 0; i < count; i++)
        master[i] = skf__current_master(master[i], rounded[i], parameter[i]);
}

/* Low-precision arrays are converted a run at a time, while the run is in the first-level cache. */
static void update_converting(const skf__update_tensor *t, const skf__update_factors *factors, int64_t at,
                              int64_t count)
{
    double grad_scratch[SKF__RUN_LENGTH];
    float value_scratch[SKF__RUN_LENGTH];
    uint16_t *low = t->low ? (uint16_t *)t->low + at : NULL;
    void *value = t->value ? skf__element(t->value, t->dtype, at) : value_scratch;
    if (low && !t->value)
        SKF__SIMD(load)(value, SKF_F32, low, t->low_dtype, 1, count);
    else if (low && t->is_master)
        refresh_master(value, low, t->low_dtype, count);
    const void *grad = skf__element(t->grad, t->grad_dtype, at);
    apply_rule(t, factors, value, SKF__SIMD(load)(grad_scratch, t->dtype, grad, t->grad_dtype, 1, count), at, count);
    if (low)
        SKF__SIMD(store)(low, t->low_dtype, 1, value, SKF_F32, count);
}

static void update_range(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__optimizer_args *args = context;
    for (const skf__update_tensor *t = tensor_at(args->tensors, args->count, begin); begin < end; t++) {
        const skf__update_factors factors = skf__factors_of(args, t);
        const int64_t start = begin - t->first, stop = skf__min(end - t->first, t->count);
        if (!t->low && t->grad_dtype == t->dtype)
            apply_rule(t, &factors, skf__element(t->value, t->dtype, start), skf__element(t->grad, t->dtype, start),
                       start, stop - start);
        else
            for (int64_t at = start; at < stop; at += SKF__RUN_LENGTH)
                update_converting(t, &factors, at, skf__min(stop - at, SKF__RUN_LENGTH));
        begin = t->first + stop;
    }
}

bool SKF__SIMD(optimizer)(skf__device *device, const skf__optimizer_args *args)
{
    (void)device;
    skf__begin_update(args, false);
    if (args->status->skip != 0 || args->count == 0)
        return true;
    for (int32_t i = 0; i < args->count; i++)
        skf__count_update(args, &args->tensors[i]);
    skf__parallel_for(total_elements(args->tensors, args->count), UPDATE_COST, update_range, args);
    return true;
}

bool SKF__SIMD(loss_scale)(skf__device *device, const skf__loss_scale_args *args)
{
    (void)device;
    if (skf__update_loss_scale(args))
        skf__warn("scaler_update", "%s", SKF__STUCK_WARNING);
    return true;
}
