/* Quantizing weights and activations, and multiplying them. The ops are in no table: only quantized layers call them.
 */
#include "quantize/ops.h"

#include "core/memory.h"
#include "ops/dispatch/dispatch.h"
#include "ops/nn/window.h"
#include "quantize/fake_quantize.h"

#include <math.h>

static bool can_run_in_int8(const skf__tensor *t)
{
    return t && t->dtype == SKF_F32 && (t->device->is_host || t->device->backend->int8) && t->numel > 0;
}

bool skf__has_int8_kernel(const skf__product_layer *layer)
{
    return can_run_in_int8(skf__resolve(layer->weight, "int8")) &&
           (skf_is_none(layer->bias) || can_run_in_int8(skf__resolve(layer->bias, "int8")));
}

bool skf__int8_weight_is_current(const skf__int8_weight *weight, const skf__tensor *source)
{
    return weight && weight->source->storage->buffer == source->storage->buffer;
}

/* A dense copy of t, with axis 1 innermost. */
static skf__tensor *dense(skf_tensor handle, skf_dtype dtype)
{
    const skf__tensor *t = skf__resolve(handle, "int8");
    SKF__OWNED skf__tensor *copy =
        t ? skf__empty(&t->shape, dtype, t->device,
                       t->shape.rank > 2 ? skf__channels_last(t->shape.rank) : skf__row_major())
          : NULL;
    return copy && skf__copy(copy, t) ? skf__retain(copy) : NULL;
}

static int64_t groups_of(const skf__product_layer *layer)
{
    return layer->options && layer->options->groups ? layer->options->groups : 1;
}

skf__int8_weight *skf__int8_weight_new(const skf__product_layer *layer)
{
    SKF_SCOPED;
    const skf__tensor *source = skf__resolve(layer->weight, "int8");
    skf__int8_weight *weight = source ? skf__calloc(1, sizeof *weight) : NULL;
    if (!weight)
        return NULL;
    const skf_tensor scales = skf__weight_scales(layer->weight, layer->transposed);
    skf_dims column = {{layer->transposed ? 1 : source->shape.dim[0]}, 1};
    while (column.rank < source->shape.rank)
        column.dim[column.rank++] = 1;
    const int64_t channels = layer->transposed ? source->shape.dim[1] * groups_of(layer) : source->shape.dim[0];
    weight->refs = 1;
    weight->integers = dense(skf_round(skf_div(layer->weight, skf_reshape(scales, column))), SKF_I8);
    weight->scales = dense(skf_expand(scales, SKF_DIMS(channels)), SKF_F32);
    weight->source = weight->integers && weight->scales ? skf__buffer_snapshot(source) : NULL;
    if (weight->source)
        return weight;
    skf__int8_weight_release(weight);
    return NULL;
}

typedef struct {
    skf__quantized result;
    skf__order order;
} quantize_attrs;

/* Like a view, it takes its input still deferred, and its output may exist already. */
static bool quantize_kernel(skf__call *call)
{
    quantize_attrs *attrs = call->attrs;
    skf__tensor *given = call->inputs[0];
    SKF__OWNED skf__tensor *x =
        skf__is_in_order(given, attrs->order) ? skf__retain(given) : skf__in_order(given, attrs->order);
    if (!x || !skf__quantize(x, &attrs->result))
        return false;
    call->outputs[0] = attrs->result.bytes;
    return true;
}

static const skf__op quantize_op = {
    .name = "int8_quantize",
    .attrs_size = sizeof(quantize_attrs),
    .amp = SKF__AMP_NONE,
    .layout = SKF__LAYOUT_VIEW,
    .kernel = quantize_kernel,
};

/* The handle of x's bytes in this order, which `result` borrows. */
static skf_tensor quantize(skf_tensor x, skf_tensor scale, skf__order order, skf__quantized *result)
{
    const skf__tensor *size = skf__resolve(scale, "int8");
    if (!size || !skf__force(size))
        return SKF__POISON;
    quantize_attrs attrs = {.order = order};
    if (size->device->is_host && size->dtype != SKF_F64)
        attrs.result.scale = (float)skf__load_double(skf__access(size), size->dtype, 0);
    if (!(attrs.result.scale > 0) || !isnormal(attrs.result.scale))
        return SKF_NONE;
    const skf_tensor bytes = SKF__APPLY(&quantize_op, &attrs, x);
    *result = attrs.result;
    return bytes;
}

typedef struct {
    skf__chain chain;
    skf_dims shape;
    skf__order order;
} chain_attrs;

static bool infer_chain(skf__call *call)
{
    const chain_attrs *attrs = call->attrs;
    return skf__set_output(call, 0, &attrs->shape, SKF_F32) && skf__set_order(call, 0, attrs->order);
}

