/* A fork takes every lock, so that it catches no thread halfway through what one guards. */
#include "core/lock.h"

#include <pthread.h>

static pthread_mutex_t locks[SKF__LOCKS] = {[0 ... SKF__LOCKS - 1] = PTHREAD_MUTEX_INITIALIZER};

static void lock_all(void)
{
    for (int i = 0; i < SKF__LOCKS; i++)
        pthread_mutex_lock(&locks[i]);
}

static void unlock_all(void)
{
    for (int i = 0; i < SKF__LOCKS; i++)
        pthread_mutex_unlock(&locks[i]);
}

static void survive_forks(void)
{
    pthread_atfork(lock_all, unlock_all, unlock_all);
}

void skf__lock(skf__lock_id lock)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, survive_forks);
    pthread_mutex_lock(&locks[lock]);
}

void skf__unlock(skf__lock_id lock)
{
    pthread_mutex_unlock(&locks[lock]);
}
