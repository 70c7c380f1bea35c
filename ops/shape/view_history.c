/* The ops that read and replace a strided window of a tensor, which stand in the graph for views that are written. */
#include "ops/shape/view_history.h"

#include "autograd/engine.h"
#include "core/lock.h"
#include "device/kernels/formulas.h"
#include "ops/dispatch/dispatch.h"

static const skf__op op_read, op_write;

static skf__view_geometry window_of(const skf__tensor *view)
{
    const skf__tensor *base = view->base;
    skf__view_geometry window = {base->shape, view->shape, .offset = view->numel > 0 ? view->offset - base->offset : 0};
    memcpy(window.base_strides, base->strides, sizeof base->strides);
    memcpy(window.strides, view->strides, sizeof view->strides);
    return window;
}

/* A tensor on t's storage that holds no reference. */
static skf__tensor strided(const skf__tensor *t, const skf_dims *shape, const int64_t *strides, int64_t offset)
{
    skf__tensor part = {.dtype = t->dtype, .storage = t->storage, .device = t->device, .shape = *shape};
    memcpy(part.strides, strides, sizeof part.strides);
    part.offset = t->offset + offset;
    skf__tensor_update(&part);
    return part;
}

/* For a tensor that has the base's strides. */
static skf__tensor window_in(const skf__tensor *t, const skf__view_geometry *window)
{
    return strided(t, &window->shape, window->strides, window->offset);
}

static bool lies_like_base(const skf__tensor *t, const skf__view_geometry *window)
{
    const skf__tensor base = strided(t, &window->base_shape, window->base_strides, 0);
    return skf__same_layout(t, &base);
}

/* An uninitialized tensor like t with the base's strides, and so with its gaps if it has any. */
static skf__tensor *empty_like_base(const skf__tensor *t, const skf__view_geometry *window)
{
    int64_t reach = 1;
    for (int32_t axis = 0; axis < t->shape.rank; axis++)
        reach += (t->shape.dim[axis] - 1) * window->base_strides[axis];
    skf__tensor *room = skf__empty(&SKF_DIMS(reach), t->dtype, t->device, skf__row_major());
    if (room) {
        room->shape = t->shape;
        memcpy(room->strides, window->base_strides, sizeof room->strides);
        skf__tensor_update(room);
    }
    return room;
}

static bool infer_read(skf__call *call)
{
    const skf__view_geometry *window = call->attrs;
    const skf__tensor part = window_in(call->inputs[0], window);
    return skf__set_output(call, 0, &window->shape, part.dtype) && skf__set_order(call, 0, skf__order_of(&part));
}

static bool read_kernel(skf__call *call)
{
    skf__tensor *x = call->inputs[0];
    SKF__OWNED skf__tensor *whole = lies_like_base(x, call->attrs) ? skf__retain(x) : empty_like_base(x, call->attrs);
    if (!whole || (whole != x && !skf__copy(whole, x)))
        return false;
    const skf__tensor part = window_in(whole, call->attrs);
    return skf__copy(call->outputs[0], &part);
}

/* Either input may be absent, and then stands for zeros. */
static bool infer_write(skf__call *call)
{
    const skf__view_geometry *window = call->attrs;
    const skf__tensor base =
        strided(call->inputs[call->inputs[0] ? 0 : 1], &window->base_shape, window->base_strides, 0);
    return skf__set_output(call, 0, &base.shape, base.dtype) && skf__set_order(call, 0, skf__order_of(&base));
}

static bool copy_or_clear(const skf__tensor *target, const skf__tensor *source)
{
    return source ? skf__copy(target, source) : skf__fill(target, 0);
}

static bool write_kernel(skf__call *call)
{
    skf__tensor *out = call->outputs[0];
    SKF__OWNED skf__tensor *whole =
        lies_like_base(out, call->attrs) ? skf__retain(out) : empty_like_base(out, call->attrs);
    if (!whole)
        return false;
    const skf__tensor part = window_in(whole, call->attrs);
    return copy_or_clear(whole, call->inputs[0]) && copy_or_clear(&part, call->inputs[1]) &&
           (whole == out || skf__copy(out, whole));
}

/* Only the first read of a tensor pays for the whole of it. */
static void read_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    skf__view_geometry window = *(const skf__view_geometry *)skf__attrs(pass);
    for (int32_t axis = 0; axis < window.shape.rank; axis++) /* of an expanded view */
        window.shape.dim[axis] =
            window.strides[axis] == 0 ? skf__min(window.shape.dim[axis], 1) : window.shape.dim[axis];
    const skf_dims shape = skf_shape(grad);
    const skf_tensor term = skf__same_dims(&shape, &window.shape) ? grad : skf__sum_to(grad, &window.shape);
    const skf__tensor *addend = skf__resolve(term, op_read.name);
    const skf__tensor *sum = addend && skf__force(addend) ? skf__open_partial_grad(pass, 0, false) : NULL;
    if (sum && lies_like_base(sum, &window)) {
        const skf__tensor part = window_in(sum, &window);
        skf__map(SKF__FORMULA_ADD, part.dtype, &part, (const skf__tensor *[]){&part, addend, NULL}, NULL);
    } else {
        input_grads[0] = SKF__APPLY(&op_write, &window, SKF_NONE, term);
    }
}

