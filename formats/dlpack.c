/* Shares tensors' bytes with other frameworks through DLPack. */
#include "core/blame.h"
#include "core/handle.h"
#include "core/memory.h"
#include "core/tracer.h"
#include "device/data.h"
#include "device/registry.h"
#include "formats/dlpack_one.h"
#include "formats/elements.h"
#include "skiff/files.h"

#include <stdio.h>

static const uint8_t type_codes[SKF__STORED_OTHER] = {
    [SKF__STORED_FLOAT] = kDLFloat,   [SKF__STORED_BFLOAT] = kDLBfloat,      [SKF__STORED_SIGNED] = kDLInt,
    [SKF__STORED_UNSIGNED] = kDLUInt, [SKF__STORED_BOOL] = SKF__DLPACK_BOOL,
};

/* The consumer gets one of the two forms. `alias` keeps the bytes, and holds the shape and strides. */
typedef struct {
    DLManagedTensor plain;
    struct DLManagedTensorVersioned versioned;
    skf__tensor *alias;
} loan;

static void end_loan(loan *lent)
{
    skf__release(lent->alias);
    skf__free(lent);
}

static void delete_plain(DLManagedTensor *managed)
{
    end_loan(managed->manager_ctx);
}

static void delete_versioned(struct DLManagedTensorVersioned *managed)
{
    end_loan(managed->manager_ctx);
}

static loan *lend(skf_tensor handle, const char *who)
{
    SKF__BLAME(who);
    skf__tensor *t = skf__resolve(handle, who);
    const int32_t device_type = t && !t->device->is_host ? t->device->listing->dlpack.own : kDLCPU;
    if (device_type == 0) {
        skf__raise(SKF_EDEVICE, who, "DLPack has no device type for %s", t->device->name);
        return NULL;
    }
    loan *lent = t && skf__note_host_read(t, who) && skf__expose(t) && t->device->backend->synchronize(t->device)
                     ? skf__malloc(sizeof *lent)
                     : NULL;
    skf__tensor *alias = lent ? skf__tensor_alias(t) : NULL;
    if (!alias) {
        skf__free(lent);
        return NULL;
    }
    const skf__stored_type type = skf__stored_type_of(t->dtype);
    const DLTensor tensor = {.data = skf__access(alias),
                             .device = {(DLDeviceType)device_type, t->device->index},
                             .ndim = alias->shape.rank,
                             .dtype = {type_codes[type.kind], (uint8_t)(type.size * 8), 1},
                             .shape = alias->shape.dim,
                             .strides = alias->strides};
    *lent = (loan){{tensor, lent, delete_plain}, {{1, 0}, lent, delete_versioned, 0, tensor}, alias};
    return lent;
}

struct DLManagedTensor *skf_dlpack_export(skf_tensor t)
{
    loan *lent = lend(t, "dlpack_export");
    return lent ? &lent->plain : NULL;
}

struct DLManagedTensorVersioned *skf_dlpack_export_versioned(skf_tensor t)
{
    loan *lent = lend(t, "dlpack_export_versioned");
    return lent ? &lent->versioned : NULL;
}

static bool read_dtype(DLDataType type, skf_dtype *dtype, const char *who)
{
    for (*dtype = SKF_F32; (int)*dtype < SKF__DTYPE_END; ++*dtype) {
        const skf__stored_type own = skf__stored_type_of(*dtype);
        if (type.code == type_codes[own.kind] && type.bits == own.size * 8 && type.lanes == 1)
            return true;
    }
    return skf__fail(SKF_EDTYPE, who, "skiff has no dtype for type code %d with %d bits and %d lanes", type.code,
                     type.bits, type.lanes);
}

/* The backend on whose device such memory lies, or NULL. */
static const skf__listing *owner_of(int32_t type)
{
    for (size_t i = 0; type != 0 && skf__listing_at(i); i++)
        if (type == skf__listing_at(i)->dlpack.own || type == skf__listing_at(i)->dlpack.managed)
            return skf__listing_at(i);
    return NULL;
}

static skf__device *read_device(DLDevice device, const char *who)
{
    const int32_t type = (int32_t)device.device_type;
    if (owner_of(type)) {
        char name[32];
        snprintf(name, sizeof name, "%s:%d", owner_of(type)->name, (int)device.device_id);
        return skf__find_device(name, who);
    }
    for (size_t i = 0; type != 0 && skf__listing_at(i); i++)
        if (type == kDLCPU || type == skf__listing_at(i)->dlpack.host)
            return skf__cpu();
    skf__raise(SKF_EDEVICE, who, "device type %d is neither the CPU nor that of a backend", (int)type);
    return NULL;
}

