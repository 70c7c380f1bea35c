/* Views: ops whose output is another window on the input's storage. */
#include "ops/shape/view.h"

#include "autograd/engine.h"
#include "device/kernels/formulas.h"
#include "fusion/stage.h"
#include "ops/dispatch/table.h"
#include "ops/reduce/axes.h"
#include "ops/shape/reshape.h"

#include <inttypes.h>

/* The output, whose geometry the kernel now changes; NULL after an error. */
static skf__tensor *open_view(skf__call *call)
{
    return call->outputs[0] = skf__tensor_view(call->inputs[0]);
}

static bool close_view(skf__tensor *view)
{
    for (int32_t i = view->shape.rank; i < SKF_MAX_RANK; i++)
        view->shape.dim[i] = view->strides[i] = 0;
    skf__tensor_update(view);
    return true;
}

static bool transpose_infer(skf__call *call)
{
    skf_dims *axes = call->attrs;
    const int32_t rank = call->inputs[0]->shape.rank;
    int32_t a, b;
    if (!skf__resolve_axis(axes->dim[0], rank, "transpose", &a) ||
        !skf__resolve_axis(axes->dim[1], rank, "transpose", &b))
        return false;
    *axes = (skf_dims){.rank = rank};
    for (int32_t i = 0; i < rank; i++)
        axes->dim[i] = i == a ? b : i == b ? a : i;
    return true;
}

static bool permute_kernel(skf__call *call)
{
    const skf_dims *axes = call->attrs;
    const skf__tensor *x = call->inputs[0];
    skf__tensor *view = open_view(call);
    for (int32_t i = 0; view && i < axes->rank; i++) {
        view->shape.dim[i] = x->shape.dim[axes->dim[i]];
        view->strides[i] = x->strides[axes->dim[i]];
    }
    return view && close_view(view);
}

static void permute_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf_dims *axes = skf__attrs(pass);
    skf_dims inverse = {.rank = axes->rank};
    for (int32_t i = 0; i < axes->rank; i++)
        inverse.dim[axes->dim[i]] = i;
    input_grads[0] = skf_permute(grad, inverse);
}

static bool squeeze_kernel(skf__call *call)
{
    int32_t *axis = &((skf__axes_attrs *)call->attrs)->first;
    skf__tensor *view = skf__resolve_axis(*axis, call->inputs[0]->shape.rank, "squeeze", axis) ? open_view(call) : NULL;
    if (view && view->shape.dim[*axis] == 1)
        skf__remove_axis(view, *axis);
    return view && close_view(view);
}

static bool unsqueeze_kernel(skf__call *call)
{
    int32_t *axis = &((skf__axes_attrs *)call->attrs)->first;
    const int32_t rank = call->inputs[0]->shape.rank;
    if (rank == SKF_MAX_RANK)
        return skf__fail(SKF_ELIMIT, "unsqueeze", "a tensor has at most %d axes", SKF_MAX_RANK);
    skf__tensor *view = skf__resolve_axis(*axis, rank + 1, "unsqueeze", axis) ? open_view(call) : NULL;
    if (!view)
        return false;
    for (int32_t i = view->shape.rank++; i > *axis; i--) {
        view->shape.dim[i] = view->shape.dim[i - 1];
        view->strides[i] = view->strides[i - 1];
    }
    view->strides[*axis] = *axis < rank ? view->strides[*axis + 1] * view->shape.dim[*axis + 1] : 1;
    view->shape.dim[*axis] = 1;
    return close_view(view);
}

static bool expand_kernel(skf__call *call)
{
    const skf_dims *wanted = call->attrs;
    const skf__tensor *x = call->inputs[0];
    if (!skf__check_dims(wanted, "expand"))
        return false;
    const int32_t added = wanted->rank - x->shape.rank;
    skf_dims shape = *wanted, joint = x->shape;
    for (int32_t i = added; added >= 0 && i < shape.rank; i++)
        shape.dim[i] = shape.dim[i] == -1 ? x->shape.dim[i - added] : shape.dim[i];
    if (!skf__broadcast(&joint, &shape) || !skf__same_dims(&joint, &shape))
        return skf__fail(SKF_ESHAPE, "expand", "shape %s does not broadcast to %s", SKF__DIMS_TEXT(&x->shape),
                         SKF__DIMS_TEXT(wanted));
    skf__tensor *view = skf__check_shape(&shape, "expand") ? open_view(call) : NULL;
    if (!view)
        return false;
    view->shape = shape;
    for (int32_t i = 0; i < shape.rank; i++)
        view->strides[i] = i >= added && x->shape.dim[i - added] == shape.dim[i] ? x->strides[i - added] : 0;
    return close_view(view);
}

/* Resolves the axis, and gives its length or -1. */
static int64_t sliced_length(skf__call *call)
{
    skf__slice_attrs *slice = call->attrs;
    const skf_dims *shape = &call->inputs[0]->shape;
    if (shape->rank == 0)
        skf__raise(SKF_ESHAPE, call->op->name, "a tensor of shape [] has no axis to cut");
    return shape->rank > 0 && skf__resolve_axis(slice->axis, shape->rank, call->op->name, &slice->axis)
               ? shape->dim[slice->axis]
               : -1;
}

