/* Keeps a thread's list of due buffers, and computes deferred ones that would otherwise hold on to memory. */
#include "fusion/due.h"

#include "core/handle.h"
#include "core/lock.h"
#include "core/upcalls.h"

void skf__enter_fusion(skf__thread *self, bool is_shared)
{
    self->fusion.depth++;
    if ((is_shared || self->fusion.writes > 0) && self->fusion.locked_at == 0) {
        skf__lock(SKF__LOCK_FUSION);
        self->fusion.locked_at = self->fusion.depth;
    }
}

void skf__leave_fusion(skf__thread *self)
{
    if (self->fusion.locked_at == self->fusion.depth--) {
        self->fusion.locked_at = 0;
        skf__unlock(SKF__LOCK_FUSION);
    }
}

static void remove_entry(skf__thread *self, int32_t index)
{
    skf__due *due = self->fusion.due;
    skf__buffer *buffer = due[index].buffer;
    if (!buffer->data)
        ((skf__deferred *)buffer->recipe)->due = false;
    self->fusion.writes -= due[index].is_write;
    memmove(&due[index], &due[index + 1], (size_t)(--self->fusion.due_count - index) * sizeof *due);
    skf__buffer_release(buffer);
}

void skf__cancel_due(skf__buffer *buffer)
{
    skf__thread *self = skf__self();
    for (int32_t i = 0; i < self->fusion.due_count; i++)
        if (self->fusion.due[i].buffer == buffer)
            remove_entry(self, i);
}

/* The newest go first, since they may be all that holds older ones. */
void skf__prune_due(skf__thread *self)
{
    for (int32_t i = self->fusion.due_count - 1; i >= 0; i--)
        if (self->fusion.due[i].buffer->data || skf__sole(&self->fusion.due[i].buffer->refs))
            remove_entry(self, i);
}

/* Computes the entries that were made in this scope or later ones, or only the writes among them. */
static bool finish(skf__thread *self, uint64_t scope, bool only_writes)
{
    skf__enter_fusion(self, false);
    skf__prune_due(self);
    bool ok = true;
    for (int32_t i = self->fusion.due_count - 1; ok && i >= 0; i = (int32_t)skf__min(i, self->fusion.due_count) - 1) {
        const skf__due *entry = &self->fusion.due[i];
        if (entry->scope >= scope && (entry->is_write || !only_writes))
            ok = skf__compute(entry->buffer);
    }
    skf__leave_fusion(self);
    return ok;
}

bool skf__finish_writes(skf__thread *self)
{
    return finish(self, 0, true);
}

bool skf__finish_due(void)
{
    skf__thread *self = skf__self();
    return self->fusion.due_count == 0 || finish(self, 0, false);
}

void skf__abandon_due(void)
{
    skf__thread *self = skf__self();
    skf__finish_writes(self);
    while (self->fusion.due_count > 0)
        remove_entry(self, 0);
}

bool skf__make_due(skf__buffer *buffer, bool is_write)
{
    skf__thread *self = skf__self();
    skf__cancel_due(buffer);
    if (self->fusion.due_count == SKF__MOST_DUE)
        skf__prune_due(self);
    if (self->fusion.due_count == SKF__MOST_DUE && !skf__compute(self->fusion.due[0].buffer))
        return false;
    if (buffer->data)
        return true;
    const skf__frame *frame = self->frame;
    while (frame->in_call && frame->outer)
        frame = frame->outer;
    skf__ref(&buffer->refs);
    ((skf__deferred *)buffer->recipe)->due = true;
    self->fusion.due[self->fusion.due_count++] = (skf__due){buffer, frame->id, is_write};
    self->fusion.writes += is_write;
    return true;
}

bool skf__expect(const skf__tensor *t)
{
    skf__thread *self = skf__self();
    skf__enter_fusion(self, false);
    const bool ok = !skf__is_fusible(t) || skf__make_due(t->storage->buffer, false);
    skf__leave_fusion(self);
    return ok;
}

enum { MOST_VISITED = 64 };

/* The memory that a deferred buffer and those below it hold, against what they would hold had they been computed. */
typedef struct {
    size_t pinned, spared;
    bool counts_saved;
    int32_t count;
    const skf__buffer *visited[MOST_VISITED];
} balance;

static void weigh(balance *b, const skf__buffer *buffer)
{
    for (int32_t i = 0; i < b->count; i++)
        if (b->visited[i] == buffer)
            return;
    if (b->count == MOST_VISITED)
        return;
    b->visited[b->count++] = buffer;
    const skf__deferred *recipe = buffer->data ? NULL : (const skf__deferred *)buffer->recipe;
    const bool orphaned = __atomic_load_n(&buffer->refs, __ATOMIC_RELAXED) ==
                          __atomic_load_n(&buffer->readers, __ATOMIC_RELAXED) + (recipe && recipe->due);
    if (!recipe) {
        b->pinned += orphaned && (b->counts_saved || !buffer->saved) ? buffer->bytes : 0;
        return;
    }
    b->spared += orphaned ? 0 : buffer->bytes;
    for (int32_t i = 0; i < recipe->call.input_count; i++)
        if (recipe->inputs[i])
            weigh(b, recipe->inputs[i]->storage->buffer);
}

/* The eighth is for a norm's coefficients and the like. */
static bool holds_too_much(const skf__tensor *t, size_t allowance, bool counts_saved, int64_t *work)
{
    balance b;
    b.pinned = b.spared = 0;
    b.counts_saved = counts_saved;
    b.count = 0;
    weigh(&b, t->storage->buffer);
    *work += b.count;
    return b.pinned > allowance * b.spared + b.spared / 8;
}

bool skf__bound_sum(const skf__tensor *sum)
{
    skf__thread *self = skf__self();
    skf__enter_fusion(self, false);
    const bool ok = !skf__is_fusible(sum) || !holds_too_much(sum, 2, false, &(int64_t){0}) || skf__force(sum);
    skf__leave_fusion(self);
    return ok;
}

static void settle_handle(const skf__tensor *t, void *work)
{
    ++*(int64_t *)work;
    /* A chain holds a quarter of the bytes for each element, and must reach the layer that reads it in those. */
    if (skf__is_deferred(t) && !t->storage->buffer->writer &&
        !skf__runs_kernel_of(skf__recipe_of(t), SKF__FUSE_CHAIN) && holds_too_much(t, 1, true, work))
        skf__force(t);
}

void skf__settle_deferred(void)
{
    /* A look at the handles waits until what it could free is far more than they take themselves. */
    enum { BYTES_PER_LOOK = 256 };
    skf__thread *self = skf__self();
    if (self->fusion.depth > 0)
        return;
    finish(self, self->frame->id + 1, true);
    if (self->fusion.orphaned <= self->fusion.patience || self->modes.flags & SKF__MODE_BACKWARD ||
        self->error != SKF_OK)
        return;
    int64_t work = 0;
    skf__enter_fusion(self, false);
    for (const skf__frame *frame = self->frame; frame; frame = frame->outer)
        skf__each_handle(frame, settle_handle, &work);
    skf__leave_fusion(self);
    self->fusion.orphaned = 0;
    self->fusion.patience = work * BYTES_PER_LOOK;
}
