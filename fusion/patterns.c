/* Recognizes the patterns in chains of recipes. */
#include "fusion/patterns.h"

#include "device/data.h"

/* Adds a deferred norm, or a computed tensor, as one term. */
static bool match_term(const skf__deferred *norm, const skf__tensor *t, int32_t index, skf__normed *value)
{
    if (!norm) {
        value->terms[index].x = skf__is_deferred(t) ? NULL : skf__data(t);
        return !skf__is_deferred(t) && t->dtype == value->grid.dtype;
    }
    const skf__grid grid = skf__grid_of(norm->inputs[0], norm->inputs[1]);
    if (grid.dtype != value->grid.dtype ||
        (index > 0 && value->terms[0].coefficients &&
         (grid.samples != value->grid.samples || grid.channels != value->grid.channels)))
        return false;
    value->grid = grid;
    value->terms[index] = (skf__term){skf__data(norm->inputs[0]), skf__data(norm->inputs[1])};
    return true;
}

bool skf__match_normed_recipe(const skf__deferred *recipe, skf__normed *value)
{
    const skf_dims *shape = &recipe->spec.shape;
    *value = (skf__normed){.grid = {recipe->spec.dtype, 1, skf__product(shape, 0, shape->rank), 1}};
    if (recipe->call.op->fusion == SKF__FUSE_ACTIVATION) {
        value->activation = recipe->call.op->formula;
        value->parameter = skf__activation_parameter(&recipe->call);
        const skf__deferred *sum = skf__pending(recipe->inputs[0], SKF__FUSE_ADD);
        recipe = sum ? sum : skf__pending(recipe->inputs[0], SKF__FUSE_CHANNEL_NORM);
    }
    if (recipe && recipe->call.op->fusion == SKF__FUSE_CHANNEL_NORM)
        return match_term(recipe, NULL, 0, value);
    if (!recipe || recipe->call.op->fusion != SKF__FUSE_ADD)
        return false;
    for (int32_t i = 0; i < 2; i++)
        if (!match_term(skf__pending(recipe->inputs[i], SKF__FUSE_CHANNEL_NORM), recipe->inputs[i], i, value))
            return false;
    /* A bare sum is the map kernel's. */
    return value->activation || value->terms[0].coefficients || value->terms[1].coefficients;
}

bool skf__match_normed(const skf__tensor *t, skf__normed *value)
{
    return skf__is_deferred(t) && skf__is_whole(t) &&
           skf__match_normed_recipe((const skf__deferred *)t->storage->buffer->recipe, value);
}

const skf__deferred *skf__match_sum(const skf__tensor *t)
{
    const skf__deferred *sum = skf__pending(t, SKF__FUSE_ADD);
    return sum && !skf__is_deferred(sum->inputs[0]) && !skf__is_deferred(sum->inputs[1]) ? sum : NULL;
}

/* The part of a gradient under its activation. */
static bool match_incoming(const skf__tensor *grad, const skf__grid *grid, skf__gradient_match *match)
{
    const skf__deferred *sum = skf__match_sum(grad), *pool = skf__pending(grad, SKF__FUSE_POOL_BACKWARD);
    const skf__pooling *pooling = pool ? pool->call.attrs : NULL;
    if (sum && sum->inputs[0]->dtype == grid->dtype && sum->inputs[1]->dtype == grid->dtype) {
        match->gradient.first = skf__data(sum->inputs[0]);
        match->gradient.second = skf__data(sum->inputs[1]);
    } else if (pool && pooling->channels == grid->channels && (grid->samples == 1 || grid->samples == pooling->batch)) {
        match->pool = (skf__pool_backward_args){*pooling, skf__data(pool->inputs[0]), skf__data(pool->inputs[1]), NULL};
        match->gradient.pool = &match->pool;
    } else {
        if (!skf__force(grad))
            return false;
        match->gradient.first = skf__data(grad);
    }
    return true;
}

/* Finds the cheapest way to the value that an activation saved. */
static bool match_gate(const skf__tensor *saved, const skf__tensor *coefficients, skf__norm_gradient *gradient)
{
    const skf__deferred *recipe = skf__is_whole(saved) ? (const skf__deferred *)saved->storage->buffer->recipe : NULL;
    const bool is_output = skf__reads_output(gradient->activation);
    const skf__tensor *source = NULL;
    if (recipe && is_output && recipe->call.op->formula == gradient->activation)
        source = recipe->coefficients;
    else if (recipe && !is_output && recipe->call.op->fusion == SKF__FUSE_CHANNEL_NORM)
        source = recipe->inputs[1];
    if (source && source->storage->buffer == coefficients->storage->buffer)
        return true;
    if (recipe && recipe->bits && gradient->activation == SKF__FORMULA_RELU && coefficients->shape.dim[2] % 8 == 0) {
        gradient->bits = skf__data(recipe->bits);
        return true;
    }
    if (!skf__force(saved))
        return false;
    gradient->gate = skf__data(saved);
    return true;
}

bool skf__match_gradient(const skf__tensor *grad, const skf__grid *grid, const skf__tensor *coefficients,
                         skf__gradient_match *match)
{
    *match = (skf__gradient_match){.stored = NULL};
    skf__norm_gradient *gradient = &match->gradient;
    const skf__deferred *activation = skf__pending(grad, SKF__FUSE_ACTIVATION_BACKWARD);
    if (activation) {
        gradient->activation = activation->call.op->formula - 1;
        gradient->parameter = skf__activation_parameter(&activation->call);
    }
    if ((activation && !match_gate(activation->inputs[1], coefficients, gradient)) ||
        !match_incoming(activation ? activation->inputs[0] : grad, grid, match))
        return false;
    /* Writing pays if the second pass would read two tensors for it, if a skip branch needs it too, or if the
     * activation's gradient is dear. */
    const bool dear = activation && gradient->activation != SKF__FORMULA_RELU &&
                      gradient->activation != SKF__FORMULA_RELU6 && gradient->activation != SKF__FORMULA_LEAKY_RELU;
    if (!gradient->second && !gradient->gate && !gradient->bits && !dear)
        return true;
    match->stored = skf__empty(&grad->shape, grad->dtype, grad->device, skf__row_major());
    gradient->store = skf__data(match->stored);
    return match->stored != NULL;
}

bool skf__finish_gradient(const skf__tensor *grad, skf__gradient_match *match, bool ran)
{
    if (ran && match->stored)
        skf__fulfil(grad->storage->buffer, match->stored);
    skf__release(match->stored);
    return ran;
}
