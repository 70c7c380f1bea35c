/* The loops of strided.simd.c, for one compute type. */

typedef T TYPED(vector) __attribute__((vector_size(sizeof(skf__floats)), aligned(sizeof(T)), may_alias));
enum { TYPED(LANES) = sizeof(skf__floats) / sizeof(T), TYPED(TILE_COLUMNS) = 2 * TYPED(LANES) };

/* Groups of dense rows, each times the vector. A short last group repeats its last row. */
static void TYPED(dot_rows)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__product_args *p = context;
    T gathered[SKF__RUN_LENGTH];
    for (int64_t first = 0; first < p->depth; first += SKF__RUN_LENGTH) {
        const int64_t length = skf__min(p->depth - first, SKF__RUN_LENGTH);
        const T *x =
            SKF__SIMD(load)(gathered, COMPUTE, (const T *)p->b.data + first * p->b.row, COMPUTE, p->b.row, length);
        for (int64_t row = begin * GROUP; row < end * GROUP; row += GROUP) {
            const T *a[GROUP];
            for (int64_t i = 0; i < GROUP; i++)
                a[i] = (const T *)p->a.data + skf__min(row + i, p->rows - 1) * p->a.row + first;
            T s0 = 0, s1 = 0, s2 = 0, s3 = 0;
#pragma omp simd reduction(+ : s0, s1, s2, s3)
            for (int64_t k = 0; k < length; k++) {
                s0 += a[0][k] * x[k];
                s1 += a[1][k] * x[k];
                s2 += a[2][k] * x[k];
                s3 += a[3][k] * x[k];
            }
            const T sums[GROUP] = {s0, s1, s2, s3};
            for (int64_t i = 0; i < skf__min(GROUP, p->rows - row); i++) {
                T *y = (T *)p->c.data + (row + i) * p->c.row;
                *y = first > 0 || p->accumulate ? *y + sums[i] : sums[i];
            }
        }
    }
}

/* Blocks of the result, as sums of dense columns. */
static void TYPED(add_columns)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__product_args *p = context;
    const int64_t last = skf__min(end * LINE_BLOCK, p->rows), step = p->a.column, x_step = p->b.row;
    T sums[SKF__RUN_LENGTH];
    for (int64_t row = begin * LINE_BLOCK; row < last; row += SKF__RUN_LENGTH) {
        const int64_t length = skf__min(last - row, SKF__RUN_LENGTH);
        memset(sums, 0, (size_t)length * sizeof(T));
        for (int64_t k = 0; k < p->depth;) {
            const T *a = (const T *)p->a.data + row + k * step, *x = (const T *)p->b.data + k * x_step;
            if (k + GROUP <= p->depth) {
                const T x0 = x[0], x1 = x[x_step], x2 = x[2 * x_step], x3 = x[3 * x_step];
#pragma omp simd
                for (int64_t i = 0; i < length; i++)
                    sums[i] += a[i] * x0 + a[step + i] * x1 + a[2 * step + i] * x2 + a[3 * step + i] * x3;
                k += GROUP;
                continue;
            }
#pragma omp simd
            for (int64_t i = 0; i < length; i++)
                sums[i] += a[i] * *x;
            k++;
        }
        T *y = (T *)p->c.data + row * p->c.row;
        for (int64_t i = 0; i < length; i++)
            y[i * p->c.row] = p->accumulate ? y[i * p->c.row] + sums[i] : sums[i];
    }
}

