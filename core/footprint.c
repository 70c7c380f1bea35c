/* Moorings on the buffers that recorded steps use. */
#include "core/footprint.h"

#include "core/memory.h"

#include <pthread.h>

int32_t skf__open_footprints;
static __thread skf__footprint *current __attribute__((tls_model("initial-exec")));
/* Threads that share a model share its moorings. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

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
        if (!SKF__RESERVE(footprint->uses, footprint->capacity, footprint->count + 1))
            return NULL;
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
    pthread_mutex_lock(&lock);
    skf__use *use = use_of(current, buffer);
    pthread_mutex_unlock(&lock);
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

bool skf__has_footprint(void)
{
    return current != NULL;
}

void skf__footprint_begin(skf__footprint *footprint)
{
    static uint64_t last_id;
    footprint->id = __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED);
    current = footprint;
    __atomic_fetch_add(&skf__open_footprints, 1, __ATOMIC_RELAXED);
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
    size_t kept = 0;
    for (size_t i = 0; i < footprint->count; i++) {
        skf__use use = footprint->uses[i];
        footprint->strayed |= use.foreign && !use.increments;
        if (use.made && !use.mooring->buffer) {
            release_mooring(use.mooring);
            continue;
        }
        use.refs = use.mooring->buffer ? use.mooring->buffer->refs : 0;
        footprint->uses[kept++] = use;
    }
    footprint->count = kept;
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
    for (size_t i = 0; i < footprint->count; i++) {
        skf__mooring *mooring = footprint->uses[i].mooring;
        pthread_mutex_lock(&lock);
        if (mooring->buffer && __atomic_load_n(&mooring->refs, __ATOMIC_RELAXED) == 2)
            skf__lose_mooring(mooring->buffer);
        release_mooring(mooring);
        pthread_mutex_unlock(&lock);
    }
    skf__free(footprint->uses);
    *footprint = (skf__footprint){0};
}
