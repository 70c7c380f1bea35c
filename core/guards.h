/* What a step that is being recorded has touched, so that a replay can tell whether it would do the same again. */
#ifndef SKF_CORE_GUARDS_H
#define SKF_CORE_GUARDS_H

#include "core/hash.h"
#include "core/storage.h"

/* A weak reference to a buffer, shared by all the recordings that have its address. */
typedef struct skf__weak_ref {
    int32_t refs;
    skf__buffer *buffer;  /* NULL once it is freed, or no longer holds the value that it stood for */
    skf__storage *writer; /* through which a recording writes it, or NULL */
    uint64_t noted_by;    /* the id of the last guards to note it, in whose list it is at `place` */
    size_t place;
    uint64_t traits; /* see skf__note_trait() */
} skf__weak_ref;

typedef struct {
    skf__weak_ref *weak_ref;
    bool written;
    bool foreign;          /* it is on another device */
    uint64_t increments;   /* by the step, if it is a counter on the host */
    bool made;             /* by the step itself */
    int32_t refs;          /* the buffer's, when the recording ended */
    uint64_t traits;       /* likewise, the reference's */
    skf__buffer *casts[2]; /* likewise: the step keeps these up to date */
} skf__use;

/* Sums up the settings of an object on the host, such as a module, that decide which kernels a step runs. */
typedef uint64_t (*skf__digest)(const void *object);
typedef struct {
    const void *object; /* NULL once it is freed */
    skf__digest digest;
    uint64_t value; /* when the recording ended */
} skf__settings_guard;

typedef struct skf__guards {
    skf__device *device;
    bool (*made)(const struct skf__guards *self, const skf__buffer *buffer);
    uint64_t id;
    skf__use *uses;
    size_t count, capacity;
    skf__settings_guard *settings;
    size_t setting_count, setting_capacity;
    struct skf__guards *next; /* of those that have begun and are not freed */
    bool strayed;             /* it touched another device, but for counters, or a use could not be noted */
} skf__guards;

extern int32_t skf__open_recordings __attribute__((visibility("hidden"))); /* under way, on all threads; atomic */

static inline bool skf__any_recording(void)
{
    return SKF__UNLIKELY(__atomic_load_n(&skf__open_recordings, __ATOMIC_RELAXED) != 0);
}

/* Notes a read, or a write through `writer`, if this thread is recording. */
void skf__note_use(skf__buffer *buffer, skf__storage *writer);

/* Notes that the host has added one to a buffer that is a single 64-bit counter, which each replay then does too. */
void skf__note_increment(skf__buffer *buffer);

/* Notes that a tensor has gained or lost something that changes a step's kernels, such as its need of a gradient. A
 * loss passes the negative of the number that the gain did, so that a change which is undone costs no recording. */
void skf__note_trait(skf__buffer *buffer, uint64_t change);

/* Notes that the step depends on an object's settings, if this thread is recording. The object must then be forgotten
 * before it is freed. */
void skf__guard_settings(const void *object, skf__digest digest);
void skf__forget_settings(const void *object);

void skf__expire_weak_ref(skf__buffer *buffer);
/* Tells recordings that this buffer's address is of no more use. Accepts NULL. */
static inline void skf__note_loss(skf__buffer *buffer)
{
    if (buffer && SKF__UNLIKELY(buffer->weak_ref != NULL))
        skf__expire_weak_ref(buffer);
}

bool skf__is_recording(void); /* on this thread */
void skf__guards_begin(skf__guards *guards);
/* Forgets the step's temporaries, and notes the state in which it leaves the rest. */
void skf__guards_end(skf__guards *guards);
/* Whether every buffer is where it was, and nothing new shares one that the step writes. */
bool skf__guards_hold(const skf__guards *guards);
/* Whether traits and settings are as the recording left them. */
bool skf__guards_agree(const skf__guards *guards);
/* Does for a replay what the write gate did for the recording. */
void skf__guards_write(const skf__guards *guards, const char *who);
void skf__guards_free(skf__guards *guards);

#endif
