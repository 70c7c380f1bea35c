/* Exchanges between a list and a strided table. A thread that writes owns some columns or rows of the table and goes
 * through the list in order, so its results do not depend on the number of threads. */
#include "device/kernels/indexed.h"
#include "device/cpu/arch/simd.h"

/* Threads that share rows more finely than NARROWEST take each other's cache lines as they prefetch. */
enum { RUN = SKF__RUN_LENGTH, NARROWEST = 128, ELEMENTS_PER_BLOCK = 8192 };

/* For `count` runs of `width` elements: those at offsets[i] * stride in the table, and at i * pitch in the list. */
typedef void exchanger(void *table, const int64_t *offsets, int64_t stride, void *list, int64_t pitch, int64_t count,
                       int64_t width);

/* NOLINTBEGIN(bugprone-macro-parentheses, misc-redundant-expression): T is a type, and x != x finds NaN */
#define EXCHANGER(name, T, backward, statement)                                                                     \
    static void name(void *table, const int64_t *offsets, int64_t stride, void *list, int64_t pitch, int64_t count, \
                     int64_t width)                                                                                 \
    {                                                                                                               \
        for (int64_t turn = 0; pitch == 1 && turn < count; turn++) {                                                \
            const int64_t i = (backward) ? count - 1 - turn : turn;                                                 \
            T *const cell = (T *)table + offsets[i] * stride, *const item = (T *)list + i;                          \
            statement;                                                                                              \
        }                                                                                                           \
        for (int64_t turn = 0; pitch > 1 && turn < count; turn++) {                                                 \
            const int64_t i = (backward) ? count - 1 - turn : turn;                                                 \
            T *const cells = (T *)table + offsets[i] * stride, *const items = (T *)list + i * pitch;                \
            _Pragma("omp simd")                                                                                     \
            for (int64_t j = 0; j < width; j++) {                                                                   \
                T *const cell = cells + j, *const item = items + j;                                                 \
                statement;                                                                                          \
            }                                                                                                       \
        }                                                                                                           \
    }
