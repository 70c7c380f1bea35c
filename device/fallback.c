/* Runs on the host what a backend has no kernel for. */
#include "device/fallback.h"

#include "core/memory.h"
#include "device/allocator.h"
#include "device/data.h"
#include "device/kernels/optimizer.h"

static _Thread_local const char *declined;

bool skf__decline(const char *kernel)
{
    declined = kernel;
    return false;
}

const char *skf__take_declined(void)
{
    const char *kernel = declined;
    declined = NULL;
    return kernel;
}

static void notice(skf__device *device, const char *kernel, const char *who)
{
    static const char *const names[] = {SKF__KERNELS(SKF__SYMBOL_NAME)};
    _Static_assert(SKF__COUNT(names) < 64, "each kernel has a bit");
    size_t i = 0;
    while (i < SKF__COUNT(names) && strcmp(names[i], kernel) != 0)
        i++;
    if (!(__atomic_fetch_or(&device->noticed, UINT64_C(1) << i, __ATOMIC_RELAXED) >> i & 1))
        skf__warn(who, "%s has no %s kernel for this, so it runs on the CPU, which is slower", device->name, kernel);
}

/* Copies the f64 values that lie behind a running average, at its own strides. */
static bool copy_unrounded(const skf__tensor *target, const skf__tensor *source)
{
    skf__storage to = {.buffer = target->storage->unrounded}, from = {.buffer = source->storage->unrounded};
    skf__tensor wide_target = *target, wide_source = *source;
    wide_target.storage = &to;
    wide_source.storage = &from;
    wide_target.dtype = wide_source.dtype = SKF_F64;
    return !to.buffer || !from.buffer || skf__copy(&wide_target, &wide_source);
}

static bool bring_input(skf__tensor *t, skf__tensor **copy)
{
    *copy = t->is_scalar ? skf__retain(t) : skf__convert(t, t->dtype, skf__cpu(), skf__order_of(t));
    if (!*copy || !t->storage->unrounded)
        return *copy != NULL;
    SKF__OWNED skf__tensor *wide = skf__empty(&t->shape, SKF_F64, skf__cpu(), skf__row_major());
    if (wide)
        skf__ref(&((*copy)->storage->unrounded = wide->storage->buffer)->refs);
    return wide && copy_unrounded(*copy, t);
}

/* A kernel that writes an input, as a norm does its running statistics, has passed the copy through the write gate. */
static bool return_input(skf__tensor *t, const skf__tensor *copy, const char *who)
{
    return copy == t || copy->storage->version == 0 ||
           (skf__begin_write(t, who) && skf__copy(t, copy) && copy_unrounded(t, copy));
}

bool skf__run_on_host(const skf__call *call, const char *kernel)
{
    notice(call->device, kernel, call->op->name);
    const int32_t count = call->input_count + call->output_count;
    skf__tensor **copies = skf__calloc((size_t)count, sizeof(skf__tensor *));
    if (!copies)
        return false;
    skf__call there = *call;
    there.device = skf__cpu();
    there.inputs = copies;
    there.outputs = copies + call->input_count;
    bool ok = true;
    for (int32_t i = 0; ok && i < call->input_count; i++)
        ok = !call->inputs[i] || bring_input(call->inputs[i], &there.inputs[i]);
    for (int32_t i = 0; ok && i < call->output_count; i++) {
        const skf__tensor *t = call->outputs[i];
        there.outputs[i] = t ? skf__empty(&t->shape, t->dtype, there.device, skf__order_of(t)) : NULL;
        ok = there.outputs[i] || !t;
    }
    ok = ok && call->op->kernel(&there);
    for (int32_t i = 0; ok && i < call->output_count; i++)
        ok = !call->outputs[i] || skf__copy(call->outputs[i], there.outputs[i]);
    for (int32_t i = 0; ok && i < call->input_count; i++)
        ok = !call->inputs[i] || return_input(call->inputs[i], there.inputs[i], call->op->name);
    for (int32_t i = 0; i < count; i++)
        skf__release(copies[i]);
    skf__free(copies);
    return ok;
}

/* An optimizer's kernels belong to no op, so their arrays go to the host by address. */
typedef struct {
    skf__device *device;
    skf__update_tensor *tensors; /* the kernel's list, with the host's addresses */
    struct loan {
        skf__memory copy;
        void *home; /* NULL if the kernel only reads it */
        size_t bytes;
    } * loans;
    size_t count;
    bool ok;
} staging;

static void *borrow(staging *s, const void *array, size_t bytes, bool written)
{
    if (!s->ok || !array || bytes == 0)
        return NULL;
    struct loan *loan = &s->loans[s->count++];
    *loan = (struct loan){skf__allocate(skf__cpu(), bytes), written ? (void *)array : NULL, bytes};
    s->ok = loan->copy.data && s->device->backend->download(s->device, loan->copy.data, array, bytes);
    return loan->copy.data;
}

