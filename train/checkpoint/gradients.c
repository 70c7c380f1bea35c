/* Saving and reading the gradients that are still adding up. A 16-bit one is stored as its f32 sum, if it has one. */
#include "train/checkpoint/gradients.h"

#include "autograd/leaf.h"
#include "autograd/wide_grad.h"
#include "core/memory.h"
#include "device/data.h"

#define FIELD "grad"

bool skf__list_gradients(const skf_optimizer *o, const char *part, bool (*add)(void *file, char *name, skf__tensor *t),
                         void *file)
{
    /* L-BFGS finds its own, and unscaled ones belong to a step that is under way. */
    for (size_t i = 0; o->kind != SKF__LBFGS && !o->unscaled && i < o->slot_count; i++) {
        const skf__tensor *parameter = o->slots[i].parameter;
        skf__tensor *grad = skf__trained_grad(parameter);
        if (!grad || grad->numel == 0 || grad->storage->applied || skf__grad_tainted(parameter))
            continue;
        if (skf__has_local_gradient(parameter))
            return skf__fail(
                SKF_EGRAD, "save",
                "the gradient of \"%s\" has not been averaged, so the other ranks' would be lost; save after "
                "a step, or after a pass with gradient sync on",
                o->slots[i].name);
        const skf__port *port = &parameter->node->ports[parameter->slot];
        if (!add(file, skf__state_name(part, FIELD, o->slots[i].name),
                 skf__wide_grad_is_current(port) ? port->wide_grad : grad))
            return false;
    }
    return true;
}

static bool read_gradient(const skf__loading *loading, skf__state_key at, skf__tensor *parameter,
                          skf__read_gradients *read)
{
    SKF__OWNED skf__tensor *value = skf__read_state(loading, at, &parameter->shape, false);
    if (!value)
        return skf_error() == SKF_OK;
    if (!SKF__RESERVE(read->items, read->capacity, read->count + 1))
        return false;
    const skf__order order = skf__order_of(parameter);
    const bool is_wide = skf__is_low(parameter->dtype) && value->dtype == SKF_F32;
    read->items[read->count++] =
        (skf__read_gradient){parameter, skf__convert(value, parameter->dtype, parameter->device, order),
                             is_wide ? skf__convert(value, SKF_F32, parameter->device, order) : NULL};
    return skf_error() == SKF_OK;
}

bool skf__read_pending_gradients(const skf__loading *loading, const char *part, const skf_optimizer *o,
                                 skf__read_gradients *read)
{
    for (const skf__parameter_slot *slot = o->slots; slot < o->slots + o->slot_count; slot++)
        if (slot->parameter->requires_grad &&
            !read_gradient(loading, (skf__state_key){part, FIELD, slot->name}, slot->parameter, read))
            return false;
    return true;
}

void skf__finish_gradients(skf__read_gradients *read, bool install)
{
    for (size_t i = 0; i < read->count; i++) {
        const skf__read_gradient *item = &read->items[i];
        if (!install) {
            skf__release(item->grad);
            skf__release(item->wide);
            continue;
        }
        skf__set_grad(item->parameter, item->grad);
        skf__port *port = &item->parameter->node->ports[item->parameter->slot];
        port->wide_grad = item->wide;
        port->wide_version = item->grad->storage->version;
    }
    skf__free(read->items);
}
