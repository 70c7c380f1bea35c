/* Fake quantization, and the products of quantized layers in integers. */
#include "ops/quantize.h"

#include "core/profile.h"
#include "device/formulas.h"
#include "ops/axes.h"
#include "ops/table.h"
#include "ops/window.h"

static bool infer_fake(skf__call *call)
{
    skf__quantize_attrs *attrs = call->attrs;
    const skf__tensor *x = call->inputs[0], *scale = call->inputs[1];
    const char *who = call->op->name;
    if (!skf__check_float(call, 0, "the input") || !skf__check_float(call, 1, "the scale") ||
        !skf__resolve_axis(attrs->axis, x->shape.rank, who, &attrs->axis))
        return false;
    if (scale->shape.rank > 1 || (scale->numel != 1 && scale->numel != skf__length(&x->shape, attrs->axis)))
        return skf__fail(SKF_ESHAPE, who,
                         "scale %s needs one element, or one for each position along axis %d of input %s",
                         SKF__DIMS_TEXT(&scale->shape), attrs->axis, SKF__DIMS_TEXT(&x->shape));
    if (scale->is_scalar && !(scale->scalar > 0))
        return skf__fail(SKF_EINVAL, who, "the scale must be positive");
    return skf__set_output_in_order(call, &x->shape, x->dtype);
}

/* The shape in which the scales broadcast to x. */
static skf_dims lined_up(const skf_dims *x, int64_t scales, int32_t axis)
{
    skf_dims shape = skf__reduced_shape(x, ~0U, 0);
    shape.dim[axis] = shape.rank > 0 ? scales : 0;
    return shape;
}

static bool fake_kernel(skf__call *call)
{
    const int32_t axis = ((const skf__quantize_attrs *)call->attrs)->axis;
    const skf__tensor *x = call->inputs[0];
    skf__tensor scale = *call->inputs[1];
    if (scale.shape.rank > 0) {
        scale.shape = lined_up(&x->shape, scale.numel, axis);
        scale.strides[axis] = scale.strides[0];
        skf__tensor_update(&scale);
    }
    skf__tensor *y = call->outputs[0];
    const skf_dtype wide = skf__compute_dtype(x->dtype);
    SKF__OWNED skf__tensor *steps =
        wide == y->dtype ? skf__retain(y) : skf__empty(&y->shape, wide, y->device, call->specs[0].order);
    const skf__tensor *given[] = {x, &scale, NULL}, *alone[] = {steps, NULL, NULL}, *rounded[] = {steps, &scale, NULL};
    return steps && skf__map(SKF__FORMULA_DIV, wide, steps, given, NULL) &&
           skf__map(SKF__FORMULA_CLAMP, wide, steps, alone, (const double[]){-128, 127}) &&
           skf__map(SKF__FORMULA_ROUND, wide, steps, alone, NULL) && skf__map(SKF__FORMULA_MUL, wide, y, rounded, NULL);
}

static void fake_backward(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads)
{
    if (skf__wants(pass, 1))
        input_grads[1] = skf__full_port(skf__input_port(pass, 1), 0);
    if (!skf__wants(pass, 0))
        return;
    const skf__quantize_attrs *attrs = skf__attrs(pass);
    const skf_tensor x = skf__widened(skf_detach(skf__saved(pass, 0))), scale = skf_detach(skf__saved(pass, 1));
    const skf_dims shape = lined_up(&skf__input_port(pass, 0)->shape, skf_numel(scale), attrs->axis);
    const skf_tensor steps = skf_div(x, skf_reshape(scale, shape));
    input_grads[0] =
        skf__zero_where(grad, skf_logical_or(skf_lt(steps, skf_scalar(-128.5)), skf_ge(steps, skf_scalar(127.5))));
}

static const skf__op fake_op = {
    .name = "fake_quantize",
    .attrs_size = sizeof(skf__quantize_attrs),
    .amp = SKF__AMP_NORM,
    .takes_scalars = true,
    .needs = {SKF__IN(0) | SKF__IN(1)},
    .infer = infer_fake,
    .kernel = fake_kernel,
    .backward = fake_backward,
};

