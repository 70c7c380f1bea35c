/* Padding and cropping, in the memory order that arrives. */
#include "ops/dispatch/table.h"
#include "ops/shape/shape.h"

static const skf__op op_pad, op_pad_backward;

/* Lines a list up with the last of `rank` axes. */
static skf_dims with_rank(const skf_dims *list, int32_t rank)
{
    skf_dims result = {.rank = rank};
    memcpy(result.dim + rank - list->rank, list->dim, (size_t)list->rank * sizeof *list->dim);
    return result;
}

static bool check_amounts(const skf__pad_attrs *attrs, const skf_dims *shape, int32_t axis)
{
    const int64_t length = shape->dim[axis], before = attrs->before.dim[axis], after = attrs->after.dim[axis];
    const int64_t widest = skf__max(before, after), largest_amount = INT64_C(1) << 60;
    const char *fault = NULL;
    if (widest > largest_amount)
        return skf__fail(SKF_ELIMIT, op_pad.name, "%lld cells are more than 2^60", (long long)widest);
    if (before < -length || after < -length - skf__min(before, 0))
        fault = "crop more than there is";
    else if (widest > 0 && attrs->border == SKF_BORDER_REFLECT && widest >= length)
        fault = "are too many to reflect: each must be less than the length";
    else if (widest > 0 && attrs->border == SKF_BORDER_CIRCULAR && widest > length)
        fault = "would wrap around more than once";
    else if (widest > 0 && attrs->border == SKF_BORDER_REPLICATE && length == 0)
        fault = "have no cell to repeat";
    return !fault || skf__fail(SKF_ESHAPE, op_pad.name, "%lld cells before and %lld after axis %d of input %s %s",
                               (long long)before, (long long)after, axis, SKF__DIMS_TEXT(shape), fault);
}

bool skf__check_padding(const skf__pad_attrs *attrs, const char *who)
{
    if (!skf__check_dims(&attrs->before, who) || !skf__check_dims(&attrs->after, who))
        return false;
    if ((uint32_t)attrs->border > SKF_BORDER_CIRCULAR)
        return skf__fail(SKF_EINVAL, who, "%d is not a skf_border", (int)attrs->border);
    return attrs->border == SKF_BORDER_CONSTANT || attrs->value == 0 ||
           skf__fail(SKF_EINVAL, who, "only a constant border takes a value");
}

static bool infer_pad(skf__call *call)
{
    skf__pad_attrs *attrs = call->attrs;
    const char *who = call->op->name;
    const skf__tensor *x = call->inputs[0];
    if (!skf__check_padding(attrs, who) || !(skf__is_float(x->dtype) || skf__check_holds(x->dtype, attrs->value, who)))
        return false;
    if (attrs->before.rank != attrs->after.rank || attrs->before.rank > x->shape.rank)
        return skf__fail(SKF_ESHAPE, who,
                         "before %s and after %s need equally many entries, at most one per axis of input %s",
                         SKF__DIMS_TEXT(&attrs->before), SKF__DIMS_TEXT(&attrs->after), SKF__DIMS_TEXT(&x->shape));
    attrs->before = with_rank(&attrs->before, x->shape.rank);
    attrs->after = with_rank(&attrs->after, x->shape.rank);
    skf_dims shape = x->shape;
    for (int32_t axis = 0; axis < shape.rank; axis++) {
        if (!check_amounts(attrs, &x->shape, axis))
            return false;
        shape.dim[axis] += attrs->before.dim[axis] + attrs->after.dim[axis];
    }
    return skf__check_shape(&shape, who) && skf__set_output_in_order(call, &shape, x->dtype);
}

static bool infer_pad_backward(skf__call *call)
{
    const skf__pad_attrs *attrs = call->attrs;
    skf_dims shape = call->inputs[0]->shape;
    for (int32_t axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] -= attrs->before.dim[axis] + attrs->after.dim[axis];
    return skf__set_output_in_order(call, &shape, call->inputs[0]->dtype);
}

/* Peels the borders off the output axis by axis, so that each cell is written once. */
static bool pad_with_constant(const skf__pad_attrs *attrs, const skf__tensor *x, const skf__tensor *out)
{
    skf__tensor kept = skf__part_of(x, 0, 0, x->shape.dim[0]), core = skf__part_of(out, 0, 0, out->shape.dim[0]);
    for (int32_t axis = 0; axis < x->shape.rank; axis++) {
        const int64_t before = skf__max(attrs->before.dim[axis], 0), after = skf__max(attrs->after.dim[axis], 0);
        const int64_t length = out->shape.dim[axis] - before - after;
        const skf__tensor front = skf__part_of(&core, axis, 0, before);
        const skf__tensor back = skf__part_of(&core, axis, before + length, after);
        if (!skf__fill(&front, attrs->value) || !skf__fill(&back, attrs->value))
            return false;
        core = skf__part_of(&core, axis, before, length);
        kept = skf__part_of(&kept, axis, skf__max(-attrs->before.dim[axis], 0), length);
    }
    return skf__copy(&core, &kept);
}

static bool is_padded(const skf__pad_attrs *attrs, int32_t axis)
{
    return attrs->before.dim[axis] != 0 || attrs->after.dim[axis] != 0;
}

