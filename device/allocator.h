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
/* Returns unused segments to the system, and says whether there were any. */
bool skf__trim_cache(skf__device *device);

/* An arena, for a recorded step: its memory is never lent to anything else, because each replay uses it again.
 * While it is open, it serves all of this thread's requests on the device. Other memory that the thread frees meanwhile
 * is held back, since the recorded work has yet to run. */
typedef struct skf__arena skf__arena;
skf__arena *skf__arena_open(skf__device *device);
/* Frees what was held back. Returns the blocks of the arena that are still in use, less the number held back. */
int64_t skf__arena_close(skf__arena *arena);
bool skf__arena_holds(const skf__arena *arena, const skf__buffer *buffer);
/* Its memory goes back to the system as it falls out of use. Accepts NULL. */
void skf__arena_abandon(skf__arena *arena);

#endif
