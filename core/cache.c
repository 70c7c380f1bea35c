/* A chained hash table in fixed memory, which gives up the entry that was used longest ago. */
#include "core/cache.h"

#include "core/hash.h"

/* The link that leads to this key's entry, or else the NULL that ends its bucket. */
static skf__cache_entry **link_to(skf__cache *cache, const skf__cache_key *key)
{
    skf__cache_entry **link = &cache->buckets[skf__hash_words(key, sizeof *key) % SKF__CACHE_ENTRIES];
    while (*link && memcmp(&(*link)->key, key, sizeof *key) != 0)
        link = &(*link)->next;
    return link;
}

skf__cache_entry *skf__cache_find(skf__cache *cache, const skf__cache_key *key)
{
    skf__cache_entry *entry = *link_to(cache, key);
    if (entry)
        entry->last_use = ++cache->clock;
    return entry;
}

static void destroy_value(const skf__cache_entry *entry)
{
    if (entry->value && entry->destroy)
        entry->destroy(entry->value);
}

static skf__cache_entry *make_room(skf__cache *cache)
{
    if (cache->count < SKF__CACHE_ENTRIES)
        return &cache->entries[cache->count++];
    skf__cache_entry *oldest = NULL;
    for (skf__cache_entry *entry = cache->entries; entry < cache->entries + SKF__CACHE_ENTRIES; entry++)
        if (!entry->pinned && (!oldest || entry->last_use < oldest->last_use))
            oldest = entry;
    if (oldest) {
        *link_to(cache, &oldest->key) = oldest->next;
        destroy_value(oldest);
    }
    return oldest;
}

skf__cache_entry *skf__cache_add(skf__cache *cache, const skf__cache_key *key, void *value,
                                 void (*destroy)(void *value))
{
    const skf__cache_entry added = {*key, value, destroy, .last_use = ++cache->clock};
    skf__cache_entry *entry = make_room(cache);
    if (!entry) {
        destroy_value(&added);
        return NULL;
    }
    *entry = added;
    return *link_to(cache, key) = entry;
}

void skf__cache_unpin(skf__cache *cache)
{
    for (int32_t i = 0; i < cache->count; i++)
        cache->entries[i].pinned = false;
}

void skf__cache_destroy(skf__cache *cache)
{
    for (int32_t i = 0; i < cache->count; i++)
        destroy_value(&cache->entries[i]);
}
