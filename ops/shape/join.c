/* Joining tensors and cutting them apart. Each is the other's gradient. */
#include "core/memory.h"
#include "fusion/stage.h"
#include "ops/dispatch/table.h"
#include "ops/shape/adjacent.h"
#include "ops/shape/shape.h"

static const skf__op op_stack, op_unbind;

/* Checks that the parts agree along every axis but `free_axis`, and finds their common dtype and their largest. */
static bool compare_parts(const skf__call *call, int32_t free_axis, skf_dtype *dtype, const skf__tensor **largest)
{
    const skf_dims *first = &call->inputs[0]->shape;
    *dtype = call->inputs[0]->dtype;
    *largest = call->inputs[0];
    for (int32_t i = 1; i < call->input_count; i++) {
        const skf__tensor *part = call->inputs[i];
        bool fits = part->shape.rank == first->rank;
        for (int32_t axis = 0; axis < first->rank; axis++)
            fits &= axis == free_axis || part->shape.dim[axis] == first->dim[axis];
        if (!fits)
            return skf__fail(SKF_ESHAPE, call->op->name, "parts %s and %s differ%s", SKF__DIMS_TEXT(first),
                             SKF__DIMS_TEXT(&part->shape), free_axis < 0 ? "" : " along more than the joined axis");
        *dtype = skf__promote(*dtype, part->dtype);
        *largest = part->numel > (*largest)->numel ? part : *largest;
    }
    return true;
}

static bool infer_cat(skf__call *call)
{
    skf__cat_attrs *attrs = call->attrs;
    const char *who = call->op->name;
    skf_dims shape = call->inputs[0]->shape;
    skf_dtype dtype;
    const skf__tensor *largest;
    if (shape.rank == 0)
        return skf__fail(SKF_ESHAPE, who, "parts of rank 0 have no axis to join along; use skf_stack");
    if (!skf__resolve_axis(attrs->axis, shape.rank, who, &attrs->axis) ||
        !compare_parts(call, attrs->axis, &dtype, &largest))
        return false;
    int64_t *total = &shape.dim[attrs->axis];
    *total = 0;
    for (int32_t i = 0; i < call->input_count; i++) {
        attrs->lengths[i] = call->inputs[i]->shape.dim[attrs->axis];
        if (__builtin_add_overflow(*total, attrs->lengths[i], total))
            *total = INT64_MAX;
    }
    return skf__check_shape(&shape, who) && skf__set_output(call, 0, &shape, dtype) &&
           skf__set_order(call, 0, skf__order_of(largest));
}

static bool cat_kernel(skf__call *call)
{
    const skf__cat_attrs *attrs = call->attrs;
    if (skf__is_deferred(call->outputs[0]))
        return skf__defer_cat(call, attrs->axis, call->inputs, attrs->lengths, call->input_count);
    int64_t start = 0;
    for (int32_t i = 0; i < call->input_count; start += attrs->lengths[i++]) {
        const skf__tensor place = skf__part_of(call->outputs[0], attrs->axis, start, attrs->lengths[i]);
        if (!skf__copy(&place, call->inputs[i]))
            return false;
    }
    return true;
}

static void cat_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__cat_attrs *attrs = skf__attrs(pass);
    int64_t start = 0;
    for (int32_t i = 0; i < pass->node->input_count; start += attrs->lengths[i++])
        if (skf__wants(pass, i))
            input_grads[i] = skf_narrow(grad, attrs->axis, start, attrs->lengths[i]);
}

static const skf__op op_cat = {
    .name = "cat",
    .attrs_size = sizeof(skf__cat_attrs),
    .fusion = SKF__FUSE_CAT,
    .infer = infer_cat,
    .kernel = cat_kernel,
    .backward = cat_backward,
};

static bool check_parts(const skf_tensor *parts, size_t count, const char *who)
{
    if (count == 0)
        return skf__fail(SKF_EINVAL, who, "needs at least one part");
    if (count > INT32_MAX)
        return skf__fail(SKF_ELIMIT, who, "%zu parts are more than %d", count, INT32_MAX);
    return skf__given(parts, who, "parts");
}

