/* Recording grad nodes, reading what they saved, and freeing graphs. */
#include "autograd/node.h"

#include "autograd/segment.h"
#include "core/free_list.h"
#include "core/handle.h"
#include "device/data.h"

#include <inttypes.h>

static int32_t count_bits(uint32_t bits)
{
    int32_t count = 0;
    for (; bits; bits &= bits - 1)
        count++;
    return count;
}

skf__history skf__history_of(const skf__tensor *t)
{
    const skf__node *node = t->node;
    if (node->op && skf__sole(&node->refs))
        return SKF__HISTORY_ENDING;
    return node->spent ? SKF__HISTORY_SPENT : SKF__HISTORY_USED;
}

/* One block holds the node and its arrays. The edges, ports and wrappers are left to the caller. */
static skf__node *node_new(const skf__op *op, int32_t inputs, int32_t outputs, uint32_t saved_mask)
{
    const size_t saved = (size_t)count_bits(saved_mask);
    const size_t bytes = sizeof(skf__node) + (size_t)inputs * sizeof(skf__edge) + (size_t)outputs * sizeof(skf__port) +
                         saved * sizeof(skf__wrapper) + (op ? op->attrs_size : 0);
    skf__node *node = skf__free_list_take(bytes);
    if (!node)
        return NULL;
    node->refs = 1;
    node->input_count = inputs;
    node->output_count = outputs;
    node->saved_mask = saved_mask;
    node->spent = node->needs_recompute = false;
    node->module = op ? skf__self()->modes.module : NULL;
    node->segment = NULL;
    node->bytes = bytes;
    node->serial = ++skf__self()->node_serial;
    node->op = op;
    node->edges = (skf__edge *)(node + 1);
    node->ports = (skf__port *)(node->edges + inputs);
    node->saved = (skf__wrapper *)(node->ports + outputs);
    node->attrs = node->saved + saved;
    return node;
}

void skf__describe_port(skf__port *port, const skf__tensor *t)
{
    port->shape = t->shape;
    port->dtype = t->dtype;
    port->order = t->row_major ? skf__row_major() : skf__order_of(t);
    port->device = t->device;
}

static void open_port(skf__port *port, const skf__tensor *t)
{
    if (t)
        skf__describe_port(port, t);
    else
        *port = (skf__port){0};
    port->accumulates = port->tainted = false;
    port->grad = port->wide_grad = NULL;
    port->hooks = NULL;
}

skf__node *skf__leaf_node(const skf__tensor *t)
{
    skf__node *node = node_new(NULL, 0, 1, 0);
    if (node)
        open_port(node->ports, t);
    return node;
}

static bool is_tracked(const skf__tensor *t)
{
    return t && t->requires_grad;
}

/* The tensor that one bit of a `needs` mask stands for, or NULL. */
static skf__tensor *needed_tensor(const skf__call *call, int32_t bit)
{
    if (bit < SKF__MAX_SAVED_INPUTS)
        return bit < call->input_count ? call->inputs[bit] : NULL;
    bit -= SKF__MAX_SAVED_INPUTS;
    return bit < call->output_count ? call->outputs[bit] : NULL;
}

inline bool skf__save(skf__wrapper *wrapper, const skf__tensor *t)
{
    skf__tensor *value = SKF__UNLIKELY(t->storage->buffer->external) ? skf__snapshot(t) : skf__tensor_alias(t);
    *wrapper = (skf__wrapper){value, value ? value->storage->version : 0};
    __atomic_store_n(&t->storage->saved, true, __ATOMIC_RELAXED);
    __atomic_store_n(&t->storage->buffer->saved, true, __ATOMIC_RELAXED);
    return value != NULL;
}

inline skf__tensor *skf__saved_value(const skf__wrapper *wrapper)
{
    skf__buffer *earlier = wrapper->value->storage->before_export;
    return SKF__UNLIKELY(earlier) ? skf__window_on(earlier, wrapper->value) : skf__retain(wrapper->value);
}

bool skf__record(skf__call *call)
{
    const skf__op *op = call->op;
    uint32_t mask = 0;
    for (int32_t i = 0; i < call->input_count && i < SKF__MAX_SAVED_INPUTS; i++)
        mask |= is_tracked(call->inputs[i]) ? op->needs[i] : 0;
    skf__node *node = node_new(op, call->input_count, call->output_count, mask);
    if (!node)
        return false;
    for (int32_t i = 0; i < call->input_count; i++) {
        const skf__tensor *input = call->inputs[i];
        node->edges[i] = is_tracked(input) ? (skf__edge){input->node, input->slot} : (skf__edge){0};
        if (!node->edges[i].node)
            continue;
        skf__ref(&input->node->refs);
        if (SKF__UNLIKELY(input->node->serial >= node->serial)) /* from another thread */
            node->serial = skf__self()->node_serial = input->node->serial + 1;
    }
    bool ok = true;
    skf__wrapper *wrapper = node->saved;
    for (uint32_t bits = mask; bits; bits &= bits - 1) {
        const skf__tensor *t = needed_tensor(call, __builtin_ctz(bits));
        if (t)
            ok &= skf__save(wrapper, t);
        else
            *wrapper = (skf__wrapper){0};
        wrapper++;
    }
    for (int32_t i = 0; i < call->output_count; i++) {
        skf__tensor *output = call->outputs[i];
        open_port(&node->ports[i], output);
        if (ok && output && skf__is_float(output->dtype) &&
            !(i < SKF__MAX_SAVED_OUTPUTS && op->auxiliary & SKF__OUT(i))) {
            output->node = node;
            output->slot = i;
            output->requires_grad = true;
            node->refs++;
        }
    }
    if (op->attrs_size)
        memcpy(node->attrs, call->attrs, op->attrs_size);
    if (op->retain)
        op->retain(node->attrs);
    call->node = node->refs > 1 ? node : NULL;
    if (call->node)
        node->refs--;
    else
        skf__node_release(node);
    return ok;
}

