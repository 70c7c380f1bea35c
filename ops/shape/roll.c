/* Moving elements along axes, with those that pass the end coming in at the start. */
#include "ops/dispatch/table.h"
#include "ops/reduce/axes.h"

/* The attrs are a skf_dims with a shift in 0..length-1 for each axis. */
static const skf__op op_roll;

static bool infer_roll(skf__call *call)
{
    return skf__set_output_in_order(call, &call->inputs[0]->shape, call->inputs[0]->dtype);
}

/* Each axis that moves cuts both tensors in two. */
static bool copy_rolled(const skf__tensor *out, const skf__tensor *x, const skf_dims *shifts, int32_t axis)
{
    while (axis < shifts->rank && shifts->dim[axis] == 0)
        axis++;
    if (axis == shifts->rank)
        return skf__copy(out, x);
    const int64_t shift = shifts->dim[axis], rest = x->shape.dim[axis] - shift;
    const skf__tensor to[] = {skf__part_of(out, axis, 0, shift), skf__part_of(out, axis, shift, rest)};
    const skf__tensor from[] = {skf__part_of(x, axis, rest, shift), skf__part_of(x, axis, 0, rest)};
    return copy_rolled(&to[0], &from[0], shifts, axis + 1) && copy_rolled(&to[1], &from[1], shifts, axis + 1);
}

static bool roll_kernel(skf__call *call)
{
    return copy_rolled(call->outputs[0], call->inputs[0], call->attrs, 0);
}

static void roll_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    skf_dims shifts = *(const skf_dims *)skf__attrs(pass);
    for (int32_t axis = 0; axis < shifts.rank; axis++)
        shifts.dim[axis] = shifts.dim[axis] ? pass->node->ports[0].shape.dim[axis] - shifts.dim[axis] : 0;
    input_grads[0] = SKF__APPLY(&op_roll, &shifts, grad);
}

static skf_tensor compose_roll(const skf_tensor *inputs, const void *attrs)
{
    const skf_dims *shifts = attrs;
    skf_tensor x = skf_clone(inputs[0]);
    for (int32_t axis = 0; axis < shifts->rank; axis++) {
        const int64_t shift = shifts->dim[axis];
        if (shift > 0)
            x = skf_cat((skf_tensor[]){skf_slice(x, axis, -shift, INT64_MAX, 1), skf_slice(x, axis, 0, -shift, 1)}, 2,
                        axis);
    }
    return x;
}

static const skf__op op_roll = {
    .name = "roll",
    .attrs_size = sizeof(skf_dims),
    .infer = infer_roll,
    .kernel = roll_kernel,
    .backward = roll_backward,
    .compose = compose_roll,
};

static skf_tensor roll(skf_tensor x, const skf_dims *shifts, const skf_dims *axes)
{
    const char *who = op_roll.name;
    const skf__tensor *t = skf__resolve(x, who);
    if (!t || !skf__check_dims(shifts, who) || !skf__check_dims(axes, who))
        return SKF__POISON;
    if (shifts->rank != skf__max(axes->rank, 1)) {
        skf__raise(SKF_EINVAL, who, "shifts %s must have an entry for each of axes %s, or one if there are none",
                   SKF__DIMS_TEXT(shifts), SKF__DIMS_TEXT(axes));
        return SKF__POISON;
    }
    if (axes->rank == 0) /* the clone makes it a tensor whose writes nobody watches */
        return skf_clone(skf_reshape(roll(skf_reshape(x, SKF_DIMS(t->numel)), shifts, &SKF_DIMS(0)), t->shape));
    skf_dims each = {.rank = t->shape.rank};
    for (int32_t i = 0, axis; i < axes->rank; i++) {
        if (!skf__resolve_axis(axes->dim[i], t->shape.rank, who, &axis))
            return SKF__POISON;
        const int64_t length = skf__max(skf__length(&t->shape, axis), 1);
        each.dim[axis] = (each.dim[axis] + shifts->dim[i] % length + length) % length;
    }
    return skf__apply_traceable(&op_roll, &x, 1, &each);
}

skf_tensor skf_roll(skf_tensor x, skf_dims shifts, skf_dims axes)
{
    SKF__BLAME(op_roll.name);
    const skf_scope scope = skf_scope_begin();
    return skf__scope_return(scope, roll(x, &shifts, &axes));
}

const skf__op *const skf__ops_roll[] = {&op_roll, NULL};
