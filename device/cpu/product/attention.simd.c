/* Attention, a block of queries by a block of keys at a time, with a running softmax. */
#include "device/cpu/product/attention.h"
#include "core/philox.h"
#include "device/allocator.h"
#include "device/cpu/product/block.h"

/* Scores lie as [KEYS][QUERIES], so that every step of the softmax is vectorized across queries. */
enum { QUERIES = 64, KEYS = 96, RUN = SKF__ATTENTION_RUN };
_Static_assert(RUN % QUERIES == 0 && RUN % KEYS == 0, "a run is made of whole blocks");

typedef struct {
    const skf__attention_args *args;
    const skf__attention_backward_args *backward; /* or NULL */
    int64_t query_blocks, key_blocks;
    /* Items of each head. The forward pass has one for each block of queries. The backward pass has one in all, or, to
     * keep more threads busy than there are heads, one for each block of queries and one for each block of keys. */
    int64_t items, workers;
    int64_t widest, kept_keys; /* the padded length of every row in the workspace; the rows of key gradients there */
    char *workspace;
    size_t worker_bytes;
    int64_t long_sums; /* the doubles that start a worker's part of the workspace */
} tiling;

/* Some queries and some keys of one head. */
typedef struct {
    int64_t head; /* counted over the batch */
    int64_t query, queries, key, keys;
} region;

/* The block that has the first key that the region's queries can see. It is the last block if they see none. */
static int64_t visible_start(const skf__attention_args *args, const region *r)
{
    return skf__min(skf__first_key(args, r->query), args->keys - 1) / KEYS * KEYS;
}

/* The keys that the region's queries can see end here. */
static int64_t visible_end(const skf__attention_args *args, const region *r)
{
    return skf__end_of_keys(args, r->query + r->queries - 1);
}

/* Whether a sum of `length` terms, of which `done` have been added, is to be carried over into f64 now. */
static bool ends_run(int64_t done, int64_t length)
{
    return length > RUN && (done % RUN == 0 || done == length);
}

/* c (+)= a b, where a's element (i, k) is at i * a_row + k * a_step, and b and c lie in rows. */
typedef struct {
    int64_t rows, columns, depth;
    const void *a;
    int64_t a_row, a_step;
    const void *b;
    int64_t b_row;
    void *c;
    int64_t c_row;
    bool accumulate;
} product;

static void multiply_f32(product p)
{
    const skf__block block = {.rows = p.rows,
                              .columns = p.columns,
                              .depth = p.depth,
                              .a = p.a,
                              .a_tile = SKF__TILE_ROWS * p.a_row,
                              .a_row = p.a_row,
                              .a_step = p.a_step,
                              SKF__B_ROWS(p.b, p.b_row),
                              .c = p.c,
                              .c_row = p.c_row,
                              .accumulate = p.accumulate};
    SKF__SIMD(multiply_block)(&block);
}

static void multiply_f64(product p)
{
    const double *a = p.a, *b = p.b;
    for (int64_t i = 0; i < p.rows; i++) {
        double *restrict c = (double *)p.c + i * p.c_row;
        if (!p.accumulate)
            memset(c, 0, (size_t)p.columns * sizeof *c);
        for (int64_t k = 0; k < p.depth; k++)
            for (int64_t j = 0; j < p.columns; j++)
                c[j] += a[i * p.a_row + k * p.a_step] * b[k * p.b_row + j];
    }
}

static void transpose_f64(double *target, int64_t target_leading, const double *source, int64_t leading, int64_t lines,
                          int64_t length)
{
    for (int64_t i = 0; i < lines; i++)
        for (int64_t j = 0; j < length; j++)
            target[j * target_leading + i] = source[i * leading + j];
}

#define transpose_f32 SKF__SIMD(transpose)

#define SKF__TEMPLATE "device/cpu/product/attention.inc"
#include "device/cpu/arch/instantiate.h"

static bool run(skf__device *device, const skf__attention_args *args, const skf__attention_backward_args *backward)
{
    const int64_t heads = args->batch * args->heads;
    tiling p = {.args = args,
                .backward = backward,
                .query_blocks = skf__ceil_div(args->queries, QUERIES),
                .key_blocks = skf__ceil_div(args->keys, KEYS),
                .widest = skf__spread(skf__max(args->width, args->value_width))};
    p.workers = skf__threads_for(2 * (double)heads * (double)args->queries * (double)args->keys * (double)p.widest);
    p.items = !backward ? p.query_blocks : 3 * heads >= 2 * p.workers ? 1 : p.query_blocks + p.key_blocks;
    p.workers = skf__min(p.workers, heads * p.items);
    p.kept_keys = !backward ? 0 : p.items == 1 ? args->keys : KEYS;
    const int64_t reals = 3 * KEYS * QUERIES + (5 * QUERIES + 2 * KEYS + 2 * p.kept_keys) * p.widest;
    p.long_sums = ((args->keys > RUN ? QUERIES : 0) + (args->queries > RUN ? 2 * p.kept_keys : 0)) * p.widest;
    p.worker_bytes =
        (size_t)reals * skf__dtype_size(skf__compute_dtype(args->dtype)) + (size_t)p.long_sums * sizeof(double);
    SKF__WORKSPACE skf__memory memory = skf__allocate(device, (size_t)p.workers * p.worker_bytes);
    p.workspace = memory.data;
    if (memory.data)
        skf__parallel_for(p.workers, SKF__WHOLE_THREAD, PICK(run_workers, args->dtype), &p);
    return memory.data != NULL;
}

bool SKF__SIMD(attention)(skf__device *device, const skf__attention_args *args)
{
    return skf__is_decoding(args) ? SKF__SIMD(decode_attention)(device, args) : run(device, args, NULL);
}

bool SKF__SIMD(attention_backward)(skf__device *device, const skf__attention_backward_args *args)
{
    return run(device, &args->forward, args);
}
