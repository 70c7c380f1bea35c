/* Running modules. Nothing here writes to a module, so threads can share one. */
#include "nn/build.h"

static __thread skf__module_observer *observer __attribute__((tls_model("initial-exec")));

skf__module_observer *skf__observe_modules(skf__module_observer *next)
{
    skf__module_observer *before = observer;
    observer = next;
    return before;
}

skf_scope skf__enter_module(skf_module *m)
{
    if (SKF__UNLIKELY(observer))
        observer->enter(observer, m);
    return skf_scope_begin();
}

skf_tensor skf__leave_module(skf_module *m, skf_scope scope, skf_tensor output)
{
    output = skf__scope_return(scope, output);
    if (SKF__UNLIKELY(observer))
        observer->leave(observer, m, output);
    return output;
}

skf_tensor skf_forward(skf_module *m, skf_tensor x)
{
    if (!skf__given(m, "forward", "the module"))
        return SKF__POISON;
    if (!m->forward) {
        skf__raise(SKF_EINVAL, "forward", "the %s is a container with no forward function", m->kind);
        return SKF__POISON;
    }
    const skf_scope scope = skf__enter_module(m);
    return skf__leave_module(m, scope, m->forward(m, x));
}

skf_tensor skf__run_children(skf_module *m, size_t first, size_t end, skf_tensor x)
{
    for (size_t i = first; i < end; i++) {
        const skf_tensor y = skf_forward(m->children[i], x);
        x = i == first ? y : skf__then(x, y);
    }
    return x;
}

skf_tensor skf__sequential_forward(skf_module *self, skf_tensor x)
{
    return skf__run_children(self, 0, self->child_count, x);
}
