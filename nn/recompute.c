/* Activation checkpointing of a module. */
#include "nn/module.h"
#include "skiff/custom.h"

static void run_module(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    skf_module *m = ((skf__module_link *)state)->module;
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
    skf_recompute(run_module, &x, 1, &y, 1, .state = skf__link_module(m), .free_state = skf__release_link);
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
    if (on) { /* so that forward passes, which threads may share, find the link made */
        skf__release_link(skf__link_module(m));
        if (!m->link)
            return skf_error();
    }
    m->recomputes = on;
    return SKF_OK;
}
