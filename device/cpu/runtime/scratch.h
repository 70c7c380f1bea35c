/* Working memory for a kernel, on the stack when it is small so that a tiny op takes no lock. */
#ifndef SKF_DEVICE_CPU_RUNTIME_SCRATCH_H
#define SKF_DEVICE_CPU_RUNTIME_SCRATCH_H

#include "device/allocator.h"

typedef struct {
    skf__memory memory;
    _Alignas(64) char local[8192];
} skf__scratch;

static inline void skf__scratch_release(skf__scratch *scratch)
{
    if (scratch->memory.data)
        skf__deallocate(&scratch->memory);
}

/* NULL after SKF_ENOMEM. */
static inline void *skf__scratch_take(skf__scratch *scratch, skf__device *device, int64_t count, size_t size)
{
    size_t bytes;
    scratch->memory = (skf__memory){0};
    if (__builtin_mul_overflow(count, size, &bytes)) {
        skf__raise(SKF_ENOMEM, "allocate", "a workspace of %lld items of %zu bytes is too large", (long long)count,
                   size);
        return NULL;
    }
    if (bytes <= sizeof scratch->local)
        return scratch->local;
    scratch->memory = skf__allocate(device, bytes);
    return scratch->memory.data;
}

/* Declares `name`, a pointer to `count` items that lasts until the block is left, or NULL after an error. */
#define SKF__SCRATCH(type, name, device, count)                              \
    __attribute__((cleanup(skf__scratch_release))) skf__scratch name##_room; \
    type *const name = skf__scratch_take(&name##_room, device, count, sizeof(type))

#endif
