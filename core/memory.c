/* The replaceable host allocator. */
#include "core/memory.h"

#include "core/free_list.h"
#include "core/upcalls.h"

#include <stdlib.h>
#include <string.h>

static void *(*allocate_hook)(size_t) = malloc;
static void (*release_hook)(void *) = free;

skf_status skf_set_allocator(void *(*allocate)(size_t bytes), void (*release)(void *block))
{
    if (!allocate != !release) {
        skf__raise(SKF_EINVAL, "set_allocator", "give both functions, or neither");
        return skf_error();
    }
    skf__free_list_drain();
    __atomic_store_n(&allocate_hook, allocate ? allocate : malloc, __ATOMIC_RELEASE);
    __atomic_store_n(&release_hook, release ? release : free, __ATOMIC_RELEASE);
    return SKF_OK;
}

void *skf__try_malloc(size_t bytes)
{
    return bytes > PTRDIFF_MAX ? NULL : __atomic_load_n(&allocate_hook, __ATOMIC_ACQUIRE)(bytes ? bytes : 1);
}

void *skf__malloc(size_t bytes)
{
    void *block = skf__try_malloc(bytes);
    if (SKF__LIKELY(block))
        return block;
    if (!skf__reclaim_host_memory() || !(block = skf__try_malloc(bytes)))
        skf__raise(SKF_ENOMEM, "allocate", "out of host memory for %zu bytes", bytes);
    return block;
}

static size_t saturating_product(size_t a, size_t b)
{
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

void *skf__calloc(size_t count, size_t size)
{
    const size_t bytes = saturating_product(count, size);
    void *block = skf__malloc(bytes);
    return block ? memset(block, 0, bytes) : NULL;
}

char *skf__strdup(const char *text)
{
    const size_t bytes = strlen(text) + 1;
    char *copy = skf__malloc(bytes);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

void skf__free(void *block)
{
    if (block)
        __atomic_load_n(&release_hook, __ATOMIC_ACQUIRE)(block);
}

bool skf__grow(void *items_pointer, size_t *capacity, size_t needed, size_t item_size)
{
    size_t larger = *capacity < 4 ? 8 : saturating_product(*capacity, 2);
    if (larger < needed)
        larger = needed;
    void *items = skf__malloc(saturating_product(larger, item_size)), *old;
    if (!items)
        return false;
    memcpy(&old, items_pointer, sizeof old);
    if (old)
        memcpy(items, old, *capacity * item_size);
    skf__free(old);
    memcpy(items_pointer, &items, sizeof items);
    *capacity = larger;
    return true;
}

void skf__free_list_drain(void)
{
    skf__thread *self = skf__self();
    for (size_t i = 0; i < SKF__FREE_LIST_CLASSES; i++) {
        for (void **block = self->free_lists[i].first, **next; block; block = next) {
            next = *block;
            skf__free(block);
        }
        self->free_lists[i].first = NULL;
        self->free_lists[i].count = 0;
    }
}
