/* Ops made of a caller's forward and backward functions. */
#include "ops/dispatch/custom.h"

#include "autograd/user_state.h"
#include "core/memory.h"
#include "core/names.h"
#include "ops/dispatch/dispatch.h"

#include <inttypes.h>

enum { MOST_OPS = 4096, NO_PLACE = -1 };

typedef struct {
    skf__tensor *value; /* NULL for SKF_NONE */
    uint64_t version;
    int32_t input, output; /* what it is to the op, or NO_PLACE */
} saved_tensor;

struct skf_context {
    int32_t refs;
    const char *name;
    skf_custom_options options;
    skf__user_state state;
    saved_tensor *saved;
    size_t saved_count, saved_capacity;
    const skf__call *call;     /* while forward runs */
    const skf__backward *pass; /* while backward runs */
};

static void retain_context(void *attrs)
{
    skf__ref(&((skf__custom_attrs *)attrs)->context->refs);
}

static void release_context(void *attrs)
{
    skf_context *context = ((skf__custom_attrs *)attrs)->context;
    if (!skf__unref(&context->refs))
        return;
    for (size_t i = 0; i < context->saved_count; i++)
        skf__release(context->saved[i].value);
    skf__release_user_state(&context->state);
    skf__free(context->saved);
    skf__free(context);
}

/* Until forward returns, `saved` holds the very tensors, so that they can be told among the inputs and outputs. */
static bool wrap_saved(skf_context *context, const skf__call *call, const skf_tensor *results)
{
    for (saved_tensor *saved = context->saved; saved < context->saved + context->saved_count; saved++) {
        skf__tensor *t = saved->value;
        for (int32_t i = 0; t && i < call->input_count; i++)
            saved->input = call->inputs[i] == t ? i : saved->input;
        for (int32_t i = 0; t && i < call->output_count; i++)
            saved->output = skf__resolve(results[i], context->name) == t ? i : saved->output;
        if (!t || !call->recorded)
            continue;
        skf__wrapper wrapper;
        const bool ok = skf__save(&wrapper, t);
        saved->value = wrapper.value;
        /* A write since the save is an error, but a copy of the caller's memory has no such past. */
        saved->version = t->storage->buffer->external ? wrapper.version : saved->version;
        skf__release(t);
        if (!ok)
            return false;
    }
    return true;
}

/* `handles` is zeroed, with room for the inputs and the outputs. */
static bool run_forward(skf__call *call, skf_context *context, skf_tensor *handles, uint64_t *versions)
{
    SKF_SCOPED;
    if (skf_error() != SKF_OK)
        return false;
    skf__set_mode(SKF__MODE_GRAD | SKF__MODE_AUTOCAST, false);
    skf__set_mode(SKF__MODE_CUSTOM, true);
    for (int32_t i = 0; i < call->input_count; i++) {
        handles[i] = call->inputs[i] ? skf__handle(skf__retain(call->inputs[i])) : SKF_NONE;
        versions[i] = call->inputs[i] ? call->inputs[i]->storage->version : 0;
    }
    skf_tensor *results = handles + call->input_count;
    context->call = call;
    if (skf_error() == SKF_OK)
        context->options.forward(context, handles, results);
    context->call = NULL;
    for (int32_t i = 0; i < call->input_count && call->recorded; i++)
        if (call->inputs[i] && call->inputs[i]->requires_grad && call->inputs[i]->storage->version != versions[i])
            return skf__fail(SKF_EGRAD, context->name, "forward wrote to input %d, which requires grad", i);
    for (int32_t i = 0; i < call->output_count && skf_error() == SKF_OK; i++) {
        if (skf_is_none(results[i]))
            return skf__fail(SKF_EINVAL, context->name, "forward did not set output %d", i);
        /* A result may be an input, a view or another result, and each output needs a history of its own. */
        const skf__tensor *result = skf__resolve(results[i], context->name);
        if (result && (call->outputs[i] = skf__snapshot(result)))
            call->outputs[i]->is_scalar = false;
    }
    return skf_error() == SKF_OK && wrap_saved(context, call, results);
}

static bool custom_kernel(skf__call *call)
{
    const size_t operands = (size_t)call->input_count + (size_t)call->output_count;
    skf_tensor *handles = skf__calloc(operands, sizeof(skf_tensor) + sizeof(uint64_t));
    const bool ok = handles && run_forward(call, ((skf__custom_attrs *)call->attrs)->context, handles,
                                           (uint64_t *)(handles + operands));
    skf__free(handles);
    return ok;
}

/* A copy that the caller's function is free to write, at a place in the graph if `place` has a node. */
static skf_tensor private_copy(const skf__tensor *t, skf__edge place)
{
    skf__tensor *copy = skf__snapshot(t);
    if (copy && place.node)
        skf__attach(copy, place);
    return skf__handle(copy);
}

