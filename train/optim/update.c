/* The update kernel's counters, and state that follows a tensor between devices, dtypes and orders. */
#include "train/optim/update.h"

static skf__tensor *empty_vector(int64_t count, skf__device *device)
{
    return skf__empty(&SKF_DIMS(count), SKF_F64, device, skf__row_major());
}

skf__tensor *skf__doubles(const void *values, int64_t count, skf__device *device)
{
    SKF__OWNED skf__tensor *vector = empty_vector(count, device);
    return vector && skf__write_host(vector, values) ? skf__retain(vector) : NULL;
}

static skf__tensor *window(const skf__tensor *vector, int64_t start, skf_dims shape)
{
    skf__tensor *part = skf__tensor_alias(vector);
    if (part) {
        part->offset += start;
        part->shape = shape;
        skf__tensor_update(part);
    }
    return part;
}

skf__tensor *skf__element_of(const skf__tensor *vector, int64_t index)
{
    return window(vector, index, (skf_dims){.rank = 0});
}

skf__tensor *skf__element_copy(const skf__tensor *vector, int64_t index, skf_dtype dtype)
{
    SKF__OWNED skf__tensor *element = skf__element_of(vector, index);
    SKF__OWNED skf__tensor *copy =
        element ? skf__empty(&element->shape, dtype, vector->device, skf__row_major()) : NULL;
    return copy && skf__copy(copy, element) ? skf__retain(copy) : NULL;
}

static bool replace(skf__tensor **place, skf__tensor *replacement)
{
    if (!replacement)
        return false;
    skf__release(*place);
    *place = replacement;
    return true;
}

bool skf__move_vector(skf__tensor **vector, skf__device *device)
{
    return (*vector)->device == device || replace(vector, skf__convert(*vector, SKF_F64, device, skf__row_major()));
}

bool skf__follow(skf__tensor **state, const skf__tensor *like)
{
    const skf_dtype dtype = skf__compute_dtype(like->dtype);
    const skf__tensor *old = *state;
    if (old && old->dtype == dtype && old->device == like->device && skf__same_layout(old, like))
        return true;
    if (old)
        return replace(state, skf__convert(old, dtype, like->device, skf__order_of(like)));
    SKF__OWNED skf__tensor *zeros = skf__empty(&like->shape, dtype, like->device, skf__order_of(like));
    return zeros && skf__fill(zeros, 0) && replace(state, skf__retain(zeros));
}

bool skf__counters_resize(skf__counters *counters, skf__device *device, const skf__update_group *groups,
                          size_t group_count, size_t slot_count)
{
    const skf__update_status fresh = {.norm = NAN};
    if (!counters->status && !replace(&counters->status, skf__doubles(&fresh, SKF__DOUBLES(fresh), device)))
        return false;
    SKF__OWNED skf__tensor *table = skf__doubles(groups, (int64_t)group_count * SKF__DOUBLES(*groups), device);
    SKF__OWNED skf__tensor *steps = empty_vector((int64_t)slot_count, device);
    if (!table || !steps || !skf__fill(steps, 0))
        return false;
    if (counters->steps) {
        SKF__OWNED skf__tensor *start = window(steps, 0, counters->steps->shape);
        if (!start || !skf__copy(start, counters->steps))
            return false;
    }
    return replace(&counters->groups, skf__retain(table)) && replace(&counters->steps, skf__retain(steps));
}

bool skf__counters_bind(skf__counters *counters, skf__device *device, skf__optimizer_args *args, const char *who)
{
    if (!skf__move_vector(&counters->status, device) || !skf__move_vector(&counters->groups, device) ||
        !skf__move_vector(&counters->steps, device) || !skf__begin_write(counters->status, who) ||
        !skf__begin_write(counters->steps, who))
        return false;
    args->status = skf__access(counters->status);
    args->groups = skf__access(counters->groups);
    args->steps = skf__access(counters->steps);
    return true;
}

void skf__counters_free(skf__counters *counters)
{
    skf__release(counters->status);
    skf__release(counters->groups);
    skf__release(counters->steps);
}

bool skf__share_device(skf__device **device, const skf__tensor *t, const char *name, const char *who)
{
    if (*device && *device != t->device)
        return skf__fail(SKF_EDEVICE, who, "\"%s\" is on %s, but earlier tensors are on %s; one call serves one device",
                         name, t->device->name, (*device)->name);
    *device = t->device;
    return true;
}

skf__update_tensor *skf__add_update(skf__update_tensor *tensors, int32_t *count, skf__update_rule rule,
                                    const skf__tensor *grad)
{
    skf__update_tensor *entry = &tensors[*count];
    *entry = (skf__update_tensor){
        .grad = skf__access(grad),
        .count = grad->numel,
        .first = *count ? entry[-1].first + entry[-1].count : 0,
        .rule = (uint8_t)rule,
        .dtype = (uint8_t)skf__compute_dtype(grad->dtype),
        .grad_dtype = (uint8_t)grad->dtype,
    };
    ++*count;
    return entry;
}

bool skf__measure(skf__device *device, const skf__optimizer_args *args)
{
    const skf__grad_norm_args norm = {args->tensors, args->count, &args->status->raw_norm};
    return !args->measured || SKF__RUN(device, grad_norm, &norm);
}

bool skf__check_range(double value, double low, double high, const char *who, const char *what)
{
    if (value >= low && value <= high && isfinite(value))
        return true;
    if (isinf(high))
        return skf__fail(SKF_EINVAL, who, "%s is %g, but must be finite and at least %g", what, value, low);
    return skf__fail(SKF_EINVAL, who, "%s is %g, but must be from %g to %g", what, value, low, high);
}
