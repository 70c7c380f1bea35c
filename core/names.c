/* Bounded sets of strings, each kept once. */
#include "core/names.h"

#include "core/memory.h"

#include <pthread.h>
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

static pthread_mutex_t intern_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_names(void)
{
    pthread_mutex_lock(&intern_lock);
}

static void unlock_names(void)
{
    pthread_mutex_unlock(&intern_lock);
}

static void survive_forks(void)
{
    pthread_atfork(lock_names, unlock_names, unlock_names);
}

const char *skf__intern(const char *text)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static skf__names interned;
    pthread_once(&once, survive_forks);
    lock_names();
    const skf__name *name = skf__names_add(&interned, text, SKF__LONGEST_NAME);
    unlock_names();
    return name ? name->text : "(other)";
}
