/* The threads that skiff starts, which are libuv's, as are the locks and conditions of their queues. */
#ifndef SKF_CORE_WORKER_H
#define SKF_CORE_WORKER_H

#include "core/error.h"

#include <signal.h>
#include <uv.h>

/* The thread inherits a mask that leaves signals from outside to the program's own threads. Returns libuv's status. */
static inline int skf__spawn(uv_thread_t *thread, uv_thread_cb run, void *argument)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF};
    sigset_t blocked, old;
    sigfillset(&blocked);
    for (size_t i = 0; i < SKF__COUNT(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &old);
    const int code = uv_thread_create(thread, run, argument);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    return code;
}

/* The same, where a failure is an error. */
static inline bool skf__start_worker(uv_thread_t *thread, uv_thread_cb run, void *argument, const char *who)
{
    const int code = skf__spawn(thread, run, argument);
    return code == 0 || skf__fail(SKF_ENOMEM, who, "cannot start a worker thread: %s", uv_strerror(code));
}

#endif
