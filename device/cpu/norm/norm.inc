/* The typed passes of a channel norm's forward: moments, and the fused apply. */

typedef struct {
    _Alignas(64) T values[SKF__RUN_LENGTH];
} TYPED(run);

/* Adds the moments about `centres` of some rows of `width` channels, in double throughout. */
static __attribute__((noinline)) void TYPED(add_wide_moments)(const skf__grid *grid, const void *x, int64_t rows,
                                                              int64_t width, const T *centres, double *sums)
{
    TYPED(run) scratch;
    for (int64_t row = 0; row < rows; row++) {
        const T *values = SKF__SIMD(load)(scratch.values, COMPUTE, skf__element(x, grid->dtype, row * grid->channels),
                                          grid->dtype, 1, width);
        for (int64_t c = 0; c < width; c++) {
            const double d = (double)values[c] - centres[c];
            sums[c] += d;
            sums[grid->channels + c] += d * d;
        }
    }
}

/* Each position of a tile sums about its own first value for a few tiles, which keeps T's error small wherever the data
 * lies. The sums are then moved, in double, to a centre that the whole sample shares: its first row. */
static void TYPED(moments)(const skf__grid *grid, const void *x, double eps, int64_t sample, int64_t first, int64_t end,
                           double *sums)
{
    enum { TILES = 64 };
    const int64_t channels = grid->channels;
    TYPED(run) scratch, origin = {{0}}, linear = {{0}}, square = {{0}}, centre;
    memset(sums, 0, 2 * (size_t)channels * sizeof *sums);
    x = skf__element(x, grid->dtype, sample * grid->rows * channels);
    for (int64_t channel = 0; channel < channels && first < end; channel += SKF__RUN_LENGTH) {
        const int64_t width = skf__tile_at(channels, channel, 1).width;
        const T *centres =
            SKF__SIMD(load)(centre.values, COMPUTE, skf__element(x, grid->dtype, channel), grid->dtype, 1, width);
        for (int64_t row = first; row < end;) {
            const skf__tile tile = skf__tile_at(channels, channel, end - row);
            const int64_t tiles = skf__min((end - row) / tile.rows, TILES), count = tile.rows * width;
            for (int64_t t = 0; t < tiles; t++, row += tile.rows) {
                const T *restrict values =
                    SKF__SIMD(load)(scratch.values, COMPUTE, skf__element(x, grid->dtype, row * channels + channel),
                                    grid->dtype, 1, count);
                if (t == 0) {
                    memcpy(origin.values, values, (size_t)count * sizeof(T));
                    memset(linear.values, 0, (size_t)count * sizeof(T));
                    memset(square.values, 0, (size_t)count * sizeof(T));
                }
                const skf__next_tile next = {{skf__element(x, grid->dtype, (row + 2 * tile.rows) * channels + channel)},
                                             (int64_t)skf__dtype_size(grid->dtype)};
                SKF__STREAM(next, 1, count, {
                    const T d = values[i] - origin.values[i];
                    linear.values[i] += d;
                    square.values[i] += d * d;
                });
            }
            int out_of_range = 0;
            for (int64_t i = 0; IS_F32 && i < count; i++)
                out_of_range |= skf__outside_f32((float)square.values[i], skf__smallest_squares(TILES, eps));
            if (out_of_range) {
                const int64_t rows = tiles * tile.rows;
                TYPED(add_wide_moments)
                (grid, skf__element(x, grid->dtype, (row - rows) * channels + channel), rows, width, centres,
                 sums + channel);
                continue;
            }
            for (int64_t at = 0; at < count; at += width) {
                for (int64_t c = 0; c < width; c++) {
                    const double d = (double)origin.values[at + c] - centres[c], s = linear.values[at + c];
                    sums[channel + c] += s + (double)tiles * d;
                    sums[channels + channel + c] += square.values[at + c] + d * (2 * s + (double)tiles * d);
                }
            }
        }
    }
}

/* `norms` counts the terms with coefficients, which come first. It, `terms` and `relu` are constants where this is
 * inlined. */
