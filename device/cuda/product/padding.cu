/* Runs a large 16-bit product on padded copies of the operands whose lines are not aligned to 16 bytes.
 *
 * cuBLASLt's fast kernels need that of every line's start and length; a vocabulary of 50,257 has neither. The product
 * goes in parts, by rows, that fit the workspace. */
#include "device/cuda/runtime/elements.cuh"
#include "device/cuda/runtime/libraries.h"
#include "device/kernels/matmul.h"

#include <inttypes.h>

/* Padding pays with this many multiplications for each element that it copies, and for each of the GPU's processors. */
constexpr double LEAST_REUSE = 128, LEAST_WORK = 1 << 23;
/* A part has a multiple of this many rows, which fills the library's tiles. */
constexpr int64_t PART_ROWS = 128;

/* A matrix as it lies in memory. */
struct Lines {
    uint16_t *data;
    int64_t count, length, leading;
};

/* A warp takes WIDE * WARP elements of a line. What `from` lacks becomes zero. */
static __global__ void copy_lines_kernel(Lines to, Lines from, Divisor pieces)
{
    FOR_EACH (thread, to.count * pieces.value * WARP) {
        int64_t line = thread / WARP;
        const int64_t first = split(line, pieces) * WIDE * WARP + thread % WARP;
        uint16_t values[WIDE];
        FOR_LANES (i, WIDE)
            values[i] = line < from.count && first + i * WARP < from.length
                            ? from.data[line * from.leading + first + i * WARP]
                            : 0;
        FOR_LANES (i, WIDE)
            if (first + i * WARP < to.length)
                to.data[line * to.leading + first + i * WARP] = values[i];
    }
}

static bool copy_lines(skf__device *device, const Lines &to, const Lines &from)
{
    const int64_t pieces = skf__ceil_div(to.length, WIDE * WARP);
    return launch_each(device, copy_lines_kernel, to.count * pieces * WARP, to, from, divisor(pieces));
}

static Lines lines_of(const skf__matrices &m, int64_t rows, int64_t columns)
{
    return {(uint16_t *)m.data, m.transposed ? columns : rows, m.transposed ? rows : columns, m.leading};
}

static skf__matrices dense(void *data, bool transposed, int64_t rows, int64_t columns)
{
    return {data, transposed, transposed ? rows : columns, {}};
}

static bool is_aligned(const skf__matrices &m, int32_t batch_rank)
{
    uintptr_t bits = (uintptr_t)m.data | (uintptr_t)m.leading * 2;
    for (int32_t axis = 0; axis < batch_rank; axis++)
        bits |= (uintptr_t)m.batch_strides[axis] * 2;
    return bits % 16 == 0;
}

struct Padding {
    int64_t row_multiple, columns, depth; /* an axis grows only if it is some operand's dense one */
    bool copies_a, copies_b, copies_out;
    int64_t b_elements, row_elements; /* of scratch memory: for b, and for each row of a part */
};

static Padding padding_of(const skf__matmul_args &args)
{
    Padding p = {};
    p.row_multiple = args.a.transposed ? WIDE : 1;
    p.columns = skf__ceil_div(args.columns, WIDE) * WIDE;
    p.depth = !args.a.transposed || args.b.transposed ? skf__ceil_div(args.depth, WIDE) * WIDE : args.depth;
    const bool more_rows = args.rows % p.row_multiple != 0;
    p.copies_a = more_rows || p.depth > args.depth || !is_aligned(args.a, args.batch_rank);
    p.copies_b = p.columns > args.columns || p.depth > args.depth || !is_aligned(args.b, args.batch_rank);
    p.copies_out = more_rows || p.columns > args.columns || (uintptr_t)args.out % 16 != 0;
    p.b_elements = p.copies_b ? p.depth * p.columns : 0;
    p.row_elements = (p.copies_a ? p.depth : 0) + (p.copies_out ? p.columns : 0);
    return p;
}

static bool pays(const skf__device *device, const skf__matmul_args &args, const Padding &p)
{
    const double work = (double)args.rows * (double)args.columns * (double)args.depth;
    const double copied = (double)p.b_elements + (double)args.rows * (double)p.row_elements;
    return copied > 0 && work >= LEAST_REUSE * copied && work >= LEAST_WORK * skf__gpu_of(device)->processors;
}

/* The rows of each of the fewest equal parts that fit the workspace, or 0 if none do. The copy of b comes on top. */
static int64_t rows_of_part(const skf__matmul_args &args, const Padding &p)
{
    if (p.row_elements == 0)
        return args.rows;
    const int64_t most = skf__cuda_workspace_limit() / 2 / p.row_elements / PART_ROWS * PART_ROWS;
    if (most == 0)
        return 0;
    return skf__min(args.rows,
                    skf__ceil_div(skf__ceil_div(args.rows, skf__ceil_div(args.rows, most)), PART_ROWS) * PART_ROWS);
}

struct Scratch {
    skf__memory a, b, out, bias;

    ~Scratch()
    {
        for (skf__memory *memory : {&a, &b, &out, &bias})
            skf__deallocate(memory);
    }
};

