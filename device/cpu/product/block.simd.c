/* The f32 product of blocks that fit in the caches, on one thread, and the packing that feeds it. */
#include "device/cpu/product/block.h"

enum { SHORT_TILE_ROWS = 4 };

/* The last tile's missing rows repeat its first one, so they are computed and not stored. */
typedef struct {
    const float *a[SKF__TILE_ROWS];
    float *c[SKF__TILE_ROWS];
    int64_t rows;
    const char *ahead; /* to prefetch, `ahead_step` bytes further at each step: a long burst would stall the sums */
    int64_t ahead_step;
} tile_rows;

/* The last four are constants. A `whole` tile has that many rows and vectors to store; a `warm` one prefetches nothing.
 */
SKF__INLINE void multiply_tile(const skf__block *block, const tile_rows *tile, const float *b, int64_t column,
                               int32_t rows, int32_t vectors, bool whole, bool warm)
{
    skf__floats sums[SKF__TILE_ROWS][SKF__TILE_VECTORS];
    const float *a[SKF__TILE_ROWS];
    SKF__UNROLL
    for (int32_t i = 0; i < rows; i++) {
        a[i] = tile->a[i];
        SKF__UNROLL
        for (int32_t j = 0; j < vectors; j++)
            sums[i][j] = (skf__floats){0};
    }
    const int64_t a_step = block->a_step, b_step = block->b_step;
    const char *ahead = warm ? (const char *)b : tile->ahead;
    const int64_t ahead_step = warm ? 0 : tile->ahead_step;
    const int64_t done =
        whole && vectors == SKF__TILE_VECTORS
            ? skf__start_tile(sums, a[0], block->a_row, a_step, b, b_step, block->depth, ahead, ahead_step)
            : 0;
    b += done * b_step;
#pragma GCC unroll 2
    for (int64_t at = done * a_step, left = block->depth - done; left > 0;
         left--, at += a_step, b += b_step, ahead += ahead_step) {
        if (!warm)
            __builtin_prefetch(ahead, 0, 2);
        skf__floats row[SKF__TILE_VECTORS];
        SKF__UNROLL
        for (int32_t j = 0; j < vectors; j++)
            row[j] = skf__get(b + j * SKF__LANES);
        SKF__UNROLL
        for (int32_t i = 0; i < rows; i++) {
            const float factor = a[i][at];
            SKF__UNROLL
            for (int32_t j = 0; j < vectors; j++)
                sums[i][j] = skf__multiply_add(sums[i][j], factor, row[j]);
        }
    }
    const int64_t last = whole ? SKF__LANES : block->columns - column - (vectors - 1) * SKF__LANES;
    /* Every load comes before the first store, or rows a page apart would seem to the processor to overlap. */
    if (block->accumulate || block->bias) {
        SKF__UNROLL
        for (int32_t i = 0; i < rows; i++) {
            const float *addend = (block->accumulate ? tile->c[i] : block->bias) + column;
            SKF__UNROLL
            for (int32_t j = 0; j < vectors; j++)
                sums[i][j] += skf__get_first(addend + j * SKF__LANES, j == vectors - 1 ? last : SKF__LANES);
        }
    }
    SKF__UNROLL
    for (int32_t i = 0; i < rows; i++) {
        if (!whole && i >= tile->rows)
            break;
        float *c = tile->c[i] + column;
        SKF__UNROLL
        for (int32_t j = 0; j < vectors; j++)
            skf__put_first(c + j * SKF__LANES, sums[i][j], j == vectors - 1 ? last : SKF__LANES);
    }
}

__attribute__((noinline)) static void multiply_whole_tile(const skf__block *block, const tile_rows *tile,
                                                          const float *b, int64_t column)
{
    multiply_tile(block, tile, b, column, SKF__TILE_ROWS, SKF__TILE_VECTORS, true, false);
}

/* A row of whole tiles, with less work between them for products that are shallow. */
__attribute__((noinline)) static void multiply_warm_tiles(const skf__block *given, const tile_rows *tile, int64_t end)
{
    const skf__block block = *given;
    const float *b = block.b;
    for (int64_t column = 0; column < end; column += SKF__PANEL, b += block.b_panel)
        multiply_tile(&block, tile, b, column, SKF__TILE_ROWS, SKF__TILE_VECTORS, true, true);
}

__attribute__((noinline)) static void multiply_edge_tile(const skf__block *block, const tile_rows *tile, const float *b,
                                                         int64_t column)
{
    const int64_t vectors = skf__min(skf__ceil_div(block->columns - column, SKF__LANES), SKF__TILE_VECTORS);
    SKF__UNROLL
    for (int32_t count = 1; count <= SKF__TILE_VECTORS; count++) {
        if (count == vectors && tile->rows <= SHORT_TILE_ROWS)
            multiply_tile(block, tile, b, column, SHORT_TILE_ROWS, count, false, false);
        else if (count == vectors)
            multiply_tile(block, tile, b, column, SKF__TILE_ROWS, count, false, false);
    }
}

