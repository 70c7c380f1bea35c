/* Binary search in sorted rows. */
#include "device/cpu/arch/simd.h"
#include "device/kernels/indexed.h"

enum { BATCH = 64 };

#define SKF__TEMPLATE "device/cpu/reduce/search.inc"
#define SKF__TEMPLATE_INTEGERS
#include "device/cpu/arch/instantiate.h"

bool SKF__SIMD(search)(skf__device *device, const skf__search_args *args)
{
    (void)device;
    const int64_t steps = 65 - __builtin_clzll((uint64_t)args->length);
    skf__parallel_for(args->rows * args->count, 2 * steps, PICK(search_values, args->dtype), args);
    return true;
}