static inline __attribute__((always_inline)) void TYPED(combine)(T *restrict out, const T *const x[2], const T *k[2][3],
                                                                 skf__next_tile next, int64_t count, int terms,
                                                                 int norms, bool relu, T ceiling)
{
    const T *restrict a = x[0], *restrict b = x[1];
    const T *restrict a_mean = k[0][SKF__MEAN], *restrict a_scale = k[0][SKF__SCALE],
                      *restrict a_shift = k[0][SKF__SHIFT];
    const T *restrict b_mean = k[1][SKF__MEAN], *restrict b_scale = k[1][SKF__SCALE],
                      *restrict b_shift = k[1][SKF__SHIFT];
    SKF__STREAM(next, 1 + terms, count, {
        T value = norms > 0 ? (a[i] - a_mean[i]) * a_scale[i] + a_shift[i] : a[i];
        if (terms > 1)
            value += norms > 1 ? (b[i] - b_mean[i]) * b_scale[i] + b_shift[i] : b[i];
        value = relu && 0 > value ? 0 : value;
        out[i] = relu && ceiling < value ? ceiling : value;
    });
}

static void TYPED(pack_bits)(uint8_t *bits, const T *values, int64_t count)
{
    for (int64_t i = 0; i < count; i += 8) {
        if (IS_F32) {
            bits[i / 8] = skf__eight_positive((const float *)values + i);
            continue;
        }
        unsigned byte = 0;
        for (int bit = 0; bit < 8; bit++)
            byte |= (unsigned)!(values[i + bit] <= 0) << bit;
        bits[i / 8] = (uint8_t)byte;
    }
}

static void TYPED(normed_rows)(const skf__normed *value, int64_t sample, int64_t first, int64_t count, void *out,
                               uint8_t *bits)
{
    const skf__grid *grid = &value->grid;
    const int64_t channels = grid->channels, base = (sample * grid->rows + first) * channels;
    const bool swap = !value->terms[0].coefficients && value->terms[1].coefficients;
    const skf__term terms[2] = {value->terms[swap], value->terms[!swap]};
    const int term_count = terms[1].x ? 2 : 1,
              norms = (terms[0].coefficients != NULL) + (terms[1].coefficients != NULL);
    const bool relu = skf__is_rectifier(value->activation);
    const T ceiling = value->activation == SKF__FORMULA_RELU6 ? 6 : INFINITY;
    TYPED(run) tables[2][3], inputs[2], result;
    for (int64_t channel = 0; channel < channels; channel += SKF__RUN_LENGTH) {
        const skf__tile tile = skf__tile_at(channels, channel, count);
        const T *k[2][3] = {{NULL}};
        for (int t = 0; t < norms; t++)
            for (int which = SKF__MEAN; which <= SKF__SHIFT; which++)
                k[t][which] = skf__tiled(tables[t][which].values, terms[t].coefficients,
                                         sample * SKF__COEFFICIENTS + which, channels, COMPUTE, &tile);
        for (int64_t row = 0; row < count; row += tile.rows) {
            const int64_t at = row * channels + channel, length = skf__min(tile.rows, count - row) * tile.width;
            const T *x[2] = {NULL};
            for (int t = 0; t < term_count; t++)
                x[t] = SKF__SIMD(load)(inputs[t].values, COMPUTE, skf__element(terms[t].x, grid->dtype, base + at),
                                       grid->dtype, 1, length);
            void *destination = skf__element(out, grid->dtype, at);
            T *y = skf__staging(result.values, COMPUTE, destination, grid->dtype, 1);
            const int64_t later = at + 2 * tile.rows * channels;
            const skf__next_tile next = {{skf__element(out, grid->dtype, later),
                                          skf__element(terms[0].x, grid->dtype, base + later),
                                          skf__element(terms[term_count - 1].x, grid->dtype, base + later)},
                                         (int64_t)skf__dtype_size(grid->dtype)};
#define COMBINE(TERMS, NORMS)                                               \
    if (term_count == (TERMS) && norms == (NORMS) && relu)                  \
        TYPED(combine)(y, x, k, next, length, TERMS, NORMS, true, ceiling); \
    else if (term_count == (TERMS) && norms == (NORMS))                     \
    TYPED(combine)(y, x, k, next, length, TERMS, NORMS, false, ceiling)
            COMBINE(1, 1);
            COMBINE(2, 1);
            COMBINE(2, 2);
            COMBINE(2, 0);
            COMBINE(1, 0);
#undef COMBINE
            if (value->activation && !relu)
                SKF__SIMD(formula)(value->activation, COMPUTE, y, y, NULL, NULL, value->parameter, 0, length);
            if (bits)
                TYPED(pack_bits)(bits + (base + at) / 8, y, length);
            SKF__SIMD(store)(destination, grid->dtype, 1, y, COMPUTE, length);
        }
    }
}
