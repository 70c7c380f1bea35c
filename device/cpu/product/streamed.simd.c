/* A linear layer on some dozens of rows, for which packing the weight would cost as much as the product. The rows are
 * packed in its place, across the lanes, and the weight streams past them once, a number at a time. */
#include "device/allocator.h"
#include "device/cpu/product/gemm.h"

enum {
    OUTPUTS = SKF__REGISTERS == 32 ? 8 : 6, /* of a tile, which has up to two registers of rows for each */
    GROUP = 2 * SKF__LANES,                 /* rows in a tile */
    STRIP = 48,                             /* outputs that are finished together */
    RUN = 256,                              /* of the depth, in one running sum */
    MOST_ROWS = 2 * GROUP,
    MOST_PACKED_FLOATS = 1 << 17, /* half of a second-level cache */
    FEWEST_WEIGHTS = 1 << 17,
};

typedef struct {
    const skf__matmul_args *args;
    int64_t workers, packed_floats;
    float *workspace;
} stream;

/* Adds to sums [OUTPUTS][MOST_ROWS]. Missing outputs repeat the first. `ahead` moves on by OUTPUTS floats a step. */
SKF__INLINE void add_tile(float *sums, const float *weights, int64_t leading, int64_t outputs, const float *x,
                          int64_t depth, const float *ahead, int32_t vectors)
{
    skf__floats own[OUTPUTS][2];
    const float *lines[OUTPUTS];
    SKF__UNROLL
    for (int32_t i = 0; i < OUTPUTS; i++) {
        lines[i] = weights + (i < outputs ? i * leading : 0);
        own[i][0] = own[i][1] = (skf__floats){0};
    }
    int64_t k = 0;
    for (; SKF__BY_LANE && k + SKF__LANES <= depth; k += SKF__LANES, ahead += SKF__LANES * OUTPUTS) {
        skf__prefetch(ahead, SKF__LANES * OUTPUTS);
        skf__floats factors[OUTPUTS];
        SKF__UNROLL
        for (int32_t i = 0; i < OUTPUTS; i++)
            factors[i] = skf__get(lines[i] + k);
        SKF__UNROLL
        for (int32_t lane = 0; lane < SKF__LANES; lane++, x += GROUP) {
            const skf__floats rows[] = {skf__get(x), skf__get(x + (vectors - 1) * SKF__LANES)};
            SKF__UNROLL
            for (int32_t i = 0; i < OUTPUTS; i++) {
                SKF__UNROLL
                for (int32_t j = 0; j < vectors; j++)
                    own[i][j] = skf__multiply_add_lane(own[i][j], factors[i], lane, rows[j]);
            }
        }
    }
    for (; k < depth; k++, x += GROUP, ahead += OUTPUTS) {
        __builtin_prefetch(ahead, 0, 2);
        const skf__floats rows[] = {skf__get(x), skf__get(x + (vectors - 1) * SKF__LANES)};
        SKF__UNROLL
        for (int32_t i = 0; i < OUTPUTS; i++) {
            const float weight = lines[i][k];
            SKF__UNROLL
            for (int32_t j = 0; j < vectors; j++)
                own[i][j] = skf__multiply_add(own[i][j], weight, rows[j]);
        }
    }
    SKF__UNROLL
    for (int32_t i = 0; i < OUTPUTS; i++) {
        SKF__UNROLL
        for (int32_t j = 0; j < vectors; j++) {
            float *sum = sums + i * MOST_ROWS + j * SKF__LANES;
            skf__put(sum, skf__get(sum) + own[i][j]);
        }
    }
}

