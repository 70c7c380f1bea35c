/* Loads plugins. */
#include "device/plugin.h"

#include "core/memory.h"
#include "core/observe/profile.h"
#include "device/fallback.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static skf__thread *this_thread(void)
{
    return skf__self();
}

static const skf__host host = {
    .version = SKF__PLUGIN_VERSION,
    .raise = skf__raise,
    .warn = skf__warn,
    .try_malloc = skf__try_malloc,
    .free = skf__free,
    .allocate = skf__allocate,
    .deallocate = skf__deallocate,
    .self = this_thread,
    .fork_depth = skf__fork_depth,
    .note_kernel = skf__note_kernel,
    .decline = skf__decline,
};

static bool find_beside_library(const char *file, char path[PATH_MAX])
{
    Dl_info info;
    const char *slash = dladdr(&host, &info) && info.dli_fname ? strrchr(info.dli_fname, '/') : NULL;
    return slash &&
           snprintf(path, PATH_MAX, "%.*s/%s", (int)(slash - info.dli_fname), info.dli_fname, file) < PATH_MAX &&
           access(path, F_OK) == 0;
}

const void *skf__load_plugin(const char *file, const char *variable, skf__reason *why)
{
    char beside[PATH_MAX];
    const char *path = secure_getenv(variable);
    if (!path || !*path)
        path = find_beside_library(file, beside) ? beside : file;
    const skf__library library = {file, "the plugin of skiff " SKF_VERSION, .paths = {path},
                                  .symbols = (const char *const[]){"skf__plugin", NULL}};
    __typeof__(skf__plugin) *enter = NULL;
    if (!skf__load_library(&library, (void *)&enter, why))
        return NULL;
    const void *table = enter(&host);
    if (!table)
        snprintf(why->text, sizeof why->text, "%.400s is not %s", path, library.what);
    return table;
}
