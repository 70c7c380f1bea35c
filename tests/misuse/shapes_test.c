/* Misuse of the ops that reduce, rearrange, join, cut and index tensors. */
#include "tests/misuse/misuse.h"
#include "tests/numbers.h"

#define REDUCTION(name) MISUSE_CALL(name, tensor(), OPTIONS(skf_reduce_options, .axes = axes(), .keepdim = flag()))
#define ALONG_AXIS(name) MISUSE_CALL(name, tensor(), axis())
/* clang-format off */
REDUCTION(sum_with) REDUCTION(mean_with) REDUCTION(prod_with) REDUCTION(max_with) REDUCTION(min_with)
REDUCTION(amax_with) REDUCTION(amin_with) REDUCTION(any_with) REDUCTION(all_with) REDUCTION(logsumexp_with)
ALONG_AXIS(argmax) ALONG_AXIS(argmin) ALONG_AXIS(cumsum) ALONG_AXIS(softmax) ALONG_AXIS(log_softmax)
ALONG_AXIS(squeeze) ALONG_AXIS(unsqueeze)
/* clang-format on */

#define VARIANCE OPTIONS(skf_variance_options, .axes = axes(), .keepdim = flag(), .biased = flag())
MISUSE_CALL(var_with, tensor(), VARIANCE)
MISUSE_CALL(std_with, tensor(), VARIANCE)
MISUSE_CALL(vector_norm_with, tensor(),
            OPTIONS(skf_vector_norm_options, .axes = axes(), .keepdim = flag(),
                    .p = real(PICK(double, 0, 1, 3, INFINITY))))

MISUSE(topk_with)
{
    skf_tensor positions = SKF_NONE;
    TRY(topk_with, tensor(), number(2), axis(),
        OPTIONS(skf_topk_options, .smallest = flag(), .indices = MAYBE(&positions)));
    follow(positions);
}

static skf_dims with_length(skf_dims shape, int position, int64_t cells)
{
    shape.dim[position] = position < shape.rank ? cells : 0;
    return shape;
}

MISUSE_CALL(reshape, tensor(), dims(flag() ? SKF_DIMS(length(-1), -1) : SKF_DIMS(1, count_elements(now.shape))))
MISUSE_CALL(view, tensor(), dims(flag() ? SKF_DIMS(length(-1), -1) : SKF_DIMS(1, count_elements(now.shape))))
MISUSE_CALL(flatten, tensor(), small(0), axis())
MISUSE_CALL(clone, tensor())
MISUSE_CALL(contiguous, tensor())
MISUSE_CALL(reorder, tensor(), permutation())
MISUSE_CALL(permute, tensor(), permutation())
MISUSE_CALL(transpose, tensor(), axis(), axis())
MISUSE_CALL(expand, shaped(with_length(now.shape, 0, 1)), dims(with_length(now.shape, 1, -1)))
MISUSE_CALL(narrow, tensor(), axis(), number(below(3) - 1), number(1))
MISUSE_CALL(slice, tensor(), axis(), number(below(3) - 1), number(below(5) - 1), number(1 + below(2)))
MISUSE_CALL(select, tensor(), axis(), number(below(3) - 1))
MISUSE_CALL(tile, tensor(), dims(SKF_DIMS(1 + below(2), 2)))
MISUSE_CALL(flip, tensor(), axes())
MISUSE_CALL(tril, tensor(), number(below(3) - 1))
MISUSE_CALL(triu, tensor(), number(below(3) - 1))
MISUSE_CALL(cat, parts(), limited(MOST_PARTS), axis())
MISUSE_CALL(stack, parts(), limited(MOST_PARTS), axis())
MISUSE_CALL(pad_with, tensor(), dims(SKF_DIMS(below(3) - 1, 1)), dims(SKF_DIMS(1, below(3) - 1)),
            OPTIONS(skf_pad_options, .border = choice(4), .value = real(0)))

MISUSE(split)
{
    skf_tensor pieces[2] = {{0}};
    const int64_t lengths[] = {number(1), number(length(0) - 1)};
    TRY(split, tensor(), small(0), rarely(3) ? NULL : lengths, OR_NULL(pieces), limited(2));
    follow(pieces[below(2)]);
}

