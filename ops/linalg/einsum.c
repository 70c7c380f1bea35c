/* Einstein sums as views, sums and matrix products, which join the operands two at a time. */
#include "ops/dispatch/table.h"
#include "ops/linalg/equation.h"
#include "ops/reduce/axes.h"

#include <math.h>

typedef struct {
    const char *text;
    skf__equation equation; /* from `infer`, as is the dtype */
    skf_dtype dtype;
} einsum_attrs;

/* A tensor with a label for each axis. Once it is simplified, none repeats and each axis has its label's length. */
typedef struct {
    skf_tensor tensor;
    skf__subscripts axes;
} term;

static int32_t axis_of(const skf__subscripts *axes, int32_t label)
{
    int32_t axis = 0;
    while (axis < axes->rank && axes->label[axis] != label)
        axis++;
    return axis;
}

/* Appends those labels of `source` that are in the set. */
static void append(skf__subscripts *list, const skf__subscripts *source, skf__label_set set)
{
    for (int32_t axis = 0; axis < source->rank; axis++)
        if (set & skf__label_bit(source->label[axis]))
            list->label[list->rank++] = source->label[axis];
}

static void remove_axis(skf__subscripts *axes, int32_t axis)
{
    memmove(axes->label + axis, axes->label + axis + 1, (size_t)(--axes->rank - axis));
}

static double size_of(const skf__equation *equation, skf__label_set set)
{
    double size = 1;
    for (; set; set &= set - 1)
        size *= (double)equation->lengths[__builtin_ctzll(set)];
    return size;
}

/* t with its axes in the order of `wanted`, and with a new one of length 1 for each label that it lacks. */
static skf_tensor arranged(term t, const skf__subscripts *wanted)
{
    skf_dims order = {0};
    bool moves = false;
    for (int32_t i = 0; i < wanted->rank; i++) {
        const int32_t axis = axis_of(&t.axes, wanted->label[i]);
        if (axis < t.axes.rank) {
            moves |= axis != order.rank;
            order.dim[order.rank++] = axis;
        }
    }
    skf_tensor x = moves ? skf_permute(t.tensor, order) : t.tensor;
    for (int32_t i = 0; i < wanted->rank; i++)
        x = axis_of(&t.axes, wanted->label[i]) < t.axes.rank ? x : skf_unsqueeze(x, i);
    return x;
}

/* The diagonal of two axes takes the place of the first. */
static term diagonal_of(term t, int32_t first, int32_t second)
{
    skf_dims order = {0};
    for (int32_t axis = 0; axis < t.axes.rank; axis++) {
        if (axis != second)
            order.dim[order.rank++] = axis;
        if (axis == first)
            order.dim[order.rank++] = second;
    }
    const int64_t length = skf_size(t.tensor, first);
    t.tensor = skf_slice(skf_flatten(skf_permute(t.tensor, order), first, first + 1), first, 0, INT64_MAX,
                         skf__max(length, 0) + 1);
    remove_axis(&t.axes, second);
    return t;
}

/* Takes the diagonals, and removes the axes that broadcast. */
static term simplified(const skf__equation *equation, term t)
{
    const skf_dims shape = skf_shape(t.tensor);
    for (int32_t axis = t.axes.rank - 1; axis >= 0; axis--) {
        const int32_t label = t.axes.label[axis], first = axis_of(&t.axes, label);
        if (shape.dim[axis] != equation->lengths[label]) {
            t.tensor = skf_squeeze(t.tensor, axis);
            remove_axis(&t.axes, axis);
        } else if (first < axis) {
            t = diagonal_of(t, first, axis);
        }
    }
    return t;
}

static term summed(term t, skf__label_set kept)
{
    term result = {t.tensor, {0}};
    skf_dims axes = {0};
    append(&result.axes, &t.axes, kept);
    for (int32_t axis = 0; axis < t.axes.rank; axis++)
        if (!(kept & skf__label_bit(t.axes.label[axis])))
            axes.dim[axes.rank++] = axis;
    if (axes.rank > 0)
        result.tensor = skf_sum(t.tensor, .axes = axes);
    return result;
}

