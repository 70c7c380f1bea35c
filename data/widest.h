/* Building a pixel loop a second time, for AVX2. Neither build uses FMA, so every processor gives the same bits. */
#ifndef SKF_DATA_WIDEST_H
#define SKF_DATA_WIDEST_H

#include "device/cpu/runtime/cpu.h"

#ifdef __x86_64__
#define SKF__FOR_AVX2 __attribute__((target("avx2"), flatten))
#else
#define SKF__FOR_AVX2
#endif

/* Defines `void name parameters`, which runs the static function `body` with the widest vectors at hand. */
#define SKF__WIDEST(linkage, name, body, parameters, arguments) \
    SKF__FOR_AVX2 static void body##_avx2 parameters            \
    {                                                           \
        body arguments;                                         \
    }                                                           \
    linkage void name parameters                                \
    {                                                           \
        if (skf__cpu_isa() >= SKF__ISA_AVX2)                    \
            body##_avx2 arguments;                              \
        else                                                    \
            body arguments;                                     \
    }

#endif
