/* A host allocator that counts down to a failure. */
#include "tests/scarce.h"

#include <stdlib.h>

static int64_t allocations_left = -1;

static void *scarce_malloc(size_t bytes)
{
    return __atomic_fetch_sub(&allocations_left, 1, __ATOMIC_RELAXED) == 0 ? NULL : malloc(bytes);
}

void fail_allocation_after(int64_t allowed)
{
    skf_empty_cache();
    skf_set_allocator(scarce_malloc, free);
    __atomic_store_n(&allocations_left, allowed, __ATOMIC_RELAXED);
}

bool allocation_failed(void)
{
    return __atomic_exchange_n(&allocations_left, -1, __ATOMIC_RELAXED) < 0;
}
