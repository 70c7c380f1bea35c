/* Finding devices, and running kernels on them. */
#ifndef SKF_DEVICE_DEVICE_H
#define SKF_DEVICE_DEVICE_H

#include "core/observe/profile.h"
#include "device/backend.h"

skf__device *skf__cpu(void);
/* The device with this name, or the thread's for NULL. NULL after raising an error. */
skf__device *skf__find_device(const char *name, const char *who);

/* `SKF__RUN(device, conv, &args)` counts and runs one kernel. */
#define SKF__RUN(device, kernel, args) (skf__count_kernel(#kernel), (device)->backend->kernel(device, args))

#endif