skf_tensor skf_cat(const skf_tensor *parts, size_t count, int axis)
{
    if (!check_parts(parts, count, op_cat.name))
        return SKF__POISON;
    if (count <= SKF__CAT_PARTS)
        return skf__apply(&op_cat, parts, (int32_t)count, &(skf__cat_attrs){.axis = axis});
    const skf_scope scope = skf_scope_begin();
    const size_t group_size = (count + SKF__CAT_PARTS - 1) / SKF__CAT_PARTS;
    skf_tensor groups[SKF__CAT_PARTS];
    size_t group_count = 0;
    for (size_t done = 0; done < count; done += group_size)
        groups[group_count++] = skf_cat(parts + done, count - done < group_size ? count - done : group_size, axis);
    return skf__scope_return(scope, skf_cat(groups, group_count, axis));
}

static bool infer_stack(skf__call *call)
{
    skf__parts_attrs *attrs = call->attrs;
    const char *who = call->op->name;
    const skf_dims *part = &call->inputs[0]->shape;
    skf_dtype dtype;
    const skf__tensor *largest;
    if (part->rank == SKF_MAX_RANK)
        return skf__fail(SKF_ELIMIT, who, "the result would have more than %d axes", SKF_MAX_RANK);
    if (!skf__resolve_axis(attrs->axis, part->rank + 1, who, &attrs->axis) ||
        !compare_parts(call, -1, &dtype, &largest))
        return false;
    const skf__order part_order = skf__order_of(largest);
    skf_dims shape = {.rank = part->rank + 1};
    skf__order order = skf__row_major();
    shape.dim[attrs->axis] = call->input_count;
    for (int32_t i = 0; i < part->rank; i++) {
        shape.dim[i + (i >= attrs->axis)] = part->dim[i];
        order.axis[i + (i >= attrs->axis)] = (uint8_t)(part_order.axis[i] + (part_order.axis[i] >= attrs->axis));
    }
    return skf__check_shape(&shape, who) && skf__set_output(call, 0, &shape, dtype) && skf__set_order(call, 0, order);
}

static bool stack_kernel(skf__call *call)
{
    const skf__parts_attrs *attrs = call->attrs;
    for (int32_t i = 0; i < call->input_count; i++) {
        skf__tensor place = skf__part_of(call->outputs[0], attrs->axis, i, 1);
        skf__remove_axis(&place, attrs->axis);
        if (!skf__copy(&place, call->inputs[i]))
            return false;
    }
    return true;
}

static void stack_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const skf__parts_attrs *attrs = skf__attrs(pass);
    const int32_t count = pass->node->input_count;
    skf_unbind(grad, attrs->axis, input_grads, (size_t)count);
    for (int32_t i = 0; i < count; i++)
        input_grads[i] = skf__wants(pass, i) ? input_grads[i] : SKF_NONE;
}

static const skf__op op_stack = {
    .name = "stack",
    .attrs_size = sizeof(skf__parts_attrs),
    .infer = infer_stack,
    .kernel = stack_kernel,
    .backward = stack_backward,
};

skf_tensor skf_stack(const skf_tensor *parts, size_t count, int axis)
{
    if (!check_parts(parts, count, op_stack.name))
        return SKF__POISON;
    return skf__apply(&op_stack, parts, (int32_t)count, &(skf__parts_attrs){.axis = axis});
}

static int64_t part_length(const skf__call *call, int32_t part)
{
    const skf__parts_attrs *attrs = call->attrs;
    return attrs->lengths ? attrs->lengths[part] : call->inputs[0]->shape.dim[attrs->axis] / call->output_count;
}

