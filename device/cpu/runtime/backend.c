/* The CPU backend: its memory, and the choice of an instruction set for its kernels. */
#include "core/memory.h"
#include "core/sync.h"
#include "device/cpu/runtime/cpu.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { ALIGNMENT = 4096 };

static skf__backend backend;
static skf__isa isa;
static bool has_bf16;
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
    return dtype == SKF_BF16 && has_bf16;
}

void skf__add_kernels_baseline(skf__backend *table);
void skf__add_kernels_avx2(skf__backend *table);
void skf__add_kernels_avx512(skf__backend *table);

static skf__isa isa_limit(void)
{
    static const char *const names[] = {"baseline", "avx2", "avx512"};
    const char *name = getenv("SKIFF_ISA");
    if (!name || !*name)
        return SKF__ISA_AVX512;
    for (size_t i = 0; i < SKF__COUNT(names); i++)
        if (strcmp(name, names[i]) == 0)
            return (skf__isa)i;
    skf__warn("SKIFF_ISA", "ignoring \"%s\", which is not baseline, avx2 or avx512", name);
    return SKF__ISA_AVX512;
}

static void start(void)
{
    backend = (skf__backend){reserve, unreserve, copy, copy, synchronize, .accelerates = accelerates};
    skf__add_kernels_baseline(&backend);
    const skf__isa limit = isa_limit();
#ifdef __x86_64__
    if (limit < SKF__ISA_AVX2 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return;
    isa = SKF__ISA_AVX2;
    skf__add_kernels_avx2(&backend);
    if (limit < SKF__ISA_AVX512 || !__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return;
    isa = SKF__ISA_AVX512;
    skf__add_kernels_avx512(&backend);
    has_bf16 = __builtin_cpu_supports("avx512bf16");
#else
    (void)limit;
#endif
}

skf__isa skf__cpu_isa(void)
{
    skf__once(&once, start);
    return isa;
}

const skf__backend *skf__cpu_backend(void)
{
    skf__once(&once, start);
    return &backend;
}
