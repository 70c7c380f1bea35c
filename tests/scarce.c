/* A countdown to a failure, and a host allocator that obeys it. */
#include "tests/scarce.h"

#include <stdlib.h>

static int64_t requests_left = -1;
static bool lasts;

void countdown_start(int64_t allowed, bool lasting)
{
    __atomic_store_n(&requests_left, allowed, __ATOMIC_SEQ_CST);
    __atomic_store_n(&lasts, lasting, __ATOMIC_SEQ_CST);
}

bool countdown_refuses(void)
{
    const int64_t left = __atomic_fetch_sub(&requests_left, 1, __ATOMIC_SEQ_CST);
    return left == 0 || (left < 0 && __atomic_load_n(&lasts, __ATOMIC_SEQ_CST));
}

bool countdown_stop(void)
{
    __atomic_store_n(&lasts, false, __ATOMIC_SEQ_CST);
    return __atomic_exchange_n(&requests_left, -1, __ATOMIC_SEQ_CST) < 0;
}

static void *scarce_malloc(size_t bytes)
{
    return countdown_refuses() ? NULL : malloc(bytes);
}

static void count_allocations(int64_t allowed, bool lasting)
{
    skf_empty_cache();
    skf_set_allocator(scarce_malloc, free);
    countdown_start(allowed, lasting);
}

void fail_allocation_after(int64_t allowed)
{
    count_allocations(allowed, false);
}

void fail_allocations_after(int64_t allowed)
{
    count_allocations(allowed, true);
}

bool allocation_failed(void)
{
    return countdown_stop();
}