skf_tensor skf_fake_quantize_with(skf_tensor x, skf_tensor scale, const skf_fake_quantize_options *options)
{
    options = SKF__READ_OPTIONS(options, fake_op.name);
    return options ? SKF__APPLY(&fake_op, &(skf__quantize_attrs){options->axis}, x, scale) : SKF__POISON;
}

skf_tensor skf__weight_scales(skf_tensor weight, bool transposed)
{
    const skf_scope scope = skf_scope_begin();
    skf__set_mode(SKF__MODE_GRAD | SKF__MODE_AUTOCAST, false);
    skf_dims axes = {0};
    for (int32_t axis = !transposed; axis < skf_shape(weight).rank; axis++)
        axes.dim[axes.rank++] = axis;
    const skf_tensor largest = skf__widened(skf_amax(skf_abs(weight), .axes = axes));
    return skf__scope_return(scope, skf_maximum(skf_div(largest, skf_scalar(127)), skf_scalar(FLT_MIN)));
}

void skf__int8_weight_clear(skf__int8_weight *cache)
{
    skf__release(cache->source);
    skf__release(cache->integers);
    skf__release(cache->scales);
    skf__int8_plans_free(cache->plans);
    *cache = (skf__int8_weight){0};
}

/* A new reference to t's values, row-major and in this dtype. */
static skf__tensor *dense(skf_tensor t, skf_dtype dtype)
{
    const skf__tensor *tensor = skf__resolve(skf_contiguous(skf__cast(t, dtype)), "int8");
    return tensor && skf__force(tensor) ? skf__tensor_alias(tensor) : NULL;
}

static bool refresh(skf__int8_weight *cache, const skf__product_layer *layer, const skf__tensor *weight,
                    int64_t channels)
{
    if (cache->source && cache->source->storage->buffer == weight->storage->buffer)
        return true;
    skf__int8_weight_clear(cache);
    const skf_tensor scales = skf_expand(skf__weight_scales(layer->weight, layer->transposed), SKF_DIMS(channels));
    const skf_tensor divisors =
        layer->transposed ? skf_select(scales, 0, 0) : skf_reshape(scales, lined_up(&weight->shape, channels, 0));
    cache->integers = dense(skf_round(skf_div(layer->weight, divisors)), SKF_I8);
    cache->scales = dense(scales, SKF_F32);
    cache->source = cache->integers && cache->scales ? skf__snapshot(weight) : NULL;
    return cache->source != NULL;
}

/* The inputs are x, its scale and the bias. It is in no table, since only quantized layers can call it. */
typedef struct {
    skf__int8_args args;
    skf_dims shape;
    skf__order order;
    bool declined;
} product_attrs;

static bool infer_product(skf__call *call)
{
    const product_attrs *attrs = call->attrs;
    return skf__set_output(call, 0, &attrs->shape, SKF_F32) && skf__set_order(call, 0, attrs->order);
}

static bool product_kernel(skf__call *call)
{
    product_attrs *attrs = call->attrs;
    SKF__OWNED skf__tensor *x = skf__in_order(call->inputs[0], attrs->order);
    if (!x)
        return false;
    attrs->args.x = skf__data(x);
    attrs->args.scale = (float)skf__load_double(skf__data(call->inputs[1]), call->inputs[1]->dtype, 0);
    attrs->args.bias = skf__data(call->inputs[2]);
    attrs->args.y = skf__data(call->outputs[0]);
    skf__count_kernel("int8");
    const skf__onednn_result result = skf__int8_conv(call->device, &attrs->args);
    attrs->declined = result == SKF__ONEDNN_DECLINED;
    if (attrs->declined)
        skf__note_kernel("declined");
    return result != SKF__ONEDNN_FAILED &&
           (!attrs->declined || !(call->flags & SKF__MODE_CHECK_FINITE) || skf__fill(call->outputs[0], 0));
}

static const skf__op product_op = {
    .name = "int8_product",
    .attrs_size = sizeof(product_attrs),
    .amp = SKF__AMP_NONE,
    .optional = SKF__IN(2),
    .infer = infer_product,
    .kernel = product_kernel,
};

