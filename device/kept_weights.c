/* Making, keeping and freeing packed weights. */
#include "device/kept_weights.h"

#include "core/memory.h"

skf__packing *skf__packing_new(skf__device *device, size_t bytes)
{
    skf__packing *packing = skf__calloc(1, sizeof *packing);
    if (packing)
        packing->memory = skf__allocate(device, bytes);
    if (packing && packing->memory.data)
        return packing;
    skf__free(packing);
    return NULL;
}

void skf__packing_free(skf__packing *packing)
{
    if (!packing)
        return;
    if (packing->forget)
        packing->forget(packing->form);
    skf__deallocate(&packing->memory);
    skf__free(packing);
}

bool skf__keep_packing(skf__kept_weights *kept, skf__packing *packing)
{
    for (int32_t slot = 0; slot < SKF__KEPT_FORMS; slot++) {
        skf__packing *none = NULL;
        if (__atomic_compare_exchange_n(&kept->slots[slot], &none, packing, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
            return true;
    }
    return false;
}

void skf__kept_weights_clear(skf__kept_weights *kept)
{
    for (int32_t slot = 0; slot < SKF__KEPT_FORMS; slot++) {
        skf__packing_free(kept->slots[slot]);
        kept->slots[slot] = NULL;
    }
}
