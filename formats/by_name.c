/* Sorts and searches by name. */
#include "formats/by_name.h"

#include <stdlib.h>
#include <string.h>

static int by_name(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

const char *skf__sort_by_name(void *items, size_t count, size_t size)
{
    qsort(items, count, size, by_name);
    for (size_t i = 1; i < count; i++) {
        const void *item = (char *)items + i * size;
        if (by_name((const char *)item - size, item) == 0)
            return *(const char *const *)item;
    }
    return NULL;
}

void *skf__find_by_name(const char *name, const void *items, size_t count, size_t size)
{
    return bsearch(&name, items, count, size, by_name);
}
