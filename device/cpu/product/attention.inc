/* The loops of attention.simd.c, for one compute type. */

/* One thread's workspace. Rows are `widest` apart, and "columns" are [width][QUERIES]. */
typedef struct {
    const tiling *tiling;
    T *scores, *slopes, *kept; /* [KEYS][QUERIES] */
    T *q_rows, *q_columns, *grad_rows, *grad_columns, *result_columns;
    T *k_rows, *v_rows, *grad_k, *grad_v;
    double *long_columns, *long_grads; /* the earlier runs' part of result_columns; of grad_k and then grad_v */
} TYPED(space);
#define SPACE const TYPED(space) *restrict s

static void TYPED(load_rows)(SPACE, T *rows, const skf__heads *heads, int64_t head, int64_t first, int64_t count,
                             int64_t width, T factor)
{
    const skf__attention_args *args = s->tiling->args;
    for (int64_t i = 0; i < count; i++, rows += s->tiling->widest) {
        const T *row =
            SKF__SIMD(load)(rows, COMPUTE, skf__head_row(args, heads, head, first + i), args->dtype, 1, width);
        for (int64_t j = 0; j < width; j++)
            rows[j] = row[j] * factor;
        for (int64_t j = width; j % SKF__LANES; j++)
            rows[j] = 0;
    }
}

static void TYPED(store_rows)(SPACE, const T *rows, const skf__heads *heads, int64_t head, int64_t first, int64_t count,
                              int64_t width)
{
    const skf__attention_args *args = s->tiling->args;
    for (int64_t i = 0; i < count; i++, rows += s->tiling->widest)
        SKF__SIMD(store)(skf__head_row(args, heads, head, first + i), args->dtype, 1, rows, COMPUTE, width);
}

/* The region's keys or values, in place if they have the compute type. */
static const T *TYPED(key_rows)(SPACE, T *rows, const skf__heads *heads, const region *r, int64_t width,
                                int64_t *stride)
{
    const skf__attention_args *args = s->tiling->args;
    const bool in_place = args->dtype == COMPUTE && heads->row_stride > 0;
    *stride = in_place ? heads->row_stride : s->tiling->widest;
    const int64_t head = skf__key_head(args, r->head);
    if (in_place)
        return skf__head_row(args, heads, head, r->key);
    TYPED(load_rows)(s, rows, heads, head, r->key, r->keys, width, 1);
    return rows;
}

static void TYPED(load_queries)(SPACE, T *rows, T *columns, const skf__heads *heads, const region *r, int64_t width,
                                T factor)
{
    TYPED(load_rows)(s, rows, heads, r->head, r->query, r->queries, width, factor);
    if (r->queries % SKF__LANES)
        memset(columns, 0, (size_t)(width * QUERIES) * sizeof(T));
    TYPED(transpose)(columns, QUERIES, rows, s->tiling->widest, r->queries, width);
}

/* Stores the result, times a factor for each query. */
static void TYPED(store_queries)(SPACE, const skf__heads *heads, const region *r, int64_t width, const T *factors)
{
    for (int64_t j = 0; j < width; j++)
        for (int64_t i = 0; i < r->queries; i++)
            s->result_columns[j * QUERIES + i] *= factors[i];
    TYPED(transpose)(s->q_rows, s->tiling->widest, s->result_columns, QUERIES, width, r->queries);
    TYPED(store_rows)(s, s->q_rows, heads, r->head, r->query, r->queries, width);
}

static T *TYPED(statistic)(SPACE, skf__attention_statistic which, const region *r)
{
    return (T *)s->tiling->args->statistics + skf__statistic_index(s->tiling->args, which, r->head, r->query);
}

/* The largest value of the mask among the keys that a query can see. */
static T TYPED(mask_peak)(const skf__attention_args *args, int64_t head, int64_t query)
{
    const int64_t end = skf__end_of_keys(args, query);
    T peak = (T)-INFINITY, scratch[KEYS];
    for (int64_t key = skf__first_key(args, query); key < end; key += KEYS) {
        const int64_t count = skf__min(KEYS, end - key);
        const void *first = skf__element(args->mask, args->mask_dtype, skf__mask_offset(args, head, query, key));
        const T *mask = SKF__SIMD(load)(scratch, COMPUTE, first, args->mask_dtype, args->mask_strides[3], count);
#pragma omp simd reduction(max : peak)
        for (int64_t j = 0; j < count; j++)
            peak = mask[j] > peak ? mask[j] : peak;
    }
    return peak;
}

