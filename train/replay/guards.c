/* Weak references to the buffers that recorded steps use, and the settings that those steps rest on. */
#include "train/replay/guards.h"

#include "core/lock.h"
#include "core/memory.h"

#include <string.h>

int32_t skf__open_recordings;
static __thread skf__guards *current __attribute__((tls_model("initial-exec")));
/* SKF__LOCK_GUARDS covers this list and the weak references, which threads share if they share a model. */
static skf__guards *living; /* atomic */

static void release_weak_ref(skf__weak_ref *weak_ref)
{
    if (skf__unref(&weak_ref->refs))
        skf__free(weak_ref);
}

void skf__expire_weak_ref(skf__buffer *buffer)
{
    skf__weak_ref *weak_ref = buffer->weak_ref;
    buffer->weak_ref = NULL;
    weak_ref->buffer = NULL;
    weak_ref->writer = NULL;
    release_weak_ref(weak_ref);
}

void skf__forget_writer(const skf__storage *storage)
{
    if (storage->buffer->weak_ref->writer == storage)
        skf__expire_weak_ref(storage->buffer);
}

static skf__use *use_of(skf__guards *guards, skf__buffer *buffer)
{
    if (!buffer->weak_ref) {
        if (!(buffer->weak_ref = skf__try_malloc(sizeof *buffer->weak_ref)))
            return NULL;
        *buffer->weak_ref = (skf__weak_ref){.refs = 1, .buffer = buffer};
    }
    skf__weak_ref *weak_ref = buffer->weak_ref;
    if (weak_ref->noted_by != guards->id) {
        skf__ref(&weak_ref->refs);
        weak_ref->noted_by = guards->id;
        weak_ref->place = guards->count++;
        guards->uses[weak_ref->place] =
            (skf__use){.weak_ref = weak_ref,
                       .had_readers = __atomic_load_n(&buffer->readers, __ATOMIC_RELAXED) > 0,
                       .foreign = buffer->device != guards->device,
                       .made = guards->made(guards, buffer)};
    }
    return &guards->uses[weak_ref->place];
}

void skf__note_use(skf__buffer *buffer, skf__storage *writer)
{
    if (!current)
        return;
    const bool room = SKF__RESERVE(current->uses, current->capacity, current->count + 1);
    skf__lock(SKF__LOCK_GUARDS);
    skf__use *use = room ? use_of(current, buffer) : NULL;
    skf__unlock(SKF__LOCK_GUARDS);
    current->strayed |= !use;
    if (use && writer) {
        use->written = true;
        use->weak_ref->writer = writer;
    }
}

static void take_memory(skf__buffer *buffer, const skf__buffer *source)
{
    buffer->data = source->data;
    buffer->owner = source->owner;
    buffer->release = source->release;
    buffer->weak_ref = source->weak_ref;
    if (buffer->weak_ref)
        buffer->weak_ref->buffer = buffer;
}

void skf__keep_address(skf__buffer *copy, skf__buffer *shared)
{
    if (!current)
        return;
    skf__lock(SKF__LOCK_GUARDS);
    const skf__weak_ref *weak_ref = shared->weak_ref;
    const bool trades = weak_ref && weak_ref->noted_by == current->id && !current->uses[weak_ref->place].had_readers;
    if (trades) {
        const skf__buffer fresh = *copy;
        take_memory(copy, shared);
        take_memory(shared, &fresh);
    }
    skf__unlock(SKF__LOCK_GUARDS);
    if (trades)
        skf__buffer_forget(shared);
}

void skf__note_increment(skf__buffer *buffer)
{
    skf__note_use(buffer, NULL);
    if (current && !current->strayed && buffer->bytes == sizeof(uint64_t))
        current->uses[buffer->weak_ref->place].increments++;
}

void skf__note_trait(skf__buffer *buffer, uint64_t change)
{
    if (current || !__atomic_load_n(&living, __ATOMIC_RELAXED))
        return;
    /* A step may read nothing of a frozen weight but its cached cast. */
    const skf__buffer *forms[] = {buffer, __atomic_load_n(&buffer->casts[0], __ATOMIC_ACQUIRE),
                                  __atomic_load_n(&buffer->casts[1], __ATOMIC_ACQUIRE)};
    skf__lock(SKF__LOCK_GUARDS);
    for (size_t i = 0; i < SKF__COUNT(forms); i++)
        if (forms[i] && forms[i]->weak_ref)
            forms[i]->weak_ref->traits += change;
    skf__unlock(SKF__LOCK_GUARDS);
}

void skf__guard_settings(const void *object, skf__digest digest)
{
    if (!current)
        return;
    /* Other threads walk the list, so it changes only under the lock, where no error handler may run. */
    const size_t count = current->setting_count;
    skf__settings_guard *spare = count < current->setting_capacity ? NULL : skf__calloc(2 * count + 1, sizeof *spare);
    skf__lock(SKF__LOCK_GUARDS);
    if (spare) {
        skf__settings_guard *old = current->settings;
        current->settings = count ? memcpy(spare, old, count * sizeof *old) : spare;
        current->setting_capacity = 2 * count + 1;
        spare = old;
    }
    size_t place = 0;
    while (place < count && current->settings[place].object != object)
        place++;
    if (place == current->setting_capacity)
        current->strayed = true;
    else if (place == count)
        current->settings[current->setting_count++] = (skf__settings_guard){object, digest, 0};
    skf__unlock(SKF__LOCK_GUARDS);
    skf__free(spare);
}

