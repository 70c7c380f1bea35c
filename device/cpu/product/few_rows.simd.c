/* A few rows times a weight, as in decoding: the speed is that of memory, so each weight is read once, as it lies. */
#include "device/cpu/product/weight.h"

enum {
    TILE_ROWS = 4,      /* of x */
    TILE_LINES = 4,     /* of the weight, at most */
    AHEAD_BYTES = 2048, /* beyond the next tile */
    LINE_BYTES = 64,
};

/* Fetches the next strip evenly, in the time that this one takes. The processor itself would take the lines for short
 * streams, and start each one late. */
typedef struct {
    const char *next;
    int64_t step; /* bytes, for each group that a tile multiplies */
} prefetcher;

/* Of the weight in one tile, so that its sums and operands fit in the registers. */
SKF__INLINE int32_t lines_for(int32_t rows)
{
    return SKF__REGISTERS == 32 || rows <= 2 ? TILE_LINES : TILE_LINES / 2;
}

/* Rows from `row` on, times lines from `line` on. Lines past the end repeat the last one, and are not stored. The
 * format and the number of rows are constants. `scales` are those of the lines. */
SKF__INLINE void multiply_tile(const skf__weight_product_args *args, skf_dtype format, int32_t rows, int64_t row,
                               int64_t line, const float *scales, prefetcher *ahead)
{
    const skf__weight_matrix *weight = &args->weight;
    const int32_t lines = lines_for(rows);
    const int64_t length = weight->length, whole = length - length % SKF__WEIGHT_GROUP;
    const float *x = args->x + row * length;
    const char *data = weight->data;
    const char *starts[TILE_LINES];
    const int64_t groups = length / SKF__WEIGHT_GROUP;
    skf__floats sums[TILE_ROWS][TILE_LINES];
    SKF__UNROLL
    for (int32_t j = 0; j < lines; j++) {
        starts[j] = data + skf__weight_bytes(format, skf__min(line + j, weight->rows - 1) * length);
        SKF__UNROLL
        for (int32_t i = 0; i < rows; i++)
            sums[i][j] = (skf__floats){0};
    }
    const int64_t step_lines = skf__ceil_div(skf__weight_bytes(format, (int64_t)lines * SKF__WEIGHT_GROUP), LINE_BYTES);
    const int64_t stride = ahead->step * lines / step_lines;
    const char *next = ahead->next;
    for (int64_t k = 0; k < whole; k += SKF__WEIGHT_GROUP, scales++) {
        SKF__UNROLL
        for (int64_t i = 0; i < step_lines; i++, next += stride)
            __builtin_prefetch(next);
        /* With four lanes, a group of each row of x is too many registers to keep, so all lines take one in turn. */
        const bool across = SKF__LANES == 4;
        const int32_t outers = across ? SKF__GROUP_VECTORS : lines, inners = across ? lines : SKF__GROUP_VECTORS;
        SKF__UNROLL
        for (int32_t outer = 0; outer < outers; outer++) {
            SKF__UNROLL
            for (int32_t inner = 0; inner < inners; inner++) {
                const int32_t j = across ? inner : outer, v = across ? outer : inner;
                const float scale = skf__has_scales(format) ? scales[j * groups] : 1;
                const skf__floats values = skf__get_weights(format, starts[j] + skf__weight_bytes(format, k), v, scale);
                SKF__UNROLL
                for (int32_t i = 0; i < rows; i++)
                    sums[i][j] += values * skf__get(x + i * length + k + v * SKF__LANES);
            }
            if (across)
                __asm__ volatile("" : : : "memory"); /* or every load comes first, and they spill */
        }
    }
    ahead->next = next;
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

/* Widened all at once, each scale is an operand in memory, and takes no instruction of its own. Missing lines get 0. */
SKF__INLINE void widen_scales(const skf__weight_matrix *weight, int64_t first, int64_t last, float *scales)
{
    const int64_t groups = weight->length / SKF__WEIGHT_GROUP, count = (last - first) * groups;
    const uint16_t *stored = weight->scales + first * groups;
    int64_t i = 0;
    for (; i < count && first * groups + i + SKF__LANES <= weight->rows * groups; i += SKF__LANES)
        skf__put(scales + i, skf__get_bf16(stored + i));
    for (; i < TILE_LINES * groups; i++)
        scales[i] = i < count ? skf__from_bf16(stored[i]) : 0;
}

/* Each strip of TILE_LINES lines stays in the first-level cache while all rows pass it. */
SKF__INLINE void multiply_strips(const skf__weight_product_args *args, skf_dtype format, int64_t begin, int64_t end)
{
    float scales[TILE_LINES * SKF__LONGEST_FEW_ROWS / SKF__WEIGHT_GROUP];
    const int64_t groups = args->weight.length / SKF__WEIGHT_GROUP;
    const int64_t step = skf__weight_bytes(format, SKF__WEIGHT_GROUP) / skf__ceil_div(args->count, TILE_ROWS);
    for (int64_t first = begin * TILE_LINES; first < end * TILE_LINES; first += TILE_LINES) {
        const int64_t last = skf__min(first + TILE_LINES, args->weight.rows);
        prefetcher ahead = {(const char *)args->weight.data + skf__weight_bytes(format, last * args->weight.length) +
                                AHEAD_BYTES,
                            step};
        if (skf__has_scales(format))
            widen_scales(&args->weight, first, last, scales);
        for (int64_t row = 0; row < args->count; row += TILE_ROWS) {
            SKF__UNROLL
            for (int32_t rows = 1; rows <= TILE_ROWS; rows++)
                for (int64_t line = first; rows == skf__min(args->count - row, TILE_ROWS) && line < last;
                     line += lines_for(rows))
                    multiply_tile(args, format, rows, row, line, scales + (line - first) * groups, &ahead);
        }
    }
}

static void multiply_f32_range(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const skf__weight_product_args args = *(const skf__weight_product_args *)context;
    multiply_strips(&args, SKF_F32, begin, end);
}

static void multiply_range(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    const skf__weight_product_args args = *(const skf__weight_product_args *)context;
    SKF__FOR_FORMAT(args.weight.dtype, format == SKF_F32 ? multiply_f32_range(context, begin, end, thread)
                                                         : multiply_strips(&args, format, begin, end))
}

static void share_strips(const skf__weight_product_args *args, skf__range_body body)
{
    skf__parallel_for(skf__ceil_div(args->weight.rows, TILE_LINES), TILE_LINES * args->weight.length, body, args);
}

void SKF__SIMD(few_rows)(const skf__weight_product_args *args)
{
    share_strips(args, multiply_range);
}

void SKF__SIMD(few_f32_rows)(const skf__weight_product_args *args)
{
    share_strips(args, multiply_f32_range);
}
