/* Finds the processor's best instruction set. */
#include "device/cpu/arch/isa.h"

#include "core/error.h"
#include "core/sync.h"

#include <stdlib.h>
#include <string.h>

static skf__isa isa;
static bool has_bf16;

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

static void detect(void)
{
    skf__isa limit = isa_limit();
#ifdef __x86_64__
    limit = limit < SKF__LAST_ISA ? limit : SKF__LAST_ISA;
    if (limit < SKF__ISA_AVX2 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return;
    isa = SKF__ISA_AVX2;
    if (limit < SKF__ISA_AVX512 || !__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return;
    isa = SKF__ISA_AVX512;
    has_bf16 = __builtin_cpu_supports("avx512bf16");
#else
    (void)limit;
#endif
}

skf__isa skf__cpu_isa(void)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, detect);
    return isa;
}

bool skf__cpu_has_bf16(void)
{
    return skf__cpu_isa() == SKF__ISA_AVX512 && has_bf16;
}
