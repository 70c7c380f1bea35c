/* Samples of indexing by tensors and masks, scatters, sorting, bitwise ops and writes to views. */
#include "tests/samples/sample.h"

/* clang-format off */
#define INTEGERS(type, from, to, ...) {SHAPED(__VA_ARGS__), .low = (from), .high = (to), .dtype = (type), .constant = true}
/* clang-format on */
#define EITHER_END(limit, ...) INTEGERS(SKF_I64, -(limit), limit, __VA_ARGS__)

SAMPLE(index, skf_index(x[0], SKF_TENSORS(SKF_NONE, x[1], x[2]), 3), REAL(IMAGE), EITHER_END(20, 9, 1),
       EITHER_END(7, 4));
SAMPLE(index, skf_index(x[0], SKF_TENSORS(SKF_NONE, x[1], SKF_NONE, x[2]), 4), REAL(IMAGE), INDEX(20, 30),
       INDEX(5, 30));
SAMPLE_WITH(SAMPLE_READS, index, skf_index(x[0], SKF_TENSORS(SKF_NONE, x[1]), 2), REAL(IMAGE), MASK(20, 7));
SAMPLE_WITH(SAMPLE_READS, index, skf_masked_select(x[0], x[1]), REAL(IMAGE), MASK(20, 1, 5));
SAMPLE_WITH(SAMPLE_READS, nonzero, skf_nonzero(x[0]), MASK(IMAGE));
SAMPLE(index_put, skf_index_put(x[0], SKF_TENSORS(SKF_NONE, x[2], SKF_NONE, x[3]), 4, x[1]), REAL(IMAGE),
       REAL(40, 1, 7), EITHER_END(20, 40), INDEX(5, 40));
SAMPLE(index_put, skf_index_put(x[0], SKF_TENSORS(SKF_NONE, x[2]), 2, x[1], .accumulate = true), REAL(IMAGE),
       REAL(2, 9, 7, 5), INDEX(20, 9));
SAMPLE(where, skf_index_put(x[0], SKF_TENSORS(SKF_NONE, x[2]), 2, x[1]), REAL(IMAGE), REAL(1), MASK(20, 7));
SAMPLE(where, skf_masked_scatter(x[0], x[2], x[1]), REAL(4, 6, 5), REAL(4, 6, 5), MASK(6, 5));

SAMPLE(scatter, skf_scatter(x[0], 2, x[2], x[1]), REAL(IMAGE), REAL(2, 20, 9, 5), INDEX(7, 2, 20, 6, 4));
SAMPLE(scatter, skf_scatter(x[0], -1, x[1], skf_scalar(1.5)), REAL(IMAGE), INDEX(5, 2, 20, 7, 2));
#define SCATTER(reduction, excludes)                                                                                   \
    SAMPLE(scatter_reduce, skf_scatter_reduce(x[0], 1, x[2], x[1], SKF_SCATTER_##reduction, .exclude_self = excludes), \
           REAL(3, 7, 18), REAL(3, 6, 18), INDEX(7, 3, 6, 18))
SCATTER(SUM, true);
SCATTER(MEAN, false);
SCATTER(PROD, false);
SCATTER(AMAX, false);
SCATTER(AMIN, true);

SAMPLE(sort, skf_sort(x[0], 1), REAL(IMAGE));
SAMPLE(sort, skf_argsort(x[0], -1, .descending = true), REAL(2, 300));
SAMPLE(searchsorted, skf_searchsorted(x[0], x[1], .sorter = skf_argsort(x[0], -1)), CONSTANT(-2, 2, 4, 11),
       CONSTANT(-2, 2, 4, 70));
SAMPLE(roll, skf_roll(x[0], SKF_DIMS(3, -7), SKF_DIMS(1, -1)), REAL(IMAGE));
SAMPLE(repeat_interleave, skf_repeat_interleave(x[0], skf_scalar(3), 2), REAL(IMAGE));
SAMPLE(repeat_interleave, skf_repeat_interleave(x[0], x[1], -1, .output_size = 10), REAL(IMAGE),
       INTEGERS(SKF_I64, 2, 3, 5));
SAMPLE_WITH(SAMPLE_READS, repeat_interleave, skf_repeat_interleave(x[0], x[1], 1), REAL(IMAGE), INDEX(3, 20));

SAMPLE(bitwise_and, skf_bitwise_and(x[0], x[1]), EITHER_END(999, IMAGE), INDEX(999, 7, 5));
SAMPLE(bitwise_or, skf_bitwise_or(x[0], x[1]), MASK(IMAGE), MASK(IMAGE));
SAMPLE(bitwise_xor, skf_bitwise_xor(x[0], skf_scalar(85)), INTEGERS(SKF_U8, 0, 256, IMAGE));
SAMPLE(bitwise_not, skf_bitwise_not(x[0]), INTEGERS(SKF_I32, -999, 999, IMAGE));
SAMPLE(bitwise_left_shift, skf_bitwise_left_shift(x[0], x[1]), INTEGERS(SKF_U8, 0, 256, IMAGE),
       INTEGERS(SKF_U8, 0, 8, 5));
SAMPLE(bitwise_right_shift, skf_bitwise_right_shift(x[0], skf_scalar(3)), INTEGERS(SKF_U8, 0, 256, IMAGE));

static skf_tensor written_by_index(const skf_tensor *x)
{
    const skf_tensor y = skf_clone(x[0]);
    skf_index_put_(y, SKF_TENSORS(SKF_NONE, x[2]), 2, x[1]);
    return y;
}

static skf_tensor written_through_views(const skf_tensor *x)
{
    const skf_tensor y = skf_clone(x[0]), earlier = skf_slice(y, 1, 1, 20, 2);
    skf_copy_(skf_select(y, 1, 3), x[1]);
    skf_mul_(skf_narrow(skf_transpose(y, 1, 3), 3, 2, 9), skf_narrow(skf_transpose(x[0], 1, 3), 3, 0, 9));
    return skf_clone(earlier);
}

SAMPLE_WITH(SAMPLE_WRITES, index_put, written_by_index(x), REAL(IMAGE), REAL(7, 5), INDEX(20, 9));
SAMPLE_WITH(SAMPLE_WRITES, mul, written_through_views(x), REAL(IMAGE), REAL(7, 5));
