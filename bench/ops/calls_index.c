/* Indexing, scatters, sorting, bitwise ops and writes to views. */
#include "op.h"

OP(nonzero, skf_nonzero(x[0]));
OP(masked_select, skf_masked_select(x[0], x[1]));
OP(masked_scatter, skf_masked_scatter(x[0], x[2], x[1]));
OP(index, skf_index(x[0], x + 1, 1));
OP(index_pairs, skf_index(x[0], x + 1, 2));
OP(index_apart, skf_index(x[0], SKF_TENSORS(x[1], SKF_NONE, x[2]), 3));
OP(index_put, skf_index_put(x[0], x + 2, 1, x[1]));
OP(index_put_mask, skf_index_put(x[0], x + 1, 1, skf_scalar(2)));
OP(index_put_add, skf_index_put(x[0], x + 2, 2, x[1], .accumulate = true));
OP(scatter, skf_scatter(x[0], 1, x[2], x[1]));

#define SCATTER(name, REDUCTION)                                                                                     \
    OP(scatter_##name, skf_scatter_reduce(x[0], 0, skf_expand(x[2], skf_shape(x[1])), x[1], SKF_SCATTER_##REDUCTION, \
                                          .exclude_self = true))
SCATTER(sum, SUM);
SCATTER(mean, MEAN);
SCATTER(amax, AMAX);
SCATTER(prod, PROD);

OP(sort, skf_sort(x[0], -1));
OP(searchsorted, skf_searchsorted(x[0], x[1]));
OP(roll, skf_roll(x[0], SKF_DIMS(-3, -3), SKF_DIMS(1, 2)));
OP(repeat_twice, skf_repeat_interleave(x[0], skf_scalar(2), 1));
OP(repeat_interleave, skf_repeat_interleave(x[0], x[1], 0));
OP(bitwise_and, skf_bitwise_and(x[0], x[1]));
OP(bitwise_shift, skf_bitwise_right_shift(x[0], skf_scalar(3)));

static skf_tensor write_rows(skf_tensor row, bool adds)
{
    const skf_tensor rows = skf_zeros(SKF_DIMS(64, skf_size(row, 0), skf_size(row, 1)));
    for (int i = 0; i < 64; i++)
        (adds ? skf_add_ : skf_copy_)(skf_select(rows, 0, i), row);
    return rows;
}

OP(view_copy, write_rows(x[0], false));
OP(view_add, write_rows(x[0], true));

static skf_tensor put_in_place(const skf_tensor *x)
{
    const skf_tensor y = skf_clone(x[0]);
    for (int i = 0; i < 16; i++)
        skf_index_put_(y, x + 2, 1, x[1]);
    return y;
}

OP(index_put_loop, put_in_place(x));
