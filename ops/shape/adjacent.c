/* Recognizes tensors that are adjacent windows on one buffer. */
#include "ops/shape/adjacent.h"

#include "device/data.h"
#include "ops/dispatch/dispatch.h"

/* Whether `part` lies in the same buffer and with the same strides as `first`, `distance` elements after it. */
static bool lies_after(const skf__tensor *part, const skf__tensor *first, int64_t distance)
{
    if (part->storage->buffer != first->storage->buffer || part->dtype != first->dtype ||
        part->offset != first->offset + distance)
        return false;
    for (int32_t axis = 0; axis < part->shape.rank; axis++)
        if (part->shape.dim[axis] > 1 && part->strides[axis] != first->strides[axis])
            return false;
    return true;
}

static bool tile_their_buffer(skf__tensor *const *parts, int32_t count)
{
    const skf__tensor *first = parts[0];
    if (count < 2 || first->numel == 0 || first->offset != 0 || first->shape.rank == SKF_MAX_RANK)
        return false;
    const int64_t step = parts[1]->offset;
    for (int32_t i = 1; i < count; i++)
        if (!skf__same_dims(&parts[i]->shape, &first->shape) || !lies_after(parts[i], first, i * step))
            return false;
    skf__tensor stacked = *first;
    stacked.strides[stacked.shape.rank] = step;
    stacked.shape.dim[stacked.shape.rank++] = count;
    skf__tensor_update(&stacked);
    return skf__is_whole(&stacked);
}

bool skf__lay_out_like_views(skf__tensor *const *inputs, skf__tensor **grads, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        if (!skf__same_dims(&grads[i]->shape, &inputs[i]->shape) || grads[i]->dtype != inputs[i]->dtype)
            return true;
    if (!tile_their_buffer(inputs, count))
        return true;
    for (int32_t i = 0; i < count; i++) {
        skf__release(grads[i]);
        grads[i] = NULL;
    }
    const skf_dims flat = {{count * inputs[0]->numel}, 1};
    SKF__OWNED skf__tensor *all = skf__empty(&flat, inputs[0]->dtype, inputs[0]->device, skf__row_major());
    for (int32_t i = 0; all && i < count; i++) {
        if (!(grads[i] = skf__window_on(all->storage->buffer, all)))
            return false;
        grads[i]->shape = inputs[i]->shape;
        grads[i]->offset = inputs[i]->offset;
        memcpy(grads[i]->strides, inputs[i]->strides, sizeof inputs[i]->strides);
        skf__tensor_update(grads[i]);
    }
    return all != NULL;
}

skf_tensor skf__rejoin_gradients(const skf__backward *pass, int32_t axis, bool unbinds)
{
    const char *who = pass->node->op->name;
    for (int32_t i = 0; i < pass->node->output_count; i++)
        if (skf_is_none(pass->grads[i]))
            return SKF_NONE;
    if (pass->create_graph || pass->node->output_count < 2)
        return SKF_NONE;
    const skf__tensor *first = skf__resolve(pass->grads[0], who), *second = skf__resolve(pass->grads[1], who);
    if (!first || !second || first->numel == 0 || first->storage->buffer->external || second->offset <= first->offset)
        return SKF_NONE;
    skf__tensor whole = *first;
    whole.shape = skf__input_port(pass, 0)->shape;
    for (int32_t i = whole.shape.rank - 1; unbinds && i > axis; i--)
        whole.strides[i] = first->strides[i - 1];
    whole.strides[axis] =
        unbinds || first->shape.dim[axis] == 1 ? second->offset - first->offset : first->strides[axis];
    int64_t start = 0;
    for (int32_t i = 0; i < pass->node->output_count; i++) {
        const skf__tensor *part = skf__resolve(pass->grads[i], who);
        if (!part || !lies_after(part, first, start * whole.strides[axis]) ||
            (!unbinds && part->shape.dim[axis] > 1 && part->strides[axis] != whole.strides[axis]))
            return SKF_NONE;
        start += unbinds ? 1 : part->shape.dim[axis];
    }
    skf__tensor_update(&whole);
    if (!skf__is_whole(&whole))
        return SKF_NONE;
    skf__ref(&first->storage->buffer->refs);
    return skf__handle(
        skf__tensor_over(skf__storage_new(first->storage->buffer), &whole.shape, first->dtype, skf__order_of(&whole)));
}