/* A gradient that nothing else holds is cleared in place, so a run of writes costs no more than their windows. */
static void write_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    skf__view_geometry window = *(const skf__view_geometry *)skf__attrs(pass);
    if (skf__wants(pass, 1))
        input_grads[1] = SKF__APPLY(&op_read, &window, grad);
    if (!skf__wants(pass, 0))
        return;
    const skf__tensor *own = skf__open_own_grad(pass);
    if (own && lies_like_base(own, &window)) {
        const skf__tensor part = window_in(own, &window);
        input_grads[0] = skf__fill(&part, 0) ? grad : SKF__POISON;
    } else {
        input_grads[0] = SKF__APPLY(&op_write, &window, grad, SKF_NONE);
    }
}

#define WINDOW_OP(kind)                                                                                           \
    .name = "view_" #kind, .attrs_size = sizeof(skf__view_geometry), .amp = SKF__AMP_NONE, .infer = infer_##kind, \
    .kernel = kind##_kernel, .backward = kind##_backward
static const skf__op op_read = {WINDOW_OP(read)};
static const skf__op op_write = {WINDOW_OP(write), .optional = SKF__IN(0) | SKF__IN(1)};

bool skf__place_of_call(const skf__op *op, skf__tensor **inputs, int32_t count, void *attrs, const skf__tensor *result,
                        skf__tracking tracking, skf__graph_place *place)
{
    skf__tensor output = strided(result, &result->shape, result->strides, 0);
    skf__call call = {.op = op,
                      .attrs = attrs,
                      .device = result->device,
                      .flags = skf__self()->modes.flags,
                      .input_count = count,
                      .output_count = 1,
                      .inputs = inputs,
                      .specs = &(skf__spec){output.shape, output.dtype, skf__order_of(&output), true},
                      .outputs = (skf__tensor *[]){&output},
                      .recorded = tracking.recorded};
    skf__tracer *tracer = skf__self()->modes.tracer;
    if ((tracking.traced && !tracer->op(tracer, &call)) || (tracking.recorded && !skf__record(&call)))
        return false;
    *place = (skf__graph_place){{output.node, output.slot}, output.trace};
    return true;
}

bool skf__place_after_write(const skf__tensor *view, skf_tensor value, skf__tracking tracking, skf__graph_place *place)
{
    skf__view_geometry window = window_of(view);
    skf__tensor *inputs[] = {view->base, skf__resolve(value, op_write.name)};
    return inputs[1] && skf__place_of_call(&op_write, inputs, 2, &window, view->base, tracking, place);
}

/* Returns a shell with the history that t had, for skf__drop_history(). A retained gradient stays with t. */
static skf__tensor trade_places(skf__tensor *t, skf__graph_place place)
{
    t->trace = place.trace;
    if (!place.edge.node)
        return (skf__tensor){0};
    const skf__tensor old = {.node = t->node, .slot = t->slot, .owns_grad = t->owns_grad};
    t->owns_grad = place.edge.node->ports[place.edge.slot].accumulates = t->owns_grad && t->requires_grad;
    t->node = place.edge.node;
    t->slot = place.edge.slot;
    t->requires_grad = true;
    return old;
}

void skf__move_to_place(skf__tensor *t, skf__graph_place place)
{
    skf__tensor old = trade_places(t, place);
    t->is_scalar = false;
    t->rewrites++;
    skf__drop_history(&old);
}

/* Threads may share a view that they only read, so the first to get here updates it for all. */
bool skf__follow_base(skf__tensor *view)
{
    const skf__tensor *base = view->base;
    const bool linked = base->storage == view->storage;
    const skf__tracking tracking = {linked && base->requires_grad, linked && base->trace && skf__mode(SKF__MODE_TRACE)};
    skf__view_geometry window = window_of(view);
    skf__graph_place place;
    if (!skf__place_of_call(&op_read, &view->base, 1, &window, view, tracking, &place))
        return false;
    skf__lock(SKF__LOCK_VIEWS);
    skf__tensor old = skf__lags_base(view) ? trade_places(view, place) : (skf__tensor){.node = place.edge.node};
    __atomic_store_n(&view->rewrites, base->rewrites, __ATOMIC_RELEASE);
    skf__unlock(SKF__LOCK_VIEWS);
    skf__drop_history(&old);
    return true;
}