static bool narrow_infer(skf__call *call)
{
    skf__slice_attrs *slice = call->attrs;
    const int64_t size = sliced_length(call),
                  start = slice->start < 0 && size >= 0 ? slice->start + size : slice->start;
    if (size >= 0 && (start < 0 || start > size || slice->length < 0 || slice->length > size - start))
        return skf__fail(SKF_ESHAPE, call->op->name,
                         "%" PRId64 " positions from %" PRId64 " do not fit in axis %d of %s", slice->length,
                         slice->start, slice->axis, SKF__DIMS_TEXT(&call->inputs[0]->shape));
    slice->start = start;
    return size >= 0;
}

static bool slice_infer(skf__call *call)
{
    skf__slice_attrs *slice = call->attrs;
    if (slice->step < 1)
        return skf__fail(SKF_EINVAL, "slice", "the step is %" PRId64 ", but must be positive; skf_flip reverses",
                         slice->step);
    const int64_t size = sliced_length(call);
    if (size < 0)
        return false;
    slice->start = skf__clamp_position(slice->start, size);
    slice->length = skf__ceil_div(skf__max(skf__clamp_position(slice->stop, size) - slice->start, 0), slice->step);
    return true;
}

static bool cut(skf__tensor *view, const skf__slice_attrs *slice)
{
    view->shape.dim[slice->axis] = slice->length;
    skf__tensor_update(view);
    view->offset = view->numel > 0 ? view->offset + slice->start * view->strides[slice->axis] : 0;
    view->strides[slice->axis] *= slice->length > 1 ? slice->step : 1;
    return close_view(view);
}

static bool slice_kernel(skf__call *call)
{
    return open_view(call) && cut(call->outputs[0], call->attrs);
}

static bool select_kernel(skf__call *call)
{
    if (!slice_kernel(call))
        return false;
    skf__remove_axis(call->outputs[0], ((const skf__slice_attrs *)call->attrs)->axis);
    return close_view(call->outputs[0]);
}

/* The gradient of a slice: zeros of the whole, with the input in the slice's place. */
typedef struct {
    skf__slice_attrs slice;
    skf_dims shape;
    skf__order order;
} embed_attrs;

static bool embed_infer(skf__call *call)
{
    const embed_attrs *attrs = call->attrs;
    return skf__set_output(call, 0, &attrs->shape, call->inputs[0]->dtype) && skf__set_order(call, 0, attrs->order);
}

static bool defer_embedding(skf__call *call, const skf__slice_attrs *slice)
{
    const int64_t after = call->outputs[0]->shape.dim[slice->axis] - slice->start - slice->length;
    const int32_t first = slice->start == 0, count = 2 - first + (after > 0);
    return skf__defer_cat(call, slice->axis, (skf__tensor *[]){NULL, call->inputs[0], NULL} + first,
                          (const int64_t[]){slice->start, slice->length, after} + first, count);
}

static bool embed_kernel(skf__call *call)
{
    if (skf__is_deferred(call->outputs[0]))
        return defer_embedding(call, &((const embed_attrs *)call->attrs)->slice);
    SKF__OWNED skf__tensor *part = skf__tensor_alias(call->outputs[0]);
    return part && cut(part, &((const embed_attrs *)call->attrs)->slice) && skf__fill(call->outputs[0], 0) &&
           skf__copy(part, call->inputs[0]);
}

static void embed_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__slice_attrs *slice = &((const embed_attrs *)skf__attrs(pass))->slice;
    const int64_t stop = slice->length > 0 ? slice->start + (slice->length - 1) * slice->step + 1 : 0;
    input_grads[0] = skf_slice(grad, slice->axis, slice->start, stop, slice->step);
}

#define EMBED_OP(class)                                                                                       \
    {                                                                                                         \
        .name = "slice_backward", .attrs_size = sizeof(embed_attrs), .amp = SKF__AMP_NONE, .fusion = (class), \
        .infer = embed_infer, .kernel = embed_kernel, .backward = embed_backward                              \
    }
/* The second is for a large run of neighbours, which is a cat with zeros. */
static const skf__op embed_op = EMBED_OP(SKF__FUSE_NONE), pad_op = EMBED_OP(SKF__FUSE_CAT);

static bool add_to_slice(const skf__tensor *whole, const skf__slice_attrs *slice, const skf__tensor *term)
{
    SKF__OWNED skf__tensor *part = term ? skf__tensor_alias(whole) : NULL;
    return part && cut(part, slice) &&
           skf__map(SKF__FORMULA_ADD, part->dtype, part, (const skf__tensor *[]){part, term, NULL}, NULL);
}

