/* Thread-local free lists of small blocks, so that a tiny op calls no malloc and takes no lock.
 * A block may be freed on any thread, and joins that thread's list. */
#ifndef SKF_CORE_FREE_LIST_H
#define SKF_CORE_FREE_LIST_H

#include "core/memory.h"
#include "core/thread.h"

enum { SKF__FREE_LIST_LARGEST = 16384, SKF__FREE_LIST_CLASS_BYTES = 4 << 20 };

/* Sizes go up by 64 to 1 KiB, and then double. */
static inline size_t skf__free_list_class(size_t bytes)
{
    return bytes <= 1024 ? (bytes - 1) / 64 : (size_t)(69 - __builtin_clzll(bytes - 1));
}

static inline size_t skf__free_list_class_size(size_t size_class)
{
    return size_class < 16 ? (size_class + 1) * 64 : (size_t)2048 << (size_class - 16);
}

/* At least one byte. NULL after SKF_ENOMEM. */
static inline void *skf__free_list_take(size_t bytes)
{
#ifndef __SANITIZE_ADDRESS__ /* a free list would hide use after free */
    if (SKF__LIKELY(bytes <= SKF__FREE_LIST_LARGEST)) {
        const size_t size_class = skf__free_list_class(bytes);
        skf__thread *self = skf__self();
        void **block = self->free_lists[size_class].first;
        if (SKF__UNLIKELY(!block))
            return skf__malloc(skf__free_list_class_size(size_class));
        self->free_lists[size_class].first = *block;
        self->free_lists[size_class].count--;
        return block;
    }
#endif
    return skf__malloc(bytes);
}

/* `bytes` is what the block was taken with. */
static inline void skf__free_list_give(void *block, size_t bytes)
{
#ifndef __SANITIZE_ADDRESS__
    if (SKF__LIKELY(bytes <= SKF__FREE_LIST_LARGEST)) {
        const size_t size_class = skf__free_list_class(bytes);
        skf__thread *self = skf__self();
        if (SKF__LIKELY((size_t)self->free_lists[size_class].count * skf__free_list_class_size(size_class) <
                        SKF__FREE_LIST_CLASS_BYTES)) {
            *(void **)block = self->free_lists[size_class].first;
            self->free_lists[size_class].first = block;
            self->free_lists[size_class].count++;
            return;
        }
    }
#endif
    (void)bytes;
    skf__free(block);
}

/* Frees the blocks that this thread's lists hold. */
void skf__free_list_drain(void);

#endif
