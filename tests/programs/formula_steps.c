/* The steps that random formulas are made of. Each draws its choices in statements of their own, since the order of a
 * call's arguments is the compiler's. */
#include "tests/programs/formula.h"

enum { MOST_ELEMENTS = 70000, FEWEST_ELEMENTS = 1024, MOST_PARTS = 10 };

#define ANY_OF(f, array) (array)[pick(f, sizeof(array) / sizeof *(array))]

static skf_tensor keep(formula *f, skf_tensor t)
{
    return pool_add(f, t, true);
}

static bool is_low(skf_tensor t)
{
    return skf_dtype_of(t) == SKF_F16 || skf_dtype_of(t) == SKF_BF16;
}

/* A view or a reshape of t that broadcasts to the shape, or SKF_NONE. */
static skf_tensor fitted(formula *f, skf_tensor t, skf_dims shape)
{
    if (skf_shape(t).rank == shape.rank && happens(f, 0.3)) {
        const int axis = pick(f, shape.rank), other = pick(f, shape.rank);
        t = skf_transpose(t, axis, other);
    }
    const skf_dims own = skf_shape(t);
    bool fits = own.rank <= shape.rank;
    const int64_t *wanted = shape.dim + (fits ? shape.rank - own.rank : 0);
    for (int32_t axis = 0; fits && axis < own.rank; axis++)
        fits = own.dim[axis] == 1 || own.dim[axis] >= wanted[axis];
    if (!fits)
        return count_elements(own) == count_elements(shape) ? skf_reshape(t, shape) : SKF_NONE;
    for (int32_t axis = 0; axis < own.rank; axis++)
        if (own.dim[axis] > wanted[axis])
            t = skf_narrow(t, axis, pick(f, own.dim[axis] - wanted[axis] + 1), wanted[axis]);
    return t;
}

/* Something that broadcasts to the shape. */
static skf_tensor operand(formula *f, skf_dims shape)
{
    for (int tries = happens(f, 0.75) ? 4 : 0; tries > 0; tries--) {
        const skf_tensor t = fitted(f, f->pool[pick(f, f->pool_count)].tensor, shape);
        if (!skf_is_none(t))
            return t;
    }
    for (int32_t axis = happens(f, 0.5) ? 0 : shape.rank; axis < shape.rank; axis++)
        shape.dim[axis] = happens(f, 0.5) ? 1 : shape.dim[axis];
    return new_input(f, shape);
}

static skf_tensor operand_or_number(formula *f, skf_dims shape)
{
    static const double numbers[] = {0.1, -0.75, 1, 1.3, 0, -0.0, 0.5};
    return happens(f, 0.2) ? skf_scalar(ANY_OF(f, numbers)) : operand(f, shape);
}

static skf_tensor positive(skf_tensor x)
{
    return skf_add(skf_square(x), skf_scalar(1));
}

static skf_tensor any_unary(formula *f, skf_tensor x)
{
    static skf_tensor (*const total[])(skf_tensor) = {
        skf_neg,  skf_abs,  skf_tanh, skf_tanh,      skf_sin,       skf_cos,      skf_relu,        skf_sigmoid,
        skf_silu, skf_gelu, skf_erf,  skf_gelu_tanh, skf_hardswish, skf_softplus, skf_log_sigmoid, skf_atan};
    static skf_tensor (*const of_positives[])(skf_tensor) = {skf_sqrt, skf_rsqrt, skf_log, skf_log1p, skf_reciprocal};
    static skf_tensor (*const steps[])(skf_tensor) = {skf_floor, skf_round, skf_sign};
    switch (pick(f, 12)) {
    case 0:
        return ANY_OF(f, of_positives)(positive(x));
    case 1:
        return skf_sub(x, ANY_OF(f, steps)(x));
    case 2:
        return happens(f, 0.5) ? skf_clamp(x, -0.7, 1.1) : skf_leaky_relu(x, 0.1);
    case 3:
        return happens(f, 0.5) ? skf_exp(skf_neg(skf_abs(x))) : skf_pow(skf_sin(x), skf_scalar(2 + pick(f, 2)));
    default:
        return ANY_OF(f, total)(x);
    }
}

/* Values stay within a few units, however long the chain. */
static skf_tensor any_binary(formula *f, skf_tensor a, skf_tensor b)
{
    switch (pick(f, 8)) {
    case 0:
        return skf_div(a, positive(skf_add(a, b)));
    case 1:
        return happens(f, 0.5) ? skf_maximum(a, b) : skf_minimum(b, a);
    case 2:
    case 3:
        return skf_tanh(skf_mul(a, b));
    case 4:
        return skf_mul(b, skf_sigmoid(a));
    case 5:
        return skf_sub(b, a);
    default:
        return skf_mul(skf_add(a, b), skf_scalar(0.6));
    }
}

