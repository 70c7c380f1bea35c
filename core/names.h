/* Bounded sets of strings, each kept once. */
#ifndef SKF_CORE_NAMES_H
#define SKF_CORE_NAMES_H

#include "core/table.h"

enum { SKF__LONGEST_NAME = 200 };

typedef struct {
    UT_hash_handle hh;
    void *value; /* the owner's; NULL at first */
    char text[];
} skf__name;

typedef skf__name *skf__names; /* NULL is empty */

/* The entry for the first `longest` bytes of `text`. NULL, with no error raised, if the set is full or memory is out.
 */
skf__name *skf__names_add(skf__names *names, const char *text, size_t longest);
void skf__names_clear(skf__names *names);

/* A copy that lasts as long as the process, for any thread. Once there are too many, a placeholder. */
const char *skf__intern(const char *text);

#endif
