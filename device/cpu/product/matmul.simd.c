/* The matrix product kernel: picks the code for each dtype and shape. */
#include "core/observe/profile.h"
#include "device/allocator.h"
#include "device/cpu/product/gemm.h"
#include "device/cpu/product/product.h"
#include "device/cpu/product/weight.h"
#include "device/cpu/runtime/blas.h"
#include "device/cpu/runtime/onednn.h"
#include "device/kernels/lines.h"
#include "device/kernels/map.h"

static int64_t product_count(const skf__matmul_args *args)
{
    int64_t count = 1;
    for (int32_t i = 0; i < args->batch_rank; i++)
        count *= args->batch[i];
    return count;
}

static skf__strided matrix_at(const skf__matmul_args *args, const skf__matrices *m, int64_t index)
{
    return (skf__strided){
        skf__element(m->data, args->dtype, skf__batch_offset(m, args->batch, args->batch_rank, index)),
        m->transposed ? 1 : m->leading, m->transposed ? m->leading : 1};
}

static skf__channels output_of(const skf__matmul_args *args)
{
    return (skf__channels){args->out, args->dtype, product_count(args) * args->rows, args->columns, 1};
}

/* Rows of every product, by plain loops in `type`. Unsigned arithmetic is how integers wrap. */
#define DEFINE_PLAIN_ROWS(name, type)                                                                \
    static void name(const void *context, int64_t begin, int64_t end, int32_t thread)                \
    {                                                                                                \
        (void)thread;                                                                                \
        const skf__matmul_args *args = context;                                                      \
        const int64_t columns = args->columns, depth = args->depth;                                  \
        for (int64_t row = begin; row < end; row++) {                                                \
            const skf__strided a = matrix_at(args, &args->a, row / args->rows);                      \
            const skf__strided b = matrix_at(args, &args->b, row / args->rows);                      \
            const type *factors = (const type *)a.data + row % args->rows * a.row, *others = b.data; \
            type *out = (type *)args->out + row * columns;                                           \
            memset(out, 0, (size_t)columns * sizeof(type));                                          \
            for (int64_t k = 0; k < depth; k++)                                                      \
                for (int64_t j = 0; j < columns; j++)                                                \
                    out[j] += factors[k * a.column] * others[k * b.row + j * b.column];              \
        }                                                                                            \
    }
DEFINE_PLAIN_ROWS(integer_rows, uint64_t)
DEFINE_PLAIN_ROWS(double_rows, double)

/* Adds `bias`, if there is one, and fills both of the results. */
static bool finish(skf__device *device, const skf__matmul_args *args, const void *bias)
{
    const skf__channels out = output_of(args);
    if (!args->plain)
        return skf__finish_product(device, out, bias, args->epilogue);
    return skf__finish_product(device, out, bias, 0) &&
           memcpy(args->plain, args->out, (size_t)(out.outer * out.channels) * sizeof(float)) &&
           skf__finish_product(device, out, NULL, args->epilogue);
}

static bool by_strides(skf__device *device, const skf__matmul_args *args)
{
    const char *kernel = "strided";
    for (int64_t i = 0; i < product_count(args); i++) {
        const skf__strided out = {skf__element(args->out, args->dtype, i * args->rows * args->columns), args->columns,
                                  1};
        kernel = skf__strided_product((skf__product_args){args->dtype, args->rows, args->columns, args->depth,
                                                          matrix_at(args, &args->a, i), matrix_at(args, &args->b, i),
                                                          out, false});
    }
    skf__note_kernel(kernel);
    return finish(device, args, args->bias);
}

/* Whether b is the dense weight of a linear layer, and a dense rows. */
static bool is_linear_layer(const skf__matmul_args *args)
{
    return args->batch_rank == 0 && args->b.transposed && args->b.leading == args->depth && !args->a.transposed &&
           args->a.leading == args->depth;
}

static bool by_few_rows(skf__device *device, const skf__matmul_args *args)
{
    skf__note_kernel("few_rows");
    const skf__weight_matrix weight = {SKF_F32, args->columns, args->depth, (void *)args->b.data, NULL};
    SKF__SIMD(few_f32_rows)
    (&(skf__weight_product_args){weight, false, args->rows, args->a.data, args->bias, args->out});
    return finish(device, args, NULL);
}

