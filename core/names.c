/* Bounded sets of strings, each kept once. */
#include "core/names.h"

#include "core/lock.h"

#include <string.h>

enum { MOST_NAMES = 65536 };

skf__name *skf__names_add(skf__names *names, const char *text, size_t longest)
{
    const size_t length = strnlen(text, longest);
    skf__name *name;
    HASH_FIND(hh, *names, text, length, name);
    if (name || HASH_COUNT(*names) == MOST_NAMES || !(name = skf__try_malloc(sizeof *name + length + 1)))
        return name;
    name->value = NULL;
    memcpy(name->text, text, length);
    name->text[length] = '\0';
    HASH_ADD_KEYPTR(hh, *names, name->text, length, name);
    if (SKF__WAS_ADDED(name))
        return name;
    skf__free(name);
    return NULL;
}

void skf__names_clear(skf__names *names)
{
    skf__name *name = *names;
    HASH_CLEAR(hh, *names);
    for (skf__name *next; name; name = next) {
        next = name->hh.next;
        skf__free(name);
    }
}

const char *skf__intern(const char *text)
{
    static skf__names interned;
    skf__lock(SKF__LOCK_NAMES);
    const skf__name *name = skf__names_add(&interned, text, SKF__LONGEST_NAME);
    skf__unlock(SKF__LOCK_NAMES);
    return name ? name->text : "(other)";
}
