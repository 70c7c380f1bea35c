/* Records spans: each thread keeps a stack of its open ones, and adds those that close to the one profile. */
#include "core/lock.h"
#include "core/memory.h"
#include "core/observe/profile_data.h"
#include "core/sync.h"
#include "core/upcalls.h"
#include "skiff/debug.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { DEEPEST = 512, NANOSECONDS = 1000000000 };

typedef struct {
    skf__span id;
    const char *kind, *name;
    skf__device *device;
    void *mark;
    int64_t start, inside; /* `inside` is the time of the spans within it */
    int64_t deferred;      /* the part of that which is work that earlier ops asked for */
    uint32_t profile;
} open_span;

struct skf__open_spans {
    skf__span last_id;
    uint32_t named_in; /* the profile that knows this thread's name */
    int32_t depth;
    open_span stack[DEEPEST];
};

uint32_t skf__profiling; /* the number of the running profile */
static skf__profile *running;

static int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * NANOSECONDS + time.tv_nsec;
}

static void add_event(skf__profile *r, const skf__event *event)
{
    if (r->event_count < r->max_events && (!r->last || r->last->count == SKF__CHUNK_EVENTS)) {
        skf__event_chunk *chunk = skf__try_malloc(sizeof *chunk);
        if (chunk) {
            chunk->next = NULL;
            chunk->count = 0;
            *(r->last ? &r->last->next : &r->first) = chunk;
            r->last = chunk;
        }
    }
    if (r->event_count == r->max_events || !r->last || r->last->count == SKF__CHUNK_EVENTS) {
        r->dropped++;
        return;
    }
    r->last->events[r->last->count++] = *event;
    r->event_count++;
}

static skf__row *row_of(skf__profile *r, const char *kind, const char *name)
{
    skf__name *entry = skf__names_add(&r->row_names, name, SKF__LONGEST_NAME);
    if (!entry)
        return NULL;
    skf__row *row = entry->value;
    while (row && strcmp(row->kind, kind) != 0)
        row = row->next_of_name;
    if (!row && (row = skf__try_malloc(sizeof *row))) {
        *row = (skf__row){.next = r->rows, .next_of_name = entry->value, .kind = kind, .name = entry->text};
        entry->value = r->rows = row;
        r->row_count++;
    }
    return row;
}

static struct skf__anchor *anchor_of(skf__profile *r, const skf__device *device)
{
    for (size_t i = 0; i < SKF__TIMED_DEVICES; i++)
        if (!r->anchors[i].device || r->anchors[i].device == device)
            return &r->anchors[i];
    return NULL;
}

static bool is_part(const char *kind)
{
    return strcmp(kind, "part") == 0;
}

static bool is_deferred(const char *kind)
{
    return strcmp(kind, "deferred") == 0 || strcmp(kind, "program") == 0;
}

/* Reads the oldest pair of marks. Its end becomes the anchor: a device measures short intervals best. */
static void settle_oldest(skf__profile *r)
{
    struct skf__pending *p = &r->pending[r->pending_first];
    r->pending_first = (r->pending_first + 1) % SKF__PENDING_MARKS;
    r->pending_count--;
    struct skf__anchor *anchor = anchor_of(r, p->device);
    const double seconds = skf__seconds_between(p->device, p->from, p->to);
    const double since = anchor && anchor->mark ? skf__seconds_between(p->device, anchor->mark, p->to) : NAN;
    if (anchor && !isnan(seconds)) {
        p->event.on_queue = true;
        p->event.duration = llround(seconds * NANOSECONDS);
        if (!isnan(since))
            p->event.start = anchor->time + llround(since * NANOSECONDS) - p->event.duration;
        add_event(r, &p->event);
        /* Spans end from the inside out, so the deferred work within an op has been read by the time the op is. */
        const bool is_op = strcmp(p->event.kind, "op") == 0;
        if (p->row)
            p->row->queued += p->event.duration - (is_op && p->holds_deferred ? r->queued_deferred : 0);
        if (is_deferred(p->event.kind))
            r->queued_deferred += p->event.duration;
        else if (!is_part(p->event.kind))
            r->queued_deferred = 0;
        void *old = anchor->mark;
        *anchor = (struct skf__anchor){p->device, p->to, p->event.start + p->event.duration};
        p->to = old;
    }
    skf__free_mark(p->device, p->from);
    if (p->to)
        skf__free_mark(p->device, p->to);
}

/* Deferred work of one op is charged to that op. By shape, a row's name goes on with the operands in its detail. */
static skf__row *row_for(skf__profile *r, const open_span *span, const char *detail)
{
    char name[SKF__LONGEST_NAME + 1];
    int length = snprintf(name, sizeof name, "%s", span->name);
    for (const char *at = detail; r->by_shape && at && *detail == '(' && length < SKF__LONGEST_NAME; at++) {
        at += strncmp(at, " deferred", 9) == 0 ? 9 : 0;
        name[length++] = *at;
        name[length] = '\0';
        if (*at == ')' || *at == '\0')
            break;
    }
    return row_of(r, strcmp(span->kind, "deferred") == 0 ? "op" : span->kind, name);
}

