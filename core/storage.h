/* The two levels under a tensor: buffers hold bytes, and storages give them an identity that can be written.
 *
 * Views share a storage, so they see each other's writes. Storages share a buffer until one of them is written, which
 * is how reshapes, recipes and cached casts hold on to a value without copying it. */
#ifndef SKF_CORE_STORAGE_H
#define SKF_CORE_STORAGE_H

#include "core/device.h"
#include "core/error.h"

typedef struct skf__buffer skf__buffer;

/* How to compute a deferred buffer. fusion/ extends it. */
typedef struct skf__recipe {
    void (*release)(struct skf__recipe *recipe);
    bool is_fusible; /* a program can run it */
} skf__recipe;

struct skf__buffer {
    int32_t refs;
    int32_t readers; /* those of the references that are recipes' inputs; atomic */
    uint32_t writer; /* the thread that deferred a write in place to make it, or 0 */
    bool saved;      /* a grad node has saved it; atomic */
    bool external;   /* the caller can write these bytes, so nothing shares, caches or defers on them */
    void *data;      /* NULL while deferred */
    size_t bytes;
    skf__device *device;
    void (*release)(skf__buffer *buffer); /* gives `data` back */
    void *owner;                          /* for `release` */
    skf__recipe *recipe;                  /* may outlast the computation, as a hint for the backward pass */
    skf__buffer *casts[2];                /* the whole buffer in f16 and in bf16, element for element; atomic */
    skf__buffer *last_copy;               /* of external bytes, for snapshots to share while it is equal; atomic */
    struct skf__weak_ref *weak_ref;       /* if a recorded step has its address: see train/replay/guards.h */
};

/* A reshape's result is a copy that callers can take for a view. A write to it that nothing reads was meant for the
 * original. Once a write has been read, the caller is known to want a tensor of its own. */
typedef enum { SKF__ORDINARY, SKF__RESHAPED, SKF__WRITE_UNREAD } skf__write_state;

typedef struct skf__storage {
    int32_t refs;
    int32_t views;    /* live tensors that are views; atomic */
    bool parameter;   /* its low-precision casts are worth caching */
    bool is_gradient; /* it is, or has been, a leaf's */
    bool applied;     /* an optimizer has taken a step with this version of that gradient */
    bool averaged;    /* a parameter's, while skf_ema_apply() has set its own value aside: the write gate refuses it */
    bool replaced;    /* its layer has been taken out of its tree */
    uint16_t optimizers; /* that hold it */
    uint32_t load;       /* identifies the last load from a file that wrote it, or 0 */
    bool saved;          /* a grad node has saved this version; atomic */
    uint8_t write_state; /* a skf__write_state; atomic */
    uint64_t version;
    uint64_t segment_run; /* the run of a checkpointed function that made it, or 0 */
    const char *writer;   /* the call that made this version; static */
    const char *reshaper; /* the call that made it, unless it is SKF__ORDINARY; static */
    skf__buffer *buffer;
    skf__buffer *before_export; /* this version as grad nodes saved it, if `buffer` has since become external */
    skf__buffer *unrounded;     /* of a running average: every element in f64, as it was before it was last rounded */
} skf__storage;

static inline skf__write_state skf__write_state_of(const skf__storage *storage)
{
    return (skf__write_state)__atomic_load_n(&storage->write_state, __ATOMIC_RELAXED);
}

void skf__set_write_state(skf__storage *storage, skf__write_state state);

/* Unread writes and steps being recorded, on all threads. While there are none, a read needs no note. Atomic. */
extern int32_t skf__read_watchers __attribute__((visibility("hidden")));

/* Notes that something uses the storage's values. */
static inline void skf__note_read(skf__storage *storage)
{
    if (SKF__UNLIKELY(skf__write_state_of(storage) == SKF__WRITE_UNREAD))
        skf__set_write_state(storage, SKF__ORDINARY);
}

/* Ends a public call that writes in place. `before` is the state at its start, since its own reads do not count. */
void skf__await_read(skf__storage *storage, skf__write_state before, bool written);
/* The text of the error for a storage whose write is unread. Its argument is the `reshaper`. */
#define SKF__LOST_WRITE                                                                                              \
    "a write is lost: it went to the result of skf_%s, which is a copy, and nothing read it; use skf_view to write " \
    "to the original in another shape"

static inline void skf__ref(int32_t *refs)
{
    __atomic_fetch_add(refs, 1, __ATOMIC_RELAXED);
}

static inline bool skf__sole(const int32_t *refs)
{
    return __atomic_load_n(refs, __ATOMIC_ACQUIRE) == 1;
}

/* True if that was the last reference. A sole owner has nobody to race with. */
static inline bool skf__unref(int32_t *refs)
{
    return skf__sole(refs) || __atomic_sub_fetch(refs, 1, __ATOMIC_ACQ_REL) == 0;
}

/* A buffer without bytes yet. */
skf__buffer *skf__buffer_new(skf__device *device, size_t bytes);
void skf__buffer_release(skf__buffer *buffer);
/* Forgets the recipe and the cached copies. */
void skf__buffer_forget(skf__buffer *buffer);

/* Takes over the reference to `buffer`, even on failure. NULL passes through. */
skf__storage *skf__storage_new(skf__buffer *buffer);
/* The last release of a storage whose write is unread raises an error. */
void skf__storage_release(skf__storage *storage);

#endif
