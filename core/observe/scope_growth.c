/* Looks through a thread's scopes as its memory grows, for tensors that only their handles keep alive. */
#include "core/observe/scope_growth.h"

#include "core/blame.h"
#include "core/handle.h"
#include "core/thread.h"

#include <inttypes.h>
#include <stdio.h>

#ifdef __GLIBC__
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#endif

enum { SIZE_CLASSES = 64, LEAST_WAIT = 1 << 20, DEEPEST_STACK = 64 };

/* What marks a loop: very many idle handles, or like tensors or unfinished graphs that take many bytes. */
typedef struct {
    int64_t handles, repeats, bytes, graph_bytes;
} limits;
/* The outermost scope never ends. One that the program opened may be a single large step. */
static const limits outermost_limits = {50000, 16, INT64_C(256) << 20, INT64_C(256) << 20};
static const limits opened_limits = {250000, 32, INT64_C(2) << 30, INT64_C(8) << 30};

typedef struct {
    int64_t in_graphs, idle, ends;                     /* handles */
    int64_t counts[SIZE_CLASSES], bytes[SIZE_CLASSES]; /* of the data that ending the scope would free, by size */
} census;

static bool warned; /* atomic */

static int32_t load(const int32_t *count)
{
    return __atomic_load_n(count, __ATOMIC_RELAXED);
}

static void count_handle(const skf__tensor *t, void *state)
{
    census *c = state;
    const skf__history history = t->node ? skf__history_of(t) : SKF__HISTORY_SPENT;
    c->in_graphs += history == SKF__HISTORY_USED;
    c->idle += history != SKF__HISTORY_USED;
    c->ends += history == SKF__HISTORY_ENDING;
    const skf__storage *storage = t->storage;
    if (history == SKF__HISTORY_USED || t->is_view || load(&t->refs) > 1 + load(&t->followers) ||
        load(&storage->refs) > 1 + load(&storage->views))
        return;
    const skf__buffer *buffer = storage->buffer;
    if (buffer->data && !buffer->external) {
        const int size_class = 63 - __builtin_clzll(buffer->bytes | 1);
        c->counts[size_class]++;
        c->bytes[size_class] += (int64_t)buffer->bytes / load(&buffer->refs);
    }
}

static bool shows_a_loop(const census *c, const limits *limit)
{
    /* One long graph has idle handles too, such as its constants, but few ends. */
    if (c->idle < 8 * c->in_graphs && c->ends < limit->repeats)
        return false;
    for (size_t i = 0; i < SIZE_CLASSES; i++)
        if (c->counts[i] >= limit->repeats && c->bytes[i] >= limit->bytes)
            return true;
    return c->idle >= limit->handles;
}

#ifdef __GLIBC__
static const struct link_map *object_at(const void *address, Dl_info *info)
{
    void *object = NULL;
    return dladdr1(address, info, &object, RTLD_DL_LINKMAP) ? object : NULL;
}

/* Writes how to find the innermost call from outside the library. In a static link, nothing tells the two apart. */
static void locate_caller(char *text, size_t size)
{
    void *stack[DEEPEST_STACK];
    const int depth = backtrace(stack, DEEPEST_STACK);
    Dl_info info;
    const struct link_map *library = object_at(&warned, &info);
    for (int i = 0; library && *library->l_name && i < depth; i++) {
        const struct link_map *object = object_at(stack[i], &info);
        if (object && object != library && object_at(stack[i ? i - 1 : 0], &(Dl_info){0}) == library) {
            snprintf(text, size, "; `addr2line -e %s %#" PRIxPTR "` shows this call's line", info.dli_fname,
                     (uintptr_t)stack[i] - 1 - object->l_addr);
            return;
        }
    }
}
#else
#define locate_caller(text, size) /* other C libraries cannot walk the stack */
#endif

static void warn(const skf__frame *frame, const census *c, int64_t graph_bytes)
{
    if (__atomic_exchange_n(&warned, true, __ATOMIC_RELAXED))
        return;
    const int64_t handles = c->idle + c->in_graphs;
    int64_t bytes = handles * SKF__HANDLE_BYTES;
    for (size_t i = 0; i < SIZE_CLASSES; i++)
        bytes += c->bytes[i];
    const char *who = "allocate";
    for (const skf__blame *blame = skf__innermost_blame; blame; blame = blame->outer)
        who = blame->who;
    char location[512] = "";
    locate_caller(location, sizeof location);
    skf__warn(who,
              "%" PRId64 " tensors, about %" PRId64 " MiB, have piled up %s; if this is a loop, start its body with "
              "SKF_SCOPED%s",
              handles, skf__max(bytes, graph_bytes) >> 20, frame->outer ? "in one scope" : "outside any scope",
              location);
}

void skf__note_growth(int64_t bytes)
{
    skf__thread *self = skf__self();
    self->growth.bytes += bytes;
    if (self->growth.bytes < skf__max(self->growth.wait, LEAST_WAIT) || __atomic_load_n(&warned, __ATOMIC_RELAXED))
        return;
    int64_t handles = 0, ends = 0;
    for (const skf__frame *frame = self->frame; frame; frame = frame->outer) {
        if (frame->in_call || !frame->handles)
            continue;
        census c = {0};
        skf__each_handle(frame, count_handle, &c);
        handles += c.idle + c.in_graphs;
        const limits *limit = frame->outer ? &opened_limits : &outermost_limits;
        /* A graph's bytes are out of sight, so the growth while graphs pile up stands for them. */
        const bool piles_graphs = c.ends >= limit->repeats && c.ends > self->growth.ends;
        self->growth.graph_bytes += piles_graphs ? self->growth.bytes : 0;
        if (shows_a_loop(&c, limit) || (piles_graphs && self->growth.graph_bytes >= limit->graph_bytes))
            warn(frame, &c, self->growth.graph_bytes);
        ends = skf__max(ends, c.ends);
    }
    if (ends < self->growth.ends)
        self->growth.graph_bytes = 0;
    self->growth.ends = ends;
    self->growth.bytes = 0;
    /* A look costs as much as the handles that it sees, and so does the growth before the next. */
    self->growth.wait = handles * SKF__HANDLE_BYTES / 4 + self->growth.graph_bytes / 4;
}
