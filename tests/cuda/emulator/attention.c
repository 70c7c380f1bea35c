/* Takes the place of device/cuda/product/cudnn_attention.cpp: attention from its definition, within cuDNN's limits.
 * Where cuDNN promises nothing, as for a row of -infinity, it is unforgiving. Where cuDNN is known to go wrong on
 * sm_90, so does this. */
#include "device/cuda/product/flash.h"
#include "tests/cuda/emulator/emulator.h"

#include <cudnn.h>
#include <stdlib.h>

/* One head of one sample. */
typedef struct {
    const skf__flash *call;
    int64_t batch, head;
} plane;

static int64_t offset_of(const plane *p, int which, int64_t row, int64_t column)
{
    const skf__heads *heads = &p->call->of[which];
    return p->batch * heads->batch_stride + p->head * heads->head_stride + row * heads->row_stride + column;
}

static double element(const plane *p, int which, int64_t row, int64_t column)
{
    return skf__load_double(p->call->of[which].data, p->call->dtype, offset_of(p, which, row, column));
}

static double dot(const plane *p, int first, int64_t first_row, int second, int64_t second_row)
{
    double sum = 0;
    for (int64_t i = 0; i < skf__flash_width(p->call, first); i++)
        sum += element(p, first, first_row, i) * element(p, second, second_row, i);
    return sum;
}

static double score_of(const plane *p, int64_t query, int64_t key)
{
    const skf__flash *call = p->call;
    if (call->causal && key > query)
        return -INFINITY;
    const float score = (float)(call->scale * dot(p, SKF__Q, query, SKF__K, key));
    if (!call->bias)
        return score;
    const int64_t bias_plane = p->batch % call->bias_batch * call->bias_heads + p->head % call->bias_heads;
    const double bias =
        skf__load_double(call->bias, call->dtype, (bias_plane * call->queries + query) * call->keys + key);
    return isinf(bias) ? NAN : score + (float)bias;
}

static void add_row(const plane *p, double *sums, int64_t to_row, double weight, int which, int64_t row)
{
    const int64_t width = skf__flash_width(p->call, which);
    for (int64_t i = 0; weight != 0 && i < width; i++)
        sums[to_row * width + i] += weight * element(p, which, row, i);
}

/* Without lengths, the backward pass gives the zeros that fill a tile a score of zero, and multiplies their weight by
 * those zeros: in the second half of a tile of keys, and after a lone query. */
static void weigh_filling(const plane *p, int64_t query, float log_sum_exp, double *const *sums)
{
    const skf__flash *call = p->call;
    const float product = expf(-log_sum_exp) * 0;
    if (call->keys % 128 == 64 && (call->bias || !call->causal))
        add_row(p, sums[SKF__GRAD_Q], query, product, SKF__K, 0);
    for (int64_t key = 0; call->queries == 1 && key < call->keys; key++) {
        add_row(p, sums[SKF__GRAD_K], key, product, SKF__Q, query);
        add_row(p, sums[SKF__GRAD_V], key, product, SKF__GRAD_OUT, query);
    }
}

/* `sums` has a dense matrix for each operand, and then room for a row of scores. */
static void attend(const plane *p, int64_t query, double *const *sums)
{
    const skf__flash *call = p->call;
    const int64_t row = (p->batch * call->heads + p->head) * call->queries + query;
    float *log_sum_exp = (float *)call->log_sum_exp + row;
    double *scores = sums[SKF__FLASH_HEADS], peak = -INFINITY, total = 0;
    for (int64_t key = 0; key < call->keys; key++)
        peak = fmax(peak, scores[key] = score_of(p, query, key));
    for (int64_t key = 0; key < call->keys; key++)
        total += exp(scores[key] - peak);
    if (!call->backward)
        *log_sum_exp = (float)(peak + log(total));
    else if (!call->lengths[0])
        weigh_filling(p, query, *log_sum_exp, sums);
    const double level = call->backward ? dot(p, SKF__OUT, query, SKF__GRAD_OUT, query) : 0;
    for (int64_t key = 0; key < call->keys; key++) {
        const double weight = call->backward ? exp(scores[key] - *log_sum_exp) : exp(scores[key] - peak) / total;
        const double factor =
            call->kept ? skf__load_double(call->kept, call->dtype, row * call->keys + key) / call->kept_share : 1;
        if (!call->backward) {
            add_row(p, sums[SKF__OUT], query, weight * factor, SKF__V, key);
            continue;
        }
        const double slope = weight * (factor * dot(p, SKF__GRAD_OUT, query, SKF__V, key) - level) * call->scale;
        add_row(p, sums[SKF__GRAD_Q], query, slope, SKF__K, key);
        add_row(p, sums[SKF__GRAD_K], key, slope, SKF__Q, query);
        add_row(p, sums[SKF__GRAD_V], key, weight * factor, SKF__GRAD_OUT, query);
    }
}

