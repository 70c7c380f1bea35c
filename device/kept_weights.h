/* Weights that do not change, kept in the forms that kernels pack them into. Threads may share them. */
#ifndef SKF_DEVICE_KEPT_WEIGHTS_H
#define SKF_DEVICE_KEPT_WEIGHTS_H

#include "device/allocator.h"

enum { SKF__KEPT_FORMS = 6 };

typedef struct skf__packing {
    skf__memory memory;
    void *form;                 /* tells the kernel that made it which form this is */
    void (*forget)(void *form); /* that kernel's; NULL for skiff's own */
} skf__packing;

/* Zeroed at first. A slot is filled once, atomically. */
typedef struct {
    skf__packing *slots[SKF__KEPT_FORMS];
} skf__kept_weights;

/* NULL after SKF_ENOMEM. */
skf__packing *skf__packing_new(skf__device *device, size_t bytes);
void skf__packing_free(skf__packing *packing); /* accepts NULL */

/* NULL past the last. */
static inline const skf__packing *skf__kept_at(const skf__kept_weights *kept, int32_t slot)
{
    return slot < SKF__KEPT_FORMS ? __atomic_load_n(&kept->slots[slot], __ATOMIC_ACQUIRE) : NULL;
}

/* Takes over a packing that has been filled, unless there is no room. */
bool skf__keep_packing(skf__kept_weights *kept, skf__packing *packing);
void skf__kept_weights_clear(skf__kept_weights *kept);

#endif