/* Describes the pass over the three axes that end at memory position `last`, and gives `shape` their new lengths. */
static void describe_pass(const skf__call *call, int32_t last, skf_dims *shape, skf__resample_args *args)
{
    const skf__pad_attrs *attrs = call->attrs;
    const skf_dims *result = &call->outputs[0]->shape;
    const skf__sampling sampling = attrs->border == SKF_BORDER_REFLECT    ? SKF__SAMPLE_REFLECT
                                   : attrs->border == SKF_BORDER_CIRCULAR ? SKF__SAMPLE_CIRCULAR
                                                                          : SKF__SAMPLE_REPLICATE;
    args->outer = args->inner = 1;
    for (int i = 0; i < 3; i++)
        args->axes[i] = (skf__resample_axis){.input = 1, .output = 1};
    for (int32_t position = 0; position < shape->rank; position++) {
        const int32_t axis = call->specs[0].order.axis[position];
        const int64_t from = shape->dim[axis], to = result->dim[axis];
        if (position < last - 2) {
            args->outer *= from;
        } else if (position > last) {
            args->inner *= from;
        } else {
            args->axes[position - last + 2] = (skf__resample_axis){.sampling = sampling,
                                                                   .input = args->transposed ? to : from,
                                                                   .output = args->transposed ? from : to,
                                                                   .shift = attrs->before.dim[axis]};
            shape->dim[axis] = to;
        }
    }
}

/* The innermost padded position up to `last`, or -1. */
static int32_t next_padded(const skf__call *call, int32_t last)
{
    while (last >= 0 && !is_padded(call->attrs, call->specs[0].order.axis[last]))
        last--;
    return last < 0 ? -1 : last;
}

static bool pad_kernel(skf__call *call)
{
    const skf__pad_attrs *attrs = call->attrs;
    const skf__order order = call->specs[0].order;
    skf__tensor *input = call->inputs[0], *out = call->outputs[0];
    int32_t last = next_padded(call, input->shape.rank - 1);
    if (input->numel == 0)
        return skf__fill(out, attrs->value);
    if (attrs->border == SKF_BORDER_CONSTANT || last < 0)
        return pad_with_constant(attrs, input, out);
    SKF__OWNED skf__tensor *x = skf__in_order(input, order);
    while (x && last >= 0) {
        SKF__OWNED skf__tensor *source = x;
        skf_dims shape = source->shape;
        skf__resample_args args = {
            .transposed = call->op == &op_pad_backward, .dtype = out->dtype, .x = skf__access(source)};
        describe_pass(call, last, &shape, &args);
        last = next_padded(call, last - 3);
        x = last < 0 ? skf__retain(out) : skf__empty(&shape, out->dtype, call->device, order);
        args.y = skf__access(x);
        if (x && !SKF__RUN(call->device, resample, &args))
            return false;
    }
    return x != NULL;
}

static void pad_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    skf__pad_attrs attrs = *(const skf__pad_attrs *)skf__attrs(pass);
    const bool is_constant = attrs.border == SKF_BORDER_CONSTANT;
    attrs.value = 0;
    for (int32_t axis = 0; is_constant && axis < attrs.before.rank; axis++) {
        attrs.before.dim[axis] = -attrs.before.dim[axis];
        attrs.after.dim[axis] = -attrs.after.dim[axis];
    }
    input_grads[0] =
        SKF__APPLY(is_constant || pass->node->op == &op_pad_backward ? &op_pad : &op_pad_backward, &attrs, grad);
}

static const skf__op op_pad = {
    .name = "pad",
    .attrs_size = sizeof(skf__pad_attrs),
    .infer = infer_pad,
    .kernel = pad_kernel,
    .backward = pad_backward,
};

static const skf__op op_pad_backward = {
    .name = "pad_backward",
    .attrs_size = sizeof(skf__pad_attrs),
    .amp = SKF__AMP_NONE,
    .infer = infer_pad_backward,
    .kernel = pad_kernel,
    .backward = pad_backward,
};

/* Moves the negative entries of `amounts` to `crops`, and says whether there were any. */
static bool take_crops(skf_dims *amounts, skf_dims *crops)
{
    bool any = false;
    crops->rank = amounts->rank;
    for (int32_t i = 0; i < SKF_MAX_RANK; i++) {
        crops->dim[i] = skf__min(amounts->dim[i], 0);
        amounts->dim[i] -= crops->dim[i];
        any |= crops->dim[i] != 0;
    }
    return any;
}

skf_tensor skf_pad_with(skf_tensor x, skf_dims before, skf_dims after, const skf_pad_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, op_pad.name)))
        return SKF__POISON;
    skf__pad_attrs attrs = {before, after, options->border, options->value}, crop = {0};
    if (attrs.border == SKF_BORDER_CIRCULAR) { /* it wraps what is left after cropping */
        const bool crops_before = take_crops(&attrs.before, &crop.before);
        if (take_crops(&attrs.after, &crop.after) || crops_before) {
            const skf_scope scope = skf_scope_begin();
            const skf_tensor cropped = SKF__APPLY(&op_pad, &crop, x);
            return skf__scope_return(scope, SKF__APPLY(&op_pad, &attrs, cropped));
        }
    }
    return SKF__APPLY(&op_pad, &attrs, x);
}

const skf__op *const skf__ops_pad[] = {&op_pad, &op_pad_backward, NULL};
