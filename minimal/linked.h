/* Comes before each file that loads an optional library. A static program cannot load one, so a minimal build links it,
 * and a library's symbols are addresses in place of names. */
#ifndef SKF_MINIMAL_LINKED_H
#define SKF_MINIMAL_LINKED_H

#include "core/library.h"

#include <string.h>

#undef SKF__SYMBOL_NAME
#define SKF__SYMBOL_NAME(function) (const char *)&function,

static inline bool skf__copy_addresses(const skf__library *library, void *functions, skf__reason *why)
{
    (void)why;
    for (size_t i = 0; library->symbols[i]; i++)
        memcpy((char *)functions + i * sizeof(void *), &library->symbols[i], sizeof(void *));
    return true;
}
#define skf__load_library skf__copy_addresses

#endif
