/* Reading and writing by several index tensors and masks, which become one tensor of positions. */
#include "ops/elementwise/convert.h"
#include "ops/elementwise/elementwise.h"
#include "ops/index/indexed.h"

#include <inttypes.h>

/* One of a caller's indices that is not `:`. */
typedef struct {
    skf_tensor handle;
    const skf__tensor *tensor;
    int32_t axis, end; /* of those that it covers */
} term;

typedef struct {
    const char *who;
    const skf__tensor *x;
    term terms[SKF_MAX_RANK];
    int32_t count;
    skf__indexed_attrs attrs;
} subscript;

static bool read_term(subscript *s, skf_tensor handle, int32_t axis)
{
    const skf_dims *shape = &s->x->shape;
    const skf__tensor *t = skf__resolve(handle, s->who);
    if (t && t->is_scalar && t->is_integer)
        t = skf__resolve(handle = skf__move(handle, SKF_I64, s->x->device), s->who);
    if (!t || (t->dtype != SKF_BOOL && !skf__check_integers(t, s->who, "an index")))
        return false;
    if (t->device != s->x->device)
        return skf__fail(SKF_EDEVICE, s->who, "operands are on %s and on %s; move one with skf_to", s->x->device->name,
                         t->device->name);
    const int32_t end = axis + (t->dtype == SKF_BOOL ? t->shape.rank : 1);
    s->terms[s->count++] = (term){handle, t, axis, end};
    for (int32_t i = axis; t->dtype == SKF_BOOL && end <= shape->rank && i < end; i++)
        if (t->shape.dim[i - axis] != shape->dim[i])
            return skf__fail(SKF_ESHAPE, s->who, "mask %s does not match input %s from axis %d",
                             SKF__DIMS_TEXT(&t->shape), SKF__DIMS_TEXT(shape), axis);
    return true;
}

/* As in PyTorch, a single integer only drops its axis, and has no say in where the others' axes go. */
static bool read_subscript(subscript *s, skf_tensor x, const skf_tensor *indices, size_t count)
{
    if (!(s->x = skf__resolve(x, s->who)) || (count > 0 && !skf__given(indices, s->who, "the list of indices")))
        return false;
    if (count > SKF_MAX_RANK)
        return skf__fail(SKF_ELIMIT, s->who, "%zu indices are more than %d", count, SKF_MAX_RANK);
    int32_t axis = 0, kept = 0, leading = -1;
    for (size_t i = 0; i < count; i++) {
        if (skf_is_none(indices[i])) {
            axis++;
            kept++;
            continue;
        }
        if (!read_term(s, indices[i], axis))
            return false;
        const term *t = &s->terms[s->count - 1];
        for (; axis < t->end; axis++)
            s->attrs.axes |= axis < SKF_MAX_RANK ? 1U << axis : 0;
        if (t->tensor->dtype == SKF_BOOL || t->tensor->shape.rank > 0)
            leading = leading < 0 || leading == kept ? kept : 0;
    }
    s->attrs.leading = leading < 0 ? 0 : leading;
    return axis <= s->x->shape.rank || skf__fail(SKF_ESHAPE, s->who, "the indices cover %d axes, but input %s has %d",
                                                 axis, SKF__DIMS_TEXT(&s->x->shape), s->x->shape.rank);
}

static bool look_at(const subscript *s, const term *t, skf_tensor index, bool *negatives)
{
    skf__tensor *given = skf__resolve(index, s->who);
    SKF__OWNED skf__tensor *dense = given ? skf__in_order(given, skf__order_of(given)) : NULL;
    if (!dense)
        return false;
    const int64_t *values = skf__access(dense), length = s->x->shape.dim[t->axis];
    int64_t i = 0;
    while (i < dense->numel && (uint64_t)values[i] < (uint64_t)length)
        i++;
    *negatives = i < dense->numel;
    for (; i < dense->numel; i++)
        if (values[i] < -length || values[i] >= length)
            return skf__fail(SKF_EINVAL, s->who, "index %" PRId64 " is out of range for axis %d of input %s", values[i],
                             t->axis, SKF__DIMS_TEXT(&s->x->shape));
    return true;
}

/* An index that is out of range could name a cell of its neighbour's axis, so each is checked on its own. Where that
 * cannot happen on the host, a gather from all the valid ones does it. */