/* A linear layer is a convolution of one tap along its rows. These two are false, with no error, for an input that
 * does not fit: the floating-point op will say why. */
static bool describe_linear(const skf__tensor *x, const skf_dims *weight, product_attrs *attrs)
{
    if (x->shape.rank == 0 || x->shape.dim[x->shape.rank - 1] != weight->dim[1])
        return false;
    const int64_t rows = x->numel / weight->dim[1];
    const skf__window_axis point = {1, 1, 1, 1, 1, 0, 0};
    attrs->args = (skf__int8_args){.batch = 1,
                                   .groups = 1,
                                   .in_channels = weight->dim[1],
                                   .out_channels = weight->dim[0],
                                   .window = {1, {point, point, {rows, rows, 1, 1, 1, 0, 0}}}};
    attrs->shape = x->shape;
    attrs->shape.dim[x->shape.rank - 1] = weight->dim[0];
    attrs->order = skf__row_major();
    return true;
}

static bool describe_conv(const skf__product_layer *layer, const skf__tensor *x, const skf_dims *weight,
                          product_attrs *attrs)
{
    const skf_conv_options *options = layer->options;
    const int64_t groups = options->groups ? options->groups : 1;
    const int64_t sides[] = {weight->dim[0], weight->dim[1] * groups};
    skf__int8_args *args = &attrs->args;
    *args = (skf__int8_args){layer->transposed, x->shape.dim[0], groups, .in_channels = sides[!layer->transposed],
                             .out_channels = sides[layer->transposed]};
    const skf__window_options window = {SKF__WINDOW_OPTIONS(options), .transposed = layer->transposed,
                                        .output_padding = {options->output_padding, options->output_paddings}};
    if (x->shape.rank != weight->rank || x->shape.dim[1] != args->in_channels ||
        !skf__resolve_window(&window, &x->shape, &weight->dim[2], layer->transposed ? "conv_transpose" : "conv",
                             &args->window))
        return false;
    attrs->shape = (layer->transposed ? skf__window_input_shape : skf__window_output_shape)(&args->window, args->batch,
                                                                                            args->out_channels);
    attrs->order = skf__channels_last(x->shape.rank);
    return true;
}

static bool is_host_f32(const skf__tensor *t)
{
    return t && t->dtype == SKF_F32 && t->device == skf__cpu() && t->numel > 0;
}

static skf_tensor run_product(const skf__product_layer *layer, skf_tensor x, skf_tensor scale, skf__int8_weight *cache)
{
    const skf_data_format format = layer->options ? layer->options->data_format : SKF_NCHW;
    x = skf__from_format(x, format, "int8");
    const skf__tensor *input = skf__resolve(x, "int8"), *weight = skf__resolve(layer->weight, "int8");
    product_attrs attrs = {0};
    if (!is_host_f32(input) || !is_host_f32(weight) ||
        (!skf_is_none(layer->bias) && !is_host_f32(skf__resolve(layer->bias, "int8"))) ||
        !(layer->options ? describe_conv(layer, input, &weight->shape, &attrs)
                         : describe_linear(input, &weight->shape, &attrs)))
        return SKF_NONE;
    if (!refresh(cache, layer, weight, attrs.args.out_channels))
        return SKF__POISON;
    attrs.args.weights = skf__data(cache->integers);
    attrs.args.weight_scales = skf__data(cache->scales);
    attrs.args.plans = &cache->plans;
    const skf_tensor y = SKF__APPLY(&product_op, &attrs, x, scale, layer->bias);
    return attrs.declined ? SKF_NONE : skf__to_format(y, format);
}

skf_tensor skf__int8_product(const skf__product_layer *layer, skf_tensor x, skf_tensor scale, skf__int8_weight *cache)
{
    const skf_scope scope = skf_scope_begin();
    return skf__scope_return(scope, run_product(layer, x, scale, cache));
}

const skf__op *const skf__ops_quantize[] = {&fake_op, NULL};
