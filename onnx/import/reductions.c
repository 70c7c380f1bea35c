/* ONNX's operators that work along axes. */
#include "onnx/import/node.h"

#include <math.h>

/* What the maximum, or the minimum, of nothing is. */
static skf_tensor extreme(skf_tensor like, bool lowest)
{
    const skf_dtype dtype = skf_dtype_of(like);
    if (skf__is_float(dtype))
        return skf_full_like(like, lowest ? -HUGE_VAL : HUGE_VAL);
    int64_t ends[2];
    skf__whole_range(dtype, &ends[1], &ends[0]);
    if (dtype == SKF_I64)
        return skf_add(like,
                       skf_from(&ends[lowest], (skf_dims){.rank = 0}, .dtype = dtype, .device = skf_device_of(like)));
    return skf_full_like(like, (double)ends[lowest]);
}

/* The operator's `unary`, if any, is applied to the elements first. */
static skf_tensor reduce(const skf__onnx_node *node)
{
    skf_tensor x = node->op->unary ? node->op->unary(X) : X;
    skf_reduce_options options = {.struct_size = sizeof options,
                                  .axes = skf__onnx_axes(node, "axes", 1, skf_shape(x).rank),
                                  .keepdim = skf__onnx_int(node, "keepdims", 1) != 0};
    if (options.axes.rank == 0 && skf__onnx_int(node, "noop_with_empty_axes", 0)) {
        x = skf_reshape(x, SKF_DIMS(skf_numel(x), 1));
        options.axes = SKF_DIMS(1);
    }
    const bool largest = skf__onnx_is(node, "ReduceMax"), smallest = skf__onnx_is(node, "ReduceMin");
    const bool exponential = skf__onnx_is(node, "ReduceLogSumExp");
    skf_tensor y;
    if ((largest || smallest || exponential) && skf_numel(x) == 0)
        y = extreme(skf__onnx_like(skf_sum_with(x, &options), x), !smallest);
    else if (largest || smallest)
        y = (largest ? skf_amax_with : skf_amin_with)(x, &options);
    else if (exponential)
        y = skf_logsumexp_with(x, &options);
    else if (skf__onnx_is(node, "ReduceMean"))
        y = skf_mean_with(skf__is_float(skf_dtype_of(x)) ? x : skf_to(x, .dtype = SKF_F64), &options);
    else
        y = (skf__onnx_is(node, "ReduceProd") ? skf_prod_with : skf_sum_with)(x, &options);
    y = skf__onnx_is(node, "ReduceL2") ? skf_sqrt(y) : skf__onnx_is(node, "ReduceLogSum") ? skf_log(y) : y;
    const bool separate = skf__onnx_int(node, "noop_with_empty_axes", 0) && skf__onnx_ints(node, "axes", 1).count == 0;
    return skf__onnx_like(separate ? skf_reshape(y, skf_shape(X)) : y, X);
}

static int32_t axis_of(const skf__onnx_node *node, int64_t fallback)
{
    return skf__onnx_axis(node, skf__onnx_int(node, "axis", fallback), skf_shape(X).rank);
}

static skf_tensor arg_extreme(const skf__onnx_node *node)
{
    skf_tensor (*const find)(skf_tensor, int) = skf__onnx_is(node, "ArgMax") ? skf_argmax : skf_argmin;
    const int32_t axis = axis_of(node, 0);
    const skf_tensor y = skf__onnx_int(node, "select_last_index", 0)
                             ? skf_sub(skf_scalar(skf_size(X, axis) - 1), find(skf_flip(X, SKF_DIMS(axis)), axis))
                             : find(X, axis);
    return skf__onnx_int(node, "keepdims", 1) ? skf_unsqueeze(y, axis) : y;
}

/* Before opset 13 it spans all the axes from `axis` on. */
static skf_tensor softmax(const skf__onnx_node *node)
{
    skf_tensor (*const normalize)(skf_tensor, int) = skf__onnx_is(node, "Softmax") ? skf_softmax : skf_log_softmax;
    if (node->opset >= 13)
        return normalize(X, axis_of(node, -1));
    return skf_reshape(normalize(skf_flatten(X, axis_of(node, 1), -1), -1), skf_shape(X));
}

static skf_tensor cumulative_sum(const skf__onnx_node *node)
{
    const skf_dims shape = skf_shape(X);
    const int32_t axis = skf__onnx_axis(node, skf__onnx_ints(node, NULL, 1).at[0], shape.rank);
    const bool reverse = skf__onnx_int(node, "reverse", 0);
    skf_tensor x = reverse ? skf_flip(X, SKF_DIMS(axis)) : X;
    if (skf__onnx_int(node, "exclusive", 0) && shape.dim[axis] > 0)
        x = skf_cat(
            (skf_tensor[]){skf_full_like(skf_narrow(x, axis, 0, 1), 0), skf_narrow(x, axis, 0, shape.dim[axis] - 1)}, 2,
            axis);
    const skf_tensor y = skf__onnx_like(skf_cumsum(x, axis), X);
    return reverse ? skf_flip(y, SKF_DIMS(axis)) : y;
}

static skf_tensor top_k(const skf__onnx_node *node)
{
    const int64_t k = skf__onnx_int(node, "k", skf__onnx_ints(node, NULL, 1).at[0]);
    return skf_topk(X, k, axis_of(node, -1), .smallest = !skf__onnx_int(node, "largest", 1),
                    .indices = skf__onnx_wants(node, 1) ? &node->outputs[1] : NULL);
}

const skf__onnx_operator skf__onnx_reductions[] = {
    {"ArgMax", .run = arg_extreme},
    {"ArgMin", .run = arg_extreme},
    {"CumSum", cumulative_sum, .settings = 2},
    {"LogSoftmax", .run = softmax},
    {"ReduceL1", reduce, .settings = 2, .unary = skf_abs},
    {"ReduceL2", reduce, .settings = 2, .unary = skf_square},
    {"ReduceLogSum", reduce, .settings = 2},
    {"ReduceLogSumExp", reduce, .settings = 2},
    {"ReduceMax", reduce, .settings = 2},
    {"ReduceMean", reduce, .settings = 2},
    {"ReduceMin", reduce, .settings = 2},
    {"ReduceProd", reduce, .settings = 2},
    {"ReduceSum", reduce, .settings = 2},
    {"ReduceSumSquare", reduce, .settings = 2, .unary = skf_square},
    {"Softmax", .run = softmax},
    {"TopK", top_k, .settings = 2},
    {.name = NULL},
};
