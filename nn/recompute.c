/* Activation checkpointing of a module. */
#include "core/memory.h"
#include "nn/module.h"
#include "skiff/custom.h"

/* Shared by a module and the graphs that may run it again, which can outlive it. */
typedef struct skf__module_link {
    int32_t refs;
    skf_module *module; /* NULL once it has been freed */
} module_link;

static void release_link(void *state)
{
    module_link *link = state;
    if (skf__unref(&link->refs))
        skf__free(link);
}

void skf__unlink_module(skf_module *m)
{
    if (m->link) {
        m->link->module = NULL;
        release_link(m->link);
    }
}

static void run_module(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    skf_module *m = ((module_link *)state)->module;
    if (!m) {
        skf__raise(SKF_ESTALE, "forward", "the module has been freed");
        return;
    }
    const skf_scope scope = skf__enter_module(m);
    outputs[0] = skf__leave_module(m, scope, skf__call_forward(m, inputs[0]));
}

skf_tensor skf__forward_recomputed(skf_module *m, skf_tensor x)
{
    skf_tensor y;
    skf__ref(&m->link->refs);
    skf_recompute(run_module, &x, 1, &y, 1, .state = m->link, .free_state = release_link);
    return y;
}

skf_status skf_module_set_recompute(skf_module *m, bool on)
{
    SKF__BLAME("module_set_recompute");
    if (!skf__given(m, "module_set_recompute", "the module"))
        return skf_error();
    if (on && !m->forward)
        return skf__status(skf__fail(SKF_EINVAL, "module_set_recompute",
                                     "the %s has no forward function for skf_forward to run; use skf_recompute",
                                     m->kind));
    if (on && !m->link) {
        m->link = skf__malloc(sizeof *m->link);
        if (!m->link)
            return skf_error();
        *m->link = (module_link){1, m};
    }
    m->recomputes = on;
    return SKF_OK;
}