void skf__forget_settings(const void *object)
{
    if (!__atomic_load_n(&living, __ATOMIC_RELAXED))
        return;
    skf__lock(SKF__LOCK_GUARDS);
    for (skf__guards *guards = living; guards; guards = guards->next)
        for (size_t i = 0; i < guards->setting_count; i++)
            if (guards->settings[i].object == object)
                guards->settings[i].object = NULL;
    skf__unlock(SKF__LOCK_GUARDS);
}

bool skf__is_recording(void)
{
    return current != NULL;
}

void skf__guards_begin(skf__guards *guards)
{
    static uint64_t last_id;
    skf__lock(SKF__LOCK_GUARDS);
    guards->id = ++last_id;
    guards->next = living;
    __atomic_store_n(&living, guards, __ATOMIC_RELAXED);
    skf__unlock(SKF__LOCK_GUARDS);
    current = guards;
    __atomic_fetch_add(&skf__open_recordings, 1, __ATOMIC_RELAXED);
    __atomic_fetch_add(&skf__read_watchers, 1, __ATOMIC_RELAXED);
}

void skf__guards_end(skf__guards *guards)
{
    /* A cast that outlasts a write is one that the step has refreshed. The list grows under this loop. */
    for (size_t i = 0; i < guards->count; i++) {
        const skf__buffer *buffer = guards->uses[i].written ? guards->uses[i].weak_ref->buffer : NULL;
        for (size_t k = 0; buffer && k < SKF__COUNT(buffer->casts); k++)
            if ((guards->uses[i].casts[k] = buffer->casts[k]))
                skf__note_use(buffer->casts[k], NULL);
    }
    current = NULL;
    __atomic_fetch_sub(&skf__open_recordings, 1, __ATOMIC_RELAXED);
    __atomic_fetch_sub(&skf__read_watchers, 1, __ATOMIC_RELAXED);
    size_t kept = 0;
    for (size_t i = 0; i < guards->count; i++) {
        skf__use use = guards->uses[i];
        guards->strayed |= use.foreign && !use.increments;
        if (use.made && !use.weak_ref->buffer) {
            release_weak_ref(use.weak_ref);
            continue;
        }
        use.refs = use.weak_ref->buffer ? use.weak_ref->buffer->refs : 0;
        use.traits = use.weak_ref->traits;
        guards->uses[kept++] = use;
    }
    guards->count = kept;
    skf__lock(SKF__LOCK_GUARDS);
    kept = 0;
    for (size_t i = 0; i < guards->setting_count; i++) {
        const skf__settings_guard setting = guards->settings[i];
        if (setting.object)
            guards->settings[kept++] =
                (skf__settings_guard){setting.object, setting.digest, setting.digest(setting.object)};
    }
    guards->setting_count = kept;
    skf__unlock(SKF__LOCK_GUARDS);
}

bool skf__guards_hold(const skf__guards *guards)
{
    for (size_t i = 0; i < guards->count; i++) {
        const skf__use *use = &guards->uses[i];
        const skf__buffer *buffer = use->weak_ref->buffer;
        if (!buffer || ((use->written || use->made) && buffer->refs != use->refs))
            return false;
        for (size_t k = 0; k < SKF__COUNT(use->casts); k++)
            if (use->casts[k] && (use->casts[k] != buffer->casts[k] || !skf__sole(&use->casts[k]->refs)))
                return false;
    }
    return true;
}

bool skf__guards_agree(const skf__guards *guards)
{
    bool agrees = true;
    skf__lock(SKF__LOCK_GUARDS);
    for (size_t i = 0; agrees && i < guards->count; i++)
        agrees = guards->uses[i].traits == guards->uses[i].weak_ref->traits;
    for (size_t i = 0; agrees && i < guards->setting_count; i++) {
        const skf__settings_guard *setting = &guards->settings[i];
        agrees = setting->object && setting->digest(setting->object) == setting->value;
    }
    skf__unlock(SKF__LOCK_GUARDS);
    return agrees;
}

void skf__guards_write(const skf__guards *guards, const char *who)
{
    for (size_t i = 0; i < guards->count; i++) {
        const skf__use *use = &guards->uses[i];
        skf__buffer *buffer = use->weak_ref->buffer;
        if (!use->written || !buffer)
            continue;
        if (use->increments)
            *(uint64_t *)buffer->data += use->increments;
        use->weak_ref->writer->version++;
        use->weak_ref->writer->writer = who;
        for (size_t k = 0; k < SKF__COUNT(use->casts); k++) {
            if (buffer->casts[k] != use->casts[k]) {
                skf__note_loss(buffer->casts[k]);
                skf__buffer_release(buffer->casts[k]);
                buffer->casts[k] = NULL;
            }
        }
    }
}

void skf__guards_free(skf__guards *guards)
{
    if (!guards->id)
        return;
    skf__lock(SKF__LOCK_GUARDS);
    skf__guards **link = &living;
    while (*link != guards)
        link = &(*link)->next;
    __atomic_store_n(link, guards->next, __ATOMIC_RELAXED);
    for (size_t i = 0; i < guards->count; i++) {
        skf__weak_ref *weak_ref = guards->uses[i].weak_ref;
        if (weak_ref->buffer && __atomic_load_n(&weak_ref->refs, __ATOMIC_RELAXED) == 2)
            skf__expire_weak_ref(weak_ref->buffer);
        release_weak_ref(weak_ref);
    }
    skf__unlock(SKF__LOCK_GUARDS);
    skf__free(guards->uses);
    skf__free(guards->settings);
    *guards = (skf__guards){0};
}
