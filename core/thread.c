/* The life of a thread's state, and the calls that set its modes. */
#include "core/thread.h"

#include "core/free_list.h"
#include "core/handle.h"
#include "core/observe/profile.h"
#include "core/sync.h"

#include <stdlib.h>
#include <time.h>

__thread skf__thread *skf__this_thread __attribute__((tls_model("initial-exec")));

static skf__once_flag once = SKF__ONCE_INIT;
static skf__thread_key exit_key;
static uint32_t last_id, fork_depth;
/* For one thread at a time whose state could not be allocated. */
static skf__thread spare;
static bool spare_is_taken; /* atomic */

/* Not from the replaceable allocator, whose failures this state has to record. A thread without one could not even be
 * told of an error, so it waits for memory, or for the spare. */
static skf__thread *new_state(void)
{
    for (;;) {
        skf__thread *state = calloc(1, sizeof *state);
        if (state)
            return state;
        if (!__atomic_exchange_n(&spare_is_taken, true, __ATOMIC_ACQUIRE))
            return memset(&spare, 0, sizeof spare);
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
}

static void thread_exit(void *state)
{
    skf__release_handles();
    skf__free_list_drain();
    skf__this_thread = NULL;
    free(((skf__thread *)state)->spans);
    if (state == &spare)
        __atomic_store_n(&spare_is_taken, false, __ATOMIC_RELEASE);
    else
        free(state);
}

static void after_fork(void)
{
    fork_depth++;
}

static void start_process(void)
{
    skf__thread_key_init(&exit_key, thread_exit);
    skf__at_fork(NULL, NULL, after_fork);
}

skf__thread *skf__thread_start(void)
{
    skf__once(&once, start_process);
    skf__thread *self = new_state();
    self->id = __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED);
    self->frame = self->frames;
    self->modes.flags = SKF__MODE_GRAD | SKF__MODE_AUTOTUNE | SKF__MODE_TF32_CONV |
                        (skf__switch("SKIFF_FUSION", true) ? SKF__MODE_FUSION : 0);
    self->modes.amp_level = SKF_AMP_O0;
    const char *log = getenv("SKIFF_LOG");
    if (log && *log && *log != '0') {
        self->modes.log_level = *log == '2' || *log == '3' ? *log - '0' : *log > '3' && *log <= '9' ? 3 : 1;
        self->modes.flags |= SKF__MODE_LOG;
    }
    self->modes.flags |= skf__switch("SKIFF_CHECK_FINITE", false) ? SKF__MODE_CHECK_FINITE : 0;
    skf__this_thread = self;
    skf__thread_key_set(exit_key, self);
    if (self->id == 1)
        skf__profile_from_environment();
    return self;
}

uint32_t skf__fork_depth(void)
{
    skf__once(&once, start_process);
    return fork_depth;
}

skf__modes *skf__change_modes(void)
{
    skf__thread *self = skf__self();
    if (!self->frame->modes_changed) {
        self->frame->modes = self->modes;
        self->frame->modes_changed = true;
    }
    return &self->modes;
}

void skf__set_mode(uint32_t flags, bool on)
{
    const uint32_t now = skf__self()->modes.flags, wanted = on ? now | flags : now & ~flags;
    if (wanted != now)
        skf__change_modes()->flags = wanted;
}

void skf_set_grad(bool on)
{
    skf__set_mode(SKF__MODE_GRAD, on);
}

void skf_set_fusion(bool on)
{
    skf__set_mode(SKF__MODE_FUSION, on && skf__switch("SKIFF_FUSION", true));
}

void skf_set_deterministic(bool on)
{
    skf__set_mode(SKF__MODE_DETERMINISTIC, on);
}

void skf_set_tf32(bool convolutions, bool matmul)
{
    skf__set_mode(SKF__MODE_TF32_CONV, convolutions);
    skf__set_mode(SKF__MODE_TF32_MATMUL, matmul);
}
