/* Runs the nodes of a task, latest first, as their gradients become whole. */
#include "autograd/engine.h"

#include "autograd/segment.h"
#include "autograd/wide_grad.h"
#include "core/free_list.h"
#include "core/handle.h"
#include "core/observe/nan_check.h"
#include "device/data.h"
#include "device/kernels/formulas.h"

enum { MOST_POSTPONED = 8 };

typedef struct skf__engine {
    const skf__backward_request *request;
    skf__graph_task task;
    skf__tensor **sums; /* for each port, the gradient so far */
    uint32_t *ready;    /* a heap of visits by their nodes' serials */
    size_t ready_count;
    const skf__visit *running;
    void *averaging;                       /* its state, if this pass averages over ranks */
    skf__visit *postponed[MOST_POSTPONED]; /* leaves whose gradients are deferred */
    int32_t postponed_count;
    /* For the running node: */
    skf_tensor *grads, *input_grads;
    skf__tensor **sent;
    bool *wanted;
} engine;

/* Later nodes run first, but a leaf takes its gradient as soon as that is whole. */
static bool runs_before(const engine *e, uint32_t a, uint32_t b)
{
    const skf__node *first = e->task.visits[a].node, *second = e->task.visits[b].node;
    return second->op && (!first->op || first->serial > second->serial);
}

static void push_ready(engine *e, uint32_t visit)
{
    size_t at = e->ready_count++;
    for (; at > 0 && runs_before(e, visit, e->ready[(at - 1) / 2]); at = (at - 1) / 2)
        e->ready[at] = e->ready[(at - 1) / 2];
    e->ready[at] = visit;
}

static uint32_t pop_ready(engine *e)
{
    const uint32_t first = e->ready[0], last = e->ready[--e->ready_count];
    size_t at = 0;
    for (size_t child = 1; child < e->ready_count; at = child, child = 2 * at + 1) {
        child += child + 1 < e->ready_count && runs_before(e, e->ready[child + 1], e->ready[child]);
        if (!runs_before(e, e->ready[child], last))
            break;
        e->ready[at] = e->ready[child];
    }
    e->ready[at] = last;
    return first;
}

static skf__tensor *new_reference(const engine *e, skf_tensor t)
{
    skf__tensor *tensor = skf__resolve(t, e->request->who);
    return tensor ? skf__retain(tensor) : NULL;
}

/* The gradient as the port wants it, or NULL after an error. */
static skf__tensor *conformed(const engine *e, skf_tensor grad, const skf__port *port, const char *source)
{
    skf__tensor *t = skf__resolve(grad, e->request->who);
    if (!t)
        return NULL;
    if (t->dtype == port->dtype && t->device == port->device && !t->is_scalar &&
        skf__same_dims(&t->shape, &port->shape))
        return skf__retain(t);
    skf_dims joint = port->shape;
    if (skf__broadcast(&joint, &t->shape) && skf__same_dims(&joint, &t->shape))
        return new_reference(e, skf__conform_gradient(grad, port));
    skf__raise(SKF_ESHAPE, e->request->who, "%s gave a gradient of shape %s for a tensor of shape %s", source,
               SKF__DIMS_TEXT(&t->shape), SKF__DIMS_TEXT(&port->shape));
    return NULL;
}

/* Whether nothing else can see t's bytes. */
static bool is_private(const skf__tensor *t)
{
    const skf__buffer *buffer = t->storage->buffer;
    return skf__sole(&t->refs) && skf__sole(&t->storage->refs) && skf__sole(&buffer->refs) && !buffer->external &&
           buffer->data && !t->requires_grad && skf__is_dense(t);
}

static bool add_in_place(skf__tensor *sum, const skf__tensor *term)
{
    return skf__begin_write(sum, "backward") &&
           skf__map(SKF__FORMULA_ADD, sum->dtype, sum, (const skf__tensor *[]){sum, term, NULL}, NULL);
}

