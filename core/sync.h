/* Mutexes, one-time starts, and hooks for a fork or a thread's exit: all that skiff asks of libc's threads. */
#ifndef SKF_CORE_SYNC_H
#define SKF_CORE_SYNC_H

#include <pthread.h>
#include <stdbool.h>

/* A fork may catch one of these held. Those of core/lock.h are always open in the child. */
typedef pthread_mutex_t skf__mutex;
#define SKF__MUTEX_INIT PTHREAD_MUTEX_INITIALIZER

/* For one that SKF__MUTEX_INIT cannot start. The thread that holds a recursive one may take it again. */
static inline void skf__mutex_init(skf__mutex *mutex, bool recursive)
{
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_settype(&kind, recursive ? PTHREAD_MUTEX_RECURSIVE : PTHREAD_MUTEX_DEFAULT);
    pthread_mutex_init(mutex, &kind);
    pthread_mutexattr_destroy(&kind);
}

static inline void skf__mutex_lock(skf__mutex *mutex)
{
    pthread_mutex_lock(mutex);
}

static inline void skf__mutex_unlock(skf__mutex *mutex)
{
    pthread_mutex_unlock(mutex);
}

typedef pthread_once_t skf__once_flag;
#define SKF__ONCE_INIT PTHREAD_ONCE_INIT

/* The first call with this flag runs `start`, and the others wait until it has returned. */
static inline void skf__once(skf__once_flag *flag, void (*start)(void))
{
    pthread_once(flag, start);
}

/* Any of the three may be NULL. */
static inline void skf__at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void))
{
    pthread_atfork(before, in_parent, in_child);
}

/* A pointer for each thread, NULL at first. */
typedef pthread_key_t skf__thread_key;

/* `at_exit` receives the pointer of each thread that ends with one. */
static inline bool skf__thread_key_init(skf__thread_key *key, void (*at_exit)(void *value))
{
    return pthread_key_create(key, at_exit) == 0;
}

static inline void *skf__thread_key_get(skf__thread_key key)
{
    return pthread_getspecific(key);
}

static inline bool skf__thread_key_set(skf__thread_key key, void *value)
{
    return pthread_setspecific(key, value) == 0;
}

#endif
