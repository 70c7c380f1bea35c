/* Making and freeing tensor objects, and questions about their strides. */
#include "core/tensor.h"

#include "core/free_list.h"

static int64_t live_tensors;

int64_t skf__live_tensors(void)
{
    return __atomic_load_n(&live_tensors, __ATOMIC_RELAXED);
}

/* Leaves the geometry to the caller. */
static inline skf__tensor *tensor_new(void)
{
    skf__tensor *t = skf__free_list_take(sizeof *t);
    if (!t)
        return NULL;
    __atomic_fetch_add(&live_tensors, 1, __ATOMIC_RELAXED);
    t->refs = 1;
    t->is_view = t->is_scalar = t->is_integer = t->requires_grad = t->owns_grad = false;
    t->slot = 0;
    t->trace = 0;
    t->node = NULL;
    t->base = NULL;
    t->followers = 0;
    t->rewrites = 0;
    t->scalar = 0;
    return t;
}

skf__tensor *skf__tensor_over(skf__storage *storage, const skf_dims *shape, skf_dtype dtype, skf__order order)
{
    skf__tensor *t = storage ? tensor_new() : NULL;
    if (!t) {
        skf__storage_release(storage);
        return NULL;
    }
    t->dtype = dtype;
    t->storage = storage;
    t->device = storage->buffer->device;
    t->offset = 0;
    t->shape = *shape;
    memset(t->strides, 0, sizeof t->strides);
    int64_t stride = 1;
    for (int32_t i = shape->rank - 1; i >= 0; i--) {
        t->strides[order.axis[i]] = stride;
        stride *= skf__max(shape->dim[order.axis[i]], 1);
    }
    skf__tensor_update(t);
    return t;
}

skf__tensor *skf__tensor_alias(const skf__tensor *t)
{
    skf__tensor *alias = tensor_new();
    if (!alias)
        return NULL;
    skf__ref(&t->storage->refs);
    alias->dtype = t->dtype;
    alias->storage = t->storage;
    alias->device = t->device;
    alias->offset = t->offset;
    alias->numel = t->numel;
    alias->shape = t->shape;
    memcpy(alias->strides, t->strides, sizeof t->strides);
    alias->row_major = t->row_major;
    alias->is_scalar = t->is_scalar;
    if (t->is_scalar) {
        alias->scalar = t->scalar;
        alias->is_integer = t->is_integer;
        alias->integer = t->integer;
    }
    alias->trace = t->trace;
    return alias;
}

skf__tensor *skf__tensor_view(const skf__tensor *t)
{
    skf__tensor *view = skf__tensor_alias(t);
    if (view) {
        view->is_view = true;
        view->is_scalar = false;
        view->trace = 0;
        skf__ref(&view->storage->views);
    }
    skf__tensor *base = t->is_view ? t->base : (skf__tensor *)t;
    if (view && base && skf__mode(SKF__MODE_GRAD | SKF__MODE_TRACE)) {
        view->base = skf__retain(base);
        view->rewrites = base->rewrites;
        skf__ref(&base->followers);
    }
    return view;
}

void skf__leave_base(skf__tensor *t)
{
    skf__tensor *base = t->base;
    if (!base)
        return;
    t->base = NULL;
    __atomic_fetch_sub(&base->followers, 1, __ATOMIC_RELAXED);
    skf__release(base);
}

void skf__tensor_unview(skf__tensor *t)
{
    skf__leave_base(t);
    if (t->is_view)
        __atomic_fetch_sub(&t->storage->views, 1, __ATOMIC_RELAXED);
    t->is_view = false;
}

void skf__tensor_update(skf__tensor *t)
{
    int64_t numel = 1;
    bool row_major = true;
    for (int32_t i = t->shape.rank - 1; i >= 0; i--) {
        row_major &= t->shape.dim[i] == 1 || t->strides[i] == numel;
        numel *= t->shape.dim[i];
    }
    t->numel = numel;
    t->row_major = row_major || numel == 0;
}

void skf__tensor_destroy(skf__tensor *t)
{
    if (t->node)
        skf__drop_history(t);
    skf__tensor_unview(t);
    skf__storage_release(t->storage);
    __atomic_fetch_sub(&live_tensors, 1, __ATOMIC_RELAXED);
    skf__free_list_give(t, sizeof *t);
}

skf__order skf__order_of(const skf__tensor *t)
{
    skf__order order = skf__row_major();
    if (t->row_major)
        return order;
    /* The stride of a repeated axis, or of one of length 1, says nothing: such axes keep their place. */
    uint8_t places[SKF_MAX_RANK];
    int32_t count = 0;
    for (int32_t axis = 0; axis < t->shape.rank; axis++) {
        if (t->shape.dim[axis] == 1 || t->strides[axis] == 0)
            continue;
        places[count] = (uint8_t)axis;
        int32_t i = count++;
        for (; i > 0 && t->strides[order.axis[places[i - 1]]] < t->strides[axis]; i--)
            order.axis[places[i]] = order.axis[places[i - 1]];
        order.axis[places[i]] = (uint8_t)axis;
    }
    const skf__order channels_last = skf__channels_last(t->shape.rank);
    return skf__is_in_order(t, channels_last) ? channels_last : order;
}

bool skf__is_in_order(const skf__tensor *t, skf__order order)
{
    int64_t expected = 1;
    for (int32_t i = t->shape.rank - 1; i >= 0 && t->numel > 0; i--) {
        const int64_t length = t->shape.dim[order.axis[i]];
        if (length != 1 && t->strides[order.axis[i]] != expected)
            return false;
        expected *= length;
    }
    return true;
}

bool skf__is_dense(const skf__tensor *t)
{
    return t->row_major || skf__is_in_order(t, skf__order_of(t));
}

bool skf__overlaps_itself(const skf__tensor *t)
{
    if (t->row_major)
        return false;
    const skf__order order = skf__order_of(t);
    int64_t reach = 0;
    for (int32_t i = t->shape.rank - 1; i >= 0; i--) {
        const int64_t length = t->shape.dim[order.axis[i]], stride = t->strides[order.axis[i]];
        if (length > 1 && stride <= reach)
            return true;
        reach += (length - 1) * stride;
    }
    return false;
}

bool skf__same_layout(const skf__tensor *a, const skf__tensor *b)
{
    if (!skf__same_dims(&a->shape, &b->shape))
        return false;
    for (int32_t i = 0; i < a->shape.rank; i++)
        if (a->shape.dim[i] > 1 && a->strides[i] != b->strides[i])
            return false;
    return true;
}

skf__tensor skf__part_of(const skf__tensor *t, int32_t axis, int64_t start, int64_t length)
{
    skf__tensor part = {.dtype = t->dtype, .storage = t->storage, .device = t->device, .shape = t->shape};
    memcpy(part.strides, t->strides, sizeof part.strides);
    part.offset = t->offset + start * t->strides[axis];
    part.shape.dim[axis] = length;
    skf__tensor_update(&part);
    return part;
}
