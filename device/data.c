/* Making, copying and writing tensor data. */
#include "device/data.h"

#include "core/free_list.h"
#include "device/allocator.h"
#include "device/kernels/map.h"
#include "device/queue.h"

void skf__note_access(skf__storage *storage)
{
    skf__note_use(storage->buffer, NULL);
    skf__note_read(storage);
}

skf__tensor *skf__empty_deferred(const skf_dims *shape, skf_dtype dtype, skf__device *device, skf__order order)
{
    int64_t bound = sizeof(double);
    size_t bytes = skf__dtype_size(dtype);
    for (int32_t i = 0; i < shape->rank; i++) {
        if (shape->dim[i] < 0 || __builtin_mul_overflow(bound, skf__max(shape->dim[i], 1), &bound)) {
            skf__check_shape(shape, "allocate");
            return NULL;
        }
        bytes *= (size_t)shape->dim[i];
    }
    return skf__tensor_over(skf__storage_new(skf__buffer_new(device, bytes)), shape, dtype, order);
}

/* Returns t if `ok`, and otherwise releases it. */
static skf__tensor *kept_if(bool ok, skf__tensor *t)
{
    if (!ok)
        skf__release(t);
    return ok ? t : NULL;
}

skf__tensor *skf__empty(const skf_dims *shape, skf_dtype dtype, skf__device *device, skf__order order)
{
    skf__tensor *t = skf__empty_deferred(shape, dtype, device, order);
    return kept_if(t && skf__buffer_allocate(t->storage->buffer), t);
}

static skf__tensor *dense_copy(const skf__tensor *t, skf_dtype dtype, skf__device *device, skf__order order)
{
    skf__tensor *copy = skf__empty(&t->shape, dtype, device, order);
    return kept_if(copy && skf__copy(copy, t), copy);
}

skf__tensor *skf__convert(const skf__tensor *t, skf_dtype dtype, skf__device *device, skf__order order)
{
    skf__tensor *copy = dense_copy(t, dtype, device, order);
    if (copy) {
        skf__self()->casts += dtype != t->dtype && !t->is_scalar;
        skf__self()->relayouts += !skf__is_in_order(copy, skf__order_of(t));
    }
    return copy;
}

skf__tensor *skf__in_order(skf__tensor *t, skf__order order)
{
    if (!skf__is_in_order(t, order))
        return skf__convert(t, t->dtype, t->device, order);
    return skf__force(t) ? skf__retain(t) : NULL;
}

skf__tensor *skf__window_on(skf__buffer *buffer, const skf__tensor *t)
{
    skf__note_read(t->storage);
    skf__ref(&buffer->refs);
    skf__storage *storage = skf__storage_new(buffer);
    skf__tensor *copy = storage ? skf__tensor_alias(t) : NULL;
    if (!copy) {
        skf__storage_release(storage);
        return NULL;
    }
    storage->parameter = t->storage->parameter;
    skf__storage_release(copy->storage);
    copy->storage = storage;
    return copy;
}

/* A copy in t's order that takes no room for the axes that t repeats. */
static skf__tensor *compact_copy(const skf__tensor *t)
{
    skf__tensor distinct = *t;
    for (int32_t i = 0; i < t->shape.rank; i++)
        distinct.shape.dim[i] = t->strides[i] == 0 ? skf__min(t->shape.dim[i], 1) : t->shape.dim[i];
    skf__tensor_update(&distinct);
    skf__tensor *copy = dense_copy(&distinct, t->dtype, t->device, skf__order_of(t));
    if (!copy)
        return NULL;
    for (int32_t i = 0; i < t->shape.rank; i++)
        copy->strides[i] = distinct.shape.dim[i] == t->shape.dim[i] ? copy->strides[i] : 0;
    copy->shape = t->shape;
    copy->trace = t->trace;
    skf__tensor_update(copy);
    return copy;
}

/* A wrapped weight that one graph uses many times is held once, for as long as its bytes compare equal. */
static skf__tensor *shared_copy_of_external(const skf__tensor *t)
{
    skf__buffer *external = t->storage->buffer,
                *last = __atomic_exchange_n(&external->last_copy, NULL, __ATOMIC_ACQ_REL);
    skf__tensor *copy;
    if (last && memcmp(last->data, external->data, external->bytes) == 0) {
        copy = skf__window_on(last, t);
    } else {
        skf__buffer_release(last);
        copy = compact_copy(t);
        if ((last = copy ? copy->storage->buffer : NULL))
            skf__ref(&last->refs);
    }
    skf__buffer_release(__atomic_exchange_n(&external->last_copy, last, __ATOMIC_ACQ_REL));
    return copy;
}

skf__tensor *skf__snapshot(const skf__tensor *t)
{
    if (skf__can_share(t))
        return skf__window_on(t->storage->buffer, t);
    const bool is_large_external = t->device->is_host && skf__bytes(t) > SKF__FREE_LIST_LARGEST && skf__is_whole(t);
    return is_large_external ? shared_copy_of_external(t) : compact_copy(t);
}

