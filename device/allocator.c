/* The caching allocator: best fit within large segments, with splitting and merging.
 * Its records are kept apart from the memory, which the host may not be able to read. */
#include "device/allocator.h"

#include "core/free_list.h"
#include "core/lock.h"
#include "core/observe/scope_growth.h"
#include "core/upcalls.h"
#include "device/device.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define GUARD(device, data, bytes) ((device)->is_host ? ASAN_POISON_MEMORY_REGION(data, bytes) : (void)0)
#define UNGUARD(device, data, bytes) ((device)->is_host ? ASAN_UNPOISON_MEMORY_REGION(data, bytes) : (void)0)
enum { GUARD_BYTES = 64 };
#else
#define GUARD(device, data, bytes) ((void)0)
#define UNGUARD(device, data, bytes) ((void)0)
enum { GUARD_BYTES = 0 };
#endif

/* Small blocks have segments of their own, so that a long-lived one does not pin a large segment. */
enum { GRAIN = 256, SMALL_BLOCK = 1 << 20, SMALL_SEGMENT = 4 << 20, LARGE_SEGMENT = 128 << 20, BINS = 64 };
/* Idle segments go back to the system once the cache holds this much more than twice the most it has had in use. */
#define SLACK ((size_t)512 << 20)

typedef struct skf__block {
    char *data;
    size_t bytes;
    bool used, small;
    struct skf__arena *cache;
    struct skf__block *left, *right; /* its neighbours in the segment */
    struct skf__block *next, **link; /* in its bin, while it is free */
} block;

typedef struct skf__arena {
    block *bins[2][BINS]; /* by `small`, and by the size's highest bit */
    size_t reserved, used, most_used;
    skf__device *device;
    int64_t used_blocks;
    block *held;    /* of an open arena: see skf__arena_open() */
    bool abandoned; /* an arena that lasts only until its blocks are freed */
    bool exact;     /* each block is a segment of just the size asked for, so that a memory checker sees its ends */
} cache;

static __thread cache *open_arena __attribute__((tls_model("initial-exec")));

static size_t round_up(size_t bytes, size_t multiple)
{
    return (bytes + multiple - 1) / multiple * multiple;
}

static int bin_of(size_t bytes)
{
    return 63 - __builtin_clzll(bytes);
}

static void add_free(cache *c, block *b)
{
    b->used = false;
    b->link = &c->bins[b->small][bin_of(b->bytes)];
    b->next = *b->link;
    if (b->next)
        b->next->link = &b->next;
    *b->link = b;
}

static void remove_free(block *b)
{
    *b->link = b->next;
    if (b->next)
        b->next->link = b->link;
}

/* The lower address wins a tie, so that a repeated step finds the same places. */
static block *best_fit(const cache *c, size_t bytes, bool small)
{
    block *best = NULL;
    for (int bin = bin_of(bytes); bin < BINS && !best; bin++)
        for (block *b = c->bins[small][bin]; b; b = b->next)
            if (b->bytes >= bytes &&
                (!best || b->bytes < best->bytes || (b->bytes == best->bytes && b->data < best->data)))
                best = b;
    return best;
}

static void release_idle_segments(cache *c)
{
    for (int i = 0; c && i < 2 * BINS; i++) {
        for (block *b = c->bins[i / BINS][i % BINS], *next; b; b = next) {
            next = b->next;
            if (b->left || b->right)
                continue;
            remove_free(b);
            c->reserved -= b->bytes;
            UNGUARD(c->device, b->data, b->bytes);
            c->device->backend->unreserve(c->device, b->data);
            skf__free(b);
        }
    }
}

static block *new_segment(cache *c, size_t bytes, bool small)
{
    skf__device *device = c->device;
    if (c == device->cache && c->reserved > 2 * c->most_used + SLACK)
        release_idle_segments(device->cache);
    size_t size = small ? SMALL_SEGMENT : bytes < LARGE_SEGMENT ? LARGE_SEGMENT : round_up(bytes, SMALL_SEGMENT);
    if (c->exact)
        size = bytes;
    block *b = skf__try_malloc(sizeof *b);
    char *data = b ? device->backend->reserve(device, size) : NULL;
    if (b && !data) {
        release_idle_segments(device->cache);
        size = bytes;
        data = device->backend->reserve(device, size);
    }
    if (!data) {
        skf__free(b);
        return NULL;
    }
    GUARD(device, data, size);
    *b = (block){.data = data, .bytes = size, .small = small, .cache = c};
    c->reserved += size;
    add_free(c, b);
    return b;
}

/* Frees what lies past the first `bytes`. */
static bool split(cache *c, block *b, size_t bytes)
{
    if (b->bytes == bytes)
        return true;
    block *rest = skf__try_malloc(sizeof *rest);
    if (!rest)
        return false;
    *rest = (block){b->data + bytes, b->bytes - bytes, .small = b->small, c, .left = b, .right = b->right};
    if (rest->right)
        rest->right->left = rest;
    b->right = rest;
    b->bytes = bytes;
    add_free(c, rest);
    return true;
}

static cache *new_cache(skf__device *device)
{
    cache *c = skf__try_malloc(sizeof *c);
    if (c)
        *c = (cache){.device = device, .exact = !device->is_host && skf__switch("SKIFF_EXACT_ALLOCATIONS", false)};
    return c;
}

static skf__device *cached_host; /* once it has taken a block; atomic */

bool skf__reclaim_host_memory(void)
{
    skf__device *host = __atomic_load_n(&cached_host, __ATOMIC_ACQUIRE);
    return host && skf__trim_cache(host);
}