static bool read_shape(const DLTensor *given, skf_dims *shape, const char *who)
{
    if (given->ndim < 0 || given->ndim > SKF_MAX_RANK)
        return skf__fail(given->ndim < 0 ? SKF_EINVAL : SKF_ELIMIT, who, "the tensor has %d axes, and the limit is %d",
                         (int)given->ndim, SKF_MAX_RANK);
    if (given->ndim > 0 && !skf__given(given->shape, who, "the tensor's shape"))
        return false;
    *shape = (skf_dims){.rank = given->ndim};
    for (int32_t i = 0; i < shape->rank; i++)
        shape->dim[i] = given->shape[i];
    return skf__check_shape(shape, who);
}

/* For a tensor that is not empty. Sets `bytes` to the distance that the strides reach. */
static bool read_strides(const DLTensor *given, const skf_dims *shape, int64_t size, int64_t *strides, int64_t *bytes,
                         const char *who)
{
    if (!skf__given(given->data, who, "the tensor's data"))
        return false;
    if (((uintptr_t)given->data + given->byte_offset) % (uint64_t)size != 0)
        return skf__fail(SKF_EUNSUPPORTED, who, "the elements are not aligned to their size; copy the tensor first");
    *bytes = size;
    for (int32_t i = 0; i < shape->rank; i++) {
        int64_t reach;
        strides[i] = given->strides && shape->dim[i] > 1 ? given->strides[i] : skf__product(shape, i + 1, shape->rank);
        if (strides[i] < 0)
            return skf__fail(SKF_EUNSUPPORTED, who, "axis %d has a negative stride; copy the tensor first", i);
        if (__builtin_mul_overflow(strides[i], (shape->dim[i] - 1) * size, &reach) ||
            __builtin_add_overflow(*bytes, reach, bytes))
            return skf__fail(SKF_ELIMIT, who, "the strides reach further than memory does");
    }
    return true;
}

/* Calls `release(owner)` when the bytes are no longer needed, which is at once after an error. */
static skf__tensor *borrow(const DLTensor *given, void (*release)(void *owner), void *owner, const char *who)
{
    skf_dims shape;
    skf_dtype dtype;
    int64_t strides[SKF_MAX_RANK] = {0}, bytes;
    skf__tensor *t = NULL;
    skf__device *device = read_shape(given, &shape, who) && read_dtype(given->dtype, &dtype, who)
                              ? read_device(given->device, who)
                              : NULL;
    if (device && skf__product(&shape, 0, shape.rank) == 0) {
        release(owner);
        return skf__empty(&shape, dtype, device, skf__row_major());
    }
    if (device && read_strides(given, &shape, (int64_t)skf__dtype_size(dtype), strides, &bytes, who))
        t = skf__wrap((char *)given->data + given->byte_offset, (size_t)bytes, &shape, dtype, device, release, owner);
    if (!t) {
        release(owner);
        return NULL;
    }
    memcpy(t->strides, strides, sizeof strides);
    skf__tensor_update(t);
    return t;
}

/* The producer may reuse the bytes at once, so queued kernels must be done with them. */
static void finish_with(const DLTensor *given)
{
    skf__device *device =
        owner_of((int32_t)given->device.device_type) ? read_device(given->device, "dlpack_import") : NULL;
    if (device)
        device->backend->synchronize(device);
}

static void return_plain(void *owner)
{
    DLManagedTensor *managed = owner;
    finish_with(&managed->dl_tensor);
    if (managed->deleter)
        managed->deleter(managed);
}

static void return_versioned(void *owner)
{
    struct DLManagedTensorVersioned *managed = owner;
    if (managed->version.major == 1)
        finish_with(&managed->dl_tensor);
    if (managed->deleter)
        managed->deleter(managed);
}

skf_tensor skf_dlpack_import(struct DLManagedTensor *managed)
{
    const char *who = "dlpack_import";
    SKF__BLAME(who);
    if (!skf__given(managed, who, "managed"))
        return SKF__POISON;
    return skf__handle(borrow(&managed->dl_tensor, return_plain, managed, who));
}

skf_tensor skf_dlpack_import_versioned(struct DLManagedTensorVersioned *managed)
{
    const char *who = "dlpack_import_versioned";
    SKF__BLAME(who);
    if (!skf__given(managed, who, "managed"))
        return SKF__POISON;
    if (managed->version.major != 1) {
        skf__raise(SKF_EUNSUPPORTED, who, "the tensor is of DLPack %u, not 1", managed->version.major);
        return_versioned(managed);
        return SKF__POISON;
    }
    const bool read_only = managed->flags & SKF__DLPACK_READ_ONLY;
    SKF__OWNED skf__tensor *t = borrow(&managed->dl_tensor, return_versioned, managed, who);
    if (!t)
        return SKF__POISON;
    return skf__handle(read_only ? skf__convert(t, t->dtype, t->device, skf__order_of(t)) : skf__retain(t));
}
