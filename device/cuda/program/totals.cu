/* The second half of a program's sums: joining the partial ones in a fixed order. */
#include "device/cuda/program/program.h"
#include "device/cuda/runtime/elements.cuh"

/* A block takes `width` results, with BLOCK / width threads on each. */
struct Totals {
    const double *partials;
    int64_t terms, results;
    int32_t width, rank;
    double p, q;
    void *out;
    skf_dtype dtype;
    Divisor shape[SKF_MAX_RANK]; /* of the axes that are kept, innermost first */
    int64_t strides[SKF_MAX_RANK];
};

static __global__ void totals_kernel(ARGUMENT Totals t)
{
    __shared__ double sums[BLOCK];
    const int32_t thread = (int32_t)threadIdx.x, level = thread / t.width, height = BLOCK / t.width;
    FOR_EACH_BLOCK (block, (t.results + t.width - 1) / t.width) {
        int64_t result = block * t.width + thread % t.width;
        double sum = 0;
        in_flight<4, int64_t>(
            level, result < t.results ? t.terms : 0,
            [&](int64_t term) { return t.partials[term * t.results + result]; },
            [&](double value, int64_t, bool counts) { sum += counts ? value : 0; }, height);
        for (int32_t half = height / 2; half > 0; half /= 2) {
            sums[thread] = sum;
            __syncthreads();
            sum += level < half ? sums[thread + half * t.width] : 0;
            __syncthreads();
        }
        if (level > 0 || result >= t.results)
            continue;
        int64_t offset = 0;
        ROLLED
        for (int32_t axis = 0; axis < t.rank; axis++)
            offset += split(result, t.shape[axis]) * t.strides[axis];
        store_any(t.out, t.dtype, offset, skf__reduced(sum, t.p, t.q));
    }
}

bool skf__cuda_store_totals(skf__device *device, const skf__program_args *args, const skf__step *step,
                            const skf__partial_sums *sums)
{
    constexpr int64_t TERMS_EACH = 8, SECTOR = 4; /* doubles that memory delivers together */
    const skf__program_operand &out = args->operands[step->code];
    Totals t = {sums->data, sums->terms, sums->results, BLOCK, 0, step->p, step->q, out.data, out.dtype, {}, {}};
    while (t.width > (t.results >= BLOCK ? SECTOR : 1) && BLOCK / t.width * TERMS_EACH < t.terms)
        t.width /= 2;
    for (int32_t axis = args->rank - 1; axis >= 0; axis--) {
        if (out.strides[axis]) {
            t.shape[t.rank] = divisor(args->shape[axis]);
            t.strides[t.rank++] = out.strides[axis];
        }
    }
    return launch(device, totals_kernel, skf__ceil_div(t.results, t.width), BLOCK, t);
}
