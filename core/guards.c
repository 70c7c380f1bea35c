/* Moorings on the buffers that recorded steps use, and the settings that those steps rest on. */
#include "core/guards.h"

#include "core/lock.h"
#include "core/memory.h"

#include <string.h>

int32_t skf__open_footprints;
static __thread skf__footprint *current __attribute__((tls_model("initial-exec")));
/* SKF__LOCK_FOOTPRINTS guards this list and the moorings, which threads share if they share a model. */
static skf__footprint *living; /* atomic */

static void release_mooring(skf__mooring *mooring)
{
    if (skf__unref(&mooring->refs))
        skf__free(mooring);
}

void skf__lose_mooring(skf__buffer *buffer)
{
    skf__mooring *mooring = buffer->mooring;
    buffer->mooring = NULL;
    mooring->buffer = NULL;
    mooring->writer = NULL;
    release_mooring(mooring);
}

static skf__use *use_of(skf__footprint *footprint, skf__buffer *buffer)
{
    if (!buffer->mooring) {
        if (!(buffer->mooring = skf__try_malloc(sizeof *buffer->mooring)))
            return NULL;
        *buffer->mooring = (skf__mooring){.refs = 1, .buffer = buffer};
    }
    skf__mooring *mooring = buffer->mooring;
    if (mooring->footprint != footprint->id) {
        skf__ref(&mooring->refs);
        mooring->footprint = footprint->id;
        mooring->place = footprint->count++;
        footprint->uses[mooring->place] = (skf__use){.mooring = mooring,
                                                     .foreign = buffer->device != footprint->device,
                                                     .made = footprint->made(footprint, buffer)};
    }
    return &footprint->uses[mooring->place];
}

void skf__note_use(skf__buffer *buffer, skf__storage *writer)
{
    if (!current)
        return;
    const bool room = SKF__RESERVE(current->uses, current->capacity, current->count + 1);
    skf__lock(SKF__LOCK_FOOTPRINTS);
    skf__use *use = room ? use_of(current, buffer) : NULL;
    skf__unlock(SKF__LOCK_FOOTPRINTS);
    current->strayed |= !use;
    if (use && writer) {
        use->written = true;
        use->mooring->writer = writer;
    }
}

void skf__note_increment(skf__buffer *buffer)
{
    skf__note_use(buffer, NULL);
    if (current && !current->strayed && buffer->bytes == sizeof(uint64_t))
        current->uses[buffer->mooring->place].increments++;
}

void skf__note_trait(skf__buffer *buffer, uint64_t change)
{
    if (current || !__atomic_load_n(&living, __ATOMIC_RELAXED))
        return;
    /* A step may read nothing of a frozen weight but its cached cast. */
    const skf__buffer *forms[] = {buffer, __atomic_load_n(&buffer->casts[0], __ATOMIC_ACQUIRE),
                                  __atomic_load_n(&buffer->casts[1], __ATOMIC_ACQUIRE)};
    skf__lock(SKF__LOCK_FOOTPRINTS);
    for (size_t i = 0; i < SKF__COUNT(forms); i++)
        if (forms[i] && forms[i]->mooring)
            forms[i]->mooring->traits += change;
    skf__unlock(SKF__LOCK_FOOTPRINTS);
}

void skf__note_premise(const void *object, skf__digest digest)
{
    if (!current)
        return;
    /* Other threads walk the list, so it changes only under the lock, where no error handler may run. */
    const size_t count = current->premise_count;
    skf__premise *spare = count < current->premise_capacity ? NULL : skf__calloc(2 * count + 1, sizeof *spare);
    skf__lock(SKF__LOCK_FOOTPRINTS);
    if (spare) {
        skf__premise *old = current->premises;
        current->premises = count ? memcpy(spare, old, count * sizeof *old) : spare;
        current->premise_capacity = 2 * count + 1;
        spare = old;
    }
    size_t place = 0;
    while (place < count && current->premises[place].object != object)
        place++;
    if (place == current->premise_capacity)
        current->strayed = true;
    else if (place == count)
        current->premises[current->premise_count++] = (skf__premise){object, digest, 0};
    skf__unlock(SKF__LOCK_FOOTPRINTS);
    skf__free(spare);
}

void skf__forget_premise(const void *object)
{
    if (!__atomic_load_n(&living, __ATOMIC_RELAXED))
        return;
    skf__lock(SKF__LOCK_FOOTPRINTS);
    for (skf__footprint *footprint = living; footprint; footprint = footprint->next)
        for (size_t i = 0; i < footprint->premise_count; i++)
            if (footprint->premises[i].object == object)
                footprint->premises[i].object = NULL;
    skf__unlock(SKF__LOCK_FOOTPRINTS);
}

bool skf__has_footprint(void)
{
    return current != NULL;
}

