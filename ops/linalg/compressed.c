/* The ops of frozen layers: a product with a compressed weight, which is its own gradient, and decompression. */
#include "device/kernels/weight.h"
#include "ops/dispatch/table.h"
#include "ops/linalg/weight.h"

enum { X, WEIGHT, BIAS, SCALES };

static const skf__op linear_op, gradient_op;

static bool infer_product(skf__call *call)
{
    skf_dims shape;
    const skf__weight weight = {call->inputs[WEIGHT], call->inputs[SCALES]};
    return skf__infer_weight_product(call, weight, call->op == &gradient_op, &shape) &&
           skf__set_output(call, 0, &shape, call->inputs[X]->dtype) && skf__set_order(call, 0, skf__row_major());
}

static skf__tensor as_matrix(const skf__tensor *t)
{
    return skf__as_rows(t, t->shape.dim[t->shape.rank - 1]);
}

static bool product_kernel(skf__call *call)
{
    skf__tensor *const *given = call->inputs, *out = call->outputs[0];
    SKF__OWNED skf__tensor *values = skf__packed(given[WEIGHT], skf__row_major());
    SKF__OWNED skf__tensor *scales = skf__packed(given[SCALES], skf__row_major());
    if (!values || (given[SCALES] && !scales))
        return false;
    const skf__weight weight = {values, scales};
    const skf_dtype dtype = skf__product_dtype(weight, out->dtype);
    SKF__OWNED skf__tensor *x = skf__dense_as(given[X], dtype, skf__row_major());
    SKF__OWNED skf__tensor *bias = given[BIAS] ? skf__dense_as(given[BIAS], dtype, skf__row_major()) : NULL;
    SKF__OWNED skf__tensor *result =
        dtype == out->dtype ? skf__retain(out) : skf__empty(&out->shape, dtype, out->device, skf__row_major());
    if (!x || !result || (given[BIAS] && !bias))
        return false;
    const skf__tensor rows = as_matrix(x), result_rows = as_matrix(result);
    return skf__multiply_by_weight(call, &result_rows, &rows, weight, bias, call->op == &gradient_op) &&
           (result == out || skf__copy(out, result));
}

static skf_tensor flat_rows(skf_tensor t)
{
    return skf_reshape(t, SKF_DIMS(-1, skf_size(t, -1)));
}

static void product_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    const bool is_gradient = pass->node->op == &gradient_op;
    if (skf__wants(pass, BIAS))
        input_grads[BIAS] = grad;
    if (skf__wants(pass, WEIGHT)) {
        const skf_tensor sides[] = {flat_rows(grad), flat_rows(skf__saved(pass, X))};
        input_grads[WEIGHT] = skf_matmul(skf_transpose(sides[is_gradient], 0, 1), sides[!is_gradient]);
    }
    if (skf__wants(pass, X))
        input_grads[X] = SKF__APPLY(is_gradient ? &linear_op : &gradient_op, NULL, grad, skf__saved(pass, WEIGHT),
                                    SKF_NONE, skf__saved(pass, SCALES));
}

#define PRODUCT                                                                                        \
    .optional = SKF__IN(BIAS) | SKF__IN(SCALES), .uncast = SKF__IN(WEIGHT) | SKF__IN(SCALES),          \
    .needs = {[X] = SKF__IN(WEIGHT) | SKF__IN(SCALES), [WEIGHT] = SKF__IN(X)}, .infer = infer_product, \
    .kernel = product_kernel, .backward = product_backward
static const skf__op linear_op = {.name = "compressed_linear", .amp = SKF__AMP_ALLOW, PRODUCT};
static const skf__op gradient_op = {.name = "compressed_linear_gradient", .amp = SKF__AMP_NONE, PRODUCT};

skf_tensor skf__compressed_linear(skf_tensor x, skf_tensor weight, skf_tensor scales, skf_tensor bias)
{
    return SKF__APPLY(&linear_op, NULL, x, weight, bias, scales);
}

static bool infer_decompress(skf__call *call)
{
    skf_dims shape = call->inputs[1]->shape;
    shape.dim[shape.rank - 1] *= SKF__WEIGHT_GROUP;
    return skf__set_output(call, 0, &shape, *(const skf_dtype *)call->attrs) &&
           skf__set_order(call, 0, skf__row_major());
}

static bool decompress_kernel(skf__call *call)
{
    SKF__OWNED skf__tensor *codes = skf__packed(call->inputs[0], skf__row_major());
    SKF__OWNED skf__tensor *scales = skf__packed(call->inputs[1], skf__row_major());
    return codes && scales && skf__widen_weight(call->outputs[0], (skf__weight){codes, scales});
}

/* It is in no table: only a layer calls it, on rows of tensors that fit each other. */
static const skf__op decompress_op = {
    .name = "decompress",
    .attrs_size = sizeof(skf_dtype),
    .amp = SKF__AMP_NONE,
    .infer = infer_decompress,
    .kernel = decompress_kernel,
};

skf_tensor skf__decompress(skf_tensor codes, skf_tensor scales, skf_dtype dtype)
{
    return SKF__APPLY(&decompress_op, &dtype, codes, scales);
}

const skf__op *const skf__ops_compressed[] = {&linear_op, &gradient_op, NULL};