#define MOVES(bits)                                              \
    EXCHANGER(take_##bits, uint##bits##_t, false, *item = *cell) \
    EXCHANGER(put_##bits, uint##bits##_t, false, *cell = *item)  \
    EXCHANGER(extract_##bits, uint##bits##_t, true, (*item = *cell, *cell = 0))
#define ARITHMETIC(suffix, T, Wrapping)                                                                 \
    EXCHANGER(add_##suffix, Wrapping, false, *cell += *item)                                            \
    EXCHANGER(multiply_##suffix, Wrapping, false, *cell *= *item)                                       \
    EXCHANGER(raise_##suffix, T, false, *cell = *item != *item ? *item : *item > *cell ? *item : *cell) \
    EXCHANGER(lower_##suffix, T, false, *cell = *item != *item ? *item : *item < *cell ? *item : *cell)
MOVES(8)
MOVES(16)
MOVES(32)
MOVES(64)
ARITHMETIC(f32, float, float)
ARITHMETIC(f64, double, double)
ARITHMETIC(i64, int64_t, uint64_t)
/* NOLINTEND(bugprone-macro-parentheses, misc-redundant-expression) */

static exchanger *exchanger_for(skf__exchange exchange, skf_dtype dtype)
{
    static exchanger *const exchangers[][4] = {
        [SKF__TAKE] = {take_8, take_16, take_32, take_64},
        [SKF__PUT] = {put_8, put_16, put_32, put_64},
        [SKF__EXTRACT] = {extract_8, extract_16, extract_32, extract_64},
        [SKF__ADD] = {add_f32, add_f64, add_i64},
        [SKF__MULTIPLY] = {multiply_f32, multiply_f64, multiply_i64},
        [SKF__RAISE] = {raise_f32, raise_f64, raise_i64},
        [SKF__LOWER] = {lower_f32, lower_f64, lower_i64},
    };
    const int type = dtype == SKF_F32 ? 0 : dtype == SKF_F64 ? 1 : 2;
    return exchangers[exchange][exchange < SKF__ADD ? __builtin_ctzll(skf__dtype_size(dtype)) : type];
}

/* The list is cut into blocks of `rows` by `width`, for each cell of `outer`. */
typedef struct {
    const skf__indexed_args *args;
    exchanger *exchange;
    bool dense_rows; /* the elements that one position names are neighbours */
    int64_t rows, width, row_blocks, column_blocks;
} job;

typedef struct {
    int64_t outer, row, column; /* of its first item */
    int64_t rows, width;
} block;

SKF__SHARED int64_t offset_of(const skf__cells *cells, int64_t number)
{
    int64_t offset = 0;
    for (int32_t axis = cells->rank - 1; axis > 0; axis--) {
        offset += number % cells->shape[axis] * cells->strides[axis];
        number /= cells->shape[axis];
    }
    return offset + number * cells->strides[0];
}

static void exchange_dense_rows(const job *j, const block *b, void *table)
{
    const skf__indexed_args *args = j->args;
    const int64_t runs = skf__ceil_div(b->rows, RUN), inner = args->inner.count;
    const bool evenly_spaced = args->indexed.rank <= 1;
    int64_t offsets[RUN];
    for (int64_t turn = 0; turn < runs; turn++) {
        const int64_t done = (args->exchange == SKF__EXTRACT ? runs - 1 - turn : turn) * RUN;
        const int64_t count = skf__min(b->rows - done, RUN), row = b->outer * args->count + b->row + done;
        const int64_t *positions = args->positions + (args->per_element ? row : b->row + done);
        for (int64_t i = 0; !evenly_spaced && i < count; i++)
            offsets[i] = offset_of(&args->indexed, positions[i]);
        j->exchange(skf__element(table, args->dtype, b->column), evenly_spaced ? positions : offsets,
                    evenly_spaced ? args->indexed.strides[0] : 1,
                    skf__element(args->list, args->dtype, row * inner + b->column), inner, count, b->width);
    }
}

static void exchange_scattered_rows(const job *j, const block *b, void *table)
{
    const skf__indexed_args *args = j->args;
    const skf__cells *inner = &args->inner;
    const int64_t length = inner->shape[inner->rank - 1], step = inner->strides[inner->rank - 1];
    int64_t columns[RUN], offsets[RUN];
    for (int64_t i = 0; i < b->width;) {
        const int64_t end = skf__min(b->width, i + length - (b->column + i) % length);
        for (int64_t offset = offset_of(inner, b->column + i); i < end; offset += step)
            columns[i++] = offset;
    }
    for (int64_t turn = 0; turn < b->rows; turn++) {
        const int64_t row = b->row + (args->exchange == SKF__EXTRACT ? b->rows - 1 - turn : turn);
        const int64_t item = (b->outer * args->count + row) * inner->count + b->column;
        for (int64_t i = 0; args->per_element && i < b->width; i++)
            offsets[i] = columns[i] + args->positions[item + i] * args->indexed.strides[0];
        const int64_t start = args->per_element ? 0 : offset_of(&args->indexed, args->positions[row]);
        j->exchange(skf__element(table, args->dtype, start), args->per_element ? offsets : columns, 1,
                    skf__element(args->list, args->dtype, item), 1, b->width, 1);
    }
}

static void exchange_blocks(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const job *j = context;
    const skf__indexed_args *args = j->args;
    block b = {.outer = begin / j->column_blocks / j->row_blocks,
               .row = begin / j->column_blocks % j->row_blocks * j->rows,
               .column = begin % j->column_blocks * j->width};
    for (; begin < end; begin++) {
        b.rows = skf__min(j->rows, args->count - b.row);
        b.width = skf__min(j->width, args->inner.count - b.column);
        void *table = skf__element(args->table, args->dtype, offset_of(&args->outer, b.outer));
        if (j->dense_rows)
            exchange_dense_rows(j, &b, table);
        else
            exchange_scattered_rows(j, &b, table);
        if ((b.column += b.width) < args->inner.count)
            continue;
        b.column = 0;
        if ((b.row += b.rows) == args->count) {
            b.row = 0;
            b.outer++;
        }
    }
}

/* The items are the table's rows, which are dense and evenly spaced. A thread picks its own from the whole list. */
static void exchange_own_rows(const void *context, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const job *j = context;
    const skf__indexed_args *args = j->args;
    const int64_t width = args->inner.count;
    int64_t own[RUN] = {0};
    for (int64_t done = 0; done < args->count; done += RUN) {
        int64_t found = 0;
        for (int64_t turn = done; turn < skf__min(done + RUN, args->count); turn++) {
            const int64_t row = args->exchange == SKF__EXTRACT ? args->count - 1 - turn : turn;
            own[found] = row;
            found += (args->positions[row] >= begin) & (args->positions[row] < end);
        }
        for (int64_t i = 0; i < found; i++)
            j->exchange(args->table, args->positions + own[i], args->indexed.strides[0],
                        skf__element(args->list, args->dtype, own[i] * width), width, 1, width);
    }
}

static bool check_positions(const skf__indexed_args *args)
{
    const int64_t count = args->count * (args->per_element ? args->outer.count * args->inner.count : 1);
    const uint64_t *positions = (const uint64_t *)args->positions, limit = (uint64_t)args->indexed.count;
    uint64_t largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = positions[i] > largest ? positions[i] : largest;
    return largest < limit || skf__fail(SKF_EINVAL, args->who, "index %lld is out of range for an axis of length %lld",
                                        (long long)largest, (long long)limit);
}

bool SKF__SIMD(indexed)(skf__device *device, const skf__indexed_args *args)
{
    (void)device;
    if (!check_positions(args))
        return false;
    const skf__cells *inner = &args->inner;
    job j = {args, exchanger_for(args->exchange, args->dtype), .rows = args->count,
             .width = skf__min(inner->count, RUN)};
    j.dense_rows = inner->rank == 0 || (!args->per_element && inner->rank == 1 && inner->strides[0] == 1);
    if (args->exchange != SKF__TAKE && j.dense_rows && args->outer.count == 1 && args->indexed.rank == 1 &&
        inner->count >= NARROWEST / 4 && inner->count <= RUN &&
        args->count * inner->count > 8 * (int64_t)ELEMENTS_PER_BLOCK) {
        skf__parallel_for(args->indexed.count, args->count * inner->count / args->indexed.count + 1, exchange_own_rows,
                          &j);
        return true;
    }
    if (args->exchange == SKF__TAKE) {
        j.rows = skf__min(j.rows, ELEMENTS_PER_BLOCK / j.width);
    } else if (inner->count > NARROWEST && args->count * inner->count > ELEMENTS_PER_BLOCK) {
        const int64_t parts = skf__ceil_div(skf__cpu_threads(), args->outer.count);
        j.width = skf__min(j.width, skf__ceil_div(inner->count, parts * NARROWEST) * NARROWEST);
    }
    j.row_blocks = skf__ceil_div(args->count, j.rows);
    j.column_blocks = skf__ceil_div(inner->count, j.width);
    skf__parallel_for(args->outer.count * j.row_blocks * j.column_blocks, j.rows * (j.width + 2), exchange_blocks, &j);
    return true;
}
