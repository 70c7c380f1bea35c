/* The k largest or smallest elements along an axis. */
#include "ops/dispatch/table.h"
#include "ops/index/index.h"
#include "ops/reduce/reduce.h"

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
    const skf__index_attrs attrs = {.axis = ((const skf__topk_attrs *)skf__attrs(pass))->axis, .per_element = true};
    input_grads[0] = skf__gather_backward(grad, skf__saved_output(pass, 1), skf__input_port(pass, 0), &attrs);
}

static const skf__op op_topk = {
    .name = "topk",
    .attrs_size = sizeof(skf__topk_attrs),
    .needs = {SKF__OUT(1)},
    .infer = infer_topk,
    .kernel = topk_kernel,
    .backward = topk_backward,
};

skf_tensor skf_topk_with(skf_tensor x, int64_t k, int axis, const skf_topk_options *options)
{
    if (!(options = SKF__READ_OPTIONS(options, op_topk.name)))
        return SKF__POISON;
    skf__topk_attrs attrs = {axis, k, options->smallest};
    skf_tensor outputs[2];
    const bool ok = skf__dispatch(&op_topk, &x, 1, &attrs, outputs, 2);
    if (options->indices)
        *options->indices = outputs[1];
    else if (ok)
        skf_drop(outputs[1]);
    return outputs[0];
}

const skf__op *const skf__ops_topk[] = {&op_topk, NULL};
