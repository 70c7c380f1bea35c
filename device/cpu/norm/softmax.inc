/* The loops of softmax.simd.c, for one compute type. */

/* A row is cut into runs along its length. Any other strip is cut into one run for each class, across its lines. */
typedef struct {
    int64_t start, count, offset, stride;
} TYPED(run);

#define FOR_EACH_RUN(r, lines)                                              \
    for (TYPED(run) r = TYPED(run_at)(lines, 0); r.start < (lines)->length; \
         r = TYPED(run_at)(lines, r.start + ((lines)->is_row ? r.count : 1)))

SKF__SHARED TYPED(run) TYPED(run_at)(const strip *lines, int64_t start)
{
    const int64_t offset = lines->offset + start * lines->step;
    if (lines->is_row)
        return (TYPED(run)){start, skf__min(lines->length - start, SKF__RUN_LENGTH), offset, 1};
    return (TYPED(run)){start, lines->width, offset, lines->spacing};
}

SKF__SHARED const T *TYPED(fetch)(T *scratch, const void *data, skf_dtype dtype, TYPED(run) r)
{
    if (dtype == COMPUTE && r.stride == 1)
        return (const T *)data + r.offset;
    return SKF__SIMD(load)(scratch, COMPUTE, skf__element(data, dtype, r.offset), dtype, r.stride, r.count);
}

SKF__SHARED T *TYPED(stage)(T *scratch, void *data, skf_dtype dtype, TYPED(run) r)
{
    return skf__staging(scratch, COMPUTE, skf__element(data, dtype, r.offset), dtype, r.stride);
}

SKF__SHARED void TYPED(put)(const T *values, void *data, skf_dtype dtype, TYPED(run) r)
{
    SKF__SIMD(store)(skf__element(data, dtype, r.offset), dtype, r.stride, values, COMPUTE, r.count);
}

/* Reads a row once, rescaling the total whenever the peak rises. Leaves the last run's exponentials in `exps`. */
static void TYPED(measure_row)(const strip *row, const void *data, skf_dtype dtype, T *peak_out, T *total_out, T *exps)
{
    T peak = -INFINITY;
    double total = 0;
    FOR_EACH_RUN(r, row)
    {
        const T *x = TYPED(fetch)(exps, data, dtype, r);
        T top = peak;
#pragma omp simd reduction(max : top)
        for (int64_t i = 0; i < r.count; i++)
            top = x[i] > top ? x[i] : top;
        if (top > peak && total > 0)
            total *= exp((double)peak - top);
        peak = top;
        const T shift = peak == -INFINITY ? 0 : peak;
        for (int64_t first = 0; first < r.count; first += NARROW_TERMS) {
            const int64_t end = skf__min(first + NARROW_TERMS, r.count);
            T sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int64_t i = first; i < end; i++) {
                const T value = EXP(SKF__FROM_PEAK(x[i], shift));
                exps[i] = value;
                sum += value;
            }
            total += sum;
        }
    }
    *peak_out = peak;
    *total_out = (T)SKF__SETTLED_TOTAL(total, peak);
}

/* Each line's peak, max(x), and total, sum(exp(x - peak)). */
static void TYPED(measure)(const strip *lines, const void *data, skf_dtype dtype, T *restrict peaks, T *restrict totals,
                           T *scratch)
{
    if (lines->is_row) {
        TYPED(measure_row)(lines, data, dtype, peaks, totals, scratch);
        return;
    }
    double sums[WIDEST_STRIP];
    for (int64_t j = 0; j < lines->width; j++) {
        peaks[j] = -INFINITY;
        sums[j] = 0;
    }
    FOR_EACH_RUN(r, lines)
    {
        const T *x = TYPED(fetch)(scratch, data, dtype, r);
        for (int64_t j = 0; j < r.count; j++)
            peaks[j] = x[j] > peaks[j] ? x[j] : peaks[j];
    }
    FOR_EACH_RUN(r, lines)
    {
        const T *x = TYPED(fetch)(scratch, data, dtype, r);
        for (int64_t j = 0; j < r.count; j++)
            sums[j] += EXP(SKF__FROM_PEAK(x[j], peaks[j]));
    }
    for (int64_t j = 0; j < lines->width; j++)
        totals[j] = (T)SKF__SETTLED_TOTAL(sums[j], peaks[j]);
}

/* Runs `statement` for each element i of a run, with j as its line. */
#define FOR_EACH_ELEMENT(r, lines, statement)   \
    if ((lines)->is_row) {                      \
        const int64_t j = 0;                    \
        _Pragma("omp simd")                     \
        for (int64_t i = 0; i < r.count; i++)   \
            statement;                          \
    } else {                                    \
        _Pragma("omp simd")                     \
        for (int64_t i = 0; i < r.count; i++) { \
            const int64_t j = i;                \
            statement;                          \
        }                                       \
    }

