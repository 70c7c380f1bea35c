/* Recognizes the patterns in recipes, and runs those that end in a buffer. */
#include "fusion/patterns.h"

#include "device/data.h"
#include "fusion/observe.h"

static bool is_lined_up(const skf__deferred *recipe)
{
    return recipe && recipe->kind == SKF__RECIPE_FORMULA && recipe->lined_up;
}

static bool is_sum(const skf__deferred *recipe)
{
    return is_lined_up(recipe) && recipe->formula == SKF__FORMULA_ADD;
}

/* Whether it is an activation, or the backward formula of one, that keeps to one dtype. */
static bool is_activation(const skf__deferred *recipe, bool backward)
{
    return is_lined_up(recipe) && skf__is_activation(recipe->formula - backward) &&
           recipe->inputs[0]->dtype == recipe->spec.dtype && recipe->inputs[backward]->dtype == recipe->spec.dtype;
}

bool skf__prepare_pattern(int32_t formula, bool has_parameters, skf__tensor *const *inputs, const skf__tensor *out,
                          uint32_t *spared)
{
    if (formula == SKF__FORMULA_ADD) {
        for (int32_t i = 0; i < 2; i++)
            *spared |= (uint32_t)(skf__pending(inputs[i], SKF__FUSE_CHANNEL_NORM) != NULL) << i;
        return *spared == 0 || *spared == 3 || skf__force(inputs[*spared == 1]);
    }
    if (skf__is_activation(formula) && inputs[0]->dtype == out->dtype)
        *spared = skf__pending(inputs[0], SKF__FUSE_CHANNEL_NORM) ||
                  (!has_parameters && skf__pending(inputs[0], SKF__FUSE_PRODUCT));
    else if (skf__is_activation(formula - 1))
        *spared = SKF__IN(1) | (skf__pending(inputs[0], SKF__FUSE_POOL_BACKWARD) != NULL);
    return true;
}

/* Adds a deferred norm, or a computed tensor, as one term. */
static bool match_term(const skf__deferred *norm, const skf__tensor *t, int32_t index, skf__normed *value)
{
    if (!norm) {
        value->terms[index].x = skf__is_deferred(t) ? NULL : skf__access(t);
        return !skf__is_deferred(t) && t->dtype == value->grid.dtype;
    }
    const skf__grid grid = skf__grid_of(norm->inputs[0], norm->inputs[1]);
    if (grid.dtype != value->grid.dtype ||
        (index > 0 && value->terms[0].coefficients &&
         (grid.samples != value->grid.samples || grid.channels != value->grid.channels)))
        return false;
    value->grid = grid;
    value->terms[index] = (skf__term){skf__access(norm->inputs[0]), skf__access(norm->inputs[1])};
    return true;
}

static bool match_normed_recipe(const skf__deferred *recipe, skf__normed *value)
{
    const skf_dims *shape = &recipe->spec.shape;
    *value = (skf__normed){.grid = {recipe->spec.dtype, 1, skf__product(shape, 0, shape->rank), 1}};
    if (is_activation(recipe, false)) {
        value->activation = recipe->formula;
        value->parameter = recipe->parameters[0];
        recipe = skf__whole_recipe(recipe->inputs[0]);
    }
    if (skf__runs_kernel_of(recipe, SKF__FUSE_CHANNEL_NORM))
        return match_term(recipe, NULL, 0, value);
    if (!is_sum(recipe) || recipe->spec.dtype != value->grid.dtype)
        return false;
    for (int32_t i = 0; i < 2; i++)
        if (!match_term(skf__pending(recipe->inputs[i], SKF__FUSE_CHANNEL_NORM), recipe->inputs[i], i, value))
            return false;
    return value->activation || value->terms[0].coefficients || value->terms[1].coefficients;
}

bool skf__match_normed(const skf__tensor *t, skf__normed *value)
{
    const skf__deferred *recipe = skf__whole_recipe(t);
    return recipe && match_normed_recipe(recipe, value);
}

bool skf__has_tuned_kernel(const skf__deferred *recipe)
{
    if (is_activation(recipe, false) ? !skf__is_deferred(recipe->inputs[0])
                                     : !is_sum(recipe) && !skf__runs_kernel_of(recipe, SKF__FUSE_CHANNEL_NORM))
        return false;
    skf__normed value;
    return match_normed_recipe(recipe, &value) && (value.terms[0].coefficients || value.terms[1].coefficients);
}

bool skf__run_recipe_kernel(const skf__deferred *recipe, skf__tensor *out, int32_t epilogue, skf__tensor *plain)
{
    skf__call call = recipe->call;
    call.outputs = &out;
    call.epilogue = epilogue;
    call.before_epilogue = plain;
    SKF_SCOPED;
    skf__change_modes()->flags = call.flags;
    return call.op->kernel(&call);
}

