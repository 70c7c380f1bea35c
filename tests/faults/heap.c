/* Replaces malloc for the whole process, and wraps the library's own allocators at link time. */
#include "tests/faults/heap.h"

#include "core/free_list.h"
#include "core/handle.h"
#include "device/allocator.h"

#include <errno.h>
#include <jansson.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>

/* These run before AddressSanitizer has started, too. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))
#ifdef __SANITIZE_ADDRESS__
#define REAL(name) __interceptor_##name
#else
#define REAL(name) __libc_##name
#endif
void *REAL(malloc)(size_t bytes);
void *REAL(calloc)(size_t count, size_t size);
void *REAL(realloc)(void *block, size_t bytes);
void REAL(free)(void *block);

enum { MOST_RANGES = 32, SLOTS = 1 << 22 };

static struct {
    uintptr_t start, bytes;
} watched_code[MOST_RANGES];
static size_t range_count;
static bool failing; /* atomic */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* A hash set of addresses, complemented so that LeakSanitizer does not take them for references. */
static uintptr_t blocks[SLOTS];
static size_t block_count, requested_bytes;

static int add_ranges(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    static const char *const libraries[] = {
        "/libjansson", "/libprotobuf-c", "/libz.so", "/libpng", "/libjpeg", "/libuv",
#ifndef __SANITIZE_ADDRESS__ /* which starts each thread with a call to libc that must not fail */
        "/libc.so",
#endif
    };
    bool wanted = object->dlpi_name[0] == '\0'; /* the program, with skiff in it */
    for (size_t i = 0; i < SKF__COUNT(libraries); i++)
        wanted |= strstr(object->dlpi_name, libraries[i]) != NULL;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; wanted && part < object->dlpi_phdr + object->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD && part->p_flags & PF_X && range_count < MOST_RANGES) {
            watched_code[range_count].start = object->dlpi_addr + part->p_vaddr;
            watched_code[range_count++].bytes = part->p_memsz;
        }
    return 0;
}

void heap_watch(void)
{
    if (range_count == 0)
        dl_iterate_phdr(add_ranges, NULL);
}

UNCHECKED static bool is_watched(const void *caller)
{
    for (size_t i = 0; i < range_count; i++)
        if ((uintptr_t)caller - watched_code[i].start < watched_code[i].bytes)
            return true;
    return false;
}

static bool refuses(void)
{
    const bool refused = __atomic_load_n(&failing, __ATOMIC_SEQ_CST) && countdown_refuses();
    if (refused)
        errno = ENOMEM;
    return refused;
}

/* Where the key is, or would go. */
static size_t slot_of(uintptr_t key)
{
    size_t slot = key / 16 % SLOTS;
    while (blocks[slot] && blocks[slot] != key)
        slot = (slot + 1) % SLOTS;
    return slot;
}

static void *remember(void *block, size_t bytes)
{
    pthread_mutex_lock(&lock);
    requested_bytes += bytes;
    if (block) {
        blocks[slot_of(~(uintptr_t)block)] = ~(uintptr_t)block;
        block_count++;
    }
    pthread_mutex_unlock(&lock);
    return block;
}

UNCHECKED static void forget(const void *block)
{
    if (!block || range_count == 0)
        return;
    pthread_mutex_lock(&lock);
    size_t slot = slot_of(~(uintptr_t)block);
    if (blocks[slot]) {
        blocks[slot] = 0;
        block_count--;
        /* The gap would hide the keys behind it. */
        for (uintptr_t key; (key = blocks[slot = (slot + 1) % SLOTS]);) {
            blocks[slot] = 0;
            blocks[slot_of(key)] = key;
        }
    }
    pthread_mutex_unlock(&lock);
}

#pragma GCC visibility push(default)
#ifdef __SANITIZE_ADDRESS__
/* The leak check passes over the loader's own blocks. It tells them by malloc's caller, which is always this file. */
const char *__lsan_default_suppressions(void)
{
    return "leak:ld-linux";
}
#endif