static void unary(formula *f, entry x)
{
    keep(f, any_unary(f, x.tensor));
}

static void binary(formula *f, entry x)
{
    keep(f, any_binary(f, x.tensor, operand_or_number(f, skf_shape(x.tensor))));
}

static skf_tensor tree_of(formula *f, skf_tensor x, int height)
{
    if (height == 0)
        return happens(f, 0.3) ? any_unary(f, x) : skf_add(x, operand(f, skf_shape(x)));
    const skf_tensor left = tree_of(f, x, height - 1), right = tree_of(f, x, height - 1);
    return any_binary(f, left, right);
}

/* More than one program has room for: a long line, or a wide tree. */
static void overflow(formula *f, entry x)
{
    if (happens(f, 0.7) || skf_numel(x.tensor) > 8000) {
        binary(f, x);
    } else if (happens(f, 0.5)) {
        keep(f, tree_of(f, x.tensor, 3 + pick(f, 4)));
    } else {
        skf_tensor y = x.tensor;
        for (int length = 20 + pick(f, 60); length > 0; length--)
            y = happens(f, 0.5) ? any_unary(f, y) : any_binary(f, y, x.tensor);
        keep(f, y);
    }
}

static skf_tensor condition(formula *f, skf_tensor x)
{
    static skf_tensor (*const comparisons[])(skf_tensor, skf_tensor) = {skf_lt, skf_le, skf_gt, skf_ge, skf_eq, skf_ne};
    static skf_tensor (*const connectives[])(skf_tensor, skf_tensor) = {skf_logical_and, skf_logical_or,
                                                                        skf_logical_xor, skf_add, skf_mul};
    const int kind = pick(f, 8);
    if (kind == 0)
        return skf_logical_not(condition(f, x));
    if (kind == 1)
        return skf_to(skf_relu(x), .dtype = SKF_BOOL);
    const skf_tensor other = operand_or_number(f, skf_shape(x)), truth = ANY_OF(f, comparisons)(x, other);
    if (kind > 3)
        return truth;
    const skf_tensor second = condition(f, x);
    return ANY_OF(f, connectives)(truth, second);
}

static void choose(formula *f, entry x)
{
    const skf_tensor mask = condition(f, x.tensor), other = operand_or_number(f, skf_shape(x.tensor));
    const int kind = pick(f, 5);
    if (happens(f, f->reading))
        see_tensor(f, "a mask", mask, true);
    keep(f, kind == 0   ? skf_masked_fill(x.tensor, mask, 0.3)
            : kind == 1 ? skf_mul(x.tensor, mask)
            : kind == 2 ? skf_add(x.tensor, skf_to(mask, .dtype = skf_dtype_of(x.tensor)))
                        : skf_where(mask, other, x.tensor));
}

static void cast(formula *f, entry x)
{
    static const skf_dtype floats[] = {SKF_F32, SKF_F32, SKF_F64, SKF_BF16, SKF_F16};
    static const skf_dtype integers[] = {SKF_I64, SKF_I32, SKF_I8, SKF_U8};
    if (f->mixed && happens(f, 0.8)) {
        pool_add(f, skf_to(x.tensor, .dtype = ANY_OF(f, floats)), x.writable);
        return;
    }
    skf_tensor counts = skf_to(skf_clamp(skf_mul(x.tensor, skf_scalar(3)), 0, 9), .dtype = ANY_OF(f, integers));
    counts = happens(f, 0.5) ? skf_add(counts, skf_gt(counts, skf_scalar(2))) : counts;
    counts = happens(f, 0.5) ? skf_to(counts, .dtype = skf_dtype_of(x.tensor)) : counts;
    keep(f, skf_sin(skf_add(x.tensor, counts)));
}

static void view(formula *f, entry x)
{
    skf_dims shape = skf_shape(x.tensor);
    const int axis = pick(f, shape.rank), other = pick(f, shape.rank);
    const int64_t length = shape.dim[axis], start = pick(f, length / 2), count = skf_numel(x.tensor);
    switch (pick(f, 8)) {
    case 0:
        pool_add(f, skf_narrow(x.tensor, axis, start, length - start - pick(f, length / 4)), x.writable);
        break;
    case 1:
        pool_add(f, skf_slice(x.tensor, axis, start % 3, length, 2), x.writable);
        break;
    case 2: {
        const skf_tensor plane = pool_add(f, skf_unsqueeze(skf_select(x.tensor, axis, start), axis), x.writable);
        pool_add(f, skf_expand(plane, shape), false);
        break;
    }
    case 3:
        if (shape.rank < 5 && count < MOST_ELEMENTS / 8) {
            const skf_tensor thin = skf_unsqueeze(x.tensor, axis);
            shape = skf_shape(thin);
            shape.dim[axis] = 2 + pick(f, 3);
            pool_add(f, skf_expand(thin, shape), false);
        }
        break;
    case 4:
        pool_add(f, happens(f, 0.3) ? skf_detach(x.tensor) : skf_clone(x.tensor), x.writable);
        break;
    default:
        pool_add(f, skf_transpose(x.tensor, axis, other), x.writable);
    }
}