static void custom_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    (void)grad;
    skf__custom_attrs attrs = *(const skf__custom_attrs *)skf__attrs(pass);
    skf_context *context = attrs.context;
    SKF__BLAME(context->name);
    if (pass->create_graph && !context->options.higher_order) {
        skf__raise(SKF_EGRAD, context->name,
                   "create_graph needs a backward function that is written with ops; if this one is, give the op "
                   ".higher_order = true");
        return;
    }
    skf_tensor *grads = skf__calloc((size_t)pass->node->output_count, sizeof *grads);
    for (int32_t i = 0; grads && i < pass->node->output_count; i++) {
        const skf__tensor *t = skf_is_none(pass->grads[i]) ? NULL : skf__resolve(pass->grads[i], context->name);
        if (t)
            grads[i] = private_copy(t, (skf__edge){pass->create_graph && t->requires_grad ? t->node : NULL, t->slot});
        else if (skf__is_float(pass->node->ports[i].dtype))
            grads[i] = skf__full_port(&pass->node->ports[i], 0);
    }
    retain_context(&attrs); /* the function may run a pass of its own through this node */
    const skf__backward *outer = context->pass;
    context->pass = pass;
    if (skf_error() == SKF_OK)
        context->options.backward(context, grads, input_grads);
    context->pass = outer;
    for (int32_t i = 0; i < pass->node->input_count; i++)
        if (skf__wants(pass, i) && !skf_is_none(input_grads[i]))
            input_grads[i] = skf__frozen_copy(skf__resolve(input_grads[i], context->name));
    release_context(&attrs);
    skf__free(grads);
}

typedef struct descriptor {
    skf__op op;
    struct descriptor *next;
    int32_t count; /* of the list from here on */
    char name[SKF__LONGEST_NAME + 1];
} descriptor;

/* Nodes and messages point at a descriptor and its name, so each distinct one is kept once, for good. */
static const skf__op *find_descriptor(const char *name, const skf_custom_options *options)
{
    static descriptor *known;
    static const skf__amp_class classes[] = {SKF__AMP_PROMOTE, SKF__AMP_ALLOW, SKF__AMP_BLOCK, SKF__AMP_NONE};
    descriptor *first = __atomic_load_n(&known, __ATOMIC_ACQUIRE);
    for (const descriptor *d = first; d; d = d->next)
        if (d->op.amp == classes[options->amp] && !d->op.backward == !options->backward && strcmp(d->name, name) == 0)
            return &d->op;
    if (first && first->count >= MOST_OPS) {
        skf__raise(SKF_ELIMIT, "custom", "there are already %d distinct custom ops", MOST_OPS);
        return NULL;
    }
    descriptor *d = skf__malloc(sizeof *d);
    if (!d)
        return NULL;
    *d = (descriptor){.op = {.name = d->name,
                             .attrs_size = sizeof(skf__custom_attrs),
                             .amp = classes[options->amp],
                             .layout = SKF__LAYOUT_VIEW,
                             .optional = SKF__IN(SKF__MAX_SAVED_INPUTS) - 1,
                             .is_custom = true,
                             .kernel = custom_kernel,
                             .backward = options->backward ? custom_backward : NULL,
                             .retain = retain_context,
                             .release = release_context},
                      .next = first};
    memcpy(d->name, name, strlen(name) + 1);
    do
        d->count = d->next ? d->next->count + 1 : 1;
    while (!__atomic_compare_exchange_n(&known, &d->next, d, true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE));
    return &d->op;
}

static const skf__op *read_op(const skf_custom_options *options)
{
    const char *name = options->name ? options->name : "custom";
    if (!*name || strnlen(name, SKF__LONGEST_NAME + 1) > SKF__LONGEST_NAME)
        skf__raise(SKF_EINVAL, "custom", "the name must have 1 to %d bytes", SKF__LONGEST_NAME);
    else if (!options->forward)
        skf__raise(SKF_EINVAL, name, "a custom op needs .forward");
    else if ((uint32_t)options->amp > SKF_CUSTOM_UNCAST)
        skf__raise(SKF_EINVAL, name, "%d is not a skf_custom_amp", (int)options->amp);
    else
        return find_descriptor(name, options);
    return NULL;
}