/* Rows first..first + rows of one product, whose b and bias are padded already. */
static bool run_part(skf__device *device, const skf__matmul_args &whole, const Padding &p, const Scratch &s,
                     int64_t first, int64_t rows)
{
    skf__matrices a = whole.a;
    a.data = (const uint16_t *)a.data + first * (a.transposed ? 1 : a.leading);
    const Lines out = {(uint16_t *)whole.out + first * whole.columns, rows, whole.columns, whole.columns};
    skf__matmul_args part = whole;
    part.rows = skf__ceil_div(rows, p.row_multiple) * p.row_multiple;
    part.columns = p.columns;
    part.depth = p.depth;
    part.a = p.copies_a ? dense(s.a.data, a.transposed, part.rows, p.depth) : a;
    part.out = p.copies_out ? s.out.data : out.data;
    return (!p.copies_a || copy_lines(device, lines_of(part.a, part.rows, p.depth), lines_of(a, rows, whole.depth))) &&
           skf__cuda_matmul(device, &part) &&
           (!p.copies_out || copy_lines(device, out, {(uint16_t *)part.out, part.rows, p.columns, p.columns}));
}

static bool run(skf__device *device, const skf__matmul_args &args, const Padding &p, int64_t part_rows)
{
    Scratch s = {};
    const auto take = [&](bool needed, skf__memory &memory, int64_t elements) {
        return !needed || (memory = skf__allocate(device, (size_t)elements * 2)).data;
    };
    const int64_t room = skf__ceil_div(part_rows, p.row_multiple) * p.row_multiple;
    if (!take(p.copies_a, s.a, room * p.depth) || !take(p.copies_b, s.b, p.b_elements) ||
        !take(p.copies_out, s.out, room * p.columns) || !take(args.bias, s.bias, p.columns))
        return false;
    bool ok = !args.bias || copy_lines(device, {(uint16_t *)s.bias.data, 1, p.columns, 0},
                                       {(uint16_t *)args.bias, 1, args.columns, 0});
    int64_t products = 1;
    for (int32_t axis = 0; axis < args.batch_rank; axis++)
        products *= args.batch[axis];
    for (int64_t i = 0; ok && i < products; i++) {
        skf__matmul_args one = args;
        one.batch_rank = 0;
        one.a.data = (const uint16_t *)args.a.data + skf__batch_offset(&args.a, args.batch, args.batch_rank, i);
        one.b.data = (const uint16_t *)args.b.data + skf__batch_offset(&args.b, args.batch, args.batch_rank, i);
        one.out = (uint16_t *)args.out + i * args.rows * args.columns;
        one.bias = s.bias.data;
        if (p.copies_b) {
            const Lines b = lines_of(one.b, args.depth, args.columns);
            one.b = dense(s.b.data, args.b.transposed, p.depth, p.columns);
            ok = copy_lines(device, lines_of(one.b, p.depth, p.columns), b);
        }
        for (int64_t first = 0; ok && first < args.rows; first += part_rows)
            ok = run_part(device, one, p, s, first, skf__min(part_rows, args.rows - first));
    }
    return ok;
}

/* Running out of memory is no error here, since the product can do without. */
static skf__outcome try_to_run(skf__device *device, const skf__matmul_args &args, const Padding &p, int64_t part_rows)
{
    skf__thread *self = skf__cuda_host->self();
    const bool quiet = self->quiet;
    self->quiet = true;
    const bool ok = run(device, args, p, part_rows);
    self->quiet = quiet;
    if (ok)
        return SKF__DONE;
    const skf_status status = self->error;
    self->error = SKF_OK;
    if (status != SKF_ENOMEM) {
        skf__raise(status, "matmul", "%s", self->message);
        return SKF__FAILED;
    }
    self->message[0] = '\0';
    return SKF__DECLINED;
}

skf__outcome skf__cuda_padded_matmul(skf__device *device, const skf__matmul_args *args)
{
    if (!skf__is_low(args->dtype) || !skf__cuda_uses(SKF__PATH_ALIGNMENT) || skf__cuda_host->self()->error != SKF_OK)
        return SKF__DECLINED;
    const Padding p = padding_of(*args);
    if (!pays(device, *args, p))
        return SKF__DECLINED;
    const int64_t part_rows = rows_of_part(*args, p);
    const skf__outcome outcome = part_rows > 0 ? try_to_run(device, *args, p, part_rows) : SKF__DECLINED;
    if (outcome == SKF__DONE)
        skf__cuda_host->note_kernel("padded");
    if (outcome == SKF__DECLINED)
        SKF__WARN_SLOW("matmul",
                       "[%" PRId64 ", %" PRId64 "] times [%" PRId64 ", %" PRId64
                       "] runs on slower kernels, because its sizes are not multiples of 8 and there is no room to pad "
                       "them; free some memory, or raise SKIFF_CUDA_WORKSPACE_MB",
                       args->rows, args->depth, args->depth, args->columns);
    return outcome;
}
