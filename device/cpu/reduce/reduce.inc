/* The loops of reduce.simd.c, for one compute type. */

SKF__SHARED T TYPED(identity)(skf__reducer reducer)
{
    return reducer == SKF__REDUCE_MAX   ? LOWEST
           : reducer == SKF__REDUCE_MIN ? HIGHEST
                                        : (T)(reducer == SKF__REDUCE_PRODUCT);
}

SKF__SHARED T TYPED(absorb)(skf__reducer reducer, T so_far, T x)
{
    x = reducer == SKF__REDUCE_SQUARES ? TIMES(x, x) : x;
    return COMBINE(reducer, so_far, x);
}

SKF__SHARED void TYPED(absorb_lanes)(skf__reducer reducer, T *lanes, const T *x, int64_t count)
{
#pragma omp simd
    for (int64_t j = 0; j < count; j++)
        lanes[j] = TYPED(absorb)(reducer, lanes[j], x[j]);
}

/* Halves the accumulators until one is left. At each width they first take what they can of the run's tail. */
SKF__SHARED T TYPED(reduce_run)(skf__reducer reducer, const T *x, int64_t count)
{
    T lanes[ACCUMULATORS];
#pragma GCC unroll 64 /* or it becomes a string instruction, which takes longer than a short run */
    for (int j = 0; j < ACCUMULATORS; j++)
        lanes[j] = TYPED(identity)(reducer);
    for (; count >= ACCUMULATORS; count -= ACCUMULATORS, x += ACCUMULATORS)
        TYPED(absorb_lanes)(reducer, lanes, x, ACCUMULATORS);
#define HALVE(half)                                                   \
    if ((half) < ACCUMULATORS) {                                      \
        _Pragma("omp simd")                                           \
        for (int j = 0; j < (half); j++)                              \
            lanes[j] = COMBINE(reducer, lanes[j], lanes[j + (half)]); \
        if (count & (half)) {                                         \
            TYPED(absorb_lanes)(reducer, lanes, x, half);             \
            x += (half);                                              \
        }                                                             \
    }
    HALVE(32);
    HALVE(16);
    HALVE(8);
    HALVE(4);
    HALVE(2);
    HALVE(1);
#undef HALVE
    return lanes[0];
}

/* Stores up to a run of results of one piece, from line `first` on. The piece after the last stands for all of them. */
static void TYPED(deliver)(const reduce_job *job, int64_t piece, int64_t first, const WIDE *totals, int64_t count)
{
    const skf__reduce_args *args = job->args;
    void *out = skf__element(args->out, args->out_dtype, first);
    if (job->pieces > 1 && piece < job->pieces) {
        WIDE *partials = (WIDE *)job->partials + piece * args->lines.outer * args->lines.inner + first;
        memcpy(partials, totals, (size_t)count * sizeof(WIDE));
    } else if ((args->divisor != 1 || args->root) && skf__is_float(args->out_dtype)) {
        double quotients[SKF__RUN_LENGTH];
        for (int64_t i = 0; i < count; i++)
            quotients[i] = (double)totals[i] / args->divisor;
        for (int64_t i = 0; args->root && i < count; i++)
            quotients[i] = sqrt(quotients[i]);
        SKF__SIMD(store)(out, args->out_dtype, 1, quotients, SKF_F64, count);
    } else {
        SKF__SIMD(store)(out, args->out_dtype, 1, totals, WIDE_DTYPE, count);
    }
}

SKF__SHARED void TYPED(reduce_batch)(skf__reducer reducer, const skf__reduce_args *args, int64_t offset, int64_t length,
                                     WIDE *totals, int64_t rows)
{
    T scratch[BLOCK_LENGTH];
    for (int64_t row = 0; row < rows; row++, offset += args->lines.length) {
        WIDE total = TYPED(identity)(reducer);
        for (int64_t done = 0; done < length; done += BLOCK_LENGTH) {
            const int64_t count = skf__min(length - done, BLOCK_LENGTH);
            const T *x = skf__element(args->x, args->dtype, offset + done);
            if (args->dtype != COMPUTE)
                x = SKF__SIMD(load)(scratch, COMPUTE, x, args->dtype, 1, count);
            const WIDE part = TYPED(reduce_run)(reducer, x, count);
            total = COMBINE(reducer, total, part);
        }
        totals[row] = total;
        if (IS_F32 && SKF__UNLIKELY(!skf__stayed_in_range(reducer, (double)total)))
            redo_row(args, offset, length, &totals[row]);
    }
}

static void TYPED(reduce_rows)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const reduce_job *job = context;
    const skf__lines lines = job->args->lines;
    WIDE totals[BATCH];
    while (begin < end) {
        const int64_t piece = begin / lines.outer, row = begin % lines.outer, start = piece * job->piece_length;
        const int64_t rows = skf__min(skf__min(end - begin, lines.outer - row), BATCH);
        const int64_t length = skf__min(job->piece_length, lines.length - start);
        SPECIALIZE(job->args->reducer, TYPED(reduce_batch), job->args, row * lines.length + start, length, totals, rows)
        TYPED(deliver)(job, piece, row, totals, rows);
        begin += rows;
    }
}

