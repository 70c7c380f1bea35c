/* Host memory whose C type is known: its values convert, where plain bytes would be read as another dtype. */
#include "ops/dispatch/dispatch.h"

#include <stdlib.h>

/* `type` is as SKF__TYPED gives it: a dtype, negated if the C type is unsigned. */
static skf_dtype dtype_of(int type)
{
    return (skf_dtype)abs(type);
}

static bool check_type(int type, const char *who)
{
    return (type > -SKF__DTYPE_END && type < SKF__DTYPE_END) ||
           skf__fail(SKF_EINVAL, who, "%d is not an element type", type);
}

static bool check_aligned(const void *data, skf_dtype dtype, const char *who)
{
    return (uintptr_t)data % skf__dtype_size(dtype) == 0 ||
           skf__fail(SKF_EINVAL, who, "the memory is not aligned for %s", skf__dtype_name(dtype));
}

/* Whether the values of a dense host tensor survive in `dtype`. `exact` allows no rounding. */
static bool check_values(const skf__tensor *t, skf_dtype dtype, bool is_unsigned, bool exact, const char *who)
{
    const void *data = skf__access(t);
    for (int64_t i = 0; i < t->numel; i++) {
        const double value = skf__load_double(data, t->dtype, i);
        if (is_unsigned && value < 0)
            return skf__fail(SKF_EDTYPE, who, "element %lld does not fit in both %s and its unsigned twin",
                             (long long)i, skf__dtype_name(t->dtype));
        if (!skf__check_holds(dtype, value, who))
            return false;
        if (exact && skf__rounded(dtype, value) != value)
            return skf__fail(SKF_EDTYPE, who, "%s would round %.17g; choose the dtype with .dtype",
                             skf__dtype_name(dtype), value);
    }
    return true;
}

static skf__tensor *window_on(const void *data, const skf_dims *shape, skf_dtype dtype)
{
    const size_t bytes = (size_t)skf__product(shape, 0, shape->rank) * skf__dtype_size(dtype);
    return skf__wrap((void *)data, bytes, shape, dtype, skf__cpu(), NULL, NULL);
}

/* Unsigned 32-bit numbers, as i64. */
static skf__tensor *widened(const uint32_t *data, const skf_dims *shape)
{
    skf__tensor *t = skf__empty(shape, SKF_I64, skf__cpu(), skf__row_major());
    int64_t *values = t ? skf__access(t) : NULL;
    for (int64_t i = 0; t && i < t->numel; i++)
        values[i] = data[i];
    return t;
}

skf_tensor skf__from_typed(const void *row_major, int type, skf_dims shape, const skf_tensor_options *options)
{
    const char *who = "from";
    SKF__BLAME(who);
    skf__placement place;
    if (!check_type(type, who) || !skf__check_shape(&shape, who) || !skf__read_placement(options, SKF_F32, who, &place))
        return SKF__POISON;
    const skf_dtype given = dtype_of(type);
    if (!given || type == (int)place.dtype || !row_major || skf__product(&shape, 0, shape.rank) == 0)
        return skf_from_with(row_major, shape, options);
    const bool exact = !skf__is_float(given) && !(options && options->dtype);
    SKF__OWNED skf__tensor *window = !check_aligned(row_major, given, who) ? NULL
                                     : type == -SKF_I32                    ? widened(row_major, &shape)
                                                                           : window_on(row_major, &shape, given);
    if (!window || !check_values(window, place.dtype, type < 0, exact, who))
        return SKF__POISON;
    SKF__OWNED skf__tensor *converted = skf__empty(&shape, place.dtype, skf__cpu(), skf__row_major());
    return converted && skf__copy(converted, window) ? skf_from_with(skf__access(converted), shape, options)
                                                     : SKF__POISON;
}

skf_status skf__read_typed(void *row_major, int type, skf_tensor t, size_t bytes)
{
    const char *who = "read";
    SKF__BLAME(who);
    const skf__tensor *tensor = skf__resolve(t, who);
    if (!tensor || !check_type(type, who))
        return skf_error();
    const skf_dtype wanted = dtype_of(type);
    if (!wanted || type == (int)tensor->dtype || !row_major || tensor->numel == 0)
        return (skf_read)(t, row_major, bytes);
    const size_t needed = (size_t)tensor->numel * skf__dtype_size(wanted);
    if (bytes != needed)
        return skf__status(skf__fail(SKF_EINVAL, who, "a tensor of %s %s has %zu bytes as %s, but the buffer has %zu",
                                     skf__dtype_name(tensor->dtype), SKF__DIMS_TEXT(&tensor->shape), needed,
                                     skf__dtype_name(wanted), bytes));
    SKF__OWNED skf__tensor *values = skf__empty(&tensor->shape, tensor->dtype, skf__cpu(), skf__row_major());
    if (!values || !check_aligned(row_major, wanted, who) ||
        (skf_read)(t, skf__access(values), skf__bytes(values)) != SKF_OK ||
        !check_values(values, wanted, type < 0, false, who))
        return skf_error();
    SKF__OWNED skf__tensor *window = window_on(row_major, &tensor->shape, wanted);
    return skf__status(window && skf__copy(window, values));
}

skf_tensor skf__wrap_typed(void *data, int type, skf_dims shape, const skf_wrap_options *options)
{
    const char *who = "wrap";
    skf_wrap_options chosen;
    if (!check_type(type, who) || !SKF__COPY_OPTIONS(&chosen, options, who))
        return SKF__POISON;
    const skf_dtype given = dtype_of(type);
    if (given && chosen.dtype && chosen.dtype != given) {
        skf__raise(SKF_EDTYPE, who,
                   "the memory holds %s, but .dtype is %s; skf_from converts, and a void * is raw bytes",
                   skf__dtype_name(given), skf__dtype_name(chosen.dtype));
        return SKF__POISON;
    }
    chosen.dtype = given ? given : chosen.dtype;
    return skf_wrap_with(data, shape, &chosen);
}