static skf__tensor *sum_of(const engine *e, skf__tensor *a, skf__tensor *b)
{
    SKF_SCOPED;
    return new_reference(e, skf__add_gradients(skf__handle(skf__retain(a)), skf__handle(skf__retain(b))));
}

/* Replaces a reference with one to a differentiable cast, or with NULL after an error. */
static __attribute__((noinline)) bool cast(const engine *e, skf__tensor **t, skf_dtype dtype)
{
    SKF_SCOPED;
    const skf__port port = {.shape = (*t)->shape, .dtype = dtype, .device = (*t)->device};
    *t = new_reference(e, skf__conform_gradient(skf__handle(*t), &port));
    return *t != NULL;
}

/* Whether a sum that has its first term should go on in f32. A few roundings to 16 bits lose about as much as the
 * terms have lost already, and save passes over an activation; many would lose the terms altogether. */
static bool needs_widening(const skf__tensor *sum, const skf__visit *target)
{
    enum { MOST_TERMS = 4, MOST_TERMS_OF_A_LEAF = 2 };
    return skf__is_low(sum->dtype) && target->waiting >= (target->node->op ? MOST_TERMS : MOST_TERMS_OF_A_LEAF);
}

/* Adds a gradient, whose reference it takes over, to what has reached one of a visit's ports. */
static bool deliver(const engine *e, skf__tensor **sum, skf__tensor *grad, const skf__visit *target)
{
    if (!*sum) {
        *sum = grad;
        return true;
    }
    SKF__OWNED skf__tensor *term = grad;
    if (SKF__UNLIKELY(needs_widening(*sum, target)) && !cast(e, sum, SKF_F32))
        return false;
    const skf__op *op = target->node->op;
    const bool alike = (*sum)->dtype == term->dtype;
    /* The dispatcher can fuse the sum with its terms, or with the rule that reads it. */
    const bool fuses = skf__is_fusible(*sum) || skf__is_fusible(term) ||
                       (op && op->fusion == SKF__FUSE_FORMULA && skf__is_worth_a_program(term->device, term->numel) &&
                        skf__mode(SKF__MODE_FUSION));
    if (!e->request->create_graph && !fuses) {
        if (!is_private(*sum) && is_private(term) && alike) {
            term = *sum;
            *sum = grad;
        }
        if (is_private(*sum))
            return add_in_place(*sum, term);
    }
    skf__tensor *old = *sum;
    const bool piles_up = !skf__is_fusible(term) && skf__is_fusible(old);
    *sum = sum_of(e, old, term);
    skf__release(old);
    skf__release(term);
    term = NULL;
    return *sum && (!piles_up || skf__bound_sum(*sum));
}

/* A computed copy, in the port's order, that a caller can keep and write. */
static skf__tensor *kept_copy(const engine *e, const skf__tensor *grad, const skf__port *port)
{
    if (!skf__force(grad))
        return NULL;
    skf__tensor *copy = skf__is_in_order(grad, port->order) && skf__is_whole(grad)
                            ? skf__snapshot(grad)
                            : skf__convert(grad, grad->dtype, grad->device, port->order);
    if (copy && e->request->create_graph)
        skf__share_history(copy, grad);
    return copy;
}

static bool replace_grad(const engine *e, skf__port *port, const skf__tensor *total)
{
    skf__tensor *copy = total ? kept_copy(e, total, port) : NULL;
    if (copy)
        skf__replace_grad(port, copy);
    return copy != NULL;
}

/* For a 16-bit gradient that has, or is about to have, a history. */
static bool accumulate_wide_with_ops(const engine *e, skf__port *port, skf__tensor *grad)
{
    SKF__OWNED skf__tensor *earlier = skf__retain(skf__wide_grad_is_current(port) ? port->wide_grad : port->grad);
    SKF__OWNED skf__tensor *wide = cast(e, &earlier, SKF_F32) ? sum_of(e, earlier, grad) : NULL;
    SKF__OWNED skf__tensor *total = wide ? skf__retain(wide) : NULL;
    if (!total || !cast(e, &total, port->dtype) || !replace_grad(e, port, total))
        return false;
    port->wide_grad = skf__retain(wide);
    port->wide_version = port->grad->storage->version;
    return true;
}

