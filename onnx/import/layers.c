/* ONNX's Gemm, Einsum, Det and norms. */
#include "onnx/import/graph.h"
#include "ops/elementwise/elementwise.h"

#include <stdio.h>

static skf_tensor scaled(skf_tensor x, double factor)
{
    return factor == 1 ? x : skf__times(x, factor);
}

static skf_tensor gemm(const skf__onnx_node *node)
{
    const double alpha = skf__onnx_float(node, "alpha", 1), beta = skf__onnx_float(node, "beta", 1);
    const skf_tensor a = skf__onnx_int(node, "transA", 0) && skf_shape(X).rank > 1 ? skf_transpose(X, -2, -1) : X,
                     c = INPUT(2);
    const skf_tensor weight = skf__onnx_int(node, "transB", 0) ? INPUT(1) : skf_transpose(INPUT(1), 0, 1);
    if ((skf_shape(a).rank != 2 && node->opset < 29) || skf_shape(weight).rank != 2)
        return skf__onnx_refuse(node, SKF_ESHAPE, "A and B must be matrices");
    const bool absent = skf_is_none(c) || beta == 0;
    if (skf__is_float(skf_dtype_of(a)) && alpha == 1 &&
        (absent || (beta == 1 && skf_shape(c).rank == 1 && skf_numel(c) == skf_size(weight, 0))))
        return skf_linear(a, weight, absent ? SKF_NONE : c);
    const skf_tensor product = scaled(skf_matmul(a, skf_transpose(weight, 0, 1)), alpha);
    return skf__onnx_like(absent ? product : skf_add(product, scaled(c, beta)), X);
}

static skf_tensor einsum(const skf__onnx_node *node)
{
    char equation[1024];
    const Onnx__AttributeProto *given = skf__onnx_attribute(node->proto, "equation");
    if (!given || given->s.len >= sizeof equation)
        return skf__onnx_refuse(node, SKF_EFORMAT, "it needs an equation of fewer than %zu bytes", sizeof equation);
    snprintf(equation, sizeof equation, "%.*s", (int)given->s.len, given->s.len ? (const char *)given->s.data : "");
    return skf__onnx_like(skf_einsum(equation, node->inputs, node->proto->n_input), X);
}

static skf_tensor determinant(const skf__onnx_node *node)
{
    skf_tensor sign = SKF_NONE;
    const skf_tensor logarithm = skf_slogdet(skf_to(X, .dtype = SKF_F64), .sign = &sign);
    return skf_to(skf_mul(sign, skf_exp(logarithm)), .dtype = skf_dtype_of(X));
}

static double epsilon(const skf__onnx_node *node)
{
    return skf__onnx_float(node, "epsilon", 1e-5F);
}

/* A node in training mode that owns its statistics updates them, and follows the module into evaluation. One
 * that has been switched to training tracks the unbiased variance, as the layer that it came from did. */
static skf_tensor batch_norm(const skf__onnx_node *node)
{
    if (!skf__onnx_int(node, "spatial", 1) || skf__onnx_wants(node, 3) || skf__onnx_wants(node, 4))
        return skf__onnx_refuse(node, SKF_EUNSUPPORTED, "spatial=0 and the saved statistics are not supported");
    const bool owns = (node->stored & 24) == 24, vector = skf_shape(X).rank == 1;
    const bool training_form = skf__onnx_int(node, "training_mode", node->proto->n_output > 1);
    const bool trains = training_form ? node->training || !owns : node->training && node->step->follows_training;
    if (trains && !training_form && !owns)
        return skf__onnx_refuse(node, SKF_EUNSUPPORTED, "it cannot train, since its statistics are not initializers");
    skf_tensor running[2];
    for (size_t i = 0; i < 2; i++) {
        running[i] = owns ? INPUT(3 + i) : skf_clone(skf_detach(INPUT(3 + i)));
        if (skf__onnx_wants(node, 1 + i))
            node->outputs[1 + i] = running[i];
    }
    const skf_tensor y =
        skf_batch_norm(vector ? skf_unsqueeze(X, 1) : X, .weight = INPUT(1), .bias = INPUT(2),
                       .running_mean = running[0], .running_var = running[1], .eps = epsilon(node), .eval = !trains,
                       .biased_running_var = training_form, .momentum = 1 - skf__onnx_float(node, "momentum", 0.9F));
    return vector ? skf_squeeze(y, 1) : y;
}