static void TYPED(find_mask_levels)(SPACE, const region *r)
{
    const skf__attention_args *args = s->tiling->args;
    T *levels = TYPED(statistic)(s, SKF__MASK_LEVEL, r);
    const bool alike = args->mask_strides[2] == 0 && !args->causal;
    for (int64_t i = 0; i < r->queries; i++)
        levels[i] = !skf__adds_mask(args) ? 0
                    : alike && i > 0      ? levels[0]
                                          : (T)skf__mask_level(TYPED(mask_peak)(args, r->head, r->query + i));
}

static void TYPED(apply_mask)(SPACE, const region *r)
{
    const skf__attention_args *args = s->tiling->args;
    const int64_t *strides = args->mask_strides, corner = skf__mask_offset(args, r->head, r->query, r->key);
    const T *restrict levels = TYPED(statistic)(s, SKF__MASK_LEVEL, r);
    for (int64_t j = 0; j < r->keys; j++) {
        T scratch[QUERIES], *scores = s->scores + j * QUERIES;
        const void *first = skf__element(args->mask, args->mask_dtype, corner + j * strides[3]);
        const T *mask = SKF__SIMD(load)(scratch, COMPUTE, first, args->mask_dtype, strides[2], r->queries);
        if (args->mask_dtype == SKF_BOOL)
            for (int64_t i = 0; i < r->queries; i++)
                scores[i] = mask[i] != 0 ? scores[i] : (T)-INFINITY;
        else
            for (int64_t i = 0; i < r->queries; i++)
                scores[i] += mask[i] - levels[i];
    }
}

static void TYPED(score)(SPACE, const region *r, const T *k, int64_t k_stride)
{
    const skf__attention_args *args = s->tiling->args;
    TYPED(multiply)
    ((product){r->keys, skf__round_up(r->queries, SKF__LANES), args->width, k, k_stride, 1, s->q_columns, QUERIES,
               s->scores, QUERIES, false});
    if (args->mask)
        TYPED(apply_mask)(s, r);
    for (int64_t j = 0; args->causal && j < r->keys; j++) {
        const int64_t own = r->key + j - args->offset - r->query; /* the query at this key's place */
        for (int64_t i = 0; i < skf__min(own, r->queries); i++)
            s->scores[j * QUERIES + i] = (T)-INFINITY;
        for (int64_t i = skf__max(own + args->window, 0); args->window > 0 && i < r->queries; i++)
            s->scores[j * QUERIES + i] = (T)-INFINITY;
    }
}

/* Fills `kept` with dropout's factors. */
static void TYPED(choose_kept)(SPACE, const region *r)
{
    const skf__attention_args *args = s->tiling->args;
    const uint32_t threshold = skf__drop_threshold(args->dropout);
    const T factor = (T)skf__attention_dropout_scale(args->dropout);
    for (int64_t i = 0; i < r->queries; i++) {
        uint64_t position = (uint64_t)((r->head * args->queries + r->query + i) * args->keys + r->key);
        for (int64_t j = 0; j < r->keys;) {
            const skf__random_block block = skf__philox(args->draw, position / 8);
            do
                s->kept[j++ * QUERIES + i] = (T)skf__keeps(block, position++, threshold) * factor;
            while (j < r->keys && position % 8 != 0);
        }
    }
}

static void TYPED(drop)(SPACE, const region *r, T *values)
{
    for (int64_t j = 0; j < r->keys; j++)
        for (int64_t i = 0; i < r->queries; i++)
            values[j * QUERIES + i] *= s->kept[j * QUERIES + i];
}

/* Adds a run's sums to those of the earlier runs. They then start from zero or, after the last run, get the whole. */
static void TYPED(carry)(T *restrict sums, double *restrict earlier, int64_t count, bool first, bool last)
{
    for (int64_t i = 0; i < count; i++) {
        earlier[i] = first ? sums[i] : earlier[i] + sums[i];
        sums[i] = last ? (T)earlier[i] : 0;
    }
}