static bool run_normed(skf__deferred *recipe, const skf__tensor *out)
{
    skf__norm_apply_args args = {.y = skf__access(out)};
    match_normed_recipe(recipe, &args.value);
    /* With a second term, the mask cannot be had again from one norm's input. */
    if (recipe->call.recorded && args.value.terms[1].x && args.value.activation == SKF__FORMULA_RELU &&
        args.value.grid.channels % 8 == 0) {
        recipe->bits = skf__empty(&(skf_dims){{out->numel / 8}, 1}, SKF_U8, out->device, skf__row_major());
        if (!(args.bits = skf__access(recipe->bits)))
            return false;
    }
    if (SKF__RUN(out->device, norm_apply, &args))
        return true;
    skf__release(recipe->bits);
    recipe->bits = NULL;
    return false;
}

/* A product whose handle is alive can stay deferred, and run again should anything read it. But it holds its weight,
 * which the optimizer's step would then have to copy. */
static bool wants_plain_result(const skf__buffer *buffer, const skf__deferred *product)
{
    return !skf__sole(&buffer->refs) && (buffer->saved || buffer->readers > 1 || product->uses > 0 ||
                                         skf__bytes(product->inputs[1]) > buffer->bytes);
}

bool skf__has_epilogue(const skf__deferred *recipe)
{
    const skf__deferred *product =
        is_activation(recipe, false) ? skf__pending(recipe->inputs[0], SKF__FUSE_PRODUCT) : NULL;
    return product && (!wants_plain_result(recipe->inputs[0]->storage->buffer, product) ||
                       (product->call.op->layout != SKF__LAYOUT_HEAVY && product->call.device->is_host &&
                        product->spec.dtype == SKF_F32 && product->inputs[0]->numel > 0));
}

static bool run_with_epilogue(const skf__deferred *recipe, const skf__tensor *out)
{
    skf__buffer *buffer = recipe->inputs[0]->storage->buffer;
    skf__deferred *product = (skf__deferred *)buffer->recipe;
    const skf__spec *spec = &product->spec;
    const bool both = wants_plain_result(buffer, product);
    product->uses++;
    skf__ref(&out->storage->refs);
    SKF__OWNED skf__tensor *as_product = skf__tensor_over(out->storage, &spec->shape, out->dtype, spec->order);
    SKF__OWNED skf__tensor *plain = both ? skf__empty(&spec->shape, out->dtype, out->device, spec->order) : NULL;
    if (!as_product || (both && !plain) || !skf__run_recipe_kernel(product, as_product, recipe->formula, plain))
        return false;
    if (both)
        skf__fulfil(buffer, plain);
    return true;
}

bool skf__run_pattern(skf__buffer *buffer)
{
    skf__deferred *recipe = (skf__deferred *)buffer->recipe;
    const bool is_product = skf__has_epilogue(recipe);
    SKF__OBSERVE(recipe, is_product ? skf__recipe_of(recipe->inputs[0]) : recipe);
    SKF__OWNED skf__tensor *out =
        skf__empty(&recipe->spec.shape, recipe->spec.dtype, buffer->device, recipe->spec.order);
    if (!out || !(is_product ? run_with_epilogue(recipe, out) : run_normed(recipe, out)))
        return false;
    skf__fulfil(buffer, out);
    return true;
}

const skf__deferred *skf__match_sum(const skf__tensor *t)
{
    const skf__deferred *sum = skf__whole_recipe(t);
    return is_sum(sum) && !skf__is_deferred(sum->inputs[0]) && !skf__is_deferred(sum->inputs[1]) ? sum : NULL;
}

skf__tensor *skf__before_widening(skf__tensor *t)
{
    const skf__deferred *cast = skf__whole_recipe(t);
    return is_lined_up(cast) && cast->formula == SKF__FORMULA_COPY && skf__is_low(cast->inputs[0]->dtype) &&
                   t->dtype == SKF_F32 && skf__same_layout(t, cast->inputs[0]) && !skf__is_deferred(cast->inputs[0])
               ? cast->inputs[0]
               : t;
}

/* The part of a gradient under its activation. This and the next return what has to be computed first, or NULL. */
static skf__tensor *match_incoming(skf__tensor *grad, const skf__grid *grid, skf__gradient_match *match)
{
    const skf__deferred *sum = skf__match_sum(grad), *pool = skf__pending(grad, SKF__FUSE_POOL_BACKWARD);
    const skf__pooling *pooling = pool ? pool->call.attrs : NULL;
    if (sum && sum->inputs[0]->dtype == grid->dtype && sum->inputs[1]->dtype == grid->dtype) {
        match->gradient.first = skf__access(sum->inputs[0]);
        match->gradient.second = skf__access(sum->inputs[1]);
    } else if (pool && pooling->channels == grid->channels && (grid->samples == 1 || grid->samples == pooling->batch)) {
        match->pool =
            (skf__pool_backward_args){*pooling, skf__access(pool->inputs[0]), skf__access(pool->inputs[1]), NULL};
        match->gradient.pool = &match->pool;
    } else if (skf__is_deferred(grad)) {
        return grad;
    } else {
        match->gradient.first = skf__access(grad);
    }
    return NULL;
}

