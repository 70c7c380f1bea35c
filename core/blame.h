/* The calls that this thread is inside, so that an error from deep down names the one that the user made. */
#ifndef SKF_CORE_BLAME_H
#define SKF_CORE_BLAME_H

#include <stddef.h>

typedef struct skf__blame {
    const struct skf__blame *outer;
    const char *who;
    /* If set, writes what the call works on, such as a module's path, and returns `text`. */
    const char *(*describe)(const void *subject, char *text, size_t size);
    const void *subject;
} skf__blame;

extern __thread const skf__blame *skf__innermost_blame __attribute__((tls_model("initial-exec")));

static inline void skf__end_blame(const skf__blame *blame)
{
    skf__innermost_blame = blame->outer;
}

/* `SKF__BLAME("save");` starts the message of any error in the rest of the block with "save: ". It is for a public call
 * whose parts can fail under names of their own. `describe` and `subject` may follow. */
#define SKF__BLAME(...)                                                                    \
    __attribute__((cleanup(skf__end_blame)))                                               \
    const skf__blame skf__own_blame = {.outer = skf__innermost_blame, .who = __VA_ARGS__}; \
    skf__innermost_blame = &skf__own_blame

/* Writes the start of a message from `who`, inside these calls: "nn_linear: uniform: allocate: ". Returns its length,
 * which is less than `size`. */
size_t skf__write_blame(const skf__blame *calls, const char *who, char *text, size_t size);

#ifdef __clang_analyzer__ /* which does not see cleanups, and would take the frame for a dangling one */
#undef SKF__BLAME
#define SKF__BLAME(...)    \
    (void)(skf__blame)     \
    {                      \
        .who = __VA_ARGS__ \
    }
#endif

#endif