skf_status skf_custom_with(const skf_tensor *inputs, size_t input_count, skf_tensor *outputs, size_t output_count,
                           const skf_custom_options *options)
{
    SKF__BLAME("custom");
    options = SKF__READ_OPTIONS(options, "custom");
    skf__user_state state = {options ? options->state : NULL, options ? options->free_state : NULL, false};
    const bool has_outputs = skf__check_operands(outputs, output_count, 1, "custom", "outputs");
    const skf__op *op = options && has_outputs ? read_op(options) : NULL;
    const bool ready = op && skf__check_operands(inputs, input_count, 0, op->name, "inputs") &&
                       skf__copy_user_state(&state, options->state_bytes);
    skf__custom_attrs attrs = {ready ? skf__malloc(sizeof(skf_context)) : NULL};
    if (!attrs.context) {
        skf__release_user_state(&state);
        for (size_t i = 0; has_outputs && i < output_count; i++)
            outputs[i] = SKF__POISON;
        return skf_error();
    }
    *attrs.context = (skf_context){.refs = 1, .name = op->name, .options = *options, .state = state};
    const bool ok = skf__dispatch(op, inputs, (int32_t)input_count, &attrs, outputs, (int32_t)output_count);
    release_context(&attrs);
    return skf__status(ok);
}

void *skf_context_state(skf_context *context)
{
    return skf__given(context, "context_state", "the context") ? context->state.pointer : NULL;
}

skf_status skf_context_save(skf_context *context, skf_tensor t)
{
    SKF__BLAME("context_save");
    if (!skf__given(context, "context_save", "the context"))
        return skf_error();
    if (!context->call)
        return skf__status(skf__fail(SKF_EINVAL, "context_save", "only forward can save a tensor"));
    skf__tensor *tensor = skf_is_none(t) ? NULL : skf__resolve(t, "context_save");
    if ((!tensor && !skf_is_none(t)) ||
        !SKF__RESERVE(context->saved, context->saved_capacity, context->saved_count + 1))
        return skf_error();
    context->saved[context->saved_count++] =
        (saved_tensor){tensor ? skf__retain(tensor) : NULL, tensor ? tensor->storage->version : 0, NO_PLACE, NO_PLACE};
    return SKF_OK;
}

static bool check_saved(const skf_context *context, size_t index)
{
    if (!context->pass)
        return skf__fail(SKF_EINVAL, "context_saved", "only backward can read a saved tensor");
    if (index >= context->saved_count)
        return skf__fail(SKF_EINVAL, "context_saved", "backward asks for saved tensor %zu, but forward saved %zu",
                         index, context->saved_count);
    const saved_tensor *saved = &context->saved[index];
    const skf__tensor *t = saved->value;
    if (t && t->storage->version != saved->version)
        return skf__fail(SKF_EGRAD, "backward",
                         "%s saved tensor %zu at version %" PRIu64 ", and %s has since changed it (version %" PRIu64
                         ")",
                         context->name, index, saved->version, t->storage->writer, t->storage->version);
    if (t && context->pass->create_graph && skf__is_float(t->dtype) && saved->input == NO_PLACE &&
        saved->output == NO_PLACE)
        return skf__fail(SKF_EGRAD, context->name,
                         "saved tensor %zu is neither an input nor an output, so create_graph cannot follow it; "
                         "compute it in backward, or return it as an output",
                         index);
    return true;
}

skf_tensor skf_context_saved(skf_context *context, size_t index)
{
    SKF__BLAME("context_saved");
    if (!skf__given(context, "context_saved", "the context") || !check_saved(context, index))
        return SKF__POISON;
    const saved_tensor *saved = &context->saved[index];
    if (!saved->value)
        return SKF_NONE;
    skf__node *node = context->pass->node;
    skf__edge place = {0};
    if (context->pass->create_graph && skf__is_float(saved->value->dtype))
        place = saved->input != NO_PLACE ? node->edges[saved->input] : (skf__edge){node, saved->output};
    SKF__OWNED skf__tensor *value = skf__saved_value(&(skf__wrapper){saved->value, saved->version});
    return value ? private_copy(value, place) : SKF__POISON;
}

bool skf_context_wants(skf_context *context, size_t input)
{
    if (!skf__given(context, "context_wants", "the context"))
        return false;
    const skf__call *call = context->call;
    const int32_t count = call ? call->input_count : context->pass ? context->pass->node->input_count : 0;
    if (input >= (size_t)count)
        return skf__fail(SKF_EINVAL, "context_wants", "there is no input %zu among %d", input, count);
    return call ? call->recorded && call->inputs[input] && call->inputs[input]->requires_grad
                : skf__wants(context->pass, (int32_t)input);
}

void skf_context_fail(skf_context *context, skf_status status, const char *message)
{
    const bool is_error = status > SKF_OK && status <= SKF_EUNSUPPORTED;
    if (skf__given(context, "context_fail", "the context"))
        skf__raise(is_error ? status : SKF_EINVAL, context->name, "%s", message ? message : "failed");
}
