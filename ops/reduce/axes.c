/* Sets of axes, and the way from a tensor to a kernel's dense lines. */
#include "ops/reduce/axes.h"

bool skf__resolve_axes(const skf_dims *axes, int32_t rank, skf__axis_set fallback, const char *who, skf__axis_set *set)
{
    if (!skf__check_dims(axes, who))
        return false;
    *set = axes->rank == 0 ? fallback : 0;
    for (int32_t i = 0; i < axes->rank; i++) {
        int32_t axis;
        if (!skf__resolve_axis(axes->dim[i], rank, who, &axis))
            return false;
        if (skf__has_axis(*set, axis))
            return skf__fail(SKF_EINVAL, who, "axes %s name axis %d twice", SKF__DIMS_TEXT(axes), axis);
        *set |= 1U << axis;
    }
    *set &= skf__all_axes(rank);
    return true;
}

skf_dims skf__reduced_shape(const skf_dims *shape, skf__axis_set collapsed, skf__axis_set dropped)
{
    skf_dims result = {0};
    for (int32_t axis = 0; axis < shape->rank; axis++)
        if (!skf__has_axis(dropped, axis))
            result.dim[result.rank++] = skf__has_axis(collapsed, axis) ? 1 : shape->dim[axis];
    return result;
}

skf__order skf__order_without(skf__order order, skf__axis_set dropped)
{
    skf__order result = skf__row_major();
    uint8_t renumbered[SKF_MAX_RANK];
    for (int32_t axis = 0, left = 0; axis < SKF_MAX_RANK; left += !skf__has_axis(dropped, axis++))
        renumbered[axis] = (uint8_t)left;
    for (int32_t position = 0, count = 0; position < SKF_MAX_RANK; position++)
        if (!skf__has_axis(dropped, order.axis[position]))
            result.axis[count++] = renumbered[order.axis[position]];
    return result;
}

skf__lines skf__lines_along(const skf_dims *shape, skf__order order, int32_t axis)
{
    skf__lines lines = {1, skf__length(shape, axis), 1};
    int64_t *side = &lines.outer;
    for (int32_t position = 0; position < shape->rank; position++) {
        if (order.axis[position] == axis)
            side = &lines.inner;
        else
            *side *= shape->dim[order.axis[position]];
    }
    return lines;
}

skf__tensor *skf__dense_as(skf__tensor *t, skf_dtype dtype, skf__order order)
{
    return t->dtype == dtype ? skf__in_order(t, order) : skf__convert(t, dtype, t->device, order);
}

skf__tensor *skf__room_for(skf__tensor *t, skf__order order)
{
    return skf__is_in_order(t, order) ? skf__retain(t) : skf__empty(&t->shape, t->dtype, t->device, order);
}

skf__tensor *skf__packed(skf__tensor *t, skf__order order)
{
    SKF__OWNED skf__tensor *packed = t ? skf__room_for(t, order) : NULL;
    return packed && (packed == t || skf__copy(packed, t)) ? skf__retain(packed) : NULL;
}

void skf__remove_axis(skf__tensor *t, int32_t axis)
{
    t->shape = skf__reduced_shape(&t->shape, 0, 1U << axis);
    memmove(t->strides + axis, t->strides + axis + 1, (size_t)(SKF_MAX_RANK - 1 - axis) * sizeof *t->strides);
    t->strides[SKF_MAX_RANK - 1] = 0;
    skf__tensor_update(t);
}

bool skf__check_integers(const skf__tensor *t, const char *who, const char *what)
{
    return (!skf__is_float(t->dtype) && t->dtype != SKF_BOOL) ||
           skf__fail(SKF_EDTYPE, who, "%s must hold integers, not %s", what, skf__dtype_name(t->dtype));
}

skf_tensor skf__widened(skf_tensor x)
{
    return skf_dtype_of(x) == SKF_F64 ? x : skf__cast(x, SKF_F32);
}

skf_tensor skf__zero_where(skf_tensor x, skf_tensor condition)
{
    return skf_where(condition, skf_scalar(0), x);
}

skf_tensor skf__equals(skf_tensor x, double value)
{
    return skf_eq(x, skf__number(value));
}

skf_tensor skf__positions(skf_dims shape, skf_tensor like)
{
    const double count = (double)skf__product(&shape, 0, shape.rank);
    return skf_reshape(skf_arange(0, count, 1, .dtype = SKF_I64, .device = skf_device_of(like)), shape);
}