static void TYPED(carry_columns)(SPACE, const region *r, int64_t width, int64_t start, int64_t end)
{
    const bool first = r->key - start < RUN, last = r->key + r->keys == end;
    for (int64_t j = 0; j < width; j++)
        TYPED(carry)
    (s->result_columns + j * QUERIES, s->long_columns + j * QUERIES, r->queries, first, last);
}

/* Turns scores into weights relative to the largest score so far, and rescales what was summed before. */
static void TYPED(weigh)(SPACE, const region *r, bool has_sums, T *restrict largest, T *restrict total)
{
    const int64_t lanes = skf__round_up(r->queries, SKF__LANES);
    T before[QUERIES], base[QUERIES], added[QUERIES] = {0}, *restrict scores = s->scores;
    memcpy(before, largest, sizeof before);
    for (int64_t j = 0; j < r->keys; j++)
        for (int64_t i = 0; i < lanes; i++)
            largest[i] = scores[j * QUERIES + i] > largest[i] ? scores[j * QUERIES + i] : largest[i];
    for (int64_t i = 0; i < QUERIES; i++) {
        base[i] = largest[i] == (T)-INFINITY ? 0 : largest[i];
        before[i] = EXP(before[i] - base[i]);
    }
    for (int64_t j = 0; j < r->keys; j++)
        for (int64_t i = 0; i < lanes; i++) {
            scores[j * QUERIES + i] = EXP(scores[j * QUERIES + i] - base[i]);
            added[i] += scores[j * QUERIES + i];
        }
    for (int64_t i = 0; i < QUERIES; i++)
        total[i] = total[i] * before[i] + added[i];
    for (int64_t j = 0; has_sums && j < s->tiling->args->value_width; j++)
        for (int64_t i = 0; i < lanes; i++)
            s->result_columns[j * QUERIES + i] *= before[i];
}

/* Makes the earlier runs' sums relative to the largest scores so far, from those in `then`. */
static void TYPED(fade_runs)(SPACE, const region *r, const T *then, const T *largest, double *long_total)
{
    for (int64_t i = 0; i < r->queries; i++) {
        if (then[i] == largest[i])
            continue;
        const double fade = exp((double)then[i] - largest[i]);
        long_total[i] *= fade;
        for (int64_t j = 0; j < s->tiling->args->value_width; j++)
            s->long_columns[j * QUERIES + i] *= fade;
    }
}

static void TYPED(attend)(SPACE, region r)
{
    const skf__attention_args *args = s->tiling->args;
    T largest[QUERIES], largest_carried[QUERIES], total[QUERIES] = {0};
    double long_total[QUERIES] = {0};
    for (int64_t i = 0; i < QUERIES; i++)
        largest[i] = largest_carried[i] = (T)-INFINITY;
    TYPED(find_mask_levels)(s, &r);
    TYPED(load_queries)(s, s->q_rows, s->q_columns, &args->q, &r, args->width, (T)args->scale);
    const int64_t start = visible_start(args, &r), end = visible_end(args, &r);
    for (r.key = start; r.key < end; r.key += KEYS) {
        r.keys = skf__min(KEYS, end - r.key);
        int64_t k_stride, v_stride;
        const T *k = TYPED(key_rows)(s, s->k_rows, &args->k, &r, args->width, &k_stride);
        const T *v = TYPED(key_rows)(s, s->v_rows, &args->v, &r, args->value_width, &v_stride);
        TYPED(score)(s, &r, k, k_stride);
        TYPED(weigh)(s, &r, r.key > start, largest, total);
        if (args->dropout > 0) {
            TYPED(choose_kept)(s, &r);
            TYPED(drop)(s, &r, s->scores);
        }
        TYPED(multiply)
        ((product){args->value_width, skf__round_up(r.queries, SKF__LANES), r.keys, v, 1, v_stride, s->scores, QUERIES,
                   s->result_columns, QUERIES, r.key > start});
        if (!ends_run(r.key + r.keys - start, end - start))
            continue;
        if (r.key - start >= RUN)
            TYPED(fade_runs)(s, &r, largest_carried, largest, long_total);
        memcpy(largest_carried, largest, sizeof largest);
        TYPED(carry)(total, long_total, r.queries, r.key - start < RUN, r.key + r.keys == end);
        TYPED(carry_columns)(s, &r, args->value_width, start, end);
    }
    T *log_sum_exp = TYPED(statistic)(s, SKF__LOG_SUM_EXP, &r), *remainder = TYPED(statistic)(s, SKF__REMAINDER, &r);
    for (int64_t i = 0; i < r.queries; i++) {
        const double log_total = log((double)total[i]);
        log_sum_exp[i] = total[i] == 0 ? (T)INFINITY : (T)(largest[i] + log_total);
        remainder[i] = total[i] == 0 ? 0 : (T)(((double)largest[i] - log_sum_exp[i]) + log_total);
        total[i] = total[i] == 0 ? 0 : 1 / total[i];
    }
    TYPED(store_queries)(s, &args->out, &r, args->value_width, total);
}

