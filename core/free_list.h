/* Thread-local pools of small blocks, so that a tiny op calls no malloc and takes no lock.
 * A block may be freed on any thread, and joins that thread's pool. */
#ifndef SKF_CORE_FREE_LIST_H
#define SKF_CORE_FREE_LIST_H

#include "core/memory.h"
#include "core/thread.h"

enum { SKF__POOL_LARGEST = 16384, SKF__POOL_CLASS_BYTES = 4 << 20 };

/* Sizes go up by 64 to 1 KiB, and then double. */
static inline size_t skf__pool_class(size_t bytes)
{
    return bytes <= 1024 ? (bytes - 1) / 64 : (size_t)(69 - __builtin_clzll(bytes - 1));
}

static inline size_t skf__pool_class_size(size_t size_class)
{
    return size_class < 16 ? (size_class + 1) * 64 : (size_t)2048 << (size_class - 16);
}

/* At least one byte. NULL after SKF_ENOMEM. */
static inline void *skf__pool_take(size_t bytes)
{
#ifndef __SANITIZE_ADDRESS__ /* a pool would hide use after free */
    if (SKF__LIKELY(bytes <= SKF__POOL_LARGEST)) {
        const size_t size_class = skf__pool_class(bytes);
        skf__thread *self = skf__self();
        void **block = self->pools[size_class].first;
        if (SKF__UNLIKELY(!block))
            return skf__malloc(skf__pool_class_size(size_class));
        self->pools[size_class].first = *block;
        self->pools[size_class].count--;
        return block;
    }
#endif
    return skf__malloc(bytes);
}

/* `bytes` is what the block was taken with. */
static inline void skf__pool_give(void *block, size_t bytes)
{
#ifndef __SANITIZE_ADDRESS__
    if (SKF__LIKELY(bytes <= SKF__POOL_LARGEST)) {
        const size_t size_class = skf__pool_class(bytes);
        skf__thread *self = skf__self();
        if (SKF__LIKELY((size_t)self->pools[size_class].count * skf__pool_class_size(size_class) <
                        SKF__POOL_CLASS_BYTES)) {
            *(void **)block = self->pools[size_class].first;
            self->pools[size_class].first = block;
            self->pools[size_class].count++;
            return;
        }
    }
#endif
    (void)bytes;
    skf__free(block);
}

/* Frees the blocks that this thread's pools hold. */
void skf__pool_drain(void);

#endif