static bool infer_split(skf__call *call)
{
    skf__parts_attrs *attrs = call->attrs;
    const char *who = call->op->name;
    const skf__tensor *x = call->inputs[0];
    const bool unbinds = call->op == &op_unbind;
    if (x->shape.rank == 0)
        return skf__fail(SKF_ESHAPE, who, "an input of rank 0 has no axis to cut");
    if (!skf__resolve_axis(attrs->axis, x->shape.rank, who, &attrs->axis))
        return false;
    int64_t left = x->shape.dim[attrs->axis];
    for (int32_t i = 0; i < call->output_count && left >= 0; i++) {
        skf_dims shape = x->shape;
        const int64_t length = shape.dim[attrs->axis] = unbinds ? 1 : part_length(call, i);
        left = length < 0 ? -1 : left - length;
        if (unbinds)
            shape = skf__reduced_shape(&shape, 0, 1U << attrs->axis);
        skf__set_output(call, i, &shape, x->dtype);
    }
    return left == 0 || skf__fail(SKF_ESHAPE, who, "axis %d of input %s does not divide into %d parts of %s",
                                  attrs->axis, SKF__DIMS_TEXT(&x->shape), call->output_count,
                                  unbinds          ? "length 1"
                                  : attrs->lengths ? "the given lengths"
                                                   : "equal length");
}

static bool split_kernel(skf__call *call)
{
    const int32_t axis = ((const skf__parts_attrs *)call->attrs)->axis;
    int64_t start = 0;
    for (int32_t i = 0; i < call->output_count; start += part_length(call, i++)) {
        skf__tensor *part = call->outputs[i] = skf__tensor_view(call->inputs[0]);
        if (!part)
            return false;
        part->shape.dim[axis] = part_length(call, i);
        skf__tensor_update(part);
        part->offset += part->numel > 0 ? start * part->strides[axis] : 0;
        if (call->op == &op_unbind)
            skf__remove_axis(part, axis);
    }
    return true;
}

static void split_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    (void)grad;
    const int32_t axis = ((const skf__parts_attrs *)skf__attrs(pass))->axis, count = pass->node->output_count;
    input_grads[0] = skf__rejoin_gradients(pass, axis, pass->node->op == &op_unbind);
    if (!skf_is_none(input_grads[0]))
        return;
    skf_tensor local[SKF__CAT_PARTS] = {{0}};
    skf_tensor *grads = count <= SKF__CAT_PARTS ? local : skf__calloc((size_t)count, sizeof *grads);
    input_grads[0] = SKF__POISON;
    if (!grads)
        return;
    for (int32_t i = 0; i < count; i++)
        grads[i] = skf_is_none(pass->grads[i]) ? skf__full_port(&pass->node->ports[i], 0) : pass->grads[i];
    input_grads[0] = (pass->node->op == &op_unbind ? skf_stack : skf_cat)(grads, (size_t)count, axis);
    if (grads != local)
        skf__free(grads);
}

/* The lengths are the caller's memory, and so are left out of every copy of the attrs. */
#define CUT(op)                                                                        \
    static const skf__op op_##op = {.name = #op,                                       \
                                    .attrs_size = offsetof(skf__parts_attrs, lengths), \
                                    .amp = SKF__AMP_NONE,                              \
                                    .layout = SKF__LAYOUT_VIEW,                        \
                                    .infer = infer_split,                              \
                                    .kernel = split_kernel,                            \
                                    .backward = split_backward}
CUT(split);
CUT(unbind);

static skf_status cut(const skf__op *op, skf_tensor x, skf__parts_attrs attrs, skf_tensor *parts, size_t count)
{
    return skf__status(check_parts(parts, count, op->name) && skf__dispatch(op, &x, 1, &attrs, parts, (int32_t)count));
}

skf_status skf_split(skf_tensor x, int axis, const int64_t *lengths, skf_tensor *parts, size_t count)
{
    return cut(&op_split, x, (skf__parts_attrs){axis, lengths}, parts, count);
}

skf_status skf_unbind(skf_tensor x, int axis, skf_tensor *parts, size_t count)
{
    return cut(&op_unbind, x, (skf__parts_attrs){.axis = axis}, parts, count);
}

const skf__op *const skf__ops_join[] = {&op_cat, &op_stack, &op_split, &op_unbind, NULL};
