/* Leaves, accumulated gradients and hooks. */
#include "autograd/leaf.h"

#include "core/blame.h"
#include "core/handle.h"
#include "core/memory.h"
#include "device/data.h"

bool skf__set_requires_grad(skf__tensor *t, bool on, const char *who)
{
    if (t->node && (t->node->op || !t->owns_grad))
        return on || skf__fail(SKF_EGRAD, who, "the tensor is the result of an op, not a leaf; use skf_detach");
    if (!on && !t->node)
        return true;
    if (on && !skf__is_float(t->dtype))
        return skf__fail(SKF_EDTYPE, who, "a tensor of %s cannot require grad", skf__dtype_name(t->dtype));
    if (!t->node) {
        t->node = skf__leaf_node(t);
        if (!t->node)
            return false;
        skf__leave_base(t);
        t->slot = 0;
        t->owns_grad = t->storage->parameter = true;
        t->is_scalar = false;
        if (!t->is_view)
            skf__set_write_state(t->storage, SKF__ORDINARY);
    }
    if (on != t->requires_grad)
        skf__note_trait(t->storage->buffer, on ? 1 : UINT64_MAX);
    t->requires_grad = t->node->ports[0].accumulates = on;
    return true;
}

void skf__set_grad(skf__tensor *leaf, skf__tensor *grad)
{
    if (!leaf->node) {
        skf__release(grad);
        return;
    }
    skf__port *port = &leaf->node->ports[leaf->slot];
    port->tainted = false;
    skf__replace_grad(port, grad);
}

void skf__adopt(skf__tensor *t, const skf__tensor *value)
{
    skf__tensor_unview(t);
    skf__ref(&value->storage->refs);
    skf__storage_release(t->storage);
    t->storage = value->storage;
    t->dtype = value->dtype;
    t->device = value->device;
    t->offset = value->offset;
    t->is_scalar = false;
    memmove(t->strides, value->strides, sizeof t->strides);
    skf__tensor_update(t);
    skf__set_grad(t, NULL);
    if (t->node)
        skf__describe_port(&t->node->ports[t->slot], t);
}

bool skf_requires_grad(skf_tensor t)
{
    const skf__tensor *tensor = skf__resolve(t, "requires_grad");
    return tensor && tensor->requires_grad;
}

skf_status skf_set_requires_grad(skf_tensor leaf, bool on)
{
    SKF__BLAME("set_requires_grad");
    skf__tensor *t = skf__resolve(leaf, "set_requires_grad");
    return skf__status(t && skf__set_requires_grad(t, on, "set_requires_grad"));
}

skf_tensor skf_grad(skf_tensor leaf)
{
    SKF__BLAME("grad");
    const skf__tensor *t = skf__resolve(leaf, "grad");
    if (!t)
        return SKF__POISON;
    return skf__grad_of(t) ? skf__handle(skf__retain(skf__grad_of(t))) : SKF_NONE;
}

void skf_clear_grad(skf_tensor leaf)
{
    skf__tensor *t = skf__resolve(leaf, "clear_grad");
    if (t)
        skf__set_grad(t, NULL);
}

skf_tensor skf_detach(skf_tensor t)
{
    SKF__BLAME("detach");
    const skf__tensor *tensor = skf__resolve(t, "detach");
    return skf__handle(!tensor ? NULL : tensor->is_scalar ? skf__snapshot(tensor) : skf__tensor_alias(tensor));
}

/* NULL after an error if t is not in a graph. */
static skf__port *port_of(skf_tensor t, const char *who)
{
    const skf__tensor *tensor = skf__resolve(t, who);
    if (tensor && !tensor->node)
        skf__raise(SKF_EGRAD, who, "the tensor does not require grad");
    return tensor && tensor->node ? &tensor->node->ports[tensor->slot] : NULL;
}

skf_status skf_retain_grad(skf_tensor t)
{
    skf__port *port = port_of(t, "retain_grad");
    skf__tensor *tensor = port ? skf__resolve(t, "retain_grad") : NULL;
    if (tensor && tensor->node->op)
        port->accumulates = tensor->owns_grad = true;
    return skf__status(port != NULL);
}

static void note_hook(skf_tensor t, const skf__hook *hook, bool added)
{
    const uint64_t trait = skf__mix((uintptr_t)hook->run, skf__mix(1, (uintptr_t)hook->user));
    skf__note_trait(skf__resolve(t, "add_hook")->storage->buffer, added ? trait : 0 - trait);
}

skf_status skf_add_hook(skf_tensor t, skf_hook hook, void *user)
{
    SKF__BLAME("add_hook");
    skf__port *port = hook || skf__fail(SKF_EINVAL, "add_hook", "the hook is NULL") ? port_of(t, "add_hook") : NULL;
    skf__hook *added = port ? skf__malloc(sizeof *added) : NULL;
    if (!added)
        return skf_error();
    *added = (skf__hook){hook, user, NULL};
    skf__hook **end = &port->hooks;
    while (*end)
        end = &(*end)->next;
    *end = added;
    note_hook(t, added, true);
    return SKF_OK;
}

skf_status skf_remove_hook(skf_tensor t, skf_hook hook, void *user)
{
    skf__port *port = port_of(t, "remove_hook");
    for (skf__hook **link = port ? &port->hooks : NULL; link && *link; link = &(*link)->next) {
        skf__hook *found = *link;
        if (found->run == hook && found->user == user) {
            *link = found->next;
            note_hook(t, found, false);
            skf__free(found);
            return SKF_OK;
        }
    }
    skf__raise(SKF_EINVAL, "remove_hook", "the tensor has no such hook");
    return skf_error();
}