/* Borrows the gradients of a list, and its other arrays too if the kernel `updates`. */
static staging stage(skf__device *device, const char *kernel, const skf__update_tensor *list, int32_t count,
                     bool updates)
{
    notice(device, kernel, "optimizer");
    staging s = {device, skf__calloc((size_t)count + 1, sizeof *s.tensors),
                 .loans = skf__calloc(((size_t)count + 1) * (3 + SKF__UPDATE_STATES), sizeof *s.loans)};
    s.ok = s.tensors && s.loans;
    for (int32_t i = 0; s.ok && i < count; i++) {
        skf__update_tensor *t = &s.tensors[i];
        *t = list[i];
        const size_t elements = (size_t)t->count, written = updates ? elements : 0;
        t->grad = borrow(&s, t->grad, elements * skf__dtype_size(t->grad_dtype), false);
        t->value = borrow(&s, t->value, written * skf__dtype_size(t->dtype), true);
        t->low = borrow(&s, t->low, written * skf__dtype_size(t->low_dtype), true);
        for (int32_t k = 0; k < SKF__UPDATE_STATES; k++)
            t->state[k] = borrow(&s, t->state[k], written * skf__dtype_size(t->dtype), true);
    }
    return s;
}

static bool give_back(staging *s, bool ok)
{
    for (size_t i = 0; i < s->count; i++) {
        struct loan *loan = &s->loans[i];
        ok = ok && (!loan->home || s->device->backend->upload(s->device, loan->home, loan->copy.data, loan->bytes));
        skf__deallocate(&loan->copy);
    }
    skf__free(s->loans);
    skf__free(s->tensors);
    return ok;
}

static bool grad_norm_on_host(skf__device *device, const skf__grad_norm_args *args)
{
    staging s = stage(device, "grad_norm", args->tensors, args->count, false);
    const skf__grad_norm_args there = {s.tensors, args->count, borrow(&s, args->norm, sizeof *args->norm, true)};
    return give_back(&s, s.ok && skf__cpu()->backend->grad_norm(skf__cpu(), &there));
}

static bool loss_scale_on_host(skf__device *device, const skf__loss_scale_args *args)
{
    staging s = stage(device, "loss_scale", NULL, 0, false);
    skf__loss_scale_args there = *args;
    there.scaler = borrow(&s, args->scaler, sizeof *args->scaler, true);
    return give_back(&s, s.ok && skf__cpu()->backend->loss_scale(skf__cpu(), &there));
}

static bool optimizer_on_host(skf__device *device, const skf__optimizer_args *args)
{
    int64_t slots = 0, groups = 0;
    for (int32_t i = 0; i < args->count; i++) {
        slots = skf__max(slots, args->tensors[i].slot + 1);
        groups = skf__max(groups, args->tensors[i].group + 1);
    }
    staging s = stage(device, "optimizer", args->tensors, args->count, true);
    skf__optimizer_args there = *args;
    there.tensors = s.tensors;
    there.status = borrow(&s, args->status, sizeof *args->status, true);
    there.groups = borrow(&s, args->groups, (size_t)groups * sizeof *args->groups, false);
    there.steps = borrow(&s, args->steps, (size_t)slots * sizeof *args->steps, true);
    there.scaler = borrow(&s, args->scaler, sizeof *args->scaler, true);
    return give_back(&s, s.ok && skf__cpu()->backend->optimizer(skf__cpu(), &there));
}

#define UNUSED __attribute__((unused))
#define DEFINE_DECLINING(name)                                                                    \
    static bool decline_##name(UNUSED skf__device *device, UNUSED const skf__##name##_args *args) \
    {                                                                                             \
        return skf__decline(#name);                                                               \
    }
SKF__KERNELS(DEFINE_DECLINING)

static bool nothing_queued(UNUSED skf__device *device)
{
    return true;
}

static bool nothing_faster(UNUSED skf__device *device, UNUSED skf_dtype dtype)
{
    return false;
}

skf__backend skf__complete_backend(const skf__backend *backend)
{
    skf__backend table = *backend;
    table.synchronize = table.synchronize ? table.synchronize : nothing_queued;
    table.accelerates = table.accelerates ? table.accelerates : nothing_faster;
    table.grad_norm = table.grad_norm ? table.grad_norm : grad_norm_on_host;
    table.loss_scale = table.loss_scale ? table.loss_scale : loss_scale_on_host;
    table.optimizer = table.optimizer ? table.optimizer : optimizer_on_host;
    /* The first of a norm's two kernels moves its running statistics, which must not happen twice. */
    table.norm_statistics = table.norm_apply ? table.norm_statistics : NULL;
#define FILL_GAP(name) table.name = table.name ? table.name : decline_##name;
    SKF__KERNELS(FILL_GAP)
    return table;
}