static bool accumulate(const engine *e, skf__port *port, skf__tensor *grad)
{
    if (!port->grad)
        return replace_grad(e, port, grad);
    const bool is_low = skf__is_low(port->grad->dtype);
    if (e->request->create_graph || port->grad->requires_grad) {
        if (is_low)
            return accumulate_wide_with_ops(e, port, grad);
        SKF__OWNED skf__tensor *total = sum_of(e, port->grad, grad);
        return replace_grad(e, port, total);
    }
    if (!is_low)
        return add_in_place(port->grad, grad);
    skf__tensor *wide = skf__open_wide_grad(port);
    return wide && add_in_place(wide, grad) && skf__round_wide_grad(port);
}

/* The list is walked afresh for each hook, since a hook may add or remove hooks. */
static bool run_hooks(const engine *e, const skf__port *port, skf__tensor **sum)
{
    size_t position = 0;
    for (const skf__hook *hook = port->hooks; hook;) {
        SKF_SCOPED;
        const skf__hook current = *hook;
        /* Other edges may carry the same tensor, so the hook gets one that it is free to write. */
        SKF__OWNED skf__tensor *grad = skf__overlaps_itself(*sum) ? kept_copy(e, *sum, port) : skf__snapshot(*sum);
        if (grad && !grad->node)
            skf__share_history(grad, *sum);
        const skf_tensor result = grad ? current.run(skf__handle(skf__retain(grad)), current.user) : SKF__POISON;
        if (skf_error() != SKF_OK)
            return false;
        skf__release(*sum);
        *sum = skf_is_none(result)
                   ? skf__retain(grad)
                   : conformed(e, skf__frozen_copy(skf__resolve(result, e->request->who)), port, "a hook");
        if (!*sum)
            return false;
        hook = port->hooks;
        for (size_t i = 0; hook && i < position; i++)
            hook = hook->next;
        if (hook && hook->run == current.run && hook->user == current.user) {
            hook = hook->next;
            position++;
        }
    }
    return true;
}

/* `kept` is the task's entry for the port. */
static bool keep(const engine *e, skf__port *port, uint32_t kept, skf__tensor *grad)
{
    const skf__backward_request *request = e->request;
    if (!request->inputs)
        return !port->accumulates || accumulate(e, port, grad);
    request->results[kept - 1] = kept_copy(e, grad, port);
    return request->results[kept - 1] != NULL;
}

/* Gives an input that is listed more than once its further results. */
static bool repeat_results(const engine *e)
{
    const skf__backward_request *request = e->request;
    for (size_t i = 0; request->inputs && i < request->input_count; i++) {
        const skf__edge input = request->inputs[i];
        const skf__visit *visit = &e->task.visits[skf__graph_task_find(&e->task, input.node)];
        const skf__tensor *first = request->results[e->task.kept[visit->first_port + (uint32_t)input.slot] - 1];
        if (first && !request->results[i] &&
            !(request->results[i] = kept_copy(e, first, &input.node->ports[input.slot])))
            return false;
    }
    return true;
}

static const skf__visit *target_of(const engine *e, const skf__visit *visit, int32_t input)
{
    return &e->task.visits[e->task.targets[visit->first_edge + (uint32_t)input]];
}

static skf__tensor **sum_at(const engine *e, const skf__visit *visit, int32_t input)
{
    return &e->sums[target_of(e, visit, input)->first_port + (uint32_t)visit->node->edges[input].slot];
}

skf_tensor skf__take_partial_grad(const skf__backward *pass, int32_t input)
{
    const engine *e = pass->engine;
    skf__tensor **sum = sum_at(e, e->running, input), *partial = *sum;
    if (!partial || partial->dtype != skf__input_port(pass, input)->dtype ||
        needs_widening(partial, target_of(e, e->running, input)))
        return SKF_NONE;
    *sum = NULL;
    return skf__handle(partial);
}