/* Only the first slice of a tensor pays for the whole of it. */
static void slice_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__port *input = skf__input_port(pass, 0);
    embed_attrs attrs = {*(const skf__slice_attrs *)skf__attrs(pass), input->shape, input->order};
    const bool selected = pass->node->ports[0].shape.rank < input->shape.rank;
    const skf_tensor part = selected ? skf_unsqueeze(grad, attrs.slice.axis) : grad;
    const bool is_cat =
        attrs.slice.step == 1 && attrs.slice.length * SKF__RECIPE_INPUTS >= input->shape.dim[attrs.slice.axis];
    const skf__tensor *sum = skf__open_partial_grad(pass, 0, is_cat);
    if (sum)
        add_to_slice(sum, &attrs.slice, skf__resolve(part, embed_op.name));
    else
        input_grads[0] = SKF__APPLY(is_cat ? &pad_op : &embed_op, &attrs, part);
}

static const skf__op permute_op = {SKF__VIEW_OP("permute", skf_dims, permute_kernel, permute_backward),
                                   .infer = skf__infer_permutation};
static const skf__op transpose_op = {SKF__VIEW_OP("transpose", skf_dims, permute_kernel, permute_backward),
                                     .infer = transpose_infer};
static const skf__op squeeze_op = {SKF__VIEW_OP("squeeze", skf__axes_attrs, squeeze_kernel, skf__reshape_backward)};
static const skf__op unsqueeze_op = {
    SKF__VIEW_OP("unsqueeze", skf__axes_attrs, unsqueeze_kernel, skf__reshape_backward)};
static const skf__op expand_op = {SKF__VIEW_OP("expand", skf_dims, expand_kernel, skf__identity_backward)};
static const skf__op narrow_op = {SKF__VIEW_OP("narrow", skf__slice_attrs, slice_kernel, slice_backward),
                                  .infer = narrow_infer};
static const skf__op slice_op = {SKF__VIEW_OP("slice", skf__slice_attrs, slice_kernel, slice_backward),
                                 .infer = slice_infer};
static const skf__op select_op = {SKF__VIEW_OP("select", skf__slice_attrs, select_kernel, slice_backward),
                                  .infer = narrow_infer};

skf_tensor skf_permute(skf_tensor x, skf_dims axes)
{
    return skf__apply(&permute_op, &x, 1, &axes);
}

skf_tensor skf_transpose(skf_tensor x, int a, int b)
{
    return skf__apply(&transpose_op, &x, 1, &(skf_dims){{a, b}, 2});
}

skf_tensor skf_squeeze(skf_tensor x, int axis)
{
    return skf__apply(&squeeze_op, &x, 1, &(skf__axes_attrs){.first = axis});
}

skf_tensor skf_unsqueeze(skf_tensor x, int axis)
{
    return skf__apply(&unsqueeze_op, &x, 1, &(skf__axes_attrs){.first = axis});
}

skf_tensor skf_expand(skf_tensor x, skf_dims shape)
{
    return skf__apply(&expand_op, &x, 1, &shape);
}

skf_tensor skf_narrow(skf_tensor x, int axis, int64_t start, int64_t length)
{
    return skf__apply(&narrow_op, &x, 1, &(skf__slice_attrs){axis, start, length, .step = 1});
}

skf_tensor skf_slice(skf_tensor x, int axis, int64_t start, int64_t stop, int64_t step)
{
    return skf__apply(&slice_op, &x, 1, &(skf__slice_attrs){axis, start, .step = step, .stop = stop});
}

skf_tensor skf_select(skf_tensor x, int axis, int64_t index)
{
    return skf__apply(&select_op, &x, 1, &(skf__slice_attrs){axis, index, .length = 1, .step = 1});
}

/* Moves the channels from axis `from`, 1 or -1, to the other. */
static skf_tensor move_channels(skf_tensor x, int from, const char *who)
{
    const skf__tensor *t = skf__resolve(x, who);
    if (!t || t->shape.rank < 3)
        return t ? x : SKF__POISON;
    const skf__order last = skf__channels_last(t->shape.rank);
    skf_dims axes = {.rank = t->shape.rank};
    for (int32_t i = 0; i < axes.rank; i++) {
        if (from == 1)
            axes.dim[i] = last.axis[i];
        else
            axes.dim[last.axis[i]] = i;
    }
    return skf_permute(x, axes);
}

bool skf__check_format(skf_data_format format, const char *who)
{
    return (uint32_t)format <= SKF_NHWC || skf__fail(SKF_EINVAL, who, "%d is not a data format", (int)format);
}

skf_tensor skf__from_format(skf_tensor x, skf_data_format format, const char *who)
{
    if (!skf__check_format(format, who))
        return SKF__POISON;
    return format == SKF_NHWC ? move_channels(x, -1, who) : x;
}

skf_tensor skf__to_format(skf_tensor y, skf_data_format format)
{
    if (format != SKF_NHWC || skf_is_none(y))
        return y;
    const skf_tensor moved = move_channels(y, 1, "permute");
    if (!skf__is_poison(moved))
        skf__tensor_unview(skf__resolve(moved, "permute"));
    return moved;
}

const skf__op *const skf__ops_view[] = {&permute_op, &transpose_op, &squeeze_op, &unsqueeze_op, &expand_op,
                                        &narrow_op,  &slice_op,     &select_op,  NULL};
