/* The layers that only change a tensor's shape or size. */
#include "nn/layers/build.h"
#include "ops/shape/shape.h"

static skf_tensor identity_forward(skf_module *self, skf_tensor x)
{
    (void)self;
    return x;
}

skf_module *skf_nn_identity(void)
{
    SKF__BLAME("nn_identity");
    return skf__layer("identity", identity_forward, NULL, 0);
}

static skf_tensor flatten_forward(skf_module *self, skf_tensor x)
{
    (void)self;
    return skf_flatten(x, 1, -1);
}

skf_module *skf_nn_flatten(void)
{
    SKF__BLAME("nn_flatten");
    return skf__layer("flatten", flatten_forward, NULL, 0);
}

skf_tensor skf__unflatten(skf_tensor x, int axis, skf_dims parts, const char *who)
{
    const skf__tensor *t = skf__resolve(x, who);
    int32_t at;
    if (!t || !skf__resolve_axis(axis, t->shape.rank, who, &at))
        return SKF__POISON;
    const int32_t after = t->shape.rank - at - 1;
    if (after < 0 || at + parts.rank + after > SKF_MAX_RANK) {
        skf__raise(SKF_ESHAPE, who, "cannot cut an axis of %s into %s: ranks run from 1 to %d",
                   SKF__DIMS_TEXT(&t->shape), SKF__DIMS_TEXT(&parts), SKF_MAX_RANK);
        return SKF__POISON;
    }
    skf_dims shape = {.rank = at + parts.rank + after};
    memcpy(shape.dim, t->shape.dim, (size_t)at * sizeof *shape.dim);
    memcpy(shape.dim + at, parts.dim, (size_t)parts.rank * sizeof *shape.dim);
    memcpy(shape.dim + at + parts.rank, t->shape.dim + at + 1, (size_t)after * sizeof *shape.dim);
    return skf_reshape(x, shape);
}

typedef struct {
    int axis;
    skf_dims shape;
} unflatten;

static skf_tensor unflatten_forward(skf_module *self, skf_tensor x)
{
    const unflatten *layer = self->state;
    return skf__unflatten(x, layer->axis, layer->shape, "unflatten");
}

skf_module *skf_nn_unflatten(int axis, skf_dims shape)
{
    SKF__BLAME("nn_unflatten");
    if (!skf__check_dims(&shape, "nn_unflatten"))
        return NULL;
    return skf__layer("unflatten", unflatten_forward, &(unflatten){axis, shape}, sizeof(unflatten));
}

static skf_tensor upsample_forward(skf_module *self, skf_tensor x)
{
    return skf_upsample_with(x, self->state);
}

skf_module *skf_nn_upsample_with(const skf_upsample_options *options)
{
    SKF__BLAME("nn_upsample");
    skf_upsample_options copy;
    if (!SKF__COPY_OPTIONS(&copy, options, "nn_upsample") || !skf__check_upsample_options(&copy, "nn_upsample"))
        return NULL;
    return skf__layer("upsample", upsample_forward, &copy, sizeof copy);
}

static skf_tensor pad_forward(skf_module *self, skf_tensor x)
{
    const skf__pad_attrs *layer = self->state;
    return skf_pad(x, layer->before, layer->after, .border = layer->border, .value = layer->value);
}

skf_module *skf_nn_pad_with(skf_dims before, skf_dims after, const skf_pad_options *options)
{
    const char *who = "nn_pad";
    SKF__BLAME(who);
    options = SKF__READ_OPTIONS(options, who);
    if (!options)
        return NULL;
    const skf__pad_attrs layer = {before, after, options->border, options->value};
    return skf__check_padding(&layer, who) ? skf__layer("pad", pad_forward, &layer, sizeof layer) : NULL;
}