skf__tensor *skf__open_partial_grad(const skf__backward *pass, int32_t input, bool unless_fusible)
{
    const engine *e = pass->engine;
    skf__tensor **sum = sum_at(e, e->running, input);
    if (!*sum || pass->create_graph || (*sum)->device != pass->node->ports[0].device ||
        (unless_fusible && skf__is_fusible(*sum)) || !skf__force(*sum))
        return NULL;
    const bool widens = needs_widening(*sum, target_of(e, e->running, input));
    if (widens || !is_private(*sum)) {
        SKF__OWNED skf__tensor *old = *sum;
        *sum = skf__convert(old, widens ? SKF_F32 : old->dtype, old->device, skf__input_port(pass, input)->order);
    }
    return *sum && skf__begin_write(*sum, "backward") ? *sum : NULL;
}

skf__tensor *skf__open_own_grad(const skf__backward *pass)
{
    skf__tensor *grad = pass->create_graph ? NULL : skf__resolve(pass->grads[0], pass->engine->request->who);
    return grad && skf__force(grad) && is_private(grad) && skf__begin_write(grad, "backward") ? grad : NULL;
}

/* Fills `sent`. The rule's scope ends first, so that a gradient that nothing else holds can be added to in place. */
static bool run_rule(engine *e, const skf__visit *visit)
{
    SKF_SCOPED;
    skf__node *node = visit->node;
    if (node->spent) /* by a pass that a hook or a rule has run */
        return skf__fail(SKF_EGRAD, e->request->who, "a nested backward pass has freed what %s saved", node->op->name);
    for (int32_t slot = 0; slot < node->output_count; slot++) {
        skf__tensor **sum = &e->sums[visit->first_port + (uint32_t)slot];
        e->grads[slot] = *sum ? skf__handle(*sum) : SKF_NONE;
        *sum = NULL;
    }
    for (int32_t i = 0; i < node->input_count; i++)
        e->input_grads[i] = SKF_NONE;
    e->running = visit;
    const skf__backward pass = {node, e->grads, e->wanted, e->request->create_graph, e};
    node->op->backward(&pass, e->grads[0], e->input_grads);
    for (int32_t i = 0; i < node->input_count && skf_error() == SKF_OK; i++)
        if (e->wanted[i] && !skf_is_none(e->input_grads[i]))
            e->sent[i] = conformed(e, e->input_grads[i], skf__input_port(&pass, i), node->op->name);
    return skf_error() == SKF_OK;
}

static skf__node_grads arrived_at(const engine *e, const skf__visit *visit)
{
    const skf__node *node = visit->node;
    return (skf__node_grads){node->op, node->module, &e->sums[visit->first_port], node->output_count};
}

/* The same for a node of a segment, and while ops are watched. */
static bool run_rule_slowly(engine *e, const skf__visit *visit)
{
    skf__node *node = visit->node;
    if (node->needs_recompute && !node->spent && !skf__segment_fill(node))
        return false;
    const skf__node_grads given = arrived_at(e, visit), sent = {node->op, node->module, e->sent, node->input_count};
    skf__observation observation;
    skf__observe_rule_begin(&observation, &given, node->ports[0].device);
    const bool ok = skf__observe_rule_end(&observation, &sent, run_rule(e, visit), e->request->who);
    if (node->segment)
        skf__segment_drop_saved(node);
    return ok;
}

/* A leaf and a product are sure to need their gradients' bytes. */
static bool expect_gradient(const engine *e, const skf__visit *visit)
{
    const skf__tensor *sum = e->sums[visit->first_port];
    return !sum || SKF__LIKELY(!skf__is_deferred(sum)) ||
           (visit->node->op && visit->node->op->fusion != SKF__FUSE_PRODUCT) || skf__expect(sum);
}

