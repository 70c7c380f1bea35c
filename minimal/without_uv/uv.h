/* The few calls of libuv that skiff makes, on the C library's threads. As libuv's do, they return a negated errno. */
#ifndef SKF_MINIMAL_WITHOUT_UV_UV_H
#define SKF_MINIMAL_WITHOUT_UV_UV_H

#include <pthread.h>
#include <stdint.h>
#include <string.h>

typedef pthread_t uv_thread_t;
typedef pthread_mutex_t uv_mutex_t;
typedef pthread_cond_t uv_cond_t;
typedef void (*uv_thread_cb)(void *argument);

#define uv_mutex_init(mutex) (-pthread_mutex_init(mutex, NULL))
#define uv_mutex_lock pthread_mutex_lock
#define uv_mutex_unlock pthread_mutex_unlock
#define uv_mutex_destroy pthread_mutex_destroy
#define uv_cond_wait pthread_cond_wait
#define uv_cond_signal pthread_cond_signal
#define uv_cond_broadcast pthread_cond_broadcast
#define uv_cond_destroy pthread_cond_destroy
#define uv_thread_join(thread) pthread_join(*(thread), NULL)
#define uv_strerror(code) strerror(-(code))

int uv_thread_create(uv_thread_t *thread, uv_thread_cb run, void *argument);
int uv_cond_init(uv_cond_t *condition);
int uv_cond_timedwait(uv_cond_t *condition, uv_mutex_t *mutex, uint64_t nanoseconds);
uint64_t uv_hrtime(void);

#endif
