/* Low-precision copies of tensors, which hang from the buffer, so that the write gate drops them and none is stale. */
#include "amp/amp.h"
#include "device/data.h"

static skf__buffer **place_of(const skf__tensor *t, skf_dtype dtype)
{
    return &t->storage->buffer->casts[dtype == SKF_BF16];
}

bool skf__amp_caches(const skf__tensor *t, skf_dtype dtype)
{
    return t->storage->parameter && skf__can_share(t) && t->dtype == SKF_F32 && skf__is_low(dtype) && t->numel > 0;
}

/* Threads that share a model may race here: one copy wins, and the others are freed. */
static skf__buffer *cast_buffer(const skf__tensor *t, skf_dtype dtype)
{
    skf__buffer *source = t->storage->buffer, **place = place_of(t, dtype);
    skf__buffer *cached = __atomic_load_n(place, __ATOMIC_ACQUIRE);
    if (cached)
        return cached;
    skf__ref(&t->storage->refs);
    const skf_dims flat = {{(int64_t)(source->bytes / sizeof(float))}, 1};
    SKF__OWNED skf__tensor *whole = skf__tensor_over(t->storage, &flat, SKF_F32, skf__row_major());
    SKF__OWNED skf__tensor *cast = whole ? skf__convert(whole, dtype, t->device, skf__row_major()) : NULL;
    if (!cast)
        return NULL;
    skf__buffer *made = cast->storage->buffer;
    skf__ref(&made->refs);
    if (__atomic_compare_exchange_n(place, &cached, made, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        return made;
    skf__buffer_release(made);
    return cached;
}

skf__tensor *skf__cached_cast(const skf__tensor *t, skf_dtype dtype)
{
    skf__buffer *buffer = cast_buffer(t, dtype);
    if (!buffer)
        return NULL;
    skf__note_read(t->storage);
    skf__ref(&buffer->refs);
    skf__tensor *cast = skf__tensor_over(skf__storage_new(buffer), &t->shape, dtype, skf__row_major());
    if (cast) {
        cast->offset = t->offset;
        memcpy(cast->strides, t->strides, sizeof t->strides);
        skf__tensor_update(cast);
    }
    return cast;
}

void skf__attach_cast(const skf__tensor *t, const skf__tensor *low)
{
    skf__ref(&low->storage->buffer->refs);
    *place_of(t, low->dtype) = low->storage->buffer;
}

bool skf__has_attached_cast(const skf__tensor *t, skf_dtype dtype)
{
    return skf__is_low(dtype) && __atomic_load_n(place_of(t, dtype), __ATOMIC_ACQUIRE) && !t->storage->parameter &&
           skf__is_whole(t);
}

skf__buffer *skf__take_cast(const skf__tensor *weight, skf_dtype *dtype)
{
    skf__buffer *buffer = weight->storage->buffer;
    if (weight->dtype != SKF_F32 || skf__bytes(weight) != buffer->bytes || !skf__sole(&buffer->refs))
        return NULL;
    for (size_t i = 0; i < SKF__COUNT(buffer->casts); i++) {
        const skf__buffer *cast = __atomic_load_n(&buffer->casts[i], __ATOMIC_ACQUIRE);
        if (cast && cast->data && skf__sole(&cast->refs)) {
            *dtype = i == 0 ? SKF_F16 : SKF_BF16;
            return __atomic_exchange_n(&buffer->casts[i], NULL, __ATOMIC_ACQ_REL);
        }
    }
    return NULL;
}

void skf__return_cast(const skf__tensor *weight, skf__buffer *cast, skf_dtype dtype)
{
    skf__buffer *none = NULL;
    if (!__atomic_compare_exchange_n(place_of(weight, dtype), &none, cast, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        skf__buffer_release(cast);
}
