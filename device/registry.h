/* The backends by name, and their devices. */
#ifndef SKF_DEVICE_REGISTRY_H
#define SKF_DEVICE_REGISTRY_H

#include "device/backend.h"

typedef struct skf__listing {
    const char *name;            /* of its devices, before the colon; at most 12 letters */
    const char *title;           /* in a sentence */
    const skf__backend *backend; /* NULL for a plugin, which the next two find: see skf__load_plugin() */
    const char *file, *variable;
    struct {
        int32_t own, managed, host; /* the DLDeviceType of each kind of its memory, or 0 */
    } dlpack;
} skf__listing;

/* Adds a backend after the plugins that skiff knows. Call it before other threads use skiff. */
bool skf__register_backend(const skf__listing *listing);
/* The listing at this position, or NULL past the end. It loads nothing. */
const skf__listing *skf__listing_at(size_t index);
/* The devices of a backend that this process can use. Raises no error. */
int32_t skf__device_count(const char *backend);
/* The device "NAME:N", or the one that "NAME" or "auto" means to a thread on `current`. NULL after an SKF_EDEVICE. */
skf__device *skf__registered_device(const char *name, skf__device *current, const char *who);

#endif
