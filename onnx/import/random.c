/* ONNX's random operators. They draw from the thread's stream, which skf_seed() restarts, and ignore their own seeds.
 */
#include "onnx/import/node.h"

static skf_tensor draw(const skf__onnx_node *node)
{
    const bool is_like = strstr(node->op->name, "Like") != NULL;
    const skf__onnx_list listed = skf__onnx_ints(node, "shape", SKF__ONNX_NO_INPUT);
    if (!is_like && !listed.given)
        return skf__onnx_refuse(node, SKF_EFORMAT, "it has no shape");
    const skf_dims shape = is_like ? skf_shape(X) : skf__onnx_dims(node, &listed);
    const skf_tensor_options *options =
        SKF__OPTIONS(skf_tensor_options, .dtype = skf__onnx_result_dtype(node, is_like ? skf_dtype_of(X) : SKF_F32),
                     .device = is_like ? skf_device_of(X) : "cpu");
    if (strstr(node->op->name, "Normal"))
        return skf_normal_with(shape, skf__onnx_float(node, "mean", 0), skf__onnx_float(node, "scale", 1), options);
    return skf_uniform_with(shape, skf__onnx_float(node, "low", 0), skf__onnx_float(node, "high", 1), options);
}

static skf_tensor bernoulli(const skf__onnx_node *node)
{
    const skf_dtype dtype = skf_dtype_of(X);
    const skf_tensor uniform = skf_rand(skf_shape(X), .dtype = skf__compute_dtype(dtype), .device = skf_device_of(X));
    return skf_to(skf_lt(uniform, X), .dtype = skf__onnx_result_dtype(node, dtype));
}

/* The input holds logarithms. */
static skf_tensor multinomial(const skf__onnx_node *node)
{
    const skf_tensor classes =
        skf_multinomial(skf_softmax(skf_detach(X), -1), skf__onnx_int(node, "sample_size", 1), .replacement = true);
    return skf_to(classes, .dtype = skf__onnx_result_dtype(node, SKF_I32));
}

/* What lends only its shape, or can get no gradient, is no parameter. */
const skf__onnx_operator skf__onnx_random[] = {
    {"Bernoulli", bernoulli, .settings = 1},
    {"Multinomial", multinomial, .settings = 1},
    {"RandomNormal", .run = draw},
    {"RandomNormalLike", draw, .settings = 1},
    {"RandomUniform", .run = draw},
    {"RandomUniformLike", draw, .settings = 1},
    {.name = NULL},
};