/* Hands the tile its share of a lookahead, and prefetches at once the ends of lines that come before that run.
 * Without a tile, all of it is prefetched at once. */
SKF__INLINE void look_ahead(skf__lookahead *ahead, int32_t per_step, tile_rows *tile)
{
    int64_t left = ahead->rate;
    while (left > 0 && ahead->lines > 0) {
        const float *start = ahead->line + ahead->position;
        const int64_t count = skf__min(left, ahead->length - ahead->position);
        ahead->position += count;
        if (ahead->position == ahead->length) {
            ahead->position = 0;
            ahead->line += ahead->leading;
            ahead->lines--;
        }
        left -= count;
        if (tile && (left == 0 || ahead->lines == 0)) {
            tile->ahead = (const char *)start;
            tile->ahead_step = (count * per_step >> 16) + 1;
            return;
        }
        skf__prefetch(start, count);
    }
}

/* The whole tiles of a block that is a constant number of vectors wide, with little work between them. */
SKF__INLINE void multiply_narrow_tiles_of(const skf__block *given, int64_t end, int32_t vectors)
{
    const skf__block block = *given;
    const float *a = block.a;
    float *c = block.c;
    for (int64_t row = 0; row < end; row += SKF__TILE_ROWS, a += block.a_tile) {
        tile_rows tile;
        SKF__UNROLL
        for (int32_t i = 0; i < SKF__TILE_ROWS; i++, c += block.c_row) {
            tile.a[i] = a + i * block.a_row;
            tile.c[i] = c;
            if (block.cold_c)
                skf__prefetch(c + 4 * SKF__TILE_ROWS * block.c_row, vectors * SKF__LANES);
        }
        multiply_tile(&block, &tile, block.b, 0, SKF__TILE_ROWS, vectors, true, true);
    }
}

/* Returns the rows that it has done. */
__attribute__((noinline)) static int64_t multiply_narrow_tiles(const skf__block *block)
{
    const int64_t end = block->rows / SKF__TILE_ROWS * SKF__TILE_ROWS;
    if (block->columns == SKF__PANEL)
        multiply_narrow_tiles_of(block, end, SKF__TILE_VECTORS);
    else if (block->columns == SKF__PANEL / 2)
        multiply_narrow_tiles_of(block, end, SKF__TILE_VECTORS / 2);
    else
        return 0;
    return end;
}

void SKF__SIMD(multiply_block)(const skf__block *block)
{
    const bool narrow = block->columns <= SKF__PANEL && !block->lookahead && !block->c_offsets;
    const int64_t first = narrow ? multiply_narrow_tiles(block) : 0;
    if (first == block->rows)
        return;
    /* Bytes to advance at each prefetch for each float that a tile fetches, in units of 2^-16. */
    const int32_t per_step = (int32_t)((sizeof(float) << 16) / (uint32_t)skf__max(block->depth, 1));
    const float *a = block->a + first / SKF__TILE_ROWS * block->a_tile;
    tile_rows tile = {.ahead = (const char *)block};
    skf__lookahead *ahead = block->lookahead;
    const bool faster = ahead && ahead[1].rate > ahead[0].rate;
    for (int64_t row = first; row < block->rows; row += SKF__TILE_ROWS, a += block->a_tile) {
        tile.rows = skf__min(block->rows - row, SKF__TILE_ROWS);
        SKF__UNROLL
        for (int32_t i = 0; i < SKF__TILE_ROWS; i++) {
            const int64_t own = i < tile.rows ? i : 0;
            tile.a[i] = a + own * block->a_row;
            tile.c[i] = block->c + (block->c_offsets ? block->c_offsets[row + own] : (row + own) * block->c_row);
        }
        int64_t column = 0;
        if (!ahead && !block->cold_c && tile.rows == SKF__TILE_ROWS) {
            column = block->columns / SKF__PANEL * SKF__PANEL;
            multiply_warm_tiles(block, &tile, column);
        }
        const float *b = block->b + column / SKF__PANEL * block->b_panel;
        for (; column < block->columns; column += SKF__PANEL, b += block->b_panel) {
            if (block->cold_c) {
                SKF__UNROLL
                for (int32_t i = 0; i < SKF__TILE_ROWS; i++)
                    skf__prefetch(tile.c[i] + SKF__TILE_ROWS * block->c_row + column, SKF__PANEL);
            }
            if (ahead) {
                look_ahead(&ahead[faster], per_step, &tile);
                look_ahead(&ahead[!faster], per_step, NULL);
            }
            if (tile.rows == SKF__TILE_ROWS && column + SKF__PANEL <= block->columns)
                multiply_whole_tile(block, &tile, b, column);
            else
                multiply_edge_tile(block, &tile, b, column);
        }
    }
}