/* Absorbs `rows` runs of `width` elements, `pitch` apart, into `totals`. */
SKF__SHARED void TYPED(absorb_rows)(skf__reducer reducer, const skf__reduce_args *args, int64_t offset, int64_t rows,
                                    int64_t pitch, int64_t width, WIDE *totals)
{
    T scratch[SKF__RUN_LENGTH], block[SKF__RUN_LENGTH];
    for (int64_t first = 0; first < rows; first += BLOCK_ROWS) {
        for (int64_t j = 0; j < width; j++)
            block[j] = TYPED(identity)(reducer);
        const int64_t end = skf__min(rows, first + BLOCK_ROWS);
        int64_t row = first;
        for (; args->dtype == COMPUTE && row + 4 <= end; row += 4) { /* fewer trips through `block` */
            const T *x = (const T *)args->x + offset + row * pitch;
#pragma omp simd
            for (int64_t j = 0; j < width; j++) {
                const T two = TYPED(absorb)(reducer, TYPED(absorb)(reducer, block[j], x[j]), x[pitch + j]);
                block[j] = TYPED(absorb)(reducer, TYPED(absorb)(reducer, two, x[2 * pitch + j]), x[3 * pitch + j]);
            }
        }
        for (; row < end; row++) {
            const void *data = skf__element(args->x, args->dtype, offset + row * pitch);
            TYPED(absorb_lanes)(reducer, block, SKF__SIMD(load)(scratch, COMPUTE, data, args->dtype, 1, width), width);
        }
        for (int64_t j = 0; j < width; j++)
            totals[j] = COMBINE(reducer, totals[j], (WIDE)block[j]);
    }
}

/* Narrow rows are taken `fold` at a time, as one wide row, and the copies of each column are joined at the end. */
SKF__SHARED void TYPED(reduce_tile)(skf__reducer reducer, const skf__reduce_args *args, int64_t offset, int64_t length,
                                    int64_t width, WIDE *totals)
{
    const int64_t inner = args->lines.inner, fold = skf__max(1, skf__min(SKF__RUN_LENGTH / inner, length / 16));
    const int64_t rest = length % fold;
    for (int64_t j = 0; j < fold * width; j++)
        totals[j] = TYPED(identity)(reducer);
    for (int tail = 0; tail <= (rest > 0); tail++) {
        const int64_t start = offset + tail * (length - rest) * inner, rows = tail ? 1 : length / fold;
        TYPED(absorb_rows)(reducer, args, start, rows, fold * inner, (tail ? rest : fold) * width, totals);
    }
    for (int64_t copy = 1; copy < fold; copy++) {
#pragma omp simd
        for (int64_t j = 0; j < width; j++)
            totals[j] = COMBINE(reducer, totals[j], totals[copy * width + j]);
    }
    int64_t strays = 0;
    for (int64_t j = 0; IS_F32 && j < width; j++)
        strays += !skf__stayed_in_range(reducer, (double)totals[j]);
    if (SKF__UNLIKELY(strays > 0))
        redo_tile(args, offset, length, width, totals);
}

static void TYPED(reduce_columns)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const reduce_job *job = context;
    const skf__lines lines = job->args->lines;
    WIDE totals[SKF__RUN_LENGTH];
    for (int64_t task = begin; task < end; task++) {
        const int64_t column = task % job->tiles * SKF__RUN_LENGTH, piece = task / job->tiles % job->pieces;
        const int64_t outer = task / job->tiles / job->pieces, start = piece * job->piece_length;
        const int64_t width = skf__min(lines.inner - column, SKF__RUN_LENGTH);
        const int64_t offset = (outer * lines.length + start) * lines.inner + column;
        const int64_t length = skf__min(job->piece_length, lines.length - start);
        SPECIALIZE(job->args->reducer, TYPED(reduce_tile), job->args, offset, length, width, totals)
        TYPED(deliver)(job, piece, outer * lines.inner + column, totals, width);
    }
}

static void TYPED(join_pieces)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const reduce_job *job = context;
    const skf__reducer reducer = job->args->reducer;
    const int64_t results = job->args->lines.outer * job->args->lines.inner;
    for (; begin < end; begin += SKF__RUN_LENGTH) {
        const int64_t count = skf__min(end - begin, SKF__RUN_LENGTH);
        WIDE *totals = (WIDE *)job->partials + begin;
        for (int64_t piece = 1; piece < job->pieces; piece++)
            for (int64_t j = 0; j < count; j++)
                totals[j] = COMBINE(reducer, totals[j], totals[piece * results + j]);
        TYPED(deliver)(job, job->pieces, begin, totals, count);
    }
}

