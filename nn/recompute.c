/* Activation checkpointing of a module. */
#include "nn/module.h"
#include "skiff/custom.h"

static void run_module(const skf_tensor *inputs, skf_tensor *outputs, void *state)
{
    skf_module *m = ((skf__module_link *)state)->module;
    if (m)
        skf__call_module(m, inputs, outputs);
    else
        skf__raise(SKF_ESTALE, "forward", "the module has been freed");
}

void skf__call_recomputed(skf_module *m, const skf_tensor *inputs, skf_tensor *outputs)
{
    skf_recompute(run_module, inputs, m->input_count, outputs, m->output_count, .state = skf__link_module(m),
                  .free_state = skf__release_link);
}

skf_status skf_module_set_recompute(skf_module *m, bool on)
{
    SKF__BLAME("module_set_recompute");
    if (!skf__given(m, "module_set_recompute", "the module"))
        return skf_error();
    if (on && !skf__has_forward(m))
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
