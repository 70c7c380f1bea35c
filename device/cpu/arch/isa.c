/* Finds the processor's best instruction set. */
#include "device/cpu/arch/isa.h"

#include "core/error.h"
#include "core/sync.h"

#include <stdlib.h>
#include <string.h>
#ifdef SKF__HAS_NEON
#include <sys/auxv.h>
#endif

static skf__isa isa;
static bool has_bf16;

#if defined(__x86_64__)
#define CHOICES "baseline, avx2 or avx512"
static const skf__isa lowest = SKF__ISA_BASELINE, highest = SKF__ISA_AVX512;

static skf__isa best_up_to(skf__isa limit)
{
    limit = limit < SKF__LAST_ISA ? limit : SKF__LAST_ISA;
#ifdef SKF__SIMULATED_AVX512 /* by `make check-avx512`, with instructions that the processor has */
    if (limit == SKF__ISA_AVX512)
        return limit;
#endif
    if (limit < SKF__ISA_AVX2 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return SKF__ISA_BASELINE;
    if (limit < SKF__ISA_AVX512 || !__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return SKF__ISA_AVX2;
    has_bf16 = __builtin_cpu_supports("avx512bf16");
    return SKF__ISA_AVX512;
}
#elif defined(SKF__HAS_NEON)
#define CHOICES "baseline, neon or dotprod"
static const skf__isa lowest = SKF__ISA_NEON, highest = SKF__ISA_DOTPROD;

static skf__isa best_up_to(skf__isa limit)
{
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? limit : SKF__ISA_NEON;
}
#else
#define CHOICES "baseline"
static const skf__isa lowest = SKF__ISA_BASELINE, highest = SKF__ISA_BASELINE;

static skf__isa best_up_to(skf__isa limit)
{
    return limit;
}
#endif

static skf__isa isa_limit(void)
{
    static const char *const names[] = {"baseline", "avx2", "avx512", "neon", "dotprod"};
    const char *name = getenv("SKIFF_ISA");
    if (!name || !*name)
        return highest;
    if (strcmp(name, names[SKF__ISA_BASELINE]) == 0)
        return lowest;
    for (size_t i = lowest; i <= highest; i++)
        if (strcmp(name, names[i]) == 0)
            return (skf__isa)i;
    skf__warn("SKIFF_ISA", "ignoring \"%s\", which is not " CHOICES, name);
    return highest;
}

static void detect(void)
{
    isa = best_up_to(isa_limit());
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
