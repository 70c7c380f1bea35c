/* Finding where values belong in sorted rows. */
#include "ops/dispatch/table.h"
#include "ops/index/indexed.h"

typedef struct {
    bool right;
} search_attrs;

static bool infer_search(skf__call *call)
{
    const skf_dims *sorted = &call->inputs[0]->shape, *values = &call->inputs[1]->shape;
    bool fits = sorted->rank == 1 || (sorted->rank > 1 && values->rank == sorted->rank);
    for (int32_t axis = 0; axis < sorted->rank - 1; axis++)
        fits &= values->dim[axis] == sorted->dim[axis];
    if (!fits)
        return skf__fail(SKF_ESHAPE, call->op->name,
                         "sorted %s must be a vector, or have the shape of values %s but for the last axis",
                         SKF__DIMS_TEXT(sorted), SKF__DIMS_TEXT(values));
    return skf__set_output(call, 0, values, SKF_I64) && skf__set_order(call, 0, skf__row_major());
}

static bool search_kernel(skf__call *call)
{
    const skf_dims *shape = &call->inputs[0]->shape;
    const skf__tensor *out = call->outputs[0];
    if (call->inputs[0]->numel == 0)
        return skf__fill(out, 0);
    const skf_dtype dtype = skf__compute_dtype(skf__promote(call->inputs[0]->dtype, call->inputs[1]->dtype));
    SKF__OWNED skf__tensor *sorted = skf__dense_as(call->inputs[0], dtype, skf__row_major());
    SKF__OWNED skf__tensor *values = skf__dense_as(call->inputs[1], dtype, skf__row_major());
    if (!sorted || !values)
        return false;
    const int64_t rows = skf__product(shape, 0, shape->rank - 1);
    const skf__search_args args = {.rows = rows,
                                   .length = shape->dim[shape->rank - 1],
                                   .count = out->numel / rows,
                                   .dtype = dtype,
                                   .right = ((const search_attrs *)call->attrs)->right,
                                   .sorted = skf__access(sorted),
                                   .values = skf__access(values),
                                   .positions = skf__access(out)};
    return SKF__RUN(call->device, search, &args);
}

/* The kernel's steps, each for all the values at once. */
static skf_tensor compose_search(const skf_tensor *inputs, const void *attrs)
{
    skf__set_mode(SKF__MODE_GRAD, false);
    const skf_dtype dtype = skf__compute_dtype(skf__promote(skf_dtype_of(inputs[0]), skf_dtype_of(inputs[1])));
    const skf_tensor sorted = skf__cast(inputs[0], dtype), given = skf__cast(inputs[1], dtype);
    const skf_tensor values = skf_shape(sorted).rank == 1 ? skf_reshape(given, SKF_DIMS(skf_numel(given))) : given;
    const int64_t length = skf_size(sorted, -1);
    skf_tensor positions = skf_zeros(skf_shape(values), .dtype = SKF_I64, .device = skf_device_of(sorted));
    for (int64_t left = length, half; left > 0; left -= half) {
        const skf_scope scope = skf_scope_begin();
        half = skf__max(left / 2, 1);
        const skf_tensor probes = skf_gather(sorted, -1, skf_add(positions, skf_scalar(half - 1)));
        const skf_tensor passes = (((const search_attrs *)attrs)->right ? skf_le : skf_lt)(probes, values);
        positions = skf__scope_return(scope, skf_where(passes, skf_add(positions, skf_scalar(half)), positions));
    }
    if (skf__is_float(dtype))
        positions = skf_where(skf_isnan(values), skf_scalar(length), positions);
    return skf_reshape(positions, skf_shape(given));
}

static const skf__op op_searchsorted = {
    .name = "searchsorted",
    .attrs_size = sizeof(search_attrs),
    .amp = SKF__AMP_NONE,
    .infer = infer_search,
    .kernel = search_kernel,
    .compose = compose_search,
};

static skf_tensor in_order(skf_tensor sorted, skf_tensor sorter)
{
    const char *who = op_searchsorted.name;
    const skf__tensor *t = skf__resolve(sorted, who), *order = t ? skf__resolve(sorter, who) : NULL;
    if (order && skf__same_dims(&t->shape, &order->shape))
        return skf__gather(sorted, -1, sorter, who);
    if (order)
        skf__raise(SKF_ESHAPE, who, "sorter %s must have the shape of sorted %s", SKF__DIMS_TEXT(&order->shape),
                   SKF__DIMS_TEXT(&t->shape));
    return SKF__POISON;
}

skf_tensor skf_searchsorted_with(skf_tensor sorted, skf_tensor values, const skf_searchsorted_options *options)
{
    SKF__BLAME(op_searchsorted.name);
    if (!(options = SKF__READ_OPTIONS(options, op_searchsorted.name)))
        return SKF__POISON;
    const skf_scope scope = skf_scope_begin();
    skf__set_mode(SKF__MODE_GRAD | SKF__MODE_AUTOCAST, false);
    const skf_tensor inputs[] = {skf_is_none(options->sorter) ? sorted : in_order(sorted, options->sorter), values};
    return skf__scope_return(scope, skf__apply_traceable(&op_searchsorted, inputs, 2, &(search_attrs){options->right}));
}

const skf__op *const skf__ops_search[] = {&op_searchsorted, NULL};
