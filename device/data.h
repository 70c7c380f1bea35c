/* Making, copying and writing tensor data, below the dispatcher: nothing here is recorded, cast or deferred.
 * Functions that return a tensor return a new reference with no history, or NULL after raising an error. */
#ifndef SKF_DEVICE_DATA_H
#define SKF_DEVICE_DATA_H

#include "core/tensor.h"
#include "device/device.h"

__attribute__((cold)) void skf__note_access(skf__storage *storage);
/* The address of t's elements, for a kernel or the host to read or write. It tells a step that is being recorded that
 * the step depends on that buffer, and the check for lost writes that the values are used. NULL gives NULL. */
static inline void *skf__access(const skf__tensor *t)
{
    if (!t)
        return NULL;
    if (SKF__UNLIKELY(__atomic_load_n(&skf__read_watchers, __ATOMIC_RELAXED)) && !t->is_scalar)
        skf__note_access(t->storage);
    return skf__address(t);
}

/* Dense and uninitialized. It checks the size for overflow. */
skf__tensor *skf__empty(const skf_dims *shape, skf_dtype dtype, skf__device *device, skf__order order);
/* The same without bytes: the caller gives its buffer a recipe, or bytes. */
skf__tensor *skf__empty_deferred(const skf_dims *shape, skf_dtype dtype, skf__device *device, skf__order order);
/* A dense copy in that dtype, device and order. Counts as a cast or a relayout if it is one. */
skf__tensor *skf__convert(const skf__tensor *t, skf_dtype dtype, skf__device *device, skf__order order);
/* t itself, computed, if it is dense in that order, and otherwise a copy that is. */
skf__tensor *skf__in_order(skf__tensor *t, skf__order order);
/* t's present value: later writes to either do not show in the other. It has t's buffer and strides if
 * skf__can_share(t), and is otherwise a copy in t's order. */
skf__tensor *skf__snapshot(const skf__tensor *t);
/* The same for a caller that knows a value by its buffer, which this shares even for a small part, unless external. */
skf__tensor *skf__buffer_snapshot(const skf__tensor *t);
/* t's window, in a new storage, on a buffer that is laid out as t's is. */
skf__tensor *skf__window_on(skf__buffer *buffer, const skf__tensor *t);
/* A row-major window on bytes that the caller owns. `release(owner)`, if given, runs when nothing uses them any more,
 * but not if this call fails. `bytes` covers all that the tensor's final strides can reach. */
skf__tensor *skf__wrap(void *data, size_t bytes, const skf_dims *shape, skf_dtype dtype, skf__device *device,
                       void (*release)(void *owner), void *owner);
/* Makes t's bytes its own and marks them external, so that their address can be handed out. Grad nodes that have
 * saved t keep the bytes as they are now. */
bool skf__expose(skf__tensor *t);

/* The write gate, which comes before every write to a tensor that someone else may have seen. It refuses while an error
 * is pending, gives the storage bytes of its own, drops cached casts and bumps the version. Take skf__access() after
 * it.
 */
bool skf__begin_write(skf__tensor *t, const char *who);

/* The part of the gate that can run out of memory: gives t's storage computed bytes that no other storage, recipe or
 * cache refers to. It changes no value and no version, so several tensors can be written all or not at all. */
bool skf__own_bytes(skf__tensor *t);

/* The part that refuses, and the rest for a write that gives a whole tensor another buffer of the same layout. */
bool skf__may_write(const skf__tensor *t, const char *who);
void skf__replace_buffer(skf__tensor *target, skf__buffer *replacement, const char *who);

/* The gate and a write of `value`, which has target's shape, dtype and device, in one: shares its bytes if it can. */
bool skf__overwrite(skf__tensor *target, const skf__tensor *value, const char *who);

/* These write `target` as it is: it is new, or has passed the gate. */
bool skf__fill(const skf__tensor *target, double value);
/* Broadcasts, converts, and crosses devices. The two must not overlap. */
bool skf__copy(const skf__tensor *target, const skf__tensor *source);
bool skf__write_host(const skf__tensor *target, const void *row_major);

/* Copies t out in logical order and its own dtype. Waits for the device. */
bool skf__read_host(const skf__tensor *t, void *row_major);

/* Runs one formula (device/kernels/formulas.h) over inputs that broadcast to `out`. They may have any dtypes and
 * strides, and may be skf_scalar()s. It computes in skf__compute_dtype(dtype). `parameters` is NULL or the formula's p
 * and q. */
bool skf__map(int32_t formula, skf_dtype dtype, const skf__tensor *out, const skf__tensor *const *inputs,
              const double *parameters);

#endif
