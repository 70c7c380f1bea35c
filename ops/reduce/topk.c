/* The k largest or smallest elements along an axis, and all of them in order. */
#include "ops/dispatch/table.h"
#include "ops/index/index.h"
#include "ops/reduce/reduce.h"
#include "skiff/sort.h"

static bool infer_topk(skf__call *call)
{
    skf__topk_attrs *attrs = call->attrs;
    const skf__tensor *x = call->inputs[0];
    if (!skf__resolve_axis(attrs->axis, x->shape.rank, call->op->name, &attrs->axis))
        return false;
    if (attrs->k < (x->shape.rank == 0) || attrs->k > skf__length(&x->shape, attrs->axis))
        return skf__fail(SKF_EINVAL, call->op->name, "cannot take %lld elements along axis %d of input %s",
                         (long long)attrs->k, attrs->axis, SKF__DIMS_TEXT(&x->shape));
    skf_dims shape = x->shape;
    shape.dim[attrs->axis] = shape.rank > 0 ? attrs->k : 0;
    return skf__set_output_in_order(call, &shape, x->dtype) && skf__set_output(call, 1, &shape, SKF_I64) &&
           skf__set_order(call, 1, call->specs[0].order);
}

static bool topk_kernel(skf__call *call)
{
    const skf__topk_attrs *attrs = call->attrs;
    SKF__OWNED skf__tensor *x = skf__in_order(call->inputs[0], call->specs[0].order);
    if (!x)
        return false;
    const skf__topk_args args = {.lines = skf__input_lines(call, attrs->axis),
                                 .k = attrs->k,
                                 .smallest = attrs->smallest,
                                 .dtype = x->dtype,
                                 .x = skf__access(x),
                                 .values = skf__access(call->outputs[0]),
                                 .indices = skf__access(call->outputs[1])};
    return SKF__RUN(call->device, topk, &args);
}

static void topk_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const int32_t axis = ((const skf__topk_attrs *)skf__attrs(pass))->axis;
    const skf__index_attrs attrs = {.axis = axis, .per_element = true, .distinct = true};
    input_grads[0] = skf__gather_backward(grad, skf__saved_output(pass, 1), skf__input_port(pass, 0), &attrs);
}

static bool infer_sort(skf__call *call)
{
    skf__topk_attrs *attrs = call->attrs;
    const skf_dims *shape = &call->inputs[0]->shape;
    if (!skf__resolve_axis(attrs->axis, shape->rank, call->op->name, &attrs->axis))
        return false;
    attrs->k = skf__length(shape, attrs->axis);
    return infer_topk(call);
}

#define RANKING(op)                                                        \
    static const skf__op op_##op = {.name = #op,                           \
                                    .attrs_size = sizeof(skf__topk_attrs), \
                                    .needs = {SKF__OUT(1)},                \
                                    .infer = infer_##op,                   \
                                    .kernel = topk_kernel,                 \
                                    .backward = topk_backward}
RANKING(topk);
RANKING(sort);

static skf_tensor rank(const skf__op *op, skf_tensor x, skf__topk_attrs attrs, skf_tensor *indices)
{
    skf_tensor outputs[2];
    const bool ok = skf__dispatch(op, &x, 1, &attrs, outputs, 2);
    if (indices)
        *indices = outputs[1];
    else if (ok)
        skf_drop(outputs[1]);
    return outputs[0];
}

skf_tensor skf_topk_with(skf_tensor x, int64_t k, int axis, const skf_topk_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, op_topk.name)))
        return SKF__POISON;
    return rank(&op_topk, x, (skf__topk_attrs){axis, k, options->smallest}, options->indices);
}

skf_tensor skf_sort_with(skf_tensor x, int axis, const skf_sort_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, op_sort.name)))
        return SKF__POISON;
    return rank(&op_sort, x, (skf__topk_attrs){axis, .smallest = !options->descending}, options->indices);
}

skf_tensor skf_argsort_with(skf_tensor x, int axis, const skf_sort_options *options)
{
    SKF__BLAME("argsort");
    if (!(options = SKF__READ_OPTIONS(options, "argsort")))
        return SKF__POISON;
    const skf_scope scope = skf_scope_begin();
    skf__set_mode(SKF__MODE_GRAD | SKF__MODE_AUTOCAST, false);
    skf_tensor indices;
    rank(&op_sort, x, (skf__topk_attrs){axis, .smallest = !options->descending}, &indices);
    indices = skf__scope_return(scope, indices);
    if (options->indices)
        *options->indices = indices;
    return indices;
}

const skf__op *const skf__ops_topk[] = {&op_topk, &op_sort, NULL};
