/* Lists the backends, loads each on first use, and starts its devices. */
#include "device/registry.h"

#include "core/sync.h"
#include "core/world.h"
#include "device/device.h"
#include "device/fallback.h"
#include "device/plugin.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_BACKENDS = 8 };

/* The plugins, in the order in which "auto" tries them. */
static skf__listing listings[MOST_BACKENDS] = {
    {"cuda", "CUDA", .file = "libskiff-cuda.so", .variable = "SKIFF_CUDA_LIBRARY", .dlpack = {2, 13, 3}},
};

typedef struct {
    skf__once_flag once;
    skf__mutex lock;
    skf__backend backend; /* with no gaps */
    int32_t count;
    uint32_t fork_depth;
    skf__reason why;
    bool ready[SKF__MAX_DEVICES]; /* atomic */
    skf__device devices[SKF__MAX_DEVICES];
} entry;

_Static_assert(SKF__ONCE_INIT == 0, "an entry starts as zeros");
static entry entries[MOST_BACKENDS];

const skf__listing *skf__listing_at(size_t index)
{
    return index < MOST_BACKENDS && listings[index].name ? &listings[index] : NULL;
}

/* The position of the backend with this name of `length` bytes, or else the end of the list. */
static size_t position_of(const char *name, size_t length)
{
    size_t i = 0;
    while (skf__listing_at(i) && (strncmp(listings[i].name, name, length) != 0 || listings[i].name[length] != '\0'))
        i++;
    return i;
}

bool skf__register_backend(const skf__listing *listing)
{
    const size_t i = position_of(listing->name, strlen(listing->name));
    if (i == MOST_BACKENDS || listings[i].name)
        return skf__fail(SKF_EINVAL, listing->name, "%s",
                         i == MOST_BACKENDS ? "there are too many backends" : "a backend has that name already");
    listings[i] = *listing;
    return true;
}

static _Thread_local size_t loading; /* skf__once passes no argument */

static void load(void)
{
    const skf__listing *listing = &listings[loading];
    entry *e = &entries[loading];
    skf__mutex_init(&e->lock, false);
    e->fork_depth = skf__fork_depth();
    const skf__backend *backend =
        listing->backend ? listing->backend : skf__load_plugin(listing->file, listing->variable, &e->why);
    if (backend) {
        e->backend = skf__complete_backend(backend);
        e->count = (int32_t)skf__min(e->backend.count(&e->why), SKF__MAX_DEVICES);
    }
}

static int32_t count_devices(size_t position)
{
    entry *e = &entries[loading = position];
    skf__once(&e->once, load);
    return e->fork_depth == skf__fork_depth() ? e->count : 0;
}

int32_t skf__device_count(const char *backend)
{
    const size_t position = position_of(backend, strlen(backend));
    return skf__listing_at(position) ? count_devices(position) : 0;
}

static bool start_device(entry *e, const skf__listing *listing, int32_t index, skf__reason *why)
{
    skf__mutex_lock(&e->lock);
    bool ready = e->ready[index];
    if (!ready) {
        skf__device *device = &e->devices[index];
        *device = (skf__device){
            .backend = &e->backend, .listing = listing, .index = index, .never_defers = !e->backend.fuses};
        snprintf(device->name, sizeof device->name, "%.12s:%u", listing->name, (unsigned)index % SKF__MAX_DEVICES);
        ready = e->backend.open(device, why);
        __atomic_store_n(&e->ready[index], ready, __ATOMIC_RELEASE);
    }
    skf__mutex_unlock(&e->lock);
    return ready;
}

static skf__device *device_at(size_t position, int32_t index, const char *who)
{
    const int32_t count = count_devices(position);
    const skf__listing *listing = &listings[position];
    const char *name = listing->name;
    entry *e = &entries[position];
    skf__reason why;
    if (e->count == 0)
        skf__raise(SKF_EDEVICE, who, "%s is not available: %s", name, e->why.text);
    else if (count == 0)
        skf__raise(SKF_EDEVICE, who, "%s is not available: the process forked after it first used %s", name,
                   listing->title);
    else if (index >= count)
        skf__raise(SKF_EDEVICE, who, "there is no %s:%d: the last GPU is %s:%d", name, index, name, count - 1);
    else if (!__atomic_load_n(&e->ready[index], __ATOMIC_ACQUIRE) && !start_device(e, listing, index, &why))
        skf__raise(SKF_EDEVICE, who, "%s:%d did not start: %s", name, index, why.text);
    else
        return &e->devices[index];
    return NULL;
}

static skf__device *refuse_name(const char *name, const char *who)
{
    char known[MOST_BACKENDS * 40] = "";
    for (size_t i = 0, length = 0; skf__listing_at(i); i++)
        length += (size_t)snprintf(known + length, sizeof known - length, ", \"%.12s\", \"%.12s:N\"", listings[i].name,
                                   listings[i].name);
    skf__raise(SKF_EDEVICE, who, "unknown device \"%.100s\"; use \"cpu\"%s or \"auto\"", name, known);
    return NULL;
}

skf__device *skf__registered_device(const char *name, skf__device *current, const char *who)
{
    const char *index = name + strcspn(name, ":");
    size_t position = position_of(name, (size_t)(index - name));
    if (strcmp(name, "auto") == 0) {
        position = current->is_host ? 0 : position_of(current->name, strcspn(current->name, ":"));
        while (skf__listing_at(position) && count_devices(position) == 0)
            position++;
        if (!skf__listing_at(position))
            return skf__cpu();
    }
    if (!skf__listing_at(position))
        return refuse_name(name, who);
    if (!*index)
        return current->listing == &listings[position]
                   ? current
                   : device_at(position, skf__launched_local_rank(0) % (int32_t)skf__max(count_devices(position), 1),
                               who);
    const size_t digits = strspn(++index, "0123456789");
    return digits >= 1 && digits <= 4 && index[digits] == '\0'
               ? device_at(position, (int32_t)strtol(index, NULL, 10), who)
               : refuse_name(name, who);
}