void skf__footprint_begin(skf__footprint *footprint)
{
    static uint64_t last_id;
    skf__lock(SKF__LOCK_FOOTPRINTS);
    footprint->id = ++last_id;
    footprint->next = living;
    __atomic_store_n(&living, footprint, __ATOMIC_RELAXED);
    skf__unlock(SKF__LOCK_FOOTPRINTS);
    current = footprint;
    __atomic_fetch_add(&skf__open_footprints, 1, __ATOMIC_RELAXED);
    __atomic_fetch_add(&skf__read_watchers, 1, __ATOMIC_RELAXED);
}

void skf__footprint_end(skf__footprint *footprint)
{
    /* A cast that outlasts a write is one that the step has refreshed. The list grows under this loop. */
    for (size_t i = 0; i < footprint->count; i++) {
        const skf__buffer *buffer = footprint->uses[i].written ? footprint->uses[i].mooring->buffer : NULL;
        for (size_t k = 0; buffer && k < SKF__COUNT(buffer->casts); k++)
            if ((footprint->uses[i].casts[k] = buffer->casts[k]))
                skf__note_use(buffer->casts[k], NULL);
    }
    current = NULL;
    __atomic_fetch_sub(&skf__open_footprints, 1, __ATOMIC_RELAXED);
    __atomic_fetch_sub(&skf__read_watchers, 1, __ATOMIC_RELAXED);
    size_t kept = 0;
    for (size_t i = 0; i < footprint->count; i++) {
        skf__use use = footprint->uses[i];
        footprint->strayed |= use.foreign && !use.increments;
        if (use.made && !use.mooring->buffer) {
            release_mooring(use.mooring);
            continue;
        }
        use.refs = use.mooring->buffer ? use.mooring->buffer->refs : 0;
        use.traits = use.mooring->traits;
        footprint->uses[kept++] = use;
    }
    footprint->count = kept;
    skf__lock(SKF__LOCK_FOOTPRINTS);
    kept = 0;
    for (size_t i = 0; i < footprint->premise_count; i++) {
        const skf__premise premise = footprint->premises[i];
        if (premise.object)
            footprint->premises[kept++] =
                (skf__premise){premise.object, premise.digest, premise.digest(premise.object)};
    }
    footprint->premise_count = kept;
    skf__unlock(SKF__LOCK_FOOTPRINTS);
}

bool skf__footprint_holds(const skf__footprint *footprint)
{
    for (size_t i = 0; i < footprint->count; i++) {
        const skf__use *use = &footprint->uses[i];
        const skf__buffer *buffer = use->mooring->buffer;
        if (!buffer || ((use->written || use->made) && buffer->refs != use->refs))
            return false;
        for (size_t k = 0; k < SKF__COUNT(use->casts); k++)
            if (use->casts[k] && (use->casts[k] != buffer->casts[k] || !skf__sole(&use->casts[k]->refs)))
                return false;
    }
    return true;
}

bool skf__footprint_agrees(const skf__footprint *footprint)
{
    bool agrees = true;
    skf__lock(SKF__LOCK_FOOTPRINTS);
    for (size_t i = 0; agrees && i < footprint->count; i++)
        agrees = footprint->uses[i].traits == footprint->uses[i].mooring->traits;
    for (size_t i = 0; agrees && i < footprint->premise_count; i++) {
        const skf__premise *premise = &footprint->premises[i];
        agrees = premise->object && premise->digest(premise->object) == premise->value;
    }
    skf__unlock(SKF__LOCK_FOOTPRINTS);
    return agrees;
}

void skf__footprint_write(const skf__footprint *footprint, const char *who)
{
    for (size_t i = 0; i < footprint->count; i++) {
        const skf__use *use = &footprint->uses[i];
        skf__buffer *buffer = use->mooring->buffer;
        if (!use->written || !buffer)
            continue;
        if (use->increments)
            *(uint64_t *)buffer->data += use->increments;
        use->mooring->writer->version++;
        use->mooring->writer->writer = who;
        for (size_t k = 0; k < SKF__COUNT(use->casts); k++) {
            if (buffer->casts[k] != use->casts[k]) {
                skf__note_loss(buffer->casts[k]);
                skf__buffer_release(buffer->casts[k]);
                buffer->casts[k] = NULL;
            }
        }
    }
}

void skf__footprint_free(skf__footprint *footprint)
{
    if (!footprint->id)
        return;
    skf__lock(SKF__LOCK_FOOTPRINTS);
    skf__footprint **link = &living;
    while (*link != footprint)
        link = &(*link)->next;
    __atomic_store_n(link, footprint->next, __ATOMIC_RELAXED);
    for (size_t i = 0; i < footprint->count; i++) {
        skf__mooring *mooring = footprint->uses[i].mooring;
        if (mooring->buffer && __atomic_load_n(&mooring->refs, __ATOMIC_RELAXED) == 2)
            skf__lose_mooring(mooring->buffer);
        release_mooring(mooring);
    }
    skf__unlock(SKF__LOCK_FOOTPRINTS);
    skf__free(footprint->uses);
    skf__free(footprint->premises);
    *footprint = (skf__footprint){0};
}