/* t as matrices: the batch's axes, and then each of two groups merged into one. */
static skf_tensor as_matrices(const skf__equation *equation, term t, const skf__subscripts *batch,
                              const skf__subscripts *rows, const skf__subscripts *columns)
{
    skf__subscripts order = *batch;
    append(&order, rows, UINT64_MAX);
    append(&order, columns, UINT64_MAX);
    skf_dims shape = {0};
    for (int32_t axis = 0; axis < batch->rank; axis++)
        if (axis < SKF_MAX_RANK - 2)
            shape.dim[shape.rank++] = equation->lengths[batch->label[axis]];
        else
            shape.dim[shape.rank - 1] *= equation->lengths[batch->label[axis]];
    for (const skf__subscripts *group = rows; group; group = group == rows ? columns : NULL) {
        shape.dim[shape.rank] = 1;
        for (int32_t axis = 0; axis < group->rank; axis++)
            shape.dim[shape.rank] *= equation->lengths[group->label[axis]];
        shape.rank++;
    }
    const skf_tensor x = arranged(t, &order);
    return rows->rank == 1 && columns->rank == 1 ? x : skf_reshape(x, shape);
}

static term matrix_product(const skf__equation *equation, term a, term b, skf__label_set kept)
{
    const skf__label_set in_a = skf__labels_of(&a.axes), in_b = skf__labels_of(&b.axes);
    skf__subscripts batch = {0}, rows = {0}, depth = {0}, columns = {0};
    append(&batch, &a.axes, in_b & kept);
    append(&rows, &a.axes, ~in_b);
    append(&depth, &a.axes, in_b & ~kept);
    append(&columns, &b.axes, ~in_a);
    const skf_tensor left = as_matrices(equation, a, &batch, &rows, &depth);
    term product = {skf_matmul(left, as_matrices(equation, b, &batch, &depth, &columns)), batch};
    append(&product.axes, &rows, UINT64_MAX);
    append(&product.axes, &columns, UINT64_MAX);
    skf_dims shape = {.rank = product.axes.rank};
    for (int32_t axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = equation->lengths[product.axes.label[axis]];
    if (rows.rank != 1 || columns.rank != 1)
        product.tensor = skf_reshape(product.tensor, shape);
    return product;
}

/* The product of two terms, summed over the labels that are not kept, which both have. */
static term joined(const skf__equation *equation, term a, term b, skf__label_set kept)
{
    const skf__label_set in_a = skf__labels_of(&a.axes), in_b = skf__labels_of(&b.axes);
    const bool sums = (in_a & ~kept) != 0;
    if (sums && in_a != in_b)
        return matrix_product(equation, a, b, kept);
    term product = {.axes = a.axes};
    append(&product.axes, &b.axes, ~in_a);
    const skf_tensor left = arranged(a, &product.axes);
    const bool widens = sums && skf__is_low(skf_dtype_of(left));
    product.tensor = skf_mul(widens ? skf__widened(left) : left, arranged(b, &product.axes));
    return summed(product, kept);
}

/* The labels that the result has, or a term other than these two. */
static skf__label_set needed_beside(const skf__equation *equation, const term *terms, int32_t count, int32_t first,
                                    int32_t second)
{
    skf__label_set needed = skf__labels_of(&equation->result);
    for (int32_t i = 0; i < count; i++)
        needed |= i == first || i == second ? 0 : skf__labels_of(&terms[i].axes);
    return needed;
}

/* Chooses the two terms whose product frees the most memory, as opt_einsum's greedy search does. A product of terms
 * with no label in common comes last. False if each would have too many axes. */
static bool choose_pair(const skf__equation *equation, const term *terms, int32_t count, int32_t pair[2])
{
    double least = INFINITY;
    bool found = false, found_shared = false;
    for (int32_t first = 0; first < count; first++) {
        for (int32_t second = first + 1; second < count; second++) {
            const skf__label_set a = skf__labels_of(&terms[first].axes), b = skf__labels_of(&terms[second].axes);
            const skf__label_set kept = (a | b) & needed_beside(equation, terms, count, first, second);
            const double growth = size_of(equation, kept) - size_of(equation, a) - size_of(equation, b);
            const bool shared = (a & b) != 0;
            if (__builtin_popcountll(kept) <= SKF_MAX_RANK && (shared == found_shared ? growth < least : shared)) {
                least = growth;
                found = true;
                found_shared = shared;
                pair[0] = first;
                pair[1] = second;
            }
        }
    }
    return found || skf__fail(SKF_ELIMIT, "einsum", "the product of any two operands has over %d axes", SKF_MAX_RANK);
}

/* Whether a's own axes come after b's in the result, so that b belongs on the left. */
static bool comes_later(const skf__equation *equation, const term *a, const term *b)
{
    const skf__label_set in_a = skf__labels_of(&a->axes), in_b = skf__labels_of(&b->axes);
    skf__subscripts own = {0};
    append(&own, &equation->result, in_a ^ in_b);
    return own.rank > 0 && in_b & skf__label_bit(own.label[0]);
}

static skf_tensor compose_einsum(const skf_tensor *inputs, const void *op_attrs)
{
    const einsum_attrs *attrs = op_attrs;
    const skf__equation *equation = &attrs->equation;
    term terms[SKF__EINSUM_OPERANDS] = {0};
    int32_t count = equation->count;
    for (int32_t i = 0; i < count; i++)
        terms[i] = simplified(equation, (term){skf__cast(inputs[i], attrs->dtype), equation->operands[i]});
    for (int32_t i = 0; i < count; i++) {
        terms[i] = summed(terms[i], needed_beside(equation, terms, count, i, i));
        terms[i].tensor = skf__cast(terms[i].tensor, attrs->dtype);
    }
    while (count > 1) {
        int32_t pair[2] = {0, 1};
        if (!choose_pair(equation, terms, count, pair))
            return SKF__POISON;
        const bool swaps = comes_later(equation, &terms[pair[0]], &terms[pair[1]]);
        terms[pair[0]] = joined(equation, terms[pair[swaps]], terms[pair[!swaps]],
                                needed_beside(equation, terms, count, pair[0], pair[1]));
        terms[pair[0]].tensor = skf__cast(terms[pair[0]].tensor, attrs->dtype);
        terms[pair[1]] = terms[--count];
    }
    return skf_clone(arranged(terms[0], &equation->result));
}

static bool infer_einsum(skf__call *call)
{
    einsum_attrs *attrs = call->attrs;
    for (int32_t i = 0; i < call->input_count; i++)
        attrs->dtype = skf__promote(attrs->dtype, call->inputs[i]->dtype);
    if (attrs->dtype == SKF_BOOL)
        return skf__fail(SKF_EDTYPE, call->op->name,
                         "the operands are bool; convert them to a number type with skf_to");
    return skf__parse_equation(attrs->text, call->inputs, call->input_count, &attrs->equation);
}

#define EINSUM_OP(class)                                                                             \
    {                                                                                                \
        .name = "einsum", .attrs_size = sizeof(einsum_attrs), .amp = (class), .infer = infer_einsum, \
        .compose = compose_einsum                                                                    \
    }
/* One operand makes no product, so low precision would cost digits and gain nothing. */
static const skf__op einsum_op = EINSUM_OP(SKF__AMP_ALLOW), unary_op = EINSUM_OP(SKF__AMP_NONE);

skf_tensor skf_einsum(const char *equation, const skf_tensor *operands, size_t count)
{
    const char *who = einsum_op.name;
    if (count == 0 || count > SKF__EINSUM_OPERANDS) {
        skf__raise(count ? SKF_ELIMIT : SKF_EINVAL, who, "takes 1 to %d operands, not %zu", SKF__EINSUM_OPERANDS,
                   count);
        return SKF__POISON;
    }
    if (!skf__given(equation, who, "the equation") || !skf__given(operands, who, "operands"))
        return SKF__POISON;
    return skf__apply(count > 1 ? &einsum_op : &unary_op, operands, (int32_t)count, &(einsum_attrs){.text = equation});
}

const skf__op *const skf__ops_einsum[] = {&einsum_op, NULL};
