/* The threaded f32 matrix product: each thread packs blocks of b for its second-level cache and runs a past them. */
#include "device/cpu/product/gemm.h"

#include "device/allocator.h"
#include "device/kernels/lines.h"

/* Sizes that bound what a thread works on. Those in floats are about cache capacity. */
enum {
    BLOCK_FLOATS = SKF__LANES == 16 ? 1 << 17 : 1 << 16, /* of b: half of a second-level cache */
    BLOCK_DEPTH = 256,
    TRANSPOSED_BLOCK_DEPTH = 128, /* a transposed a is prepared once for each block, so blocks are shallow and wide */
    WIDE_COLUMNS = 512,           /* enough for the widest block */
    GATHERED_FLOATS = 6144,       /* of a, at once */
    TRANSPOSED_FLOATS = 24576,
    MOST_CHUNK_ROWS = 384,
    EPILOGUE_ROWS = 24,  /* few enough to be in the cache still */
    STRIP_LINES = 16,    /* of b, gathered at once */
    SMALL_FLOATS = 4096, /* an operand that stays in the first-level cache however it lies */
    NARROW_FLOATS = 192, /* lines that are near enough to each other to be used where they are */
    STACK_FLOATS = 8192, /* a workspace that needs no allocation */
    MOST_PARTIAL_FLOATS = 1 << 22,
    DEEPEST_PART = SKF__LONGEST_RUNNING_SUM * BLOCK_DEPTH, /* its blocks make one running sum */
    JOB_CYCLES = 5000, /* lost as a job starts, before anything has been prefetched */
};

typedef struct {
    int64_t rows, columns, depth;
} extents;

typedef struct {
    const skf__gemm *gemm;
    int64_t products, workers;
    int64_t *next_job;
    extents parts; /* into which each product is cut */
    extents block; /* that a thread works on at once */
    bool pack_a, pack_b;
    float *workspace;
    int64_t a_floats, b_floats, worker_floats;
    float *partials; /* [parts.depth][products][rows][columns], if the depth is cut */
} tiling;

/* One thread's piece of one product. */
typedef struct {
    const tiling *tiling;
    const float *a, *b, *bias;
    float *c;
    int64_t c_row;
    extents begin, end;
    float *a_buffer, *b_buffer, *strip;
} job;

static int64_t gathered_leading(int64_t length)
{
    return skf__spread(length + SKF__LANES);
}

static int64_t tile_stride(int64_t depth)
{
    return gathered_leading(depth * SKF__TILE_ROWS + SKF__LANES);
}

static const float *fetch(const skf__gemm_operand *operand, const float *data, skf__piece piece, float *buffer,
                          int64_t *leading)
{
    if (!operand->gather) {
        *leading = operand->matrices.leading;
        return data + piece.line * *leading + piece.first;
    }
    *leading = gathered_leading(piece.length);
    if (piece.length > 0)
        operand->gather(operand->context, data, piece, buffer, *leading);
    return buffer;
}

static skf__piece piece_of_b(const job *work, int64_t step, int64_t column)
{
    const int64_t depth = skf__min(work->tiling->block.depth, work->end.depth - step);
    const int64_t columns = skf__min(work->tiling->block.columns, work->end.columns - column);
    return work->tiling->gemm->b.matrices.transposed ? (skf__piece){column, columns, step, depth}
                                                     : (skf__piece){step, depth, column, columns};
}