static skf_tensor positions_of(const subscript *s, const term *t)
{
    if (t->tensor->dtype == SKF_BOOL)
        return skf__true_positions(t->handle, s->who);
    const int64_t length = s->x->shape.dim[t->axis];
    const skf_tensor index = skf__cast(t->handle, SKF_I64);
    const bool looks = skf__can_look(t->tensor);
    bool negatives = true;
    if (looks && !look_at(s, t, index, &negatives))
        return SKF__POISON;
    if (!negatives)
        return index;
    const skf_tensor from_end = skf_add(index, skf_scalar(length));
    if (looks)
        return skf_where(skf_lt(index, skf_scalar(0)), from_end, index);
    const skf_tensor is_negative = skf_lt(index, skf_scalar(0));
    const skf_tensor wrapped =
        skf_where(skf_logical_and(is_negative, skf_ge(from_end, skf_scalar(0))), from_end, index);
    if (s->count == 1)
        return wrapped;
    const skf_tensor valid = skf__positions(SKF_DIMS(length), index);
    return skf_reshape(skf__gather(valid, 0, skf_reshape(wrapped, SKF_DIMS(t->tensor->numel)), s->who),
                       t->tensor->shape);
}

static skf_tensor joint_positions(const subscript *s)
{
    skf_tensor joint = s->count > 0 ? positions_of(s, &s->terms[0]) : skf__move(skf_scalar(0), SKF_I64, s->x->device);
    for (const term *t = s->terms + 1; t < s->terms + s->count; t++) {
        const skf_tensor positions = positions_of(s, t);
        const skf_dims earlier = skf_shape(joint), own = skf_shape(positions);
        skf_dims both = earlier;
        if (!skf__broadcast(&both, &own))
            skf__raise(SKF_ESHAPE, s->who, "indices of shapes %s and %s do not broadcast", SKF__DIMS_TEXT(&earlier),
                       SKF__DIMS_TEXT(&own));
        joint = skf_add(skf_mul(joint, skf_scalar(skf__product(&s->x->shape, t->axis, t->end))), positions);
    }
    return joint;
}

static skf_tensor take(skf_tensor x, const skf_tensor *indices, size_t count, const char *who)
{
    subscript s = {.who = who, .attrs.exchange = SKF__TAKE};
    return read_subscript(&s, x, indices, count)
               ? skf__apply_traceable(&skf__op_index, (skf_tensor[]){x, joint_positions(&s)}, 2, &s.attrs)
               : SKF__POISON;
}

skf_tensor skf_index(skf_tensor x, const skf_tensor *indices, size_t count)
{
    SKF__BLAME("index");
    const skf_scope scope = skf_scope_begin();
    return skf__scope_return(scope, take(x, indices, count, "index"));
}

/* Whether the write is a choice between x and one value, which needs no positions. */
static bool is_masked_fill(const subscript *s, skf_tensor values)
{
    const term *t = s->terms;
    return s->count == 1 && t->tensor->dtype == SKF_BOOL && skf_numel(values) == 1 &&
           skf_shape(values).rank <= s->x->shape.rank - (t->end - t->axis) + 1;
}

static skf_tensor fill_masked(const subscript *s, skf_tensor x, skf_tensor values)
{
    skf_dims shape = s->terms[0].tensor->shape;
    while (s->terms[0].axis + shape.rank < s->x->shape.rank)
        shape.dim[shape.rank++] = 1;
    const skf_tensor mask = skf_reshape(s->terms[0].handle, shape);
    skf_tensor value = skf_reshape(values, (skf_dims){.rank = 0});
    if (!skf__mode(SKF__MODE_AUTOCAST) || !skf__is_float(s->x->dtype)) /* or autocast chooses the dtype */
        value = skf__cast(value, s->x->dtype);
    return skf_where(mask, s->attrs.exchange == SKF__ADD ? skf_add(x, value) : value, x);
}

/* Returns the values, or poison. */
static skf_tensor read_write(subscript *s, skf_tensor x, const skf_tensor *indices, size_t count, skf_tensor values,
                             const skf_index_put_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, s->who)) || !read_subscript(s, x, indices, count))
        return SKF__POISON;
    s->attrs.exchange = options->accumulate ? SKF__ADD : SKF__PUT;
    return skf__values_for(s->x, values, s->who);
}

skf_tensor skf_index_put_with(skf_tensor x, const skf_tensor *indices, size_t count, skf_tensor values,
                              const skf_index_put_options *options)
{
    SKF__BLAME("index_put");
    const skf_scope scope = skf_scope_begin();
    subscript s = {.who = "index_put"};
    if (skf__is_poison(values = read_write(&s, x, indices, count, values, options)))
        return skf__scope_return(scope, SKF__POISON);
    return skf__scope_return(
        scope,
        is_masked_fill(&s, values)
            ? fill_masked(&s, x, values)
            : skf__apply_traceable(&skf__op_index_put, (skf_tensor[]){x, joint_positions(&s), values}, 3, &s.attrs));
}

