/* The caching allocator that every device uses. */
#ifndef SKF_DEVICE_ALLOCATOR_H
#define SKF_DEVICE_ALLOCATOR_H

#include "core/storage.h"

/* Device memory, aligned to 256 bytes. */
typedef struct {
    void *data; /* NULL after SKF_ENOMEM */
    struct skf__block *block;
} skf__memory;

/* For tensor data and for a kernel's workspace. A device runs its work in order, so memory may be freed as soon as the
 * last kernel that uses it has been queued. */
skf__memory skf__allocate(skf__device *device, size_t bytes);
void skf__deallocate(skf__memory *memory); /* accepts a failed or zeroed one */
/* `SKF__WORKSPACE skf__memory scratch = skf__allocate(...);` is freed when the block is left. */
#define SKF__WORKSPACE __attribute__((cleanup(skf__deallocate)))

/* Gives a buffer without bytes its bytes. */
bool skf__buffer_allocate(skf__buffer *buffer);
/* Returns unused segments to the system. */
void skf__trim_cache(skf__device *device);

#endif
