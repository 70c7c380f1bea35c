/* Asking about a tensor, and reading its values back. */
#include "core/tracer.h"
#include "ops/dispatch/dispatch.h"

#include <math.h>

skf_dims skf_shape(skf_tensor t)
{
    const skf__tensor *tensor = skf__resolve(t, "shape");
    return tensor ? tensor->shape : (skf_dims){.rank = 0};
}

skf_dims skf_strides(skf_tensor t)
{
    const skf__tensor *tensor = skf__resolve(t, "strides");
    skf_dims strides = {.rank = tensor ? tensor->shape.rank : 0};
    for (int32_t i = 0; i < strides.rank; i++)
        strides.dim[i] = tensor->strides[i];
    return strides;
}

int64_t skf_size(skf_tensor t, int axis)
{
    const skf__tensor *tensor = skf__resolve(t, "size");
    int32_t resolved;
    if (tensor && tensor->shape.rank == 0)
        skf__raise(SKF_EINVAL, "size", "a tensor of shape [] has no axis %d", axis);
    else if (tensor && skf__resolve_axis(axis, tensor->shape.rank, "size", &resolved))
        return tensor->shape.dim[resolved];
    return INT64_MIN;
}

int64_t skf_numel(skf_tensor t)
{
    const skf__tensor *tensor = skf__resolve(t, "numel");
    return tensor ? tensor->numel : INT64_MIN;
}

skf_dtype skf_dtype_of(skf_tensor t)
{
    const skf__tensor *tensor = skf__resolve(t, "dtype_of");
    return tensor ? tensor->dtype : SKF_DEFAULT_DTYPE;
}

const char *skf_device_of(skf_tensor t)
{
    const skf__tensor *tensor = skf__resolve(t, "device_of");
    return tensor ? tensor->device->name : NULL;
}

static bool read_out(const skf__tensor *t, void *row_major, const char *who)
{
    SKF__BLAME(who);
    return skf__note_host_read(t, who) && skf__read_host(t, row_major);
}

double skf_item(skf_tensor t)
{
    const skf__tensor *tensor = skf__resolve(t, "item");
    max_align_t element;
    if (tensor && tensor->numel != 1)
        skf__raise(SKF_ESHAPE, "item", "a tensor of shape %s does not have exactly one element",
                   SKF__DIMS_TEXT(&tensor->shape));
    else if (tensor && read_out(tensor, &element, "item"))
        return skf__load_double(&element, tensor->dtype, 0);
    return NAN;
}

skf_status(skf_read)(skf_tensor t, void *row_major, size_t bytes)
{
    const skf__tensor *tensor = skf__resolve(t, "read");
    if (tensor && bytes != skf__bytes(tensor)) {
        skf__raise(SKF_EINVAL, "read", "a tensor of %s %s has %zu bytes, but the buffer has %zu",
                   skf__dtype_name(tensor->dtype), SKF__DIMS_TEXT(&tensor->shape), skf__bytes(tensor), bytes);
        return skf_error();
    }
    return skf__status(
        tensor && (bytes == 0 || (skf__given(row_major, "read", "the buffer") && read_out(tensor, row_major, "read"))));
}
