/* Tensor arguments in all their forms, and what a round does with the tensors that come out. */
#include "core/handle.h"
#include "tests/misuse/misuse.h"
#include "tests/numbers.h"

#include <stdlib.h>

enum { MOST_TENSORS = 64, MOST_ELEMENTS = 1 << 16, DEFERRED_ELEMENTS = 1024 };

typedef struct {
    skf_tensor items[MOST_TENSORS];
    int count;
} tensor_list;
static tensor_list given, followed;

static skf_tensor add_to(tensor_list *list, skf_tensor t)
{
    if (list->count < MOST_TENSORS)
        list->items[list->count++] = t;
    return t;
}

void follow(skf_tensor t)
{
    add_to(&followed, t);
}

void forget_tensors(void)
{
    given.count = followed.count = 0;
}

skf_dims reshape_round(int32_t rank)
{
    now.shape = (skf_dims){.rank = rank};
    for (int32_t i = 0; i < rank; i++)
        now.shape.dim[i] = rarely(24) ? 0 : rank > 5 ? 1 + one_in(2) : rarely(5) ? 1 : 2 + below(3);
    /* Large enough for fusion. */
    if (rank > 0 && count_elements(now.shape) > 0 && rarely(8))
        now.shape.dim[rank - 1] *= 1 + DEFERRED_ELEMENTS / count_elements(now.shape);
    return now.shape;
}

int64_t length(int position)
{
    position += position < 0 ? now.shape.rank : 0;
    return position >= 0 && position < now.shape.rank ? now.shape.dim[position] : 1;
}

skf_tensor no_tensor(void)
{
    SKF_SCOPED;
    const skf_tensor stale = skf_scalar(1);
    return PICK(skf_tensor, SKF_NONE, SKF__POISON, stale, {UINT64_C(0x7700000005)}, {1}, {UINT64_MAX - 1});
}

static skf_tensor draw(skf_dims shape, double low, double high, skf_dtype type)
{
    if (skf_error() != SKF_OK) /* in a callback, whose call has failed */
        return SKF__POISON;
    if (count_elements(shape) > MOST_ELEMENTS)
        return skf_expand(skf_full((skf_dims){0}, low, .dtype = type), shape);
    return skf_to(skf_uniform(shape, low, high), .dtype = type);
}

static skf_tensor wrapped(skf_tensor t)
{
    const int64_t count = skf_numel(t);
    if (count < 0 || count > MOST_ELEMENTS)
        return t;
    void *data = calloc((size_t)count + 1, sizeof(double));
    const skf_tensor copy = skf_wrap(data, skf_shape(t), .dtype = skf_dtype_of(t), .release = free, .user = data);
    if (skf__is_poison(copy))
        free(data);
    skf_copy_(copy, t);
    return copy;
}

/* The same values in another layout, in the caller's memory, or repeated along an axis. */
static skf_tensor in_any_form(skf_tensor t)
{
    const skf_dims shape = skf_shape(t);
    const int64_t count = skf_numel(t);
    if (now.plain || count <= 0 || count > MOST_ELEMENTS || one_in(2))
        return t;
    if (one_in(4))
        return wrapped(t);
    if (shape.rank > 0 && one_in(4))
        return skf_expand(skf_narrow(t, below(shape.rank), 0, 1), shape);
    return shape.rank <= 5 ? lay_out(t, below(STRIDED + (count < 64))) : t;
}

/* A leaf, an intermediate, or a sum that fusion may defer. */
static skf_tensor with_any_history(skf_tensor t, skf_dtype type)
{
    if (!skf__is_float(type) || rarely(4))
        return t;
    if (rarely(2))
        skf_set_requires_grad(t, true);
    else
        t = skf_to(t, .requires_grad = true);
    return rarely(4) ? t : rarely(2) ? skf_add(t, t) : skf_clone(t);
}

static skf_dims other_shape(skf_dims shape)
{
    if (one_in(2) && shape.rank > 0) {
        shape.dim[below(shape.rank)] = below(6);
        return shape;
    }
    shape = (skf_dims){.rank = PICK(int32_t, 0, 1, 1, 2, 3, 4, 5, SKF_MAX_RANK)};
    for (int32_t i = 0; i < shape.rank; i++)
        shape.dim[i] = shape.rank > 5 ? 1 + one_in(4) : below(4);
    return shape;
}

/* More elements than any memory holds, or none but along endless axes. */
static skf_tensor vast(skf_dims shape, skf_dtype type)
{
    const skf_tensor one = skf_ones((skf_dims){0}, .dtype = type, .requires_grad = skf__is_float(type) && flag());
    shape.rank += shape.rank == 0;
    for (int32_t i = 0; i < shape.rank; i++)
        shape.dim[i] = shape.dim[i] < 1 || shape.dim[i] > 4 ? 1 : shape.dim[i];
    shape.dim[below(shape.rank)] = INT64_C(1) << 44;
    if (flag())
        shape.dim[below(shape.rank)] = 0;
    return skf_expand(one, shape);
}

