/* Softmax and cross-entropy on the CPU. Long dense lines are vectorized along their length, and the rest across
 * neighbouring lines. */
#include "device/kernels/softmax.h"
#include "device/cpu/arch/simd.h"
#include "device/cpu/runtime/scratch.h"

enum {
    SHORTEST_ROW = 32,
    WIDEST_STRIP = 256,
    EXP_COST = 4, /* in elements touched */
};
/* A row's sum moves to f64 after this many terms, so it stays accurate where the compiler adds them in one lane. */
enum { NARROW_TERMS = 256 };

/* `width` lines that are worked on together. Element c of the j-th lies at offset + c * step + j * spacing. */
typedef struct {
    int64_t offset, width, length, step, spacing;
    bool is_row; /* one dense line, which is long or has few neighbours */
} strip;

static inline strip strip_at(skf__lines lines, int64_t line, int64_t end)
{
    const int64_t width = skf__min(end - line, WIDEST_STRIP);
    if (lines.inner > 1)
        return (strip){skf__line_start(lines, line),
                       skf__min(width, lines.inner - line % lines.inner),
                       lines.length,
                       lines.inner,
                       1,
                       false};
    const bool is_row = lines.length >= SHORTEST_ROW || lines.outer < SKF__LANES;
    return (strip){line * lines.length, is_row ? 1 : width, lines.length, 1, lines.length, is_row};
}

/* One thread's share of a reduced loss, on a cache line of its own. */
typedef struct {
    _Alignas(64) double loss;
    double weight;
} loss_sums;

typedef struct {
    const skf__cross_entropy_args *args;
    loss_sums *sums;
} loss_job;

typedef struct {
    const skf__cross_entropy_backward_args *args;
    double mean_weight;
} loss_grad_job;

#define SKF__TEMPLATE "device/cpu/norm/softmax.inc"
#include "device/cpu/arch/instantiate.h"

bool SKF__SIMD(softmax)(skf__device *device, const skf__softmax_args *args)
{
    (void)device;
    const skf__lines lines = args->lines;
    skf__parallel_for(lines.outer * lines.inner, EXP_COST * lines.length, PICK(softmax_lines, args->dtype), args);
    return true;
}

bool SKF__SIMD(softmax_backward)(skf__device *device, const skf__softmax_backward_args *args)
{
    (void)device;
    const skf__lines lines = args->lines;
    skf__parallel_for(lines.outer * lines.inner, EXP_COST * lines.length, PICK(softmax_grad_lines, args->dtype), args);
    return true;
}

static bool check_labels(const int64_t *labels, int64_t count, int64_t classes)
{
    for (int64_t i = 0; i < count; i++)
        if (SKF__UNLIKELY((uint64_t)labels[i] >= (uint64_t)classes && labels[i] != SKF_IGNORE))
            return skf__fail(SKF_EINVAL, "cross_entropy", "label %lld is out of range for %lld classes",
                             (long long)labels[i], (long long)classes);
    return true;
}

bool SKF__SIMD(cross_entropy)(skf__device *device, const skf__cross_entropy_args *args)
{
    const skf__labelled_logits *input = &args->input;
    const int64_t count = input->lines.outer * input->lines.inner, threads = skf__min(count, skf__cpu_threads());
    SKF__SCRATCH(loss_sums, sums, device, threads);
    if (!sums || !check_labels(input->labels, count, input->lines.length))
        return false;
    memset(sums, 0, (size_t)threads * sizeof *sums);
    const loss_job job = {args, sums};
    skf__parallel_for(count, EXP_COST * (input->lines.length + 2), PICK(loss_lines, input->dtype), &job);

    for (int64_t thread = 1; thread < threads; thread++) {
        sums[0].loss += sums[thread].loss;
        sums[0].weight += sums[thread].weight;
    }
    const double factor = input->reduction != SKF_REDUCE_MEAN ? 1 : sums[0].weight == 0 ? 0 : 1 / sums[0].weight;
    skf__store_double(input->statistics, skf__compute_dtype(input->dtype), 2 * count, factor);
    if (input->reduction != SKF_REDUCE_NONE)
        skf__store_double(args->loss, args->loss_dtype, 0, sums[0].loss * factor);
    return true;
}

bool SKF__SIMD(cross_entropy_backward)(skf__device *device, const skf__cross_entropy_backward_args *args)
{
    (void)device;
    const skf__labelled_logits *input = &args->input;
    const skf__lines lines = input->lines;
    loss_grad_job job = {args, 1};
    if (input->weight && input->smoothing > 0) {
        double sum = 0;
        for (int64_t c = 0; c < lines.length; c++)
            sum += skf__load_double(input->weight, skf__compute_dtype(input->dtype), c);
        job.mean_weight = sum / (double)lines.length;
    }
    skf__parallel_for(lines.outer * lines.inner, EXP_COST * lines.length, PICK(loss_grad_lines, input->dtype), &job);
    return true;
}