void skf__node_spend(skf__node *node)
{
    if (node->spent || !node->op || (!node->saved_mask && !node->op->release))
        return;
    node->spent = true;
    for (int32_t i = count_bits(node->saved_mask); i-- > 0;)
        skf__release(node->saved[i].value);
    if (node->segment)
        skf__segment_leave(node);
    if (node->op->release)
        node->op->release(node->attrs);
}

void skf__replace_grad(skf__port *port, skf__tensor *grad)
{
    skf__tensor *old = port->grad, *wide = port->wide_grad;
    port->grad = grad;
    if (grad)
        grad->storage->is_gradient = true;
    port->wide_grad = NULL;
    skf__release(old);
    skf__release(wide);
}

static void node_destroy(skf__node *node)
{
    skf__node_spend(node);
    for (int32_t i = 0; i < node->input_count; i++)
        skf__node_release(node->edges[i].node);
    for (int32_t i = 0; i < node->output_count; i++) {
        if (node->ports[i].grad)
            skf__replace_grad(&node->ports[i], NULL);
        for (skf__hook *hook = node->ports[i].hooks, *next; hook; hook = next) {
            next = hook->next;
            skf__free(hook);
        }
    }
    skf__free_list_give(node, node->bytes);
}

void skf__node_release(skf__node *node)
{
    if (!node || !skf__unref(&node->refs))
        return;
    skf__thread *self = skf__self();
    node->next_dying = self->dying_nodes;
    self->dying_nodes = node;
    if (self->freeing_nodes)
        return;
    self->freeing_nodes = true;
    while ((node = self->dying_nodes)) {
        self->dying_nodes = node->next_dying;
        node_destroy(node);
    }
    self->freeing_nodes = false;
}

void skf__attach(skf__tensor *t, skf__edge edge)
{
    skf__ref(&edge.node->refs);
    t->node = edge.node;
    t->slot = edge.slot;
    t->requires_grad = true;
}

void skf__share_history(skf__tensor *t, const skf__tensor *source)
{
    t->trace = source->trace;
    if (source->requires_grad)
        skf__attach(t, (skf__edge){source->node, source->slot});
}

skf_tensor skf__frozen_copy(const skf__tensor *t)
{
    skf__tensor *copy = t ? skf__snapshot(t) : NULL;
    if (copy)
        skf__share_history(copy, t);
    return skf__handle(copy);
}

void skf__drop_history(skf__tensor *t)
{
    skf__node *node = t->node;
    if (t->owns_grad) {
        /* Nobody can ask for this gradient any more, and under create_graph it would hold the node in a cycle. */
        skf__port *port = &node->ports[t->slot];
        port->accumulates = false;
        skf__replace_grad(port, NULL);
    }
    t->node = NULL;
    t->requires_grad = t->owns_grad = false;
    skf__node_release(node);
}

static __attribute__((noinline)) skf__tensor *tracked_value(const skf__wrapper *wrapper, skf__edge place)
{
    SKF__OWNED skf__tensor *value = skf__saved_value(wrapper);
    skf__tensor *tracked = value ? skf__tensor_alias(value) : NULL;
    if (tracked)
        skf__attach(tracked, place);
    return tracked;
}

static skf_tensor unwrap(const skf__backward *pass, uint32_t bit, skf__edge place, const char *what)
{
    const skf__node *node = pass->node;
    if (!(node->saved_mask & bit))
        return SKF_NONE;
    const skf__wrapper *wrapper = &node->saved[count_bits(node->saved_mask & (bit - 1))];
    if (!wrapper->value)
        return SKF_NONE;
    const skf__storage *storage = wrapper->value->storage;
    if (storage->version != wrapper->version) {
        skf__raise(SKF_EGRAD, "backward",
                   "%s saved %s at version %" PRIu64 ", and %s has since changed it (version %" PRIu64 ")",
                   node->op->name, what, wrapper->version, storage->writer, storage->version);
        return SKF__POISON;
    }
    return skf__handle(pass->create_graph && place.node ? tracked_value(wrapper, place) : skf__saved_value(wrapper));
}

skf_tensor skf__saved(const skf__backward *pass, int32_t input)
{
    return input < pass->node->input_count ? unwrap(pass, SKF__IN(input), pass->node->edges[input], "an input")
                                           : SKF_NONE;
}

skf_tensor skf__saved_output(const skf__backward *pass, int32_t output)
{
    skf__node *node = pass->node;
    if (output >= node->output_count)
        return SKF_NONE;
    const bool tracked = skf__is_float(node->ports[output].dtype) && !(node->op->auxiliary & SKF__OUT(output));
    return unwrap(pass, SKF__OUT(output), (skf__edge){tracked ? node : NULL, output}, "its output");
}