/* One tile of c, from depth `first` on. A short tile repeats its last row, and the panel has zeros past `width`. */
static void TYPED(multiply_tile)(const skf__product_args *p, int64_t row, int64_t column, int64_t first, const T *panel)
{
    const int64_t height = skf__min(p->rows - row, TILE_ROWS), depth = skf__min(p->depth - first, PANEL_DEPTH);
    const int64_t width = skf__min(p->columns - column, TYPED(TILE_COLUMNS)), step = p->a.column;
    const T *a[TILE_ROWS];
    TYPED(vector) left[TILE_ROWS], right[TILE_ROWS];
    SKF__UNROLL
    for (int64_t i = 0; i < TILE_ROWS; i++) {
        a[i] = (const T *)p->a.data + (row + skf__min(i, height - 1)) * p->a.row + first * step;
        left[i] = right[i] = (TYPED(vector)){0};
    }
    for (int64_t k = 0; k < depth; k++) {
        const TYPED(vector) *b = (const TYPED(vector) *)(panel + k * TYPED(TILE_COLUMNS));
        SKF__UNROLL
        for (int64_t i = 0; i < TILE_ROWS; i++) {
            left[i] += a[i][k * step] * b[0];
            right[i] += a[i][k * step] * b[1];
        }
    }
    T sums[TILE_ROWS][TYPED(TILE_COLUMNS)];
    SKF__UNROLL
    for (int64_t i = 0; i < TILE_ROWS; i++) {
        *(TYPED(vector) *)sums[i] = left[i];
        *(TYPED(vector) *)(sums[i] + TYPED(LANES)) = right[i];
    }
    const bool adds = first > 0 || p->accumulate;
    for (int64_t i = 0; i < height; i++) {
        T *c = (T *)p->c.data + (row + i) * p->c.row + column;
        if (width == TYPED(TILE_COLUMNS)) {
            TYPED(vector) *whole = (TYPED(vector) *)c;
            const TYPED(vector) *sum = (const TYPED(vector) *)sums[i];
            if (!adds)
                whole[0] = whole[1] = (TYPED(vector)){0};
            whole[0] += sum[0];
            whole[1] += sum[1];
            continue;
        }
        for (int64_t j = 0; j < width; j++)
            c[j] = adds ? c[j] + sums[i][j] : sums[i][j];
    }
}

/* Strips of c, each BLOCK_ROWS high and a tile wide, counted along the rows. Those of one block of rows take each
 * stretch of the depth in turn, so that they find their piece of a in the cache. */
static void TYPED(multiply_strips)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__product_args *p = context;
    const int64_t across = skf__ceil_div(p->columns, TYPED(TILE_COLUMNS));
    _Alignas(64) T panel[PANEL_DEPTH * TYPED(TILE_COLUMNS)];
    for (int64_t stop; begin < end; begin = stop) {
        const int64_t top = begin / across * BLOCK_ROWS, bottom = skf__min(top + BLOCK_ROWS, p->rows);
        stop = skf__min(end, (begin / across + 1) * across);
        for (int64_t first = 0; first < p->depth; first += PANEL_DEPTH)
            for (int64_t strip = begin; strip < stop; strip++) {
                const int64_t column = strip % across * TYPED(TILE_COLUMNS), width = p->columns - column;
                const T *b = (const T *)p->b.data + first * p->b.row + column * p->b.column;
                for (int64_t k = 0; k < skf__min(p->depth - first, PANEL_DEPTH); k++)
                    for (int64_t j = 0; j < TYPED(TILE_COLUMNS); j++)
                        panel[k * TYPED(TILE_COLUMNS) + j] = j < width ? b[k * p->b.row + j * p->b.column] : 0;
                for (int64_t row = top; row < bottom; row += TILE_ROWS)
                    TYPED(multiply_tile)(p, row, column, first, panel);
            }
    }
}

static void TYPED(multiply)(const skf__product_args *p)
{
    if (p->columns > 1)
        skf__parallel_for(skf__ceil_div(p->rows, BLOCK_ROWS) * skf__ceil_div(p->columns, TYPED(TILE_COLUMNS)),
                          skf__min(p->rows, BLOCK_ROWS) * TYPED(TILE_COLUMNS) / MULTIPLIES_PER_TOUCH * p->depth,
                          TYPED(multiply_strips), p);
    else if (p->a.column == 1 && (p->depth > 1 || p->a.row != 1))
        skf__parallel_for(skf__ceil_div(p->rows, GROUP), p->depth, TYPED(dot_rows), p);
    else
        skf__parallel_for(skf__ceil_div(p->rows, LINE_BLOCK), p->depth * (LINE_BLOCK / GROUP), TYPED(add_columns), p);
}
