/* The CPU's kernels under the names that SKF__RUN calls, each with the choice among its instruction sets. */
#include "device/cpu/runtime/cpu.h"

#define DEFINE_KERNEL(name)                                                   \
    bool skf__cpu_##name(skf__device *device, const skf__##name##_args *args) \
    {                                                                         \
        typedef bool kernel(skf__device *, const skf__##name##_args *);       \
        extern kernel SKF__COPIES(name);                                      \
        return SKF__BEST(name)(device, args);                                 \
    }
SKF__KERNELS(DEFINE_KERNEL)
DEFINE_KERNEL(program)