skf__tensor *skf__buffer_snapshot(const skf__tensor *t)
{
    return t->storage->buffer->external ? compact_copy(t) : skf__window_on(t->storage->buffer, t);
}

typedef struct {
    void (*release)(void *owner);
    void *owner;
} lender;

static void return_to_lender(skf__buffer *buffer)
{
    lender *from = buffer->owner;
    from->release(from->owner);
    skf__free(from);
}

skf__tensor *skf__wrap(void *data, size_t bytes, const skf_dims *shape, skf_dtype dtype, skf__device *device,
                       void (*release)(void *owner), void *owner)
{
    static max_align_t nothing; /* an empty tensor needs an address, or it would look deferred */
    skf__tensor *t = skf__empty_deferred(shape, dtype, device, skf__row_major());
    lender *from = t && release ? skf__malloc(sizeof *from) : NULL;
    if (!t || (release && !from))
        return kept_if(false, t);
    skf__buffer *buffer = t->storage->buffer;
    buffer->data = data ? data : &nothing;
    buffer->bytes = bytes;
    buffer->external = true;
    if (from) {
        *from = (lender){release, owner};
        buffer->owner = from;
        buffer->release = return_to_lender;
    }
    return t;
}

/* The whole of a buffer as a tensor of bytes, without references, for the length of one call. */
#define AS_BYTES(whole)                                                  \
    (&(const skf__tensor){.dtype = SKF_U8,                               \
                          .storage = &(skf__storage){.buffer = (whole)}, \
                          .device = (whole)->device,                     \
                          .numel = (int64_t)(whole)->bytes,              \
                          .shape = {{(int64_t)(whole)->bytes}, 1},       \
                          .strides = {1},                                \
                          .row_major = true})

bool skf__own_bytes(skf__tensor *t)
{
    if (!skf__force(t))
        return false;
    skf__buffer *shared = t->storage->buffer;
    if (skf__sole(&shared->refs)) {
        skf__buffer_forget(shared);
        return true;
    }
    skf__buffer *copy = skf__buffer_new(shared->device, shared->bytes);
    if (!copy || !skf__buffer_allocate(copy) || !skf__copy(AS_BYTES(copy), AS_BYTES(shared))) {
        skf__buffer_release(copy);
        return false;
    }
    if (skf__any_recording() &&
        __atomic_load_n(&shared->refs, __ATOMIC_ACQUIRE) - 1 == __atomic_load_n(&shared->readers, __ATOMIC_RELAXED))
        skf__keep_address(copy, shared);
    t->storage->buffer = copy;
    skf__note_loss(shared);
    skf__buffer_release(shared);
    return true;
}

bool skf__expose(skf__tensor *t)
{
    /* A grad node's alias is one of the references that neither t nor a view accounts for. */
    skf__storage *storage = t->storage;
    if (storage->saved && !storage->buffer->external && !storage->before_export &&
        storage->refs > storage->views + !t->is_view) {
        storage->before_export = storage->buffer;
        skf__ref(&storage->buffer->refs);
    }
    if (!skf__own_bytes(t))
        return false;
    storage->buffer->external = true;
    skf__set_write_state(storage, SKF__ORDINARY);
    t->is_scalar = false;
    return true;
}

static void note_write(skf__tensor *t, const char *who)
{
    t->storage->version++;
    t->storage->writer = who;
    t->storage->saved = t->storage->applied = false;
    if (SKF__UNLIKELY(t->storage->before_export)) {
        skf__buffer_release(t->storage->before_export);
        t->storage->before_export = NULL;
    }
    t->is_scalar = false;
    if (skf__any_recording())
        skf__note_use(t->storage->buffer, t->storage);
}

/* The second run of a checkpointed function must not repeat a write to what lies outside it. */
bool skf__may_write(const skf__tensor *t, const char *who)
{
    const skf__thread *self = skf__self();
    if (SKF__UNLIKELY(self->modes.flags & SKF__MODE_RERUN) && t->storage->segment_run != self->modes.segment_run)
        return skf__fail(SKF_EGRAD, who, "it would write a second time to a tensor from outside the function");
    if (SKF__UNLIKELY(t->storage->averaged))
        return skf__fail(SKF_EINVAL, who,
                         "the parameter holds its average, so the write would be lost; call skf_ema_restore() first");
    return self->error == SKF_OK;
}

bool skf__begin_write(skf__tensor *t, const char *who)
{
    if (!skf__may_write(t, who) || !skf__own_bytes(t))
        return false;
    note_write(t, who);
    return true;
}

void skf__replace_buffer(skf__tensor *target, skf__buffer *replacement, const char *who)
{
    skf__buffer *old = target->storage->buffer;
    skf__ref(&replacement->refs);
    target->storage->buffer = replacement;
    skf__buffer_release(old);
    note_write(target, who);
}

