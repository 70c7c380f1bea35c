/* skiff's own loops for strided products, against a plain loop in f64. */
#include "core/dtype.h"
#include "core/error.h"
#include "device/cpu/arch/isa.h"
#include "device/cpu/product/strided.h"
#include "tests/test.h"

#include <omp.h>
#include <stdlib.h>

skf__product_loops SKF__COPIES(product_loops);

/* Small integers, whose sums are exact, with a NaN in the gap after each line. */
static skf__strided matrix(skf_dtype dtype, int64_t rows, int64_t columns, bool transposed)
{
    const int64_t lines = transposed ? columns : rows, length = transposed ? rows : columns,
                  count = lines * (length + 1) - 1;
    void *data = malloc((size_t)count * skf__dtype_size(dtype));
    for (int64_t i = 0; i < count; i++)
        skf__store_double(data, dtype, i,
                          i % (length + 1) == length ? NAN : (double)((i * i + lines * i) % 251 % 7 - 3));
    return (skf__strided){data, transposed ? 1 : length + 1, transposed ? length + 1 : 1};
}

static double at(skf__strided m, skf_dtype dtype, int64_t i, int64_t j)
{
    return skf__load_double(m.data, dtype, i * m.row + j * m.column);
}

/* The bits of `form` transpose a, b and c, and accumulate. */
static void check(skf_dtype dtype, int64_t rows, int64_t columns, int64_t depth, int32_t form, bool by_rule)
{
    const skf__product_args p = {dtype,
                                 rows,
                                 columns,
                                 depth,
                                 matrix(dtype, rows, depth, form & 1),
                                 matrix(dtype, depth, columns, form & 2),
                                 matrix(dtype, rows, columns, form & 4),
                                 form & 8};
    const skf__strided before = matrix(dtype, rows, columns, form & 4);
    if (by_rule)
        ck_assert_str_eq(skf__strided_product(p), "strided");
    else
        SKF__BEST(product_loops)(&p);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++) {
            double sum = p.accumulate ? at(before, dtype, i, j) : 0;
            for (int64_t k = 0; k < depth; k++)
                sum += at(p.a, dtype, i, k) * at(p.b, dtype, k, j);
            if (at(p.c, dtype, i, j) != sum)
                ck_abort_msg("%d x %d x %d in form %d: (%d, %d) is %g, not %g", (int)rows, (int)columns, (int)depth,
                             form, (int)i, (int)j, at(p.c, dtype, i, j), sum);
        }
    for (int64_t line = 1; line < (form & 4 ? columns : rows); line++)
        if (!isnan(skf__load_double(p.c.data, dtype, line * (form & 4 ? p.c.column : p.c.row) - 1)))
            ck_abort_msg("form %d wrote between the lines", form);
    free(p.a.data);
    free(p.b.data);
    free(p.c.data);
    free(before.data);
}

TEST_LOOP(thin_and_small_products_take_every_form_with_no_library, 2)
{
    const int64_t sizes[][3] = {{1, 1, 1},    {1, 1, 2100}, {7, 1, 1},    {1, 9, 1030},
                                {1100, 1, 7}, {5, 33, 1},   {13, 35, 130}};
    for (size_t i = 0; i < SKF__COUNT(sizes); i++)
        for (int32_t form = 0; form < 16; form++)
            check(index ? SKF_F64 : SKF_F32, sizes[i][0], sizes[i][1], sizes[i][2], form, true);
}

TEST(strided_products_cross_block_and_thread_boundaries)
{
    omp_set_num_threads(3);
    for (int32_t form = 0; form < 4; form++) {
        check(SKF_F64, 200, 37, 133, form + 8 * (form % 2), false);
        check(SKF_F32, 333, 1, 701, form + 8 * (form / 2), false);
    }
}