/* Leaves the weights in `scores` and the gradient of the scores in `slopes`. `mean` is each query's weighted mean of
 * the gradient of its weights. */
static void TYPED(differentiate_block)(SPACE, const region *r, const T *restrict log_sum_exp,
                                       const T *restrict remainder, const T *restrict mean)
{
    const skf__attention_args *args = s->tiling->args;
    const int64_t lanes = skf__round_up(r->queries, SKF__LANES);
    int64_t v_stride;
    const T *v = TYPED(key_rows)(s, s->v_rows, &args->v, r, args->value_width, &v_stride);
    TYPED(multiply)
    ((product){r->keys, lanes, args->value_width, v, v_stride, 1, s->grad_columns, QUERIES, s->slopes, QUERIES, false});
    if (args->dropout > 0) {
        TYPED(choose_kept)(s, r);
        TYPED(drop)(s, r, s->slopes);
    }
    T *restrict scores = s->scores, *restrict slopes = s->slopes;
    for (int64_t j = 0; j < r->keys; j++)
        for (int64_t i = 0; i < lanes; i++) {
            scores[j * QUERIES + i] = EXP((scores[j * QUERIES + i] - log_sum_exp[i]) - remainder[i]);
            slopes[j * QUERIES + i] = scores[j * QUERIES + i] * (slopes[j * QUERIES + i] - mean[i]);
        }
    if (args->dropout > 0)
        TYPED(drop)(s, r, scores);
}

/* One block of queries against the keys of `all`: writes their gradient, adds to the keys' and values', or both. */
static void TYPED(differentiate_queries)(SPACE, const region *all, region r, bool for_queries, bool for_keys)
{
    const skf__attention_args *args = s->tiling->args;
    const int64_t widest = s->tiling->widest, start = skf__max(visible_start(args, &r), all->key);
    const int64_t end = skf__min(visible_end(args, &r), all->key + all->keys);
    if (end <= start)
        return;
    T log_sum_exp[QUERIES] = {0}, remainder[QUERIES] = {0}, mean[QUERIES] = {0};
    TYPED(load_queries)(s, s->grad_rows, s->grad_columns, &s->tiling->backward->grad_out, &r, args->value_width, 1);
    TYPED(load_queries)(s, s->q_rows, s->q_columns, &args->out, &r, args->value_width, 1);
    for (int64_t j = 0; j < args->value_width; j++)
        for (int64_t i = 0; i < r.queries; i++)
            mean[i] += s->q_columns[j * QUERIES + i] * s->grad_columns[j * QUERIES + i];
    TYPED(load_queries)(s, s->q_rows, s->q_columns, &args->q, &r, args->width, (T)args->scale);
    memcpy(log_sum_exp, TYPED(statistic)(s, SKF__LOG_SUM_EXP, &r), (size_t)r.queries * sizeof(T));
    memcpy(remainder, TYPED(statistic)(s, SKF__REMAINDER, &r), (size_t)r.queries * sizeof(T));
    for (r.key = start; r.key < end; r.key += KEYS) {
        r.keys = skf__min(KEYS, end - r.key);
        int64_t k_stride;
        const T *k = TYPED(key_rows)(s, s->k_rows, &args->k, &r, args->width, &k_stride);
        TYPED(score)(s, &r, k, k_stride);
        TYPED(differentiate_block)(s, &r, log_sum_exp, remainder, mean);
        if (for_queries) {
            TYPED(multiply)
            ((product){args->width, skf__round_up(r.queries, SKF__LANES), r.keys, k, 1, k_stride, s->slopes, QUERIES,
                       s->result_columns, QUERIES, r.key > start});
            if (ends_run(r.key + r.keys - start, end - start))
                TYPED(carry_columns)(s, &r, args->width, start, end);
        }
        if (!for_keys)
            continue;
        const int64_t at = (r.key - all->key) * widest;
        TYPED(multiply)
        ((product){r.keys, args->width, r.queries, s->slopes, QUERIES, 1, s->q_rows, widest, s->grad_k + at, widest,
                   true});
        TYPED(multiply)
        ((product){r.keys, args->value_width, r.queries, s->scores, QUERIES, 1, s->grad_rows, widest, s->grad_v + at,
                   widest, true});
    }
    for (int64_t i = 0; i < QUERIES; i++)
        mean[i] = (T)args->scale;
    if (for_queries)
        TYPED(store_queries)(s, &s->tiling->backward->grad_q, &r, args->width, mean);
}

