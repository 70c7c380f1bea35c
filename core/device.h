/* The identity of a device. What it can do is its backend, which device/ defines. */
#ifndef SKF_CORE_DEVICE_H
#define SKF_CORE_DEVICE_H

#include "skiff/base.h"

/* One object per device, for the life of the process, so pointers compare. */
typedef struct skf__device {
    const struct skf__backend *backend;
    const struct skf__listing *listing; /* device/registry.h; NULL for the host */
    struct skf__arena *cache;           /* of the caching allocator */
    void *context;                      /* the backend's own */
    int64_t live_bytes, peak_bytes;     /* atomic */
    uint64_t noticed;                   /* a bit for each kernel that is known to run on the host instead; atomic */
    int32_t index;
    bool is_host;
    bool never_defers; /* its backend may decline a kernel, and a deferred op could not fall back */
    char name[16];
} skf__device;

#endif
