/* Functions that run before or after a module's forward function. */
#include "core/memory.h"
#include "nn/module.h"

skf_status skf_module_add_hook_with(skf_module *m, skf_module_hook hook, void *user,
                                    const skf_module_hook_options *options)
{
    const char *who = "module_add_hook";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__given(m, who, "the module"))
        return skf_error();
    if (!hook)
        return skf__status(skf__fail(SKF_EINVAL, who, "the hook is NULL"));
    if (!skf__has_forward(m))
        return skf__status(skf__fail(SKF_EINVAL, who, "the %s is a container, which never runs", m->kind));
    if (!SKF__RESERVE(m->hooks, m->hook_capacity, m->hook_count + 1))
        return skf_error();
    m->hooks[m->hook_count++] = (skf__module_hook){hook, user, options->before};
    return SKF_OK;
}

static bool is_at(const skf_module *m, size_t index, skf_module_hook hook, const void *user)
{
    return index < m->hook_count && m->hooks[index].call == hook && m->hooks[index].user == user;
}

skf_status skf_module_remove_hook(skf_module *m, skf_module_hook hook, void *user)
{
    const char *who = "module_remove_hook";
    if (!skf__given(m, who, "the module"))
        return skf_error();
    for (size_t i = 0; i < m->hook_count; i++)
        if (is_at(m, i, hook, user)) {
            memmove(m->hooks + i, m->hooks + i + 1, (--m->hook_count - i) * sizeof *m->hooks);
            return SKF_OK;
        }
    return skf__status(skf__fail(SKF_EINVAL, who, "the %s has no such hook", m->kind));
}

void skf__run_hooks(const skf_module_call *call, bool before)
{
    const skf_module *m = call->module;
    for (size_t i = 0; i < m->hook_count && skf_error() == SKF_OK;) {
        const skf__module_hook hook = m->hooks[i];
        if (hook.before == before)
            hook.call(call, hook.user);
        i += is_at(m, i, hook.call, hook.user); /* unless it has removed itself */
    }
}