bool skf__overwrite(skf__tensor *target, const skf__tensor *value, const char *who)
{
    skf__buffer *old = target->storage->buffer, *replacement = value->storage->buffer;
    const bool pinned =
        old->weak_ref || replacement->weak_ref || skf__any_recording(); /* a recorded step keeps addresses */
    if (pinned || old->external || replacement->external || !skf__is_whole(target) || !skf__is_whole(value) ||
        !skf__same_layout(target, value))
        return skf__begin_write(target, who) && skf__copy(target, value);
    if (!skf__may_write(target, who) || !skf__force(value))
        return false;
    skf__note_read(value->storage);
    skf__replace_buffer(target, replacement, who);
    return true;
}

/* Moves the bytes of two tensors that have one dense layout and dtype, and lie on different devices. */
static bool transfer(const skf__tensor *target, const skf__tensor *source)
{
    if (source->device->is_host)
        return target->device->backend->upload(target->device, skf__access(target), skf__access(source),
                                               skf__bytes(source));
    const skf__backend *backend = source->device->backend;
    if (target->device->is_host)
        return backend->download(source->device, skf__access(target), skf__access(source), skf__bytes(source));
    if (target->device->backend == backend && backend->queue)
        return backend->queue->copy_from(target->device, skf__access(target), source->device, skf__access(source),
                                         skf__bytes(source));
    SKF__OWNED skf__tensor *staged = dense_copy(source, source->dtype, skf__cpu(), skf__order_of(source));
    return staged && transfer(target, staged);
}

static bool copy_across(const skf__tensor *target, const skf__tensor *source)
{
    if (!skf__is_dense(source)) {
        SKF__OWNED skf__tensor *staged = dense_copy(source, source->dtype, source->device, skf__order_of(source));
        return staged && copy_across(target, staged);
    }
    if (target->dtype == source->dtype && skf__same_layout(target, source))
        return transfer(target, source);
    SKF__OWNED skf__tensor *arrived = skf__empty(&source->shape, source->dtype, target->device, skf__order_of(source));
    return arrived && transfer(arrived, source) && skf__copy(target, arrived);
}

bool skf__copy(const skf__tensor *target, const skf__tensor *source)
{
    if (target->numel == 0)
        return true;
    if (source->is_scalar && source->is_integer && target->dtype == SKF_I64)
        return skf__map(SKF__FORMULA_COPY, SKF_I64, target, (const skf__tensor *[SKF__MAP_INPUTS]){source}, NULL);
    if (source->is_scalar)
        return skf__fill(target, source->scalar);
    if (target->device != source->device)
        return skf__force(source) && copy_across(target, source);
    /* The source's own compute type holds it exactly, so that a value is rounded once. */
    return skf__map(SKF__FORMULA_COPY, source->dtype, target, (const skf__tensor *[SKF__MAP_INPUTS]){source}, NULL);
}

/* The caller's memory as a row-major tensor like t. */
static skf__tensor *host_window(const skf__tensor *t, void *row_major)
{
    return skf__wrap(row_major, skf__bytes(t), &t->shape, t->dtype, skf__cpu(), NULL, NULL);
}

static bool is_aligned(const void *address, skf_dtype dtype)
{
    return (uintptr_t)address % skf__dtype_size(dtype) == 0;
}

bool skf__write_host(const skf__tensor *target, const void *row_major)
{
    skf__device *device = target->device;
    if (target->row_major)
        return target->numel == 0 ||
               device->backend->upload(device, skf__access(target), row_major, skf__bytes(target));
    if (device->is_host && is_aligned(row_major, target->dtype)) {
        SKF__OWNED skf__tensor *window = host_window(target, (void *)row_major);
        return window && skf__copy(target, window);
    }
    SKF__OWNED skf__tensor *staged = skf__empty(&target->shape, target->dtype, device, skf__row_major());
    return staged && skf__write_host(staged, row_major) && skf__copy(target, staged);
}

const void *skf__values_on_host(const skf__tensor *t, skf__tensor **copy)
{
    if (!t->device->is_host || !skf__is_dense(t))
        t = *copy = skf__convert(t, t->dtype, skf__cpu(), skf__order_of(t));
    return t && skf__force(t) ? skf__access(t) : NULL;
}

bool skf__read_host(const skf__tensor *t, void *row_major)
{
    skf__device *device = t->device;
    if (t->row_major)
        return t->numel == 0 ||
               (skf__force(t) && device->backend->download(device, row_major, skf__access(t), skf__bytes(t)));
    if (device->is_host && is_aligned(row_major, t->dtype)) {
        SKF__OWNED skf__tensor *window = host_window(t, row_major);
        return window && skf__copy(window, t);
    }
    SKF__OWNED skf__tensor *staged = dense_copy(t, t->dtype, device, skf__row_major());
    return staged && skf__read_host(staged, row_major);
}
