/* The loops of scatter-add, for one compute type. A thread owns whole lines of the table and adds to them in the list's
 * order, so it needs no atomics and its sums do not depend on the number of threads. */

static void TYPED(scatter_line)(const skf__scatter_add_args *args, int64_t line)
{
    const skf__indexing *indexing = &args->indexing;
    T scratch[SKF__RUN_LENGTH], *table = (T *)args->table + line * indexing->table.length;
    for (int64_t done = 0; done < indexing->count; done += SKF__RUN_LENGTH) {
        const int64_t count = skf__min(indexing->count - done, SKF__RUN_LENGTH), offset = line * indexing->count + done;
        const int64_t *index = indexing->index + (indexing->per_element ? offset : done);
        const T *x =
            SKF__SIMD(load)(scratch, COMPUTE, skf__element(args->list, args->dtype, offset), args->dtype, 1, count);
        for (int64_t i = 0; i < count; i++)
            if (index[i] != indexing->skipped)
                table[index[i]] = PLUS(table[index[i]], x[i]);
    }
}

static void TYPED(scatter_columns)(const skf__scatter_add_args *args, int64_t first, int64_t width)
{
    const skf__indexing *indexing = &args->indexing;
    const int64_t inner = indexing->table.inner;
    const int64_t start = skf__line_start((skf__lines){indexing->table.outer, indexing->count, inner}, first);
    T scratch[SKF__RUN_LENGTH], *table = (T *)args->table + skf__line_start(indexing->table, first);
    for (int64_t row = 0, offset = start; row < indexing->count; row++, offset += inner) {
        const T *x =
            SKF__SIMD(load)(scratch, COMPUTE, skf__element(args->list, args->dtype, offset), args->dtype, 1, width);
        if (indexing->per_element) {
            const int64_t *index = indexing->index + offset;
            for (int64_t j = 0; j < width; j++)
                if (index[j] != indexing->skipped)
                    table[index[j] * inner + j] = PLUS(table[index[j] * inner + j], x[j]);
        } else if (indexing->index[row] != indexing->skipped) {
            T *target = table + indexing->index[row] * inner;
#pragma omp simd
            for (int64_t j = 0; j < width; j++)
                target[j] = PLUS(target[j], x[j]);
        }
    }
}

static void TYPED(scatter_lines)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__scatter_add_args *args = context;
    const int64_t inner = args->indexing.table.inner;
    for (int64_t width; begin < end; begin += width) {
        width = skf__min(skf__min(end - begin, inner - begin % inner), SKF__RUN_LENGTH);
        if (inner == 1)
            TYPED(scatter_line)(args, begin);
        else
            TYPED(scatter_columns)(args, begin, width);
    }
}
