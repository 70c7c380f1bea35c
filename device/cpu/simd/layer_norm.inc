/* The typed loops of layer and RMS norm. Each thread has four rows of scratch. */

/* The sum of (a - centre) times b, or times itself if `squared`, or alone if b is NULL. Short runs add up in T. */
static inline __attribute__((always_inline)) double TYPED(row_sum)(const T *a, T centre, const T *b, bool squared,
                                                                   int64_t width)
{
    double total = 0;
    for (int64_t start = 0; start < width; start += SKF__RUN_LENGTH) {
        const int64_t end = skf__min(start + SKF__RUN_LENGTH, width);
        T sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(4 * SKF__LANES)
        for (int64_t i = start; i < end; i++)
            sum += (a[i] - centre) * (squared ? a[i] - centre : b ? b[i] : 1);
        total += sum;
    }
    return total;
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
        const T mean = args->rms ? 0 : (T)(x[0] + TYPED(row_sum)(x, x[0], NULL, false, width) / (double)width);
        const T rstd = (T)(1 / sqrt(TYPED(row_sum)(x, mean, NULL, true, width) / (double)width + args->eps));
        ((T *)args->statistics)[2 * row] = mean;
        ((T *)args->statistics)[2 * row + 1] = rstd;
        void *destination = skf__element(args->y, args->dtype, at);
        T *y = skf__staging(scratch + width, COMPUTE, destination, args->dtype, 1);
        for (int64_t i = 0; i < width; i++)
            y[i] = (x[i] - mean) * rstd * (weight ? weight[i] : 1) + (bias ? bias[i] : 0);
        SKF__SIMD(store)(destination, args->dtype, 1, y, COMPUTE, width);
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
        const T *g = SKF__SIMD(load)(scratch + width, COMPUTE, skf__element(args->grad, dtype, at), dtype, 1, width);
        const T mean = ((const T *)args->statistics)[2 * row], rstd = ((const T *)args->statistics)[2 * row + 1];
        for (int64_t i = 0; (args->dweight || args->dbias) && i < width; i++) {
            sums[i] += g[i] * (x[i] - mean) * rstd;
            sums[width + i] += g[i];
        }
        if (!args->dx)
            continue;
        if (weight) {
            SKF__SIMD(formula)(SKF__FORMULA_MUL, COMPUTE, scratch + width, g, weight, NULL, 0, 0, width);
            g = scratch + width;
        }
        const T a = args->rms ? 0 : (T)(TYPED(row_sum)(g, 0, NULL, false, width) / (double)width);
        const T b = (T)(TYPED(row_sum)(x, mean, g, false, width) / (double)width * rstd * rstd);
        const T *addend = args->addend ? SKF__SIMD(load)(scratch + 2 * width, COMPUTE,
                                                         skf__element(args->addend, dtype, at), dtype, 1, width)
                                       : NULL;
        void *destination = skf__element(args->dx, dtype, at);
        T *dx = skf__staging(scratch + 3 * width, COMPUTE, destination, dtype, 1);
        for (int64_t i = 0; i < width; i++)
            dx[i] = (g[i] - a - (x[i] - mean) * b) * rstd + (addend ? addend[i] : 0);
        SKF__SIMD(store)(destination, dtype, 1, dx, COMPUTE, width);
    }
}