static int64_t divisor_of(formula *f, int64_t number, int64_t most)
{
    int64_t divisor = 1 + pick(f, most);
    while (number % divisor != 0)
        divisor--;
    return divisor;
}

static void reshape(formula *f, entry x)
{
    const skf_dims shape = skf_shape(x.tensor);
    const int first = pick(f, shape.rank), last = first + pick(f, shape.rank - first), kind = pick(f, 4);
    const int64_t inner = divisor_of(f, count_elements(shape), 64);
    const int64_t middle = divisor_of(f, count_elements(shape) / inner, 16);
    pool_add(f,
             kind == 0   ? skf_contiguous(x.tensor)
             : kind == 1 ? skf_flatten(x.tensor, first, last)
                         : skf_reshape(x.tensor, kind == 2 ? SKF_DIMS(-1, inner) : SKF_DIMS(-1, middle, inner)),
             false);
}

static void split(formula *f, entry x)
{
    const int axis = pick(f, skf_shape(x.tensor).rank);
    const int64_t length = skf_size(x.tensor, axis), first = 1 + pick(f, length - 1);
    const bool even = length < 2 || happens(f, 0.7);
    const size_t count = even ? (size_t)divisor_of(f, length, MOST_PARTS) : 2;
    skf_tensor parts[MOST_PARTS], turned[MOST_PARTS];
    skf_split(x.tensor, axis, even ? NULL : (const int64_t[]){first, length - first}, parts, count);
    const bool joins = !even || happens(f, 0.5);
    skf_tensor y = parts[0];
    for (size_t i = 0; i < count; i++) {
        if (joins)
            turned[(i + 1) % count] = happens(f, 0.6) ? any_unary(f, parts[i]) : parts[i];
        else
            y = any_binary(f, y, parts[i]);
    }
    pool_add(f, joins ? skf_cat(turned, count, axis) : y, !joins);
}

static void join(formula *f, entry x)
{
    skf_dims shape = skf_shape(x.tensor);
    const int axis = pick(f, shape.rank);
    const int64_t count = skf_numel(x.tensor), more = count < FEWEST_ELEMENTS ? 1 + pick(f, MOST_PARTS - 1) : 1;
    if (count > 4 * FEWEST_ELEMENTS) {
        split(f, x);
        return;
    }
    skf_tensor parts[MOST_PARTS] = {x.tensor};
    const bool even = happens(f, 0.6), stacks = even && shape.rank < 4 && happens(f, 0.3);
    for (int64_t i = 1; i <= more; i++) {
        shape.dim[axis] = even ? shape.dim[axis] : 1 + pick(f, skf_size(x.tensor, axis));
        parts[i] = skf_expand(operand(f, shape), shape);
    }
    pool_add(f, (stacks ? skf_stack : skf_cat)(parts, (size_t)more + 1, axis), false);
}

/* Multiples of 1/8 between -2 and 2, whose sums and products are exact. The gradient passes straight through. */
static skf_tensor on_grid(skf_tensor x)
{
    const skf_tensor grid = skf_mul(skf_round(skf_clamp(skf_mul(x, skf_scalar(8)), -16, 16)), skf_scalar(0.125));
    return skf_requires_grad(x) ? skf_add(skf_detach(grid), skf_sub(x, skf_detach(x))) : grid;
}

static skf_dims any_axes(formula *f, int32_t rank)
{
    skf_dims axes = {{0}, 0};
    const int32_t first = happens(f, 0.5) ? rank - 1 - (rank > 1 && happens(f, 0.3)) : -1;
    for (int32_t axis = 0; axis < rank; axis++)
        if (first < 0 ? happens(f, 0.4) : axis >= first)
            axes.dim[axes.rank++] = axis;
    return axes;
}

static skf_tensor any_reduction(formula *f, skf_tensor x, skf_dims axes, bool keepdim)
{
    const skf_reduce_options options = {.struct_size = sizeof options, .axes = axes, .keepdim = keepdim};
    const int kind = pick(f, 6);
    if (kind <= 1)
        return (kind ? skf_amax_with : skf_amin_with)(x, &options);
    if (kind == 2 && !is_low(x))
        return skf_mean_with(on_grid(x), &options);
    const skf_tensor sum = skf_sum_with(on_grid(x), &options);
    return skf_mul(sum, skf_scalar((double)skf_numel(sum) / (double)skf_numel(x)));
}