static void prepare_b(const job *work, int64_t step, int64_t column, skf__block *block)
{
    const skf__gemm_operand *b = &work->tiling->gemm->b;
    const skf__piece piece = piece_of_b(work, step, column);
    if (!work->tiling->pack_b) {
        block->b = fetch(b, work->b, piece, NULL, &block->b_step);
        block->b_panel = SKF__PANEL;
        return;
    }
    block->b = work->b_buffer;
    block->b_step = SKF__PANEL;
    block->b_panel = block->depth * SKF__PANEL;
    if (b->matrices.transposed) {
        for (int64_t done = 0; done < piece.lines; done += SKF__PANEL) {
            const skf__piece strip = {column + done, skf__min(SKF__PANEL, piece.lines - done), step, piece.length};
            int64_t leading;
            const float *source = fetch(b, work->b, strip, work->strip, &leading);
            SKF__SIMD(pack_transposed)
            (work->b_buffer + done * piece.length, source, leading, strip.lines, strip.length);
        }
        return;
    }
    block->b_panel += SKF__PANEL; /* or panels would share cache sets as they are written */
    for (int64_t done = 0; done < piece.lines; done += STRIP_LINES) {
        const skf__piece strip = {step + done, skf__min(STRIP_LINES, piece.lines - done), column, piece.length};
        int64_t leading;
        const float *source = fetch(b, work->b, strip, work->strip, &leading);
        SKF__SIMD(pack_panels)
        (work->b_buffer + done * SKF__PANEL, block->b_panel, source, leading, strip.lines, strip.length);
    }
}

static void prepare_a(const job *work, int64_t row, int64_t step, skf__block *block)
{
    const skf__gemm_operand *a = &work->tiling->gemm->a;
    if (!a->matrices.transposed) {
        block->a = fetch(a, work->a, (skf__piece){row, block->rows, step, block->depth}, work->a_buffer, &block->a_row);
        block->a_tile = SKF__TILE_ROWS * block->a_row;
        block->a_step = 1;
        return;
    }
    block->a = fetch(a, work->a, (skf__piece){step, block->depth, row, block->rows}, work->a_buffer, &block->a_step);
    block->a_tile = SKF__TILE_ROWS;
    block->a_row = 1;
    if (work->tiling->pack_a) {
        block->a_tile = tile_stride(block->depth);
        SKF__SIMD(pack_tiles)(work->a_buffer, block->a_tile, block->a, block->a_step, block->depth, block->rows);
        block->a = work->a_buffer;
        block->a_step = SKF__TILE_ROWS;
    }
}

static skf__lookahead lookahead_of(const skf__gemm_operand *operand, const float *data, skf__piece piece, int64_t tiles)
{
    if ((operand->gather && !operand->bits) || piece.lines <= 0 || piece.length <= 0)
        return (skf__lookahead){0};
    const int64_t leading = operand->matrices.leading, packed = operand->bits ? 32 / operand->bits : 1;
    return skf__look_ahead(data + (piece.line * leading + piece.first) / packed, piece.lines,
                           skf__ceil_div(piece.length, packed), leading / packed, tiles);
}

/* What of a is used soon after the block's rows: the next chunk if chunks are packed, and else the rows just below. */
static skf__piece next_of_a(const job *work, const skf__block *block, int64_t row, int64_t step, int64_t next_step)
{
    if (!work->tiling->gemm->a.matrices.transposed) {
        const int64_t below = row + 2 * SKF__TILE_ROWS;
        return (skf__piece){below, skf__min(block->rows, work->end.rows - below), step, block->depth};
    }
    row += block->rows;
    if (row == work->end.rows) {
        row = work->begin.rows;
        step = next_step;
    }
    return (skf__piece){step, skf__min(work->tiling->block.depth, work->end.depth - step), row,
                        skf__min(work->tiling->block.rows, work->end.rows - row)};
}

static void finish_run(const skf__gemm *gemm, float *values, int64_t count)
{
    float *out = gemm->activated ? gemm->activated + (values - gemm->c) : values;
    SKF__SIMD(formula)(gemm->epilogue, SKF_F32, out, values, values, values, 0, 0, count);
}

static void finish_rows(const skf__block *block, const skf__gemm *gemm)
{
    if (!block->c_offsets && block->c_row == block->columns) {
        finish_run(gemm, block->c, block->rows * block->columns);
        return;
    }
    for (int64_t i = 0; i < block->rows; i++)
        finish_run(gemm, block->c + (block->c_offsets ? block->c_offsets[i] : i * block->c_row), block->columns);
}

