/* Misuse of indexing by tensors and masks, scatters, sorting and bitwise ops. */
#include "tests/misuse/misuse.h"

static skf_dims with_length(skf_dims shape, int position, int64_t cells)
{
    shape.dim[position] = position < shape.rank ? cells : 0;
    return shape;
}

static skf_tensor mask(void)
{
    return like(now.shape, SKF_BOOL);
}

/* Half the time a view, of a tensor that the round goes on to use. */
static skf_tensor target(void)
{
    const skf_tensor t = tensor();
    follow(t);
    const skf_tensor view = skf_error() == SKF_OK && one_in(2) ? skf_transpose(t, 0, 0) : t;
    skf_error_clear();
    return view;
}

enum { SUBSCRIPTS = 2 };

/* For a tensor of the round's shape, which gets an axis for each. */
static const skf_tensor *subscripts(skf_tensor list[SUBSCRIPTS])
{
    reshape_round(SUBSCRIPTS + below(2));
    const int masked = below(SUBSCRIPTS + 2);
    for (int i = 0; i < SUBSCRIPTS; i++)
        list[i] = i == masked ? like(SKF_DIMS(length(i)), SKF_BOOL)
                  : one_in(3) ? SKF_NONE
                              : indices(SKF_DIMS(3, 1), length(i));
    return OR_NULL(list);
}

MISUSE(index)
{
    const skf_tensor *list = subscripts((skf_tensor[SUBSCRIPTS]){{0}});
    TRY(index, tensor(), list, limited(SUBSCRIPTS));
}

#define PUT(name, x)                                                                                \
    MISUSE(name)                                                                                    \
    {                                                                                               \
        const skf_tensor *list = subscripts((skf_tensor[SUBSCRIPTS]){{0}});                         \
        TRY(name, x, list, limited(SUBSCRIPTS), flag() ? skf_scalar(real(1)) : shaped(SKF_DIMS(1)), \
            OPTIONS(skf_index_put_options, .accumulate = flag()));                                  \
    }
PUT(index_put_with, tensor())
PUT(index_put__with, target())

#define SCATTER(name, x, ...)                                                  \
    MISUSE(name)                                                               \
    {                                                                          \
        const int along = below(now.shape.rank);                               \
        const skf_dims list = with_length(now.shape, along, below(4));         \
        TRY(name, x, small(along), indices(list, length(along)), __VA_ARGS__); \
    }
#define SOURCE (one_in(4) ? skf_scalar(real(1)) : shaped(with_length(list, along, 3)))
SCATTER(scatter, tensor(), SOURCE)
SCATTER(scatter_, target(), SOURCE)
SCATTER(scatter_reduce_with, tensor(), SOURCE, (skf_scatter_reduction)choice(5),
        OPTIONS(skf_scatter_reduce_options, .exclude_self = flag()))

MISUSE_CALL(nonzero, tensor())
MISUSE_CALL(masked_select, tensor(), mask())
MISUSE_CALL(masked_scatter, tensor(), mask(), tensor())
MISUSE_CALL(roll, tensor(), dims(SKF_DIMS(below(9) - 4)), dims(flag() ? SKF_DIMS(-1) : (skf_dims){.rank = 0}))
MISUSE_CALL(repeat_interleave_with, tensor(), flag() ? skf_scalar(number(2)) : indices(SKF_DIMS(length(0)), 3),
            small(0), OPTIONS(skf_repeat_interleave_options, .output_size = number(0)))

#define SORT(name)                                                                                                  \
    MISUSE(name)                                                                                                    \
    {                                                                                                               \
        skf_tensor positions = SKF_NONE;                                                                            \
        TRY(name, tensor(), axis(), OPTIONS(skf_sort_options, .descending = flag(), .indices = MAYBE(&positions))); \
        follow(positions);                                                                                          \
    }
SORT(sort_with)
SORT(argsort_with)
MISUSE_CALL(searchsorted_with, tensor(), tensor(),
            OPTIONS(skf_searchsorted_options, .right = flag(),
                    .sorter = flag() ? SKF_NONE : indices(now.shape, length(-1))))

static skf_tensor integers(void)
{
    return rarely(8) ? skf_scalar(number(3)) : like(now.shape, PICK(skf_dtype, SKF_I64, SKF_I32, SKF_I8, SKF_U8));
}

MISUSE_CALL(bitwise_and, integers(), integers())
MISUSE_CALL(bitwise_or, integers(), integers())
MISUSE_CALL(bitwise_xor, integers(), integers())
MISUSE_CALL(bitwise_not, integers())
MISUSE_CALL(bitwise_left_shift, integers(), integers())
MISUSE_CALL(bitwise_right_shift, integers(), integers())