/* A group for each channel, which unlike skiff's instance norm takes one value per channel. */
static skf_tensor instance_norm(const skf__onnx_node *node)
{
    return skf_group_norm(X, skf_size(X, 1), .weight = INPUT(1), .bias = INPUT(2), .eps = epsilon(node));
}

/* Opset 18 has one scale and bias for each group, and 21 one for each channel. */
static skf_tensor group_norm(const skf__onnx_node *node)
{
    const int64_t groups = skf__onnx_int(node, "num_groups", 0), channels = skf_size(X, 1);
    skf_tensor affine[] = {INPUT(1), INPUT(2)};
    for (int i = 0; i < 2 && groups > 0; i++)
        if (skf_numel(affine[i]) == groups && groups != channels)
            affine[i] = skf_flatten(skf_expand(skf_unsqueeze(affine[i], 1), SKF_DIMS(groups, channels / groups)), 0, 1);
    return skf_group_norm(X, groups, .weight = affine[0], .bias = affine[1], .eps = epsilon(node));
}

static bool has_shape(skf_tensor t, const skf_dims *shape)
{
    const skf_dims own = skf_is_none(t) ? *shape : skf_shape(t);
    return skf__same_dims(&own, shape);
}

static skf_tensor layer_norm(const skf__onnx_node *node)
{
    const skf_dims shape = skf_shape(X);
    const int32_t first = skf__onnx_axis(node, skf__onnx_int(node, "axis", -1), shape.rank);
    skf_dims axes = {.rank = shape.rank - first}, tail = axes;
    for (int32_t i = 0; i < axes.rank; i++) {
        axes.dim[i] = first + i;
        tail.dim[i] = shape.dim[first + i];
    }
    if (skf__onnx_wants(node, 1))
        node->outputs[1] = skf_mean(skf_to(X, .dtype = SKF_F32), .axes = axes, .keepdim = true);
    if (skf__onnx_wants(node, 2))
        node->outputs[2] =
            skf_rsqrt(skf_add(skf_var(skf_to(X, .dtype = SKF_F32), .axes = axes, .keepdim = true, .biased = true),
                              skf_scalar(epsilon(node))));
    const bool fits = has_shape(INPUT(1), &tail) && has_shape(INPUT(2), &tail);
    const skf_norm_options *options = SKF__OPTIONS(skf_norm_options, .weight = fits ? INPUT(1) : SKF_NONE,
                                                   .bias = fits ? INPUT(2) : SKF_NONE, .eps = epsilon(node));
    const skf_tensor y =
        (skf__onnx_is(node, "RMSNormalization") ? skf_rms_norm_with : skf_layer_norm_with)(X, first, options);
    return fits ? y : skf_is_none(INPUT(2)) ? skf_mul(y, INPUT(1)) : skf_add(skf_mul(y, INPUT(1)), INPUT(2));
}

/* Zeros stay zeros. */
static skf_tensor unit_norm(const skf__onnx_node *node)
{
    const int32_t axis = skf__onnx_axis(node, skf__onnx_int(node, "axis", -1), skf_shape(X).rank);
    const int64_t p = skf__onnx_int(node, "p", 2);
    if (p != 1 && p != 2)
        return skf__onnx_refuse(node, SKF_EINVAL, "p is %lld, but must be 1 or 2", (long long)p);
    const skf_tensor x = skf_to(X, .dtype = skf__compute_dtype(skf_dtype_of(X)));
    const skf_tensor norm = skf_vector_norm(x, .axes = SKF_DIMS(axis), .keepdim = true, .p = (double)p);
    return skf_to(skf_div(x, skf_masked_fill(norm, skf_eq(norm, skf_scalar(0)), 1)), .dtype = skf_dtype_of(X));
}

const skf__onnx_operator skf__onnx_layers[] = {
    {"BatchNormalization", batch_norm, .statistics = 24},
    {"Det", .run = determinant},
    {"Einsum", .run = einsum},
    {"Gemm", .run = gemm},
    {"GroupNormalization", .run = group_norm},
    {"InstanceNormalization", .run = instance_norm},
    {"LayerNormalization", .run = layer_norm},
    {"LpNormalization", .run = unit_norm},
    {"RMSNormalization", .run = layer_norm},
    {.name = NULL},
};
