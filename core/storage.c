/* Making and freeing buffers and storages. */
#include "core/storage.h"

#include "core/footprint.h"
#include "core/pool.h"

skf__buffer *skf__buffer_new(skf__device *device, size_t bytes)
{
    skf__buffer *buffer = skf__pool_take(sizeof *buffer);
    if (buffer)
        *buffer = (skf__buffer){.refs = 1, .bytes = bytes, .device = device};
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
}

void skf__buffer_release(skf__buffer *buffer)
{
    if (!buffer || !skf__unref(&buffer->refs))
        return;
    skf__note_loss(buffer);
    if (buffer->recipe || buffer->casts[0] || buffer->casts[1])
        skf__buffer_forget(buffer);
    if (buffer->release)
        buffer->release(buffer);
    skf__pool_give(buffer, sizeof *buffer);
}

skf__storage *skf__storage_new(skf__buffer *buffer)
{
    skf__storage *storage = buffer ? skf__pool_take(sizeof *storage) : NULL;
    if (storage)
        *storage = (skf__storage){.refs = 1, .segment_run = skf__self()->modes.segment_run, .buffer = buffer};
    else
        skf__buffer_release(buffer);
    return storage;
}

void skf__storage_release(skf__storage *storage)
{
    if (!storage || !skf__unref(&storage->refs))
        return;
    if (storage->buffer->mooring && storage->buffer->mooring->writer == storage)
        skf__note_loss(storage->buffer);
    skf__buffer_release(storage->buffer);
    skf__pool_give(storage, sizeof *storage);
}
