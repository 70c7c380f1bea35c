/* The CPU backend: its memory, and its table. */
#include "core/memory.h"
#include "core/sync.h"
#include "device/cpu/runtime/cpu.h"

#include <sys/mman.h>

enum { ALIGNMENT = 4096 };

static skf__backend backend;
static skf__once_flag once = SKF__ONCE_INIT;

/* The block's own address is kept just before the aligned segment. */
static void *reserve(skf__device *device, size_t bytes)
{
    (void)device;
    char *block = skf__try_malloc(bytes + ALIGNMENT);
    if (!block)
        return NULL;
    char *segment = block + (ALIGNMENT - (uintptr_t)block % ALIGNMENT);
    memcpy(segment - sizeof block, &block, sizeof block);
    madvise(segment, bytes / ALIGNMENT * ALIGNMENT, MADV_HUGEPAGE);
    return segment;
}

static void unreserve(skf__device *device, void *segment)
{
    (void)device;
    void *block;
    memcpy(&block, (char *)segment - sizeof block, sizeof block);
    skf__free(block);
}

static bool copy(skf__device *device, void *destination, const void *source, size_t bytes)
{
    (void)device;
    memmove(destination, source, bytes);
    return true;
}

static bool synchronize(skf__device *device)
{
    (void)device;
    return true;
}

static bool accelerates(skf__device *device, skf_dtype dtype)
{
    (void)device;
    return dtype == SKF_BF16 && skf__cpu_has_bf16();
}

typedef void table_filler(skf__backend *table);
table_filler SKF__COPIES(add_kernels);

static void start(void)
{
    backend = (skf__backend){reserve, unreserve, copy, copy, synchronize, .accelerates = accelerates};
    SKF__BEST(add_kernels)(&backend);
}

const skf__backend *skf__cpu_backend(void)
{
    skf__once(&once, start);
    return &backend;
}
