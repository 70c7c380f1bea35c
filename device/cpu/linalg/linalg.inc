/* The loops of linalg.simd.c, for one compute type. */

SKF__SHARED void TYPED(small_lu)(T *m, int64_t size, int32_t *pivots)
{
    for (int64_t j = 0; j < size; j++) {
        T *row = m + j * size;
        int64_t best = j;
        for (int64_t k = j + 1; k < size; k++)
            best = fabs((double)row[k]) > fabs((double)row[best]) ? k : best;
        pivots[j] = (int32_t)best + 1;
        for (T *other = m; best != j && other < m + size * size; other += size) {
            const T held = other[j];
            other[j] = other[best];
            other[best] = held;
        }
        const T pivot = row[j];
        if (pivot == 0)
            continue;
        for (int64_t k = j + 1; k < size; k++)
            row[k] /= pivot;
        for (T *below = row + size; below < m + size * size; below += size) {
            const T factor = below[j];
            SKF__INDEPENDENT
            for (int64_t k = j + 1; k < size; k++)
                below[k] -= factor * row[k];
        }
    }
}

/* As LAPACK does, it stops at a diagonal element that is not positive, and leaves that in place. */
static void TYPED(small_cholesky)(T *m, int64_t size)
{
    for (int64_t j = 0; j < size; j++) {
        T *row = m + j * size;
        for (T *below = row; below < m + size * size; below += size) {
            T rest = below[j];
            for (int64_t k = 0; k < j; k++)
                rest -= below[k] * row[k];
            below[j] = below != row ? rest / row[j] : rest > 0 ? (T)sqrt((double)rest) : rest;
            if (!(row[j] > 0))
                return;
        }
    }
}

static void TYPED(find_determinant)(const skf__factor_args *args, int64_t index)
{
    const int64_t size = args->size;
    const T *m = (const T *)args->matrices + index * size * size;
    double sum = 0, product = 1; /* which stays far from the ends of the range, and spares most logarithms */
    T sign = 1;
    for (int64_t i = 0; i < size; i++) {
        const T value = m[i * size + i];
        const double next = product * fabs((double)value);
        if (next > 1e-100 && next < 1e100)
            product = next;
        else
            sum += log(fabs((double)value));
        sign *= value > 0 ? 1 : value < 0 ? -1 : value;
        sign = args->pivots[index * size + i] == i + 1 ? sign : -sign;
    }
    ((T *)args->logs)[index] = (T)(sum + log(product));
    ((T *)args->signs)[index] = sign == 0 ? 0 : sign;
}

static void TYPED(factor_matrices)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__factor_args *args = context;
    const int64_t size = args->size;
    for (int64_t index = begin; index < end; index++) {
        T *m = (T *)args->matrices + index * size * size;
        int32_t *pivots = args->pivots ? args->pivots + index * size : NULL;
        if (by_lapack(size, size))
            skf__lapack_factor(COMPUTE, size, m, pivots);
        else if (pivots && size == 3) /* unrolled, for geometry */
            TYPED(small_lu)(m, 3, pivots);
        else if (pivots)
            TYPED(small_lu)(m, size, pivots);
        else
            TYPED(small_cholesky)(m, size);
        if (pivots && args->logs)
            TYPED(find_determinant)(args, index);
        for (int64_t i = 0; !pivots && i + 1 < size; i++)
            memset(m + i * size + i + 1, 0, (size_t)(size - i - 1) * sizeof(T));
    }
}

SKF__SHARED void TYPED(small_triangle)(const skf__triangle *a, int64_t size, T *x, int64_t columns)
{
    const int64_t row = a->transposed ? 1 : size, column = a->transposed ? size : 1;
    const bool downwards = a->upper == a->transposed;
    for (int64_t step = 0; step < size; step++) {
        const int64_t i = downwards ? step : size - 1 - step, first = downwards ? 0 : i + 1;
        const T *factors = (const T *)a->data + i * row, diagonal = a->unit ? 1 : factors[i * column];
        T *unknown = x + i * columns;
        if (columns < FEW_COLUMNS) {
            for (int64_t k = 0; k < columns; k++) {
                T rest = unknown[k];
                for (int64_t j = first; j < first + step; j++)
                    rest -= factors[j * column] * x[j * columns + k];
                unknown[k] = rest / diagonal;
            }
            continue;
        }
        for (int64_t j = first; j < first + step; j++) {
            const T factor = factors[j * column], *known = x + j * columns;
            SKF__INDEPENDENT
            for (int64_t k = 0; k < columns; k++)
                unknown[k] -= factor * known[k];
        }
        for (int64_t k = 0; !a->unit && k < columns; k++)
            unknown[k] /= diagonal;
    }
}

static void TYPED(solve_triangle)(const skf__triangle *a, T *x, int64_t columns)
{
    if (by_lapack(a->size, columns))
        skf__blas_substitute(COMPUTE, a, x, columns);
    else if (a->size == 3 && columns == 3)
        TYPED(small_triangle)(a, 3, x, 3);
    else
        TYPED(small_triangle)(a, a->size, x, columns);
}

static void TYPED(swap_rows)(const skf__substitute_args *args, const int32_t *pivots, T *x)
{
    for (int64_t step = 0; step < args->size; step++) {
        const int64_t i = args->a.transposed ? step : args->size - 1 - step;
        T *row = x + i * args->columns, *other = x + (pivots[i] - 1) * args->columns;
        for (int64_t k = 0; row != other && k < args->columns; k++) {
            const T held = row[k];
            row[k] = other[k];
            other[k] = held;
        }
    }
}

static void TYPED(solve_systems)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__substitute_args *args = context;
    const bool transposed = args->a.transposed;
    for (int64_t index = begin; index < end; index++) {
        const int64_t offset = skf__batch_offset(&args->a, args->batch, args->batch_rank, index);
        skf__triangle a = {(const T *)args->a.data + offset, args->size, args->upper, .transposed = transposed};
        T *x = (T *)args->x + index * args->size * args->columns;
        if (!args->pivots) {
            TYPED(solve_triangle)(&a, x, args->columns);
            continue;
        }
        if (transposed)
            TYPED(swap_rows)(args, args->pivots + offset / args->size, x);
        for (int second = 0; second < 2; second++) {
            a.upper = a.unit = second != transposed;
            TYPED(solve_triangle)(&a, x, args->columns);
        }
        if (!transposed)
            TYPED(swap_rows)(args, args->pivots + offset / args->size, x);
    }
}

/* The first diagonal element, counted over all matrices, that is zero or, if `positive`, is not positive. Or -1. */
static int64_t TYPED(find_bad_pivot)(const void *matrices, int64_t count, int64_t size, bool positive)
{
    for (int64_t index = 0; index < count; index++) {
        for (int64_t i = 0; i < size; i++) {
            const T value = ((const T *)matrices)[(index * size + i) * size + i];
            if (positive ? !(value > 0) : value == 0)
                return index * size + i;
        }
    }
    return -1;
}
