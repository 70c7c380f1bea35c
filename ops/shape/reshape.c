/* The ops that give a tensor another shape or order. All but skf_view behave as copies, and share bytes if they can. */
#include "ops/shape/reshape.h"

#include "fusion/stage.h"
#include "ops/dispatch/dispatch.h"
#include "ops/dispatch/table.h"
#include "ops/shape/view.h"

#include <inttypes.h>

bool skf__infer_permutation(skf__call *call)
{
    skf_dims *axes = call->attrs, resolved = *axes;
    const skf_dims *shape = &call->inputs[0]->shape;
    if (!skf__check_dims(axes, call->op->name))
        return false;
    uint32_t seen = 0;
    for (int32_t i = 0, axis; i < axes->rank; i++) {
        if (!skf__resolve_axis(axes->dim[i], shape->rank, call->op->name, &axis))
            return false;
        resolved.dim[i] = axis;
        seen |= 1U << axis;
    }
    if (axes->rank != shape->rank || seen != (1U << shape->rank) - 1)
        return skf__fail(SKF_EINVAL, call->op->name, "%s does not name each axis of %s once", SKF__DIMS_TEXT(axes),
                         SKF__DIMS_TEXT(shape));
    *axes = resolved;
    return true;
}

void skf__reshape_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    input_grads[0] = skf_reshape(grad, skf__input_port(pass, 0)->shape);
}

void skf__identity_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    (void)pass;
    input_grads[0] = grad;
}

/* Finds strides that show x's elements in a new shape. Going outward, each new axis is cut from a run of old axes that
 * are contiguous with one another; false if one would have to span two runs. */
static bool restride(const skf__tensor *x, const skf_dims *shape, int64_t *strides)
{
    int32_t old = x->shape.rank;
    int64_t left = 1, stride = 1; /* the run's remaining length, and the stride at which that starts */
    for (int32_t i = shape->rank - 1; i >= 0; i--) {
        const int64_t length = skf__max(shape->dim[i], 1);
        while (!x->row_major && left % length != 0) {
            old--;
            if (x->shape.dim[old] == 1)
                continue;
            if (left == 1)
                stride = x->strides[old];
            else if (x->strides[old] != stride * left)
                return false;
            left *= x->shape.dim[old];
        }
        strides[i] = stride;
        stride *= length;
        left = x->row_major ? 1 : left / length;
    }
    return true;
}

static bool set_copy(skf__call *call, skf__tensor *copy)
{
    call->outputs[0] = copy;
    if (copy)
        copy->trace = 0;
    return copy != NULL;
}

/* Where other frameworks return a view, a caller may write to this copy by mistake. */
static bool watch_writes(const skf__call *call)
{
    skf__storage *storage = call->outputs[0]->storage;
    storage->reshaper = call->op->name;
    skf__set_write_state(storage, SKF__RESHAPED);
    return true;
}

static void set_geometry(skf__tensor *t, const skf_dims *shape, const int64_t *strides)
{
    t->shape = *shape;
    memcpy(t->strides, strides, sizeof t->strides);
    skf__tensor_update(t);
}

static bool reshape_to(skf__call *call, const skf_dims *shape)
{
    const skf__tensor *x = call->inputs[0];
    int64_t strides[SKF_MAX_RANK] = {0};
    const bool shares = skf__can_share(x) && !skf__overlaps_itself(x) && restride(x, shape, strides);
    if (!set_copy(call, shares ? skf__snapshot(x) : skf__row_major_copy(call, x)))
        return false;
    skf__tensor *y = call->outputs[0];
    if (!shares)
        restride(y, shape, strides);
    set_geometry(y, shape, strides);
    return watch_writes(call);
}

/* The shape in the call's attrs, with its -1 filled in. */
static bool resolve_shape(const skf__call *call, skf_dims *resolved)
{
    const char *who = call->op->name;
    const skf_dims *wanted = call->attrs;
    const skf__tensor *x = call->inputs[0];
    skf_dims shape = *wanted;
    if (!skf__check_dims(&shape, who))
        return false;
    int32_t open = -1, open_count = 0;
    for (int32_t i = 0; i < shape.rank; i++) {
        if (shape.dim[i] == -1) {
            open = i;
            open_count++;
            shape.dim[i] = 1;
        }
    }
    if (open_count > 1)
        return skf__fail(SKF_ESHAPE, who, "shape %s has more than one -1", SKF__DIMS_TEXT(wanted));
    if (!skf__check_shape(&shape, who))
        return false;
    const int64_t known = skf__product(&shape, 0, shape.rank);
    if (open < 0 ? known != x->numel : known == 0 || x->numel % known != 0)
        return skf__fail(SKF_ESHAPE, who, "input %s has %" PRId64 " elements, which do not make shape %s",
                         SKF__DIMS_TEXT(&x->shape), x->numel, SKF__DIMS_TEXT(wanted));
    if (open >= 0)
        shape.dim[open] = x->numel / known;
    *resolved = shape;
    return true;
}

static bool reshape_kernel(skf__call *call)
{
    skf_dims shape;
    return resolve_shape(call, &shape) && reshape_to(call, &shape);
}

