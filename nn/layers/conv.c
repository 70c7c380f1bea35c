/* The convolution layers, plain and transposed. */
#include "nn/layers/build.h"
#include "ops/dispatch/dispatch.h"
#include "ops/nn/window.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    const char *who;
    skf_tensor (*run)(skf_tensor x, skf_tensor weight, const skf_conv_options *options);
    int32_t axes;
    bool transposed;
} variant;

typedef struct {
    const variant *variant;
    skf_tensor weight;
    skf_conv_options options;
} conv;

static skf_tensor conv_forward(skf_module *self, skf_tensor x)
{
    const conv *layer = self->state;
    return layer->variant->run(x, layer->weight, &layer->options);
}

static skf__product_layer conv_as_product(const skf_module *self)
{
    const conv *layer = self->state;
    return (skf__product_layer){layer->weight, layer->options.bias, layer->variant->run, &layer->options,
                                .transposed = layer->variant->transposed};
}

static bool weight_shape(const variant *v, int64_t in, int64_t out, const skf_nn_conv_options *o, skf_dims *shape)
{
    const int64_t groups = o->groups ? o->groups : 1;
    if (!skf__check_count(in, v->who, "in") || !skf__check_count(out, v->who, "out") ||
        !skf__check_count(groups, v->who, "groups"))
        return false;
    if (in % groups || out % groups)
        return skf__fail(SKF_EINVAL, v->who, "groups=%" PRId64 " must divide in=%" PRId64 " and out=%" PRId64, groups,
                         in, out);
    *shape = v->transposed ? SKF_DIMS(in, out / groups) : SKF_DIMS(out, in / groups);
    shape->rank += v->axes;
    return skf__resolve_kernel((skf__per_axis){o->kernel, o->kernels}, v->axes, v->who, shape->dim + 2) &&
           skf__check_shape(shape, v->who);
}

static bool check_options(const variant *v, const skf_nn_conv_options *o)
{
    const skf__window_options window = {SKF__WINDOW_OPTIONS(o), .transposed = v->transposed,
                                        .output_padding = {o->output_padding, o->output_paddings}};
    return skf__check_window_options(&window, v->axes, v->who) && skf__check_format(o->data_format, v->who);
}

static skf_conv_options op_options(const skf_nn_conv_options *o)
{
    skf_conv_options op = *SKF__OPTIONS(skf_conv_options, .stride = o->stride, .padding = o->padding,
                                        .dilation = o->dilation, .output_padding = o->output_padding,
                                        .groups = o->groups, .pad_mode = o->pad_mode, .data_format = o->data_format);
    memcpy(op.strides, o->strides, sizeof op.strides);
    memcpy(op.paddings, o->paddings, sizeof op.paddings);
    memcpy(op.dilations, o->dilations, sizeof op.dilations);
    memcpy(op.output_paddings, o->output_paddings, sizeof op.output_paddings);
    return op;
}

static skf_module *conv_layer(const variant *v, int64_t in, int64_t out, const skf_nn_conv_options *options)
{
    SKF__BLAME(v->who);
    skf_dims shape;
    options = SKF__READ_OPTIONS(options, v->who);
    if (!options || !weight_shape(v, in, out, options, &shape) || !check_options(v, options))
        return NULL;
    const conv initial = {v, .options = op_options(options)};
    skf_module *m = skf__layer(skf__kind_of(v->who), conv_forward, &initial, sizeof initial);
    if (!m)
        return NULL;
    m->as_product = conv_as_product;
    conv *layer = m->state;
    const double bound = 1 / sqrt((double)skf__product(&shape, 1, shape.rank));
    layer->weight =
        skf__add_initialized(m, "weight", skf__initial_uniform(shape, bound), skf__channels_last(shape.rank));
    if (!options->no_bias)
        layer->options.bias = skf__add_uniform(m, "bias", SKF_DIMS(out), bound);
    return skf__finish(m);
}

#define CONV_LAYER(name, axes, transposed)                                                        \
    skf_module *skf_nn_##name##_with(int64_t in, int64_t out, const skf_nn_conv_options *options) \
    {                                                                                             \
        static const variant v = {"nn_" #name, skf_##name##_with, axes, transposed};              \
        return conv_layer(&v, in, out, options);                                                  \
    }
CONV_LAYER(conv1d, 1, false)
CONV_LAYER(conv2d, 2, false)
CONV_LAYER(conv3d, 3, false)
CONV_LAYER(conv_transpose1d, 1, true)
CONV_LAYER(conv_transpose2d, 2, true)
CONV_LAYER(conv_transpose3d, 3, true)
