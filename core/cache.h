/* A bounded cache of what a library builds for each shape of call, which allocates nothing and raises no error. */
#ifndef SKF_CORE_CACHE_H
#define SKF_CORE_CACHE_H

#include <stdbool.h>
#include <stdint.h>

enum { SKF__KEY_WORDS = 40, SKF__CACHE_ENTRIES = 1024 };

/* Everything that a value depends on, in any order that is fixed for its kind. Unused words are zero. */
typedef struct {
    int64_t word[SKF__KEY_WORDS];
} skf__cache_key;

typedef struct skf__cache_entry {
    skf__cache_key key;
    void *value;                  /* NULL: the library has nothing for this key */
    void (*destroy)(void *value); /* or NULL */
    bool pinned;                  /* it never makes room for another */
    uint64_t last_use;
    struct skf__cache_entry *next; /* in its bucket */
} skf__cache_entry;

/* All zeros is empty. It is for one thread at a time. */
typedef struct {
    int32_t count;
    uint64_t clock;
    skf__cache_entry *buckets[SKF__CACHE_ENTRIES];
    skf__cache_entry entries[SKF__CACHE_ENTRIES];
} skf__cache;

skf__cache_entry *skf__cache_find(skf__cache *cache, const skf__cache_key *key);
/* Takes a value under a new key. In a full cache it replaces the unpinned one that was used longest ago. If all are
 * pinned, it destroys the value and returns NULL. */
skf__cache_entry *skf__cache_add(skf__cache *cache, const skf__cache_key *key, void *value,
                                 void (*destroy)(void *value));
void skf__cache_unpin(skf__cache *cache);
/* Destroys every value, after which the cache is not used again. */
void skf__cache_destroy(skf__cache *cache);

#endif