static void TYPED(softmax_lines)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__softmax_args *args = context;
    T scratch[SKF__RUN_LENGTH], peaks[WIDEST_STRIP], totals[WIDEST_STRIP];
    for (strip lines; begin < end; begin += lines.width) {
        lines = strip_at(args->lines, begin, end);
        TYPED(measure)(&lines, args->x, args->dtype, peaks, totals, scratch);
        for (int64_t j = 0; j < lines.width; j++)
            totals[j] = args->log ? LOG(totals[j]) : 1 / totals[j];
        const bool has_exps = !args->log && lines.is_row && lines.length <= SKF__RUN_LENGTH;
        FOR_EACH_RUN(r, &lines)
        {
            const T *x = has_exps ? scratch : TYPED(fetch)(scratch, args->x, args->dtype, r);
            T *y = TYPED(stage)(scratch, args->y, args->y_dtype, r);
            if (has_exps) {
                FOR_EACH_ELEMENT(r, &lines, y[i] = x[i] * totals[j])
            } else if (args->log) {
                FOR_EACH_ELEMENT(r, &lines, y[i] = SKF__FROM_PEAK(x[i], peaks[j]) - totals[j])
            } else {
                FOR_EACH_ELEMENT(r, &lines, y[i] = EXP(SKF__FROM_PEAK(x[i], peaks[j])) * totals[j])
            }
            TYPED(put)(y, args->y, args->y_dtype, r);
        }
    }
}

/* Adds a run's terms to the sums of their lines. */
SKF__SHARED void TYPED(add_terms)(const strip *lines, const T *terms, int64_t count, double *sums)
{
    if (!lines->is_row) {
        for (int64_t j = 0; j < count; j++)
            sums[j] += terms[j];
        return;
    }
    for (int64_t first = 0; first < count; first += NARROW_TERMS) {
        const int64_t end = skf__min(first + NARROW_TERMS, count);
        T sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int64_t i = first; i < end; i++)
            sum += terms[i];
        if (SKF__UNLIKELY(isinf(sum))) { /* it may fit in f64 */
            for (int64_t i = first; i < end; i++)
                sums[0] += terms[i];
        } else {
            sums[0] += sum;
        }
    }
}

static void TYPED(softmax_grad_lines)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__softmax_backward_args *args = context;
    T scratch[SKF__RUN_LENGTH], grad_scratch[SKF__RUN_LENGTH], sums[WIDEST_STRIP];
    double wide_sums[WIDEST_STRIP];
    for (strip lines; begin < end; begin += lines.width) {
        lines = strip_at(args->lines, begin, end);
        memset(wide_sums, 0, (size_t)lines.width * sizeof(double));
        FOR_EACH_RUN(r, &lines)
        {
            const T *grad = TYPED(fetch)(grad_scratch, args->grad, args->grad_dtype, r);
            if (!args->log) {
                const T *y = TYPED(fetch)(scratch, args->y, args->y_dtype, r);
#pragma omp simd
                for (int64_t i = 0; i < r.count; i++)
                    scratch[i] = grad[i] * y[i];
            }
            TYPED(add_terms)(&lines, args->log ? grad : scratch, r.count, wide_sums);
        }
        for (int64_t j = 0; j < lines.width; j++)
            sums[j] = (T)wide_sums[j];
        FOR_EACH_RUN(r, &lines)
        {
            const T *grad = TYPED(fetch)(grad_scratch, args->grad, args->grad_dtype, r);
            const T *y = TYPED(fetch)(scratch, args->y, args->y_dtype, r);
            T *out = TYPED(stage)(scratch, args->x_grad, args->dtype, r);
            if (args->log) {
                FOR_EACH_ELEMENT(r, &lines, out[i] = grad[i] - EXP(y[i]) * sums[j])
            } else {
                FOR_EACH_ELEMENT(r, &lines, out[i] = y[i] * (grad[i] - sums[j]))
            }
            TYPED(put)(out, args->x_grad, args->dtype, r);
        }
    }
}

/* Each line's sum of w[c] (log_total + peak - x[c]), which smoothing adds to its loss. */
static void TYPED(spread_losses)(const skf__labelled_logits *input, const strip *lines, const T *peaks,
                                 const T *log_totals, double *sums)
{
    const T *weight = input->weight;
    T terms[SKF__RUN_LENGTH];
    memset(sums, 0, (size_t)lines->width * sizeof(double));
    FOR_EACH_RUN(r, lines)
    {
        const T *x = TYPED(fetch)(terms, input->logits, input->dtype, r);
        FOR_EACH_ELEMENT(r, lines, terms[i] = log_totals[j] - SKF__FROM_PEAK(x[i], peaks[j]))
        for (int64_t i = 0; weight && i < r.count; i++) {
            const T w = weight[r.start + (lines->is_row ? i : 0)];
            terms[i] = w == 0 ? 0 : w * terms[i];
        }
        TYPED(add_terms)(lines, terms, r.count, sums);
    }
}