static void TYPED(differentiate)(SPACE, region all, bool for_queries, bool for_keys)
{
    const skf__attention_backward_args *backward = s->tiling->backward;
    if (for_keys) {
        memset(s->grad_k, 0, (size_t)(all.keys * s->tiling->widest) * sizeof(T));
        memset(s->grad_v, 0, (size_t)(all.keys * s->tiling->widest) * sizeof(T));
    }
    for (region r = all; r.query < all.query + all.queries; r.query += QUERIES) {
        r.queries = skf__min(QUERIES, all.query + all.queries - r.query);
        TYPED(differentiate_queries)(s, &all, r, for_queries, for_keys);
        if (!for_keys || !ends_run(r.query + r.queries, all.queries))
            continue;
        const int64_t count = all.keys * s->tiling->widest;
        const bool first = r.query < RUN, last = r.query + r.queries == all.queries;
        TYPED(carry)(s->grad_k, s->long_grads, count, first, last);
        TYPED(carry)(s->grad_v, s->long_grads + count, count, first, last);
    }
    if (for_keys) {
        TYPED(store_rows)(s, s->grad_k, &backward->grad_k, all.head, all.key, all.keys, backward->forward.width);
        TYPED(store_rows)(s, s->grad_v, &backward->grad_v, all.head, all.key, all.keys, backward->forward.value_width);
    }
}

static void TYPED(run_item)(SPACE, int64_t head, int64_t item)
{
    const tiling *p = s->tiling;
    region r = {head, 0, p->args->queries, 0, p->args->keys};
    const bool whole = p->backward && p->items == 1, of_queries = item < p->query_blocks;
    if (!whole && of_queries) {
        r.query = item * QUERIES;
        r.queries = skf__min(QUERIES, r.queries - r.query);
    } else if (!whole) {
        r.key = (item - p->query_blocks) * KEYS;
        r.keys = skf__min(KEYS, r.keys - r.key);
    }
    if (p->backward)
        TYPED(differentiate)(s, r, of_queries, whole || !of_queries);
    else
        TYPED(attend)(s, r);
}

static void TYPED(run_workers)(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const tiling *p = context;
    const int64_t heads = p->args->batch * p->args->heads;
    for (int64_t worker = begin; worker < end; worker++) {
        TYPED(space) s = {.tiling = p, .long_columns = (double *)(p->workspace + (size_t)worker * p->worker_bytes)};
        s.long_grads = s.long_columns + (p->args->keys > RUN ? QUERIES * p->widest : 0);
        s.scores = (T *)(s.long_columns + p->long_sums);
        s.slopes = s.scores + KEYS * QUERIES;
        s.kept = s.slopes + KEYS * QUERIES;
        s.q_rows = s.kept + KEYS * QUERIES;
        s.q_columns = s.q_rows + QUERIES * p->widest;
        s.grad_rows = s.q_columns + QUERIES * p->widest;
        s.grad_columns = s.grad_rows + QUERIES * p->widest;
        s.result_columns = s.grad_columns + QUERIES * p->widest;
        s.k_rows = s.result_columns + QUERIES * p->widest;
        s.v_rows = s.k_rows + KEYS * p->widest;
        s.grad_k = s.v_rows + KEYS * p->widest;
        s.grad_v = s.grad_k + p->kept_keys * p->widest;
        /* Dealt out in turn, since causal blocks differ in cost. */
        for (int64_t i = worker; i < heads * p->items; i += p->workers)
            TYPED(run_item)(&s, i % heads, i / heads);
    }
}

#undef SPACE
