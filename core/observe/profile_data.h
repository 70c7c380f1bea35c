/* A profile as it is recorded, for the code that starts one and writes it out. */
#ifndef SKF_CORE_OBSERVE_PROFILE_DATA_H
#define SKF_CORE_OBSERVE_PROFILE_DATA_H

#include "core/names.h"
#include "core/observe/profile.h"

/* Times are in nanoseconds from the start of the profile. */
typedef struct {
    const char *kind, *name, *detail;
    int64_t start, duration;
    const skf__device *device;
    int64_t live_bytes; /* on the device, at the end */
    uint32_t thread;
    bool on_queue; /* timed by the device, and shown on its track */
} skf__event;

/* The sums over all spans of one kind and name. */
typedef struct skf__row {
    struct skf__row *next, *next_of_name;
    const char *kind, *name;
    int64_t calls, total, self, queued;
} skf__row;

enum { SKF__CHUNK_EVENTS = 4096, SKF__PENDING_MARKS = 4096, SKF__TIMED_DEVICES = 64, SKF__NAMED_THREADS = 1024 };

typedef struct skf__event_chunk {
    struct skf__event_chunk *next;
    size_t count;
    skf__event events[SKF__CHUNK_EVENTS];
} skf__event_chunk;

typedef struct {
    skf__event_chunk *first, *last;
    int64_t event_count, max_events, dropped;
    int64_t origin, duration;
    bool by_shape;
    skf__row *rows;
    size_t row_count;
    skf__names row_names, details;
    struct {
        uint32_t id;
        const char *name;
    } threads[SKF__NAMED_THREADS];
    size_t thread_count;

    /* A ring of spans whose time on a device has not been read yet, since reading it waits for the device. */
    struct skf__pending {
        skf__event event;
        skf__row *row;
        skf__device *device;
        void *from, *to;
        bool holds_deferred;
    } pending[SKF__PENDING_MARKS];
    size_t pending_first, pending_count;
    int64_t queued_deferred; /* the device's time for deferred work since the last span of another kind */
    /* A mark of each device, and its time. */
    struct skf__anchor {
        skf__device *device;
        void *mark;
        int64_t time;
    } anchors[SKF__TIMED_DEVICES];
} skf__profile;

bool skf__start_profile(int64_t max_events, bool by_shape, const char *who);
/* The finished profile, to be freed, or NULL if none is running. */
skf__profile *skf__stop_profile(void);
void skf__profile_free(skf__profile *profile);

#endif
