/* Everything that is per thread: modes, the pending error, counters, the random stream, scopes and free lists. */
#ifndef SKF_CORE_THREAD_H
#define SKF_CORE_THREAD_H

#include "core/device.h"
#include "core/error.h"
#include "skiff/modes.h"

enum {
    SKF__MODE_GRAD = 1 << 0,
    SKF__MODE_AUTOCAST = 1 << 1,
    SKF__MODE_AUTOTUNE = 1 << 2,
    SKF__MODE_FUSION = 1 << 3,
    SKF__MODE_CHECK_FINITE = 1 << 4,
    SKF__MODE_DETERMINISTIC = 1 << 5,
    SKF__MODE_TF32_CONV = 1 << 6,
    SKF__MODE_TF32_MATMUL = 1 << 7,
    SKF__MODE_TRACE = 1 << 8,            /* `tracer` is set */
    SKF__MODE_LOG = 1 << 9,              /* `log_level` is not 0 */
    SKF__MODE_SEGMENT = 1 << 10,         /* inside a function that backward will run again: `segment` is set */
    SKF__MODE_RERUN = 1 << 11,           /* and this is that second run, which must leave no mark outside */
    SKF__MODE_CUSTOM = 1 << 12,          /* inside the forward function of a custom op */
    SKF__MODE_LOCAL_GRADIENTS = 1 << 13, /* backward passes do not average over ranks */
    SKF__MODE_BACKWARD = 1 << 14,        /* inside a backward pass */
    /* The modes that take ops off the dispatcher's fast path. */
    SKF__MODES_WATCHED = SKF__MODE_CHECK_FINITE | SKF__MODE_LOG | SKF__MODE_SEGMENT,
};

typedef struct {
    uint32_t flags;
    skf_amp_level amp_level;
    skf_dtype amp_dtype;
    const struct skf__amp_lists *amp_lists; /* immortal; NULL for the defaults */
    skf__device *device;                    /* NULL for the CPU */
    struct skf__tracer *tracer;
    int32_t log_level;
    const char *module; /* the path of the module that is running, while ops are watched; interned */
    uint64_t module_span, module_scope;
    struct skf__segment *segment;
    uint64_t segment_run; /* tells one run of a segment from every other; 0 outside */
} skf__modes;

/* A place in the random stream: the Philox key, and the number of draws (whole tensors) taken so far. */
typedef struct {
    uint64_t seed, draw;
} skf__random;

/* An open scope. */
typedef struct skf__frame {
    struct skf__frame *outer;
    struct skf__slot *handles; /* newest first */
    uint64_t id;
    bool modes_changed;
    bool in_call;     /* it was opened inside a public call */
    skf__modes modes; /* to restore, if they changed */
} skf__frame;

enum { SKF__FREE_LIST_CLASSES = 20, SKF__MESSAGE_BYTES = 4096, SKF__BUILT_IN_FRAMES = 64 };

/* A deferred buffer that its thread is sure to need: see fusion/due.h. */
typedef struct {
    struct skf__buffer *buffer;
    uint64_t scope; /* the caller's innermost, when it was listed */
    bool is_write;
} skf__due;
enum { SKF__MOST_DUE = 16 };

typedef struct skf__thread {
    skf__modes modes; /* change them through skf__change_modes() */
    skf_status error;
    uint32_t id;
    skf__frame *frame; /* the innermost scope */
    struct skf__slot *free_slots;
    int32_t free_slot_count;
    struct {
        void *first;
        int32_t count;
    } free_lists[SKF__FREE_LIST_CLASSES];
    int64_t kernels, casts, relayouts;
    uint64_t scope_serial, node_serial;
    uint64_t failed_backwards;
    struct skf__node *dying_nodes; /* the queue that frees a graph without recursion */
    bool freeing_nodes;
    bool quiet;           /* a worker, whose errors someone else reports: no handler runs */
    bool serial;          /* a worker, whose kernels start no threads */
    skf__random random;   /* read it through skf__stream() */
    uint64_t seed_offset; /* gives each rank draws of its own, from a stream that a checkpoint holds for all */
    const char *name;     /* in traces; static */
    struct skf__notes *kernel_notes;      /* receives the names of kernels while an op is logged or profiled */
    struct skf__observation *observation; /* of the innermost op or backward rule */
    struct skf__open_spans *spans;
    struct {
        int64_t bytes, wait; /* taken since the last look at the scopes, and what the next look waits for */
        int64_t graph_bytes; /* taken while the ends of graphs have kept piling up */
        int64_t ends;        /* their number at the last look */
    } growth;                /* core/observe/scope_growth.c */
    struct {
        int32_t due_count, writes;  /* the second are some of the first */
        int32_t depth, locked_at;   /* of skf__enter_fusion(), and where it took the lock */
        int64_t orphaned, patience; /* bytes left to recipes since the handles were looked at, and how many may be */
        bool computing;
        skf__due due[SKF__MOST_DUE];
    } fusion;
    /* The outermost scopes. Opening one cannot fail, so a lack of memory never lets a mode escape from its scope. */
    skf__frame frames[SKF__BUILT_IN_FRAMES];
    char message[SKF__MESSAGE_BYTES];
} skf__thread;

extern __thread skf__thread *skf__this_thread __attribute__((tls_model("initial-exec")));
skf__thread *skf__thread_start(void);

static inline skf__thread *skf__self(void)
{
    skf__thread *self = skf__this_thread;
    return SKF__LIKELY(self != NULL) ? self : skf__thread_start();
}

static inline bool skf__mode(uint32_t flags)
{
    return (skf__self()->modes.flags & flags) != 0;
}

/* The modes, to be changed until the innermost scope ends. */
skf__modes *skf__change_modes(void);
void skf__set_mode(uint32_t flags, bool on);

/* This thread's place in its random stream, which the first call starts. */
skf__random *skf__stream(void);

/* The draw that comes next, after a call of skf__stream(). */
static inline skf__random skf__coming_draw(const skf__thread *self)
{
    const skf__random draw = {self->random.seed + self->seed_offset, self->random.draw};
    return draw;
}

/* Takes the next draw of this thread's random stream. */
static inline skf__random skf__next_draw(void)
{
    skf__random *place = skf__stream();
    const skf__random draw = skf__coming_draw(skf__self());
    place->draw++;
    return draw;
}

/* How many forks lie between the first process and this one. Threads and GPU state do not survive a change. */
uint32_t skf__fork_depth(void);

#endif
