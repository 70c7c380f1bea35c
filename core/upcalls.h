/* Every function that a folder calls in a folder above it, listed under the folder that defines it. */
#ifndef SKF_CORE_UPCALLS_H
#define SKF_CORE_UPCALLS_H

#include "core/hash.h"
#include "core/storage.h"
#include "skiff/tensor.h"

struct skf__call;
struct skf__graph_task;
struct skf__op;
struct skf__port;
struct skf__shared_seed;
struct skf__tensor;

/* device/ */

/* Returns idle host memory to the system, and says whether there was any. */
bool skf__reclaim_host_memory(void);
/* The elements of a tensor that has some, dense and in any order, or NULL after an error. If they had to be copied,
 * `copy` gets the reference. */
const void *skf__values_on_host(const struct skf__tensor *t, struct skf__tensor **copy);
/* The timing marks of device/queue.h. The first gives NULL for a device that has none. */
void *skf__mark(skf__device *device);
double skf__seconds_between(skf__device *device, void *from, void *to);
void skf__free_mark(skf__device *device, void *mark);

/* autograd/ */

typedef enum {
    SKF__HISTORY_USED,   /* a leaf, or a value that later ops have taken into a graph whose backward pass is to come */
    SKF__HISTORY_SPENT,  /* its backward pass has run */
    SKF__HISTORY_ENDING, /* no op has taken it further */
} skf__history;
/* For a tensor that has a node. */
skf__history skf__history_of(const struct skf__tensor *t);
/* Takes a tensor out of the graph. */
void skf__drop_history(struct skf__tensor *t);

/* fusion/ */

/* Gives a deferred buffer its bytes. */
bool skf__compute(skf__buffer *buffer);
/* Says that t will be computed soon, so that a program which shares work with it may do so on the way. */
bool skf__expect(const struct skf__tensor *t);
/* Computes all that is so expected. */
bool skf__finish_due(void);
/* Computes a deferred sum of gradients once it holds more than two terms' memory. */
bool skf__bound_sum(const struct skf__tensor *sum);
/* Follows the release of handles: makes the writes of the scopes that have ended, and computes the tensors that now
 * hold more memory deferred than they would computed. */
void skf__settle_deferred(void);
/* Makes the writes of a thread that exits, and forgets the rest. */
void skf__abandon_due(void);

/* ops/ */

/* The op with this name, of `length` bytes, or NULL. */
const struct skf__op *skf__find_op(const char *name, size_t length);
/* A differentiable cast; t itself if it has that dtype. */
skf_tensor skf__cast(skf_tensor t, skf_dtype dtype);
/* The same, with the bytes of skf__cached_cast(). */
skf_tensor skf__cast_from_cache(skf_tensor t, skf_dtype dtype);
skf_tensor skf__add_gradients(skf_tensor a, skf_tensor b);
/* Gives a view that lags its base the history of its part of that. False after an error. */
bool skf__follow_base(struct skf__tensor *view);
/* Sums a gradient down to the port's shape, and gives it the port's dtype and device. */
skf_tensor skf__conform_gradient(skf_tensor grad, const struct skf__port *port);

/* train/replay/, which must know all that a step depends on. These only count while this thread records a step. */

/* The number of threads that do; atomic. */
extern int32_t skf__open_recordings __attribute__((visibility("hidden")));
static inline bool skf__any_recording(void)
{
    return SKF__UNLIKELY(__atomic_load_n(&skf__open_recordings, __ATOMIC_RELAXED) != 0);
}
bool skf__is_recording(void); /* on this thread */
/* The step reads the buffer, or writes it through `writer`. */
void skf__note_use(skf__buffer *buffer, skf__storage *writer);
/* Comes before a write to `copy`, which has just been made of a buffer that only recipes share. The two trade their
 * memory, so that what the step writes stays at its address. */
void skf__keep_address(skf__buffer *copy, skf__buffer *shared);
/* The host has added one to a buffer that is a single 64-bit counter, which each replay then does too. */
void skf__note_increment(skf__buffer *buffer);
/* The step depends on the settings of an object on the host, such as a module, which `digest` sums up. */
typedef uint64_t (*skf__digest)(const void *object);
void skf__guard_settings(const void *object, skf__digest digest);

/* And these tell it of changes since a step was recorded. */

/* Comes before an object with guarded settings is freed. */
void skf__forget_settings(const void *object);
/* A tensor has gained or lost something that changes a step's kernels, such as its need of a gradient. A loss passes
 * the negative of the number that the gain did, so that a change which is undone costs no recording. */
void skf__note_trait(skf__buffer *buffer, uint64_t change);
/* Comes before a storage is freed, if its buffer has a weak reference. */
void skf__forget_writer(const skf__storage *storage);
void skf__expire_weak_ref(skf__buffer *buffer);
/* This buffer's address is of no more use. Accepts NULL. */
static inline void skf__note_loss(skf__buffer *buffer)
{
    if (buffer && SKF__UNLIKELY(buffer->weak_ref != NULL))
        skf__expire_weak_ref(buffer);
}

/* quantize/ and onnx/ */

/* Its part of the table of ops. */
extern const struct skf__op *const skf__ops_quantize[];

/* Calibration and export each put one in the thread's modes. */
typedef struct skf__tracer {
    /* Sees each op that the dispatcher has run, and may fail it. A composite is seen after its parts. */
    bool (*op)(struct skf__tracer *self, const struct skf__call *call);
    bool (*host_read)(struct skf__tracer *self, const struct skf__tensor *t, const char *who); /* which it may refuse */
} skf__tracer;

/* dist/ */

/* Averages over the ranks in a backward pass that accumulates into leaves. The next two are called only if this sets
 * `state`, and the last of them then even if this fails. */
bool skf__averaging_begin(const struct skf__graph_task *task, bool create_graph, void **state);
bool skf__averaging_leaf_done(void *state);
bool skf__averaging_end(void *state, bool ok);
/* Follows any such pass that failed, even before it began. */
void skf__averaging_failed(void);
/* Whether a replica's parameter has a gradient that no average has covered, and which so differs by rank. */
bool skf__has_local_gradient(const struct skf__tensor *parameter);

/* Whether this process has joined a job of that many ranks, and can still reach them. */
bool skf__job_has_ranks(int32_t count);
/* Every rank offers its loader's seed, and the others get a ticket for rank 0's. This is in no order with the job's
 * collectives. False after an error. */
bool skf__offer_seed(struct skf__shared_seed *seed, int64_t length);
/* Waits for the seed of a ticket. */
bool skf__redeem_seed(struct skf__shared_seed *seed, int64_t length, const char *who);

#endif