/* As in a norm or a softmax, with up to more sweeps than a program has. */
static void normalize(formula *f, entry x)
{
    const skf_dims axes = any_axes(f, skf_shape(x.tensor).rank);
    skf_tensor y = x.tensor;
    for (int sweeps = happens(f, 0.9) ? 1 + pick(f, 2) : 6; sweeps > 0; sweeps--) {
        skf_tensor statistic = any_reduction(f, y, axes, true);
        statistic = happens(f, 0.5) ? any_unary(f, statistic) : statistic;
        if (happens(f, 0.3))
            keep(f, statistic);
        y = any_binary(f, happens(f, 0.7) ? y : x.tensor, statistic);
    }
    keep(f, y);
}

static void reduce(formula *f, entry x)
{
    const skf_dims shape = skf_shape(x.tensor), axes = any_axes(f, shape.rank);
    if (happens(f, 0.2) && !is_low(x.tensor)) {
        see_tensor(f, "a rounded sum", skf_mean(x.tensor, .axes = axes), false);
        return;
    }
    const bool keepdim = axes.rank == 0 || axes.rank == shape.rank || happens(f, 0.5);
    const skf_tensor result = keep(f, any_reduction(f, x.tensor, axes, keepdim));
    const skf_tensor spread = fitted(f, result, shape);
    keep(f, skf_is_none(spread) ? any_unary(f, x.tensor) : any_binary(f, x.tensor, spread));
}

static void multiply(formula *f, entry x)
{
    const int64_t width = skf_size(x.tensor, -1);
    if (width > 64 || is_low(x.tensor))
        return;
    const skf_tensor weight = skf_to(new_input(f, SKF_DIMS(width, width)), .dtype = skf_dtype_of(x.tensor));
    const skf_tensor product = skf_linear(on_grid(x.tensor), skf_mul(on_grid(weight), skf_scalar(0.125)), SKF_NONE);
    if (happens(f, 0.5))
        pool_add(f, product, false);
    keep(f, skf_relu(product));
}

static skf_status any_write(formula *f, skf_tensor target)
{
    static skf_status (*const unary_writes[])(skf_tensor) = {skf_neg_, skf_abs_, skf_tanh_, skf_relu_, skf_silu_};
    const skf_tensor other = operand_or_number(f, skf_shape(target));
    switch (pick(f, 8)) {
    case 0:
        return ANY_OF(f, unary_writes)(target);
    case 1:
        return happens(f, 0.2) ? skf_fill_(target, 0.3) : skf_copy_(target, other);
    case 2:
        return skf_masked_fill_(target, condition(f, target), -0.4);
    case 3:
        return skf_mul_(target, skf_sin(other));
    case 4:
        return skf_clamp_(target, -1, 0.9);
    default:
        return (happens(f, 0.5) ? skf_add_ : skf_sub_)(target, other);
    }
}

/* A view of some or all of t. */
static skf_tensor part_of(formula *f, skf_tensor t)
{
    const int axis = pick(f, skf_shape(t).rank), other = pick(f, skf_shape(t).rank);
    if (happens(f, 0.3))
        return skf_transpose(t, axis, other);
    const int64_t start = pick(f, skf_size(t, axis));
    return skf_slice(t, axis, start, INT64_MAX, 1 + pick(f, 2));
}

static void write_in_place(formula *f, entry x)
{
    /* A backward pass is likely to refuse after a write to anything but a new tensor. */
    if (f->tracked && happens(f, 0.9)) {
        const skf_tensor target = keep(f, skf_add(x.tensor, skf_scalar(0.25)));
        for (int writes = 1 + pick(f, 2); writes > 0; writes--) {
            const skf_tensor part = happens(f, 0.4) ? keep(f, part_of(f, target)) : target;
            see_status(f, "a recorded write", any_write(f, happens(f, 0.7) ? part : target));
        }
        return;
    }
    if (f->input_count > 0 && happens(f, 0.3))
        x = (entry){f->inputs[pick(f, f->input_count)], true, 0};
    skf_set_grad(false);
    for (int writes = x.writable ? 1 + pick(f, 3) : 0; writes > 0; writes--)
        see_status(f, "a write", any_write(f, x.tensor));
    skf_set_grad(true);
}

void extend_formula(formula *f)
{
    static void (*const steps[])(formula *, entry) = {
        unary, unary,   binary, binary, binary,    overflow,  choose, cast,     view,           view,
        view,  reshape, split,  join,   normalize, normalize, reduce, multiply, write_in_place, write_in_place};
    entry x = pool_pick(f);
    for (int tries = 3; tries > 0 && skf_numel(x.tensor) < FEWEST_ELEMENTS; tries--)
        x = f->pool[pick(f, f->pool_count)];
    ANY_OF(f, steps)(f, x);
}