static bool run_visit(engine *e, const skf__visit *visit)
{
    skf__node *node = visit->node;
    const bool watched = skf__is_watched(skf__self());
    bool reached = false;
    for (int32_t slot = 0; slot < node->output_count; slot++) {
        const uint32_t port = visit->first_port + (uint32_t)slot;
        if (!e->sums[port])
            continue;
        reached = true;
        const skf_dtype dtype = node->ports[slot].dtype;
        if ((e->sums[port]->dtype != dtype && !cast(e, &e->sums[port], dtype)) ||
            !run_hooks(e, &node->ports[slot], &e->sums[port]) ||
            (watched && skf__mode(SKF__MODE_CHECK_FINITE) &&
             !skf__check_arrival(arrived_at(e, visit), slot, e->request->who)) ||
            (e->task.kept[port] && !keep(e, &node->ports[slot], e->task.kept[port], e->sums[port])))
            return false;
        if (!visit->runs) {
            skf__release(e->sums[port]);
            e->sums[port] = NULL;
        }
    }
    if (!visit->runs)
        return true;
    for (int32_t i = 0; i < node->input_count; i++) {
        e->wanted[i] = skf__graph_task_wants(&e->task, visit, i);
        e->sent[i] = NULL;
    }
    bool ok = !reached || (watched || node->segment ? run_rule_slowly : run_rule)(e, visit);
    if (ok && !e->request->retain_graph)
        skf__node_spend(node);
    for (int32_t i = 0; i < node->input_count; i++) {
        if (!e->wanted[i])
            continue;
        const uint32_t target = e->task.targets[visit->first_edge + (uint32_t)i];
        if (!ok)
            skf__release(e->sent[i]);
        else if (e->sent[i])
            ok = deliver(e, sum_at(e, visit, i), e->sent[i], &e->task.visits[target]);
        if (--e->task.visits[target].waiting == 0) {
            push_ready(e, target);
            ok = ok && expect_gradient(e, &e->task.visits[target]);
        }
    }
    return ok;
}

static bool complete(engine *e, skf__visit *visit)
{
    if (!run_visit(e, visit))
        return false;
    visit->done = !visit->node->op;
    return !e->averaging || !visit->done || skf__averaging_leaf_done(e->averaging);
}

static bool complete_postponed(engine *e)
{
    const int32_t count = e->postponed_count;
    e->postponed_count = 0;
    for (int32_t i = 0; i < count; i++)
        if (!complete(e, e->postponed[i]))
            return false;
    return true;
}

/* Whether a node's rule only defers more work, runs none of the caller's code, and is not about to refuse. */
static bool only_defers(const skf__node *node)
{
    for (int32_t slot = 0; slot < node->output_count; slot++)
        if (node->ports[slot].hooks)
            return false;
    for (int32_t i = node->needs_recompute || node->spent ? 0 : __builtin_popcount(node->saved_mask); i-- > 0;)
        if (node->saved[i].value && node->saved[i].value->storage->version != node->saved[i].version)
            return false;
    return !node->op || (!node->op->is_custom && !node->needs_recompute &&
                         (node->op->fusion >= SKF__FUSE_FORMULA || node->op->layout == SKF__LAYOUT_VIEW));
}

/* Leaves wait through a run of such rules, so that gradients which share work come from one program. */
static bool take_turn(engine *e, skf__visit *visit)
{
    const skf__tensor *sum = e->sums[visit->first_port];
    const bool waits = !visit->node->op && sum && skf__is_fusible(sum) && !visit->node->ports[0].hooks;
    if (SKF__UNLIKELY(e->postponed_count > 0) &&
        (waits ? e->postponed_count == MOST_POSTPONED : !only_defers(visit->node)) && !complete_postponed(e))
        return false;
    if (waits)
        e->postponed[e->postponed_count++] = visit;
    return waits || complete(e, visit);
}