/* Runs all of the job's rows past one block of b, while the next block is fetched. */
static void run_block(const job *work, int64_t step, int64_t column, int64_t next_step, int64_t next_column)
{
    const tiling *p = work->tiling;
    const skf__gemm *gemm = p->gemm;
    const bool large = (gemm->rows + gemm->columns) * gemm->depth + gemm->rows * gemm->columns > BLOCK_FLOATS;
    skf__block block = {
        .columns = skf__min(p->block.columns, work->end.columns - column),
        .depth = skf__min(p->block.depth, work->end.depth - step),
        .c_row = work->c_row,
        .bias = work->bias ? work->bias + column : NULL,
        .accumulate = step > work->begin.depth,
        .cold_c = large && (work->end.rows - work->begin.rows) * work->c_row > BLOCK_FLOATS / 2,
    };
    prepare_b(work, step, column, &block);
    const int64_t panels = skf__ceil_div(block.columns, SKF__PANEL);
    const int64_t tiles = skf__ceil_div(work->end.rows - work->begin.rows, SKF__TILE_ROWS) * panels;
    skf__lookahead ahead[2];
    if (large)
        ahead[1] = lookahead_of(&gemm->b, work->b, piece_of_b(work, next_step, next_column), tiles);
    int64_t offsets[MOST_CHUNK_ROWS];
    for (int64_t row = work->begin.rows; row < work->end.rows; row += p->block.rows) {
        block.rows = skf__min(p->block.rows, work->end.rows - row);
        block.c = work->c + column + (gemm->locate ? 0 : row * block.c_row);
        if (gemm->locate) {
            gemm->locate(gemm->context, row, block.rows, offsets);
            block.c_offsets = offsets;
        }
        if (large) {
            ahead[0] = lookahead_of(&gemm->a, work->a, next_of_a(work, &block, row, step, next_step),
                                    skf__ceil_div(block.rows, SKF__TILE_ROWS) * panels);
            block.lookahead = ahead[0].lines || ahead[1].lines ? ahead : NULL;
        }
        prepare_a(work, row, step, &block);
        SKF__SIMD(multiply_block)(&block);
        if (gemm->epilogue && !p->partials && step + block.depth == gemm->depth)
            finish_rows(&block, gemm);
    }
}

static void run_job(const job *work)
{
    const extents block = work->tiling->block;
    const int64_t steps = skf__max(skf__ceil_div(work->end.depth - work->begin.depth, block.depth), 1);
    const int64_t columns = skf__ceil_div(work->end.columns - work->begin.columns, block.columns);
    /* The longer axis is the outer one, so that what the inner loop comes back to is small. */
    const bool depth_outside = work->tiling->gemm->depth > work->tiling->gemm->columns;
    int64_t step = work->begin.depth, column = work->begin.columns;
    for (int64_t next = 1; next <= steps * columns; next++) {
        const int64_t next_step = work->begin.depth + (depth_outside ? next / columns : next % steps) * block.depth;
        const int64_t next_column =
            work->begin.columns + (depth_outside ? next % columns : next / steps) * block.columns;
        run_block(work, step, column, next_step, next_column);
        step = next_step;
        column = next_column;
    }
}

static extents part_start(const tiling *p, extents index)
{
    return (extents){skf__part_start(p->gemm->rows, SKF__TILE_ROWS, p->parts.rows, index.rows),
                     skf__part_start(p->gemm->columns, SKF__PANEL, p->parts.columns, index.columns),
                     skf__part_start(p->gemm->depth, 1, p->parts.depth, index.depth)};
}

static void run_worker(const tiling *p, int64_t worker)
{
    const skf__gemm *gemm = p->gemm;
    const int64_t parts = p->parts.rows * p->parts.columns * p->parts.depth, jobs = p->products * parts;
    float *buffer = p->workspace + worker * p->worker_floats;
    /* Many small products are taken several at a time. */
    const int64_t bundle = skf__ceil_div(jobs, p->workers == 1 ? 1 : 16 * p->workers);
    for (int64_t i = 0;; i++) {
        if (i % bundle == 0)
            i = skf__take_job(p->next_job) * bundle;
        if (i >= jobs)
            return;
        const int64_t product = i / parts, part = i % parts;
        const extents index = {part / p->parts.columns % p->parts.rows, part % p->parts.columns,
                               part / p->parts.columns / p->parts.rows};
        job work = {
            .tiling = p,
            .a = (const float *)gemm->a.matrices.data +
                 skf__batch_offset(&gemm->a.matrices, gemm->batch, gemm->batch_rank, product),
            .b = (const float *)gemm->b.matrices.data +
                 skf__batch_offset(&gemm->b.matrices, gemm->batch, gemm->batch_rank, product),
            .bias = gemm->bias && index.depth == 0 ? gemm->bias + product * gemm->bias_batch : NULL,
            .c = p->partials ? p->partials + (index.depth * p->products + product) * gemm->rows * gemm->columns
                             : gemm->c + product * gemm->c_batch,
            .c_row = gemm->c_row,
            .begin = part_start(p, index),
            .end = part_start(p, (extents){index.rows + 1, index.columns + 1, index.depth + 1}),
            .a_buffer = buffer,
            .b_buffer = buffer + p->a_floats,
            .strip = buffer + p->a_floats + p->b_floats,
        };
        if (work.begin.rows < work.end.rows && work.begin.columns < work.end.columns)
            run_job(&work);
    }
}

