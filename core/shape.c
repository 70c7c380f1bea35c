/* Checking, printing and broadcasting shapes. */
#include "core/shape.h"

#include <inttypes.h>
#include <stdio.h>

skf__dims_text skf__format_dims(const skf_dims *dims)
{
    skf__dims_text out = {"["};
    size_t length = 1;
    for (int32_t i = 0; i < dims->rank && i < SKF_MAX_RANK; i++)
        length +=
            (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64, i ? ", " : "", dims->dim[i]);
    out.text[length] = ']';
    return out;
}

bool skf__check_dims(const skf_dims *dims, const char *who)
{
    if (dims->rank < 0 || dims->rank > SKF_MAX_RANK)
        return skf__fail(SKF_EINVAL, who, "a rank of %d is outside 0 to %d", dims->rank, SKF_MAX_RANK);
    for (int32_t i = dims->rank; i < SKF_MAX_RANK; i++)
        if (dims->dim[i] != 0)
            return skf__fail(SKF_EINVAL, who, "a list of rank %d has the entry %" PRId64 " past its end; use SKF_DIMS",
                             dims->rank, dims->dim[i]);
    return true;
}

bool skf__check_shape(const skf_dims *shape, const char *who)
{
    if (!skf__check_dims(shape, who))
        return false;
    /* Empty axes are left out, so that strides and every partial product fit too. */
    int64_t bytes = sizeof(double);
    for (int32_t i = 0; i < shape->rank; i++) {
        if (shape->dim[i] < 0)
            return skf__fail(SKF_ESHAPE, who, "shape %s has a negative length", SKF__DIMS_TEXT(shape));
        if (shape->dim[i] > 0 && __builtin_mul_overflow(bytes, shape->dim[i], &bytes))
            return skf__fail(SKF_ELIMIT, who, "shape %s has more than 2^60 elements", SKF__DIMS_TEXT(shape));
    }
    return true;
}

bool skf__resolve_axis(int64_t axis, int32_t rank, const char *who, int32_t *resolved)
{
    const int32_t count = rank > 0 ? rank : 1;
    if (axis < -count || axis >= count)
        return skf__fail(SKF_EINVAL, who, "axis %" PRId64 " is outside %d to %d", axis, -count, count - 1);
    *resolved = (int32_t)(axis < 0 ? axis + count : axis);
    return true;
}

bool skf__broadcast(skf_dims *shape, const skf_dims *other)
{
    skf_dims result = {.rank = shape->rank > other->rank ? shape->rank : other->rank};
    for (int32_t back = 1; back <= result.rank; back++) {
        const int64_t a = back <= shape->rank ? shape->dim[shape->rank - back] : 1;
        const int64_t b = back <= other->rank ? other->dim[other->rank - back] : 1;
        if (a != b && a != 1 && b != 1)
            return false;
        result.dim[result.rank - back] = a == 1 ? b : a;
    }
    *shape = result;
    return true;
}

skf__order skf__channels_last(int32_t rank)
{
    skf__order order = skf__row_major();
    for (int32_t i = 1; i < rank; i++)
        order.axis[i] = (uint8_t)(i + 1 < rank ? i + 1 : 1);
    return order;
}
