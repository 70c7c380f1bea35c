/* A few rows times a weight, as in decoding: the speed is that of memory, so each weight is read once, as it lies. */
#include "device/cpu/product/weight.h"

enum {
    TILE_ROWS = 4,      /* of x */
    TILE_LINES = 4,     /* of the weight, at most */
    AHEAD_BYTES = 2048, /* beyond the next tile */
    LINE_BYTES = 64,
};

/* Of the weight in one tile, so that its sums and operands fit in the registers. */
SKF__INLINE int32_t lines_for(int32_t rows)
{
    return SKF__LANES == 16 || rows <= 2 ? TILE_LINES : TILE_LINES / 2;
}

/* Rows from `row` on, times lines from `line` on. Lines past the end repeat the last one, and are not stored. The
 * format and the number of rows are constants. */
SKF__INLINE void multiply_tile(const skf__weight_product_args *args, skf_dtype format, int32_t rows, int64_t row,
                               int64_t line)
{
    const skf__weight_matrix *weight = &args->weight;
    const int32_t lines = lines_for(rows);
    const int64_t length = weight->length, whole = length - length % SKF__WEIGHT_GROUP;
    const float *x = args->x + row * length;
    const char *data = weight->data;
    int64_t starts[TILE_LINES];
    skf__floats sums[TILE_ROWS][TILE_LINES];
    SKF__UNROLL
    for (int32_t j = 0; j < lines; j++) {
        starts[j] = skf__min(line + j, weight->rows - 1) * length;
        SKF__UNROLL
        for (int32_t i = 0; i < rows; i++)
            sums[i][j] = (skf__floats){0};
    }
    /* The processor would take the tile's lines for short streams, and start each one late. */
    const int64_t step_bytes = skf__weight_bytes(format, (int64_t)lines * SKF__WEIGHT_GROUP);
    const char *ahead = data + skf__weight_bytes(format, (line + lines) * length) + AHEAD_BYTES;
    for (int64_t k = 0; k < whole; k += SKF__WEIGHT_GROUP, ahead += step_bytes) {
        SKF__UNROLL
        for (int64_t byte = 0; byte < step_bytes; byte += LINE_BYTES)
            __builtin_prefetch(ahead + byte);
        SKF__UNROLL
        for (int32_t j = 0; j < lines; j++) {
            const char *group = data + skf__weight_bytes(format, starts[j]) + skf__weight_bytes(format, k);
            const float scale = skf__group_scale(format, weight->scales, starts[j] + k);
            SKF__UNROLL
            for (int32_t v = 0; v < SKF__GROUP_VECTORS; v++) {
                const skf__floats values = skf__get_weights(format, group, v, scale);
                SKF__UNROLL
                for (int32_t i = 0; i < rows; i++)
                    sums[i][j] += values * skf__get(x + i * length + k + v * SKF__LANES);
            }
        }
    }
    SKF__UNROLL
    for (int32_t i = 0; i < rows; i++) {
        float totals[TILE_LINES];
        skf__sum_four(totals, sums[i][0], sums[i][1], sums[i][2 % lines], sums[i][3 % lines]);
        float *out = args->out + (row + i) * weight->rows + line;
        for (int32_t j = 0; j < lines && line + j < weight->rows; j++) {
            for (int64_t k = whole; !skf__has_scales(format) && k < length; k++)
                totals[j] += x[i * length + k] * skf__get_weight(format, data, (line + j) * length + k);
            out[j] = args->bias ? totals[j] + args->bias[line + j] : totals[j];
        }
    }
}

/* Each strip of TILE_LINES lines stays in the first-level cache while all rows pass it. */
SKF__INLINE void multiply_strips(const skf__weight_product_args *args, skf_dtype format, int64_t begin, int64_t end)
{
    for (int64_t first = begin * TILE_LINES; first < end * TILE_LINES; first += TILE_LINES) {
        const int64_t last = skf__min(first + TILE_LINES, args->weight.rows);
        for (int64_t row = 0; row < args->count; row += TILE_ROWS) {
            SKF__UNROLL
            for (int32_t rows = 1; rows <= TILE_ROWS; rows++)
                for (int64_t line = first; rows == skf__min(args->count - row, TILE_ROWS) && line < last;
                     line += lines_for(rows))
                    multiply_tile(args, format, rows, row, line);
        }
    }
}

static void multiply_range(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__weight_product_args args = *(const skf__weight_product_args *)context;
    SKF__FOR_FORMAT(args.weight.dtype, multiply_strips(&args, format, begin, end))
}

void SKF__SIMD(few_rows)(const skf__weight_product_args *args)
{
    skf__parallel_for(skf__ceil_div(args->weight.rows, TILE_LINES), TILE_LINES * args->weight.length, multiply_range,
                      args);
}
