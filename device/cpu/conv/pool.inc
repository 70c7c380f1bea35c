/* The typed loops of pooling, one output line or one input line at a time. */

typedef T TYPED(values) __attribute__((vector_size(SKF__LANES * 4)));
typedef Index TYPED(indices) __attribute__((vector_size(SKF__LANES * 4)));
#define Values TYPED(values)
#define Indices TYPED(indices)
#define LANES ((int64_t)(sizeof(Values) / sizeof(T)))
#define LOAD(Vector, address) (*(Vector *)memcpy(&(Vector){0}, address, sizeof(Vector)))
#define CHOOSE(mask, yes, no) (((mask) & (Indices)(yes)) | (~(mask) & (Indices)(no)))

static void TYPED(widen_taps)(Index *restrict wide, const skf__pooling *pooling, const void *taps, int64_t at,
                              int64_t count)
{
    const uint8_t *restrict small = taps;
    const int32_t *restrict large = taps;
    if (skf__small_taps(pooling))
        for (int64_t i = 0; i < count; i++)
            wide[i] = small[at + i];
    else
        for (int64_t i = 0; i < count; i++)
            wide[i] = large[at + i];
}

static void TYPED(narrow_taps)(void *taps, int64_t at, const skf__pooling *pooling, const Index *restrict wide,
                               int64_t count)
{
    uint8_t *restrict small = taps;
    int32_t *restrict large = taps;
    if (skf__small_taps(pooling))
        for (int64_t i = 0; i < count; i++)
            small[at + i] = (uint8_t)wide[i];
    else
        for (int64_t i = 0; i < count; i++)
            large[at + i] = (int32_t)wide[i];
}

/* Folds one input line into an output line. `tap` is that of the line's first cell, and the `first` line starts afresh.
 */
static inline __attribute__((always_inline)) void TYPED(fold_line)(const skf__pooling *pooling, const T *restrict in,
                                                                   T *restrict out, Index *restrict taps, Index tap,
                                                                   bool first, fold kind)
{
    const int64_t channels = pooling->channels, step = pooling->window.axis[2].dilation * channels;
    const T start = kind == LARGEST ? -INFINITY : 0, scale = kind == SUM ? (T)skf__pool_scale(pooling) : 1;
    for (int64_t o = 0; o < pooling->window.axis[2].output; o++, out += channels, taps += channels) {
        const skf__reach span = skf__pool_span(pooling, 2, o);
        const int64_t origin = span.start * channels;
        const Index first_tap = tap + (Index)skf__min(span.first, pooling->window.axis[2].kernel - 1);
        int64_t c = 0;
        for (; c + LANES <= channels; c += LANES) {
            Values best = first ? (Values){0} + start : LOAD(Values, out + c);
            Indices winner = kind == SUM                ? (Indices){0}
                             : first && kind == LARGEST ? (Indices){0} + first_tap
                                                        : LOAD(Indices, taps + c);
            for (int64_t t = span.first; t < span.end; t++) {
                const Values v = LOAD(Values, in + origin + t * step + c);
                const Indices id = (Indices){0} + (tap + (Index)t);
                /* NOLINTNEXTLINE(misc-redundant-expression): v != v finds NaN */
                const Indices take = kind == CHOSEN ? winner == id : (v > best) | (v != v);
                best = kind == SUM ? best + v * scale : (Values)CHOOSE(take, v, best);
                winner = CHOOSE(take, id, winner);
            }
            memcpy(out + c, &best, sizeof best);
            if (kind == LARGEST)
                memcpy(taps + c, &winner, sizeof winner);
        }
        for (; c < channels; c++) {
            T best = first ? start : out[c];
            Index winner = kind == SUM ? 0 : first && kind == LARGEST ? first_tap : taps[c];
            for (int64_t t = span.first; t < span.end; t++) {
                const T v = in[origin + t * step + c];
                const bool take = kind == CHOSEN ? winner == tap + t : v > best || isnan(v);
                best = kind == SUM ? best + v * scale : take ? v : best;
                winner = take ? tap + (Index)t : winner;
            }
            out[c] = best;
            if (kind == LARGEST)
                taps[c] = winner;
        }
    }
}