MISUSE(unbind)
{
    skf_tensor pieces[4] = {{0}};
    TRY(unbind, tensor(), small(0), OR_NULL(pieces), limited(length(0) < 4 ? (size_t)length(0) : 4));
    follow(pieces[below(2)]);
}

MISUSE(gather)
{
    const int along = below(now.shape.rank);
    TRY(gather, tensor(), small(along), indices(with_length(now.shape, along, below(5)), length(along)));
}

MISUSE(scatter_add)
{
    const int along = below(now.shape.rank);
    const skf_dims list = with_length(now.shape, along, below(4));
    TRY(scatter_add, tensor(), small(along), indices(list, length(along)), shaped(with_length(list, along, 3)));
}

MISUSE(index_select)
{
    const int along = below(now.shape.rank);
    TRY(index_select, tensor(), small(along), indices(SKF_DIMS(below(5)), length(along)));
}

MISUSE(index_add)
{
    const int along = below(now.shape.rank), count = below(5);
    TRY(index_add, tensor(), small(along), indices(SKF_DIMS(count), length(along)),
        shaped(with_length(now.shape, along, count)));
}

MISUSE_CALL(one_hot, indices(now.shape, 3), number(3))
MISUSE_CALL(embedding_with, indices(now.shape, 3), shaped(SKF_DIMS(3, below(4))),
            OPTIONS(skf_embedding_options, .has_padding = flag(), .padding_index = number(below(3) - 1)))
MISUSE_CALL(multinomial_with, shaped(reshape_round(1 + below(2))), number(2),
            OPTIONS(skf_multinomial_options, .replacement = flag()))

/* Makes the round's shape that of some logits. */
static skf_dims shape_of_labels(void)
{
    const skf_dims logits = reshape_round(2 + below(3));
    skf_dims shape = {.rank = logits.rank - 1};
    for (int32_t i = 0; i < shape.rank; i++)
        shape.dim[i] = logits.dim[i + (i > 0)];
    return shape;
}

static skf_tensor class_weights(void)
{
    return flag() ? SKF_NONE : untracked(SKF_DIMS(length(1)));
}

MISUSE(cross_entropy_with)
{
    const skf_dims labels = shape_of_labels();
    TRY(cross_entropy_with, tensor(), flag() ? tensor() : indices(labels, length(1)),
        OPTIONS(skf_loss_options, .reduction = choice(3), .weight = class_weights(),
                .label_smoothing = real(MAYBE(0.1))));
}

MISUSE(nll_loss_with)
{
    const skf_dims labels = shape_of_labels();
    TRY(nll_loss_with, tensor(), indices(labels, length(1)),
        OPTIONS(skf_loss_options, .reduction = choice(3), .weight = class_weights(), .label_smoothing = real(0)));
}

MISUSE_CALL(matmul, tensor(),
            shaped(flag()   ? SKF_DIMS(length(-1))
                   : flag() ? SKF_DIMS(length(-1), below(4))
                            : SKF_DIMS(length(-3), length(-1), 2)))
MISUSE_CALL(linear, tensor(), shaped(SKF_DIMS(3, length(-1))), optional(SKF_DIMS(3)))

MISUSE(attention_with)
{
    const skf_dims queries = reshape_round(2 + below(4));
    const int64_t keys = rarely(8) ? 0 : 3;
    const skf_dims scores = SKF_DIMS(length(-2), keys), k = with_length(queries, queries.rank - 2, keys);
    const bool causal = flag();
    TRY(attention_with, tensor(), shaped(k), shaped(with_length(k, k.rank - 1, below(4))),
        OPTIONS(skf_attention_options, .mask = flag() ? optional(scores) : like(scores, SKF_BOOL),
                .dropout = real(MAYBE(0.5)), .scale = real(0), .causal = causal,
                .offset = number(causal ? below(3) : 0), .window = number(causal ? below(3) : 0),
                .cache = wild() ? tensor() : SKF_NONE));
}

MISUSE(rotary)
{
    reshape_round(1 + below(4));
    const skf_dims pairs = SKF_DIMS(length(-1) / 2);
    TRY(rotary, tensor(), shaped(pairs), shaped(pairs));
}
