/* Finds a shared library and its symbols. */
#include "core/library.h"

#include "core/error.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static void *open_first(const skf__library *library, int flags, const char **path)
{
    void *handle = NULL;
    for (size_t i = 0; !handle && i < SKF__COUNT(library->paths) && library->paths[i]; i++)
        handle = dlopen(*path = library->paths[i], flags | RTLD_LOCAL | (library->lazy ? RTLD_LAZY : RTLD_NOW));
    return handle;
}

static bool advise(const skf__library *library, skf__reason *why)
{
    const size_t length = strlen(why->text);
    if (library->package)
        snprintf(why->text + length, sizeof why->text - length, "; install the Debian package %s", library->package);
    return false;
}

bool skf__load_library(const skf__library *library, void *functions, skf__reason *why)
{
    const char *path = library->name;
    void *handle = open_first(library, RTLD_NOLOAD, &path);
    if (!handle && !(handle = open_first(library, 0, &path))) {
        snprintf(why->text, sizeof why->text, "%s did not load (%.400s)", library->name, dlerror());
        return advise(library, why);
    }
    for (size_t i = 0; library->symbols[i]; i++) {
        void *address = dlsym(handle, library->symbols[i]);
        if (!address) {
            snprintf(why->text, sizeof why->text, "%.300s is not %s: it lacks %s", path, library->what,
                     library->symbols[i]);
            dlclose(handle);
            return advise(library, why);
        }
        memcpy((char *)functions + i * sizeof address, (const void *)&address, sizeof address);
    }
    return true;
}
