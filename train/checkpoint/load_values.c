/* Reading one tensor of a checkpoint, and checking its values. */
#include "core/memory.h"
#include "train/checkpoint/checkpoint.h"

/* Rounding is no fault. A finite number must stay finite, and an integer type must hold its value exactly. */
static bool holds(skf_dtype dtype, double value)
{
    return skf__is_float(dtype) ? skf__holds(dtype, value) : skf__rounded(dtype, value) == value;
}

bool skf__check_fit(const skf__loading *loading, const char *name, const skf__tensor *value, skf_dtype dtype)
{
    const bool widens = dtype == SKF_F64 || (dtype == SKF_F32 && value->dtype != SKF_F64);
    if (value->dtype == dtype || widens)
        return true;
    const double surely_held = skf__is_float(dtype) ? 65504 : 0; /* f16's largest */
    const void *data = skf__access(value);
    for (int64_t i = 0; i < value->numel; i++) {
        const double number =
            value->dtype == SKF_F32 ? ((const float *)data)[i] : skf__load_double(data, value->dtype, i);
        if (!(fabs(number) <= surely_held) && !holds(dtype, number))
            return skf__fail(SKF_EDTYPE, loading->checkpoint.who, "\"%s\" in %s holds %.10g, which does not fit in %s",
                             name, loading->checkpoint.path, number, skf__dtype_name(dtype));
    }
    return true;
}

skf__tensor *skf__read_state(const skf__loading *loading, skf__state_key at, const skf_dims *shape, bool required)
{
    const char *path = loading->checkpoint.path, *who = loading->checkpoint.who;
    char *name = skf__state_name(at.part, at.field, at.name);
    const skf__stored_tensor *stored = name ? skf__safetensors_find(loading->file, name) : NULL;
    const bool fits = stored && skf__same_dims(&stored->shape, shape);
    if (name && !stored && required)
        skf__raise(SKF_EFORMAT, who, "%s has no \"%s\", so it was not saved with this %s", path, name, at.part);
    if (stored && !fits)
        skf__raise(SKF_ESHAPE, who, "%s has \"%s\" %s, but this %s needs %s", path, name,
                   SKF__DIMS_TEXT(&stored->shape), at.part, SKF__DIMS_TEXT(shape));
    skf__free(name);
    return fits ? skf__safetensors_read(loading->file, stored) : NULL;
}

bool skf__state_damaged(const skf__loading *loading, skf__state_key at)
{
    return skf__fail(SKF_EFORMAT, loading->checkpoint.who, "%s is damaged: \"" SKF__STATE_PREFIX "%s/%s\" is invalid",
                     loading->checkpoint.path, at.part, at.field);
}

bool skf__read_numbers(const skf__loading *loading, skf__state_key at, void *numbers, skf_dtype dtype, skf_dims shape)
{
    SKF__OWNED skf__tensor *t = skf__read_state(loading, at, &shape, true);
    return t && (t->dtype == dtype || skf__state_damaged(loading, at)) && skf__read_host(t, numbers);
}

bool skf__within(const double *numbers, int64_t count, double low, double high)
{
    for (int64_t i = 0; i < count; i++)
        if (!(numbers[i] >= low && numbers[i] <= high))
            return false;
    return true;
}
