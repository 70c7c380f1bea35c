/* Averages gradients over the ranks while a backward pass runs.
 *
 * The ranks first tell each other which parameters they will have a gradient for. Those that any rank has are cut into
 * buckets, the same on every rank, and each bucket leaves as soon as it and those before it are whole. */
#include "autograd/leaf.h"
#include "autograd/wide_grad.h"
#include "core/handle.h"
#include "core/memory.h"
#include "device/data.h"
#include "device/kernels/formulas.h"
#include "dist/replica.h"
#include "dist/transfer.h"

#define WHO "backward"

typedef struct {
    size_t first, end; /* among the parameters; those that no rank uses are passed over */
    skf__tensor *flat;
    skf__transfer *transfer;
} bucket;

typedef struct {
    skf__world *world;
    const skf__graph_task *task;
    skf__shared_parameter *parameters;
    size_t count;
    skf__tensor *used; /* i64 [count]: on how many ranks */
    skf__transfer *poll;
    size_t whole; /* the parameters before this one have their gradients */
    size_t sent;
    bucket buckets[];
} pass;

static bool averaging; /* a pass is under way; atomic */

static bool is_used(const pass *p, size_t i)
{
    return ((const int64_t *)skf__access(p->used))[i] > 0;
}

/* A sum of f16 gradients could overflow where their mean does not. */
static skf_dtype wire_dtype(const skf__shared_parameter *parameter)
{
    return parameter->tensor->dtype == SKF_F64 ? SKF_F64 : parameter->bf16 ? SKF_BF16 : SKF_F32;
}

/* A parameter's stretch of a bucket, in its shape. */
static skf__tensor *window_on(const skf__tensor *flat, int64_t offset, const skf__shared_parameter *parameter)
{
    skf__ref(&flat->storage->refs);
    skf__tensor *window = skf__tensor_over(flat->storage, &parameter->tensor->shape, flat->dtype, parameter->order);
    if (window)
        window->offset = offset;
    return window;
}

/* Sets the bounds of the bucket that starts at or after `from`, and returns its number of elements. */
static int64_t cut_bucket(const pass *p, size_t from, bucket *b)
{
    for (b->first = from; b->first < p->count && !is_used(p, b->first);)
        b->first++;
    const skf__shared_parameter *first = &p->parameters[b->first];
    int64_t elements = 0;
    for (b->end = b->first; b->end < p->count; b->end++) {
        const skf__shared_parameter *next = &p->parameters[b->end];
        if (!is_used(p, b->end))
            continue;
        if (wire_dtype(next) != wire_dtype(first) || next->tensor->device != first->tensor->device ||
            (size_t)elements * skf__dtype_size(wire_dtype(first)) >= first->bucket_bytes)
            break;
        elements += next->tensor->numel;
    }
    return elements;
}

/* A 16-bit gradient that is adding up over passes is averaged as its f32 sum. */
static bool pack(const skf__tensor *window, const skf__tensor *parameter)
{
    if (!skf__grad_of(parameter))
        return skf__fill(window, 0);
    skf__port *port = parameter->node->ports;
    const skf__tensor *grad = port->wide_grad ? skf__open_wide_grad(port) : port->grad;
    return grad && skf__copy(window, grad);
}

static bool send_bucket(pass *p, bucket *b, int64_t elements)
{
    const skf__shared_parameter *first = &p->parameters[b->first];
    skf__device *device = first->tensor->device;
    SKF__SPAN("distributed", "pack", device);
    b->flat = skf__empty(&SKF_DIMS(elements), wire_dtype(first), device, skf__row_major());
    if (!b->flat)
        return false;
    p->sent++;
    int64_t offset = 0;
    for (size_t i = b->first; i < b->end; i++) {
        if (!is_used(p, i))
            continue;
        SKF__OWNED skf__tensor *window = window_on(b->flat, offset, &p->parameters[i]);
        if (!window || !pack(window, p->parameters[i].tensor))
            return false;
        offset += window->numel;
    }
    const skf__transfer_request request = {{SKF__ALL_REDUCE, SKF__GRADIENTS, .reduction = SKF_RANKS_SUM},
                                           b->flat,
                                           skf__label_of("averages %lld gradients as %s on its %s", (long long)elements,
                                                         skf__dtype_name(b->flat->dtype),
                                                         device->is_host ? "CPU" : "GPU"),
                                           .who = WHO};
    b->transfer = skf__transfer_start(p->world, &request);
    return b->transfer != NULL;
}