static block *take_block(skf__device *device, size_t bytes)
{
    if (!device->cache && device->is_host)
        __atomic_store_n(&cached_host, device, __ATOMIC_RELEASE);
    if (!device->cache && !(device->cache = new_cache(device)))
        return NULL;
    cache *c = open_arena && open_arena->device == device ? open_arena : device->cache;
    if (!c->exact)
        bytes = round_up(bytes + GUARD_BYTES, GRAIN);
    const bool small = bytes < SMALL_BLOCK;
    block *b = best_fit(c, bytes, small);
    if (!b || (c->exact && b->bytes != bytes))
        b = new_segment(c, bytes, small);
    if (!b)
        return NULL;
    remove_free(b);
    if (!split(c, b, bytes)) {
        add_free(c, b);
        return NULL;
    }
    b->used = true;
    c->used += bytes;
    c->used_blocks++;
    if (c->used > c->most_used)
        c->most_used = c->used;
    return b;
}

bool skf__trim_cache(skf__device *device)
{
    skf__lock(SKF__LOCK_CACHES);
    const size_t reserved = device->cache ? device->cache->reserved : 0;
    release_idle_segments(device->cache);
    const bool released = device->cache && device->cache->reserved < reserved;
    skf__unlock(SKF__LOCK_CACHES);
    return released;
}

skf__memory skf__allocate(skf__device *device, size_t bytes)
{
    skf__lock(SKF__LOCK_CACHES);
    block *b = bytes < PTRDIFF_MAX ? take_block(device, bytes + !bytes) : NULL;
    const size_t used = device->cache ? device->cache->used : 0;
    skf__unlock(SKF__LOCK_CACHES);
    if (!b) {
        skf__raise(SKF_ENOMEM, "allocate", "out of memory on %s for %zu bytes, with %zu MiB in use", device->name,
                   bytes, used >> 20);
        return (skf__memory){0};
    }
    UNGUARD(device, b->data, bytes);
    return (skf__memory){b->data, b};
}

static void absorb_right(block *b)
{
    block *right = b->right;
    b->bytes += right->bytes;
    b->right = right->right;
    if (b->right)
        b->right->left = b;
    skf__free(right);
}

static void drain(cache *abandoned)
{
    release_idle_segments(abandoned);
    if (abandoned->reserved == 0)
        skf__free(abandoned);
}

void skf__deallocate(skf__memory *memory)
{
    block *b = memory->block;
    if (!b)
        return;
    *memory = (skf__memory){0};
    cache *c = b->cache;
    if (open_arena && open_arena != c && open_arena->device == c->device) {
        b->next = open_arena->held;
        open_arena->held = b;
        return;
    }
    GUARD(c->device, b->data, b->bytes);
    skf__lock(SKF__LOCK_CACHES);
    c->used_blocks--;
    c->used -= b->bytes;
    if (b->right && !b->right->used) {
        remove_free(b->right);
        absorb_right(b);
    }
    if (b->left && !b->left->used) {
        b = b->left;
        remove_free(b);
        absorb_right(b);
    }
    add_free(c, b);
    if (c->abandoned)
        drain(c);
    else if (c->exact && c == c->device->cache) /* an arena's graph still uses what it has freed */
        release_idle_segments(c);
    skf__unlock(SKF__LOCK_CACHES);
}

skf__arena *skf__arena_open(skf__device *device)
{
    open_arena = new_cache(device);
    if (!open_arena)
        skf__raise(SKF_ENOMEM, "allocate", "out of host memory for an arena");
    return open_arena;
}

int64_t skf__arena_close(skf__arena *arena)
{
    open_arena = NULL;
    int64_t growth = arena->used_blocks;
    for (; arena->held; growth--) {
        block *b = arena->held;
        arena->held = b->next;
        skf__deallocate(&(skf__memory){b->data, b});
    }
    return growth;
}

void skf__arena_abandon(skf__arena *arena)
{
    if (!arena)
        return;
    skf__lock(SKF__LOCK_CACHES);
    arena->abandoned = true;
    drain(arena);
    skf__unlock(SKF__LOCK_CACHES);
}

static void release_data(skf__buffer *buffer)
{
    __atomic_fetch_sub(&buffer->device->live_bytes, (int64_t)buffer->bytes, __ATOMIC_RELAXED);
    if (buffer->owner)
        skf__deallocate(&(skf__memory){buffer->data, buffer->owner});
    else
        skf__free_list_give(buffer->data, buffer->bytes + !buffer->bytes);
}

bool skf__arena_holds(const skf__arena *arena, const skf__buffer *buffer)
{
    return buffer->release == release_data && buffer->owner && ((const block *)buffer->owner)->cache == arena;
}

bool skf__buffer_allocate(skf__buffer *buffer)
{
    skf__device *device = buffer->device;
    const skf__memory memory = device->is_host && buffer->bytes <= SKF__FREE_LIST_LARGEST
                                   ? (skf__memory){skf__free_list_take(buffer->bytes + !buffer->bytes), NULL}
                                   : skf__allocate(device, buffer->bytes);
    if (!memory.data)
        return false;
    buffer->data = memory.data;
    buffer->owner = memory.block;
    buffer->release = release_data;
    const int64_t live = __atomic_add_fetch(&device->live_bytes, (int64_t)buffer->bytes, __ATOMIC_RELAXED);
    int64_t peak = __atomic_load_n(&device->peak_bytes, __ATOMIC_RELAXED);
    while (live > peak &&
           !__atomic_compare_exchange_n(&device->peak_bytes, &peak, live, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        continue;
    if (SKF__UNLIKELY(live > peak))
        skf__note_growth(live - peak);
    return true;
}