static void run_workers(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    for (int64_t worker = begin; worker < end; worker++)
        run_worker(context, worker);
}

static extents largest_part(const skf__gemm *gemm, extents parts)
{
    return (extents){skf__part_start(gemm->rows, SKF__TILE_ROWS, parts.rows, 1),
                     skf__part_start(gemm->columns, SKF__PANEL, parts.columns, 1),
                     skf__part_start(gemm->depth, 1, parts.depth, 1)};
}

/* In cycles: two vectors of multiply-adds in each, and about one for each float that is brought from memory. */
static double cost_of(const skf__gemm *gemm, extents parts)
{
    const extents part = largest_part(gemm, parts);
    const double rows = (double)part.rows, depth = (double)part.depth;
    const double columns = (double)skf__round_up(part.columns, SKF__LANES);
    return rows * columns * depth / (2 * SKF__LANES) + depth * columns +
           depth * rows * (gemm->a.gather || gemm->a.matrices.transposed ? 0.5 : 0.1) +
           (parts.depth > 1 ? 3 * rows * columns : 0);
}

static bool has_dense_result(const skf__gemm *gemm, int64_t products)
{
    return !gemm->locate && gemm->c_row == gemm->columns &&
           (products == 1 || gemm->c_batch == gemm->rows * gemm->columns);
}

/* The cheapest way to cut a product into `count` parts. */
static extents cut(const skf__gemm *gemm, int64_t products, int64_t count)
{
    extents best = {count, 1, 1};
    if (count == 1)
        return best;
    const bool summable = !gemm->bias && !gemm->epilogue && has_dense_result(gemm, products);
    const int64_t deepest = summable ? MOST_PARTIAL_FLOATS / (products * gemm->rows * gemm->columns) : 1;
    for (int64_t depth = 1; depth <= count && (depth == 1 || depth <= deepest); depth++)
        for (int64_t columns = 1; count % depth == 0 && columns <= count / depth; columns++) {
            const extents parts = {count / depth / columns, columns, depth};
            if (count / depth % columns == 0 && cost_of(gemm, parts) < cost_of(gemm, best))
                best = parts;
        }
    return best;
}

/* Every product is cut alike, into parts that share out evenly among the workers. Where it costs next to nothing the
 * parts are smaller still, so that a core that is slower or busy takes fewer. */
static extents choose_parts(const skf__gemm *gemm, int64_t products, int64_t workers)
{
    int64_t count = 1;
    while (products * count % workers != 0 && products * count < 8 * workers)
        count++;
    const extents coarse = cut(gemm, products, count);
    for (int64_t finer = 16; workers > 1 && finer > 1; finer /= 2) {
        const extents fine = cut(gemm, products, count * finer);
        const bool narrows = fine.columns > coarse.columns && gemm->columns / fine.columns < WIDE_COLUMNS;
        if (!narrows && (cost_of(gemm, fine) + JOB_CYCLES) * (double)finer < 1.02 * cost_of(gemm, coarse))
            return fine;
    }
    return coarse;
}

