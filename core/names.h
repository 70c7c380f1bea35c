/* Bounded sets of strings, each kept once. */
#ifndef SKF_CORE_NAMES_H
#define SKF_CORE_NAMES_H

#include "core/memory.h"

enum { SKF__LONGEST_NAME = 200 };

typedef struct {
    void *value; /* the owner's; NULL at first */
    char text[];
} skf__name;

/* All zeros is empty. */
typedef struct {
    skf__name **slots; /* probed linearly, and at most half full */
    size_t count, slot_count;
} skf__names;

/* The entry for the first `longest` bytes of `text`. NULL, with no error raised, if the set is full or memory is out.
 */
skf__name *skf__names_add(skf__names *names, const char *text, size_t longest);
void skf__names_clear(skf__names *names);

/* A copy that lasts as long as the process, for any thread. Once there are too many, a placeholder. */
const char *skf__intern(const char *text);

#endif
