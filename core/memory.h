/* Host memory, through the replaceable allocator. Each call that returns NULL has raised SKF_ENOMEM. */
#ifndef SKF_CORE_MEMORY_H
#define SKF_CORE_MEMORY_H

#include "core/error.h"

void *skf__malloc(size_t bytes);
void *skf__calloc(size_t count, size_t size);
char *skf__strdup(const char *text);
void skf__free(void *block);
/* Like skf__malloc, but empties no cache and raises nothing: for callers that have another way. */
void *skf__try_malloc(size_t bytes);

/* Makes room for `needed` items in a growing array. On failure the array is as it was. */
#define SKF__RESERVE(items, capacity, needed) \
    ((size_t)(needed) <= (capacity) || skf__grow(&(items), &(capacity), (size_t)(needed), sizeof(__typeof__(*(items)))))
bool skf__grow(void *items_pointer, size_t *capacity, size_t needed, size_t item_size);

#endif
