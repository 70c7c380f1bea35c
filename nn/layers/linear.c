/* The linear layer. */
#include "nn/layers/build.h"

#include <math.h>

typedef struct {
    skf_tensor weight, bias;
} linear;

static skf_tensor linear_forward(skf_module *self, skf_tensor x)
{
    const linear *layer = self->state;
    return skf_linear(x, layer->weight, layer->bias);
}

static skf__product_layer linear_as_product(const skf_module *self)
{
    const linear *layer = self->state;
    return (skf__product_layer){.weight = layer->weight, .bias = layer->bias};
}

skf_module *skf_nn_linear_with(int64_t in, int64_t out, const skf_nn_linear_options *options)
{
    const char *who = "nn_linear";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__check_count(in, who, "in") || !skf__check_count(out, who, "out"))
        return NULL;
    skf_module *m = skf__layer("linear", linear_forward, NULL, sizeof(linear));
    if (!m)
        return NULL;
    m->as_product = linear_as_product;
    linear *layer = m->state;
    const double bound = 1 / sqrt((double)in);
    layer->weight = skf__add_uniform(m, "weight", SKF_DIMS(out, in), bound);
    if (!options->no_bias)
        layer->bias = skf__add_uniform(m, "bias", SKF_DIMS(out), bound);
    return skf__finish(m);
}