/* `count` input lines from `line` on, as T. */
static const T *TYPED(input_lines)(const forward_job *job, int64_t line, int64_t count, char *scratch)
{
    const skf__normed *x = &job->args->x;
    const skf__pooling *pooling = &job->args->pooling;
    const int64_t width = pooling->window.axis[2].input, row = line * width;
    const void *lines = skf__element(x->terms[0].x, pooling->dtype, row * pooling->channels);
    if (job->fused) {
        lines = scratch + job->staged_bytes;
        SKF__SIMD(normed_rows)(x, row / x->grid.rows, row % x->grid.rows, count * width, (void *)lines, NULL);
    }
    return SKF__SIMD(load)(scratch, COMPUTE, lines, pooling->dtype, 1, count * width * pooling->channels);
}

static void TYPED(finish_line)(const skf__pool_args *args, int64_t at, const skf__reach spans[2], T *out,
                               const Index *taps)
{
    const skf__pooling *pooling = &args->pooling;
    const int64_t channels = pooling->channels, outputs = pooling->window.axis[2].output;
    const T scale = pooling->max ? 1 : (T)skf__pool_scale(pooling);
    for (int64_t o = 0; o < outputs && (!pooling->max || args->positions); o++) {
        const skf__reach all[] = {spans[0], spans[1], skf__pool_span(pooling, 2, o)};
        const T divisor = (T)(all[0].divisor * all[1].divisor * all[2].divisor) * scale;
        if (pooling->max)
            for (int64_t i = o * channels; i < (o + 1) * channels; i++)
                args->positions[at + i] = position_of(pooling, all, taps[i]);
        else
            for (int64_t i = o * channels; i < (o + 1) * channels; i++)
                out[i] /= divisor;
    }
    if (args->taps && !args->follow_taps)
        TYPED(narrow_taps)(args->taps, at, pooling, taps, outputs * channels);
    SKF__SIMD(store)(skf__element(args->y, pooling->dtype, at), pooling->dtype, 1, out, COMPUTE, outputs * channels);
}

/* Output lines first..end-1 of one output plane. */
static void TYPED(pool_band)(const forward_job *job, int64_t plane, int64_t first, int64_t end, char *scratch)
{
    const skf__pool_args *args = job->args;
    const skf__pooling *pooling = &args->pooling;
    const skf__window_axis *axis = pooling->window.axis;
    const int64_t length = axis[2].output * pooling->channels, at = (plane * axis[1].output + first) * length;
    const skf__reach depth = skf__pool_span(pooling, 0, plane % axis[0].output);
    const line_range lines = lines_read(pooling, first, end);
    T *out = skf__staging(scratch, COMPUTE, skf__element(args->y, pooling->dtype, at), pooling->dtype, 1);
    Index *taps = (Index *)(scratch + job->band_bytes);
    if (args->follow_taps)
        TYPED(widen_taps)(taps, pooling, args->taps, at, (end - first) * length);
    for (int64_t d = depth.first; d < depth.end && lines.count > 0; d++) {
        const int64_t input_plane = plane / axis[0].output * axis[0].input + depth.start + d * axis[0].dilation;
        const T *in = TYPED(input_lines)(job, input_plane * axis[1].input + lines.first, lines.count,
                                         scratch + 2 * job->band_bytes);
        for (int64_t o = first; o < end; o++) {
            const skf__reach height = skf__pool_span(pooling, 1, o);
            for (int64_t h = height.first; h < height.end; h++) {
                const T *line =
                    in + (height.start + h * axis[1].dilation - lines.first) * axis[2].input * pooling->channels;
                const int64_t to = (o - first) * length;
                const Index tap = (Index)((d * axis[1].kernel + h) * axis[2].kernel);
                const bool fresh = d == depth.first && h == height.first;
                if (!pooling->max)
                    TYPED(fold_line)(pooling, line, out + to, taps + to, 0, fresh, SUM);
                else if (args->follow_taps)
                    TYPED(fold_line)(pooling, line, out + to, taps + to, tap, fresh, CHOSEN);
                else if (fresh)
                    TYPED(fold_line)(pooling, line, out + to, taps + to, tap, true, LARGEST);
                else
                    TYPED(fold_line)(pooling, line, out + to, taps + to, tap, false, LARGEST);
            }
        }
    }
    for (int64_t o = first, to = 0; o < end; o++, to += length) {
        const skf__reach spans[] = {depth, skf__pool_span(pooling, 1, o)};
        for (int64_t i = 0; (depth.first == depth.end || spans[1].first == spans[1].end) && i < length; i++) {
            out[to + i] = pooling->max && !args->follow_taps ? -INFINITY : 0;
            taps[to + i] = 0;
        }
        TYPED(finish_line)(args, at + to, spans, out + to, taps + to);
    }
}

