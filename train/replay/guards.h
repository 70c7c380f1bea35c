/* What a step that is being recorded has touched, so that a replay can tell whether it would do the same again. */
#ifndef SKF_TRAIN_REPLAY_GUARDS_H
#define SKF_TRAIN_REPLAY_GUARDS_H

#include "core/hash.h"
#include "core/upcalls.h"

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
    bool had_readers;      /* recipes from before the step, which may be another thread's */
    int32_t refs;          /* the buffer's, when the recording ended */
    uint64_t traits;       /* likewise, the reference's */
    skf__buffer *casts[2]; /* likewise: the step keeps these up to date */
} skf__use;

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
