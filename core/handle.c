/* The handle table and scopes.
 *
 * A handle is a slot's generation and index. Slots live in chunks that never move or go away, so any id can be checked
 * safely. Each thread keeps some free slots, and trades batches of them with a shared list. */
#include "core/handle.h"

#include "core/blame.h"
#include "core/free_list.h"
#include "core/lock.h"
#include "core/observe/scope_growth.h"

enum { CHUNK_SLOTS = 4096, MAX_CHUNKS = 65536, BATCH = 256, MOST_FREE_SLOTS = 16384 };
/* An owner is one of these, or the id of the thread whose scope holds the handle. */
#define KEPT UINT32_MAX
#define BORROWED (UINT32_MAX - 1)

typedef struct skf__slot {
    skf__tensor *tensor;
    struct skf__slot *next, **link; /* in its scope's list, where `link` points at it; `next` also chains free slots */
    uint64_t id;                    /* of the live handle; a free slot has the next one's, and no tensor */
    uint32_t owner;
} slot;

static slot *chunks[MAX_CHUNKS];
static uint32_t chunk_count;
static slot *shared_slots;

static void add_chunk(void)
{
    slot *chunk = chunk_count < MAX_CHUNKS ? skf__try_malloc(CHUNK_SLOTS * sizeof(slot)) : NULL;
    if (!chunk)
        return;
    for (uint32_t i = CHUNK_SLOTS; i-- > 0;) {
        chunk[i] = (slot){.next = shared_slots, .id = UINT64_C(1) << 32 | (chunk_count * CHUNK_SLOTS + i)};
        shared_slots = &chunk[i];
    }
    __atomic_store_n(&chunks[chunk_count++], chunk, __ATOMIC_RELEASE);
}

static int32_t move_slots(slot **from, slot **to, int32_t most)
{
    int32_t moved = 0;
    for (; *from && moved < most; moved++) {
        slot *s = *from;
        *from = s->next;
        s->next = *to;
        *to = s;
    }
    return moved;
}

static __attribute__((cold)) bool refill(skf__thread *self)
{
    skf__lock(SKF__LOCK_HANDLES);
    if (!shared_slots)
        add_chunk();
    self->free_slot_count += move_slots(&shared_slots, &self->free_slots, BATCH);
    skf__unlock(SKF__LOCK_HANDLES);
    skf__note_growth(BATCH * (int64_t)SKF__HANDLE_BYTES);
    return self->free_slots || skf__fail(SKF_ENOMEM, "allocate", "out of host memory for tensor handles");
}

static __attribute__((cold)) void share_slots(skf__thread *self, int32_t count)
{
    skf__lock(SKF__LOCK_HANDLES);
    self->free_slot_count -= move_slots(&self->free_slots, &shared_slots, count);
    skf__unlock(SKF__LOCK_HANDLES);
}

/* A handle in `frame`, or without one a handle that belongs to `owner`. Takes over the reference. */
static inline skf_tensor open_slot(skf__thread *self, skf__tensor *t, skf__frame *frame, uint32_t owner)
{
    if (SKF__UNLIKELY(!t || (!self->free_slots && !refill(self)))) {
        skf__release(t);
        return SKF__POISON;
    }
    slot *s = self->free_slots;
    self->free_slots = s->next;
    self->free_slot_count--;
    s->tensor = t;
    s->owner = owner;
    s->link = NULL;
    if (frame) {
        s->next = frame->handles;
        if (s->next)
            s->next->link = &s->next;
        s->link = &frame->handles;
        frame->handles = s;
    }
    return (skf_tensor){s->id};
}

static inline void close_slot(skf__thread *self, slot *s)
{
    skf__tensor *t = s->tensor;
    if (s->link) {
        *s->link = s->next;
        if (s->next)
            s->next->link = s->link;
    }
    s->tensor = NULL;
    const uint64_t id = s->id + (UINT64_C(1) << 32);
    __atomic_store_n(&s->id, id, __ATOMIC_RELAXED);
    /* A slot that has run through its generations retires, so no id is ever issued twice. */
    if (SKF__LIKELY(id >> 32 != UINT32_MAX)) {
        s->next = self->free_slots;
        self->free_slots = s;
        if (SKF__UNLIKELY(++self->free_slot_count > MOST_FREE_SLOTS))
            share_slots(self, BATCH);
    }
    skf__release(t);
}