skf_status skf_index_put__with(skf_tensor target, const skf_tensor *indices, size_t count, skf_tensor values,
                               const skf_index_put_options *options)
{
    SKF__BLAME("index_put_");
    SKF_SCOPED;
    subscript s = {.who = "index_put_"};
    if (skf__is_poison(values = read_write(&s, target, indices, count, values, options)) || skf_error() != SKF_OK)
        return skf_error();
    skf__set_mode(SKF__MODE_AUTOCAST, false);
    return is_masked_fill(&s, values) ? skf_copy_(target, fill_masked(&s, target, values))
                                      : skf__in_place(&skf__op_index_put, s.who,
                                                      (skf_tensor[]){target, joint_positions(&s), values}, 3, &s.attrs);
}

/* The shape that x and a mask broadcast to. */
static bool read_mask(skf_tensor x, skf_tensor mask, const char *who, skf_dims *shape)
{
    const skf__tensor *t = skf__resolve(x, who), *m = t ? skf__resolve(mask, who) : NULL;
    if (!m)
        return false;
    if (m->dtype != SKF_BOOL)
        return skf__fail(SKF_EDTYPE, who, "the mask is %s, but must be bool", skf__dtype_name(m->dtype));
    *shape = t->shape;
    return skf__broadcast(shape, &m->shape) || skf__fail(SKF_ESHAPE, who, "shapes %s and %s do not broadcast",
                                                         SKF__DIMS_TEXT(&t->shape), SKF__DIMS_TEXT(&m->shape));
}

skf_tensor skf_masked_select(skf_tensor x, skf_tensor mask)
{
    const char *who = "masked_select";
    SKF__BLAME(who);
    skf_dims shape;
    if (!read_mask(x, mask, who, &shape))
        return SKF__POISON;
    const skf_scope scope = skf_scope_begin();
    mask = skf_expand(mask, shape);
    return skf__scope_return(scope, take(skf_expand(x, shape), &mask, 1, who));
}

/* Each true element finds its value by counting those before it, so that no shape depends on the mask. */
static skf_tensor scatter_by_counting(skf_tensor x, skf_tensor mask, skf_tensor values)
{
    const skf_tensor counts = skf_cumsum(skf_reshape(mask, SKF_DIMS(skf_numel(mask))), 0);
    const skf_tensor after_a_zero = skf_pad(skf__cast(values, skf_dtype_of(x)), SKF_DIMS(1), SKF_DIMS(0));
    return skf_where(mask, skf_reshape(skf_index_select(after_a_zero, 0, counts), skf_shape(x)), x);
}

static skf_tensor scatter_masked(skf_tensor x, skf_tensor mask, skf_tensor source, const char *who)
{
    skf_dims shape;
    if (!read_mask(x, mask, who, &shape))
        return SKF__POISON;
    const skf__tensor *t = skf__resolve(x, who);
    if (!skf__same_dims(&shape, &t->shape)) {
        skf__raise(SKF_ESHAPE, who, "the mask would widen input %s to %s", SKF__DIMS_TEXT(&t->shape),
                   SKF__DIMS_TEXT(&shape));
        return SKF__POISON;
    }
    source = skf__values_for(t, source, who);
    const skf_tensor values = skf_reshape(source, SKF_DIMS(skf_numel(source)));
    mask = skf_expand(mask, shape);
    if (!skf__can_look(t))
        return scatter_by_counting(x, mask, values);
    const skf_tensor positions = skf__true_positions(mask, who);
    const int64_t count = skf_numel(positions);
    if (count > skf_numel(values))
        skf__raise(SKF_ESHAPE, who, "the mask has %" PRId64 " true elements, but the source has only %" PRId64, count,
                   skf_numel(values));
    skf__indexed_attrs attrs = {.exchange = SKF__PUT, .axes = skf__all_axes(shape.rank)};
    return SKF__APPLY(&skf__op_index_put, &attrs, x, positions, skf_narrow(values, 0, 0, count));
}

skf_tensor skf_masked_scatter(skf_tensor x, skf_tensor mask, skf_tensor source)
{
    SKF__BLAME("masked_scatter");
    const skf_scope scope = skf_scope_begin();
    return skf__scope_return(scope, scatter_masked(x, mask, source, "masked_scatter"));
}
