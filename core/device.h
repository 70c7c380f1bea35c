/* The identity of a device. What it can do is its backend, which device/ defines. */
#ifndef SKF_CORE_DEVICE_H
#define SKF_CORE_DEVICE_H

#include "skiff/base.h"

/* One object per device, for the life of the process, so pointers compare. */
typedef struct skf__device {
    const struct skf__backend *backend;
    struct skf__cache *cache;       /* of the caching allocator */
    void *context;                  /* the backend's own */
    int64_t live_bytes, peak_bytes; /* atomic */
    int32_t index;
    bool is_host;
    char name[16];
} skf__device;

#endif
