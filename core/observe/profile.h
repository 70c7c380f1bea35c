/* Marking spans of time for the profiler, and naming the kernel that an op chose. Off, each costs one branch. */
#ifndef SKF_CORE_OBSERVE_PROFILE_H
#define SKF_CORE_OBSERVE_PROFILE_H

#include "core/thread.h"

/* Nonzero while a profile is being recorded, on any thread; atomic. */
extern uint32_t skf__profiling;

/* An open span, or 0. */
typedef uint64_t skf__span;

/* `kind` and `name` are static or interned. A device that has a queue is timed too; NULL for work on the host. */
skf__span skf__span_open(const char *kind, const char *name, skf__device *device);
/* Also closes the spans left open inside it. `detail` is copied, and may be NULL. */
void skf__span_close(skf__span span, const char *detail);

static inline bool skf__is_profiling(void)
{
    return SKF__UNLIKELY(__atomic_load_n(&skf__profiling, __ATOMIC_RELAXED));
}

static inline skf__span skf__span_begin(const char *kind, const char *name, skf__device *device)
{
    return skf__is_profiling() ? skf__span_open(kind, name, device) : 0;
}

static inline void skf__span_end(const skf__span *span)
{
    if (SKF__UNLIKELY(*span))
        skf__span_close(*span, NULL);
}

/* `SKF__SPAN("loader", "batch", NULL);` times the rest of the enclosing block. */
#define SKF__SPAN(kind, name, device)                                                                       \
    __attribute__((cleanup(skf__span_end), unused)) const skf__span SKF__PASTE_LINE(skf__span_, __LINE__) = \
        skf__span_begin(kind, name, device)
#define SKF__PASTE_LINE(prefix, line) SKF__PASTE(prefix, line)

/* Names this thread in the trace. `name` is static. */
static inline void skf__name_thread(const char *name)
{
    skf__self()->name = name;
}

/* Whether anything wants to know what this thread's ops do. */
static inline bool skf__is_watched(const skf__thread *self)
{
    return SKF__UNLIKELY((self->modes.flags & SKF__MODES_WATCHED) | __atomic_load_n(&skf__profiling, __ATOMIC_RELAXED));
}

/* Text that grows by appending, and is cut where it no longer fits. */
typedef struct skf__notes {
    size_t length;
    char text[504];
} skf__notes;
void skf__note(skf__notes *notes, const char *format, ...) SKF__PRINTF(2);

void skf__append_kernel(skf__thread *self, const char *name, bool is_variant);

/* Says, inside a kernel and on the thread that called it, which way it works: "winograd". The name is copied. */
static inline void skf__note_kernel(const char *variant)
{
    skf__thread *self = skf__self();
    if (SKF__UNLIKELY(self->kernel_notes))
        skf__append_kernel(self, variant, true);
}

/* Counts one of a backend's kernels. */
static inline void skf__count_kernel(const char *name)
{
    skf__thread *self = skf__self();
    self->kernels++;
    if (SKF__UNLIKELY(self->kernel_notes))
        skf__append_kernel(self, name, false);
}

/* Starts the profile that SKIFF_PROFILE asks for. */
void skf__profile_from_environment(void);

#endif