/* Sends the buckets that are whole. Until the pass `is_over`, it waits for nothing. */
static bool send_whole_buckets(pass *p, bool is_over)
{
    if (p->poll) {
        if (!is_over && !skf__transfer_is_done(p->poll))
            return true;
        skf__transfer *poll = p->poll;
        p->poll = NULL;
        if (!skf__transfer_finish(poll))
            return false;
    }
    for (; p->whole < p->count; p->whole++) {
        const uint32_t visit = p->parameters[p->whole].visit;
        if (!is_over && visit != SKF__NO_VISIT && !p->task->visits[visit].done)
            break;
    }
    for (;;) {
        bucket *b = &p->buckets[p->sent];
        if (b->end > p->whole) /* cut by an earlier call */
            return true;
        const int64_t elements = cut_bucket(p, p->sent ? b[-1].end : 0, b);
        if (b->first == p->count || b->end > p->whole)
            return true;
        if (!send_bucket(p, b, elements))
            return false;
    }
}

static bool set_average(skf__tensor *parameter, const skf__tensor *sum, const skf__tensor *ranks)
{
    if (!skf__grad_of(parameter)) {
        if (!parameter->requires_grad)
            return skf__fail(SKF_EGRAD, WHO, "a parameter %s is frozen on this rank, but has a gradient on another",
                             SKF__DIMS_TEXT(&parameter->shape));
        skf__set_grad(parameter, skf__empty(&parameter->shape, parameter->dtype, parameter->device,
                                            parameter->node->ports[0].order));
    }
    skf__port *port = parameter->node->ports;
    skf__tensor *grad = port->wide_grad ? port->wide_grad : port->grad;
    return grad && skf__begin_write(grad, WHO) &&
           skf__map(SKF__FORMULA_DIV, sum->dtype, grad, (const skf__tensor *[]){sum, ranks, NULL}, NULL) &&
           (!port->wide_grad || skf__round_wide_grad(port));
}

static bool unpack_bucket(const pass *p, const bucket *b)
{
    SKF_SCOPED;
    SKF__SPAN("distributed", "unpack", b->flat->device);
    const skf__tensor *ranks = skf__resolve(skf_scalar(p->world->place.size), WHO);
    int64_t offset = 0;
    for (size_t i = b->first; i < b->end; i++) {
        if (!is_used(p, i))
            continue;
        SKF__OWNED skf__tensor *window = window_on(b->flat, offset, &p->parameters[i]);
        if (!ranks || !window || !set_average(p->parameters[i].tensor, window, ranks))
            return false;
        offset += window->numel;
    }
    return true;
}

static bool start_poll(pass *p)
{
    p->used = skf__empty(&SKF_DIMS((int64_t)p->count), SKF_I64, skf__cpu(), skf__row_major());
    if (!p->used)
        return false;
    for (size_t i = 0; i < p->count; i++)
        ((int64_t *)skf__access(p->used))[i] = p->parameters[i].unsent;
    const skf__transfer_request request = {{SKF__ALL_REDUCE, SKF__GRADIENTS, .reduction = SKF_RANKS_SUM},
                                           p->used,
                                           skf__label_of("starts a backward pass over %zu parameters", p->count),
                                           .who = WHO};
    p->poll = skf__transfer_start(p->world, &request);
    return p->poll != NULL;
}

bool skf__averaging_begin(const skf__graph_task *task, bool create_graph, void **state)
{
    if (!skf__has_replicas())
        return true;
    skf__shared_parameter *parameters;
    size_t count;
    if (!skf__list_shared(task, !skf__mode(SKF__MODE_LOCAL_GRADIENTS), &parameters, &count) || count == 0)
        return skf_error() == SKF_OK;
    if (create_graph)
        skf__raise(SKF_EGRAD, WHO, "averaging is not recorded; for create_graph use skf_gradient");
    skf__world *world = skf__enter_collective(WHO);
    pass *p = world ? skf__calloc(1, sizeof *p + (count + 1) * sizeof(bucket)) : NULL;
    if (!p || __atomic_exchange_n(&averaging, true, __ATOMIC_ACQUIRE)) {
        skf__shared_list_free(parameters, count);
        skf__free(p);
        return skf__fail(SKF_EGRAD, WHO, "another backward pass is averaging gradients");
    }
    *p = (pass){world, task, parameters, .count = count};
    *state = p;
    return start_poll(p);
}

bool skf__averaging_leaf_done(void *state)
{
    return send_whole_buckets(state, false) && skf__transfers_advance();
}

bool skf__averaging_end(void *state, bool ok)
{
    pass *p = state;
    ok = ok && send_whole_buckets(p, true);
    skf__transfer_finish(p->poll);
    for (bucket *b = p->buckets; b < p->buckets + p->sent; b++) {
        ok = skf__transfer_finish(b->transfer) && ok && unpack_bucket(p, b);
        skf__release(b->flat);
    }
    skf__release(p->used);
    skf__shared_list_free(p->parameters, p->count);
    skf__free(p);
    __atomic_store_n(&averaging, false, __ATOMIC_RELEASE);
    return ok;
}

void skf__averaging_failed(void)
{
    if (skf__has_replicas())
        skf__leave_collective(false);
}
