/* Loads plugins, and keeps the list of CUDA devices. */
#include "device/plugin.h"

#include "core/memory.h"
#include "core/observe/profile.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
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
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(why->text, sizeof why->text, "%s did not load (%s)", file, dlerror());
        return NULL;
    }
    const void *(*enter)(const skf__host *) = NULL;
    *(void **)&enter = dlsym(library, "skf__plugin");
    const void *table = enter ? enter(&host) : NULL;
    if (!table) {
        snprintf(why->text, sizeof why->text, "%.400s is not the plugin of skiff " SKF_VERSION, path);
        dlclose(library);
    }
    return table;
}

static struct {
    pthread_once_t once;
    pthread_mutex_t lock;
    const skf__cuda_plugin *plugin;
    int32_t count;
    uint32_t fork_depth;
    skf__reason why;
    bool ready[SKF__MAX_GPUS]; /* atomic */
    skf__device devices[SKF__MAX_GPUS];
} cuda = {.once = PTHREAD_ONCE_INIT, .lock = PTHREAD_MUTEX_INITIALIZER};

static void load_cuda(void)
{
    cuda.fork_depth = skf__fork_depth();
    cuda.plugin = skf__load_plugin("libskiff-cuda.so", "SKIFF_CUDA_LIBRARY", &cuda.why);
    const int32_t count = cuda.plugin ? cuda.plugin->count(&cuda.why) : 0;
    cuda.count = count < SKF__MAX_GPUS ? count : SKF__MAX_GPUS;
}

int32_t skf__cuda_count(void)
{
    pthread_once(&cuda.once, load_cuda);
    return cuda.fork_depth == skf__fork_depth() ? cuda.count : 0;
}

static bool open_device(int32_t index, skf__reason *why)
{
    pthread_mutex_lock(&cuda.lock);
    bool ready = cuda.ready[index];
    if (!ready) {
        skf__device *device = &cuda.devices[index];
        device->index = index;
        snprintf(device->name, sizeof device->name, "cuda:%u", (unsigned)index % SKF__MAX_GPUS);
        ready = cuda.plugin->open(device, why);
        __atomic_store_n(&cuda.ready[index], ready, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&cuda.lock);
    return ready;
}

skf__device *skf__cuda_device(int32_t index, const char *who)
{
    const int32_t count = skf__cuda_count();
    skf__reason why;
    if (cuda.count == 0)
        skf__raise(SKF_EDEVICE, who, "cuda is not available: %s", cuda.why.text);
    else if (count == 0)
        skf__raise(SKF_EDEVICE, who, "cuda is not available: the process forked after it first used CUDA");
    else if (index < 0 || index >= count)
        skf__raise(SKF_EDEVICE, who, "there is no cuda:%d: the last GPU is cuda:%d", index, count - 1);
    else if (!__atomic_load_n(&cuda.ready[index], __ATOMIC_ACQUIRE) && !open_device(index, &why))
        skf__raise(SKF_EDEVICE, who, "cuda:%d did not start: %s", index, why.text);
    else
        return &cuda.devices[index];
    return NULL;
}
