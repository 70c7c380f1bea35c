/* Bounded sets of strings, each kept once. */
#include "core/names.h"

#include "core/hash.h"
#include "core/lock.h"

enum { MOST_NAMES = 65536, FEWEST_SLOTS = 64 };

/* The slot that holds this text, or else the empty one where it belongs. */
static skf__name **slot_of(const skf__names *names, const char *text, size_t length)
{
    uint64_t hash = length;
    for (size_t i = 0; i < length; i++)
        hash = skf__mix(hash, (unsigned char)text[i]);
    for (;; hash++) {
        skf__name **slot = &names->slots[hash & (names->slot_count - 1)];
        if (!*slot || (strncmp((*slot)->text, text, length) == 0 && (*slot)->text[length] == '\0'))
            return slot;
    }
}

static bool grow(skf__names *names)
{
    skf__names grown = {NULL, names->count, names->slots ? 2 * names->slot_count : FEWEST_SLOTS};
    if (!(grown.slots = skf__try_malloc(grown.slot_count * sizeof *grown.slots)))
        return false;
    memset(grown.slots, 0, grown.slot_count * sizeof *grown.slots);
    for (size_t i = 0; names->slots && i < names->slot_count; i++)
        if (names->slots[i])
            *slot_of(&grown, names->slots[i]->text, strlen(names->slots[i]->text)) = names->slots[i];
    skf__free(names->slots);
    *names = grown;
    return true;
}

skf__name *skf__names_add(skf__names *names, const char *text, size_t longest)
{
    const size_t length = strnlen(text, longest);
    skf__name *name = names->slots ? *slot_of(names, text, length) : NULL;
    if (name || names->count == MOST_NAMES)
        return name;
    const bool has_room = names->slots && 2 * names->count < names->slot_count;
    if (!(has_room || grow(names)) || !(name = skf__try_malloc(sizeof *name + length + 1)))
        return NULL;
    name->value = NULL;
    memcpy(name->text, text, length);
    name->text[length] = '\0';
    names->count++;
    return *slot_of(names, text, length) = name;
}

void skf__names_clear(skf__names *names)
{
    for (size_t i = 0; i < names->slot_count; i++)
        skf__free(names->slots[i]);
    skf__free(names->slots);
    *names = (skf__names){0};
}

const char *skf__intern(const char *text)
{
    static skf__names interned;
    skf__lock(SKF__LOCK_NAMES);
    const skf__name *name = skf__names_add(&interned, text, SKF__LONGEST_NAME);
    skf__unlock(SKF__LOCK_NAMES);
    return name ? name->text : "(other)";
}
