/* Running modules. Nothing here writes to a module, so threads can share one. */
#include "autograd/segment.h"
#include "core/names.h"
#include "core/observe/profile.h"
#include "nn/layers/build.h"

static __thread skf__module_observer *observer __attribute__((tls_model("initial-exec")));

skf__module_observer *skf__observe_modules(skf__module_observer *next)
{
    skf__module_observer *before = observer;
    observer = next;
    return before;
}

/* Tells the log, the profiler and the check for NaNs where ops run, until the module's scope ends. */
static void watch_module(const skf_module *m)
{
    char text[SKF__LONGEST_NAME + 1];
    skf__modes *modes = skf__change_modes();
    if (modes->flags & SKF__MODE_SEGMENT)
        skf__segment_expect(m->training);
    modes->module = skf__intern(*skf__module_path(m, text, sizeof text) ? text : m->kind);
    modes->module_span = skf__span_begin("module", modes->module, modes->device);
    modes->module_scope = skf__self()->frame->id;
}

static uint64_t digest_module(const void *module)
{
    const skf_module *m = module;
    const uint64_t digest =
        skf__mix(skf__mix(skf__mix(1, m->training), (uintptr_t)m->wrapper), (uintptr_t)m->batch_norm);
    return skf__mix(skf__mix(digest, (uintptr_t)m->replica), m->child_count);
}

bool skf_module_is_training(skf_module *m)
{
    if (!skf__given(m, "module_is_training", "the module"))
        return false;
    skf__guard_settings(m, digest_module);
    return m->training;
}

skf_scope skf__enter_module(skf_module *m)
{
    if (skf__any_recording())
        skf__guard_settings(m, digest_module);
    if (SKF__UNLIKELY(observer))
        observer->enter(observer, m);
    const skf_scope scope = skf_scope_begin();
    if (skf__is_watched(skf__self()) && scope.id != 0)
        watch_module(m);
    return scope;
}

skf_tensor skf__leave_module(skf_module *m, skf_scope scope, skf_tensor output)
{
    const skf__modes *modes = &skf__self()->modes;
    if (modes->module_scope == scope.id)
        skf__span_end(&modes->module_span);
    output = skf__scope_return(scope, output);
    if (SKF__UNLIKELY(observer))
        observer->leave(observer, m, output);
    return output;
}

static const char *describe_module(const void *m, char *text, size_t size)
{
    return skf__module_path(m, text, size);
}

skf_tensor skf_forward(skf_module *m, skf_tensor x)
{
    SKF__BLAME("forward", m ? describe_module : NULL, m);
    if (!skf__given(m, "forward", "the module"))
        return SKF__POISON;
    if (!m->forward) {
        skf__raise(SKF_EINVAL, "forward", "the %s is a container with no forward function", m->kind);
        return SKF__POISON;
    }
    if (m->recomputes && skf__mode(SKF__MODE_GRAD))
        return skf__forward_recomputed(m, x);
    const skf_scope scope = skf__enter_module(m);
    return skf__leave_module(m, scope, skf__call_forward(m, x));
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
