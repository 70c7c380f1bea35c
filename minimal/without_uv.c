/* Stands in for libuv's threads, conditions and clock. */
#include "minimal/without_uv/uv.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

enum { BILLION = 1000000000, STACK_BYTES = 8 << 20 /* musl's 128 KiB would not hold a kernel's runs */ };

typedef struct {
    uv_thread_cb run;
    void *argument;
} start;

static void *enter(void *pointer)
{
    const start own = *(start *)pointer;
    free(pointer);
    own.run(own.argument);
    return NULL;
}

int uv_thread_create(uv_thread_t *thread, uv_thread_cb run, void *argument)
{
    start *given = malloc(sizeof *given); /* as libc does for the thread itself */
    if (!given)
        return -ENOMEM;
    *given = (start){run, argument};
    pthread_attr_t kind;
    pthread_attr_init(&kind);
    pthread_attr_setstacksize(&kind, STACK_BYTES);
    const int code = pthread_create(thread, &kind, enter, given);
    pthread_attr_destroy(&kind);
    if (code != 0)
        free(given);
    return -code;
}

int uv_cond_init(uv_cond_t *condition)
{
    pthread_condattr_t kind;
    pthread_condattr_init(&kind);
    pthread_condattr_setclock(&kind, CLOCK_MONOTONIC);
    const int code = pthread_cond_init(condition, &kind);
    pthread_condattr_destroy(&kind);
    return -code;
}

uint64_t uv_hrtime(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * BILLION + (uint64_t)now.tv_nsec;
}

int uv_cond_timedwait(uv_cond_t *condition, uv_mutex_t *mutex, uint64_t nanoseconds)
{
    const uint64_t until = uv_hrtime() + nanoseconds;
    return -pthread_cond_timedwait(condition, mutex,
                                   &(struct timespec){(time_t)(until / BILLION), (long)(until % BILLION)});
}