/* Takes over both marks. */
static void add_span(skf__profile *r, const open_span *span, int64_t duration, const char *detail, void *end_mark)
{
    const skf__thread *self = skf__self();
    if (self->spans->named_in != span->profile && r->thread_count < SKF__NAMED_THREADS) {
        self->spans->named_in = span->profile;
        r->threads[r->thread_count].id = self->id;
        r->threads[r->thread_count++].name = self->name;
    }
    skf__row *row = row_for(r, span, detail);
    if (row) {
        const bool is_op = strcmp(span->kind, "op") == 0 || is_part(span->kind);
        row->calls += strcmp(span->kind, "deferred") != 0;
        row->total += duration - (is_op ? span->deferred : 0);
        row->self += is_part(span->kind) ? 0 : duration - span->inside;
    }
    const skf__name *text =
        detail && *detail && r->event_count < r->max_events ? skf__names_add(&r->details, detail, SIZE_MAX) : NULL;
    const skf__event event = {span->kind,
                              span->name,
                              text ? text->text : NULL,
                              span->start - r->origin,
                              duration,
                              span->device,
                              span->device ? __atomic_load_n(&span->device->live_bytes, __ATOMIC_RELAXED) : 0,
                              .thread = self->id};
    add_event(r, &event);
    if (!end_mark)
        return;
    if (r->pending_count == SKF__PENDING_MARKS)
        settle_oldest(r);
    r->pending[(r->pending_first + r->pending_count++) % SKF__PENDING_MARKS] =
        (struct skf__pending){event, row, span->device, span->mark, end_mark, span->deferred > 0};
}

skf__span skf__span_open(const char *kind, const char *name, skf__device *device)
{
    skf__thread *self = skf__self();
    const uint32_t profile = __atomic_load_n(&skf__profiling, __ATOMIC_ACQUIRE);
    if (!self->spans)
        self->spans = calloc(1, sizeof *self->spans); /* part of the thread's state, and freed with it */
    if (!profile || !self->spans || self->spans->depth == DEEPEST)
        return 0;
    void *mark = device ? skf__mark(device) : NULL;
    const skf__span id = (uint64_t)self->id << 44 ^ ++self->spans->last_id;
    self->spans->stack[self->spans->depth++] = (open_span){id, kind, name, device, mark, now(), 0, 0, profile};
    return id;
}

static void close_innermost(struct skf__open_spans *spans, const char *detail)
{
    const open_span *span = &spans->stack[--spans->depth];
    const int64_t duration = now() - span->start;
    /* A part's time stays its op's own, except for the spans within the part. */
    if (spans->depth > 0) {
        spans->stack[spans->depth - 1].inside += is_part(span->kind) ? span->inside : duration;
        spans->stack[spans->depth - 1].deferred += is_deferred(span->kind) ? duration : span->deferred;
    }
    skf__lock(SKF__LOCK_PROFILE);
    const bool current = running && span->profile == skf__profiling;
    void *end_mark = current && span->mark ? skf__mark(span->device) : NULL;
    if (current)
        add_span(running, span, duration, detail, end_mark);
    skf__unlock(SKF__LOCK_PROFILE);
    if (span->mark && !end_mark)
        skf__free_mark(span->device, span->mark);
}

void skf__span_close(skf__span span, const char *detail)
{
    struct skf__open_spans *spans = skf__self()->spans;
    int32_t depth = spans ? spans->depth : 0;
    while (depth > 0 && spans->stack[depth - 1].id != span)
        depth--;
    while (depth > 0 && spans->depth >= depth)
        close_innermost(spans, spans->depth == depth ? detail : NULL);
}

skf_span skf_span_begin(const char *name)
{
    const bool records = skf__given(name, "span_begin", "the name") && skf__is_profiling();
    return (skf_span){records ? skf__span_open("user", skf__intern(name), skf__self()->modes.device) : 0};
}

void skf_span_end(skf_span span)
{
    skf__span_end(&span.id);
}

/* The profile is the parent's, and so are its marks. */
static void leave_profile_behind(void)
{
    if (running)
        skf__profile_free(running);
    running = NULL;
    __atomic_store_n(&skf__profiling, 0, __ATOMIC_RELAXED);
}

bool skf__start_profile(int64_t max_events, bool by_shape, const char *who)
{
    static uint32_t profiles;
    skf__profile *r = skf__calloc(1, sizeof *r);
    if (!r)
        return false;
    r->max_events = max_events;
    r->by_shape = by_shape;
    r->origin = now();
    skf__lock(SKF__LOCK_PROFILE);
    const bool first = profiles == 0, starts = !running;
    if (starts) {
        running = r;
        __atomic_store_n(&skf__profiling, ++profiles, __ATOMIC_RELEASE);
    }
    skf__unlock(SKF__LOCK_PROFILE);
    if (first)
        skf__at_fork(NULL, NULL, leave_profile_behind);
    if (!starts)
        skf__free(r);
    return starts || skf__fail(SKF_EINVAL, who, "a profile is already running");
}

skf__profile *skf__stop_profile(void)
{
    skf__lock(SKF__LOCK_PROFILE);
    skf__profile *r = running;
    running = NULL;
    __atomic_store_n(&skf__profiling, 0, __ATOMIC_RELAXED);
    skf__unlock(SKF__LOCK_PROFILE);
    if (!r)
        return NULL;
    while (r->pending_count > 0)
        settle_oldest(r);
    for (size_t i = 0; i < SKF__TIMED_DEVICES && r->anchors[i].device; i++)
        skf__free_mark(r->anchors[i].device, r->anchors[i].mark);
    r->duration = now() - r->origin;
    return r;
}

void skf__profile_free(skf__profile *profile)
{
    for (skf__event_chunk *chunk; (chunk = profile->first);) {
        profile->first = chunk->next;
        skf__free(chunk);
    }
    for (skf__row *row; (row = profile->rows);) {
        profile->rows = row->next;
        skf__free(row);
    }
    skf__names_clear(&profile->row_names);
    skf__names_clear(&profile->details);
    skf__free(profile);
}
