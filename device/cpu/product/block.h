/* The f32 product of blocks that fit in the caches, on one thread, and the packing that feeds it. */
#ifndef SKF_DEVICE_CPU_PRODUCT_BLOCK_H
#define SKF_DEVICE_CPU_PRODUCT_BLOCK_H

#include "device/cpu/arch/vectors.h"

/* A tile of the result, SKF__TILE_ROWS by SKF__PANEL, takes three quarters of the registers. */
enum {
    SKF__TILE_ROWS = 6,
    SKF__TILE_VECTORS = SKF__REGISTERS / 8,
    SKF__PANEL = SKF__TILE_VECTORS * SKF__LANES,
};

/* Lines of memory to bring into the cache, a few at a time, while something else is computed. */
typedef struct {
    const float *line;
    int64_t lines, length, leading;
    int64_t position; /* within the current line */
    int64_t rate;     /* floats for each tile */
} skf__lookahead;

/* c = a b + (c if `accumulate`, else bias). A tile of a stays in the first-level cache while b streams past it. */
typedef struct {
    int64_t rows, columns, depth;
    const float *a; /* (i, k) is at i / SKF__TILE_ROWS * a_tile + i % SKF__TILE_ROWS * a_row + k * a_step; a_step > 0 */
    int64_t a_tile, a_row, a_step;
    const float *b; /* (k, j) is at j / SKF__PANEL * b_panel + k * b_step + j % SKF__PANEL; whole vectors are read */
    int64_t b_panel, b_step;
    float *c; /* row i starts at c_offsets[i] if they are given, and otherwise at i * c_row */
    int64_t c_row;
    const int64_t *c_offsets;
    const float *bias; /* NULL, or one for each column */
    bool accumulate;
    bool cold_c;               /* it is probably not in the cache, so each tile prefetches the one below it */
    skf__lookahead *lookahead; /* NULL, or two */
} skf__block;

/* Designators for operands that lie as plain rows, or as panels that have room for `depth` steps. */
#define SKF__A_ROWS(data, leading) .a = (data), .a_tile = SKF__TILE_ROWS * (leading), .a_row = (leading), .a_step = 1
#define SKF__A_COLUMNS(data, leading) .a = (data), .a_tile = SKF__TILE_ROWS, .a_row = 1, .a_step = (leading)
#define SKF__B_ROWS(data, leading) .b = (data), .b_panel = SKF__PANEL, .b_step = (leading)
#define SKF__B_PANELS(data, depth) .b = (data), .b_panel = (depth)*SKF__PANEL, .b_step = SKF__PANEL

/* The lookahead that fetches these lines in the time of that many tiles. */
static inline skf__lookahead skf__look_ahead(const float *line, int64_t lines, int64_t length, int64_t leading,
                                             int64_t tiles)
{
    const int64_t rate = skf__round_up(skf__ceil_div(lines * length, tiles), SKF__LINE_FLOATS);
    return length == leading ? (skf__lookahead){line, 1, lines * length, 0, 0, rate}
                             : (skf__lookahead){line, lines, length, leading, 0, rate};
}

void SKF__SIMD(multiply_block)(const skf__block *block);

/* Cuts `lines` lines of `length` floats into panels `panel_stride` apart, and pads the last vector with zeros. */
void SKF__SIMD(pack_panels)(float *panels, int64_t panel_stride, const float *source, int64_t leading, int64_t lines,
                            int64_t length);
/* Cuts lines into tiles [lines][SKF__TILE_ROWS], `tile_stride` apart, each with room for a vector more. */
void SKF__SIMD(pack_tiles)(float *tiles, int64_t tile_stride, const float *source, int64_t leading, int64_t lines,
                           int64_t length);
/* target[j * target_leading + i] = source[i * leading + j], for i < lines and j < length. */
void SKF__SIMD(transpose)(float *target, int64_t target_leading, const float *source, int64_t leading, int64_t lines,
                          int64_t length);
/* Makes panels [length][SKF__PANEL] whose columns are the source's lines, and pads the last vector with zeros. */
void SKF__SIMD(pack_transposed)(float *panels, const float *source, int64_t leading, int64_t lines, int64_t length);

/* target = the sum of `count` arrays of `length` floats, `stride` apart, in their order. Uses threads. */
void SKF__SIMD(sum_parts)(float *target, const float *parts, int64_t stride, int64_t count, int64_t length);

/* Applies a skf__formula of one input in place; 0 is the identity. */
static inline void skf__apply_epilogue(int32_t epilogue, float *values, int64_t count)
{
    if (epilogue)
        SKF__SIMD(formula)(epilogue, SKF_F32, values, values, values, values, 0, 0, count);
}

/* How many threads a job of that many multiply-adds can keep busy. */
static inline int32_t skf__threads_for(double multiplies)
{
    const double useful = multiplies / (1 << 19);
    if (useful < 2)
        return 1;
    const int32_t threads = skf__cpu_threads();
    return useful < threads ? (int32_t)useful : threads;
}

/* The next of the jobs that threads take as they become free. A job's result must not depend on who runs it. */
static inline int64_t skf__take_job(int64_t *next)
{
    return __atomic_fetch_add(next, 1, __ATOMIC_RELAXED);
}

/* The cost, for skf__parallel_for(), of an item that deserves a thread of its own. */
enum { SKF__WHOLE_THREAD = 1 << 24 };

#endif
