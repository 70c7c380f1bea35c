/* The parts of skiff that are loaded on first use, so that libskiff itself links no vendor's toolkit. */
#ifndef SKF_DEVICE_PLUGIN_H
#define SKF_DEVICE_PLUGIN_H

#include "core/thread.h"
#include "device/allocator.h"
#include "device/backend.h"

/* Both tables pass internal structs, so a plugin loads only into the release, and the revision of those structs, that
 * it was built with. */
#define SKF__PLUGIN_VERSION SKF_VERSION "/3"

/* What libskiff lends to a plugin. */
typedef struct {
    const char *version;
    void (*raise)(skf_status status, const char *who, const char *format, ...) SKF__PRINTF(3);
    void (*warn)(const char *who, const char *format, ...) SKF__PRINTF(2);
    void *(*try_malloc)(size_t bytes);
    void (*free)(void *block);
    skf__memory (*allocate)(skf__device *device, size_t bytes);
    void (*deallocate)(skf__memory *memory);
    skf__thread *(*self)(void);
    uint32_t (*fork_depth)(void);
    void (*note_kernel)(const char *variant);
    bool (*decline)(const char *kernel);
} skf__host;

/* A plugin's one export: it returns its own table, or NULL if the host's version is not its own. */
__attribute__((visibility("default"))) const void *skf__plugin(const skf__host *host);

/* The table of the library called `file`, which stays loaded. The environment variable `variable` may name its path;
 * otherwise it is sought beside libskiff, and then on the loader's path. NULL sets `why`, and raises no error. */
const void *skf__load_plugin(const char *file, const char *variable, skf__reason *why);

#endif