static bool run_task(engine *e)
{
    const skf__backward_request *request = e->request;
    for (size_t i = 0; i < request->root_count; i++) {
        const skf__edge root = request->roots[i];
        const skf__visit *visit = &e->task.visits[skf__graph_task_find(&e->task, root.node)];
        skf__tensor **sum = &e->sums[visit->first_port + (uint32_t)root.slot];
        if (*sum && skf__is_low((*sum)->dtype) && !cast(e, sum, SKF_F32)) /* an output that is listed again */
            return false;
        skf__tensor *seed = conformed(e, request->seeds[i], &root.node->ports[root.slot], "the caller");
        if (!seed || !deliver(e, sum, seed, visit))
            return false;
    }
    for (size_t i = 0; i < request->root_count; i++) {
        const uint32_t root = skf__graph_task_find(&e->task, request->roots[i].node);
        if (e->task.visits[root].waiting == 0) {
            e->task.visits[root].waiting = SKF__NO_VISIT; /* queued once, even if it is listed twice */
            push_ready(e, root);
        }
    }
    while (e->ready_count > 0)
        if (!take_turn(e, &e->task.visits[pop_ready(e)]))
            return false;
    /* A loss that is still deferred would hold the weights that the optimizer is about to write. */
    return complete_postponed(e) && repeat_results(e) && skf__finish_due();
}

/* Refuses a spent graph before any gradient is written, and runs the rest with its arrays in one block. */
static bool check_and_run(engine *e)
{
    size_t widest = 1;
    for (size_t i = 0; i < e->task.count; i++) {
        const skf__node *node = e->task.visits[i].node;
        widest = (size_t)skf__max((int64_t)widest, skf__max(node->input_count, node->output_count));
        if (node->spent && e->task.visits[i].runs)
            return skf__fail(SKF_EGRAD, e->request->who,
                             "an earlier backward pass has freed what %s saved; give that pass .retain_graph = true "
                             "to go through the graph a second time",
                             node->op->name);
    }
    const size_t ports = e->task.port_count;
    const size_t bytes = (ports + widest) * sizeof(skf__tensor *) + 2 * widest * sizeof(skf_tensor) +
                         e->task.count * sizeof(uint32_t) + widest * sizeof(bool);
    e->sums = skf__free_list_take(bytes);
    if (!e->sums)
        return false;
    memset(e->sums, 0, ports * sizeof(skf__tensor *));
    e->sent = e->sums + ports;
    e->grads = (skf_tensor *)(e->sent + widest);
    e->input_grads = e->grads + widest;
    e->ready = (uint32_t *)(e->input_grads + widest);
    e->wanted = (bool *)(e->ready + e->task.count);
    bool ok =
        (e->request->inputs || skf__averaging_begin(&e->task, e->request->create_graph, &e->averaging)) && run_task(e);
    if (e->averaging)
        ok = skf__averaging_end(e->averaging, ok);
    for (size_t i = 0; i < ports; i++)
        skf__release(e->sums[i]);
    skf__free_list_give(e->sums, bytes);
    return ok;
}

bool skf__run_backward(const skf__backward_request *request)
{
    if (skf__mode(SKF__MODE_SEGMENT))
        return skf__fail(SKF_EGRAD, request->who, "a backward pass cannot start inside a checkpointed function");
    SKF_SCOPED;
    if (skf_error() != SKF_OK) /* without a scope, the modes would stay */
        return false;
    SKF__SPAN("autograd", request->who, NULL);
    /* Another thread that made a deferred write would change recipes which the pass looks at. */
    if (skf__self()->fusion.writes > 0 && !skf__finish_due())
        return false;
    skf__set_mode(SKF__MODE_AUTOCAST, false);
    skf__set_mode(SKF__MODE_BACKWARD, true);
    skf__set_mode(SKF__MODE_GRAD, request->create_graph);
    /* A hook may drop the caller's last handle to a root. */
    for (size_t i = 0; i < request->root_count; i++)
        skf__ref(&request->roots[i].node->refs);
    engine e = {.request = request};
    const bool ok =
        skf__graph_task_make(&e.task, request->roots, request->root_count, request->inputs, request->input_count) &&
        check_and_run(&e);
    for (size_t i = 0; !ok && !request->inputs && i < e.task.count; i++)
        if (!e.task.visits[i].node->op)
            e.task.visits[i].node->ports[0].tainted = true;
    skf__graph_task_free(&e.task);
    for (size_t i = 0; i < request->root_count; i++)
        skf__node_release(request->roots[i].node);
    return ok;
}
