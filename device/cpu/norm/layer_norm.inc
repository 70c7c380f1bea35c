/* The typed loops of layer and RMS norm. Each thread has four rows of scratch. */

/* Sets `total` to the sum of `term` over i in 0..width-1. Short runs add up in T. */
#define ROW_SUM(total, term)                                           \
    double total = 0;                                                  \
    for (int64_t start = 0; start < width; start += SKF__RUN_LENGTH) { \
        const int64_t stop = skf__min(start + SKF__RUN_LENGTH, width); \
        T run = 0;                                                     \
        _Pragma("omp simd reduction(+ : run) simdlen(4 * SKF__LANES)") \
        for (int64_t i = start; i < stop; i++)                         \
            run += (term);                                             \
        (total) += run;                                                \
    }

static __attribute__((noinline)) skf__normalizer TYPED(wide_normalizer)(const T *x, int64_t width, bool rms, double eps)
{
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < width && !rms; i++)
        sum += (double)x[i] - x[0];
    const double mean = rms ? 0 : x[0] + sum / (double)width;
    for (int64_t i = 0; i < width; i++)
        squares += (x[i] - mean) * (x[i] - mean);
    return skf__normalizer_of(mean, squares / (double)width, eps, COMPUTE);
}

static inline skf__normalizer TYPED(normalizer)(const T *x, int64_t width, bool rms, double eps)
{
    double mean = 0;
    if (!rms) {
        const T pivot = SKF__MEDIAN(x[0], x[width / 2], x[width - 1]);
        ROW_SUM(sum, x[i] - pivot)
        mean = pivot + sum / (double)width;
    }
    const T centre = (T)mean;
    ROW_SUM(squares, (x[i] - centre) * (x[i] - centre))
    if (IS_F32 && skf__outside_f32((float)squares, skf__smallest_squares(width, eps)))
        return TYPED(wide_normalizer)(x, width, rms, eps);
    const double variance = squares / (double)width - (mean - centre) * (mean - centre);
    return skf__normalizer_of(mean, variance < 0 ? 0 : variance, eps, COMPUTE);
}

static void TYPED(forward_rows)(const skf__layer_norm_args *args, int64_t begin, int64_t end, T *scratch)
{
    const int64_t width = args->width;
    const T *weight = args->weight, *bias = args->bias;
    for (int64_t row = begin, at = begin * width; row < end; row++, at += width) {
        const T *x =
            SKF__SIMD(load)(scratch, COMPUTE, skf__element(args->x, args->x_dtype, at), args->x_dtype, 1, width);
        if (args->residual) {
            const T *other =
                SKF__SIMD(load)(scratch + width, COMPUTE, skf__element(args->residual, args->residual_dtype, at),
                                args->residual_dtype, 1, width);
            void *stored = skf__element(args->sum, args->dtype, at);
            T *sum = skf__staging(scratch, COMPUTE, stored, args->dtype, 1);
            SKF__SIMD(formula)(SKF__FORMULA_ADD, COMPUTE, sum, x, other, NULL, 0, 0, width);
            SKF__SIMD(store)(stored, args->dtype, 1, sum, COMPUTE, width);
            x = SKF__SIMD(load)(scratch, COMPUTE, stored, args->dtype, 1, width);
        }
        const skf__normalizer n = TYPED(normalizer)(x, width, args->rms, args->eps);
        const T mean = (T)n.mean, rstd = (T)n.rstd, offset = (T)n.offset;
        if (args->statistics) {
            T *statistics = (T *)args->statistics + row * SKF__ROW_STATISTICS;
            statistics[SKF__ROW_MEAN] = mean;
            statistics[SKF__ROW_RSTD] = rstd;
            statistics[SKF__ROW_OFFSET] = offset;
        }
        void *destination = skf__element(args->y, args->y_dtype, at);
        T *y = skf__staging(scratch + width, COMPUTE, destination, args->y_dtype, 1);
        for (int64_t i = 0; i < width; i++)
            y[i] = ((x[i] - mean) * rstd - offset) * (weight ? weight[i] : 1) + (bias ? bias[i] : 0);
        SKF__SIMD(store)(destination, args->y_dtype, 1, y, COMPUTE, width);
    }
}

/* `sums` is this thread's [2][width], for the weight and the bias. */
static void TYPED(backward_rows)(const skf__layer_norm_backward_args *args, int64_t begin, int64_t end, T *scratch,
                                 double *restrict sums)
{
    const int64_t width = args->width;
    const skf_dtype dtype = args->dtype;
    const T *weight = args->weight;
    for (int64_t row = begin, at = begin * width; row < end; row++, at += width) {
        const T *x = SKF__SIMD(load)(scratch, COMPUTE, skf__element(args->x, dtype, at), dtype, 1, width);
        const T *g = SKF__SIMD(load)(scratch + width, COMPUTE, skf__element(args->grad, args->grad_dtype, at),
                                     args->grad_dtype, 1, width);
        const T *statistics = (const T *)args->statistics + row * SKF__ROW_STATISTICS;
        const T mean = statistics[SKF__ROW_MEAN], rstd = statistics[SKF__ROW_RSTD],
                offset = statistics[SKF__ROW_OFFSET];
        for (int64_t i = 0; (args->dweight || args->dbias) && i < width; i++) {
            sums[i] += g[i] * ((x[i] - mean) * rstd - offset);
            sums[width + i] += g[i];
        }
        if (!args->dx)
            continue;
        if (weight) {
            SKF__SIMD(formula)(SKF__FORMULA_MUL, COMPUTE, scratch + width, g, weight, NULL, 0, 0, width);
            g = scratch + width;
        }
        T a = 0;
        if (!args->rms) {
            ROW_SUM(level, g[i])
            a = (T)(level / (double)width);
        }
        ROW_SUM(slope, g[i] * ((x[i] - mean) * rstd - offset))
        const T b = (T)(slope / (double)width);
        const T *addend = args->addend ? SKF__SIMD(load)(scratch + 2 * width, COMPUTE,
                                                         skf__element(args->addend, dtype, at), dtype, 1, width)
                                       : NULL;
        void *destination = skf__element(args->dx, dtype, at);
        T *dx = skf__staging(scratch + 3 * width, COMPUTE, destination, dtype, 1);
        for (int64_t i = 0; i < width; i++)
            dx[i] = (g[i] - a - ((x[i] - mean) * rstd - offset) * b) * rstd + (addend ? addend[i] : 0);
        SKF__SIMD(store)(destination, dtype, 1, dx, COMPUTE, width);
        if (args->low_dx)
            SKF__SIMD(store)(skf__element(args->low_dx, args->low_dtype, at), args->low_dtype, 1, dx, COMPUTE, width);
    }
}

#undef ROW_SUM
