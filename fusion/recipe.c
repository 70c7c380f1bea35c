/* Making and freeing recipes. */
#include "fusion/recipe.h"

#include "core/free_list.h"
#include "device/data.h"
#include "fusion/due.h"

static void release_inputs(skf__deferred *recipe)
{
    for (int32_t i = 0; i < recipe->call.input_count; i++) {
        if (recipe->inputs[i])
            __atomic_fetch_sub(&recipe->inputs[i]->storage->buffer->readers, 1, __ATOMIC_RELAXED);
        skf__release(recipe->inputs[i]);
        recipe->inputs[i] = NULL;
    }
}

static void release_recipe(skf__recipe *base)
{
    skf__deferred *recipe = (skf__deferred *)base;
    release_inputs(recipe);
    if (recipe->call.op && recipe->call.op->release)
        recipe->call.op->release(recipe->attrs);
    skf__release(recipe->coefficients);
    skf__release(recipe->bits);
    skf__free_list_give(recipe, recipe->bytes);
}

skf__deferred *skf__attach_recipe(const skf__call *call, skf__tensor *const *inputs, int32_t count)
{
    const skf__op *op = call->op;
    const bool keeps_op = op->fusion != SKF__FUSE_FORMULA && op->fusion != SKF__FUSE_CAT;
    const size_t attrs_size = keeps_op ? op->attrs_size : 0;
    skf__deferred *recipe = skf__free_list_take(sizeof *recipe + attrs_size);
    if (!recipe)
        return NULL;
    const skf__tensor *out = call->outputs[0];
    *recipe = (skf__deferred){
        .base = {.release = release_recipe},
        .name = op->name,
        .call = *call,
        .spec = {out->shape, out->dtype, out->row_major ? skf__row_major() : skf__order_of(out), true},
        .bytes = sizeof *recipe + attrs_size,
    };
    recipe->call.op = keeps_op ? op : NULL;
    recipe->call.attrs = attrs_size ? memcpy(recipe->attrs, call->attrs, attrs_size) : NULL;
    if (keeps_op && op->retain)
        op->retain(recipe->attrs);
    recipe->call.inputs = recipe->inputs;
    recipe->call.input_count = count;
    recipe->call.specs = &recipe->spec;
    recipe->call.outputs = NULL;
    recipe->call.output_count = 1;
    out->storage->buffer->recipe = &recipe->base;
    for (int32_t i = 0; i < count; i++) {
        if (!inputs[i])
            continue;
        skf__buffer *buffer = inputs[i]->storage->buffer;
        if (!(recipe->inputs[i] = skf__window_on(buffer, inputs[i])))
            return NULL;
        if (skf__any_recording() && buffer->data) /* before this recipe counts among its readers */
            skf__note_use(buffer, NULL);
        __atomic_fetch_add(&buffer->readers, 1, __ATOMIC_RELAXED);
        const skf__deferred *below = skf__recipe_of(inputs[i]);
        recipe->depth = (int16_t)skf__max(recipe->depth, below ? below->depth + 1 : 0);
    }
    return recipe;
}

/* A recorded step keeps the addresses that it has seen. */
bool skf__can_donate(const skf__buffer *buffer)
{
    return !buffer->external && !buffer->weak_ref && !skf__any_recording();
}

void skf__take_bytes(skf__buffer *buffer, skf__buffer *source)
{
    buffer->owner = source->owner;
    buffer->release = source->release;
    source->release = NULL;
    __atomic_store_n(&buffer->data, source->data, __ATOMIC_RELEASE);
    if (skf__any_recording())
        skf__note_use(buffer, NULL);
}

void skf__retire_recipe(skf__buffer *buffer)
{
    skf__deferred *recipe = (skf__deferred *)buffer->recipe;
    const bool due = recipe->due;
    if (recipe->coefficients || recipe->bits) {
        release_inputs(recipe);
    } else {
        buffer->recipe = NULL;
        release_recipe(&recipe->base);
    }
    if (due)
        skf__cancel_due(buffer);
}

void skf__fulfil(skf__buffer *buffer, skf__tensor *value)
{
    skf__take_bytes(buffer, value->storage->buffer);
    skf__retire_recipe(buffer);
}