static void TYPED(loss_lines)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const loss_job *job = context;
    const skf__labelled_logits *input = &job->args->input;
    const T *weight = input->weight;
    const double smoothing = input->smoothing, spread_share = smoothing / (double)input->lines.length;
    T scratch[SKF__RUN_LENGTH], log_totals[WIDEST_STRIP];
    double losses[WIDEST_STRIP], spread[WIDEST_STRIP];
    loss_sums sums = {0};
    for (strip lines; begin < end; begin += lines.width) {
        lines = strip_at(input->lines, begin, end);
        const int64_t *labels = input->labels + begin;
        T *peaks = (T *)input->statistics + begin, *totals = peaks + input->lines.outer * input->lines.inner;
        if (lines.is_row && labels[0] == SKF_IGNORE) {
            peaks[0] = 0;
            totals[0] = 1;
        } else {
            TYPED(measure)(&lines, input->logits, input->dtype, peaks, totals, scratch);
        }
#pragma omp simd
        for (int64_t j = 0; j < lines.width; j++)
            log_totals[j] = LOG(totals[j]);
        if (smoothing > 0)
            TYPED(spread_losses)(input, &lines, peaks, log_totals, spread);
        for (int64_t j = 0; j < lines.width; j++) {
            losses[j] = 0;
            if (labels[j] == SKF_IGNORE)
                continue;
            const int64_t at = lines.offset + labels[j] * lines.step + j * lines.spacing;
            const double x = input->dtype == COMPUTE ? ((const T *)input->logits)[at]
                                                     : skf__load_double(input->logits, input->dtype, at);
            const double w = weight ? weight[labels[j]] : 1, share = (1 - smoothing) * w;
            losses[j] = (share == 0 ? 0 : share * (log_totals[j] - SKF__FROM_PEAK(x, peaks[j]))) +
                        (smoothing > 0 ? spread_share * spread[j] : 0);
            sums.loss += losses[j];
            sums.weight += w;
        }
        if (input->reduction == SKF_REDUCE_NONE) {
            const skf_dtype dtype = job->args->loss_dtype;
            SKF__SIMD(store)(skf__element(job->args->loss, dtype, begin), dtype, 1, losses, SKF_F64, lines.width);
        }
    }
    job->sums[thread] = sums;
}

static void TYPED(loss_grad_lines)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const loss_grad_job *job = context;
    const skf__labelled_logits *input = &job->args->input;
    const int64_t count = input->lines.outer * input->lines.inner;
    const T *weight = input->weight, *grad = job->args->grad, *statistics = input->statistics;
    const T smoothing = (T)input->smoothing, spread_share = smoothing / (T)input->lines.length;
    /* A gradient is exp(x - peak) * scale - w[c] * spread - (c == label) * hit. */
    T scratch[SKF__RUN_LENGTH], peaks[WIDEST_STRIP], scales[WIDEST_STRIP], spreads[WIDEST_STRIP], hits[WIDEST_STRIP];
    for (strip lines; begin < end; begin += lines.width) {
        lines = strip_at(input->lines, begin, end);
        const int64_t *labels = input->labels + begin;
        bool any_ignored = false;
        for (int64_t j = 0; j < lines.width; j++) {
            const bool ignored = labels[j] == SKF_IGNORE;
            const T g = grad[input->reduction == SKF_REDUCE_NONE ? begin + j : 0] * statistics[2 * count];
            any_ignored |= ignored;
            peaks[j] = statistics[begin + j];
            hits[j] = g * (1 - smoothing) * (weight && !ignored ? weight[labels[j]] : 1);
            spreads[j] = g * spread_share;
            scales[j] = (hits[j] + g * smoothing * (T)job->mean_weight) / statistics[count + begin + j];
        }
        FOR_EACH_RUN(r, &lines)
        {
            T *out = TYPED(stage)(scratch, job->args->logits_grad, input->dtype, r);
            if (lines.is_row && any_ignored) {
                memset(out, 0, (size_t)r.count * sizeof(T));
            } else if (lines.is_row) {
                const T *x = TYPED(fetch)(scratch, input->logits, input->dtype, r);
                const T peak = peaks[0], scale = scales[0], spread = spreads[0], even_spread = weight ? 0 : spread;
#pragma omp simd
                for (int64_t i = 0; i < r.count; i++)
                    out[i] = EXP(SKF__FROM_PEAK(x[i], peak)) * scale - even_spread;
                for (int64_t i = 0; weight && smoothing > 0 && i < r.count; i++)
                    out[i] -= weight[r.start + i] * spread;
                if (labels[0] >= r.start && labels[0] < r.start + r.count)
                    out[labels[0] - r.start] -= hits[0];
            } else {
                const T *x = TYPED(fetch)(scratch, input->logits, input->dtype, r);
                const T w = weight ? weight[r.start] : 1;
#pragma omp simd
                for (int64_t j = 0; j < r.count; j++)
                    out[j] = EXP(SKF__FROM_PEAK(x[j], peaks[j])) * scales[j] - w * spreads[j];
                for (int64_t j = 0; j < r.count; j++) {
                    const T hit = hits[j], value = out[j] - (labels[j] == r.start ? hit : 0);
                    out[j] = labels[j] == SKF_IGNORE ? 0 : value;
                }
            }
            TYPED(put)(out, job->args->logits_grad, input->dtype, r);
        }
    }
}

#undef FOR_EACH_RUN
#undef FOR_EACH_ELEMENT
