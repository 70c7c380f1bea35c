/* The steps and checks that the constructors of layers and models share. */
#include "nn/layers/build.h"

#include "device/data.h"

#include <inttypes.h>
#include <stdio.h>

skf_module *skf__layer(const char *kind, skf__forward forward, const void *state, size_t state_bytes)
{
    skf_module *m = skf_module_new(forward, state_bytes);
    if (!m)
        return NULL;
    m->kind = kind;
    if (state)
        memcpy(m->state, state, state_bytes);
    return m;
}

skf_module *skf__finish(skf_module *m)
{
    if (!m || !m->incomplete)
        return m;
    skf_module_free(m);
    return NULL;
}

skf_module *skf__append(skf_module *parent, skf_module *child)
{
    char name[24];
    snprintf(name, sizeof name, "%zu", parent ? parent->child_count : 0);
    return skf_module_add(parent, name, child);
}

skf_tensor skf__add_initialized(skf_module *m, const char *name, skf_tensor initial, skf__order order)
{
    const char *who = m ? m->kind : "module";
    const skf__tensor *source = skf__resolve(initial, who);
    skf__tensor *value = source ? skf__convert(source, source->dtype, source->device, order) : NULL;
    skf_drop(initial);
    return skf__add_member(m, name, value, false, who);
}

bool skf__check_up_to(int64_t count, int64_t limit, const char *who, const char *what)
{
    if (count < 1)
        return skf__fail(SKF_EINVAL, who, "%s is %" PRId64 ", but must be positive", what, count);
    return count <= limit ||
           skf__fail(SKF_ELIMIT, who, "%s is %" PRId64 ", past the limit of %" PRId64, what, count, limit);
}

bool skf__check_probability(double p, const char *who, const char *what)
{
    return (p >= 0 && p <= 1) || skf__fail(SKF_EINVAL, who, "%s is %g, but must be in 0..1", what, p);
}

bool skf__check_layer(const skf_module *m, skf__forward forward, const char *who, const char *what)
{
    return skf__given(m, who, "the module") &&
           (m->forward == forward || skf__fail(SKF_EINVAL, who, "the module's kind is %s, not %s", m->kind, what));
}
