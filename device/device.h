/* Finding devices, and running kernels on them. */
#ifndef SKF_DEVICE_DEVICE_H
#define SKF_DEVICE_DEVICE_H

#include "core/observe/profile.h"
#include "device/backend.h"

skf__device *skf__cpu(void);
/* The device with this name, or the thread's for NULL. NULL after raising an error. */
skf__device *skf__find_device(const char *name, const char *who);

/* `SKF__RUN(device, conv, &args)` counts and runs one kernel. */
#define SKF__RUN(device, kernel, args) (skf__count_kernel(#kernel), SKF__KERNEL_OF(device, kernel)(device, args))

/* A table that names every kernel keeps them all in a static link. So the minimal build names the CPU's where they run.
 */
#ifdef SKF__MINIMAL
#define SKF__DECLARE_KERNEL(name) bool skf__cpu_##name(skf__device *, const skf__##name##_args *);
SKF__KERNELS(SKF__DECLARE_KERNEL)
SKF__INT8_KERNELS(SKF__DECLARE_KERNEL)
SKF__DECLARE_KERNEL(program)
#undef SKF__DECLARE_KERNEL
#define SKF__KERNEL_OF(device, kernel) ((device)->is_host ? skf__cpu_##kernel : (device)->backend->kernel)
#else
#define SKF__KERNEL_OF(device, kernel) ((device)->backend->kernel)
#endif

#endif