/* Says which axes restride() could not merge: the innermost that do not follow on, and that no new axis parts. */
static bool refuse_view(const skf__tensor *x, const skf_dims *shape)
{
    skf_dims strides = {.rank = x->shape.rank};
    memcpy(strides.dim, x->strides, sizeof x->strides);
    int32_t outer = x->shape.rank - 1, inner = outer, next = shape->rank - 1;
    for (int64_t elements = 1, parted_at = 1; outer >= 0; elements *= x->shape.dim[outer--]) {
        if (x->shape.dim[outer] == 1)
            continue;
        while (parted_at < elements)
            parted_at *= shape->dim[next--];
        if (parted_at != elements && x->strides[outer] != x->strides[inner] * x->shape.dim[inner])
            break;
        inner = outer;
    }
    return skf__fail(SKF_ESHAPE, "view",
                     "shape %s merges axes %d and %d of input %s, but with strides %s the one does not continue the "
                     "other in memory; skf_reshape makes a copy",
                     SKF__DIMS_TEXT(shape), outer, inner, SKF__DIMS_TEXT(&x->shape), SKF__DIMS_TEXT(&strides));
}

static bool view_kernel(skf__call *call)
{
    const skf__tensor *x = call->inputs[0];
    skf_dims shape;
    int64_t strides[SKF_MAX_RANK] = {0};
    if (!resolve_shape(call, &shape))
        return false;
    if (!restride(x, &shape, strides))
        return refuse_view(x, &shape);
    call->outputs[0] = skf__tensor_view(x);
    if (call->outputs[0])
        set_geometry(call->outputs[0], &shape, strides);
    return call->outputs[0] != NULL;
}

static bool flatten_kernel(skf__call *call)
{
    skf__axes_attrs *axes = call->attrs;
    const skf_dims *old = &call->inputs[0]->shape;
    if (!skf__resolve_axis(axes->first, old->rank, "flatten", &axes->first) ||
        !skf__resolve_axis(axes->last, old->rank, "flatten", &axes->last))
        return false;
    if (axes->first > axes->last)
        return skf__fail(SKF_EINVAL, "flatten", "the first axis, %d, comes after the last, %d", axes->first,
                         axes->last);
    skf_dims shape = {{1}, 1};
    for (int32_t i = 0; i < old->rank; i++) {
        if (i > 0 && (i <= axes->first || i > axes->last))
            shape.dim[shape.rank++] = 1;
        shape.dim[shape.rank - 1] *= old->dim[i];
    }
    return reshape_to(call, &shape);
}

static bool copy_in_order(skf__call *call, skf__order order)
{
    const skf__tensor *x = call->inputs[0];
    if (!skf__is_in_order(x, order) || !skf__is_whole(x) || x->storage->buffer->external)
        return set_copy(call, skf__convert(x, x->dtype, x->device, order));
    /* Made afresh, so that axes of length 1 have the order's strides too. */
    skf__note_read(x->storage);
    skf__ref(&x->storage->buffer->refs);
    return set_copy(call, skf__tensor_over(skf__storage_new(x->storage->buffer), &x->shape, x->dtype, order));
}

static bool clone_kernel(skf__call *call)
{
    return copy_in_order(call, skf__order_of(call->inputs[0]));
}

static bool contiguous_kernel(skf__call *call)
{
    return copy_in_order(call, skf__row_major()) && watch_writes(call);
}

static bool reorder_kernel(skf__call *call)
{
    const skf_dims *axes = call->attrs;
    skf__order order = skf__row_major();
    for (int32_t i = 0; i < axes->rank; i++)
        order.axis[i] = (uint8_t)axes->dim[i];
    return copy_in_order(call, order) && watch_writes(call);
}

#define COPY_OP(op_name, run) \
    .name = op_name, .amp = SKF__AMP_NONE, .layout = SKF__LAYOUT_VIEW, .kernel = run, .backward = skf__identity_backward

static const skf__op reshape_op = {SKF__VIEW_OP("reshape", skf_dims, reshape_kernel, skf__reshape_backward)};
static const skf__op view_op = {SKF__VIEW_OP("view", skf_dims, view_kernel, skf__reshape_backward)};
static const skf__op flatten_op = {SKF__VIEW_OP("flatten", skf__axes_attrs, flatten_kernel, skf__reshape_backward)};
static const skf__op clone_op = {COPY_OP("clone", clone_kernel)};
static const skf__op contiguous_op = {COPY_OP("contiguous", contiguous_kernel)};
static const skf__op reorder_op = {COPY_OP("reorder", reorder_kernel), .attrs_size = sizeof(skf_dims),
                                   .infer = skf__infer_permutation};

skf_tensor skf_reshape(skf_tensor x, skf_dims shape)
{
    return skf__apply(&reshape_op, &x, 1, &shape);
}

skf_tensor skf_view(skf_tensor x, skf_dims shape)
{
    return skf__apply(&view_op, &x, 1, &shape);
}

skf_tensor skf_flatten(skf_tensor x, int first, int last)
{
    return skf__apply(&flatten_op, &x, 1, &(skf__axes_attrs){first, last});
}

skf_tensor skf_clone(skf_tensor x)
{
    return skf__apply(&clone_op, &x, 1, NULL);
}

skf_tensor skf_contiguous(skf_tensor x)
{
    return skf__apply(&contiguous_op, &x, 1, NULL);
}

skf_tensor skf_reorder(skf_tensor x, skf_dims order)
{
    return skf__apply(&reorder_op, &x, 1, &order);
}

const skf__op *const skf__ops_reshape[] = {&reshape_op,    &view_op,    &flatten_op, &clone_op,
                                           &contiguous_op, &reorder_op, NULL};
