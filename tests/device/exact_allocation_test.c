/* SKIFF_EXACT_ALLOCATIONS shows each of a GPU's blocks to the driver, and so to a memory checker. */
#include "device/allocator.h"
#include "device/backend.h"
#include "tests/test.h"

#include <stdlib.h>

static size_t last_bytes;
static int segments;

static void *reserve(skf__device *device, size_t bytes)
{
    (void)device;
    last_bytes = bytes;
    segments++;
    return malloc(1);
}

static void unreserve(skf__device *device, void *segment)
{
    (void)device;
    segments--;
    free(segment);
}

static const skf__backend counting = {.reserve = reserve, .unreserve = unreserve};
static skf__device gpu = {.backend = &counting};

TEST(each_block_is_reserved_at_its_size_and_returned_when_freed)
{
    setenv("SKIFF_EXACT_ALLOCATIONS", "1", 1);
    const size_t sizes[] = {1000, 3, 3, (1 << 20) + 1};
    skf__memory blocks[4];
    for (int i = 0; i < 4; i++) {
        blocks[i] = skf__allocate(&gpu, sizes[i]);
        ck_assert_uint_eq(last_bytes, sizes[i]);
        ck_assert_int_eq(segments, i + 1);
    }
    for (int i = 3; i >= 0; i--) {
        skf__deallocate(&blocks[i]);
        ck_assert_int_eq(segments, i);
    }
}

TEST(a_private_pool_keeps_its_blocks_and_reuses_only_the_same_size)
{
    setenv("SKIFF_EXACT_ALLOCATIONS", "1", 1);
    skf__arena *pool = skf__arena_open(&gpu);
    const size_t sizes[] = {1000, 999, 1000};
    for (int i = 0; i < 3; i++) {
        skf__memory block = skf__allocate(&gpu, sizes[i]);
        skf__deallocate(&block);
    }
    ck_assert_uint_eq(last_bytes, 999);
    skf__arena_close(pool);
    ck_assert_int_eq(segments, 2);
    skf__arena_abandon(pool);
    ck_assert_int_eq(segments, 0);
}
