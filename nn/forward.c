/* Running modules. Nothing here writes to a module, so threads can share one. */
#include "autograd/segment.h"
#include "core/memory.h"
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
    uint64_t digest = skf__mix(skf__mix(skf__mix(1, m->training), (uintptr_t)m->wrapper), (uintptr_t)m->batch_norm);
    for (size_t i = 0; i < m->child_count; i++)
        digest = skf__mix(digest, (uintptr_t)m->children[i]);
    for (const skf__module_hook *hook = m->hooks; hook && hook < m->hooks + m->hook_count; hook++)
        digest = skf__mix(skf__mix(skf__mix(digest, (uintptr_t)hook->call), (uintptr_t)hook->user), hook->before);
    return skf__mix(digest, (uintptr_t)m->replica);
}

bool skf_module_is_training(skf_module *m)
{
    if (!skf__given(m, "module_is_training", "the module"))
        return false;
    skf__guard_settings(m, digest_module);
    return m->training;
}

static skf_scope enter_module(skf_module *m)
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

/* Ends the scope, and gives the outputs new handles in the one outside it. */
static void return_outputs(skf_scope scope, skf_tensor *outputs, size_t count)
{
    for (size_t i = 1; i < count && scope.id != 0; i++)
        outputs[i] = skf_escape(outputs[i]);
    outputs[0] = skf__scope_return(scope, outputs[0]);
}

void skf__call_module(skf_module *m, const skf_tensor *inputs, skf_tensor *outputs)
{
    const skf_scope scope = enter_module(m);
    if (m->forward_many)
        m->forward_many(m, inputs, outputs);
    else
        outputs[0] = m->wrapper ? m->wrapper->forward(m->wrapper, m, inputs[0]) : m->forward(m, inputs[0]);
    const skf__modes *modes = &skf__self()->modes;
    if (modes->module_scope == scope.id)
        skf__span_end(&modes->module_span);
    return_outputs(scope, outputs, m->output_count);
    if (SKF__UNLIKELY(observer))
        observer->leave(observer, m, outputs[0]);
}

static void call_without_hooks(skf_module *m, const skf_tensor *inputs, skf_tensor *outputs)
{
    if (m->recomputes && skf__mode(SKF__MODE_GRAD))
        skf__call_recomputed(m, inputs, outputs);
    else
        skf__call_module(m, inputs, outputs);
}

/* `tensors` has the inputs and then the outputs. The module's own hooks stay outside its recomputation. */
static void call_with_hooks(skf_module *m, skf_tensor *tensors)
{
    const skf_module_call call = {m, tensors, tensors + m->input_count, m->input_count, m->output_count};
    const skf_scope scope = skf_scope_begin();
    skf__run_hooks(&call, true);
    call_without_hooks(m, call.inputs, call.outputs);
    skf__run_hooks(&call, false);
    return_outputs(scope, call.outputs, call.output_count);
}

bool skf__run_module(skf_module *m, const skf_tensor *inputs, size_t input_count, skf_tensor *outputs,
                     size_t output_count)
{
    skf_tensor few[12] = {{0}};
    const size_t count = m->input_count + m->output_count;
    skf_tensor *tensors = count < SKF__COUNT(few) ? few : skf__calloc(count + 1, sizeof *tensors);
    bool ok = tensors != NULL;
    if (ok) {
        const skf_status before = skf_error();
        skf_tensor *results = tensors + m->input_count;
        for (size_t i = 0; i < input_count; i++)
            tensors[i] = inputs[i];
        if (m->hook_count > 0)
            call_with_hooks(m, tensors);
        else
            call_without_hooks(m, tensors, results);
        ok = skf_error() == before;
        for (size_t i = 0; i < m->output_count; i++)
            ok = ok && (skf_is_none(results[i]) ? skf__fail(SKF_EINVAL, m->kind, "output %zu has not been set", i)
                                                : skf__resolve(results[i], m->kind) != NULL);
        for (size_t i = 0; i < m->output_count; i++)
            if (ok && i < output_count)
                outputs[i] = results[i];
            else
                skf_drop(results[i]);
    }
    for (size_t i = 0; !ok && i < output_count; i++)
        outputs[i] = SKF__POISON;
    if (tensors != few)
        skf__free(tensors);
    return ok;
}

static const char *describe_module(const void *m, char *text, size_t size)
{
    return skf__module_path(m, text, size);
}

static bool check_call(const skf_module *m, size_t input_count, size_t output_count, const char *who)
{
    if (!skf__given(m, who, "the module"))
        return false;
    if (!skf__has_forward(m))
        return skf__fail(SKF_EINVAL, who, "the %s is a container with no forward function", m->kind);
    return (input_count <= m->input_count && output_count <= m->output_count) ||
           skf__fail(SKF_EINVAL, who, "the %s has %zu inputs and %zu outputs, not %zu and %zu", m->kind, m->input_count,
                     m->output_count, input_count, output_count);
}

skf_tensor skf_forward(skf_module *m, skf_tensor x)
{
    SKF__BLAME("forward", m ? describe_module : NULL, m);
    if (!check_call(m, 1, 1, "forward"))
        return SKF__POISON;
    skf_tensor y = SKF_NONE;
    if (m->input_count == 1 && m->output_count == 1 && m->forward && m->hook_count == 0)
        call_without_hooks(m, &x, &y);
    else
        skf__run_module(m, &x, 1, &y, 1);
    return y;
}

skf_status skf_forward_many(skf_module *m, const skf_tensor *inputs, size_t input_count, skf_tensor *outputs,
                            size_t output_count)
{
    const char *who = "forward_many";
    SKF__BLAME(who, m ? describe_module : NULL, m);
    if (skf__given(outputs, who, "the list of outputs") && check_call(m, input_count, output_count, who) &&
        (input_count == 0 || skf__given(inputs, who, "the list of inputs")))
        return skf__status(skf__run_module(m, inputs, input_count, outputs, output_count));
    for (size_t i = 0; outputs && i < output_count; i++)
        outputs[i] = SKF__POISON;
    return skf_error();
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