static inline slot *find_slot(skf_tensor t)
{
    const uint32_t index = (uint32_t)t.id;
    slot *chunk =
        index / CHUNK_SLOTS < MAX_CHUNKS ? __atomic_load_n(&chunks[index / CHUNK_SLOTS], __ATOMIC_ACQUIRE) : NULL;
    slot *s = chunk ? &chunk[index % CHUNK_SLOTS] : NULL;
    return s && __atomic_load_n(&s->id, __ATOMIC_RELAXED) == t.id && s->tensor ? s : NULL;
}

static __attribute__((cold)) void refuse(skf_tensor t, const char *who)
{
    if (skf_is_none(t))
        skf__raise(SKF_EINVAL, who, "a tensor argument is SKF_NONE");
    else if (skf__is_poison(t))
        skf__raise(SKF_EINVAL, who, "a tensor argument is the result of a call that failed");
    else
        skf__raise(SKF_ESTALE, who,
                   "a tensor handle is stale: its scope has ended or it was dropped; skf_keep or skf_escape lets a "
                   "tensor outlive its scope");
}

skf__tensor *skf__resolve(skf_tensor t, const char *who)
{
    const slot *s = find_slot(t);
    if (SKF__LIKELY(s))
        return SKF__LIKELY(!skf__lags_base(s->tensor)) || skf__follow_base(s->tensor) ? s->tensor : NULL;
    refuse(t, who);
    return NULL;
}

skf_tensor skf__handle(skf__tensor *t)
{
    skf__thread *self = skf__self();
    return open_slot(self, t, self->frame, self->id);
}

static bool is_placeholder(skf_tensor t)
{
    return skf_is_none(t) || skf__is_poison(t);
}

bool skf_is_none(skf_tensor t)
{
    return t.id == 0;
}

/* Another thread may use such a handle, and only this one may compute the tensor. */
static skf_tensor open_unscoped(skf__tensor *t, uint32_t owner)
{
    if (t && !skf__force(t)) {
        skf__release(t);
        return SKF__POISON;
    }
    return open_slot(skf__self(), t, NULL, owner);
}

skf_tensor skf__borrowed_handle(skf__tensor *t)
{
    if (t && skf__write_state_of(t->storage) != SKF__ORDINARY)
        skf__set_write_state(t->storage, SKF__ORDINARY);
    return open_unscoped(t, BORROWED);
}

void skf__end_borrow(skf_tensor t)
{
    slot *s = find_slot(t);
    if (s)
        close_slot(skf__self(), s);
}

void skf__rebind(skf_tensor borrowed, skf__tensor *t)
{
    slot *s = find_slot(borrowed);
    skf__tensor *old = s ? s->tensor : t;
    if (s)
        s->tensor = t;
    skf__release(old);
}

static skf__tensor *new_reference(skf_tensor t, const char *who)
{
    skf__tensor *tensor = skf__resolve(t, who);
    return tensor ? skf__retain(tensor) : NULL;
}

skf_tensor skf_keep(skf_tensor t)
{
    SKF__BLAME("keep");
    return is_placeholder(t) ? t : open_unscoped(new_reference(t, "keep"), KEPT);
}

skf_tensor skf_escape(skf_tensor t)
{
    SKF__BLAME("escape");
    skf__thread *self = skf__self();
    skf__frame *outer = self->frame->outer ? self->frame->outer : self->frame;
    return is_placeholder(t) ? t : open_slot(self, new_reference(t, "escape"), outer, self->id);
}

static inline void settle(const skf__thread *self)
{
    if (SKF__UNLIKELY(self->fusion.due_count > 0 || self->fusion.orphaned > self->fusion.patience))
        skf__settle_deferred();
}

/* The slot of a handle that this thread may release, or NULL after an error. */
static slot *droppable(skf_tensor t, const char *who)
{
    slot *s = find_slot(t);
    if (!s)
        refuse(t, who);
    else if (s->owner == BORROWED)
        skf__raise(SKF_EINVAL, who, "the handle is borrowed from a module or a loader, which releases it");
    else if (s->owner != KEPT && s->owner != skf__self()->id)
        skf__raise(SKF_EINVAL, who, "the handle belongs to a scope of another thread; pass one from skf_keep");
    else
        return s;
    return NULL;
}

void skf_drop(skf_tensor t)
{
    slot *s = is_placeholder(t) ? NULL : droppable(t, "drop");
    if (s)
        close_slot(skf__self(), s);
    settle(skf__self());
}