/* A recipe copies only the chain, since the rest is for `infer`. */
#define CHAIN_OP(op_name)                                                                                       \
    {                                                                                                           \
        .name = op_name, .attrs_size = sizeof(skf__chain), .amp = SKF__AMP_NONE, .fusion = SKF__FUSE_CHAIN,     \
        .optional = SKF__IN(1), .infer = infer_chain, .kernel = skf__chain_kernel, .retain = skf__chain_retain, \
        .release = skf__chain_release, .chain = &skf__int8_chain_rules                                          \
    }
static const skf__op product_op = CHAIN_OP("int8_product"), dequantize_op = CHAIN_OP("int8_dequantize");

static bool is_tensor(skf_tensor t)
{
    return !skf_is_none(t) && !skf__is_poison(t);
}

skf_tensor skf__int8_round(skf_tensor x, skf_tensor scale)
{
    const skf__tensor *input = skf__resolve(x, "int8");
    if (!can_run_in_int8(input))
        return SKF_NONE;
    const skf_scope scope = skf_scope_begin();
    chain_attrs attrs = {.shape = input->shape, .order = skf__order_of(input)};
    const skf_tensor bytes = quantize(x, scale, attrs.order, &attrs.chain.result);
    return skf__scope_return(scope, is_tensor(bytes) ? SKF__APPLY(&dequantize_op, &attrs, bytes) : bytes);
}

/* A linear layer is a convolution of one tap along its rows. These two are false, with no error, for an input that
 * does not fit: the floating-point op will say why. */
static bool describe_linear(const skf_dims *x, const skf_dims *weight, skf__conv_args *conv, chain_attrs *attrs)
{
    if (x->rank == 0 || x->dim[x->rank - 1] != weight->dim[1])
        return false;
    conv->batch = 1;
    conv->window = skf__pointwise_window(skf__product(x, 0, x->rank - 1));
    attrs->shape = *x;
    attrs->shape.dim[x->rank - 1] = weight->dim[0];
    attrs->order = skf__row_major();
    return true;
}

static bool describe_conv(const skf__product_layer *layer, const skf_dims *x, const skf_dims *weight,
                          skf__conv_args *conv, chain_attrs *attrs)
{
    const skf_conv_options *options = layer->options;
    const skf__window_options window = {SKF__WINDOW_OPTIONS(options), .transposed = layer->transposed,
                                        .output_padding = {options->output_padding, options->output_paddings}};
    if (x->rank != weight->rank || x->dim[1] != (layer->transposed ? conv->out_channels : conv->in_channels) ||
        !skf__resolve_window(&window, x, &weight->dim[2], layer->transposed ? "conv_transpose" : "conv", &conv->window))
        return false;
    conv->batch = x->dim[0];
    attrs->shape = layer->transposed ? skf__window_input_shape(&conv->window, conv->batch, conv->in_channels)
                                     : skf__window_output_shape(&conv->window, conv->batch, conv->out_channels);
    attrs->order = skf__channels_last(x->rank);
    return true;
}

static skf_tensor run_product(const skf__product_layer *layer, skf__int8_weight *weight, skf_tensor x, skf_tensor scale)
{
    const skf_data_format format = layer->options ? layer->options->data_format : SKF_NCHW;
    x = skf__from_format(x, format, "int8");
    const skf__tensor *input = skf__resolve(x, "int8");
    const skf_dims *shape = &weight->source->shape;
    skf__conv_args conv = {.pass = layer->transposed ? SKF__CONV_INPUT_GRADIENT : SKF__CONV_FORWARD,
                           .channels_last = true,
                           .groups = groups_of(layer),
                           .in_channels = shape->dim[1] * groups_of(layer),
                           .out_channels = shape->dim[0]};
    chain_attrs attrs;
    if (!can_run_in_int8(input) || !(layer->options ? describe_conv(layer, &input->shape, shape, &conv, &attrs)
                                                    : describe_linear(&input->shape, shape, &conv, &attrs)))
        return SKF_NONE;
    skf__quantized quantized;
    const skf_tensor bytes = quantize(x, scale, attrs.order, &quantized);
    if (!is_tensor(bytes))
        return bytes;
    attrs.chain = skf__start_chain(weight, &conv, &quantized);
    return skf__to_format(SKF__APPLY(&product_op, &attrs, bytes, layer->bias), format);
}

skf_tensor skf__int8_product(const skf__product_layer *layer, skf__int8_weight *weight, skf_tensor x, skf_tensor scale)
{
    const skf_scope scope = skf_scope_begin();
    return skf__scope_return(scope, run_product(layer, weight, x, scale));
}