UNCHECKED void *malloc(size_t bytes)
{
    if (!is_watched(__builtin_return_address(0)))
        return REAL(malloc)(bytes);
    return refuses() ? NULL : remember(REAL(malloc)(bytes), bytes);
}

UNCHECKED void *calloc(size_t count, size_t size)
{
    if (!is_watched(__builtin_return_address(0)))
        return REAL(calloc)(count, size);
    return refuses() ? NULL : remember(REAL(calloc)(count, size), count * size);
}

UNCHECKED void *realloc(void *block, size_t bytes)
{
    const bool watched = is_watched(__builtin_return_address(0));
    if (watched && refuses())
        return NULL;
    forget(block);
    return watched ? remember(REAL(realloc)(block, bytes), bytes) : REAL(realloc)(block, bytes);
}

UNCHECKED void free(void *block)
{
    forget(block);
    REAL(free)(block);
}
#pragma GCC visibility pop

size_t heap_live_blocks(void)
{
    skf_empty_cache();
    return block_count;
}

size_t heap_requested_bytes(void)
{
    const size_t bytes = requested_bytes;
    requested_bytes = 0;
    return bytes;
}

void heap_fail_after(int64_t allowed, bool lasting)
{
    heap_watch();
    if (skf__this_thread) /* otherwise the thread's own state is yet to be allocated */
        skf_empty_cache();
    for (size_t i = 0; skf__this_thread && i < SKF__FREE_LIST_CLASSES; i++)
        skf__self()->free_lists[i].count = SKF__FREE_LIST_CLASS_BYTES; /* an empty pool that looks full keeps nothing */
    countdown_start(allowed, lasting);
    __atomic_store_n(&failing, true, __ATOMIC_SEQ_CST);
}

bool heap_failed(void)
{
    __atomic_store_n(&failing, false, __ATOMIC_SEQ_CST);
    skf__free_list_drain();
    return countdown_stop();
}

/* jansson's parser does not survive every failure, so it meets none here. tests/formats/json_test.c has those it does.
 */
__typeof__(json_load_callback) __real_json_load_callback, __wrap_json_load_callback;
json_t *__wrap_json_load_callback(json_load_callback_t supply, void *state, size_t flags, json_error_t *error)
{
    const bool was_failing = __atomic_exchange_n(&failing, false, __ATOMIC_SEQ_CST);
    json_t *value = __real_json_load_callback(supply, state, flags, error);
    __atomic_store_n(&failing, was_failing, __ATOMIC_SEQ_CST);
    return value;
}

static bool has_room(void)
{
    return !refuses() || skf__fail(SKF_ENOMEM, "allocate", "out of memory, as the test asked");
}

__typeof__(skf__allocate) __real_skf__allocate, __wrap_skf__allocate;
skf__memory __wrap_skf__allocate(skf__device *device, size_t bytes)
{
    return has_room() ? __real_skf__allocate(device, bytes) : (skf__memory){0};
}

__typeof__(skf__buffer_allocate) __real_skf__buffer_allocate, __wrap_skf__buffer_allocate;
bool __wrap_skf__buffer_allocate(skf__buffer *buffer)
{
    return (buffer->bytes <= SKF__FREE_LIST_LARGEST || has_room()) && __real_skf__buffer_allocate(buffer);
}

static skf__tensor *if_room(skf__tensor *t)
{
    if (!t || has_room())
        return t;
    skf__release(t);
    return NULL;
}

__typeof__(skf__handle) __real_skf__handle, __wrap_skf__handle;
skf_tensor __wrap_skf__handle(skf__tensor *t)
{
    return __real_skf__handle(if_room(t));
}

__typeof__(skf__borrowed_handle) __real_skf__borrowed_handle, __wrap_skf__borrowed_handle;
skf_tensor __wrap_skf__borrowed_handle(skf__tensor *t)
{
    return __real_skf__borrowed_handle(if_room(t));
}
