/* Locks of the whole process, which a forked child always finds open. */
#ifndef SKF_CORE_LOCK_H
#define SKF_CORE_LOCK_H

/* A thread that holds one may take only those that come after it. */
typedef enum {
    SKF__LOCK_FUSION,
    SKF__LOCK_GUARDS,
    SKF__LOCK_PROFILE,
    SKF__LOCK_NAMES,
    SKF__LOCK_HANDLES,
    SKF__LOCK_CACHES,
    SKF__LOCK_ERROR_HANDLER,
    SKF__LOCK_SEEDS,
    SKF__LOCK_VIEWS,
    SKF__LOCKS
} skf__lock_id;

void skf__lock(skf__lock_id lock);
void skf__unlock(skf__lock_id lock);

#endif
