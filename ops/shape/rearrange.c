/* The ops that repeat, mirror or mask a tensor by position: tile, flip, tril and triu. */
#include "ops/dispatch/table.h"
#include "ops/shape/shape.h"

static bool infer_tile(skf__call *call)
{
    skf__tile_attrs *attrs = call->attrs;
    const char *who = call->op->name;
    const skf_dims given = attrs->repeats, *input = &call->inputs[0]->shape;
    if (!skf__check_dims(&given, who))
        return false;
    skf_dims shape = {.rank = given.rank > input->rank ? given.rank : input->rank};
    attrs->repeats.rank = shape.rank;
    for (int32_t back = 1; back <= shape.rank; back++) {
        const int64_t repeats = back <= given.rank ? given.dim[given.rank - back] : 1;
        const int64_t length = back <= input->rank ? input->dim[input->rank - back] : 1;
        if (repeats < 0)
            return skf__fail(SKF_EINVAL, who, "repeats %s has a negative entry", SKF__DIMS_TEXT(&given));
        attrs->repeats.dim[shape.rank - back] = repeats;
        if (__builtin_mul_overflow(length, repeats, &shape.dim[shape.rank - back]))
            shape.dim[shape.rank - back] = INT64_MAX;
    }
    return skf__check_shape(&shape, who);
}

/* One axis at a time, so that the rank never doubles. */
static skf_tensor compose_tile(const skf_tensor *inputs, const void *attrs)
{
    const skf_dims *repeats = &((const skf__tile_attrs *)attrs)->repeats, input = skf_shape(inputs[0]);
    const int32_t added = repeats->rank - input.rank;
    skf_dims shape = {.rank = repeats->rank};
    for (int32_t axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = axis < added ? 1 : input.dim[axis - added];
    skf_tensor x = inputs[0];
    for (int32_t axis = shape.rank - 1; axis >= 0; axis--) {
        if (repeats->dim[axis] == 1)
            continue;
        const int64_t outer = skf__product(&shape, 0, axis), block = skf__product(&shape, axis, shape.rank);
        x = skf_expand(skf_reshape(x, SKF_DIMS(outer, 1, block)), SKF_DIMS(outer, repeats->dim[axis], block));
        shape.dim[axis] *= repeats->dim[axis];
    }
    return skf_contiguous(skf_reshape(x, shape));
}

static const skf__op op_tile = {
    .name = "tile",
    .attrs_size = sizeof(skf__tile_attrs),
    .infer = infer_tile,
    .compose = compose_tile,
};

skf_tensor skf_tile(skf_tensor x, skf_dims repeats)
{
    return SKF__APPLY(&op_tile, &(skf__tile_attrs){repeats}, x);
}

static bool infer_flip(skf__call *call)
{
    skf__flip_attrs *attrs = call->attrs;
    const skf__tensor *x = call->inputs[0];
    return skf__resolve_axes(&attrs->axes, x->shape.rank, 0, call->op->name, &attrs->flipped) &&
           skf__set_output_in_order(call, &x->shape, x->dtype);
}

/* No tensor has negative strides, but the map kernel can read with them. */
static bool flip_kernel(skf__call *call)
{
    const skf__flip_attrs *attrs = call->attrs;
    const skf__tensor *x = call->inputs[0];
    skf__tensor mirrored = skf__part_of(x, 0, 0, x->shape.dim[0]);
    for (int32_t axis = 0; axis < x->shape.rank; axis++) {
        if (!skf__has_axis(attrs->flipped, axis) || x->shape.dim[axis] == 1)
            continue;
        mirrored.offset += (x->shape.dim[axis] - 1) * x->strides[axis];
        mirrored.strides[axis] = -x->strides[axis];
        mirrored.row_major = false;
    }
    return skf__copy(call->outputs[0], &mirrored);
}

static void flip_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    input_grads[0] = skf_flip(grad, ((const skf__flip_attrs *)skf__attrs(pass))->axes);
}

static const skf__op op_flip = {
    .name = "flip",
    .attrs_size = sizeof(skf__flip_attrs),
    .infer = infer_flip,
    .kernel = flip_kernel,
    .backward = flip_backward,
};

skf_tensor skf_flip(skf_tensor x, skf_dims axes)
{
    return SKF__APPLY(&op_flip, &(skf__flip_attrs){.axes = axes}, x);
}

static bool infer_triangle(skf__call *call)
{
    skf__triangle_attrs *attrs = call->attrs;
    const skf_dims *shape = &call->inputs[0]->shape;
    if (shape->rank < 2)
        return skf__fail(SKF_ESHAPE, call->op->name, "input %s has fewer than two axes", SKF__DIMS_TEXT(shape));
    attrs->diagonal = skf__max(-shape->dim[shape->rank - 2], skf__min(attrs->diagonal, shape->dim[shape->rank - 1]));
    return true;
}

/* Zeroes x where `compare(column, row + diagonal)`. */
static skf_tensor zero_triangle(skf_tensor x, const skf__triangle_attrs *attrs,
                                skf_tensor (*compare)(skf_tensor, skf_tensor))
{
    const skf_tensor rows = skf__positions(SKF_DIMS(skf_size(x, -2), 1), x);
    const skf_tensor columns = skf__positions(SKF_DIMS(skf_size(x, -1)), x);
    return skf_masked_fill(x, compare(columns, skf_add(rows, skf_scalar(attrs->diagonal))), 0);
}

static skf_tensor compose_tril(const skf_tensor *inputs, const void *attrs)
{
    return zero_triangle(inputs[0], attrs, skf_gt);
}

static skf_tensor compose_triu(const skf_tensor *inputs, const void *attrs)
{
    return zero_triangle(inputs[0], attrs, skf_lt);
}

static const skf__op op_tril = {
    .name = "tril", .attrs_size = sizeof(skf__triangle_attrs), .infer = infer_triangle, .compose = compose_tril};
static const skf__op op_triu = {
    .name = "triu", .attrs_size = sizeof(skf__triangle_attrs), .infer = infer_triangle, .compose = compose_triu};

skf_tensor skf_tril(skf_tensor x, int64_t diagonal)
{
    return SKF__APPLY(&op_tril, &(skf__triangle_attrs){diagonal}, x);
}

skf_tensor skf_triu(skf_tensor x, int64_t diagonal)
{
    return SKF__APPLY(&op_triu, &(skf__triangle_attrs){diagonal}, x);
}

const skf__op *const skf__ops_rearrange[] = {&op_tile, &op_flip, &op_tril, &op_triu, NULL};
