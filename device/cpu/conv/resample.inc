/* The loops of resample.simd.c that blend cells, for one compute type. */

/* Blends the rows of x that a row of y reads along the first two axes. */
static void TYPED(mix_rows)(const resample_job *job, int64_t row, T *restrict mixed)
{
    const skf__resample_args *args = job->args;
    const tap_table *taps = job->taps;
    const int64_t plane = row / taps[1].y_length, outer = plane / taps[0].y_length;
    const int64_t *range_0 = taps[0].starts + plane % taps[0].y_length,
                  *range_1 = taps[1].starts + row % taps[1].y_length;
    T scratch[SKF__RUN_LENGTH];
    for (int64_t done = 0; done < job->x_row; done += SKF__RUN_LENGTH, mixed += SKF__RUN_LENGTH) {
        const int64_t count = skf__min(job->x_row - done, SKF__RUN_LENGTH);
        memset(mixed, 0, (size_t)count * sizeof(T));
        for (int64_t tap_0 = range_0[0]; tap_0 < range_0[1]; tap_0++) {
            for (int64_t tap_1 = range_1[0]; tap_1 < range_1[1]; tap_1++) {
                const T weight = (T)(taps[0].weights[tap_0] * taps[1].weights[tap_1]);
                const void *data = skf__element(args->x, args->dtype, x_row_start(job, outer, tap_0, tap_1) + done);
                const T *x = SKF__SIMD(load)(scratch, COMPUTE, data, args->dtype, 1, count);
                for (int64_t i = 0; i < count; i++)
                    mixed[i] += weight * x[i];
            }
        }
    }
}

/* Blends along the last axis. */
SKF__SHARED void TYPED(mix_cells)(const tap_table *taps, int64_t inner, const T *restrict row, T *restrict y)
{
    for (int64_t cell = 0; cell < taps->y_length; cell++, y += inner) {
        int64_t tap = taps->starts[cell];
        const int64_t end = taps->starts[cell + 1];
        if (end - tap >= 2) {
            const T *a = row + taps->sources[tap] * inner, *b = row + taps->sources[tap + 1] * inner;
            const T a_weight = (T)taps->weights[tap], b_weight = (T)taps->weights[tap + 1];
            for (int64_t j = 0; j < inner; j++)
                y[j] = a_weight * a[j] + b_weight * b[j];
            tap += 2;
        } else {
            memset(y, 0, (size_t)inner * sizeof(T));
        }
        for (; tap < end; tap++) {
            const T *x = row + taps->sources[tap] * inner, weight = (T)taps->weights[tap];
            for (int64_t j = 0; j < inner; j++)
                y[j] += weight * x[j];
        }
    }
}

static void TYPED(blend_rows)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const resample_job *job = context;
    const skf__resample_args *args = job->args;
    T *mixed = (T *)job->rows + thread * (job->x_row + job->y_row);
    for (int64_t row = begin; row < end; row++) {
        void *out = skf__element(args->y, args->dtype, row * job->y_row);
        T *y = skf__staging(mixed + job->x_row, COMPUTE, out, args->dtype, 1);
        TYPED(mix_rows)(job, row, mixed);
        if (args->inner == 1)
            TYPED(mix_cells)(&job->taps[2], 1, mixed, y);
        else if (args->inner == 3)
            TYPED(mix_cells)(&job->taps[2], 3, mixed, y);
        else
            TYPED(mix_cells)(&job->taps[2], args->inner, mixed, y);
        SKF__SIMD(store)(out, args->dtype, 1, y, COMPUTE, job->y_row);
    }
}
