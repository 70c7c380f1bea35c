/* Adding, finding and tying a module's parameters and buffers. */
#include "autograd/leaf.h"
#include "core/memory.h"
#include "core/tracer.h"
#include "device/data.h"
#include "nn/layers/build.h"

/* Adds a member with the tensor and the kind of `like`. */
static skf_tensor enrol(skf_module *m, const char *name, skf__member like)
{
    char *copy = SKF__RESERVE(m->members, m->member_capacity, m->member_count + 1) ? skf__strdup(name) : NULL;
    const skf_tensor handle = copy ? skf__borrowed_handle(skf__retain(like.tensor)) : SKF__POISON;
    if (skf__is_poison(handle)) {
        skf__free(copy);
        return handle;
    }
    like.name = copy;
    like.handle = handle;
    m->members[m->member_count++] = like;
    skf__revise_module(m);
    return handle;
}

skf_tensor skf__add_member(skf_module *m, const char *name, skf__tensor *value, bool is_buffer, const char *who)
{
    skf_tensor handle = SKF__POISON;
    if (value && skf__check_new_name(m, name, who) && (is_buffer || skf__set_requires_grad(value, true, who))) {
        value->storage->parameter = !is_buffer;
        handle = enrol(m, name, (skf__member){.tensor = value, .is_buffer = is_buffer});
    }
    skf__release(value);
    if (m && skf__is_poison(handle))
        m->incomplete = true;
    return handle;
}

static skf_tensor add_copy(skf_module *m, const char *name, skf_tensor initial, bool is_buffer, const char *who)
{
    SKF__BLAME(who);
    const skf__tensor *source = skf__check_new_name(m, name, who) ? skf__resolve(initial, who) : NULL;
    skf__tensor *copy = NULL;
    if (source && !is_buffer && !skf__is_float(source->dtype))
        skf__raise(SKF_EDTYPE, who, "\"%s\" is %s, but a parameter is floating-point; add it as a buffer", name,
                   skf__dtype_name(source->dtype));
    else if (source && skf__note_host_read(source, who))
        copy = skf__convert(source, source->dtype, source->device,
                            skf__is_dense(source) ? skf__order_of(source) : skf__row_major());
    return skf__add_member(m, name, copy, is_buffer, who);
}

skf_tensor skf_module_add_parameter(skf_module *m, const char *name, skf_tensor initial)
{
    return add_copy(m, name, initial, false, "module_add_parameter");
}

skf_tensor skf_module_add_buffer(skf_module *m, const char *name, skf_tensor initial)
{
    return add_copy(m, name, initial, true, "module_add_buffer");
}

/* The module that a dotted tensor name leads to, or NULL; `*name` becomes the last part. */
static skf_module *owner_of(skf_module *m, const char **name)
{
    const char *whole = *name, *dot = strrchr(whole, '.');
    if (!dot)
        return m;
    *name = dot + 1;
    return skf__find_module(m, whole, (size_t)(dot - whole));
}

skf__member *skf__find_member(skf_module *m, const char *dotted_name)
{
    m = owner_of(m, &dotted_name);
    for (size_t i = 0; m && i < m->member_count; i++)
        if (strcmp(m->members[i].name, dotted_name) == 0)
            return &m->members[i];
    return NULL;
}

static skf__member *member_named(skf_module *m, const char *dotted_name, const char *who)
{
    if (!skf__given(m, who, "the module") || !skf__given(dotted_name, who, "the name"))
        return NULL;
    skf__member *member = skf__find_member(m, dotted_name);
    if (!member)
        skf__raise(SKF_EINVAL, who, "the %s has no parameter or buffer \"%s\"", m->kind, dotted_name);
    return member;
}

skf_tensor skf_module_tensor(skf_module *m, const char *dotted_name)
{
    const skf__member *member = member_named(m, dotted_name, "module_tensor");
    return member ? member->handle : SKF__POISON;
}

static bool retie(skf__member *target, const skf__member *source, const char *name, const char *source_name)
{
    const char *who = "module_tie";
    if (target->is_buffer != source->is_buffer || target->is_counter != source->is_counter)
        return skf__fail(SKF_EINVAL, who, "\"%s\" and \"%s\" must be two parameters, or two buffers of a kind", name,
                         source_name);
    if (!skf__same_dims(&target->tensor->shape, &source->tensor->shape))
        return skf__fail(SKF_ESHAPE, who, "\"%s\" is %s, but \"%s\" is %s", name,
                         SKF__DIMS_TEXT(&target->tensor->shape), source_name, SKF__DIMS_TEXT(&source->tensor->shape));
    if (skf_error() != SKF_OK)
        return false;
    skf__rebind(target->handle, skf__retain(source->tensor));
    target->tensor = source->tensor;
    target->is_tied = true;
    return true;
}

skf_tensor skf_module_tie(skf_module *m, const char *dotted_name, const char *dotted_source)
{
    const char *who = "module_tie";
    SKF__BLAME(who);
    skf__member *source = member_named(m, dotted_source, who);
    if (!source || !skf__given(dotted_name, who, "the name"))
        return SKF__POISON;
    skf__member *target = skf__find_member(m, dotted_name);
    const char *name = dotted_name;
    skf_module *owner = owner_of(m, &name);
    source->is_tied = true;
    skf__revise_module(owner);
    if (target)
        return retie(target, source, dotted_name, dotted_source) ? target->handle : SKF__POISON;
    if (!owner) {
        skf__raise(SKF_EINVAL, who, "the %s has no child to hold \"%s\"", m->kind, dotted_name);
        return SKF__POISON;
    }
    return skf__check_new_name(owner, name, who) ? enrol(owner, name, *source) : SKF__POISON;
}