/* Finds each run's extreme with vectors, and looks for its position only if it is the best so far. */
static void TYPED(search_rows)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__reduce_args *args = ((const reduce_job *)context)->args;
    const bool largest = args->reducer == SKF__REDUCE_ARGMAX;
    const int64_t length = args->lines.length;
    T scratch[SKF__RUN_LENGTH];
    for (int64_t row = begin; row < end; row++) {
        T best = largest ? LOWEST : HIGHEST;
        int64_t position = 0;
        for (int64_t done = 0; done < length; done += SKF__RUN_LENGTH) {
            const int64_t count = skf__min(length - done, SKF__RUN_LENGTH);
            const void *data = skf__element(args->x, args->dtype, row * length + done);
            const T *x = SKF__SIMD(load)(scratch, COMPUTE, data, args->dtype, 1, count);
            const T extreme =
                largest ? TYPED(reduce_run)(SKF__REDUCE_MAX, x, count) : TYPED(reduce_run)(SKF__REDUCE_MIN, x, count);
            if (!SKF__BEATS(largest, extreme, best))
                continue;
            best = extreme;
            position = done;
            while (position < done + count - 1 && SKF__BEATS(largest, best, x[position - done]))
                position++;
        }
        ((int64_t *)args->out)[row] = position;
    }
}

static void TYPED(search_columns)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const reduce_job *job = context;
    const skf__reduce_args *args = job->args;
    const skf__lines lines = args->lines;
    const bool largest = args->reducer == SKF__REDUCE_ARGMAX;
    T scratch[SKF__RUN_LENGTH], best[SKF__RUN_LENGTH];
    int64_t positions[SKF__RUN_LENGTH];
    for (int64_t task = begin; task < end; task++) {
        const int64_t column = task % job->tiles * SKF__RUN_LENGTH, outer = task / job->tiles;
        const int64_t width = skf__min(lines.inner - column, SKF__RUN_LENGTH);
        for (int64_t j = 0; j < width; j++) {
            best[j] = largest ? LOWEST : HIGHEST;
            positions[j] = 0;
        }
        for (int64_t row = 0; row < lines.length; row++) {
            const void *data = skf__element(args->x, args->dtype, (outer * lines.length + row) * lines.inner + column);
            const T *x = SKF__SIMD(load)(scratch, COMPUTE, data, args->dtype, 1, width);
            for (int64_t j = 0; j < width; j++) {
                const bool beats = SKF__BEATS(largest, x[j], best[j]);
                positions[j] = beats ? row : positions[j];
                best[j] = beats ? x[j] : best[j];
            }
        }
        memcpy((int64_t *)args->out + outer * lines.inner + column, positions, (size_t)width * sizeof(int64_t));
    }
}

static void TYPED(scan_lines)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__scan_args *args = context;
    const skf__lines lines = args->lines;
    WIDE scratch[SKF__RUN_LENGTH];
    for (int64_t line = begin; line < end; line++) {
        WIDE total = 0;
        for (int64_t done = 0; done < lines.length; done += SKF__RUN_LENGTH) {
            const int64_t count = skf__min(lines.length - done, SKF__RUN_LENGTH);
            const int64_t offset =
                skf__line_start(lines, line) + (args->reverse ? lines.length - done - count : done) * lines.inner;
            const void *data = skf__element(args->x, args->dtype, offset);
            const WIDE *x = SKF__SIMD(load)(scratch, WIDE_DTYPE, data, args->dtype, lines.inner, count);
            for (int64_t step = 0; step < count; step++) {
                const int64_t i = args->reverse ? count - 1 - step : step;
                scratch[i] = total = PLUS(total, x[i]);
            }
            void *out = skf__element(args->out, args->out_dtype, offset);
            SKF__SIMD(store)(out, args->out_dtype, lines.inner, scratch, WIDE_DTYPE, count);
        }
    }
}

static void TYPED(scan_columns)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__scan_args *args = context;
    const skf__lines lines = args->lines;
    WIDE scratch[SKF__RUN_LENGTH], totals[SKF__RUN_LENGTH];
    while (begin < end) {
        const int64_t width = skf__min(skf__min(end - begin, lines.inner - begin % lines.inner), SKF__RUN_LENGTH);
        const int64_t start = skf__line_start(lines, begin);
        memset(totals, 0, (size_t)width * sizeof(WIDE));
        for (int64_t step = 0; step < lines.length; step++) {
            const int64_t offset = start + (args->reverse ? lines.length - 1 - step : step) * lines.inner;
            const void *data = skf__element(args->x, args->dtype, offset);
            const WIDE *x = SKF__SIMD(load)(scratch, WIDE_DTYPE, data, args->dtype, 1, width);
            for (int64_t j = 0; j < width; j++)
                totals[j] = PLUS(totals[j], x[j]);
            void *out = skf__element(args->out, args->out_dtype, offset);
            SKF__SIMD(store)(out, args->out_dtype, 1, totals, WIDE_DTYPE, width);
        }
        begin += width;
    }
}