/* The next tile's weights lie straight after these, and are fetched meanwhile. */
__attribute__((noinline)) static void multiply_outputs(const skf__matmul_args *args, const float *packed, int64_t first,
                                                       float *sums)
{
    const int64_t depth = args->depth, outputs = args->columns - first;
    const float *weights = (const float *)args->b.data + first * depth;
    const float *next = outputs >= 2 * OUTPUTS ? weights + OUTPUTS * depth : weights;
    for (int64_t row = 0; row < args->rows; row += GROUP) {
        for (int64_t step = 0; step < depth; step += RUN) {
            const float *x = packed + row * depth + step * GROUP, *ahead = next + step * OUTPUTS;
            const int64_t run = skf__min(depth - step, RUN);
            if (args->rows - row > SKF__LANES)
                add_tile(sums + row, weights + step, depth, outputs, x, run, ahead, 2);
            else
                add_tile(sums + row, weights + step, depth, outputs, x, run, ahead, 1);
        }
    }
}

static void multiply_strip(const skf__matmul_args *args, const float *packed, int64_t first, int64_t count)
{
    _Alignas(64) float sums[STRIP * MOST_ROWS];
    const float *bias = args->bias;
    for (int64_t i = 0; i < STRIP; i++)
        for (int64_t row = 0; row < MOST_ROWS; row += SKF__LANES)
            skf__put(sums + i * MOST_ROWS + row, (skf__floats){0} + (bias && i < count ? bias[first + i] : 0));
    for (int64_t i = 0; i < count; i += OUTPUTS)
        multiply_outputs(args, packed, first + i, sums + i * MOST_ROWS);
    float *out = args->plain ? args->plain : args->out;
    SKF__SIMD(transpose)(out + first, args->columns, sums, MOST_ROWS, count, args->rows);
}

static void run_workers(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const stream *s = context;
    const skf__matmul_args *args = s->args;
    const int64_t depth = args->depth, low = skf__part_start(args->columns, STRIP, s->workers, begin);
    const int64_t high = skf__part_start(args->columns, STRIP, s->workers, end);
    float *packed = s->workspace + begin * s->packed_floats;
    for (int64_t row = 0; row < args->rows; row += GROUP) {
        const int64_t count = skf__min(args->rows - row, GROUP);
        for (int64_t k = 0; count % SKF__LANES && k < depth; k++)
            skf__put(packed + row * depth + k * GROUP + count / SKF__LANES * SKF__LANES, (skf__floats){0});
        SKF__SIMD(transpose)
        (packed + row * depth, GROUP, (const float *)args->a.data + row * depth, depth, count, depth);
    }
    for (int64_t first = low; first < high; first += STRIP)
        multiply_strip(args, packed, first, skf__min(high - first, STRIP));
    for (int64_t row = 0; args->epilogue && row < args->rows; row++) {
        float *out = (float *)args->out + row * args->columns + low;
        float *plain = args->plain ? (float *)args->plain + row * args->columns + low : out;
        SKF__SIMD(formula)(args->epilogue, SKF_F32, out, plain, plain, plain, 0, 0, high - low);
    }
}

bool SKF__SIMD(suits_streaming)(const skf__matmul_args *args)
{
    return args->rows > SKF__LANES / 2 && args->rows <= MOST_ROWS &&
           skf__round_up(args->rows, GROUP) * args->depth <= MOST_PACKED_FLOATS && args->columns >= 2 * STRIP &&
           args->columns * args->depth >= FEWEST_WEIGHTS;
}

bool SKF__SIMD(streamed_product)(skf__device *device, const skf__matmul_args *args)
{
    const double multiplies = (double)args->rows * (double)args->columns * (double)args->depth;
    stream s = {args, skf__min(skf__threads_for(multiplies), args->columns / STRIP),
                .packed_floats = skf__round_up(args->rows, GROUP) * args->depth};
    SKF__WORKSPACE skf__memory memory = skf__allocate(device, (size_t)(s.workers * s.packed_floats) * sizeof(float));
    s.workspace = memory.data;
    if (memory.data)
        skf__parallel_for(s.workers, SKF__WHOLE_THREAD, run_workers, &s);
    return memory.data != NULL;
}
