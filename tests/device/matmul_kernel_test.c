/* The CPU's matrix product kernel, and its oneDNN form, against a plain loop in f64. */
#include "core/shape.h"
#include "device/cpu/runtime/onednn.h"
#include "device/device.h"
#include "device/kernels/formulas.h"
#include "tests/test.h"

#include <omp.h>
#include <stdlib.h>

static void *pattern(skf_dtype dtype, int64_t count, int64_t salt)
{
    void *data = malloc((size_t)count * skf__dtype_size(dtype));
    for (int64_t i = 0; i < count; i++)
        skf__store_double(data, dtype, i, (double)((i * i + salt * i) % 251 % 7 - 3));
    return data;
}

/* Bit 0 of `form` transposes the matrices, bit 1 leaves a gap after each line, and bit 2 shares one matrix. */
static skf__matrices matrices_of(skf_dtype dtype, int64_t batch, int64_t rows, int64_t columns, int32_t form)
{
    const int64_t lines = form & 1 ? columns : rows, length = form & 1 ? rows : columns, gap = form & 2 ? 3 : 0;
    const int64_t size = lines * (length + gap), stride = form & 4 ? 0 : size;
    return (skf__matrices){pattern(dtype, (batch - 1) * stride + size - gap, rows), form & 1, length + gap, {stride}};
}

static double element(const skf__matrices *m, skf_dtype dtype, int64_t index, int64_t i, int64_t j)
{
    const int64_t within = m->transposed ? j * m->leading + i : i * m->leading + j;
    return skf__load_double(m->data, dtype, index * m->batch_strides[0] + within);
}

/* The operands are small integers, so every order of summation gives the same result, which is rounded once. */
static void check(skf_dtype dtype, const int64_t size[4], int32_t form, bool by_onednn)
{
    const int64_t batch = size[0], rows = size[1], columns = size[2], depth = size[3], count = batch * rows * columns;
    const skf__matmul_args args = {.dtype = dtype,
                                   .rows = rows,
                                   .columns = columns,
                                   .depth = depth,
                                   .batch_rank = batch > 1,
                                   .batch = {batch},
                                   .a = matrices_of(dtype, batch, rows, depth, form & 3),
                                   .b = matrices_of(dtype, batch, depth, columns, form >> 2),
                                   .out = pattern(dtype, count, 1),
                                   .bias = form % 3 == 0 ? pattern(dtype, columns, 2) : NULL,
                                   .epilogue = form % 5 == 0 && dtype != SKF_I64 ? SKF__FORMULA_RELU : 0};
    if (by_onednn)
        ck_assert_int_eq(skf__onednn_matmul(skf__cpu(), &args), SKF__ONEDNN_DONE);
    else
        ck_assert(SKF__RUN(skf__cpu(), matmul, &args));
    for (int64_t at = 0; at < count; at += count < 2000 ? 1 : 1 + (count / 100000 + 1) * (at % 37)) {
        const int64_t index = at / columns / rows, i = at / columns % rows, j = at % columns;
        double sum = args.bias ? skf__load_double(args.bias, dtype, j) : 0, rounded;
        for (int64_t k = 0; k < depth; k++)
            sum += element(&args.a, dtype, index, i, k) * element(&args.b, dtype, index, k, j);
        skf__store_double(&rounded, dtype, 0, args.epilogue ? fmax(sum, 0) : sum);
        if (skf__load_double(args.out, dtype, at) != skf__load_double(&rounded, dtype, 0))
            ck_abort_msg("%d of %d x %d x %d in form %d: element %d is %g, not %g", (int)batch, (int)rows, (int)columns,
                         (int)depth, form, (int)at, skf__load_double(args.out, dtype, at), sum);
    }
    free((void *)args.a.data);
    free((void *)args.b.data);
    free((void *)args.bias);
    free(args.out);
}

TEST(every_edge_of_a_tile_is_right)
{
    for (int64_t rows = 1; rows <= 13; rows++)
        for (int64_t columns = 1; columns <= 70; columns++)
            check(SKF_F32, (int64_t[]){1, rows, columns, 1 + (rows + columns) % 11}, (int32_t)(rows * 7 + columns) % 16,
                  false);
}

TEST_LOOP(every_dtype_takes_every_form_and_shape, 5)
{
    const skf_dtype dtypes[] = {SKF_F32, SKF_F64, SKF_F16, SKF_BF16, SKF_I64};
    const int64_t sizes[][4] = {{1, 32, 64, 64},  {3, 7, 5, 9},   {1, 1, 130, 140}, {2, 150, 1, 130},
                                {1, 1, 1, 17000}, {1, 40, 30, 1}, {3, 50, 70, 90}};
    for (size_t i = 0; i < SKF__COUNT(sizes); i++)
        for (int32_t form = 0; form < 32; form++)
            check(dtypes[index], sizes[i], form, false);
}

TEST(products_cross_block_and_thread_boundaries)
{
    const int64_t sizes[][4] = {{1, 401, 59, 130}, {1, 50, 1100, 610}, {1, 19, 21, 9000}, {3, 100, 90, 300}};
    for (size_t i = 0; i < SKF__COUNT(sizes); i++)
        for (int32_t form = 0; form < 8; form++)
            check(SKF_F32, sizes[i], form, false);
}

/* These forms are a linear layer's: plain, with a bias, with an epilogue and with both. */
TEST(a_large_weight_streams_past_any_count_of_rows)
{
    for (int64_t rows = 12; rows <= 65; rows += rows % 16 > 1 ? 3 : 1)
        check(SKF_F32, (int64_t[]){1, rows, 250 + rows, 520 - rows}, (int32_t[]){4, 36, 20, 180}[rows % 4], false);
}

TEST(huge_products_are_right)
{
    check(SKF_F32, (int64_t[]){1, 1537, 1536, 1539}, 15, false);
}

TEST(more_threads_than_cores_change_no_result)
{
    omp_set_num_threads(7);
    const int64_t sizes[][4] = {{1, 300, 130, 130}, {1, 19, 21, 19000}, {5, 70, 190, 100}, {333, 20, 20, 40}};
    for (size_t i = 0; i < SKF__COUNT(sizes); i++)
        for (int32_t form = 0; form < 3; form++)
            check(SKF_F32, sizes[i], form, false);
}

TEST(onednn_gives_the_same_products)
{
#ifdef SKF__WITHOUT_onednn
    SKIP("this build leaves out oneDNN");
#endif
    const int32_t forms[] = {0, 1, 4, 5, 16};
    for (size_t i = 0; i < SKF__COUNT(forms); i++) {
        check(SKF_F32, (int64_t[]){1, 33, 47, 29}, forms[i], true);
        check(SKF_F32, (int64_t[]){3, 33, 47, 29}, forms[i], true);
    }
}