void skf_assign(skf_tensor *kept, skf_tensor t)
{
    SKF__BLAME("assign");
    if (!skf__given(kept, "assign", "the destination"))
        return;
    const skf_tensor old = *kept;
    *kept = is_placeholder(t) ? t : open_unscoped(new_reference(t, "assign"), KEPT);
    slot *s = is_placeholder(old) ? NULL : droppable(old, "assign");
    if (s)
        close_slot(skf__self(), s);
}

static inline bool is_among_first(const skf__thread *self, const skf__frame *frame, size_t count)
{
    return (uintptr_t)frame - (uintptr_t)self->frames < count * sizeof *frame;
}

skf_scope skf_scope_begin(void)
{
    skf__thread *self = skf__self();
    skf__frame *frame = is_among_first(self, self->frame, SKF__BUILT_IN_FRAMES - 1)
                            ? self->frame + 1
                            : skf__free_list_take(sizeof *frame);
    if (!frame)
        return (skf_scope){0};
    frame->outer = self->frame;
    frame->handles = NULL;
    frame->id = (uint64_t)self->id << 44 ^ ++self->scope_serial;
    frame->modes_changed = false;
    frame->in_call = skf__innermost_blame != NULL;
    self->frame = frame;
    return (skf_scope){frame->id};
}

static void end_innermost(skf__thread *self)
{
    skf__frame *frame = self->frame;
    while (frame->handles)
        close_slot(self, frame->handles);
    if (frame->modes_changed)
        self->modes = frame->modes;
    if (frame->outer)
        self->frame = frame->outer;
    if (!is_among_first(self, frame, SKF__BUILT_IN_FRAMES))
        skf__free_list_give(frame, sizeof *frame);
}

/* False if the scope is not open on this thread. */
static bool end_scope(skf_scope scope)
{
    skf__thread *self = skf__self();
    const skf__frame *frame = self->frame;
    while (frame->outer && frame->id != scope.id)
        frame = frame->outer;
    if (!frame->outer)
        return false;
    for (const skf__frame *outer = frame->outer; self->frame != outer;)
        end_innermost(self);
    return true;
}

void skf_scope_end(skf_scope scope)
{
    if (!end_scope(scope) && scope.id != 0)
        skf__raise(SKF_ESTALE, "scope_end", "the scope has already ended, or belongs to another thread");
    settle(skf__self());
}

void skf__scope_cleanup(skf_scope *scope)
{
    end_scope(*scope); /* ending an outer scope has ended this one too, which is no fault */
    settle(skf__self());
}

skf_tensor skf__scope_return(skf_scope scope, skf_tensor result)
{
    skf__tensor *t = is_placeholder(result) ? NULL : new_reference(result, "return");
    end_scope(scope);
    /* That the result came from a reshape is the call's own affair. */
    if (t && skf__write_state_of(t->storage) != SKF__ORDINARY && skf__sole(&t->refs) && skf__sole(&t->storage->refs))
        skf__set_write_state(t->storage, SKF__ORDINARY);
    result = skf_is_none(result) ? result : skf__handle(t);
    settle(skf__self());
    return result;
}

void skf__each_handle(const skf__frame *frame, void (*visit)(const skf__tensor *t, void *state), void *state)
{
    for (const slot *s = frame->handles; s; s = s->next)
        visit(s->tensor, state);
}

static void find_unread(const skf__tensor *t, void *found)
{
    if (skf__write_state_of(t->storage) == SKF__WRITE_UNREAD)
        *(const skf__storage **)found = t->storage;
}

/* The scopes that are open when the process exits never end. It is too late for an error, which no caller could see. */
__attribute__((destructor)) static void report_lost_write(void)
{
    const skf__thread *self = skf__this_thread;
    const skf__storage *found = NULL;
    for (const skf__frame *frame = self && self->error == SKF_OK ? self->frame : NULL; frame; frame = frame->outer)
        skf__each_handle(frame, find_unread, &found);
    if (found)
        skf__warn(found->writer, SKF__LOST_WRITE, found->reshaper);
}

void skf__release_handles(void)
{
    skf__thread *self = skf__self();
    while (self->frame->outer)
        end_innermost(self);
    end_innermost(self);
    skf__abandon_due();
    share_slots(self, INT32_MAX);
}
