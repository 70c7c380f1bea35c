/* The two typed passes of a channel norm's backward, which read their gradient through the same fused source. */

typedef struct {
    _Alignas(64) T values[SKF__RUN_LENGTH];
} TYPED(run);

typedef struct {
    const skf__norm_gradient *source;
    skf_dtype dtype;
    bool masks; /* the gradient is still to be masked by ReLU or ReLU6, recomputed in the pass's own loop */
    T ceiling;  /* of that activation; NaN, which nothing reaches, for ReLU */
    const T *mean, *scale, *shift, *rstd;
    TYPED(run) tables[4], x, gradient, other;
} TYPED(reader);

/* `second` may be NULL. One loop reads both, so that their cache misses overlap. */
static void TYPED(mask_by_bits)(T *out, const T *g, const T *second, const uint8_t *bits, int64_t count)
{
    typedef Index lanes __attribute__((vector_size(32), aligned(sizeof(T)), may_alias));
    typedef T values __attribute__((vector_size(32), aligned(sizeof(T)), may_alias));
    enum { LANES = 32 / sizeof(T) };
    lanes weights;
    for (int lane = 0; lane < (int)LANES; lane++)
        weights[lane] = 1 << lane;
    for (int64_t i = 0; i < count; i += LANES) {
        values sum = *(const values *)(g + i);
        if (second)
            sum += *(const values *)(second + i);
        *(lanes *)(out + i) = (lanes)sum & ((weights & (Index)(bits[i / 8] >> (LANES < 8 ? i % 8 : 0))) == weights);
    }
}

/* The gradient of one tile that starts at element `at`. `pooled` is its part of the pool's line, if there is a pool. */
static const T *TYPED(read_gradient)(TYPED(reader) * r, int64_t at, int64_t count, const T *restrict x, const T *pooled)
{
    const skf__norm_gradient *source = r->source;
    const skf_dtype dtype = r->dtype;
    void *stored = source->store ? skf__element(source->store, dtype, at) : NULL;
    T *out = stored ? skf__staging(r->gradient.values, COMPUTE, stored, dtype, 1) : r->gradient.values;
    const T *g =
        pooled ? pooled
               : SKF__SIMD(load)(r->gradient.values, COMPUTE, skf__element(source->first, dtype, at), dtype, 1, count);
    const T *second = source->second ? SKF__SIMD(load)(r->other.values, COMPUTE,
                                                       skf__element(source->second, dtype, at), dtype, 1, count)
                                     : NULL;
    if (second && !source->bits) {
        T *sum = r->gradient.values;
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            sum[i] = g[i] + second[i];
        g = sum;
    }
    if (source->bits) {
        TYPED(mask_by_bits)(out, g, second, source->bits + at / 8, count);
        g = out;
    } else if (source->activation && !r->masks) {
        T *restrict recomputed = r->other.values;
        const T *gate =
            source->gate ? SKF__SIMD(load)(recomputed, COMPUTE, skf__element(source->gate, dtype, at), dtype, 1, count)
                         : recomputed;
        if (!source->gate) {
#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                recomputed[i] = (x[i] - r->mean[i]) * r->scale[i] + r->shift[i];
            if (skf__reads_output(source->activation))
                SKF__SIMD(formula)(source->activation, COMPUTE, recomputed, gate, NULL, NULL, 0, 0, count);
        }
        SKF__SIMD(formula)
        (skf__backward_formula(source->activation), COMPUTE, out, g, gate, NULL, source->parameter, 0, count);
        g = out;
    }
    if (stored)
        SKF__SIMD(store)(stored, dtype, 1, g, COMPUTE, count);
    return g;
}

/* The running sums of the first pass, or the slopes and the output of the second. */
typedef struct {
    TYPED(run) a, b;
    const T *slope_a, *slope_b;
    int64_t tiles;
} TYPED(state);

static inline __attribute__((always_inline)) void TYPED(pass_tile)(const TYPED(reader) * r, TYPED(state) * s,
                                                                   const T *restrict x, const T *g, T *dx,
                                                                   skf__next_tile next, int64_t count, bool sums,
                                                                   bool masks)
{
    const T *restrict mean = r->mean, *restrict scale = r->scale, *restrict shift = r->shift, *restrict rstd = r->rstd;
    const T *restrict slope_a = s->slope_a, *restrict slope_b = s->slope_b;
    const T ceiling = r->ceiling;
    T *restrict sum_a = s->a.values, *restrict sum_b = s->b.values;
    SKF__STREAM(next, 3, count, {
        const T centred = x[i] - mean[i];
        const T whole = g[i];
        const T normalized = centred * rstd[i];
        const T value = centred * scale[i] + shift[i];
        const T gradient = masks && (value <= 0) | (value >= ceiling) ? 0 : whole;
        if (sums) {
            sum_a[i] += gradient;
            sum_b[i] += gradient * normalized;
        } else {
            /* Fixed statistics have no slope, and an infinite x must not make NaN of that. */
            dx[i] = scale[i] * gradient - slope_a[i] - (slope_b[i] == 0 ? 0 : normalized) * slope_b[i];
        }
    });
}