static void choose_blocks(tiling *p)
{
    const skf__gemm *gemm = p->gemm;
    const skf__gemm_operand *a = &gemm->a, *b = &gemm->b;
    const extents part = largest_part(gemm, p->parts);
    const int64_t deepest = a->matrices.transposed ? TRANSPOSED_BLOCK_DEPTH : BLOCK_DEPTH;
    p->block.depth = skf__even_block(part.depth, part.depth > deepest ? SKF__LINE_FLOATS : 1, deepest);
    p->block.columns = skf__even_block(part.columns, SKF__PANEL, BLOCK_FLOATS / p->block.depth);
    p->pack_a = a->matrices.transposed && !a->gather && part.depth * a->matrices.leading > SMALL_FLOATS &&
                a->matrices.leading > NARROW_FLOATS;
    const int64_t chunk_floats = a->matrices.transposed ? TRANSPOSED_FLOATS : a->gather ? GATHERED_FLOATS : 0;
    const int64_t chunk_rows = chunk_floats     ? chunk_floats / p->block.depth
                               : gemm->epilogue ? EPILOGUE_ROWS
                                                : MOST_CHUNK_ROWS;
    p->block.rows = skf__even_block(part.rows, SKF__TILE_ROWS, skf__min(chunk_rows, MOST_CHUNK_ROWS));
    p->pack_b = b->gather || b->matrices.transposed || gemm->columns % SKF__LANES != 0 ||
                (part.depth * b->matrices.leading > SMALL_FLOATS && b->matrices.leading > NARROW_FLOATS &&
                 part.rows > SKF__TILE_ROWS);
    if (p->pack_a)
        p->a_floats = p->block.rows / SKF__TILE_ROWS * tile_stride(p->block.depth);
    else if (a->gather)
        p->a_floats = a->matrices.transposed ? p->block.depth * gathered_leading(p->block.rows)
                                             : p->block.rows * gathered_leading(p->block.depth);
    if (p->pack_b)
        p->b_floats = skf__round_up((p->block.depth + 1) * p->block.columns, SKF__LINE_FLOATS);
    const int64_t strip_floats = b->matrices.transposed ? SKF__PANEL * gathered_leading(p->block.depth)
                                                        : STRIP_LINES * gathered_leading(p->block.columns);
    p->worker_floats = p->a_floats + p->b_floats + (b->gather ? strip_floats : 0);
}

bool SKF__SIMD(gemm)(skf__device *device, const skf__gemm *gemm)
{
    int64_t next_job = 0;
    tiling p = {.gemm = gemm, .products = 1, .next_job = &next_job};
    for (int32_t i = 0; i < gemm->batch_rank; i++)
        p.products *= gemm->batch[i];
    /* Narrow and shallow products take longer than their multiplications say. */
    p.workers = skf__threads_for((double)p.products * (double)skf__max(gemm->rows, SKF__TILE_ROWS) *
                                 (double)skf__max(gemm->columns, SKF__PANEL) * (double)skf__max(gemm->depth, 16));
    p.parts = choose_parts(gemm, p.products, p.workers);
    if (gemm->depth > DEEPEST_PART && has_dense_result(gemm, p.products))
        p.parts.depth *= skf__ceil_div(gemm->depth, p.parts.depth * DEEPEST_PART);
    choose_blocks(&p);
    if (p.workers == 1 && p.parts.depth == 1 && p.worker_floats <= STACK_FLOATS) {
        _Alignas(64) float stack[STACK_FLOATS];
        p.workspace = stack;
        run_worker(&p, 0);
        return true;
    }
    const int64_t outputs = p.products * gemm->rows * gemm->columns, private_floats = p.workers * p.worker_floats;
    SKF__WORKSPACE skf__memory memory =
        skf__allocate(device, (size_t)(private_floats + (p.parts.depth > 1 ? p.parts.depth * outputs : 1)) * 4);
    if (!memory.data)
        return false;
    p.workspace = memory.data;
    p.partials = p.parts.depth > 1 ? p.workspace + private_floats : NULL;
    skf__parallel_for(p.workers, SKF__WHOLE_THREAD, run_workers, &p);
    if (p.partials) {
        SKF__SIMD(sum_parts)(gemm->c, p.partials, outputs, p.parts.depth, outputs);
        if (gemm->epilogue)
            finish_run(gemm, gemm->c, outputs);
    }
    return true;
}