/* Adds one output line's gradient to the input line that it read with `tap`, or that it averaged by `divisor`. */
static inline __attribute__((always_inline)) void TYPED(spread_line)(const skf__pooling *pooling, T *restrict line,
                                                                     const T *restrict grad, const Index *restrict taps,
                                                                     Index tap, int64_t divisor, bool max)
{
    const int64_t channels = pooling->channels, step = pooling->window.axis[2].dilation * channels;
    for (int64_t o = 0; o < pooling->window.axis[2].output; o++, grad += channels, taps += channels) {
        const skf__reach span = skf__pool_span(pooling, 2, o);
        const T count = (T)(divisor * span.divisor);
        for (int64_t t = span.first; t < span.end; t++) {
            T *restrict cell = line + span.start * channels + t * step;
            const Index id = tap + (Index)t;
            int64_t c = 0;
            for (; c + LANES <= channels; c += LANES) {
                const Values g = LOAD(Values, grad + c);
                const Values sum =
                    LOAD(Values, cell + c) + (max ? (Values)((Indices)g & (LOAD(Indices, taps + c) == id)) : g / count);
                memcpy(cell + c, &sum, sizeof sum);
            }
            for (; c < channels; c++)
                cell[c] += !max ? grad[c] / count : taps[c] == id ? grad[c] : 0;
        }
    }
}

/* The same for a max pool whose windows tile the line, so that each cell is written once and never read. */
static void TYPED(tile_line)(const skf__pooling *pooling, T *restrict line, const T *restrict grad,
                             const Index *restrict taps, Index tap)
{
    const int64_t channels = pooling->channels, kernel = pooling->window.axis[2].kernel,
                  outputs = pooling->window.axis[2].output;
    for (int64_t o = 0; o < outputs; o++, grad += channels, taps += channels, line += kernel * channels) {
        for (int64_t c = 0; c < channels; c += LANES) {
            const Indices g = LOAD(Indices, grad + c), winner = LOAD(Indices, taps + c) - tap;
            for (Index t = 0; t < kernel; t++) {
                const Indices chosen = g & (winner == t);
                memcpy(line + t * channels + c, &chosen, sizeof chosen);
            }
        }
    }
}

static const void *TYPED(gradient_line)(const skf__pool_backward_args *args, int64_t index, T *line)
{
    const skf__pooling *pooling = &args->pooling;
    const skf__window_axis *axis = pooling->window.axis;
    const int64_t plane = index / axis[1].input, place[] = {plane % axis[0].input, index % axis[1].input};
    const int64_t width = axis[2].input * pooling->channels, length = axis[2].output * pooling->channels;
    T *staged = line + width;
    Index *taps = (Index *)(staged + length);
    int64_t first[2], end[2];
    for (int32_t i = 0; i < 2; i++)
        skf__pool_readers(pooling, i, place[i], &first[i], &end[i]);
    const bool tiles = pooling->max && pooling->channels % LANES == 0 && windows_tile(pooling) &&
                       end[0] - first[0] == 1 && end[1] - first[1] == 1;
    if (!tiles)
        memset(line, 0, (size_t)width * sizeof(T));
    for (int64_t od = first[0]; od < end[0]; od++) {
        const skf__reach depth = skf__pool_span(pooling, 0, od);
        const int64_t d = skf__pool_tap(&depth, axis[0].dilation, place[0]);
        for (int64_t oh = first[1]; oh < end[1] && d >= 0; oh++) {
            const skf__reach height = skf__pool_span(pooling, 1, oh);
            const int64_t h = skf__pool_tap(&height, axis[1].dilation, place[1]);
            if (h < 0)
                continue;
            const int64_t at = ((plane / axis[0].input * axis[0].output + od) * axis[1].output + oh) * length;
            const T *grad = SKF__SIMD(load)(staged, COMPUTE, skf__element(args->grad, pooling->dtype, at),
                                            pooling->dtype, 1, length);
            if (h == 0 && d == 0)
                prefetch_output_line(args, at + length, length);
            if (pooling->max) {
                TYPED(widen_taps)(taps, pooling, args->taps, at, length);
                const Index tap = (Index)((d * axis[1].kernel + h) * axis[2].kernel);
                if (tiles)
                    TYPED(tile_line)(pooling, line, grad, taps, tap);
                else
                    TYPED(spread_line)(pooling, line, grad, taps, tap, 1, true);
            } else {
                TYPED(spread_line)(pooling, line, grad, taps, 0, depth.divisor * height.divisor, false);
            }
        }
    }
    return line;
}

#undef Values
#undef Indices
#undef LANES
#undef LOAD
#undef CHOOSE
