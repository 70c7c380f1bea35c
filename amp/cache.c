/* Low-precision copies of weights. They hang from the buffer, so the write gate drops them and none can be stale. */
#include "amp/amp.h"
#include "device/data.h"

bool skf__amp_caches(const skf__tensor *t, skf_dtype dtype)
{
    return t->storage->parameter && skf__can_share(t) && t->dtype == SKF_F32 && skf__is_low(dtype) && t->numel > 0;
}

/* Threads that share a model may race here: one copy wins, and the others are freed. */
static skf__buffer *cast_buffer(const skf__tensor *t, skf_dtype dtype)
{
    skf__buffer *source = t->storage->buffer, **place = &source->casts[dtype == SKF_BF16];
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
