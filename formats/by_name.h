/* Arrays of structs that start with a pointer to their name. */
#ifndef SKF_FORMATS_BY_NAME_H
#define SKF_FORMATS_BY_NAME_H

#include <stddef.h>

/* Sorts them, and returns a name that two of them have, or NULL. */
const char *skf__sort_by_name(void *items, size_t count, size_t size);
/* The one with this name among sorted ones, or NULL. */
void *skf__find_by_name(const char *name, const void *items, size_t count, size_t size);

#endif
