/* Bounded sets of strings, each kept once. */
#include "core/names.h"

#include "core/lock.h"
#include "core/memory.h"

#include <string.h>

enum { MOST_NAMES = 65536 };

skf__name *skf__names_add(skf__names *names, const char *text, size_t longest)
{
    const size_t length = strnlen(text, longest);
    uint32_t hash = 2166136261U;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (uint8_t)text[i]) * 16777619U;
    skf__name **bucket = &names->buckets[hash % SKF__NAME_BUCKETS];
    for (skf__name *name = *bucket; name; name = name->next)
        if (strncmp(name->text, text, length) == 0 && name->text[length] == '\0')
            return name;
    skf__name *name = names->count < MOST_NAMES ? skf__try_malloc(sizeof *name + length + 1) : NULL;
    if (!name)
        return NULL;
    *name = (skf__name){*bucket, NULL};
    memcpy(name->text, text, length);
    name->text[length] = '\0';
    names->count++;
    return *bucket = name;
}

void skf__names_clear(skf__names *names)
{
    for (size_t i = 0; i < SKF__NAME_BUCKETS; i++) {
        for (skf__name *name; (name = names->buckets[i]);) {
            names->buckets[i] = name->next;
            skf__free(name);
        }
    }
    names->count = 0;
}

const char *skf__intern(const char *text)
{
    static skf__names interned;
    skf__lock(SKF__LOCK_NAMES);
    const skf__name *name = skf__names_add(&interned, text, SKF__LONGEST_NAME);
    skf__unlock(SKF__LOCK_NAMES);
    return name ? name->text : "(other)";
}
