/* The tensor object behind a handle: a strided window on a storage, and a place in the graph.
 * Functions that return a pointer return a new reference, or NULL after raising an error. */
#ifndef SKF_CORE_TENSOR_H
#define SKF_CORE_TENSOR_H

#include "core/dtype.h"
#include "core/shape.h"
#include "core/storage.h"
#include "core/upcalls.h"

typedef struct skf__node skf__node;

typedef struct skf__tensor {
    int32_t refs;
    skf_dtype dtype;
    skf__storage *storage;
    skf__device *device;
    int64_t offset, numel; /* in elements */
    skf_dims shape;
    int64_t strides[SKF_MAX_RANK]; /* in elements, never negative */
    bool row_major;                /* dense, in logical order */
    bool is_view;
    bool is_scalar;  /* from skf_scalar(), whose value is `scalar` */
    bool is_integer; /* a scalar of an integer C type, whose exact value is `integer` */
    bool requires_grad;
    bool owns_grad; /* the gradient that `node` accumulates goes with this tensor */
    int32_t slot;   /* which of node's outputs this is */
    uint32_t trace; /* the value that a tracer knows it as, or 0 */
    skf__node *node;
    struct skf__tensor *base; /* of a view that was made with grad on or in a trace: a reference to its original */
    int32_t followers;        /* the views whose base this is; atomic */
    uint32_t rewrites; /* the writes that gave it a new history; of a view, its base's that it has seen; atomic */
    double scalar;
    int64_t integer;
} skf__tensor;

/* A dense tensor over `storage`, whose reference it takes over even on failure. NULL passes through. */
skf__tensor *skf__tensor_over(skf__storage *storage, const skf_dims *shape, skf_dtype dtype, skf__order order);
/* The same window on the same storage, with no history. */
skf__tensor *skf__tensor_alias(const skf__tensor *t);
/* An alias that counts as a view. Change its geometry, then call skf__tensor_update(). */
skf__tensor *skf__tensor_view(const skf__tensor *t);
/* Makes a view an ordinary tensor, when its base is out of everyone's reach. */
void skf__tensor_unview(skf__tensor *t);
/* Has a view keep its own history from now on, whatever is written to its base. */
void skf__leave_base(skf__tensor *t);
/* Derives `numel` and `row_major` from the shape and strides. */
void skf__tensor_update(skf__tensor *t);
void skf__tensor_destroy(skf__tensor *t);
int64_t skf__live_tensors(void);

static inline skf__tensor *skf__retain(skf__tensor *t)
{
    skf__ref(&t->refs);
    return t;
}

/* Accepts NULL. */
static inline void skf__release(skf__tensor *t)
{
    if (t && skf__unref(&t->refs))
        skf__tensor_destroy(t);
}

/* `SKF__OWNED skf__tensor *t = ...;` releases t when the block is left. */
#define SKF__OWNED __attribute__((cleanup(skf__release_at)))
static inline void skf__release_at(skf__tensor **t)
{
    skf__release(*t);
}

/* Whether t is a view whose history is from before a recorded write to its base. skf__resolve() gives no such tensor.
 */
static inline bool skf__lags_base(const skf__tensor *t)
{
    return t->base && __atomic_load_n(&t->rewrites, __ATOMIC_ACQUIRE) != t->base->rewrites;
}

static inline bool skf__is_deferred(const skf__tensor *t)
{
    return __atomic_load_n(&t->storage->buffer->data, __ATOMIC_ACQUIRE) == NULL;
}

/* Whether a program can compute t on its way. A deferred write does not count, since another thread may be making it.
 */
static inline bool skf__is_fusible(const skf__tensor *t)
{
    return skf__is_deferred(t) && !t->storage->buffer->writer && t->storage->buffer->recipe->is_fusible;
}

/* Computes t if it is deferred. The dispatcher has done so for a kernel's inputs. */
static inline bool skf__force(const skf__tensor *t)
{
    return SKF__LIKELY(!skf__is_deferred(t)) || skf__compute(t->storage->buffer);
}

/* Where the first element of a tensor that is not deferred lies. Whoever reads or writes there calls skf__access(). */
static inline void *skf__address(const skf__tensor *t)
{
    return (char *)t->storage->buffer->data + (size_t)t->offset * skf__dtype_size(t->dtype);
}

static inline size_t skf__bytes(const skf__tensor *t)
{
    return (size_t)t->numel * skf__dtype_size(t->dtype);
}

/* t's stride along an axis of the shape, of this rank, that it broadcasts to. */
static inline int64_t skf__broadcast_stride(const skf__tensor *t, int32_t axis, int32_t rank)
{
    const int32_t own = axis - (rank - t->shape.rank);
    return own < 0 || t->shape.dim[own] == 1 ? 0 : t->strides[own];
}

/* A window on part of t's axis, which holds no reference. */
skf__tensor skf__part_of(const skf__tensor *t, int32_t axis, int64_t start, int64_t length);

/* The axes by falling stride. */
skf__order skf__order_of(const skf__tensor *t);
/* Whether t is dense in that order. Axes of length 1 fit anywhere. */
bool skf__is_in_order(const skf__tensor *t, skf__order order);
/* Whether t is dense in some order. */
bool skf__is_dense(const skf__tensor *t);
/* Whether t is dense and covers all of its buffer. */
static inline bool skf__is_whole(const skf__tensor *t)
{
    return skf__bytes(t) == t->storage->buffer->bytes && skf__is_dense(t);
}
/* Whether t's buffer can stand in for a copy of t. A small part must not: it would keep all of the buffer alive, and
 * make the next write to the buffer copy all of it. */
static inline bool skf__can_share(const skf__tensor *t)
{
    enum { SMALL_BUFFER = 1024, LEAST_FRACTION = 8 };
    const skf__buffer *buffer = t->storage->buffer;
    return !buffer->external && (buffer->bytes <= SMALL_BUFFER || skf__bytes(t) >= buffer->bytes / LEAST_FRACTION);
}
/* Whether two of t's elements could lie at one address. */
bool skf__overlaps_itself(const skf__tensor *t);
/* Whether both have one shape, and the same strides along every axis longer than 1. */
bool skf__same_layout(const skf__tensor *a, const skf__tensor *b);

#endif
