/* A fork takes every lock, so that it catches no thread halfway through what one guards. */
#include "core/lock.h"

#include "core/sync.h"

static skf__mutex locks[SKF__LOCKS] = {[0 ... SKF__LOCKS - 1] = SKF__MUTEX_INIT};

static void lock_all(void)
{
    for (int i = 0; i < SKF__LOCKS; i++)
        skf__mutex_lock(&locks[i]);
}

static void unlock_all(void)
{
    for (int i = 0; i < SKF__LOCKS; i++)
        skf__mutex_unlock(&locks[i]);
}

static void survive_forks(void)
{
    skf__at_fork(lock_all, unlock_all, unlock_all);
}

void skf__lock(skf__lock_id lock)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, survive_forks);
    skf__mutex_lock(&locks[lock]);
}

void skf__unlock(skf__lock_id lock)
{
    skf__mutex_unlock(&locks[lock]);
}
