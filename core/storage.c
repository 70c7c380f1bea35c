/* Making and freeing buffers and storages. */
#include "core/storage.h"

#include "core/free_list.h"
#include "core/upcalls.h"

int32_t skf__read_watchers;

skf__buffer *skf__buffer_new(skf__device *device, size_t bytes)
{
    skf__buffer *buffer = skf__free_list_take(sizeof *buffer);
    if (!buffer)
        return NULL;
    /* Field by field, since a struct of this size is zeroed with a slow string instruction. */
    buffer->refs = 1;
    buffer->readers = 0;
    buffer->writer = 0;
    buffer->saved = buffer->external = false;
    buffer->data = buffer->owner = NULL;
    buffer->bytes = bytes;
    buffer->device = device;
    buffer->release = NULL;
    buffer->recipe = NULL;
    buffer->casts[0] = buffer->casts[1] = buffer->last_copy = NULL;
    buffer->weak_ref = NULL;
    return buffer;
}

void skf__buffer_forget(skf__buffer *buffer)
{
    skf__recipe *recipe = buffer->recipe;
    if (recipe) {
        buffer->recipe = NULL;
        recipe->release(recipe);
    }
    for (size_t i = 0; i < SKF__COUNT(buffer->casts); i++) {
        skf__note_loss(buffer->casts[i]);
        skf__buffer_release(buffer->casts[i]);
        buffer->casts[i] = NULL;
    }
    if (buffer->last_copy) {
        skf__buffer_release(buffer->last_copy);
        buffer->last_copy = NULL;
    }
}

/* Once only recipes hold a buffer, deferring may cost memory that running would not. */
static bool release_shared(skf__buffer *buffer)
{
    if (__atomic_load_n(&buffer->refs, __ATOMIC_RELAXED) - 1 == __atomic_load_n(&buffer->readers, __ATOMIC_RELAXED))
        skf__self()->fusion.orphaned += (int64_t)buffer->bytes;
    return skf__unref(&buffer->refs);
}

void skf__buffer_release(skf__buffer *buffer)
{
    if (!buffer || !(skf__sole(&buffer->refs) || release_shared(buffer)))
        return;
    skf__note_loss(buffer);
    if ((uintptr_t)buffer->recipe | (uintptr_t)buffer->casts[0] | (uintptr_t)buffer->casts[1] |
        (uintptr_t)buffer->last_copy)
        skf__buffer_forget(buffer);
    if (buffer->release)
        buffer->release(buffer);
    skf__free_list_give(buffer, sizeof *buffer);
}

skf__storage *skf__storage_new(skf__buffer *buffer)
{
    skf__storage *storage = buffer ? skf__free_list_take(sizeof *storage) : NULL;
    if (storage)
        *storage = (skf__storage){.refs = 1, .segment_run = skf__self()->modes.segment_run, .buffer = buffer};
    else
        skf__buffer_release(buffer);
    return storage;
}

void skf__set_write_state(skf__storage *storage, skf__write_state state)
{
    const uint8_t old = __atomic_exchange_n(&storage->write_state, (uint8_t)state, __ATOMIC_RELAXED);
    if ((old == SKF__WRITE_UNREAD) != (state == SKF__WRITE_UNREAD))
        __atomic_fetch_add(&skf__read_watchers, state == SKF__WRITE_UNREAD ? 1 : -1, __ATOMIC_RELAXED);
}

void skf__await_read(skf__storage *storage, skf__write_state before, bool written)
{
    /* An export and the second run of a checkpointed function never read their results. */
    if (before != SKF__ORDINARY && !skf__mode(SKF__MODE_RERUN | SKF__MODE_TRACE))
        skf__set_write_state(storage, written ? SKF__WRITE_UNREAD : before);
}

void skf__storage_release(skf__storage *storage)
{
    if (!storage || !skf__unref(&storage->refs))
        return;
    if (SKF__UNLIKELY(storage->write_state == SKF__WRITE_UNREAD)) {
        skf__set_write_state(storage, SKF__ORDINARY);
        skf__raise(SKF_EINVAL, storage->writer, SKF__LOST_WRITE, storage->reshaper);
    }
    if (SKF__UNLIKELY((uintptr_t)storage->before_export | (uintptr_t)storage->unrounded)) {
        skf__buffer_release(storage->before_export);
        skf__buffer_release(storage->unrounded);
    }
    if (SKF__UNLIKELY(storage->buffer->weak_ref))
        skf__forget_writer(storage);
    skf__buffer_release(storage->buffer);
    skf__free_list_give(storage, sizeof *storage);
}
