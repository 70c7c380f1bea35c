/* Decides which ops wait, and which of their inputs may go on waiting. */
#include "fusion/policy.h"

#include "device/data.h"
#include "fusion/recipe.h"

/* Whether an input lies in memory as the output will, so that a kernel can walk both flat. */
static bool lines_up(const skf__call *call, int32_t input)
{
    const skf__tensor *t = call->inputs[input];
    return t && skf__is_float(t->dtype) && skf__same_dims(&t->shape, &call->specs[0].shape) &&
           skf__is_in_order(t, call->specs[0].order);
}

static bool matches_output(const skf__call *call, int32_t input)
{
    return lines_up(call, input) && call->inputs[input]->dtype == call->specs[0].dtype;
}

/* Whether an input that is deferred belongs to a pattern with this op. */
static bool continues(const skf__call *call, int32_t input)
{
    const skf__tensor *t = call->inputs[input];
    switch (call->op->fusion) {
    case SKF__FUSE_ADD:
        return skf__pending(t, SKF__FUSE_CHANNEL_NORM);
    case SKF__FUSE_ACTIVATION:
        return skf__pending(t, SKF__FUSE_CHANNEL_NORM) || skf__pending(t, SKF__FUSE_ADD) ||
               (skf__pending(t, SKF__FUSE_PRODUCT) && call->op->attrs_size == 0);
    case SKF__FUSE_ACTIVATION_BACKWARD:
        return input == 1 || skf__pending(t, SKF__FUSE_ADD) || skf__pending(t, SKF__FUSE_POOL_BACKWARD);
    default:
        return false;
    }
}

/* A recipe holds its inputs by sharing their buffers. */
static bool can_hold_inputs(const skf__call *call)
{
    for (int32_t i = 0; i < call->input_count; i++)
        if (call->inputs[i] && !skf__can_share(call->inputs[i]))
            return false;
    return true;
}

static const skf__chain_rules *chain_rules(const skf__tensor *t)
{
    const skf__deferred *recipe = skf__pending(t, SKF__FUSE_CHAIN);
    return recipe ? recipe->call.op->chain : NULL;
}

/* The input whose chain the call can join, or -1. */
static int32_t joined_input(const skf__call *call)
{
    for (int32_t i = 0; i < (call->op->fusion == SKF__FUSE_ADD ? 2 : 1); i++) {
        const skf__chain_rules *rules = chain_rules(call->inputs[i]);
        if (rules && rules->accepts(call, i))
            return i;
    }
    return -1;
}

skf__tensor *skf__row_major_copy(const skf__call *call, const skf__tensor *t)
{
    const skf__chain_rules *rules = chain_rules(t);
    return rules ? rules->row_major_copy(call, t) : skf__convert(t, t->dtype, t->device, skf__row_major());
}

bool skf__should_defer(const skf__call *call)
{
    if (!skf__is_float(call->specs[0].dtype))
        return false;
    if (!can_hold_inputs(call))
        return false;
    if (joined_input(call) >= 0)
        return true;
    switch (call->op->fusion) {
    case SKF__FUSE_CHAIN:
        return true;
    case SKF__FUSE_POOL:
        return false;
    case SKF__FUSE_PRODUCT:
        return call->input_count <= SKF__RECIPE_INPUTS;
    case SKF__FUSE_ADD:
        return lines_up(call, 0) && lines_up(call, 1);
    case SKF__FUSE_ACTIVATION:
        return matches_output(call, 0) && continues(call, 0);
    case SKF__FUSE_ACTIVATION_BACKWARD:
        /* What the activation saved has a recipe, or what is left of one, if it came from a fused pattern. */
        return matches_output(call, 0) && matches_output(call, 1) && call->inputs[1]->storage->buffer->recipe &&
               !call->recorded;
    default:
        return call->channels_last;
    }
}

bool skf__defer(const skf__call *call)
{
    const int32_t joined = joined_input(call);
    if (joined >= 0)
        return chain_rules(call->inputs[joined])->join(call, joined);
    if (call->op->fusion == SKF__FUSE_CHANNEL_NORM)
        return skf__force(call->inputs[0]) &&
               skf__attach_recipe(call, (skf__tensor *[]){call->inputs[0], call->outputs[1]}, 2);
    for (int32_t i = 0; i < call->input_count; i++)
        if (call->inputs[i] && !continues(call, i) && !skf__force(call->inputs[i]))
            return false;
    return skf__attach_recipe(call, call->inputs, call->input_count);
}