/* Finds the cheapest way to the value that an activation saved. */
static skf__tensor *match_gate(skf__tensor *saved, const skf__tensor *coefficients, skf__norm_gradient *gradient)
{
    const skf__deferred *recipe = skf__is_whole(saved) ? (const skf__deferred *)saved->storage->buffer->recipe : NULL;
    const bool is_output = skf__reads_output(gradient->activation);
    const skf__tensor *source = NULL;
    if (recipe && is_output && recipe->kind == SKF__RECIPE_FORMULA && recipe->formula == gradient->activation)
        source = recipe->coefficients;
    else if (!is_output && skf__runs_kernel_of(recipe, SKF__FUSE_CHANNEL_NORM))
        source = recipe->inputs[1];
    if (source && source->storage->buffer == coefficients->storage->buffer)
        return NULL;
    if (recipe && recipe->bits && gradient->activation == SKF__FORMULA_RELU && coefficients->shape.dim[2] % 8 == 0) {
        gradient->bits = skf__access(recipe->bits);
        return NULL;
    }
    if (skf__is_deferred(saved))
        return saved;
    gradient->gate = skf__access(saved);
    return NULL;
}

static skf__tensor *try_gradient(skf__tensor *grad, const skf__grid *grid, const skf__tensor *coefficients,
                                 skf__gradient_match *match)
{
    *match = (skf__gradient_match){.stored = NULL};
    skf__norm_gradient *gradient = &match->gradient;
    const skf__deferred *activation = skf__whole_recipe(grad);
    if (!is_activation(activation, true))
        return match_incoming(grad, grid, match);
    gradient->activation = activation->formula - 1;
    gradient->parameter = activation->parameters[0];
    skf__tensor *blocker = match_gate(activation->inputs[1], coefficients, gradient);
    return blocker ? blocker : match_incoming(activation->inputs[0], grid, match);
}

/* The computed tensor that a matched gradient starts from, if it is held through `grad` alone. A processor reads memory
 * before it writes to it, so it saves a pass by writing there. */
static skf__tensor *sole_source(skf__tensor *grad, const skf__gradient_match *match)
{
    if (match->gradient.pool || !grad->device->is_host)
        return NULL;
    skf__tensor *t = grad;
    while (skf__is_deferred(t)) {
        t = skf__recipe_of(t)->inputs[0];
        if (!skf__sole(&t->storage->buffer->refs))
            return NULL;
    }
    return skf__can_donate(t->storage->buffer) && skf__is_whole(t) ? t : NULL;
}

bool skf__match_gradient(skf__tensor *grad, bool last_use, const skf__grid *grid, const skf__tensor *coefficients,
                         skf__gradient_match *match)
{
    /* A program may write the whole gradient on its way to a part, so each one is followed by a new match. */
    for (const skf__tensor *blocker; (blocker = try_gradient(grad, grid, coefficients, match));)
        if (!skf__force(blocker))
            return false;
    skf__norm_gradient *gradient = &match->gradient;
    /* Writing pays if the second pass would read two tensors for it, if a skip branch needs it too, or if the
     * activation's gradient is dear. */
    const bool dear = gradient->activation && gradient->activation != SKF__FORMULA_RELU &&
                      gradient->activation != SKF__FORMULA_RELU6 && gradient->activation != SKF__FORMULA_LEAKY_RELU;
    skf__tensor *source = sole_source(grad, match);
    if (!gradient->second && !gradient->gate && !gradient->bits && !dear) {
        match->spent = last_use ? source : NULL;
        return true;
    }
    match->stored =
        source ? skf__retain(source) : skf__empty(&grad->shape, grad->dtype, grad->device, skf__row_major());
    match->spent = last_use && source ? grad : NULL;
    gradient->store = skf__access(match->stored);
    return match->stored != NULL;
}

bool skf__finish_gradient(const skf__tensor *grad, skf__gradient_match *match, bool ran)
{
    if (ran && match->stored)
        skf__fulfil(grad->storage->buffer, match->stored);
    skf__release(match->stored);
    return ran;
}

void skf__swap_bytes(skf__buffer *a, skf__buffer *b)
{
    skf__buffer held = {.data = a->data, .release = a->release, .owner = a->owner};
    skf__take_bytes(a, b);
    skf__take_bytes(b, &held);
}
