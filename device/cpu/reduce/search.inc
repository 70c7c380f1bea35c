/* The loop of the search, for one compute type. Several values halve their ranges in step, so that their loads overlap
 * and no branch depends on the data. */

SKF__SHARED void TYPED(search_batch)(const T *sorted, int64_t length, const T *values, int64_t count, bool right,
                                     int64_t *restrict positions)
{
    for (int64_t i = 0; i < count; i++)
        positions[i] = 0;
    for (int64_t half; length > 0; length -= half) {
        half = skf__max(length / 2, 1);
        for (int64_t i = 0; i < count; i++) {
            const T probe = sorted[positions[i] + half - 1], value = values[i];
            /* NOLINTNEXTLINE(misc-redundant-expression): finds NaN */
            positions[i] += half & -(int64_t)((right ? probe <= value : probe < value) | (value != value));
        }
    }
}

static void TYPED(search_values)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__search_args *args = context;
    for (int64_t count; begin < end; begin += count) {
        count = skf__min(skf__min(end - begin, args->count - begin % args->count), BATCH);
        const T *sorted = (const T *)args->sorted + begin / args->count * args->length;
        const T *values = (const T *)args->values + begin;
        if (args->right)
            TYPED(search_batch)(sorted, args->length, values, count, true, args->positions + begin);
        else
            TYPED(search_batch)(sorted, args->length, values, count, false, args->positions + begin);
    }
}
