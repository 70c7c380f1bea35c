/* The CPU's update kernels, which cut a list of tensors into ranges as if it were one long array. */
#include "device/kernels/optimizer.h"
#include "device/cpu/simd/vectors.h"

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

static double run_square_sum(const skf__update_tensor *t, int64_t at, int64_t count)
{
    double sum = 0;
    if (t->grad_dtype == SKF_F64) {
        const double *grad = (const double *)t->grad + at;
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < count; i++)
            sum += grad[i] * grad[i];
        return sum;
    }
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
    if (!(sum <= DBL_MAX)) { /* the squares of finite gradients can overflow f32, but not f64 */
        sum = 0;
        i = 0;
    }
    for (; i < count; i++)
        sum += (double)grad[i] * grad[i];
    return sum;
}

/* The parts depend on the sizes alone, so the sum does not depend on the number of threads. */
typedef struct {
    const skf__grad_norm_args *args;
    int64_t total, part_elements;
    double *sums;
} norm_job;

static void sum_parts(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const norm_job *job = context;
    for (int64_t part = begin; part < end; part++) {
        int64_t element = part * job->part_elements;
        const int64_t stop = skf__min(element + job->part_elements, job->total);
        const skf__update_tensor *t = tensor_at(job->args->tensors, job->args->count, element);
        double sum = 0;
        while (element < stop) {
            t += element == t->first + t->count;
            const int64_t count = skf__min(skf__min(stop, t->first + t->count) - element, SKF__RUN_LENGTH);
            sum += run_square_sum(t, element - t->first, count);
            element += count;
        }
        job->sums[part] = sum;
    }
}

bool SKF__SIMD(grad_norm)(skf__device *device, const skf__grad_norm_args *args)
{
    (void)device;
    double sums[NORM_PARTS], sum = 0;
    const int64_t total = total_elements(args->tensors, args->count);
    const norm_job job = {args, total, skf__max(NORM_PART_ELEMENTS, skf__ceil_div(total, NORM_PARTS)), sums};
    const int64_t parts = skf__ceil_div(total, job.part_elements);
    skf__parallel_for(parts, skf__min(total, job.part_elements), sum_parts, &job);
    for (int64_t part = 0; part < parts; part++)
        sum += sums[part];
    *args->square_sum = sum;
    return true;
}

/* `rule` and `states` are constants where this is inlined, which leaves one branch-free loop for each rule. */
#define DEFINE_LOOP(name, real, update)                                                                          \
    SKF__SHARED void name(skf__update_rule rule, int states, const skf__update_plan *shared_plan, real *value,   \
                          const real *grad, void *const *state, int64_t at, int64_t count)                       \
    {                                                                                                            \
        const skf__update_plan plan = *shared_plan;                                                              \
        real *const first = states > 0 ? (real *)state[0] + at : NULL;                                           \
        real *const second = states > 1 ? (real *)state[1] + at : NULL;                                          \
        real *const third = states > 2 ? (real *)state[2] + at : NULL;                                           \
        SKF__INDEPENDENT                                                                                         \
        for (int64_t i = 0; i < count; i++) {                                                                    \
            real moments[] = {states > 0 ? first[i] : 0, states > 1 ? second[i] : 0, states > 2 ? third[i] : 0}; \
            value[i] = update(rule, &plan, value[i], grad[i], moments);                                          \
            if (states > 0)                                                                                      \
                first[i] = moments[0];                                                                           \
            if (states > 1)                                                                                      \
                second[i] = moments[1];                                                                          \
            if (states > 2)                                                                                      \
                third[i] = moments[2];                                                                           \
        }                                                                                                        \
    }
DEFINE_LOOP(loop_f32, float, skf__update_f32)
DEFINE_LOOP(loop_f64, double, skf__update_f64)

static void apply_rule(const skf__update_tensor *t, const skf__update_plan *plan, void *value, const void *grad,
                       int64_t at, int64_t count)
{
    switch ((skf__update_rule)t->rule) {
#define RULE_CASE(rule, states)                                             \
    case rule:                                                              \
        if (t->dtype == SKF_F32)                                            \
            loop_f32(rule, states, plan, value, grad, t->state, at, count); \
        else                                                                \
            loop_f64(rule, states, plan, value, grad, t->state, at, count); \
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
static void update_converting(const skf__update_tensor *t, const skf__update_plan *plan, int64_t at, int64_t count)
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
    apply_rule(t, plan, value, SKF__SIMD(load)(grad_scratch, t->dtype, grad, t->grad_dtype, 1, count), at, count);
    if (low)
        SKF__SIMD(store)(low, t->low_dtype, 1, value, SKF_F32, count);
}

static void update_range(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__optimizer_args *args = context;
    for (const skf__update_tensor *t = tensor_at(args->tensors, args->count, begin); begin < end; t++) {
        const skf__update_plan plan = skf__plan_update(args, t);
        const int64_t start = begin - t->first, stop = skf__min(end - t->first, t->count);
        if (!t->low && t->grad_dtype == t->dtype)
            apply_rule(t, &plan, skf__element(t->value, t->dtype, start), skf__element(t->grad, t->dtype, start), start,
                       stop - start);
        else
            for (int64_t at = start; at < stop; at += SKF__RUN_LENGTH)
                update_converting(t, &plan, at, skf__min(stop - at, SKF__RUN_LENGTH));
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
