/* What the CPU backend's kernels share: its table, and the size of a thread team. */
#ifndef SKF_DEVICE_CPU_RUNTIME_CPU_H
#define SKF_DEVICE_CPU_RUNTIME_CPU_H

#include "device/backend.h"
#include "device/cpu/arch/isa.h"

const skf__backend *skf__cpu_backend(void);

/* The threads that kernels may use, by affinity, cgroup quota and OMP_NUM_THREADS; 1 in a forked child. Call it before
 * any library that uses OpenMP, since it also sets the calling thread's limit. */
int32_t skf__cpu_threads(void);

/* Runs body(context, begin, end, thread) over 0..count-1, cut into one range for each of up to skf__cpu_threads()
 * threads. `cost` is the work of one item, counted in elements touched. Small jobs wake no thread. A body raises no
 * error and allocates nothing. */
typedef void (*skf__range_body)(const void *context, int64_t begin, int64_t end, int32_t thread);
void skf__parallel_for(int64_t count, int64_t cost, skf__range_body body, const void *context);

#define SKF__DECLARE_KERNEL(name) bool skf__cpu_##name(skf__device *device, const skf__##name##_args *args);
SKF__INT8_KERNELS(SKF__DECLARE_KERNEL)
#undef SKF__DECLARE_KERNEL

#endif
