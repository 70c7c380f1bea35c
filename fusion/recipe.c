/* Making, running and freeing recipes. */
#include "fusion/recipe.h"

#include "core/free_list.h"
#include "device/data.h"
#include "fusion/patterns.h"

static void release_inputs(skf__deferred *recipe)
{
    for (int32_t i = 0; i < SKF__RECIPE_INPUTS; i++) {
        skf__release(recipe->inputs[i]);
        recipe->inputs[i] = NULL;
    }
}

static void release_recipe(skf__recipe *base)
{
    skf__deferred *recipe = (skf__deferred *)base;
    release_inputs(recipe);
    if (recipe->call.op->release)
        recipe->call.op->release(recipe->attrs);
    skf__release(recipe->coefficients);
    skf__release(recipe->bits);
    skf__free_list_give(recipe, recipe->bytes);
}

void skf__fulfil(skf__buffer *buffer, skf__tensor *value)
{
    skf__buffer *source = value->storage->buffer;
    buffer->data = source->data;
    buffer->owner = source->owner;
    buffer->release = source->release;
    source->release = NULL;
    if (skf__any_recording())
        skf__note_use(buffer, NULL);
    skf__deferred *recipe = (skf__deferred *)buffer->recipe;
    if (recipe->coefficients || recipe->bits)
        release_inputs(recipe);
    else
        skf__buffer_forget(buffer);
}

/* Runs the op's own kernel, under the modes of the original call. */
static bool run_plain(const skf__deferred *recipe, skf__tensor *out, int32_t epilogue)
{
    for (int32_t i = 0; i < recipe->call.input_count; i++)
        if (recipe->inputs[i] && !skf__force(recipe->inputs[i]))
            return false;
    skf__call call = recipe->call;
    call.outputs = &out;
    call.epilogue = epilogue;
    SKF_SCOPED;
    skf__change_modes()->flags = call.flags;
    return call.op->kernel(&call);
}

static bool run_normed(skf__deferred *recipe, const skf__normed *value, const skf__tensor *out)
{
    const bool norms = value->terms[0].coefficients || value->terms[1].coefficients;
    /* With a second term, the mask cannot be had again from one norm's input. */
    if (recipe->call.recorded && norms && value->terms[1].x && value->activation == SKF__FORMULA_RELU &&
        value->grid.channels % 8 == 0 && !recipe->bits) {
        recipe->bits = skf__empty(&(skf_dims){{out->numel / 8}, 1}, SKF_U8, out->device, skf__row_major());
        if (!recipe->bits)
            return false;
    }
    const skf__norm_apply_args args = {*value, skf__data(out), skf__data(recipe->bits)};
    if (SKF__RUN(out->device, norm_apply, &args))
        return true;
    skf__release(recipe->bits);
    recipe->bits = NULL;
    return false;
}

static bool run(skf__deferred *recipe, skf__tensor *out)
{
    skf__normed value;
    if (skf__match_normed_recipe(recipe, &value))
        return run_normed(recipe, &value, out);
    /* A product takes the activation as its epilogue only if nothing else can still ask for its plain result. */
    const skf__tensor *input = recipe->inputs[0];
    const skf__deferred *product =
        recipe->call.op->fusion == SKF__FUSE_ACTIVATION ? skf__pending(input, SKF__FUSE_PRODUCT) : NULL;
    if (!product || !skf__sole(&input->storage->buffer->refs))
        return run_plain(recipe, out, 0);
    skf__ref(&out->storage->refs);
    SKF__OWNED skf__tensor *as_product =
        skf__tensor_over(out->storage, &product->spec.shape, out->dtype, product->spec.order);
    return as_product && run_plain(product, as_product, recipe->call.op->formula);
}

static bool compute(skf__buffer *buffer)
{
    skf__deferred *recipe = (skf__deferred *)buffer->recipe;
    SKF__SPAN("deferred", recipe->call.op->name, buffer->device);
    SKF__OWNED skf__tensor *out =
        skf__empty(&recipe->spec.shape, recipe->spec.dtype, buffer->device, recipe->spec.order);
    if (!out || !run(recipe, out))
        return false;
    skf__fulfil(buffer, out);
    return true;
}

bool skf__attach_recipe(const skf__call *call, skf__tensor *const *inputs, int32_t count)
{
    const size_t bytes = sizeof(skf__deferred) + call->op->attrs_size;
    skf__deferred *recipe = skf__free_list_take(bytes);
    if (!recipe)
        return false;
    *recipe = (skf__deferred){{compute, release_recipe}, *call, .spec = call->specs[0], .bytes = bytes};
    recipe->call.attrs = call->op->attrs_size ? memcpy(recipe->attrs, call->attrs, call->op->attrs_size) : NULL;
    if (call->op->retain)
        call->op->retain(recipe->attrs);
    recipe->call.inputs = recipe->inputs;
    recipe->call.input_count = count;
    recipe->call.specs = &recipe->spec;
    recipe->call.outputs = NULL;
    recipe->call.output_count = 1;
    call->outputs[0]->storage->buffer->recipe = &recipe->base;
    for (int32_t i = 0; i < count; i++) {
        recipe->inputs[i] = inputs[i] ? skf__snapshot(inputs[i]) : NULL;
        if (inputs[i] && !recipe->inputs[i])
            return false;
    }
    const skf__deferred *norm =
        call->op->fusion == SKF__FUSE_ACTIVATION ? skf__pending(inputs[0], SKF__FUSE_CHANNEL_NORM) : NULL;
    if (norm && call->recorded)
        recipe->coefficients = skf__retain(norm->inputs[1]);
    return true;
}
