/* The activation and dropout layers. */
#include "nn/layers/build.h"

#define PLAIN_LAYER(name)                                            \
    static skf_tensor name##_forward(skf_module *self, skf_tensor x) \
    {                                                                \
        (void)self;                                                  \
        return skf_##name(x);                                        \
    }                                                                \
    skf_module *skf_nn_##name(void)                                  \
    {                                                                \
        SKF__BLAME("nn_" #name);                                     \
        return skf__layer(#name, name##_forward, NULL, 0);           \
    }
PLAIN_LAYER(relu)
PLAIN_LAYER(relu6)
PLAIN_LAYER(sigmoid)
PLAIN_LAYER(tanh)
PLAIN_LAYER(silu)
PLAIN_LAYER(gelu)
PLAIN_LAYER(gelu_tanh)
PLAIN_LAYER(hardsigmoid)
PLAIN_LAYER(hardswish)
PLAIN_LAYER(softplus)
PLAIN_LAYER(log_sigmoid)

#define LAYER_WITH_ARGUMENT(name, type, argument)                             \
    static skf_tensor name##_forward(skf_module *self, skf_tensor x)          \
    {                                                                         \
        return skf_##name(x, *(const type *)self->state);                     \
    }                                                                         \
    skf_module *skf_nn_##name(type argument)                                  \
    {                                                                         \
        SKF__BLAME("nn_" #name);                                              \
        return skf__layer(#name, name##_forward, &argument, sizeof argument); \
    }
LAYER_WITH_ARGUMENT(leaky_relu, double, slope)
LAYER_WITH_ARGUMENT(elu, double, alpha)
LAYER_WITH_ARGUMENT(softmax, int, axis)
LAYER_WITH_ARGUMENT(log_softmax, int, axis)

static skf_tensor prelu_forward(skf_module *self, skf_tensor x)
{
    return skf_prelu(x, self->members[0].handle);
}

skf_module *skf_nn_prelu(int64_t slopes)
{
    SKF__BLAME("nn_prelu");
    if (!skf__check_count(slopes, "nn_prelu", "slopes"))
        return NULL;
    skf_module *m = skf__layer("prelu", prelu_forward, NULL, 0);
    skf__add_initialized(m, "weight", skf_full(SKF_DIMS(slopes), 0.25), skf__row_major());
    return skf__finish(m);
}

typedef struct {
    double p;
    skf_nn_dropout_options options;
} dropout;

static skf_tensor dropout_forward(skf_module *self, skf_tensor x)
{
    const dropout *layer = self->state;
    return skf_dropout(x, layer->p, .eval = !self->training, .downscale_in_eval = layer->options.downscale_in_eval,
                       .axes = layer->options.axes);
}

skf_module *skf_nn_dropout_with(double p, const skf_nn_dropout_options *options)
{
    const char *who = "nn_dropout";
    SKF__BLAME(who);
    dropout layer = {.p = p};
    if (!SKF__COPY_OPTIONS(&layer.options, options, who) || !skf__check_probability(p, who, "p") ||
        !skf__check_dims(&layer.options.axes, who))
        return NULL;
    return skf__layer("dropout", dropout_forward, &layer, sizeof layer);
}