static skf_tensor spoiled(skf_dims shape, skf_dtype type)
{
    const skf_tensor earlier = given.count ? given.items[below(given.count)] : SKF_NONE;
    switch (below(10)) {
    case 0:
    case 1:
        return no_tensor();
    case 2:
        return skf_scalar(PICK(double, 0, 1, -0.5, 1e300, NAN, -INFINITY));
    case 3:
        return flag() || skf_is_none(earlier) ? earlier : flag() ? skf_detach(earlier) : skf_transpose(earlier, 0, -1);
    case 4:
        return vast(shape, type);
    case 5:
        return with_any_history(
            skf_full(shape, PICK(double, 0, -1, SKF_IGNORE, 1e18, NAN, INFINITY, -INFINITY), .dtype = type), type);
    case 6:
    case 7:
        type = SKF_F32 + below(SKF_BOOL);
        break;
    default:
        shape = other_shape(shape);
    }
    return with_any_history(in_any_form(draw(shape, 0.25, 2, type)), type);
}

skf_tensor like(skf_dims shape, skf_dtype type)
{
    const double low = type == SKF_BOOL ? 0 : 0.25;
    if (wild())
        return add_to(&given, spoiled(shape, type));
    const skf_tensor values =
        type == SKF_BOOL ? skf_gt(draw(shape, low, 1, SKF_F32), skf_scalar(0.5)) : draw(shape, low, 1, type);
    return add_to(&given, with_any_history(in_any_form(values), type));
}

skf_tensor shaped(skf_dims shape)
{
    return like(shape, now.dtype);
}

skf_tensor tensor(void)
{
    return shaped(now.shape);
}

skf_tensor optional(skf_dims shape)
{
    return one_in(2) ? SKF_NONE : shaped(shape);
}

skf_tensor untracked(skf_dims shape)
{
    return add_to(&given, wild() ? spoiled(shape, now.dtype) : in_any_form(draw(shape, 0.25, 1, now.dtype)));
}

skf_tensor leaf(void)
{
    return wild() ? tensor() : add_to(&given, skf_to(draw(now.shape, 0.25, 1, now.dtype), .requires_grad = true));
}

skf_tensor intermediate(void)
{
    const skf_tensor t = wild() ? tensor() : add_to(&given, skf_tanh(leaf()));
    follow(t);
    return t;
}

skf_tensor indices(skf_dims shape, int64_t limit)
{
    const skf_dtype type = rarely(4) ? SKF_I32 : SKF_I64;
    if (wild())
        return add_to(&given, spoiled(shape, type));
    return add_to(&given, in_any_form(draw(shape, 0, limit > 0 ? (double)limit - 0.01 : 0, type)));
}

skf_tensor *parts(void)
{
    static skf_tensor made[MOST_PARTS];
    for (int i = 0; i < MOST_PARTS; i++)
        made[i] = tensor();
    return OR_NULL(made);
}

/* Whatever went forward must go backward, unless that is refused for a reason that the user can mend. */
static skf_status differentiate(skf_tensor t, bool create_graph)
{
    const skf_tensor total = TRY(sum_with, t, NULL);
    if (skf__is_poison(total))
        return SKF_ENONFINITE;
    const skf_status status =
        TRY(backward_with, total, SKF__OPTIONS(skf_backward_options, .create_graph = create_graph));
    if (status != SKF_OK && status != SKF_EGRAD && status != SKF_ENOMEM && status != SKF_ENONFINITE)
        ck_assert_msg(now.unruly, "a backward rule failed with status %d", status);
    return status;
}

static bool is_usable(skf_tensor t)
{
    const int64_t count = TRY(numel, t);
    return count >= 0 && count <= MOST_ELEMENTS;
}

void use_tensors(void)
{
    const int inputs = given.count;
    for (int i = 0; i < followed.count; i++) {
        const skf_tensor t = followed.items[i];
        if (!is_usable(t))
            continue;
        TRY(item, TRY(sum_with, t, NULL));
        const bool twice = one_in(3);
        if (!skf_requires_grad(t) || differentiate(skf_square(t), twice) != SKF_OK || !twice)
            continue;
        const skf_tensor input = inputs ? given.items[below(inputs)] : SKF_NONE;
        const skf_tensor grad = is_usable(input) ? skf_grad(input) : SKF_NONE;
        if (!skf_is_none(grad) && skf_requires_grad(grad))
            differentiate(grad, false);
    }
}