static void run_plane(const plane *p)
{
    const skf__flash *call = p->call;
    if (call->lengths[0] && (((int32_t *)call->lengths[0])[p->batch] != call->queries ||
                             ((int32_t *)call->lengths[1])[p->batch] != call->keys))
        emulate_fault("a sample's lengths are not those of its tensors");
    const int64_t size = skf__max(call->queries, call->keys) * skf__max(call->width, call->value_width);
    double *memory = calloc((size_t)size * (SKF__FLASH_HEADS + 1), sizeof *memory), *sums[SKF__FLASH_HEADS + 1];
    if (!memory)
        emulate_fault("out of memory");
    for (int i = 0; i <= SKF__FLASH_HEADS; i++)
        sums[i] = memory + i * size;
    for (int64_t query = 0; query < call->queries; query++)
        attend(p, query, sums);
    for (int which = call->backward ? SKF__GRAD_Q : SKF__OUT; which < skf__flash_operands(call); which++) {
        const int64_t width = skf__flash_width(call, which);
        for (int64_t i = 0; i < skf__flash_length(call, which) * width; i++)
            skf__store_double(call->of[which].data, call->dtype, offset_of(p, which, i / width, i % width),
                              sums[which][i]);
    }
    free(memory);
}

static void run_planes(const void *state)
{
    const skf__flash *call = state;
    for (int64_t i = 0; i < call->batch * call->heads; i++)
        run_plane(&(plane){call, i / call->heads, i % call->heads});
}

static void *build(skf__device *device, const void *problem, bool *failed)
{
    static int plan;
    const skf__flash *call = problem;
    *failed = !skf__cudnn_handle(device);
    const bool supported =
        (call->width | call->value_width) % 8 == 0 && skf__max(call->width, call->value_width) <= 128 &&
        !(call->backward && (call->queries * call->keys == 1 || emulated_quirk("no_flash_backward")));
    return supported && !*failed ? &plan : NULL;
}

static skf__outcome run(skf__device *device, void *plan, const void *problem)
{
    const skf__flash *call = problem;
    uintptr_t bits =
        (uintptr_t)call->log_sum_exp | (uintptr_t)call->bias | (uintptr_t)call->kept | (uintptr_t)call->lengths[1];
    for (int i = 0; i < skf__flash_operands(call); i++) {
        const skf__heads *heads = &call->of[i];
        bits |= (uintptr_t)heads->data | (uintptr_t)(heads->batch_stride | heads->head_stride | heads->row_stride) * 2;
        bits |= !heads->batch_stride || !heads->head_stride;
    }
    if (!plan || bits % 16)
        emulate_fault("flash attention got a misaligned or broadcast tensor");
    if (call->backward && call->keys % 128 && !call->lengths[0] && cudnnGetVersion() <= 91500)
        emulate_fault("cudnn-frontend would upload lengths from a temporary vector");
    const cudaError_t status = emulate_queue(skf__cudnn_handle(device)->stream, run_planes, call, sizeof *call, 0, 0);
    return skf__cuda_check(device, status, "flash attention") ? SKF__DONE : SKF__FAILED;
}

const skf__planner *const skf__cudnn_attention = &(const skf__planner){build, run, NULL};