enum { PACKED_TOGETHER = 8 }; /* lines, so that each visit to a panel or tile writes whole cache lines */

void SKF__SIMD(pack_panels)(float *panels, int64_t panel_stride, const float *source, int64_t leading, int64_t lines,
                            int64_t length)
{
    for (int64_t first = 0; first < lines; first += PACKED_TOGETHER) {
        const int64_t end = skf__min(first + PACKED_TOGETHER, lines);
        float *panel = panels;
        int64_t j = 0;
        for (; j + SKF__PANEL <= length; j += SKF__PANEL, panel += panel_stride)
            for (int64_t i = first; i < end; i++) {
                SKF__UNROLL
                for (int32_t v = 0; v < SKF__PANEL; v += SKF__LANES)
                    skf__put(panel + i * SKF__PANEL + v, skf__get(source + i * leading + j + v));
            }
        for (; j < length; j += SKF__LANES, panel += SKF__LANES)
            for (int64_t i = first; i < end; i++)
                skf__put(panel + i * SKF__PANEL, skf__get_first(source + i * leading + j, length - j));
    }
}

void SKF__SIMD(pack_tiles)(float *tiles, int64_t tile_stride, const float *source, int64_t leading, int64_t lines,
                           int64_t length)
{
    enum { MOVED = 8 }; /* floats at once: the next line overwrites the excess */
    for (int64_t first = 0; first < lines; first += PACKED_TOGETHER) {
        const int64_t end = skf__min(first + PACKED_TOGETHER, lines);
        float *tile = tiles;
        for (int64_t j = 0; j < length; j += SKF__TILE_ROWS, tile += tile_stride) {
            if (j + MOVED <= length && end - first == PACKED_TOGETHER) {
                SKF__UNROLL
                for (int32_t i = 0; i < PACKED_TOGETHER; i++)
                    memcpy(tile + (first + i) * SKF__TILE_ROWS, source + (first + i) * leading + j,
                           MOVED * sizeof(float));
                continue;
            }
            for (int64_t i = first; i < end; i++) {
                SKF__UNROLL
                for (int32_t r = 0; r < SKF__TILE_ROWS; r++)
                    tile[i * SKF__TILE_ROWS + r] = j + r < length ? source[i * leading + j + r] : 0;
            }
        }
    }
}

enum { SQUARE = 8 };

void SKF__SIMD(transpose)(float *target, int64_t target_leading, const float *source, int64_t leading, int64_t lines,
                          int64_t length)
{
    enum { STRIP = 256 }; /* of the length, which bounds the lines of the target that are open at once */
    for (int64_t first = 0; first < length; first += STRIP) {
        const int64_t end = skf__min(first + STRIP, length);
        for (int64_t i = 0; i < lines; i += SQUARE) {
            const int64_t count = skf__min(lines - i, SQUARE);
            int64_t j = first;
            for (; count == SQUARE && j + SQUARE <= end; j += SQUARE)
                skf__transpose_eight(target + j * target_leading + i, target_leading, source + i * leading + j,
                                     leading);
            for (int64_t line = i; j < end && line < i + count; line++)
                for (int64_t rest = j; rest < end; rest++)
                    target[rest * target_leading + line] = source[line * leading + rest];
        }
    }
}

void SKF__SIMD(pack_transposed)(float *panels, const float *source, int64_t leading, int64_t lines, int64_t length)
{
    for (int64_t i = 0; i < lines; i += SKF__PANEL, panels += length * SKF__PANEL) {
        const int64_t count = skf__min(lines - i, SKF__PANEL);
        for (int64_t j = 0; count % SKF__LANES && j < length; j++)
            skf__put(panels + j * SKF__PANEL + count / SKF__LANES * SKF__LANES, (skf__floats){0});
        SKF__SIMD(transpose)(panels, SKF__PANEL, source + i * leading, leading, count, length);
    }
}

typedef struct {
    float *target;
    const float *parts;
    int64_t stride, count;
} summation;

static void sum_range(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const summation *sum = context;
    for (int64_t i = begin; i < end; i += SKF__LANES) {
        skf__floats total = {0};
        for (int64_t part = 0; part < sum->count; part++)
            total += skf__get_first(sum->parts + part * sum->stride + i, end - i);
        skf__put_first(sum->target + i, total, end - i);
    }
}

void SKF__SIMD(sum_parts)(float *target, const float *parts, int64_t stride, int64_t count, int64_t length)
{
    skf__parallel_for(length, count, sum_range, &(summation){target, parts, stride, count});
}