static bool in_f32(skf__device *device, const skf__matmul_args *args)
{
    enum { LARGE = 1 << 14, LONGEST_SUM = 1 << 16, HUGE_SIDE = 1536 };
    if (is_linear_layer(args) && skf__has_few_rows(args->rows, args->depth))
        return by_few_rows(device, args);
    if (is_linear_layer(args) && SKF__SIMD(suits_streaming)(args)) {
        skf__note_kernel("streamed");
        return SKF__SIMD(streamed_product)(device, args);
    }
    /* A matrix times a vector would fill one lane or one row of each tile, though tiles sum long runs more exactly. */
    const bool adds_columns = args->columns == 1 && args->rows > 1 && args->a.transposed; /* into one running sum */
    const bool is_vector = (args->columns == 1 || (args->rows == 1 && args->b.transposed)) &&
                           args->rows * args->columns * args->depth >= LARGE &&
                           args->depth <= (adds_columns ? SKF__LONGEST_RUNNING_SUM : LONGEST_SUM);
    const bool is_huge =
        skf__min(skf__min(args->rows, args->columns), args->depth) >= HUGE_SIDE && skf__blas_is_tuned();
    if ((is_vector || is_huge) &&
        (args->rows | args->columns | args->depth | args->a.leading | args->b.leading) <= INT32_MAX)
        return by_strides(device, args);
    skf__note_kernel("gemm");
    return SKF__SIMD(gemm)(device, &(skf__gemm){.rows = args->rows,
                                                .columns = args->columns,
                                                .depth = args->depth,
                                                .batch_rank = args->batch_rank,
                                                .batch = args->batch,
                                                .a = {.matrices = args->a},
                                                .b = {.matrices = args->b},
                                                .c = args->plain ? args->plain : args->out,
                                                .activated = args->plain ? args->out : NULL,
                                                .c_row = args->columns,
                                                .c_batch = args->rows * args->columns,
                                                .bias = args->bias,
                                                .epilogue = args->epilogue});
}

/* Points `m` at a dense f32 copy in `memory`, in which the matrices that a batch shares are still shared. */
static bool widen(skf__device *device, const skf__matmul_args *args, skf__matrices *m, int64_t rows, int64_t columns,
                  skf__memory *memory)
{
    const int32_t rank = args->batch_rank;
    const int64_t lines = m->transposed ? columns : rows, length = m->transposed ? rows : columns;
    skf__map_args map = {.compute = SKF_F32, .rank = rank + 2, .in = {{(void *)m->data, args->dtype, {0}, {0}}}};
    int64_t size = 1;
    for (int32_t i = rank + 1; i >= 0; i--) {
        map.in[0].strides[i] = i > rank ? 1 : i == rank ? m->leading : m->batch_strides[i];
        map.shape[i] = i > rank ? length : i == rank ? lines : m->batch_strides[i] ? args->batch[i] : 1;
        map.out.strides[i] = size;
        if (i < rank && m->batch_strides[i])
            m->batch_strides[i] = size;
        size *= map.shape[i];
    }
    *memory = skf__allocate(device, (size_t)size * sizeof(float));
    m->data = map.out.data = memory->data;
    m->leading = length;
    map.out.dtype = SKF_F32;
    return memory->data && device->backend->map(device, &map);
}

static bool by_way_of_f32(skf__device *device, const skf__matmul_args *args)
{
    SKF__WORKSPACE skf__memory a = {0};
    SKF__WORKSPACE skf__memory b = {0};
    const int64_t outputs = product_count(args) * args->rows * args->columns;
    SKF__WORKSPACE skf__memory out = skf__allocate(device, (size_t)(outputs + args->columns) * sizeof(float));
    if (!out.data)
        return false;
    skf__matmul_args wide = *args;
    wide.dtype = SKF_F32;
    wide.out = out.data;
    if (args->bias)
        wide.bias = SKF__SIMD(load)((float *)out.data + outputs, SKF_F32, args->bias, args->dtype, 1, args->columns);
    return widen(device, args, &wide.a, args->rows, args->depth, &a) &&
           widen(device, args, &wide.b, args->depth, args->columns, &b) && in_f32(device, &wide) &&
           skf__convert_channels(device, args->out, args->dtype, output_of(&wide), false);
}

bool SKF__SIMD(matmul)(skf__device *device, const skf__matmul_args *args)
{
    enum { LIBRARY_MULTIPLIES = 1 << 9, ONEDNN_MULTIPLIES = 1 << 18 };
    if (args->dtype == SKF_F32)
        return in_f32(device, args);
    const double multiplies = (double)args->rows * (double)args->columns * (double)args->depth;
    if (args->dtype == SKF_F64 && multiplies >= LIBRARY_MULTIPLIES)
        return by_strides(device, args);
    if (!skf__is_low(args->dtype)) {
        skf__parallel_for(output_of(args).outer, args->columns * args->depth,
                          args->dtype == SKF_F64 ? double_rows : integer_rows, args);
        return skf__finish_product(device, output_of(args), args->bias, args->epilogue);
    }
    const bool native =
        args->dtype == SKF_BF16 && multiplies >= ONEDNN_MULTIPLIES && device->backend->accelerates(device, SKF_BF16);
    const skf__onednn_result result = native ? skf__onednn_matmul(device, args) : SKF__ONEDNN_DECLINED;
    return result == SKF__ONEDNN_DECLINED ? by_way_of_f32(device, args) : result == SKF__ONEDNN_DONE;
}
