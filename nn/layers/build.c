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

skf_module *skf__layer_of_many(const char *kind, skf_forward_function forward, size_t input_count, size_t output_count,
                               const void *state, size_t state_bytes)
{
    skf_module *m = skf__layer(kind, NULL, state, state_bytes);
    if (m) {
        m->forward_many = forward;
        m->input_count = input_count;
        m->output_count = output_count;
    }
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

static __thread bool leaves_blank __attribute__((tls_model("initial-exec")));

void skf__leave_parameters_blank(bool on)
{
    leaves_blank = on;
}

static skf_tensor blank_of(skf_dims shape)
{
    const skf_scope scope = skf_scope_begin();
    return skf__scope_return(scope, skf_expand(skf_zeros(SKF_DIMS(1)), shape));
}

skf_tensor skf__initial_uniform(skf_dims shape, double bound)
{
    return leaves_blank ? blank_of(shape) : skf_uniform(shape, -bound, bound);
}

skf_tensor skf__initial_normal(skf_dims shape, double std)
{
    return leaves_blank ? blank_of(shape) : skf_normal(shape, 0, std);
}

/* A tensor with the shape of `like` and the strides of that order, over a buffer that is too small for them. */
static skf__tensor *blank_like(const skf__tensor *like, skf__order order)
{
    SKF__OWNED skf__tensor *one = skf__empty(&SKF_DIMS(1), like->dtype, like->device, skf__row_major());
    if (!one)
        return NULL;
    skf__ref(&one->storage->refs);
    return skf__tensor_over(one->storage, &like->shape, like->dtype, order);
}

skf_tensor skf__add_initialized(skf_module *m, const char *name, skf_tensor initial, skf__order order)
{
    const char *who = m ? m->kind : "module";
    const skf__tensor *source = skf__resolve(initial, who);
    skf__tensor *value = !source        ? NULL
                         : leaves_blank ? blank_like(source, order)
                                        : skf__convert(source, source->dtype, source->device, order);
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

bool skf__check_layer(const skf_module *m, skf_forward_function forward, const char *who, const char *what)
{
    return skf__given(m, who, "the module") &&
           (m->forward_many == forward || skf__fail(SKF_EINVAL, who, "the module's kind is %s, not %s", m->kind, what));
}