/* Moves the running sums to double before they grow long enough to lose digits. */
static void TYPED(flush)(TYPED(state) * s, const skf__tile *tile, int64_t channels, double *sums)
{
    const int64_t count = tile->rows * tile->width;
    for (int64_t at = 0; at < count && s->tiles > 0; at += tile->width) {
        for (int64_t c = 0; c < tile->width; c++) {
            sums[tile->first + c] += s->a.values[at + c];
            sums[channels + tile->first + c] += s->b.values[at + c];
        }
    }
    memset(s->a.values, 0, (size_t)count * sizeof(T));
    memset(s->b.values, 0, (size_t)count * sizeof(T));
    s->tiles = 0;
}

/* The first pass if `sums` is given, and otherwise the second. */
static void TYPED(pass)(const job *j, const skf__row_part *part, double *sums, void *line_scratch)
{
    const skf__norm_backward_args *args = j->args;
    const skf__norm_gradient *source = &j->source;
    const skf_dtype dtype = args->grid.dtype;
    const int64_t channels = args->grid.channels, span = source->pool ? j->parts.unit : part->end - part->first;
    TYPED(reader) r;
    TYPED(state) s;
    TYPED(run) result;
    r.source = source;
    r.dtype = dtype;
    r.ceiling = source->activation == SKF__FORMULA_RELU6 ? 6 : NAN;
    r.masks = skf__is_rectifier(source->activation) && !source->gate && !source->bits && !source->store;
    if (sums)
        memset(sums, 0, 2 * (size_t)channels * sizeof *sums);
    for (int64_t channel = 0; channel < channels && span > 0; channel += SKF__RUN_LENGTH) {
        const skf__tile tile = skf__tile_at(channels, channel, span);
        const T **tables[] = {&r.mean, &r.scale, &r.shift, &r.rstd};
        for (int which = SKF__MEAN; which <= SKF__RSTD; which++)
            *tables[which] = skf__tiled(r.tables[which].values, args->input.coefficients,
                                        part->sample * SKF__COEFFICIENTS + which, channels, COMPUTE, &tile);
        s.tiles = 0;
        s.slope_a = sums ? NULL : skf__tiled(s.a.values, j->slopes, part->sample * 2, channels, COMPUTE, &tile);
        s.slope_b = sums ? NULL : skf__tiled(s.b.values, j->slopes, part->sample * 2 + 1, channels, COMPUTE, &tile);
        if (sums)
            TYPED(flush)(&s, &tile, channels, sums);
        const int64_t base = part->sample * args->grid.rows;
        for (int64_t start = base + part->first; start < base + part->end; start += span) {
            const T *line =
                source->pool ? SKF__SIMD(pool_gradient_line)(source->pool, start / span, line_scratch) : NULL;
            for (int64_t row = 0; row < span; row += tile.rows) {
                const int64_t within = row * channels + channel, at = start * channels + within;
                const int64_t count = skf__min(tile.rows, span - row) * tile.width;
                const T *x =
                    SKF__SIMD(load)(r.x.values, COMPUTE, skf__element(args->input.x, dtype, at), dtype, 1, count);
                const T *g = TYPED(read_gradient)(&r, at, count, x, line ? line + within : NULL);
                const skf__next_tile next = next_tile_of(j, at + 2 * tile.rows * channels);
                if (sums) {
                    if (r.masks)
                        TYPED(pass_tile)(&r, &s, x, g, NULL, next, count, true, true);
                    else
                        TYPED(pass_tile)(&r, &s, x, g, NULL, next, count, true, false);
                    if (++s.tiles == 64)
                        TYPED(flush)(&s, &tile, channels, sums);
                    continue;
                }
                void *destination = skf__element(args->dx, dtype, at);
                T *dx = skf__staging(result.values, COMPUTE, destination, dtype, 1);
                if (r.masks)
                    TYPED(pass_tile)(&r, &s, x, g, dx, next, count, false, true);
                else
                    TYPED(pass_tile)(&r, &s, x, g, dx, next, count, false, false);
                SKF__SIMD(store)(destination, dtype, 1, dx, COMPUTE, count);
            }
        }
        if (sums)
            TYPED(flush)(&s, &tile, channels, sums);
    }
}
